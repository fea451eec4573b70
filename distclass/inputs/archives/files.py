"""Has tasks write the manifest of a folder, each by walking some top folders. No file is opened."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.pieces import Piece, Pieces
from distclass.compute.preflight import DICOM_PACKAGES
from distclass.compute.workspace import Workspace
from distclass.errors import quoted
from distclass.images.settings import has_image_ending
from distclass.inputs.archives import archive as manifests
from distclass.inputs.archives.archive import Archive
from distclass.inputs.archives.members import Shard
from distclass.inputs.archives.naming import (
    OTHER_FILES,
    is_image_file,
    is_named_shard,
    may_be_image,
)
from distclass.inputs.archives.twins import with_twins_marked
from distclass.inputs.globs import is_glob, match_glob, root_of
from distclass.inputs.listing import FILES, Listed, as_table, modified, stat_files
from distclass.inputs.walking import files_in, is_folder, top_level, walk
from distclass.messages import warn
from distclass.store.location import Location, side_by_side
from distclass.store.urls import unsigned

_DICOM_NAME = re.compile(rb"(?i)(\.(dcm|dicom|ima|\d+)|(^|/)[^/.]+)$")
_FILES_LOOKED_AT, _MOST_OPENED = 20, 256
# For the top folders, whose sizes are unknown. Each task leaves a piece, which costs a task in every later step.
_TASKS_A_THREAD, _MOST_TASKS = 8, 128
_SECONDS_A_FOLDER, _SECONDS_A_FILE = 0.01, 5e-6

Walked = tuple[list[Piece], list[Listed], int, int]  # possible images, shards, the sure images and the others


def list_images(workspace: Workspace, location: Location) -> Archive:
    """List what may be the images of a folder or a glob, or else its shards; or one of either."""
    scratch, root = workspace.scratch(), location
    if is_glob(location):
        root, entries = match_glob(location)
        paths = [entry[0] for entry in entries]
        found = zip(*stat_files(root, paths).to_pydict().values(), strict=True) if root.is_local else entries
        walked = [_sorted_out(root, scratch, found)]
    elif location.is_dir():
        walked = _walked(workspace, root, scratch)
    else:
        return _lone(workspace, location, scratch)
    pieces, shards = [each for own in walked for each in own[0]], [each for own in walked for each in own[1]]
    images, others = sum(own[2] for own in walked), sum(own[3] for own in walked)
    if shards and _are_shards_meant(root, shards, pieces, images):
        if images:
            warn(f"{location!r} holds mostly shards, so the loose images beside them are skipped.")
        skipped = _others(others + len(Pieces(pieces)))
        return Archive(
            str(location), root, _none(root, scratch), shards=shards_of(root, shards), skipped=skipped
        )
    if shards:
        names = [os.fsdecode(each[0]) for each in shards]
        warn(
            f"{location!r} holds loose images, so the shards beside them are skipped: {quoted(names, most=3)}. "
            f"To read those instead, give a pattern such as {str(root / ('**/*' + posixpath.splitext(names[0])[1]))!r}."
        )
    files = Pieces(pieces) if pieces else _none(root, scratch)
    return checked(workspace, Archive(str(location), root, files, skipped=_others(others + len(shards))))


def _are_shards_meant(root: Location, shards: list[Listed], pieces: list[Piece], sure: int) -> bool:
    """Tell whether the shards outnumber the loose images, or are as many and larger."""
    if sure > len(shards) or not pieces:
        return not pieces
    files = Pieces(pieces).read(range(len(shards) + _MOST_OPENED))
    files = files.filter(list(side_by_side(root, partial(is_image_file, root), files["path"].to_pylist())))
    return (len(shards), sum(each[1] for each in shards)) > (len(files), sum(files["size"].to_pylist()))


def _others(count: int) -> Counter[str]:
    return +Counter({OTHER_FILES: count})


def _none(root: Location, scratch: Location) -> Pieces:
    return Pieces([Piece.write(scratch, _with_ids(root, as_table([])))])


def _lone(workspace: Workspace, file: Location, scratch: Location) -> Archive:
    root, name = file.parent, os.fsencode(file.name)
    if is_named_shard(name):
        return shards_at(workspace, file, [file])
    files = _with_ids(root, stat_files(root, [name]))
    if file.is_web:  # a query may hold slashes
        files = files.drop_columns("id").append_column("id", [[posixpath.basename(str(file))]])
    return checked(workspace, Archive(str(file), root, Pieces([Piece.write(scratch, files)])))


def shards_at(
    workspace: Workspace, data: Location, files: Sequence[Location], column: str | None = None
) -> Archive:
    """Make the archive of some shards, which are DATA itself or lie within it."""
    root = root_of(data) if list(files) != [data] else data.parent
    names = [os.fsencode(file.path.removeprefix(root.path).removeprefix("/")) for file in files]
    shards = shards_of(root, [tuple(row.values()) for row in stat_files(root, names).to_pylist()])
    shards = [each._replace(column=column, name=each.name * (list(files) != [data])) for each in shards]
    return Archive(str(data), root, _none(root, workspace.scratch()), shards=shards)


def shards_of(root: Location, entries: Iterable[Listed]) -> list[Shard]:
    """Describe shards. Any change to a local one counts, since it costs only reading the shard again."""
    return [
        Shard(
            root / (name := os.fsdecode(path)),
            name,
            size,
            f"{version}~{changed[0]}" if any(changed) else version,
        )
        for path, size, version, *changed in entries
    ]


def _walked(workspace: Workspace, root: Location, scratch: Location) -> list[Walked]:
    first = islice(walk(root), _FILES_LOOKED_AT) if root.is_local or root.is_s3 else []
    # With a file, since a mount point that is empty on a worker would look like an empty archive.
    seen = islice(filter(Location.exists, (root / os.fsdecode(path) for path, _, _ in first)), 1)
    each = partial(workspace.map, "list", reads=[root, *seen], writes=[scratch])
    most = min(_MOST_TASKS, _TASKS_A_THREAD * workspace.runner.budget.threads)
    [(tasks, seconds)] = each(partial(_shared_out, scratch, most), [root])
    return list(each(partial(_walk, root, scratch), tasks, "Listing the archive", seconds=seconds))


def _shared_out(scratch: Location, most: int, root: Location) -> tuple[list[Piece], float]:
    """Cut the top level into runs of a piece's files, or of a share of the folders, and guess the walk's seconds."""
    names = as_table(top_level(root))
    folders = np.array(list(map(is_folder, names["path"].to_pylist())), bool)
    weights = np.where(folders, min(1, most / max(1, folders.sum())), 1 / manifests.PIECE_ROWS)
    starts = np.flatnonzero(np.diff((np.cumsum(weights) - weights) // 1, prepend=-1)).tolist()
    runs = [Piece.write(scratch, names[start:stop]) for start, stop in pairwise([*starts, len(names)])]
    return runs, float(np.where(folders, _SECONDS_A_FOLDER, _SECONDS_A_FILE).sum())


def _walk(root: Location, scratch: Location, names: Piece) -> Walked:
    entries = zip(*(column.to_pylist() for column in names().columns[:3]), strict=True)
    found = ([entry] if entry[2] else files_in(root, entry[0]) for entry in entries)
    return _sorted_out(root, scratch, chain.from_iterable(found))


def _sorted_out(root: Location, scratch: Location, entries: Iterable[Listed]) -> Walked:
    shards, counts = list[Listed](), Counter[bool | None]()

    def possible() -> Iterator[Listed]:
        for entry in entries:
            name = entry[0].partition(b"?")[0] if root.is_web else entry[0]
            if not (is_image := has_image_ending(name)) and is_named_shard(name):
                shards.append(entry)
            elif may_be_image(name):
                counts[is_image] += 1
                yield entry
            else:
                counts[None] += 1

    pieces, remaining = [], possible()
    while files := as_table(islice(remaining, manifests.PIECE_ROWS)):
        pieces.append(
            Piece.write(scratch, _with_ids(root, files if root.is_local else files.sort_by("path")))
        )
    return pieces, shards, counts[True], counts[None]


def checked(workspace: Workspace, archive: Archive) -> Archive:
    """Finish a manifest: have the workers checked for any DICOM decoders, and tell twins apart."""
    if any(map(_DICOM_NAME.search, archive.files.pieces[0]()["path"][:2048].to_pylist())):
        workspace.require_packages(DICOM_PACKAGES)
    return archive if archive.root.is_s3 else with_twins_marked(workspace, archive)


def _with_ids(root: Location, files: pa.Table) -> pa.Table:
    """Add the ids. A byte that is not UTF-8 becomes \\xff, with one more backslash if a real name has that."""
    files = as_members(root, files)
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


def as_members(root: Location, files: pa.Table) -> pa.Table:
    """Give the files behind a shared handle their versions, and those in a tar file its time as their change time.

    The versions differ from those of release 0.1.0, whose threads could cache each other's pictures.
    """
    if root.is_thread_safe:
        return files
    versions = pc.replace_substring_regex(files["source_version"], r"^\d+-.*", r"\0m")
    changed = pa.array([root.container and modified(root.container)] * len(files), pa.int64())
    return pa.table([files["path"], files["size"], versions, changed], schema=FILES)
