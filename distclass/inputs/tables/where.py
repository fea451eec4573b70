"""--where: conditions on columns, and the rows that meet them."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, time
from decimal import Decimal
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass import messages
from distclass.errors import InputError
from distclass.inputs.tables import cells
from distclass.inputs.tables.cells import Notation
from distclass.inputs.tables.columns import Batch, Columns, Names, Request, one_line, shortened

_OPERATORS = {
    "=": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_ALSO_SPELLED = {"==": "=", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">="}
_QUOTED = r"""(?:"[^"]*"|'[^']*'|`[^`]*`|“[^”]*”|‘[^’]*’)"""
_SIDE = rf"\s*(?:({_QUOTED})|([^\s<>=≠≤≥\"'`](?:[^<>=≠≤≥]*?[^\s<>=≠≤≥])??))\s*"
_CONDITION = re.compile(rf"{_SIDE}(==|!=|<>|<=|>=|[=<>≠≤≥]){_SIDE}")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+|\d+,(?!\d{3}$)\d+)(e[+-]?\d{1,3})?|[+-]?inf", re.IGNORECASE)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T].+)?")
_ANY_DATE = r"^(\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d{4}[-/.]\d\d?[-/.]\d\d?)([ T].*)?$"
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_EXACT_FLOATS = 2**53


class _CellError(InputError):
    """A cell cannot be compared. Whoever knows the batch adds its place."""

    row = 0


@dataclass(frozen=True)
class Condition:
    column: str
    operator: str
    value: str

    def __str__(self) -> str:
        return f"--where {self.column + self.operator + self.value!r}"

    def holds(self, values: pa.Array, notation: Notation | None = None) -> pa.Array:
        """Tell for each value; null for a missing one. With a notation, text may spell numbers and dates."""
        values = cells.decoded(values)
        try:
            if notation is not None and cells.is_text(values.type):
                return self._of_spelled(values, notation)
            return self._of_typed(values)
        except pa.ArrowException as error:
            raise self._refusal(
                f"holds {values.type}, which cannot be compared so ({one_line(error)})"
            ) from error

    def may_lie_in(self, ends: pa.Array) -> bool:
        """Tell whether a value from the first to the second can meet it."""
        equal = ("<=", ">=") if self.value.isascii() else ()
        operators = {"=": equal, "!=": ()}.get(self.operator, (self.operator,))
        return all(replace(self, operator=one).holds(ends).false_count < 2 for one in operators)

    def _compared(self, values: pa.Array, value: object) -> pa.Array:
        return pc.call_function(_OPERATORS[self.operator], [values, value])

    def _refusal(self, fault: str) -> InputError:
        return InputError(f"{self}: column {self.column!r} {fault}.")

    def _cell_refusal(self, text: pa.Array, row: int, fault: str) -> InputError:
        error = _CellError(f"{self}: column {self.column!r} holds {shortened(text[row])}{fault}.")
        error.row = row
        return error

    @property
    def _orders(self) -> bool:
        return self.operator not in ("=", "!=")

    @property
    def _number(self) -> Decimal | None:
        text = self.value.replace("−", "-")
        return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None

    def _of_typed(self, values: pa.Array) -> pa.Array:
        kind = values.type
        if pa.types.is_null(kind):
            return pa.nulls(len(values), pa.bool_())
        if pa.types.is_boolean(kind):
            if self.value.lower() not in _TRUTHS:
                raise self._refusal(f"holds true and false, and {self.value!r} is neither")
            return self._compared(values, _TRUTHS[self.value.lower()])
        if cells.is_number(kind):
            if (number := self._number) is None:
                raise self._refusal(f"holds numbers, and {self.value!r} is none. Write one like 1234.5")
            return self._of_numbers(values, number)
        if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
            return self._of_moments(values)
        if pa.types.is_time(kind):
            with suppress(ValueError):
                return self._compared(values, time.fromisoformat(self.value))
            raise self._refusal(f"holds times, and {self.value!r} is none. Write one like 14:30:00")
        if pa.types.is_duration(kind) or pa.types.is_nested(kind):
            raise self._refusal(f"holds {kind}. Only numbers, dates, times, truths and text can be compared")
        return self._of_text(cells.as_text(values))

    def _of_text(self, text: pa.Array) -> pa.Array:
        if self._orders or self.value.isascii():
            return self._compared(text, self.value)
        # An ü may be one character or two.
        return self._compared(pc.utf8_normalize(text, "NFD"), unicodedata.normalize("NFD", self.value))

    def _of_numbers(self, values: pa.Array, number: Decimal) -> pa.Array:
        if pa.types.is_floating(values.type):
            with np.errstate(over="ignore"):  # the 0.1 of a float32 is not that of a float64
                rounded = float(np.dtype(f"f{values.type.byte_width}").type(float(number)))
            floats = values.cast(pa.float64())
            return self._compared(cells.nulled(floats, pc.is_nan(floats)), rounded)
        with suppress(pa.ArrowException, OverflowError, TypeError):  # unless its type cannot hold the number
            if pa.types.is_decimal(values.type):
                return self._compared(values, pa.scalar(number, values.type))
            if number == int(number):
                return self._compared(values, pa.scalar(int(number), values.type))
        return self._compared(pa.array(cells.as_floats(values), from_pandas=True), float(number))

    def _of_moments(self, values: pa.Array) -> pa.Array:
        try:
            moment = datetime.fromisoformat(self.value)
        except ValueError:
            raise self._refusal(
                f"holds dates, and {self.value!r} is none. Write one like 2026-01-31 or 2026-01-31T14:30"
            ) from None
        zone, value = getattr(values.type, "tz", None), pa.scalar(moment)
        if zone is None and moment.tzinfo is not None:
            raise self._refusal("has no time zone. Leave it out of the value too")
        if zone is not None:
            value = value if moment.tzinfo else pc.assume_timezone(value, zone, ambiguous="earliest")
            value = value.cast(pa.timestamp("us", zone))
        return self._compared(
            values.cast(pa.timestamp("ms")) if pa.types.is_date(values.type) else values, value
        )

    def _of_spelled(self, values: pa.Array, notation: Notation) -> pa.Array:
        if (number := self._number) is not None:
            return self._of_spelled_numbers(cells.tidy(values, cells.MISSING_NUMBER), notation, number)
        text = cells.tidy(values)
        if self.value.lower() in ("true", "false"):
            return self._compared(pc.utf8_lower(text), self.value.lower())
        if not len(present := text.drop_null()):
            return pa.nulls(len(text), pa.bool_())
        if _ISO_DATE.fullmatch(self.value):
            dashed = pc.replace_substring(text, "/", "-")  # 2026/01/31 is as plain
            for zone in (None, "UTC"):
                with suppress(pa.ArrowInvalid):
                    return self._of_moments(dashed.cast(pa.timestamp("us", zone)))
            if self._orders or cells.matches(text, _ANY_DATE).true_count:
                odd = cells.first_true(pc.invert(cells.matches(dashed, f"^{_ISO_DATE.pattern}$")))
                if odd is None:
                    raise self._refusal("holds an impossible date, or times with and without a zone")
                if self._orders or re.match(_ANY_DATE, text[odd].as_py()):
                    raise self._cell_refusal(text, odd, ", and not a date written like 2026-01-31")
        elif self._orders and re.match(_ANY_DATE, self.value):
            raise InputError(f"{self}: write the date like 2026-01-31.")
        if (
            self._orders
            and cells.parse_numbers(cells.without(present, cells.MISSING_NUMBER), notation)[1] is None
        ):
            raise self._refusal(f"holds numbers, and {self.value!r} is none. Write one like 1234.5")
        return self._of_text(text)

    def _of_spelled_numbers(self, text: pa.Array, notation: Notation, number: Decimal) -> pa.Array:
        numbers, word = cells.parse_numbers(text, notation)
        if word is not None and self._orders:
            raise self._cell_refusal(text, word, ", which is no number, and so neither more nor less")
        if abs(number) >= _EXACT_FLOATS:  # long ids differ in digits that a float lacks
            with suppress(pa.ArrowInvalid):
                numbers = text.cast(pa.decimal128(38))
        words = pc.if_else(text.is_valid(), self.operator == "!=", None)
        return pc.coalesce(self._of_numbers(numbers, number), words)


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
    return Condition(column, _ALSO_SPELLED.get(found[3], found[3]), value)


def resolved(conditions: Sequence[Condition], names: Names) -> tuple[Condition, ...]:
    """Spell each condition's column as the source does, and refuse one that it lacks."""
    return tuple(replace(one, column=names.require(one.column, "--where")) for one in conditions)


def matching_rows(
    conditions: Sequence[Condition], columns: Mapping[str, pa.Array], spelled: bool = False
) -> np.ndarray:
    """Mark the rows that meet all of one or more conditions. If `spelled`, text may be numbers or dates."""
    return _mask(
        conditions, columns, dict.fromkeys((c.column for c in conditions), Notation()) if spelled else {}
    )


def _mask(
    conditions: Sequence[Condition], columns: Mapping[str, pa.Array], notations: Mapping[str, Notation]
) -> np.ndarray:
    verdicts = (one.holds(columns[one.column], notations.get(one.column)) for one in conditions)
    return np.asarray(reduce(pc.and_, verdicts).fill_null(False))


def filtered(source: Columns, conditions: Sequence[Condition]) -> Columns:
    """Keep the rows that meet the conditions, whose columns are spelled as the source's."""
    if not conditions:
        return source
    tested = list(dict.fromkeys(one.column for one in conditions))
    for one in conditions:  # a value of the wrong type is refused before any row is read
        one.holds(pa.nulls(0, source.types.get(one.column, pa.null())))
    bounds = {name: partial(_may_lie_in, [c for c in conditions if c.column == name]) for name in tested}
    numeric = {one.column for one in conditions if one._number is not None}

    def mask(batch: Batch) -> np.ndarray:
        notations = dict.fromkeys(tested if source.spelled else source.keys, Notation())
        texts = {name: batch.columns[name] for name in numeric & notations.keys()}
        with messages.quietly():
            notations |= cells.find_notations(source, {name: cells.tidy(c) for name, c in texts.items()})
        try:
            return _mask(conditions, batch.columns, notations)
        except _CellError as error:
            raise InputError(f"{batch.place(error.row)}: {error}") from None

    def batches(request: Request) -> Iterator[Batch]:
        columns = list(dict.fromkeys([*request.columns, *tested]))
        numbers = request.numbers.difference(tested)
        for batch in source.batches(replace(request, columns=columns, numbers=numbers, may_lie_in=bounds)):
            rows = np.flatnonzero(mask(batch))
            if len(rows) == batch.rows:
                yield batch
            elif len(rows):
                taken = pa.array(rows)
                kept = {name: batch.columns[name].take(taken) for name in request.columns}
                yield Batch(kept, len(rows), partial(_place_among, batch.place, rows))

    return replace(source, batches=batches, filtered=True)


def _may_lie_in(conditions: Sequence[Condition], ends: pa.Array) -> bool:
    return all(one.may_lie_in(ends) for one in conditions)


def _place_among(place: Callable[[int], str], rows: np.ndarray, row: int) -> str:
    return place(int(rows[row]))


def no_row_meets(conditions: Sequence[Condition], source: str) -> str:
    return f"{source} has no row that meets {' and '.join(map(str, conditions))}."


def refuse_where(texts: Sequence[str], source: str) -> None:
    if texts:
        raise InputError(
            f"--where {texts[0]!r} needs a table with a header, and {source} is an array. "
            "Choose its rows beforehand, or save it as Parquet or CSV."
        )
