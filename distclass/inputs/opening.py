"""Decides what DATA is. No other module does."""

import os
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.inputs import foreign_zarr
from distclass.inputs.archives.files import (
    holds_images,
    is_empty,
    is_image_file,
    kinds_of_files,
    path_column,
    refuse_other_files,
)
from distclass.inputs.archives.source import ArchiveSource
from distclass.inputs.arrays import ArraySource, StoreSource, ZarrSource
from distclass.inputs.source import Source
from distclass.inputs.tables.columns import ReadOptions, read_options
from distclass.inputs.tables.formats import is_table, may_be_a_table
from distclass.inputs.tables.source import TableSource
from distclass.inputs.tables.where import refuse_where
from distclass.options.declared import Keeping, Reading
from distclass.options.parsing import pick
from distclass.options.settings import Settings
from distclass.store import feature_store
from distclass.store.location import Location, is_pattern
from distclass.store.schema import Schema, described_views


def open_source(
    workspace: Workspace,
    data: Any,
    options: Reading,
    settings: Settings,
    model_schema: Schema | None = None,
    classes: Sequence[Any] | None = None,
    unique_ids: bool = True,
    more: ReadOptions | None = None,
) -> Source:
    """Tell what DATA is and return its source, once the options are known to suit it. No row is read yet.

    With a model's schema, its columns and roles are looked for, and infinite values are left for it to report.
    Folder names are then labels only if they are among its `classes`. `more` asks for the columns of --by, or
    for every key.
    """
    reading = read_options(
        model_schema, **pick(Reading, options), **pick(Keeping, options), unique_ids=unique_ids
    ) | (more or {})
    place = Location.of(data) if isinstance(data, str | os.PathLike) else foreign_zarr.location_of(data)
    given = workspace, data if place is None else place, reading, settings
    if place is None:
        if not hasattr(data, "columns") and not hasattr(data, "nnz"):
            refuse_where(reading["where"], "DATA")
            return ArraySource(*given)
    elif not place.exists():
        if not is_pattern(place.path):
            raise InputError(f"There is no such file or folder: {place!r}.")
    elif not place.is_dir():
        if is_image_file(place.parent, os.fsencode(place.name)):
            return _archive(*given, None, classes)
    elif feature_store.read_manifest(place) is not None:
        return StoreSource(*given)
    elif foreign_zarr.is_zarr(place):
        refuse_where(reading["where"], str(place))
        return ZarrSource(*given)
    elif not is_table(place):
        # A job's empty delivery is for its gates. Only `predict` does without unique ids, and could score no rows.
        if not (model_schema and unique_ids) and is_empty(place):
            raise InputError(
                f"{place!r} is empty: it holds no images and no table. Check the path, and its mount."
            )
        if _expects_images(reading) or holds_images(place):
            return _archive(*given, None, classes)
        if not any(map(may_be_a_table, kinds := kinds_of_files(place))):
            refuse_other_files(place, kinds)
        if not kinds and model_schema:
            no_rows = pa.table(dict.fromkeys(model_schema.names, pa.array([], pa.float64())))
            return TableSource(workspace, no_rows, read_options(model_schema), settings)
    column = path_column(given[1], settings["images"].column, reading)
    return TableSource(*given) if column is None else _archive(*given, column, classes)


def _archive(workspace: Workspace, *given: Any) -> ArchiveSource:
    source = ArchiveSource(workspace, *given)
    if any("network" in view for view in described_views(source.extractor).values()):
        workspace.require_packages(["onnxruntime"])
    return source


def _expects_images(options: ReadOptions) -> bool:
    return bool(model.extractor if (model := options["model_schema"]) else options["extractor"])
