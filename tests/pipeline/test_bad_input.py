"""Bad input is refused by name, and nothing is written or lost."""

import json
import shutil

import dask.array as da
import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr

import distclass
from distclass import InputError
from tests.samples import blobs, cases, files_under, flip_a_bit

X, Y = blobs(30)
WITH_INF = np.where(np.arange(30)[:, None] * np.arange(4) == 51, -np.inf, X)  # row 17, column 3


def with_cell(column, row, value):
    table = cases()
    table.loc[row, column] = value
    return table


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("nowhere.csv", {}, "no such file or folder: '.*nowhere.csv'"),
        ("nosuch://bucket/x.csv", {}, "'nosuch://bucket/x.csv'"),
        (cases(), {"label": "lable"}, "'lable'"),
        (cases().drop(columns="label"), {}, "has no labels.*--label"),
        (cases().assign(label="same"), {}, "one class, 'same'"),
        (with_cell("label", 0, "rare"), {}, "Class 'rare' has only one row"),
        (with_cell("size", 41, np.inf), {}, "'size'.* holds inf in data row 42"),
        (with_cell("id", 7, "0003"), {}, "'0003'"),
        (WITH_INF, {"y": Y}, "'x3'.* holds -inf in data row 18"),
        (
            da.from_array(WITH_INF, chunks=7),
            {"y": Y, "settings": {"chunk_rows": 4}},
            "'x3'.* holds -inf in data row 18",
        ),
        (X, {"y": Y[1:]}, "y= has 29 values, and the data has 30 rows"),
        (X * np.nan, {"y": Y}, "Every feature is empty"),
        (X[:, 0], {"y": Y}, r"shape \(30,\)"),
        (X.astype(complex), {"y": Y}, "complex128"),
        ([["a", "b"]], {"y": [0]}, "not rows of numbers"),
        (X, {"y": Y, "drop": "x1"}, "--drop.*cannot be applied"),
        (cases(), {"members": "knn,smv"}, "no member 'smv'. Did you mean 'svm'"),
        (cases(), {"fusion": "vote"}, "no fusion rule 'vote'"),
        (cases(), {"folds": 1}, "--folds cannot be 1"),
        (cases(), {"seed": -1}, "--seed cannot be -1"),
        (cases(), {"classes": "a,b"}, "--classes leaves out 'c'"),
        (cases(), {"classes": "a,b,c,d"}, "--classes names 'd'"),
        (cases(), {"positive": "sick"}, "--positive names 'sick'"),
        (cases(), {"settings": {"svm.C": range(1, 100), "svm.gamma": range(1, 100)}}, "9,801 settings"),
        (cases(), {"workers": 2}, "client= and --workers ask for different clusters"),
        (cases(), {"timeout": "soon"}, "--timeout cannot be 'soon'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_train_refuses(data, options, message, client, tmp_path):
    with pytest.raises(InputError, match=message):
        distclass.train(data, tmp_path / "new" / "model", client=client, **options)
    assert not list(tmp_path.iterdir())


def test_an_unknown_keyword_is_named(tmp_path):
    with pytest.raises(TypeError, match=r"'lable'. Did you mean 'label'"):
        distclass.train(cases(), tmp_path / "model", lable="x")


def test_inf_in_a_zarr_array_read_in_place_is_refused(client, tmp_path):
    with pytest.raises(InputError, match="'x3' holds -inf"):
        distclass.train(
            zarr.create_array(tmp_path / "X", data=WITH_INF), tmp_path / "model", y=Y, client=client
        )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (cases().drop(columns="density"), "'density'"),
        (cases().assign(age="old"), "'age'"),
        (X[:, :3], "3 feature columns.* takes 4"),
    ],
)
@pytest.mark.parametrize("stored", [False, True])
def test_the_wrong_columns_are_refused(data, message, stored, cases_model, client, tmp_path):
    if stored:
        data = distclass.ingest(data, tmp_path / "store")["store"]
    with pytest.raises(InputError, match=message):
        distclass.predict(cases_model, data, tmp_path / "out", client=client)
    assert {path.name for path in tmp_path.iterdir()} <= {"store"}


@pytest.fixture
def outputs(cases_model, client, tmp_path):
    """How to write each kind of output, one of which is already in `tmp_path` under that name."""
    verbs = {
        "store": lambda to, **how: distclass.ingest(cases(), to, **how),
        "model": lambda to, **how: distclass.train(cases(), to, members="nb", client=client, **how),
        "predictions": lambda to, **how: distclass.predict(cases_model, cases(), to, client=client, **how),
    }
    for name, write in verbs.items():
        write(tmp_path / name)
    return verbs


def test_only_our_own_output_of_the_same_kind_is_ever_replaced(outputs, tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "model.json").write_text("{}")
    (tmp_path / "file").write_text("mine")
    zarr.open_group(tmp_path / "foreign.zarr", mode="w").create_array("X", data=X)
    (tmp_path / "spark").mkdir()
    cases().to_parquet(tmp_path / "spark" / "part-00000000.parquet")
    (tmp_path / "spark" / "_SUCCESS").touch()
    for name in outputs:
        (shutil.copytree(tmp_path / name, tmp_path / f"{name} with notes") / "notes.txt").write_text("mine")
    for name, inside in (("store", "X"), ("model", "arrays.zarr")):
        (
            shutil.copytree(tmp_path / name, tmp_path / f"{name} with deep notes") / inside / ".notes"
        ).write_text("mine")
    before = files_under(tmp_path)
    for name, write in outputs.items():
        with pytest.raises(InputError, match=f"{name}' already exists. Pass --overwrite"):
            write(tmp_path / name)
        for other in {path.name for path in tmp_path.iterdir()} - {name}:
            with pytest.raises(InputError, match="never replaced"):
                write(tmp_path / other, overwrite=True)
    assert files_under(tmp_path) == before
    for name, write in outputs.items():
        assert write(tmp_path / name, overwrite=True)["rows"] == 90


@pytest.mark.parametrize(
    "damage", [flip_a_bit, lambda path: path.unlink(), lambda path: path.write_bytes(b"")]
)
@pytest.mark.parametrize(
    "victim",
    ["store/X/c.0.0", "store/id/c.0", "model/arrays.zarr/knn_rows/c.0.0", "model/arrays.zarr/svm.biases/c.0"],
)
def test_a_damaged_chunk_is_named_and_never_predicted_from(victim, damage, cases_model, client, tmp_path):
    shutil.copytree(cases_model, tmp_path / "model")
    distclass.ingest(cases(), tmp_path / "store")
    distclass.predict(tmp_path / "model", tmp_path / "store", tmp_path / "warms the cache", client=client)
    damage(tmp_path / victim)
    named = f"Chunk {(tmp_path / victim).name} of '{(tmp_path / victim).parent}'"
    with pytest.raises(InputError, match=named):
        distclass.predict(tmp_path / "model", tmp_path / "store", tmp_path / "out", client=client)
    assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match=named):
        distclass.inspect(tmp_path / victim.split("/")[0], verify=True)


def test_verify_finds_a_damaged_missing_or_foreign_part(cases_model, client, tmp_path):
    distclass.predict(cases_model, cases(), tmp_path / "out", settings={"chunk_rows": 30}, client=client)
    second = tmp_path / "out" / "part-00000001.parquet"
    posterior = pq.read_metadata(second).row_group(0).column(4)
    flip_a_bit(second, posterior.data_page_offset + posterior.total_compressed_size - 9)
    with pytest.raises(InputError, match=r"00000001.parquet' is damaged"):
        distclass.inspect(tmp_path / "out", verify=True)
    shutil.copy(tmp_path / "out" / "part-00000002.parquet", second)
    with pytest.raises(InputError, match="is not part 1 of 3"):
        distclass.inspect(tmp_path / "out")
    second.unlink()
    with pytest.raises(InputError, match=r"lacks part-00000001.parquet"):
        distclass.inspect(tmp_path / "out")


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_a_newer_format_is_refused_by_name(outputs, tmp_path):
    edit_json(tmp_path / "model" / "model.json", lambda model: model.update(format=99))
    edit_json(
        tmp_path / "store" / "zarr.json", lambda group: group["attributes"]["distclass"].update(format=99)
    )
    for name in ("model", "store"):
        with pytest.raises(InputError, match=f"{name} format 99.*Upgrade"):
            distclass.inspect(tmp_path / name)


def test_an_edited_model_is_refused(cases_model, tmp_path):
    edited, swapped = (shutil.copytree(cases_model, tmp_path / name) for name in ("edited", "swapped"))
    edit_json(edited / "model.json", lambda model: model["definition"]["classes"].reverse())
    with pytest.raises(InputError, match="does not match its model_id"):
        distclass.load_model(edited)
    shutil.copy(swapped / "arrays.zarr/fusion.prior/c.0", swapped / "arrays.zarr/fusion.offsets/c.0")
    with pytest.raises(InputError, match="not the array that this model was saved with"):
        distclass.load_model(swapped)


@pytest.mark.parametrize("rows", ["knn_rows", "svm_rows"])
def test_rewritten_training_rows_are_never_used(rows, cases_model, client, tmp_path):
    array = zarr.open_array(
        shutil.copytree(cases_model, tmp_path / "model") / "arrays.zarr" / rows, mode="r+"
    )
    array[:] = array[:][::-1]
    with pytest.raises(InputError, match=f"{rows}' is not the array that this model was saved with"):
        distclass.predict(tmp_path / "model", cases(), tmp_path / "out", client=client)


def test_settings_without_effect_are_named(client, tmp_path):
    with pytest.warns(distclass.DistclassWarning, match="'knn.k', 'scale' has no effect here"):
        distclass.ingest(X, tmp_path / "store", settings={"scale": "none", "knn.k": 1, "chunk_rows": 9})
    settings = {"svm.kernel": "linear", "svm.C": 1, "svm.degree": 3}
    with pytest.warns(distclass.DistclassWarning, match="'svm.degree' has no effect"):
        distclass.train(X, tmp_path / "model", y=Y, members="svm", settings=settings, client=client)
