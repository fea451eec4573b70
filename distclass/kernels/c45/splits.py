"""The choice of a node's test: the highest gain ratio among the columns of at least average gain."""

from typing import NamedTuple

import numpy as np

from distclass.kernels.c45.gain import (
    ENTRY_ROWS,
    LANES,
    NO_SPLIT,
    SMALL,
    best_threshold,
    category_split,
    min_split,
    set_aside_missing,
)
from distclass.kernels.c45.ranks import Ranked
from distclass.kernels.c45.tallies import (
    BATCH,
    CODE,
    DIGIT_VALUES,
    drain_histogram,
    fill_histograms,
    merge_sorted,
    sort_column,
)
from distclass.kernels.jit import kernel

GAIN, RATIO, BELOW, ABOVE = range(4)  # the columns of `merits`; a threshold lies between the last two codes
_HISTOGRAMS = 32
_HISTOGRAM_CELLS = 2**14 + 8  # not a power of two, or all histograms would compete for the same cache sets
_CELLS_A_ROW = 4  # a histogram any emptier than this is slower than a sort
_AVERAGE_GAIN_SLACK = 1e-3
_MANY_CATEGORIES = 0.3  # of the training rows


class Workspace(NamedTuple):
    """Arrays that every node of every tree uses again."""

    rows: np.ndarray  # the node's rows in order of class,
    classes: np.ndarray  # their classes, numbered among those that the node has,
    weights: np.ndarray  # and their weights
    totals: np.ndarray
    places: np.ndarray
    cells: np.ndarray
    histograms: np.ndarray
    keys: np.ndarray
    digits: np.ndarray
    entries: np.ndarray
    amounts: np.ndarray
    by_class: np.ndarray
    by_entry: np.ndarray
    merits: np.ndarray

    @classmethod
    def sized(cls, table: Ranked, rows: int, n_classes: int) -> "Workspace":
        padded = rows + LANES + 1
        return cls(
            rows=np.zeros(rows, np.uint32),
            classes=np.zeros(rows, np.uint32),
            weights=np.zeros(rows),
            totals=np.zeros(n_classes),
            places=np.zeros((2, n_classes), np.int64),
            cells=np.zeros((BATCH, _HISTOGRAMS), np.uint32),
            histograms=np.zeros((_HISTOGRAMS, _HISTOGRAM_CELLS)),
            keys=np.zeros((2, rows), np.int64),
            digits=np.zeros(DIGIT_VALUES, np.uint32),
            entries=np.zeros((2, padded), np.uint32),
            amounts=np.zeros(padded),
            by_class=np.zeros((3, n_classes)),
            by_entry=np.zeros((ENTRY_ROWS, padded)),
            merits=np.zeros((len(table.sizes), 4)),
        )


def columns_in_average(table: Ranked, rows: int) -> np.ndarray:
    """A column with a category for nearly every row has a gain that means little, and would lift the bar."""
    ordinary = ~table.categorical | (table.sizes < _MANY_CATEGORIES * rows - SMALL)
    return ordinary if ordinary.any() else ~ordinary


@kernel
def order_by_class(
    rows: np.ndarray, weights: np.ndarray, labels: np.ndarray, class_weights: np.ndarray, space: Workspace
) -> int:
    """Load a node into the workspace. Returns how many classes it has: deep nodes have few."""
    next_place, number = space.places[0], space.places[1]
    for label in range(len(class_weights)):
        next_place[label] = 0
    for position in range(len(rows)):
        next_place[labels[rows[position]]] += 1
    present = before = 0
    for label in range(len(class_weights)):
        members = next_place[label]
        next_place[label], number[label] = before, present
        if members:
            space.totals[present] = class_weights[label]
            present += 1
            before += members
    for position in range(len(rows)):
        label = labels[rows[position]]
        place = next_place[label]
        next_place[label] += 1
        space.rows[place], space.weights[place] = rows[position], weights[position]
        space.classes[place] = number[label]
    return present


@kernel
def rate_columns(
    table: Ranked, n: int, present: int, total: float, min_leaf: float, space: Workspace
) -> None:
    """Fill `space.merits` for the node of `n` rows and `present` classes that is in the workspace."""
    codes, sizes, categorical, incomplete = table.codes, table.sizes, table.categorical, table.incomplete
    rows, classes, weights = space.rows[:n], space.classes[:n], space.weights[:n]
    totals, cells, histograms, keys = space.totals[:present], space.cells, space.histograms, space.keys
    entries, amounts, by_class, merits = space.entries, space.amounts, space.by_class, space.merits
    digits, by_entry, n_classes = space.digits, space.by_entry, len(space.totals)
    most_codes = min(_HISTOGRAM_CELLS, _CELLS_A_ROW * n) // present
    start = stop = 0  # the columns whose histograms are filled
    for column in range(len(sizes)):
        size = sizes[column]
        if column >= stop and size < most_codes:
            start, stop = column, column + 1
            while stop < min(len(sizes), start + _HISTOGRAMS) and sizes[stop] < most_codes:
                stop += 1
            fill_histograms(codes, start, stop, sizes, rows, classes, weights, cells, histograms)
        if column < stop:
            count = drain_histogram(histograms[column - start], size, present, entries, amounts)
        else:
            source = sort_column(codes, column, size, rows, keys, digits)
            count = merge_sorted(keys, source, classes, weights, entries, amounts)
        count, known, terms = set_aside_missing(entries, amounts, count, size, totals, by_class)
        least = min_split(known, n_classes, min_leaf)
        gain, ratio = NO_SPLIT, 0.0
        if categorical[column]:
            gain, ratio = category_split(entries, amounts, count, known, terms, total, min_leaf)
        elif (_rows_known(codes, column, rows) if incomplete[column] else n) > 2 * least - SMALL:
            gain, ratio, last = best_threshold(
                entries, amounts, count, by_class, by_entry, known, terms, total, least
            )
            merits[column, BELOW], merits[column, ABOVE] = entries[CODE, last], entries[CODE, last + 1]
        merits[column, GAIN], merits[column, RATIO] = gain, ratio


@kernel
def _rows_known(codes: np.ndarray, column: int, rows: np.ndarray) -> int:
    known = 0
    for position in range(len(rows)):
        value = codes[rows[position], column]
        known += value == value
    return known


@kernel
def best_column(merits: np.ndarray, in_average: np.ndarray) -> int:
    """The first column of highest gain ratio among those of at least average gain, or −1."""
    summed, candidates = 0.0, 0
    for column in range(len(merits)):
        if merits[column, GAIN] != NO_SPLIT and in_average[column]:
            summed += merits[column, GAIN]
            candidates += 1
    best, highest = -1, 0.0
    if candidates:
        bar = summed / candidates - _AVERAGE_GAIN_SLACK
        for column in range(len(merits)):
            if merits[column, GAIN] >= bar and merits[column, RATIO] > highest + SMALL:
                best, highest = column, merits[column, RATIO]
    return best


@kernel
def snap_threshold(values: np.ndarray, held: np.ndarray, below: int, above: int) -> int:
    """The place of the largest training value that is not above the midpoint of two others."""
    middle = values[below] * (0.5 - SMALL) + values[above] * (0.5 + SMALL)  # 1.7 is midway from 1.6 to 1.8
    low, high = below, above
    while high - low > 1:
        probe = (low + high) // 2
        if values[probe] <= middle:
            low = probe
        else:
            high = probe
    while not held[low]:
        low -= 1
    return low
