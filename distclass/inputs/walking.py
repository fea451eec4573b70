"""Lists the files under a folder in the order of their paths' bytes, a stretch a task.

A task that has listed its share hands back the rest in several jobs, so the work spreads whatever the layout.
"""

import os
import posixpath
import stat
import string
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise, takewhile
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from distclass.errors import InputError
from distclass.inputs.fetching import UnreadableFileError, of_file, retried
from distclass.inputs.listing import MISSING, Entry, Listed, local_version, remote_version, with_marks
from distclass.store.location import Location
from distclass.store.spool import Piece

STRETCH = 2**15  # the names that a task looks at
_MOST_JOBS = 256  # that a task hands back, if they are folders
_SYSTEM_FOLDERS = frozenset(
    {b"__MACOSX", b"@eaDir", b"lost+found", b"$RECYCLE.BIN", b"System Volume Information"}
)


class Job(Protocol):
    def run(self, root: Location, scratch: Location) -> tuple[Sequence[Listed], Sequence["Job"]]:
        """List the first files, in order, and give the jobs for those that follow. On S3 these may overlap."""


def first_jobs(root: Location, cuts: Sequence[str] = ()) -> list[Job]:
    """`cuts` are paths that parted an earlier listing evenly. An object store can start at any of them."""
    if _is_s3(root):
        return _KeyRange("", None).cut_at(sorted(set(cuts)))
    return [_Names(None, range(0)) if root.is_local else _Everything()]


def can_be_shared(root: Location) -> bool:
    return root.is_local or _is_s3(root)


def walk(root: Location) -> Iterator[Entry]:
    """The files outside hidden folders, in no order, listed only as far as they are asked for."""
    if _is_s3(root):
        return object_entries(root, _objects(root, ""))
    return _walk_local(root) if root.is_local else _walk_remote(root, root.path)


def all_files(root: Location) -> Iterator[Entry]:
    """The same files, in the fewest requests."""
    if can_be_shared(root):
        return walk(root)
    root.fs.invalidate_cache()
    return object_entries(root, with_marks(root, root.find().values()))


def _walk_local(root: Location) -> Iterator[Entry]:
    pending, top = [b""], os.fsencode(root.path) + b"/"
    while pending:
        for path in _names_in(root, pending.pop()):
            if path.endswith(b"/"):
                pending.append(path)
            elif entry := _local_entry(root, top, path):
                yield entry[:3]


def is_hidden(path: bytes) -> bool:
    return path.startswith(b".", path.rfind(b"/") + 1)


def is_entered(name: bytes) -> bool:
    return not name.startswith(b".") and name not in _SYSTEM_FOLDERS


@dataclass(frozen=True)
class _Names:
    """Files and folders of a file system that an earlier task left; or else the root. A folder ends in a slash."""

    left: Piece | None
    rows: range

    def run(self, root: Location, scratch: Location) -> tuple[Sequence[Listed], Sequence[Job]]:
        stack = self.left.read(self.rows)["path"].to_pylist()[::-1] if self.left else [b""]
        entries, entered, top = [], Counter[int](), os.fsencode(root.path) + b"/"
        for _ in range(STRETCH):
            if not stack:
                break
            if (path := stack.pop()).endswith(b"/") or not path:
                entered[path.count(b"/")] += 1
                stack += sorted(_names_in(root, path), reverse=True)
            elif entry := _local_entry(root, top, path):
                entries.append(entry)
        return entries, _shared_out(stack[::-1], entered, scratch) if stack else []


def _shared_out(paths: list[bytes], entered: Counter[int], scratch: Location) -> list[Job]:
    """A folder is taken to be as large as those of its depth that were just listed."""
    is_folder = np.array([path.endswith(b"/") for path in paths])
    sizes = np.ones(len(paths))
    sizes[is_folder] = [STRETCH / max(1, entered[p.count(b"/")]) for p in paths if p.endswith(b"/")]
    sizes[is_folder] *= min(1, _MOST_JOBS * STRETCH / max(1, sizes[is_folder].sum()))
    starts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // STRETCH, prepend=-1)).tolist()
    piece = Piece.write(scratch, pa.table({"path": pa.array(paths, pa.large_binary())}))
    return [_Names(piece, range(*bounds)) for bounds in pairwise([*starts, len(paths)])]


def _names_in(root: Location, folder: bytes) -> Iterator[bytes]:
    """Links are followed, except to a folder that the link is itself inside."""
    for entry in _scan(root, folder):
        path = folder + entry.name
        try:
            is_folder = entry.is_dir()
        except OSError:
            is_folder = (status := _stat_again(root, path)) is not None and stat.S_ISDIR(status.st_mode)
        if not is_folder:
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


@dataclass(frozen=True)
class _KeyRange:
    """The objects on S3 whose keys, without the root, follow one text, up to and with another.

    Amazon orders keys by their bytes, and some servers folder by folder: a/1 before a-b/1. A range ends only
    where it has ended in both orders, so that no key is lost. Its neighbour may list a few of its keys again.
    """

    after: str
    last: str | None

    def run(self, root: Location, scratch: Location) -> tuple[Sequence[Listed], Sequence[Job]]:
        listed = takewhile(lambda info: not _precedes(self.last, info["key"]), _objects(root, self.after))
        found = list(islice(listed, STRETCH + 1))
        keys = [info["key"] for info in found]
        if keys != sorted(keys) and keys != sorted(keys, key=_by_folder):  # no range can be trusted here
            return sorted(all_files(root)), []
        entries = sorted(object_entries(root, found[:STRETCH]))
        if len(found) <= STRETCH:
            return entries, []
        return entries, _KeyRange(keys[-2], self.last).cut_at(_guessed_cuts(keys[0], keys[-2]))

    def cut_at(self, keys: Sequence[str]) -> list[Job]:
        cuts = [self.after]
        for key in keys:
            if _precedes(cuts[-1], key) and (self.last is None or _precedes(key, self.last)):
                cuts.append(key)
        return [_KeyRange(*bounds) for bounds in zip(cuts, [*cuts[1:], self.last], strict=True)]


def _by_folder(key: str) -> list[str]:
    return key.split("/")


def _precedes(one: str | None, other: str) -> bool:
    return one is not None and one < other and _by_folder(one) < _by_folder(other)


def _guessed_cuts(first: str, reached: str) -> list[str]:
    """Go on as the keys did from `first` to `reached`: in the place that changed, then in the two before it."""
    changed = next(place for place in range(len(reached)) if first[: place + 1] != reached[: place + 1])
    cuts = []
    for place in range(changed, max(-1, changed - 3), -1):
        for alphabet in (string.digits, string.ascii_uppercase, string.ascii_lowercase):
            if (at := alphabet.find(reached[place])) >= 0:
                step = max(1, at - alphabet.find(first[place : place + 1])) if place == changed else 1
                cuts += [reached[:place] + letter for letter in alphabet[at + step :: step][:8]]
    return cuts


def _is_s3(root: Location) -> bool:
    return hasattr(root.fs, "call_s3")


def _objects(root: Location, after: str) -> Iterator[dict[str, Any]]:
    """fsspec can only list from the start, and holds all that it lists."""
    bucket, _, prefix = f"{root.path.rstrip('/')}/".partition("/")
    page = partial(root.fs.call_s3, "list_objects_v2", Bucket=bucket, Prefix=prefix, **root.fs.req_kw)
    start = {"StartAfter": prefix + after} if after else {}
    while True:
        answer = retried(root, partial(page, **start))
        for each in answer.get("Contents", ()):
            key = each["Key"].removeprefix(prefix)
            yield each | {"key": key, "name": f"{bucket}/{each['Key']}", "size": each["Size"]}
        if not answer.get("IsTruncated"):
            return
        start = {"ContinuationToken": answer["NextContinuationToken"]}


class _Everything:
    """Any other storage, which cannot list from a given place."""

    def run(self, root: Location, scratch: Location) -> tuple[Sequence[Listed], Sequence[Job]]:
        return sorted(all_files(root)), []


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
        path = os.fsencode(info["name"].lstrip("/").removeprefix(prefix).lstrip("/"))
        *folders, name = path.split(b"/")
        if name and all(map(is_entered, folders)):
            yield path, *remote_version(info)
