"""Ridge regression of the grade, whose answer a cumulative logit shares out among the ordered classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distclass.compute.graph import Graph, Node
from distclass.compute.plan import Cost
from distclass.kernels.ordinal import fit_link, log_shares, ridge_path
from distclass.members.logistic.member import dense_names
from distclass.members.protocol import Arrays, Fitted, Member, State, TrainingSet, Tuned, Verdict, accuracy
from distclass.store.schema import Schema

_PENALTIES = 10 ** np.arange(3, -3.1, -0.5)  # in units of the summed variance of the columns
_SHOWN = 20


class Ordinal(Member):
    """It has few numbers to learn, so it learns them from the tuning sample alone."""

    name = "ordinal"
    takes = "dense"
    gives_posteriors = True

    def tune(self, graph: Graph, data: TrainingSet) -> Node:
        data.budget.require(self.training_cost(data, data).memory, "The search of ordinal", "lower tune_rows")
        dense = data.dense.whole(graph)
        truth = data.labels, data.folds, data.class_weights
        return graph.add("ordinal-search", _search, dense, *truth, data.spread or 1.0)

    def fit(self, graph: Graph, data: TrainingSet, tuned: Node) -> Node:
        return graph.add("ordinal-fit", _state, tuned)

    def training_cost(self, data: TrainingSet, sample: TrainingSet) -> Cost:
        rows, width = sample.dense.rows, sample.dense.width
        seconds = rows * (sample.n_folds + 1) * (4e-8 * width + 2e-5 + 1e-7 * sample.n_classes)
        return Cost(
            seconds, rows * (2 * sample.dense.row_bytes + 40 * sample.n_classes + 1500) + 1000 * width
        )

    @staticmethod
    def verdict(arrays: Arrays, block: np.ndarray) -> Verdict:
        grades = np.vecdot(block.astype(np.float64, copy=False), arrays["coefficients"]) + arrays["intercept"]
        return Verdict.of(np.exp(log_shares(arrays["link"], grades)))

    @classmethod
    def seconds_per_row(cls, fitted: Fitted) -> float:
        return 2e-9 * len(fitted.arrays["coefficients"]) + 6e-8 * len(fitted.arrays["link"])

    @classmethod
    def bytes_per_row(cls, fitted: Fitted) -> int:
        return 8 * len(fitted.arrays["coefficients"])

    @classmethod
    def explain(cls, fitted: Fitted, schema: Schema, classes: Sequence[Any]) -> list[str]:
        effects = fitted.arrays["coefficients"] * fitted.arrays["deviation"]
        names, shown = dense_names(schema, len(effects)), np.argsort(-np.abs(effects), kind="stable")[:_SHOWN]
        heading = (
            f"The {len(shown):,} strongest of {len(names):,} columns, in grades for a standard deviation."
        )
        return [heading] + [f"{names[column]}: {effects[column]:+.4g}" for column in shown]


def _search(
    dense: np.ndarray, labels: np.ndarray, folds: np.ndarray, class_weights: np.ndarray, spread: float
) -> Tuned:
    """Choose the penalty by the log loss of the held-out grades, each with the link that suits it."""
    centre, unit = dense.mean(axis=0, dtype=np.float64).astype(dense.dtype), float(np.sqrt(spread))
    rows, weights = dense - centre, class_weights[labels]
    rows /= unit
    grades, scores = labels - np.average(labels, weights=weights), np.empty((len(rows), len(_PENALTIES)))
    for fold in np.unique(folds):
        coefficients, intercepts = ridge_path(rows, grades, weights * (folds != fold), _PENALTIES)
        scores[folds == fold] = (rows @ coefficients.astype(rows.dtype))[folds == fold] + intercepts
    links, grid = [fit_link(own, labels, class_weights) for own in scores.T], list[dict[str, Any]]()
    for penalty, link, own in zip(_PENALTIES, links, scores.T, strict=True):
        grid.append(
            {
                "params": {"alpha": float(f"{penalty:.3g}")},
                "cv_accuracy": accuracy(labels, log_shares(link, own).argmax(axis=1), class_weights),
                "cv_log_loss": float(np.average(-log_shares(link, own, labels), weights=weights)),
            }
        )
    best = int(np.argmin([entry["cv_log_loss"] for entry in grid]))
    coefficients, intercept = ridge_path(rows, grades, weights, _PENALTIES[[best]])
    learnt = {
        "coefficients": coefficients[:, 0] / unit,
        "intercept": intercept - centre @ coefficients / unit,
        "link": links[best],
        "deviation": unit * np.sqrt(np.einsum("rc,rc->c", rows, rows) / len(rows)),
    }
    memberships = np.exp(log_shares(links[best], scores[:, best]))
    return Tuned(grid[best]["params"], grid[best]["cv_accuracy"], memberships, grid, learnt)


def _state(tuned: Tuned) -> State:
    return State(tuned.params, tuned.learnt)
