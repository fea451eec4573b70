"""The metrics of thousands of resamples at once.

A resample draws groups with replacement, so it is a weight for each group. Every metric is made of weighted
counts, and those are one sparse product for a whole batch of resamples.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from distclass.compute.matrix import spans
from distclass.evaluation.answers import Answer, Exam
from distclass.evaluation.metrics import KAPPA_WEIGHTS, Measures, ranked_classes

_RESAMPLES, _FEWEST_RESAMPLES = 2000, 200
_WORK = 4 * 10**8  # resamples × rows × classes, beyond which fewer are drawn
_BATCH_CELLS = 2**22
_POWERS = {"linear": 1, "quadratic": 2}
_LEAST_POSTERIOR = np.finfo(np.float64).eps  # where scikit-learn's log loss clips


def resample_count(exam: Exam) -> int:
    affordable = _WORK // (len(exam.truth) * exam.n_classes) // 100 * 100
    return max(_FEWEST_RESAMPLES, min(_RESAMPLES, affordable))


def resampled(exam: Exam, answer: Answer, seed: int) -> Measures:
    """A seed gives every answer the same resamples, so that differences between them are paired."""
    measure = WeightedMeasure(exam, answer)
    batches = [measure(weights) for weights in _draws(exam, seed)]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def interval(values: np.ndarray) -> list[float] | None:
    """The central 95% of the resamples that define the metric, if most do."""
    defined = values[np.isfinite(values)]
    return np.percentile(defined, [2.5, 97.5]).tolist() if 2 * len(defined) > len(values) else None


def _draws(exam: Exam, seed: int) -> Iterator[np.ndarray]:
    random, units = np.random.default_rng(seed), exam.n_units
    for batch in spans(resample_count(exam), _BATCH_CELLS // len(exam.truth)):
        drawn = [np.bincount(random.integers(units, size=units), minlength=units) for _ in batch]
        yield np.ascontiguousarray(np.transpose(drawn), np.float64)


class WeightedMeasure:
    """What `metrics.measure` gives, for each column of a matrix of weights, groups × resamples."""

    def __init__(self, exam: Exam, answer: Answer) -> None:
        self._exam = exam
        truth, labels, count = exam.truth, answer.labels, len(exam.names)
        known = truth < exam.n_classes
        of_truth = answer.posteriors[np.arange(len(truth)), np.where(known, truth, 0)]
        self._counters = {
            "true": self._counter(truth, count),
            "said": self._counter(labels, count),
            "right": self._counter(truth, count, truth == labels),
            "loss": self._counter(truth, count, -np.log(np.maximum(of_truth, _LEAST_POSTERIOR)) * known),
        }
        if exam.ordinal:
            self._counters["said of known"] = self._counter(labels, exam.n_classes, known)
            self._counters["off by"] = self._counter(np.abs(truth - labels) * known, exam.n_classes)
        self._rankings = [self._ranking(truth == at, answer.posteriors[:, at]) for at in ranked_classes(exam)]

    def __call__(self, weights: np.ndarray) -> Measures:
        exam, counts = self._exam, {name: counter @ weights for name, counter in self._counters.items()}
        true, said, right = counts["true"], counts["said"], counts["right"]
        total = true.sum(axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            accuracy, chance = right.sum(axis=0) / total, (true * said).sum(axis=0) / total**2
            areas = [_area(hits @ weights, others @ weights) for hits, others in self._rankings]
            found = {
                "accuracy": accuracy,
                "balanced_accuracy": _mean_of_defined(right / true, least=2),
                "kappa": (accuracy - chance) / (1 - chance),
                "auc": _mean_of_defined(np.reshape(areas, (len(areas), len(total)))),
                "log_loss": counts["loss"].sum(axis=0) / true[: exam.n_classes].sum(axis=0),
                "recall": (right / true).T,
            }
            if (at := exam.positive) is not None:
                found["sensitivity"] = right[at] / true[at]
                found["specificity"] = 1 - (said[at] - right[at]) / (total - true[at])
            if exam.ordinal:
                found |= {
                    name: _weighted_kappa(counts, _POWERS[kind]) for name, kind in KAPPA_WEIGHTS.items()
                }
        return found

    def _counter(self, bins: np.ndarray, count: int, amounts: np.ndarray | None = None) -> csr_array:
        """bins × groups: how much the rows of each group add to each bin."""
        amounts = np.ones(len(bins)) if amounts is None else amounts.astype(np.float64)
        counter = csr_array((amounts, (bins, self._exam.units)), shape=(count, self._exam.n_units))
        counter.eliminate_zeros()
        return counter

    def _ranking(self, hits: np.ndarray, scores: np.ndarray) -> tuple[csr_array, csr_array]:
        """Counters of the hits at each of their scores, and of the others below, at and between those scores."""
        steps = np.unique(scores[hits])
        places = np.searchsorted(steps, scores, "left") + np.searchsorted(steps, scores, "right")
        at_step = np.where(hits, places // 2, 0)
        return self._counter(at_step, len(steps), hits), self._counter(places, 2 * len(steps) + 1, ~hits)


def _area(hits: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The share of pairs of a hit and another that are ranked rightly. A tie counts half."""
    up_to = np.cumsum(others, axis=0)
    beaten = up_to[1::2] - others[1::2] / 2
    return np.asarray((hits * beaten).sum(axis=0) / (hits.sum(axis=0) * up_to[-1]))


def _mean_of_defined(values: np.ndarray, least: int = 1) -> np.ndarray:
    defined = np.isfinite(values).sum(axis=0)
    return np.where(defined >= least, np.nansum(values, axis=0) / defined, np.nan)


def _weighted_kappa(counts: dict[str, np.ndarray], power: int) -> np.ndarray:
    said, steps = counts["said of known"], np.arange(len(counts["off by"]))
    true, costs = counts["true"][: len(steps)], np.abs(steps[:, None] - steps) ** power
    expected = (true * (costs @ said)).sum(axis=0) / true.sum(axis=0)
    return np.asarray(1 - steps**power @ counts["off by"] / expected)
