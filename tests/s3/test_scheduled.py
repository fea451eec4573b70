"""Scheduled jobs and their lease, on S3."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import fsspec.config
import pytest

import distclass
from distclass import DistclassError, InputError
from distclass.nightly.lease import JobBusy, Lease
from distclass.nightly.monitoring import describe_output
from distclass.nightly.output import JobOutput, attempting
from distclass.nightly.run import run
from distclass.results.diff import diff
from distclass.store.location import Location
from tests.nightly.nights import CLASSES, png, toml, work

pytestmark = pytest.mark.slow


def objects(folder):
    """Not its children: SeaweedFS goes on listing a prefix for a while after its last object has gone."""
    found = folder.fs.find(folder.path, detail=True)
    return [path.removeprefix(f"{folder.path}/") for path in found if found[path]["type"] == "file"]


def test_nights_on_the_same_workers(s3, s3_options, two_workers, tmp_path, monkeypatch):
    # Another client, which shares no cache with the job's.
    other = Location(fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False), s3.path)
    for label, level in CLASSES.items():
        for number in range(4):
            for folder in ("known", "archive"):
                (other / f"{folder}/{label}/{number}.png").write_bytes(png(level, level + number))
    tables = {
        "train": {
            "data": f"{s3}/known",
            "model": f"{s3}/model",
            "extractor": "pixels",
            "members": "nb",
            "folds": 2,
        },
        "predict": {"data": f"{s3}/archive", "output": f"{s3}/scores", "keep_runs": 2},
        "storage": s3_options,
    }
    # From here on only [storage] has the right keys.
    monkeypatch.setitem(fsspec.config.conf, "s3", {**s3_options, "secret": "wrong"})

    def night(**options):
        (tmp_path / "job.toml").write_text(toml(tables))
        return run(tmp_path / "job.toml", client=two_workers, **options)

    def latest():
        return json.loads((other / "scores/latest.json").read_bytes())["run_id"]

    first = night()
    assert (work(first), first["known"], latest()) == ((8, 8), 8, first["run_id"])
    assert first["predicted"] == dict.fromkeys(CLASSES, 4)
    (other / f"scores/runs/{first['run_id']}/notes.txt").write_bytes(b"mine")
    (other / "archive/dark/new.png").write_bytes(png(70, 1))
    (other / "archive/dark/0.png").write_bytes(png(170, 2))
    (other / "archive/light/0.png").remove()
    second = night()
    assert second["steps"]["train"]["skipped"]
    assert (work(second), second["added"], second["removed"], second["causes"]["data"]) == ((2, 2), 1, 1, 1)

    tables["train"]["members"] = "knn"
    (other / "archive/dark/cut.png").write_bytes(png(70, 1)[:40])
    with (
        pytest.warns(distclass.DistclassWarning),
        pytest.raises(DistclassError, match="max_failed") as tripped,
    ):
        night()
    third = tripped.value.result
    assert (work(third), latest()) == ((0, 8), second["run_id"])
    night(accept=third["run_id"])
    assert latest() == third["run_id"]
    assert (other / f"scores/runs/{first['run_id']}/run.json").exists(), "a held-back run took its place"
    (other / "archive/dark/cut.png").remove()
    night()
    assert objects(other / f"scores/runs/{first['run_id']}") == ["notes.txt"]
    assert b"testsecret" not in (other / f"scores/runs/{third['run_id']}/run.json").read_bytes()

    monkeypatch.setitem(fsspec.config.conf, "s3", s3_options)
    assert len(describe_output(s3 / "scores", verify=True)["runs"]) == 2
    changes = diff(third["predictions"], f"{s3}/scores")
    assert (changes["added"], changes["removed"]) == (0, 1)  # cut.png


def test_an_unfinished_run_is_cleared_away(s3):
    output = JobOutput.claim(s3)
    with attempting(output, 60) as killed:
        (output.run(killed.run_id) / "predictions/part-00000000.parquet").write_bytes(b"half")
    assert len(objects(s3 / "runs")) == 1
    with attempting(output, 60):
        assert objects(s3 / "runs") == []


def test_of_many_that_try_at_once_one_wins(s3):
    def take(_number):
        barrier.wait()
        try:
            return Lease.take(s3)
        except JobBusy:
            return None

    barrier = threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(5):
            (winner,) = filter(None, pool.map(take, range(4)))
            winner.release()
    assert s3.children() == ["000000000005.json"]


def test_a_silent_holder_is_evicted_by_the_servers_clock(s3):
    evicted = Lease.take(s3, seconds=1)
    time.sleep(2.1)  # the server tells the time in whole seconds
    assert Lease.take(s3).is_held()
    with pytest.raises(JobBusy, match="lost its lease"):
        evicted.require()


@pytest.mark.parametrize("earlier_runs", [0, 1])
def test_a_holder_that_stalls_after_its_last_check_cannot_undo_its_successor(s3, monkeypatch, earlier_runs):
    output = JobOutput.claim(s3)
    for _ in range(earlier_runs):
        with attempting(output, 60) as earlier:
            earlier.publish(earlier.run_id, "earlier")
    with attempting(output, 60) as stalled:
        stalled.lease.release()
        with attempting(output, 60) as successor:
            successor.publish(successor.run_id, "successor")
        monkeypatch.setattr(stalled.lease, "require", lambda: None)
        with pytest.raises(JobBusy, match="Another run published"):
            stalled.publish(stalled.run_id, "stalled")
    assert output.latest().model_id == "successor"


@pytest.mark.parametrize("ignored", ["mode", "IfMatch"])
def test_a_server_that_ignores_a_condition_is_refused(s3, monkeypatch, ignored):
    pipe_file = s3.fs.pipe_file

    def without_the_condition(path, content, **conditions):
        return pipe_file(path, content, **{key: value for key, value in conditions.items() if key != ignored})

    monkeypatch.setattr(s3.fs, "pipe_file", without_the_condition)
    with pytest.raises(InputError, match="ignores conditional writes"):
        Lease.take(s3)
