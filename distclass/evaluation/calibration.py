"""Whether posteriors come true as often as they say: the calibration's intercept and slope."""

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit, log_expit, logit, stdtrit

from distclass.evaluation.labelled import FUSED, LabelledPredictions

Estimate = tuple[float | None, list[float] | None]
_NEAREST_TO_SURE = 1e-12


def claims(pooled: LabelledPredictions) -> tuple[np.ndarray, np.ndarray]:
    """Give each stated probability, and whether it came true: of the class in focus, or else of the label."""
    if pooled.focus is not None:
        return pooled.ranked(pooled.focus)[::-1]
    [answer] = pooled.answers[FUSED]
    return answer.posteriors[np.arange(len(answer.labels)), answer.labels], pooled.truth == answer.labels


def calibration_line(labelled: LabelledPredictions) -> dict[str, Estimate]:
    """Regress what came true on the stated log odds. For the intercept, the slope is held at 1."""
    pooled = labelled.pooled()
    stated, came_true = claims(pooled)
    odds = logit(stated.clip(_NEAREST_TO_SURE, 1 - _NEAREST_TO_SURE))
    intercept: Estimate = None, None
    slope: Estimate = None, None
    if came_true.any() and not came_true.all():
        shift = brentq(lambda by: expit(odds + by).sum() - came_true.sum(), -100, 100)
        intercept = _with_interval(
            shift, np.ones((len(odds), 1)), expit(odds + shift), came_true, pooled.units
        )
        hits, others = odds[came_true], odds[~came_true]
        if hits.min() < others.max() and others.min() < hits.max():  # else the slope has no bound
            columns = np.c_[np.ones(len(odds)), odds - odds.mean()]
            scale = np.array([1, odds.std()])
            line = _regression(columns / scale, came_true) / scale
            slope = _with_interval(line[1], columns, expit(columns @ line), came_true, pooled.units)
    return {"calibration_intercept": intercept, "calibration_slope": slope}


def _regression(columns: np.ndarray, came_true: np.ndarray) -> np.ndarray:
    """Fit a logistic regression with no penalty. To import scikit-learn's would take longer than a small report."""
    signed = columns * np.where(came_true, 1, -1)[:, None]
    found = minimize(
        lambda line: -log_expit(signed @ line).mean(),
        np.zeros(2),
        method="trust-exact",
        jac=lambda line: -expit(-signed @ line) @ signed / len(signed),
        hess=lambda line: _information(columns, expit(columns @ line)) / len(signed),
        tol=1e-10,
    )
    return np.asarray(found.x)


def _information(columns: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    return np.asarray(columns.T @ (columns * (fitted * (1 - fitted))[:, None]))


def _with_interval(
    value: float, columns: np.ndarray, fitted: np.ndarray, came_true: np.ndarray, units: np.ndarray
) -> Estimate:
    """Add the last column's interval, from a sandwich variance over groups. A bootstrap would refit 2,000 times."""
    if (count := int(units.max()) + 1) < 2:
        return float(value), None
    bread = np.linalg.pinv(_information(columns, fitted))
    pulls = np.bincount(units, (came_true - fitted) * (columns @ bread[-1]))
    reach = stdtrit(count - 1, 0.975) * np.sqrt(pulls @ pulls * count / (count - 1))
    return float(value), [float(value - reach), float(value + reach)]
