"""Finds an id that two rows share, without bringing the ids together in one process."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.workspace import Workspace
from distclass.inputs.reader import Block, Reader
from distclass.store.location import Location
from distclass.store.spool import RANGE_ROWS, KeyRange, Piece, Sorted, key_ranges

Repeat = tuple[Any, int, int]  # the id, and its first two rows


def first_repeat(workspace: Workspace, reader: Reader) -> Repeat | None:
    scratch, blocks = workspace.scratch(), reader.every(RANGE_ROWS)
    pieces = reader.each(
        workspace, "sort-ids", partial(_sort, scratch), blocks, "Checking the ids", [scratch]
    )
    ids = Sorted("id", list(pieces))
    found = workspace.map("check-ids", partial(_first_among, ids), key_ranges(ids), reads=[scratch])
    return min(filter(None, found), key=lambda repeat: repeat[1], default=None)


def _sort(scratch: Location, rows: range, block: Block) -> Piece:
    return Piece.write(
        scratch, pa.table({"id": block.columns["id"], "row": np.arange(rows.start, rows.stop)}), "id"
    )


def _first_among(ids: Sorted, keys: KeyRange) -> Repeat | None:
    table = ids.read(keys).sort_by("id")  # which is stable, so an id's rows ascend
    rows = table["row"].to_numpy()
    twins = np.flatnonzero(pc.equal(table["id"][:-1], table["id"][1:]).to_numpy())
    if not len(twins):
        return None
    at = int(twins[np.argmin(rows[twins])])
    return table["id"][at].as_py(), int(rows[at]), int(rows[at + 1])
