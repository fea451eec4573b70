"""pandas, Dask, polars and Arrow tables, in memory and as Parquet or Feather."""

from datetime import datetime
from decimal import Decimal
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from tests.inputs.tables.reading import ANY_WARNING, predict, read, refused, train, warned
from tests.samples import cases

COLUMNS = {
    "x.1": [row / 8 for row in range(30)],
    "x": [None, *[3] * 29],
    "side": ["right"] * 20 + ["left", None] * 5,
    "stage": ["late", "early"] * 15,
    "label": ["1", "NA", "NA"] * 10,
}
STAGES = ["early", "middle", "late"]
FRAME = pd.DataFrame(COLUMNS).astype({"x.1": "float32", "x": "Int16", "stage": pd.CategoricalDtype(STAGES)})


@pytest.mark.parametrize("form", ["pandas", "arrow", "dask", "parquet", "feather", "parts"])
def test_every_form_gives_the_values_and_the_declared_categories(form):
    data = Path("data")
    if form in ("pandas", "arrow"):
        data = FRAME if form == "pandas" else pa.Table.from_pandas(FRAME)
    elif form == "dask":
        data = dd.concat([dd.from_pandas(FRAME[:0], 1), dd.from_pandas(FRAME, 4)])
    elif form == "parts":
        dd.from_pandas(FRAME, 12).to_parquet(data, write_index=False, compute_kwargs={"scheduler": "sync"})
    else:
        getattr(FRAME, f"to_{form}")(data)
    found = read(data)
    assert (found, found.categories) == (COLUMNS, {"side": ["right", "left"], "stage": STAGES})


def test_the_index_is_row_names():
    assert read(FRAME.iloc[[4, 2]]).ids == [4, 2]
    assert read(pd.concat([FRAME, FRAME])).ids == list(range(60))
    named = FRAME.set_axis(pd.Index(ids := [f"c{n}" for n in range(30)], name="case"))
    named.to_parquet("named.parquet")
    assert read(named) == read(Path("named.parquet")) == COLUMNS | {"id": ids}


def test_awkward_columns():
    columns = [
        [1, "?", 2.5],
        np.array([1, np.nan, 3], np.float16),
        [Decimal("0.1"), None, Decimal("0.3")],
        pd.arrays.SparseArray([0, 0, 1]),
        pd.to_datetime(["2024-01-01"] * 3),
        pd.cut([1, 2, 9], [0, 5, 10]),
    ]
    with warned("'4'"):
        assert read(pd.DataFrame(dict(enumerate(columns)))) == {
            "0": [1, None, 2.5],
            "1": [1, None, 3],
            "2": [0.1, None, 0.3],
            "3": [0, 0, 1],
            "5": ["(0, 5]", "(0, 5]", "(5, 10]"],
        }


@pytest.mark.parametrize("options", [{}, {"where": "shape!=oval"}, {"group": "shape"}, {"keep": "shape"}])
def test_the_views_and_dictionaries_of_polars(options):
    frame = pl.from_pandas(cases()).cast({"shape": pl.Categorical, "label": pl.Enum(list("abc"))})
    frame.write_ipc("t.arrow", compat_level=pl.CompatLevel.newest())
    frame.write_parquet("t.parquet")
    expected = read(cases(), **options)
    for data in (frame, Path("t.arrow"), Path("t.parquet")):
        assert read(data, **options) == expected


def test_runs_are_read_as_their_values():
    columns = {"a": [0.5, 0.5, 1.5], "label": ["x", "x", "y"]}
    assert (
        read(pa.table({name: pc.run_end_encode(pa.array(each)) for name, each in columns.items()})) == columns
    )


@ANY_WARNING
@pytest.mark.parametrize("name", ["cases.parquet", "lake/day=1/part-0.parquet"])
def test_the_far_dates_of_spark_and_hive(name):
    days = [datetime(9999, 12, 31), datetime(2025, 6, 1), datetime(1, 1, 1), datetime(2300, 1, 1)]
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({"a": [0.5, 1.5, 2.5, 3.5], "until": pa.array(days, pa.timestamp("us"))})
    pq.write_table(table, name, use_deprecated_int96_timestamps=True, store_schema=False)
    data = Path(name.partition("/")[0])
    assert read(data, where="until<2026-01-01")["a"] == [1.5, 2.5]
    assert read(data, where="until=9999-12-31")["a"] == [0.5]
    assert [day.year for day in read(data, keep="until")["until"]] == [9999, 2025, 1, 2300]


@pytest.mark.parametrize("in_file", [False, True])
def test_the_fields_of_a_struct_are_columns(in_file):
    shapes = [{"area": 0.5, "edge": {"kind": "round"}}, None, {"area": 2.5, "edge": {"kind": "lobed"}}] * 4
    pq.write_table(table := pa.table({"shape": shapes, "age": range(12, 0, -1)}), "t.parquet")
    found = read(data := Path("t.parquet") if in_file else table)
    assert [found[name][:3] for name in found.names] == [
        [0.5, None, 2.5],
        ["round", None, "lobed"],
        [12, 11, 10],
    ]
    assert "shape" in found.names[0] and "area" in found.names[0]
    assert read(data, drop="shape").names == ["age"]
    model = train(data, y=list("xxyxyyxxyxyy"))
    assert predict(model, data)["p"] == predict(model, found.frame)["p"]


def test_parquet_without_columns_is_refused():
    with refused("no rows"):
        read(pd.DataFrame().to_parquet(), "empty.parquet")


def test_a_dask_array_whose_columns_are_chosen_lazily():
    X = da.from_array(np.arange(12.0).reshape(4, 3) / 2, chunks=2)
    assert read(X[:, X[0] > 0]).X.tolist() == [[0.5, 1], [2, 2.5], [3.5, 4], [5, 5.5]]
