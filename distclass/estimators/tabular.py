"""The members that take a table as it is, with categories and missing values, as estimators."""

from abc import abstractmethod
from typing import Any, ClassVar

from distclass.compute.graph import Graph
from distclass.estimators.base import Classifier, Training, encoded, member_scorer, member_setting
from distclass.estimators.inputs import ByPosition
from distclass.members import C45, BayesNet, NaiveBayes
from distclass.members.protocol import Fitted, Member, Params, Tuned
from distclass.scoring.arrays import Encoder, Scorer


class _TableClassifier(Classifier):
    _member: ClassVar[type[Member]]
    categorical_features: Any

    @abstractmethod
    def _settings(self) -> Params:
        """The parameters under the member's keys."""

    def _setting(self, key: str, name: str) -> Params:
        return {key: member_setting(self._member, key, name, getattr(self, name))}

    def _read(self, X: Any) -> tuple[Encoder, Any]:
        columns = ByPosition.learn(X, self.categorical_features)
        self._levels = columns.levels
        return columns, encoded(X, columns)

    def _fit(self, training: Training) -> None:
        settings, graph = self._settings(), Graph()
        member, data = self._member(self._member.Settings.parse(settings)), training.for_member(self._levels)
        state = training.fit_member(member, data, graph, graph.constant("settings", Tuned(settings)))
        self._fitted = Fitted(state.params, state.arrays)

    def _scorer(self) -> Scorer:
        return member_scorer(self._member, self._fitted)


class NaiveBayesClassifier(_TableClassifier):
    """Naive Bayes over Gaussian and categorical features. Missing values are left out.

    Parameters
    ----------
    var_smoothing : float, default=1e-9
        The share of each feature's own variance that is added to its variance within a class.
    alpha : float, default=1.0
        What is added to the count of every category.
    categorical_features : positions, names or a mask of columns, default=None
        None takes a DataFrame's categorical and text columns.

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame({"size": [1, 2, None, 8, 9], "edge": ["even", "even", "even", "rough", "rough"]})
    >>> NaiveBayesClassifier().fit(X, [0, 0, 0, 1, 1]).predict(X).tolist()
    [0, 0, 0, 1, 1]
    """

    _member = NaiveBayes

    def __init__(
        self, *, var_smoothing: float = 1e-9, alpha: float = 1.0, categorical_features: Any = None
    ) -> None:
        self.var_smoothing = var_smoothing
        self.alpha = alpha
        self.categorical_features = categorical_features

    def _settings(self) -> Params:
        return self._setting("smoothing", "var_smoothing") | self._setting("alpha", "alpha")


class BayesNetClassifier(_TableClassifier):
    """A tree-augmented Bayesian network over features cut at their quantiles.

    Parameters
    ----------
    n_bins : int, default=6
        Into how many intervals a numeric feature is cut.
    smoothing : float, default=8.0
        The strength of the tables' smoothing, in rows.
    categorical_features : positions, names or a mask of columns, default=None
        None takes a DataFrame's categorical and text columns.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> BayesNetClassifier(n_bins=4).fit(X, y).predict(X[::50]).tolist()
    [0, 1, 2]
    """

    _member = BayesNet

    def __init__(self, *, n_bins: int = 6, smoothing: float = 8.0, categorical_features: Any = None) -> None:
        self.n_bins = n_bins
        self.smoothing = smoothing
        self.categorical_features = categorical_features

    def _settings(self) -> Params:
        return self._setting("bins", "n_bins") | self._setting("smoothing", "smoothing")


class C45Classifier(_TableClassifier):
    """C4.5 trees boosted by AdaBoost.M1. The probabilities are the trees' shares of the vote.

    Parameters
    ----------
    n_estimators : int, default=10
        The most rounds of boosting; 1 is a single tree.
    min_samples_leaf : int, default=2
        A split needs two branches with at least this many rows.
    confidence : float, default=0.25
        Of the pruning, up to 0.5. Lower values prune more.
    categorical_features : positions, names or a mask of columns, default=None
        None takes a DataFrame's categorical and text columns.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> C45Classifier(n_estimators=1).fit(X, y).score(X, y)
    0.98
    """

    _member = C45

    def __init__(
        self,
        n_estimators: int = 10,
        *,
        min_samples_leaf: int = 2,
        confidence: float = 0.25,
        categorical_features: Any = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.min_samples_leaf = min_samples_leaf
        self.confidence = confidence
        self.categorical_features = categorical_features

    def _settings(self) -> Params:
        return (
            self._setting("rounds", "n_estimators")
            | self._setting("min_leaf", "min_samples_leaf")
            | self._setting("confidence", "confidence")
        )
