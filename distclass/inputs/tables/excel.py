"""The table in a workbook: which sheet holds it, and where. From there on it is treated as CSV is."""

from collections.abc import Iterator

from distclass import messages
from distclass.errors import InputError, quoted
from distclass.inputs.tables.header import HEAD_ROWS, expected_names, find_header, is_total
from distclass.inputs.tables.limits import block_rows
from distclass.inputs.tables.names import folded
from distclass.inputs.tables.source import (
    Batch,
    Columns,
    ReadOptions,
    Request,
    rows_on_lines,
    shortened,
    text_batch,
)
from distclass.inputs.tables.workbook import Sheet, read_sheets
from distclass.store.location import Location


def open_excel(location: Location, options: ReadOptions) -> Columns:
    sheets = read_sheets(location, options["sheet"])
    title = _choose_sheet(location, sheets, options)
    name, sheet = f"{location}, sheet {title!r}", sheets[title]
    header = find_header(name, sheet.rows[:HEAD_ROWS], options)
    if header.titles:
        messages.note(
            f"{name}: the table starts on line {sheet.lines[header.titles]}; what is above is skipped."
        )
    lines, rows = sheet.lines[header.first_row :], sheet.rows[header.first_row :]
    if len(rows) > 1 and is_total(rows[-1][0]) and all(row[0] != rows[-1][0] for row in rows[:-1]):
        messages.warn(f"{name}, line {lines[-1]} starts with {shortened(rows.pop()[0])} and is left out.")

    def batches(_: Request) -> Iterator[Batch]:
        step = block_rows(len(header.names))
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            yield text_batch(header.names, rows[part], rows_on_lines(name, start, lines[part]))

    pointed = frozenset(header.names[column] for column in sheet.fractional)
    return Columns(name, header.names, batches, spelled=True, is_workbook=True, pointed=pointed)


def _choose_sheet(location: Location, sheets: dict[str, Sheet], options: ReadOptions) -> str:
    """The one sheet that has most of the columns asked for, or else the one that holds a table."""
    if not sheets:
        raise InputError(f"{location} has no visible sheet. Name one with --sheet.")
    if len(sheets) == 1:
        return next(iter(sheets))
    scores = {title: _score(sheet, options) for title, sheet in sheets.items()}
    best = [title for title, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise InputError(f"{location} has the sheets {quoted(best, most=12)}. Choose one with --sheet.")
    messages.note(f"{location}: reading the sheet {best[0]!r}; --sheet chooses another.")
    return best[0]


def _score(sheet: Sheet, options: ReadOptions) -> tuple[int, bool]:
    try:
        header = find_header("", sheet.rows[:HEAD_ROWS], options)
    except InputError:  # chosen only if it is the one table, and then the error is the right one
        return 0, bool(sheet.rows)
    known = expected_names(options) & {folded(name) for name in header.names}
    return len(known), len(header.names) > 1 and len(sheet.rows) > header.first_row
