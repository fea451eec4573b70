"""The ids and versions of a run's rows, kept in scratch, and where each row lies in a cache."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.matrix import spans
from distclass.compute.workspace import Workspace
from distclass.inputs.archives.twins import find_unchanged
from distclass.inputs.archives.views import LEFT_OUT
from distclass.inputs.listing import row_keys
from distclass.inputs.reader import Block, Reader
from distclass.nightly.caches import DamagedSegment, Segments
from distclass.nightly.record import RUN_ID
from distclass.scoring.tally import Tally
from distclass.store.location import Location
from distclass.store.publish import publish_file
from distclass.store.schema import KEY_COLUMN
from distclass.store.spool import SECONDS_A_ROW, KeyRange, Piece, Sorted, Spool, key_ranges

T = TypeVar("T")
R = TypeVar("R")
Survey = Callable[[Block], tuple[Block, Tally]]  # gives a block its versions, and counts its gaps
_BLOCK_ROWS, _BLOCK_CELLS = 2**17, 2**22
_LISTED = re.compile(f"id|label|group|{KEY_COLUMN}")
_FIRST_RUN = "change-times-since"  # in the folder of all caches; it holds a run's id
_KEYS = ("id", "source_version", "changed")
_PLACES = pa.schema([("row", pa.int64()), ("segment", pa.int64()), ("at", pa.int64())])


@dataclass(frozen=True, eq=False)
class Places:
    """Says where the rows are cached: each one's `segment`, by its place in `names`, and its row `at` there."""

    names: list[str]  # also of segments that hold none of the rows
    sizes: np.ndarray
    used: np.ndarray  # the rows that each segment holds
    missing: np.ndarray  # for each part, the rows that none does
    found: Sorted

    def of(self, keys: range) -> pa.Table:
        return self.found.read((keys.start, keys.stop)) if self.found.pieces else _PLACES.empty_table()

    def missing_among(self, rows: range) -> np.ndarray:
        """Give the positions, within these rows, of those that are not cached."""
        is_missing = np.ones(len(rows), bool)
        is_missing[self.of(rows)["row"].to_numpy() - rows.start] = False
        return np.flatnonzero(is_missing)

    def by_segment(self, places: pa.Table) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Yield each segment among some places: its name, its own rows in ascending order, and which they are."""
        row, segment, at = (places[name].to_numpy() for name in _PLACES.names)
        order = np.lexsort((at, segment))
        for run in np.split(order, np.flatnonzero(np.diff(segment[order])) + 1) if len(order) else ():
            yield self.names[segment[run[0]]], at[run], row[run]


class Index:
    """Reads every row once. The client keeps a few numbers for each batch of them, and no id."""

    def __init__(
        self, workspace: Workspace, reader: Reader, survey: Survey, part_rows: int, cuts: Sequence[Any]
    ) -> None:
        """`cuts` are the ids with which the last run's parts began."""
        self.workspace, self.scratch, self.seconds = (
            workspace,
            workspace.scratch(),
            reader.rows * SECONDS_A_ROW,
        )
        width, kind = reader.empty.X.shape[1], reader.empty.columns["id"].type
        known = pa.array([cut for cut in cuts if isinstance(cut, str) == (kind == pa.string())], kind)
        blocks = reader.every(max(1, min(_BLOCK_ROWS, _BLOCK_CELLS // max(1, width))))
        read = partial(_index_block, self.scratch, survey, known)
        found = reader.each(workspace, "index", read, blocks, "Reading the rows' versions", [self.scratch])
        in_order, by_id, marks, gaps = zip(*found, strict=True)
        self.rows, self._ids, self.gaps = Spool(in_order), Sorted("id", by_id), sum(gaps, Tally())
        self._is_of_files = "changed" in reader.empty.columns
        self.parts = parts_at(np.concatenate(marks).tolist(), reader.rows, part_rows)
        self._segments: dict[
            tuple[str, str], tuple[int, Piece]
        ] = {}  # by cache and name: its size, and its keys

    def each(
        self, name: str, function: Callable[[T], R], items: Sequence[T], doing: str | None = None
    ) -> list[R]:
        return list(self.workspace.map(name, function, items, doing, seconds=self.seconds))

    def locate(self, cache: Segments, by: str = "row") -> Places:
        """Find the newest entry for each row. A failure, also of one view, counts only in the run that met it."""
        self.workspace.runner_for(self.seconds, writes=[cache.folder])
        names = cache.names()
        new = [name for name in names if (cache.name, name) not in self._segments]
        for name, keys in zip(
            new, self.each("index-cache", partial(_keys_of, cache, self.scratch), new), strict=True
        ):
            if keys is None:
                DamagedSegment(cache.folder / name).discard()
                names.remove(name)
            else:
                self._segments[cache.name, name] = keys
        sizes, pieces = ([self._segments[cache.name, name][at] for name in names] for at in (0, 1))
        starts, stored = np.array([part.start for part in self.parts]), Sorted("id", pieces)  # type: ignore[arg-type]
        used, missing, found = np.zeros(len(names), np.int64), np.array(list(map(len, self.parts))), []
        times = _cache_times(cache, names) if self._is_of_files else None
        join = partial(_join, self._ids, stored, times, starts, self.scratch, by)
        ranges = key_ranges(self._ids, stored) if names else []
        for piece, of_segments, of_parts in self.each("join-cache", join, ranges, "Looking in the cache"):
            found.append(piece)
            used[of_segments.values] += of_segments.counts
            missing[of_parts.values] -= of_parts.counts
        return Places(names, np.array(sizes, np.int64), used, missing, Sorted(by, found))

    def forget_segments(self) -> None:
        """Have the next `locate` read, and so check, every segment again."""
        self._segments.clear()


def parts_at(marks: Sequence[int], rows: int, most: int) -> list[range]:
    """Cut the rows at the marks, so that a change stays within its part; join short parts, and cut long ones."""
    parts: list[range] = []
    for start, stop in pairwise(sorted({0, *marks, rows})):
        if parts and stop - parts[-1].start <= most // 2:
            parts[-1] = range(parts[-1].start, stop)
        else:
            parts += [range(start + span.start, start + span.stop) for span in spans(stop - start, most)]
    return parts or [range(0)]


def _index_block(
    scratch: Location, survey: Survey, cuts: pa.Array, rows: range, block: Block
) -> tuple[Piece, Piece, np.ndarray, Tally]:
    block, gaps = survey(block)
    keys = {name: block.columns[name] for name in _KEYS if name in block.columns}
    by_id = Piece.write(scratch, pa.table({**keys, "row": np.arange(rows.start, rows.stop)}), "id")
    others = {name: values for name, values in block.columns.items() if _LISTED.fullmatch(name)}
    marks = rows.start + np.flatnonzero(pc.is_in(keys["id"], cuts))
    return Piece.write(scratch, pa.table(others | block.kept)), by_id, marks, gaps


def _keys_of(cache: Segments, scratch: Location, name: str) -> tuple[int, Piece] | None:
    try:
        table = cache.read(name, ["id", "source_version", "error", "warning"])
    except DamagedSegment:
        return None
    keys = table.select(["id", "source_version"]).append_column("at", pa.array(np.arange(len(table))))
    failed = table["error"].is_valid()
    if "warning" in table.column_names:
        failed = pc.or_(failed, pc.match_substring(table["warning"], LEFT_OUT).fill_null(False))
    keys = keys if name.startswith(cache.run_id) else keys.filter(pc.invert(failed))
    return len(table), Piece.write(scratch, keys, "id")


def _cache_times(cache: Segments, names: list[str]) -> tuple[pa.Array, int]:
    """Give the start of each segment's run, and that of the first run that read change times, in nanoseconds."""
    if not (mark := cache.folder.parent.parent / _FIRST_RUN).exists():
        publish_file(mark, cache.run_id.encode())
    first = mark.read_bytes().decode(errors="replace")
    runs = [*names, first if RUN_ID.fullmatch(first) else min(names, default=cache.run_id)]
    moments = [datetime.fromisoformat(run.partition("-")[0]) for run in runs]
    times = pa.array(moments, pa.timestamp("ns", "UTC")).cast(pa.int64())
    return times[:-1], times[-1].as_py()


def _join(
    ids: Sorted,
    stored: Sorted,
    times: tuple[pa.Array, int] | None,
    starts: np.ndarray,
    scratch: Location,
    by: str,
    keys: KeyRange,
) -> tuple[Piece, Any, Any]:
    """Find a range of ids in the segments, which come newest first. Count the finds by segment and by part."""
    wanted, known = ids.read(keys), stored.read(keys, numbered="segment")
    if times is None:
        at = pc.index_in(*(row_keys(side["id"], side["source_version"]) for side in (wanted, known)))
    else:
        at = find_unchanged(wanted, known, times[0].take(known["segment"]), times[1])
    places = known.select(["segment", "at"]).take(at.drop_null())
    places = places.append_column("row", wanted["row"].filter(at.is_valid()))
    parts = np.searchsorted(starts, places["row"].to_numpy(), "right") - 1
    return (
        Piece.write(scratch, places, by),
        np.unique_counts(places["segment"].to_numpy()),
        np.unique_counts(parts),
    )
