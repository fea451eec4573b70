"""A path, a frame and a store behave alike, and no option is ignored in silence."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr

import distclass
from distclass import DistclassWarning, InputError
from tests.inputs.archives.pictures import write_classes
from tests.samples import cases, posteriors, read

AS_IMAGES = {"extractor": "pixels", "settings": {"pixels.size": 2, "images.column": "file"}}


@pytest.fixture
def paths(tmp_path, monkeypatch):
    """A table of images, with a column that would give the label away if it became a feature."""
    monkeypatch.chdir(tmp_path)
    files = sorted(
        str(file.relative_to(tmp_path)) for file in write_classes(tmp_path / "images").rglob("*.png")
    )
    table = pd.DataFrame({"file": files, "label": [name.split("/")[1] for name in files]})
    table.assign(leak=(table["label"] == "dark") * 1.0).to_csv("paths.csv", index=False)
    return pd.read_csv("paths.csv")


@pytest.mark.parametrize("kind", [pd.DataFrame, pa.Table.from_pandas], ids=["pandas", "arrow"])
@pytest.mark.slow
def test_a_frame_of_paths_is_read_as_its_file_is(paths, kind, client):
    distclass.ingest("paths.csv", "of-file", client=client, **AS_IMAGES)
    assert "leak" not in distclass.ingest(kind(paths), "of-frame", client=client, **AS_IMAGES)["columns"]
    pd.testing.assert_frame_equal(distclass.read("of-frame"), distclass.read("of-file"))


@pytest.mark.slow
def test_a_frame_of_paths_is_evaluated_and_scored_as_images(paths, client):
    how = {"members": "nb", "folds": 2, "client": client, **AS_IMAGES}
    result = distclass.evaluate(paths, "report", outer_folds=2, **how)
    assert (result["extractor"]["name"], result["features"]) == ("pixels", 4)
    distclass.train(paths[["file"]], "model", y=paths["label"], **how)
    assert distclass.load_model("model").predict(paths[["file"]], client=client).tolist() == list(
        paths["label"]
    )


@pytest.fixture
def data(request, tmp_path):
    table = cases().drop(columns=["shape", "id"])
    X = table.drop(columns="label").to_numpy()
    table.to_csv(tmp_path / "file", index=False)
    distclass.ingest(table, tmp_path / "store")
    zarr.save_array(tmp_path / "zarr", X)
    return {"frame": table, "array": X}.get(request.param, tmp_path / request.param)


every_kind = pytest.mark.parametrize("data", ["file", "frame", "array", "store", "zarr"], indirect=True)


@pytest.mark.parametrize("data", ["array", "store", "zarr"], indirect=True)
def test_an_extractor_for_a_matrix_is_named(data, client, tmp_path):
    with pytest.warns(DistclassWarning, match="--extractor 'fundus' has no effect"):
        distclass.ingest(data, tmp_path / "out", extractor="fundus", client=client)


@pytest.mark.parametrize("data", ["file", "frame"], indirect=True)
def test_an_extractor_for_a_table_with_no_column_of_paths_is_refused(data, tmp_path):
    with pytest.raises(InputError, match="--extractor"):
        distclass.ingest(data, tmp_path / "out", extractor="fundus")


@every_kind
@pytest.mark.parametrize("key", ["pixels.size", "images.timeout"])
def test_a_setting_for_images_without_images_is_named(data, key, client, tmp_path):
    with pytest.warns(DistclassWarning, match=f"{key} has no effect"):
        distclass.ingest(data, tmp_path / "out", settings={key: 8}, client=client)


@pytest.mark.parametrize("data", ["frame", "array", "store", "zarr"], indirect=True)
@pytest.mark.parametrize(("option", "value"), [("format", "csv"), ("encoding", "cp1252")])
def test_an_option_for_files_without_a_file_is_named(data, option, value, client, tmp_path):
    with pytest.warns(DistclassWarning, match=f"--{option} '{value}' has no effect"):
        distclass.ingest(data, tmp_path / "out", client=client, **{option: value})


@pytest.mark.slow
def test_an_option_that_a_table_of_paths_cannot_use_is_named(paths, client):
    with pytest.warns(DistclassWarning, match="--sheet 'x' has no effect"):
        distclass.ingest("paths.csv", "store", sheet="x", client=client, **AS_IMAGES)


@pytest.mark.slow
def test_a_store_names_any_extractor_but_its_own(paths, client):
    distclass.ingest("images", "store", extractor="pixels", settings={"pixels.size": 2}, client=client)
    assert distclass.ingest("store", "copy", extractor="pixels", client=client)["warnings"] == []
    with pytest.warns(DistclassWarning, match="--extractor 'fundus' has no effect"):
        distclass.ingest("store", "second", extractor="fundus", client=client)
    with pytest.warns(DistclassWarning, match=r"pixels\.size has no effect"):
        distclass.ingest("store", "third", settings={"pixels.size": 3}, client=client)


def test_a_table_model_names_the_extractor_that_it_does_not_use(cases_model, client, tmp_path):
    with pytest.warns(DistclassWarning, match="--extractor 'pixels' has no effect"):
        distclass.predict(cases_model, cases(), tmp_path / "out", extractor="pixels", client=client)


@pytest.mark.parametrize("spelling", ["mass  size", "MASS size", "mass\N{NO-BREAK SPACE}size"])
def test_a_column_name_matches_alike_in_a_file_and_in_a_store(spelling, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    distclass.train(cases().rename(columns={"size": "mass size"}), "model", members="nb", client=client)
    cases(seed=1).rename(columns={"size": spelling}).to_csv("new.csv", index=False)
    distclass.ingest("new.csv", "store")
    for data in ("new.csv", "store"):
        distclass.predict("model", data, f"{data}-out", client=client)
    assert len(read("store-out")) == 90
    np.testing.assert_array_equal(posteriors("store-out"), posteriors("new.csv-out"))
    assert spelling not in distclass.ingest("store", "less", drop="mass size", client=client)["columns"]


def test_a_store_takes_categorical_only_for_its_categories(client, tmp_path):
    distclass.ingest(cases(), tmp_path / "store")
    how = {"client": client, "overwrite": True}
    assert (
        distclass.ingest(tmp_path / "store", tmp_path / "copy", categorical="shape", **how)["warnings"] == []
    )
    with pytest.raises(InputError, match=r"--categorical.*size"):
        distclass.ingest(tmp_path / "store", tmp_path / "copy", categorical="size", **how)


def test_a_pattern_beside_y_is_named_and_not_applied_at_prediction(client, tmp_path):
    table = cases()
    table["label"] += "_1"
    how = {"y": table["label"], "label_pattern": "^(.)", "members": "nb", "client": client}
    with pytest.warns(DistclassWarning, match="--label-pattern .* has no effect on the labels"):
        distclass.train(table, tmp_path / "model", **how)
    distclass.predict(tmp_path / "model", table, tmp_path / "out", client=client)
    assert list(read(tmp_path / "out")["truth"]) == list(table["label"])


def test_scale_is_named_where_no_member_is_scaled(client, tmp_path):
    how = {"settings": {"scale": "minmax"}, "client": client, "dry_run": True}
    with pytest.warns(DistclassWarning, match="'scale' has no effect"):
        distclass.train(cases(), tmp_path / "model", members="nb,c45", **how)
    assert distclass.train(cases(), tmp_path / "model", members="nb,knn", **how)["warnings"] == []


def test_an_option_that_only_the_test_set_uses_is_not_named(client, tmp_path):
    cases(seed=1).drop(columns="id").to_csv(tmp_path / "test.csv", index=False, encoding="utf-16")
    how = {"test": tmp_path / "test.csv", "members": "nb", "client": client, "dry_run": True}
    with pytest.warns(DistclassWarning):
        said = distclass.evaluate(cases(), tmp_path / "report", encoding="utf-16", sheet="x", **how)[
            "warnings"
        ]
    assert ["--sheet" in text for text in said if "no effect" in text] == [True]


@pytest.mark.slow
def test_a_table_of_paths_can_be_tested_on_a_folder(paths, client):
    write_classes(Path("others"), each=10)
    how = {"test": "others", "members": "nb", "folds": 2, "client": client, **AS_IMAGES}
    result = distclass.evaluate("paths.csv", "report", **how)
    assert (result["rows"], result["known"]) == (8, len(paths))
