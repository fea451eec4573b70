"""The search along one penalty's path. All folds move together, so their pooled loss can end a default path."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from distclass.kernels.logistic.loss import Scaling, pieces, probabilities
from distclass.kernels.logistic.problem import Problem
from distclass.kernels.moments import Moments
from distclass.members.protocol import Tuned, judged, least_loss, moments_of
from distclass.store.arrays import in_chunks

MOST_SETTINGS = 24  # of a default path
BATCH_CELLS = 2**18  # folds are solved as one problem up to this many coefficients, or weights
ROW_SPACE_ROWS = 1500  # beyond this, finding the row space costs more than it saves
_TOLERANCE, _PHASES = 1e-4, 4
_CLEARLY_WORSE = 1.02
_FEW_COLUMNS = 64


def scaling_of(moments: Moments) -> Scaling:
    return Scaling.of(moments.mean[0], moments.variance[0])


def search(
    dense: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
    class_weights: np.ndarray,
    penalty: str,
    given: list[float],
    beside_ridge: bool,
) -> Tuned:
    """Try the `given` values of C, or if there are none, a default path for as long as it may gain."""
    scaling, weights = scaling_of(moments_of(dense)), class_weights[labels].astype(np.float32)
    rows = scaling.standardise(dense, np.dtype(np.float32))
    problem = Problem(rows, scaling, labels, len(class_weights), penalty == "lasso")
    costs = given or _default_costs(problem, weights)
    if penalty == "ridge" and len(rows) <= min(ROW_SPACE_ROWS, dense.shape[1] / 2):
        problem = _in_row_space(problem)
    names = np.unique(folds)
    together = max(1, BATCH_CELLS // max(len(rows), problem.n_classes * problem.rows.shape[1]))
    batches = in_chunks(names, together)
    points = [problem.origin(weights * (folds != batch[:, None])) for batch in batches]

    def path() -> Iterator[Tuned]:
        losses = []
        for cost in costs:
            memberships = np.empty((len(rows), problem.n_classes))
            for place, batch in enumerate(batches):
                trained_on = weights * (folds != batch[:, None])
                points[place], _ = problem.solve(points[place], trained_on, cost, _TOLERANCE, _PHASES)
                for fold, model in zip(batch, points[place], strict=True):
                    memberships[folds == fold] = probabilities(problem.rows[folds == fold] @ model.T)
            tried = judged({"penalty": penalty, "C": cost}, memberships, labels, class_weights)
            yield tried
            losses.append(tried.grid[0]["cv_log_loss"])
            leaves_it_to_ridge = problem.is_lasso and beside_ridge and _keeps_most(points[0])
            if not given and (leaves_it_to_ridge or _is_rising(losses, len(rows))):
                break

    return least_loss(path())


def _default_costs(problem: Problem, weights: np.ndarray) -> list[float]:
    """From a C that leaves next to no model, to one that hardly holds back the narrowest column."""
    deviation = problem.scaling.deviation
    if not deviation.any():
        return [1.0]
    narrowest = deviation[deviation > 0].min()
    if problem.is_lasso:
        slopes = problem.loss(problem.origin(weights[None]), weights[None]).gradient[0, :, :-1]
        first = 1 / max(float(np.abs(slopes * deviation).max()), narrowest)
        last, a_decade = 100 / narrowest, 6 if len(deviation) > _FEW_COLUMNS else 3
    else:
        first = 3 / (float(weights.sum()) * (deviation**2).sum())
        last, a_decade = 1000 / narrowest**2, 2
    ends = np.round(a_decade * np.log10([first, last]))
    exponents = np.linspace(ends[0], ends[1], min(MOST_SETTINGS, int(ends[1] - ends[0]) + 1)) / a_decade
    return [float(f"{10**exponent:.2g}") for exponent in exponents]


def _is_rising(losses: list[float], rows: int) -> bool:
    """A flat loss ends no path: correlated columns may hide their signal in directions that a higher C reaches.

    Nor does the small rise that comes of fitting a few idle directions to few rows.
    """
    return losses[-1] > min(losses) * (_CLEARLY_WORSE + 10 / rows)


def _keeps_most(point: np.ndarray) -> bool:
    """A lasso that keeps most of many columns is slow, and no longer selects."""
    return bool(point.any(axis=1).sum(axis=1).mean() > max(_FEW_COLUMNS, point.shape[2] / 2))


def _in_row_space(problem: Problem) -> Problem:
    """The same ridge on the principal components, of which there are no more than rows."""
    rows, deviation = problem.rows[:, :-1], problem.scaling.deviation
    gram = np.zeros((len(rows), len(rows)))
    for piece in pieces(len(deviation), len(rows)):
        columns = rows[:, piece] * deviation[piece]
        gram += columns @ columns.T
    values, vectors = np.linalg.eigh(gram)
    real = values > 1e-14 * values[-1]
    components = np.column_stack([vectors[:, real] * np.sqrt(len(rows)), np.ones(len(rows))])
    scaling = Scaling.of(np.zeros(real.sum()), values[real] / len(rows))
    return replace(problem, rows=components.astype(np.float32), scaling=scaling, is_correlated=False)
