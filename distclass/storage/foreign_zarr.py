"""Other people's zarr, v2 or v3, read in place: an array, or a group with a matrix and its labels."""

from typing import Any

from distclass.errors import InputError, quoted, suggestion
from distclass.storage.arrays import StoredArray
from distclass.storage.location import Location
from distclass.storage.schema import ReadOptions
from distclass.storage.versions import read_json

_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_USUAL_NAMES = {"label": ("label", "labels", "y"), "id": ("id", "ids"), "group": ("group", "groups")}


def is_zarr(location: Location) -> bool:
    return any((location / marker).exists() for marker in _MARKERS)


def location_of(array: Any) -> Location | None:
    """Where an open zarr array lies, if workers can open it by path."""
    import zarr
    from zarr.storage import LocalStore

    if isinstance(array, zarr.Array | zarr.Group) and isinstance(array.store, LocalStore):
        return Location.of(array.store.root / array.path)
    return None


def open_foreign(location: Location, options: ReadOptions) -> tuple[StoredArray, dict[str, StoredArray]]:
    """The matrix, and the arrays beside it that have a role, by that role."""
    if _is_array(location):
        for role in _USUAL_NAMES:
            if name := getattr(options, role):
                raise InputError(f"{location!r} is a bare array, so it has no column {name!r} for --{role}.")
        return StoredArray.open(location, ours=False), {}
    arrays = {
        name: StoredArray.open(location / name, ours=False)
        for name in location.children()
        if _is_array(location / name)
    }
    matrices = [name for name, array in arrays.items() if len(array.shape) == 2 and name != options.label]
    if "X" not in matrices and len(matrices) != 1:
        found = f"several: {quoted(matrices)}. Give the path of one" if matrices else "none"
        raise InputError(f"{location!r} should hold one matrix of rows × features, and has {found}.")
    return arrays["X" if "X" in matrices else matrices[0]], _roles(location, arrays, options)


def _roles(
    location: Location, arrays: dict[str, StoredArray], options: ReadOptions
) -> dict[str, StoredArray]:
    by_folded = {name.casefold(): array for name, array in arrays.items()}
    roles = {}
    for role, usual in _USUAL_NAMES.items():
        asked = getattr(options, role)
        if asked and asked.casefold() not in by_folded:
            raise InputError(f"{location!r} has no array {asked!r} for --{role}. {suggestion(asked, arrays)}")
        names = [asked] if asked else [getattr(options.like, role, None) or usual[0], *usual]
        if found := [by_folded[name.casefold()] for name in names if name.casefold() in by_folded]:
            roles[role] = found[0]
    return roles


def _is_array(location: Location) -> bool:
    newer, older = read_json(location / "zarr.json"), read_json(location / ".zarray")
    if newer is not None and older is not None:
        raise InputError(
            f"{location!r} has both zarr v2 and v3 metadata, which may disagree. Remove one of them."
        )
    return older is not None or (isinstance(newer, dict) and newer.get("node_type") == "array")
