"""Small files that appear whole or not at all, and removal that spares whatever is not ours."""

import contextlib
import errno
import os
import re
import uuid
from collections.abc import Iterator

from distclass.store.location import Location, is_pattern

TEMPORARY = re.compile(r"\.distclass-[0-9a-f]{16}\.tmp")
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)
_REFUSALS = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


def replace_whole(target: Location, content: bytes, staging: Location | None = None) -> None:
    """Readers see the old content or the new. On a file system it passes through the folder `staging`."""
    if not target.is_local:
        target.write_bytes(content)
        return
    with _temporary_file(staging or target.parent, content) as path:
        os.replace(path, target.path)


def create_new(target: Location, content: bytes) -> bool:
    """Write `target` unless it exists. Of any number of processes that try at once, one is told True."""
    if not target.is_local:
        return _conditional_write(target, content, mode="create")
    try:
        with _temporary_file(target.parent, content) as path:
            _link(path, target.path, content)
    except FileExistsError:
        return False
    return True


def has_etags(location: Location) -> bool:
    return "s3" in location.fs.protocol


def etag(location: Location) -> str | None:
    try:
        return str(location.fs.info(location.path)["ETag"])
    except FileNotFoundError:
        return None


def replace_version(target: Location, content: bytes, expected: str | None) -> bool:
    """On S3: write `target` if it still has this ETag, or, with None, is still absent."""
    if expected is None:
        return create_new(target, content)
    return _conditional_write(target, content, IfMatch=expected)


def flush_tree(folder: Location) -> None:
    """Bring a local folder's files to the disk, so that a power cut cannot undo what is then published."""
    for path in folder.fs.find(folder.path):
        with open(path, "rb+") as file:
            os.fsync(file.fileno())


def names_in(folder: Location) -> list[str]:
    try:
        return folder.children()
    except (FileNotFoundError, NotADirectoryError):
        return []


def remove_file(location: Location) -> None:
    with contextlib.suppress(FileNotFoundError):
        location.fs.rm_file(location.path)


def remove_ours(folder: Location, ours: re.Pattern[str]) -> None:
    """Remove the files whose path within `folder` matches, then the folders that are empty."""
    if not folder.is_local:
        found = folder.fs.find(folder.path)
        if paths := [path for path in found if ours.fullmatch(path.removeprefix(f"{folder.path}/"))]:
            if is_pattern(folder.path):
                for path in paths:
                    folder.fs.rm_file(path)
            else:
                folder.fs.rm(paths)
    elif not os.path.islink(folder.path):
        for parent, _, files in os.walk(folder.path, topdown=False):
            for path in (os.path.join(parent, name) for name in files):
                if ours.fullmatch(os.path.relpath(path, folder.path)):
                    remove_file(Location(folder.fs, path))
            with contextlib.suppress(OSError):  # it holds someone else's file
                os.rmdir(parent)


@contextlib.contextmanager
def _temporary_file(folder: Location, content: bytes) -> Iterator[str]:
    path = (folder / f".distclass-{uuid.uuid4().hex[:16]}.tmp").path
    try:
        _write_exclusively(path, content)
        yield path
    finally:
        remove_file(Location(folder.fs, path))


def _write_exclusively(path: str, content: bytes) -> None:
    with open(path, "xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _link(path: str, target: str, content: bytes) -> None:
    """A hard link is exclusive even on NFS, where locks may not be, and its content is there at once."""
    try:
        os.link(path, target)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        _write_exclusively(target, content)


def _conditional_write(target: Location, content: bytes, **condition: str) -> bool:
    try:
        target.fs.pipe_file(target.path, content, **condition)
    except FileExistsError:
        return False
    except OSError as error:
        if getattr(error.__cause__, "response", {}).get("Error", {}).get("Code") not in _REFUSALS:
            raise
        return False
    return True
