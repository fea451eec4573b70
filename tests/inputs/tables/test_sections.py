"""What the workers read of a table's parts is what the client reads of the whole."""

import threading
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import distclass
from distclass import InputError
from distclass.compute.workspace import Workspace
from distclass.inputs.reader import Reader
from distclass.inputs.tables.features import Selection
from distclass.store.feature_store import open_store
from distclass.store.location import Location
from tests.samples import cases, read

pytestmark = [
    pytest.mark.usefixtures("at_scale"),
    pytest.mark.filterwarnings("ignore::distclass.DistclassWarning"),
]


def content(store):
    dataset = open_store(Location.of(store))
    np.testing.assert_array_equal(zarr.open_group(store, mode="r")["X"][:], dataset.X.read())
    columns = {name: dataset.column(name).to_pylist() for name in dataset.columns}
    return dataset.schema, dataset.X.read().tobytes(), columns


def write_parts(frame, folder, ending, sizes=(25, 0, 40, 25)):
    folder.mkdir()
    for number, stop in enumerate(np.cumsum(sizes)):
        part, file = frame[stop - sizes[number] : stop], folder / f"part-{number}.{ending}"
        if ending == "csv":
            part.to_csv(file, index=False)
        elif ending == "feather":
            part.reset_index(drop=True).to_feather(file, chunksize=6)
        else:
            part.to_parquet(file, index=False, row_group_size=6)
    return folder


@pytest.fixture
def table():
    """A category, a label and a group that is no number come only in the last rows. The ids do not ascend."""
    frame = cases().assign(
        id=lambda f: "c" + f["id"].to_numpy()[::-1], group=[str(n // 3) for n in range(90)]
    )
    frame.loc[88, ["shape", "label", "group"]] = ["spiky", "d", "x9"]
    frame.loc[3, ["label", "group"]] = None
    return frame


@pytest.mark.parametrize("ending", ["parquet", "feather", "csv"])
@pytest.mark.parametrize("where", [[], ["size>-1", "shape!=oval"], ["size>99"]])
def test_ingest_gives_the_store_of_the_whole_table(table, ending, where, tmp_path, client):
    options = {"where": where, "client": client, "settings": {"chunk_rows": 16}}
    assert bool(distclass.ingest(table, tmp_path / "whole", **options)["rows"]) == (where != ["size>99"])
    distclass.ingest(write_parts(table, tmp_path / "data", ending), tmp_path / "parts", **options)
    assert content(tmp_path / "parts") == content(tmp_path / "whole")


@pytest.mark.parametrize("chunk_rows", [None, 7])
def test_predict_reads_in_tasks_and_copies_nothing(
    table, cases_model, chunk_rows, tmp_path, client, monkeypatch
):
    options = {
        "client": client,
        "memberships": True,
        "settings": {"chunk_rows": chunk_rows} if chunk_rows else {},
    }
    expected = distclass.predict(cases_model, table, tmp_path / "whole", **options)
    threads, encode = set(), Selection.encode
    monkeypatch.setattr(
        Selection, "encode", lambda *given: threads.add(threading.current_thread()) or encode(*given)
    )
    monkeypatch.setattr(Workspace, "scratch", None)
    found = distclass.predict(
        cases_model, write_parts(table, tmp_path / "data", "parquet"), tmp_path / "out", **options
    )
    assert threads and threading.main_thread() not in threads
    assert {**found, "predictions": ""} == {**expected, "predictions": ""}
    pd.testing.assert_frame_equal(read(tmp_path / "out"), read(tmp_path / "whole"), atol=1e-6)


def test_blocks_of_one_row_group_are_scored_in_the_task_that_reads_it(
    table, cases_model, tmp_path, client, monkeypatch
):
    options = {"client": client, "settings": {"chunk_rows": 10}}
    distclass.predict(cases_model, table, tmp_path / "whole", **options)
    table.to_parquet(tmp_path / "one.parquet", index=False)
    monkeypatch.setattr("distclass.inputs.tables.sections._SECONDS_A_CELL", {False: 1.0})
    monkeypatch.setattr(Reader, "fetch", None)
    distclass.predict(cases_model, tmp_path / "one.parquet", tmp_path / "out", **options)
    assert len(list((tmp_path / "out").glob("*.parquet"))) == 9
    pd.testing.assert_frame_equal(read(tmp_path / "out"), read(tmp_path / "whole"), atol=1e-6)


@pytest.mark.parametrize(("seconds", "tasks"), [(1e-6, 4), (1e-3, 40)])
def test_a_row_group_is_read_once_unless_scoring_it_takes_far_longer(seconds, tasks):
    unused = dict.fromkeys(["name", "schema", "empty", "labels", "places", "read"])
    reader = Reader(**unused, edges=np.arange(5) * 10**6, seconds_per_row=3e-7)
    assert len(list(reader.runs(reader.blocks(10**5), seconds, threads=2))) == tasks


@pytest.mark.parametrize("ids", [np.arange(90), np.arange(90)[::-1]])
def test_a_repeated_id_stops_ingest_but_not_predict(table, ids, cases_model, tmp_path, client):
    table["id"] = ids
    table.loc[[65, 80], "id"] = ids[[24, 30]]
    data = write_parts(table, tmp_path / "data", "parquet")
    with pytest.raises(InputError, match=f"the id '{ids[24]}' is in rows 25 and 66"):
        distclass.ingest(data, tmp_path / "store", client=client)
    for number, source in enumerate([data, table]):
        distclass.predict(cases_model, source, tmp_path / f"{number}", client=client)
        assert list(read(tmp_path / f"{number}")["id"]) == list(table["id"])


def test_a_row_without_an_id_is_named(table, cases_model, tmp_path, client):
    table.loc[70, "id"] = None
    with pytest.raises(InputError, match="row 71 has no id"):
        distclass.predict(
            cases_model, write_parts(table, tmp_path / "data", "csv"), tmp_path / "out", client=client
        )


@pytest.mark.parametrize(("second", "ids"), [([7, 5], [4, 9, 7, 5]), ([7, 4], [0, 1, 2, 3])])
def test_row_names_are_ids_only_if_no_part_repeats_one(second, ids, tmp_path, client):
    (tmp_path / "data").mkdir()
    for number, index in enumerate([[4, 9], second]):
        pd.DataFrame({"a": [0.5, 1.5]}, index).to_parquet(tmp_path / f"data/{number}.parquet", index=True)
    distclass.ingest(tmp_path / "data", tmp_path / "store", client=client)
    assert content(tmp_path / "store")[2]["id"] == ids


def test_parts_that_disagree_on_types_get_one(tmp_path, client):
    (tmp_path / "data").mkdir()
    parts = [
        {"id": [1, 2], "label": pa.array([0, 1], pa.int8()), "group": pa.nulls(2), "a": [1, 2]},
        {"id": ["x", "y"], "label": [1.0, None], "group": [3.0, 4.0], "a": [0.5, 1.5]},
    ]
    for number, part in enumerate(parts):
        pq.write_table(pa.table(part), tmp_path / f"data/{number}.parquet")
    distclass.ingest(tmp_path / "data", tmp_path / "store", client=client)
    expected = {"id": ["1", "2", "x", "y"], "label": [0, 1, 1, None], "group": [None, None, 3, 4]}
    assert content(tmp_path / "store")[2] == expected


@pytest.mark.slow
def test_a_table_that_only_the_client_sees_is_read_by_it(table, cases_model, two_workers, tmp_path):
    table.to_parquet(url := f"memory://{uuid.uuid4().hex}.parquet", index=False)
    distclass.predict(cases_model, url, tmp_path / "out", client=two_workers)
    assert list(read(tmp_path / "out")["id"]) == list(table["id"])


@pytest.mark.parametrize(
    ("ending", "role", "values"),
    [
        ("parquet", "id", [Decimal("0.50"), Decimal("1.00"), Decimal("2.00"), Decimal("3.00")]),
        ("parquet", "group", np.float32([0.1, 0.1, 2, 2])),
        ("csv", "group", ["null", "null", "1", "2"]),
        ("csv", "group", ["null", "null", "a", "2"]),
    ],
)
def test_a_role_is_spelled_as_when_its_column_comes_whole(ending, role, values, tmp_path, client):
    frame = pd.DataFrame({"a": [0.5, 1.5, 2.5, 0.7], role: values})
    frame.to_csv(tmp_path / "whole.csv", index=False)
    distclass.ingest(tmp_path / "whole.csv" if ending == "csv" else frame, tmp_path / "whole")
    distclass.ingest(write_parts(frame, tmp_path / "data", ending, (2, 2)), tmp_path / "parts", client=client)
    assert content(tmp_path / "parts") == content(tmp_path / "whole")


def test_a_column_that_comes_after_the_first_rows_is_named(tmp_path, client):
    (tmp_path / "data").mkdir()
    pd.DataFrame({"a": np.arange(10_500) / 7}).to_parquet(tmp_path / "data/0.parquet")
    pd.DataFrame({"a": [0.5], "extra": [1]}).to_parquet(tmp_path / "data/1.parquet")
    assert "lacks 'extra'" in str(
        distclass.ingest(tmp_path / "data", tmp_path / "store", client=client)["warnings"]
    )


def test_the_client_of_predict_decodes_no_row(table, cases_model, tmp_path, client, monkeypatch):
    data, threads, read_groups = (
        write_parts(table, tmp_path / "data", "parquet"),
        set(),
        pq.ParquetFile.iter_batches,
    )

    def watched(*arguments, **options):
        threads.add(threading.current_thread())
        return read_groups(*arguments, **options)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", watched)
    assert (
        distclass.predict(cases_model, data, tmp_path / "out", where=["label=d"], client=client)["rows"] == 1
    )
    assert threads and threading.main_thread() not in threads
