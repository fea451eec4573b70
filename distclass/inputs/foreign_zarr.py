"""Other people's zarr, v2 or v3, read in place: an array, or a group with a matrix and its labels."""

import asyncio
import sys
from dataclasses import replace
from typing import Any, cast

import numpy as np

from distclass.compute.workspace import Workspace
from distclass.errors import InputError, quoted
from distclass.inputs.given_roles import one_a_row
from distclass.inputs.repeats import check_ids
from distclass.inputs.tables.columns import ROLES, ReadOptions, Role
from distclass.inputs.tables.conversion.matrices import check_matrix, role_arrays
from distclass.store.arrays import ChunkReader, StoredArray
from distclass.store.columns import RowNumbers
from distclass.store.faults import is_fault, retried
from distclass.store.feature_store import Dataset
from distclass.store.formats import read_json
from distclass.store.location import Location
from distclass.store.schema import Schema

_MARKERS = ("zarr.json", ".zarray", ".zgroup")


class ForeignArray(StoredArray):
    """Any layout that zarr reads. An absent chunk is the fill value here, as its writer meant."""

    @classmethod
    def open(cls, location: Location) -> StoredArray:
        try:
            array = _open_with_zarr(location)
        except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
            raise InputError(f"{location!r} is not a zarr array that can be read: {error}") from error
        dtype = array.dtype.newbyteorder("=") if array.dtype.kind in "iuf" else array.dtype
        return cls(location, tuple(array.shape), dtype, array.chunks[0] if array.shape else 1)

    def _chunk_reader(self) -> ChunkReader:
        array = _open_with_zarr(self.location)

        def read_chunk(number: int, picked: slice | np.ndarray, out: np.ndarray) -> None:
            rows = np.r_[picked] + number * self.chunk_rows
            try:
                found = retried(self.location, lambda: array[rows[0] : rows[-1] + 1], is_fault=_is_fault)
                out[:] = found[slice(None) if isinstance(picked, slice) else rows - rows[0]]
            except (ValueError, RuntimeError) as error:
                raise InputError(f"Row chunk {number} of {self.location!r} is damaged: {error}") from error

        return read_chunk


def _open_with_zarr(location: Location) -> Any:
    """By the array's own metadata, never its group's consolidated copy, which goes stale after an append."""
    import zarr
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
    from zarr.storage import FsspecStore, LocalStore

    if location.is_local:
        store: LocalStore | FsspecStore = LocalStore(location.path, read_only=True)
    else:
        turns = None if location.is_thread_safe else asyncio.Semaphore()
        remote = AsyncFileSystemWrapper(location.fs, asynchronous=True, semaphore=turns)
        store = FsspecStore(remote, read_only=True, path=location.path)
    return retried(location, lambda: zarr.open_array(store, mode="r"), is_fault=_is_fault)


def _is_fault(location: Location, error: BaseException) -> bool:
    return not isinstance(error, RuntimeError) and is_fault(location, error)  # codecs raise that on damage


def is_zarr(location: Location) -> bool:
    return any((location / marker).exists() for marker in _MARKERS)


def location_of(array: Any) -> Location | None:
    """Where an open zarr array lies, if workers can open it by path."""
    zarr = sys.modules.get("zarr")  # whoever holds such an array has imported it
    if (
        zarr
        and isinstance(array, zarr.Array | zarr.Group)
        and isinstance(array.store, zarr.storage.LocalStore)
    ):
        return Location.of(array.store.root / array.path)
    return None


def open_foreign(location: Location, options: ReadOptions) -> tuple[StoredArray, dict[Role, StoredArray]]:
    """The matrix, and the arrays beside it that have a role, by that role."""
    if _is_array(location):
        for role in ROLES:
            if name := options[role]:
                raise InputError(f"{location!r} is a bare array, so it has no column {name!r} for --{role}.")
        return ForeignArray.open(location), {}
    arrays = {
        name: ForeignArray.open(location / name) for name in location.children() if _is_array(location / name)
    }
    matrices = [name for name, array in arrays.items() if len(array.shape) == 2 and name != options["label"]]
    if "X" not in matrices and len(matrices) != 1:
        found = f"several: {quoted(matrices)}. Give the path of one" if matrices else "none"
        raise InputError(f"{location!r} should hold one matrix of rows × features, and has {found}.")
    roles = role_arrays(repr(location), arrays, options)
    return arrays["X" if "X" in matrices else matrices[0]], {
        role: arrays[name] for role, name in roles.items()
    }


def as_dataset(
    workspace: Workspace, name: str, X: StoredArray, vectors: dict[Role, StoredArray], options: ReadOptions
) -> Dataset:
    """Leave the matrix in place, and copy its vectors to scratch as the columns of a store."""
    check_matrix(repr(name), X)
    rows, names = X.shape[0], {role: array.location.name for role, array in vectors.items()}
    columns: Any = {
        role: one_a_row(array.read(), role, rows, repr(array.location)) for role, array in vectors.items()
    }
    if "id" in columns:
        check_ids(columns["id"], repr(vectors["id"].location), options["unique_ids"])
    schema = replace(Schema.positional(X.shape[1]), **cast(Any, names))
    return Dataset(name, X, schema, {"id": RowNumbers(rows)}).with_columns(workspace.scratch, columns)


def _is_array(location: Location) -> bool:
    newer, older = read_json(location / "zarr.json"), read_json(location / ".zarray")
    if newer is not None and older is not None:
        raise InputError(
            f"{location!r} has both zarr v2 and v3 metadata, which may disagree. Remove one of them."
        )
    return older is not None or (isinstance(newer, dict) and newer.get("node_type") == "array")
