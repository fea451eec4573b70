import re

import pytest
from distributed.comm import CommClosedError

from distclass.compute import preflight
from distclass.compute.runner import ClusterRunner
from distclass.compute.watchdog import Worker
from distclass.errors import DistclassError
from distclass.store.location import Location

A, B = (Worker(name, name, 1, 0, 0.0, False, False) for name in "ab")


def fault_with(**on_the_worker):
    usual = dict.fromkeys(["python", *preflight.PACKAGES], "3.1.4")
    return preflight.Software(usual).fault("Worker w", {"packages": usual | on_the_worker})


@pytest.mark.parametrize(
    ("package", "borne", "refused"),
    [
        ("distclass", "3.1.4", "3.1.5"),
        ("zarr", "3.1.9", "3.2.0"),
        ("numpy", "3.7.0", "4.0.0"),
        *((name, "3.1.9", "3.2.0") for name in ("pillow", "tifffile", "pydicom", "onnxruntime")),
    ],
)
def test_how_far_a_version_may_differ(package, borne, refused):
    assert fault_with(**{package: borne}) is None
    cure = "3.1.4. Install it from this client's clone" if package == "distclass" else f"{package}==3.1.4"
    assert re.search(f"Worker w has {package} {refused}.* {cure}", fault_with(**{package: refused}))


def test_a_missing_package_is_named():
    assert "Worker w lacks distclass" in fault_with(distclass=None)


def test_a_worker_lost_during_a_check_has_neither_passed_nor_failed():
    def ask(_workers, function, *arguments):
        return {A: CommClosedError(), B: function(*arguments)}

    verdicts = preflight.examine([preflight.Visible((Location.of("/absent"),))], [A, B], ask)
    assert list(verdicts) == [B]
    assert "Worker b cannot see '/absent'" in verdicts[B]


def test_a_mount_point_with_nothing_mounted(work):
    def ask(function, *arguments):
        (work / "file").unlink()
        return {A: function(*arguments)}

    (work / "file").touch()
    assert "Worker a cannot see any file in" in preflight.Visible((Location.of(work),)).faults(ask)[A]


def test_probes_leave_nothing_behind(client, work):
    ClusterRunner(client).require_writable(Location.of(work))
    assert not list(work.iterdir())


def test_a_folder_that_cannot_be_written_is_named_with_the_reason(client, work):
    with pytest.raises(DistclassError, match=r"Worker tls:.* cannot write to .*absent' \(No such file"):
        ClusterRunner(client).require_writable(Location.of(work / "absent"))


def test_a_probe_that_went_to_another_disk(work):
    fault = preflight.Writable(Location.of(work)).faults(lambda *_: {A: None})[A]
    assert re.search(r"Worker a cannot write to .*it is not shared", fault)
