import pytest
from distributed.comm import CommClosedError

from distclass.compute import preflight
from distclass.compute.runner import ClusterRunner
from distclass.errors import DistclassError
from distclass.store.location import Location


def versions(**on_the_worker):
    usual = dict.fromkeys(["python", *preflight.PACKAGES], "3.1.4")
    worker = {"packages": usual | on_the_worker}
    return {"client": {"packages": usual}, "scheduler": {"packages": usual}, "workers": {"w": worker}}


@pytest.mark.parametrize(
    ("package", "borne", "refused"),
    [("distclass", "3.1.4", "3.1.5"), ("zarr", "3.1.9", "3.2.0"), ("numpy", "3.7.0", "4.0.0")],
)
def test_how_far_a_version_may_differ(package, borne, refused):
    preflight.check_versions(versions(**{package: borne}))
    cure = "3.1.4. Install it from this client's clone" if package == "distclass" else f"{package}==3.1.4"
    with pytest.raises(DistclassError, match=f"Worker w has {package} {refused}.* {cure}"):
        preflight.check_versions(versions(**{package: refused}))


def test_a_missing_package_is_named():
    with pytest.raises(DistclassError, match="Worker w lacks distclass"):
        preflight.check_versions(versions(distclass=None))


def test_a_worker_lost_during_a_check_is_not_the_one_blamed():
    with pytest.raises(DistclassError, match="Worker b cannot see 'store'"):
        preflight.check_seen({"a": CommClosedError(), "b": ["store"]})


def test_probes_leave_nothing_behind(client, work):
    ClusterRunner(client).require_writable(Location.of(work))
    assert not list(work.iterdir())


def test_a_folder_that_cannot_be_written_is_named_with_the_reason(client, work):
    with pytest.raises(DistclassError, match=r"Worker tls:.* cannot write to .*absent' \(No such file"):
        ClusterRunner(client).require_writable(Location.of(work / "absent"))


def test_a_probe_that_went_to_another_disk(work):
    with pytest.raises(DistclassError, match=r"Worker a cannot write to .*it is not shared"):
        preflight.check_probes({"a": ".probe-elsewhere"}, Location.of(work))
