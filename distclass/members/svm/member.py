"""The SVM's graphs: class pairs × kernels × folds to tune, class pairs to fit, matrix products to predict."""

from collections.abc import Sequence
from math import isqrt
from typing import Any

import numpy as np

from distclass.errors import InputError
from distclass.folds import stratified_sample
from distclass.graph import Graph, Node, each, inline
from distclass.kernels.svm.decide import class_pairs, decision_sums, vote
from distclass.kernels.svm.functions import Kernel, product_dtype
from distclass.kernels.svm.probability import couple
from distclass.matrix import Matrix, as_index, spans
from distclass.members.protocol import Arrays, Fitted, Member, Params, State, TrainingSet, Tuned, Verdict
from distclass.members.svm import search
from distclass.members.svm.grid import Path, SVMSettings, describe, overflow_error, paths
from distclass.members.svm.pairs import (
    CONVERGED,
    UNSOLVED,
    Geometry,
    Layout,
    Machines,
    PairFit,
    joined,
    solve_pair,
)
from distclass.messages import note
from distclass.plan import MB, TASK_MEMORY, Budget
from distclass.storage.schema import Schema

MAX_CLASSES = 200
_GRAM_BYTES_PER_CELL = 10  # distances, kernel values and the solver's compact copy
_WHOLE_GRAM_FOR_ONE_FIT = 2000  # rows; past this, a single fit is faster from just the rows that it needs
_SUPPORT_BLOCK_BYTES = 32 * MB
_SECONDS_PER_CELL = 2e-9  # of a pair's Gram matrix, for one solve


class SVM(Member):
    name = "svm"
    Settings = SVMSettings
    view = "dense"
    gives_posteriors = True

    def tune(self, graph: Graph, data: TrainingSet) -> Node:
        grid = paths(self.settings, data.spread)
        _refuse_what_cannot_fit(data, sum(len(path.costs) for path in grid))
        dtype = product_dtype(data.dense.dtype, data.dense.width, data.spread, [path.kernel for path in grid])
        dense, layout = _whole(graph, data.dense), _layout(graph, data)
        fits = each(_grid_fits(graph, data, grid, dtype))
        blocks = []
        for fold in range(data.n_folds):
            machines = graph.add("svm-gather", Machines.gather, fits, layout, grid, fold)
            rows = np.flatnonzero(data.folds == fold)
            blocks += [(dense, rows[as_index(part)], machines, layout) for part in spans(len(rows), 2048)]
        answers = [
            graph.add("svm-held-out", search.held_out_answers, *block, grid, dtype) for block in blocks
        ]
        winner = graph.add("svm-choose", search.choose, each(answers), layout, grid)
        decisions = [
            graph.add("svm-decide", search.held_out_decisions, *block, winner, dtype) for block in blocks
        ]
        return graph.add("svm-calibrate", search.calibrate, each(decisions), layout, winner)

    def fit(self, graph: Graph, data: TrainingSet, tuned: Node) -> Node:
        rows = stratified_sample(data.labels, data.groups, self.settings.max_rows, data.seed)
        dense, labels, layout = data.dense.select(rows), data.labels[rows], _layout(graph, data, rows)
        if dense.rows < data.dense.rows:
            note(
                f"The SVM is fitted on a sample of {dense.rows:,} of the {data.dense.rows:,} rows (svm.max_rows)."
            )
        sizes = np.bincount(labels)
        data.budget.require(
            4 * int(np.sort(sizes)[-2:].sum()) * dense.row_bytes, "The SVM's largest pair of classes"
        )
        by_class = _class_rows(graph, dense, labels, layout, data.budget)
        recipe = graph.add("svm-recipe", _recipe, tuned, dense.dtype, dense.width, data.spread)
        calls = [
            inline(_fit_pair, by_class[a], by_class[b], layout, (a, b), recipe, data.budget.task_memory // 2)
            for a, b in class_pairs(data.n_classes)
        ]
        seconds = _pair_cells(sizes) * (2 * _SECONDS_PER_CELL + 1e-11 * dense.width)
        fits = _batched(graph, "svm-fit", calls, data.budget.task_count(seconds))
        return graph.add("svm-assemble", _assemble, each(fits), layout, recipe, tuned, rows)

    @classmethod
    def predict(cls, graph: Graph, fitted: Fitted, block: Node, budget: Budget) -> Node:
        return graph.add("svm-couple", _verdict, decisions(graph, fitted, block), fitted.arrays_node(graph))

    @classmethod
    def seconds_per_row(cls, fitted: Fitted) -> float:
        assert fitted.kept is not None
        return (
            fitted.kept.rows * (3e-11 * fitted.kept.width + 3e-9) + 8e-8 * len(fitted.arrays["biases"]) + 5e-7
        )

    @classmethod
    def bytes_per_row(cls, fitted: Fitted) -> int:
        return 32 * len(fitted.arrays["biases"])

    @classmethod
    def explain(cls, fitted: Fitted, schema: Schema, classes: Sequence[Any]) -> list[str]:
        counts = np.bincount(fitted.arrays["labels"], minlength=len(classes))
        return [f"{name}: {count:,} support vectors" for name, count in zip(classes, counts, strict=True)]


def decisions(graph: Graph, fitted: Fitted, block: Node) -> Node:
    """A block's decision values, rows × pairs; positive speaks for a pair's first class."""
    assert fitted.kept is not None
    arrays = fitted.arrays_node(graph)
    parts = [
        graph.add(
            "svm-score", _block_decisions, block, fitted.kept.take(graph, rows), rows, fitted.params, arrays
        )
        for rows in spans(fitted.kept.rows, _SUPPORT_BLOCK_BYTES // fitted.kept.row_bytes)
    ]
    return graph.reduce("svm-sum", sum, parts)


def _refuse_what_cannot_fit(data: TrainingSet, n_settings: int) -> None:
    if data.n_classes > MAX_CLASSES:
        raise InputError(
            f"The SVM takes at most {MAX_CLASSES} classes, and there are {data.n_classes:,}. Leave it out of --members."
        )
    rows, others = data.dense.rows, data.n_classes - 1
    needed = rows * max(3 * data.dense.row_bytes, 8 * others * n_settings, 8 * others * data.n_classes)
    if needed > 4 * TASK_MEMORY:
        raise InputError(
            f"Searching {n_settings:,} SVM settings on {rows:,} rows needs {needed / MB:,.0f} MB a task. "
            "Give fewer values, or a lower tune_rows."
        )
    data.budget.require(needed, f"Searching the SVM's grid on {rows:,} rows (tune_rows)")


def _whole(graph: Graph, matrix: Matrix) -> Node:
    return matrix.take(graph, range(matrix.rows))


def _layout(graph: Graph, data: TrainingSet, rows: np.ndarray | slice = slice(None)) -> Node:
    return graph.constant("svm-layout", Layout(data.labels[rows], data.folds[rows], data.class_weights))


def _class_rows(graph: Graph, dense: Matrix, labels: np.ndarray, layout: Node, budget: Budget) -> list[Node]:
    """Each class's rows: cut from one shared copy where that fits, else read class by class."""
    classes = range(int(labels.max()) + 1)
    if dense.rows * dense.row_bytes <= budget.task_memory // 2:
        return [inline(_rows_of_class, _whole(graph, dense), layout, label) for label in classes]
    return [dense.take(graph, np.flatnonzero(labels == label)) for label in classes]


def _grid_fits(graph: Graph, data: TrainingSet, grid: list[Path], dtype: np.dtype) -> list[Node]:
    """Tasks that together solve every pair, path and fold. A path is never split."""
    layout, pairs, folds = _layout(graph, data), class_pairs(data.n_classes), list(range(data.n_folds))
    by_class = _class_rows(graph, data.dense, data.labels, layout, data.budget)
    whole_up_to, cache = isqrt(data.budget.task_memory // _GRAM_BYTES_PER_CELL), data.budget.task_memory // 2
    solves = data.n_folds * sum(len(path.costs) for path in grid)
    seconds = solves * (_SECONDS_PER_CELL * _pair_cells(np.bincount(data.labels)) + 1e-4 * len(pairs))
    tasks = data.budget.task_count(seconds)
    if len(pairs) >= tasks:
        geometries = [inline(Geometry.of, by_class[a], by_class[b], dtype, whole_up_to) for a, b in pairs]
        calls = [
            inline(solve_pair, g, layout, pair, grid, folds, cache)
            for g, pair in zip(geometries, pairs, strict=True)
        ]
        return _batched(graph, "svm-grid", calls, tasks)
    # Too few pairs to keep the workers busy: share each pair's distances among tasks for its paths and folds.
    fold_sets = [folds] if len(pairs) * len(grid) >= tasks else [[fold] for fold in folds]
    fits: list[Node] = []
    for a, b in pairs:
        geometry = graph.add("svm-distances", Geometry.of, by_class[a], by_class[b], dtype, whole_up_to)
        fits += [
            graph.add("svm-grid", solve_pair, geometry, layout, (a, b), [path], some, cache)
            for path in grid
            for some in fold_sets
        ]
    return fits


def _batched(graph: Graph, name: str, calls: Sequence[Node], tasks: int) -> list[Node]:
    return [graph.add(name, joined, each(calls[start::tasks])) for start in range(min(tasks, len(calls)))]


def _pair_cells(sizes: np.ndarray) -> float:
    """The cells of all pairs' Gram matrices."""
    return float((len(sizes) - 2) * (sizes.astype(float) ** 2).sum() + float(sizes.sum()) ** 2)


def _rows_of_class(dense: np.ndarray, layout: Layout, label: int) -> np.ndarray:
    return dense[layout.rows_of[label]]


def _recipe(tuned: Tuned, dtype: np.dtype, width: int, spread: float) -> tuple[Path, np.dtype]:
    path = Path.of(tuned.params)
    return path, product_dtype(dtype, width, spread, [path.kernel])


def _fit_pair(
    first: np.ndarray,
    second: np.ndarray,
    layout: Layout,
    pair: tuple[int, int],
    recipe: tuple[Path, np.dtype],
    cache: int,
) -> list[PairFit]:
    path, dtype = recipe
    return solve_pair(
        Geometry.of(first, second, dtype, _WHOLE_GRAM_FOR_ONE_FIT), layout, pair, [path], [-1], cache
    )


def _assemble(
    fits: list[list[PairFit]], layout: Layout, recipe: tuple[Path, np.dtype], tuned: Tuned, rows: np.ndarray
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
    return State(tuned.params, arrays, rows[machines.rows], () if status == CONVERGED else (warning,))


def _block_decisions(
    block: np.ndarray, support: np.ndarray, rows: range, params: Params, arrays: Arrays
) -> np.ndarray:
    own, dtype = as_index(rows), np.dtype(f"f{arrays['product_bytes'][0]}")
    sums = decision_sums(
        block, support, arrays["labels"][own], Kernel.of(params), arrays["coefficients"][own], dtype
    )
    return sums + arrays["biases"] if rows.start == 0 else sums


def _verdict(values: np.ndarray, arrays: Arrays) -> Verdict:
    n_classes = arrays["coefficients"].shape[1] + 1
    return Verdict(
        couple(values, arrays["sigmoids"], n_classes), vote(values[:, :, None].copy(), n_classes)[:, 0]
    )
