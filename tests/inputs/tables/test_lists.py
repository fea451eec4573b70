"""A column of equally long lists of numbers gives a feature for each element."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import distclass
from tests.inputs.tables.reading import ANY_WARNING, predict, read, refused, train, warned

pytestmark = ANY_WARNING
X = np.random.default_rng(0).normal(size=(30, 3)).astype(np.float32)
NAMES = ["v[0]", "v[1]", "v[2]"]
SPARK = pa.struct(
    [
        pa.field("type", pa.int8(), nullable=False),
        ("size", pa.int32()),
        ("indices", pa.list_(pa.int32())),
        ("values", pa.list_(pa.float64())),
    ]
)


def lists(kind):
    return pa.table({"v": pa.array(X.tolist(), kind)})


WRITERS = {
    "list": lambda path: pq.write_table(lists(pa.list_(pa.float32())), path, row_group_size=7),
    "large": lambda path: pq.write_table(lists(pa.large_list(pa.float64())), path),
    "fixed": lambda path: feather.write_feather(lists(pa.list_(pa.float32(), 3)), path, chunksize=7),
    "tensor": lambda path: pq.write_table(
        pa.table({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(X)}), path
    ),
    "pandas": lambda path: pd.DataFrame({"v": list(X)}).to_parquet(path),
    "polars": lambda path: pl.DataFrame({"v": X}).write_parquet(path),
    "polars-ipc": lambda path: pl.DataFrame({"v": X.tolist()}).write_ipc(path),
    "duckdb": lambda path: duckdb.from_arrow(lists(pa.list_(pa.float32(), 3))).write_parquet(str(path)),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train(lists(None), folder=tmp_path_factory.mktemp("model"), y=np.arange(30) % 2)


@pytest.fixture(scope="module")
def expected(model):
    return pytest.approx(
        list(distclass.load_model(model).predict_proba(pd.DataFrame(X, columns=NAMES))[:, 0]), abs=1e-5
    )


@pytest.mark.parametrize("writer", WRITERS)
def test_lists_in_a_file_are_features(writer, model, expected):
    WRITERS[writer](path := Path("table"))
    found = read(path)
    assert (found.names, found.X.tolist()) == (NAMES, X.tolist())
    assert predict(model, path)["p"] == expected


@pytest.mark.parametrize("kind", ["arrays", "lists", "arrow dtype", "polars"])
def test_lists_in_a_frame_are_features(kind):
    in_arrow = lists(pa.list_(pa.float32()))["v"].to_pandas(types_mapper=pd.ArrowDtype)
    column = {"arrays": list(X), "arrow dtype": in_arrow}.get(kind, X.tolist())
    found = read((pl if kind == "polars" else pd).DataFrame({"a": X[:, 0], "v": column, "z": X[:, 1]}))
    assert (found.names, found.X.tolist()) == (["a", *NAMES, "z"], X[:, [0, 0, 1, 2, 1]].tolist())


@pytest.mark.parametrize("kind", [pa.list_(pa.int8()), pa.list_(pa.float32(), 2)])
def test_null_lists_and_elements_are_missing(kind):
    table = pa.concat_tables(
        pa.table({"v": pa.array(rows, kind)}) for rows in ([None] * 40, [[1, None], None, [3, 4]])
    )
    assert read(table) == {"v[0]": [None] * 40 + [1, None, 3], "v[1]": [None] * 42 + [4]}


def test_spark_vectors():
    rows = [
        {"type": 0, "size": 3, "indices": [0, 2], "values": [1.5, 2.5]},
        {"type": 1, "values": [4.0, 5.0, 6.0]},
        None,
        {"type": 0, "size": 3, "indices": [], "values": []},
    ]
    pq.write_table(pa.table({"v": pa.array(rows, SPARK)}), path := Path("part-0.snappy.parquet"))
    np.testing.assert_array_equal(read(path).X, [[1.5, 0, 2.5], [4, 5, 6], [np.nan] * 3, [0, 0, 0]])
    for indices in ([3], [-1], [0, 1]):
        bad = {"type": 0, "size": 3, "indices": indices, "values": [1.0]}
        with refused("row 5", "'v'"):
            read(pa.table({"v": pa.array([*rows, bad], SPARK)}))


@pytest.mark.parametrize("odd", [[], [1.5], [1.5] * 4])
def test_a_list_of_another_length_is_named(odd):
    with refused("row 31", "'v'"):
        read(pa.table({"v": [*X.tolist(), odd]}))


def test_lists_that_are_not_used_do_no_harm(model, expected):
    table = (
        lists(None).append_column("ragged", [[[1], [2, 3]] * 15]).append_column("tags", [[["a"], []] * 15])
    )
    found = read(table, drop=["ragged", "ta*"])
    assert (found.names, list(found.set_aside)) == (NAMES, ["ragged", "tags"])
    assert predict(model, table)["p"] == expected
    with refused("'tags'", "--drop"):
        read(table, drop="ragged")


@pytest.mark.parametrize(
    ("dropped", "left"),
    [("v[2]", {"v[4]": [3.5, 8.5]}), ("v[4]", {"v[2]": [2.5, 7.5]})],
)
def test_single_elements_can_be_dropped_or_categories(dropped, left):
    table = pa.table({"v": [[0.5, 1.5, 2.5, 7, 3.5], [5.5, 6.5, 7.5, 9, 8.5], [1.5, 0, 1, 7, 0]] * 4})
    options = {"drop": ["v[1]", dropped], "categorical": ["v[3]"]}
    found = read(table[:2], **options)
    assert found == {"v[0]": [0.5, 5.5], "v[3]": ["7", "9"], **left}
    model = train(table, y=list("xxxxyyxyyyyx"), **options)
    assert predict(model, table[:2])["p"] == predict(model, found.frame)["p"]


def test_a_model_takes_only_lists_of_its_own_length(model):
    for width in (2, 4):
        with refused(rf"\b{width}\b", r"\b3\b"):
            predict(model, pa.table({"V": [[1.5] * width]}))
    assert predict(model, pd.DataFrame({"v": [None]}))["label"] == [None]
    with warned("--drop 'v'", "no effect"):
        predict(model, lists(None), drop="v")


def test_where_comes_before_the_lengths_and_can_test_an_element():
    table = pa.table({"net": ["old", "new", "new"], "v": [[1.5], [2.5, 3.5], [4.5, 5.5]]})
    assert read(table, where=["net=new", "v[1]>4"], drop="net") == {"v[0]": [4.5], "v[1]": [5.5]}


def test_a_list_can_be_kept_whole():
    assert np.array_equal(read(lists(None), keep="v")["v"], X)


def test_many_rows_of_mixed_columns():
    numbers = np.random.default_rng(1).normal(size=(3500, 700)).astype(np.float32)
    columns = {f"c{at}": numbers[:, at].astype("f8" if at % 2 else "f4") for at in range(100)}
    vectors = pa.FixedSizeListArray.from_arrays(numbers[:, 100:].ravel(), 600)
    distclass.ingest(pa.table({**columns, "v": vectors}), "store")
    np.testing.assert_array_equal(distclass.read("store").drop(columns="id"), numbers)


def test_a_dropped_struct_still_gives_roles_and_conditions_and_an_unused_one_is_not_opened():
    structs = [{"u": row % 3, "v": {"w": "xy"[row % 2]}} for row in range(12)]
    table = pa.table({"a": [row % 5 / 2 for row in range(12)], "s": structs})
    found = read(table, label="s.v.w", drop="s", where="s.u=1")
    assert found == {"a": [0.5, 2, 1, 0], "label": ["y", "x", "y", "x"]}
    assert read(table, drop="s.v").names == ["a", "s.u"]
    model = train(table.select(["a"]), y=list("xy") * 6)
    assert (
        predict(model, table.append_column("s.u", table["a"]))["p"]
        == predict(model, table.select(["a"]))["p"]
    )
