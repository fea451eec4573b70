"""Find the files that make up a table: those of a folder or a glob, and the partition of each."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, islice
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from distclass import messages
from distclass.errors import InputError, quoted
from distclass.inputs.globs import files_near, is_glob
from distclass.inputs.listing import MISSING, Entry
from distclass.inputs.tables import delta, other_logs
from distclass.inputs.tables.columns import Names
from distclass.inputs.tables.conversion.formats import BY_SUFFIX, IN_PLACE, sniffed
from distclass.inputs.tables.conversion.spelling import Spelling
from distclass.inputs.tables.conversion.streams import refusing_damage, suffix
from distclass.inputs.tables.fragments import Fragment
from distclass.inputs.tables.where import Condition, no_row_meets
from distclass.inputs.walking import all_files, walk
from distclass.store.location import Location

_KINDS = {ending: kind for ending, kind in BY_SUFFIX.items() if kind in (*IN_PLACE, "json")}
_KINDS |= dict.fromkeys((".csv", ".tsv", ".part"), "csv")
_COMPANIONS = (".txt", ".md", ".json", ".crc", ".yaml", ".yml", ".toml", ".log", ".ini", ".metadata")
_NO_ENDING = re.compile(r"(\.c\d{3})?")  # Spark counts a task's files so
# As Hive, Athena, Redshift, and Spark or Hadoop name their parts
_BY_AN_ENGINE = re.compile(r"\d{6}_\d([._].*)?|\d{8}_\d{6}_\d{5}_.+|\d{4}_part_\d.*|part-([mr]-)?\d.*")
_MARKER = re.compile(r"(^|/)(\.|_(SUCCESS|(common_)?metadata|temporary|logs|committed|started))|_\$folder\$$")
_DATE_FOLDER = re.compile(r"[0-9][0-9_.:TWZ -]*")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
# As Hive and Spark, DuckDB, and pandas and Dask name the partition of the rows without a value
_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL", "null", "", "nan", "NaN", "NaT", "<NA>")
_FIRST_LOOK = 16  # files


@dataclass(frozen=True)
class Lake:
    """The files of a table, as fragments that are not yet opened."""

    name: str
    files: Sequence[Fragment]  # in reading order, without the partitions that --where rules out
    where: Sequence[Condition]  # what the partitions leave to be tested
    keys: Mapping[str, pa.DataType] = field(default_factory=dict)
    declared: Mapping[str, pa.DataType] = field(default_factory=dict)  # all columns, if a log names them
    # Of a folder or a glob: the bytes of each part by its path within it, also of the empty ones that `files` lacks
    sizes: Mapping[str, int] = field(default_factory=dict)


def is_lake(folder: Location) -> bool:
    """Tell a folder of parts from one of images, which shows in its first few files."""
    if (folder / delta.LOG).is_dir():
        return True
    judge, first = _Judge(folder), list(islice(walk(folder), _FIRST_LOOK))
    if len(first) < _FIRST_LOOK:
        return judge.is_table(first)
    return judge.is_table(first, so_far=True) and judge.is_table(all_files(folder))


def find_lake(location: Location, where: Sequence[Condition]) -> Lake:
    """List the files of a table: one file, a folder, a glob or a Delta table."""
    name, globbed = str(location), is_glob(location)
    if not globbed and not location.is_dir():
        with refusing_damage(location):
            return Lake(name, [Fragment(name, location, size=location.info()["size"] or 0)], where)
    if not globbed and (location / delta.LOG).is_dir():
        return _delta_lake(location, where)
    root, entries, matches = files_near(location) if globbed else (location, list(all_files(location)), bool)
    judge = _Judge(root, globbed, suffix(location.name) if globbed else "")
    near = [os.fsdecode(path) for path, _, _ in entries]
    entries = list(compress(entries, map(matches, near)))
    if globbed and not entries:
        raise InputError(
            f"There is no such file or folder, and no file matches it as a pattern: {location!r}."
        )
    other_logs.refuse_others(root, near, list(filter(matches, near)), globbed)
    unfinished, parts = other_logs.unfinished(root, near, matches), judge.parts(entries, name)
    other_logs.report_unfinished(root, compress(unfinished, _may_match(list(map(_keys, unfinished)), where)))
    if not parts:
        raise InputError(f"{name} holds no CSV, Parquet or Feather parts. Name the table's file.")
    lake = _pruned(_with_typed_keys(Lake(name, parts, where)))
    broken = {(root / os.fsdecode(path)).path for path, _, version in entries if version == MISSING}
    sizes = {part.data.path.removeprefix((root / "").path): part.size for part in lake.files}
    return replace(lake, files=_without_empty(lake.files, name, broken), sizes=sizes)


@dataclass
class _Judge:
    """Tells parts from other files by their paths. Of those without an ending, only the first is opened."""

    root: Location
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

    def parts(self, entries: Iterable[Entry], table: str) -> list[Fragment]:
        """List the parts in natural order, and refuse any other file that could hold rows."""
        listed = sorted((entry for entry in entries if not self.skips(entry)), key=lambda e: _natural(e[0]))
        for fault in filter(None, map(self.fault, listed)):
            raise InputError(f"{table} is not only CSV, Parquet or Feather parts: {fault}")
        if len(kinds := {*map(self.kind, listed)} & {*_KINDS.values()}) > 1:
            named = sorted("CSV" if kind == "csv" else str(kind).title() for kind in kinds)
            raise InputError(
                f"{table} holds both {' and '.join(named)} files. "
                f"Keep one kind there, or name it by a pattern such as {str(self.root / '**/*.parquet')!r}."
            )
        return [_part(self.root, path := os.fsdecode(entry[0]), entry[1], _keys(path)) for entry in listed]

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
        # --where may rule out its partition, unopened; and a zip may be a large shard of images.
        if not entry[1] or ("=" in path if is_meant else name.lower().endswith(".zip")):
            return "any" if is_meant else None
        if not self._sniffed:
            self._sniffed.append(sniffed(self.root / path))
        return self._sniffed[0] if is_meant or self._sniffed[0] in IN_PLACE else None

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


def _part(root: Location, path: str, size: int, keys: Mapping[str, Any]) -> Fragment:
    return Fragment(str(root / path), root / path, size=size, keys=keys)


def _keys(path: str) -> dict[str, Any]:
    pairs = (map(unquote, folder.split("=", 1)) for folder in path.split("/")[:-1] if "=" in folder)
    return {key: None if value in _NULLS else value for key, value in pairs}


def _with_typed_keys(lake: Lake) -> Lake:
    """A key is an integer only if it is one in every part, also in those that --where rules out."""
    pairs = dict.fromkeys(pair for part in lake.files for pair in part.keys.items())
    numbers = {(key, text): int(text) for key, text in pairs if text and _INTEGER.fullmatch(text)}
    with_words = {key for key, text in pairs.keys() - numbers if text not in (None, "None", "NA")}
    whole = {key for key, _ in numbers} - with_words

    def typed(keys: Mapping[str, Any]) -> dict[str, Any]:
        return {key: numbers.get((key, text)) if key in whole else text for key, text in keys.items()}

    files = [replace(part, keys=typed(part.keys)) for part in lake.files]
    return replace(
        lake, files=files, keys={key: pa.int64() if key in whole else pa.string() for key, _ in pairs}
    )


def _may_match(
    partitions: Sequence[Mapping[str, Any]],
    where: Sequence[Condition],
    declared: Mapping[str, Any] | None = None,
) -> np.ndarray:
    """Mark the partitions that can meet the conditions. One that lacks a key can meet any on it."""
    keys = {key for partition in partitions for key in partition}
    names, spelling = Names("the partitions", keys), Spelling(compared=() if declared else keys)
    kept = np.ones(len(partitions), bool)
    for one in where:
        if (key := names.find(one.column)) is not None:
            values = pa.array([partition.get(key) for partition in partitions], declared and declared[key])
            lacks_key = [key not in partition for partition in partitions]
            kept &= one.holds(spelling.typed(values, key, one)) | lacks_key
    return kept


def _pruned(lake: Lake) -> Lake:
    partitions, names = [part.keys for part in lake.files], Names(lake.name, lake.keys)
    files = list(compress(lake.files, _may_match(partitions, lake.where, lake.declared or None)))
    met = [one for one in lake.where if all(names.find(one.column) in keys for keys in partitions)]
    if lake.files and not files:
        key = names.require(met[0].column)
        values = dict.fromkeys(str(keys[key]) for keys in reversed(partitions))
        raise InputError(f"{no_row_meets(met, lake.name)} Its partitions have as {key!r}: {quoted(values)}.")
    return replace(lake, files=files, where=[one for one in lake.where if one not in met or not files])


def _without_empty(parts: Sequence[Fragment], table: str, broken: set[str]) -> Sequence[Fragment]:
    """Spark and Hive write empty text for a task without rows. No writer of Parquet or Feather does."""
    empty = [part for part in parts if not part.size]
    for part in empty:
        if part.data.path in broken:
            raise InputError(f"{part.origin} is a link to nothing, so rows of {table} are missing.")
        if _KINDS.get(suffix(part.data.name)) in IN_PLACE:
            raise InputError(
                f"{part.origin} is empty (0 bytes): it is still being written, or its rows are lost. "
                "Wait, write it again, or remove it."
            )
    if empty and len(empty) < len(parts):
        messages.warn(
            f"{table}: empty parts (0 bytes) are left out: {quoted([p.origin for p in empty], most=3)}."
        )
    return [part for part in parts if part.size] or parts[:1]


def _delta_lake(folder: Location, where: Sequence[Condition]) -> Lake:
    types, keys, files = delta.read_snapshot(folder)
    sizes = {os.fsdecode(path): size for path, size, _ in all_files(folder)}
    order = sorted(files, key=lambda path: _natural(posixpath.dirname(path).encode()))
    parts = [_part(folder, path, sizes.get(path, 0), files[path]) for path in order]
    lake = _pruned(Lake(str(folder), parts, where, {key: types[key] for key in keys}, types))
    for part in lake.files:
        if not part.size:
            raise InputError(
                f"The log of the Delta table {folder} names {part.origin}, which is missing or empty. "
                "Copy the table again, or repair it."
            )
    return lake
