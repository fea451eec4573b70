"""Fetches the files of an archive, and tells one bad file from storage that fails."""

import errno
import os
import posixpath
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from distclass.errors import DistclassError
from distclass.store import faults
from distclass.store.location import Location, side_by_side

__all__ = ["UnreadableFileError", "locate", "of_file", "read_file", "retried", "side_by_side"]

T = TypeVar("T")
_NEIGHBOURS = 16
_URL = re.compile(r"[\w+.:-]+://")  # perhaps chained, as in filecache::s3://
_BAD_PATH = {errno.ELOOP, errno.ENAMETOOLONG, errno.ENOTDIR}


UNREADABLE = "The file cannot be read: "


class UnreadableFileError(DistclassError):
    """The storage works, and says that this one file cannot be had."""


def read_file(root: Location, path: bytes, most: int | None = None) -> bytes:
    """A file's content, or its first `most` bytes. A fault of the storage is retried, then fails the job."""

    def read(file: Location) -> bytes:
        if not file.is_local:
            return file.read_bytes() if most is None else file.read_range(0, most)
        # Without O_NONBLOCK, opening a named pipe would wait for ever.
        with open(file.path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as stream:
            if not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
                raise UnreadableFileError(f"{UNREADABLE}it is a pipe or a device.")
            return stream.read(most)

    return of_file(root, path, read)


def locate(root: Location, path: bytes) -> Location:
    """Find the file that a path means. A URL or an absolute path stands for itself; any other is relative to `root`.

    In an object store, all but a URL is the rest of a key, letter for letter, even if it starts with a slash.
    """
    name = os.fsdecode(path)
    if _URL.match(name):
        return Location.of(name)
    if root.is_local or root.has_keys:
        return root / name
    return Location.of(name) if name.startswith("/") else root / posixpath.normpath(name)


def of_file(root: Location, path: bytes, request: Callable[[Location], T]) -> T:
    if not path or b"\0" in path:
        raise UnreadableFileError("The row has no usable path.")
    file = locate(root, path)

    def attempt() -> T:
        try:
            return request(file)
        except OSError as error:
            if (reason := _reason(root, file, error)) is None:
                raise
            raise UnreadableFileError(f"{UNREADABLE}{reason}.") from error

    return retried(file, attempt)


def _reason(root: Location, file: Location, error: OSError) -> str | None:
    """Say what is wrong with this one file, or None if the storage or the credentials are at fault."""
    code = faults.s3_code(error)
    if faults.is_fault(file, error) or (root.is_local and not root.exists()):  # it has been unmounted
        return None
    if code == "NoSuchBucket" and file.is_within(root):
        return None
    if code == "InvalidObjectState":
        return "it is archived, and must be restored first"
    if isinstance(error, PermissionError):
        return "permission denied" if file.is_local or _reads_others(root, file) else None
    if isinstance(error, FileNotFoundError | IsADirectoryError) or error.errno in _BAD_PATH:
        return os.strerror(error.errno or errno.ENOENT).lower()
    return None


def _reads_others(root: Location, file: Location) -> bool:
    """S3 refuses one object as it refuses a bad key or role. Only a like object that it does give tells which."""
    if not file.is_s3:
        return False
    bucket, ending = file.path.partition("/")[0], posixpath.splitext(file.name)[1]
    for folder in dict.fromkeys([file.parent, root if file.is_within(root) else file.parent]):
        for entry in folder.first_keys(MaxKeys=_NEIGHBOURS).get("Contents", ()):
            other = Location(file.fs, f"{bucket}/{entry['Key']}")
            if other != file and posixpath.splitext(other.name)[1] == ending:
                with suppress(PermissionError, FileNotFoundError):
                    if other.read_range(0, 1):
                        return True
    return False


def retried(place: Location, request: Callable[[], T]) -> T:
    """Make a request to which no error is a proper answer."""
    return faults.retried(place, request, is_fault=lambda _place, _error: True)
