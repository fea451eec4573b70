"""The regression's graphs: a task a penalty to tune, and one task or rounds over the blocks to fit."""

import operator
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from distclass.compute.graph import Graph, Node, each, inline
from distclass.compute.matrix import as_index
from distclass.compute.plan import MB, Cost
from distclass.kernels.logistic.descent import HISTORY, Descent
from distclass.kernels.logistic.loss import PIECE_CELLS, Loss, Scaling, probabilities
from distclass.kernels.logistic.problem import FACTORS, Problem
from distclass.kernels.moments import merge_moments
from distclass.members.descent import stepped, summed
from distclass.members.folds import stratified_sample
from distclass.members.logistic.search import (
    BATCH_CELLS,
    MOST_SETTINGS,
    ROW_SPACE_ROWS,
    scaling_of,
    search,
)
from distclass.members.protocol import (
    Arrays,
    Fitted,
    Member,
    Params,
    State,
    TrainingSet,
    Verdict,
    least_loss,
    moments_of,
)
from distclass.options.settings import Grid, Section, refuse_oversized_grid
from distclass.store.schema import Schema

_PENALTIES = ("ridge", "lasso")  # of two equal losses, the first wins
_WHOLE_BYTES = 72 * MB  # of the rows and their logits, up to which one task fits them
_SAMPLE_ROWS = 20_000
_ROUNDS = 24  # a graph cannot loop. Those that are not needed pass the result on
_PHASES = 12
_TOLERANCES = {4: 1e-7, 8: 1e-12}  # by the bytes of a value
_START_TOLERANCE = 1e-4
_UNCONVERGED = 0.01
_SHOWN = 20


class LogisticSettings(Section):
    penalty: Grid[Literal["ridge", "lasso"]] = ("ridge", "lasso")
    """The penalty."""
    C: Grid[Annotated[float, Field(ge=1e-100, le=1e100)]] | None = None
    """The penalty's inverse strength, as in scikit-learn."""


class Logistic(Member):
    name = "logistic"
    Settings = LogisticSettings
    takes = "dense"
    gives_posteriors = True
    most_thrift, worth = 1, 2

    def tune(self, graph: Graph, data: TrainingSet) -> Node:
        penalties = [name for name in _PENALTIES if name in self.settings.penalty[: self.tried("penalty")]]
        costs = sorted(set(self.settings.C or ()))
        refuse_oversized_grid(self.name, len(penalties) * len(costs))
        data.budget.require(_search_bytes(data), "The search of logistic", "lower tune_rows")
        dense, truth = data.dense.whole(graph), (data.labels, data.folds, data.class_weights)
        searches = [
            graph.add("logistic-path", search, dense, *truth, name, costs, "ridge" in penalties)
            for name in penalties
        ]
        return graph.add("logistic-choose", least_loss, each(searches))

    def fit(self, graph: Graph, data: TrainingSet, tuned: Node) -> Node:
        params, sample = graph.add("logistic-winner", getattr, tuned, "params"), _sample(data)
        dense, truth = sample.dense.whole(graph), (sample.labels, data.class_weights)
        if sample is data:
            return graph.add("logistic-fit", _fit_whole, dense, *truth, params)
        parts = [data.dense.take(graph, rows) for rows in data.blocks]
        moments = [graph.add("logistic-moments", moments_of, part) for part in parts]
        scaling = graph.add(
            "logistic-scaling", scaling_of, graph.reduce("logistic-merge", merge_moments, moments)
        )
        blocks = [
            graph.add(
                "logistic-block", _block, part, data.labels[as_index(rows)], data.class_weights, scaling
            )
            for part, rows in zip(parts, data.blocks, strict=True)
        ]
        mass = float(np.bincount(data.labels) @ data.class_weights)
        descent: Node = graph.add("logistic-start", _start, dense, *truth, params, scaling, mass)
        for _ in range(_ROUNDS):
            trial = graph.add("logistic-trial", _trial, descent)
            losses = [graph.add("logistic-loss", _loss, trial, block) for block in blocks]
            descent = graph.add(
                "logistic-step", stepped, descent, graph.reduce("logistic-sum", summed, losses)
            )
        reached = inline(operator.attrgetter("point", "shortfall"), descent)
        return graph.add("logistic-fit", _state, reached, scaling, params)

    def training_cost(self, data: TrainingSet, sample: TrainingSet) -> Cost:
        penalties, start = set(self.settings.penalty[: self.tried("penalty")]), _sample(data)
        settings = len(penalties) * len(self.settings.C or range(MOST_SETTINGS // 2))
        a_row = 1e-9 * data.dense.width + data.n_classes * (3e-11 * data.dense.width + 1e-8)
        searching = 8 * settings * sample.n_folds * sample.dense.rows
        passes = searching + 100 * start.dense.rows + _ROUNDS * data.dense.rows
        fitting = max(
            _solver_bytes(start, 1, data.dense.dtype.itemsize),
            3 * max(map(len, data.blocks)) * data.dense.row_bytes,
        )
        overrun = (
            a_row * passes * (3 if "lasso" in penalties else 1)
        )  # on correlated columns it converges slowly
        return Cost(a_row * passes, max(_search_bytes(sample), fitting), overrun=overrun)

    @staticmethod
    def verdict(arrays: Arrays, block: np.ndarray) -> Verdict:
        # One product a row: BLAS would round a row by its place in the block.
        logits = np.matvec(arrays["coefficients"], block.astype(np.float64, copy=False))
        return Verdict.of(probabilities(logits + arrays["intercepts"]))

    @classmethod
    def seconds_per_row(cls, fitted: Fitted) -> float:
        classes, width = fitted.arrays["coefficients"].shape
        return 2e-7 + 1e-9 * width + classes * (2e-10 * width + 2e-8)

    @classmethod
    def bytes_per_row(cls, fitted: Fitted) -> int:
        return 8 * int(fitted.arrays["coefficients"].shape[1])

    @classmethod
    def explain(cls, fitted: Fitted, schema: Schema, classes: Sequence[Any]) -> list[str]:
        """The coefficients of the scaled columns, strongest first: all that the lasso kept, or the ridge's leaders."""
        coefficients = fitted.arrays["coefficients"]
        names, classes = dense_names(schema, coefficients.shape[1]), classes[-len(coefficients) :]
        effects = np.abs(coefficients).max(axis=0) * fitted.arrays["deviation"]
        shown = np.argsort(-effects, kind="stable")[: np.count_nonzero(effects)]
        if fitted.params["penalty"] == "lasso":
            heading = f"The lasso kept {len(shown):,} of {len(names):,} columns."
        else:
            shown = shown[:_SHOWN]
            heading = f"The ridge's {len(shown):,} strongest of {len(names):,} columns."
        lines = [(names[column], coefficients[:, column]) for column in shown]
        return [heading] + [
            f"{name}: " + ", ".join(f"{c} {v:+.4g}" for c, v in zip(classes, values, strict=True))
            for name, values in [*lines, ("(intercept)", fitted.arrays["intercepts"])]
        ]


def dense_names(schema: Schema, width: int) -> list[str]:
    numeric = [feature.name for feature in schema.features if feature.categories is None]
    indicators = [f"{f.name}={category}" for f in schema.features for category in f.categories or ()]
    if (
        len(numeric) + len(indicators) != width
    ):  # some categories have no column, and the schema does not say which
        indicators = [f"indicator {place}" for place in range(width - len(numeric))]
    return numeric + indicators


def _sample(data: TrainingSet) -> TrainingSet:
    """All rows if one task can fit them, else those that give the rounds their start. The shape alone decides."""
    most = _WHOLE_BYTES // (data.dense.row_bytes + 8 * data.n_classes + 32)
    if data.dense.rows <= most:
        return data
    return data.select(stratified_sample(data.labels, None, min(most, _SAMPLE_ROWS), data.seed))


def _solver_bytes(data: TrainingSet, models: int, itemsize: int) -> int:
    """The rows as given and standardised; a working set or the factors' making; the descent; and a piece."""
    rows, width = data.dense.rows, data.dense.width + 1
    copies = rows * (data.dense.row_bytes + itemsize * width + 48)
    factors = min(FACTORS, rows, width)
    passing = max(rows * width * itemsize // 2, 3 * itemsize * factors * rows) + 32 * factors * width
    one = data.n_classes * width
    together = min(models, max(1, BATCH_CELLS // one))
    vectors = itemsize * one * ((2 * HISTORY + 24) * together + models)
    inverses = 16 * together * min(PIECE_CELLS, one * factors)
    piece = 24 * min(PIECE_CELLS, rows * max(width, models * data.n_classes))
    return copies + passing + vectors + inverses + piece


def _search_bytes(data: TrainingSet) -> int:
    rows = data.dense.rows
    row_space = 40 * rows**2 if rows <= min(ROW_SPACE_ROWS, data.dense.width / 2) else 0
    return _solver_bytes(data, data.n_folds, 4) + row_space + 28 * rows * data.n_classes


def _block(
    dense: np.ndarray, labels: np.ndarray, class_weights: np.ndarray, scaling: Scaling
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return scaling.standardise(dense, dense.dtype), labels, class_weights[labels][None].astype(dense.dtype)


def _problem(
    dense: np.ndarray, labels: np.ndarray, class_weights: np.ndarray, params: Params, scaling: Scaling
) -> tuple[Problem, np.ndarray]:
    rows, _, weights = _block(dense, labels, class_weights, scaling)
    return Problem(rows, scaling, labels, len(class_weights), params["penalty"] == "lasso"), weights


def _fit_whole(dense: np.ndarray, labels: np.ndarray, class_weights: np.ndarray, params: Params) -> State:
    problem, weights = _problem(dense, labels, class_weights, params, scaling_of(moments_of(dense)))
    reached = problem.solve(
        problem.origin(weights), weights, params["C"], _TOLERANCES[dense.itemsize], _PHASES
    )
    return _state(reached, problem.scaling, params)


def _start(
    dense: np.ndarray,
    labels: np.ndarray,
    class_weights: np.ndarray,
    params: Params,
    scaling: Scaling,
    mass: float,
) -> Descent:
    """Begin at the sample's solution, with the sample's curvature scaled up to the `mass` of all rows."""
    problem, weights = _problem(dense, labels, class_weights, params, scaling)
    point, _ = problem.solve(problem.origin(weights), weights, params["C"], _START_TOLERANCE, _PHASES)
    curvature = problem.loss(point, weights).curvature * mass / float(weights.sum())
    every_column = np.ones(point.shape[2], bool)
    return problem.descent(point, params["C"], curvature, _TOLERANCES[dense.itemsize], every_column)


def _trial(descent: Descent) -> np.ndarray | None:
    return None if descent.settled else descent.trial


def _loss(trial: np.ndarray | None, block: tuple[np.ndarray, np.ndarray, np.ndarray]) -> Loss | None:
    return None if trial is None else Loss.at(trial, *block)


def _state(reached: tuple[np.ndarray, float], scaling: Scaling, params: Params) -> State:
    point, shortfall = reached
    coefficients, intercepts = scaling.restore(point[0])
    arrays = {"coefficients": coefficients, "intercepts": intercepts, "deviation": scaling.deviation}
    warning = (
        f"The final logistic regression ({params['penalty']} C={params['C']:g}) is unconverged at the "
        "iteration limit. A lower logistic.C converges sooner."
    )
    return State(params, arrays, warnings=(warning,) if shortfall > _UNCONVERGED else ())
