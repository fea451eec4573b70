"""A table with each number replaced by its rank: sorted once, it serves every node, round and fold."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distclass.kernels.jit import starts_of, strips

MAX_ROWS = 2**24  # float32 holds every rank up to here
_COLUMNS_AT_ONCE = 16  # a cache line of a row


class Ranked(NamedTuple):
    # Floats with NaN for missing, like the source, so that one kernel scores both.
    codes: np.ndarray  # float32, rows × columns: a rank among the column's distinct values, or a category
    sizes: np.ndarray  # for each column, how many codes it has
    categorical: np.ndarray
    incomplete: np.ndarray  # for each column, whether any row lacks it
    starts: np.ndarray  # where each column begins in `values`
    values: np.ndarray  # float64: what each code of each column stands for


def rank_table(blocks: Sequence[np.ndarray], levels: np.ndarray) -> Ranked:
    """Encode the rows of these blocks. `levels` is each column's number of categories, or 0."""
    codes = np.empty((sum(map(len, blocks)), len(levels)), np.float32)
    incomplete = np.empty(len(levels), np.bool_)
    values = []
    for group in strips(len(levels), _COLUMNS_AT_ONCE):
        columns = np.concatenate([block[:, group] for block in blocks]).T.copy()
        for column, count in zip(columns, levels[group], strict=True):
            values.append(_check_categories(column, count) if count else _rank_in_place(column))
        codes[:, group] = columns.T
        incomplete[group] = np.isnan(columns).any(axis=1)
    sizes = np.array([len(distinct) for distinct in values], np.int64)
    flat = np.concatenate([np.empty(0), *values])
    return Ranked(codes, sizes, levels > 0, incomplete, starts_of(sizes), flat)


def values_held(table: Ranked, rows: np.ndarray) -> np.ndarray:
    """Which of `table.values` these rows have. A threshold is one of them, never a held-out row's."""
    if len(rows) == len(table.codes):
        return np.ones(len(table.values), np.bool_)
    held = np.zeros(len(table.values), np.bool_)
    for group in strips(len(table.sizes), _COLUMNS_AT_ONCE):
        places = table.codes[rows, group] + table.starts[group]
        held[places[~np.isnan(places)].astype(np.int64)] = True
    return held


def _rank_in_place(column: np.ndarray) -> np.ndarray:
    known = ~np.isnan(column)
    distinct, column[known] = np.unique(column[known], return_inverse=True)
    return distinct + 0.0  # the sort may keep either zero; this makes it the positive one


def _check_categories(column: np.ndarray, count: int) -> np.ndarray:
    column[(column < 0) | (column >= count)] = np.nan  # the kernels index by these codes
    return np.arange(count)
