"""How a text table separates and quotes its cells."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from distclass.errors import InputError
from distclass.inputs.tables.cells import looks_numeric
from distclass.inputs.tables.header import HEAD_ROWS, is_blank, usual_width

SPACES = " "  # any run of spaces and tabs
_SEPARATORS = "\t;|,"  # the comma is last, because it also occurs inside numbers
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
_SPACED_CELL = re.compile(r'"((?:[^"]|"")*+)"(?!\S)|(\S+)')


@dataclass(frozen=True)
class Dialect:
    separator: str

    def rows(self, text: str, source: str, lines_before: int = 0) -> Iterator[tuple[int, int, list[str]]]:
        """The rows that are not blank, each after the numbers of its first and last line."""
        if self.separator == SPACES:
            for number, line in enumerate(io.StringIO(text), start=lines_before + 1):
                if not is_blank(row := _split_at_spaces(line)):
                    yield number, number, row
            return
        reader = csv.reader(io.StringIO(text), delimiter=self.separator, skipinitialspace=True)
        first = lines_before + 1
        try:
            for row in reader:
                if not is_blank(row):
                    yield first, lines_before + reader.line_num, row
                first = lines_before + reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{source}, line {first}: {error}. Is a closing quote missing?") from error

    def open_quote(self, text: str, start: int = 0) -> int | None:
        """Where the first cell starts whose quote is not closed.

        A cell of several lines must end at its closing quote: otherwise two stray quotes would swallow rows.
        """
        if self.separator == SPACES or text.find('"', start) < 0:
            return None
        edge = re.escape(self.separator) + r"\n"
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


def find_dialect(head: str, separator: str | None) -> tuple[Dialect, int]:
    """The dialect of a file that starts so, and how many lines Excel spent on declaring it."""
    if (declared := _SEP_LINE.match(head)) and declared.group(1) != '"':
        return Dialect(separator or declared.group(1)), 1
    return Dialect(separator or _likeliest_separator(head)), 0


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
    numbers = sum(map(looks_numeric, spaced[-1]))
    if spaced_share > share and (share < 0.5 or numbers > 1) and (numbers or spaced_share == 1):
        return SPACES
    return best


def _first_rows(head: str, separator: str) -> list[list[str]]:
    try:
        return [row for _, _, row in islice(Dialect(separator).rows(head, ""), HEAD_ROWS)]
    except InputError:
        return []


def _regular_share(rows: list[list[str]]) -> float:
    """The share of rows that have the usual number of cells; none if that is one."""
    width = usual_width(rows) if rows else 0
    return sum(len(row) == width for row in rows) / len(rows) if width > 1 else 0.0
