"""What a format hands to the code that all formats share, and what that code returns."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from distclass.errors import InputError
from distclass.inputs.tables.limits import check_width
from distclass.options.declared import Reading
from distclass.options.parsing import parse
from distclass.store.schema import Schema

Sink = Callable[[np.ndarray], None]
Place = Callable[[int], str]  # a row of a batch -> the file and row, for a message

Role = Literal["label", "group", "id"]
ROLES: tuple[Role, ...] = ("label", "id", "group")
UNNAMED = "Unnamed: "  # as pandas names a blank header cell, so that a file and its frame agree


class ReadOptions(Reading, total=False):
    model_schema: Schema | None  # at prediction: its features and roles are the ones to look for


def read_options(model_schema: Schema | None = None, **given: Any) -> ReadOptions:
    """Complete the given options with the defaults of all others."""
    return {**parse(Reading, given), "model_schema": model_schema}


@dataclass(frozen=True)
class Table:
    """Everything about a table but its features, which went to the sink."""

    schema: Schema
    rows: int
    ids: pa.Array | None = None
    labels: pa.Array | None = None
    groups: pa.Array | None = None


@dataclass(frozen=True)
class Batch:
    """Some successive rows. A dictionary array declares its column's categories, in order."""

    columns: Mapping[str, pa.Array]
    rows: int
    place: Place


@dataclass(frozen=True)
class Request:
    """The columns that are wanted. A source may deliver more."""

    columns: Sequence[str]
    numbers: frozenset[str] = frozenset()  # text columns that may be delivered parsed
    decimal: str = "."


@dataclass(frozen=True)
class Columns:
    """Named columns that can be read, from the start, any number of times."""

    name: str
    names: Sequence[str]
    batches: Callable[[Request], Iterator[Batch]]
    spelled: bool = False  # every cell is text, so "1" may be a number and "NA" may be missing
    decimal: str | None = None  # the decimal mark, where the format or the user settles it
    is_workbook: bool = False
    pointed: frozenset[str] = frozenset()  # columns in which a point is surely the decimal mark
    semicolons: bool = False  # a hint at decimal commas
    numeric: frozenset[str] = frozenset()  # columns that the file declares numeric
    categorical: frozenset[str] = frozenset()
    default_label: str | None = None
    row_names: str | None = None

    def __post_init__(self) -> None:
        check_width(self.name, len(self.names))
        for name, count in Counter(self.names).items():
            if count > 1:
                raise InputError(f"{self.name} has {count} columns named {name!r}. Rename all but one.")


@dataclass(frozen=True)
class Numbers:
    """Rows of numbers without a header, and the vectors that came with them."""

    name: str
    width: int
    blocks: Callable[[], Iterator[np.ndarray]]
    vectors: Mapping[Role, tuple[str, pa.Array]] = field(default_factory=dict)  # role -> its name and values
    names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        check_width(self.name, self.width)


def header_names(cells: Iterable[object]) -> list[str]:
    names = [str(cell).strip() for cell in cells]
    taken = set(names)
    for position, name in enumerate(names):
        if not name:
            name = f"{UNNAMED}{position}"
            while name in taken:  # a file that pandas has read and saved again
                name += ".1"
            names[position] = name
    return names


def rows_after(name: str, done: int) -> Place:
    return lambda row: f"{name}, row {done + row + 1}"


def rows_on_lines(name: str, done: int, lines: Sequence[int]) -> Place:
    return lambda row: f"{name}, row {done + row + 1} (line {lines[row]})"


def text_batch(names: Sequence[str], rows: Sequence[Sequence[str | None]], place: Place) -> Batch:
    """Rows of equal length as columns of text."""
    cells = zip(*rows, strict=True) if rows else [()] * len(names)
    columns = {name: pa.array(column, pa.string()) for name, column in zip(names, cells, strict=True)}
    return Batch(columns, len(rows), place)


def shortened(value: object, most: int = 60) -> str:
    """A value in quotes, cut so that a message stays short."""
    text = str(value)
    return repr(text if len(text) <= most else text[:most] + "…")


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:160] or type(error).__name__


Source, Matrix = Columns, Numbers  # until all callers use the new names
