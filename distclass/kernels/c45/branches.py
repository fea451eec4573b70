"""The rows of a node, and how its test sends them down its branches.

A node's rows are reordered in place, so a branch is a slice of them. Only where some rows lack the tested
value is a branch a copy: those rows go down every branch, with that branch's share of their weight.
"""

import numpy as np

from distclass.kernels.c45.gain import SMALL
from distclass.kernels.jit import kernel

FEATURE, CUT, FIRST_CHILD, BRANCHES = range(4)  # the columns of `nodes`; a leaf has no branches
BY_CATEGORY = -1  # the cut of a test on a categorical column


@kernel
def weigh_classes(
    rows: np.ndarray, weights: np.ndarray, labels: np.ndarray, class_weights: np.ndarray
) -> tuple[float, float]:
    """Fill `class_weights`, and return their total and errors."""
    for label in range(len(class_weights)):
        class_weights[label] = 0.0
    for position in range(len(rows)):
        class_weights[labels[rows[position]]] += weights[position]
    return total_and_errors(class_weights)


@kernel
def total_and_errors(class_weights: np.ndarray) -> tuple[float, float]:
    """The weight of all classes, and of all but the heaviest."""
    total = heaviest = 0.0
    for label in range(len(class_weights)):
        total += class_weights[label]
        heaviest = max(heaviest, class_weights[label])
    return total, total - heaviest


@kernel
def divide(
    codes: np.ndarray, feature: int, cut: int, branches: int, rows: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Order the rows by branch, missing last. Returns where each branch starts, and its share of weight."""
    edges, shares = np.zeros(branches + 2, np.int64), np.zeros(branches + 1)
    old_rows, old_weights, taken = rows.copy(), weights.copy(), np.empty_like(rows)
    for position in range(len(rows)):
        value = codes[rows[position], feature]
        if value != value:
            branch = branches
        elif cut == BY_CATEGORY:
            branch = int(value)
        else:
            branch = int(value > cut)
        taken[position] = branch
        edges[branch + 1] += 1
        shares[branch] += weights[position]
    known, before = 0.0, 0
    for branch in range(branches + 1):
        edges[branch + 1], before = before, before + edges[branch + 1]
        known += shares[branch] if branch < branches else 0.0
    for position in range(len(rows)):
        place = edges[taken[position] + 1]
        edges[taken[position] + 1] += 1
        rows[place], weights[place] = old_rows[position], old_weights[position]
    for branch in range(branches):
        shares[branch] = shares[branch] / known if known > 0.0 else 1.0 / branches
    return edges, shares


@kernel
def branch_rows(
    rows: np.ndarray, weights: np.ndarray, start: int, stop: int, known: int, share: float
) -> tuple[np.ndarray, np.ndarray]:
    """The rows from `start` to `stop`, and a share of each row from `known` on."""
    if known == len(rows) or share < SMALL:
        return rows[start:stop], weights[start:stop]
    own = stop - start
    size = own + len(rows) - known
    new_rows, new_weights = np.empty(size, np.uint32), np.empty(size)
    for place in range(size):
        source = start + place if place < own else known + place - own
        new_rows[place] = rows[source]
        new_weights[place] = weights[source] * (1.0 if place < own else share)
    return new_rows, new_weights
