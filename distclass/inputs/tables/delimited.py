"""Read CSV and its relatives, in blocks of whole rows.

pyarrow parses each block. One that it rejects, or might read differently, goes through Python's csv module,
which forgives more and knows the line of a fault.
"""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from distclass.errors import InputError
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import (
    UNNAMED,
    Batch,
    Columns,
    ReadOptions,
    Request,
    shortened,
    text_batch,
)
from distclass.inputs.tables.header import (
    HEAD_ROWS,
    find_header,
    is_blank,
    is_total,
    refuse_repeated_header,
    usual_width,
)
from distclass.inputs.tables.streams import MAX_LINE, TextFile
from distclass.messages import warn
from distclass.store.location import Location

SPACES = " "  # any run of spaces and tabs
_SEPARATORS = "\t;|,"  # the comma is last, because it also occurs inside numbers
_SEP_LINE = re.compile(r'"?sep=([^"\n])"?[,;\t]*\n', re.IGNORECASE)
_SPACED_CELL = re.compile(r'"((?:[^"]|"")*+)"(?!\S)|(\S+)')
BLOCK_CHARACTERS = 8 << 20
_HEAD_CHARACTERS = 1 << 18
_FEWEST_HEAD_LINES = 12
_LONG_ROW = "Put quotes around a cell that holds the separator."
_SHORT_ROW = "Complete or remove the line; the file may be cut short."

_Cells = dict[str, pa.Array]


def open_delimited(location: Location, options: ReadOptions, separator: str | None = None) -> Columns:
    """Find the separator and the header in a file's first lines."""
    file = TextFile(location, options["encoding"])
    with file.open() as text:
        head = text.read(_HEAD_CHARACTERS) + file.read_line(text)
        while head.count("\n") < _FEWEST_HEAD_LINES and (line := file.read_line(text)):
            head += line
    declared = _SEP_LINE.match(head)  # by Excel
    separator = separator or (declared.group(1) if declared else _likeliest_separator(head))
    rows = list(islice(_rows(head, separator, file.name), bool(declared), HEAD_ROWS))
    header = find_header(file.name, [row for _, _, row in rows], options)
    header.note_titles(file.name, [line for line, _, _ in rows])
    skipped = rows[header.first_row - 1][1] if header.first_row else int(bool(declared))
    reader = _Reader(file, separator, header.names, skipped)
    return Columns(file.name, header.names, reader.batches, "csv", spelled=True, semicolons=separator == ";")


@dataclass(frozen=True)
class _Block:
    text: str
    lines_before: int
    is_last: bool

    def is_padded(self, separator: str) -> bool:
        lines = self.text[:_HEAD_CHARACTERS].splitlines()
        return any(f"{separator} " in line for line in lines if not line.startswith("#") and '"' not in line)


@dataclass
class _Reader:
    file: TextFile
    separator: str
    names: list[str]
    skipped_lines: int

    def batches(self, request: Request) -> Iterator[Batch]:
        done = 0
        for block, columns in self._parsed_ahead(request):
            place = partial(self._place, block, done)
            if columns is None:
                batch = text_batch(self.names, [row for _, row in self._checked_rows(block)], place)
            else:
                batch = Batch(columns, len(columns[self.names[0]]), place)
            refuse_repeated_header(self.names, batch)
            batch = self._without_total(batch) if block.is_last else batch
            # A sample of the few rows that --where leaves must not hold the text of every block.
            yield replace(batch, place=partial(self._place_again, block.lines_before, done))
            done += batch.rows

    def _parsed_ahead(self, request: Request) -> Iterator[tuple[_Block, _Cells | None]]:
        """pyarrow parses one block while the one before is stored and the one after is read."""
        waiting: deque[tuple[_Block, Future[_Cells | None]]] = deque()
        with ThreadPoolExecutor(1) as parser:
            for block in self._blocks():
                waiting.append((block, parser.submit(self._parse_quickly, block, request)))
                # A sample usually ends with the first block, so nothing is read ahead of that.
                while len(waiting) > (0 if block.is_last or block.lines_before == self.skipped_lines else 1):
                    oldest, parsed = waiting.popleft()
                    yield oldest, parsed.result()

    def _blocks(self) -> Iterator[_Block]:
        with self.file.open() as text:
            for _ in range(self.skipped_lines):
                self.file.read_line(text)
            lines, ahead = self.skipped_lines, text.read(1)
            while ahead:
                content = self._whole_rows(text, ahead, lines)
                ahead = text.read(1)
                yield _Block(content, lines, is_last=not ahead)
                lines += content.count("\n")

    def _whole_rows(self, text: TextIO, first: str, lines_before: int) -> str:
        content = "".join([first, text.read(BLOCK_CHARACTERS), self.file.read_line(text)])
        opened = _open_quote(content, self.separator)
        if opened is None:
            return content
        # The block ends inside a quoted cell: add lines until one ends outside.
        pieces, length = [content], 0
        while length < MAX_LINE and (line := self.file.read_line(text)):
            pieces.append(line)
            length += len(line)
            if '"' in line and _open_quote('"' + line, self.separator) is None:
                break
        content = "".join(pieces)
        opened = _open_quote(content, self.separator, opened)
        if opened is None:
            return content
        number = lines_before + content.count("\n", 0, opened) + 1
        raise InputError(
            f"{self.file.name}, line {number}: the quote in {shortened(content[opened : opened + 30])} "
            "is never closed. Close or remove it."
        )

    def _parse_quickly(self, block: _Block, request: Request) -> _Cells | None:
        separator, has_quotes = self.separator, '"' in block.text
        if separator == SPACES or not separator.isascii() or len(self.names) == 1:
            return None
        if has_quotes and _has_padded_quote(block.text, separator):
            return None  # pyarrow sees no quote after padding
        types = {name: pa.float64() if name in request.numbers else pa.string() for name in self.names}
        try:
            table = arrow_csv.read_csv(
                _arrow_reader(block.text),
                # Each piece costs time for every column, so a wide table gets larger ones.
                arrow_csv.ReadOptions(column_names=self.names, block_size=max(1 << 20, len(types) << 11)),
                arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=has_quotes),
                arrow_csv.ConvertOptions(
                    column_types=types,
                    null_values=[*cells.MISSING_NUMBER, *request.missing],
                    decimal_point=request.decimal,
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = {
            name: column.combine_chunks() for name, column in zip(self.names, table.columns, strict=True)
        }
        return None if _may_have_blank_rows(list(columns.values())) else columns

    def _checked_rows(self, block: _Block) -> Iterator[tuple[int, list[str]]]:
        width = len(self.names)
        for line, _, row in _rows(block.text, self.separator, self.file.name, block.lines_before):
            if len(row) >= width and is_blank(row[width:]):
                yield line, row[:width]
            elif len(row) == width - 1 and self.names[-1].startswith(
                UNNAMED
            ):  # the header ends in a separator
                yield line, [*row, ""]
            elif not _is_remark(row, self.separator, block):
                raise InputError(
                    f"{self.file.name}, line {line} does not have the table's {width} cells, but {len(row)}: "
                    f"{shortened(self.separator.join(row))}. "
                    + (_LONG_ROW if len(row) > width else _SHORT_ROW)
                )

    def _place(self, block: _Block, rows_before: int, row: int) -> str:
        line, _ = next(islice(self._checked_rows(block), row, None))
        return f"{self.file.name}, row {rows_before + row + 1} (line {line})"

    def _place_again(self, lines_before: int, rows_before: int, row: int) -> str:
        block = next(block for block in self._blocks() if block.lines_before == lines_before)
        return self._place(block, rows_before, row)

    def _without_total(self, batch: Batch) -> Batch:
        first = batch.columns[self.names[0]]
        if batch.rows < 2 or not cells.is_text(first.type) or not is_total(first[-1].as_py()):
            return batch
        if pc.equal(first, first[-1]).true_count > 1:
            return batch
        warn(f"{batch.place(batch.rows - 1)} starts with {shortened(first[-1])} and is left out.")
        kept = {name: column[:-1] for name, column in batch.columns.items()}
        return Batch(kept, batch.rows - 1, batch.place)


def _is_remark(row: list[str], separator: str, block: _Block) -> bool:
    """Tell a comment from a row whose id begins with #. Prose has a space after its hash or its comma."""
    if not row[0].startswith("#"):
        return False
    is_prose = f"{row[0]}{separator} " in block.text and not block.is_padded(separator)
    return is_blank(row[1:]) or is_prose or re.match(r"#(#|$| +\D)", row[0]) is not None


def _has_padded_quote(text: str, separator: str) -> bool:
    if " " not in text or ' "' not in text:  # the cheapest searches first
        return False
    return text.startswith(' "') or any(f'{before} "' in text for before in (separator, " ", "\n"))


def _arrow_reader(text: str) -> pa.BufferReader:
    """Put the text in Arrow's own memory, which its threads can release without the interpreter."""
    stream = pa.BufferOutputStream()
    stream.write(text.encode())
    return pa.BufferReader(stream.getvalue())


def _may_have_blank_rows(columns: list[pa.Array]) -> bool:
    if any(column.type == pa.float64() and column.null_count == 0 for column in columns):
        return False
    blank = None
    for column in columns:
        empty = column.is_null() if column.type == pa.float64() else cells.tidy(column, ("",)).is_null()
        blank = empty if blank is None else pc.and_(blank, empty)
        if not blank.true_count:
            return False
    return True


def _rows(
    text: str, separator: str, source: str = "", lines_before: int = 0
) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the rows that are not blank, each after the numbers of its first and last line."""
    if separator == SPACES:
        for number, line in enumerate(io.StringIO(text), start=lines_before + 1):
            if not is_blank(row := _split_at_spaces(line)):
                yield number, number, row
        return
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    first = lines_before + 1
    try:
        for row in reader:
            if not is_blank(row):
                yield first, lines_before + reader.line_num, row
            first = lines_before + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{source}, line {first}: {error}. Is a closing quote missing?") from error


def _open_quote(text: str, separator: str, start: int = 0) -> int | None:
    """Find where the first cell starts whose quote is not closed.

    A cell of several lines must end at its closing quote: otherwise two stray quotes would swallow rows.
    """
    if separator == SPACES or text.find('"', start) < 0:
        return None
    edge = re.escape(separator) + r"\n"
    plain = f"[^{edge}]*+"
    quoted = rf'"(?:[^"\n]++|"")*+"{plain}|"(?:[^"]++|"")*+" *+'
    # Whole runs without a quote are skipped at once; a quote opens a cell only at the cell's start.
    cell = rf'(?<![^{edge}]) *+(?:{quoted}|(?!"){plain})(?:[{edge}]|\Z)'
    match = re.compile(rf'(?:[^"]*[{edge}]|{cell})*+').match(text, start)
    return match.end() if match and match.end() < len(text) else None


def _split_at_spaces(line: str) -> list[str]:
    if '"' not in line:
        return line.split()
    return [plain or quoted.replace('""', '"') for quoted, plain in _SPACED_CELL.findall(line)]


def _likeliest_separator(head: str) -> str:
    split = {separator: _first_rows(head, separator) for separator in _SEPARATORS if separator in head}
    shares = {separator: _regular_share(rows) for separator, rows in split.items()}
    best = max(shares, key=shares.__getitem__, default=",")
    share = shares.get(best, 0.0)
    if share == 1:
        return best
    spaced = _first_rows(head, SPACES)
    if not spaced or any(cell.endswith(tuple(_SEPARATORS)) for cell in spaced[-1]):
        return best
    spaced_share = _regular_share(spaced)
    numbers = sum(map(cells.looks_numeric, spaced[-1]))
    if spaced_share > share and (share < 0.5 or numbers > 1) and (numbers or spaced_share == 1):
        return SPACES
    return best


def _first_rows(head: str, separator: str) -> list[list[str]]:
    try:
        return [row for _, _, row in islice(_rows(head, separator), HEAD_ROWS)]
    except InputError:
        return []


def _regular_share(rows: list[list[str]]) -> float:
    """Return the share of rows that have the usual number of cells; none if that is one."""
    width = usual_width(rows) if rows else 0
    return sum(len(row) == width for row in rows) / len(rows) if width > 1 else 0.0
