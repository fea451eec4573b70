"""A model folder: model.json, and its arrays in zarr. Nothing in it is ever run."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from distclass.errors import InputError
from distclass.storage.arrays import StoredArray, create_group, digest
from distclass.storage.cache import cache
from distclass.storage.location import Location
from distclass.storage.publish import Output
from distclass.storage.versions import is_stamped, read_json, refuse_newer, stamp

KIND = "model"
_DESCRIPTION, _ARRAYS = "model.json", "arrays.zarr"
_PLAIN_NAME = re.compile(r"\w+(\.\w+)*", re.ASCII)


def is_model(location: Location) -> bool:
    return is_stamped(read_json(location / _DESCRIPTION), KIND)


OUTPUT = Output(
    "a model", lambda at: is_model(at) and set(at.children()) <= {_DESCRIPTION, _ARRAYS}, _DESCRIPTION
)


def model_id(definition: dict[str, Any], digests: dict[str, list[str]]) -> str:
    canonical = json.dumps([definition, digests], sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(canonical.encode()).hexdigest()[:16]


class ModelWriter:
    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self.digests: dict[str, list[str]] = {}  # of each array, chunk by chunk
        create_group(folder / _ARRAYS)

    def save(self, prefix: str, arrays: dict[str, np.ndarray]) -> None:
        for name, values in arrays.items():
            stored = StoredArray.save(self._folder / _ARRAYS / f"{prefix}.{name}", values)
            self.digests[f"{prefix}.{name}"] = [
                digest(values[rows.start : rows.stop]) for rows in stored.chunks
            ]

    def declare(self, name: str, shape: tuple[int, int], dtype: np.dtype, chunk_rows: int) -> StoredArray:
        """An array for tasks to fill. The caller puts their digests in `digests`."""
        return StoredArray.create(self._folder / _ARRAYS / name, shape, dtype, min(shape[0], chunk_rows))

    def finish(self, definition: dict[str, Any], training: dict[str, Any]) -> str:
        identity = model_id(definition, self.digests)
        content = {
            **stamp(KIND),
            "model_id": identity,
            "definition": definition,
            "digests": self.digests,
            "training": training,
        }
        (self._folder / _DESCRIPTION).write_bytes(json.dumps(content, indent=1, allow_nan=False).encode())
        return identity


def write_chunk(array: StoredArray, start: int, values: np.ndarray) -> str:
    array.write(start, values)
    return digest(values)


@dataclass(frozen=True)
class ArraySet:
    """Some arrays of a stored model, which any worker can read."""

    parts: dict[str, tuple[StoredArray, list[str]]]

    def __call__(self) -> dict[str, np.ndarray]:
        key = tuple(array.token for array, _ in self.parts.values())
        return cache.get(key, self.read, lambda arrays: sum(values.nbytes for values in arrays.values()))

    def read(self) -> dict[str, np.ndarray]:
        arrays = {name: array.read() for name, (array, _) in self.parts.items()}
        for name, (array, digests) in self.parts.items():
            _check_digests(
                array, [digest(arrays[name][rows.start : rows.stop]) for rows in array.chunks], digests
            )
        return arrays


@dataclass(frozen=True)
class ModelFiles:
    location: Location
    model_id: str
    definition: dict[str, Any]  # everything but arrays that prediction reads
    digests: dict[str, list[str]]
    training: dict[str, Any]  # scores, versions: for people, and outside the hash

    @classmethod
    def open(cls, location: Location) -> "ModelFiles":
        if not location.exists():
            raise InputError(f"There is no model at {location!r}. Make one with `distclass train`.")
        stored = read_json(location / _DESCRIPTION)
        if not is_stamped(stored, KIND):
            raise InputError(
                f"{location!r} is not a model of distclass: its {_DESCRIPTION} is missing or damaged."
            )
        refuse_newer(stored, location)
        try:
            files = cls(location, *(stored[key] for key in ("model_id", "definition", "digests", "training")))
            whole = model_id(files.definition, files.digests) == files.model_id
            whole = whole and all(map(_PLAIN_NAME.fullmatch, files.digests))
        except (KeyError, TypeError, ValueError):
            whole = False
        if not whole:
            raise InputError(
                f"{location / _DESCRIPTION!r} was changed or damaged: it does not match its model_id."
            )
        return files

    def array(self, name: str) -> StoredArray:
        array = StoredArray.open(self.location / _ARRAYS / name)
        if -(-array.shape[0] // array.chunk_rows) != len(self.digests[name]):
            _check_digests(array, [], self.digests[name])
        return array

    def arrays(self, prefix: str) -> ArraySet:
        names = [name for name in self.digests if name.startswith(f"{prefix}.")]
        return ArraySet(
            {name.removeprefix(f"{prefix}."): (self.array(name), self.digests[name]) for name in names}
        )

    def verify(self) -> None:
        for name, digests in self.digests.items():
            array = self.array(name)
            _check_digests(array, [digest(array.read(rows)) for rows in array.chunks], digests)


def _check_digests(array: StoredArray, found: list[str], recorded: list[str]) -> None:
    if found != recorded:
        raise InputError(
            f"{array.location!r} is not the array that this model was saved with. Restore the model."
        )
