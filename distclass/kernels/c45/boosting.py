"""AdaBoost.M1 by reweighting, over C4.5 trees."""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from distclass.kernels.c45.branches import BRANCHES, BY_CATEGORY, CUT, FEATURE
from distclass.kernels.c45.forest import Forest
from distclass.kernels.c45.growing import collapse, grow
from distclass.kernels.c45.pruning import level_order, prune
from distclass.kernels.c45.ranks import Ranked, values_held
from distclass.kernels.c45.scoring import tree_answers
from distclass.kernels.c45.splits import Workspace, columns_in_average
from distclass.kernels.jit import read_only


class Round(NamedTuple):
    tree: Forest  # one tree and its vote
    answers: np.ndarray  # its class for every row of the table, trained on or not


class Learner:
    """C4.5 on some rows of a table, with what all of its trees share."""

    def __init__(
        self,
        table: Ranked,
        labels: np.ndarray,
        n_classes: int,
        rows: np.ndarray,
        confidence: float,
        min_leaf: float,
    ) -> None:
        self.table, self.n_classes = Ranked(*map(read_only, table)), n_classes
        self.labels, self.rows = labels.astype(np.uint32), rows.astype(np.uint32)
        self._confidence, self._min_leaf = float(confidence), float(min_leaf)
        self._deviate = -NormalDist().inv_cdf(confidence)
        self._in_average = columns_in_average(table, len(rows))
        self._held = values_held(table, rows)
        self._space = Workspace.sized(table, len(rows), n_classes)

    def tree(self, weights: np.ndarray) -> Forest:
        """One pruned tree, with ranks for thresholds."""
        table, labels, rows, weights = self.table, self.labels, self.rows.copy(), weights.copy()
        nodes, errors = grow(
            table, labels, rows, weights, self._min_leaf, self._in_average, self._held, self._space
        )
        collapse(nodes, errors)
        class_weights = np.zeros((len(nodes), self.n_classes))
        whole_rows = not table.incomplete.any()
        prune(
            nodes,
            table.codes,
            labels,
            rows,
            weights,
            whole_rows,
            self._confidence,
            self._deviate,
            class_weights,
        )
        order = level_order(nodes)
        return _as_forest(nodes[order], class_weights[order], len(table.sizes))

    def with_values(self, tree: Forest) -> Forest:
        """The same tree with thresholds in the source's units."""
        numeric = ~np.isnan(tree.threshold)
        threshold = tree.threshold.copy()
        places = self.table.starts[tree.feature[numeric]] + threshold[numeric].astype(np.int64)
        threshold[numeric] = self.table.values[places]
        return tree._replace(threshold=threshold)


def boost(learner: Learner, class_weights: np.ndarray, rounds: int) -> Iterator[Round]:
    """At least one tree and at most `rounds`. A shorter run gives the first trees of a longer one."""
    truth = learner.labels[learner.rows]
    weights = class_weights[truth].astype(np.float64)
    for done in range(rounds):
        weights *= len(weights) / weights.sum()  # leaf sizes and pruning count in rows
        tree = learner.tree(weights)
        answers = tree_answers(tree, learner.table.codes)[0]
        wrong = answers[learner.rows] != truth
        error = weights[wrong].sum() / weights.sum()
        useless = error >= 0.5 - 1e-6
        if useless and done:
            return
        vote = 1.0 if useless else vote_of(error, len(weights))
        yield Round(learner.with_values(tree)._replace(vote=np.array([vote])), answers)
        if useless or not error:  # with no row to stress, the next tree would be this one again
            return
        weights /= np.where(wrong, error, 1 - error)


def vote_of(error: float, rows: int) -> float:
    """log((1 − e)/e). A flawless tree votes as if half a row more had been wrong."""
    error = error or 0.5 / (rows + 0.5)
    return math.log1p(-error) - math.log(error)


def _as_forest(nodes: np.ndarray, class_weights: np.ndarray, width: int) -> Forest:
    leaf = nodes[:, BRANCHES] == 0
    owner, class_index = np.nonzero(class_weights)
    return Forest.of(
        {
            "shape": np.array([width, class_weights.shape[1]]),
            "tree_size": np.array([len(nodes)]),
            "vote": np.ones(1),
            "feature": np.where(leaf, -1, nodes[:, FEATURE]),
            "threshold": np.where(leaf | (nodes[:, CUT] == BY_CATEGORY), np.nan, nodes[:, CUT]),
            "branches": nodes[:, BRANCHES],
            "class_count": np.bincount(owner, minlength=len(nodes)),
            "class_index": class_index,
            "class_weight": class_weights[owner, class_index],
        }
    )
