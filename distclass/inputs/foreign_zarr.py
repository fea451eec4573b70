"""Other people's zarr, v2 or v3, read in place: an array, or a group with a matrix and its labels."""

import asyncio
import sys
from typing import Any, Literal

import numpy as np

from distclass.errors import InputError, quoted, suggestion
from distclass.inputs.tables.arrays import with_patients
from distclass.inputs.tables.columns import Names, ReadOptions
from distclass.store.arrays import ChunkReader, StoredArray
from distclass.store.faults import is_fault, retried
from distclass.store.formats import read_json
from distclass.store.location import Location

_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_USUAL_NAMES: dict[Literal["label", "id", "group"], tuple[str, ...]] = {
    "label": ("label", "labels", "y"),
    "id": ("id", "ids"),
    "group": ("group", "groups"),
}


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


def open_foreign(location: Location, options: ReadOptions) -> tuple[StoredArray, dict[str, StoredArray]]:
    """The matrix, and the arrays beside it that have a role, by that role."""
    if _is_array(location):
        for role in _USUAL_NAMES:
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
    return arrays["X" if "X" in matrices else matrices[0]], _roles(location, arrays, options)


def _roles(
    location: Location, arrays: dict[str, StoredArray], options: ReadOptions
) -> dict[str, StoredArray]:
    names, roles = Names(repr(location), arrays, "array"), {}
    for role, usual in _USUAL_NAMES.items():
        if (asked := options[role]) and names.find(asked) is None:
            raise InputError(f"{location!r} has no array {asked!r} for --{role}. {suggestion(asked, arrays)}")
        if name := names.first([asked, getattr(options["model_schema"], role, None), *usual]):
            roles[role] = name
    roles = with_patients(roles, {name: array.shape for name, array in arrays.items()})
    return {role: arrays[name] for role, name in roles.items()}


def _is_array(location: Location) -> bool:
    newer, older = read_json(location / "zarr.json"), read_json(location / ".zarray")
    if newer is not None and older is not None:
        raise InputError(
            f"{location!r} has both zarr v2 and v3 metadata, which may disagree. Remove one of them."
        )
    return older is not None or (isinstance(newer, dict) and newer.get("node_type") == "array")
