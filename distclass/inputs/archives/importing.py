"""Imports the features that a job of release 0.1.0 cached, as zarr stores, without decoding."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.matrix import spans
from distclass.compute.pieces import Piece
from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.images.picture import Header
from distclass.images.settings import Images
from distclass.inputs.archives.archive import Archive
from distclass.inputs.archives.headers import read_headers
from distclass.inputs.archives.views import entry_rows, patient_keys
from distclass.inputs.listing import modified, row_keys, without_change_times
from distclass.inputs.lookup import BYTES_A_ROW, KEYS, look_up
from distclass.inputs.reader import stored_block
from distclass.store import feature_store, publish
from distclass.store.caches import Cache, Caches, digest_of
from distclass.store.feature_store import Dataset, open_store
from distclass.store.location import Location
from distclass.store.schema import PATIENT_COLUMN, described_views, identity_of

_RUN = r"\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{4}-[0-9a-f]{8}"
_STORE = re.compile(rf"{_RUN}\.zarr")
_OWN_FILES = re.compile(
    rf"decoders-\d|with-patients|for-display|for-processing|{_RUN}-[0-9a-f]{{16}}\.parquet"
    rf"|{publish.TEMPORARY_FILE.pattern}|{_STORE.pattern}/({feature_store.OWN_FILES})"
)


def _folder(root: Location, archive: Archive, place: int) -> Location:
    made_by = {
        "extractor": identity_of(archive.views[place].description),
        "group_tag": archive.schema.group_tag,
    }
    return root / "features" / digest_of(made_by)[:16]


class _Old(NamedTuple):
    """A store that has the features of a view."""

    store: Dataset
    columns: slice
    written: int  # the time, in nanoseconds
    is_oldest: bool  # its decoders misread more TIFF and DICOM files than a header can tell


def _old_stores(caches: Caches, archive: Archive, place: int) -> Iterator[_Old]:
    """Yield the stores of the old cache, newest first, and the one that [ingest] is about to replace."""
    names = publish.names_in(folder := _folder(caches.root, archive, place))
    for name in sorted(filter(_STORE.fullmatch, names), reverse=True):
        with suppress(InputError):  # a kill left it unfinished
            written = int(1e9 * datetime.fromisoformat(name.partition("-")[0]).timestamp())
            yield _Old(
                open_store(folder / name),
                slice(None),
                written,
                not any(each.startswith("decoders-") for each in names),
            )
    with suppress(InputError):
        if caches.replaced and (store := open_store(caches.replaced)).format < 5:
            own, view = store.schema, archive.views[place]
            for described, columns in zip(described_views(own.extractor).values(), own.views, strict=False):
                is_alike = (
                    identity_of(described) == identity_of(view.description)
                    and own.group_tag == archive.schema.group_tag
                )
                if is_alike and len(own.features[columns.columns]) == view.width:
                    yield _Old(
                        store, columns.columns, modified(store.X.location / "zarr.json"), store.format < 2
                    )


def import_features(
    workspace: Workspace,
    archive: Archive,
    limits: Images,
    caches: Caches,
    place: int,
    cache: Cache,
    keys: Sequence[Piece],
) -> bool:
    """Copy into a view's cache what old stores have of these files, and tell whether they had any."""
    stores = list(_old_stores(caches, archive, place))
    size = BYTES_A_ROW * sum(each.store.rows for each in stores)
    found = look_up(workspace, keys, [partial(_keys, each) for each in stores], size, True, _unchanged)
    copy, used = partial(_copy, archive, place, limits, cache), [(stores[at], found[at]) for at in found]
    list(
        workspace.map(
            "import", copy, used, "Importing the cache", reads=[archive.root], writes=[cache.folder]
        )
    )
    return bool(found)


def remove_imported(root: Location, archive: Archive | None, named: Collection[str]) -> None:
    """Remove the old scores, and the old features that are imported or that no kept run has `named`."""
    imported = (
        [] if archive is None else [_folder(root, archive, at).name for at in range(len(archive.views))]
    )
    for kind in {"features", "scores"}.intersection(publish.names_in(root)):
        for key in filter(re.compile("[0-9a-f]{16}").fullmatch, publish.names_in(root / kind)):
            if kind == "scores" or key in imported or f"{kind}/{key}" not in named:
                publish.remove_ours(root / kind / key, _OWN_FILES)
        publish.remove_ours(root / kind, re.compile("(?!)"))  # the folder itself, if it is empty


def _keys(old: _Old) -> pa.Table:
    """List a store's rows that have features. One of several views may have failed in a row with a warning."""
    names = ["id", "source_version", "error", *["warning"] * (len(old.store.schema.views) > 1)]
    try:
        ids, versions, *faults = (old.store.columns[name].read() for name in names)
    except InputError:
        ids = versions = pa.array([], pa.string())
        faults = [ids]
    table = pa.table(
        {
            "id": ids,
            "source_version": versions,
            "at": np.arange(len(ids)),
            "cached": np.full(len(ids), old.written),
        }
    )
    return table.filter(pc.coalesce(*faults).is_null())


def _unchanged(wanted: pa.Table, known: pa.Table) -> pa.ChunkedArray:
    """Match versions that lack change times. A twin is unchanged if its own lies before it was cached.

    If most files have a later one, they were copied as a whole, and all are trusted.
    """
    plain = without_change_times(wanted["source_version"])
    at = pc.index_in(row_keys(wanted["id"], plain), row_keys(known["id"], known["source_version"]))
    is_later = pc.greater_equal(wanted["changed"], known["cached"].take(at))
    later, earlier = (pc.sum(each, min_count=0).as_py() for each in (is_later, pc.invert(is_later)))
    if not earlier or later > earlier + 1:
        return at
    return pc.if_else(pc.and_kleene(pc.not_equal(plain, wanted["source_version"]), is_later), None, at)


def _copy(archive: Archive, place: int, limits: Images, cache: Cache, used: tuple[_Old, Piece]) -> None:
    """Leave out the files that get other pixels today, or are of the wrong kind, as their headers tell."""

    def is_sound(header: Header | None) -> bool:
        return (
            header is not None
            and header.was_misread is False
            and not (is_oldest and header.format in ("TIFF", "DICOM"))
            and archive.schema.for_processing in (None, header.for_processing)
        )

    ((store, columns, _, is_oldest), piece), view = used, archive.views[place]
    found = piece().sort_by("at")
    if archive.root.has_keys:  # such a key got the pixels of another
        found = found.filter(pc.invert(pc.match_substring_regex(found["path"], r"(^|[^:]/)\.{0,2}/")))
    for rows in filter(None, spans(len(found), entry_rows(view))):
        files = found[rows.start : rows.stop]
        headers = read_headers(archive.root, files["path"].to_pylist(), limits)
        try:
            block = stored_block(store, files["at"].to_numpy())
        except InputError:  # it is damaged
            return
        texts = {
            name: block.columns.get(name, pa.nulls(len(block), pa.string()))
            for name in ("error", "warning", "group")
        }
        X = pa.array(
            list(map(np.ndarray.tobytes, block.X[:, columns].astype(view.dtype))),
            pa.binary(view.width * view.dtype.itemsize),
        )
        patients = patient_keys([header and header.patient for header in headers])
        entry = pa.table(texts | {PATIENT_COLUMN: patients, "X": X} | {name: files[name] for name in KEYS})
        cache.add(entry.filter(list(map(is_sound, headers))))
