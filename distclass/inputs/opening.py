"""Decide what DATA is, and open it as `Rows`. No other module does."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import pyarrow as pa

from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.images.settings import image_keys
from distclass.inputs import foreign_zarr, stores
from distclass.inputs.archives import files
from distclass.inputs.archives import opening as archives
from distclass.inputs.arrays import open_array, read_numbers
from distclass.inputs.fingerprint import fingerprint
from distclass.inputs.given_roles import group_pattern, outside_roles
from distclass.inputs.listing import file_versions
from distclass.inputs.reader import Reader
from distclass.inputs.rows import Rows, name_of
from distclass.inputs.tables.clinical import asked_with
from distclass.inputs.tables.columns import Names, ReadOptions, folded, read_options
from distclass.inputs.tables.conversion.formats import BY_SUFFIX
from distclass.inputs.tables.conversion.matrices import Numbers
from distclass.inputs.tables.idle import warn_of_idle_options
from distclass.inputs.tables.label_sheet import LabelSheet, open_sheet
from distclass.inputs.tables.lakes import find_lake, is_lake
from distclass.inputs.tables.opening import open_table
from distclass.inputs.tables.reading import read_table
from distclass.inputs.tables.table import Table
from distclass.inputs.tables.where import parse_where
from distclass.messages import note
from distclass.options.declared import Keeping, Reading
from distclass.options.parsing import given_as, pick, warn_unused
from distclass.options.settings import Settings
from distclass.options.suiting import check_suited
from distclass.store import feature_store
from distclass.store.location import Location, is_pattern
from distclass.store.schema import Schema

_FILES_A_TASK, _SECONDS_A_FILE = 256, 1e-4  # whose versions are looked up


def open_rows(
    workspace: Workspace,
    data: Any,
    options: Reading,
    settings: Settings,
    model_schema: Schema | None = None,
    classes: Sequence[Any] | None = None,
    unique_ids: bool = True,
    more: ReadOptions | None = None,
    cuts: Sequence[str] = (),
) -> Rows:
    """Tell what DATA is and open it, once the options are known to suit it.

    With a model's schema, its columns and roles are looked for, and infinite values are left for it to report.
    Folder names are then labels only if they are among its `classes`. `more` asks for the columns of --by, or
    for every key. `cuts` are paths that parted an earlier listing evenly.
    """
    chosen = read_options(
        model_schema, **pick(Reading, options), **pick(Keeping, options), unique_ids=unique_ids
    )
    chosen |= more or {}
    place = Location.of(data) if isinstance(data, str | os.PathLike) else foreign_zarr.location_of(data)
    data = data if place is None else place
    if (kind := _kind_of(data, chosen)) == "nothing":
        assert model_schema is not None
        no_rows = pa.table(dict.fromkeys(model_schema.names, pa.array([], pa.float64())))
        data, kind, chosen = no_rows, "table", read_options(model_schema)
    name, rows = name_of(data), partial(Rows, workspace, data, chosen, settings)
    if kind == "store":
        stamp = partial(
            _fingerprints, [data / each for each in ("zarr.json", "X", *feature_store.COLUMNS, "kept")]
        )
        store = feature_store.open_store(data)
        _check_options(kind, chosen, settings, name, store.schema.extractor, stores.repeating(store, chosen))
        stores.warn_of_lost_keys(store, chosen)
        read = cache(partial(stores.read_stored, workspace, store, chosen))
        return rows(kind, lambda: read()[0], stamp, lambda: read()[1], extractor=store.schema.extractor)
    if kind == "zarr":
        _check_options(kind, chosen, settings, name)
        X, vectors = foreign_zarr.open_foreign(data, read_options() if chosen["label_file"] else chosen)
        read = cache(
            lambda: stores.read_stored(
                workspace, foreign_zarr.as_dataset(workspace, name, X, vectors, chosen), chosen
            )
        )
        stamp = partial(_fingerprints, [array.location for array in (X, *vectors.values())])
        return rows(kind, lambda: read()[0], stamp, lambda: read()[1])
    found = cache(lambda: _located(workspace, data, chosen) if place is not None else data)
    opened = cache(lambda: open_array(data) if kind == "array" else open_table(found(), chosen, workspace))
    column = files.path_column(opened, data, settings["images"].column, chosen) if kind == "table" else None
    if kind == "images" or column is not None:
        measuring, kind = (
            archives.measuring_of(workspace, name, chosen, settings),
            "paths" if column else kind,
        )
        _check_options(
            kind,
            chosen | {"with_": asked_with(chosen)},
            settings,
            name,
            settled=["with_"] * bool(model_schema),
        )
        table = (opened(), column) if column else None
        listing = cache(
            partial(archives.list_archive, workspace, data, table, chosen, settings, measuring, classes, cuts)
        )
        reader = lambda: archives.read_archive(workspace, listing(), chosen, settings)  # noqa: E731
        return rows(kind, reader, listing=listing, extractor=measuring.schema.extractor)
    _check_options(kind, chosen, settings, name)
    return rows(
        kind,
        lambda: _read(workspace, opened(), chosen, name),
        lambda: place and _versions(workspace, found()),
    )


def _kind_of(data: Any, options: ReadOptions) -> str:
    """Give a column of the table in `options.suiting`, though "table" may yet prove a matrix or paths; or "nothing"."""
    model = options["model_schema"]
    if not isinstance(data, Location):
        is_void = model and getattr(data, "shape", None) == (0, 0) and hasattr(data, "columns")
        return (
            "nothing" if is_void else "table" if hasattr(data, "columns") or hasattr(data, "nnz") else "array"
        )
    if not data.exists():
        if not is_pattern(data.path):
            raise InputError(f"There is no such file or folder: {data!r}.")
        return "table"
    if not data.is_dir():
        return "images" if files.is_image_file(data.parent, os.fsencode(data.name)) else "table"
    if feature_store.read_manifest(data) is not None:
        return "store"
    if foreign_zarr.is_zarr(data):
        return "zarr"
    if is_lake(data):
        return "table"
    # A job's empty delivery is for its gates. Only `predict` does without unique ids, and could score no rows.
    if not (model and options["unique_ids"]) and files.is_empty(data):
        raise InputError(
            f"{data!r} is empty: it holds no images and no table. Check the path, and its mount."
        )
    if (model.extractor if model else options["extractor"]) or files.holds_images(data):
        return "images"
    if (kinds := files.kinds_of_files(data)).keys().isdisjoint(["", ".part", *BY_SUFFIX]):
        files.refuse_other_files(data, kinds)
    return "table" if kinds or not model else "nothing"


def _check_options(
    kind: str,
    options: ReadOptions,
    settings: Settings,
    name: str,
    recorded: Any = None,
    settled: Sequence[str] = (),
) -> None:
    """`recorded` is the extractor that measured a store."""
    if options["group"] and options["group_pattern"]:
        raise InputError("--group and --group-pattern both give the groups. Leave one out.")
    if options["id_pattern"] and not options["label_file"]:
        raise InputError("--id-pattern says how to join a sheet. Add --label-file, or leave it out.")
    model, asked, given = options["model_schema"], options["extractor"], dict[str, Any](options)
    settled = [*settled, *["missing"] * (set(options["missing"]) <= set(model.missing if model else ()))]
    settled += ["extractor"] * bool(model or kind != "table") + ["with_"] * bool(model and kind == "table")
    check_suited(kind, options, name, settled)
    for replacing, what, names in (
        ("groups", "groups", ["group_pattern"]),
        ("y", "labels", ["label_pattern", "label_file"]),
    ):
        if given[replacing] is not None:
            warn_unused(
                [given_as(each, given[each]) for each in names if given[each]],
                f"on the {what}, which {replacing}= gives",
            )
    if kind in ("images", "paths"):
        return
    idle = [*[given_as("extractor", asked)] * bool(asked), *image_keys(settings, asked)]
    if idle and (recorded := model.extractor if model else recorded):
        from distclass.images.views import recorded_measuring

        with suppress(InputError):  # unless they only repeat all that measured the features
            recorded_measuring(Schema((), extractor=recorded), asked, settings)
            idle = [key for key in idle if key.startswith("images.")]
    warn_unused(idle, f"on {name!r}, from which no image is read")


def _fingerprints(places: list[Location]) -> list[str | None]:
    return list(map(fingerprint, places))


def _located(workspace: Workspace, data: Location, options: ReadOptions) -> Any:
    """List a table's files. If the workers do not see them, tasks on them run in this process from now on."""
    lake = find_lake(data, parse_where(options["where"]))
    if lake.files and not workspace.sees(lake.files[0].data):
        note(f"The workers cannot see {data}, so the client reads it for them.")
    return lake


def _versions(workspace: Workspace, lake: Any) -> list[str]:
    """A file that is added to a folder later is not among them, and does no harm."""
    found = [part.data for part in lake.files]
    runs = [found[start : start + _FILES_A_TASK] for start in range(0, len(found), _FILES_A_TASK)]
    seconds = len(found) * _SECONDS_A_FILE
    versions = (
        map(file_versions, runs)
        if len(runs) == 1
        else workspace.map("versions", file_versions, runs, seconds=seconds, reads=found[:1])
    )
    return [str(lake.declared), *versions]


def _read(workspace: Workspace, opened: Table | Numbers, options: ReadOptions, name: str) -> Reader:
    """Make the reader of a table or a matrix, with the labels and groups that come from outside it."""
    own, sheet, pattern = options, None, group_pattern(options)
    is_table = isinstance(opened, Table)
    names = opened.keepable if isinstance(opened, Table) else Names(name, ())
    if not is_table and opened.format != "memory":
        check_suited("matrix", options, name, ["extractor", "with_"])
    if options["label_file"]:
        # A copy of the sheet's label or group in the table must not become a feature.
        label, group = names.first([options["label"]]), names.first([options["group"]])
        table = open_sheet(options, opened.format)
        sheet_group = table.columns.first([options["group"]]) if group else options["group"]
        sheet = LabelSheet(table, options | {"group": sheet_group}, (), names)
        own = options | {"label": label, "group": group, "label_pattern": None, "keep": sheet.left}
        if isinstance(opened, Numbers) and not (options["columns"] or "id" in opened.vectors):
            own["id"] = None  # the sheet's ids are row numbers
        if group and folded(used := sheet.roles.columns.get("group", group)) != folded(group):
            warn_unused([given_as("group", group)], f"on {name}: the groups are {used!r} of {table.name}")
    warn_of_idle_options(own, opened, sheet.table if sheet else None)
    reader = (
        read_table(opened, own, name, workspace)
        if isinstance(opened, Table)
        else read_numbers(workspace, opened, own, name)
    )
    if reader.schema.id is None:
        if (sheet and is_table) or (pattern and options["group_pattern"]):
            option = "--label-file" if sheet else "--group-pattern"
            raise InputError(f"{option} needs --id, to name the column of {name} that it reads.")
        pattern = None
    reader = reader.beside(*outside_roles(workspace, reader, options, sheet, pattern))
    is_seen = not reader.places or workspace.sees(reader.places[0])
    return reader if is_seen else replace(reader, places=None)
