"""The checks themselves: what may skip, and which examples run."""

import os
import shutil
from pathlib import Path

import pytest

from tests.samples import run_python

ROOT = Path(__file__).resolve().parents[2]
TESTS = """
import pytest

def test_real_data(shared_data): ...

def test_tool():
    pytest.skip("no tool")
"""
EXAMPLE = '''
""">>> import os; os.listdir()
[]
"""
'''


@pytest.mark.slow
@pytest.mark.parametrize(("ci", "tool"), [("true", "FAILED"), ("", "SKIPPED")])
def test_in_ci_only_absent_data_skips_and_examples_run_in_an_empty_folder(ci, tool, tmp_path):
    clone = tmp_path / "clone"
    for name in ("tests", "distclass/pipeline"):
        (clone / name).mkdir(parents=True)
    for name in (
        "pyproject.toml",
        "conftest.py",
        "tests/__init__.py",
        "tests/conftest.py",
        "tests/samples.py",
    ):
        shutil.copy(ROOT / name, clone / name)
    (clone / "distclass" / "__init__.py").touch()
    (clone / "distclass" / "pipeline" / "verb.py").write_text(EXAMPLE)
    (clone / "tests" / "test_some.py").write_text(TESTS)
    shown = run_python("-m", "pytest", "-v", cwd=clone, env=os.environ | {"CI": ci}).stdout
    for line in ("test_real_data SKIPPED", f"test_tool {tool}", "verb PASSED"):
        assert line in shown
