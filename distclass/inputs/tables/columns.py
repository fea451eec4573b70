"""The names of columns and how they are matched, the options of reading, and the limits of a table."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal, cast

from distclass import messages
from distclass.errors import InputError, quoted, suggestion
from distclass.options.declared import Keeping, Reading
from distclass.options.parsing import parse
from distclass.store.schema import Schema, positive_names

MAX_COLUMNS = 1_000_000
MAX_CATEGORIES = 10_000
BLOCK_CELLS = 2 << 20  # 16 MB of float64

Role = Literal["label", "group", "id"]
ROLES: tuple[Role, ...] = ("label", "id", "group")
USUAL_KEYS = ("file", "filename", "file_name", "file name", "path", "image", "image_id")  # of a label sheet
_ELEMENT = re.compile(r"(.*)\[(0|[1-9][0-9]{0,8})\]", re.DOTALL)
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
    only_lists: bool  # the pictures in shards are not measured as they are listed
    classes: Sequence[str]  # these two choose among the labels that a sheet gives one id
    positive: Sequence[str]  # as given


def read_options(model_schema: Schema | None = None, unique_ids: bool = True, **given: Any) -> ReadOptions:
    """Complete options that were checked already with the defaults of all others."""
    chosen: Any = parse(_Chosen, {}) | given | {"model_schema": model_schema, "unique_ids": unique_ids}
    # A code that a model was trained to ignore must never reach it as a measurement.
    missing = tuple(dict.fromkeys([*(model_schema.missing if model_schema else ()), *chosen["missing"]]))
    return cast(
        ReadOptions,
        chosen
        | {"missing": missing, "keep_flag": "--keep", "held_out": None, "finds_keys": not model_schema},
    )


def target_names(options: ReadOptions) -> Sequence[str]:
    """Name the columns of --targets, or else the model's."""
    return options["targets"] or getattr(options["model_schema"], "targets", ())


def asked_or_trained(options: Mapping[str, Any], name: str) -> Any:
    """Give an option's value, or else what the model's schema has of that name, or else None."""
    return options[name] or getattr(options["model_schema"], name, None)


def ranking_options(options: Mapping[str, Any]) -> ReadOptions:
    """Take --classes and --positive from a verb that has them. As text, they can be recorded for resuming."""
    positive = options.get("positive")
    return {
        "classes": list(map(str, options.get("classes") or ())),
        "positive": [] if positive is None else list(map(str, positive_names(positive, [positive]))),
    }


class CellError(InputError):
    """A cell cannot be read. Whoever knows its batch adds the file, the row and the column."""

    def __init__(self, fault: str, row: int = 0) -> None:
        super().__init__(fault)
        self.row = row


def check_width(source: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{source} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Check that its rows are the cases, or select features first."
        )


def block_rows(width: int) -> int:
    """Give the most rows that a batch of so many columns should have."""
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


def refuse_twin_names(source: str, names: Sequence[str]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise InputError(f"{source} has {count} columns named {name!r}. Rename all but one.")


def element_of(name: str) -> tuple[str, int] | None:
    """Take a name like emb[3] apart."""
    found = _ELEMENT.fullmatch(name)
    return (found[1], int(found[2])) if found else None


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
