"""Tells twins apart: files of one size and modification time, which could swap names unnoticed.

A twin's version ends in its change time, which a rename moves. That of any other file does not, since chmod, a
hard link and a restored backup move it too. A listing has the change time of every file in its column `changed`.
"""

from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.workspace import Workspace
from distclass.inputs.archives.archive import Archive, Stretch
from distclass.inputs.listing import row_keys
from distclass.store.location import Location
from distclass.store.spool import KeyRange, Piece, Sorted, key_ranges

_VERSION = "source_version"
_TWIN = r"^(?P<plain>\d+-[^ ~]*)~(?P<changed>\d+)"


def with_twins_marked(workspace: Workspace, archive: Archive) -> Archive:
    """Add the change time to the version of each twin."""
    scratch, each = (
        archive.scratch,
        partial(workspace.map, "twins", seconds=archive.seconds, writes=[archive.scratch]),
    )
    counts = Sorted(_VERSION, list(each(partial(_count_versions, scratch), archive.files.pieces)))
    shared = Sorted("stretch", list(each(partial(_shared_versions, scratch, counts), key_ranges(counts))))
    if not len(shared):
        return archive
    return replace(
        archive, stretches=list(each(partial(_marked, scratch, shared), [*enumerate(archive.stretches)]))
    )


def _count_versions(scratch: Location, piece: Piece) -> Piece:
    files = piece.read(range(piece.rows))
    grouped = files.filter(files["changed"].is_valid()).group_by(_VERSION, use_threads=False)
    return Piece.write(scratch, grouped.aggregate([("path", "count_distinct")]), _VERSION)


def _shared_versions(scratch: Location, counts: Sorted, keys: KeyRange) -> Piece:
    found = counts.read(keys, numbered="stretch")
    totals = found.group_by(_VERSION, use_threads=False).aggregate([("path_count_distinct", "sum")])
    shared = totals[_VERSION].filter(pc.greater(totals["path_count_distinct_sum"], 1))
    return Piece.write(scratch, found.filter(pc.is_in(found[_VERSION], shared)), "stretch")


def _marked(scratch: Location, shared: Sorted, numbered: tuple[int, Stretch]) -> Stretch:
    number, stretch = numbered
    files = stretch.piece.read(range(stretch.piece.rows))
    is_twin = pc.is_in(files[_VERSION], shared.read((number, number + 1))[_VERSION])
    changed = pc.if_else(is_twin, files["changed"].cast(pa.string()), None)
    versions = pc.binary_join_element_wise(files[_VERSION], changed, "~", null_handling="skip")
    return Stretch.write(scratch, files.set_column(files.column_names.index(_VERSION), _VERSION, versions))


def find_unchanged(files: pa.Table, known: pa.Table, cached: pa.Array, upgraded: int) -> pa.ChunkedArray:
    """Find each listed file among the known ids and versions, which come newest first; null if it has changed.

    To gain or lose a twin is no change. A twin that is known without its change time counts as unchanged if that
    lies before its row was `cached`. Of the rows that were cached before the release was `upgraded` to one that reads
    change times, most may have a later one: they were then copied as a whole, and are trusted until the upgrade.
    Times are in nanoseconds.
    """
    at = pc.index_in(*(row_keys(side["id"], without_change_times(side[_VERSION])) for side in (files, known)))
    trusted_until = cached.take(at)
    is_later = pc.greater_equal(files["changed"], trusted_until).filter(pc.less(trusted_until, upgraded))
    later, earlier = pc.sum(is_later, min_count=0).as_py(), pc.sum(pc.invert(is_later), min_count=0).as_py()
    if not earlier or later > earlier + 1:
        trusted_until = pc.max_element_wise(trusted_until, upgraded)
    is_single = _change_times(files[_VERSION]).is_null()
    is_trusted = pc.or_kleene(is_single, pc.less(files["changed"], trusted_until))
    is_same = pc.equal(files["changed"], _change_times(known[_VERSION]).take(at))
    return pc.if_else(pc.coalesce(is_same, is_trusted), at, None)


def without_change_times(versions: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(versions, _TWIN, r"\1")


def _change_times(versions: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.struct_field(pc.extract_regex(versions, _TWIN), "changed").cast(pa.int64())
