"""zarr arrays, chunked by rows: ours have every chunk and a checksum on each; other people's are read as they are."""

import hashlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import FsspecStore, WrapperStore

from distclass.errors import InputError
from distclass.storage.cache import cache
from distclass.storage.location import Location

CHUNK_BYTES = 8 * 2**20
_MOST_CHUNK_ROWS = 2**17
_TEXT = np.dtypes.StringDType()


class _EveryChunkStore(WrapperStore):
    """zarr reads an absent chunk as zeros. We write every chunk, so an absent one has been lost."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await super().get(key, prototype, byte_range)
        if value is None and key.startswith("c."):
            raise InputError("it is missing")
        return value


def zarr_store(location: Location, read_only: bool = True) -> FsspecStore:
    return FsspecStore(AsyncFileSystemWrapper(location.fs, asynchronous=True), read_only, location.path)


def default_chunk_rows(row_bytes: int) -> int:
    return int(np.clip(CHUNK_BYTES // max(1, row_bytes), 1, _MOST_CHUNK_ROWS))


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
    ours: bool = True
    # New each time the array is opened, so a worker's cache never answers for content that was replaced.
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def create(cls, location: Location, shape: tuple[int, ...], dtype: Any, chunk_rows: int) -> "StoredArray":
        """Write the metadata, in place of any that is there. Chunks that are there stay."""
        text = np.dtype(dtype).kind in "OTU"
        dtype = _TEXT if text else np.dtype(dtype).newbyteorder("=")
        location.make_dir()
        (location / "zarr.json").remove()
        zarr.create_array(
            zarr_store(location, read_only=False),
            shape=shape,
            dtype=str if text else dtype,
            chunks=(max(1, chunk_rows), *(max(1, size) for size in shape[1:])),
            compressors=[BloscCodec(cname="lz4", clevel=1, shuffle="noshuffle"), Crc32cCodec()],
            chunk_key_encoding={"name": "default", "separator": "."},  # flat, so that writers make no folders
        )
        return cls(location, shape, dtype, max(1, chunk_rows))

    @classmethod
    def save(cls, location: Location, values: np.ndarray) -> "StoredArray":
        chunk_rows = min(len(values), default_chunk_rows(values.nbytes // max(1, len(values))))
        array = cls.create(location, values.shape, values.dtype, chunk_rows)
        array.write(0, values)
        return array

    @classmethod
    def open(cls, location: Location, ours: bool = True) -> "StoredArray":
        try:
            array = _open(location, ours)
        except (ValueError, KeyError, TypeError, AttributeError, FileNotFoundError) as error:
            raise InputError(f"{location!r} is missing, damaged or not a zarr array: {error}") from error
        if not array.shape:
            raise InputError(f"{location!r} holds a single value, not rows.")
        return cls(
            location,
            tuple(array.shape),
            array.dtype.newbyteorder("=") if array.dtype.kind in "iuf" else array.dtype,
            array.chunks[0],
            ours,
        )

    @property
    def chunks(self) -> list[range]:
        rows = self.shape[0]
        return [range(start, min(rows, start + self.chunk_rows)) for start in range(0, rows, self.chunk_rows)]

    def write(self, start: int, values: np.ndarray) -> None:
        """Write whole chunks. Two writers to one chunk would lose rows without an error."""
        stop = start + len(values)
        if start % self.chunk_rows or (stop % self.chunk_rows and stop != self.shape[0]):
            raise ValueError(f"rows {start} to {stop} are not whole chunks of {self.chunk_rows}")
        if values.size:
            array = zarr.open_array(zarr_store(self.location, read_only=False), mode="r+", zarr_format=3)
            array.with_config({"write_empty_chunks": True})[start:stop] = np.asarray(values, self.dtype)

    def read(self, rows: range | np.ndarray | None = None) -> np.ndarray:
        """A range of rows, rows by ascending number, or all."""
        rows = range(self.shape[0]) if rows is None else rows
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        if out.size:
            array = _open(self.location, self.ours)
            for place, chunk, picked in self._pieces(rows):
                out[place] = self._read_chunk(array, chunk)[picked]
        return out

    def read_cached(self, rows: range) -> np.ndarray:
        return cache.get((self.token, rows), lambda: self.read(rows), lambda values: values.nbytes)

    def _pieces(self, rows: range | np.ndarray) -> Iterator[tuple[slice, slice, slice | np.ndarray]]:
        """For each chunk touched: where its rows go, the span to read, and the rows within that span."""
        done = 0
        while done < len(rows):
            first = int(rows[done])
            end = (first // self.chunk_rows + 1) * self.chunk_rows
            if isinstance(rows, range):
                count, picked = min(end, rows.stop) - first, slice(None)
            else:
                count = int(np.searchsorted(rows[done:], end))
                picked = rows[done : done + count] - first
            yield slice(done, done + count), slice(first, int(rows[done + count - 1]) + 1), picked
            done += count

    def _read_chunk(self, array: Any, span: slice) -> np.ndarray:
        try:
            return np.asarray(array[span])
        except (ValueError, RuntimeError) as error:
            number = span.start // self.chunk_rows
            name = ".".join(["c", str(number), *"0" * (len(self.shape) - 1)]) if self.ours else number
            reason = "its checksum does not match" if "checksum" in str(error) else error
            raise InputError(
                f"Chunk {name} of {self.location!r} is damaged: {reason}. Restore it from a copy, or make it again."
            ) from error


def _open(location: Location, ours: bool) -> Any:
    if ours:
        return zarr.open_array(_EveryChunkStore(zarr_store(location)), mode="r", zarr_format=3)
    # An array's own metadata is read, never its group's consolidated copy, which goes stale after an append.
    return zarr.open_array(zarr_store(location), mode="r")


def create_group(location: Location, attributes: dict[str, Any] | None = None) -> None:
    location.make_dir()
    zarr.create_group(zarr_store(location, read_only=False), attributes=attributes)
