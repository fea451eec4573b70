"""A path or URL, resolved once so that it means the same on every worker."""

import os
import posixpath
import re
from dataclasses import dataclass
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from distclass.errors import InputError
from distclass.options.parsing import PathLike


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
        # A cached listing would hide what other processes wrote.
        options = {"use_listings_cache": False} if text.startswith(("s3:", "gs:", "gcs:", "abfs:")) else {}
        try:
            fs, path = fsspec.core.url_to_fs(text, **options)
        except ImportError as error:
            cure = "pip install 'distclass[s3]'" if text.startswith("s3:") else str(error)
            raise InputError(f"{text!r} needs a package that is not installed: {cure}") from error
        except ValueError as error:
            raise InputError(f"{text!r} is not a URL that can be opened: {error}") from error
        return cls(fs, path.rstrip("/") or path)

    def __truediv__(self, name: str) -> "Location":
        return Location(self.fs, posixpath.join(self.path, name))

    def __str__(self) -> str:
        return self.path if self.is_local else str(self.fs.unstrip_protocol(self.path))

    def __fspath__(self) -> str:
        return str(self)

    def __repr__(self) -> str:
        return repr(str(self))

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(self.fs, posixpath.dirname(self.path))

    def exists(self) -> bool:
        return bool(self.fs.exists(self.path))

    def is_dir(self) -> bool:
        return bool(self.fs.isdir(self.path))

    def children(self) -> list[str]:
        entries = (entry.rstrip("/") for entry in self.fs.ls(self.path, detail=False))
        return sorted(posixpath.basename(entry) for entry in entries if entry != self.path)

    def open(self) -> Any:
        return self.fs.open(self.path, "rb")

    def read_bytes(self) -> bytes:
        return bytes(self.fs.cat_file(self.path))

    def write_bytes(self, content: bytes) -> None:
        """Write in one piece. No folder is made, so a task that outlives its run has nowhere to write."""
        self.fs.pipe_file(self.path, content)

    def make_dir(self) -> None:
        if self.is_local or not self.fs.async_impl:  # object stores have no folders, and would make a bucket
            self.fs.makedirs(self.path, exist_ok=True)

    def remove(self) -> None:
        if not self.exists():
            return
        if self.is_local or not is_pattern(self.path):
            self.fs.rm(self.path, recursive=True)
            return
        for path, entry in sorted(self.fs.find(self.path, withdirs=True, detail=True).items(), reverse=True):
            if entry["type"] != "directory":
                self.fs.rm_file(path)
            elif not self.fs.async_impl and self.fs.exists(path):
                self.fs.rmdir(path)

    def holds_only(self, pattern: str) -> bool:
        """Whether the relative path of every file, at any depth, matches this regular expression."""
        return all(re.fullmatch(pattern, path[len(self.path) + 1 :]) for path in self.fs.find(self.path))


def is_pattern(path: str) -> bool:
    """Whether fsspec's `rm` would expand this path, and so remove other files."""
    return any(character in path for character in "*?[")
