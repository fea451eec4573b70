"""The caches of a job output. Each is a folder of segments: Parquet files that are named after their checksums.

Every segment has the columns `id`, `source_version` and `error`, and a row answers for its id and version.
Segments of scores hold the predictions; segments of features are each the index of a feature store beside them.
"""

import hashlib
import json
import re
import uuid
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from distclass.errors import DistclassError, InputError
from distclass.inputs.reader import Block, recut
from distclass.messages import warn
from distclass.nightly.record import RUN_ID
from distclass.store import feature_store, publish
from distclass.store.arrays import default_chunk_rows, verify_arrays
from distclass.store.feature_store import Dataset, declare_store, finish_store, open_store, stored_arrays
from distclass.store.formats import Format, Json, footer_of
from distclass.store.location import Location
from distclass.store.schema import PATIENT_COLUMN, Schema

FORMAT = Format("cache segment", 1)
LEAST_USED_SHARE = 0.75  # cache entries with fewer live rows than this are rewritten
DECODED_BY = "decoders-"  # begins the name of an empty file: no row here is older than these
WITH_PATIENTS = "with-patients"  # another: no row here lacks its DICOM file's PatientID
INTENTS = {False: "for-display", True: "for-processing"}  # and one of these: every row is of such an image
_KEY_COLUMNS = ["id", "source_version", "error"]
_CACHE_KEY = re.compile(r"[0-9a-f]{16}")
_STEM = rf"{RUN_ID.pattern}-[0-9a-f]{{8}}"
_SEGMENT = re.compile(rf"{_STEM}-[0-9a-f]{{16}}\.parquet")
_STORE, _STORE_FILES = re.compile(rf"{_STEM}\.zarr"), re.compile(feature_store.OWN_FILES)
_CACHE_FILES = re.compile(
    rf"{WITH_PATIENTS}|{'|'.join(INTENTS.values())}|{DECODED_BY}\d+|{_SEGMENT.pattern}|{publish.TEMPORARY_FILE.pattern}"
    rf"|{_STORE.pattern}/({_STORE_FILES.pattern})"
)


class DamagedSegment(DistclassError):
    """A segment is gone or not as it was written. Its rows can be computed again."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.location = location

    def __str__(self) -> str:
        return f"The cache entry {self.location!r} is missing or damaged."

    def discard(self) -> None:
        warn(f"{self} Its rows are computed again.")
        publish.remove_file(self.location)


@dataclass(frozen=True)
class Segments:
    folder: Location
    run_id: str  # of the run that reads and writes

    @classmethod
    def open(cls, parent: Location, run_id: str, made_by: Json) -> Self:
        """Open the cache whose entries follow from `made_by`, their id and their version, and from nothing else."""
        key = hashlib.sha256(json.dumps(made_by, sort_keys=True).encode()).hexdigest()[:16]
        cache = cls(parent / key, run_id)
        cache.folder.make_dir()
        for name in filter(publish.TEMPORARY_FILE.fullmatch, publish.names_in(cache.folder)):
            cache.remove(name)
        return cache

    @property
    def name(self) -> str:
        """Name the cache as a run's record does."""
        return f"{self.folder.parent.name}/{self.folder.name}"

    def names(self) -> list[str]:
        """List the segments, newest first."""
        return sorted(filter(_SEGMENT.fullmatch, publish.names_in(self.folder)), reverse=True)

    def write(self, table: pa.Table, stem: str | None = None, **footer: Any) -> None:
        content = FORMAT.parquet(table, footer, use_dictionary=False, write_statistics=False)
        publish.publish_file(self.folder / f"{stem or self._new_stem()}{_ending(content)}", content)

    def read(self, name: str, columns: list[str] | None = None) -> pa.Table:
        return self._open(name).read(columns, use_threads=False)

    def remove(self, name: str) -> None:
        publish.remove_file(self.folder / name)

    def fail(self, name: str, rows: np.ndarray, error: str) -> bool:
        """Copy a segment with an error for some rows, which are then computed again. Tell whether any had none."""
        file = self._open(name)
        table = file.read(use_threads=False)
        failing = pc.and_(rows, table["error"].is_null())
        if is_changed := bool(pc.any(failing).as_py()):
            errors = pc.if_else(failing, error, table["error"])
            table = table.set_column(table.column_names.index("error"), "error", errors)
            footer = {key: value for key, value in footer_of(file).items() if key == "metadata"}
            self.write(table, name.rpartition("-")[0], **footer)
        return is_changed

    def _new_stem(self) -> str:
        return f"{self.run_id}-{uuid.uuid4().hex[:8]}"

    def _open(self, name: str) -> pq.ParquetFile:
        location = self.folder / name
        try:
            content = location.read_bytes()
        except FileNotFoundError:
            raise DamagedSegment(location) from None
        if name.endswith(_ending(content)):
            file = pq.ParquetFile(pa.BufferReader(content))
            if FORMAT.is_on(footer := footer_of(file)) and footer["format"] <= FORMAT.version:
                return file
        raise DamagedSegment(location)


class FeatureCache(Segments):
    """Keeps the features of images. A store is written in place, and counts once its segment exists."""

    def add(self, blocks: Iterator[Block], rows: int, schema: Schema) -> None:
        """Write so many rows as a store, a chunk at a time, and then its segment."""
        stem, first, with_gaps = self._new_stem(), next(blocks), set[str]()
        store, schema = self.folder / f"{stem}.zarr", replace(schema, networks=None)  # the model has them
        dataset = declare_store(
            store, str(store), schema, rows, min(rows, default_chunk_rows(first.X[0].nbytes)), first
        )
        chunks = dataset.X.chunks
        for chunk, block in zip(chunks, recut(chain([first], blocks), map(len, chunks)), strict=True):
            with_gaps |= dataset.write(chunk.start, block)
        if dataset.columns[PATIENT_COLUMN].read().null_count == rows:  # they are no DICOM files
            del dataset.columns[PATIENT_COLUMN]
        columns = finish_store(store, dataset, with_gaps).columns
        index = pa.table({name: columns[name].read() for name in _KEY_COLUMNS})
        self.write(index, stem, metadata=_metadata_digest(open_store(store), store))

    def dataset(self, name: str) -> Dataset:
        store = self.folder / _store_name(name)
        try:
            dataset = open_store(store)
            if _metadata_digest(dataset, store) == footer_of(self._open(name)).get("metadata"):
                return dataset
        except (InputError, FileNotFoundError):
            pass
        raise DamagedSegment(self.folder / name)

    def is_whole(self, name: str) -> bool:
        try:
            verify_arrays(stored_arrays(self.dataset(name)))
        except (InputError, DamagedSegment):
            return False
        return True

    def remove_unindexed(self) -> None:
        indexed = set(map(_store_name, self.names()))
        for name in filter(_STORE.fullmatch, publish.names_in(self.folder)):
            if name not in indexed:
                publish.remove_ours(self.folder / name, _STORE_FILES)


def prune_caches(root: Location, named: Collection[str]) -> None:
    """Remove every cache whose name is not among these."""
    for kind in ("features", "scores"):
        for key in filter(_CACHE_KEY.fullmatch, publish.names_in(root / kind)):
            if f"{kind}/{key}" not in named:
                publish.remove_ours(root / kind / key, _CACHE_FILES)


def _ending(content: bytes) -> str:
    return f"-{hashlib.sha256(content).hexdigest()[:16]}.parquet"


def _store_name(segment: str) -> str:
    return f"{segment.rpartition('-')[0]}.zarr"


def _metadata_digest(dataset: Dataset, store: Location) -> str:
    """Hash the files that say how to read the chunks. Unlike the chunks, they have no checksums of their own."""
    folders = [store, *(array.location for array in stored_arrays(dataset))]
    return hashlib.sha256(b"".join((folder / "zarr.json").read_bytes() for folder in folders)).hexdigest()
