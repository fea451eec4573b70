"""The members that take rows of numbers, as estimators: kNN, the SVM and logistic regression."""

from dataclasses import replace
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from distclass.compute.graph import Graph, Node
from distclass.compute.matrix import InMemory
from distclass.compute.plan import Budget
from distclass.errors import InputError
from distclass.estimators.base import Classifier, MemberClassifier, Training, member_scorer, member_setting
from distclass.kernels import knn
from distclass.kernels.moments import Moments
from distclass.kernels.svm.decide import class_pairs
from distclass.members.folds import assign_folds
from distclass.members.knn import KNN, neighbours
from distclass.members.logistic import Logistic
from distclass.members.protocol import Arrays, Fitted, Params, Tuned, Verdict
from distclass.members.svm.exact import ExactSVM, decisions, winners
from distclass.members.svm.grid import paths
from distclass.members.svm.sizing import MAX_CLASSES
from distclass.model.decision import Decision
from distclass.model.preprocess import survey
from distclass.scoring.arrays import Output, Scorer, answer_now

_WEIGHTS = ("uniform", "distance", "inverse")
_BYTES_A_NEIGHBOUR = 64
_CALIBRATION_FOLDS = 5


class KNNClassifier(Classifier):
    """Exact k nearest neighbours. Equal distances go to the earlier training row, equal votes to the first class.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many training rows vote.
    metric : {"euclidean", "manhattan", "cosine"}, default="euclidean"
        The distance between rows. Scale the features first.
    weights : {"uniform", "distance", "inverse"}, default="uniform"
        A neighbour at distance d votes with 1, with 1/d, or with 1/(1+d) as in `distclass train`.

    Examples
    --------
    >>> knn = KNNClassifier(3).fit([[0], [1], [2], [8], [9]], ["low", "low", "low", "high", "high"])
    >>> knn.predict([[1.5], [7]]).tolist()
    ['low', 'high']
    >>> knn.kneighbors([[7]], n_neighbors=2)
    (array([[1., 2.]]), array([[3, 4]]))
    """

    _measures_raw_rows = True

    def __init__(self, n_neighbors: int = 5, *, metric: str = "euclidean", weights: str = "uniform") -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.weights = weights

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find each row's nearest training rows, nearest first.

        Parameters
        ----------
        X : array-like, DataFrame or Dask array of shape (n_samples, n_features), default=None
            None finds the neighbours of each training row among the others.
        n_neighbors : int, default=None
            None takes the estimator's own.
        return_distance : bool, default=True
            False returns the positions alone.

        Returns
        -------
        distances, positions : ndarray or Dask array of shape (n_samples, n_neighbors)
            Positions count the training rows. Both are lazy if X is a Dask array.
        """
        check_is_fitted(self)
        k = self._params["k"] if n_neighbors is None else member_setting(KNN, "k", "n_neighbors", n_neighbors)
        if X is None:
            distances, rows = self._among_themselves(k)
        else:
            distances, rows = self._answer(X, self._searcher(k), *self._neighbour_outputs(k))
        return (distances, rows) if return_distance else rows

    def _fit(self, training: Training) -> None:
        if not isinstance(self.weights, str) or self.weights not in _WEIGHTS:
            raise InputError(f"weights cannot be {self.weights!r}: it should be one of {_WEIGHTS}.")
        self._params: Params = {
            "k": member_setting(KNN, "k", "n_neighbors", self.n_neighbors),
            "metric": member_setting(KNN, "metric", "metric", self.metric),
            "weights": self.weights,
        }
        self._rows, self._labels = training.own_copy(training.table), training.labels

    def _scorer(self) -> Scorer:
        searcher = self._searcher(self._params["k"])
        voters = Fitted(self._params, {"labels": self._labels, "class_weights": np.ones(len(self.classes_))})

        def build(graph: Graph, block: Node, budget: Budget) -> Node:
            found = searcher.build(graph, block, budget)
            return graph.add("knn-vote", _vote, found, voters.params, voters.arrays_node(graph))

        return Scorer(build, searcher.seconds_per_row, searcher.bytes_per_row + 16 * len(self.classes_))

    def _searcher(self, k: int) -> Scorer:
        if k > len(self._rows):
            raise InputError(
                f"{k:,} neighbours are needed, and there are {len(self._rows):,} training rows. Lower n_neighbors."
            )
        reference, query = InMemory(self._rows), {"metric": self._params["metric"], "k": k}
        return Scorer(
            lambda graph, block, budget: neighbours(graph, reference, block, query, budget),
            KNN.seconds_per_row(Fitted(query, {}, reference)),
            _BYTES_A_NEIGHBOUR * k,
        )

    def _neighbour_outputs(self, k: int) -> tuple[Output, Output]:
        distances = Output(methodcaller("distances", self._params["metric"]), np.float64, (k,))
        return distances, Output(attrgetter("rows"), np.int64, (k,))

    def _among_themselves(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        check, outputs = self._block_check(self._dtype), self._neighbour_outputs(k + 1)
        distances, rows = answer_now(self._rows, check, self._searcher(k + 1), outputs)
        others = rows != np.arange(len(rows))[:, None]
        others[others.all(axis=1), -1] = False  # earlier copies of the row crowded it out of its own list
        return distances[others].reshape(-1, k), rows[others].reshape(-1, k)


def _vote(found: knn.Neighbours, params: Params, arrays: Arrays) -> Verdict:
    distances = found.distances(params["metric"])
    if params["weights"] == "distance":
        distances = _relative_excess(distances)
    labels = arrays["labels"][found.rows]
    return Verdict.of(knn.memberships(distances, labels, arrays["class_weights"], params["weights"]))


def _relative_excess(distances: np.ndarray) -> np.ndarray:
    """d/nearest − 1, on which 1/(1+d) votes in proportion to 1/d. Exact matches, if any, share the whole vote."""
    nearest = distances[:, :1]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(distances == nearest, 0, distances / nearest - 1)


class SVMClassifier(Classifier):
    """A soft-margin kernel SVM, one against one. The parameters mean what they do in `sklearn.svm.SVC`.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a row on the wrong side of the margin.
    kernel : {"linear", "poly", "rbf", "sigmoid"}, default="rbf"
    gamma : {"scale", "auto"} or float, default="scale"
        The scale of all kernels but "linear": "scale" is 1 / (n_features × X.var()), "auto" is 1 / n_features.
    degree : int, default=3
        The degree of "poly".
    coef0 : float, default=0.0
        The constant term of "poly" and "sigmoid".
    class_weight : dict or "balanced", default=None
        Multiplies C for each class. "balanced" is inverse to the classes' sizes.
    probability : bool, default=False
        Calibrate `predict_proba` on five held-out folds. `predict` is then the most probable class,
        and otherwise the pairwise vote.

    Attributes
    ----------
    support_ : ndarray
        The positions of the support vectors among the training rows, class by class.

    Examples
    --------
    >>> svm = SVMClassifier(kernel="linear").fit([[0], [1], [5], [6]], ["low", "low", "high", "high"])
    >>> svm.predict([[2], [4]]).tolist()
    ['low', 'high']
    >>> svm.support_.tolist()
    [2, 1]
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
        """Compute how strongly each row speaks for each class, as `SVC` does.

        Parameters
        ----------
        X : array-like, DataFrame or Dask array of shape (n_samples, n_features)

        Returns
        -------
        ndarray or Dask array of shape (n_samples,) or (n_samples, n_classes)
            With two classes one value a row, positive for the second. It is lazy if X is a Dask array.
        """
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
        """Estimate the probability of each class for each row. It needs ``probability=True``.

        Parameters
        ----------
        X : array-like, DataFrame or Dask array of shape (n_samples, n_features)

        Returns
        -------
        ndarray or Dask array of shape (n_samples, n_classes)
            In the order of `classes_`; each row sums to 1. It is lazy if X is a Dask array.
        """
        return super().predict_proba(X)

    def _fit(self, training: Training) -> None:
        if not isinstance(self.probability, bool | np.bool_):
            raise InputError(f"probability cannot be {self.probability!r}: it should be True or False.")
        if len(training.classes) > MAX_CLASSES:
            raise InputError(
                f"The SVM takes at most {MAX_CLASSES} classes, and y has {len(training.classes):,}."
            )
        data = training.for_member(self._levels, self.class_weight)
        graph = Graph()
        moments = _column_moments(training, data.levels)
        data = replace(data, spread=float(moments.variance.sum()))
        member = ExactSVM(
            ExactSVM.Settings.parse(self._settings(moments) | {"max_rows": training.table.rows})
        )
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
        return {key: member_setting(ExactSVM, key, key, value) for key, value in given.items()}

    @property
    def _is_calibrated(self) -> bool:
        return "sigmoids" in self._fitted.arrays

    def _scorer(self) -> Scorer:
        return member_scorer(ExactSVM, self._fitted) if self._is_calibrated else self._decider()

    def _decider(self) -> Scorer:
        fitted = self._fitted
        return replace(
            member_scorer(ExactSVM, fitted), build=lambda graph, block, _: decisions(graph, fitted, block)
        )

    def _pick_labels(self) -> Any:
        if self._is_calibrated:
            return partial(_decided, Decision(tuple(self.classes_)))
        return partial(winners, len(self.classes_))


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


def _decided(decision: Decision, verdict: Verdict) -> np.ndarray:
    return decision.decide(verdict.memberships)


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


class LogisticClassifier(MemberClassifier):
    """Multinomial regression with a ridge or lasso penalty. C means what it does in scikit-learn.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the summed log loss against the penalty. Scale the features first.
    penalty : {"ridge", "lasso"}, default="ridge"
        Half the coefficients' summed squares, or their summed sizes, which sets some to 0.
    class_weight : dict or "balanced", default=None
        Multiplies C for each class. "balanced" is inverse to the classes' sizes.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        A row and a number for each class; with two classes, for the second alone.

    Examples
    --------
    >>> X, y = [[0, 1], [1, 0], [5, 0], [6, 1]], ["low", "low", "high", "high"]
    >>> lasso = LogisticClassifier(penalty="lasso").fit(X, y)
    >>> lasso.predict([[2, 0], [4, 0]]).tolist()
    ['low', 'high']
    >>> (lasso.coef_ != 0).tolist()
    [[True, False]]
    """

    _member = Logistic
    _measures_raw_rows = True

    def __init__(
        self, *, C: float = 1.0, penalty: str = "ridge", class_weight: dict[Any, float] | str | None = None
    ) -> None:
        self.C = C
        self.penalty = penalty
        self.class_weight = class_weight

    def _settings(self) -> Params:
        return self._checked(penalty="penalty", C="C")

    def _fit(self, training: Training) -> None:
        super()._fit(training)
        self.coef_, self.intercept_ = self._fitted.arrays["coefficients"], self._fitted.arrays["intercepts"]
