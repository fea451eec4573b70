"""Fits the limits of a model's domain on a sample of its training rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, product

import numpy as np
import pandas as pd
from scipy.special import chdtrc, xlogy

from distclass.compute.graph import Graph, Node
from distclass.compute.runner import Runner
from distclass.kernels.jit import starts_of
from distclass.kernels.outliers import BOUNDS, CAP, screen
from distclass.members.protocol import moments_of
from distclass.model.cases import Cases
from distclass.model.domain import FALSE_ALARMS, Limits, is_of_pictures
from distclass.model.fused import Model
from distclass.model.preprocess import read_rows
from distclass.model.training import class_weights
from distclass.model.views import kind_of, view_of
from distclass.store.schema import View

_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 400, 4000, 2 * 10**6
_FEWEST_PROBES, _MOST_PROBES, _MOST_PROBED_CELLS, _PROBED_COLUMNS = 32, 160, 2 * 10**6, 32
_FOLDS, _BINS, _FEWEST_GROUPS, _FEWEST_A_CLASS = 5, 5, 100, 10
_SIGNIFICANCE = 1e-3  # under 100 rows it is laxer, or no column could reach it
_LEAST_EFFECT = 0.01  # of a column that counts: how far its absence moves the posteriors, of their spread
_TAIL, _MARGIN = 0.01, 1.5  # a fence lies beyond this quantile, by so many times its distance from the median
_BEYOND_COMMON_FENCES, _BEYOND_FENCES = 0.01, 0.004  # shares of the training rows
# In place of `FALSE_ALARMS`: a rule's rates do not hold for the rows with gaps that are so rare
_REVIEWED = 0.04
_OUT_OF_SCALE, _LEAST_FACTOR = 0.1, 3


@dataclass(frozen=True, eq=False)
class _Sample:
    """Training rows in which rare classes have more than their share. The classes take turns."""

    table: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    prior: np.ndarray

    @classmethod
    def of(cls, runner: Runner, cases: Cases) -> "_Sample":
        size, counts = np.clip(_MOST_CELLS // cases.matrix.width, _FEWEST_ROWS, _MOST_ROWS), cases.counts
        chances = size * np.maximum(1 / counts.sum(), 1 / (2 * len(counts) * counts))
        random = np.random.default_rng(0)
        chances = np.maximum(chances, _FEWEST_A_CLASS / counts)
        rows = np.flatnonzero(random.random(len(cases.labels)) < chances[cases.labels])
        order = random.permutation(len(rows))
        turns = pd.Series(order).groupby(cases.labels[rows][order]).cumcount().to_numpy()
        order = order[np.argsort(turns, kind="stable")]
        table, rows = read_rows(runner, cases.matrix, rows)[order], rows[order]
        groups = pd.factorize(rows if cases.groups is None else cases.groups[rows])[0]
        return cls(table, cases.labels[rows], groups, counts / counts.sum())

    @cached_property
    def shares(self) -> np.ndarray:
        """The share of all training rows that each row stands for."""
        return _shares(self.labels, self.prior)

    @property
    def scarcity(self) -> float:
        """About 1 where the 99th percentile is the extreme. The more it is, the further new rows lie beyond that."""
        independent = np.sqrt(len(self.groups) * (self.groups.max() + 1))  # between the groups and the rows
        return float(100 / independent)

    @cached_property
    def folds(self) -> list[np.ndarray]:
        """Masks that part no group."""
        return [self.groups % _FOLDS == fold for fold in range(min(_FOLDS, self.groups.max() + 1))]


def with_limits(runner: Runner, model: Model, cases: Cases) -> Model:
    """Give the model the limits beyond which a row is unfamiliar."""
    schema, sample, limits = model.schema, _Sample.of(runner, cases), Limits.unchecked(model.schema)
    weights, columns = np.zeros(len(schema.features)), list[int]()
    members = compress(model.fusions.members, model.fusions.whole.weights)
    swayed = {view_of(name) for name in members if kind_of(name).extrapolates}
    for number, view in enumerate(schema.views):
        if is_picture := is_of_pictures(schema, view):
            weights[view.columns] = min(0.5, 2 / len(weights[view.columns]))  # a row that lacks the view
        else:
            columns += range(view.columns.start, view.columns.stop)
        limits.distances[number] = _distance_limits(model, sample, view)
        if is_picture or view.name not in swayed:  # no single value may then decide
            limits.distances[number, 1] = np.inf
    if columns:
        weights[columns] = _weights(runner, model, sample, np.array(columns))
    levels = np.array(schema.levels)
    _check_gaps(limits, sample, weights, levels, _REVIEWED if model.rule else FALSE_ALARMS)
    if len(numeric := np.flatnonzero((weights >= 1) & (levels == 0))):
        _check_range(limits, sample, numeric)
        _check_scale(limits, sample, numeric)
    if cases.groups is not None:
        limits.group_rows[:] = len(cases.groups) / np.count_nonzero(np.bincount(cases.groups))
    return replace(model, limits=limits)


def _shares(labels: np.ndarray, prior: np.ndarray) -> np.ndarray:
    shares = prior[labels] / np.bincount(labels)[labels]
    return np.asarray(shares / shares.sum())


def _distance_limits(model: Model, sample: _Sample, view: View) -> np.ndarray:
    """Put the limits beyond the distances of rows from the mean of the other folds; further, if the rows are few."""
    table, distances = np.ascontiguousarray(sample.table[:, view.columns]), np.zeros((2, len(sample.table)))
    bounds, is_used = np.zeros((BOUNDS, table.shape[1])), model.preprocessors[view.name].standardising[1] > 0
    for held in sample.folds:
        moments = moments_of(table[~held])
        variance = np.where(is_used & (moments.variance[0] > 0), moments.variance[0], np.inf)
        bounds[:2] = moments.mean[0], variance**-0.5
        distances[:, held] = screen(table[held], 0, bounds)[0]
    median = np.median(distances, axis=1)
    far = np.array([np.quantile(distances[0], 1 - _TAIL), np.quantile(distances[1], 1 - _BEYOND_FENCES)])
    limits = far + np.maximum((np.array([0.35, 1]) + 0.3 * sample.scarcity) * (far - median), 3 * CAP)
    limits[1] = max(limits[1], far[1] * (far[1] / max(1, median[1])) ** min(1, sample.scarcity))
    return np.asarray(np.ceil(limits))


def _weights(runner: Runner, model: Model, sample: _Sample, columns: np.ndarray) -> np.ndarray:
    """Weigh these columns by how far the model's answers move when each is blank. One that counts by itself weighs 1.

    Members learn noise too. So a column must also be related to the label, or cost more accuracy than they overfit.
    """
    chances = _p_values(sample, columns, np.array(model.schema.levels)[columns])
    order = np.argsort(chances, kind="stable")
    is_related = chances < max(_SIGNIFICANCE, 10 / len(sample.labels) ** 2)
    rest = order[_PROBED_COLUMNS:][is_related[order[_PROBED_COLUMNS:]]]
    parts = [*order[:_PROBED_COLUMNS, None], *[rest] * bool(len(rest))]
    size = np.clip(_MOST_PROBED_CELLS // (len(parts) * sample.table.shape[1]), _FEWEST_PROBES, _MOST_PROBES)
    table, labels = sample.table[:size], sample.labels[:size]
    whole, *blanked = _probe(runner, model, table, [columns[:0], *(columns[part] for part in parts)])
    spread = max(np.abs(whole - whole.mean(axis=0)).sum(), 1e-9)
    mass = sample.prior * class_weights(sample.prior, model.training.class_weight)
    shares, usual = _shares(labels, mass), model.training.cv_accuracy
    error = np.sqrt((shares**2).sum() * max(usual * (1 - usual), 0.05))
    weights = np.zeros(len(columns))
    for part, posteriors in zip(parts, blanked, strict=True):
        if is_related[part].all() or shares @ (posteriors.argmax(axis=1) == labels) < usual - 4 * error:
            weights[part] = np.abs(posteriors - whole).sum() / spread / len(part) / _LEAST_EFFECT
    # Powers of two, since the last digits of posteriors depend on the blocks, and a model's id must not.
    weights = np.where(weights < 2**-12, 0, 2 ** np.floor(np.log2(weights.clip(2**-12))))
    # Columns that stand in for each other have no effect one by one, yet a quarter of them, and ten, cannot be spared.
    return np.asarray(weights.clip(is_related * 4 / max(40, is_related.sum()), 1))


def _p_values(sample: _Sample, columns: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Test each column's independence of the label, by the lesser of Pearson's statistic and G."""
    firsts = np.unique(sample.groups * len(sample.prior) + sample.labels, return_index=True)[1]
    rows = firsts if len(firsts) >= _FEWEST_GROUPS else slice(None)
    table, labels, classes = sample.table[rows][:, columns], sample.labels[rows], len(sample.prior)
    count = int(np.clip(len(labels) // 25, 2, _BINS))
    ranks = pd.DataFrame(table).rank().to_numpy() - 0.5
    bins = np.where(levels, table, count * ranks // np.maximum(1, (~np.isnan(table)).sum(axis=0)))
    sizes = np.where(levels, levels, count) + 1  # a gap has the first bin
    starts = starts_of(sizes)
    cells = (starts + np.nan_to_num(bins + 1).astype(np.int64)) * classes + labels[:, None]
    found = np.bincount(cells.ravel(), minlength=sizes.sum() * classes).reshape(-1, classes)
    expected = np.outer(found.sum(axis=1), np.bincount(labels, minlength=classes)) / len(labels) + 1e-300
    terms = (
        (found - expected) ** 2 / expected,
        2 * xlogy(found, found / expected),
        found.any(axis=1, keepdims=True),
    )
    pearson, g, used = (np.add.reduceat(each.sum(axis=1), starts) for each in terms)
    return np.asarray(chdtrc(np.maximum(1, (used - 1) * (classes - 1)), np.minimum(pearson, g).clip(0)))


def _probe(runner: Runner, model: Model, table: np.ndarray, parts: list[np.ndarray]) -> np.ndarray:
    """Score the rows with each set of columns blank. The result is sets × rows × classes."""

    def score(graph: Graph, span: range) -> Node:
        block = graph.add("blank", _blanked, graph.shared("probes", table), parts, span)
        return graph.add("probe", getattr, model.score(graph, block, runner.budget, span.start), "posteriors")

    found = runner.map(score, model.blocks(len(parts) * len(table), runner.budget))
    return np.vstack(found).reshape(len(parts), len(table), -1)


def _blanked(table: np.ndarray, parts: list[np.ndarray], span: range) -> np.ndarray:
    which, rows = np.divmod(span, len(table))
    block = table[rows]
    for part in np.unique(which):
        block[np.ix_(which == part, parts[part])] = np.nan
    return block


def _check_gaps(
    limits: Limits, sample: _Sample, weights: np.ndarray, levels: np.ndarray, most: float
) -> None:
    """Watch for gaps and unseen categories, in as many columns as flag at `most` this share of the training rows."""
    table, is_strong = sample.table, weights >= 1
    is_gap, is_new = np.isnan(table), np.zeros(table.shape, bool)
    for column, held in product(np.flatnonzero(levels * weights), sample.folds):
        is_new[held, column] = ~np.isin(table[held, column], table[~held, column]) & ~is_gap[held, column]
    limits.shares[is_strong, 0] = (sample.shares @ (is_gap | is_new)[:, is_strong]).round(6)
    flagged = np.hstack([is_gap, is_new])
    both = np.where(np.tile(is_strong, 2) | ~flagged.any(axis=0), np.tile(weights, 2), 0)
    while sample.shares @ (cells := flagged[:, both >= 1]).any(axis=1) > most:
        both[np.flatnonzero(both >= 1)[np.argmax(sample.shares @ cells)]] = 0
    limits.missing[:], limits.unseen[:] = both[: len(levels)], both[len(levels) :] * (levels > 0)
    limits.shares[(limits.missing >= 1) & (both[len(levels) :] >= 1), 0] = 1  # each such row is marked anyway


def _check_range(limits: Limits, sample: _Sample, columns: np.ndarray) -> None:
    """Set fences, and move them outward until few rows lie beyond those of the other folds.

    First all move together, since in a table with many long tails a new row is extreme where no known one was.
    """
    table = sample.table[:, columns].astype(np.float64)
    beyond = np.zeros((2, *table.shape))  # how far out each value is: 1 at the lower fence, and at the upper
    for held in sample.folds:
        median, reach = _fences(table[~held], sample.labels[~held])
        # A column that is constant or empty in the other folds has no fence there.
        beyond[:, held] = np.nan_to_num((table[held] - median) / np.where(reach, reach, np.nan)[:, None])
    median, reach = _fences(table, sample.labels)
    common = max(1, np.quantile(beyond.max(axis=(0, 2)), 1 - _BEYOND_COMMON_FENCES))
    # The more columns there are for each row, the further the most extreme value of a new row lies.
    factors = np.full(reach.shape, common * np.sqrt(max(1, len(columns) * sample.scarcity / 5)))
    while sample.shares @ (cells := beyond > factors[:, None]).any(axis=(0, 2)) > _BEYOND_FENCES:
        factors.flat[np.argmax(sample.shares @ cells)] *= 2
    is_set = reach[1] > 0
    limits.low[columns[is_set]], limits.high[columns[is_set]] = (median + factors * reach)[:, is_set]


def _check_scale(limits: Limits, sample: _Sample, columns: np.ndarray) -> None:
    """Set the magnitudes that few rows pass, whatever the mix of classes.

    A column with a long tail stays within its fences in another unit, but then many of its rows pass these.
    """
    sizes = np.abs(sample.table[:, columns].astype(np.float64))
    sizes[sizes == 0] = np.nan
    lowest, highest = _envelope(sizes, sample.labels, _OUT_OF_SCALE)
    median = _quantiles(sizes, [0.5])[0]
    limits.small[columns] = np.nan_to_num(np.fmin(lowest, median / _LEAST_FACTOR))
    limits.large[columns] = np.nan_to_num(np.fmax(highest, median * _LEAST_FACTOR))
    limits.shares[columns, 1:] = _OUT_OF_SCALE


def _envelope(table: np.ndarray, labels: np.ndarray, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """Give for each column the lowest of the classes' lower quantiles, and the highest of their upper ones."""
    found = [_quantiles(table[labels == label], [tail, 0.5, 1 - tail]) for label in np.unique(labels)]
    stacked = np.vstack([_quantiles(table, [0.5]), *found])
    return np.fmin.reduce(stacked), np.fmax.reduce(stacked)


def _fences(table: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each column's median, and the way from it to the lower and the upper fence.

    They enclose every class, however rare. A few wild values in training do not move them.
    """
    lowest, median, highest = _quantiles(table, [0, 0.5, 1])
    low, high = _envelope(table, labels, _TAIL) - median
    lowest, highest = lowest - median, highest - median
    least = np.where(high > low, (high - low) / 2, highest - lowest)
    low = np.fmax(low - _MARGIN * np.fmax(-low, least), lowest - (highest - lowest) / 2)
    high = np.fmin(high + _MARGIN * np.fmax(high, least), highest + (highest - lowest) / 2)
    # A measurement that is never near 0 comes near it in a larger unit.
    return median, np.array([np.where(-lowest < 0.8 * median, np.fmax(low, -0.9 * median), low), high])


def _quantiles(table: np.ndarray, shares: list[float]) -> np.ndarray:
    """Give order statistics of each column, rounded towards the middle. An empty column gives NaN, and no warning."""
    ordered = np.sort(np.vstack([table, np.full(table.shape[1], np.nan)]), axis=0)
    places = np.outer(shares, np.maximum(0, (~np.isnan(table)).sum(axis=0) - 1))
    places = np.where(np.less(shares, 0.5)[:, None], np.ceil(places), np.floor(places))
    return np.take_along_axis(ordered, places.astype(np.int64), axis=0)
