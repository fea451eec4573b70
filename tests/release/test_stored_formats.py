"""What earlier releases stored still opens, whole. The fixtures are never made again: they are what users have.

Format 1 holds 60 seeded rows of `samples.cases` with a `group` column; its model has all five members.
Format 2, of predictions, holds the same rows in three parts, with kept columns; its model has two members.
Each `job-` folder is a job with its inputs, after its first night. `job-with-views` has a store and a model of
format 2, with a network, the columns of `with`, and `logistic`. The others are of format 1.
`job-with-wrong-answers` has two jobs: one on files that format 1 decoded wrongly, and one on a table with an empty row.
`model-with-shards` is of format 2: a divided SVM and two shards of `gbm`, with their answers for the same rows.
`model-with-rule` is of format 2: a decision rule and the hashes of those rows, with its report on them.
"""

import json
import os
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import distclass
from tests.nightly.nights import toml
from tests.samples import read

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"


@pytest.fixture(params=sorted(FIXTURES.glob("format-*")), ids=lambda path: path.name)
def stored(request):
    return request.param


def test_everything_opens_and_verifies(stored):
    found = {
        name: distclass.inspect(stored / name, verify=True)
        for name in ("store", "model", "predictions", "scores")
    }
    assert [each["kind"] for each in found.values()] == [
        "feature store",
        "model",
        "predictions",
        "job output",
    ]
    assert {found[name]["rows"] for name in ("store", "model", "predictions")} == {60}
    assert found["model"]["model_id"] == found["predictions"]["model_id"]


def test_the_store_holds_its_source(stored):
    source, store = (
        pd.read_csv(stored / "cases.csv", dtype={"id": str}),
        zarr.open_group(stored / "store", mode="r"),
    )
    np.testing.assert_array_equal(store["X"][:, :3], source[["size", "density", "age"]])
    assert store["id"][:].tolist() == source["id"].tolist()


@pytest.mark.parametrize("data", ["store", "cases.csv"])
def test_the_model_gives_the_predictions_that_it_gave(stored, data, client, tmp_path):
    distclass.predict(stored / "model", stored / data, tmp_path / "out", memberships=True, client=client)
    then = read(stored / "predictions")
    pd.testing.assert_frame_equal(read(tmp_path / "out")[then.columns], then, atol=1e-5, rtol=0)


def test_a_divided_svm_and_boosted_trees_give_the_predictions_that_they_gave(client, tmp_path):
    stored, data = FIXTURES / "model-with-shards", FIXTURES / "format-2" / "cases.csv"
    distclass.predict(stored / "model", data, tmp_path / "out", memberships=True, client=client)
    then = read(stored / "predictions")
    pd.testing.assert_frame_equal(read(tmp_path / "out")[then.columns], then, atol=1e-5, rtol=0)


def test_a_model_keeps_its_rule_and_knows_its_training_rows(client, tmp_path):
    stored, data = FIXTURES / "model-with-rule", FIXTURES / "format-2" / "cases.csv"
    regrouped = pd.read_csv(data, dtype={"id": str}).assign(
        size=lambda table: table["size"] + (table.index < 50)
    )
    for rows, said in [
        (
            regrouped,
            "10 of the 60 labelled rows are rows that the model was trained on, and 50 more are of patients",
        ),
        (data, "60 of the 60 labelled rows are rows"),
    ]:
        with pytest.warns(distclass.DistclassWarning) as warnings:
            distclass.predict(stored / "model", rows, tmp_path / "out", overwrite=True, client=client)
        assert any(said in str(each.message) for each in warnings)
    then = read(stored / "report" / "predictions").drop(columns=["fold", "repeat"])
    pd.testing.assert_frame_equal(read(tmp_path / "out")[then.columns], then, atol=1e-5, rtol=0)


@pytest.mark.parametrize("report", ["job-with-steps/report", "model-with-rule/report"])
def test_an_evaluation_can_be_compared(report):
    then, paired = (
        json.loads((FIXTURES / report / "metrics.json").read_text()),
        distclass.diff(*[FIXTURES / report] * 2)["paired"],
    )
    for metric in ("auc", "log_loss"):
        assert paired["old"]["intervals"][metric] == pytest.approx(then["fused"]["intervals"][metric])
    assert paired["old"]["accuracy"] == then["fused"]["accuracy"]


def copy_of(job, tmp_path):
    copy = shutil.copytree(job, tmp_path / "copy")
    if (job / "mtimes.json").exists():  # a file's version holds its time, which git does not keep
        for name, time in json.loads((job / "mtimes.json").read_text()).items():
            os.utime(copy / name, ns=(time, time))
    return copy


def next_night(job, client, tmp_path):
    """Runs the job's [predict] on a copy, and checks that it decodes nothing and changes no answer.

    The rows are scored once more, since the old scores lack the column `unfamiliar`.
    """
    copy = copy_of(job, tmp_path)
    scoring = tomllib.loads((job / "job.toml").read_text())["predict"]
    (copy / "job.toml").write_text(toml({"predict": {"model": "model"} | scoring}))
    last = json.loads((job / "scores" / "latest.json").read_text())
    result = distclass.run(copy / "job.toml", client=client)
    assert result["published"]
    assert (result["previous"]["run_id"], result["model_id"]) == (last["run_id"], last["model_id"])
    counts = ("extracted", "changed", "added", "removed", "replaced")
    assert {key: result[key] for key in counts} == dict.fromkeys(counts, 0)
    then = read(job / "scores" / last["predictions"])
    pd.testing.assert_frame_equal(read(result["predictions"])[then.columns], then, atol=1e-9, rtol=0)
    assert (result["unfamiliar"], distclass.run(copy / "job.toml", client=client)["scored"]) == (0, 0)
    return result


def test_a_job_goes_on_from_its_output(stored, client, tmp_path):
    assert next_night(stored, client, tmp_path)["rows"] == 60


def test_kept_columns_are_read_from_a_store(client, tmp_path):
    stored = FIXTURES / "format-2"
    distclass.predict(stored / "model", stored / "store", tmp_path / "out", keep="shape,age", client=client)
    names = ["shape", "age"]
    pd.testing.assert_frame_equal(read(tmp_path / "out")[names], pd.read_csv(stored / "cases.csv")[names])


def test_a_job_on_images_goes_on_from_its_output(client, tmp_path):
    assert next_night(FIXTURES / "job-on-images", client, tmp_path)["rows"] == 10


@pytest.mark.slow
def test_what_was_decoded_wrongly_is_decoded_again_once(client, tmp_path):
    """Beside two PNG files lie two light planar TIFF files, one named .png, and a dark DICOM file with padding."""
    job = copy_of(FIXTURES / "job-with-wrong-answers", tmp_path)
    right = {
        "dark.png": "dark",
        "hidden.png": "light",
        "light.png": "light",
        "padded.dcm": "dark",
        "planar.tif": "light",
    }

    def labels():
        latest = json.loads((job / "scores" / "latest.json").read_text())
        return read(job / "scores" / latest["predictions"]).set_index("id")["label"].to_dict()

    assert [name for name, label in labels().items() if label == right[name]] == ["dark.png", "light.png"]
    first, second = (distclass.run(job / "images.toml", client=client) for _ in range(2))
    assert labels() == right
    assert [
        (run["extracted"], run["scored"], run["steps"]["ingest"]["skipped"]) for run in (first, second)
    ] == [(3, 5, False), (0, 0, True)]
    brightness = zarr.open_group(job / "store", mode="r")["X"][:].mean(axis=1)
    assert list(brightness > brightness.mean()) == [label == "light" for label in right.values()]


def test_a_cached_class_for_an_empty_row_is_withdrawn(client, tmp_path):
    job = copy_of(FIXTURES / "job-with-wrong-answers", tmp_path)
    with pytest.warns(distclass.DistclassWarning, match="1 of the 3 rows have no prediction"):
        result = distclass.run(job / "table.toml", client=client)
    assert result["scored"] == 2 and list(read(result["predictions"])["label"].isna()) == [False, True, False]


@pytest.mark.slow
def test_a_new_release_runs_a_jobs_steps_again_once(client, tmp_path):
    job = copy_of(FIXTURES / "job-with-steps", tmp_path) / "job.toml"
    first, second = (distclass.run(job, client=client) for _ in range(2))
    assert [[step["skipped"] for step in run["steps"].values()] for run in (first, second)] == [
        [False] * 3,
        [True] * 3,
    ]
    assert (first["published"], second["scored"], first["steps"]["evaluate"]["positive"]) == (True, 0, "c")


@pytest.mark.parametrize("name", ["job-with-steps", "job-with-views"])
def test_a_job_that_made_its_model_goes_on_from_its_output(name, client, tmp_path):
    next_night(FIXTURES / name, client, tmp_path)


@pytest.mark.parametrize(
    ("name", "data", "sheet"),
    [
        ("job-on-images", "archive", None),
        ("job-with-steps", "new.csv", None),
        ("job-with-views", "images", "sheet.csv"),
        ("job-with-views", "store", None),
    ],
)
@pytest.mark.slow
def test_a_jobs_model_gives_the_answers_that_are_cached(name, data, sheet, client, tmp_path):
    job = FIXTURES / name
    options = {"label_file": sheet and job / sheet, "memberships": True, "client": client}
    last = json.loads((job / "scores" / "latest.json").read_text())
    distclass.predict(job / "model", job / data, tmp_path / "out", **options)
    then = read(job / "scores" / last["predictions"]).drop(columns="source_version")
    pd.testing.assert_frame_equal(read(tmp_path / "out")[then.columns], then, atol=1e-5, rtol=0)
