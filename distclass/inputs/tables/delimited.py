"""CSV and its relatives, streamed in blocks of whole rows.

pyarrow parses each block. One that it rejects, or might read differently, goes through Python's csv module,
which forgives more and knows the line of a fault.
"""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from distclass import messages
from distclass.errors import InputError
from distclass.inputs.tables import cells
from distclass.inputs.tables.dialect import SPACES, Dialect, find_dialect
from distclass.inputs.tables.header import HEAD_ROWS, find_header, is_blank, is_total
from distclass.inputs.tables.limits import MAX_LINE
from distclass.inputs.tables.source import (
    UNNAMED,
    Batch,
    Columns,
    ReadOptions,
    Request,
    shortened,
    text_batch,
)
from distclass.inputs.tables.streams import TextFile

_Cells = dict[str, pa.Array]

BLOCK_CHARACTERS = 8 << 20
_HEAD_CHARACTERS = 1 << 18
_FEWEST_HEAD_LINES = 12
_LONG_ROW = "Put quotes around a cell that holds the separator."
_SHORT_ROW = "Complete or remove the line; the file may be cut short."


def open_delimited(file: TextFile, options: ReadOptions, separator: str | None = None) -> Columns:
    name, head = file.name, _read_head(file)
    dialect, declared = find_dialect(head, separator)
    rows = list(islice(dialect.rows(head, name), declared, HEAD_ROWS))
    header = find_header(name, [row for _, _, row in rows], options)
    if header.titles:
        messages.note(f"{name}: the table starts on line {rows[header.titles][0]}; what is above is skipped.")
    skipped = rows[header.first_row - 1][1] if header.first_row else declared
    reader = _Reader(file, dialect, header.names, skipped)
    return Columns(name, header.names, reader.batches, spelled=True, semicolons=dialect.separator == ";")


def _read_head(file: TextFile) -> str:
    with file.open() as text:
        head = text.read(_HEAD_CHARACTERS) + file.read_line(text)
        while head.count("\n") < _FEWEST_HEAD_LINES and (line := file.read_line(text)):
            head += line
    return head


@dataclass(frozen=True)
class _Block:
    text: str
    lines_before: int
    is_last: bool


@dataclass
class _Reader:
    file: TextFile
    dialect: Dialect
    names: list[str]
    skipped_lines: int

    def batches(self, request: Request) -> Iterator[Batch]:
        done = 0
        for block, columns in self._parsed_ahead(request):
            place = partial(self._place, block, done)
            if columns is None:
                batch = text_batch(self.names, [row for _, row in self._rows(block)], place)
            else:
                batch = Batch(columns, len(columns[self.names[0]]), place)
            yield self._without_total(batch) if block.is_last else batch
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
        opened = self.dialect.open_quote(content)
        if opened is None:
            return content
        # The block ends inside a quoted cell: add lines until one ends outside.
        pieces, length = [content], 0
        while length < MAX_LINE and (line := self.file.read_line(text)):
            pieces.append(line)
            length += len(line)
            if '"' in line and self.dialect.open_quote('"' + line) is None:
                break
        content = "".join(pieces)
        opened = self.dialect.open_quote(content, opened)
        if opened is None:
            return content
        number = lines_before + content.count("\n", 0, opened) + 1
        raise InputError(
            f"{self.file.name}, line {number}: the quote in {shortened(content[opened : opened + 30])} "
            "is never closed. Close or remove it."
        )

    def _parse_quickly(self, block: _Block, request: Request) -> _Cells | None:
        separator, has_quotes = self.dialect.separator, '"' in block.text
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
                    column_types=types, null_values=list(cells.MISSING_NUMBER), decimal_point=request.decimal
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = {
            name: column.combine_chunks() for name, column in zip(self.names, table.columns, strict=True)
        }
        return None if _may_have_blank_rows(list(columns.values())) else columns

    def _rows(self, block: _Block) -> Iterator[tuple[int, list[str]]]:
        width = len(self.names)
        for line, _, row in self.dialect.rows(block.text, self.file.name, block.lines_before):
            if len(row) >= width and is_blank(row[width:]):
                yield line, row[:width]
            elif len(row) == width - 1 and self._ends_in_separator:
                yield line, [*row, ""]
            elif not row[0].startswith("#"):
                raise InputError(
                    f"{self.file.name}, line {line} does not have the table's {width} cells, but {len(row)}: "
                    f"{shortened(self.dialect.separator.join(row))}. "
                    + (_LONG_ROW if len(row) > width else _SHORT_ROW)
                )

    @property
    def _ends_in_separator(self) -> bool:
        return self.names[-1].startswith(UNNAMED)

    def _place(self, block: _Block, rows_before: int, row: int) -> str:
        line, _ = next(islice(self._rows(block), row, None))
        return f"{self.file.name}, row {rows_before + row + 1} (line {line})"

    def _without_total(self, batch: Batch) -> Batch:
        first = batch.columns[self.names[0]]
        if batch.rows < 2 or not cells.is_text(first.type) or not is_total(first[-1].as_py()):
            return batch
        if pc.equal(first, first[-1]).true_count > 1:
            return batch
        self.file.warn(f"{batch.place(batch.rows - 1)} starts with {shortened(first[-1])} and is left out.")
        return Batch(
            {name: column[:-1] for name, column in batch.columns.items()}, batch.rows - 1, batch.place
        )


def _has_padded_quote(text: str, separator: str) -> bool:
    if " " not in text or ' "' not in text:  # the cheapest searches first
        return False
    return text.startswith(' "') or any(f'{before} "' in text for before in (separator, " ", "\n"))


def _arrow_reader(text: str) -> pa.BufferReader:
    """The text in Arrow's own memory, which its threads can release without the interpreter."""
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
