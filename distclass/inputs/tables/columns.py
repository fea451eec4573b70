"""What every format hands over (named `Columns`, or `Numbers` without a header), and how names are matched."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from distclass import messages
from distclass.errors import InputError, quoted, suggestion
from distclass.options.declared import Keeping, Reading
from distclass.options.parsing import parse
from distclass.store.location import Location
from distclass.store.schema import Schema

MAX_COLUMNS = 1_000_000
MAX_CATEGORIES = 10_000
BLOCK_CELLS = 2 << 20  # 16 MB of float64

Place = Callable[[int], str]  # a row of a batch -> the file and row, for a message

Role = Literal["label", "group", "id"]
ROLES: tuple[Role, ...] = ("label", "id", "group")
USUAL_KEYS = ("file", "filename", "file_name", "file name", "path", "image", "image_id")  # of a label sheet
UNNAMED = "Unnamed: "  # as pandas names a blank header cell, so that a file and its frame agree
ROW_NAMES = (f"{UNNAMED}0", "__index_level_0__", "__null_dask_index__", "rownames", "row.names")


class _Chosen(Reading, Keeping):
    pass


class ReadOptions(_Chosen, total=False):
    model_schema: Schema | None  # at prediction: its features and roles are the ones to look for
    unique_ids: bool
    keep_flag: str  # the option that asked for the kept columns
    held_out: str | None  # a column that is no feature, wherever the data has it
    finds_keys: bool  # read every column that may link rows, and not only the keys of the model


def read_options(model_schema: Schema | None = None, unique_ids: bool = True, **given: Any) -> ReadOptions:
    """Complete the given options with the defaults of all others."""
    chosen: Any = parse(_Chosen, given)
    usual: Any = {"keep_flag": "--keep", "held_out": None, "finds_keys": model_schema is None}
    # A code that a model was trained to ignore must never reach it as a measurement.
    usual["missing"] = tuple(
        dict.fromkeys([*(model_schema.missing if model_schema else ()), *chosen["missing"]])
    )
    return {**chosen, **usual, "model_schema": model_schema, "unique_ids": unique_ids}


@dataclass(frozen=True)
class Batch:
    """Some successive rows. A dictionary array declares its column's categories, in order."""

    columns: Mapping[str, pa.Array]
    rows: int
    place: Place
    matrices: Mapping[str, np.ndarray] = field(default_factory=dict)  # list column -> all of its elements


@dataclass(frozen=True)
class Request:
    """The columns that are wanted. A source may deliver more."""

    columns: Sequence[str]
    numbers: frozenset[str] = frozenset()  # text columns that may be delivered parsed
    decimal: str = "."
    missing: Sequence[str] = ()  # further cells that count as missing where numbers are parsed
    optional: frozenset[str] = frozenset()  # columns that are null in a part that lacks them
    sections: range | None = None  # only these of `Columns.sections`
    width: int = 0  # the cells in a row, where lists make them more than the columns
    # column -> whether a wanted row can lie between two values. A source may skip the rows that cannot.
    may_lie_in: Mapping[str, Callable[[pa.Array], bool]] = field(default_factory=dict)

    @property
    def step(self) -> int:
        """The most rows that a batch should have."""
        return block_rows(max(self.width, len(self.columns)))


@dataclass(frozen=True)
class Part:
    """One file of a table."""

    file: Location
    size: int
    version: str  # as `listing` gives it
    keys: Mapping[str, Any] = field(default_factory=dict, hash=False)  # its partition; None is missing


@dataclass(frozen=True)
class Parts:
    """The files of a table, which can be read apart from each other."""

    files: Sequence[Part]  # in reading order, without the partitions that --where rules out
    open: Callable[[Part], "Columns"]  # as the table is read; it is small, and pickles
    version: Any  # JSON that changes when the content does


@dataclass(frozen=True)
class Columns:
    """Named columns that can be read, from the start, any number of times."""

    name: str
    names: Sequence[str]
    batches: Callable[[Request], Iterator[Batch]]
    format: str  # a name that --format takes, or "memory"
    spelled: bool = False  # every cell is text, so "1" may be a number and "NA" may be missing
    decimal: str | None = None  # the decimal mark, where the format or the user settles it
    pointed: frozenset[str] = frozenset()  # columns in which a point is surely the decimal mark
    semicolons: bool = False  # a hint at decimal commas
    numeric: frozenset[str] = frozenset()  # columns that the file declares numeric
    categorical: frozenset[str] = frozenset()
    default_label: str | None = None
    row_names: str | None = None
    types: Mapping[str, pa.DataType] = field(
        default_factory=dict
    )  # as declared; null leaves it to the values
    whole: Sequence[str] = ()  # list columns: `names` has their elements, but a request may name them too
    keys: Sequence[str] = ()  # those of `names` whose values come from partitions
    parts: Parts | None = None
    sections: Sequence[int] | None = None  # of one file: the stored rows of each row group or record batch
    filtered: bool = False  # --where may drop rows, so `sections` are no counts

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
    format: str
    vectors: Mapping[Role, tuple[str, pa.Array]] = field(default_factory=dict)  # role -> its name and values
    names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        check_width(self.name, self.width)


def check_width(source: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{source} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Check that its rows are the cases, or select features first."
        )


def block_rows(width: int) -> int:
    return max(1, BLOCK_CELLS // max(1, width))


def header_names(cells: Iterable[object]) -> list[str]:
    """Strip a header's cells, and name the blank ones as pandas does."""
    names = [str(cell).strip() for cell in cells]
    taken = set(names)
    for position, name in enumerate(names):
        if not name:
            name = f"{UNNAMED}{position}"
            while name in taken:  # a file that pandas has read and saved again
                name += ".1"
            names[position] = name
    return names


def rows_after(name: str, done: int, lines: Sequence[int] = ()) -> Place:
    return lambda row: f"{name}, row {done + row + 1}" + (f" (line {lines[row]})" if lines else "")


def text_batch(names: Sequence[str], rows: Sequence[Sequence[str | None]], place: Place) -> Batch:
    """Turn rows of equal length into columns of text."""
    cells = zip(*rows, strict=True) if rows else [()] * len(names)
    columns = {name: pa.array(column, pa.string()) for name, column in zip(names, cells, strict=True)}
    return Batch(columns, len(rows), place)


def shortened(value: object, most: int = 60) -> str:
    """Quote a value, cut so that a message stays short."""
    text = str(value)
    return repr(text if len(text) <= most else text[:most] + "…")


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:160] or type(error).__name__


def folded(name: str) -> str:
    """Strip a name of its letter case and padding."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Names:
    """The names in a source: of its columns, its arrays or its sheets."""

    def __init__(self, source: str, names: Iterable[str], noun: str = "column") -> None:
        self.source = source
        self.noun = noun
        self._names = dict.fromkeys(names)

    @cached_property
    def _by_folded(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self._names:
            found[folded(name)].append(name)
        return dict(found)

    def find(self, wanted: str) -> str | None:
        if wanted in self._names:
            return wanted
        found = self._by_folded.get(folded(wanted), [])
        if len(found) > 1:
            raise InputError(f"In {self.source}, {wanted!r} could mean {quoted(found)}. Spell it exactly.")
        return found[0] if found else None

    def first(self, candidates: Iterable[str | None]) -> str | None:
        found = (self.find(candidate) for candidate in candidates if candidate is not None)
        return next((name for name in found if name is not None), None)

    def one_each(self, wanted: Sequence[str]) -> dict[str, str]:
        """Match each wanted name that can be matched. No name here serves two, and an exact match comes first."""
        served = {name: name for name in wanted if name in self._names}
        for name in wanted:
            if (match := self.find(name)) is not None:
                served.setdefault(match, name)
        return {name: match for match, name in served.items()}

    def require(self, wanted: str, option: str = "") -> str:
        name = self.find(wanted)
        if name is None:
            use = f" ({option})" if option else ""
            raise InputError(
                f"{self.source} has no {self.noun} {wanted!r}{use}. {suggestion(wanted, self._names)}"
            )
        return name

    def dropped(self, globs: Sequence[str], strict: bool) -> set[str]:
        """Find the names that --drop matches. A mistyped one would leave a leak in place, hence `strict`."""
        dropped: set[str] = set()
        for glob in globs:
            found = self.matching(glob)
            dropped.update(found)
            if strict and not found and not set(glob) & set("*?["):
                self.require(glob, "--drop")
            elif strict and not found:
                messages.warn(f"--drop {glob!r} matches no column of {self.source}.")
        return dropped

    def matching(self, glob: str) -> list[str]:
        if glob in self._names:
            return [glob]
        key = folded(glob)
        return self._by_folded.get(key) or [name for name in self._names if fnmatchcase(folded(name), key)]


def warn_of_twins(values: Iterable[str], what: str) -> None:
    """Warn of values that differ only by case or spaces: they are nearly always one value, mistyped."""
    spellings = defaultdict(list)
    for value in values:
        spellings[folded(value).replace(" ", "")].append(value)
    twins = [value for found in spellings.values() if len(found) > 1 for value in found]
    if twins:
        messages.warn(
            f"{what} {quoted(twins, most=6)} differ only by case or spaces, and are kept apart. "
            "If they mean the same, spell them alike."
        )
