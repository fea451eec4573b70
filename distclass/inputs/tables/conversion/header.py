"""Find where a table starts in rows of cells, and what its columns are called. Text and Excel share this."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise

from distclass import messages
from distclass.errors import InputError
from distclass.inputs.tables.cells import MISSING_NUMBER
from distclass.inputs.tables.columns import (
    ReadOptions,
    check_width,
    folded,
    header_names,
    refuse_twin_names,
    shortened,
    target_names,
)
from distclass.inputs.tables.notation import looks_numeric
from distclass.store.schema import Schema

Row = Sequence[str]
HEAD_ROWS = 200
_MOST_TITLES = 20
# Orange writes each column's type under the header, and its role under that.
_TYPES = {"discrete", "continuous", "string", "time", "categorical", "nominal", "numeric", "text", ""}
_ROLES = {"class", "meta", "ignore", "weight", "feature", "attribute", ""}


def is_blank(row: Row) -> bool:
    return not any(cell.strip() for cell in row)


def find_header(source: str, rows: Sequence[Row], options: ReadOptions) -> tuple[list[str], int]:
    """Name the columns, by the header or by --columns, and find the first row of data. No row may be blank."""
    rows = [[cell.strip() for cell in row] for row in rows]
    if not (rows or options["columns"]):
        raise InputError(f"{source} is empty. A table needs at least a header.")
    rows = rows or [options["columns"]]
    width = usual_width(rows)
    check_width(source, width)
    cells, first_row = (_given_header if options["columns"] else _own_header)(source, rows, width, options)
    refuse_twin_names(source, names := header_names(cells))
    return names, first_row


def _own_header(source: str, rows: Sequence[Row], width: int, options: ReadOptions) -> tuple[Row, int]:
    expected = expected_names(options)
    at = _header_row(rows, width, expected)
    cells, body = list(rows[at]), [row for row in rows[at + 1 :] if len(row) == width]
    if len(cells) == width - 1 and any(row[-1] for row in body) and _has_row_names(body):
        cells.insert(0, "")  # R's write.table gives the row names no header cell
    named = len(cells)
    cells += [""] * (width - named)
    cells[0] = re.sub(r"^# (?!of )", "", cells[0])  # as numpy.savetxt writes a header
    if _is_data(cells, body, expected, options["model_schema"]):
        raise InputError(
            f"{source} seems to have no header: it starts with {shortened(', '.join(rows[at]), 40)}. "
            f"Name its {width} columns with --columns A,B,…"
            + (", as for training." if options["model_schema"] else " or add a header.")
        )
    if body and (any(cells[width:]) or any(any(row[named:]) for row in body)):
        raise InputError(
            f"{source}: the header has {named} names, but the rows have {width} cells. "
            "Name every column, and put quotes around a name or number that holds the separator."
        )
    if _continues_header(cells, body, options):
        raise InputError(
            f"{source} has a header of several rows: {shortened(', '.join(rows[at]), 40)} and then "
            f"{shortened(', '.join(body[0]), 40)}. Join them into one row, with a name for each column."
        )
    if at:
        messages.note(f"{source}: what is above the header, {shortened(', '.join(cells), 40)}, is skipped.")
    return cells[:width] if body else cells, at + 1


def _continues_header(header: Row, body: Sequence[Row], options: ReadOptions) -> bool:
    """Tell whether the first rows have types, roles, or names or units above columns of numbers, and no data."""
    for row, usual in zip(body, (_TYPES, _ROLES), strict=False):
        if len(row) > 1 and usual.issuperset(map(folded, row)) and body.count(row) == 1:
            return True
    declared, words, others = set(map(folded, options["categorical"])), set[str](), set[str]()
    for name, (first, *rest) in zip(header, zip(*body, strict=True), strict=False):
        if first not in (*MISSING_NUMBER, *options["missing"]):
            if first in rest or re.match(r"\W*\d", first) or looks_numeric(first) or folded(name) in declared:
                return False
            (words if _is_numeric(rest) else others).add(first)
    has_twins = len(set(filter(None, header))) < _filled(header)
    return len(words) > 1 or bool(words and (has_twins or not others))


def usual_width(rows: Sequence[Row]) -> int:
    """Return the commonest number of cells. Titles are often single cells, so those count only if all are."""
    widths = Counter(len(row) for row in reversed(rows) if len(row) > 1 and not _is_comment(row))
    return widths.most_common(1)[0][0] if widths else max(map(len, rows))


def _is_comment(row: Row) -> bool:
    return row[0].startswith("#") and _filled(row) == 1


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _header_row(rows: Sequence[Row], width: int, expected: set[str]) -> int:
    """Find the first row that fills most columns, unless it is a title with a better header below it."""
    body = [row for row in rows if len(row) == width]
    lower = list(zip(*body[len(body) // 2 :], strict=True))
    used = sum(map(any, lower))

    def has_expected(row: Row) -> bool:
        return any(folded(cell) in expected for cell in row)

    def is_candidate(row: Row) -> bool:
        if row[0].endswith(":") or (row[0].startswith("#") and len(row) != width):
            return False
        if len(row) == width and (has_expected(row) or (not row[0] and all(row[1:]))):
            return True
        return 2 * _filled(row) > used

    def names_all(row: Row) -> bool:
        complete = len(row) >= width - 1 and _filled(row) + (not row[0]) >= used
        return complete and not any(map(looks_numeric, row))

    candidates = (at for at, row in enumerate(rows) if is_candidate(row))
    first = next(candidates, 0)
    if names_all(rows[first]):
        return first
    # A row of data must never pass for the header: that needs words above numbers, or a name that we expect.
    is_partial = _filled(rows[first]) < used
    for tried, at in enumerate(islice(candidates, _MOST_TITLES)):
        row = rows[at]
        over_numbers = any(
            cell not in MISSING_NUMBER and _is_numeric(column)
            for cell, column in zip(row, lower, strict=False)
        )
        reasons = over_numbers + is_partial + (has_expected(row) and not has_expected(rows[first]))
        if names_all(row) and reasons >= 2 and (tried == 0 or has_expected(row)):
            return at
    return first


def _has_row_names(body: Sequence[Row]) -> bool:
    """Tell whether rows with one cell more than the header start with a name, and not with half of 1,5."""
    firsts = [row[0] for row in body]
    if all(row[0].removeprefix("-").isdecimal() and row[1].isdecimal() for row in body):
        return all(float(one) < float(other) for one, other in pairwise(firsts))
    return len(set(firsts)) == len(firsts)


def _is_data(cells: Row, body: Sequence[Row], expected: set[str], model_schema: Schema | None) -> bool:
    """Tell whether the supposed header is like the rows under it."""
    body = [row for row in body if row != cells and not row[0].startswith("\ufeff")]  # of a further file
    columns = list(zip(*body, strict=True)) or [()] * len(cells)
    words = [
        (cell, column)
        for cell, column in zip(cells, columns, strict=False)
        if cell not in MISSING_NUMBER and not looks_numeric(cell)
    ]
    if any(
        cell not in column and (folded(cell) in expected or _is_numeric(column)) for cell, column in words
    ):
        return False
    if model_schema and model_schema.named and set(model_schema.names) <= set(cells):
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
    """Tell whether these are names like those that pandas gives to the columns of an array."""
    first = 0 if numbers[0] == "0" else 1
    return len(numbers) > 2 + first and numbers == [str(first + step) for step in range(len(numbers))]


def expected_names(options: ReadOptions) -> set[str]:
    """Return the names, folded, that a header is likely to hold."""
    names = [
        options["label"],
        options["id"],
        options["group"],
        "label",
        "id",
        "group",
        *target_names(options),
    ]
    if trained := options["model_schema"]:
        names += [trained.label, trained.id, trained.group, *trained.names]
    return {folded(name) for name in names if name}


def _given_header(source: str, rows: Sequence[Row], width: int, options: ReadOptions) -> tuple[Row, int]:
    columns = options["columns"]
    extra = [row[len(columns) :] for row in rows if len(row) == width]
    if len(columns) > width or any(map(any, extra)):
        raise InputError(f"--columns gives {len(columns)} names, but {source} has {width} columns.")
    at = next((at for at, row in enumerate(rows) if len(row) == width or _filled(row) > 1), 0)
    repeats_names = list(map(folded, rows[at][: len(columns)])) == list(map(folded, columns))
    return [*columns, *[""] * (width - len(columns))], at + repeats_names
