"""The SVM past `svm.max_rows`: an exact one in each cluster of the rows (Hsieh, Si and Dhillon, 2014).

A cluster's task runs the exact SVM's own graphs, in its thread. Their results are laid out for all classes together.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from distclass.compute.graph import Graph, Node, each, inline
from distclass.compute.matrix import InMemory, as_index, spans
from distclass.compute.plan import MB, Budget, Cost
from distclass.compute.runner import IN_THIS_THREAD
from distclass.kernels.svm.clusters import Clusters
from distclass.kernels.svm.decide import Support, class_pairs, decision_sums
from distclass.kernels.svm.functions import Kernel
from distclass.kernels.svm.probability import couple
from distclass.members.folds import stratified_sample
from distclass.members.protocol import Arrays, Fitted, Params, State, TrainingSet, Tuned, Verdict
from distclass.members.svm import sizing
from distclass.members.svm.exact import ExactSVM, recipe_of, winners
from distclass.members.svm.grid import Path, SVMSettings
from distclass.members.svm.neighbourhoods import ANCHORS, Rows, anchors, around, local_spread
from distclass.messages import note, quietly
from distclass.store.schema import Schema

_LEAST_CLUSTER_ROWS = 5000
_CLUSTER_BYTES = 64 * MB  # also of the rows that are gathered in one place
_SEARCH_ROWS = 5000
_SAMPLE_ROWS, _SAMPLE_ROWS_A_CLUSTER = 20_000, 100
_CALIBRATION_FOLDS = 3
_TILE_ROWS = 32
_CERTAIN = 40.0  # a logit


class _Setup(NamedTuple):
    """What the tasks know of the training set."""

    member: ExactSVM  # which searches
    class_weights: np.ndarray
    spread: float
    seed: int
    budget: Budget

    def training_set(self, rows: Rows) -> TrainingSet:
        """Make a set of these rows, with only the classes that they have."""
        classes, labels = np.unique_inverse(rows.labels)
        groups = np.unique_inverse(rows.groups)[1]
        folds = (groups if groups.any() else np.arange(len(groups))) % _CALIBRATION_FOLDS
        dense, levels = InMemory(rows.values), np.zeros(rows.values.shape[1], np.int64)
        truth = labels.astype(np.int32), self.class_weights[classes], None, folds.astype(np.int32)
        return TrainingSet(dense, dense, levels, self.spread, *truth, self.seed, self.budget)


class _Machine(NamedTuple):
    """One cluster's SVM."""

    by_row: Arrays  # for each support vector
    by_pair: Arrays
    right: float  # the weight of the rows that its folds got right
    sampled: np.ndarray  # the places of its rows in the tuning sample
    memberships: np.ndarray  # of those, out of fold
    warnings: tuple[str, ...]


class SVM(ExactSVM):
    def train(self, graph: Graph, data: TrainingSet, sample: TrainingSet) -> tuple[Node, Node]:
        if (count := self._clusters(data)) == 1:
            return super().train(graph, data, sample)
        rows, size = data.dense.rows, data.dense.rows // count
        note(f"svm is fitted in {count:,} clusters of about {size:,} of the {rows:,} rows (svm.max_rows).")
        searched = _like_the_search(data, size)
        sizing.require_room_to_search(searched, self._grid(searched))
        data.budget.require(
            5 * size * data.dense.row_bytes, f"An SVM on a cluster of {size:,} rows", "lower svm.max_rows"
        )
        setup = _Setup(
            ExactSVM(self.settings, self.thrift),
            data.class_weights,
            data.spread,
            data.seed,
            replace(data.budget, threads=1),
        )
        read = partial(_rows, graph, data, _shuffled_groups(data))
        drawn = max(_SAMPLE_ROWS, _SAMPLE_ROWS_A_CLUSTER * count)
        drawn = max(8 * count, min(drawn, _CLUSTER_BYTES // data.dense.row_bytes))
        some = read(stratified_sample(data.labels, None, drawn, data.seed))
        blocks = [read(span) for span in spans(rows, _CLUSTER_BYTES // (2 * data.dense.row_bytes + 64))]

        centres = graph.add("svm-anchors", anchors, some, data.seed)
        reach = searched.dense.rows // ANCHORS + 1
        near = [graph.add("svm-near", around, centres, reach, each([block])) for block in blocks]
        merged = graph.reduce("svm-near", around, near, 2, (centres, reach))
        winner = graph.add("svm-search", _search, merged, centres, reach, setup)

        tree = graph.add("svm-divide", Clusters.fit, inline(getattr, some, "values"), count, data.seed)
        routed = [
            graph.add("svm-route", Clusters.of, tree, inline(getattr, block, "values")) for block in blocks
        ]
        sampled = graph.constant("svm-sample", np.arange(rows) if sample is data else sample.origin)
        machines = []
        for batch in spans(count, _CLUSTER_BYTES // (size * data.dense.row_bytes + 1)):
            pieces = [
                graph.add("svm-piece", _piece, *each_block, batch)
                for each_block in zip(blocks, routed, strict=True)
            ]
            gathered = graph.add("svm-gather", _gathered, each(pieces))
            machines += [
                graph.add("svm-cluster", _fit_cluster, gathered, cluster, winner, sampled, setup)
                for cluster in batch
            ]
        mass = float(np.bincount(data.labels) @ data.class_weights)
        recipe = inline(recipe_of, winner, data.dense.dtype, data.dense.width, data.spread)
        return (
            graph.add("svm-judge", _tuned, each(machines), winner, mass),
            graph.add("svm-assemble", _state, each(machines), winner, tree, recipe),
        )

    def training_cost(self, data: TrainingSet, sample: TrainingSet) -> Cost:
        if (count := self._clusters(data)) == 1:
            return super().training_cost(data, sample)
        size = data.dense.rows // count
        typical, searched = _likeness(data, size), _like_the_search(data, size)
        search = super().training_cost(searched, searched)
        one = ExactSVM(SVMSettings(kernel=("rbf",), C=(1,), gamma=(1,))).training_cost(typical, typical)
        moving = 3 * min(_CLUSTER_BYTES, data.dense.rows * (data.dense.row_bytes + 32))
        joining = 24 * data.dense.rows * (data.n_classes + 1)
        memory = max(search.memory, one.memory + _CLUSTER_BYTES // 2, moving, joining)
        return Cost(
            search.seconds + count * one.seconds, memory, overrun=count * _CALIBRATION_FOLDS * one.overrun
        )

    @classmethod
    def predict(cls, graph: Graph, fitted: Fitted, block: Node, budget: Budget, first_row: int = 0) -> Node:
        if "clusters" not in fitted.params:
            return super().predict(graph, fitted, block, budget, first_row)
        arrays = fitted.arrays_node(graph)
        queries = block, graph.add("svm-route", _clusters_of, block, arrays), first_row
        parts = [
            graph.add(
                "svm-score", _sums, *queries, fitted.reference.take(graph, rows), rows, fitted.params, arrays
            )
            for rows in spans(fitted.reference.rows, sizing.support_block_rows(fitted.reference))
        ]
        return graph.add("svm-couple", _verdict, graph.reduce("svm-sum", sum, parts), queries[1], arrays)

    @classmethod
    def least_block_rows(cls, fitted: Fitted, budget: Budget) -> int:
        return 8 * _TILE_ROWS * fitted.params["clusters"] if "clusters" in fitted.params else 1

    @classmethod
    def explain(cls, fitted: Fitted, schema: Schema, classes: Sequence[Any]) -> list[str]:
        count = fitted.params.get("clusters")
        heading = [f"One machine in each of {count:,} clusters of the rows."] if count else []
        return heading + super().explain(fitted, schema, classes)

    def _clusters(self, data: TrainingSet) -> int:
        """All clusters together cost about what the largest exact SVM does, until they would be too small."""
        rows, most = data.dense.rows, self.settings.max_rows
        if rows <= most:
            return 1
        size = max(most**2 // rows, min(_LEAST_CLUSTER_ROWS, most // 2))
        return -(-rows // max(2, min(size, _CLUSTER_BYTES // data.dense.row_bytes)))


def _likeness(data: TrainingSet, size: int) -> TrainingSet:
    """Stands in the plan for a set of rows that only the tasks will know."""
    rows = stratified_sample(data.labels, None, size, data.seed)
    return replace(data.select(rows), folds=np.arange(len(rows), dtype=np.int32) % _CALIBRATION_FOLDS)


def _like_the_search(data: TrainingSet, cluster_rows: int) -> TrainingSet:
    room = _CLUSTER_BYTES // 2 // data.dense.row_bytes
    return _likeness(data, min(_SEARCH_ROWS, ANCHORS * cluster_rows, room))


def _shuffled_groups(data: TrainingSet) -> np.ndarray:
    count = data.dense.rows if data.groups is None else int(data.groups.max()) + 1
    numbers = np.random.default_rng(data.seed).permutation(count).astype(np.int32)
    return numbers if data.groups is None else numbers[data.groups]


def _rows(graph: Graph, data: TrainingSet, groups: np.ndarray, rows: range | np.ndarray) -> Node:
    known = data.labels[as_index(rows)], groups[as_index(rows)]
    return graph.add("svm-rows", Rows, data.dense.take(graph, rows), inline(np.asarray, rows), *known)


def _search(near: Rows, centres: Rows, reach: int, setup: _Setup) -> Tuned:
    rows = Rows.joined([near, centres])  # which are of two classes at least
    rows = rows[np.unique(rows.numbers, return_index=True)[1]]
    data = setup._replace(spread=local_spread(near, centres, reach) or setup.spread).training_set(rows)
    graph = Graph()
    [tuned] = IN_THIS_THREAD.compute(graph, [setup.member.tune(graph, data)])
    return replace(tuned, memberships=None, learnt={})


def _piece(block: Rows, clusters: np.ndarray, wanted: range) -> tuple[Rows, np.ndarray]:
    chosen = (clusters >= wanted.start) & (clusters < wanted.stop)
    return block[chosen], clusters[chosen]


def _gathered(pieces: list[tuple[Rows, np.ndarray]]) -> tuple[Rows, np.ndarray]:
    return Rows.joined([rows for rows, _ in pieces]), np.concatenate([clusters for _, clusters in pieces])


def _fit_cluster(
    gathered: tuple[Rows, np.ndarray], cluster: int, winner: Tuned, sample: np.ndarray, setup: _Setup
) -> _Machine:
    rows, n_classes = gathered[0][gathered[1] == cluster], len(setup.class_weights)
    classes, warnings = np.unique(rows.labels), tuple[str, ...]()
    if len(rows.labels) > (most := max(setup.member.settings.max_rows, _LEAST_CLUSTER_ROWS)):
        warnings = (
            f"A cluster of the SVM has over {most:,} rows, as many are equal. It is fitted on a sample.",
        )
    # A class that is here beats each that is not.
    present = np.isin(np.arange(n_classes), classes)
    first, second = present[class_pairs(n_classes)].T
    biases, inner = 1.0 * first - second, first & second
    sigmoids = np.outer(~inner, [_CERTAIN, 0])
    memberships, kept, right = np.zeros((len(rows.labels), n_classes)), np.arange(len(classes)), 1.0
    coefficients = np.zeros((len(kept), n_classes))
    if len(classes) < 2:
        memberships[:, classes] = 1
    else:
        data, graph = setup.training_set(rows), Graph()
        grid = {key: (value,) for key, value in winner.params.items()}
        member = ExactSVM(SVMSettings(max_rows=most).model_copy(update=grid))
        with quietly():
            tuned, state = IN_THIS_THREAD.compute(graph, member.train(graph, data, data))
        memberships[:, classes], kept, right = tuned.memberships, state.kept_rows, tuned.cv_accuracy
        biases[inner], sigmoids[inner] = state.arrays["biases"], state.arrays["sigmoids"]
        coefficients = np.zeros((len(kept), n_classes))
        against = present & (np.arange(n_classes) != rows.labels[kept, None])
        coefficients[against] = state.arrays["coefficients"].ravel()
        warnings += state.warnings
    if len(rows.groups) > 1 and not np.ptp(rows.groups):
        # Its folds had to part the group, so they say nothing of other groups.
        memberships[:], right = 1 / n_classes, 1 / n_classes
        warnings += (
            "A cluster of the SVM holds a single group, so its memberships may be too sure. Raise svm.max_rows.",
        )
    labels, is_sampled = rows.labels[kept], np.isin(rows.numbers, sample)
    by_row = {
        "rows": rows.numbers[kept],
        "labels": labels,
        "cluster": np.full(len(kept), cluster, np.int32),
        "coefficients": coefficients[np.arange(n_classes) != labels[:, None]].reshape(-1, n_classes - 1),
    }
    return _Machine(
        by_row,
        {"biases": biases, "sigmoids": sigmoids, "present": present},
        right * setup.class_weights[rows.labels].sum(),
        np.searchsorted(sample, rows.numbers[is_sampled]),
        memberships[is_sampled],
        warnings,
    )


def _tuned(machines: list[_Machine], winner: Tuned, mass: float) -> Tuned:
    order = np.argsort(np.concatenate([machine.sampled for machine in machines]))
    memberships = np.vstack([machine.memberships for machine in machines])[order]
    grid = [entry | {"params": entry["params"] | {"clusters": len(machines)}} for entry in winner.grid]
    score = sum(machine.right for machine in machines) / mass
    return replace(winner, cv_accuracy=score, memberships=memberships, grid=grid)


def _state(machines: list[_Machine], winner: Tuned, tree: Clusters, recipe: tuple[Path, np.dtype]) -> State:
    order = np.argsort(np.concatenate([machine.by_row["rows"] for machine in machines]))
    arrays = {
        name: np.concatenate([each.by_row[name] for each in machines])[order] for name in machines[0].by_row
    }
    arrays |= {name: np.stack([each.by_pair[name] for each in machines]) for name in machines[0].by_pair}
    arrays |= tree._asdict() | {"product_bytes": np.array([np.dtype(recipe[1]).itemsize])}
    warnings = tuple(dict.fromkeys(text for machine in machines for text in machine.warnings))
    kept = arrays.pop("rows")
    return State(winner.params | {"clusters": len(machines)}, arrays, kept, warnings)


def _clusters_of(block: np.ndarray, arrays: Arrays) -> np.ndarray:
    return Clusters(arrays["directions"], arrays["cuts"]).of(block)


def _by_value(values: np.ndarray) -> dict[int, np.ndarray]:
    order = np.argsort(values, kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=False))


def _sums(
    block: np.ndarray,
    clusters: np.ndarray,
    first_row: int,
    support: np.ndarray,
    rows: range,
    params: Params,
    arrays: Arrays,
) -> np.ndarray:
    """Σ β·K over these support vectors, for the queries of their clusters."""
    sums = np.zeros((len(block), arrays["biases"].shape[1]))
    dtype = np.dtype(f"f{arrays['product_bytes'][0]}")
    labels, coefficients = arrays["labels"][as_index(rows)], arrays["coefficients"][as_index(rows)]
    queries_of = _by_value(clusters)
    for cluster, own in _by_value(arrays["cluster"][as_index(rows)]).items():
        if (queries := queries_of.get(cluster)) is None:
            continue
        # A query's line in its tile follows from its row number, so that the block cannot change its rounding.
        places = np.empty(len(queries), np.int64)
        for line, sharing in _by_value((first_row + queries) % _TILE_ROWS).items():
            places[sharing] = line + _TILE_ROWS * np.arange(len(sharing))
        tiles = np.zeros((places.max() + 1, block.shape[1]), block.dtype)
        tiles[places] = block[queries]
        machine = Support.of(support[own], labels[own], dtype), Kernel.of(params), coefficients[own]
        sums[queries] = decision_sums(tiles, *machine, height=_TILE_ROWS)[places]
    return sums


def _verdict(sums: np.ndarray, clusters: np.ndarray, arrays: Arrays) -> Verdict:
    n_classes, values = arrays["coefficients"].shape[1] + 1, sums + arrays["biases"][clusters]
    logits = values * arrays["sigmoids"][clusters, :, 0] + arrays["sigmoids"][clusters, :, 1]
    found = couple(logits, np.array([[1.0, 0]]), n_classes) * arrays["present"][clusters]
    return Verdict(found / found.sum(axis=1, keepdims=True), winners(n_classes, values))
