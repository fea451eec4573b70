import json
import sys
from datetime import UTC, date, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.inputs.tables.reading import ANY_WARNING, predict, read, refused, train

pytestmark = ANY_WARNING

ROWS = pa.table(
    {
        "id": [10, 11, 12, 13],
        "x": [0.5, 1.5, 2.5, 3.5],
        "day": [date(2026, 1, 30), date(2026, 1, 31)] * 2,
        "site": ["007", "a b/50%", None, "é=%20"],
    }
)
TABLE = Path("my table")
VECTOR = {
    "storageType": "u",
    "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^",
    "offset": 4,
    "sizeInBytes": 40,
    "cardinality": 1,
}


def by_id(data=TABLE, **options):
    """The order of a table's files is not defined."""
    return pa.table(dict(read(data, **options))).sort_by("id").to_pydict()


def commit(*actions):
    """Add to the log what only Spark would write."""
    log = TABLE / "_delta_log"
    (log / f"{len(list(log.glob('*.json'))):020d}.json").write_text("\n".join(map(json.dumps, actions)))


def logged(kind):
    lines = (TABLE / "_delta_log" / f"{0:020d}.json").read_text().splitlines()
    return next(action[kind] for action in map(json.loads, lines) if kind in action)


def switch_on(feature):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    commit({"protocol": {**versions, "readerFeatures": [feature], "writerFeatures": [feature]}})


@pytest.fixture
def _partitioned():
    write_deltalake(TABLE, ROWS, partition_by=["day", "site"])


partitioned = pytest.mark.usefixtures("_partitioned")


@partitioned
def test_only_the_live_files_are_read():
    assert by_id(keep="day,site") == ROWS.to_pydict()
    DeltaTable(TABLE).delete("id = 12")
    DeltaTable(TABLE).create_checkpoint()
    DeltaTable(TABLE).update({"x": "x + 10"}, predicate="id = 10")
    later = ROWS[:1].set_column(0, "id", [[14]]).append_column("added", [[7]])
    write_deltalake(TABLE, later, mode="append", schema_mode="merge")
    assert by_id() == {"id": [10, 11, 13, 14], "x": [10.5, 1.5, 3.5, 0.5], "added": [None, None, None, 7]}


@partitioned
def test_where_compares_partitions_in_their_types():
    assert read(TABLE, where=["day<2026-01-31", "site=007"]).ids == [10]
    with refused("--where", "site=7"):
        read(TABLE, where="site=7")


@pytest.mark.parametrize("year", [2026, (9999)])
def test_the_timestamps_of_spark_are_in_utc(year):
    moments = [datetime(2026, 1, 1, 9, tzinfo=UTC), datetime(year, 1, 1, 11, tzinfo=UTC)]
    write_deltalake(TABLE, table := pa.table({"x": [0.5, 1.5], "at": moments}))
    (file,) = TABLE.glob("*.parquet")
    pq.write_table(table, file, use_deprecated_int96_timestamps=True, store_schema=False)
    commit({"add": logged("add") | {"size": file.stat().st_size}})
    assert read(TABLE, where="at>2026-01-01T11:00+01:00", keep="at") == table[1:].to_pydict()


@partitioned
def test_a_table_without_rows():
    model = train(ROWS.select(["x"]), y=list("abab"))
    DeltaTable(TABLE).delete()
    assert predict(model, TABLE)["id"] == []


def test_lists_and_a_label_that_is_the_partition():
    write_deltalake(
        TABLE,
        pa.table({"id": [1, 2], "v": [[0.5, 1.5], [2.5, 3.5]], "label": ["a", "b"]}),
        partition_by="label",
    )
    assert by_id() == {"id": [1, 2], "v[0]": [0.5, 2.5], "v[1]": [1.5, 3.5], "label": ["a", "b"]}


@pytest.mark.parametrize("rewritten", [False, True])
def test_deletion_vectors_that_no_live_file_has_do_no_harm(rewritten):
    write_deltalake(TABLE, ROWS.select(["id", "x"]))
    switch_on("deletionVectors")
    if rewritten:
        plain = logged("add")
        gone = {"path": plain["path"], "dataChange": True, "deletionTimestamp": 1}
        commit({"remove": gone}, {"add": plain | {"deletionVector": VECTOR}})
        commit({"remove": gone | {"deletionVector": VECTOR}}, {"add": plain})
    assert by_id() == ROWS.select(["id", "x"]).to_pydict()


@partitioned
def test_a_live_file_with_a_deletion_vector_is_refused():
    switch_on("deletionVectors")
    plain = logged("add")
    commit(
        {"remove": {"path": plain["path"], "dataChange": True}}, {"add": plain | {"deletionVector": VECTOR}}
    )
    with refused("(?i)deletion ?vector"):
        read(TABLE)


@partitioned
def test_an_unknown_feature_is_refused():
    switch_on("future")
    with refused("future"):
        read(TABLE)


@partitioned
def test_column_mapping_is_refused():
    schema = json.loads(logged("metaData")["schemaString"])
    for at, column in enumerate(schema["fields"], start=1):
        column["metadata"] = {
            "delta.columnMapping.id": at,
            "delta.columnMapping.physicalName": column["name"],
        }
    mapped = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "4"}
    metadata = logged("metaData") | {"schemaString": json.dumps(schema), "configuration": mapped}
    commit({"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}}, {"metaData": metadata})
    with refused("(?i)column ?mapping"):
        read(TABLE)


def test_where_after_a_float_was_widened():
    write_deltalake(TABLE, pa.table({"id": [1, 2], "x": pa.array([0.1, 0.5], pa.float32())}))
    metadata = logged("metaData")
    commit({"metaData": metadata | {"schemaString": metadata["schemaString"].replace("float", "double")}})
    write_deltalake(TABLE, pa.table({"id": [3], "x": [0.1]}), mode="append")
    assert by_id()["x"] == [0.10000000149011612, 0.5, 0.1]
    assert (by_id(where="x>0.1")["id"], by_id(where="x=0.1")["id"]) == ([1, 2], [3])


@partitioned
def test_a_missing_file_and_a_damaged_log_are_named():
    next(TABLE.glob("day=*/site=007/*.parquet")).unlink()
    with refused("site=007/part"):
        read(TABLE)
    next(TABLE.glob("_delta_log/*.json")).write_text("{")
    with refused("my table", "Delta"):
        read(TABLE)


@pytest.mark.parametrize(
    "data", ["day=2026-01-30", "**/*.parquet", "day=*/site=007", "..", "../**/*.parquet"]
)
def test_the_files_are_never_read_without_the_log(data):
    write_deltalake("lake" / TABLE, ROWS, partition_by=["day", "site"])
    with refused("Delta", "my table"):
        read("lake" / TABLE / data)


@partitioned
def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with refused(r"\[delta\]"):
        read(TABLE)
