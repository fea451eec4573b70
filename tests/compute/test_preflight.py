"""What workers are held to, and what they are told."""

import os
import re
import shutil
from importlib import metadata

import pytest
from distributed import get_worker

import distclass
from distclass.compute.clusters import local_client
from distclass.compute.workspace import Workspace
from distclass.errors import DistclassError
from distclass.store.location import Location
from tests.samples import cases


@pytest.mark.parametrize(
    ("package", "borne", "refused"),
    [
        ("distclass", "3.1.4", "3.1.5"),
        ("zarr", "3.1.9", "3.2.0"),
        ("numpy", "3.7.0", "4.0.0"),
        ("pydicom", "3.1.9", "3.2.0"),
    ],
)
def test_how_far_a_version_may_differ(client, work, monkeypatch, package, borne, refused):
    def require(theirs):
        """The client reads its own version first."""
        versions = iter(["3.1.4", theirs])
        monkeypatch.setattr(metadata, "version", lambda _: next(versions))
        workspace.require_packages([package])

    cure = "3.1.4. Install it from this client's clone" if package == "distclass" else f"{package}==3.1.4"
    with Workspace(work, {"client": client}) as workspace:
        assert workspace.runner.is_local
        require(borne)
        with pytest.raises(
            DistclassError, match=rf"Worker tls:\S+ has {package} {refused}.* {re.escape(cure)}"
        ):
            require(refused)


def test_probes_leave_nothing_behind(client, work):
    with Workspace(work, {"client": client}) as workspace:
        assert list(workspace.map("name", lambda _: get_worker().name, [0], writes=[Location.of(work)])) == [
            0
        ]
    assert not list(work.iterdir())


def test_a_place_is_checked_only_on_a_cluster(client, work):
    absent = [Location.of(work / "absent")]
    with Workspace(work, {}) as workspace:
        assert list(workspace.map("abs", abs, [-1], reads=absent)) == [1]
    with (
        Workspace(work, {"client": client}) as workspace,
        pytest.raises(DistclassError, match=r"Worker tls:\S+ cannot see .*absent'.* same path or URL"),
    ):
        list(workspace.map("abs", abs, [-1], reads=absent))


@pytest.mark.slow
def test_an_empty_mount_point_is_named(cases_model, tmp_path, monkeypatch):
    """The path leads each process into its own working folder."""
    for node in ("ours", "theirs/model"):
        (tmp_path / node).mkdir(parents=True)
    shutil.copytree(cases_model, tmp_path / "ours/model")
    with local_client(workers=1, threads=1) as client:
        client.run(os.chdir, tmp_path / "theirs")
        monkeypatch.chdir(tmp_path / "ours")
        with pytest.raises(DistclassError, match=r"Worker \S+ cannot see .*model'"):
            distclass.predict("/proc/self/cwd/model", cases(), tmp_path / "out", client=client)
