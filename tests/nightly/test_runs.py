"""Gates, trials and accepting."""

import errno
import shutil

import pytest
from fsspec.implementations.local import LocalFileSystem

from distclass import DistclassError, DistclassWarning, InputError
from distclass.nightly.gates import GateTripped
from distclass.nightly.monitoring import describe_output
from distclass.store import faults
from distclass.store.location import Location
from tests.nightly.nights import assert_same, metrics, read, record, work


@pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
@pytest.mark.parametrize("gate", ["max_failed", "max_removed", "max_changed"])
def test_a_gate_holds_a_run_back_until_it_is_accepted(desk, cases, gate):
    desk.configure("gates", max_changed=0.2)
    first = desk.run()
    pointer, before = (desk.output / "latest.json").read_bytes(), metrics(desk.output / "metrics.prom")
    spoilt = {
        "max_failed": cases.assign(size=cases["size"].mask(cases.index < 2, float("inf"))),
        "max_removed": cases[:9],
        "max_changed": cases.assign(size=cases["size"].mask(cases.index < 5, 9)),
    }
    desk.save(spoilt[gate])
    with pytest.raises(DistclassError, match=f"Nothing was published: .*{gate} is") as tripped:
        desk.run()
    held, after = tripped.value.result, metrics(desk.output / "metrics.prom")
    assert (tripped.value.exit_status, held["published"], after["last_run_exit_status"]) == (3, False, 3)
    assert [name for name, found in held["gates"].items() if found["tripped"]] == [gate]
    assert (desk.output / "latest.json").read_bytes() == pointer
    assert after["last_success_timestamp_seconds"] == before["last_success_timestamp_seconds"] > 0

    assert desk.run(accept=held["run_id"])["published"]
    assert_same(desk.published(), read(held["predictions"]))
    assert len(record(desk, held["run_id"])["accepted"]) == 1
    desk.run(accept=first["run_id"])
    assert desk.latest()["run_id"] == first["run_id"]


def test_a_share_at_the_limit_passes(desk, cases):
    desk.configure("gates", max_removed=0.5)
    desk.run()
    desk.save(cases[:10])
    assert desk.run()["gates"]["max_removed"] == {
        "limit": 0.5,
        "rows": 10,
        "of": 20,
        "share": 0.5,
        "tripped": False,
    }


def test_a_trial_leaves_the_published_run_alone_and_its_work_is_kept(desk):
    first = desk.run()
    desk.use("strict")
    trial = desk.run(no_publish=True)
    assert (trial["published"], desk.latest()["run_id"]) == (False, first["run_id"])
    assert trial["changed"] == trial["causes"]["model"] == 5
    described = describe_output(Location.of(desk.output), verify=True)
    assert (described["kind"], described["run_id"]) == ("job output", first["run_id"])
    assert [run["status"] for run in described["runs"]] == ["latest", "not published"]
    result = desk.run()
    assert (work(result), result["changed"]) == ((0, 0), 5)


def test_a_damaged_or_unknown_run_is_not_accepted(desk):
    with pytest.raises(InputError, match="no run to accept"):
        desk.run(accept="x")
    run_id = desk.run(no_publish=True)["run_id"]
    with pytest.raises(InputError, match=f"Did you mean '{run_id}'"):
        desk.run(accept=run_id[:-1])
    with pytest.raises(InputError, match="only one of them"):
        desk.run(accept=run_id, no_publish=True)
    part = desk.output / "runs" / run_id / "predictions/part-00000000.parquet"
    part.write_bytes(part.read_bytes().replace(b"parquet-cpp", b"parquet-ccp"))
    for attempt in (lambda: desk.run(accept=run_id), lambda: describe_output(Location.of(desk.output), True)):
        with pytest.raises(InputError, match=r"part-00000000\.parquet' does not match its checksum"):
            attempt()
    assert not (desk.output / "latest.json").exists()
    assert describe_output(Location.of(desk.folder), False) is None


def test_a_run_whose_model_is_gone_is_not_accepted(desk):
    run_id = desk.run(no_publish=True)["run_id"]
    shutil.rmtree(desk.output / "models")
    with pytest.raises(InputError, match="is gone or damaged"):
        desk.run(accept=run_id)
    assert not (desk.output / "latest.json").exists()


@pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
def test_an_unreadable_last_run_holds_the_next_back_unless_no_gate_needs_it(desk, cases):
    run_id = desk.run()["run_id"]
    (desk.output / "runs" / run_id / "predictions/_SUCCESS").unlink()
    desk.save(cases[:1])
    with pytest.raises(GateTripped, match="last run cannot be read"):
        desk.run()
    assert desk.latest()["run_id"] == run_id
    desk.configure("gates", max_removed=False, max_changed=False)
    assert desk.run()["published"]


def test_a_first_run_without_rows_warns(desk, cases):
    desk.save(cases[:0])
    with pytest.warns(DistclassWarning, match="has no rows"):
        assert desk.run()["published"]


def test_a_passing_fault_in_reading_the_last_run_does_not_open_the_gates(desk, cases, monkeypatch):
    run_id, open_file = desk.run()["run_id"], LocalFileSystem._open

    def fail_on_the_last_run(fs, path, *arguments, **options):
        if run_id in path and path.endswith(".parquet"):
            raise OSError(errno.EIO, "Input/output error")
        return open_file(fs, path, *arguments, **options)

    desk.save(cases[:2])
    monkeypatch.setattr(LocalFileSystem, "_open", fail_on_the_last_run)
    monkeypatch.setattr(faults, "RETRY_PAUSES", ())
    with pytest.raises(DistclassError, match=rf"storage failed.*{run_id}.*Input/output") as failed:
        desk.run()
    assert (failed.value.exit_status, desk.latest()["run_id"]) == (1, run_id)
