"""The metrics of one answer, from scikit-learn. NaN stands for one that these cases do not define."""

import warnings

import numpy as np
from sklearn import metrics

from distclass.evaluation.answers import Answer, Exam

# Scalars, and for `recall` one value a class. The bootstrap gives the same, with one more axis in front.
Measures = dict[str, np.ndarray]
KAPPA_WEIGHTS = {"weighted_kappa": "quadratic", "linear_kappa": "linear"}


def measure(exam: Exam, answer: Answer) -> Measures:
    truth, labels = exam.truth, answer.labels
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of classes that a test set lacks, which show as NaN
        recall = _recall(truth, labels, len(exam.names))
        found = {
            "accuracy": metrics.accuracy_score(truth, labels),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, labels),
            "kappa": metrics.cohen_kappa_score(truth, labels),
            "auc": _auc(exam, answer.posteriors),
            "log_loss": _log_loss(exam, answer.posteriors),
            "recall": recall,
        }
        if exam.positive is not None:
            found["specificity"], found["sensitivity"] = _recall(
                truth == exam.positive, labels == exam.positive, 2
            )
        if exam.ordinal:
            found |= {name: _weighted_kappa(exam, labels, weights) for name, weights in KAPPA_WEIGHTS.items()}
    return {name: np.asarray(value, np.float64) for name, value in found.items()}


def confusion(exam: Exam, answer: Answer) -> np.ndarray:
    """True class × answer."""
    return np.asarray(metrics.confusion_matrix(exam.truth, answer.labels, labels=np.arange(len(exam.names))))


def ranked_classes(exam: Exam) -> list[int]:
    """The classes whose curves against the rest make up the AUC. Two classes have one curve between them."""
    if len(exam.names) == 2:
        return [1] if len(np.unique(exam.truth)) == 2 else []
    counts = np.bincount(exam.truth, minlength=exam.n_classes)
    return [label for label in range(exam.n_classes) if 0 < counts[label] < len(exam.truth)]


def _recall(truth: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    return np.asarray(
        metrics.recall_score(truth, labels, labels=np.arange(count), average=None, zero_division=np.nan)
    )


def _auc(exam: Exam, posteriors: np.ndarray) -> float:
    areas = [
        metrics.roc_auc_score(exam.truth == label, posteriors[:, label]) for label in ranked_classes(exam)
    ]
    return float(np.mean(areas)) if areas else np.nan


def _log_loss(exam: Exam, posteriors: np.ndarray) -> float:
    known = exam.truth < exam.n_classes
    if not known.any():
        return np.nan
    shares = np.minimum(posteriors[known], 1)  # a sum of votes may round to just above it
    return float(metrics.log_loss(exam.truth[known], shares, labels=np.arange(exam.n_classes)))


def _weighted_kappa(exam: Exam, labels: np.ndarray, weights: str) -> float:
    if not (exam.truth < exam.n_classes).any():
        return np.nan
    return float(
        metrics.cohen_kappa_score(exam.truth, labels, labels=np.arange(exam.n_classes), weights=weights)
    )
