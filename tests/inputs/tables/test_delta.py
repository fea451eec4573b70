import json
import sys
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake

import distclass
from distclass.errors import InputError
from distclass.inputs.tables.columns import Request, read_options
from distclass.inputs.tables.formats import open_columns
from distclass.store.location import Location

ROWS = pa.table(
    {
        "id": [0, 1, 2, 3],
        "x": [0.5, 1.5, 2.5, 3.5],
        "day": [date(2026, 1, 30), date(2026, 1, 31)] * 2,
        "site": ["007", "a b/50%", None, "é=%20"],
    }
)


def opened(folder, **options):
    return open_columns(Location.of(folder), read_options(**options))


def content(source):
    batches = source.batches(Request(source.names))
    return pa.concat_tables(pa.table(dict(batch.columns)) for batch in batches).sort_by("id").to_pylist()


def commit(folder, *actions):
    """Add to the log what only Spark would write."""
    log = folder / "_delta_log"
    (log / f"{len(list(log.glob('*.json'))):020d}.json").write_text("\n".join(map(json.dumps, actions)))


@pytest.fixture
def folder(tmp_path):
    write_deltalake(tmp_path / "my table", ROWS, partition_by=["day", "site"])
    return tmp_path / "my table"


def test_only_the_live_files_of_one_snapshot_are_read(folder):
    before = opened(folder)
    DeltaTable(folder).delete("id = 2")
    DeltaTable(folder).create_checkpoint()
    DeltaTable(folder).update({"x": "x + 10"}, predicate="id = 0")
    later = ROWS[:1].set_column(0, "id", [[4]]).append_column("added", [[7]])
    write_deltalake(folder, later, mode="append", schema_mode="merge")
    after = opened(folder)
    assert content(before) == ROWS.to_pylist()
    oracle = pa.table(
        QueryBuilder().register("t", DeltaTable(folder)).execute("select * from t order by id").read_all()
    )
    assert content(after) == oracle.to_pylist()
    assert [(row["x"], row["added"]) for row in content(after)] == [
        (10.5, None),
        (1.5, None),
        (3.5, None),
        (0.5, 7),
    ]
    assert (before.parts.version["version"], after.parts.version["version"]) == (0, 3)
    assert after.keys == ("day", "site")


def test_where_compares_partitions_in_their_types(folder):
    source = opened(folder, where=["day<2026-01-31", "site=007"])
    assert [part.keys for part in source.parts.files] == [{"day": date(2026, 1, 30), "site": "007"}]
    with pytest.raises(InputError, match="has no row that meets"):
        opened(folder, where=["site=7"])


def test_the_timestamps_of_spark_are_in_utc(tmp_path):
    table = pa.table({"id": [0, 1], "at": [datetime(2026, 1, 1, hour, tzinfo=UTC) for hour in (9, 11)]})
    write_deltalake(tmp_path, table)
    (file,) = tmp_path.glob("*.parquet")
    pq.write_table(table, file, use_deprecated_int96_timestamps=True, store_schema=False)
    assert content(opened(tmp_path, where=["at>2026-01-01T11:00+01:00"])) == table[1:].to_pylist()


def test_a_table_without_rows(read, folder):
    schema = read(folder, drop=["day", "site"]).schema
    DeltaTable(folder).delete()
    assert read(folder, model_schema=schema).rows == 0


def test_a_delta_table_is_ingested(tmp_path):
    write_deltalake(
        tmp_path / "t", pa.table({"v": [[0.5, 1.5], [2.5, 3.5]], "label": ["a", "b"]}), partition_by="label"
    )
    result = distclass.ingest(tmp_path / "t", tmp_path / "store")
    assert (result["rows"], result["features"]) == (2, 2)


@pytest.mark.parametrize(("feature", "name"), [("deletionVectors", "deletion vectors"), ("future", "future")])
def test_a_feature_that_changes_the_rows_is_refused(folder, feature, name):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    commit(folder, {"protocol": {**versions, "readerFeatures": [feature], "writerFeatures": [feature]}})
    with pytest.raises(InputError, match=name):
        opened(folder)


def test_column_mapping_is_refused(folder):
    actions = map(json.loads, next(folder.glob("_delta_log/*.json")).read_text().splitlines())
    metadata = next(action["metaData"] for action in actions if "metaData" in action)
    schema = json.loads(metadata["schemaString"])
    for at, column in enumerate(schema["fields"], start=1):
        column["metadata"] = {
            "delta.columnMapping.id": at,
            "delta.columnMapping.physicalName": column["name"],
        }
    mapped = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "4"}
    metadata |= {"schemaString": json.dumps(schema), "configuration": mapped}
    commit(folder, {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}}, {"metaData": metadata})
    with pytest.raises(InputError, match="uses column mapping"):
        opened(folder)


def test_a_missing_file_and_a_damaged_log_are_named(folder):
    next(folder.glob("day=*/site=007/*.parquet")).unlink()
    with pytest.raises(InputError, match=r"site=007/part.*missing or empty"):
        opened(folder)
    next(folder.glob("_delta_log/*.json")).write_text("{")
    with pytest.raises(InputError, match=r"The log of the Delta table .* cannot be read"):
        opened(folder)


@pytest.mark.parametrize(
    "data", ["day=2026-01-30", "**/*.parquet", "day=*/site=007", "..", "../**/*.parquet"]
)
def test_the_files_are_never_read_without_the_log(folder, data):
    with pytest.raises(InputError, match=r"this is a Delta table.*own folder, '[^']*my table'"):
        opened(folder / data)


def test_without_the_extra(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r'pip install "\.\[delta\]"'):
        opened(folder)


def test_a_log_that_only_lists_files_is_replayed(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    for name, rows in {"old": ROWS, "new one": ROWS[:2]}.items():
        pq.write_table(rows, tmp_path / f"{name}.parquet")
    commit(tmp_path, {"add": {"path": "old.parquet"}})
    commit(tmp_path, {"remove": {"path": "old.parquet"}}, {"add": {"path": "new%20one.parquet"}})
    with pytest.warns(distclass.DistclassWarning, match="has no schema"):
        assert content(opened(tmp_path)) == ROWS[:2].to_pylist()
    commit(tmp_path, {"add": {"path": "old.parquet", "deletionVector": {"cardinality": 1}}})
    with pytest.raises(InputError, match="cannot be read"):
        opened(tmp_path)
