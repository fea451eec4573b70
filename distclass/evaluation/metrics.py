"""Measure labelled predictions: once with scikit-learn, and for thousands of bootstrap resamples at once.

Every metric is made of weighted counts, and those are one sparse product for a whole batch of resamples.
NaN stands for a metric that the cases do not define.
"""

import warnings

import numpy as np
from scipy.sparse import csr_array
from sklearn import metrics

from distclass.evaluation.bootstrap import Measures, counter
from distclass.evaluation.labelled import Answer, LabelledPredictions
from distclass.model.rules import Positive, is_among, score_of

KAPPA_WEIGHTS = {"weighted_kappa": "quadratic", "linear_kappa": "linear"}
_POWERS = {"linear": 1, "quadratic": 2}
_LEAST_POSTERIOR = np.finfo(np.float64).eps  # where scikit-learn's log loss clips


def measure(labelled: LabelledPredictions, answer: Answer) -> Measures:
    truth, labels = labelled.truth, answer.labels
    ranked = {
        at: _ranked(is_among(truth, at), score_of(answer.posteriors, at)) for at in ranked_classes(labelled)
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of classes that a test set lacks, which show as NaN
        recall = _recall(truth, labels, len(labelled.names))
        found = {
            "accuracy": metrics.accuracy_score(truth, labels),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, labels),
            "kappa": metrics.cohen_kappa_score(truth, labels),
            **_of_rankings(labelled, ranked, 1),
            "log_loss": _log_loss(labelled, answer.posteriors),
            "brier": np.mean(_squared_errors(labelled, answer.posteriors)[truth < labelled.n_classes]),
            "recall": recall,
        }
        if labelled.positive is not None:
            is_case, is_called = is_among(truth, labelled.positive), is_among(labels, labelled.positive)
            found["specificity"], found["sensitivity"] = _recall(is_case, is_called, 2)
            found["npv"], found["ppv"] = _recall(is_called, is_case, 2)
        if labelled.ordinal:
            found |= {
                name: _weighted_kappa(labelled, labels, weights) for name, weights in KAPPA_WEIGHTS.items()
            }
    return {name: np.asarray(value, np.float64).squeeze() for name, value in found.items()}


def confusion(labelled: LabelledPredictions, answer: Answer) -> np.ndarray:
    """Count the cases of each true class (rows) by their answer (columns)."""
    return np.asarray(
        metrics.confusion_matrix(labelled.truth, answer.labels, labels=np.arange(len(labelled.names)))
    )


def ranked_classes(labelled: LabelledPredictions) -> list[Positive]:
    """List the classes whose curves against the rest make up the AUC, and then several positive ones together.

    Two classes have one curve between them.
    """
    if len(labelled.names) == 2:
        return [labelled.focus or 0] if len(np.unique(labelled.truth)) == 2 else []
    counts = np.bincount(labelled.truth, minlength=labelled.n_classes)
    every: list[Positive] = [*range(labelled.n_classes)]
    every += [labelled.positive] if isinstance(labelled.positive, tuple) else []
    return [at for at in every if 0 < counts.take(at).sum() < len(labelled.truth)]


def _recall(truth: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    return np.asarray(
        metrics.recall_score(truth, labels, labels=np.arange(count), average=None, zero_division=np.nan)
    )


def _ranked(is_hit: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Give the AUC and the average precision. scikit-learn's checks of each class take far longer."""
    hits, others = np.sort(scores[is_hit]), np.sort(scores[~is_hit])
    below = np.searchsorted(others, hits, "left")
    found = len(hits) - np.searchsorted(hits, hits, "left")
    area = np.mean(below + np.searchsorted(others, hits, "right")) / (2 * len(others))
    return np.array([[area], [np.mean(found / (found + len(others) - below))]])


def _of_rankings(labelled: LabelledPredictions, ranked: dict[Positive, np.ndarray], count: int) -> Measures:
    """Combine the classes' AUC and average precision, each 2 × `count` resamples."""
    single = [areas for at, areas in ranked.items() if not isinstance(at, tuple)]
    mean = _mean_of_defined(np.reshape(single, (len(single), 2, count)))
    own = mean if labelled.focus is None else ranked.get(labelled.focus, np.full((2, count), np.nan))
    is_one_of_many = labelled.positive is not None and len(labelled.names) > 2
    return {
        "auc": mean[0],
        **({"positive_auc": own[0]} if is_one_of_many else {}),
        "average_precision": own[1],
    }


def _squared_errors(labelled: LabelledPredictions, posteriors: np.ndarray) -> np.ndarray:
    """Give each row's share of the Brier score: summed over the classes, and of two classes counted once."""
    errors = np.square(posteriors - (labelled.truth[:, None] == np.arange(labelled.n_classes))).sum(axis=1)
    return np.asarray(errors / 2 if labelled.n_classes == 2 else errors)


def losses(truth: np.ndarray, posteriors: np.ndarray) -> np.ndarray:
    """Give each row's log loss."""
    return np.asarray(-np.log(np.maximum(posteriors[np.arange(len(truth)), truth], _LEAST_POSTERIOR)))


def _log_loss(labelled: LabelledPredictions, posteriors: np.ndarray) -> float:
    known = labelled.truth < labelled.n_classes
    if not known.any():
        return np.nan
    shares = np.minimum(posteriors[known], 1)  # a sum of votes may round to just above it
    return float(metrics.log_loss(labelled.truth[known], shares, labels=np.arange(labelled.n_classes)))


def _weighted_kappa(labelled: LabelledPredictions, labels: np.ndarray, weights: str) -> float:
    if not (labelled.truth < labelled.n_classes).any():
        return np.nan
    return float(
        metrics.cohen_kappa_score(
            labelled.truth, labels, labels=np.arange(labelled.n_classes), weights=weights
        )
    )


class WeightedMeasure:
    """Computes what `measure` does, for each column of a matrix of weights, groups × resamples."""

    def __init__(self, labelled: LabelledPredictions, answer: Answer) -> None:
        self._labelled = labelled
        truth, labels, count = labelled.truth, answer.labels, len(labelled.names)
        known = truth < labelled.n_classes
        self._counters = {
            "true": self._counter(truth, count),
            "said": self._counter(labels, count),
            "right": self._counter(truth, count, truth == labels),
            "loss": self._counter(truth, count, losses(truth * known, answer.posteriors) * known),
            "brier": self._counter(truth, count, _squared_errors(labelled, answer.posteriors) * known),
        }
        if labelled.ordinal:
            self._counters["said of known"] = self._counter(labels, labelled.n_classes, known)
            self._counters["off by"] = self._counter(np.abs(truth - labels) * known, labelled.n_classes)
        if (at := labelled.positive) is not None:
            self._counters["calls"] = self._counter(2 * is_among(truth, at) + is_among(labels, at), 4)
        self._rankings = {
            at: self._ranking(is_among(truth, at), score_of(answer.posteriors, at))
            for at in ranked_classes(labelled)
        }

    def __call__(self, weights: np.ndarray) -> Measures:
        labelled = self._labelled
        counts = {name: each @ weights for name, each in self._counters.items()}
        true, said, right = counts["true"], counts["said"], counts["right"]
        total = true.sum(axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            accuracy, chance = right.sum(axis=0) / total, (true * said).sum(axis=0) / total**2
            ranked = {
                at: _areas(hits @ weights, rest @ weights) for at, (hits, rest) in self._rankings.items()
            }
            known = true[: labelled.n_classes].sum(axis=0)
            found = {
                "accuracy": accuracy,
                "balanced_accuracy": _mean_of_defined(right / true, least=2),
                "kappa": (accuracy - chance) / (1 - chance),
                **_of_rankings(labelled, ranked, len(total)),
                "log_loss": counts["loss"].sum(axis=0) / known,
                "brier": counts["brier"].sum(axis=0) / known,
                "recall": (right / true).T,
            }
            if labelled.positive is not None:
                cleared, alarms, missed, hits = counts["calls"]
                found["sensitivity"] = hits / (hits + missed)
                found["specificity"] = 1 - alarms / (alarms + cleared)
                found["ppv"] = hits / (hits + alarms)
                found["npv"] = 1 - missed / (missed + cleared)
            if labelled.ordinal:
                found |= {
                    name: _kappa_of_counts(counts, _POWERS[kind]) for name, kind in KAPPA_WEIGHTS.items()
                }
        return found

    def _counter(self, bins: np.ndarray, count: int, amounts: np.ndarray | None = None) -> csr_array:
        return counter(self._labelled.units, bins, count, amounts)

    def _ranking(self, hits: np.ndarray, scores: np.ndarray) -> tuple[csr_array, csr_array]:
        """Count the hits at each of their scores, and the others below, at and between those scores."""
        steps = np.unique(scores[hits])
        places = np.searchsorted(steps, scores, "left") + np.searchsorted(steps, scores, "right")
        at_step = np.where(hits, places // 2, 0)
        return self._counter(at_step, len(steps), hits), self._counter(places, 2 * len(steps) + 1, ~hits)


def _areas(hits: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Compute what `_ranked` does. Of the pairs of a hit and another, a tie counts half."""
    up_to, total = np.cumsum(others, axis=0), hits.sum(axis=0)
    below, found = up_to[:-1:2], total - np.cumsum(hits, axis=0) + hits
    area = (hits * (below + others[1::2] / 2)).sum(axis=0) / up_to[-1]
    precision = (hits * found / np.maximum(found + up_to[-1] - below, 1)).sum(axis=0)
    return np.array([area, np.where(up_to[-1] > 0, precision, np.nan)]) / total


def _mean_of_defined(values: np.ndarray, least: int = 1) -> np.ndarray:
    defined = np.isfinite(values).sum(axis=0)
    return np.where(defined >= least, np.nansum(values, axis=0) / np.maximum(defined, 1), np.nan)


def _kappa_of_counts(counts: dict[str, np.ndarray], power: int) -> np.ndarray:
    said, steps = counts["said of known"], np.arange(len(counts["off by"]))
    true, costs = counts["true"][: len(steps)], np.abs(steps[:, None] - steps) ** power
    expected = (true * (costs @ said)).sum(axis=0) / true.sum(axis=0)
    return np.asarray(1 - steps**power @ counts["off by"] / expected)
