"""Excel and OpenDocument workbooks. A sheet is read whole, as text, and then treated as CSV is."""

import io
from collections.abc import Iterator
from typing import Any

from distclass import messages
from distclass.errors import InputError, quoted
from distclass.storage.location import Location
from distclass.storage.schema import ReadOptions
from distclass.storage.tables.header import HEAD_ROWS, expected_names, find_header, is_blank, is_total
from distclass.storage.tables.limits import block_rows
from distclass.storage.tables.names import Names, folded
from distclass.storage.tables.source import Batch, Request, Source, rows_on_lines, shortened, text_batch
from distclass.storage.tables.streams import open_bytes, refusing_damage

Sheet = list[tuple[int, list[str]]]  # the rows that are not blank, each with its number


def open_excel(location: Location, options: ReadOptions) -> Source:
    sheets = _read_sheets(location, options.sheet)
    title = _choose_sheet(location, sheets, options)
    name, sheet = f"{location}, sheet {title!r}", sheets[title]
    header = find_header(name, [row for _, row in sheet[:HEAD_ROWS]], options)
    if header.titles:
        messages.note(
            f"{name}: the table starts on line {sheet[header.titles][0]}; what is above is skipped."
        )
    body = _without_total(name, sheet[header.first_row :])

    def batches(_: Request) -> Iterator[Batch]:
        step = block_rows(len(header.names))
        for start in range(0, len(body), step):
            lines, rows = zip(*body[start : start + step], strict=True)
            yield text_batch(header.names, rows, rows_on_lines(name, start, lines))

    return Source(name, header.names, batches, spelled=True, is_workbook=True)


def _read_sheets(location: Location, wanted: str | None) -> dict[str, Sheet]:
    try:
        import python_calamine as calamine
    except ImportError as error:
        raise InputError(f"{location} is a workbook, which needs: pip install 'distclass[excel]'") from error
    with open_bytes(location) as stream, refusing_damage(location, calamine.CalamineError, ValueError):
        try:
            book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        except calamine.PasswordError as error:
            raise InputError(f"{location} is protected by a password. Save a copy without one.") from error
        if wanted is not None:
            titles = [Names(str(location), book.sheet_names, "sheet").require(wanted, "--sheet")]
        else:
            titles = [s.name for s in book.sheets_metadata if s.visible == calamine.SheetVisibleEnum.Visible]
        return {title: _rows(book.get_sheet_by_name(title)) for title in titles}


def _rows(sheet: Any) -> Sheet:
    rows = ([_spelled(cell) for cell in row] for row in sheet.to_python(skip_empty_area=True))
    first = sheet.start[0] + 1 if sheet.start else 1
    return [(number, row) for number, row in enumerate(rows, start=first) if not is_blank(row)]


def _spelled(cell: object) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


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
        header = find_header("", [row for _, row in sheet[:HEAD_ROWS]], options)
    except InputError:
        return -1, bool(sheet)
    known = {folded(name) for name in expected_names(options)} & {folded(name) for name in header.names}
    return len(known), len(header.names) > 1 and len(sheet) > header.first_row


def _without_total(name: str, body: Sheet) -> Sheet:
    firsts = [row[0] for _, row in body]
    if len(body) < 2 or not is_total(firsts[-1]) or firsts.count(firsts[-1]) > 1:
        return body
    messages.warn(f"{name}, line {body[-1][0]} starts with {shortened(firsts[-1])} and is left out.")
    return body[:-1]
