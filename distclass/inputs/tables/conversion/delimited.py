"""Convert CSV and its relatives. pyarrow parses them, in blocks of whole rows.

It knows no padding before a quote and no runs of spaces, so those are taken out of the text first.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from distclass.errors import InputError
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import UNNAMED, ReadOptions, refuse_twin_names, shortened
from distclass.inputs.tables.conversion.blocks import Blocks, used_as_text
from distclass.inputs.tables.conversion.header import HEAD_ROWS, Row, find_header, is_blank, usual_width
from distclass.inputs.tables.conversion.spelling import QUOTED_NA
from distclass.inputs.tables.conversion.streams import MAX_LINE, read_text
from distclass.inputs.tables.notation import EITHER_WAY, Hints, looks_numeric
from distclass.store.location import Location

SPACES = " "  # any run of spaces and tabs
_SEPARATORS = "\t;|,"  # the comma is last, because it also occurs inside numbers
_SEP_LINE = re.compile(r'"?sep=([^"\n])"?[,;\t]*\n', re.IGNORECASE)
_QUOTED = r'"(?:[^"]++|"")*+"'
_PLAIN = re.compile(r"[+-]?(0|[1-9]\d{0,17}|(?=\.\d))(\.\d*)?([eE][+-]?\d+)?", re.ASCII)
_HEAD = re.compile(r"(.*\n){0,400}")
_HEAD_CHARACTERS, _FEWEST_HEAD_LINES = 1 << 18, 12
_COLUMNS_AT_ONCE = 10_000  # the parser takes 10 kB for each
_UNIT = "\x1f"  # what pyarrow is given for a separator that it cannot take


def convert_delimited(
    location: Location, options: ReadOptions, stated: str | None, separator: str | None
) -> Blocks:
    """Find the separator and the header in a file's first lines. `stated` is the decimal mark, if it is known."""
    name, pieces, text = str(location), read_text(location, options["encoding"]), ""
    while text.count("\n", 0, MAX_LINE) < _FEWEST_HEAD_LINES and (more := next(pieces, "")):
        text += more
    if declared := _SEP_LINE.match(text):  # by Excel
        text = "\n" + text[declared.end() :]
    head = _head(text)
    separator = separator or (declared[1] if declared else _likeliest_separator(head))
    rows, ends = _rows(head, separator)
    header = find_header(name, rows, options)
    refuse_twin_names(name, names := header.names)
    skipped = ends[header.first_row - 1] if header.first_row else 0
    body = [row for row in rows[header.first_row :] if len(row) == len(names)]
    numeric, has_points = _plain_columns(names, body, options)
    has_points &= stated != ","
    # Where numbers have quotes too, those around NA say nothing.
    quoted = set(re.findall('"([^"]*)"', head))
    quotes_all = any(cell in quoted and looks_numeric(cell) for row in body[:9] for cell in row[1:])

    def blocks() -> Iterator[pa.Table]:
        line, delimiter = skipped, _delimiter(separator)
        for block in _whole_rows(name, chain([text.split("\n", skipped)[-1]], pieces), separator, skipped):
            plain = _plain(block, separator)
            if '"' in plain and '"NA"' in plain and not quotes_all:
                edge = f"[^{re.escape(delimiter)}\n]"
                plain = re.sub(f'(?<!{edge})"NA"(?!{edge})', f'""{QUOTED_NA}""', plain)
            yield _table(name, plain, delimiter, names, numeric, has_points, line)
            line += block.count("\n")

    return Blocks(name, blocks(), Hints(stated, has_points=has_points, semicolons=separator == ";"))


def _head(text: str) -> str:
    fewest = sum(len(line) + 1 for line in text[:MAX_LINE].split("\n", _FEWEST_HEAD_LINES)[:-1])
    return next(_HEAD.finditer(text, 0, max(fewest, _HEAD_CHARACTERS)))[0]


def _plain_columns(names: Sequence[str], body: Sequence[Row], options: ReadOptions) -> tuple[set[str], bool]:
    """Find the features that start with plain numbers, and tell whether these show that a point is the decimal mark."""
    numeric, has_points, has_commas, is_text = set(), False, False, used_as_text(options)
    missing = {*cells.MISSING_NUMBER, *options["missing"]}
    for name, column in zip(names, zip(*body, strict=True), strict=False):
        filled = set(map(str.strip, column)) - missing
        if filled and all(map(_PLAIN.fullmatch, filled)) and not is_text(name):
            numeric.add(name)
            has_points = has_points or any("." in cell and not re.match(EITHER_WAY, cell) for cell in filled)
        else:
            has_commas = has_commas or any("," in cell and looks_numeric(cell) for cell in filled)
    return numeric, has_points and not has_commas


def _delimiter(separator: str) -> str:
    return separator if separator.isascii() and separator != SPACES else _UNIT


def _plain(text: str, separator: str) -> str:
    """Take out the padding before quotes, and put `_delimiter` between the cells."""
    if separator == SPACES:
        return "\n".join(_UNIT.join(re.findall(rf"{_QUOTED}(?!\S)|\S+", line)) for line in text.split("\n"))
    if '"' in text and ' "' in text:
        text = re.sub(rf"(?<![^{re.escape(separator)}\n]) *+({_QUOTED})", r"\1", text)
    return text if separator.isascii() else text.replace(separator, _UNIT)


def _parse(
    text: str,
    delimiter: str,
    names: Sequence[str],
    odd: Callable[[Any], None] | None = None,
    numeric: set[str] | frozenset[str] = frozenset(),
    has_points: bool = False,
) -> pa.Table:
    """Parse the cells as text, but for `numeric` columns that hold only numbers. `odd` takes rows of another width."""
    stream = (
        pa.BufferOutputStream()
    )  # Arrow's own memory, which its threads can release without the interpreter
    stream.write(text.encode() or b"\n")
    content, columns = stream.getvalue(), []
    handler = odd and (lambda row: odd(row) or "skip")
    # Threads need a piece each. A piece costs time for every column, and must hold a whole row.
    piece = len(content) + 1 if odd else max(1 << 20, len(names) << 11)
    for start in range(0, len(names), _COLUMNS_AT_ONCE):
        some = names[start : start + _COLUMNS_AT_ONCE]
        columns += csv.read_csv(
            pa.BufferReader(content),
            csv.ReadOptions(column_names=names, block_size=piece, use_threads=not odd),
            csv.ParseOptions(
                delimiter=delimiter, newlines_in_values='"' in text, invalid_row_handler=handler
            ),
            csv.ConvertOptions(
                include_columns=some,
                column_types={name: pa.string() for name in some if name not in numeric},
                null_values=cells.MISSING_NUMBER if numeric else [],
                true_values=[],
                false_values=[],
                decimal_point="." if has_points else _UNIT,
            ),
        ).columns
    return pa.table(columns, names)


def _table(
    name: str, text: str, delimiter: str, names: list[str], numeric: set[str], has_points: bool, line: int
) -> pa.Table:
    """Parse a block. If it is irregular, parse it again, without comments, blank rows and spare separators."""
    try:
        table = _parse(text, delimiter, names, None, numeric, has_points)
        if not _blank_rows(table).true_count:
            return table
    except pa.ArrowInvalid:
        pass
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
        table = _parse(
            "\n".join(mended.get(each, each) for each in text.split("\n")), delimiter, names, odd.append
        )
    return table.filter(pc.invert(_blank_rows(table)))


def _blank_rows(table: pa.Table) -> pa.Array:
    blank = pa.repeat(True, len(table))
    for column in sorted(table.columns, key=lambda each: cells.is_text(each.type)):
        values = column.combine_chunks() if column.null_count or cells.is_text(column.type) else None
        if values is None or not blank.true_count:
            return pa.repeat(False, len(table))
        blank = pc.and_(
            blank, (cells.tidy(values, ("",)) if cells.is_text(values.type) else values).is_null()
        )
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
    width = max((row.actual_columns for row in found), default=1)
    texts = [
        row.text.replace(f"{delimiter}\n", "\n") + delimiter * (width - row.actual_columns) for row in found
    ]
    table = _parse("\n".join(texts) + "\n", delimiter, list(map(str, range(width))), lambda _: None)
    rows, ends, line = list[Row](), [], 0
    for row, padded in zip(found, zip(*table.to_pydict().values(), strict=True), strict=False):
        line += row.text.count("\n") + 1
        if not is_blank(padded):
            rows.append(padded[: row.actual_columns - 1])
            ends.append(line)
    return rows[:HEAD_ROWS], ends


def _whole_rows(name: str, pieces: Iterator[str], separator: str, line: int) -> Iterator[str]:
    """Join pieces of text so that none ends within a quoted cell."""
    for block in pieces:
        opened: int | None = 0
        while (opened := _open_quote(block, separator, opened or 0)) is not None:
            if len(block) - opened > MAX_LINE or not (more := next(pieces, "")):
                number = line + block.count("\n", 0, opened) + 1
                raise InputError(
                    f"{name}, line {number}: the quote in {shortened(block[opened : opened + 30])} "
                    "is never closed. Close or remove it."
                )
            block += more
        yield block
        line += block.count("\n")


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


def _likeliest_separator(head: str) -> str:
    split = {separator: _rows(head, separator)[0] for separator in _SEPARATORS if separator in head}
    shares = {separator: _regular_share(rows) for separator, rows in split.items()}
    best = max(shares, key=shares.__getitem__, default=",")
    share = shares.get(best, 0.0)
    if share == 1:
        return best
    spaced = _rows(head, SPACES)[0]
    if not spaced or any(cell.endswith(tuple(_SEPARATORS)) for cell in spaced[-1]):
        return best
    spaced_share = _regular_share(spaced)
    numbers = sum(map(looks_numeric, spaced[-1]))
    if spaced_share > share and (share < 0.5 or numbers > 1) and (numbers or spaced_share == 1):
        return SPACES
    return best


def _regular_share(rows: Sequence[Row]) -> float:
    """Return the share of rows that have the usual number of cells; none if that is one."""
    width = usual_width(rows) if rows else 0
    return sum(len(row) == width for row in rows) / len(rows) if width > 1 else 0.0
