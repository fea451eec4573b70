"""Whether a column of text holds numbers, and how it spells them."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from distclass import messages
from distclass.errors import InputError, quoted
from distclass.inputs.tables import cells
from distclass.inputs.tables.cells import Notation
from distclass.inputs.tables.source import Columns, shortened

MOST_NUMBERED_CATEGORIES = 30  # grades, stages and chromosomes mix numbers and words; more are measurements
_POINT, _COMMA = Notation(".", grouped=True), Notation(",", grouped=True)
_EITHER_WAY = r"^[+\-−]?[1-9]\d{0,2}[.,]\d{3}$"
_DECISIVE_CELLS = 20
_DECORATED = r"^(\([\d.,]+\)|[\d.,]+-|[<>≤≥~]=? ?[\d.,]+)$"  # accountants' negatives, and detection limits
_MOST_BANDS = 12  # 1, 2, 3, >3 are categories


def find_notations(source: Columns, texts: Mapping[str, pa.Array]) -> dict[str, Notation]:
    """The notation of each column. Where a column's own cells leave it open, the other columns decide."""
    texts = {name: cells.without(text, cells.MISSING_NUMBER).drop_null() for name, text in texts.items()}
    marks = {
        name: "." if name in source.pointed else source.decimal or _evident_mark(text)
        for name, text in texts.items()
    }
    evident = {mark for name, mark in marks.items() if mark and name not in source.pointed}
    notations = {
        name: _notation(text, marks[name] or _presumed_mark(source, name, text, evident))
        for name, text in texts.items()
    }
    if "," in marks.values() and source.decimal is None:
        messages.note(f"{source.name} is read with decimal commas.")
    return notations


def _evident_mark(text: pa.Array) -> str | None:
    """The decimal mark that most cells need, if any cell is a number in only one way."""
    if cells.plain_numbers(text[:_DECISIVE_CELLS]) is not None and cells.plain_numbers(text) is not None:
        pointed = text.filter(pc.match_substring(text, "."))
        decisive = any(
            not cells.all_match(part, _EITHER_WAY) for part in (pointed[:_DECISIVE_CELLS], pointed)
        )
        return "." if decisive else None
    point, comma = cells.matches(text, _POINT.pattern), cells.matches(text, _COMMA.pattern)
    if 2 * pc.or_(point, comma).true_count <= len(text):
        return None
    for_point, for_comma = pc.and_not(point, comma).true_count, pc.and_not(comma, point).true_count
    return None if for_point == for_comma == 0 else "." if for_point >= for_comma else ","


def _presumed_mark(source: Columns, name: str, text: pa.Array, evident: set[str]) -> str:
    """The mark of a column whose own cells allow either, given the marks that other columns need."""
    if len(evident) == 1:
        return next(iter(evident))
    open_cells = text.filter(cells.matches(text, _EITHER_WAY))
    with_comma = open_cells.filter(pc.match_substring(open_cells, ","))
    if len(open_cells) == 0 or 2 * cells.matches(text, _POINT.pattern).true_count <= len(text):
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
    if mark == "." and cells.plain_numbers(text) is not None:
        return Notation()
    if len(text) and cells.all_match(text, "(?i)^(true|false)$"):
        return Notation(truth=True)
    plain, grouped = Notation(mark), Notation(mark, grouped=True)
    with_groups = text.filter(
        pc.and_not(cells.matches(text, grouped.pattern), cells.matches(text, plain.pattern))
    )
    # A lone 1,234 among 0.5 and 1.7 is more likely a slip than a thousand.
    doubtful = cells.all_match(with_groups, _EITHER_WAY) and pc.match_substring(text, mark).true_count
    return grouped if len(with_groups) and not doubtful else plain


def holds_numbers(text: pa.Array, notation: Notation) -> bool:
    """Whether the column is meant as numbers, in which case any word in it is a mistake."""
    if cells.plain_numbers(text) is not None:
        return True
    filled = cells.without(text, cells.MISSING_NUMBER)
    parsed, first_word = cells.parse_numbers(filled, notation)
    numbers = parsed.drop_null()
    if first_word is None or len(numbers) == 0:
        return len(numbers) > 0 or len(text) == 0
    words = filled.filter(parsed.is_null()).drop_null()
    if len(pc.unique(numbers)) > max(MOST_NUMBERED_CATEGORIES, len(pc.unique(words))):
        return True
    if cells.all_match(words, _DECORATED) and len(pc.unique(filled)) > _MOST_BANDS:
        return True
    has_fractions = pc.not_equal(numbers, pc.floor(numbers)).true_count > 0
    return len(numbers) > len(words) and (has_fractions or len(words) <= max(2, 0.02 * len(text)))


def review_categories(source: str, name: str, categories: tuple[str, ...]) -> None:
    """Once all rows are read: object to guessed categories that look like damaged numbers."""
    words = [category for category in categories if not cells.looks_numeric(category)]
    numbers = len(categories) - len(words)
    if words and numbers > max(MOST_NUMBERED_CATEGORIES, len(words)):
        raise InputError(
            f"{source}, column {name!r} starts with words such as {shortened(words[0])}, but holds "
            f"{numbers:,} different numbers. Empty those cells, or give --categorical or --drop."
        )
    if words and numbers:
        messages.warn(
            f"Column {name!r} mixes numbers with {quoted(words, most=3)}, so it is read as "
            f"{len(categories)} categories. --categorical {name!r} confirms that."
        )
