"""Scores rows with boosted trees. Each split is put to a whole tile of rows, in vector registers and with no branch.

Leaves have LightGBM's numbers: a tree's split i leaves the rows that go left in their leaf, and moves the others to
leaf i + 1. Values are first turned into small codes, of which a register holds many.
"""

from typing import NamedTuple

import numpy as np

from distclass.kernels.jit import kernel, read_only

MISSING = 2**16 - 1  # the code of a missing value
_TILE_ROWS = 512
_NEARLY_ZERO = float(np.float32(1e-35))  # LightGBM reads a value up to this size as 0


class Trees(NamedTuple):
    """Each `…_edges` says where the entries of each tree, column or split begin, and where the last ones end."""

    columns: np.ndarray  # of the table, that some split reads
    is_category: np.ndarray
    cut_edges: np.ndarray
    cuts: np.ndarray  # a number's code is how many of its column's cuts lie below it
    split_edges: np.ndarray
    column: np.ndarray  # for each split, a place among `columns`
    leaf: np.ndarray  # the one that it splits
    last_left: np.ndarray  # the highest code that goes left
    missing_left: np.ndarray
    word_edges: np.ndarray
    words: np.ndarray  # the bits of the categories that go left
    values: np.ndarray  # of the leaves: a tree has one more than it has splits


def raw_scores(trees: Trees, block: np.ndarray, outputs: int) -> np.ndarray:
    """Sum the trees in their order, as LightGBM does. They serve the outputs in turn."""
    scores = np.empty((len(block), outputs))
    _score(trees, read_only(block), scores)
    return scores


@kernel
def _encode(trees: Trees, block: np.ndarray, top: int, codes: np.ndarray) -> None:
    rows, values, below = (
        min(_TILE_ROWS, len(block) - top),
        np.zeros(_TILE_ROWS),
        np.zeros(_TILE_ROWS, np.uint64),
    )
    for place in range(len(trees.columns)):
        for row in range(rows):
            value = np.float64(block[top + row, trees.columns[place]])
            values[row], below[row] = 0.0 if abs(value) <= _NEARLY_ZERO else value, 0
        if trees.is_category[place]:
            for row in range(rows):
                codes[place, row] = np.int64(values[row]) if -1 < values[row] < MISSING else MISSING
            continue
        cuts = trees.cuts[trees.cut_edges[place] : trees.cut_edges[place + 1]]
        left = len(cuts) + 1
        while left > 1:  # a binary search, of all rows in step
            half, probe = np.uint64(left // 2), np.uint64(left // 2 - 1)
            for row in range(rows):
                below[row] += half * np.uint64(cuts[below[row] + probe] < values[row])
            left -= left // 2
        for row in range(rows):
            codes[place, row] = below[row] if values[row] == values[row] else np.uint64(MISSING)


@kernel
def _score(trees: Trees, block: np.ndarray, scores: np.ndarray) -> None:
    codes, at = np.zeros((len(trees.columns), _TILE_ROWS), np.uint16), np.zeros(_TILE_ROWS, np.uint16)
    outputs, words, values = scores.shape[1], trees.words, trees.values
    sums = np.zeros((outputs, _TILE_ROWS))
    for top in range(0, len(block), _TILE_ROWS):
        rows = min(_TILE_ROWS, len(block) - top)
        _encode(trees, block, top, codes)
        for tree in range(len(trees.split_edges) - 1):
            first = trees.split_edges[tree]
            for split in range(first, trees.split_edges[tree + 1]):
                column, leaf, right = trees.column[split], trees.leaf[split], np.uint16(split - first + 1)
                for word in range(trees.word_edges[split], trees.word_edges[split + 1]):
                    # Rows that go left wait in a leaf that no tree has, until the others have been moved.
                    bits, lowest = words[word], np.uint16(16 * (word - trees.word_edges[split]))
                    for row in range(rows if bits else 0):
                        bit = np.uint16(codes[column, row] - lowest)
                        stays = (
                            (bit < 16)
                            & (np.uint16(bits >> (bit & np.uint16(15))) & 1 != 0)
                            & (at[row] == leaf)
                        )
                        at[row] = np.uint16(MISSING) if stays else at[row]
                if trees.is_category[column]:
                    for row in range(rows):
                        at[row] = right if at[row] == leaf else leaf if at[row] == MISSING else at[row]
                    continue
                shift = np.uint16(trees.missing_left[split])  # 1 wraps the highest code round to the lowest
                last = np.uint16(trees.last_left[split] + shift)
                for row in range(rows):
                    moves = (at[row] == leaf) & (np.uint16(codes[column, row] + shift) > last)
                    at[row] = right if moves else at[row]
            output, start = tree % outputs, np.uint64(first + tree)
            for row in range(rows):
                sums[output, row] += values[start + at[row]]
                at[row] = 0
        for output in range(outputs):
            for row in range(rows):
                scores[top + row, output], sums[output, row] = sums[output, row], 0.0
