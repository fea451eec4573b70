"""A model folder: model.json, its arrays in zarr, and any network. It holds no code."""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distclass.errors import InputError
from distclass.store import networks
from distclass.store.arrays import ARRAY_FILE, StoredArray, create_group, digest, verify_arrays
from distclass.store.cache import cache
from distclass.store.formats import Format, as_json, read_json
from distclass.store.location import Location
from distclass.store.publish import Output
from distclass.store.schema import Schema, identity_of

FORMAT = Format("model", 8)
_DESCRIPTION, _ARRAYS = "model.json", "arrays.zarr"
_PLAIN_NAME = re.compile(r"\w+(\.\w+)*", re.ASCII)
OWN_FILES = rf"model\.json|arrays\.zarr/(zarr\.json|[\w.]+/{ARRAY_FILE})|{networks.FILES}"


def is_model(location: Location) -> bool:
    return FORMAT.is_on(read_json(location / _DESCRIPTION))


OUTPUT = Output("a model", lambda at: is_model(at) and at.holds_only(OWN_FILES), _DESCRIPTION)


def model_id(definition: dict[str, Any], digests: dict[str, list[str]]) -> str:
    if extractor := definition["schema"].get("extractor"):
        definition = definition | {"schema": definition["schema"] | {"extractor": identity_of(extractor)}}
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

    def finish(
        self,
        definition: dict[str, Any],
        training: dict[str, Any],
        hashes: dict[str, np.ndarray],
        seen: dict[str, Any],
    ) -> str:
        """The `hashes` of the training data, and the facts in `seen`, stay outside the id."""
        digests, self.digests = self.digests, {}
        identity = model_id(definition, digests)
        self.save("seen", hashes)
        content = {
            **FORMAT.stamped(),
            "model_id": identity,
            "definition": definition,
            "digests": digests,
            "training": training,
            "seen": seen | {"digests": self.digests},
        }
        (self._folder / _DESCRIPTION).write_bytes(as_json(content))
        return identity


def write_chunk(array: StoredArray, start: int, values: np.ndarray) -> str:
    array.write(start, values)
    return digest(values)


@dataclass(frozen=True)
class _ModelArray(StoredArray):
    """Each chunk is held to the digest in the model's id whenever it is read."""

    digests: tuple[str, ...] = ()

    def _read_chunk(self, number: int, picked: slice | np.ndarray, out: np.ndarray) -> None:
        rows = min(self.chunk_rows, self.shape[0] - number * self.chunk_rows)
        whole = out if len(out) == rows else np.empty((rows, *self.shape[1:]), self.dtype)
        super()._read_chunk(number, slice(0, rows), whole)
        if digest(whole) != self.digests[number]:
            raise _not_as_saved(self.location)
        if whole is not out:
            out[:] = whole[picked]


@dataclass(frozen=True)
class ArraySet:
    """Some arrays of a stored model, which any worker can read."""

    parts: dict[str, StoredArray]

    def __call__(self) -> dict[str, np.ndarray]:
        key = tuple(array.token for array in self.parts.values())
        return cache.get(key, self.read, lambda arrays: sum(values.nbytes for values in arrays.values()))

    def read(self) -> dict[str, np.ndarray]:
        return {name: array.read() for name, array in self.parts.items()}


@dataclass(frozen=True)
class ModelFiles:
    location: Location
    model_id: str
    definition: dict[str, Any]  # everything but arrays that prediction reads
    digests: dict[str, list[str]]
    training: dict[str, Any]  # scores, versions: for people, and outside the hash
    seen: dict[str, Any] | None = None  # about the arrays `seen.*`, which format 1 lacks

    @classmethod
    def open(cls, location: Location) -> "ModelFiles":
        if not location.exists():
            raise InputError(f"There is no model at {location!r}. Make one with `distclass train`.")
        stored = FORMAT.accept(read_json(location / _DESCRIPTION), location)
        if stored is None:
            raise InputError(
                f"{location!r} is not a model of distclass: its {_DESCRIPTION} is missing or damaged."
            )
        try:
            files = cls(location, *(stored[key] for key in ("model_id", "definition", "digests", "training")))
            whole = model_id(files.definition, files.digests) == files.model_id
            if seen := stored.get("seen"):
                files = replace(files, digests=seen["digests"] | files.digests, seen=seen)
            whole = whole and all(map(_PLAIN_NAME.fullmatch, files.digests))
        except (AttributeError, KeyError, TypeError, ValueError):
            whole = False
        if not whole:
            raise InputError(
                f"{location / _DESCRIPTION!r} was changed or damaged: it does not match its model_id."
            )
        return files

    @property
    def schema(self) -> Schema:
        return Schema.from_json(self.definition["schema"], self.location / networks.FOLDER)

    def array(self, name: str) -> StoredArray:
        array = StoredArray.open(self.location / _ARRAYS / name)
        if -(-array.shape[0] // array.chunk_rows) != len(self.digests[name]):
            raise _not_as_saved(array.location)
        return _ModelArray(**vars(array), digests=tuple(self.digests[name]))

    def arrays(self, prefix: str) -> ArraySet:
        names = [name for name in self.digests if name.startswith(f"{prefix}.")]
        return ArraySet({name.removeprefix(f"{prefix}."): self.array(name) for name in names})

    def verify(self) -> None:
        verify_arrays(map(self.array, self.digests))
        networks.verify_networks(self.schema)


def _not_as_saved(array: Location) -> InputError:
    return InputError(f"{array!r} is not the array that this model was saved with. Restore the model.")
