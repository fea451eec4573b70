"""Growing a tree until no test helps, then collapsing the subtrees that correct no training row."""

import numpy as np

from distclass.kernels.c45.branches import (
    BRANCHES,
    BY_CATEGORY,
    CUT,
    FEATURE,
    FIRST_CHILD,
    branch_rows,
    divide,
    weigh_classes,
)
from distclass.kernels.c45.gain import SMALL
from distclass.kernels.c45.ranks import Ranked
from distclass.kernels.c45.splits import (
    ABOVE,
    BELOW,
    Workspace,
    best_column,
    order_by_class,
    rate_columns,
    snap_threshold,
)
from distclass.kernels.jit import kernel

_COLLAPSE_SLACK = 1e-3


@kernel
def grow(
    table: Ranked,
    labels: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    min_leaf: float,
    in_average: np.ndarray,
    held: np.ndarray,
    space: Workspace,
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes, children after their parent, and the errors of each as a leaf. Reorders rows and weights."""
    nodes, errors, count = np.zeros((64, 4), np.int64), np.zeros(64), 1
    class_weights = np.zeros(len(space.totals))
    pending = [(0, rows, weights, 0, len(rows), len(rows), 1.0)]
    while len(pending):
        node, rows, weights, start, stop, known, share = pending.pop()
        rows, weights = branch_rows(rows, weights, start, stop, known, share)
        total, errors[node] = weigh_classes(rows, weights, labels, class_weights)
        # A subtree under so few errors would be collapsed anyway.
        if total < 2 * min_leaf - SMALL or errors[node] <= _COLLAPSE_SLACK:
            continue
        present = order_by_class(rows, weights, labels, class_weights, space)
        rate_columns(table, len(rows), present, total, min_leaf, space)
        feature = best_column(space.merits, in_average)
        if feature < 0:
            continue
        cut, branches = int(BY_CATEGORY), table.sizes[feature]
        if not table.categorical[feature]:
            first = table.starts[feature]
            below, above = int(space.merits[feature, BELOW]), int(space.merits[feature, ABOVE])
            cut, branches = snap_threshold(table.values, held, first + below, first + above) - first, 2
        nodes[node, FEATURE], nodes[node, CUT] = feature, cut
        nodes[node, FIRST_CHILD], nodes[node, BRANCHES] = count, branches
        edges, shares = divide(table.codes, feature, cut, branches, rows, weights)
        for branch in range(branches):
            start, stop = edges[branch], edges[branch + 1]
            pending.append((count + branch, rows, weights, start, stop, edges[branches], shares[branch]))
        count += branches
        if count > len(nodes):
            nodes = np.concatenate((nodes, np.zeros((count, 4), np.int64)))
            errors = np.concatenate((errors, np.zeros(count)))
    return nodes[:count], errors[:count]


@kernel
def collapse(nodes: np.ndarray, errors: np.ndarray) -> None:
    """Make a leaf of each node whose grown leaves err as much as it does. Uses `errors` up."""
    for node in range(len(nodes) - 1, -1, -1):
        if nodes[node, BRANCHES]:
            below = 0.0
            for branch in range(nodes[node, BRANCHES]):
                below += errors[nodes[node, FIRST_CHILD] + branch]
            if below >= errors[node] - _COLLAPSE_SLACK:
                nodes[node, BRANCHES] = 0
            errors[node] = below
