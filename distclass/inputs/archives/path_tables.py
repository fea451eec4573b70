"""Archives that a table makes: by a column of paths, or in Parquet by a column of pictures. Nothing is decoded."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise, takewhile
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.matrix import edges_of
from distclass.compute.pieces import Pieces
from distclass.compute.workspace import Workspace
from distclass.errors import InputError, quoted
from distclass.inputs.archives.archive import Archive, as_columns, in_pieces
from distclass.inputs.archives.files import as_members, checked
from distclass.inputs.archives.members import Shard, first_pictures, is_of_pictures
from distclass.inputs.archives.shards import DAMAGED
from distclass.inputs.fetching import locate
from distclass.inputs.listing import MISSING, stat_files
from distclass.inputs.tables.cells import as_text, is_text, tidy
from distclass.inputs.tables.clinical import choose_with
from distclass.inputs.tables.columns import ReadOptions
from distclass.inputs.tables.conversion.streams import suffix
from distclass.inputs.tables.joining import name_of, other_folder, parts_of, renaming
from distclass.inputs.tables.label_sheet import LabelSheet
from distclass.inputs.tables.lakes import Lake
from distclass.inputs.tables.opening import named, open_table
from distclass.inputs.tables.reading import read_columns
from distclass.inputs.tables.roles import find_keys, find_roles
from distclass.inputs.tables.table import Table
from distclass.messages import warn
from distclass.store.arrays import in_chunks
from distclass.store.columns import with_columns
from distclass.store.location import Location
from distclass.store.schema import COLUMNS_VIEW, Schema
from distclass.store.urls import unsigned

_ROWS_LOOKED_AT = 20
_SECONDS_A_FILE = 5e-5  # to find it
_PATHS_A_TASK = 2**13


def path_column(opened: Callable[[], Any], data: Any, given: str | None, options: ReadOptions) -> str | None:
    """Find a table's column of paths or pictures: the one that is `given`, or else the one that it must be.

    None means that the table holds features.
    """
    model = options["model_schema"]
    if given is not None:
        return named(opened()).keepable.require(given, "images.column")
    if (model and model.extractor is None) or not isinstance(table := opened(), Table):
        return None
    if model is None:
        return _picture_column(table, options)
    if table.columns.first(each.name for each in model.features if each.view != COLUMNS_VIEW) is not None:
        return None
    trained_on = table.columns.first([model.image_column])
    return _picture_column(table, options) or _column_for_model(table, _root_of(data), trained_on)


def first_readable(opened: Callable[[], Any], found: Callable[[], Lake], options: ReadOptions) -> Any:
    """Open a table. If its first files are damaged shards of pictures, another tells the columns."""
    try:
        return opened()
    except InputError:
        for part in (
            part for part in found().files[1:_ROWS_LOOKED_AT] if suffix(part.data.name) == ".parquet"
        ):
            with suppress(InputError):
                if _picture_column(
                    table := named(open_table(replace(found(), files=[part]), options)), options
                ):
                    return table
        raise


def holds_pictures(table: Table, column: str) -> bool:
    return table.format == "parquet" and is_of_pictures(table.types.get(column, pa.null()))


def _picture_column(table: Table, options: ReadOptions) -> str | None:
    """Find the column whose first cells are pictures. Of several, it is the model's, or the one named `image`."""
    model, dropped = options["model_schema"], table.keepable.dropped(options["drop"], strict=False)
    found = [name for name in table.types if holds_pictures(table, name) and name not in dropped]
    if model and model.image_column in found:
        return model.image_column
    found = [name for name in found if _starts_with_pictures(table, name)]
    if len(found) > 1 and "image" not in found:
        raise InputError(
            f"{table.name} has several columns of pictures ({quoted(found)}). Name one with --set images.column=NAME."
        )
    return "image" if "image" in found else next(iter(found), None)


def _starts_with_pictures(table: Table, column: str) -> bool:
    from distclass.images.decode import HEAD_BYTES, format_of

    shards = (Shard(each.data, "", 0, None, column) for each in table.fragments)
    first = next(filter(None, (first_pictures(each, _ROWS_LOOKED_AT) for each in shards)), [])
    cells = [each.content or b"" for each in first]
    # An id or a text may begin as a picture does, but not many of them, nor a long one of bytes.
    return 2 * sum(
        bool(format_of(cell)) and (len(cell) > HEAD_BYTES or not cell.isascii()) for cell in cells
    ) > len(cells)


def _root_of(table: Any) -> Location:
    return table.parent if isinstance(table, Location) else Location.of(".")


def _column_for_model(source: Table, root: Location, trained_on: str | None) -> str:
    """Take the column that the model was trained on, if it holds paths; else the only column that names files."""
    if (first := source.head(source.names)) is None:
        return trained_on or source.names[0]
    found = [name for name in source.names if _names_files(root, first.get(name)[:_ROWS_LOOKED_AT])]
    if trained_on in found or len(found) == 1:
        return trained_on if trained_on in found else found[0]
    problem = f"has several columns of paths ({quoted(found)})" if found else "names no file that exists"
    raise InputError(
        f"The model was trained on images, and the table {source.name} {problem}. "
        "Give a folder of images, or name the column of their paths with --set images.column=NAME."
    )


def _names_files(root: Location, values: pa.Array) -> bool:
    if not is_text(values.type) and not pa.types.is_dictionary(values.type):
        return False
    # A URL counts unasked: to find a column is no reason to call whatever server a cell names.
    paths = [path for path in _as_paths(values) if path]
    if any(b"://" in path for path in paths):
        return True
    return any(not (root / os.fsdecode(path)).is_dir() for path in _existing(root, _from_root(root, paths)))


def _existing(root: Location, paths: list[bytes]) -> list[bytes]:
    return [file["path"] for file in _find(root, paths).to_pylist() if file["source_version"] != MISSING]


def _as_paths(values: pa.Array) -> list[bytes]:
    return [os.fsencode(text or "") for text in tidy(values, ("",)).to_pylist()]


def _find(root: Location, paths: list[bytes]) -> pa.Table:
    """Describe the files, each under the first of its spellings that exists."""
    spellings = [_spellings(_as_key(root, path)) for path in paths]
    files = stat_files(root, [path for each in spellings for path in each])
    is_there = pc.not_equal(files["source_version"], MISSING).to_numpy()
    starts = edges_of(list(map(len, spellings)))
    return files.take(
        pa.array([start + is_there[start:stop].argmax() for start, stop in pairwise(starts)], pa.int64())
    )


def _as_key(root: Location, path: bytes) -> bytes:
    """Spell a table's path for an object store, which knows no `..` and no local files."""
    text = os.fsdecode(path)
    if not root.has_keys or "://" in text:
        return path
    if text.startswith("/"):
        return b"file://" + path
    if {".", ".."} & set(re.split(r"[\\/]", text)):
        text = posixpath.normpath(text.replace("\\", "/"))
        if text.startswith("../"):
            text = str(Location(root.fs, posixpath.normpath(f"{root.path}/{text}")))
    return os.fsencode(text)


def _spellings(path: bytes) -> list[bytes]:
    """Windows parts folders with backslashes, and macOS stores an é as two characters."""
    text = os.fsdecode(path)
    slashed = text.replace("\\", "/")
    forms = [text, slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))]
    return list(map(os.fsencode, dict.fromkeys(forms)))


def _from_root(root: Location, paths: list[bytes]) -> list[bytes]:
    """Where none of a table's files exist, cut off the folders that lead to its own, as a sheet's are."""
    tried = [path for path in paths[:: 1 + len(paths) // _ROWS_LOOKED_AT] if path]
    if not tried or any(b"://" in path for path in tried) or _existing(root, tried):
        return paths
    split = [parts_of(os.fsdecode(path)) for path in paths]
    levels = map(set, zip(*(parts[:-1] for parts in split if parts), strict=False))
    for cut, [name] in enumerate(takewhile(lambda names: len(names) == 1, levels), start=1):
        ends = [os.fsencode("/".join(parts[cut:])) for parts in split]
        if _existing(root, ends[:: 1 + len(ends) // _ROWS_LOOKED_AT]):
            if name != name_of(root):
                if other_folder(root, name):
                    break
                warn(renaming("The table", [name], root))
            return ends
    return paths


def _read_columns(
    table: Table, column: str, options: ReadOptions, sheet: LabelSheet | None, clinical: Sequence[str]
) -> tuple[dict[str, pa.Array], Schema]:
    """Read the roles of a table's images, and --with. The column's texts are the ids, unless the table has others."""
    names, model = table.columns, options["model_schema"]
    # The roles that the table lacks may belong to a label sheet, or to a DICOM tag.
    own = options | {
        "group": names.first([options["group"]]),
        "model_schema": model and replace(model, features=(), named=False),
    }
    if sheet:
        own |= {"keep": sheet.left, "label": None, "label_pattern": None, "id": names.first([options["id"]])}
        own["targets"] = list(names.one_each(options["targets"]).values())
    roles = find_roles(table, own)
    roles = replace(roles, columns={"id": column, **roles.columns}, row_names=None)
    encoding = choose_with(table, roles, clinical, options)
    roles = find_keys(table, roles, options, encoding.features)
    if column in roles.keys:
        roles = replace(roles, keys=roles.keys | {column: "path"})
    rows = (reader := read_columns(table, options, roles, encoding, table.name)).whole()
    features = tuple(replace(each, view=COLUMNS_VIEW) for each in reader.schema.features)
    schema = replace(reader.schema, features=features, image_column=column, set_aside={})
    return as_columns(rows, features) | {"id": as_text(rows.columns["id"])}, schema


def read_pictures(
    archive: Archive,
    table: Table,
    column: str,
    options: ReadOptions,
    sheet: LabelSheet | None,
    clinical: Sequence[str],
) -> Archive:
    """Join the manifest of Parquet shards with the table of their other columns, whose `column` has its ids."""
    columns, schema = _read_columns(table, column, options, sheet, clinical)
    ids = pa.chunked_array([batch.stored(column) for batch in table.scan([column])], pa.string())
    files = archive.files.read()
    joined = with_columns(files.take(pc.index_in(ids, files["id"])), columns)
    lost = files.filter(pc.equal(files["source_version"], DAMAGED))
    return replace(archive, schema=schema).holding(
        pa.concat_tables([joined, lost], promote_options="default")
    )


def read_paths(
    workspace: Workspace,
    data: Any,
    table: Table,
    column: str,
    options: ReadOptions,
    sheet: LabelSheet | None,
    clinical: Sequence[str],
) -> Archive:
    """List the images that a table names."""
    (columns, schema), root = _read_columns(table, column, options, sheet, clinical), _root_of(data)
    paths = [path for batch in table.scan([column]) for path in _as_paths(batch.get(column, "text"))]
    files = as_members(root, _described(workspace, root, _from_root(root, paths)))
    if (
        paths
        and options["model_schema"] is None
        and files["source_version"].unique().to_pylist() == [MISSING]
    ):
        start = "the table's folder" if isinstance(data, Location) else "the working folder"
        raise InputError(
            f"No file in column {column!r} of {table.name} exists, such as {unsigned(os.fsdecode(paths[0]))!r}. "
            f"Relative paths start from {start}."
        )
    archive = Archive(table.name, root, Pieces(in_pieces(workspace.scratch(), files)), schema)
    return checked(workspace, archive).with_columns(dict(columns))


def _described(workspace: Workspace, root: Location, paths: list[bytes]) -> pa.Table:
    seen = _existing(root, paths[:: 1 + len(paths) // _ROWS_LOOKED_AT])[:1]
    seconds, places = len(paths) * _SECONDS_A_FILE, [root, *(locate(root, path) for path in seen)]
    runs = in_chunks(paths, _PATHS_A_TASK) or [paths]
    return pa.concat_tables(
        workspace.map("list", partial(_find, root), runs, "Finding the files", seconds=seconds, reads=places)
    )
