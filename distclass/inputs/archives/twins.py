"""Tells twins apart: files of one size and modification time, which could swap names unnoticed.

A twin's version ends in its change time, which a rename moves. That of any other file does not, since chmod, a
hard link and a restored backup move it too. A manifest has the change time of every file in its column `changed`.
"""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.pieces import Piece
from distclass.compute.shuffle import by_key
from distclass.compute.workspace import Workspace
from distclass.inputs.archives.archive import Archive
from distclass.store.columns import with_columns

_VERSION = "source_version"
_BYTES_A_VERSION = 48


def with_twins_marked(workspace: Workspace, archive: Archive) -> Archive:
    """Add the change time to the version of each twin."""
    counts = [partial(_count_versions, piece) for piece in archive.files.pieces]
    shared = by_key(workspace, "twins", [counts], _VERSION, _shared, _BYTES_A_VERSION * len(archive)).parts
    return archive.rewritten(workspace, "twins", partial(_marked, shared)) if shared else archive


def _count_versions(piece: Piece) -> pa.Table:
    files = (files := piece()).filter(files["changed"].is_valid())
    return files.group_by(_VERSION, use_threads=False).aggregate([("path", "count_distinct")])


def _shared(counts: pa.Table) -> tuple[pa.Table, None]:
    totals = counts.group_by(_VERSION, use_threads=False).aggregate([("path_count_distinct", "sum")])
    shared = totals[_VERSION].filter(pc.greater(totals["path_count_distinct_sum"], 1))
    return counts.filter(pc.is_in(counts[_VERSION], shared)), None


def _marked(shared: dict[int, Piece], number: int, files: pa.Table) -> pa.Table:
    if number not in shared:
        return files
    is_twin = pc.is_in(files[_VERSION], shared[number]()[_VERSION])
    changed = pc.if_else(is_twin, files["changed"].cast(pa.string()), None)
    return with_columns(
        files, {_VERSION: pc.binary_join_element_wise(files[_VERSION], changed, "~", null_handling="skip")}
    )
