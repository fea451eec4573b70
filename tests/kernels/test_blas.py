from tests.samples import run_python

_SEARCH_BESIDE_IMPORTS = """
import threading
from distclass.kernels import blas

def search():
    while not imported.is_set():
        blas._pools.__wrapped__()

imported = threading.Event()
blas._pools()
threading.Thread(target=search).start()
import pandas, pyarrow.parquet, scipy.stats
imported.set()
"""


def test_finding_blas_does_not_freeze_a_process_whose_other_thread_imports():
    done = run_python("-c", _SEARCH_BESIDE_IMPORTS, timeout=120)
    assert done.returncode == 0, done.stderr
