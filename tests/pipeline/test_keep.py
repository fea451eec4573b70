"""--keep and --where, on each kind of DATA."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distclass
from distclass import InputError
from tests.inputs.archives.pictures import SMALL, write_classes
from tests.samples import cases, flip_a_bit, read, run_command

pytestmark = pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
KEPT = ["seen", "dose", "tags", "shape"]


@pytest.fixture
def table():
    days = [datetime.date(2026, 1, 1 + row % 28) for row in range(30)]
    more = {
        "seen": days,
        "dose": pa.array([None, *range(29)], pa.int16()),
        "tags": [["a"] * (n % 3) for n in range(30)],
    }
    return pa.table({**pa.Table.from_pandas(cases(30)).to_pydict(), **more})


@pytest.mark.parametrize("kind", ["parquet", "memory", "store", "store of parquet"])
def test_kept_columns_keep_their_types_and_follow_their_rows(table, kind, cases_model, tmp_path, client):
    pq.write_table(table, file := tmp_path / "cases.parquet", row_group_size=8)
    data, options = file if kind.endswith("parquet") else table, {"keep": KEPT, "client": client}
    if kind.startswith("store"):
        distclass.ingest(
            data, data := tmp_path / "store", drop=["tags"], settings={"chunk_rows": 4}, **options
        )
        assert distclass.inspect(data, verify=True)["kept"] == KEPT
    distclass.predict(cases_model, data, tmp_path / "out", where=["seen>=2026-01-10", "age<1"], **options)
    chosen = [row["seen"].day >= 10 and row["age"] < 1 for row in table.to_pylist()]
    assert 0 < sum(chosen) < 20
    assert (
        pq.read_table(tmp_path / "out")
        .select(["id", *KEPT])
        .equals(table.select(["id", *KEPT]).filter(chosen))
    )


def test_text_cells_and_partition_keys_are_typed_by_all_their_values(cases_model, tmp_path, client):
    for year, codes, doses in [(2025, ["1", "2"], ["1", "NA"]), (2026, ["007", ""], ["2.5", ""])]:
        (folder := tmp_path / f"lake/year={year}").mkdir(parents=True)
        cases(2).assign(code=codes, dose=doses).to_csv(folder / "part-0.csv", index=False)
    distclass.predict(cases_model, tmp_path / "lake", tmp_path / "out", keep="Year, code,dose", client=client)
    assert pq.read_table(tmp_path / "out").select(["year", "code", "dose"]).to_pydict() == {
        "year": [2025, 2025, 2026, 2026],
        "code": ["1", "2", "007", None],
        "dose": [1.0, None, 2.5, None],
    }


@pytest.mark.parametrize("name", ["label", "Confidence", "p_a", "id", "group_label", "source_version"])
def test_the_name_of_a_prediction_column_is_refused(name, cases_model, tmp_path):
    with pytest.raises(InputError, match="the predictions have a column of that name"):
        distclass.predict(cases_model, cases().assign(**{name: 1}), tmp_path / "out", keep=[name])


def test_an_absent_column_is_named(table, cases_model, tmp_path, client):
    distclass.ingest(table, tmp_path / "store", drop=["tags"], keep=["seen"])
    for data, cause in [
        (table, "Did you mean 'seen'"),
        (tmp_path / "store", "store it with `ingest --keep`"),
        ([[1, 2, 3, 0]], "cannot"),
    ]:
        with pytest.raises(InputError, match=cause):
            distclass.predict(cases_model, data, tmp_path / "out", keep=["sean"], client=client)


def test_a_store_is_filtered_for_training_and_its_kept_columns_are_checked(table, tmp_path, client):
    distclass.ingest(table, tmp_path / "store", drop=["tags"], keep=["seen"])
    options = {"members": "nb", "folds": 2, "where": ["seen<2026-01-20", "label!=c"], "client": client}
    expected = distclass.train(table, tmp_path / "a", drop=["tags"], **options)
    assert distclass.train(tmp_path / "store", tmp_path / "b", **options)["classes"] == expected["classes"]
    flip_a_bit(tmp_path / "store/kept/part-00000000.parquet", at=60)
    with pytest.raises(InputError, match=r"part-0+\.parquet' is damaged"):
        distclass.inspect(tmp_path / "store", verify=True)


@pytest.mark.parametrize("kind", ["table", "store"])
def test_a_sheet_gives_the_columns_that_the_data_lacks(kind, cases_model, tmp_path, client):
    data = cases(6).drop(columns="label")
    sheet = pd.DataFrame({"id": data["id"], "label": "a", "ward": range(6), "age": 99})[::-1][:5]
    sheet.to_csv(tmp_path / "sheet.csv", index=False)
    if kind == "store":
        distclass.ingest(data, data := tmp_path / "store")
    options = {"label_file": tmp_path / "sheet.csv", "keep": "age,ward", "client": client}
    distclass.predict(cases_model, data, tmp_path / "out", **options)
    found = pq.read_table(tmp_path / "out").select(["age", "ward"]).to_pydict()
    assert found == {"age": list(cases(6)["age"]), "ward": [None, 1, 2, 3, 4, 5]}


@pytest.mark.slow
def test_images_take_both_from_their_sheet_or_table(tmp_path, client):
    images = write_classes(tmp_path / "images", each=3)
    paths = sorted(str(path.relative_to(images)) for path in images.rglob("*.png"))
    frame = pd.DataFrame({"path": paths, "label": [path[:4] for path in paths], "site": [1, 2, 3] * 2})
    frame.to_csv(images / "sheet.csv", index=False)
    options = {"keep": "site", "where": ["site>1"], "client": client}
    distclass.ingest(images, tmp_path / "store", label_file=images / "sheet.csv", **SMALL, **options)
    distclass.train(tmp_path / "store", tmp_path / "model", members="nb", folds=2, client=client)
    for data in (tmp_path / "store", images / "sheet.csv"):
        distclass.predict(tmp_path / "model", data, tmp_path / "out", overwrite=True, **options)
        assert (
            read(tmp_path / "out")[["id", "site"]].values.tolist()
            == frame.query("site > 1")[["path", "site"]].values.tolist()
        )
    with pytest.raises(InputError, match="leaves no image"):
        distclass.ingest(images, tmp_path / "none", label_file=images / "sheet.csv", where=["site=9"])
    with pytest.raises(InputError, match="add --label-file"):
        distclass.predict(tmp_path / "model", images, tmp_path / "none", **options)


@pytest.mark.slow
def test_the_flags(table, cases_model, tmp_path):
    pq.write_table(table, tmp_path / "cases.parquet")
    flags = ("--keep", "seen,dose", "--where", "dose >= 3", "--where", "dose<5", "--json")
    done = run_command("predict", cases_model, "cases.parquet", "out", *flags, cwd=tmp_path)
    assert '"resumed": 0' in done.stdout, done.stderr
    assert list(read(tmp_path / "out")["dose"]) == [3, 4]


def two_parts(folder, first, second):
    folder.mkdir()
    for number, values in enumerate([first, second]):
        pq.write_table(
            pa.Table.from_pandas(cases(1)).append_column("k", values), folder / f"{number}.parquet"
        )
    return folder


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (pa.array([[1]]), pa.array([[1.5]]), [[1], [1.5]]),
        (pa.array([{"x": 1}]), pa.array([{"x": 2, "y": 3}]), [{"x": 1, "y": None}, {"x": 2, "y": 3}]),
        (pa.array([Decimal("1.5")]), pa.array([Decimal("0.1234567890123456789")]), None),
        (pa.array([10**9], pa.timestamp("ns")), pa.array([1], pa.timestamp("us")), None),
        (pa.array([1]), pa.array(["x"]), ["1", "x"]),
        (pa.array([2**63 + 5], pa.uint64()), pa.array([-1]), "cannot be kept as int64"),
        (pa.array([[1]]), pa.array([1]), "cannot be kept: its parts hold"),
    ],
)
def test_parts_that_differ_in_type_lose_nothing(first, second, expected, cases_model, tmp_path, client):
    arguments = cases_model, two_parts(tmp_path / "lake", first, second), tmp_path / "out"
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            distclass.predict(*arguments, keep="k", client=client)
    else:
        distclass.predict(*arguments, keep="k", client=client)
        found = pq.read_table(tmp_path / "out")["k"].to_pylist()
        assert found == (expected or first.to_pylist() + second.to_pylist())


def test_the_views_that_polars_writes_and_a_copy_of_a_store(cases_model, tmp_path, client):
    more = {
        "tags": [["a"], ["b"], []],
        "raw": [b"1", b"2", b"3"],
        "note": pl.Series([None] * 3, dtype=pl.String),
    }
    pl.DataFrame({**cases(3).to_dict("list"), **more}, strict=False).write_ipc(tmp_path / "cases.arrow")
    options = {"keep": list(more), "client": client}
    distclass.ingest(
        tmp_path / "cases.arrow", tmp_path / "store", where=["id!=0000"], drop=list(more), **options
    )
    distclass.ingest(tmp_path / "store", tmp_path / "copy", client=client)
    distclass.predict(cases_model, tmp_path / "copy", tmp_path / "out", **options)
    found = pq.read_table(tmp_path / "out").select(list(more)).to_pydict()
    assert found == {"tags": [["b"], []], "raw": [b"2", b"3"], "note": [None, None]}


def test_a_store_compares_float32_as_its_source_does(tmp_path, client):
    distclass.ingest(pd.DataFrame({"x": np.float32([0.1, 0.2, 0.1, 0.05])}), tmp_path / "store")
    assert (
        distclass.ingest(tmp_path / "store", tmp_path / "some", where=["x<=0.1"], client=client)["rows"] == 3
    )
