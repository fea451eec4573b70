"""Error-based pruning: a subtree gives way to a leaf, or to its largest branch, if that should err no more."""

import math

import numpy as np

from distclass.kernels.c45.branches import (
    BRANCHES,
    CUT,
    FEATURE,
    FIRST_CHILD,
    branch_rows,
    divide,
    weigh_classes,
)
from distclass.kernels.c45.gain import SMALL
from distclass.kernels.jit import kernel

_SLACK = 0.1 + SMALL  # the simpler tree wins even if it is this many errors worse
_UNVISITED = -1


@kernel
def estimated_errors(total: float, errors: float, confidence: float, deviate: float) -> float:
    """The upper confidence limit on a leaf's errors. `deviate` is the normal quantile at 1 − confidence."""
    if total < SMALL:
        return 0.0
    whole = max(errors, 1.0)
    if whole + 0.5 >= total:
        limit = max(total, whole)
    else:
        rate, square = (whole + 0.5) / total, deviate * deviate
        spread = deviate * math.sqrt(rate * (1 - rate) / total + square / (4 * total * total))
        limit = total * (rate + square / (2 * total) + spread) / (1 + square / total)
    if errors >= 1.0:
        return limit
    # The normal approximation fails below one error: interpolate from the exact limit for none.
    flawless = total * (1 - confidence ** (1 / total))
    return flawless + errors * (limit - flawless)


@kernel
def prune(
    nodes: np.ndarray,
    codes: np.ndarray,
    labels: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    confidence: float,
    deviate: float,
    class_weights: np.ndarray,
) -> None:
    """Prune `nodes` from the leaves up, and fill `class_weights` for each node that is left."""
    estimates, spare = np.zeros(len(nodes)), np.zeros(class_weights.shape[1])
    pending = [(0, rows, weights, 0, len(rows), len(rows), 1.0, np.int64(_UNVISITED))]
    while len(pending):
        node, rows, weights, start, stop, known, share, largest = pending.pop()
        rows, weights = branch_rows(rows, weights, start, stop, known, share)
        n, first, branches = len(rows), nodes[node, FIRST_CHILD], nodes[node, BRANCHES]
        if largest == _UNVISITED:
            total, errors = weigh_classes(rows, weights, labels, class_weights[node])
            estimates[node] = estimated_errors(total, errors, confidence, deviate)
            if branches:
                edges, shares = divide(codes, nodes[node, FEATURE], nodes[node, CUT], branches, rows, weights)
                pending.append((node, rows, weights, 0, n, n, 1.0, first + _largest(shares, branches, total)))
                for branch in range(branches):
                    start, stop, known = edges[branch], edges[branch + 1], edges[branches]
                    pending.append(
                        (first + branch, rows, weights, start, stop, known, shares[branch], largest)
                    )
            continue
        as_leaf, as_tree = estimates[node], 0.0
        for branch in range(branches):
            as_tree += estimates[first + branch]
        as_branch = _errors_if_raised(
            nodes, largest, codes, labels, rows, weights, confidence, deviate, spare
        )
        if as_leaf <= min(as_tree, as_branch) + _SLACK:
            nodes[node, BRANCHES] = 0
        elif as_branch <= as_tree + _SLACK:
            for field in range(4):
                nodes[node, field] = nodes[largest, field]
            pending.append((node, rows, weights, 0, n, n, 1.0, np.int64(_UNVISITED)))  # it has new rows
        else:
            estimates[node] = as_tree


@kernel
def _largest(shares: np.ndarray, branches: int, total: float) -> int:
    """The last of the heaviest branches."""
    largest = 0
    for branch in range(branches):
        if (shares[branch] - shares[largest]) * total > -SMALL:
            largest = branch
    return largest


@kernel
def _errors_if_raised(
    nodes: np.ndarray,
    top: int,
    codes: np.ndarray,
    labels: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    confidence: float,
    deviate: float,
    spare: np.ndarray,
) -> float:
    """The estimated errors of the subtree at `top`, were it given all these rows."""
    estimate = 0.0
    pending = [(top, rows, weights, 0, len(rows), len(rows), 1.0)]
    while len(pending):
        node, rows, weights, start, stop, known, share = pending.pop()
        rows, weights = branch_rows(rows, weights, start, stop, known, share)
        first, branches = nodes[node, FIRST_CHILD], nodes[node, BRANCHES]
        if branches:
            edges, shares = divide(codes, nodes[node, FEATURE], nodes[node, CUT], branches, rows, weights)
            for branch in range(branches):
                start, stop = edges[branch], edges[branch + 1]
                pending.append((first + branch, rows, weights, start, stop, edges[branches], shares[branch]))
        else:
            total, errors = weigh_classes(rows, weights, labels, spare)
            estimate += estimated_errors(total, errors, confidence, deviate)
    return estimate


@kernel
def level_order(nodes: np.ndarray) -> np.ndarray:
    """The nodes that pruning left, breadth first."""
    order, count, done = np.zeros(len(nodes), np.int64), 1, 0
    while done < count:
        for branch in range(nodes[order[done], BRANCHES]):
            order[count] = nodes[order[done], FIRST_CHILD] + branch
            count += 1
        done += 1
    return order[:count]
