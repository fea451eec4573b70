"""--where chooses the same rows from every format."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distclass
from tests.inputs.tables.reading import ANY_WARNING, csv, predict, read, refused, saved, train, warned, write

pytestmark = ANY_WARNING

OPERATORS = ("=", "!=", "<", "<=", ">", ">=")
DAYS = [date(2026, 1, 9), date(2026, 1, 10), None, date(2026, 2, 1), date(2025, 12, 31), date(2026, 1, 10)]
MOMENTS = pa.array([day and datetime(day.year, day.month, day.day, 9) for day in DAYS])
TABLE = pa.table(
    {
        "id": range(6),
        "x": [0.5] * 6,
        "count": pa.array([9, 10, None, 100, -1, 10], pa.int8()),
        "dose": pa.array([0.1, 0.5, None, 2, -1, 0.1], pa.float32()),
        "price": [Decimal("0.10"), Decimal("9.99"), None, Decimal("10.00"), Decimal("0.10"), Decimal("-1")],
        "day": DAYS,
        "at": MOMENTS,
        "ok": [True, False, None, True, False, True],
        "site": ["b", "a b", None, "c", "b", "B"],
    }
)
VALUES = {
    "count": ["10", "9.5", "1000"],
    "dose": ["0.1"],
    "price": ["9.99", "0.101"],
    "day": ["'2026-01-10'"],
    "at": ["'2026-01-10 09:00:00'", "'2026-01-10'"],
    "ok": ["true"],
    "site": ["'b'", "'a b'"],
}


def ids(data, *where, **options):
    return read(data, where=where, **options).ids


def with_ids(values, name="c"):
    return pa.table({"id": range(len(values)), "x": [0.5] * len(values), name: values})


@pytest.mark.slow
@pytest.mark.parametrize("form", ["arrow", "parquet", "csv"])
def test_every_comparison_agrees_with_duckdb(form):
    oracle, path = duckdb.from_arrow(TABLE), f"table.{form}"
    oracle.write_csv(path) if form == "csv" else pq.write_table(TABLE, path, row_group_size=2)
    oracle = duckdb.read_csv(path) if form == "csv" else duckdb.read_parquet(path)
    for column, values in VALUES.items():
        for condition in (f'"{column}" {operator} {value}' for operator in OPERATORS for value in values):
            expected = [n for (n,) in oracle.filter(condition).select("id").fetchall()]
            assert ids(TABLE if form == "arrow" else Path(path), condition) == expected, condition


def test_frames_and_the_files_of_polars():
    frame = TABLE.select(["id", "dose", "at", "site"]).to_pandas().astype({"site": "category"})
    pl.from_arrow(TABLE).write_ipc("table.arrow")
    for data in (frame, dd.from_pandas(frame, 2), pl.from_arrow(TABLE), Path("table.arrow")):
        assert ids(data, "DOSE != 0.5", "site=b", "at>2026-01-01") == [0]


@pytest.mark.parametrize(
    ("condition", "name", "values"),
    [
        (" mass size == 3 ", "mass size", [4, 3]),
        ("'site=a b'", "site", ["a", "a b"]),
        ('"a<b" <> "<5"', "a<b", ["<5", "5"]),
        ("a!=O'Brien", "a", ["O'Brien", "O"]),
        ("a ≥ “b”", "a", ["a", "b"]),
        ("a<=-1", "a", [0, -1]),
        ("town=a, b", "town", ["a", "a, b"]),
    ],
)
def test_spellings(condition, name, values):
    assert read(with_ids(values, name), where=condition).ids == [1]


@pytest.mark.parametrize(
    "text", ["site", "site=", "=3", "x=>3", "x=1 and site=b", "1<x<3", "site='b", "x===1"]
)
def test_what_is_no_condition(text):
    with refused("--where", "condition"):
        ids(TABLE, text)


@pytest.mark.parametrize(
    ("condition", "needs"),
    [
        ("sight=a", ["'sight'", "'site'"]),
        ("count=many", ["count", "many"]),
        ("count>1,000", ["count", "1,000"]),
        ("day>31.01.2026", ["2026-01-31"]),
        ("at>2026-01-31T10:00Z", ["time zone"]),
        ("ok=maybe", ["maybe", "true"]),
    ],
)
def test_a_wrong_column_or_value_is_refused(condition, needs):
    with refused("--where", *needs):
        ids(TABLE, condition)


@pytest.mark.parametrize(
    ("values", "condition", "expected"),
    [
        (pa.array([1.0, np.nan, None]), "c!=2", [0]),
        (pa.array(np.array([0.1, 0.2], np.float16)), "c=0.1", [0]),
        (pa.array([2**53, 2**53 + 1]), f"c={2**53 + 1}", [1]),
        (pa.array([0, 2**63], pa.uint64()), "c>-1", [0, 1]),
        (pa.array([1, 2]), "c<inf", [0, 1]),
        (pa.array(["9", "10"]), "c>5", [0]),
        (pa.array([time(9), time(15)]), "c>14:30", [1]),
        (pa.nulls(2), "c!=1", []),
        (
            pa.array([datetime(2026, 1, 1, 23, 30, tzinfo=UTC)], pa.timestamp("ns", "Europe/Berlin")),
            "c>2026-01-02",
            [0],
        ),
        (
            pa.array([datetime(2026, 1, 1, 23, 30, tzinfo=UTC)], pa.timestamp("s", "Europe/Berlin")),
            "c>2026-01-02T00:00Z",
            [],
        ),
    ],
)
def test_typed_values(values, condition, expected):
    assert ids(with_ids(values), condition, drop="c") == expected


@pytest.mark.parametrize(
    ("cells", "condition", "expected"),
    [
        (["01", " 1.0", "10", "NA"], "c=1", [0, 1]),
        (["3", "4a", "?"], "c!=3", [1]),
        (["3", "4a", "?"], "c=4a", [1]),
        (["0,5", "1.234,5", "2,25"], "c>1,5", [1, 2]),
        ([str(2**53), str(2**53 + 1)], f"c={2**53 + 1}", [1]),
        (["TRUE", "False", ""], "c=true", [0]),
        (["TRUE", "False", ""], "c=0", [1]),
        (["2026-01-31T09:00:00Z", "2026-01-31 10:30:00+02:00"], "c<2026-01-31 09:00Z", [1]),
        (["2026/01/31", "2026/02/01"], "c>2026-01-31", [1]),
        (["Zu\u0308rich", "Zürich", "Zurich"], "c=Zürich", [0, 1]),
        (["31.01.2026", "01.02.2026"], "c=01.02.2026", [1]),
    ],
)
def test_values_in_text(cells, condition, expected):
    assert ids(csv(";", id=range(len(cells)), x=[1] * len(cells), c=cells), condition, drop="c") == expected


@pytest.mark.parametrize(
    ("cell", "condition", "needs"),
    [
        ("4a", "c>3", ["'4a'"]),
        ("4", "c>big", ["big"]),
        ("31.01.2026", "c>2026-01-01", ["'31.01.2026'"]),
        ("31.01.2026", "c!=2026-01-31", ["'31.01.2026'"]),
        ("2026-02-30", "c>2026-01-01", ["date"]),
        ("2026-01-31", "c>2026-1-5", ["2026-1-5"]),
        ("2026-01-31", "c>01/02/2026", ["01/02/2026"]),
    ],
)
def test_text_that_has_no_order(cell, condition, needs):
    with refused("--where", *needs):
        ids(f"id,x,c\n0,0.5,{cell}\n", condition)


@pytest.mark.parametrize(
    ("kind", "values", "condition", "expected"),
    [
        ("float32", [0.1, 0.2, 0.3], "c<=0.1", [0]),
        ("float64", [0.25, 0.5, 0.75], "c<0.50000001", [0, 1]),
        ("float64", [0.10000000149011612, 0.5], "c>0.1", [0, 1]),
    ],
)
def test_a_store_compares_at_the_precision_of_its_source(kind, values, condition, expected, client):
    distclass.ingest(table := with_ids(pa.array(values, kind)), "store")
    assert ids(table, condition) == ids(Path("store"), condition, client=client) == expected


@pytest.mark.parametrize(
    ("zone", "moments", "condition"),
    [
        ("Europe/Berlin", ["2026-01-30 23:30", "2026-01-31 00:30"], "c>=2026-01-31"),
        ("America/New_York", ["2026-07-01 13:00", "2026-07-01 15:00"], "c>2026-07-01T14:30"),
        # The clocks went from 23:59 to 01:00.
        ("America/Sao_Paulo", ["2018-11-03 23:30", "2018-11-04 01:00"], "c>=2018-11-04"),
        # The hour after midnight came twice.
        ("America/Havana", ["2018-11-03 23:30", "2018-11-04 02:00"], "c>=2018-11-04"),
    ],
)
def test_a_time_without_an_offset_is_local_to_the_column(zone, moments, condition):
    frame = with_ids(pd.to_datetime(moments).tz_localize(zone)).to_pandas()
    for data in (frame, frame.to_parquet(), frame.to_csv(index=False)):
        assert ids(data, condition, name="cases") == [1]


PRUNES_GAPS = pytest.mark.xfail(
    int(pa.__version__.split(".")[0]) < 27,
    reason="this pyarrow reads each row group with a null",
    strict=True,
)


@pytest.mark.parametrize("third", [11, pytest.param(None, marks=PRUNES_GAPS)])
def test_row_groups_that_cannot_match_are_not_read(third):
    table = TABLE.set_column(2, "count", pa.array([9, 10, third, 100, -1, 10], pa.int8()))
    content = bytearray(saved(lambda file: pq.write_table(table, file, row_group_size=3)))
    content[4:44] = b"\xff" * 40
    path = write(bytes(content), "table.parquet")
    assert ids(path, "count=100") == [3]
    with refused("table.parquet"):
        ids(path, "count=9")


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_fault_is_named_by_its_row_in_the_file(form):
    frame = pd.DataFrame(
        {"use": [0, 1] * 50, "x": ["oops" if n in (90, 97) else f"{n}.5" for n in range(100)]}
    )
    with refused("row 98", "'x'"):
        read(
            frame.to_csv(index=False) if form == "csv" else frame.to_parquet(row_group_size=7),
            "t",
            where="use=1",
        )


def test_no_row_left():
    with warned("--where", "site=z"):
        assert ids(TABLE, "site=z") == []


def test_the_label_sheet_is_not_filtered():
    assert read(TABLE, where="site=b", label_file=write("id,label\n0,x\n4,y\n"))["label"] == ["x", "y"]


def test_an_array_is_refused():
    for data in (np.eye(2), saved(np.save, np.eye(2))):
        with refused("--where"):
            read(data, "x.npy", where="a=1")


def test_percentages_short_hours_and_a_models_notation():
    text = csv(a=[0.5, 1.5, 2.5], c=["5%", "10%", "12.5%"], t=["9:30", "14:30", "10:00"])
    assert read(text, where="c>10%", drop="t")["a"] == [2.5]
    assert read(text, where="t<10:00", drop="t")["a"] == [0.5]
    model = train(csv(";", a=["51.000,5", "55.272", "50.100", "56.000"] * 3, label=list("xy") * 6))
    assert predict(model, "id;a\nlow;51.272\nhigh;55.272\n", where="a>52000")["id"] == ["high"]


def test_a_column_of_with_is_compared_as_it_was_given():
    distclass.ingest(write(csv(id=list("pqr"), a=[0.5, 1.5, 2.5])), "plain")
    sheet = write(csv(id=list("pqr"), v=[0.1, 0.2, 0.1], label=list("xyx")), "sheet.csv")
    distclass.ingest("plain", "joined", label_file=sheet, with_="v")
    assert read(Path("joined"), where="v=0.1")["id"] == ["p", "r"]
