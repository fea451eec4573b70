"""Folders and globs of parts, with and without partition keys."""

import gzip
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import distclass
from tests.inputs.tables.reading import (
    NO_WARNING,
    predict,
    read,
    refused,
    saved,
    train,
    warned,
    write,
)
from tests.samples import cases, run_command

LAKE = Path("lake")


def part(frame, name, format="parquet"):
    frame = pd.DataFrame(frame)
    content = saved(getattr(frame, f"to_{format}"), **{"index": False} if format == "csv" else {})
    write(gzip.compress(content) if name.endswith(".gz") else content, LAKE / name)


def lake(*paths, format="parquet"):
    """Write files under LAKE. The nth holds one row, whose x is n + 0.5."""
    for number, path in enumerate(paths):
        part({"x": [number + 0.5]}, path, format)
    return LAKE


@NO_WARNING
@pytest.mark.parametrize(
    ("format", "paths"),
    [
        ("parquet", ["2025/12/31/a.parquet", "2026/2/1/a.parquet", "2026/10/01/a.parquet"]),
        ("parquet", ["2026-01-30/out.parquet/part-0.parquet", "2026-01-31/out.parquet/part-0.parquet"]),
        ("parquet", ["000000_0", "000001_0", "20260131_021500_00007_abcde_0f1e", "part-00000-1f.c000"]),
        ("feather", ["a.feather", "b.arrow"]),
        ("csv", ["000000_0", "000001_0.gz", "part-2.csv.gz", "part-10.csv"]),
    ],
)
def test_layouts(format, paths):
    for marker in ("2026_$folder$", "2026/2_$folder$", "_SUCCESS", ".a.crc", "_logs/history", "README.md"):
        write("", LAKE / marker)
    assert read(lake(*paths, format=format)) == {"x": [number + 0.5 for number in range(len(paths))]}


@pytest.mark.parametrize("format", ["parquet", "feather", "csv"])
@pytest.mark.parametrize("where", [[], ["size>-1", "shape!=oval"]])
def test_parts_give_the_rows_of_the_whole_table(format, where, cases_model):
    """A category, a label and a group that is no number come only in the last rows. The ids do not ascend."""
    table = cases().assign(id=[f"c{90 - n}" for n in range(90)], group=[str(n // 3) for n in range(90)])
    table.loc[88, ["size", "shape", "label", "group"]] = [0.5, "spiky", "d", "x9"]
    table.loc[3, ["label", "group"]] = None
    for number, rows in enumerate([table[:25], table[:0], table[25:65], table[65:].iloc[:, ::-1]]):
        part(rows.reset_index(drop=True), f"part-{number}.{format}", format)
    options = {"where": where, "settings": {"chunk_rows": 16}}
    found, whole = read(LAKE, **options), read(table, **options)
    assert (found, found.categories) == (whole, whole.categories) and "x9" in found["group"]
    found, whole = predict(cases_model, LAKE, **options), predict(cases_model, table, **options)
    assert all(found[name] == whole[name] for name in ("id", "group", "truth", "label"))
    assert found["p"] == pytest.approx(whole["p"], abs=1e-4)


def test_csv_parts_each_have_their_own_header():
    write("a,label\n1.5,x\n", LAKE / "part-2.csv")
    write("A title\n\nLabel;A\né;2.5\n".encode("cp1252"), LAKE / "part-10.csv")
    write("a,label\n", LAKE / "part-11.csv")
    write("", LAKE / "part-12.csv")
    with warned("part-12.csv"):
        assert read(LAKE) == {"a": [1.5, 2.5], "label": ["x", "é"]}


@pytest.mark.parametrize("format", ["parquet", "feather", "csv"])
def test_a_part_needs_just_the_columns_that_are_used(format):
    part({"a": [0.5], "word": ["x"]}, f"0.{format}", format)
    part({"new": ["y"], "A": [1.5]}, f"1.{format}", format)
    with warned("'new'"):
        assert read(LAKE, drop="word") == {"a": [0.5, 1.5]}
    with refused(f"1.{format}", "'word'"):
        read(LAKE)


@NO_WARNING
def test_a_model_does_not_mind_a_later_part_with_one_more_column():
    model = train(cases()[["size", "label"]])
    part({"size": [0.5]}, "0.parquet")
    part({"new": ["a"], "size": [1.5]}, "1.parquet")
    assert predict(model, LAKE)["p"] == predict(model, np.array([[0.5], [1.5]]))["p"]


def test_parts_that_disagree_on_types_get_one():
    part({"id": [1], "label": [None], "group": [None], "a": [None]}, "0.parquet")
    part({"id": [2], "label": np.int8([0]), "group": [None], "a": [2]}, "1.parquet")
    part({"id": ["x", "y"], "label": [1.0, None], "group": [3.0, 4.0], "a": [0.5, 1.5]}, "2.parquet")
    assert read(LAKE) == {
        "id": ["1", "2", "x", "y"],
        "label": [None, 0, 1, None],
        "group": [None, None, 3, 4],
        "a": [None, 2, 0.5, 1.5],
    }


@pytest.mark.parametrize(
    ("format", "role", "values", "expected"),
    [
        ("parquet", "id", list(map(Decimal, ["0.50", "1.00", "2.00", "3.00"])), ["0.5", "1", "2", "3"]),
        ("parquet", "group", np.float32([0.5, 0.5, 2, 2]), ["0.5", "0.5", "2", "2"]),
        ("csv", "group", ["null", "null", "1", "2"], [None, None, 1, 2]),
        ("csv", "group", ["null", "null", "a", "2"], ["null", "null", "a", "2"]),
    ],
)
def test_a_role_has_one_type_in_all_parts(format, role, values, expected):
    for number in (0, 2):
        part({"a": [0.5, 1.5], role: values[number : number + 2]}, f"{number}.{format}", format)
    assert read(LAKE)[role] == expected


@pytest.mark.parametrize(("second", "ids"), [([7, 5], [4, 9, 7, 5]), ([7, 4], [0, 1, 2, 3])])
def test_row_names_are_ids_only_if_no_part_repeats_one(second, ids):
    for number, index in enumerate([[4, 9], second]):
        write(pd.DataFrame({"a": [0.5, 1.5]}, index).to_parquet(index=True), LAKE / f"{number}.parquet")
    assert read(LAKE).ids == ids


@pytest.mark.parametrize("last", [[30, 40], [40, 30]])
def test_an_id_that_another_part_repeats_stops_ingest_but_not_predict(last, cases_model):
    for number, ids in enumerate([[10, 20, 30], last]):
        part(cases(len(ids), seed=1).assign(id=ids), f"{number}.parquet")
    with refused(r"\b30\b"):
        read(LAKE)
    assert predict(cases_model, LAKE)["id"] == [10, 20, 30, *last]


@pytest.mark.parametrize("writer", ["duckdb", "polars"])
def test_partitions_of_other_writers(writer):
    table = pa.table({"x": [0.5, 1.5, 2.5], "site": ["a/b", "c d", "é"], "year": [9, 10, 11]})
    if writer == "duckdb":
        duckdb.from_arrow(table).write_parquet("lake", partition_by=["year", "site"])
    else:
        pl.from_arrow(table).write_parquet("lake", partition_by=["year", "site"])
    for where, rows in [([], table), (["year<11", "site!=c d"], table[:1])]:
        assert read(LAKE, where=where, keep="site,year", drop=["site", "year"]) == rows.to_pydict()


def test_a_key_has_one_type_in_all_parts():
    lake(*(f"label={key}/0.parquet" for key in ("09", "10", "__HIVE_DEFAULT_PARTITION__")))
    assert read(LAKE)["label"] == ["09", "10", None]
    assert read(LAKE, where="label>9")["label"] == ["10"]
    assert read(LAKE, where="label!=10")["label"] == ["09"]


@pytest.mark.parametrize(
    ("role", "keys"), [("label", ["benign", "ill"]), ("label", [1, 2]), ("group", [1, 2])]
)
def test_duckdbs_null_partition_is_missing(role, keys):
    lake(*(f"{role}={key}/data_0.parquet" for key in [*keys, "NULL"]))
    found = read(LAKE)
    assert dict(zip(found["x"], found[role], strict=True)) == {0.5: keys[0], 1.5: keys[1], 2.5: None}
    assert read(LAKE, where=f"{role}!={keys[0]}")["x"] == [1.5]


def test_a_partition_key_is_a_feature_only_on_request():
    for label, hour in ["a3", "a7", "b3", "b7"]:
        part({"x": [0.5, 1.5] * (2 if label + hour == "a3" else 1)}, f"label={label}/hour={hour}/0.parquet")
    with warned("'hour'", "--categorical"):
        assert read(LAKE).names == ["x"]
    assert read(LAKE, drop="hour").warnings == []
    found = read(LAKE, categorical="hour")
    assert (found["hour"], found["label"]) == (list("3333773377"), list("aaaaaabbbb"))
    model = train(LAKE, categorical="hour")
    assert predict(model, LAKE)["p"] == predict(model, found.frame)["p"]


def test_partitions_that_cannot_match_are_not_opened():
    write("no Parquet", LAKE / "day=2026-01-29/0.parquet")
    write("", LAKE / "day=2026-01-31/0.parquet")
    write("", LAKE / "day=2026-01-31/_temporary/0/part")
    assert read(lake("day=2026-01-30/0.parquet"), where="day=2026-01-30", drop="day") == {"x": [0.5]}
    with refused("--where", "2026-02-01", "2026-01-31"):
        read(LAKE, where="day>2026-02-01")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.parquet", [0]),
        ("**/*.parquet", [0, 1, 2, 3]),
        ("new/2026-0[12]/*", [1, 2]),
        ("new/*-0?", [1, 2]),
        ("*/*/b.parquet", [2, 3]),
    ],
)
def test_globs(pattern, expected):
    lake("a.parquet", "new/2026-01/a.parquet", "new/2026-02/b.parquet", "old/x/b.parquet")
    write("", LAKE / "new/2026-01/_SUCCESS")
    write("", LAKE / "picture.png")
    assert read(LAKE / pattern) == {"x": [number + 0.5 for number in expected]}


@pytest.mark.slow
@pytest.mark.parametrize(
    "pattern", ["*a" * 10 + "*b.parquet", "**/a/" * 10 + "**/b.parquet"], ids=["*", "**"]
)
def test_a_glob_of_many_stars_ends(pattern):
    deep = "a/" * 40 if "/" in pattern else "a" * 100
    lake(f"{deep}b.parquet", f"{deep}c.parquet")
    assert run_command("ingest", LAKE / pattern, "store", timeout=10).returncode == 0
    assert distclass.inspect("store")["rows"] == 1


def test_a_real_path_wins_over_a_pattern():
    lake("a[1].csv", "a1.csv", "run[2]/0.txt", "run2/0.txt", format="csv")
    assert (read(LAKE / "a[1].csv"), read(LAKE / "run[2]/*.txt")) == ({"x": [0.5]}, {"x": [2.5]})


@pytest.mark.parametrize(
    ("pattern", "need"),
    [("*.csv", r"\*\.csv"), ("absent/*", "absent"), ("**.parquet", r"\*\*"), ("*.pdf", "a.pdf")],
)
def test_globs_that_give_no_table(pattern, need):
    write(b"%PDF-" + bytes(50), LAKE / "a.pdf")
    with refused(need):
        read(lake("a.parquet") / pattern)


def test_other_folders_need_a_pattern():
    with refused("'test'|'train'", r"lake/\*\*/\*\.parquet"):
        read(lake("train/0.parquet", "test/0.parquet"))


def test_two_kinds_of_parts():
    lake("a.csv", format="csv")
    with refused("(?i)csv", "Parquet|000000_0"):
        read(lake("000000_0"))


def test_an_empty_parquet_part_is_refused():
    write("", LAKE / "part-1.parquet")
    with refused("part-1.parquet"):
        read(lake("part-0.parquet"))


@pytest.mark.parametrize("data", ["", "*.parquet", "../la*/*.parquet"])
def test_a_spark_job_that_has_not_finished(data):
    lake("part-0.parquet", "_temporary/0/_temporary/attempt_1/part-1.parquet")
    with refused("lake/_temporary"):
        read(LAKE / data)
    write("", LAKE / "_SUCCESS")
    with warned("lake/_temporary"):
        assert read(LAKE / data) == {"x": [0.5]}


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("metadata/00001-3f.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("snapshot/snapshot-1", "Paimon"),
        ("data/k=1/delta_0000002_0000002_0000/bucket_00000", "Hive"),
    ],
)
def test_the_log_of_another_format_is_refused(log, name):
    write("{}", LAKE / log)
    for data in ("", "data", "data/k=1", "data/*"):
        with refused(name):
            read(lake("data/k=1/0.parquet") / data)


def test_the_output_of_a_spark_stream_is_read_only_by_a_pattern():
    write("v1\n", LAKE / "_spark_metadata/0")
    with refused("_spark_metadata", r"lake/\*\*/part-\*"):
        read(lake("part-0.parquet"))
    with warned("_spark_metadata"):
        assert read(LAKE / "**/part-*") == {"x": [0.5]}


@pytest.mark.parametrize(
    "name", ["benign/{}.png", "2026/{}.png", "{}.png", "IM{}", "2026/IM{}", "_DSC{}.JPG", "_new/IM{}"]
)
def test_images_beside_a_sheet_are_no_lake(name, cases_model):
    write(cases(seed=1).to_csv(index=False), LAKE / "labels.csv")
    if name == "2026/IM{}":
        write("1.0\n", LAKE / "VERSION")
    for number in range(3):
        write(bytes(128) + b"DICM", LAKE / name.format(number))
    with refused("image"):
        predict(cases_model, LAKE)


def test_a_later_part_does_not_turn_thousands_into_decimals():
    write("a;b\n0,5;993\n", LAKE / "0.csv")
    write("a;b\n1,5;1.234\nUNK;7\n", LAKE / "1.csv")
    assert read(LAKE, missing="UNK") == {"a": [0.5, 1.5, None], "b": [993, 1234, 7]}
