"""Lists the files under a folder, and cuts that work into the top folders that tasks can walk."""

import os
import posixpath
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from distclass.errors import InputError
from distclass.inputs.fetching import UnreadableFileError, of_file, retried
from distclass.inputs.listing import MISSING, Entry, Listed, local_version, remote_version, with_marks
from distclass.store.location import Location

_FEW_NAMES, _MOST_NAMES, _ENOUGH_FOLDERS = 2**12, 2**20, 32
_SYSTEM_FOLDERS = frozenset(
    {b"__MACOSX", b"@eaDir", b"lost+found", b"$RECYCLE.BIN", b"System Volume Information"}
)


def walk(root: Location) -> Iterator[Entry]:
    """Yield the files outside hidden folders, in no order, listed only as far as they are asked for."""
    if root.is_local:
        return (entry[:3] for entry in _local_files(root, [b""], iter))
    return all_files(root) if _is_s3(root) else _walk_remote(root, root.path)


def _local_files(root: Location, paths: Iterable[bytes], order: Callable[..., Any]) -> Iterator[Listed]:
    """Describe these files, and those at any depth in these folders. `order` is `sorted`, or the lazy `iter`."""
    top = os.fsencode(root.path) + b"/"
    for path in order(paths):
        if is_folder(path):
            yield from _local_files(root, _names_in(root, path), order)
        elif entry := _local_entry(root, top, path):
            yield entry


def all_files(root: Location) -> Iterator[Entry]:
    """Yield the same files, in the fewest requests."""
    return (entry[:3] for entry in files_in(root, b""))


def is_folder(path: bytes) -> bool:
    return path[-1:] in (b"", b"/")


def top_level(root: Location) -> list[Entry]:
    """List folders and files that make up the root, in order. `files_in` gives those that lack a version."""
    if not root.is_local:
        return _top_keys(root, "") if _is_s3(root) else [(b"", 0, "")]
    files, folders = list[bytes](), deque([b""])
    while folders and len(files) + len(folders) < (
        _MOST_NAMES if len(folders) < _ENOUGH_FOLDERS else _FEW_NAMES
    ):
        for path in _names_in(root, folders.popleft()):
            (folders if is_folder(path) else files).append(path)
    return [(path, 0, "") for path in sorted([*files, *folders])]


def _top_keys(root: Location, folder: str) -> list[Entry]:
    """Very few keys, or very many at the top, take the fewest requests in one flat listing."""
    page = root.first_keys(folder, Delimiter="/")
    if page.get("IsTruncated") or not root.first_keys(folder).get("IsTruncated"):
        return [(folder.encode(), 0, "")]
    start = len(root.path.partition("/")[2].removesuffix("/") + "/") * (not root.is_bucket)
    folders = [each["Prefix"][start:] for each in page.get("CommonPrefixes", ())]
    below = _top_keys(root, folders[0]) if len(folders) == 1 else [(each.encode(), 0, "") for each in folders]
    return sorted([*object_entries(root, _described(root, page)), *below])


def files_in(root: Location, path: bytes) -> Iterator[Listed]:
    """Yield a local file, or the files in a folder at any depth. They are in order, except as S3 may list them."""
    if _is_s3(root):
        yield from object_entries(root, _objects(root, path.decode()))
    elif not root.is_local:
        root.fs.invalidate_cache()
        yield from sorted(object_entries(root, with_marks(root, root.find().values())))
    else:
        yield from _local_files(root, [path], sorted)


def is_hidden(path: bytes) -> bool:
    return path.startswith(b".", path.rfind(b"/") + 1)


def is_entered(name: bytes) -> bool:
    return not name.startswith(b".") and name not in _SYSTEM_FOLDERS


def _names_in(root: Location, folder: bytes) -> Iterator[bytes]:
    """Links are followed, except to a folder that the link is itself inside."""
    for entry in _scan(root, folder):
        path = folder + entry.name
        try:
            is_dir = entry.is_dir()
        except OSError:
            is_dir = (status := _stat_again(root, path)) is not None and stat.S_ISDIR(status.st_mode)
        if not is_dir:
            yield path
        elif is_entered(entry.name) and not (entry.is_symlink() and _leads_back(root, path)):
            yield path + b"/"


def _leads_back(root: Location, link: bytes) -> bool:
    top, names = os.fsencode(root.path), link.split(b"/")
    *trail, target = (
        os.path.join(os.path.realpath(os.path.join(top, *names[:depth])), b"")
        for depth in range(len(names) + 1)
    )
    return any(passed.startswith(target) for passed in trail)


def _local_entry(root: Location, top: bytes, path: bytes) -> Listed | None:
    try:
        return path, *local_version(os.stat(top + path))
    except OSError:
        if (status := _stat_again(root, path)) is not None:
            return path, *local_version(status)
    try:
        os.lstat(top + path)
    except FileNotFoundError:  # deleted a moment ago
        return None
    except OSError:
        pass
    return path, 0, MISSING


def _stat_again(root: Location, path: bytes) -> Any:
    try:
        return of_file(root, path, lambda file: os.stat(file.path))
    except UnreadableFileError:
        return None


def _scan(root: Location, folder: bytes) -> Iterator[os.DirEntry[bytes]]:
    place = root / os.fsdecode(folder) if folder else root

    def opened() -> Any:
        try:
            return os.scandir(os.fsencode(place.path))
        except PermissionError as error:  # to leave it out would silently drop its images
            raise InputError(
                f"The folder {place!r} may not be read. Grant access, or move it away."
            ) from error
        except FileNotFoundError:
            if not root.exists():
                raise
            return None

    if (entries := retried(place, opened)) is not None:
        with entries:
            yield from entries


def _is_s3(root: Location) -> bool:
    """Unlike `Location.is_s3`, this also holds behind a cache, as in `filecache::s3://`."""
    return hasattr(root.fs, "call_s3")


def _objects(root: Location, folder: str) -> Iterator[dict[str, Any]]:
    """Describe the objects a page at a time. fsspec would hold all that it lists."""
    page = root.first_keys(folder)
    yield from _described(root, page)
    while page.get("IsTruncated"):
        page = root.first_keys(folder, ContinuationToken=page["NextContinuationToken"])
        yield from _described(root, page)


def _described(root: Location, page: dict[str, Any]) -> Iterator[dict[str, Any]]:
    bucket = root.path.partition("/")[0]
    return (
        each | {"name": f"{bucket}/{each['Key']}", "size": each["Size"]} for each in page.get("Contents", ())
    )


def _walk_remote(root: Location, folder: str) -> Iterator[Entry]:
    root.fs.invalidate_cache(folder)
    for info in retried(root, lambda: root.fs.ls(folder, detail=True)):
        below = info["name"].rstrip("/")
        if info["type"] != "directory":
            yield from object_entries(root, with_marks(root, [info]))
        elif below != folder and is_entered(posixpath.basename(below).encode()):
            yield from _walk_remote(root, below)


def object_entries(root: Location, infos: Iterable[dict[str, Any]]) -> Iterator[Entry]:
    prefix = root.path.strip("/")
    for info in infos:
        path = os.fsencode(info["name"].lstrip("/").removeprefix(prefix).removeprefix("/"))
        *folders, name = path.split(b"/")
        if name and all(map(is_entered, folders)):
            yield path, *remote_version(info)
