"""Convert the table in an Excel or OpenDocument workbook. Once it is found, its cells are treated as CSV's are."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

from distclass import messages
from distclass.errors import InputError, missing_extra, quoted
from distclass.inputs.tables.columns import Names, ReadOptions, folded
from distclass.inputs.tables.conversion.blocks import Blocks, text_table
from distclass.inputs.tables.conversion.header import HEAD_ROWS, expected_names, find_header, is_blank
from distclass.inputs.tables.conversion.streams import open_bytes, refusing_damage
from distclass.inputs.tables.notation import Hints
from distclass.store.location import Location

MAX_SHEET_CELLS = 50_000_000  # a workbook is held whole, gaps included
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]{1,7})(\d{1,10})"[^<>/]*>')
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

Ranges = list[tuple[tuple[int, int], tuple[int, int]]]  # the row and column of the first and last cells


class Sheet(NamedTuple):
    rows: list[list[str]]  # those that are not blank, as text
    fractional: set[int]  # the columns with a number cell that is not whole


def convert_excel(location: Location, options: ReadOptions, stated: str | None) -> Blocks:
    sheets = _read_sheets(location, options["sheet"])
    title = _choose_sheet(location, sheets, options)
    name, sheet = f"{location}, sheet {title!r}", sheets[title]
    names, first_row = find_header(name, sheet.rows[:HEAD_ROWS], options)
    pointed = frozenset(names[column] for column in sheet.fractional)
    return Blocks(name, [text_table(names, sheet.rows[first_row:])], Hints(stated, pointed))


def _choose_sheet(location: Location, sheets: dict[str, Sheet], options: ReadOptions) -> str:
    """Choose the one sheet that has most of the columns asked for, or else the one that holds a table."""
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
        names, first_row = find_header("", sheet.rows[:HEAD_ROWS], options)
    except InputError:  # chosen only if it is the one table, and then the error is the right one
        return 0, bool(sheet.rows)
    known = expected_names(options).intersection(map(folded, names))
    return len(known), len(names) > 1 and len(sheet.rows) > first_row


def _read_sheets(location: Location, wanted: str | None) -> dict[str, Sheet]:
    """Read the wanted sheet, or else all that are visible."""
    try:
        import python_calamine as calamine
    except ImportError as error:
        raise InputError(missing_extra(f"The workbook {location}", "excel")) from error
    with open_bytes(location) as stream, refusing_damage(location, Exception), _panics_as_errors():
        content = stream.read()
        _check_sheets(location, content)
        try:
            book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        except calamine.PasswordError as error:
            raise InputError(f"{location} is protected by a password. Save a copy without one.") from error
        if wanted is not None:
            titles = [Names(str(location), book.sheet_names, "sheet").require(wanted, "--sheet")]
        else:
            titles = [s.name for s in book.sheets_metadata if s.visible == calamine.SheetVisibleEnum.Visible]
        sheets = {}
        for title in titles:
            try:
                stored = book.get_sheet_by_name(title, load_merged_cells=True)
                sheets[title] = _sheet(stored, stored.merged_cell_ranges)
            except calamine.MergedCellsNotSupported:  # OpenDocument
                sheets[title] = _sheet(
                    book.get_sheet_by_name(title, load_merged_cells=False), _spans(content, title)
                )
        return sheets


@contextmanager
def _panics_as_errors() -> Iterator[None]:
    """A panic in the reader's Rust code arrives as a BaseException whose class cannot be imported."""
    try:
        yield
    except BaseException as error:
        if type(error).__name__ == "PanicException":
            raise ValueError(str(error)) from error
        raise


def _check_sheets(location: Location, content: bytes) -> None:
    """Refuse a sheet that is too large. The reader allocates the whole rectangle, out to any stray cell."""
    if not content.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for name in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                with archive.open(name) as xml:
                    rows, columns = _extent(xml)
                if rows * columns > MAX_SHEET_CELLS:
                    raise InputError(
                        f"{location} has a sheet of {rows:,} rows by {columns:,} columns, and the limit is "
                        f"{MAX_SHEET_CELLS:,} cells. Delete stray cells, or save the table as CSV."
                    )


def _extent(xml: IO[bytes]) -> tuple[int, int]:
    letters: set[bytes] = set()
    rows, tail = 0, b""
    while piece := xml.read(1 << 20):
        found = _FILLED_CELL.findall(tail + piece)
        rows = max([rows, *(int(row) for _, row in found)])
        letters.update(column for column, _ in found)
        tail = piece[-200:]
    columns = (sum((letter - 64) * 26**at for at, letter in enumerate(reversed(name))) for name in letters)
    return rows, max(columns, default=0)


def _unmerged(stored: Any, merged: Ranges) -> list[list[Any]]:
    """Give each row of some merged cells their value. Sideways it would make features of titles and labels."""
    grid = stored.to_python(skip_empty_area=True)
    top, left = stored.start or (0, 0)
    for (first, column), (last, _) in merged:
        rows = grid[first - top : last - top + 1] if first >= top else []
        for row in rows[1:]:
            if 0 <= column - left < len(row) and row.count("") < len(row):
                row[column - left] = rows[0][column - left]
    return list(grid)


def _spans(content: bytes, title: str) -> Ranges:
    """Find the cells of an OpenDocument sheet that are merged downwards, which the reader does not tell."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    xml = archive.read("content.xml") if "content.xml" in archive.namelist() else b""
    sheets = ElementTree.fromstring(xml).iter(f"{_ODS}table") if b"number-rows-spanned" in xml else ()
    found, row = [], 0
    rows = (sheet.iter(f"{_ODS}table-row") for sheet in sheets if sheet.get(f"{_ODS}name") == title)
    for cells in next(rows, ()):
        column = 0
        for cell in cells:
            if (height := int(cell.get(f"{_ODS}number-rows-spanned", 1))) > 1:
                found.append(((row, column), (row + height - 1, column)))
            column += int(cell.get(f"{_ODS}number-columns-repeated", 1))
        row += int(cells.get(f"{_ODS}number-rows-repeated", 1))
    return found


def _sheet(stored: Any, merged: Ranges) -> Sheet:
    sheet, grid = Sheet([], set()), _unmerged(stored, merged)
    # One stray cell far to the right would otherwise add thousands of columns.
    filled = [column.count("") < len(column) for column in zip(*grid, strict=True)]
    for cells in (list(compress(row, filled)) for row in grid):
        row = [repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in cells]
        if not is_blank(row):
            sheet.rows.append(row)
            sheet.fractional.update(
                at for at, cell in enumerate(cells) if isinstance(cell, float) and cell % 1
            )
    return sheet
