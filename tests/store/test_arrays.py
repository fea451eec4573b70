import json
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import distclass
from distclass.errors import InputError
from distclass.store.arrays import StoredArray
from distclass.store.cache import Cache
from distclass.store.columns import StoredColumn
from distclass.store.location import Location
from tests.samples import flip_a_bit


@pytest.fixture
def zeros(tmp_path):
    array = StoredArray.create(Location.of(tmp_path / "X"), (30, 4), np.float32, 10)
    array.write(0, np.zeros((30, 4)))
    return StoredArray.open(array.location)


def test_true_zeros_are_read_and_a_deleted_chunk_is_an_error(zeros, tmp_path):
    assert zeros.read().tolist() == [[0] * 4] * 30
    (tmp_path / "X" / "c.1.0").unlink()
    with pytest.raises(InputError, match=r"Chunk c\.1\.0 .* is missing"):
        zeros.read()


def test_every_flipped_byte_is_an_error_that_names_the_chunk(zeros, tmp_path):
    chunk = tmp_path / "X" / "c.2.0"
    for at in range(chunk.stat().st_size):
        flip_a_bit(chunk, at)
        with pytest.raises(InputError, match=r"Chunk c\.2\.0 .* checksum"):
            zeros.read(range(25, 26))
        flip_a_bit(chunk, at)


def test_a_write_that_shares_a_chunk_is_refused(zeros):
    with pytest.raises(ValueError, match="not whole chunks"):
        zeros.write(0, np.ones((15, 4)))


@settings(max_examples=10, deadline=None)
@given(st.sets(st.integers(1, 40), max_size=5), st.none() | st.integers(3, 50))
def test_batches_that_do_not_divide_the_chunk_lose_nothing(tmp_path_factory, cuts, chunk_rows):
    folder, X = tmp_path_factory.mktemp("store"), np.arange(41 * 3).reshape(41, 3) / 2
    (folder / "parts").mkdir()
    for number, batch in enumerate(np.split(X, sorted(cuts))):
        pd.DataFrame(batch, columns=list("abc")).to_parquet(folder / f"parts/{number}.parquet")
    distclass.ingest(
        folder / "parts", folder / "store", settings={"chunk_rows": chunk_rows} if chunk_rows else {}
    )
    np.testing.assert_array_equal(da.from_zarr(folder / "store/X").compute(scheduler="sync"), X, strict=True)


@pytest.mark.parametrize(
    "values",
    [
        ["007", "x" * 5000, "Ünï/患者", "", None, "None"],
        [1, None, 0, 2**62],
        [True, None, False],
        [0.5, None],
    ],
)
def test_columns_round_trip_without_a_warning(tmp_path, values):
    with warnings.catch_warnings(action="error"):
        StoredColumn.write(Location.of(tmp_path), "id", pa.array(values))
        assert (
            StoredColumn.open(Location.of(tmp_path), "id", has_missing=True).read().equals(pa.array(values))
        )


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float16", "float32", "float64", "T"])
def test_zarr_reads_what_we_write_and_we_read_what_zarr_writes(tmp_path, dtype):
    values = (np.arange(1, 24) % 5).astype(dtype).reshape((23,) if dtype == "T" else (23, 1))
    array = StoredArray.create(Location.of(tmp_path), values.shape, values.dtype, 10)
    array.write(0, values)
    with warnings.catch_warnings(action="error"):
        oracle = zarr.open_array(tmp_path, mode="r+")
        np.testing.assert_array_equal(oracle[:], values, strict=True)
        oracle[:] = values[::-1]
        oracle.attrs["rewritten"] = True
    np.testing.assert_array_equal(StoredArray.open(array.location).read(), values[::-1], strict=True)


@pytest.mark.parametrize(
    "change",
    [
        {"data_type": "object"},
        {"shape": [-1, 4]},
        {"shape": [30, 2**40]},
        {"codecs": [{"name": "numcodecs.pickle"}]},
    ],
)
def test_another_layout_is_refused(zeros, tmp_path, change):
    path = tmp_path / "X" / "zarr.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match="not as distclass wrote it"):
        StoredArray.open(zeros.location)


def test_the_cache_stays_within_its_limit_and_drops_the_least_recently_used():
    cache, loads = Cache(limit=10), []
    for key in "abacab":
        assert cache.get(key, lambda key=key: loads.append(key) or key * 4, len) == key * 4
        assert cache.size <= 10
    assert loads == list("abcb")
