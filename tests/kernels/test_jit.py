import os
import re
import shutil
import subprocess
import sys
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
print(caller(), len(caller.stats.cache_hits), caller.stats.cache_path, flush=True)
"""


class Install:
    """Our way to compile, and a kernel that calls one in another file."""

    def __init__(self, folder):
        self.folder, self.kernels = folder, folder / "distclass" / "kernels"
        (self.kernels / "inner").mkdir(parents=True)
        (folder / "distclass" / "__init__.py").touch()
        for name in ("jit.py", "cache_folder.py"):
            shutil.copy(PACKAGE / "kernels" / name, self.kernels)
        (self.kernels / "caller.py").write_text(CALLER)
        self.upgrade(1)

    def upgrade(self, answer):
        (self.kernels / "inner" / "callee.py").write_text(CALLEE.format(answer))

    def call(self):
        """The answer, whether it came from the cache, and the cache's folder."""
        done = run_python("-B", "-c", CALL, cwd=self.folder)
        assert done.returncode == 0, done.stderr
        answer, hits, path = done.stdout.split()
        return int(answer), hits == "1", Path(path).parent


@pytest.mark.parametrize("chosen", ["", "cache", "a-file/cache"], ids=["beside", "chosen", "unwritable"])
def test_a_changed_callee_in_another_file_is_compiled_anew(chosen, tmp_path, monkeypatch):
    (tmp_path / "a-file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", chosen and str(tmp_path / chosen))
    install = Install(tmp_path)
    assert install.call()[:2] == (1, False)
    install.upgrade(2)
    assert install.call()[:2] == (2, False)
    assert install.call()[:2] == (2, True)


def test_only_this_installs_old_and_unused_folders_are_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    install, folders = Install(tmp_path / "ours"), {"another's": Install(tmp_path / "other").call()[2]}
    command = [sys.executable, "-B", "-c", CALL + "input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=install.folder, text=True, **pipes) as running:
        folders["running"] = Path(running.stdout.readline().split()[2]).parent
        for answer, name in enumerate(("old", "recent"), 2):
            install.upgrade(answer)
            folders[name] = install.call()[2]
        for name in ("another's", "running", "old"):
            os.utime(folders[name] / "in-use", (0, 0))
        install.upgrade(4)
        install.call()
        running.communicate("\n")
    assert [name for name, folder in folders.items() if not folder.exists()] == ["old"]


def test_all_that_can_be_compiled_into_a_kernel_lies_in_the_sources_that_name_the_cache():
    for path in PACKAGE.rglob("*.py"):
        if PACKAGE / "kernels" in path.parents:
            outside = r"^\s*(from|import) distclass(?!\.kernels)"
        else:
            outside = r"^\s*(from|import) numba|kernels\.jit import .*kernel\b|@(jit\.)?(finite_)?kernel\b"
        assert not re.search(outside, path.read_text(), re.M), path
