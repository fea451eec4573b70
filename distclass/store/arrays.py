"""The one zarr v3 layout that distclass writes: row chunks, LZ4 in Blosc, then CRC-32C.

Every chunk is written, so an absent one is an error and never zeros. Chunks go through numcodecs directly, on the
task's own thread. zarr would pass each through its event loop and thread pool, which costs milliseconds an array and
escapes Dask's thread budget. The tests hold both directions against zarr.
"""

import hashlib
import json
import math
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numcodecs import CRC32C, Blosc, VLenUTF8

from distclass.errors import InputError
from distclass.messages import progress
from distclass.store.cache import cache
from distclass.store.formats import read_json
from distclass.store.location import Location

Sliced = TypeVar("Sliced", bound=Any)  # a list, a range, an array or a table
CHUNK_BYTES = 8 * 2**20
_MOST_CHUNK_ROWS = 2**17
_METADATA = "zarr.json"
ARRAY_FILE = r"(zarr\.json|c(\.\d+)+)"  # a regular expression

# Takes a chunk's number, the rows within it, and where to put them
ChunkReader = Callable[[int, slice | np.ndarray, np.ndarray], None]
TEXT = np.dtypes.StringDType()
LARGEST_CHUNK_BYTES = 2**31 - 64  # Blosc's limit
_NUMERIC = {np.dtype(code).name for code in "?bhilBHILefd"} | {"int64", "uint64"}
_BLOSC = {"cname": "lz4", "clevel": 1, "blocksize": 0}


def default_chunk_rows(row_bytes: int) -> int:
    return int(np.clip(CHUNK_BYTES // max(1, row_bytes), 1, _MOST_CHUNK_ROWS))


def in_chunks(items: Sliced, size: int) -> list[Sliced]:
    """Cut a sequence into slices of exactly this size, but for the last. An empty one gives none."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def in_batches(
    items: Iterable[Any], size_of: Callable[[Any], int], room: int, most: int | None = None
) -> Iterator[list[Any]]:
    """Put items together while they fit the room, `most` at a time. A larger one goes alone."""
    batch: list[Any] = []
    size = 0
    for item in items:
        if batch and (len(batch) == most or size + size_of(item) > room):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += size_of(item)
    if batch:
        yield batch


def digest(values: np.ndarray) -> str:
    """A hash of the type, shape and uncompressed content."""
    if values.dtype.kind in "OTU":
        kind, content = "text", "".join(f"{len(text)}:{text}" for text in values.tolist()).encode()
    else:
        plain = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
        kind, content = plain.dtype.str, plain.reshape(-1).view(np.uint8)  # type: ignore[assignment]
    found = hashlib.sha256(f"{kind}{values.shape}".encode())
    found.update(content)
    return found.hexdigest()


@dataclass(frozen=True)
class StoredArray:
    """A small handle by which any worker reads or writes rows."""

    location: Location
    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_rows: int
    # New each time the array is opened, so a worker's cache never answers for content that was replaced.
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def create(cls, location: Location, shape: tuple[int, ...], dtype: Any, chunk_rows: int) -> "StoredArray":
        """Write the metadata, in place of any that is there. Chunks that are there stay."""
        dtype = TEXT if np.dtype(dtype).kind in "OTU" else np.dtype(dtype).newbyteorder("=")
        shape, chunk_rows = tuple(map(int, shape)), max(1, int(chunk_rows))
        if not fits_a_chunk(shape, dtype, chunk_rows):
            raise InputError(
                f"chunk_rows={chunk_rows} makes chunks of over 2 GB. Lower it, or leave it unset."
            )
        location.make_dir()
        (location / _METADATA).write_bytes(json.dumps(metadata(shape, dtype, chunk_rows)).encode())
        return cls(location, shape, dtype, chunk_rows)

    @classmethod
    def save(cls, location: Location, values: np.ndarray) -> "StoredArray":
        chunk_rows = min(len(values), default_chunk_rows(values.nbytes // max(1, len(values))))
        array = cls.create(location, values.shape, values.dtype, chunk_rows)
        array.write(0, values)
        return array

    @classmethod
    def open(cls, location: Location) -> "StoredArray":
        try:
            return cls(location, *layout(read_json(location / _METADATA)))
        except ValueError as error:
            raise InputError(
                f"{location!r} is damaged: {error}. Restore it from a copy, or make it again."
            ) from None

    @property
    def chunks(self) -> list[range]:
        return in_chunks(range(self.shape[0]), self.chunk_rows)

    def write(self, start: int, values: np.ndarray) -> None:
        """Write whole chunks. Two writers to one chunk would lose rows without an error."""
        stop = start + len(values)
        if start % self.chunk_rows or (stop % self.chunk_rows and stop != self.shape[0]):
            raise ValueError(f"rows {start} to {stop} are not whole chunks of {self.chunk_rows}")
        for first in range(0, len(values), self.chunk_rows) if values.size else ():
            content = encode(np.asarray(values[first : first + self.chunk_rows], self.dtype), self.chunk_rows)
            self._chunk((start + first) // self.chunk_rows).write_bytes(content)

    def read(self, rows: range | np.ndarray | None = None) -> np.ndarray:
        """A range of rows, rows by ascending number, or all."""
        rows = range(self.shape[0]) if rows is None else rows
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        if out.size:
            read_chunk = self._chunk_reader()
            for number, picked, place in self._pieces(rows):
                read_chunk(number, picked, out[place])
        return out

    def read_cached(self, rows: range) -> np.ndarray:
        return cache.get((self.token, rows), lambda: self.read(rows), lambda values: values.nbytes)

    def _pieces(self, rows: range | np.ndarray) -> Iterator[tuple[int, slice | np.ndarray, slice]]:
        """For each chunk touched: its number, the rows wanted from it, and their place among `rows`."""
        done = 0
        while done < len(rows):
            number, first = divmod(int(rows[done]), self.chunk_rows)
            picked: slice | np.ndarray
            if isinstance(rows, range):
                count = min(self.chunk_rows - first, len(rows) - done)
                picked = slice(first, first + count)
            else:
                count = int(np.searchsorted(rows[done:], (number + 1) * self.chunk_rows))
                picked = rows[done : done + count] - number * self.chunk_rows
            yield number, picked, slice(done, done + count)
            done += count

    def _chunk(self, number: int) -> Location:
        return self.location / key(number, len(self.shape))

    def _chunk_reader(self) -> ChunkReader:
        return self._read_chunk

    def _read_chunk(self, number: int, picked: slice | np.ndarray, out: np.ndarray) -> None:
        chunk, shape = self._chunk(number), (self.chunk_rows, *self.shape[1:])
        try:
            if out.shape == shape and isinstance(picked, slice):
                decode(chunk.read_bytes(), shape, self.dtype, out)
            else:
                out[:] = decode(chunk.read_bytes(), shape, self.dtype)[picked]
        except (FileNotFoundError, ValueError) as error:
            reason = "it is missing" if isinstance(error, FileNotFoundError) else error
            raise InputError(
                f"Chunk {chunk.name} of {self.location!r} is damaged: {reason}. "
                "Restore it from a copy, or make it again."
            ) from error


def verify_arrays(arrays: Iterable[StoredArray], description: str | None = None) -> None:
    """Read every chunk, which checks it against its checksum."""
    chunks = [(array, rows) for array in arrays for rows in array.chunks]
    with progress(description, len(chunks)) as advance:
        for array, rows in chunks:
            array.read(rows)
            advance(1)


def create_group(location: Location, attributes: dict[str, Any] | None = None) -> None:
    location.make_dir()
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes or {}}
    (location / _METADATA).write_bytes(json.dumps(group).encode())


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
    compressed = Blosc(shuffle=Blosc.NOSHUFFLE, **_BLOSC).encode(content)
    return bytes(compressed + CRC32C.checksum(compressed).to_bytes(4, "little"))  # its `encode` copies twice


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
