"""Exact k nearest neighbours as an estimator."""

from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from distclass.compute.graph import Graph, Node
from distclass.compute.matrix import InMemory
from distclass.compute.plan import Budget
from distclass.errors import InputError
from distclass.estimators.base import Classifier, member_setting
from distclass.estimators.training import Training
from distclass.kernels import knn
from distclass.members.knn import KNN, neighbours
from distclass.members.protocol import Arrays, Fitted, Params, Verdict
from distclass.scoring.arrays import Output, Scorer, answer_now

_WEIGHTS = ("uniform", "distance", "inverse")
_BYTES_A_NEIGHBOUR = 64


class KNNClassifier(Classifier):
    """Exact k nearest neighbours. Equal distances go to the earlier training row, equal votes to the first class.

    Parameters
    ----------
    n_neighbors : int, default=5
    metric : {"euclidean", "manhattan", "cosine"}, default="euclidean"
    weights : {"uniform", "distance", "inverse"}, default="uniform"
        A neighbour at distance d votes with 1, with 1/d, or with 1/(1+d) as in `distclass train`.
    """

    _measures_raw_rows = True

    def __init__(self, n_neighbors: int = 5, *, metric: str = "euclidean", weights: str = "uniform") -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.weights = weights

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """The distances to each row's nearest training rows, and their positions; nearest first.

        Without X, the neighbours of each training row among the others.
        """
        check_is_fitted(self)
        k = self._params["k"] if n_neighbors is None else member_setting(KNN, "k", "n_neighbors", n_neighbors)
        if X is None:
            distances, rows = self._among_themselves(k)
        else:
            distances, rows = self._answer(X, self._searcher(k), *self._neighbour_outputs(k))
        return (distances, rows) if return_distance else rows

    def _fit(self, training: Training) -> None:
        if not isinstance(self.weights, str) or self.weights not in _WEIGHTS:
            raise InputError(f"weights cannot be {self.weights!r}: it should be one of {_WEIGHTS}.")
        self._params: Params = {
            "k": member_setting(KNN, "k", "n_neighbors", self.n_neighbors),
            "metric": member_setting(KNN, "metric", "metric", self.metric),
            "weights": self.weights,
        }
        self._rows, self._labels = training.own_copy(training.table), training.labels

    def _scorer(self) -> Scorer:
        searcher = self._searcher(self._params["k"])
        voters = Fitted(self._params, {"labels": self._labels, "class_weights": np.ones(len(self.classes_))})

        def build(graph: Graph, block: Node, budget: Budget) -> Node:
            found = searcher.build(graph, block, budget)
            return graph.add("knn-vote", _vote, found, voters.params, voters.arrays_node(graph))

        return Scorer(build, searcher.seconds_per_row, searcher.bytes_per_row + 16 * len(self.classes_))

    def _searcher(self, k: int) -> Scorer:
        if k > len(self._rows):
            raise InputError(
                f"{k:,} neighbours are needed, and there are {len(self._rows):,} training rows. Lower n_neighbors."
            )
        reference, query = InMemory(self._rows), {"metric": self._params["metric"], "k": k}
        return Scorer(
            lambda graph, block, budget: neighbours(graph, reference, block, query, budget),
            KNN.seconds_per_row(Fitted(query, {}, reference)),
            _BYTES_A_NEIGHBOUR * k,
        )

    def _neighbour_outputs(self, k: int) -> tuple[Output, Output]:
        distances = Output(methodcaller("distances", self._params["metric"]), np.float64, (k,))
        return distances, Output(attrgetter("rows"), np.int64, (k,))

    def _among_themselves(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        check, outputs = self._block_check(self._dtype), self._neighbour_outputs(k + 1)
        distances, rows = answer_now(self._rows, check, self._searcher(k + 1), outputs)
        others = rows != np.arange(len(rows))[:, None]
        others[others.all(axis=1), -1] = False  # earlier copies of the row crowded it out of its own list
        return distances[others].reshape(-1, k), rows[others].reshape(-1, k)


def _vote(found: knn.Neighbours, params: Params, arrays: Arrays) -> Verdict:
    distances = found.distances(params["metric"])
    if params["weights"] == "distance":
        distances = _relative_excess(distances)
    labels = arrays["labels"][found.rows]
    return Verdict.of(knn.memberships(distances, labels, arrays["class_weights"], params["weights"]))


def _relative_excess(distances: np.ndarray) -> np.ndarray:
    """d/nearest − 1, on which 1/(1+d) votes in proportion to 1/d. Exact matches, if any, share the whole vote."""
    nearest = distances[:, :1]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(distances == nearest, 0, distances / nearest - 1)
