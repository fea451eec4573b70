"""What the readers refuse as too large, and how much they hold at a time."""

from distclass.errors import InputError

MAX_COLUMNS = 1_000_000
MAX_CATEGORIES = 10_000
MAX_LINE = 32 << 20  # characters
MAX_SHEET_CELLS = 50_000_000  # a workbook is held whole, gaps included
BLOCK_CELLS = 2 << 20  # 16 MB of float64


def check_width(source: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{source} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Check that its rows are the cases, or select features first."
        )


def block_rows(width: int) -> int:
    return max(1, BLOCK_CELLS // max(1, width))
