"""The steps before [predict]: when they run again, and their plan."""

import numpy as np
import pytest

import distclass
from distclass import InputError
from distclass.compute.workspace import Workspace
from distclass.nightly.job_file import Step
from distclass.nightly.steps import digest_of_inputs
from tests.nightly.nights import files_under, png, put, work


def digest(step):
    return digest_of_inputs(step, Workspace("unused", {}))


def skipped(result):
    return [name for name, step in result["steps"].items() if step["skipped"]]


def test_a_step_runs_again_only_if_its_data_settings_seed_or_output_changed(desk, cases):
    labelled = cases.assign(label=np.repeat(["small", "large"], 10))
    labelled.to_csv(desk.folder / "known.csv", index=False)
    del desk.tables["predict"]["model"]
    desk.configure("ingest", data="known.csv", store="store")
    desk.configure("train", model="model", members="nb", folds=2)
    first = desk.run()
    assert (skipped(first), first["model_id"]) == ([], first["steps"]["train"]["model_id"])

    labelled.to_csv(desk.folder / "known.csv", index=False)
    again = desk.run()
    assert (skipped(again), work(again)) == (["ingest", "train"], (0, 0))

    del desk.tables["predict"]
    desk.configure("train", seed=1)
    assert skipped(desk.run()) == ["ingest"]
    next((desk.folder / "model").rglob("c.0")).unlink()
    assert skipped(desk.run()) == ["ingest"]
    labelled[1:].to_csv(desk.folder / "known.csv", index=False)
    assert skipped(desk.run()) == []


@pytest.mark.slow
def test_a_step_on_a_table_of_paths_notices_a_replaced_image(site):
    (site.folder / "paths.csv").write_text("path\narchive/dark/0.png\narchive/light/0.png\n")
    del site.tables["predict"]
    site.configure("ingest", data="paths.csv", store="store", extractor="pixels", **{"images.column": "path"})
    assert (skipped(site.run()), skipped(site.run())) == ([], ["ingest"])
    put(site.archive / "dark/0.png", png(90, 0))
    assert skipped(site.run()) == []


@pytest.mark.parametrize("data", ["archive", "store"])
@pytest.mark.slow
def test_the_images_of_a_test_table_are_among_a_steps_inputs(site, data):
    if data == "store":
        distclass.ingest(site.archive, site.folder / "store", extractor="pixels", client=site.client)
    (table := site.folder / "test.csv").write_text("path,label\nnew.png,dark\n")
    step = Step(
        "evaluate",
        {"data": str(site.folder / data), "test": str(table), "report": str(site.folder / "report")},
    )
    put(site.folder / "new.png", png(70, 0))
    before = digest(step)
    assert digest(step) == before
    put(site.folder / "new.png", png(170, 0))
    assert digest(step) != before


@pytest.mark.parametrize("cure", ["headers.version", "opening.os.access"])
def test_what_could_cure_a_failed_image_is_among_a_steps_inputs(tmp_path, monkeypatch, cure):
    put(tmp_path / "images/a.png", png(70, 0))
    step = Step("ingest", {"data": str(tmp_path / "images"), "store": str(tmp_path / "store")})
    cured = digest(step)
    monkeypatch.setattr(f"distclass.inputs.archives.{cure}", lambda *_: False)
    assert digest(step) != cured


def test_a_dry_run_plans_each_table_whose_input_exists_and_writes_nothing(desk, cases):
    desk.save(cases.assign(label=np.repeat(["small", "large"], 10)))
    del desk.tables["predict"]["model"]
    desk.configure("train", data="cases.csv", model="model", members="nb", folds=2)

    def planned():
        before = files_under(desk.folder), set(desk.folder.rglob("*"))
        plan = desk.run(dry_run=True)
        assert (files_under(desk.folder), set(desk.folder.rglob("*"))) == before
        assert (plan["dry_run"], plan["rows"]) == (True, 20)
        assert plan["tasks"] == sum(step["tasks"] for step in plan["steps"])
        return {step["name"].split()[0] for step in plan["steps"]}, plan["unplanned"]

    assert planned() == ({"[train]"}, ["predict"])
    run_id = desk.run()["run_id"]
    assert planned() == ({"[train]", "[predict]"}, [])
    with pytest.raises(InputError, match="--dry-run does not"):
        desk.run(dry_run=True, accept=run_id)


def test_a_glob_and_where_in_a_job_file(desk, cases):
    for day in (1, 2):
        (folder := desk.folder / f"lake/day={day}").mkdir(parents=True)
        cases[10 * day - 10 : 10 * day].to_parquet(folder / "0.parquet", index=False)
    lake = {"data": "lake/*/*.parquet", "where": ["day=2", "shape=oval"]}
    desk.configure("ingest", store="store", drop="day", **lake)
    desk.configure(**lake)
    first = desk.run()
    assert (first["rows"], first["steps"]["ingest"]["rows"], skipped(desk.run())) == (5, 5, ["ingest"])
    cases[:4].to_parquet(folder / "1.parquet", index=False)
    assert desk.run()["steps"]["ingest"]["rows"] == 7
    desk.configure(output="lake/scores")
    with pytest.raises(InputError, match="would be read as input"):
        desk.run()
