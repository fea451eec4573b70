import re
import shutil
from pathlib import Path

import pytest

import distclass
from tests.samples import run_python

PACKAGE = Path(distclass.__file__).parent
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


CALLER = """
from distclass.kernels.inner.callee import callee
from distclass.kernels.jit import kernel

@kernel
def caller():
    return callee()
"""
CALLEE = "from distclass.kernels.jit import kernel\ncallee = kernel(lambda: {})\n"
CALL = """
from distclass.kernels.caller import caller
print(caller(), len(caller.stats.cache_hits))
"""


class Install:
    """Our way to compile, and a kernel that calls one in another file."""

    def __init__(self, folder):
        self.folder, self.kernels = folder, folder / "distclass" / "kernels"
        (self.kernels / "inner").mkdir(parents=True)
        (folder / "distclass" / "__init__.py").touch()
        shutil.copy(PACKAGE / "kernels" / "jit.py", self.kernels)
        (self.kernels / "caller.py").write_text(CALLER)
        self.upgrade(1)

    def upgrade(self, answer):
        (self.kernels / "inner" / "callee.py").write_text(CALLEE.format(answer))

    def call(self):
        """The answer, and whether it came from the cache."""
        done = run_python("-B", "-c", CALL, cwd=self.folder)
        assert done.returncode == 0, done.stderr
        answer, hits = done.stdout.split()
        return int(answer), hits == "1"


@pytest.mark.slow
@pytest.mark.parametrize("chosen", ["", "cache", "a-file/cache"], ids=["beside", "chosen", "unwritable"])
def test_a_changed_callee_in_another_file_is_compiled_anew(chosen, tmp_path, monkeypatch):
    (tmp_path / "a-file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", chosen and str(tmp_path / chosen))
    install = Install(tmp_path)
    assert install.call() == (1, False)
    install.upgrade(2)
    assert install.call() == (2, False)
    assert install.call() == (2, True)


def test_all_that_can_be_compiled_into_a_kernel_lies_in_the_sources_that_name_the_cache():
    for path in PACKAGE.rglob("*.py"):
        if PACKAGE / "kernels" in path.parents:
            outside = r"^\s*(from|import) distclass(?!\.kernels)"
        else:
            outside = r"^\s*(from|import) numba|kernels\.jit import .*kernel\b|@(jit\.)?(finite_)?kernel\b"
        assert not re.search(outside, path.read_text(), re.M), path
