"""The kernel SVM as an estimator."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from distclass.compute.graph import Graph
from distclass.errors import InputError
from distclass.estimators.base import Classifier, member_scorer, member_setting
from distclass.estimators.inputs import weights_of_classes
from distclass.estimators.training import Training
from distclass.kernels.moments import Moments
from distclass.kernels.svm.decide import class_pairs, vote
from distclass.members.folds import assign_folds
from distclass.members.protocol import Fitted, Params, Tuned, Verdict
from distclass.members.svm.grid import paths
from distclass.members.svm.member import SVM, decisions
from distclass.members.svm.sizing import MAX_CLASSES
from distclass.model.preprocess import survey
from distclass.scoring.arrays import Output, Scorer

_CALIBRATION_FOLDS = 5


class SVMClassifier(Classifier):
    """A soft-margin kernel SVM, one against one. The parameters mean what they do in `sklearn.svm.SVC`.

    Parameters
    ----------
    C : float, default=1.0
    kernel : {"linear", "poly", "rbf", "sigmoid"}, default="rbf"
    gamma : {"scale", "auto"} or float, default="scale"
    degree : int, default=3
    coef0 : float, default=0.0
    class_weight : dict or "balanced", default=None
    probability : bool, default=False
        Calibrate `predict_proba` on five held-out folds. `predict` is then the most probable class,
        and otherwise the pairwise vote.

    Attributes
    ----------
    support_ : ndarray
        The positions of the support vectors among the training rows, class by class.
    """

    _measures_raw_rows = True

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        class_weight: dict[Any, float] | str | None = None,
        probability: bool = False,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.class_weight = class_weight
        self.probability = probability

    def decision_function(self, X: Any) -> Any:
        """With two classes one value a row, positive for the second. With more, rows × classes, as in `SVC`."""
        check_is_fitted(self)
        n_classes = len(self.classes_)
        output = Output(partial(_against_the_rest, n_classes), np.float64, (n_classes,) * (n_classes > 2))
        return self._answer(X, self._decider(), output)[0]

    def _offers_probabilities(self) -> bool:
        if not self.probability or (hasattr(self, "classes_") and not self._is_calibrated):
            raise AttributeError("predict_proba needs a fit with probability=True.")
        return True

    @available_if(_offers_probabilities)
    def predict_proba(self, X: Any) -> Any:
        """Rows × `classes_`, each row summing to 1: a lazy Dask array if X is one, else a NumPy array."""
        return super().predict_proba(X)

    def _fit(self, training: Training) -> None:
        if not isinstance(self.probability, bool | np.bool_):
            raise InputError(f"probability cannot be {self.probability!r}: it should be True or False.")
        if len(training.classes) > MAX_CLASSES:
            raise InputError(
                f"The SVM takes at most {MAX_CLASSES} classes, and y has {len(training.classes):,}."
            )
        levels, graph = np.zeros(training.table.width, np.int64), Graph()
        weights = weights_of_classes(self.class_weight, training.classes, training.labels)
        moments = _column_moments(training, levels)
        data = replace(
            training.for_member(levels), spread=float(moments.variance.sum()), class_weights=weights
        )
        member = SVM(SVM.Settings.parse(self._settings(moments) | {"max_rows": training.table.rows}))
        if self.probability:
            training.review_folds(_CALIBRATION_FOLDS)
            data = replace(data, folds=assign_folds(data.labels, data.groups, _CALIBRATION_FOLDS, data.seed))
            tuned = member.tune(graph, data)
        else:
            tuned = graph.constant(
                "settings", Tuned(paths(member.settings, data.spread, len(data.labels))[0].settings[0])
            )
        state = training.fit_member(member, data, graph, tuned)
        assert state.kept_rows is not None
        self._fitted = training.detached(
            Fitted(state.params, state.arrays, data.dense.select(state.kept_rows))
        )
        self.support_ = state.kept_rows[np.argsort(data.labels[state.kept_rows], kind="stable")]

    def _settings(self, moments: Moments) -> Params:
        given = {key: getattr(self, key) for key in ("C", "kernel", "degree", "coef0")}
        given["gamma"] = _gamma(self.gamma, moments)
        return {key: member_setting(SVM, key, key, value) for key, value in given.items()}

    @property
    def _is_calibrated(self) -> bool:
        return "sigmoids" in self._fitted.arrays

    def _scorer(self) -> Scorer:
        return member_scorer(SVM, self._fitted) if self._is_calibrated else self._decider()

    def _decider(self) -> Scorer:
        fitted = self._fitted
        return replace(
            member_scorer(SVM, fitted), build=lambda graph, block, _: decisions(graph, fitted, block)
        )

    def _pick_labels(self) -> Any:
        return _most_probable if self._is_calibrated else partial(_winners, len(self.classes_))


def _column_moments(training: Training, levels: np.ndarray) -> Moments:
    graph = Graph()
    [found] = training.reader.compute(graph, [survey(graph, training.table, levels)])
    return found.moments


def _gamma(given: Any, moments: Moments) -> Any:
    if not isinstance(given, str):
        return given
    if given not in ("scale", "auto"):
        raise InputError(
            f"gamma cannot be {given!r}: it should be 'scale', 'auto' or a number greater than 0."
        )
    of_all_cells = float(moments.variance.mean() + moments.mean.var()) if given == "scale" else 1.0
    return 1 / (moments.mean.size * of_all_cells) if of_all_cells > 0 else 1.0


def _most_probable(verdict: Verdict) -> np.ndarray:
    return verdict.memberships.argmax(axis=1)


def _winners(n_classes: int, values: np.ndarray) -> np.ndarray:
    return vote(values[:, :, None].copy(), n_classes)[:, 0]


def _against_the_rest(n_classes: int, values: np.ndarray) -> np.ndarray:
    """Each class's wins, plus its summed margins squeezed into (−1/3, 1/3) so that they only part ties."""
    if n_classes == 2:
        return -values[:, 0]
    wins, margins = np.zeros((2, n_classes, len(values)))
    for margin, (first, second) in zip(values.T, class_pairs(n_classes), strict=True):
        wins[first] += margin > 0
        wins[second] += margin <= 0
        margins[first] += margin
        margins[second] -= margin
    return (wins + margins / (3 * (np.abs(margins) + 1))).T
