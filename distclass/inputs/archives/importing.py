"""Imports the features that a job of release 0.1.0 cached, as zarr stores in cache/features, without decoding."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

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
from distclass.inputs.listing import row_keys, without_change_times
from distclass.inputs.lookup import BYTES_A_ROW, KEYS, look_up
from distclass.inputs.reader import stored_block
from distclass.store import feature_store, publish
from distclass.store.caches import Cache, digest_of
from distclass.store.feature_store import Dataset, open_store
from distclass.store.location import Location
from distclass.store.schema import PATIENT_COLUMN, identity_of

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


def import_features(
    workspace: Workspace, archive: Archive, limits: Images, place: int, cache: Cache, keys: Sequence[Piece]
) -> bool:
    """Copy into a view's cache what the old one has of these files, and tell whether there was an old one."""
    folder, stores = _folder(cache.folder.parent.parent, archive, place), list[Dataset]()
    names = publish.names_in(folder)
    for name in sorted(filter(_STORE.fullmatch, names), reverse=True):
        with suppress(InputError):  # a kill left it unfinished
            stores.append(open_store(folder / name))
    size = BYTES_A_ROW * sum(store.rows for store in stores)
    found = look_up(workspace, keys, [partial(_keys, store) for store in stores], size, True, _unchanged)
    is_oldest = not any(name.startswith("decoders-") for name in names)
    copy, used = (
        partial(_copy, archive, place, limits, is_oldest, cache),
        [(stores[at], found[at]) for at in found],
    )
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


def _keys(store: Dataset) -> pa.Table:
    """List a store's rows that have features, each with the time at which it was cached."""
    cached = datetime.fromisoformat(store.X.location.parent.name.partition("-")[0]).timestamp()
    try:
        columns = {name: store.columns[name].read() for name in ("id", "source_version", "error")}
    except InputError:
        columns = dict.fromkeys(("id", "source_version", "error"), pa.array([], pa.string()))
    rows = len(columns["id"])
    table = pa.table(columns | {"at": np.arange(rows), "cached": np.full(rows, int(cached * 1e9))})
    return table.filter(table["error"].is_null())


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


def _copy(
    archive: Archive, place: int, limits: Images, is_oldest: bool, cache: Cache, used: tuple[Dataset, Piece]
) -> None:
    """Leave out the files that get other pixels today, or are of the wrong kind, as their headers tell."""

    def is_sound(header: Header | None) -> bool:
        return (
            header is not None
            and header.was_misread is False
            and not (is_oldest and header.format in ("TIFF", "DICOM"))
            and archive.schema.for_processing in (None, header.for_processing)
        )

    (store, piece), view = used, archive.views[place]
    found = piece().sort_by("at")
    for rows in spans(len(found), entry_rows(view)):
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
            list(map(np.ndarray.tobytes, block.X.astype(view.dtype))),
            pa.binary(view.width * view.dtype.itemsize),
        )
        patients = patient_keys([header and header.patient for header in headers])
        entry = pa.table(texts | {PATIENT_COLUMN: patients, "X": X} | {name: files[name] for name in KEYS})
        cache.add(entry.filter(list(map(is_sound, headers))))
