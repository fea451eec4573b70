"""Every kind of DATA gives the same store, model and predictions."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.datasets import dump_svmlight_file

import distclass
from distclass import DistclassWarning, InputError
from tests.samples import blobs, cases, posteriors, read

pytestmark = pytest.mark.slow
X, Y = blobs(60)
X = X.round(3)
NB = {"members": "nb"}


def frame():
    return pd.DataFrame(X, columns=list("abcd")).assign(label=Y)


def written(path, write):
    write(path)
    return {"data": path}


def write_arff(path):
    head = (
        "@relation r\n"
        + "".join(f"@attribute {name} numeric\n" for name in "abcd")
        + "@attribute c2 {0,1,2}\n@data\n"
    )
    path.write_text(head + frame().to_csv(header=False, index=False))


def write_zarr(path, version):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    group.create_array("features", data=X, chunks=(7, 3))
    group.create_array("y", data=Y)


SOURCES = {
    "csv": lambda at: written(at / "t.csv", lambda path: frame().to_csv(path, index=False)),
    "parquet": lambda at: written(at / "t.parquet", frame().to_parquet),
    "arff": lambda at: written(at / "t.arff", write_arff),
    "libsvm": lambda at: written(
        at / "t", lambda path: dump_svmlight_file(X, Y, str(path), zero_based=False)
    ),
    "npy": lambda at: written(at / "t.npy", lambda path: np.save(path, X)) | {"y": Y},
    "npz": lambda at: written(at / "t.npz", lambda path: np.savez(path, X=X, y=Y)),
    "zarr v2": lambda at: written(at / "t.zarr", lambda path: write_zarr(path, 2)),
    "zarr v3": lambda at: written(at / "t.zarr", lambda path: write_zarr(path, 3)),
    "zarr array": lambda at: {"data": zarr.create_array(at / "t.zarr", data=X), "y": Y},
    "zarr in memory": lambda at: {"data": zarr.create_array({}, data=X), "y": list(Y)},
    "numpy": lambda at: {"data": np.asfortranarray(X), "y": Y.astype(object)},
    "lists": lambda at: {"data": X.tolist(), "y": Y.astype(float)},
    "pandas": lambda at: {"data": frame().drop(columns="label"), "y": pd.Series(Y)},
    "dask": lambda at: {
        "data": da.from_array(X, chunks=((25, 0, 1, 34), 3)),
        "y": da.from_array(Y, chunks=9),
    },
    "dask, sizes unknown": lambda at: {
        "data": (lazy := da.from_array(X, chunks=(25, 4)))[lazy[:, 0] < 99],
        "y": Y,
    },
}


@pytest.fixture(scope="module")
def expected(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    distclass.train(X, folder / "model", y=Y, client=client, **NB)
    distclass.predict(folder / "model", X, folder / "out", client=client)
    return posteriors(folder / "out")


@pytest.mark.parametrize("source", SOURCES)
def test_each_source_gives_the_same_store_and_predictions(source, client, tmp_path, expected):
    given = SOURCES[source](tmp_path) | {"client": client}
    result = distclass.ingest(store=tmp_path / "store", settings={"chunk_rows": 16}, **given)
    assert (result["rows"], result["features"], result["classes"]) == (60, 4, {"0": 20, "1": 20, "2": 20})
    np.testing.assert_array_equal(
        da.from_zarr(tmp_path / "store", component="X").compute(scheduler="sync"), X
    )
    distclass.train(model=tmp_path / "model", **given, **NB)
    distclass.predict(tmp_path / "model", out=tmp_path / "out", **given)
    np.testing.assert_array_equal(posteriors(tmp_path / "out"), expected)
    assert read(tmp_path / "out")["truth"].tolist() == Y.tolist()
    assert not list(tmp_path.glob(".*"))


def test_a_persisted_dask_array_is_read_from_its_cluster(two_workers, tmp_path):
    persisted = two_workers.persist(da.from_array(X, chunks=(13, 4)) + 1)
    distclass.ingest(persisted, tmp_path / "store", client=two_workers, settings={"chunk_rows": 10})
    np.testing.assert_array_equal(zarr.open(tmp_path / "store", mode="r")["X"][:], X + 1)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, bool, ">f4"])
def test_an_array_keeps_its_dtype_and_trains(dtype, client, tmp_path):
    rows = (np.abs(X) > 1).astype(dtype)
    distclass.ingest(rows, tmp_path / "store", y=Y)
    assert zarr.open(tmp_path / "store", mode="r")["X"].dtype == np.dtype(dtype).newbyteorder("=")
    distclass.train(tmp_path / "store", tmp_path / "model", client=client, **NB)
    assert distclass.predict(tmp_path / "model", rows, tmp_path / "out", y=Y, client=client)["accuracy"] > 0.4


@pytest.mark.parametrize("wrap", [np.ma.asarray, lambda array: da.from_array(array, asarray=False)])
def test_a_masked_cell_is_missing(wrap, client, tmp_path):
    distclass.ingest(wrap(np.ma.array([[1, 2]], mask=[[0, 1]])), tmp_path / "store", client=client)
    np.testing.assert_array_equal(zarr.open(tmp_path / "store", mode="r")["X"][:], [[1, np.nan]])


def test_rows_appended_after_consolidation_are_seen(client, tmp_path):
    write_zarr(tmp_path / "t.zarr", 2)
    zarr.consolidate_metadata(tmp_path / "t.zarr")
    zarr.open_array(tmp_path / "t.zarr" / "features", mode="r+").append(X[:5])
    zarr.open_array(tmp_path / "t.zarr" / "y", mode="r+").append(Y[:5])
    assert distclass.train(tmp_path / "t.zarr", tmp_path / "model", client=client, **NB)["rows"] == 65


def test_an_array_with_v2_and_v3_metadata_is_refused(tmp_path):
    zarr.create_array(tmp_path / "old", data=X, zarr_format=2)
    zarr.create_array(tmp_path / "new", data=X[:9])
    (tmp_path / "old" / ".zarray").rename(tmp_path / "new" / ".zarray")
    with pytest.raises(InputError, match="v2 and v3"):
        distclass.ingest(tmp_path / "new", tmp_path / "store")


def test_columns_match_by_name_and_categories_by_value(cases_model, client, tmp_path):
    new = cases(40, seed=1)
    distclass.predict(cases_model, new, tmp_path / "plain", client=client)
    shuffled = new.iloc[::-1, ::-1].assign(extra=1.5).rename(columns={"size": "SIZE"})
    distclass.ingest(shuffled, tmp_path / "store")
    for name, data in (("frame", shuffled), ("stored", tmp_path / "store")):
        distclass.predict(cases_model, data, tmp_path / name, client=client)
        np.testing.assert_allclose(
            posteriors(tmp_path / name)[::-1], posteriors(tmp_path / "plain"), atol=1e-6
        )


def test_an_unseen_category_counts_as_missing_and_is_named(cases_model, client, tmp_path):
    new = cases(9, seed=1)
    with pytest.warns(DistclassWarning, match="'shape'.*'spiky'"):
        distclass.predict(cases_model, new.assign(shape="spiky"), tmp_path / "unseen", client=client)
    distclass.predict(cases_model, new.assign(shape=None), tmp_path / "missing", client=client)
    np.testing.assert_array_equal(posteriors(tmp_path / "unseen"), posteriors(tmp_path / "missing"))


def test_numbered_categories_match_the_numbers_of_an_array(client, tmp_path):
    table = pd.DataFrame({"grade": [30, 10, 20] * 10, "label": list("xyz") * 10})
    distclass.train(table, tmp_path / "model", categorical="grade", client=client, **NB)
    assert distclass.load_model(tmp_path / "model").predict(
        [[10], [20], [30]], client=client
    ).tolist() == list("yzx")


def test_drop_and_a_label_file_apply_to_a_store(client, tmp_path):
    table = cases()
    distclass.ingest(table.drop(columns="label"), tmp_path / "store")
    table[["id", "label"]].iloc[::-1].to_csv(tmp_path / "sheet.csv", index=False)
    from_store = distclass.train(
        tmp_path / "store", tmp_path / "a", drop="s*", label_file=tmp_path / "sheet.csv", client=client, **NB
    )
    assert from_store["columns"] == ["density", "age"]
    assert (
        from_store["members"]
        == distclass.train(table, tmp_path / "b", drop="s*", client=client, **NB)["members"]
    )


def test_an_unseen_number_and_an_empty_column_are_named(client, tmp_path):
    table = pd.DataFrame({"grade": [30, 10, 20] * 10, "size": X[:30, 0], "label": list("xyz") * 10})
    distclass.train(table, tmp_path / "model", categorical="grade", client=client, **NB)
    with pytest.warns(DistclassWarning) as caught:
        distclass.predict(tmp_path / "model", [[10, np.nan], [99, np.nan]], tmp_path / "out", client=client)
    said = [str(each.message) for each in caught]
    assert any("'size'" in text and "empty" in text for text in said)
    assert any("'grade'" in text and "99" in text for text in said)


def test_columns_dropped_from_an_array_keep_their_places(client, tmp_path):
    distclass.ingest(X, tmp_path / "store", y=Y)
    distclass.train(tmp_path / "store", tmp_path / "model", drop="x1", client=client, **NB)
    distclass.train(X[:, [0, 2, 3]], tmp_path / "cut", y=Y, client=client, **NB)
    found = distclass.load_model(tmp_path / "model").predict_proba(X, client=client)
    np.testing.assert_array_equal(
        found, distclass.load_model(tmp_path / "cut").predict_proba(X[:, [0, 2, 3]], client=client)
    )
    distclass.ingest(tmp_path / "store", tmp_path / "other", drop="x0", client=client)
    with pytest.raises(InputError, match="'x0'"):
        distclass.predict(tmp_path / "model", tmp_path / "other", tmp_path / "out", client=client)


def test_a_store_is_grouped_only_if_it_has_groups(client, tmp_path):
    distclass.ingest(cases(), tmp_path / "plain")
    with pytest.raises(InputError, match="--group"):
        distclass.train(tmp_path / "plain", tmp_path / "a", group="group", client=client, **NB)
    distclass.ingest(cases().assign(patient=np.arange(90) // 2), tmp_path / "grouped", group="patient")
    how = {"client": client, "overwrite": True, **NB}
    assert (
        distclass.train(tmp_path / "grouped", tmp_path / "a", group="Patient", **how)["grouped_by"]
        == "patient"
    )
    assert (
        distclass.train(tmp_path / "grouped", tmp_path / "a", groups=np.arange(90), **how)["grouped_by"]
        == "groups"
    )


def test_every_path_may_be_a_url(client, tmp_path):
    root = f"memory://{tmp_path.name}"
    cases().to_csv(f"{root}/cases.csv", index=False)
    distclass.ingest(f"{root}/cases.csv", f"{root}/store")
    distclass.train(f"{root}/store", f"{root}/model", members="knn", client=client)
    distclass.predict(
        f"{root}/model", f"{root}/cases.csv", f"file://{tmp_path}/out", scratch=f"{root}/tmp", client=client
    )
    assert read(tmp_path / "out")["id"].tolist() == cases()["id"].tolist()
    assert distclass.inspect(f"{root}/model", verify=True)["rows"] == 90
