"""Read numbers from text: find each column's decimal mark, thousands marks and percent sign, and parse it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from distclass import messages
from distclass.errors import InputError, quoted
from distclass.inputs.tables.cells import MISSING_NUMBER, all_match, matches, nulled, tidy, without
from distclass.inputs.tables.columns import folded, shortened

_SPACES = " \u00a0\u202f'’"  # these group thousands beside either decimal mark
_ANY_NUMBER = re.compile(r"[+\-−]?((\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE)
MOST_NUMBERED_CATEGORIES = 30  # grades, stages and chromosomes mix numbers and words; more are measurements
EITHER_WAY = r"^[+\-−]?[1-9]\d{0,2}[.,]\d{3}$"  # decimals, or thousands
_PERCENT = "[ \u00a0\u202f]?%$"
# Accountants' negatives, and detection limits
_DECORATED = r"^(\([\d.,]+\)|[\d.,]+-|[<>≤≥~]=? ?[\d.,]+ ?%?)$"
_MOST_BANDS = 12  # 1, 2, 3, >3 are categories


@dataclass(frozen=True)
class Notation:
    """How a column writes its numbers."""

    decimal: str = "."
    grouped: bool = False  # 1,234.5 or 1.234,5 or 1 234,5
    truth: bool = False  # TRUE and FALSE, for 1 and 0
    percent: bool = False  # 52.9% is 0.529, as in the spreadsheet that wrote it

    @property
    def example(self) -> str | None:
        """What a model records: one of 1.234,5 and 1,234.5 and 1234,5. None stands for 1234.5."""
        if self.grouped:
            return "1.234,5" if self.decimal == "," else "1,234.5"
        return "1234,5" if self.decimal == "," else None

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

    def parse(self, text: pa.Array) -> pa.Array:
        """Parse tidy text as float64. A cell that is no such number becomes null."""
        if self.truth:
            spellings = pa.array(["false", "true", "0", "1"])
            return pc.bit_wise_and(pc.index_in(pc.utf8_lower(text), spellings), 1).cast(pa.float64())
        if not self.percent and (numbers := plain_numbers(text, self.decimal)) is not None:
            return numbers
        digits = pc.replace_substring(nulled(text, pc.invert(matches(text, self.pattern))), "−", "-")
        digits = pc.replace_substring_regex(digits, _PERCENT, "e-2")
        return plain_numbers(pc.replace_substring_regex(digits, self.thousands, ""), self.decimal)


_POINT, _COMMA = Notation(".", grouped=True), Notation(",", grouped=True)


@dataclass(frozen=True)
class Hints:
    """What is known of a table's decimal mark, besides what its columns of text show."""

    stated: str | None = None  # by --format, or by the kind of file
    pointed: frozenset[str] = frozenset()  # the columns in which it is surely a point
    parsed: str | None = None  # in the columns that became numbers when the file was converted
    semicolons: bool = False  # which are usual with decimal commas
    trained: Mapping[str, str] = field(
        default_factory=dict
    )  # the `example` of a model's features, by folded name


def looks_numeric(cell: str) -> bool:
    """Tell whether this could be a number in any notation."""
    return _ANY_NUMBER.fullmatch(cell) is not None


def plain_numbers(text: pa.Array, decimal: str = ".") -> pa.Array | None:
    """Parse the cells, if every one is a number as a program would write it."""
    if decimal == ",":
        if pc.match_substring(text, ".").true_count:
            return None
        text = pc.replace_substring(text, ",", ".")
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def strays(text: pa.Array, numbers: pa.Array) -> pa.Array:
    """Mark the cells that were not parsed."""
    return pc.and_(numbers.is_null(), text.is_valid())


def as_numbers(values: pa.Array, source: str, name: str, hints: Hints) -> tuple[pa.Array, pa.Array]:
    """Tidy a lone column of text, and parse it in the notation that it shows. Return both."""
    text = tidy(values, MISSING_NUMBER)
    with messages.quietly():
        return text, find_notations(source, {name: text}, hints)[name].parse(text)


def find_notations(source: str, columns: Mapping[str, pa.Array], hints: Hints) -> dict[str, Notation]:
    """Find the notation of each column of tidy text.

    Where its own cells leave the decimal mark open, the other columns decide, and else the model.
    """
    texts = {name: without(text, MISSING_NUMBER).drop_null() for name, text in columns.items()}
    percents = [name for name, text in texts.items() if _is_percent(text)]
    texts |= {name: pc.replace_substring_regex(texts[name], _PERCENT, "") for name in percents}
    marks = {name: hints.stated or _evident_mark(texts[name]) for name in texts.keys() - hints.pointed}
    evident = {*marks.values(), hints.parsed} & {".", ","}
    found = {}
    for name, text in texts.items():
        where, example = f"{source}, column {name!r}", hints.trained.get(folded(name))
        mark = marks.get(name, ".") or _presumed_mark(where, text, evident, hints.semicolons, example)
        is_grouped = example == Notation(mark, grouped=True).example
        found[name] = replace(_notation(text, mark, is_grouped), percent=name in percents)
    if percents:
        messages.note(f"{source}: the percentages of {quoted(percents)} are read so that 50% is 0.5.")
    if "," in evident and not hints.stated:
        messages.note(f"{source} is read with decimal commas.")
    return found


def _is_percent(text: pa.Array) -> bool:
    if not pc.ends_with(text, "%").true_count:
        return False
    bare = matches(text, r"^[+\-−]?[\d.,]*[1-9][\d.,]*$")
    return bool(matches(text, rf"\d{_PERCENT}").true_count >= bare.true_count)


def _evident_mark(text: pa.Array) -> str | None:
    """Find the decimal mark that most cells need, if any cell is a number in only one way."""
    if plain_numbers(text) is not None:
        return None if all_match(text.filter(pc.match_substring(text, ".")), EITHER_WAY) else "."
    point, comma = matches(text, _POINT.pattern), matches(text, _COMMA.pattern)
    if 2 * pc.or_(point, comma).true_count <= len(text):
        return None
    for_point, for_comma = pc.and_not(point, comma).true_count, pc.and_not(comma, point).true_count
    return None if for_point == for_comma == 0 else "." if for_point >= for_comma else ","


def _presumed_mark(where: str, text: pa.Array, evident: set, semicolons: bool, trained: str | None) -> str:
    """Choose the mark of a column whose own cells allow either, given the marks that other columns need."""
    if len(evident) == 1:
        return str(*evident)
    open_cells = text.filter(matches(text, EITHER_WAY))
    with_comma = open_cells.filter(pc.match_substring(open_cells, ","))
    # A column that had no thousands in training has none now, whichever mark it is written with.
    if trained and (trained != "1234,5" or with_comma):
        return trained[-2]
    if len(open_cells) == 0 or 2 * matches(text, _POINT.pattern).true_count <= len(text):
        return "."
    doubt = f"{where}: {shortened((with_comma or open_cells)[0])} may have decimals or thousands."
    if with_comma and not semicolons:
        raise InputError(
            f"{doubt} Say which mark is decimal: --format decimal-comma or --format decimal-point."
        )
    if semicolons or evident:
        other = "decimal-point" if with_comma else "decimal-comma"
        messages.warn(f"{doubt} It is read as decimals; for thousands, give --format {other}.")
    return "," if with_comma else "."


def _notation(text: pa.Array, mark: str, is_grouped: bool) -> Notation:
    bare, grouped = Notation(mark), Notation(mark, grouped=True)
    if plain_numbers(text, mark) is None:
        if all_match(text, "(?i)^(true|false)$"):
            return Notation(truth=True)
        with_groups = text.filter(pc.and_not(matches(text, grouped.pattern), matches(text, bare.pattern)))
        # A lone 1,234 among 0.5 and 1.7 is more likely a slip than a thousand.
        is_doubtful = all_match(with_groups, EITHER_WAY) and pc.match_substring(text, mark).true_count
        is_grouped |= len(with_groups) > 0 and not is_doubtful
    return grouped if is_grouped else bare


def holds_numbers(text: pa.Array, notation: Notation) -> bool:
    """Tell whether the column is meant as numbers, in which case any word in it is a mistake."""
    filled = without(text, MISSING_NUMBER)
    parsed = notation.parse(filled)
    numbers, words = parsed.drop_null(), filled.filter(strays(filled, parsed))
    if not (len(words) and len(numbers)):
        return len(numbers) > 0 or len(text) == 0
    if len(pc.unique(numbers)) > max(MOST_NUMBERED_CATEGORIES, len(pc.unique(words))):
        return True
    if all_match(words, _DECORATED) and len(pc.unique(filled)) > _MOST_BANDS:
        return True
    written = pc.round(pc.multiply(numbers, 100), 9) if notation.percent else numbers
    has_fractions = pc.not_equal(written, pc.floor(written)).true_count > 0
    return len(numbers) > len(words) and (has_fractions or len(words) <= max(2, 0.02 * len(text)))
