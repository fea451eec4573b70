"""Measure labelled predictions: as they are, and for thousands of bootstrap resamples at once.

Every metric is made of weighted counts, and those are one sparse product for all resamples.
NaN stands for a metric that the cases do not define.
"""

from functools import partial

import numpy as np

from distclass.evaluation.bootstrap import Measures, counter
from distclass.evaluation.labelled import Answer, LabelledPredictions
from distclass.kernels.resamples import Sparse, ranking_sums, weighted_counts
from distclass.model.rules import Positive, is_among, score_of

_KAPPA_POWERS = {"weighted_kappa": 2, "linear_kappa": 1}
_LEAST_POSTERIOR = np.finfo(np.float64).eps  # where scikit-learn's log loss clips


def confusion(labelled: LabelledPredictions, answer: Answer) -> np.ndarray:
    """Count the cases of each true class (rows) by their answer (columns)."""
    count = len(labelled.names)
    return np.bincount(labelled.truth * count + answer.labels, minlength=count**2).reshape(count, count)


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
    return np.asarray(
        -np.log(posteriors[np.arange(len(truth)), truth].clip(_LEAST_POSTERIOR, 1 - _LEAST_POSTERIOR))
    )


class WeightedMeasure:
    """Computes every metric for each column of a matrix of weights, groups × resamples."""

    def __init__(self, labelled: LabelledPredictions, answer: Answer) -> None:
        self._labelled = labelled
        truth, labels, count = labelled.truth, answer.labels, len(labelled.names)
        known = truth < labelled.n_classes
        self._counters = {
            "loss": self._counter(0 * truth, 1, losses(truth * known, answer.posteriors) * known),
            "brier": self._counter(0 * truth, 1, _squared_errors(labelled, answer.posteriors) * known),
        }
        # All other counts follow from the cells of the confusion matrix, which take one pass over the weights.
        cells, places = np.unique_inverse(truth * count + labels)
        self._counters["cells"] = self._counter(places, len(cells))
        true, said = np.divmod(cells, count)
        of_cells, is_class = partial(counter, np.arange(len(cells))), true < labelled.n_classes
        self._of_cells = {
            "true": of_cells(true, count),
            "said": of_cells(said, count),
            "right": of_cells(true, count, true == said),
        }
        if labelled.ordinal:
            self._of_cells["said of known"] = of_cells(said, labelled.n_classes, is_class)
            self._of_cells["off by"] = of_cells(np.abs(true - said) * is_class, labelled.n_classes)
        if (at := labelled.positive) is not None:
            self._of_cells["calls"] = of_cells(2 * is_among(true, at) + is_among(said, at), 4)
        self._rankings = {
            at: self._ranking(is_among(truth, at), score_of(answer.posteriors, at))
            for at in ranked_classes(labelled)
        }

    def __call__(self, weights: np.ndarray) -> Measures:
        labelled = self._labelled
        counts = {name: weighted_counts(each, weights) for name, each in self._counters.items()}
        counts |= {name: weighted_counts(each, counts["cells"]) for name, each in self._of_cells.items()}
        true, said, right = counts["true"], counts["said"], counts["right"]
        total = true.sum(axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            accuracy, chance = right.sum(axis=0) / total, (true * said).sum(axis=0) / total**2
            ranked = {at: _areas(*ranking_sums(each, weights)) for at, each in self._rankings.items()}
            known = true[: labelled.n_classes].sum(axis=0)
            found = {
                "accuracy": accuracy,
                # A resample needs two classes. The cases as they are, in one column, may have one.
                "balanced_accuracy": _mean_of_defined(right / true, least=min(2, len(total))),
                "kappa": (accuracy - chance) / (1 - chance),
                **_of_rankings(labelled, ranked, len(total)),
                "log_loss": counts["loss"][0] / known,
                "brier": counts["brier"][0] / known,
                "recall": (right / true).T,
            }
            if labelled.positive is not None:
                cleared, alarms, missed, hits = counts["calls"]
                found["sensitivity"] = hits / (hits + missed)
                found["specificity"] = cleared / (alarms + cleared)
                found["ppv"] = hits / (hits + alarms)
                found["npv"] = cleared / (missed + cleared)
            if labelled.ordinal:
                found |= {name: _kappa_of_counts(counts, power) for name, power in _KAPPA_POWERS.items()}
        return found

    def _counter(self, bins: np.ndarray, count: int, amounts: np.ndarray | None = None) -> Sparse:
        return counter(self._labelled.units, bins, count, amounts)

    def _ranking(self, hits: np.ndarray, scores: np.ndarray) -> Sparse:
        """Put the rows in the bins that `ranking_sums` takes."""
        steps = np.unique(-scores[hits])
        passed = np.searchsorted(steps, -scores)
        is_tied = np.append(steps, np.nan)[passed] == -scores
        return self._counter(3 * passed + is_tied + hits, 3 * len(steps) + 1)


def _areas(hits: np.ndarray, others: np.ndarray, wrong: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Give the AUC and the average precision."""
    return np.array(
        [(hits * others - wrong) / (hits * others), np.where(others > 0, precision / hits, np.nan)]
    )


def _mean_of_defined(values: np.ndarray, least: int = 1) -> np.ndarray:
    defined = np.isfinite(values).sum(axis=0)
    return np.where(defined >= least, np.nansum(values, axis=0) / np.maximum(defined, 1), np.nan)


def _kappa_of_counts(counts: dict[str, np.ndarray], power: int) -> np.ndarray:
    said, steps = counts["said of known"], np.arange(len(counts["off by"]))
    true, costs = counts["true"][: len(steps)], np.abs(steps[:, None] - steps) ** power
    expected = (true * (costs @ said)).sum(axis=0) / true.sum(axis=0)
    return np.asarray(1 - steps**power @ counts["off by"] / expected)
