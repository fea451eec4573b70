from tests.samples import run_python

SCRIPT = """
import llvmlite.binding, numba
llvmlite.binding.get_host_cpu_name = lambda: {processor!r}
from distclass.kernels.moments import accumulate
print(accumulate.stats.cache_path, repr(numba.config.CACHE_DIR))
"""


def test_processors_never_share_a_cache_and_numbas_setting_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    shown = [
        run_python("-c", SCRIPT.format(processor=name)).stdout.split() for name in ("haswell", "skylake")
    ]
    assert shown[0][0] != shown[1][0]
    assert all(path.startswith(str(tmp_path)) and setting == repr(str(tmp_path)) for path, setting in shown)
