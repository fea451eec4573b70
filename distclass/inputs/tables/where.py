"""--where: conditions on columns, and the rows that meet them."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, time
from decimal import Context, Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import Names, one_line

_OPERATORS = {
    "=": pc.equal,
    "!=": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}
_SYNONYMS = {"==": "=", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">="}
_QUOTED = r"""(?:"[^"]*"|'[^']*'|`[^`]*`|“[^”]*”|‘[^’]*’)"""
_SIDE = rf"\s*(?:({_QUOTED})|([^\s<>=≠≤≥\"'`](?:[^<>=≠≤≥]*?[^\s<>=≠≤≥])??))\s*"
_CONDITION = re.compile(rf"{_SIDE}(==|!=|<>|<=|>=|[=<>≠≤≥]){_SIDE}")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+|\d+,(?!\d{3}$)\d+)(e[+-]?\d{1,3})?|[+-]?inf", re.IGNORECASE)
_EXACT = Context(prec=100)
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class Condition:
    column: str
    operator: str
    value: str

    def __str__(self) -> str:
        return f"--where {self.column + self.operator + self.value!r}"

    @property
    def orders(self) -> bool:
        return self.operator not in ("=", "!=")

    @property
    def number(self) -> Decimal | None:
        text = self.value.replace("−", "-")
        digits = text.removesuffix("%").rstrip()
        return (
            Decimal(digits.replace(",", ".")).scaleb(-2 * ("%" in text), _EXACT)
            if _NUMBER.fullmatch(digits)
            else None
        )

    def holds(self, values: pa.Array) -> np.ndarray:
        """Mark the values that meet it. A missing one does not."""
        try:
            verdicts = _OPERATORS[self.operator](*self._operands(cells.decoded(values)))
        except (pa.ArrowException, ValueError, KeyError) as error:
            raise InputError(
                f"{self}: column {self.column!r} holds {values.type}, which cannot be compared with "
                f"{self.value!r} ({one_line(error)}). Write a value like 1234.5, true, 2026-01-31T14:30 or 14:30."
            ) from error
        return np.asarray(verdicts.fill_null(False))

    def expression(self, field: pa.Field) -> pc.Expression:
        """Restate it for the statistics of Parquet's row groups. It is true where they could mislead."""
        empty = cells.decoded(pa.nulls(0, field.type))
        with suppress(pa.ArrowException, ValueError, KeyError):
            values, literal = self._operands(empty)
            if values.type == empty.type == literal.type and self.value.isascii():
                return _OPERATORS[self.operator](pc.field(field.name), literal)
        return pc.scalar(True)

    def _operands(self, values: pa.Array) -> tuple[pa.Array, pa.Scalar]:
        """Bring the values and the condition's own to one type: theirs, if it can hold both."""
        kind = values.type
        if pa.types.is_null(kind):
            return values.cast(pa.string()), pa.scalar("")
        if pa.types.is_boolean(kind):
            return values, pa.scalar(_TRUTHS[self.value.lower()])
        if cells.is_number(kind):
            return self._numbers(values)
        if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
            return self._moments(values)
        if pa.types.is_time(kind):
            return _alike(values, pa.scalar(time.fromisoformat(self.value)))
        if pa.types.is_duration(kind):
            raise ValueError("a duration has no unit here")
        text = values if cells.is_text(kind) else cells.as_text(values)
        if self.orders or self.value.isascii():
            return text, pa.scalar(self.value, text.type)
        # An ü may be one character or two.
        return pc.utf8_normalize(text, "NFD"), pa.scalar(unicodedata.normalize("NFD", self.value))

    def _numbers(self, values: pa.Array) -> tuple[pa.Array, pa.Scalar]:
        if (number := self.number) is None:
            raise ValueError("it is no number")
        if not pa.types.is_floating(values.type):
            with suppress(
                pa.ArrowException, OverflowError, TypeError
            ):  # unless its type cannot hold the number
                if pa.types.is_decimal(values.type):
                    return values, pa.scalar(number, values.type)
                if number == int(number):
                    return values, pa.scalar(int(number), values.type)
        floats = pa.array(cells.as_floats(values), from_pandas=True)
        # The 0.1 of a float32 is not that of a float64.
        precision = values.type if pa.types.is_floating(values.type) else pa.float64()
        return floats, pa.scalar(float(number)).cast(precision).cast(floats.type)

    def _moments(self, values: pa.Array) -> tuple[pa.Array, pa.Scalar]:
        """A value without an offset is compared with what the clocks showed in the column's time zone."""
        moment, zone = datetime.fromisoformat(self.value), getattr(values.type, "tz", None)
        if moment.tzinfo and not zone:
            raise ValueError("it has no time zone, so leave that out of the value too")
        if zone and not moment.tzinfo and zone != "UTC":
            values, zone = pc.local_timestamp(values), None
        return _alike(values, pa.scalar(moment).cast(pa.timestamp("us", zone)))


def _alike(values: pa.Array, literal: pa.Scalar) -> tuple[pa.Array, pa.Scalar]:
    with suppress(pa.ArrowException):
        if (narrow := literal.cast(values.type)).cast(literal.type).value == literal.value:
            return values, narrow
    return values.cast(literal.type, safe=False), literal


def parse_where(texts: Sequence[str]) -> tuple[Condition, ...]:
    return tuple(map(_parsed, texts))


def _parsed(text: str) -> Condition:
    bare = text.strip()
    found = _CONDITION.fullmatch(bare[1:-1] if re.fullmatch(_QUOTED, bare) else bare)
    if found is None:
        raise InputError(
            f"--where {text!r} is not a condition. Write COL=VALUE, with one of = != < <= > >=. Repeat --where "
            "for several, and put quotes around a name or value that holds such a sign."
        )
    column, value = (found[at][1:-1] if found[at] else found[at + 1] for at in (1, 4))
    return Condition(column, _SYNONYMS.get(found[3], found[3]), value)


def resolved(conditions: Sequence[Condition], names: Names) -> tuple[Condition, ...]:
    """Spell each condition's column as the source does, and refuse one that it lacks."""
    return tuple(replace(one, column=names.require(one.column, "--where")) for one in conditions)


def no_row_meets(conditions: Sequence[Condition], source: str) -> str:
    return f"{source} has no row that meets {' and '.join(map(str, conditions))}."
