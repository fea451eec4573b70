"""A path or URL, resolved once so that it means the same on every worker.

Every request is repeated after a fault of the storage, and then raises StorageError. An OSError is the storage's
answer about the file: that it is absent, say, or forbidden.
"""

import errno
import io
import os
import posixpath
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from distclass.errors import InputError, missing_extra
from distclass.options.parsing import PathLike
from distclass.store.faults import DAMAGED_CONTAINER, is_fault, replaced, retried, s3_code
from distclass.store.urls import unsigned

T = TypeVar("T")
R = TypeVar("R")
NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EXDEV, errno.EMLINK)

_BATCH = 2**15
_REQUESTS_AT_ONCE = 16
# Besides the asynchronous file systems, these give each request a handle of its own.
_THREAD_SAFE = {"file", "memory", "hdfs", "webhdfs"}
# What distclass keeps beside an output. At the root of a bucket it lies inside, and is still no part of it.
_BESIDE = re.compile(r"\.([^/]+\.)?distclass-")


@dataclass(frozen=True)
class Location:
    fs: Any  # an fsspec file system; it pickles with its options, so workers need no configuration
    path: str

    @classmethod
    def of(cls, where: PathLike) -> "Location":
        if isinstance(where, Location):
            return where
        text = os.fspath(where)
        if not text:
            raise InputError("An empty path was given.")
        if "://" not in text:
            return cls(LocalFileSystem(), os.path.abspath(os.path.expanduser(text)))
        # A cached listing would hide what others wrote. SSH keeps none, and would pass the option to its client.
        schemes = set(re.findall(r"([a-z][a-z0-9+.-]*)://", text)) - {"sftp", "ssh"}
        options: dict[str, Any] = {scheme: {"use_listings_cache": False} for scheme in schemes}
        if "tar" in options and text.endswith(".tgz"):
            options["tar"]["compression"] = "gzip"
        try:
            fs, path = fsspec.core.url_to_fs(text, **options)
        except ImportError as error:
            if text.startswith(("s3:", "s3a:")):
                raise InputError(missing_extra(repr(text), "s3")) from error
            raise InputError(f"{text!r} needs a package that is not installed: {error}") from error
        except (ValueError, FileNotFoundError, *DAMAGED_CONTAINER) as error:
            raise InputError(f"{unsigned(text)!r} is not a URL that can be opened: {error}") from error
        if "tar" in options and not path and fs.ls("", detail=False) == ["."]:  # made by `tar -C folder .`
            path = "."
        return cls(fs, path.rstrip("/") or path)

    def __truediv__(self, name: str) -> "Location":
        return Location(self.fs, f"{self.path}/{name}" if self.has_keys else posixpath.join(self.path, name))

    def __str__(self) -> str:
        """Spell it for messages and records. On the web, that leaves out any signature or password."""
        if "://" in self.path:
            return unsigned(self.path)
        return (
            os.fspath(self) if self.is_local or not (file := self.container) else f"{os.fspath(self)}::{file}"
        )

    def __fspath__(self) -> str:
        """Spell it for `of`, with the server that fsspec takes out of a path, but without a password."""
        if self.is_local:
            return self.path
        path, options = self.path, self._innermost.storage_options
        if not self.container:  # a cache holds the options of what it caches
            options = options.get("target_options") or options
        if self._is_azure and (account := options.get("account_name")):
            container, slash, key = path.partition("/")
            path = f"{container}@{account}.dfs.core.windows.net{slash}{key}"
        elif (host := options.get("host")) and path.startswith("/"):
            user, port = options.get("user") or options.get("username"), options.get("port")
            path = f"{user}@" * bool(user) + host + f":{port}" * bool(port) + path
        return str(self.fs.unstrip_protocol(path))

    def __repr__(self) -> str:
        return repr(str(self))

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def is_web(self) -> bool:
        return "http" in self.fs.protocol

    @property
    def is_s3(self) -> bool:
        return "s3" in self.fs.protocol

    @property
    def _is_azure(self) -> bool:
        return self.fs.unstrip_protocol("") == "abfs://"

    @property
    def has_keys(self) -> bool:
        """Whether this is an object store, where `//`, `.` and `..` are parts of a name like any other."""
        return bool(self.fs.async_impl) and not self.is_web

    @property
    def lists_any_prefix(self) -> bool:
        """Whether this is on S3, and in no directory bucket, which takes only prefixes that end in a slash."""
        return self.is_s3 and not self.path.partition("/")[0].endswith(("--x-s3", "--xa-s3"))

    @property
    def _innermost(self) -> Any:
        """The file system under any that wrap it, as a cache does."""
        fs = self.fs
        while isinstance(inner := vars(fs).get("fs"), fsspec.AbstractFileSystem):
            fs = inner
        return fs

    @property
    def is_thread_safe(self) -> bool:
        """Whether requests may overlap. Those to a tar file or an FTP server go through one handle."""
        if self.is_local or (fs := self._innermost).async_impl:
            return True
        return not _THREAD_SAFE.isdisjoint([fs.protocol] if isinstance(fs.protocol, str) else fs.protocol)

    @property
    def container(self) -> "Location | None":
        """The tar or zip file that this lies in."""
        file = getattr(self._innermost, "of", None)
        return Location(file.fs, file.path) if isinstance(file, fsspec.core.OpenFile) else None

    @property
    def is_bucket(self) -> bool:
        """Whether this is the root of a bucket, which is its own parent and is never removed."""
        return bool(self.fs.async_impl) and "/" not in self.path.strip("/")

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def is_named_zip(self) -> bool:
        return self.name.lower().endswith(".zip")

    @property
    def parent(self) -> "Location":
        folder = self.path.rpartition("/")[0] if self.has_keys else posixpath.dirname(self.path)
        return self if self.is_bucket else Location(self.fs, folder)

    def resolved(self) -> "Location":
        """Follow local links, which may come to point elsewhere during a job."""
        return Location(self.fs, os.path.realpath(self.path)) if self.is_local else self

    def is_within(self, folder: "Location") -> bool:
        return f"{self}/".startswith(f"{str(folder).rstrip('/')}/")

    def info(self) -> dict[str, Any]:
        """Ask for fsspec's description: the type, the size, and the marks of a version."""
        return dict(retried(self, lambda: self.fs.info(self.path), "look up"))

    def _type(self) -> str | None:
        """fsspec's own `exists` and `isdir` answer a fault with False."""
        try:
            return str(self.info()["type"])
        except (OSError, ValueError) as error:
            if isinstance(error, PermissionError) and not self.is_local:
                raise
            return None

    def exists(self) -> bool:
        return self._type() is not None

    def is_dir(self) -> bool:
        kind = self._type()
        if kind == "file" and self.fs.async_impl:  # a page with links, or an object named like a prefix
            return bool(retried(self, lambda: self.fs.isdir(self.path), "list"))
        return kind == "directory"

    def landmark(self) -> "Location":
        """Give something that another machine sees only if it has this place: an empty mount point is there too."""
        if not (self.is_local and self.is_dir()):
            return self
        with os.scandir(self.path) as entries:
            return next((self / entry.name for entry in entries if not entry.name.startswith(".")), self)

    def children(self) -> list[str]:
        listed = retried(self, lambda: self.fs.ls(self.path, detail=False), "list")
        entries = (entry.rstrip("/") for entry in listed)
        return sorted(posixpath.basename(entry) for entry in self._own(entries) if entry != self.path)

    def _own(self, paths: Iterable[str]) -> Iterable[str]:
        if not self.is_bucket:
            return paths
        return (path for path in paths if not _BESIDE.match(path, len(self.path) + 1))

    def first_keys(self, start: str = "", **options: Any) -> dict[str, Any]:
        """On S3: ask for one page of the keys in this folder whose names start so.

        A `start` needs `lists_any_prefix`.
        """
        bucket, _, prefix = f"{self.path}/{start}".partition("/")
        request = {"Bucket": bucket, "Prefix": prefix, **self.fs.req_kw, **options}
        return dict(retried(self, lambda: self.fs.call_s3("list_objects_v2", **request), "list"))

    def find(self, withdirs: bool = False) -> dict[str, dict[str, Any]]:
        """Describe every file at any depth, hidden ones too, by its full path."""
        if self.has_keys:  # an object store lists all in one go
            found = retried(self, lambda: self.fs.find(self.path, withdirs=withdirs, detail=True), "list")
        else:
            found = dict(self._walk())
            if withdirs and self.is_dir():
                found[self.path] = self.info()
        wanted = (path for path in self._own(found) if withdirs or found[path].get("type") != "directory")
        return {path: found[path] for path in sorted(wanted)}

    def _walk(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """fsspec's own walk leaves out a folder whose listing meets a fault."""
        try:
            entries = retried(self, lambda: self.fs.ls(self.path, detail=True), "list")
        except OSError:  # absent or forbidden
            return
        if self.is_web and not entries:  # a file, which has no links
            entries = [self.info()]
        for entry in entries:
            path = entry["name"].rstrip("/")
            yield path, entry
            if entry["type"] == "directory" and path != self.path:
                yield from Location(self.fs, path)._walk()

    def files(self) -> list[str]:
        """List the relative path of every file at any depth, hidden ones too."""
        return [path.removeprefix(f"{self.path}/") for path in self.find()]

    def open(self, read_ahead: bool = True) -> Any:
        """Open for reading. A reader that jumps about, as Parquet's does, wastes what is read ahead."""
        options = {} if read_ahead or self.is_local else {"cache_type": "none"}
        return _Reader(self, lambda: self.fs.open(self.path, "rb", **options))

    def read_bytes(self) -> bytes:
        return bytes(retried(self, lambda: self.fs.cat_file(self.path)))

    def read_range(self, start: int, stop: int) -> bytes:
        """Read the bytes from `start` up to `stop`, or as many of them as there are."""

        def read() -> bytes:
            try:
                return bytes(self.fs.cat_file(self.path, start=start, end=stop))[: stop - start]
            except Exception as error:
                if s3_code(error) == "InvalidRange" or getattr(error, "status", None) == 416:
                    return b""  # the file ends before `start`
                raise

        if stop <= start:
            return b""
        if self.is_web and start:  # only the open file notices a server that ignores ranges
            with self.open(read_ahead=False) as file:
                file.seek(start)
                return bytes(file.read(stop - start))
        return retried(self, read)

    def write_bytes(self, content: bytes | bytearray) -> None:
        """Write in one piece. No folder is made, so a task that outlives its run has nowhere to write.

        An object appears whole. A file that a kill interrupts is cut short.
        """

        def write() -> None:
            self._unlink()
            self.fs.pipe_file(self.path, content)

        if self.is_bucket:
            raise InputError(f"{self!r} is a bucket, where a file is needed. Name a file in it.")
        retried(self, write, "write")

    def link_to(self, target: "Location") -> None:
        """Give `target` this file's bytes, by a hard link or the server's own copy if possible. No folder is made."""

        def link() -> None:
            target._unlink()
            try:
                os.link(os.path.realpath(self.path), target.path)
            except OSError as error:
                if error.errno not in NO_HARD_LINKS:
                    raise
                shutil.copyfile(self.path, target.path)

        if self.is_local and target.is_local:
            if self.resolved().path != target.resolved().path:
                self.info()  # an absent source must not cost the target
                retried(target, link, "write")
        elif self.fs is not target.fs or not self.fs.async_impl or self._is_azure:
            # Azure answers a request to copy before the copy is made, or has failed.
            target.write_bytes(self.read_bytes())
        elif self.path != target.path:
            retried(target, lambda: self.fs.cp_file(self.path, target.path), f"copy {self!r} to")

    def _unlink(self) -> None:
        """Writing into a local file would also change the files that are linked to it."""
        with suppress(FileNotFoundError):
            if self.is_local and stat.S_ISREG(os.lstat(self.path).st_mode):
                os.unlink(self.path)

    def make_dir(self) -> None:
        if self.is_local or not self.fs.async_impl:  # object stores have no folders, and would make a bucket
            retried(self, lambda: self.fs.makedirs(self.path, exist_ok=True), "make")

    def remove(self) -> None:
        if self.is_bucket:
            raise InputError(f"{self!r} is a whole bucket, which is never removed.")
        retried(self, self._remove, "remove")

    def _remove(self) -> None:
        if not self.exists():
            return
        if self.is_local or not is_pattern(self.path):
            self.fs.rm(self.path, recursive=True)
            _require_none(self.files() if self.fs.async_impl else [])
            return
        for path, entry in sorted(self.find(withdirs=True).items(), reverse=True):
            if entry["type"] != "directory":
                self.fs.rm_file(path)
            elif not self.fs.async_impl and self.fs.exists(path):
                self.fs.rmdir(path)

    def remove_files(self, chosen: Callable[[str], object]) -> None:
        """On remote storage: remove the files whose relative path is chosen, many in a request."""

        def left() -> list[str]:
            return [(self / name).path for name in self.files() if chosen(name)]

        def remove() -> None:
            if not (paths := left()):
                return
            if any(map(is_pattern, paths)):
                for path in paths:
                    self.fs.rm_file(path)
            else:
                self.fs.rm(paths)
                _require_none(left())

        retried(self, remove, "remove files from")

    def holds_only(self, pattern: str) -> bool:
        """Whether the relative path of every file, at any depth, matches this regular expression."""
        return all(re.fullmatch(pattern, path) for path in self.files())


def _require_none(left: list[str]) -> None:
    """A request to delete many objects succeeds even if the server fails on some of them."""
    if left:
        raise OSError(errno.EIO, f"{len(left):,} of the objects were not deleted")


class _Reader(io.BufferedIOBase):
    """An open file whose reads are repeated after a fault, from where they began."""

    _file: Any = None

    def __init__(self, location: Location, open_file: Callable[[], Any]) -> None:
        self._location, self._open = location, open_file
        self._file = retried(location, open_file)
        self._version = retried(location, self._local_version)
        self._position, self._has_failed = 0, False

    def _local_version(self) -> tuple[int, int] | None:
        status = os.fstat(self._file.fileno()) if self._location.is_local else None
        return status and (status.st_size, status.st_mtime_ns)

    def _request(self, method: str, *arguments: int) -> Any:
        def request() -> Any:
            if self._has_failed:
                self._recover()
            try:
                return getattr(self._file, method)(*arguments)
            except Exception as error:
                self._has_failed = is_fault(self._location, error)
                raise

        return retried(self._location, request)

    def _recover(self) -> None:
        if self._location.is_local:  # a stale handle stays so
            with suppress(OSError):
                self._file.close()
            self._file = self._open()
            if self._local_version() != self._version:
                raise replaced(self._location)
        self._file.seek(self._position)
        self._has_failed = False

    def read(self, size: int | None = -1) -> bytes:
        content: bytes = self._request("read", -1 if size is None else size)
        self._position += len(content)
        return content

    read1 = read

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._request("seek", offset, whence)
        self._position = self._file.tell()
        return self._position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return bool(self._file.seekable())

    def close(self) -> None:
        if self._file is not None:
            with suppress(OSError):  # what was read is sound
                self._file.close()
        super().close()


def side_by_side(root: Location, request: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Each item's result, in order. Requests to remote storage overlap, since they mostly wait."""
    if root.is_local or not root.is_thread_safe:
        yield from map(request, items)
        return
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        for start in range(0, len(items), _BATCH):
            yield from pool.map(request, items[start : start + _BATCH])


def is_pattern(path: str) -> bool:
    """Whether fsspec's `rm` would expand this path, and so remove other files."""
    return any(character in path for character in "*?[")
