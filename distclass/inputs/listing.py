"""The sizes and versions of files."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distclass.inputs.fetching import UnreadableFileError, of_file, retried, side_by_side
from distclass.store.location import Location

Entry = tuple[bytes, int, str]  # a file's path, size and version
Listed = Entry | tuple[bytes, int, str, int]  # a local file may also have its change time
# Paths are bytes, because a file's name need not be text in any encoding.
FILES = pa.schema(
    [
        ("path", pa.large_binary()),
        ("size", pa.int64()),
        ("source_version", pa.string()),
        ("changed", pa.int64()),
    ]
)
MISSING = "missing"  # the version of a file that is named but not there

_BATCH = 2**15
# What the file systems of fsspec call the marks that change with a file's content
_TAGS = ("ETag", "etag", "CRC")
_TIMES = ("mtime", "LastModified", "last_modified", "Last-Modified", "updated", "created")


def stat_files(root: Location, paths: Sequence[bytes]) -> pa.Table:
    """Describe named files, in the order given."""

    def describe(file: Location) -> Any:
        return local_version(os.stat(file.path)) if file.is_local else size_and_version(file)

    def entry(path: bytes) -> Any:
        try:
            return path, *of_file(root, path, describe)
        except UnreadableFileError:
            return path, 0, MISSING

    return as_table(side_by_side(root, entry, paths))


def file_versions(files: Sequence[Location]) -> str:
    """Make a digest of these files' names, sizes and versions."""

    def version(file: Location) -> tuple[int, str] | None:
        with suppress(FileNotFoundError):
            return size_and_version(file)
        return None

    found = zip(map(str, files), side_by_side(files[0], version, files), strict=True)
    return hashlib.sha256(repr(list(found)).encode()).hexdigest()


def as_table(entries: Iterable[Listed]) -> pa.Table:
    batches, padded = [], ((*entry, None) for entry in entries)  # for those that lack a change time
    while rows := list(islice(padded, _BATCH)):
        batches.append(pa.record_batch([[row[at] for row in rows] for at in range(len(FILES))], schema=FILES))
    return pa.Table.from_batches(batches, FILES)


def size_and_version(file: Location) -> tuple[int, str]:
    if file.is_local:
        return local_version(os.stat(file.path))[:2]
    file.fs.invalidate_cache(file.path)
    return remote_version(file.fs.info(file.path))


def local_version(status: os.stat_result) -> tuple[int, str, int]:
    """Give a file's size, version and change time."""
    return status.st_size, f"{status.st_size}-{status.st_mtime_ns}", status.st_ctime_ns


def mark(info: dict[str, Any], keys: Sequence[str] = _TAGS + _TIMES) -> Any:
    return next(filter(None, map(info.get, keys)), None)


def with_marks(root: Location, infos: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Complete the entries of a listing that gives only names, as a web server's does, by asking for each."""

    def complete(info: dict[str, Any]) -> dict[str, Any]:
        with suppress(FileNotFoundError):  # a dead link
            return info if mark(info) else root.fs.info(info["name"]) | {"name": info["name"]}
        return info

    if all(map(mark, listed := list(infos))):
        return iter(listed)
    return side_by_side(root, lambda info: retried(root, lambda: complete(info)), listed)


def remote_version(info: dict[str, Any]) -> tuple[int, str]:
    size = int(info.get("size") or 0)
    if tag := mark(info, _TAGS):
        return size, str(tag).strip('"')
    return size, f"{size}-{_time(info)}"


def modified(file: Location) -> int:
    """Give a file's modification time in nanoseconds; 0 if the storage has none."""
    return moment if isinstance(moment := _time(file.info()), int) else 0


def _time(info: dict[str, Any]) -> Any:
    moment = mark(info, _TIMES) or ""
    seconds = moment.timestamp() if hasattr(moment, "timestamp") else moment
    return int(seconds * 1e9) if isinstance(seconds, int | float) else seconds


def row_keys(*columns: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    """Join each row's values, such as its id and its version, into one text."""
    text = pa.large_string()
    keys = pc.binary_join_element_wise(*(each.cast(text) for each in columns), pa.scalar("\0", text))
    return keys if isinstance(keys, pa.ChunkedArray) else pa.chunked_array([keys])


def without_change_times(versions: pa.ChunkedArray) -> pa.ChunkedArray:
    """Take off what `archives.twins` has added."""
    return pc.replace_substring_regex(versions, r"^(\d+-[^ ~]*)~\d+", r"\1")


def content_version(file: Location) -> Any:
    """Give what surely changes when a file's content does; None if the storage tells nothing so sure."""
    if file.is_local:
        return local_version(os.stat(file.path))
    return mark(file.info(), _TAGS)
