"""Caches: folders of Parquet files, called entries, whose loss costs only time."""

import hashlib
import json
import re
import uuid
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from distclass.errors import DistclassError
from distclass.messages import warn
from distclass.store import publish
from distclass.store.formats import Format, footer_of
from distclass.store.location import Location

FORMAT = Format("cache segment", 2)
KINDS = ("images", "headers", "shards", "parts", "unfinished")
_KEY, _ENTRY = re.compile(r"[0-9a-f]{16}"), re.compile(r"[0-9a-f]{16,}(-[0-9a-z]+)*\.parquet")
_OWN_FILES = re.compile(f"{_ENTRY.pattern}|{publish.TEMPORARY_FILE.pattern}")


def digest_of(content: Any) -> str:
    """Hash what can be written as JSON."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()


class DamagedEntry(DistclassError):
    """An entry, whose location is the argument, is gone or not as it was written."""

    def __str__(self) -> str:
        return f"The cache entry {self.args[0]!r} is missing or damaged."

    def discard(self) -> None:
        warn(f"{self} Its rows are computed again.")
        publish.remove_file(self.args[0])


@dataclass(frozen=True)
class Cache:
    folder: Location
    writer: str  # begins the names that `add` gives, and is greater for a later job

    def names(self) -> list[str]:
        """List the entries, newest first."""
        return sorted(filter(_ENTRY.fullmatch, publish.names_in(self.folder)), reverse=True)

    def add(self, table: pa.Table) -> str:
        """Write an entry under a new name, which ends in its number of rows."""
        self.write(name := f"{self.writer}-{uuid.uuid4().hex[:8]}-{len(table)}.parquet", table)
        return name

    def write(self, name: str, table: pa.Table) -> None:
        options = {
            "use_dictionary": False,
            "compression": "lz4",
            "write_statistics": False,
            "write_page_checksum": True,
        }
        publish.publish_file(self.folder / name, FORMAT.parquet(table, {"rows": len(table)}, **options))

    def read(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        location = self.folder / name
        with suppress(pa.ArrowException, OSError, ValueError, KeyError):
            with location.open(read_ahead=columns is None) as stream:
                file = pq.ParquetFile(stream, page_checksum_verification=True)
                table, footer = file.read(columns, use_threads=False), footer_of(file)
            if (footer["format"], footer["rows"]) == (FORMAT.version, len(table)):
                return table if columns is None else table.select(columns)
        raise DamagedEntry(location)

    def damage(self, name: str) -> DamagedEntry | None:
        try:
            self.read(name)
        except DamagedEntry as damage:
            return damage
        return None

    def keep_only(self, names: Collection[str]) -> None:
        for name in set(self.names()).difference(names):
            publish.remove_file(self.folder / name)


def rows_in(name: str) -> int:
    """Count the rows of an entry that `Cache.add` named."""
    return int(name.removesuffix(".parquet").rpartition("-")[2])


@dataclass
class Caches:
    """The caches in one folder, and the use that a job has made of them."""

    root: Location
    replaced: Location | None = None  # the store that a job's [ingest] is about to replace
    writer: str = field(default_factory=lambda: datetime.now(UTC).strftime("%Y%m%d%H%M%S%f"))
    opened: dict[str, Cache] = field(default_factory=dict)  # by their paths within `root`
    in_use: dict[Cache, set[str]] = field(default_factory=dict)  # the entries that are needed, where known
    extracted: int = 0  # the images that had to be decoded

    def open(self, kind: str, made_by: Any) -> Cache:
        """Open the cache whose entries follow from `made_by`, besides the rows that they are of."""
        if (name := f"{kind}/{digest_of(made_by)[:16]}") not in self.opened:
            (folder := self.root / name).make_dir()
            for litter in filter(publish.TEMPORARY_FILE.fullmatch, publish.names_in(folder)):
                publish.remove_file(folder / litter)
            self.opened[name] = Cache(folder, self.writer)
        return self.opened[name]

    def keep_only(self, names: Collection[str]) -> None:
        """Remove every cache whose name is not among these."""
        for kind in set(KINDS).intersection(publish.names_in(self.root)):
            for key in filter(_KEY.fullmatch, publish.names_in(self.root / kind)):
                if f"{kind}/{key}" not in names:
                    publish.remove_ours(self.root / kind / key, _OWN_FILES)
