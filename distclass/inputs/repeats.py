"""Check that each row has an id of its own, without bringing many ids together in one process."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.inputs.reader import Block, Reader
from distclass.inputs.tables.columns import shortened
from distclass.store.location import Location
from distclass.store.spool import RANGE_ROWS, Piece, Sorted, key_ranges

Repeat = tuple[Any, int, int]  # the id, and its first two rows


def check_ids(ids: pa.Array, where: str, unique: bool) -> None:
    if ids.null_count:
        raise missing_id(f"{where}, row {pc.index(ids.is_null(), True).as_py() + 1}")
    if unique and (repeat := _first_in(_numbered(ids, 0))):
        raise repeated_id(where, *repeat)


def missing_id(where: str) -> InputError:
    return InputError(f"{where} has no id. Fill it in, or name another column with --id.")


def repeated_id(where: str, repeated: Any, first: int, second: int) -> InputError:
    return InputError(
        f"{where}: the id {shortened(repeated)} is in rows {first + 1} and {second + 1}. "
        "Ids must be unique; if the column names a patient or the like, give it as --group."
    )


def first_repeat(workspace: Workspace | None, reader: Reader) -> Repeat | None:
    if workspace is None or reader.rows <= RANGE_ROWS:
        return _first_in(_numbered(reader.whole().columns["id"], 0))
    scratch, blocks = workspace.scratch(), reader.every(RANGE_ROWS)
    pieces = reader.each(
        workspace, "sort-ids", partial(_sort, scratch), blocks, "Checking the ids", [scratch]
    )
    ids = Sorted("id", list(pieces))
    found = workspace.map(
        "check-ids", lambda keys: _first_in(ids.read(keys)), key_ranges(ids), reads=[scratch]
    )
    return min(filter(None, found), key=lambda repeat: repeat[1], default=None)


def _numbered(ids: pa.Array, first: int) -> pa.Table:
    return pa.table({"id": ids, "row": np.arange(first, first + len(ids))})


def _sort(scratch: Location, rows: range, block: Block) -> Piece:
    return Piece.write(scratch, _numbered(block.columns["id"], rows.start), "id")


def _first_in(table: pa.Table) -> Repeat | None:
    table = table.sort_by("id")  # which is stable, so an id's rows ascend
    rows = table["row"].to_numpy()
    twins = np.flatnonzero(pc.equal(table["id"][:-1], table["id"][1:]).to_numpy())
    if not len(twins):
        return None
    at = int(twins[np.argmin(rows[twins])])
    return table["id"][at].as_py(), int(rows[at]), int(rows[at + 1])
