"""Finds rows among cached ones by their id and version, and keeps the caches that are searched so in order."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.pieces import Piece
from distclass.compute.plan import SECONDS_A_ROW
from distclass.compute.shuffle import PART, ROW, Source, by_key
from distclass.compute.workspace import Workspace
from distclass.inputs.listing import row_keys, without_change_times
from distclass.store.arrays import in_batches
from distclass.store.caches import Cache, Caches, DamagedEntry, rows_in
from distclass.store.columns import with_columns
from distclass.store.publish import remove_file

T = TypeVar("T")
KEYS = ["id", "source_version", "changed"]  # the last is a file's change time
BYTES_A_ROW = 100  # of those
_FEW_ROWS = 2**16  # that each task can hold, to leave out at once what is not asked for
_MOST_REPAIRS = 3
_MOST_SMALL_ENTRIES = 16
_LEAST_USED_SHARE = 0.75  # an entry with fewer live rows is rewritten


def look_up(
    workspace: Workspace,
    wanted: Sequence[Piece],
    known: Sequence[Source],
    size: int,
    by_entry: bool = False,
    match: Callable[[pa.Table, pa.Table], pa.ChunkedArray] | None = None,
) -> dict[int, Piece]:
    """Give, for each piece of wanted keys, the first known row of each that has one. The known have `size` bytes.

    A row that is found has the number of its source as `entry`, and the wanted one's as `ROW`. If the rows are
    regrouped `by_entry`, they have the wanted one's columns instead, and the known one's `at`.
    """
    if not known or not (rows := sum(piece.rows for piece in wanted)):
        return {}
    if rows <= _FEW_ROWS:
        ids = pa.concat_tables(piece() for piece in wanted)["id"]
        asked = Piece.write(workspace.scratch(), pa.table({"id": ids}))
        known, size = [partial(_among, asked, source) for source in known], size // 8
    join = partial(_join, match or _unchanged, by_entry)
    return by_key(
        workspace,
        "look-up",
        [[partial(_keys_in, piece) for piece in wanted], known],
        "id",
        join,
        size + BYTES_A_ROW * rows,
    ).parts


def _keys_in(piece: Piece) -> pa.Table:
    return (table := piece()).select([name for name in (*KEYS, "path") if name in table.column_names])


def _among(asked: Piece, source: Source) -> pa.Table:
    return (known := source()).filter(pc.is_in(known["id"], asked()["id"]))


def _join(
    match: Callable[..., pa.ChunkedArray], by_entry: bool, wanted: pa.Table, known: pa.Table
) -> tuple[pa.Table, None]:
    at = match(wanted, known)
    wanted, known = wanted.filter(at.is_valid()), known.take(at.drop_null())
    if by_entry:
        return with_columns(wanted, {PART: known[PART], "at": known["at"]}), None
    return with_columns(known, {"entry": known[PART], PART: wanted[PART], ROW: wanted[ROW]}), None


def _unchanged(wanted: pa.Table, known: pa.Table) -> pa.ChunkedArray:
    """Match equal ids and versions. To gain or lose a twin is no change, so long as the change time stays."""
    at = pc.index_in(*(row_keys(side["id"], side["source_version"]) for side in (wanted, known)))
    if not at.null_count or wanted["changed"].null_count == len(wanted):
        return at
    timed = (
        row_keys(side["id"], without_change_times(side["source_version"]), side["changed"])
        for side in (wanted, known)
    )
    return pc.coalesce(at, pc.index_in(*timed, skip_nulls=True))


class Found(NamedTuple):
    names: list[str]  # of a cache's entries
    pieces: dict[int, Piece]  # as `look_up` gives them

    def of(self, number: int, rows: int, column: str, kind: pa.DataType = pa.int64()) -> pa.Array:  # noqa: B008
        """Give a column of what was found for each row of a wanted piece. It is null where nothing was."""
        if number not in self.pieces:
            return pa.nulls(rows, kind)
        own = self.pieces[number]()
        return own[column].take(pc.index_in(np.arange(rows, dtype=np.int32), own[ROW])).combine_chunks()

    @property
    def rows(self) -> int:
        """The number of wanted rows that were found."""
        return sum(piece.rows for piece in self.pieces.values())


def look_in(
    workspace: Workspace,
    wanted: Sequence[Piece],
    cache: Cache,
    more: Sequence[str] = (),
    by_entry: bool = False,
) -> Found:
    """Name a cache's entries, and `look_up` rows in them, with their place `at` and `more` of their columns."""
    names = cache.names()
    size = BYTES_A_ROW * sum(map(rows_in, names))
    workspace.runner_for(size / BYTES_A_ROW * SECONDS_A_ROW, writes=[cache.folder])
    known = [partial(_keys, cache, more, name) for name in names]
    return Found(names, look_up(workspace, wanted, known, size, by_entry))


def _keys(cache: Cache, more: Sequence[str], name: str) -> pa.Table:
    """A failure counts only in the job that met it."""
    table = cache.read(name, [*KEYS, "error", *more])
    table = table.append_column("at", pa.array(np.arange(len(table))))
    return table if name.startswith(cache.writer) else table.filter(table["error"].is_null())


def compact(
    workspace: Workspace, cache: Cache, live: Callable[[], Sequence[Piece]], rows: int, most: int
) -> None:
    """Drop what the `live` keys of so many rows do not need, and merge small entries into ones of `most` rows."""
    sizes = np.array(list(map(rows_in, cache.names())))
    is_scattered = (sizes < most / 4).sum() > _MOST_SMALL_ENTRIES
    if not is_scattered and rows >= _LEAST_USED_SHARE * sizes.sum():
        return
    names, found = look_in(workspace, live(), cache, by_entry=True)
    due = {
        name: found[number]
        for number, name in reversed(list(enumerate(names)))
        if number in found
        and found[number].rows < max(_LEAST_USED_SHARE * rows_in(name), is_scattered * most / 4)
    }
    groups = [dict(each) for each in in_batches(due.items(), lambda entry: entry[1].rows, most)]
    list(workspace.map("compact-cache", partial(_merge, cache), groups))
    for number, name in enumerate(names):
        if name in due or number not in found:
            remove_file(cache.folder / name)


def _merge(cache: Cache, entries: dict[str, Piece]) -> None:
    cache.add(
        pa.concat_tables(cache.read(name).take(np.unique(used()["at"])) for name, used in entries.items())
    )


def repairing(workspace: Workspace, caches: Caches, work: Callable[[], T]) -> T:
    """Do some work. If it meets a damaged entry, discard all such, and do it again."""
    for _ in range(_MOST_REPAIRS):
        try:
            return work()
        except DamagedEntry as damage:
            damage.discard()
        for cache in caches.opened.values():
            for found in filter(None, workspace.map("check-cache", cache.damage, cache.names(), "Checking")):
                found.discard()
    return work()
