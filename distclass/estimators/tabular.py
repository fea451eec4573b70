"""The members that take a table as it is, with categories and missing values, as estimators."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from distclass.estimators.base import MemberClassifier, encoded
from distclass.estimators.inputs import ByPosition
from distclass.members import C45, GBM, BayesNet, NaiveBayes
from distclass.members.gbm.member import gain_shares
from distclass.members.protocol import Params
from distclass.scoring.arrays import Encoder


class _TableClassifier(MemberClassifier):
    categorical_features: Any

    def _read(self, X: Any) -> tuple[Encoder, Any]:
        columns = ByPosition.learn(X, self.categorical_features)
        self._levels = columns.levels
        return columns, encoded(X, columns)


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
        return self._checked(smoothing="var_smoothing", alpha="alpha")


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
        return self._checked(bins="n_bins", smoothing="smoothing")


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
        return self._checked(rounds="n_estimators", min_leaf="min_samples_leaf", confidence="confidence")


class GBMClassifier(_TableClassifier):
    """Gradient-boosted trees, grown by LightGBM. The parameters mean what they do in `LGBMClassifier`.

    It equals `LGBMClassifier` with ``min_data_in_bin=1`` and ``max_delta_step=1/learning_rate``, while one task
    holds the rows and they have under 4 million cells. Beyond that, the bins follow from a smaller sample.

    Parameters
    ----------
    n_estimators : int, default=100
        The rounds of boosting.
    learning_rate : float, default=0.1
        The share of each tree's step that is taken.
    num_leaves : int, default=31
        The most leaves of a tree.
    min_child_samples : int, default=20
        The fewest rows in a leaf.
    class_weight : dict or "balanced", default=None
        The weight of each class's rows. "balanced" is inverse to the classes' sizes.
    categorical_features : positions, names or a mask of columns, default=None
        None takes a DataFrame's categorical and text columns.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> trees = GBMClassifier(n_estimators=20).fit(X, y)
    >>> trees.predict(X[::50]).tolist()
    [0, 1, 2]
    >>> int(trees.feature_importances_.argmax())
    2
    """

    _member = GBM

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        learning_rate: float = 0.1,
        num_leaves: int = 31,
        min_child_samples: int = 20,
        class_weight: dict[Any, float] | str | None = None,
        categorical_features: Any = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.num_leaves = num_leaves
        self.min_child_samples = min_child_samples
        self.class_weight = class_weight
        self.categorical_features = categorical_features

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the gain of all splits."""
        check_is_fitted(self)
        return gain_shares(self._fitted.arrays)

    def _settings(self) -> Params:
        given = self._checked(
            rounds="n_estimators",
            learning_rate="learning_rate",
            leaves="num_leaves",
            min_leaf="min_child_samples",
        )
        return given | {"column_share": 1.0, "random_share": 0.0, "bins": 255, "smoothing": 0.0}
