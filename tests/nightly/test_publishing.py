"""Gates, accepting, the record of a run, pruning, and who may publish."""

import errno
import json
import shutil
import threading

import pytest

from distclass import DistclassError, DistclassWarning, InputError
from distclass.nightly import lease, runs
from distclass.nightly.comparison import GateTripped
from distclass.nightly.lease import JobBusy, holding
from distclass.nightly.monitoring import describe_output
from distclass.nightly.output import JobOutput, attempting
from distclass.store.location import Location
from tests.nightly.nights import assert_same, files_under, read, work


def metrics(path):
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    return {line.partition("{")[0].removeprefix("distclass_"): float(line.split()[-1]) for line in lines}


def record(desk, run_id):
    return json.loads((desk.output / "runs" / run_id / "run.json").read_text())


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


def test_the_record_has_the_resolved_job_and_no_secret(desk):
    desk.configure("storage", secret="hush-1", endpoint_url="http://me:hush-2@127.0.0.1:1/?token=hush-3")
    desk.configure("storage.client_kwargs", aws_session_token="hush-4")
    desk.configure("cluster", scratch=f"file://{desk.folder}/scratch")
    desk.configure(metrics_file="textfiles/job.prom")
    result = desk.run()
    found = record(desk, result["run_id"])
    assert found["job"]["predict"]["data"] == str(desk.folder / "cases.csv")
    assert found["job"]["gates"] == {"max_failed": 0.05, "max_removed": 0.5, "max_changed": None}
    assert found["job"]["storage"]["endpoint_url"] == "http://***@127.0.0.1:1/?***"
    assert (found["format"], found["counts"]["scored"], found["held_back"]) == (1, 20, None)
    assert found["started"] <= found["finished"] <= desk.latest()["published"]
    assert not any(b"hush" in content for content in files_under(desk.output).values())
    assert metrics(desk.folder / "textfiles/job.prom")["last_run_rows"] == 20


def test_a_run_that_fails_says_so_in_the_metrics_and_frees_the_job(desk, cases):
    desk.save(cases.drop(columns="size"))
    with pytest.raises(InputError, match="size"):
        desk.run()
    found = metrics(desk.output / "metrics.prom")
    assert (found["last_run_exit_status"], found["last_success_timestamp_seconds"]) == (2, 0)
    desk.save(cases)
    assert desk.run()["published"]


def test_pruning_spares_the_latest_and_every_foreign_file(desk):
    desk.configure(keep_runs=1)
    first = desk.run()
    (cache,) = desk.output.glob("cache/scores/*")
    folders = (
        "",
        "runs",
        "runs/mine",
        f"runs/{first['run_id']}",
        "models",
        f"models/{first['model_id']}",
        cache,
    )
    foreign = [desk.output / folder / "notes.txt" for folder in folders]
    for path in foreign:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    desk.use("strict")
    trials = [desk.run(no_publish=True)["run_id"] for _ in range(2)]
    assert desk.run_ids() == [first["run_id"], trials[1], "mine", "notes.txt"]
    assert len(desk.published()) == 20

    desk.run()  # which spares the run that it replaces
    before, last = desk.latest(), desk.run()
    assert all(path.read_text() == "mine" for path in foreign)
    for folder in (f"runs/{first['run_id']}", f"models/{first['model_id']}", cache):
        assert [path.name for path in (desk.output / folder).iterdir()] == ["notes.txt"]
    assert [run["run_id"] for run in describe_output(Location.of(desk.output), True)["runs"]] == [
        before["run_id"],
        last["run_id"],
    ]


def test_pruning_spares_the_run_just_replaced_and_trials_crowd_out_no_rollback(desk):
    desk.configure(keep_runs=2)
    published = [desk.run()["run_id"] for _ in range(2)]
    trials = [desk.run(no_publish=True)["run_id"] for _ in range(3)]
    assert desk.run_ids() == [*published, *trials[1:]]
    desk.configure(keep_runs=1)
    last = desk.run()["run_id"]
    assert desk.run_ids() == [published[1], last]


def test_a_run_whose_model_is_gone_is_not_accepted(desk):
    run_id = desk.run(no_publish=True)["run_id"]
    shutil.rmtree(desk.output / "models")
    with pytest.raises(InputError, match="is gone or damaged"):
        desk.run(accept=run_id)
    assert not (desk.output / "latest.json").exists()


@pytest.mark.parametrize("given", ["archive", "new/"])
def test_a_folder_for_metrics_gets_a_file(desk, given):
    desk.configure(metrics_file=given)
    desk.run()
    (file,) = (desk.folder / given).glob("*.prom")
    assert metrics(file)["last_run_rows"] == 20


def test_a_foreign_folder_is_refused_untouched(desk):
    desk.output.mkdir()
    (desk.output / "latest.json").write_text("{}")
    with pytest.raises(InputError, match="is not the output of a job"):
        desk.run()
    assert files_under(desk.output) == {"latest.json": b"{}"}


def test_a_newer_or_damaged_pointer_is_refused_and_a_lost_run_is_replaced(desk):
    run_id, pointer = desk.run()["run_id"], desk.output / "latest.json"
    whole = pointer.read_text()
    pointer.write_text(whole.replace('"format": 1', '"format": 99'))
    with pytest.raises(InputError, match="format 99"):
        desk.run()
    pointer.write_text(whole[:20])
    with pytest.raises(InputError, match=r"latest\.json' is damaged"):
        desk.run()
    desk.run(accept=run_id)
    shutil.rmtree(desk.output / "runs")
    with pytest.warns(DistclassWarning, match="last run cannot be read"), pytest.raises(GateTripped) as held:
        desk.run()
    assert desk.run(accept=held.value.result["run_id"])["added"] == 20


@pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
def test_an_unreadable_last_run_holds_the_next_back_unless_no_gate_needs_it(desk, cases):
    run_id = desk.run()["run_id"]
    (desk.output / "runs" / run_id / "predictions/_SUCCESS").unlink()
    desk.save(cases[:1])
    with pytest.raises(GateTripped, match="last run cannot be read"):
        desk.run()
    assert desk.latest()["run_id"] == run_id
    desk.configure("gates", max_removed=False)
    assert desk.run()["published"]


def test_a_first_run_without_rows_warns(desk, cases):
    desk.save(cases[:0])
    with pytest.warns(DistclassWarning, match="has no rows"):
        assert desk.run()["published"]


def test_a_passing_fault_in_reading_the_last_run_does_not_open_the_gates(desk, cases, monkeypatch):
    run_id, open_file = desk.run()["run_id"], Location.open

    def fail_on_the_last_run(location):
        if run_id in location.path:
            raise OSError(errno.EIO, "Input/output error")
        return open_file(location)

    desk.save(cases[:2])
    monkeypatch.setattr(Location, "open", fail_on_the_last_run)
    with pytest.raises(DistclassError, match=r"last run cannot be read.*Input/output") as failed:
        desk.run()
    assert (failed.value.exit_status, desk.latest()["run_id"]) == (1, run_id)


def test_the_model_is_the_one_that_was_there_at_the_start(desk, monkeypatch):
    model, open_source = desk.folder / "model", runs.open_source
    shutil.copytree(desk.models / "usual", model)
    desk.configure(model="model")

    def swap_then_read(*arguments, **options):
        shutil.rmtree(model)
        shutil.copytree(desk.models / "strict", model)
        return open_source(*arguments, **options)

    monkeypatch.setattr(runs, "open_source", swap_then_read)
    first, second = desk.run(), desk.run()
    assert (first["predicted"]["large"], second["predicted"]["large"]) == (10, 5)

    next((desk.output / "models" / second["model_id"]).glob("arrays.zarr/nb.*/c.*")).unlink()
    desk.run()
    assert len(describe_output(Location.of(desk.output), verify=True)["models"]) == 2


def test_a_second_run_is_turned_away_and_changes_nothing(desk):
    desk.run()
    with holding(Location.of(desk.output / "lease")):
        before = files_under(desk.output)
        with pytest.raises(DistclassError, match="Another run holds") as refused:
            desk.run()
        assert (refused.value.exit_status, files_under(desk.output)) == (75, before)


def test_a_run_that_stalls_and_is_evicted_publishes_nothing(desk, monkeypatch):
    stalled, resume, judge, outcome = threading.Event(), threading.Event(), runs.judge, []

    def judge_after_a_stall(*arguments, **keywords):
        if not stalled.is_set():
            stalled.set()
            resume.wait(60)
        return judge(*arguments, **keywords)

    def first_run():
        with pytest.raises(JobBusy, match="lost its lease") as lost:
            desk.run()
        outcome.append(lost.value.exit_status)

    monkeypatch.setattr(runs, "judge", judge_after_a_stall)
    thread = threading.Thread(target=first_run)
    thread.start()
    assert stalled.wait(60)
    monkeypatch.setattr(lease, "_has_died_here", lambda holder: True)
    second = desk.run()
    before = files_under(desk.output)
    resume.set()
    thread.join()
    assert (outcome, desk.run_ids(), work(second)) == ([75], [second["run_id"]], (0, 0))
    assert files_under(desk.output) == before


def test_a_holder_that_is_evicted_just_after_its_last_check_still_cannot_publish(tmp_path, monkeypatch):
    output = JobOutput.claim(Location.of(tmp_path))
    monkeypatch.setattr(lease, "_has_died_here", lambda holder: True)
    with attempting(output, 60) as evicted, attempting(output, 60):
        monkeypatch.setattr(evicted.lease, "require", lambda: None)
        with pytest.raises(FileNotFoundError):
            evicted.publish(evicted.run_id, "0" * 16)
    assert output.latest() is None


def test_run_ids_sort_by_time_even_after_a_host_whose_clock_is_ahead(tmp_path):
    output = JobOutput.claim(Location.of(tmp_path))
    (tmp_path / "runs/29991231T235959.999Z-ffff").mkdir(parents=True)
    assert output.new_run_id().startswith("30000101T000000.000Z-")
