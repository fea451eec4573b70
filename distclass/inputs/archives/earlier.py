"""Takes the features of unchanged images from the store that a job's [ingest] is about to replace."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError
from distclass.images.settings import Images
from distclass.inputs.archives.archive import WANTED, Archive
from distclass.inputs.archives.corrections import DECODERS, are_corrected
from distclass.inputs.archives.extraction import Sequel
from distclass.inputs.archives.headers import patient_keys, read_headers
from distclass.inputs.archives.twins import find_unchanged
from distclass.inputs.listing import modified
from distclass.inputs.reader import Block
from distclass.inputs.tables.role_types import unsigned_ids
from distclass.store.arrays import verify_arrays
from distclass.store.feature_store import Dataset, open_store, stored_arrays
from distclass.store.location import Location
from distclass.store.schema import PATIENT_COLUMN, PATIENT_TAG, described_views, identity_of

_MOST_ROWS = 2**20  # the client joins the two listings
_EARLIER = "earlier"  # the column of each file's row in that store
_PATIENTS = "patients"  # another, of their keys from the files' headers, if that store has none
_store: ContextVar[tuple[Location | None, int]] = ContextVar("earlier", default=(None, DECODERS))


@contextmanager
def reusing(store: Location, decoders: int) -> Iterator[None]:
    """Only a job does: it trusts a file's version anyway, while `ingest --overwrite` is how to distrust it."""
    before = _store.set((store, decoders))
    try:
        yield
    finally:
        _store.reset(before)


def without_known(archive: Archive, limits: Images) -> tuple[Archive, Sequel | None]:
    """Mark what is still to be measured, and give the function that fills in the rest."""
    store, decoders = _store.get()
    if (earlier := _open(store, archive)) is None or not (known := _known_views(archive, earlier)):
        return archive, None
    files, columns = archive.files.read().combine_chunks(), earlier.columns
    ids = columns["id"].read()
    for name in {"error", "warning"} & columns.keys():  # such a row is measured again, and says so again
        ids = pc.if_else(columns[name].read().is_null(), ids, None)
    stored = pa.table({"id": ids, "source_version": columns["source_version"].read()})
    written = modified(earlier.X.location / "zarr.json")
    upgraded = time.time_ns() if decoders < 3 else written
    at = find_unchanged(files, stored, pa.repeat(written, len(stored)), upgraded)
    paths = files["path"].combine_chunks()
    if archive.schema.image_column is not None:
        paths = unsigned_ids(paths.cast(pa.large_string()).cast(pa.string())).cast(paths.type)
    is_unmoved = pc.equal(files["id"].cast(paths.type), paths)
    at = pc.if_else(is_unmoved, at, None)
    lacks_patients = PATIENT_TAG in archive.schema.keys.keys() - earlier.schema.keys.keys()
    intent, patients = archive.schema.for_processing, None
    if decoders < DECODERS or lacks_patients or intent != earlier.schema.for_processing:
        kept = pc.if_else(at.is_valid(), files["path"], b"").to_pylist()
        headers = read_headers(archive.root, kept, limits if decoders < DECODERS else None)
        at = pc.if_else(are_corrected(headers, decoders, intent), None, at)
        patients = patient_keys(headers) if lacks_patients else None
    every = range(len(archive.views))
    new = [place for place in every if place not in known]
    wanted = pa.array([list(every), new], pa.list_(pa.int64())).take(at.is_valid().cast(pa.int8()))
    sizes = (
        files["size"] if new else pc.if_else(at.is_valid(), 0, files["size"])
    )  # by which work is shared out
    marked = archive.with_columns({WANTED: wanted, _EARLIER: at, _PATIENTS: patients, "size": sizes})
    return replace(marked, labelling=archive.labelling), partial(_filled, earlier, known)


def _open(store: Location | None, archive: Archive) -> Dataset | None:
    if store is None or not 0 < len(archive) <= _MOST_ROWS:
        return None
    try:
        earlier = open_store(store)
        if earlier.rows > _MOST_ROWS or earlier.schema.group_tag != archive.schema.group_tag:
            return None
        verify_arrays(stored_arrays(earlier))
    except InputError:
        return None
    return earlier


def _known_views(archive: Archive, earlier: Dataset) -> dict[int, slice]:
    """Find the store's columns for each view that it has, by the view's place in the archive."""
    described = described_views(earlier.schema.extractor).values()
    stored = list(zip(map(identity_of, described), earlier.schema.views, strict=False))
    return {
        place: own.columns
        for place, view in enumerate(archive.views)
        for identity, own in stored
        if identity == identity_of(view.description) and own.columns.stop - own.columns.start == view.width
    }


def _filled(earlier: Dataset, known: dict[int, slice], listed: Block, parts: list[Block]) -> list[Block]:
    at = listed.columns[_EARLIER]
    rows = np.flatnonzero(at.is_valid().to_numpy(zero_copy_only=False))
    stored, order = np.unique_inverse(at.drop_null().to_numpy())
    X = earlier.X.read(stored)[order]
    for place, columns in known.items():
        parts[place].X[rows] = X[:, columns]
    if _PATIENTS in listed.columns:
        listed.columns[PATIENT_COLUMN] = pc.coalesce(
            listed.columns[PATIENT_COLUMN], listed.columns[_PATIENTS]
        )
    of_headers = ["group"] * bool(earlier.schema.group_tag) + [PATIENT_COLUMN]
    for name in listed.columns.keys() & earlier.columns.keys() & set(of_headers):
        values = earlier.columns[name].read(stored).take(order)
        listed.columns[name] = pc.replace_with_mask(listed.columns[name], at.is_valid(), values)
    return parts
