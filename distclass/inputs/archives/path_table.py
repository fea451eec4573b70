"""A table with a column of paths to images."""

import os
from dataclasses import dataclass, replace

import pyarrow as pa

from distclass.errors import InputError, quoted
from distclass.inputs.listing import MISSING, stat_files
from distclass.inputs.tables import cells
from distclass.inputs.tables.formats import open_columns, open_data
from distclass.inputs.tables.names import Names
from distclass.inputs.tables.roles import RoleColumns, find_roles
from distclass.inputs.tables.source import Matrix, ReadOptions, Request, Source
from distclass.pipeline.job import Job
from distclass.store.location import Location
from distclass.store.schema import Schema

_ROWS_LOOKED_AT = 20


@dataclass(frozen=True)
class PathTable:
    files: pa.Table  # as storage.listing gives them
    ids: pa.Array
    labels: pa.Array | None
    groups: pa.Array | None
    roles: Schema


def path_column(job: Job, table: Location, like: Schema | None) -> str | None:
    """The column of paths; None if the table holds the features that an image model takes."""
    source = open_data(table, (job.reading | {"model_schema": like}))
    if isinstance(source, Matrix) and job.sections["images"].column is None:
        return None
    source = source if isinstance(source, Source) else open_columns(table, job.reading)
    names = Names(source.name, source.names)
    if (given := job.sections["images"].column) is not None:
        return names.require(given, "images.column")
    if like is None or names.first(like.names) is not None:
        return None
    return _column_for_model(source, table.parent, names.first([like.image_column]))


def _column_for_model(source: Source, root: Location, trained_on: str | None) -> str:
    """The column that the model was trained on, if it holds paths; else the only column that names files."""
    first = next(iter(source.batches(Request(list(source.names)))), None)
    if first is None or not first.rows:
        return trained_on or source.names[0]
    found = [name for name in source.names if _names_files(root, first.columns[name][:_ROWS_LOOKED_AT])]
    if trained_on in found or len(found) == 1:
        return trained_on if trained_on in found else found[0]
    problem = f"has several columns of paths ({quoted(found)})" if found else "names no file that exists"
    raise InputError(
        f"The model was trained on images, and the table {source.name} {problem}. "
        "Give a folder of images, or name the column of their paths with --set images.column=NAME."
    )


def _names_files(root: Location, values: pa.Array) -> bool:
    if not cells.is_text(values.type) and not pa.types.is_dictionary(values.type):
        return False
    # A URL counts unasked: to find a column is no reason to call whatever server a cell names.
    paths = [path for path in _as_paths(root, values) if path]
    if any(b"://" in path for path in paths):
        return True
    return any(not (root / os.fsdecode(path)).is_dir() for path in _existing(root, paths))


def _existing(root: Location, paths: list[bytes]) -> list[bytes]:
    return [file["path"] for file in stat_files(root, paths).to_pylist() if file["version"] != MISSING]


def _as_paths(root: Location, values: pa.Array) -> list[bytes]:
    paths = [os.fsencode(text or "") for text in cells.tidy(values, ("",)).to_pylist()]
    # Tables written on Windows part their folders with backslashes.
    return [
        path.replace(b"\\", b"/") if b"\\" in path and not (root / os.fsdecode(path)).exists() else path
        for path in paths
    ]


def read_path_table(table: Location, column: str, options: ReadOptions) -> PathTable:
    """Without a column of ids, the paths are the ids."""
    source = open_columns(table, options)
    roles = find_roles(source, _own_options(source, options))
    roles = replace(roles, columns={"id": column, **roles.columns}, row_names=None)
    columns, paths = RoleColumns(source, roles), []
    for batch in source.batches(Request(list(dict.fromkeys([column, *columns.names.values()])))):
        columns.add(batch)
        paths += _as_paths(table.parent, batch.columns[column])
    ids, labels, groups = (
        cells.as_text(columns.unique_ids()),
        columns.values("label"),
        columns.values("group"),
    )
    files = stat_files(table.parent, paths)
    if paths and options["model_schema"] is None and files["version"].unique().to_pylist() == [MISSING]:
        raise InputError(
            f"No file in column {column!r} of {source.name} exists, such as {os.fsdecode(paths[0])!r}. "
            "Relative paths start from the table's folder."
        )
    named = roles.columns
    schema = Schema(
        (),
        id=named["id"],
        label=named.get("label"),
        group=named.get("group"),
        label_pattern=roles.pattern,
        image_column=column,
    )
    return PathTable(files, ids, labels, groups, schema)


def _own_options(source: Source, options: ReadOptions) -> ReadOptions:
    """Without the roles that are left to a label sheet, or to a DICOM tag."""
    names = Names(source.name, source.names)
    like = options["model_schema"] and replace(options["model_schema"], features=(), named=False)
    own = options | {"group": names.first([options["group"]]), "model_schema": like}
    if options["label_file"] is None:
        return own
    return own | {"id": names.first([options["id"]]), "label": None, "label_pattern": None}
