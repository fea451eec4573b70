"""Find the files that make up a table: those of a folder or a glob, and the partition of each."""

import hashlib
import json
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, islice
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from distclass import messages
from distclass.errors import InputError, quoted
from distclass.inputs.globs import files_near, is_glob
from distclass.inputs.listing import MISSING, Entry, stat_files
from distclass.inputs.tables import cells, delta, other_logs
from distclass.inputs.tables.columnar import COLUMNAR
from distclass.inputs.tables.columns import Names, Part
from distclass.inputs.tables.streams import suffix
from distclass.inputs.tables.where import Condition, matching_rows, no_row_meets
from distclass.inputs.walking import all_files, walk
from distclass.store.location import Location

Sniff = Callable[[Location], str | None]  # a file's format, by its content

_KINDS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".feather", ".arrow"), "feather"),
    **dict.fromkeys((".csv", ".tsv", ".part"), "csv"),
}
_SPELLED = {"parquet": "Parquet", "feather": "Feather", "csv": "CSV"}
_COMPANIONS = (".txt", ".md", ".json", ".crc", ".yaml", ".yml", ".toml", ".log", ".ini", ".metadata")
_NO_ENDING = re.compile(r"(\.c\d{3})?")  # Spark counts a task's files so
# As Hive, Athena, Redshift, and Spark or Hadoop name their parts
_BY_AN_ENGINE = re.compile(r"\d{6}_\d([._].*)?|\d{8}_\d{6}_\d{5}_.+|\d{4}_part_\d.*|part-([mr]-)?\d.*")
_MARKER = re.compile(r"(^|/)(\.|_(SUCCESS|(common_)?metadata|temporary|logs|committed|started))|_\$folder\$$")
_DATE_FOLDER = re.compile(r"[0-9][0-9_.:TWZ -]*")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_ALL = re.compile("")
_FIRST_LOOK = 16  # files


@dataclass(frozen=True)
class Lake:
    name: str
    files: Sequence[Part]  # those that can meet `where`
    version: Any
    where: Sequence[Condition]
    met: Sequence[Condition] = ()  # those of `where` that the partition of every file meets
    keys: Mapping[str, pa.DataType] = field(default_factory=dict)
    declared: Mapping[str, pa.DataType] = field(default_factory=dict)  # all columns, if a log names them


def one_file(file: Location, where: Sequence[Condition]) -> Lake:
    (found,) = stat_files(file.parent, [os.fsencode(file.name)]).to_pylist()
    return Lake(
        str(file), [Part(file, found["size"], found["source_version"])], found["source_version"], where
    )


def is_lake(folder: Location, sniff: Sniff) -> bool:
    """Tell a folder of parts from one of images, which shows in its first few files."""
    if (folder / delta.LOG).is_dir():
        return True
    judge, first = _Judge(folder, sniff), list(islice(walk(folder), _FIRST_LOOK))
    if len(first) < _FIRST_LOOK:
        return judge.is_table(first)
    return judge.is_table(first, so_far=True) and judge.is_table(all_files(folder))


def find_lake(location: Location, where: Sequence[Condition], sniff: Sniff) -> Lake:
    name, globbed = str(location), is_glob(location)
    if not globbed and (location / delta.LOG).is_dir():
        return _delta_lake(location, where)
    root, entries, matcher = _listed(location)
    near = [os.fsdecode(path) for path, _, _ in entries]
    entries = list(compress(entries, map(matcher.match, near)))
    if globbed and not entries:
        raise InputError(
            f"There is no such file or folder, and no file matches it as a pattern: {location!r}."
        )
    other_logs.refuse_others(root, near, list(filter(matcher.match, near)), globbed)
    unfinished = other_logs.unfinished(root, near, matcher)
    parts = _Judge(root, sniff, globbed, ending=suffix(location.name) if globbed else "").parts(entries, name)
    if not parts:
        other_logs.report_unfinished(root, unfinished)
        raise InputError(f"{name} holds no CSV, Parquet or Feather parts. Name the table's file.")
    lake = _pruned(_with_typed_keys(Lake(name, parts, None, where)), spelled=True)
    may_match, _ = _matching(list(map(_keys, unfinished)), dict.fromkeys(lake.keys, pa.string()), where, True)
    other_logs.report_unfinished(root, compress(unfinished, may_match))
    files = _without_empty(lake.files, name)
    content = [(part.file.path.removeprefix(root.path), part.size, part.version) for part in files]
    return replace(lake, files=files, version=hashlib.sha256(json.dumps(content).encode()).hexdigest())


def part_sizes(location: Location, where: Sequence[Condition]) -> dict[str, int]:
    """Give the bytes of each part of a folder or a glob, by its path within it. Reading leaves out the empty ones."""
    if not is_glob(location) and (not location.is_dir() or (location / delta.LOG).is_dir()):
        return {}
    root, entries, matcher = _listed(location)
    judge = _Judge(root, lambda _: None, ending=suffix(location.name) if is_glob(location) else "")
    sizes = {os.fsdecode(entry[0]): entry[1] for entry in entries if not judge.skips(entry)}
    paths = sorted(filter(matcher.match, sizes))
    partitions = list(map(_keys, paths))
    keys = {key: pa.string() for partition in partitions for key in partition}
    return {
        path: sizes[path] for path in compress(paths, _matching(partitions, keys, where, spelled=True)[0])
    }


def _listed(location: Location) -> tuple[Location, list[Entry], re.Pattern[str]]:
    return files_near(location) if is_glob(location) else (location, list(all_files(location)), _ALL)


@dataclass
class _Judge:
    """Tells parts from other files by their paths. Of those without an ending, only the first is opened."""

    root: Location
    sniff: Sniff
    globbed: bool = False
    ending: str = ""  # which a glob asks for
    _sniffed: list[str | None] = field(default_factory=list)

    def is_table(self, entries: Iterable[Entry], so_far: bool = False) -> bool:
        found = so_far
        for entry in entries:
            if other_logs.may_belong(os.fsdecode(entry[0])):
                found = found or other_logs.format_of(os.fsdecode(entry[0])) is not None
            elif not self.skips(entry):
                if self.fault(entry) is not None:
                    return False
                found = True
            elif _may_be_a_picture(os.fsdecode(entry[0])):
                return False
        return found

    def parts(self, entries: Iterable[Entry], table: str) -> list[Part]:
        """List the parts in natural order, and refuse any other file that could hold rows."""
        listed = sorted((entry for entry in entries if not self.skips(entry)), key=lambda e: _natural(e[0]))
        for fault in filter(None, map(self.fault, listed)):
            raise InputError(f"{table} is not only CSV, Parquet or Feather parts: {fault}")
        if len(kinds := {_SPELLED[kind] for kind in map(self.kind, listed) if kind in _SPELLED}) > 1:
            raise InputError(
                f"{table} holds both {' and '.join(sorted(kinds)[:2])} files. "
                f"Keep one kind there, or name it by a pattern such as {str(self.root / '**/*.parquet')!r}."
            )
        found = ((os.fsdecode(path), size, version) for path, size, version in listed)
        return [Part(self.root / path, size, version, _keys(path)) for path, size, version in found]

    def skips(self, entry: Entry) -> bool:
        *folders, name = os.fsdecode(entry[0]).split("/")
        if any(piece.startswith((".", "_")) and "=" not in piece for piece in folders):
            return True
        if name.startswith((".", "_")) or name.endswith("_$folder$") or name.upper() in ("README", "LICENSE"):
            return True
        return suffix(name) in _COMPANIONS and suffix(name) != self.ending

    def kind(self, entry: Entry) -> str | None:
        path = os.fsdecode(entry[0])
        ending = suffix(name := posixpath.basename(path))
        if ending in _KINDS:
            return _KINDS[ending]
        if not _NO_ENDING.fullmatch(ending) and ending != self.ending:
            return None
        is_meant = bool(_BY_AN_ENGINE.fullmatch(name)) or self.globbed
        if not entry[1] or (is_meant and "=" in path):  # --where may rule out its partition, unopened
            return "any" if is_meant else None
        if not self._sniffed:
            self._sniffed.append(self.sniff(self.root / path))
        return self._sniffed[0] if is_meant or self._sniffed[0] in COLUMNAR else None

    def fault(self, entry: Entry) -> str | None:
        path = os.fsdecode(entry[0])
        for folder in () if self.globbed else path.split("/")[:-1]:
            # Other folders, such as train/ and test/, are seldom one table.
            if "=" not in folder and not _DATE_FOLDER.fullmatch(folder) and suffix(folder) not in _KINDS:
                pattern = str(self.root / f"**/*{suffix(path)}")
                return (
                    f"its folder {folder!r} is named like neither a partition (key=value) nor a date. "
                    f"Name the table's file, or its parts by a pattern such as {pattern!r}."
                )
        if self.kind(entry) is None:
            return f"it holds {path!r}. Name the table's file, its parts by a pattern, or a folder of images."
        return None


def _may_be_a_picture(skipped: str) -> bool:
    """An underscore hides a file from a table, but cameras write _DSC0001.JPG."""
    is_marked = "/_" in f"/{skipped}" and not _MARKER.search(skipped)
    return is_marked and suffix(skipped) not in (*_KINDS, *_COMPANIONS)


def _natural(path: bytes) -> list[list[str | int]]:
    """Make a sort key by which part.2 comes before part.10."""
    pieces = (re.split(r"([0-9]+)", name) for name in os.fsdecode(path).split("/"))
    return [[int(piece) if at % 2 else piece for at, piece in enumerate(split)] for split in pieces]


def _keys(path: str) -> dict[str, Any]:
    pairs = (folder.partition("=") for folder in path.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, _, value in pairs}


def _with_typed_keys(lake: Lake) -> Lake:
    """A key is an integer only if it is one in every part, also in those that --where rules out."""
    names = dict.fromkeys(key for part in lake.files for key in part.keys)
    values = {key: {part.keys.get(key) for part in lake.files} - {None} for key in names}
    whole = {key for key in names if values[key] and all(_INTEGER.fullmatch(str(v)) for v in values[key])}
    files = [
        replace(part, keys={key: int(v) if v and key in whole else v for key, v in part.keys.items()})
        for part in lake.files
    ]
    return replace(
        lake, files=files, keys={key: pa.int64() if key in whole else pa.string() for key in names}
    )


def _matching(
    partitions: Sequence[Mapping[str, Any]],
    keys: Mapping[str, pa.DataType],
    where: Sequence[Condition],
    spelled: bool,
) -> tuple[np.ndarray, list[Condition]]:
    """Mark the partitions that can meet the conditions, and list the conditions that this settles."""
    names, kept, met = Names("the partitions", keys), np.ones(len(partitions), bool), []
    for one in where:
        if (key := names.find(one.column)) is not None:
            values = pa.array([partition.get(key) for partition in partitions]).cast(keys[key])
            lacks = np.array([key not in partition for partition in partitions], bool)
            kept &= matching_rows([one], {one.column: values}, spelled) | lacks
            met += [] if lacks.any() else [one]
    return kept, met


def _pruned(lake: Lake, spelled: bool) -> Lake:
    kept, met = _matching([part.keys for part in lake.files], lake.keys, lake.where, spelled)
    if lake.files and not kept.any():
        key = Names(lake.name, lake.keys).require(met[0].column)
        values = cells.as_text(pa.array([part.keys[key] for part in lake.files])).unique().drop_null()
        raise InputError(
            f"{no_row_meets(met, lake.name)} Its partitions have as {key!r}: {quoted(values.to_pylist()[::-1])}."
        )
    return replace(lake, files=list(compress(lake.files, kept)), met=met)


def _without_empty(parts: Sequence[Part], table: str) -> Sequence[Part]:
    """Spark and Hive write empty text for a task without rows. No writer of Parquet or Feather does."""
    empty = [part for part in parts if not part.size]
    for part in empty:
        if part.version == MISSING:
            raise InputError(f"{part.file} is a link to nothing, so rows of {table} are missing.")
        if _KINDS.get(suffix(part.file.name)) in COLUMNAR:
            raise InputError(
                f"{part.file} is empty (0 bytes): it is still being written, or its rows are lost. "
                "Wait, write it again, or remove it."
            )
    if empty and len(empty) < len(parts):
        messages.warn(
            f"{table}: empty parts (0 bytes) are left out: {quoted([str(p.file) for p in empty], most=3)}."
        )
    return [part for part in parts if part.size] or parts[:1]


def _delta_lake(folder: Location, where: Sequence[Condition]) -> Lake:
    snapshot = delta.read_snapshot(folder)
    listed = {os.fsdecode(path): (size, version) for path, size, version in all_files(folder)}
    order = sorted(
        snapshot.files, key=lambda f: (_natural(posixpath.dirname(f.path).encode()), f.written, f.path)
    )
    parts = [Part(folder / file.path, *listed.get(file.path, (0, MISSING)), file.keys) for file in order]
    keys = {key: snapshot.types[key] for key in snapshot.keys}
    lake = _pruned(Lake(str(folder), parts, snapshot.version, where, (), keys, snapshot.types), spelled=False)
    for part in lake.files:
        if not part.size:
            raise InputError(
                f"The log of the Delta table {folder} names {part.file}, which is missing or empty. "
                "Copy the table again, or repair it."
            )
    return lake
