"""A rollback that stays: --pin and --unpin."""

import json
import logging
import shutil
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import distclass
from distclass import DistclassWarning, InputError
from distclass.cli.commands import cli
from distclass.nightly.lease import JobBusy, holding
from distclass.store.location import Location
from tests.nightly.nights import files_under, record, toml


@pytest.fixture
def pinned(desk):
    """The result of the run with `usual`, to which the job was rolled back from `strict`."""
    good = desk.run()
    desk.use("strict")
    assert desk.run()["model_id"] != good["model_id"]
    assert desk.run(accept=good["run_id"], pin=True)["pinned"] == good["run_id"]
    return good


def label_of_size_seven(desk, cases):
    """`usual` calls it large, and `strict` small."""
    desk.save(pd.concat([cases, pd.DataFrame({"id": ["new"], "size": [7.0], "shape": ["oval"]})]))
    result = desk.run()
    return desk.published().set_index("id").label["new"], result


def test_new_rows_meet_the_pinned_model_until_it_is_unpinned(desk, pinned, cases, caplog):
    desk.configure(keep_runs=1, model="no/such/model")
    with caplog.at_level(logging.INFO, "distclass"):
        label, result = label_of_size_seven(desk, cases)
    assert (label, result["model_id"], result["scored"]) == ("large", pinned["model_id"], 1)
    assert result["pinned"] == record(desk, result["run_id"])["pinned"] == pinned["run_id"]
    assert f"pinned to model {pinned['model_id']}" in caplog.text
    assert f"pinned to the model of run {pinned['run_id']}" in Path(result["report"]).read_text()
    assert desk.run(dry_run=True)["pinned"] == pinned["run_id"]
    last = desk.run()
    assert desk.run_ids() == [pinned["run_id"], result["run_id"], last["run_id"]]

    desk.use("strict")
    assert desk.run(unpin=True) == {"pinned": None, "unpinned": True, "steps": {}, "warnings": []}
    assert desk.latest()["run_id"] == last["run_id"]
    label, result = label_of_size_seven(desk, cases)
    assert (label, result["pinned"]) == ("small", None)
    assert 'id="pinned"' not in Path(result["report"]).read_text()


def test_only_a_request_moves_the_pin(desk, pinned):
    before = (desk.output / "pin.json").read_bytes()
    assert desk.run(no_publish=True)["model_id"] == pinned["model_id"]
    assert desk.run(unpin=True, dry_run=True)["pinned"] is None
    trial = desk.run(unpin=True, no_publish=True)
    assert trial["model_id"] != pinned["model_id"]
    assert desk.latest()["run_id"] == pinned["run_id"]
    with pytest.warns(DistclassWarning, match="the next run goes back to it"):
        assert desk.run(accept=trial["run_id"])["pinned"] == pinned["run_id"]
    with holding(Location.of(desk.output / "lease")), pytest.raises(JobBusy):
        desk.run(unpin=True)
    with pytest.raises(InputError, match="There is no run"):
        desk.run(accept="20200101T000000.000Z-0000", pin=True)
    assert (desk.output / "pin.json").read_bytes() == before

    assert desk.run(accept=trial["run_id"], pin=True)["pinned"] == trial["run_id"]
    assert desk.run(accept=pinned["run_id"], unpin=True)["pinned"] is None
    assert distclass.inspect(desk.output)["pinned"] is None


@pytest.mark.parametrize("damaged", ["pin.json", "models/{model_id}/model.json"])
def test_damage_never_brings_back_the_jobs_own_model(desk, pinned, damaged):
    (desk.output / damaged.format(**pinned)).write_text("{")
    with pytest.raises(InputError, match=r"damaged.*--unpin"):
        desk.run()
    assert desk.latest()["run_id"] == pinned["run_id"]
    assert desk.run(unpin=True)["unpinned"]
    assert not (desk.output / "pin.json").exists()


def test_options_that_can_do_nothing_say_so(desk):
    with pytest.warns(DistclassWarning, match="--unpin has no effect on a job that is not pinned"):
        assert not desk.run(unpin=True)["unpinned"]
    with pytest.raises(InputError, match="--pin needs --accept"):
        desk.run(pin=True)
    with pytest.raises(InputError, match="undo each other"):
        desk.run(accept="any", pin=True, unpin=True)
    desk.job.write_text(toml({"ingest": {"data": "cases.csv", "store": "store"}}))
    with pytest.raises(InputError, match=r"--unpin is for a job with a \[predict\]"):
        desk.run(unpin=True)
    assert not desk.output.exists()


def test_a_released_job_is_pinned_from_the_command_line_and_trains_on(tmp_path, client):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "job-with-steps", tmp_path / "job")
    job, old = folder / "job.toml", json.loads((folder / "scores" / "latest.json").read_text())
    kept = files_under(folder / "scores" / "models")

    def command(*arguments):
        result = CliRunner().invoke(cli, list(map(str, arguments)))
        assert result.exit_code == 0, result.stderr
        return result.stdout

    said = f"Pinned: runs keep the model of run {old['run_id']}"
    assert said in command("run", job, "--accept", old["run_id"], "--pin")
    assert said in command("inspect", folder / "scores")
    job.write_text(job.read_text().replace("[train]\n", "[train]\nseed = 77\n"))
    result = distclass.run(job, client=client)
    assert result["steps"]["train"]["model_id"] != result["model_id"] == old["model_id"]
    assert (result["changed"], files_under(folder / "scores" / "models")) == (0, kept)
    assert "Unpinned" in command("run", job, "--unpin")
