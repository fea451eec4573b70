"""Give types to cells that are spelled as text: those of CSV, workbooks and ARFF, and the names of partitions.

A type depends on the column's use, since `007` is an id, and 7 as a feature. It also depends on all rows, so each
converted block reports its `traits`, and the table's `Spelling` holds those that are true of the whole.

`NA` is a category, such as Namibia, if it has quotes where numbers have none, or if its column of words also has
blanks. Among numbers, `None`, `null` and `.` are missing too.
"""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError
from distclass.inputs.tables import cells
from distclass.inputs.tables.notation import Hints, as_numbers, strays
from distclass.inputs.tables.where import Condition

QUOTED_NA = '"NA"'  # stands for an NA that had quotes, where they tell text from a missing value

_WHOLE = {
    "id": r"^(0|-?[1-9]\d*)$",
    "kept": r"^(0|-?[1-9]\d*)$",
    "group": r"^-?(0|[1-9]\d*)([.,]0{1,2})?$",
    "label": r"^[+-]?(0|[1-9]\d*)([.,]0+)?$",
}
_DECIMAL = r"^[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]\d+)?$"  # not 007, and not the well 1E5
_ISO_DATE = r"^\d{4}-\d\d-\d\d([ T].+)?$"
_ANY_DATE = r"^(\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d{4}[-/.]\d\d?[-/.]\d\d?)([ T].*)?$"
_OFFSET = r"(:\d\d(?:\.\d+)?) ?(?:Z|[+-]\d\d(?::?\d\d)?)$"
_EXACT_FLOATS = 2**53


def role_traits(text: pa.Array, use: str) -> set[str]:
    """Say what some tidy cells need, as an id, a group, a label or a kept column: "whole", "decimal" or "text".

    Labels that are all true or false need "truth". Cells that may mean "missing" need nothing.
    """
    text = text if use == "id" else cells.without(text, cells.MISSING_NUMBER)
    if text.null_count == len(text):
        return set()
    if cells.all_match(text, _WHOLE[use]):
        with suppress(pa.ArrowInvalid):  # too long for an integer
            _whole_numbers(text)
            return {"whole"}
    elif use in ("label", "kept") and cells.all_match(text, _DECIMAL):
        return {"decimal"}
    return {"truth" if use == "label" and cells.all_match(text, "(?i)^(true|false)$") else "text"}


def _whole_numbers(text: pa.Array) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        return text.cast(pa.int64())
    return pc.replace_substring_regex(text, r"^\+|[.,]0+$", "").cast(pa.int64())


def typed_cells(text: pa.Array, use: str, traits: Collection[str] | None = None) -> pa.Array:
    """Type tidy cells for a role or as a kept column: by the traits of their whole column, or else by their own."""
    traits = role_traits(text, use) if traits is None else traits
    if not traits or "text" in traits or ("truth" in traits and len(traits) > 1):
        return text if use in ("id", "kept") else cells.without(text, cells.MISSING)
    text = text if use == "id" else cells.without(text, cells.MISSING_NUMBER)
    if "decimal" in traits:
        return pc.replace_substring(text, ",", ".").cast(pa.float64())
    return text if "truth" in traits else _whole_numbers(text)


def feature_traits(text: pa.Array) -> set[str]:
    """Say whether some tidy cells have "blanks", "numbers", "words" of any kind, or a "quoted" NA."""
    found = {
        "blanks": text.null_count,
        "numbers": cells.matches(first := cells.without(text[:1000], cells.MISSING), r"^[-+.]?\d").true_count,
        "words": len(first) - first.null_count,
        "quoted": pc.equal(text, QUOTED_NA).true_count,
    }
    return {trait for trait, count in found.items() if count}


@dataclass(frozen=True)
class Spelling:
    """How the columns of a table that hold cells of text are typed. It leaves all others as they are."""

    columns: Collection[str] = ()
    traits: Mapping[tuple[str, str], set[str]] = field(default_factory=dict)  # by column and use
    hints: Hints = field(default_factory=Hints)
    has_model: bool = False  # which knows for itself whether a feature's NA or ? is a category
    compared: Collection[str] = ()  # further columns of text, in which only --where reads numbers and dates

    def typed(self, values: pa.Array, column: str, use: str | Condition) -> pa.Array:
        """Type some cells as a "feature", a role, "kept", a "pattern" or a condition. As "text" they stay so."""
        if column in self.columns:
            values = self._typed(values if use == "feature" else cells.decoded(values), column, use)
        if isinstance(use, Condition) and (column in self.columns or column in self.compared):
            return _comparable(cells.decoded(values), use, self.hints)
        return values

    def _typed(self, values: pa.Array, column: str, use: str | Condition) -> pa.Array:
        traits = self.traits.get((column, "feature"))
        if traits is not None and cells.is_number(values.type):
            # Another block has text here, and all cells of a column are read in one notation.
            values = pc.replace_substring(cells.as_text(values), ".", self.hints.parsed or ".")
        if traits is None or not cells.is_text(values.type):
            return values
        if isinstance(use, Condition) or (use == "feature" and not self.has_model):
            # In a column of words whose gaps are blank, NA is Namibia.
            words = {getattr(use, "value", "") * self.has_model, "NA" * (traits == {"blanks", "words"})}
            values = cells.without(values, [each for each in cells.MISSING if each not in words])
        elif use not in ("feature", "text"):
            values = typed_cells(values, use, self.traits.get((column, use), {"text"}))
        is_quoted = "quoted" in traits and cells.is_text(values.type)
        return pc.replace_substring(values, QUOTED_NA, "NA") if is_quoted else values


def _comparable(values: pa.Array, condition: Condition, hints: Hints) -> pa.Array:
    """Type cells for a condition: as numbers, dates or times if its value is one, so that `month=1` finds `01`."""
    if not cells.is_text(values.type):
        return values
    value, number, text = condition.value, condition.number, cells.tidy(values, ("",))
    if value.lower() in ("true", "false"):
        lower = pc.utf8_lower(text)
        if cells.all_match(lower, "^(true|false)$"):
            return pc.equal(lower, "true")
        return pc.if_else(pc.equal(lower, value.lower()), value, text)
    if re.match(_ANY_DATE, value) or re.fullmatch(r"\d\d:\d\d(:[\d.]+)?", value):
        return _moments(text, condition)
    if number is None and (not condition.orders or re.match(r"\d.*[-/.:]", value)):
        return text
    filled, numbers = as_numbers(values, str(condition), condition.column, hints)
    words = strays(filled, numbers)
    if number is None:  # the condition will refuse to order numbers by a word
        return text if words.true_count or numbers.null_count == len(numbers) else numbers
    if condition.orders:
        cells.refuse_first(words, filled, f"is no number, so {condition} cannot be told.")
    if abs(number) >= _EXACT_FLOATS:  # long ids differ in digits that a float lacks
        with suppress(pa.ArrowInvalid):
            return filled.cast(pa.decimal128(38))
    return pc.if_else(words, -1e308, numbers)  # which equals no value


def _moments(text: pa.Array, condition: Condition) -> pa.Array:
    text, value = cells.without(text, cells.MISSING), condition.value
    if not re.match(_ANY_DATE, value):
        with suppress(pa.ArrowInvalid):
            return (
                pc.binary_join_element_wise(
                    "2000-01-01", pc.replace_substring_regex(text, r"^\d:", r"0\0"), "T"
                )
                .cast("timestamp[ns]")
                .cast("time64[ns]")
            )
        return text
    try:
        zone = datetime.fromisoformat(value).tzinfo and "UTC"
    except ValueError:
        if condition.orders:
            raise InputError(f"{condition}: write the date like 2026-01-31.") from None
        return text
    dashed = pc.replace_substring(pc.replace_substring(text, "/", "-"), " UTC", "Z")  # 2026/01/31 is as plain
    dashed = pc.replace_substring_regex(dashed, r"(\.\d{6})\d+", r"\1")
    # A value without an offset is compared with the time that the cell shows.
    local = pc.replace_substring_regex(dashed, _OFFSET, r"\1")
    for each, kind in ((dashed, zone), (local, None)):
        with suppress(pa.ArrowInvalid):
            return each.cast(pa.timestamp("us", kind))
    if not condition.orders and not cells.matches(text, _ANY_DATE).true_count:
        return text
    cells.refuse_first(
        pc.invert(cells.matches(dashed, _ISO_DATE)),
        text,
        f"is not a date written like 2026-01-31, as {condition} needs.",
    )
    raise InputError(f"{condition}: column {condition.column!r} holds an impossible date.")
