"""What the text in a cell means: nothing, a number in some notation, or a word."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "#N/A", "<NA>", "NULL")
# Among numbers these can only mean "missing". Among words they may be a class.
MISSING_NUMBER = (*MISSING, "na", "Na", "NAN", "-nan", "N/a", "n.a.", "null", "Null", "None", ".", "\\N")

_SPACES = " \u00a0\u202f'’"  # these group thousands beside either decimal mark
_ANY_NUMBER = re.compile(r"[+\-−]?((\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE)


@dataclass(frozen=True)
class Notation:
    """How a column spells its numbers."""

    decimal: str = "."
    grouped: bool = False  # 1,234.5 or 1.234,5 or 1 234,5
    truth: bool = False  # TRUE and FALSE, for 1 and 0

    @property
    def thousands(self) -> str:
        """The marks that may group digits, as a regular expression."""
        return f"[{',' if self.decimal == '.' else '.'}{_SPACES}]"

    @property
    def pattern(self) -> str:
        whole = rf"(\d+|[1-9]\d{{0,2}}({self.thousands}\d{{3}})+)" if self.grouped else r"\d+"
        mark = f"[{self.decimal}]"
        return rf"(?i)^[+\-−]?(({whole}({mark}\d*)?|{mark}\d+)(e[+-]?\d+)?|inf|infinity)$"


def looks_numeric(cell: str) -> bool:
    """Whether this could be a number in any notation."""
    return _ANY_NUMBER.fullmatch(cell) is not None


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def decoded(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def as_text(values: pa.Array) -> pa.Array:
    """Any plain values as text; NaN is null."""
    values = decoded(values)
    if values.type == pa.string():
        return values
    if pa.types.is_floating(values.type):
        values = nulled(values, pc.is_nan(values))
    return values.cast(pa.string())


def nulled(values: pa.Array, mask: pa.Array) -> pa.Array:
    return pc.if_else(mask, pa.scalar(None, values.type), values) if mask.true_count else values


@lru_cache(maxsize=16)
def _lookup(tokens: tuple[str, ...]) -> pc.SetLookupOptions:
    return pc.SetLookupOptions(pa.array(tokens, pa.string()))


def without(text: pa.Array, tokens: Sequence[str]) -> pa.Array:
    return nulled(text, pc.is_in(text, options=_lookup(tuple(tokens))))


def tidy(values: pa.Array, missing: Sequence[str] = MISSING) -> pa.Array:
    """The values as text without padding, null where they spell "missing"."""
    return without(pc.utf8_trim_whitespace(as_text(values)), missing)


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, pattern)


def all_match(text: pa.Array, pattern: str) -> bool:
    return bool(matches(text, pattern).false_count == 0)


def first_true(mask: pa.Array) -> int | None:
    return int(pc.index(mask, True).as_py()) if mask.true_count else None


def plain_numbers(text: pa.Array) -> pa.Array | None:
    """The numbers, if every cell is one as a program would write it."""
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def parse_numbers(text: pa.Array, notation: Notation) -> tuple[pa.Array, int | None]:
    """Tidy text as float64, and the position of the first cell that is no number, if there is one."""
    if notation.truth:
        spellings = pa.array(["false", "true", "0", "1"])
        numbers = pc.bit_wise_and(pc.index_in(pc.utf8_lower(text), spellings), 1).cast(pa.float64())
        return numbers, first_true(pc.and_(numbers.is_null(), text.is_valid()))
    if notation.decimal == "." and (numbers := plain_numbers(text)) is not None:
        return numbers, None
    words = pc.invert(matches(text, notation.pattern))
    plain = pc.replace_substring(nulled(text, words), "−", "-")
    if notation.grouped:
        plain = pc.replace_substring_regex(plain, notation.thousands, "")
    return pc.replace_substring(plain, ",", ".").cast(pa.float64()), first_true(words)


def as_floats(numbers: pa.Array) -> np.ndarray:
    """Typed numbers as float64, with NaN for null."""
    if pa.types.is_decimal(numbers.type):
        numbers = numbers.cast(pa.string())  # the direct cast does not round to the nearest
    if numbers.type != pa.float64():
        numbers = numbers.cast(pa.float64(), safe=False)
    return np.asarray(numbers.to_numpy(zero_copy_only=False))


def joined(pieces: Sequence[pa.Array]) -> pa.Array:
    """The pieces of a column as one array. The parts of a folder need not agree on its type."""
    pieces = [decoded(piece) for piece in pieces]
    if len(pieces) == 1:
        return pieces[0]
    kinds = {piece.type for piece in pieces if piece.null_count < len(piece)} or {p.type for p in pieces[:1]}
    if len(kinds) == 1:
        kind = kinds.pop()
    elif kinds and all(map(is_number, kinds)):
        kind = pa.int64() if all(map(pa.types.is_integer, kinds)) else pa.float64()
    else:
        kind = pa.string()
    return pa.concat_arrays([pa.nulls(0, kind), *(_converted(piece, kind) for piece in pieces)])


def _converted(piece: pa.Array, kind: pa.DataType) -> pa.Array:
    if piece.type == kind:
        return piece
    if piece.null_count == len(piece):
        return pa.nulls(len(piece), kind)
    return as_text(piece) if kind == pa.string() else piece.cast(kind, safe=False)
