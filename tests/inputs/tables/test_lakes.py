import gzip
import io
import os
import warnings

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import distclass
from distclass.errors import DistclassWarning, InputError
from distclass.inputs import walking
from distclass.inputs.fingerprint import fingerprint
from distclass.inputs.tables.formats import is_table
from distclass.store.location import Location


@pytest.fixture
def lake(write, tmp_path):
    """Writes files under `lake`. The nth holds one row, whose x is n + 0.5."""

    def lake(*paths, format="parquet"):
        for number, path in enumerate(paths):
            content, frame = io.BytesIO(), pd.DataFrame({"x": [number + 0.5]})
            frame.to_csv(content, index=False) if format == "csv" else getattr(frame, f"to_{format}")(content)
            write(
                gzip.compress(content.getvalue()) if path.endswith(".gz") else content.getvalue(),
                f"lake/{path}",
            )
        return tmp_path / "lake"

    return lake


@pytest.mark.parametrize(
    ("format", "paths"),
    [
        ("parquet", ["2025/12/31/a.parquet", "2026/2/1/a.parquet", "2026/10/01/a.parquet"]),
        ("parquet", ["2026-01-30/out.parquet/part-0.parquet", "2026-01-31/out.parquet/part-0.parquet"]),
        ("parquet", ["000000_0", "000001_0", "20260131_021500_00007_abcde_0f1e", "part-00000-1f.c000"]),
        ("feather", ["a.feather", "b.arrow"]),
        ("csv", ["000000_0", "000001_0.gz", "part-2.csv.gz"]),
    ],
)
def test_layouts(read, lake, write, format, paths):
    folder = lake(*paths, format=format)
    for marker in ("2026_$folder$", "2026/2_$folder$", "_SUCCESS", ".a.crc", "_logs/history", "README"):
        write("", f"lake/{marker}")
    assert is_table(Location.of(folder))
    assert read(folder).columns == {"x": [number + 0.5 for number in range(len(paths))]}


@pytest.mark.parametrize("writer", ["duckdb", "polars"])
def test_partitions_of_other_writers(read, tmp_path, writer):
    table = pa.table({"x": [0.5, 1.5, 2.5], "site": ["a/b", "c d", "é"], "year": [9, 10, 11]})
    if writer == "duckdb":
        duckdb.from_arrow(table).write_parquet(str(tmp_path / "t"), partition_by=["year", "site"])
    else:
        pl.from_arrow(table).write_parquet(tmp_path / "t", partition_by=["year", "site"])
    for where, rows in [([], table), (["year<11", "site!=c d"], table[:1])]:
        found = read(tmp_path / "t", where=where, keep="site,year")
        assert found.columns | pa.table(found.table.kept).to_pydict() == rows.to_pydict()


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
def test_globs(read, lake, write, pattern, expected):
    folder = lake("a.parquet", "new/2026-01/a.parquet", "new/2026-02/b.parquet", "old/x/b.parquet")
    write("", "lake/new/2026-01/_SUCCESS")
    write("", "lake/picture.png")
    assert read(folder / pattern).columns == {"x": [number + 0.5 for number in expected]}


def test_a_real_path_wins_over_a_pattern(read, lake):
    folder = lake("a[1].csv", "a1.csv", "run[2]/0.txt", "run2/0.txt", format="csv")
    assert read(folder / "a[1].csv").columns == {"x": [0.5]}
    assert read(folder / "run[2]/*.txt").columns == {"x": [2.5]}


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("*.csv", "no file matches"),
        ("absent/*", "no file matches"),
        ("**.parquet", "must stand alone"),
        ("*.png", "a.png"),
    ],
)
def test_globs_that_give_no_table(lake, write, tmp_path, pattern, message):
    write(b"\x89PNG" + bytes(50), "lake/a.png")
    with pytest.raises(InputError, match=message):
        distclass.ingest(lake("a.parquet") / pattern, tmp_path / "store")


def test_the_fingerprint_of_a_glob_follows_what_it_matches(lake):
    pattern = Location.of(lake("a.parquet") / "*.parquet")
    first = fingerprint(pattern)
    lake("b.csv")
    assert fingerprint(pattern) == first
    os.utime(pattern.parent / "a.parquet", ns=(1, 1))
    assert fingerprint(pattern) not in (first, None) and fingerprint(pattern.parent / "*.pq") is None


def test_other_folders_need_a_pattern(read, lake):
    with pytest.raises(InputError, match=r"folder 'test' is named like neither .*lake/\*\*/\*\.parquet"):
        read(lake("train/0.parquet", "test/0.parquet"))


def test_two_kinds_of_parts(read, lake):
    lake("a.csv", format="csv")
    with pytest.raises(InputError, match="both CSV and Parquet"):
        read(lake("000000_0"))


def test_a_key_has_one_type_in_all_parts(read, lake):
    folder = lake(*(f"label={key}/0.parquet" for key in ("09", "10", "__HIVE_DEFAULT_PARTITION__")))
    assert read(folder).labels == ["09", "10", None]
    assert read(folder, where=["label>9"]).labels == ["10"]
    assert read(folder, where=["label!=10"]).labels == ["09"]


def test_a_partition_key_is_a_feature_only_on_request(read, lake):
    folder = lake("label=a/hour=3/0.parquet", "label=b/hour=7/0.parquet")
    with pytest.warns(DistclassWarning, match="Set aside 'hour': a partition key.*--categorical"):
        assert "hour" not in read(folder).names
    with warnings.catch_warnings(action="error"):
        assert "hour" not in read(folder, drop=["hour"]).names
        schema = read(folder, categorical="hour").schema
        assert read(folder, model_schema=schema).columns["hour"] == ["3", "7"]


def test_partitions_that_cannot_match_are_not_opened(read, lake, write):
    folder = lake("day=2026-01-30/0.parquet")
    write("no Parquet", "lake/day=2026-01-29/0.parquet")
    write("", "lake/day=2026-01-31/0.parquet")
    write("", "lake/day=2026-01-31/_temporary/0/part")
    assert read(folder, where=["day=2026-01-30"], drop=["day"]).columns == {"x": [0.5]}
    with pytest.raises(
        InputError, match=r"no row that meets --where 'day>2026-02-01'.*'2026-01-31', '2026-01-30'"
    ):
        read(folder, where=["day>2026-02-01"])


def test_a_later_partition_with_one_more_column(read, lake, recwarn):
    folder = lake("2026/0.parquet")
    schema = read(folder).schema
    pd.DataFrame({"new": ["a"], "x": [7.5]}).to_parquet(folder / "2026/1.parquet")
    assert read(folder, model_schema=schema).columns == {"x": [0.5, 7.5]} and not recwarn
    with pytest.warns(DistclassWarning, match="the first part lacks 'new'"):
        assert read(folder).columns == {"x": [0.5, 7.5]}


def test_an_empty_parquet_part_is_refused(read, lake, write):
    write("", "lake/part-1.parquet")
    with pytest.raises(InputError, match=r"part-1.parquet is empty \(0 bytes\)"):
        read(lake("part-0.parquet"))


@pytest.mark.parametrize("data", ["", "*.parquet", "../la*/*.parquet"])
def test_a_spark_job_that_has_not_finished(read, lake, write, data):
    folder = lake("part-0.parquet", "_temporary/0/_temporary/attempt_1/part-1.parquet")
    with pytest.raises(InputError, match="lake/_temporary shows that a job is still writing"):
        read(folder / data)
    write("", "lake/_SUCCESS")
    with pytest.warns(DistclassWarning, match="lake/_temporary is left out"):
        assert read(folder / data).rows == 1


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("metadata/00001-3f.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("snapshot/snapshot-1", "Paimon"),
        ("data/k=1/delta_0000002_0000002_0000/bucket_00000", "transactional Hive"),
    ],
)
@pytest.mark.parametrize("data", ["", "data", "data/k=1", "data/*"])
def test_the_log_of_another_format_is_refused(lake, write, tmp_path, log, name, data):
    write("{}", f"lake/{log}")
    with pytest.raises(InputError, match=f"shows that this is an? {name} table"):
        distclass.ingest(lake("data/k=1/0.parquet") / data, tmp_path / "store")


def test_the_output_of_a_spark_stream_is_read_only_by_a_pattern(read, lake, write):
    write("v1\n", "lake/_spark_metadata/0")
    folder = lake("part-0.parquet")
    with pytest.raises(InputError, match=r"_spark_metadata shows .*lake/\*\*/part-\*"):
        read(folder)
    with pytest.warns(DistclassWarning, match="_spark_metadata"):
        assert read(folder / "**/part-*").rows == 1


@pytest.mark.parametrize(
    "name", ["benign/{}.png", "2026/{}.png", "{}.png", "2026/IM{}", "_DSC{}.JPG", "_new/IM{}"]
)
def test_images_are_told_from_a_lake_by_their_first_files(write, tmp_path, monkeypatch, name):
    write("id,label\n", "labels.csv")
    if name == "2026/IM{}":
        write("1.0\n", "VERSION")
    for number in range(60):
        write(bytes(128) + b"DICM", name.format(number))
    seen, version = [], walking.local_version
    monkeypatch.setattr(walking, "local_version", lambda status: seen.append(1) or version(status))
    assert not is_table(Location.of(tmp_path))
    assert 0 < len(seen) <= 16
