"""Estimates with 95% intervals. A resample draws groups with replacement, so it is a weight for each group."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import betaincinv

from distclass.compute.matrix import spans
from distclass.evaluation.labelled import LabelledPredictions
from distclass.kernels.resamples import Sparse, count_draws, weighted_counts
from distclass.model.rules import Ratio, as_plain
from distclass.store.formats import Json

# Each a number, or one for each class. Those of resamples have one more axis in front. NaN is not defined.
Measures = dict[str, np.ndarray]

_RESAMPLES, _FEWEST_RESAMPLES = 2000, 200
_WORK = 4 * 10**8  # resamples × rows × classes, beyond which fewer are drawn
_BATCH_CELLS = 2**22


def counter(units: np.ndarray, bins: np.ndarray, count: int, amounts: np.ndarray | None = None) -> Sparse:
    """Sum how much the rows of each group add to each bin, as bins × groups."""
    amounts = np.ones(len(bins)) if amounts is None else amounts.astype(np.float64)
    found = csr_array((amounts, (bins, units)), shape=(count, units.max(initial=0) + 1))
    found.eliminate_zeros()
    return found.indptr.astype(np.int64), found.indices.astype(np.int64), found.data


def ratios(above: Sparse, below: Sparse, weights: np.ndarray) -> Measures:
    """Divide two weighted counts, as resamples × bins under the name "y"."""
    return {"y": (weighted_counts(above, weights) / weighted_counts(below, weights)).T}


def as_they_are(function: Callable[[np.ndarray], Measures], groups: int) -> Measures:
    """Give what a function of weights makes of the cases themselves, where each group counts once."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return {name: values[0] for name, values in function(np.ones((groups, 1), np.uint8)).items()}


class Resamples:
    """Drawn once for a set of cases, so that all that is measured on them is paired."""

    def __init__(self, labelled: LabelledPredictions, seed: int | Sequence[int]) -> None:
        random, rows, units = np.random.default_rng(seed), len(labelled.truth), labelled.n_units
        self.count = max(
            _FEWEST_RESAMPLES, min(_RESAMPLES, _WORK // (rows * labelled.n_classes) // 100 * 100)
        )
        self._units, self._weights = labelled.units, np.empty((units, self.count), np.uint8)
        for batch in spans(self.count, _BATCH_CELLS // units):
            count_draws(
                random.integers(units, size=(len(batch), units), dtype=np.uint32), self._weights, batch.start
            )

    def measure(self, function: Callable[[np.ndarray], Measures]) -> Measures:
        """Give what a function makes of the weights, groups × resamples. One group alone defines nothing."""
        blank = 1.0 if self._units.any() else np.nan
        with np.errstate(divide="ignore", invalid="ignore"):
            return {name: blank * values for name, values in function(self._weights).items()}

    def trials(self, rows: np.ndarray) -> np.ndarray:
        """Count the groups that have a marked row, and those rows, along a last axis. Marks may have columns."""
        groups = np.diff(self._by_unit(rows)[0]).reshape(rows.shape[1:])
        return np.stack([groups, rows.sum(axis=0)], axis=-1)

    def estimate(self, names: Sequence[str], repeats: Sequence[Mapping[str, Ratio]]) -> "Estimates":
        """Estimate ratios of sums over the rows, from those of each repeat. `names` are of any second axis."""

        def resampled(rate: Ratio) -> np.ndarray:
            above, below = map(self._by_unit, rate)
            found = self.measure(partial(ratios, above, below))["y"]
            return found.reshape(-1, *rate.above.shape[1:])

        return Estimates.of(
            names,
            [{name: rate.value for name, rate in rates.items()} for rates in repeats],
            [{name: resampled(rate) for name, rate in rates.items()} for rates in repeats],
            {name: self.trials(rate.below) for name, rate in repeats[0].items() if rate.above.dtype == bool},
        )

    def _by_unit(self, values: np.ndarray) -> Sparse:
        """Sum the rows of each group, as columns × groups."""
        table = values.reshape(len(values), -1)
        rows, columns = np.nonzero(table)
        return counter(self._units[rows], columns, table.shape[1], table[rows, columns])


@dataclass(frozen=True)
class Estimates:
    """Some measures, as the mean of the repeats, and their values in each resample."""

    names: Sequence[str]  # of the classes
    point: Measures
    draws: Measures
    repeats: Sequence[Measures] = ()
    trials: Measures = field(default_factory=dict)  # for each rate: the groups and rows that it is a rate of

    @classmethod
    def of(
        cls, names: Sequence[str], points: Sequence[Measures], draws: Sequence[Measures], trials: Measures
    ) -> "Estimates":
        def mean(repeats: Sequence[Measures]) -> Measures:
            return {name: np.mean([each[name] for each in repeats], axis=0) for name in repeats[0]}

        return cls(names, mean(points), mean(draws), points, trials)

    def __sub__(self, other: "Estimates") -> "Estimates":
        """Give the differences of the measures that both have. They must come of the same resamples."""

        def minus(own: Measures, others: Measures) -> Measures:
            return {name: value - others[name] for name, value in own.items() if name in others}

        return Estimates(self.names, minus(self.point, other.point), minus(self.draws, other.draws))

    def bounds(self, name: str) -> np.ndarray:
        """Give a measure's interval along a last axis: the central 95% of the resamples, if most define it.

        Resamples of a rate near 0 or 1 vary too little, so a rate gets the wider of that and an exact interval.
        """
        point, draws = self.point[name], self.draws[name]
        found = np.full((*np.shape(point), 2), np.nan)
        for at in np.ndindex(np.shape(point)):
            defined = (own := draws[:, *at])[np.isfinite(own)]
            if 2 * len(defined) > len(draws):
                found[at] = np.percentile(defined, [2.5, 97.5])
            is_exact = name in self.trials and (point[at] in (0, 1) or np.isfinite(found[at]).all())
            if is_exact and self.trials[name][at].all():
                low, high = _exact_interval(float(point[at]), defined, *self.trials[name][at])
                found[at] = np.fmin(found[*at, 0], low), np.fmax(found[*at, 1], high)
        return found

    def to_json(self) -> Json:
        def interval(bounds: np.ndarray) -> Any:
            if bounds.ndim > 1:
                return dict(zip(self.names, map(interval, bounds), strict=False))
            return bounds.tolist() if np.isfinite(bounds).all() else None

        found = {name: as_plain(value, self.names) for name, value in self.point.items()}
        found["intervals"] = {name: interval(self.bounds(name)) for name in self.point}
        if len(self.repeats) > 1:
            found["by_repeat"] = [
                {name: as_plain(value) for name, value in each.items() if not np.ndim(value)}
                for each in self.repeats
            ]
        return found


def _exact_interval(rate: float, draws: np.ndarray, groups: int, rows: int) -> tuple[float, float]:
    """Give Clopper and Pearson's interval, for as many independent trials as would vary as the resamples do.

    Their number lies between that of the groups and of the rows. No bound is tighter than if every group were a hit,
    or none.
    """
    trials = (
        groups
        if rate in (0, 1) or not draws.var()
        else np.clip(rate * (1 - rate) / draws.var(), groups, rows)
    )
    hits, misses, all_hits = rate * trials, (1 - rate) * trials, 0.025 ** (1 / groups)
    low = min(betaincinv(hits, misses + 1, 0.025), all_hits) if hits else 0
    return low, max(betaincinv(hits + 1, misses, 0.975), 1 - all_hits) if misses else 1
