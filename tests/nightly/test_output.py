"""A job's output: pruning, kept models, and who may publish."""

import shutil
import threading

import pytest

from distclass import DistclassError, DistclassWarning, InputError
from distclass.nightly import lease, runs
from distclass.nightly.gates import GateTripped
from distclass.nightly.lease import JobBusy, holding
from distclass.nightly.monitoring import describe_output
from distclass.nightly.output import JobOutput, attempting
from distclass.store.location import Location
from tests.nightly.nights import files_under, work
from tests.store.moments import at_every_moment


def test_pruning_spares_the_latest_and_every_foreign_file(desk):
    desk.configure(keep_runs=1)
    first = desk.run()
    (cache,) = desk.output.glob("cache/parts/*")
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


def test_the_model_is_the_one_that_was_there_at_the_start(desk, monkeypatch):
    model, open_model = desk.folder / "model", runs.open_model
    shutil.copytree(desk.models / "usual", model)
    desk.configure(model="model")

    def swap_then_read(*arguments, **options):
        shutil.rmtree(model)
        shutil.copytree(desk.models / "strict", model)
        return open_model(*arguments, **options)

    monkeypatch.setattr(runs, "open_model", swap_then_read)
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


def test_a_first_run_is_never_taken_for_a_foreign_folder_or_for_damage(tmp_path, monkeypatch):
    run_id = "20270101T000000.000Z-0000"

    def first_run(root):
        with attempting(JobOutput.claim(root), 60) as attempt:
            attempt.publish(run_id, "0" * 16)
            attempt.pin(run_id, "0" * 16)

    for look in (JobOutput.claim, JobOutput.find_or_vacant, read_latest, read_pin):
        answers = at_every_moment(monkeypatch, tmp_path / look.__name__, look, first_run)
        assert answers[0] is not None


def test_a_pin_that_is_just_being_removed_is_not_taken_for_damage(tmp_path, monkeypatch):
    def pin(root):
        with attempting(JobOutput.claim(root), 60) as attempt:
            attempt.pin(attempt.run_id, "0" * 16)

    answers = at_every_moment(monkeypatch, tmp_path, read_pin, lambda root: (root / "pin.json").remove(), pin)
    assert answers[0] is None
    assert answers[-1].model_id == "0" * 16


def read_latest(root):
    return JobOutput(root).latest()


def read_pin(root):
    return JobOutput(root).pin()
