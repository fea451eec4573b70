"""Tell what the text in a cell means: nothing, a number in some notation, or a word."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass import messages
from distclass.errors import InputError, quoted
from distclass.inputs.tables.columns import Columns, shortened

# As spreadsheets save a formula that failed, in English, German, French, Spanish and Italian
_ERRORS = (
    "#N/A #NULL! #DIV/0! #VALUE! #REF! #NAME? #NUM! #SPILL! #CALC! #NV #WERT! #BEZUG! #ZAHL! #NUL! #VALEUR! #NOM? "
    "#NOMBRE! #N/D #¡NULO! #¡DIV/0! #¡VALOR! #¡REF! #¿NOMBRE? #¡NUM! #NULLO! #VALORE! #RIF! #NOME?"
)
MISSING = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "<NA>", "NULL", *_ERRORS.split())
# Among numbers these can only mean "missing". Among words they may be a class.
MISSING_NUMBER = (*MISSING, "na", "Na", "NAN", "-nan", "N/a", "n.a.", "null", "Null", "None", ".", "\\N")

_SPACES = " \u00a0\u202f'’"  # these group thousands beside either decimal mark
_ANY_NUMBER = re.compile(r"[+\-−]?((\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE)
MOST_NUMBERED_CATEGORIES = 30  # grades, stages and chromosomes mix numbers and words; more are measurements
EITHER_WAY = r"^[+\-−]?[1-9]\d{0,2}[.,]\d{3}$"
_PERCENT = "[ \u00a0\u202f]?%$"
_DECISIVE_CELLS = 20
_DECORATED = (
    r"^(\([\d.,]+\)|[\d.,]+-|[<>≤≥~]=? ?[\d.,]+ ?%?)$"  # accountants' negatives, and detection limits
)
_MOST_BANDS = 12  # 1, 2, 3, >3 are categories


@dataclass(frozen=True)
class Notation:
    """How a column spells its numbers."""

    decimal: str = "."
    grouped: bool = False  # 1,234.5 or 1.234,5 or 1 234,5
    truth: bool = False  # TRUE and FALSE, for 1 and 0
    percent: bool = False  # 52.9% is 0.529, as in the spreadsheet that wrote it

    @property
    def thousands(self) -> str:
        """The marks that may group digits, as a regular expression."""
        return f"[{',' if self.decimal == '.' else '.'}{_SPACES}]"

    @property
    def pattern(self) -> str:
        whole = rf"(\d+|[1-9]\d{{0,2}}({self.thousands}\d{{3}})+)" if self.grouped else r"\d+"
        mark = f"[{self.decimal}]"
        digits = rf"({whole}({mark}\d*)?|{mark}\d+)"
        if self.percent:  # a bare 50 among them could mean either
            return rf"^([+\-−]?{digits}{_PERCENT}|0({mark}0*)?$)"
        return rf"(?i)^[+\-−]?({digits}(e[+-]?\d+)?|inf|infinity)$"

    @property
    def is_plain(self) -> bool:
        return self == Notation(self.decimal)


_POINT, _COMMA = Notation(".", grouped=True), Notation(",", grouped=True)


def looks_numeric(cell: str) -> bool:
    """Tell whether this could be a number in any notation."""
    return _ANY_NUMBER.fullmatch(cell) is not None


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def decoded(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def without_views(kind: pa.DataType) -> pa.DataType:
    """Arrow cannot take rows from the views of text and bytes that polars writes."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, without_views(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(without_views(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        item = kind.value_field.with_type(without_views(kind.value_type))
        return (
            pa.large_list(item)
            if pa.types.is_large_list(kind)
            else pa.list_(item, getattr(kind, "list_size", -1))
        )
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)


def plain(values: pa.Array) -> pa.Array:
    """Undo the layouts that few of Arrow's functions take: views and runs."""
    if pa.types.is_run_end_encoded(values.type):
        return plain(pc.run_end_decode(values))
    if (kind := without_views(values.type)) == values.type:
        return values
    if pa.types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(values.indices, plain(values.dictionary), ordered=kind.ordered)
    return values.cast(kind)


def as_text(values: pa.Array) -> pa.Array:
    """Turn any plain values into text, and NaN into null."""
    values = decoded(values)
    if values.type == pa.string():
        return values
    if pa.types.is_floating(values.type):
        values = nulled(values, pc.is_nan(values))
    if pa.types.is_decimal(values.type) and values.type.scale > 0:
        return pc.replace_substring_regex(
            values.cast(pa.string()), r"(\.\d*[1-9])0*$|\.0*$|^(0)E-\d+$", r"\1\2"
        )
    if values.type == pa.uuid():
        return pa.array([each and str(each) for each in values.to_pylist()], pa.string())
    return values.cast(pa.string())


def nulled(values: pa.Array, mask: pa.Array) -> pa.Array:
    return pc.if_else(mask, pa.scalar(None, values.type), values) if mask.true_count else values


@lru_cache(maxsize=16)
def _lookup(tokens: tuple[str, ...]) -> pc.SetLookupOptions:
    return pc.SetLookupOptions(pa.array(tokens, pa.string()))


def without(text: pa.Array, tokens: Sequence[str]) -> pa.Array:
    return nulled(text, pc.is_in(text, options=_lookup(tuple(tokens))))


def tidy(values: pa.Array, missing: Sequence[str] = MISSING) -> pa.Array:
    """Turn values into text without padding, and into null where they spell "missing"."""
    return without(pc.utf8_trim_whitespace(as_text(values)), missing)


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, pattern)


def all_match(text: pa.Array, pattern: str) -> bool:
    return bool(matches(text, pattern).false_count == 0)


def first_true(mask: pa.Array) -> int | None:
    return int(pc.index(mask, True).as_py()) if mask.true_count else None


def plain_numbers(text: pa.Array) -> pa.Array | None:
    """Parse the cells, if every one is a number as a program would write it."""
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def parse_numbers(text: pa.Array, notation: Notation) -> tuple[pa.Array, int | None]:
    """Parse tidy text as float64. Also return the position of the first cell that is no number, if any."""
    if notation.truth:
        spellings = pa.array(["false", "true", "0", "1"])
        numbers = pc.bit_wise_and(pc.index_in(pc.utf8_lower(text), spellings), 1).cast(pa.float64())
        return numbers, first_true(pc.and_(numbers.is_null(), text.is_valid()))
    if notation.decimal == "." and not notation.percent and (numbers := plain_numbers(text)) is not None:
        return numbers, None
    words = pc.invert(matches(text, notation.pattern))
    digits = pc.replace_substring(nulled(text, words), "−", "-")
    if notation.percent:
        digits = pc.replace_substring_regex(digits, _PERCENT, "e-2")
    if notation.grouped:
        digits = pc.replace_substring_regex(digits, notation.thousands, "")
    return pc.replace_substring(digits, ",", ".").cast(pa.float64()), first_true(words)


def as_floats(numbers: pa.Array) -> np.ndarray:
    """Convert typed numbers to float64, with NaN for null."""
    if pa.types.is_decimal(numbers.type):
        numbers = numbers.cast(pa.string())  # the direct cast does not round to the nearest
    if numbers.type != pa.float64():
        numbers = numbers.cast(pa.float64(), safe=False)
    return np.asarray(numbers.to_numpy(zero_copy_only=False))


def joined(pieces: Sequence[pa.Array]) -> pa.Array:
    """Join the pieces of a column. The parts of a folder need not agree on its type."""
    pieces = [decoded(piece) for piece in pieces]
    if len(pieces) == 1:
        return pieces[0]
    kinds = {piece.type for piece in pieces if piece.null_count < len(piece)} or {p.type for p in pieces[:1]}
    kind = common_type(kinds)
    return pa.concat_arrays([pa.nulls(0, kind), *(converted(piece, kind) for piece in pieces)])


def common_type(kinds: set[pa.DataType]) -> pa.DataType:
    if len(kinds) == 1:
        return next(iter(kinds))
    if kinds and all(map(is_number, kinds)):
        return pa.int64() if all(map(pa.types.is_integer, kinds)) else pa.float64()
    return pa.string()


def converted(piece: pa.Array, kind: pa.DataType) -> pa.Array:
    if piece.type == kind:
        return piece
    if piece.null_count == len(piece):
        return pa.nulls(len(piece), kind)
    return as_text(piece) if kind == pa.string() else piece.cast(kind, safe=False)


def find_notations(source: Columns, columns: Mapping[str, pa.Array]) -> dict[str, Notation]:
    """Find each column's notation. Where its own cells leave that open, the other columns decide."""
    texts = {name: without(c, MISSING_NUMBER).drop_null() for name, c in columns.items() if is_text(c.type)}
    percents = {
        name for name, text in texts.items() if pc.ends_with(text, "%").true_count and _is_percent(text)
    }
    texts |= {name: pc.replace_substring_regex(texts[name], _PERCENT, "") for name in percents}
    marks = {
        name: "." if name in source.pointed else source.decimal or _evident_mark(text)
        for name, text in texts.items()
    }
    evident = {mark for name, mark in marks.items() if mark and name not in source.pointed}
    notations = {
        name: _notation(text, marks[name] or _presumed_mark(source, name, text, evident))
        for name, text in texts.items()
    }
    notations |= {name: replace(notations[name], percent=True) for name in percents}
    if percents:
        messages.note(
            f"{source.name}: the percentages of {quoted(sorted(percents))} are read so that 50% is 0.5."
        )
    if "," in marks.values() and source.decimal is None:
        messages.note(f"{source.name} is read with decimal commas.")
    return dict.fromkeys(columns, Notation(source.decimal or ".")) | notations


def _is_percent(text: pa.Array) -> bool:
    return bool(
        matches(text, rf"\d{_PERCENT}").true_count
        >= matches(text, r"^[+\-−]?[\d.,]*[1-9][\d.,]*$").true_count
    )


def _evident_mark(text: pa.Array) -> str | None:
    """Find the decimal mark that most cells need, if any cell is a number in only one way."""
    if plain_numbers(text[:_DECISIVE_CELLS]) is not None and plain_numbers(text) is not None:
        pointed = text.filter(pc.match_substring(text, "."))
        decisive = any(not all_match(part, EITHER_WAY) for part in (pointed[:_DECISIVE_CELLS], pointed))
        return "." if decisive else None
    point, comma = matches(text, _POINT.pattern), matches(text, _COMMA.pattern)
    if 2 * pc.or_(point, comma).true_count <= len(text):
        return None
    for_point, for_comma = pc.and_not(point, comma).true_count, pc.and_not(comma, point).true_count
    return None if for_point == for_comma == 0 else "." if for_point >= for_comma else ","


def _presumed_mark(source: Columns, name: str, text: pa.Array, evident: set[str]) -> str:
    """Choose the mark of a column whose own cells allow either, given the marks that other columns need."""
    if len(evident) == 1:
        return next(iter(evident))
    open_cells = text.filter(matches(text, EITHER_WAY))
    with_comma = open_cells.filter(pc.match_substring(open_cells, ","))
    if len(open_cells) == 0 or 2 * matches(text, _POINT.pattern).true_count <= len(text):
        return "."
    example = (with_comma or open_cells)[0]
    doubt = f"{source.name}, column {name!r}: {shortened(example)} may have decimals or thousands."
    if with_comma and not source.semicolons:
        raise InputError(
            f"{doubt} Say which mark is decimal: --format decimal-comma or --format decimal-point."
        )
    if source.semicolons or evident:
        other = "decimal-point" if with_comma else "decimal-comma"
        messages.warn(f"{doubt} It is read as decimals; for thousands, give --format {other}.")
    return "," if with_comma else "."


def _notation(text: pa.Array, mark: str) -> Notation:
    if mark == "." and plain_numbers(text) is not None:
        return Notation()
    if len(text) and all_match(text, "(?i)^(true|false)$"):
        return Notation(truth=True)
    bare, grouped = Notation(mark), Notation(mark, grouped=True)
    with_groups = text.filter(pc.and_not(matches(text, grouped.pattern), matches(text, bare.pattern)))
    # A lone 1,234 among 0.5 and 1.7 is more likely a slip than a thousand.
    doubtful = all_match(with_groups, EITHER_WAY) and pc.match_substring(text, mark).true_count
    return grouped if len(with_groups) and not doubtful else bare


def holds_numbers(text: pa.Array, notation: Notation) -> bool:
    """Tell whether the column is meant as numbers, in which case any word in it is a mistake."""
    if plain_numbers(text) is not None:
        return True
    filled = without(text, MISSING_NUMBER)
    parsed, first_word = parse_numbers(filled, notation)
    numbers = parsed.drop_null()
    if first_word is None or len(numbers) == 0:
        return len(numbers) > 0 or len(text) == 0
    words = filled.filter(parsed.is_null()).drop_null()
    if len(pc.unique(numbers)) > max(MOST_NUMBERED_CATEGORIES, len(pc.unique(words))):
        return True
    if all_match(words, _DECORATED) and len(pc.unique(filled)) > _MOST_BANDS:
        return True
    written = pc.round(pc.multiply(numbers, 100), 9) if notation.percent else numbers
    has_fractions = pc.not_equal(written, pc.floor(written)).true_count > 0
    return len(numbers) > len(words) and (has_fractions or len(words) <= max(2, 0.02 * len(text)))


def review_categories(source: str, name: str, categories: Sequence[str]) -> None:
    """Object, once all rows are read, to guessed categories that look like damaged numbers or a remark."""
    words = [category for category in categories if not looks_numeric(category)]
    numbers = len(categories) - len(words)
    if words and numbers > max(MOST_NUMBERED_CATEGORIES, len(words)):
        raise InputError(
            f"{source}, column {name!r} starts with words such as {shortened(words[0])}, but holds "
            f"{numbers:,} different numbers. Name such codes with --missing, or give --categorical or --drop."
        )
    if len(categories) == 1:
        messages.note(
            f"Column {name!r} is a feature, and only ever says {shortened(categories[0])}. --drop leaves it out."
        )
    if words and numbers:
        messages.warn(
            f"Column {name!r} mixes numbers with {quoted(words, most=3)}, so it is read as "
            f"{len(categories)} categories. --categorical {name!r} confirms that; "
            "--missing names codes for no value."
        )
