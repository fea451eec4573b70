"""The caches of a job output: scores, which are segments, and features, which are stores that segments index."""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.errors import InputError
from distclass.nightly.output import JobOutput
from distclass.nightly.segments import KEY_COLUMNS, SEGMENT, STEM, DamagedSegment, Segments
from distclass.store import publish
from distclass.store.arrays import verify_arrays
from distclass.store.feature_store import (
    OWN_FILES,
    Dataset,
    MatrixWriter,
    finish_store,
    open_store,
    stored_arrays,
)
from distclass.store.location import Location

_KINDS = ("features", "scores")
_KEY = re.compile(r"[0-9a-f]{16}")
_STORE = re.compile(rf"{STEM}\.zarr")
_STORE_FILES = re.compile(OWN_FILES)
_CACHE_FILES = re.compile(f"{SEGMENT.pattern}|{publish.TEMPORARY.pattern}|{_STORE.pattern}/({OWN_FILES})")

Selection = list[tuple[Dataset, np.ndarray]]  # some rows, ascending, of each of some data sets


def open_cache(output: JobOutput, run_id: str, kind: str, made_by: dict[str, Any]) -> Segments:
    """The cache whose entries follow from `made_by`, their id and their source version, and from nothing else."""
    folder = (
        output.cache / kind / hashlib.sha256(json.dumps(made_by, sort_keys=True).encode()).hexdigest()[:16]
    )
    folder.make_dir()
    segments = Segments(folder, run_id)
    segments.remove_litter()
    return segments


def cache_name(segments: Segments) -> str:
    return f"{segments.folder.parent.name}/{segments.folder.name}"


def prune_caches(output: JobOutput, named: Collection[str]) -> None:
    """Remove every cache whose `cache_name` is not among these."""
    for kind in _KINDS:
        for key in filter(_KEY.fullmatch, publish.names_in(output.cache / kind)):
            if f"{kind}/{key}" not in named:
                publish.remove_ours(output.cache / kind / key, _CACHE_FILES)


@dataclass(frozen=True)
class FeatureCache:
    """A store is written in place under a new name, and counts once its index segment exists."""

    index: Segments

    def new_store(self) -> Location:
        store = self.index.folder / f"{self.index.new_stem()}.zarr"
        store.make_dir()
        return store

    def commit(self, store: Location) -> pa.Table:
        """Make a finished store part of the cache, and return its index."""
        dataset = open_store(store)
        columns = {name: dataset.column(name) for name in KEY_COLUMNS}
        unknown = pa.nulls(dataset.rows, pa.string())
        index = pa.table({name: unknown if values is None else values for name, values in columns.items()})
        self.index.write(index, store.name.removesuffix(".zarr"), metadata=_metadata_digest(dataset, store))
        return index

    def open(self, name: str) -> Dataset:
        store = self.index.folder / _store_name(name)
        try:
            dataset = open_store(store)
            if _metadata_digest(dataset, store) == self.index.footer(name).get("metadata"):
                return dataset
        except (InputError, FileNotFoundError):
            pass
        raise DamagedSegment(self.index.folder / name)

    def is_whole(self, name: str) -> bool:
        try:
            verify_arrays(stored_arrays(self.open(name)))
        except (InputError, DamagedSegment):
            return False
        return True

    def remove_unindexed(self) -> None:
        indexed = set(map(_store_name, self.index.names()))
        for name in filter(_STORE.fullmatch, publish.names_in(self.index.folder)):
            if name not in indexed:
                publish.remove_ours(self.index.folder / name, _STORE_FILES)


def merge_stores(selection: Selection, store: Location) -> None:
    """Copy rows of stores into an empty folder, a chunk at a time."""
    writer, (first, _) = MatrixWriter(store, None), selection[0]
    for dataset, rows in selection:
        for start in range(0, len(rows), dataset.X.chunk_rows):
            writer.append(dataset.X.read(rows[start : start + dataset.X.chunk_rows]))
    names = {name for dataset, _ in selection for name in dataset.columns}
    columns: dict[str, pa.Array | None] = {name: _merged_column(selection, name) for name in names}
    finish_store(store, str(store), writer.close(first.X.shape[1]), first.schema, columns)


def _merged_column(selection: Selection, name: str) -> pa.Array:
    kind = next(dataset.columns[name].type for dataset, _ in selection if name in dataset.columns)
    return pa.concat_arrays(
        dataset.columns[name].read(rows) if name in dataset.columns else pa.nulls(len(rows), kind)
        for dataset, rows in selection
    )


def _store_name(segment: str) -> str:
    return f"{segment.rpartition('-')[0]}.zarr"


def _metadata_digest(dataset: Dataset, store: Location) -> str:
    """Chunks have checksums of their own, but what says how to read them has none."""
    folders = [store, *(array.location for array in stored_arrays(dataset))]
    return hashlib.sha256(b"".join((folder / "zarr.json").read_bytes() for folder in folders)).hexdigest()
