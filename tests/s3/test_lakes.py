"""What reading a lake costs in requests and bytes, as counted in front of the server."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyarrow import csv, feather

import distclass
from tests.s3.proxy import _Handler

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).random((20, 80_000))
TABLE = pa.table({f"c{at}": column for at, column in enumerate(X)})
COLUMN_BYTES = X[0].nbytes


def content(table, format):
    buffer = io.BytesIO()
    if format == "zstd":
        csv.write_csv(table, buffer)
        return pa.compress(buffer.getvalue(), "zstd", asbytes=True)
    if format == "parquet":
        pq.write_table(table, buffer, row_group_size=20_000, use_dictionary=False, data_page_size=1 << 14)
    else:
        feather.write_feather(table, buffer, chunksize=20_000)
    return buffer.getvalue()


@pytest.fixture
def read(client, tmp_path):
    def read(data, **options):
        distclass.ingest(str(data), tmp_path / "store", overwrite=True, client=client, **options)
        return distclass.read(tmp_path / "store")

    return read


@pytest.fixture
def served(proxy, monkeypatch):
    """The size of each answer."""
    sizes, answer = [], _Handler.answer

    def counted(handler, status, body, *rest):
        sizes.append(len(body))
        answer(handler, status, body, *rest)

    monkeypatch.setattr(_Handler, "answer", counted)
    return sizes


@pytest.mark.parametrize("format", ["parquet", "feather"])
@pytest.mark.parametrize("columns", [2, 20])
def test_only_the_models_columns_are_fetched(s3, served, client, tmp_path, format, columns):
    (s3 / "table").write_bytes(content(TABLE, format))
    distclass.train(TABLE.select(range(columns))[:99], tmp_path / "model", y=X[0, :99] > 0.5, members="nb")
    assert (
        distclass.predict(tmp_path / "model", str(s3 / "table"), tmp_path / "out", client=client)["rows"]
        == 80_000
    )
    assert columns * COLUMN_BYTES <= sum(served) < columns * COLUMN_BYTES * 1.3 + 1_000_000
    assert len(served) <= 80


@pytest.mark.parametrize("format", ["parquet", "feather", "zstd"])
def test_a_throttled_read_is_never_called_damage(s3, proxy, read, format):
    (s3 / "table").write_bytes(content(TABLE.select(["c0", "c1"])[:9000], format))
    read(s3 / "table")
    reads = sum(request.startswith("GET") and request.endswith("/table") for request in proxy.requests)
    assert reads
    for sound in range(reads):
        proxy.heal()
        proxy.fail("GET .*/table$", None, times=sound)
        proxy.fail("GET .*/table$")
        with pytest.raises(distclass.DistclassError, match="/table") as caught:
            read(s3 / "table")
        assert not isinstance(caught.value, distclass.InputError)


@pytest.mark.parametrize("pattern", ["", "/day=*/0*"])
def test_partitions_that_cannot_match_cost_no_request(s3, proxy, read, pattern):
    part = content(TABLE[:1], "parquet")
    s3.fs.pipe({f"{s3.path}/day={day}/000000_0": part for day in range(100)})
    s3.fs.pipe({f"{s3.path}/day=0_$folder$": b"", f"{s3.path}/_SUCCESS": b""})
    s3.fs.call_s3("put_object", Bucket="tests", Key=f"{s3.name}/day=7/")
    assert list(read(f"{s3}{pattern}", where="day>=98", keep="day", drop="day")["day"]) == [98, 99]
    assert len(proxy.requests) < 100 and not any("day=0/" in request for request in proxy.requests)


def test_a_delta_table(s3, read, tmp_path):
    write_deltalake(
        tmp_path / "t", pa.table({"x": [0.5, 1.5, 2.5], "site": ["a b", "c", "d"]}), partition_by="site"
    )
    DeltaTable(tmp_path / "t").create_checkpoint()
    DeltaTable(tmp_path / "t").delete("x = 1.5")
    for path in (tmp_path / "t").rglob("*.*"):
        (s3 / str(path.relative_to(tmp_path / "t"))).write_bytes(path.read_bytes())
    assert sorted(read(s3, drop="site")["x"]) == [0.5, 2.5]
    assert list(read(s3, drop="site", where="site!=d")["x"]) == [0.5]
