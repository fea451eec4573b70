"""A folder of CSV or Parquet parts, as Spark, Dask and Hive write them, read as one table."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from urllib.parse import unquote

import pyarrow as pa

from distclass import messages
from distclass.errors import InputError, quoted
from distclass.inputs.tables.names import Names
from distclass.inputs.tables.source import Batch, Columns, Request
from distclass.inputs.tables.streams import suffix
from distclass.store.location import Location

_PARQUET = (".parquet", ".parq", ".pq")
_PARTS = (*_PARQUET, ".csv", ".tsv", ".part")
_COMPANIONS = (".txt", ".md", ".json", ".crc", ".yaml", ".yml", ".toml", ".log", ".ini")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Part:
    location: Location
    keys: dict[str, str]  # from the key=value folders above it


def list_parts(folder: Location) -> list[Part]:
    """The parts in natural order; none if the folder also holds other things, such as images."""
    return _parts_under(folder, {}) or []


def _parts_under(folder: Location, keys: dict[str, str]) -> list[Part] | None:
    parts = []
    for name in sorted(folder.children(), key=_natural):
        if (
            name.startswith((".", "_"))
            or suffix(name) in _COMPANIONS
            or name.upper() in ("README", "LICENSE")
        ):
            continue
        if "=" in name and (folder / name).is_dir():
            key, _, value = name.partition("=")
            below = _parts_under(folder / name, {**keys, unquote(key): unquote(value)})
            if below is None:
                return None
            parts += below
        elif suffix(name) in _PARTS:
            parts.append(Part(folder / name, keys))
        else:
            return None
    return parts


def _natural(name: str) -> list[str | int]:
    """A key by which part.2 comes before part.10."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]+)", name))]


def open_parts(folder: Location, open_file: Callable[[Location], Columns]) -> Columns:
    parts = list_parts(folder)
    if not parts:
        raise InputError(f"{folder} is not a folder of only CSV or Parquet parts. Name the table's file.")
    if len({suffix(part.location.name) in _PARQUET for part in parts}) > 1:
        raise InputError(f"{folder} holds both CSV and Parquet files. Name one file, or keep one kind there.")
    parts = [part for part in parts if part.location.fs.size(part.location.path)] or parts[:1]
    opened: dict[int, Columns] = {}

    def source_of(number: int) -> Columns:
        if number not in opened:
            opened[number] = _with_keys(open_file(parts[number].location), parts[number].keys)
        return opened[number]

    def batches(request: Request) -> Iterator[Batch]:
        for number in range(len(parts)):
            yield from _aligned(source_of(number), source_of(0), request)

    if len(parts) > 1:
        messages.note(
            f"{folder}: reading {quoted([part.location.name for part in parts], most=3)} as one table."
        )
    return replace(source_of(0), name=str(folder), batches=batches)


def _with_keys(source: Columns, keys: dict[str, str]) -> Columns:
    keys = {key: value for key, value in keys.items() if key not in source.names}

    def batches(request: Request) -> Iterator[Batch]:
        stored = [name for name in request.columns if name not in keys] or source.names[:1]
        for batch in source.batches(replace(request, columns=stored)):
            constants = {key: pa.repeat(_key_value(value, source), batch.rows) for key, value in keys.items()}
            yield replace(batch, columns={**batch.columns, **constants})

    return replace(source, names=[*source.names, *keys], batches=batches) if keys else source


def _key_value(text: str, source: Columns) -> pa.Scalar:
    if not source.spelled and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
        return pa.scalar(int(text))
    return pa.scalar(None if text == _HIVE_NULL else text, pa.string())


def _aligned(part: Columns, first: Columns, request: Request) -> Iterator[Batch]:
    """A part's batches under the first part's names, whatever its order and letter case."""
    names = Names(part.name, part.names)
    own = {name: found for name in first.names if (found := names.find(name)) is not None}
    matched = set(own.values())
    odd = [name for name in first.names if name not in own] + [n for n in part.names if n not in matched]
    if odd:
        raise InputError(
            f"{part.name} and {first.name} differ in the columns {quoted(odd)}. "
            "The parts in a folder must have the same columns."
        )
    numbers = frozenset(own[name] for name in request.numbers)
    for batch in part.batches(Request([own[name] for name in request.columns], numbers, request.decimal)):
        yield replace(batch, columns={name: batch.columns[own[name]] for name in request.columns})
