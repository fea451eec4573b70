"""Ids, groups and labels keep their values in every type that Arrow has for them."""

import uuid
from decimal import Decimal

import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distclass
from tests.inputs.archives.pictures import stored
from tests.samples import cases
from tests.samples import read as predictions

UUIDS = [uuid.UUID("12345678-9abc-4ef0-9234-56789abcdef0"), uuid.UUID(int=1)]
BYTES, LONG = [each.bytes for each in UUIDS], 123456789012345678


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pa.array([LONG, LONG + 1], pa.decimal128(38)), [LONG, LONG + 1]),
        (pa.array([LONG, LONG + 1], pa.decimal128(38, 10)), [LONG, LONG + 1]),
        (pa.array([10**30, 10**30 + 1], pa.decimal256(50, 2)), [str(10**30), str(10**30 + 1)]),
        (pa.array([Decimal(f"{LONG}.50"), 100], pa.decimal128(38, 2)), [f"{LONG}.5", "100"]),
        (pa.array([2**64 - 1, 2], pa.uint64()), [str(2**64 - 1), "2"]),
        (pa.array(BYTES, pa.uuid()), list(map(str, UUIDS))),
        (pa.array(BYTES, pa.binary(16)), list(map(str, UUIDS))),
        (pa.array(BYTES, pa.binary()), list(map(str, UUIDS))),
        (pa.array([b"sixteen letters!", b"few"]), ["sixteen letters!", "few"]),
        (pa.array([Decimal("1.5"), 0], pa.decimal128(38, 18)), ["1.5", "0"]),
    ],
    ids=lambda each: str(getattr(each, "type", "")),
)
def test_an_id_keeps_every_digit(values, expected, read, tmp_path):
    table = pa.table({"id": values, "group": values, "a": [0.5, 1.5]})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=1)
    distclass.ingest(tmp_path / "t.parquet", tmp_path / "store")
    assert [(id, row["group"]) for id, row in stored(tmp_path / "store").items()] == [
        (each, each) for each in expected
    ]
    assert read(table).content[1::2] == (expected, expected)


@pytest.mark.parametrize("ids", [UUIDS, [Decimal(LONG), Decimal(10**25)], [10**25, 10**25 + 1]])
def test_pythons_own_ids(read, ids):
    assert read(pd.DataFrame({"id": ids, "a": [0.5, 1.5]})).ids == list(map(str, ids))


@pytest.mark.parametrize("options", [{}, {"where": "shape!=oval"}, {"group": "shape"}, {"keep": "shape"}])
def test_the_views_and_dictionaries_of_polars_are_read_as_their_parquet_is(read, tmp_path, options):
    frame = polars.from_pandas(cases()).cast({"shape": polars.Categorical, "label": polars.Enum(list("abc"))})
    frame.write_ipc(tmp_path / "t.arrow", compat_level=polars.CompatLevel.newest())
    frame.write_parquet(tmp_path / "t.parquet")
    expected = read(tmp_path / "t.parquet", **options).content
    assert read(tmp_path / "t.arrow", **options).content == read(frame, **options).content == expected


def test_runs_are_read_as_their_values(read):
    table = pa.table({"a": [0.5, 0.5, 1.5], "label": ["x", "x", "y"]})
    runs = pa.table({name: pa.compute.run_end_encode(table[name]) for name in table.column_names})
    assert read(runs).content == read(table).content


def test_true_is_true_however_it_is_spelled(client, tmp_path):
    table = cases().assign(label=lambda each: each["label"] == "a", smoker=lambda each: each["size"] > 0)
    spelled = table.astype({"label": str, "smoker": str})
    spelled.assign(**{name: spelled[name].str.upper() for name in ("label", "smoker")}).to_csv(
        tmp_path / "r.csv", index=False
    )
    distclass.train(tmp_path / "r.csv", tmp_path / "model", members="nb", categorical="smoker", client=client)
    distclass.ingest(spelled, tmp_path / "store", categorical="smoker")
    for data in (tmp_path / "store", table, table.astype({"label": int})):
        with pytest.warns(distclass.DistclassWarning) as caught:
            distclass.predict(tmp_path / "model", data, tmp_path / "out", overwrite=True, client=client)
        assert not [each for each in caught if "trained on" not in str(each.message)]
        assert list(predictions(tmp_path / "out")["truth"]) == list(spelled["label"].str.upper())


def test_groups_from_the_ids_of_a_table_or_a_store(client, tmp_path):
    table = cases().assign(id=[f"P{row // 3}_{row}" for row in range(90)])
    distclass.ingest(table, tmp_path / "store")
    for data in (table, tmp_path / "store"):
        how = {"overwrite": True, "client": client}
        distclass.train(data, tmp_path / "model", group_pattern=r"^P\d+", members="nb", **how)
        distclass.predict(tmp_path / "model", table.drop(columns="label"), tmp_path / "out", **how)
        assert list(predictions(tmp_path / "out")["group"]) == [f"P{row // 3}" for row in range(90)]
        with pytest.raises(distclass.InputError, match="--group-pattern 'Q' matches nothing"):
            distclass.ingest(data, tmp_path / "copy", group_pattern="Q", client=client)


def test_a_model_warns_where_the_percent_sign_comes_or_goes(client, tmp_path):
    plain = cases().drop(columns="label")
    signed = plain.assign(size=plain["size"].astype(str) + "%")
    distclass.train(signed, tmp_path / "model", y=cases()["label"], members="nb", client=client)
    assert distclass.predict(tmp_path / "model", signed, tmp_path / "same", client=client)["warnings"] == []
    with pytest.warns(distclass.DistclassWarning, match="'size' has percent signs in only one"):
        distclass.predict(tmp_path / "model", plain, tmp_path / "other", max_unfamiliar=False, client=client)
