"""Finds the images of an archive: under a folder, or named by a table's column of paths. Nothing is decoded."""

import os
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress, islice, pairwise, takewhile
from operator import not_
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.preflight import DICOM_PACKAGES
from distclass.compute.workspace import Workspace
from distclass.errors import InputError, quoted
from distclass.images.settings import IMAGE_ENDINGS
from distclass.inputs.archives.archive import Archive, Stretch, as_columns
from distclass.inputs.archives.twins import with_twins_marked
from distclass.inputs.fetching import UnreadableFileError, locate, read_file, side_by_side
from distclass.inputs.listing import FILES, MISSING, as_table, modified, stat_files
from distclass.inputs.tables.cells import as_text, is_text, tidy
from distclass.inputs.tables.clinical import choose_with
from distclass.inputs.tables.columns import ReadOptions
from distclass.inputs.tables.conversion.streams import suffix
from distclass.inputs.tables.joining import name_of, other_folder, parts_of, renaming
from distclass.inputs.tables.label_sheet import LabelSheet
from distclass.inputs.tables.opening import named
from distclass.inputs.tables.reading import read_columns
from distclass.inputs.tables.roles import find_keys, find_roles
from distclass.inputs.tables.table import Table
from distclass.inputs.walking import Job, can_be_shared, first_jobs, is_hidden, walk
from distclass.messages import note, warn
from distclass.store.location import Location
from distclass.store.schema import COLUMNS_VIEW
from distclass.store.spool import BATCH_ROWS, KeyRange, Sorted, edges_of, key_ranges
from distclass.store.urls import unsigned

# Images bear any ending or none, so all but these are opened to see what they are. The last line's would pass
# for TIFF or JPEG: the raw files of cameras, thumbnails and overviews.
_OTHER_ENDINGS = frozenset(
    b".arff .arrow .avi .bak .bz2 .crc .csv .data .db .doc .docx .feather .gz .h5 .htm .html .ini .ipynb "
    b".json .jsonl .libsvm .log .mat .md .md5 .mov .mp4 .nii .npy .npz .ods .parq .parquet .part .pdf .pq .py "
    b".rst .sh .sha256 .svg .tab .tar .tgz .tmp .toml .tsv .txt .xls .xlsb .xlsm .xlsx .xml .xmp .xz "
    b".yaml .yml .zip .zst "
    b".arw .cr2 .dng .nef .pef .ovr .thm".split()
)
_IMAGE_ENDINGS = frozenset(f".{ending}".encode() for ending in IMAGE_ENDINGS)
_OTHER_NAMES = frozenset({b"_success", b"_metadata", b"_common_metadata", b"dicomdir", b"readme", b"license"})
_NO_DATA = re.compile(r"(?i)\.|(_success|readme|license|thumbs\.db|desktop\.ini)\b")
_DICOM_NAME = re.compile(rb"(?i)(\.(dcm|dicom|ima|\d+)|(^|/)[^/.]+)$")
_ROWS_LOOKED_AT = 20
_SECONDS_A_FILE = 5e-5  # to list it
_PATHS_A_TASK = 2**13


def holds_images(folder: Location) -> bool:
    return any(not is_hidden(path) and is_image_file(folder, path) for path, _, _ in walk(folder))


def kinds_of_files(folder: Location) -> Counter[str]:
    """Count a folder's files by their endings."""
    return Counter(suffix(name) or posixpath.splitext(name)[1] for name in _data_names(folder))


def is_empty(folder: Location) -> bool:
    return not any(_data_names(folder))


def _data_names(folder: Location) -> Iterator[str]:
    """Name a folder's files. Hidden files, markers and a README are no data."""
    names = (os.fsdecode(path).rpartition("/")[2] for path, _, _ in walk(folder))
    return (name for name in names if not _NO_DATA.match(name))


def refuse_other_files(folder: Location, kinds: Counter[str]) -> None:
    """Refuse a folder in which nothing can be read, by the kinds of its files. An empty one passes."""
    from distclass.images.decode import FORMATS

    if kinds:
        held = ", ".join(f"{count:,} {kind or 'without an ending'}" for kind, count in kinds.most_common(5))
        raise InputError(
            f"{folder!r} holds no images ({FORMATS}) and no CSV, Parquet or Feather parts. Its files: {held}"
            f"{', and others' * (len(kinds) > 5)}. Unpack or convert them, or name a table's file."
        )


def is_image_file(root: Location, path: bytes, if_unreadable: bool = False) -> bool:
    name = (os.fsencode(f"{root.path}/") + path).partition(b"?")[0] if root.is_web else path
    if not _may_be_image(name):
        return False
    if _has_image_ending(name):
        return True
    from distclass.images.decode import HEAD_BYTES, is_image

    with suppress(UnreadableFileError):
        return is_image(os.fsdecode(path), read_file(root, path, HEAD_BYTES))
    return if_unreadable


def _may_be_image(path: bytes) -> bool:
    name = path[path.rfind(b"/") + 1 :].lower()
    return name[name.rfind(b".") :] not in _OTHER_ENDINGS and name not in _OTHER_NAMES


def _has_image_ending(path: bytes) -> bool:
    return path[path.rfind(b".") :].lower() in _IMAGE_ENDINGS


def list_images(workspace: Workspace, location: Location, cuts: Sequence[str] = ()) -> Archive:
    """List a folder's images, or one image. Their relative paths are their ids."""
    scratch = workspace.scratch()
    if not location.is_dir():
        files = _with_ids(location.parent, stat_files(location.parent, [os.fsencode(location.name)]))
        if location.is_web:  # a query may hold slashes
            files = files.drop_columns("id").append_column("id", [[posixpath.basename(str(location))]])
        return _checked(workspace, Archive(str(location), location.parent, [Stretch.write(scratch, files)]))
    first = islice(walk(location), _ROWS_LOOKED_AT) if can_be_shared(location) else []
    # With a file, since a mount point that is empty on a worker would look like an empty archive.
    seen = islice(filter(Location.exists, (location / os.fsdecode(path) for path, _, _ in first)), 1)
    each = partial(workspace.map, "list", reads=[location, *seen], writes=[scratch])
    run, skipped = partial(_list_stretch, location, scratch), 0
    order: list[Stretch | Job] = [*first_jobs(location, cuts)]
    while jobs := [entry for entry in order if not isinstance(entry, Stretch)]:
        # What is left is unknown, so it is taken to be as much again.
        listed = skipped + sum(entry.piece.rows for entry in order if isinstance(entry, Stretch))
        results = list(each(run, jobs, "Listing the archive", seconds=listed * _SECONDS_A_FILE))
        skipped += sum(others for _, others in results)
        found = (entries for entries, _ in results)
        order = [each for entry in order for each in ([entry] if isinstance(entry, Stretch) else next(found))]
    stretches = [entry for entry in order if isinstance(entry, Stretch)]
    if any(one.piece.keys[-1] >= other.piece.keys[0] for one, other in pairwise(stretches)):
        paths = Sorted("path", [stretch.piece for stretch in stretches])
        stretches = list(each(partial(_merged, paths, scratch), key_ranges(paths)))
    if not stretches:
        refuse_other_files(location, kinds_of_files(location))
        stretches = [Stretch.write(scratch, _with_ids(location, as_table([])))]
    archive = Archive(str(location), location, stretches, skipped=skipped)
    if skipped:
        note(f"{location}: {len(archive):,} images, and {skipped:,} other files, which are skipped.")
    return _checked(workspace, archive)


def _checked(workspace: Workspace, archive: Archive) -> Archive:
    """Finish a listing: have the workers checked for any DICOM decoders, and tell twins apart."""
    first = archive.files.read(range(min(len(archive), BATCH_ROWS)))["path"].to_pylist()
    if any(map(_DICOM_NAME.search, first)):
        workspace.require_packages(DICOM_PACKAGES)
    return archive if archive.root.is_s3 else with_twins_marked(workspace, archive)


def _list_stretch(root: Location, scratch: Location, job: Job) -> tuple[list[Stretch | Job], int]:
    """Give the images that a job finds, then the jobs that it leaves; and count the other files."""
    entries, rest = job.run(root, scratch)
    visible = [entry for entry in entries if not is_hidden(entry[0])]
    unsure = [entry[0] for entry in visible if not _has_image_ending(entry[0])]
    # An archived object may be DICOM, and so must fail as a row. A local file that cannot be read is a pipe, say.
    verdicts = side_by_side(root, partial(is_image_file, root, if_unreadable=not root.is_local), unsure)
    others = set(compress(unsure, map(not_, verdicts)))
    files = as_table(entry for entry in visible if entry[0] not in others)
    found = [Stretch.write(scratch, _with_ids(root, files), "path")] if len(files) else []
    return [*found, *rest], len(entries) - len(files)


def _merged(paths: Sorted, scratch: Location, keys: KeyRange) -> Stretch:
    files = paths.read(keys).sort_by("path")
    is_new = np.ones(len(files), bool)
    is_new[1:] = pc.not_equal(files["path"][1:], files["path"][:-1]).to_numpy()
    return Stretch.write(scratch, files.filter(is_new))


def _with_ids(root: Location, files: pa.Table) -> pa.Table:
    """Add the ids. A byte that is not UTF-8 becomes \\xff, with one more backslash if a real name has that."""
    files = _as_members(root, files)
    if root.is_web:  # a link may be signed
        links = (unsigned(f"http:///{path.decode()}") for path in files["path"].to_pylist())
        return files.append_column("id", pa.array([link[len("http:///") :] for link in links], pa.string()))
    with suppress(pa.ArrowInvalid):
        return files.append_column("id", files["path"].combine_chunks().cast(pa.string()))
    raw, taken = files["path"].to_pylist(), set()
    names = [path.decode(errors="backslashreplace") for path in raw]
    for row, path in enumerate(raw):
        if names[row].encode() != path:
            while names[row] in taken or (root / names[row]).exists():
                names[row] = names[row].replace("\\", "\\\\")
            taken.add(names[row])
    return files.append_column("id", pa.array(names, pa.string()))


def _as_members(root: Location, files: pa.Table) -> pa.Table:
    """Give the files behind a shared handle their versions, and those in a tar file its time as their change time.

    The versions differ from those of release 0.1.0, whose threads could cache each other's pictures.
    """
    if root.is_thread_safe:
        return files
    versions = pc.replace_substring_regex(files["source_version"], r"^\d+-.*", r"\0m")
    changed = pa.array([root.container and modified(root.container)] * len(files), pa.int64())
    return pa.table([files["path"], files["size"], versions, changed], schema=FILES)


def path_column(opened: Callable[[], Any], data: Any, given: str | None, options: ReadOptions) -> str | None:
    """Find a table's column of paths: the one that is `given`, or the one that an image model needs.

    None means that the table holds features.
    """
    model = options["model_schema"]
    if given is not None:
        return named(opened()).columns.require(given, "images.column")
    if model is None or model.extractor is None or not isinstance(table := opened(), Table):
        return None
    if table.columns.first(each.name for each in model.features if each.view != COLUMNS_VIEW) is not None:
        return None
    return _column_for_model(table, _root_of(data), table.columns.first([model.image_column]))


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
    spellings = [_spellings(path) for path in paths]
    files = stat_files(root, [path for each in spellings for path in each])
    is_there, starts = (
        pc.not_equal(files["source_version"], MISSING).to_numpy(),
        edges_of(list(map(len, spellings))),
    )
    return files.take(
        pa.array([start + is_there[start:stop].argmax() for start, stop in pairwise(starts)], pa.int64())
    )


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


def read_paths(
    workspace: Workspace,
    data: Any,
    table: Table,
    column: str,
    options: ReadOptions,
    sheet: LabelSheet | None,
    clinical: Sequence[str],
) -> Archive:
    """List the images that a table names, and read --with. These paths are the ids, unless it has others."""
    names, model, root = table.columns, options["model_schema"], _root_of(data)
    # The roles that the table lacks may belong to a label sheet, or to a DICOM tag.
    own = options | {
        "group": names.first([options["group"]]),
        "model_schema": model and replace(model, features=(), named=False),
    }
    if sheet:
        own |= {"keep": sheet.left, "label": None, "label_pattern": None, "id": names.first([options["id"]])}
    roles = find_roles(table, own)
    roles = replace(roles, columns={"id": column, **roles.columns}, row_names=None)
    encoding = choose_with(table, roles, clinical, options)
    roles = find_keys(table, roles, options, encoding.features)
    if column in roles.keys:
        roles = replace(roles, keys=roles.keys | {column: "path"})
    rows = (reader := read_columns(table, options, roles, encoding, table.name)).whole()
    paths = [path for batch in table.scan([column]) for path in _as_paths(batch.get(column, "text"))]
    files = _as_members(root, _described(workspace, root, _from_root(root, paths)))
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
    features = tuple(replace(each, view=COLUMNS_VIEW) for each in reader.schema.features)
    schema = replace(reader.schema, features=features, image_column=column, set_aside={})
    archive = Archive(table.name, root, [Stretch.write(workspace.scratch(), files)], schema)
    return _checked(workspace, archive).with_columns(
        as_columns(rows, features) | {"id": as_text(rows.columns["id"])}
    )


def _described(workspace: Workspace, root: Location, paths: list[bytes]) -> pa.Table:
    seen = _existing(root, paths[:: 1 + len(paths) // _ROWS_LOOKED_AT])[:1]
    seconds, places = len(paths) * _SECONDS_A_FILE, [root, *(locate(root, path) for path in seen)]
    runs = [paths[start : start + _PATHS_A_TASK] for start in range(0, max(1, len(paths)), _PATHS_A_TASK)]
    return pa.concat_tables(
        workspace.map("list", partial(_find, root), runs, "Finding the files", seconds=seconds, reads=places)
    )
