"""The exact SVM's graphs: class pairs × kernels × folds to tune, class pairs to fit, matrix products to predict."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distclass.compute.graph import Graph, Node, each, inline
from distclass.compute.matrix import as_index, spans
from distclass.compute.plan import Budget, Cost
from distclass.kernels.svm.decide import Support, class_pairs, decision_sums, vote
from distclass.kernels.svm.functions import Kernel, product_dtype
from distclass.kernels.svm.probability import couple
from distclass.members.protocol import (
    Arrays,
    Fitted,
    Layout,
    Member,
    Params,
    State,
    TrainingSet,
    Tuned,
    Verdict,
)
from distclass.members.svm import sizing
from distclass.members.svm.grid import Path, SVMSettings, describe, overflow_error, paths
from distclass.members.svm.tasks import (
    CONVERGED,
    UNSOLVED,
    Geometry,
    Machines,
    PairFit,
    calibrate,
    choose,
    held_out_answers,
    held_out_decisions,
    joined,
    solve_pair,
)
from distclass.store.schema import Schema

# Pairs differ widely in cost, so a few large batches would leave threads idle at the end.
_ROUNDS_OF_PAIRS = 8

# OpenBLAS rounds so many rows as it does at the top of a whole tile.
_HEAD_ROWS, _COSTLY_CELLS = 12, 2**17


class ExactSVM(Member):
    name = "svm"
    Settings = SVMSettings
    takes = "dense"
    gives_posteriors = True
    most_thrift, worth = 2, 3

    def tune(self, graph: Graph, data: TrainingSet) -> Node:
        grid = self._grid(data)
        sizing.require_room_to_search(data, grid)
        dtype = product_dtype(data.dense.dtype, data.dense.width, data.spread, [path.kernel for path in grid])
        dense, layout = data.dense.whole(graph), data.layout(graph, "svm")
        fits = each(_grid_fits(graph, data, grid, dtype))
        blocks = []
        for fold in range(data.n_folds):
            machines = graph.add("svm-gather", Machines.gather, fits, layout, grid, fold)
            rows = np.flatnonzero(data.folds == fold)
            blocks += [(dense, rows[as_index(part)], machines, layout) for part in spans(len(rows), 2048)]
        answers = [graph.add("svm-held-out", held_out_answers, *block, grid, dtype) for block in blocks]
        winner = graph.add("svm-choose", choose, each(answers), layout, grid)
        decisions = [graph.add("svm-decide", held_out_decisions, *block, winner, dtype) for block in blocks]
        return graph.add("svm-calibrate", calibrate, each(decisions), layout, winner)

    def fit(self, graph: Graph, data: TrainingSet, tuned: Node) -> Node:
        data = data.at_most(self.settings.max_rows, "svm.max_rows")
        dense, layout, cache = data.dense, data.layout(graph, "svm"), sizing.cache_bytes(data)
        sizing.require_room_to_fit(data)
        recipe = graph.add("svm-recipe", recipe_of, tuned, dense.dtype, dense.width, data.spread)
        calls = [
            inline(_fit_pair, rows, layout, pair, recipe, cache)
            for pair, rows in _pair_rows(graph, data).items()
        ]
        fits = _batched(graph, "svm-fit", calls, data.budget, sizing.fit_seconds(data))
        return graph.add("svm-assemble", _assemble, each(fits), layout, recipe, tuned, data.origin)

    def training_cost(self, data: TrainingSet, sample: TrainingSet) -> Cost:
        grid = self._grid(sample)
        seconds = sizing.grid_seconds(sample, grid) + sizing.fit_seconds(data)
        memory = max(sizing.grid_bytes(sample, grid), sizing.fit_bytes(data))
        return Cost(seconds, memory, overrun=sizing.overrun_seconds(data))

    def likely_seconds_per_row(self, data: TrainingSet) -> float:
        support = min(data.dense.rows, self.settings.max_rows) / 2
        return sizing.scoring_seconds(support, data.dense.width, data.n_classes**2 / 2)

    @classmethod
    def predict(cls, graph: Graph, fitted: Fitted, block: Node, budget: Budget, first_row: int = 0) -> Node:
        return graph.add(
            "svm-couple", _verdict, decisions(graph, fitted, block, first_row), fitted.arrays_node(graph)
        )

    @classmethod
    def seconds_per_row(cls, fitted: Fitted) -> float:
        support = fitted.reference.rows / fitted.params.get("clusters", 1)
        return sizing.scoring_seconds(support, fitted.reference.width, fitted.arrays["biases"].shape[-1])

    @classmethod
    def bytes_per_row(cls, fitted: Fitted) -> int:
        return 32 * int(fitted.arrays["biases"].shape[-1])

    @classmethod
    def scoring_memory(cls, fitted: Fitted, budget: Budget) -> int:
        return sizing.scoring_bytes(fitted.reference) + super().scoring_memory(fitted, budget)

    @classmethod
    def explain(cls, fitted: Fitted, schema: Schema, classes: Sequence[Any]) -> list[str]:
        counts = np.bincount(fitted.arrays["labels"], minlength=len(classes))
        return [f"{name}: {count:,} support vectors" for name, count in zip(classes, counts, strict=True)]

    def _grid(self, data: TrainingSet) -> list[Path]:
        return paths(self.settings, data.spread, len(data.labels), self.thrift)


def decisions(graph: Graph, fitted: Fitted, block: Node, first_row: int = 0) -> Node:
    """A block's decision values, rows × pairs; positive speaks for a pair's first class."""
    arrays = fitted.arrays_node(graph)
    parts = [
        graph.add(
            "svm-score",
            _block_decisions,
            block,
            first_row,
            inline(_support, fitted.reference.take(graph, rows), rows, arrays),
            rows,
            fitted.params,
            arrays,
        )
        for rows in spans(fitted.reference.rows, sizing.support_block_rows(fitted.reference))
    ]
    return graph.reduce("svm-sum", sum, parts)


def _pair_rows(graph: Graph, data: TrainingSet) -> dict[tuple[int, int], Node]:
    """Each pair's rows: cut from one shared copy where that fits, else read pair by pair."""
    pairs = class_pairs(data.n_classes)
    if len(pairs) == 1:
        return {pairs[0]: data.dense.whole(graph)}
    if sizing.is_shared_whole(data):
        return {
            pair: inline(_rows_of_pair, data.dense.whole(graph), data.layout(graph, "svm"), pair)
            for pair in pairs
        }
    return {pair: data.dense.take(graph, np.flatnonzero(np.isin(data.labels, pair))) for pair in pairs}


def _grid_fits(graph: Graph, data: TrainingSet, grid: list[Path], dtype: np.dtype) -> list[Node]:
    """Tasks that together solve every pair, path and fold. A path is never split."""
    layout, pairs, folds = data.layout(graph, "svm"), _pair_rows(graph, data), list(range(data.n_folds))
    whole_up_to, cache = sizing.whole_gram_rows(data), sizing.cache_bytes(data)
    seconds = sizing.grid_seconds(data, grid)
    tasks = data.budget.task_count(seconds)
    if len(pairs) >= tasks:
        calls = [
            inline(
                solve_pair,
                inline(Geometry.of, rows, layout, pair, dtype, whole_up_to),
                layout,
                pair,
                grid,
                folds,
                cache,
            )
            for pair, rows in pairs.items()
        ]
        return _batched(graph, "svm-grid", calls, data.budget, seconds)
    # Too few pairs to keep the workers busy: share each pair's distances among tasks for its paths and folds.
    fold_sets = (
        [folds] if grid[0].is_default or len(pairs) * len(grid) >= tasks else [[fold] for fold in folds]
    )
    fits: list[Node] = []
    for pair, rows in pairs.items():
        geometry = graph.add("svm-distances", Geometry.of, rows, layout, pair, dtype, whole_up_to)
        fits += [
            graph.add("svm-grid", solve_pair, geometry, layout, pair, [path], some, cache)
            for path in grid
            for some in fold_sets
        ]
    return fits


def _batched(graph: Graph, name: str, calls: Sequence[Node], budget: Budget, seconds: float) -> list[Node]:
    tasks = budget.task_count(seconds, _ROUNDS_OF_PAIRS)
    return [graph.add(name, joined, each(calls[start::tasks])) for start in range(min(tasks, len(calls)))]


def _rows_of_pair(dense: np.ndarray, layout: Layout, pair: tuple[int, int]) -> np.ndarray:
    return dense[layout.pair_rows(pair)]


def recipe_of(tuned: Tuned, dtype: np.dtype, width: int, spread: float) -> tuple[Path, np.dtype]:
    path = Path.of(tuned.params)
    return path, product_dtype(dtype, width, spread, [path.kernel])


def _fit_pair(
    rows: np.ndarray, layout: Layout, pair: tuple[int, int], recipe: tuple[Path, np.dtype], cache: int
) -> list[PairFit]:
    path, dtype = recipe
    return solve_pair(
        Geometry.of(rows, layout, pair, dtype, sizing.WHOLE_GRAM_FOR_ONE_FIT),
        layout,
        pair,
        [path],
        [-1],
        cache,
    )


def _assemble(
    fits: list[list[PairFit]],
    layout: Layout,
    recipe: tuple[Path, np.dtype],
    tuned: Tuned,
    origin: np.ndarray | None,
) -> State:
    path, dtype = recipe
    machines = Machines.gather(fits, layout, [path], -1)
    status = machines.status[0][0]
    if status == UNSOLVED:
        raise overflow_error(tuned.params)
    arrays = {
        "labels": layout.labels[machines.rows],
        "coefficients": machines.coefficients[0][:, :, 0],
        "biases": machines.biases[0][:, 0],
        "product_bytes": np.array([np.dtype(dtype).itemsize]),
        **tuned.learnt,
    }
    warning = f"The final SVM ({describe(tuned.params)}) is unconverged at the iteration limit."
    kept = machines.rows if origin is None else origin[machines.rows]
    return State(tuned.params, arrays, kept, () if status == CONVERGED else (warning,))


def _support(vectors: np.ndarray, rows: range, arrays: Arrays) -> Support:
    return Support.of(vectors, arrays["labels"][as_index(rows)], np.dtype(f"f{arrays['product_bytes'][0]}"))


def _block_decisions(
    block: np.ndarray, first_row: int, support: Support, rows: range, params: Params, arrays: Arrays
) -> np.ndarray:
    """Where a whole tile is costly, the data's first rows have a short one, so that few rows take little time."""
    machine = support, Kernel.of(params), arrays["coefficients"][as_index(rows)]
    head = max(0, _HEAD_ROWS - first_row) if support.points.values.size >= _COSTLY_CELLS else 0
    parts = [decision_sums(block[:head], *machine, first_row, _HEAD_ROWS)] if head else []
    if len(block) > head or not head:
        parts.append(decision_sums(block[head:], *machine, first_row + head))
    sums = np.vstack(parts)
    return sums + arrays["biases"] if rows.start == 0 else sums


def winners(n_classes: int, values: np.ndarray) -> np.ndarray:
    """Give each row's class by the vote of the pairs, from their decision values."""
    return vote(values[:, :, None].copy(), n_classes)[:, 0]


def _verdict(values: np.ndarray, arrays: Arrays) -> Verdict:
    n_classes = arrays["coefficients"].shape[1] + 1
    return Verdict(couple(values, arrays["sigmoids"], n_classes), winners(n_classes, values))
