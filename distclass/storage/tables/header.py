"""Where a table starts in rows of cells, and what its columns are called. Text and Excel share this."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from distclass.errors import InputError
from distclass.storage.schema import ReadOptions
from distclass.storage.tables.cells import MISSING_NUMBER, looks_numeric
from distclass.storage.tables.limits import check_width
from distclass.storage.tables.names import folded
from distclass.storage.tables.source import header_names, shortened

Row = Sequence[str]
HEAD_ROWS = 200
_TOTAL = re.compile(r"(?i)(grand total|totals?|sum):?")


@dataclass(frozen=True)
class Header:
    names: list[str]
    titles: int  # rows above the header
    first_row: int  # the first row of data


def is_blank(row: Row) -> bool:
    return not any(cell.strip() for cell in row)


def is_total(first_cell: str) -> bool:
    """Whether a last row that starts so sums up the others."""
    return _TOTAL.fullmatch(first_cell.strip()) is not None


def find_header(source: str, rows: Sequence[Row], options: ReadOptions) -> Header:
    """`rows` are the first rows that are not blank."""
    rows = [[cell.strip() for cell in row] for row in rows]
    if not rows:
        if options.columns:
            return Header(header_names(options.columns), 0, 0)
        raise InputError(f"{source} is empty. A table needs at least a header.")
    width = usual_width(rows)
    check_width(source, width)
    if options.columns:
        return _named_by_option(source, rows, width, options.columns)
    at = _header_row(rows, width)
    cells, body = list(rows[at]), [row for row in rows[at + 1 :] if len(row) == width]
    if len(cells) == width - 1 and any(row[-1] for row in body):
        cells.insert(0, "")  # R's write.table gives the row names no header cell
    cells += [""] * (width - len(cells))
    cells[0] = re.sub(r"^# (?!of )", "", cells[0])  # as numpy.savetxt writes a header
    if _is_data(cells, body, options):
        raise InputError(
            f"{source} seems to have no header: it starts with {shortened(', '.join(rows[at]), 40)}. "
            f"Name its {width} columns with --columns A,B,…"
            + (", as for training." if options.like else " or add a header.")
        )
    if body and any(cells[width:]):
        raise InputError(
            f"{source}: the header has {len(cells)} names, but the rows have {width} cells. "
            "Put quotes around a name that holds the separator."
        )
    return Header(header_names(cells[:width] if body else cells), at, at + 1)


def usual_width(rows: Sequence[Row]) -> int:
    """The commonest number of cells. Titles are often single cells, so those count only if all are."""
    widths = Counter(len(row) for row in reversed(rows) if len(row) > 1 and not _is_comment(row))
    return widths.most_common(1)[0][0] if widths else max(map(len, rows))


def _is_comment(row: Row) -> bool:
    return row[0].startswith("#") and _filled(row) == 1


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _header_row(rows: Sequence[Row], width: int) -> int:
    """The first row that names every column, unless something as wide that could be data is above it."""
    body = [row for row in rows if len(row) == width]
    used = sum(any(column) for column in zip(*body[len(body) // 2 :], strict=True))
    wide = [at for at, row in enumerate(rows) if 2 * _filled(row) > used or _is_pandas_header(row, width)]
    for at in wide:
        row = rows[at]
        if row[0].endswith(":") or (row[0].startswith("#") and len(row) != width):
            continue
        fits = len(row) >= width - 1
        if any(map(looks_numeric, row)) and fits and _filled(row) >= used - 1:
            break
        if fits and _filled(row) + (not row[0]) >= used:
            return at
        if fits and len(row) < width and not _has_names_below(rows, at, used):
            return at
    return next((at for at in wide if not rows[at][0].endswith(":")), 0)


def _is_pandas_header(row: Row, width: int) -> bool:
    return len(row) == width and not row[0] and all(row[1:])


def _has_names_below(rows: Sequence[Row], at: int, used: int) -> bool:
    """Whether the next row is a header too: all words, in a table that has numbers."""
    below = rows[at + 1] if at + 1 < len(rows) else []
    return _filled(below) >= used and not any(map(looks_numeric, below)) and any(map(looks_numeric, rows[-1]))


def _is_data(cells: Row, body: Sequence[Row], options: ReadOptions) -> bool:
    """Whether the supposed header is like the rows under it."""
    body = [row for row in body if row != cells]
    columns = list(zip(*body, strict=True)) or [()] * len(cells)
    words = [
        (cell, column)
        for cell, column in zip(cells, columns, strict=False)
        if cell not in MISSING_NUMBER and not looks_numeric(cell)
    ]
    expected = {folded(name) for name in expected_names(options)}
    if any(
        cell not in column and (folded(cell) in expected or _is_numeric(column)) for cell, column in words
    ):
        return False
    if options.like and options.like.named and set(options.like.names) <= set(cells):
        return False
    recurring = sum(cell in column for cell, column in words)
    numbers = [cell for cell in cells if looks_numeric(cell)]
    if numbers:
        could_be_data = all(cell.isdecimal() for row in body for cell in row if looks_numeric(cell))
        return recurring > 0 or not _counts_up(numbers) or (could_be_data and not expected & set(numbers))
    return 2 * recurring > len(words)


def _is_numeric(column: Sequence[str]) -> bool:
    filled = [cell for cell in column if cell not in MISSING_NUMBER]
    return 2 * sum(map(looks_numeric, filled)) > len(filled)


def _counts_up(numbers: list[str]) -> bool:
    """Whether these are names like those that pandas gives to the columns of an array."""
    first = 0 if numbers[0] == "0" else 1
    return len(numbers) > 2 + first and numbers == [str(first + step) for step in range(len(numbers))]


def expected_names(options: ReadOptions) -> list[str]:
    like = options.like
    names = [options.label, options.id, options.group, "label", "id", "group"]
    names += [like.label, like.id, like.group, *like.names] if like else []
    return [name for name in names if name]


def _named_by_option(source: str, rows: Sequence[Row], width: int, columns: Sequence[str]) -> Header:
    extra = [row[len(columns) :] for row in rows if len(row) == width]
    if len(columns) > width or any(map(any, extra)):
        raise InputError(f"--columns gives {len(columns)} names, but {source} has {width} columns.")
    at = next((at for at, row in enumerate(rows) if len(row) == width or _filled(row) > 1), 0)
    repeats_names = [folded(cell) for cell in rows[at][: len(columns)]] == [folded(name) for name in columns]
    return Header(header_names([*columns, *[""] * (width - len(columns))]), at, at + repeats_names)
