"""A cache as a folder of segments: Parquet files that never change, each named after its own checksum.

Every segment has the columns `id`, `source_version` and `error`. A row answers for its id and version.
"""

import hashlib
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from distclass.errors import DistclassError
from distclass.inputs.listing import row_keys
from distclass.messages import warn
from distclass.nightly.output import RUN_ID
from distclass.store import publish
from distclass.store.formats import Format, footer_of
from distclass.store.location import Location

FORMAT = Format("cache segment", 1)
KEY_COLUMNS = ["id", "source_version", "error"]
STEM = rf"{RUN_ID.pattern}-[0-9a-f]{{8}}"
SEGMENT = re.compile(rf"{STEM}-[0-9a-f]{{16}}\.parquet")
LEAST_USED_SHARE = 0.75  # cache entries with fewer live rows than this are rewritten


class DamagedSegment(DistclassError):
    """A segment is gone or not as it was written. Its rows can be computed again."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.location = location

    def __str__(self) -> str:
        return f"The cache entry {self.location!r} is missing or damaged."


@dataclass(frozen=True)
class Places:
    """Where each of some rows is cached."""

    names: list[str]  # of all segments, also those that hold none of the rows
    sizes: np.ndarray
    segment: np.ndarray  # for each row: its place in `names`, or -1
    row: np.ndarray

    @property
    def missing(self) -> np.ndarray:
        return np.flatnonzero(self.segment < 0)

    @property
    def used(self) -> np.ndarray:
        """For each segment, how many of the rows it holds."""
        return np.bincount(self.segment[self.segment >= 0], minlength=len(self.names))

    def by_segment(self, span: slice = slice(None)) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """For each segment in use: its name, its rows in ascending order, and their positions within `span`."""
        segment, row = self.segment[span], self.row[span]
        order = np.lexsort((row, segment))
        edges = np.searchsorted(segment[order], np.arange(len(self.names) + 1))
        for number in np.flatnonzero(np.diff(edges)):
            positions = order[edges[number] : edges[number + 1]]
            yield self.names[number], row[positions].astype(np.int64), positions


@dataclass(frozen=True)
class Segments:
    folder: Location
    run_id: str  # of the run that reads and writes

    def new_stem(self) -> str:
        return f"{self.run_id}-{uuid.uuid4().hex[:8]}"

    def names(self) -> list[str]:
        """Newest first."""
        return sorted(filter(SEGMENT.fullmatch, publish.names_in(self.folder)), reverse=True)

    def write(self, table: pa.Table, stem: str | None = None, **footer: Any) -> str:
        content = FORMAT.parquet(table, footer, use_dictionary=False, write_statistics=False)
        name = f"{stem or self.new_stem()}{_ending(content)}"
        publish.publish_file(self.folder / name, content)
        return name

    def read(self, name: str, columns: list[str] | None = None) -> pa.Table:
        return self._open(name).read(columns, use_threads=False)

    def footer(self, name: str) -> dict[str, Any]:
        return footer_of(self._open(name))

    def remove(self, name: str) -> None:
        publish.remove_file(self.folder / name)

    def discard(self, damage: DamagedSegment) -> None:
        warn(f"{damage} Its rows are computed again.")
        publish.remove_file(damage.location)

    def remove_litter(self) -> None:
        for name in filter(publish.TEMPORARY.fullmatch, publish.names_in(self.folder)):
            self.remove(name)

    def locate(self, keys: pa.ChunkedArray) -> Places:
        """The newest entry for each of these `row_keys`. A failure counts only in the run that met it."""
        stored = dict(self._stored_keys())
        sizes = np.array([len(found) for found in stored.values()], np.int64)
        known = pa.chunked_array([part for found in stored.values() for part in found.chunks], keys.type)
        at = np.asarray(pc.index_in(keys, value_set=known, skip_nulls=True).fill_null(-1))
        starts = np.append(0, np.cumsum(sizes))
        segment = (np.searchsorted(starts, at, side="right") - 1).astype(np.int32)
        return Places(list(stored), sizes, segment, (at - starts[segment]).astype(np.int32))

    def _stored_keys(self) -> Iterator[tuple[str, pa.ChunkedArray]]:
        for name in self.names():
            try:
                table = self.read(name, KEY_COLUMNS)
            except DamagedSegment as damage:
                self.discard(damage)
                continue
            keys = row_keys(table["id"], table["source_version"])
            yield (
                name,
                keys if name.startswith(self.run_id) else pc.if_else(table["error"].is_null(), keys, None),
            )

    def _open(self, name: str) -> pq.ParquetFile:
        location = self.folder / name
        try:
            content = location.read_bytes()
        except FileNotFoundError:
            raise DamagedSegment(location) from None
        if name.endswith(_ending(content)):
            file = pq.ParquetFile(pa.BufferReader(content))
            if FORMAT.is_on(footer := footer_of(file)) and footer["format"] <= FORMAT.version:
                return file
        raise DamagedSegment(location)


def _ending(content: bytes) -> str:
    return f"-{hashlib.sha256(content).hexdigest()[:16]}.parquet"
