"""What each tree answers for each row, and the memberships that their votes make."""

import numpy as np

from distclass.kernels.c45.forest import Forest
from distclass.kernels.jit import kernel, read_only, strips

_CELLS_AT_ONCE = 2**18  # these stay in cache while every tree reads them
_ANSWERS_AT_ONCE = 2**22
_TIE = 1e-9
Routes = tuple[np.ndarray, ...]


def routes_of(forest: Forest) -> Routes:
    """Work out what a walk down the trees needs besides the stored arrays."""
    edges = forest.first_child, forest.class_edges
    return forest.roots, *edges, *summarise_nodes(forest, *edges)


def memberships(forest: Forest, block: np.ndarray, routes: Routes = ()) -> np.ndarray:
    shares = np.empty((len(block), forest.shape[1]))
    step = max(1, _ANSWERS_AT_ONCE // len(forest.vote))
    for rows in strips(len(block), step):
        answers = tree_answers(forest, block[rows], routes)
        shares[rows] = vote_shares(answers, forest.vote, forest.shape[1])
    return shares


def vote_shares(answers: np.ndarray, votes: np.ndarray, n_classes: int) -> np.ndarray:
    """The votes summed for each class, normalised."""
    summed = np.zeros((answers.shape[1], n_classes))
    row_starts = np.arange(answers.shape[1]) * n_classes
    for answer, vote in zip(answers, votes, strict=True):
        summed.reshape(-1)[row_starts + answer] += vote
    return summed / summed.sum(axis=1, keepdims=True)


def tree_answers(forest: Forest, block: np.ndarray, routes: Routes = ()) -> np.ndarray:
    """Trees × rows: the class that each tree gives each row."""
    routes, step = routes or routes_of(forest), max(1, _CELLS_AT_ONCE // max(1, block.shape[1]))
    answers = np.empty((len(forest.vote), len(block)), np.int32)
    for start in range(0, len(block), step):
        rows = read_only(block[start : start + step], np.float64)
        _descend(forest, rows, start, answers, routes)
    return answers


@kernel
def summarise_nodes(
    forest: Forest, first_child: np.ndarray, class_edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each node's training weight and its first heaviest class. A node with no rows has its parent's."""
    weight, majority = np.zeros(len(first_child)), np.zeros(len(first_child), np.int64)
    for node in range(len(first_child)):
        heaviest = 0.0
        for entry in range(class_edges[node], class_edges[node + 1]):
            weight[node] += forest.class_weight[entry]
            if forest.class_weight[entry] > heaviest * (1 + _TIE):
                heaviest, majority[node] = forest.class_weight[entry], forest.class_index[entry]
        for branch in range(forest.branches[node]):
            majority[first_child[node] + branch] = majority[node]
    return weight, majority


@kernel
def _branch_taken(value: float, threshold: float, branches: int) -> int:
    """−1 for a value that is missing, or is no category of this test."""
    if threshold == threshold:
        return int(value > threshold) if value == value else -1
    return int(value) if 0 <= value < branches else -1


@kernel
def _descend(forest: Forest, block: np.ndarray, start: int, answers: np.ndarray, routes: Routes) -> None:
    roots, first_child, class_edges, weight, majority = routes
    feature, threshold, branches = forest.feature, forest.threshold, forest.branches
    waiting, shares = np.empty(len(weight), np.int64), np.empty(len(weight))
    blend = np.zeros(np.int64(forest.shape[1]))
    for tree in range(len(roots)):
        for row in range(len(block)):
            node = roots[tree]
            while branches[node]:
                branch = _branch_taken(block[row, feature[node]], threshold[node], branches[node])
                if branch < 0:
                    break
                node = first_child[node] + branch
            answers[tree, start + row] = majority[node]
            if branches[node] and weight[node] > 0.0:
                _blend_leaves(
                    forest, first_child, class_edges, weight, block[row], node, waiting, shares, blend
                )
                answers[tree, start + row] = _take_heaviest(blend)


@kernel
def _blend_leaves(
    forest: Forest,
    first_child: np.ndarray,
    class_edges: np.ndarray,
    weight: np.ndarray,
    row: np.ndarray,
    top: int,
    waiting: np.ndarray,
    shares: np.ndarray,
    blend: np.ndarray,
) -> None:
    """Add up the class shares of every leaf that the row reaches, each by the part of it that gets there."""
    waiting[0], shares[0], count = top, 1.0, 1
    while count:
        count -= 1
        node, share = waiting[count], shares[count]
        first, stop = first_child[node], first_child[node] + forest.branches[node]
        reached = weight[node]
        if stop > first:
            branch = _branch_taken(row[forest.feature[node]], forest.threshold[node], forest.branches[node])
            if branch >= 0:
                first, stop, reached = first + branch, first + branch + 1, weight[first + branch]
        before = count
        for child in range(first, stop):
            if weight[child] > 0.0:
                waiting[count], shares[count] = child, share * weight[child] / reached
                count += 1
        if count == before:  # a leaf, or a branch that no training row took
            for entry in range(class_edges[node], class_edges[node + 1]):
                blend[forest.class_index[entry]] += share * forest.class_weight[entry] / weight[node]


@kernel
def _take_heaviest(blend: np.ndarray) -> int:
    """The first heaviest class. Leaves `blend` zero."""
    best, heaviest = 0, 0.0
    for label in range(len(blend)):
        if blend[label] > heaviest + _TIE:
            best, heaviest = label, blend[label]
        blend[label] = 0.0
    return best
