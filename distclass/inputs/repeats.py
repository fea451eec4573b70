"""Check that each row has an id of its own, without bringing many ids together in one process."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.pieces import Piece
from distclass.compute.shuffle import by_key, hashes_of
from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.inputs.reader import Block, Reader
from distclass.inputs.tables.columns import shortened
from distclass.store.location import Location

_HELD_ROWS, _BYTES_A_ROW = 2**18, 24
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
    """Find the first id that recurs. Only hashes are shuffled, and then the few rows that share one are read."""
    if workspace is None or reader.rows <= _HELD_ROWS:
        return _first_in(_numbered(reader.whole().columns["id"], 0))
    scratch, blocks = workspace.scratch(), reader.every(_HELD_ROWS)
    pieces = reader.each(
        workspace, "hash-ids", partial(_hashed, scratch), blocks, "Checking the ids", [scratch]
    )
    found = by_key(workspace, "check-ids", [list(pieces)], "id", _first_alike, _BYTES_A_ROW * reader.rows)
    for _, *rows in sorted(filter(None, found.results), key=lambda repeat: repeat[1]):
        pair = [range(row, row + 1) for row in rows]
        one, other = reader.each(workspace, "read-ids", lambda _, block: block.columns["id"][0].as_py(), pair)
        if one == other:
            return one, rows[0], rows[1]
    return None


def _numbered(ids: pa.Array, first: int) -> pa.Table:
    return pa.table({"id": ids, "row": np.arange(first, first + len(ids))})


def _hashed(scratch: Location, rows: range, block: Block) -> Piece:
    return Piece.write(scratch, _numbered(hashes_of(block.columns["id"]), rows.start))


def _first_alike(hashes: pa.Table) -> tuple[None, Repeat | None]:
    values = np.sort(hashes["id"].to_numpy())
    return None, _first_in(hashes.filter(np.isin(hashes["id"], values[1:][values[1:] == values[:-1]])))


def _first_in(table: pa.Table) -> Repeat | None:
    table = table.sort_by("id")  # which is stable, so an id's rows ascend
    rows = table["row"].to_numpy()
    twins = np.flatnonzero(pc.equal(table["id"][:-1], table["id"][1:]).to_numpy())
    if not len(twins):
        return None
    at = int(twins[np.argmin(rows[twins])])
    return table["id"][at].as_py(), int(rows[at]), int(rows[at + 1])
