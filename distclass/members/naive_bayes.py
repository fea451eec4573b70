"""Naive Bayes: one pass of block statistics serves every fold and the final fit."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from distclass.compute.graph import Graph, Node, each
from distclass.compute.matrix import as_index
from distclass.compute.plan import Cost, logical_blocks
from distclass.kernels.moments import Moments, merge_moments
from distclass.kernels.naive_bayes import estimate, posteriors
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
)
from distclass.options.settings import Grid, Positive, Section, refuse_oversized_grid
from distclass.store.schema import Schema


class NaiveBayesSettings(Section):
    smoothing: Grid[Positive] = (1e-9,)
    """The share of a feature's variance that is added within each class."""
    alpha: Grid[Positive] = (1.0,)
    """What is added to each category's count."""


class NaiveBayes(Member):
    name = "nb"
    Settings = NaiveBayesSettings
    takes = "table"
    gives_posteriors = True

    def tune(self, graph: Graph, data: TrainingSet) -> Node:
        refuse_oversized_grid(self.name, len(self.settings.smoothing) * len(self.settings.alpha))
        grid = [
            {"smoothing": s, "alpha": a} for s, a in product(self.settings.smoothing, self.settings.alpha)
        ]
        tables = graph.add(
            "nb-folds", _fold_tables, _statistics(graph, data), _class_mass(data), data.levels, grid
        )
        held_out = [
            graph.add(
                "nb-held-out", _held_out, data.table.take(graph, rows), data.folds[as_index(rows)], tables
            )
            for rows in _held_out_blocks(data, len(grid))
        ]
        return graph.add("nb-choose", _choose, each(held_out), grid, data.labels, data.class_weights)

    def fit(self, graph: Graph, data: TrainingSet, tuned: Node) -> Node:
        return graph.add("nb-fit", _fit, _statistics(graph, data), _class_mass(data), data.levels, tuned)

    def training_cost(self, data: TrainingSet, sample: TrainingSet) -> Cost:
        table_cells = sample.n_classes * (sample.table.width + int(sample.levels.sum()))
        settings = len(self.settings.smoothing) * len(self.settings.alpha)
        tables = 32 * table_cells * sample.n_folds * (12 + settings)  # a merge holds eight parts and its sums
        answers = 32 * sample.table.rows * sample.n_classes * settings
        seconds = data.table.width * (
            3e-9 * data.table.rows + 1e-9 * sample.table.rows * sample.n_classes * settings
        )
        return Cost(seconds, 6 * data.block_bytes + tables + answers)

    @staticmethod
    def verdict(arrays: Arrays, block: np.ndarray) -> Verdict:
        return Verdict.of(posteriors(block, arrays))

    @classmethod
    def seconds_per_row(cls, fitted: Fitted) -> float:
        return 2e-7 + 4e-10 * fitted.arrays["mean"].size

    @classmethod
    def explain(cls, fitted: Fitted, schema: Schema, classes: Sequence[Any]) -> list[str]:
        """The numeric features whose class means lie furthest apart, in standard deviations."""
        mean, inverse = fitted.arrays["mean"], fitted.arrays["inverse_deviation"]
        separation = np.ptp(mean, axis=0) * inverse.min(axis=0)
        return [
            f"{schema.names[column]}: "
            + ", ".join(
                f"{c} {m:.4g} ± {1 / i:.3g}"
                for c, m, i in zip(classes, mean[:, column], inverse[:, column], strict=True)
            )
            for column in np.argsort(-separation, kind="stable")[:10]
            if separation[column] > 0
        ]


def _statistics(graph: Graph, data: TrainingSet) -> Node:
    """Moments of each (fold, class)."""

    def build() -> Node:
        cells, levels = data.folds * data.n_classes + data.labels, graph.constant("levels", data.levels)
        n_cells = data.n_folds * data.n_classes
        cells = cells.astype(np.min_scalar_type(n_cells))
        parts = [
            graph.add(
                "nb-moments", Moments.of, data.table.take(graph, rows), levels, cells[as_index(rows)], n_cells
            )
            for rows in data.blocks
        ]
        return graph.reduce("nb-merge", merge_moments, parts)

    return graph.once((data, "nb"), build)


def _held_out_blocks(data: TrainingSet, settings: int) -> list[range]:
    """With many classes the answers outweigh the rows, and take longer. No row's answer depends on its block."""
    by_answers = logical_blocks(data.table.rows, 2 * data.n_classes * settings)
    return max(data.blocks, by_answers, key=len)


def _class_mass(data: TrainingSet) -> np.ndarray:
    """The weighted number of rows, as folds × classes."""
    return data.class_rows * data.class_weights


def _estimate(
    moments: Moments, mass: np.ndarray, folds: list[int], levels: np.ndarray, params: Params
) -> Arrays:
    n_classes = mass.shape[1]
    by_class = merge_moments([moments[fold * n_classes : (fold + 1) * n_classes] for fold in folds])
    return estimate(by_class, mass[folds].sum(axis=0), levels, params["smoothing"], params["alpha"])


def _fold_tables(
    moments: Moments, mass: np.ndarray, levels: np.ndarray, grid: list[Params]
) -> list[list[Arrays]]:
    trained_on = [[other for other in range(len(mass)) if other != fold] for fold in range(len(mass))]
    return [[_estimate(moments, mass, folds, levels, params) for folds in trained_on] for params in grid]


def _held_out(block: np.ndarray, folds: np.ndarray, tables: list[list[Arrays]]) -> np.ndarray:
    memberships = np.empty((len(tables), len(block), len(tables[0][0]["prior"])))
    for fold in np.unique(folds):
        rows = block[folds == fold]
        memberships[:, folds == fold] = [posteriors(rows, by_fold[fold]) for by_fold in tables]
    return memberships


def _choose(
    blocks: list[np.ndarray], grid: list[Params], labels: np.ndarray, class_weights: np.ndarray
) -> Tuned:
    memberships = np.concatenate(blocks, axis=1)
    best, tuned = most_accurate(grid, memberships.argmax(axis=2), labels, class_weights)
    return replace(tuned, memberships=memberships[best])


def _fit(moments: Moments, mass: np.ndarray, levels: np.ndarray, tuned: Tuned) -> State:
    return State(tuned.params, _estimate(moments, mass, list(range(len(mass))), levels, tuned.params))
