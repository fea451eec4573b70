"""Nodes with other software than the client's are named before they do any work."""

import pkgutil
import re
import shutil
import time
from functools import partial

import pytest
from distributed import get_worker
from pandas.testing import assert_frame_equal

import distclass
from distclass.compute.clusters import connect
from distclass.compute.workspace import Workspace
from distclass.errors import DistclassError
from distclass.options.declared import Cluster
from distclass.options.parsing import parse
from tests.compute.nodes import REPOSITORY, Nodes, kill_tree, only_error, result_of, until
from tests.compute.traps import killing
from tests.inputs.archives.pictures import SMALL, write_dicom, write_png
from tests.samples import cases, read

pytestmark = pytest.mark.slow
WITHOUT_EXTRAS = """
from importlib import metadata
version = metadata.version
metadata.version = lambda name: version("absent" if name in ("pydicom", "onnxruntime") else name)
"""


def claiming(folder, package, version):
    """An environment in which this version seems to be installed."""
    record = folder / f"{package}-{version}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n")
    return {"PYTHONPATH": f"{folder}:{REPOSITORY}"}


@pytest.fixture(scope="module")
def five_workers(scheduler):
    scheduler.start_workers_in_one_process(5)
    scheduler.await_workers(5)
    return scheduler


def test_the_sixth_of_six_workers(five_workers, undisturbed, work, tmp_path):
    nodes = five_workers
    sixth = nodes.start_worker("sixth", **claiming(tmp_path, "zarr", "2.18.0"))
    address = nodes.await_workers(6)["sixth"]
    with pytest.raises(DistclassError, match=re.escape(f"Worker {address} has zarr 2.18.0") + ".* zarr=="):
        distclass.train(undisturbed.store, work / "model", scheduler=nodes.address)
    assert not nodes.client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    assert not list(work.iterdir())
    kill_tree(sixth)
    nodes.await_workers(5)


def touch(folder, _item):
    (folder / str(get_worker().name == "late")).touch()
    time.sleep(0.05)


def test_a_bad_joiner_does_no_work_and_fails_the_job_by_name(five_workers, work, tmp_path):
    nodes = five_workers
    with Workspace(work, {"scheduler": nodes.address}) as job:
        list(job.map("touch", partial(touch, work), [0]))
        joiner = nodes.start_worker("late", **claiming(tmp_path, "scikit_learn", "1.2.0"))
        late = nodes.await_workers(6)["late"]
        with pytest.raises(DistclassError, match=f"Worker {late} has scikit-learn 1.2.0.* restart it"):
            list(job.map("touch", partial(touch, work), range(2000)))
    assert [path.name for path in work.iterdir()] == ["False"]
    kill_tree(joiner)
    nodes.await_workers(5)


def test_a_release_without_these_checks_does_no_work_as_a_joiner_and_is_named_at_the_start(
    five_workers, work, tmp_path
):
    nodes, on_path = five_workers, {"PYTHONPATH": f"{tmp_path}:{REPOSITORY}"}
    (installed_copy(tmp_path) / "compute/preflight.py").write_text("")
    with Workspace(work, {"scheduler": nodes.address}) as job:
        list(job.map("touch", partial(touch, work), [0]))
        joiner = nodes.start_worker("late", **on_path)
        nodes.await_workers(6)
        assert len(list(job.map("touch", partial(touch, work), range(100)))) == 100
    assert [path.name for path in work.iterdir()] == ["False"]
    kill_tree(joiner)
    nodes.await_workers(5)
    early = nodes.start_worker("early", **on_path)
    with pytest.raises(DistclassError, match=f"Worker {nodes.await_workers(6)['early']} .*other sources"):
        distclass.ingest(cases(), work / "store", scheduler=nodes.address)
    kill_tree(early)
    nodes.await_workers(5)


def test_a_job_that_a_bad_joiner_failed_resumes(own_scheduler, undisturbed, work, tmp_path):
    nodes, trap_folder = own_scheduler, tmp_path / "trap"
    arguments = ("predict", undisturbed.model, undisturbed.store, work / "out", "--set", "chunk_rows=20")
    nodes.start_worker("first")
    with killing(nodes, trap_folder, ["first"], task="fuse-and-deliver", after=3) as trap:
        command = nodes.start_command(*arguments, "--scheduler", nodes.address, "--quiet")
        until(trap.sprung, "the first worker to die")
        nodes.start_worker("late", **claiming(tmp_path, "zarr", "2.18.0"))
        assert re.search(r"Worker tcp:\S+ has zarr 2.18.0.* Install zarr==", only_error(command))
    assert result_of(nodes.start_command(*arguments, "--json"))["resumed"] == 60
    assert_frame_equal(read(work / "out"), undisturbed.rows, check_exact=True)


def installed_copy(folder):
    """The package as a wheel from a checkout on Windows would hold it, and some stray files."""
    package = shutil.copytree(
        REPOSITORY / "distclass", folder / "distclass", ignore=lambda *_: ["__pycache__"]
    )
    for file in package.rglob("*.py"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    for stray in ("notes.py", "errors.py.orig", "._errors.py", "images/decode (copy).py"):
        (package / stray).write_text("1 / 0")
    return package


def test_other_sources_of_the_same_version(tmp_path):
    package = installed_copy(tmp_path / "site")
    with Nodes(tmp_path) as nodes:
        options = parse(Cluster, {"scheduler": nodes.address})
        nodes.start_worker("same", PYTHONPATH=str(package.parent))
        nodes.await_workers(1)
        with connect(options) as runner:
            [path] = runner.on_each_worker(pkgutil.resolve_name, "distclass:__file__").values()
        assert path.startswith(str(package))

        with open(package / "images/tiff.py", "a") as file:
            file.write("RED = 2\n")
        nodes.start_worker("other", PYTHONPATH=str(package.parent))
        fault = f"Worker {nodes.await_workers(2)['other']} has other sources .*distclass.images.tiff"
        with pytest.raises(DistclassError, match=fault), connect(options):
            pass


def test_decoders_are_needed_only_for_their_files(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_EXTRAS)
    cases().to_csv(tmp_path / "cases.csv", index=False)
    write_png(tmp_path / "photos/a.png"), write_dicom(tmp_path / "scans/a.dcm", 9)
    with Nodes(tmp_path) as nodes:
        nodes.start_worker("lean", PYTHONPATH=f"{tmp_path}:{REPOSITORY}")
        on = {"scheduler": nodes.address}
        assert distclass.train(tmp_path / "cases.csv", tmp_path / "model", members="nb", **on)["rows"] == 90
        assert distclass.ingest(tmp_path / "photos", tmp_path / "one", **SMALL, **on)["failed"] == 0
        with pytest.raises(DistclassError, match="lacks pydicom"):
            distclass.ingest(tmp_path / "scans", tmp_path / "other", **SMALL, **on)


def test_the_scheduler(undisturbed, work, tmp_path):
    with Nodes(tmp_path, **claiming(tmp_path, "distclass", "0.0.1")) as nodes:
        nodes.start_worker("only")
        with pytest.raises(DistclassError, match=r"The scheduler has distclass 0\.0\.1"):
            distclass.train(undisturbed.store, work / "model", scheduler=nodes.address)
    assert not list(work.iterdir())
