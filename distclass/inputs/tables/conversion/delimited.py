"""Convert CSV and its relatives. pyarrow parses them, in blocks of whole rows.

It knows no padding before a quote and no runs of spaces, so those are taken out of the text first.
"""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from contextvars import copy_context
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from distclass.compute.watchdog import in_background
from distclass.errors import InputError
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import UNNAMED, ReadOptions, shortened
from distclass.inputs.tables.conversion.blocks import Blocks, used_as_text
from distclass.inputs.tables.conversion.header import HEAD_ROWS, Row, find_header, is_blank, usual_width
from distclass.inputs.tables.conversion.spelling import QUOTED_NA
from distclass.inputs.tables.conversion.streams import MAX_LINE, read_text
from distclass.inputs.tables.notation import EITHER_WAY, Hints, looks_numeric
from distclass.store.arrays import in_chunks
from distclass.store.location import Location

SPACES = " "  # any run of spaces and tabs
_SEPARATORS = "\t;|,"  # the comma is last, because it also occurs inside numbers
_SEP_LINE = re.compile(r'"?sep=([^"\n])"?[,;\t]*\n', re.IGNORECASE)
_QUOTED = r'"(?:[^"]++|"")*+"'
_PLAIN = {
    mark: re.compile(rf"[+-]?(0|[1-9]\d{{0,17}}|(?=[{mark}]\d))([{mark}]\d*)?([eE][+-]?\d+)?", re.ASCII)
    for mark in ".,"
}
# Up to 400 lines, of which the first 12 may have any length
_HEAD, _FEWEST_HEAD_LINES, _HEAD_CHARACTERS = re.compile(r"(.*\n){0,400}"), 12, 1 << 18
_COLUMNS_AT_ONCE = 10_000  # the parser takes 10 kB for each
_BLOCKS_AHEAD = 2
_UNIT = "\x1f"  # what pyarrow is given for a separator that it cannot take


def convert_delimited(
    location: Location, options: ReadOptions, stated: str | None, separator: str | None
) -> Blocks:
    """Find the separator and the header in a file's first lines. `stated` is the decimal mark, if it is known."""
    name, pieces, text = str(location), read_text(location, options["encoding"]), ""
    # Every block costs time for each column, so a wide table of few rows should be one.
    while text.count("\n") < 100 and len(text) < MAX_LINE and (more := next(pieces, "")):
        text += more
    if declared := _SEP_LINE.match(text):  # by Excel
        text = "\n" + text[declared.end() :]
    head = _head(text)
    separator = separator or (declared[1] if declared else _likeliest_separator(head))
    rows, ends = _rows(head, separator)
    names, first_row = find_header(name, rows, options)
    skipped = [0, *ends][first_row] if rows else 0
    body = [row for row in rows[first_row:] if len(row) == len(names)]
    numeric, mark = _plain_columns(names, body, options, stated)
    # Where numbers have quotes too, those around NA say nothing.
    quoted = set(re.findall('"([^"]*)"', head))
    quotes_all = any(cell in quoted and looks_numeric(cell) for row in body[:9] for cell in row[1:])

    def parsed(line: int, block: str) -> pa.Table:
        delimiter, plain, table = _delimiter(separator), _plain(block, separator), None
        if not quotes_all and _holds(plain, '"NA"'):
            edge = f"[^{re.escape(delimiter)}\n]"
            plain = re.sub(f'(?<!{edge})"NA"(?!{edge})', f'""{QUOTED_NA}""', plain)
        with suppress(pa.ArrowInvalid):
            table = _parse(plain, delimiter, names, None, numeric, mark)
        is_regular = table is not None and not _blank_rows(table).true_count
        return table if is_regular else _irregular(name, plain, delimiter, names, line)

    blocks = _whole_rows(name, chain([text.split("\n", skipped)[-1]], pieces), separator, skipped)
    return Blocks(name, _ahead(parsed, blocks), Hints(stated, parsed=mark, semicolons=separator == ";"))


def _ahead(parse: Callable[[int, str], pa.Table], blocks: Iterator[tuple[int, str]]) -> Iterator[pa.Table]:
    """Parse the next blocks, each on a thread, while the caller works on one."""
    yield parse(*next(blocks))  # on this thread, which can then reuse the parser's memory
    started = (in_background(copy_context().run, parse, *block) for block in blocks)
    window = deque(islice(started, _BLOCKS_AHEAD - 1))
    while window:
        window.extend(islice(started, 1))
        yield window.popleft().result()


def _head(text: str) -> str:
    fewest = sum(len(line) + 1 for line in text.split("\n", _FEWEST_HEAD_LINES)[:-1])
    return next(_HEAD.finditer(text, 0, max(fewest, _HEAD_CHARACTERS)))[0]


def _plain_columns(
    names: Sequence[str], body: Sequence[Row], options: ReadOptions, stated: str | None
) -> tuple[set[str], str | None]:
    """Find the features that start with plain numbers, and the decimal mark if these leave no doubt about it."""
    plain, shown = {mark: set[str]() for mark in _PLAIN}, set()
    missing, is_text = {*cells.MISSING_NUMBER, *options["missing"]}, used_as_text(options)
    for name, column in zip(names, zip(*body, strict=True), strict=False):
        filled = set(map(str.strip, column)) - missing
        for mark in _PLAIN if filled and not is_text(name) else ():
            if all(map(_PLAIN[mark].fullmatch, filled)):
                plain[mark].add(name)
                if any(mark in cell and not re.match(EITHER_WAY, cell) for cell in filled):
                    shown.add(mark)
    decimal = stated or (shown.pop() if len(shown) == 1 else None)
    return plain[decimal or "."], decimal


def _holds(text: str, part: str) -> bool:
    """Search for a part, but first for each of its characters, which is some ten times as fast."""
    return all(map(text.__contains__, part)) and part in text


def _delimiter(separator: str) -> str:
    return separator if separator.isascii() and separator != SPACES else _UNIT


def _plain(text: str, separator: str) -> str:
    """Take out the padding before quotes, and put `_delimiter` between the cells."""
    if separator == SPACES:
        return "\n".join(_UNIT.join(re.findall(rf"{_QUOTED}(?!\S)|\S+", line)) for line in text.split("\n"))
    if _holds(text, ' "'):
        text = re.sub(rf"(?<![^{re.escape(separator)}\n]) *+({_QUOTED})", r"\1", text)
    return text if separator.isascii() else text.replace(separator, _UNIT)


def _parse(
    text: str,
    delimiter: str,
    names: Sequence[str],
    odd: Callable[[Any], None] | None = None,
    numeric: Collection[str] = (),
    mark: str | None = None,
) -> pa.Table:
    """Parse the cells as text, but for `numeric` columns that hold only numbers. `odd` takes rows of another width.

    Without a decimal `mark`, only integers are numbers.
    """
    # Arrow's own memory, which its threads can release without the interpreter
    content, columns = pa.array([text or "\n"], pa.large_string())[0].as_buffer(), []
    handler = odd and (lambda row: odd(row) or "skip")
    # A piece that fits the processor's cache is parsed faster, but it must hold a whole row.
    piece = 1 << 20 if not odd and len(names) < 1000 else len(content) + 1
    for some in in_chunks(names, _COLUMNS_AT_ONCE):
        columns += csv.read_csv(
            pa.BufferReader(content),
            csv.ReadOptions(column_names=names, block_size=piece, use_threads=False),
            csv.ParseOptions(
                delimiter=delimiter, newlines_in_values='"' in text, invalid_row_handler=handler
            ),
            csv.ConvertOptions(
                include_columns=some,
                column_types={name: pa.string() for name in some if name not in numeric},
                null_values=cells.MISSING_NUMBER if numeric else [],
                true_values=[],
                false_values=[],
                decimal_point=mark or _UNIT,
            ),
        ).columns
    return pa.table(columns, names)


def _irregular(name: str, text: str, delimiter: str, names: list[str], line: int) -> pa.Table:
    """Parse a block as text, without its comments, blank rows and spare separators."""
    odd: list[Any] = []
    table, mended = _parse(text, delimiter, names, odd.append), {}
    for row in odd:
        last, spare = row.text.rpartition("\n")[2], row.actual_columns - len(names)
        if spare == -1 and names[-1].startswith(UNNAMED):  # the header ends in a separator
            mended[last] = last + delimiter
        elif spare > 0 and (found := re.search(rf'({re.escape(delimiter)} *("")?){{{spare}}}$', last)):
            mended[last] = last[: found.start()]
        elif row.text.strip(f' \t"{delimiter}') and not _is_remark(row.text, delimiter, text):
            number = line + 1 + f"\n{text}".partition(f"\n{row.text}\n")[0].count("\n")
            raise InputError(
                f"{name}, line {number} does not have the table's {len(names)} cells, but {row.actual_columns}: "
                f"{shortened(row.text)}. Put quotes around a cell that holds the separator, or complete the line: "
                "the file may be cut short."
            )
    if mended:
        text = "\n".join(mended.get(each, each) for each in text.split("\n"))
        table = _parse(text, delimiter, names, odd.append)
    return table.filter(pc.invert(_blank_rows(table)))


def _blank_rows(table: pa.Table) -> pa.Array:
    """Mark the rows without any value. The first column or two usually show that there are none."""
    blank = pa.repeat(True, len(table))
    for column in map(cells.combined, table.itercolumns()):
        values = cells.tidy(column, ("",)) if cells.is_text(column.type) else column
        if not (blank := pc.and_(blank, values.is_null())).true_count:
            break
    return blank


def _is_remark(row: str, delimiter: str, text: str) -> bool:
    """Tell a comment from a row whose id begins with #. Prose has a space after its hash or its comma."""
    mark = re.escape(delimiter)
    if re.match(rf"\s*#(#| +[^\d{mark}]|[^{mark}]*[{mark} ]*$)", row):
        return True
    is_padded = re.search(rf'(?m)^[^#"\n][^"\n]*{mark} [^"\n]*$', text[:_HEAD_CHARACTERS])
    return not is_padded and re.match(f"#[^{mark}]*{mark} ", row) is not None


def _rows(head: str, separator: str) -> tuple[list[Row], list[int]]:
    """Parse the first rows that are not blank, whatever their widths. Also give the number of each one's last line."""
    delimiter, found = _delimiter(separator), list[Any]()
    # With one more cell no row has just one, so all come to the handler, with their text and width.
    _parse(_plain(head, separator).replace("\n", f"{delimiter}\n"), delimiter, [""], found.append)
    # Each cell is then parsed on a line of its own, since a column costs the parser far more than a row.
    mark = re.escape(delimiter)
    texts = "".join(row.text.replace(f"{delimiter}\n", "\n") for row in found)
    lines = "\n".join(re.findall(f"(?:{_QUOTED})?[^{mark}]*+{mark}", texts))
    values = iter(_parse(lines, delimiter, ["cell", ""], lambda _: None)["cell"].to_pylist())
    rows, ends, line = list[Row](), [], 0
    for row in found:
        line += row.text.count("\n") + 1
        if not is_blank(own := list(islice(values, row.actual_columns - 1))):
            rows.append(own)
            ends.append(line)
    return rows[:HEAD_ROWS], ends


def _whole_rows(name: str, pieces: Iterator[str], separator: str, line: int) -> Iterator[tuple[int, str]]:
    """Join pieces of text so that none ends within a quoted cell. Yield each after the number of lines before it."""
    for block in pieces:
        opened = 0
        while (opened := _open_quote(block, separator, opened)) < len(block):
            if len(block) - opened > MAX_LINE or not (more := next(pieces, "")):
                number = line + block.count("\n", 0, opened) + 1
                raise InputError(
                    f"{name}, line {number}: the quote in {shortened(block[opened : opened + 30])} "
                    "is never closed. Close or remove it."
                )
            block += more
        yield line, block
        line += block.count("\n")


def _open_quote(text: str, separator: str, start: int) -> int:
    """Find where the first cell starts whose quote is not closed, or else the end of the text.

    A cell of several lines must end at its closing quote: otherwise two stray quotes would swallow rows.
    """
    if separator == SPACES or text.find('"', start) < 0:
        return len(text)
    edge = re.escape(separator) + r"\n"
    plain = f"[^{edge}]*+"
    quoted = rf'"(?:[^"\n]++|"")*+"{plain}|"(?:[^"]++|"")*+" *+'
    # Whole runs without a quote are skipped at once; a quote opens a cell only at the cell's start.
    cell = rf'(?<![^{edge}]) *+(?:{quoted}|(?!"){plain})(?:[{edge}]|\Z)'
    # Only for speed: all up to the end of a simply quoted cell
    usual = rf'[^"]*+(?<![^{edge}])"[^"\n]*+"[{edge}]'
    return next(re.compile(rf'(?:{usual}|[^"]*[{edge}]|{cell})*+').finditer(text, start)).end()


def _likeliest_separator(head: str) -> str:
    """Choose the separator that gives most rows the same number of cells. Spaces need more to speak for them."""
    shares = {each: _regular_share(_rows(head, each)[0]) for each in _SEPARATORS if each in head}
    best = max(shares, key=shares.__getitem__, default=",")
    share = shares.get(best, 0.0)
    spaced = _rows(head, SPACES)[0] if share < 1 else []
    if not spaced or any(cell.endswith(tuple(_SEPARATORS)) for cell in spaced[-1]):
        return best
    spaced_share, numbers = _regular_share(spaced), sum(map(looks_numeric, spaced[-1]))
    is_better = spaced_share > share and (share < 0.5 or numbers > 1)
    return SPACES if is_better and (numbers or spaced_share == 1) else best


def _regular_share(rows: Sequence[Row]) -> float:
    """Return the share of rows that have the usual number of cells; none if that is one."""
    width = usual_width(rows) if rows else 0
    return sum(len(row) == width for row in rows) / len(rows) if width > 1 else 0.0
