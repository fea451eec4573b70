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
    total_and_errors,
    weigh_classes,
)
from distclass.kernels.c45.gain import SMALL
from distclass.kernels.jit import kernel

_SLACK = 0.1 + SMALL  # the simpler tree wins even if it is this many errors worse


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
    whole_rows: bool,
    confidence: float,
    deviate: float,
    class_weights: np.ndarray,
) -> None:
    """Prune `nodes` from the leaves up, and fill `class_weights` for each node that is left.

    `whole_rows` says that no value is missing, so that no row is ever shared between branches.
    """
    estimates, spare = np.zeros(len(nodes)), np.zeros(class_weights.shape[1])
    largest = np.zeros((len(nodes), 3), np.int64)  # a node's largest child, and where that child's rows lie
    pending = [(0, rows, weights, 0, len(rows), len(rows), 1.0, False)]
    while len(pending):
        node, rows, weights, start, stop, known, share, children_done = pending.pop()
        rows, weights = branch_rows(rows, weights, start, stop, known, share)
        n, first, branches = len(rows), nodes[node, FIRST_CHILD], nodes[node, BRANCHES]
        if not children_done:
            total, errors = weigh_classes(rows, weights, labels, class_weights[node])
            estimates[node] = estimated_errors(total, errors, confidence, deviate)
            if branches:
                edges, shares = divide(codes, nodes[node, FEATURE], nodes[node, CUT], branches, rows, weights)
                most = _largest(shares, branches, total)
                largest[node, 0], largest[node, 1], largest[node, 2] = (
                    first + most,
                    edges[most],
                    edges[most + 1],
                )
                pending.append((node, rows, weights, 0, n, n, 1.0, True))
                for branch in range(branches):
                    start, stop, known = edges[branch], edges[branch + 1], edges[branches]
                    pending.append((first + branch, rows, weights, start, stop, known, shares[branch], False))
            continue
        as_leaf, as_tree, child = estimates[node], 0.0, largest[node, 0]
        for branch in range(branches):
            as_tree += estimates[first + branch]
        # Whole rows of the largest branch would go where they went before, so only the others are sent.
        start, stop = (largest[node, 1], largest[node, 2]) if whole_rows else (n, n)
        sent = branch_rows(rows, weights, np.int64(0), start, stop, 1.0)  # type: ignore[arg-type]
        as_branch = _errors_if_raised(
            nodes,
            child,
            codes,
            labels,
            sent,
            whole_rows,
            class_weights,
            estimates,
            confidence,
            deviate,
            spare,
        )
        if as_leaf <= min(as_tree, as_branch) + _SLACK:
            nodes[node, BRANCHES] = 0
        elif as_branch <= as_tree + _SLACK:
            for field in range(4):
                nodes[node, field] = nodes[child, field]
            pending.append((node, rows, weights, 0, n, n, 1.0, False))  # with new rows, it is pruned again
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
    sent: tuple[np.ndarray, np.ndarray],
    keeps_rows: bool,
    class_weights: np.ndarray,
    estimates: np.ndarray,
    confidence: float,
    deviate: float,
    spare: np.ndarray,
) -> float:
    """The estimated errors of the subtree at `top`, were it sent these rows, beside its own or in their place."""
    estimate, (rows, weights) = 0.0, sent
    pending = [(top, rows, weights, 0, len(rows), len(rows), 1.0)]
    while len(pending):
        node, rows, weights, start, stop, known, share = pending.pop()
        rows, weights = branch_rows(rows, weights, start, stop, known, share)
        first, branches = nodes[node, FIRST_CHILD], nodes[node, BRANCHES]
        if not len(rows):
            estimate += estimates[node] if keeps_rows else 0.0
        elif branches:
            edges, shares = divide(codes, nodes[node, FEATURE], nodes[node, CUT], branches, rows, weights)
            for branch in range(branches):
                start, stop = edges[branch], edges[branch + 1]
                pending.append((first + branch, rows, weights, start, stop, edges[branches], shares[branch]))
        else:
            total, errors = weigh_classes(rows, weights, labels, spare)
            if keeps_rows:
                for label in range(len(spare)):
                    spare[label] += class_weights[node, label]
                total, errors = total_and_errors(spare)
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
