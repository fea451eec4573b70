"""k nearest neighbours: query blocks × reference blocks, reduced by a tree of top-k merges."""

from functools import partial
from itertools import product
from operator import getitem
from typing import Literal

import numpy as np

from distclass.compute.graph import Graph, Node, each, inline
from distclass.compute.matrix import Matrix, Rows, as_index, spans
from distclass.compute.plan import MB, Budget, Cost
from distclass.kernels import knn
from distclass.members.protocol import (
    Arrays,
    Fitted,
    Member,
    Params,
    State,
    TrainingSet,
    Tuned,
    Verdict,
    most_accurate,
    within_error,
)
from distclass.options.settings import Count, Grid, Section, refuse_oversized_grid

NEAREST = 3  # training cases named beside each prediction
_DEFAULT_K = (1, 3, 5, 7, 9, 11, 15, 21, 31)
_REFERENCE_ROWS = 2**17
_NOVELTY_PROBES = 1000
_STREAMED_QUERIES = 4096  # enough to outweigh reading and indexing a reference block
_BYTES_A_NEIGHBOUR = 400  # in a merge of eight parts
_BYTES_A_VOTE = 80  # for a neighbour that needs no merge
_SMALL_TASK = 64 * MB


class KNNSettings(Section):
    k: Grid[Count] | None = None
    """How many neighbours vote. Default: nine values from 1 to 31."""
    metric: Grid[Literal["euclidean", "manhattan", "cosine"]] = ("euclidean", "manhattan")
    """The distance."""
    weights: Grid[Literal["inverse", "uniform"]] = ("inverse",)
    """How neighbours vote."""


class KNN(Member):
    name = "knn"
    Settings = KNNSettings
    takes = "dense"
    gives_posteriors = False
    takes_held_out = True  # that costs nothing, and `nearest` should know every case
    most_thrift = 1

    def tune(self, graph: Graph, data: TrainingSet) -> Node:
        available = len(data.labels) - int(np.bincount(data.folds).max())
        # Largest first: among equally accurate settings, the smoothest wins.
        ks = sorted(set(self.settings.k or [k for k in _DEFAULT_K if k <= available]), reverse=True)
        metrics, votes = dict.fromkeys(self._metrics), dict.fromkeys(self.settings.weights)
        refuse_oversized_grid(self.name, len(ks) * len(metrics) * len(votes))
        grid = [
            {"k": k, "metric": metric, "weights": vote} for metric, k, vote in product(metrics, ks, votes)
        ]
        widest = min(ks[0], available)
        data.budget.require(
            _choosing_bytes(data, widest, len(metrics)), f"Tuning knn.k={ks[0]}", "lower tune_rows"
        )
        found = []
        for metric in metrics:
            query = {"metric": metric, "k": widest}
            blocks = query_blocks(data.dense, data.dense.rows, query, data.budget)
            found.append(each([_others_near(graph, data, rows, query, data.folds) for rows in blocks]))
        is_thrifty = data.origin is not None and "metric" not in self.settings.model_fields_set
        truth = data.labels, data.class_weights
        return graph.add("knn-choose", _choose, each(found), grid, *truth, available, is_thrifty)

    def fit(self, graph: Graph, data: TrainingSet, tuned: Node) -> Node:
        """Besides the rows, keep how far they lie from other cases, which is the yardstick for `novelty`."""
        query = graph.add("knn-query", _query, inline(getattr, tuned, "params"), data.dense.rows)
        cases = np.arange(data.dense.rows, dtype=np.int32) if data.groups is None else data.groups
        probes = np.unique(np.linspace(0, data.dense.rows - 1, _NOVELTY_PROBES).astype(np.int64))
        blocks = query_blocks(
            data.dense, len(probes), {"metric": "euclidean", "k": _DEFAULT_K[-1]}, data.budget
        )
        found = [_others_near(graph, data, probes[as_index(rows)], query, cases) for rows in blocks]
        return graph.add("knn-fit", _fit, each(found), tuned, data.labels, data.class_weights)

    def training_cost(self, data: TrainingSet, sample: TrainingSet) -> Cost:
        k = min(max(self.settings.k or _DEFAULT_K), data.dense.rows)
        queries = [{"metric": metric, "k": k} for metric in self._metrics]
        tuning = sample.dense.rows * sum(_search_seconds(sample.dense, query) for query in queries)
        probing = _NOVELTY_PROBES * max(_search_seconds(data.dense, query) for query in queries)
        blocks = sample.dense.nbytes + _choosing_bytes(sample, k, len(queries))
        return Cost(tuning + probing, _search_bytes(data.dense, data.budget) + blocks)

    def likely_seconds_per_row(self, data: TrainingSet) -> float:
        return _search_seconds(data.dense, {"metric": self._metrics[0], "k": _DEFAULT_K[-1]})

    @classmethod
    def predict(cls, graph: Graph, fitted: Fitted, block: Node, budget: Budget, first_row: int = 0) -> Node:
        found = neighbours(
            graph, fitted.reference, block, _query(fitted.params, fitted.reference.rows), budget
        )
        return graph.add("knn-vote", _vote, found, fitted.params, fitted.arrays_node(graph))

    @classmethod
    def seconds_per_row(cls, fitted: Fitted) -> float:
        return _search_seconds(fitted.reference, fitted.params)

    @classmethod
    def bytes_per_row(cls, fitted: Fitted) -> int:
        one_block = len(_reference_blocks(fitted.reference, Budget(task_memory=_SMALL_TASK))) == 1
        return (_BYTES_A_VOTE if one_block else _BYTES_A_NEIGHBOUR) * max(fitted.params["k"], NEAREST)

    @classmethod
    def scoring_memory(cls, fitted: Fitted, budget: Budget) -> int:
        return _search_bytes(fitted.reference, budget) + super().scoring_memory(fitted, budget)

    @classmethod
    def least_block_rows(cls, fitted: Fitted, budget: Budget) -> int:
        return _least_queries(fitted.reference, budget)

    @property
    def _metrics(self) -> tuple[str, ...]:
        return self.settings.metric[: self.tried("metric")]


def neighbours(
    graph: Graph,
    reference: Matrix,
    block: Node,
    query: Params | Node,
    budget: Budget,
    masks: tuple[np.ndarray, np.ndarray] | None = None,
) -> Node:
    """The `Neighbours` of a block for a query {metric, k}. `masks` (block, reference) part rows of one fold."""
    blocks, shared = _reference_blocks(reference, budget), _stays_in_memory(reference, budget)
    query_key = tuple(query.values()) if isinstance(query, dict) else id(query)
    k = query["k"] if isinstance(query, dict) else inline(getitem, query, "k")
    parts = []
    for rows in blocks:
        known = reference.take(graph, rows)
        if shared:
            index: Node = graph.once(
                (reference, rows, query_key), partial(graph.add, "knn-index", _index, known, query)
            )
        else:
            index = inline(_index, known, query)
        hidden = (None, None) if masks is None else (masks[0], _shared_masks(graph, masks[1], rows))
        parts.append(graph.add("knn-search", knn.search, block, known, index, k, rows.start, *hidden))
    return graph.reduce("knn-merge", knn.merge_neighbours, parts)


def _shared_masks(graph: Graph, masks: np.ndarray, rows: range) -> Node:
    return graph.once((id(masks), rows), lambda: graph.constant("knn-masks", masks[as_index(rows)]))


def _others_near(
    graph: Graph, data: TrainingSet, rows: Rows, query: Params | Node, masks: np.ndarray
) -> Node:
    block = data.dense.take(graph, rows)
    return neighbours(graph, data.dense, block, query, data.budget, (masks[as_index(rows)], masks))


def _search_seconds(reference: Matrix, query: Params) -> float:
    per_pair = (
        8e-11 * reference.width if query["metric"] == "manhattan" else 2.5e-11 * min(reference.width, 256)
    )
    return float(reference.rows * (per_pair + 1e-9) + 1e-6 * query["k"])


def _indexed_row_bytes(reference: Matrix) -> int:
    return reference.row_bytes + 4 * reference.width + 32


def _stays_in_memory(reference: Matrix, budget: Budget) -> bool:
    """If so, each block's index is a result that tasks share. If not, each task reads and indexes its own block."""
    return reference.rows * _indexed_row_bytes(reference) <= 0.8 * budget.task_memory


def _reference_blocks(reference: Matrix, budget: Budget) -> list[range]:
    """Large blocks prune best, but blocks that stream must leave room for those before and after them."""
    share = 0.8 if _stays_in_memory(reference, budget) else 0.2
    return spans(
        reference.rows, min(_REFERENCE_ROWS, int(share * budget.task_memory / _indexed_row_bytes(reference)))
    )


def _search_bytes(reference: Matrix, budget: Budget) -> int:
    rows = max(map(len, _reference_blocks(reference, budget)))
    return rows * _indexed_row_bytes(reference) + knn.working_bytes(rows, reference.width)


def _choosing_bytes(data: TrainingSet, k: int, metrics: int) -> int:
    return len(data.labels) * (k * (32 * metrics + 48) + 32 * data.n_classes)


def _least_queries(reference: Matrix, budget: Budget) -> int:
    return 1 if _stays_in_memory(reference, budget) else _STREAMED_QUERIES


def query_blocks(reference: Matrix, rows: int, query: Params, budget: Budget) -> list[range]:
    """Cut queries into the blocks that `neighbours` takes."""
    row_bytes = 2 * reference.row_bytes + _BYTES_A_NEIGHBOUR * query["k"]
    return budget.row_blocks(
        rows, _search_seconds(reference, query), row_bytes, _least_queries(reference, budget)
    )


def _query(params: Params, reference_rows: int) -> Params:
    return {"metric": params["metric"], "k": min(max(params["k"], NEAREST), reference_rows)}


def _index(reference: np.ndarray, query: Params) -> knn.ReferenceIndex:
    return knn.ReferenceIndex.build(reference, query["metric"], query["k"])


def _stacked(blocks: list[knn.Neighbours]) -> knn.Neighbours:
    return knn.Neighbours(
        np.vstack([block.gaps for block in blocks]), np.vstack([block.rows for block in blocks])
    )


def _memberships(
    found: knn.Neighbours, params: Params, labels: np.ndarray, class_weights: np.ndarray
) -> np.ndarray:
    distances, rows = found.distances(params["metric"])[:, : params["k"]], found.rows[:, : params["k"]]
    return knn.memberships(distances, labels[rows], class_weights, params["weights"])


def _reach(found: knn.Neighbours, params: Params) -> np.ndarray:
    """Each row's mean distance to the neighbours that vote on it."""
    distances = found.distances(params["metric"])[:, : params["k"]]
    present = np.isfinite(distances)
    return np.where(present, distances, 0).sum(axis=1) / np.maximum(present.sum(axis=1), 1)


def _choose(
    found: list[list[knn.Neighbours]],
    grid: list[Params],
    labels: np.ndarray,
    class_weights: np.ndarray,
    available: int,
    is_thrifty: bool,
) -> Tuned:
    by_metric = dict(
        zip(dict.fromkeys(params["metric"] for params in grid), map(_stacked, found), strict=True)
    )

    def held_out(params: Params) -> np.ndarray:
        return _memberships(by_metric[params["metric"]], params, labels, class_weights)

    answers = (held_out(params).argmax(axis=1) for params in grid)
    best, tuned = most_accurate(grid, answers, labels, class_weights)
    scores = [entry["cv_accuracy"] for entry in tuned.grid]
    if is_thrifty:  # on many rows Manhattan distances are several times as slow, so they must win clearly
        quick = int(
            np.argmax([score * (p["metric"] == "euclidean") for p, score in zip(grid, scores, strict=True)])
        )
        best = quick if scores[quick] >= within_error(scores[best], len(labels)) else best
    k = grid[best]["k"]
    too_many = (f"knn.k={k} is more than the {available} rows that a fold trains on, so all of them vote.",)
    return Tuned(
        grid[best], scores[best], held_out(grid[best]), tuned.grid, warnings=too_many if k > available else ()
    )


def _fit(found: list[knn.Neighbours], tuned: Tuned, labels: np.ndarray, class_weights: np.ndarray) -> State:
    usual_reach = np.sort(_reach(_stacked(found), tuned.params))
    arrays = {"labels": labels, "class_weights": class_weights, "usual_reach": usual_reach}
    return State(tuned.params, arrays, np.arange(len(labels)))


def _vote(found: knn.Neighbours, params: Params, arrays: Arrays) -> Verdict:
    usual = arrays["usual_reach"]
    novelty = 100 * np.searchsorted(usual, _reach(found, params)) / len(usual)
    memberships = _memberships(found, params, arrays["labels"], arrays["class_weights"])
    return Verdict.of(memberships, nearest=found.rows[:, :NEAREST], novelty=novelty)
