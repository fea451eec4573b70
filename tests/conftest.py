import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import distclass
from tests.samples import QUICK, cases

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
NO_SHARED_DATA = "the real data sets are not beside the repository, in ../shared/data"


@pytest.fixture(scope="session")
def shared_data():
    """Real data sets, whose terms keep them out of the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip(NO_SHARED_DATA)
    return SHARED_DATA


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skip_in_ci((yield))


def _no_skip_in_ci(report):
    """CI installs every tool, so a skip there would hide a test that never runs."""
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if NO_SHARED_DATA not in reason:
            report.outcome, report.longrepr = "failed", f"Nothing may skip in CI. {reason}"
    return report


def _cluster_client(**shape):
    from distclass.compute.clusters import local_client

    with local_client(**shape) as client:
        yield client


@pytest.fixture(scope="session")
def client():
    """One in-process worker with two threads: what a user gets by default."""
    yield from _cluster_client(threads=2)


@pytest.fixture(scope="session")
def two_workers():
    """Two worker processes."""
    yield from _cluster_client(workers=2, threads=1)


@pytest.fixture
def at_scale(monkeypatch):
    """Has a few rows take the ways of many, on the in-process `client`: all on workers, in many small pieces."""
    limits = {
        "compute.shuffle.PARTITION_BYTES": 400,
        "inputs.archives.archive.PIECE_ROWS": 5,
        "inputs.lookup._FEW_ROWS": 1,
        "inputs.repeats._HELD_ROWS": 16,
        "inputs.walking._ENOUGH_FOLDERS": 2,
        "inputs.walking._FEW_NAMES": 0,
        "compute.plan._SMALL_JOB_SECONDS": 0,
    }
    for name, value in limits.items():
        monkeypatch.setattr(f"distclass.{name}", value)


@pytest.fixture(scope="module")
def no_report():
    """Spares the drawing of a report, which takes longer than a small evaluation. tests/report reads real ones."""
    with pytest.MonkeyPatch.context() as patch:
        for verb in ("evaluate", "validate"):
            patch.setattr(
                f"distclass.pipeline.{verb}.report_files", lambda findings: {"report.html": b"page"}
            )
        yield


@pytest.fixture(scope="session")
def cases_model(client, tmp_path_factory):
    """A model of `samples.cases`. Tests that damage it work on a copy."""
    folder = tmp_path_factory.mktemp("cases")
    cases().to_csv(folder / "train.csv", index=False)
    distclass.train(folder / "train.csv", folder / "model", client=client, **QUICK)
    return folder / "model"
