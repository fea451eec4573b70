"""The one zarr v3 layout that distclass writes: row chunks, LZ4 in Blosc, then CRC-32C.

Chunks go through numcodecs directly, on the task's own thread. zarr would pass each through its event loop and thread
pool, which costs milliseconds an array and escapes Dask's thread budget. The tests hold both directions against zarr.
"""

import math
from typing import Any

import numpy as np
from numcodecs import CRC32C, Blosc, VLenUTF8

TEXT = np.dtypes.StringDType()
LARGEST_CHUNK_BYTES = 2**31 - 64  # Blosc's limit
_NUMERIC = {np.dtype(code).name for code in "?bhilBHILefd"} | {"int64", "uint64"}
_BLOSC = {"cname": "lz4", "clevel": 1, "blocksize": 0}


def metadata(shape: tuple[int, ...], dtype: np.dtype, chunk_rows: int) -> dict[str, Any]:
    """The content of an array's zarr.json."""
    text = dtype == TEXT
    to_bytes = (
        {"name": "vlen-utf8", "configuration": {}}
        if text
        else {"name": "bytes", "configuration": {"endian": "little"}}
    )
    blosc = {**_BLOSC, "shuffle": "noshuffle", "typesize": 1 if text else dtype.itemsize}
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": "string" if text else dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": _chunk_shape(shape, chunk_rows)}},
        # Flat, so that writers make no folders.
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": np.zeros(1, dtype).tolist()[0],
        "codecs": [to_bytes, {"name": "blosc", "configuration": blosc}, {"name": "crc32c"}],
        "attributes": {},
    }


def layout(stored: Any) -> tuple[tuple[int, ...], np.dtype, int]:
    """The shape, dtype and chunk rows in a zarr.json. Any layout but ours is a ValueError."""
    try:
        shape, kind = tuple(stored["shape"]), stored["data_type"]
        chunk_rows = stored["chunk_grid"]["configuration"]["chunk_shape"][0]
        sound = all(type(size) is int and size >= 0 for size in (*shape, chunk_rows - 1)) and len(shape) > 0
        if sound and (kind == "string" or kind in _NUMERIC):
            dtype = TEXT if kind == "string" else np.dtype(kind)
            expected = metadata(shape, dtype, chunk_rows)
            same = all(stored[key] == expected[key] for key in ("chunk_grid", "chunk_key_encoding"))
            if (
                same
                and _codec_names(stored) == _codec_names(expected)
                and fits_a_chunk(shape, dtype, chunk_rows)
            ):
                return shape, dtype, chunk_rows
    except (KeyError, TypeError, IndexError):
        pass
    raise ValueError("its zarr.json is missing, or not as distclass wrote it")


def fits_a_chunk(shape: tuple[int, ...], dtype: np.dtype, chunk_rows: int) -> bool:
    return math.prod(_chunk_shape(shape, chunk_rows)) * dtype.itemsize <= LARGEST_CHUNK_BYTES


def key(number: int, dimensions: int) -> str:
    return f"c.{number}" + ".0" * (dimensions - 1)


def encode(rows: np.ndarray, chunk_rows: int) -> bytes:
    """A chunk always has its full size, so the last is padded."""
    if len(rows) < chunk_rows:
        rows = np.concatenate([rows, np.zeros((chunk_rows - len(rows), *rows.shape[1:]), rows.dtype)])
    if rows.dtype == TEXT:
        content = VLenUTF8().encode(rows.astype(object))
    else:
        content = np.ascontiguousarray(rows, rows.dtype.newbyteorder("<"))
    return bytes(CRC32C().encode(Blosc(shuffle=Blosc.NOSHUFFLE, **_BLOSC).encode(content)))


def decode(
    content: bytes, shape: tuple[int, ...], dtype: np.dtype, out: np.ndarray | None = None
) -> np.ndarray:
    """The rows of a chunk of this shape, in `out` if that is given. Damage is a ValueError that says what kind."""
    try:
        compressed = CRC32C().decode(content)
    except (RuntimeError, ValueError):
        raise ValueError("its checksum does not match") from None
    # Blosc trusts its header, which gives the uncompressed size, the block size and the compressed size.
    sizes = np.frombuffer(compressed[4:16], "<u4").tolist() if len(compressed) >= 16 else [0, 0, 0]
    if sizes[2] != len(compressed) or (dtype != TEXT and sizes[0] != math.prod(shape) * dtype.itemsize):
        raise ValueError("it has the wrong size")
    out = np.empty(shape, dtype) if out is None else out
    try:
        if dtype == TEXT:
            out[:] = VLenUTF8().decode(Blosc().decode(compressed), np.empty(shape, object))
        else:
            Blosc().decode(compressed, out)
    except RuntimeError as error:
        raise ValueError(str(error)) from None
    return out if np.little_endian or dtype == TEXT else out.byteswap(inplace=True)


def _chunk_shape(shape: tuple[int, ...], chunk_rows: int) -> list[int]:
    return [chunk_rows, *(max(1, size) for size in shape[1:])]


def _codec_names(stored: Any) -> list[str]:
    return [codec["name"] for codec in stored["codecs"]]
