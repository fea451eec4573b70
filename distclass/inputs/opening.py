"""Decide what DATA is, and open it as `Rows`. No other module does."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import pyarrow as pa

from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.images.settings import image_keys
from distclass.inputs import foreign_zarr, stores, tabular
from distclass.inputs.archives import naming
from distclass.inputs.archives import opening as archives
from distclass.inputs.archives.files import list_images, shards_at
from distclass.inputs.archives.members import has_pictures
from distclass.inputs.archives.path_tables import first_readable, holds_pictures, path_column
from distclass.inputs.arrays import open_array
from distclass.inputs.fingerprint import fingerprint
from distclass.inputs.globs import match_glob
from distclass.inputs.listing import Entry
from distclass.inputs.rows import Rows
from distclass.inputs.tables.clinical import asked_with
from distclass.inputs.tables.columns import ReadOptions, ranking_options, read_options
from distclass.inputs.tables.conversion.formats import BY_SUFFIX
from distclass.inputs.tables.conversion.streams import suffix
from distclass.inputs.tables.lakes import is_lake
from distclass.inputs.tables.opening import named, open_table
from distclass.inputs.tables.table import Table
from distclass.inputs.walking import is_hidden, walk
from distclass.options.declared import Keeping, Reading
from distclass.options.parsing import given_as, pick, warn_unused
from distclass.options.settings import Settings
from distclass.options.suiting import check_suited
from distclass.store import feature_store
from distclass.store.caches import Caches
from distclass.store.location import Location, is_pattern
from distclass.store.schema import Schema


def open_rows(
    workspace: Workspace,
    data: Any,
    options: Reading,
    settings: Settings,
    model_schema: Schema | None = None,
    classes: Sequence[Any] | None = None,
    unique_ids: bool = True,
    more: ReadOptions | None = None,
    caches: Caches | None = None,
) -> Rows:
    """Tell what DATA is and open it, once the options are known to suit it.

    With a model's schema, its columns and roles are looked for, and infinite values are left for it to report.
    Folder names are then labels only if they are among its `classes`. `more` asks for the columns of --by, or
    for every key. With `caches`, an image is measured only if they lack it.
    """
    chosen = read_options(model_schema, unique_ids, **pick(Reading, options), **pick(Keeping, options)) | (
        more or {}
    )
    chosen |= ranking_options(options)
    data = (
        Location.of(data) if isinstance(data, str | os.PathLike) else foreign_zarr.location_of(data) or data
    )
    rows = Rows(workspace, data, chosen, settings, _kind_of(data, chosen), caches=caches)
    if rows.kind in ("store", "zarr"):
        return _stored(rows)
    if model_schema and rows.kind == "nothing":
        data = pa.table(dict.fromkeys(model_schema.names, pa.array([], pa.float64())))
        rows = Rows(workspace, data, chosen := read_options(model_schema), settings, "table")
    is_file = isinstance(data, Location)
    found = cache(lambda: tabular.find_files(workspace, data, chosen) if is_file else data)
    opened = cache(
        lambda: (
            open_array(workspace, data) if rows.kind == "array" else open_table(found(), chosen, workspace)
        )
    )
    if rows.kind == "images":
        return _archived(replace(rows, files=cache(lambda: list_images(workspace, data))), None, classes)
    rows = replace(rows, lake=found if is_file else None)
    sample = cache(lambda: first_readable(opened, found, chosen)) if is_file else opened
    if rows.kind == "table" and (column := path_column(sample, data, settings["images"].column, chosen)):
        if holds_pictures(table := named(sample()), column):
            parts = [part.data for part in found().files]
            rows = replace(rows, files=cache(lambda: shards_at(workspace, data, parts, column)))
        return _archived(replace(rows, kind="paths"), (table, column), classes)
    _check_options(rows)
    return replace(
        rows,
        open_reader=lambda: tabular.read_tabular(workspace, opened(), chosen, rows.name),
        stamp=lambda: is_file and tabular.versions_of(workspace, found()),
    )


def _stored(rows: Rows) -> Rows:
    options = rows.options
    if rows.kind == "store":
        store = feature_store.open_store(rows.data)
        _check_options(
            rows := replace(rows, extractor=store.schema.extractor), stores.repeating(store, options)
        )
        stores.warn_of_lost_keys(store, options)
        # Not the whole folder, in which an output may be staged
        places = [rows.data / name for name in ("zarr.json", "X", *feature_store.COLUMNS, "kept")]
    else:
        _check_options(rows)
        X, vectors = foreign_zarr.open_foreign(
            rows.data, read_options() if options["label_file"] else options
        )
        store = foreign_zarr.as_dataset(rows.workspace, rows.name, X, vectors, options)
        places = [array.location for array in (X, *vectors.values())]
    read = cache(lambda: stores.read_stored(rows.workspace, store, options))
    return replace(
        rows,
        open_reader=lambda: read()[0],
        in_place=lambda: read()[1],
        stamp=lambda: list(map(fingerprint, places)),
    )


def _archived(rows: Rows, in_table: tuple[Table, str] | None, classes: Sequence[Any] | None) -> Rows:
    measuring = archives.measuring_of(rows)  # a wrong extractor is the first thing to report
    _check_options(rows, ["categorical"] if asked_with(rows.options) else [])
    listing = cache(lambda: archives.list_archive(rows, in_table, measuring, classes))
    return replace(
        rows,
        open_reader=lambda: archives.read_archive(rows, listing()),
        listing=listing,
        measured=measuring.schema,
        extractor=measuring.schema.extractor,
    )


def _kind_of(data: Any, options: ReadOptions) -> str:
    """Give a column of the table in `options.suiting`, though "table" may yet prove a matrix or paths; or "nothing"."""
    model = options["model_schema"]
    if not isinstance(data, Location):
        if not hasattr(data, "columns"):
            return "table" if hasattr(data, "nnz") else "array"
        return "nothing" if model and not len(data.columns) and not len(data) else "table"
    measures = bool(model.extractor if model else options["extractor"])
    if not data.exists():
        if not is_pattern(data.path):
            raise InputError(f"There is no such file or folder: {data!r}.")
        root, matches = (data, []) if suffix(data.name) in BY_SUFFIX else match_glob(data)
        # Hive's parts have no ending, and those that `where` rules out must stay unopened.
        files = (each for each in matches if measures or not re.search(rb"=[^/]*/[^/.]+$", each[0]))
        return "images" if _holds_images(root, files, measures) else "table"
    if not data.is_dir():
        # A zip may as well be a table of paths.
        is_meant = measures and not data.is_named_zip
        return (
            "images" if _holds_images(data.parent, [(os.fsencode(data.name), 0, "")], is_meant) else "table"
        )
    if feature_store.read_manifest(data) is not None:
        return "store"
    if foreign_zarr.is_zarr(data):
        return "zarr"
    if is_lake(data):
        return "table"
    # A job's empty delivery is for its gates. Only `predict` does without unique ids, and could score no rows.
    if not (model and options["unique_ids"]) and naming.is_empty(data):
        raise InputError(
            f"{data!r} is empty: it holds no images and no table. Check the path, and its mount."
        )
    if _holds_images(data, (each for each in walk(data) if not is_hidden(each[0])), measures):
        return "images"
    kinds = naming.kinds_of_files(data)
    if measures and ".parquet" not in kinds:
        return "images"
    if kinds.keys().isdisjoint(["", ".part", *BY_SUFFIX]):
        naming.refuse_other_files(data, kinds)
    return "table" if kinds or not model else "nothing"


def _holds_images(root: Location, files: Iterable[Entry], measures: bool) -> bool:
    """Tell whether some files are images or shards. Unless an extractor `measures` them, one shard is looked into."""
    shard = None
    for path, _, _ in files:
        if naming.is_named_shard(path):
            shard = shard or root / os.fsdecode(path)
        if (shard and measures) or naming.is_image_file(root, path):
            return True
    return shard is not None and has_pictures(shard)


def _check_options(rows: Rows, settled: Sequence[str] = ()) -> None:
    """Refuse the options that cannot be honoured, and warn of those without effect. The `settled` ones are in order."""
    options: Any = rows.options
    if options["group"] and options["group_pattern"]:
        raise InputError("--group and --group-pattern both give the groups. Leave one out.")
    if options["id_pattern"] and not options["label_file"]:
        raise InputError("--id-pattern says how to join a sheet. Add --label-file, or leave it out.")
    model, asked = options["model_schema"], options["extractor"]
    if model:  # which has its own of these
        settled = [*settled, "extractor", *["missing"] * set(model.missing).issuperset(options["missing"])]
        settled = [*settled, "with_"] if rows.kind in ("table", "images") else settled
    check_suited(rows.kind, options, rows.name, settled)
    for name in ("group_pattern", "label_pattern", "label_file"):
        keyword = "y" if (role := name.partition("_")[0]) == "label" else "groups"
        if options[name] and options[keyword] is not None:
            warn_unused([given_as(name, options[name])], f"on the {role}s, which {keyword}= gives")
    idle = [*[given_as("extractor", asked)] * bool(asked), *image_keys(rows.settings, asked)]
    if not idle or rows.kind in ("images", "paths"):
        return
    if recorded := model.extractor if model else rows.extractor:
        from distclass.images.views import recorded_measuring

        with suppress(InputError):  # unless they only repeat all that measured the features
            recorded_measuring(model or Schema((), extractor=recorded), asked, rows.settings)
            idle = [key for key in idle if key.startswith("images.")]
    warn_unused(idle, f"on {rows.name!r}, from which no image is read")
