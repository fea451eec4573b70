"""Each way to install gives a command that runs the demo from an empty folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.samples import files_under

pytestmark = pytest.mark.slow
ROOT = Path(__file__).resolve().parents[2]


def call(*command, **how):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A wheel, an sdist and a git URL of the work tree."""
    folder = tmp_path_factory.mktemp("sources")
    tree = folder / "tree"
    shutil.copytree(ROOT / "distclass", tree / "distclass", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tree)
    for git in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "all"],
    ):
        call("git", *git, cwd=tree)
    call(sys.executable, "-m", "build", "--outdir", folder, tree)
    return {
        "wheel": next(folder.glob("*.whl")),
        "sdist": next(folder.glob("*.tar.gz")),
        "git": f"git+{tree.as_uri()}",
    }


@pytest.fixture(scope="module")
def environment(sources, tmp_path_factory):
    """Only what the package itself asks for, and no extra."""
    folder = tmp_path_factory.mktemp("environment")
    call(sys.executable, "-m", "venv", folder)
    call(folder / "bin/pip", "install", "--quiet", sources["wheel"])
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("source", ["sdist", "git", "wheel"])
def test_each_source_installs_the_whole_package(source, sources, environment):
    def sources_in(folder):
        return {name: text for name, text in files_under(folder).items() if "__pycache__" not in name}

    call(environment / "bin/pip", "install", "--quiet", "--force-reinstall", "--no-deps", sources[source])
    [package] = environment.glob("lib/*/site-packages/distclass")
    assert sources_in(package) == sources_in(ROOT / "distclass")
    assert "evaluate" in call(environment / "bin/distclass", "--help")


def test_the_demo_runs(environment, tmp_path):
    shown = call(
        environment / "bin/distclass",
        "demo",
        cwd=tmp_path,
        env=os.environ | {"NUMBA_CACHE_DIR": str(environment / "numba")},
    )
    report = tmp_path / "demo-output/report/report.html"
    assert shown.rstrip().endswith(str(report))
    assert report.exists()


@pytest.mark.parametrize(
    ("data", "extra"),
    [
        ("s3://bucket/cases.csv", "s3"),
        ("cases.xlsx", "excel"),
        ("scans", "dicom"),
        ("scans --extractor dinov2", "network"),
    ],
)
def test_a_missing_extra_is_named_with_its_install_command(data, extra, environment, tmp_path):
    import pandas as pd
    from pydicom.examples import get_path

    pd.DataFrame({"x": [1, 2]}).to_excel(tmp_path / "cases.xlsx")
    (tmp_path / "scans").mkdir()
    shutil.copy(get_path("ct"), tmp_path / "scans")
    # s3fs is not installed, so no request is made; were it there, this endpoint is a closed port of this machine.
    variables = os.environ | {"FSSPEC_S3_ENDPOINT_URL": "http://127.0.0.1:9"}
    command = [environment / "bin/distclass", "ingest", *data.split(), "store"]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert f'In a clone of distclass, run: pip install ".[{extra}]"' in done.stderr
