"""The points of a report's curves, with their 95% bands. They pool the repeats."""

from functools import partial
from typing import NamedTuple

import numpy as np

from distclass.evaluation.bootstrap import Estimates, Measures, Resamples, as_they_are, counter, ratios
from distclass.evaluation.calibration import claims
from distclass.evaluation.labelled import LabelledPredictions
from distclass.kernels.resamples import weighted_counts
from distclass.model.rules import Positive

_POINTS = 400
_BAND_POINTS, _BAND_STEPS = 101, 1000
_BINS, _CASES_A_BIN = 10, 15


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    band: np.ndarray | None = None  # points × (low, high)


def roc(pooled: LabelledPredictions, label: Positive) -> Curve:
    counts = _called(*pooled.ranked(label))
    is_corner = np.ones(len(counts), bool)
    is_corner[1:-1] = np.diff(counts, 2, axis=0).any(axis=1)
    return _thinned(*np.vstack([[0, 0], counts[is_corner] / counts[-1]]).T)


def precision_recall(pooled: LabelledPredictions, label: Positive) -> Curve:
    alarms, found = _called(*pooled.ranked(label)).T
    return _thinned(found / found[-1], found / (found + alarms))


def _called(hits: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Count the others and the hits that reach each distinct score, from the highest down."""
    steps, places = np.unique_inverse(-scores)
    return np.bincount(2 * places + hits, minlength=2 * len(steps)).reshape(-1, 2).cumsum(axis=0)


def roc_band(pooled: LabelledPredictions, label: Positive, resamples: Resamples) -> Curve:
    """Give the sensitivity at each hundredth of 1 − specificity, with the interval at that point."""
    hits, scores = pooled.ranked(label)
    is_few = len(scores) <= _BAND_STEPS
    steps = np.unique(
        -scores if is_few else np.quantile(-scores, np.linspace(0, 1, _BAND_STEPS), method="lower")
    )
    bins = np.searchsorted(steps, -scores) + 1  # the first is empty, so that each curve starts at 0
    counters = [counter(pooled.units, bins, len(steps) + 1, rows) for rows in (~hits, hits)]
    x = np.linspace(0, 1, _BAND_POINTS)

    def measure(weights: np.ndarray) -> Measures:
        alarms, found = (weighted_counts(each, weights).T.copy().cumsum(axis=1) for each in counters)
        curves = zip(alarms / alarms[:, -1:], found / found[:, -1:], strict=True)
        return {"y": np.array([np.interp(x, across, up) for across, up in curves])}

    y = as_they_are(measure, pooled.n_units)["y"]
    return Curve(x, y, Estimates((), {"y": y}, resamples.measure(measure)).bounds("y"))


def reliability(pooled: LabelledPredictions, resamples: Resamples, repeats: int = 1) -> Curve:
    """Give the mean stated probability and the share that came true, in each tenth of the scale."""
    stated, came_true = claims(pooled)
    bins = calibration_bins(stated, _CASES_A_BIN * repeats)
    sizes = np.bincount(bins)
    above, below = (counter(pooled.units, bins, len(sizes), amounts) for amounts in (came_true, None))
    draws = resamples.measure(partial(ratios, above, below))
    y = np.bincount(bins, came_true) / sizes
    groups = np.diff(below[0])
    trials = np.c_[groups, np.maximum(groups, sizes // repeats)]
    band = Estimates((), {"y": y}, draws, trials={"y": trials}).bounds("y")
    return Curve(np.bincount(bins, stated) / sizes, y, band)


def calibration_bins(stated: np.ndarray, least: int) -> np.ndarray:
    """Number the tenths of the scale. One with too few cases to show anything joins the next."""
    tenths = np.minimum((stated * _BINS).astype(int), _BINS - 1)
    sizes, bin_of_tenth, current, held = np.bincount(tenths, minlength=_BINS), np.zeros(_BINS, int), 0, 0
    for tenth, size in enumerate(sizes):
        if held >= least and sizes[tenth:].sum() >= least:
            current, held = current + 1, 0
        bin_of_tenth[tenth], held = current, held + size
    return bin_of_tenth[tenths]


def _thinned(x: np.ndarray, y: np.ndarray) -> Curve:
    """Keep points evenly along the curve's length, so that the page does not grow with the data."""
    along = np.r_[0, np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y)))]
    kept = np.unique(np.searchsorted(along, np.linspace(0, along[-1], _POINTS)))
    kept = np.union1d(kept, np.maximum(kept - 1, 0))
    return Curve(x[kept], y[kept])
