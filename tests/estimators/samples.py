"""Small data sets, and one estimator of each kind."""

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification

from distclass.estimators import (
    BayesNetClassifier,
    C45Classifier,
    CombinedBayesClassifier,
    GBMClassifier,
    KNNClassifier,
    LogisticClassifier,
    NaiveBayesClassifier,
    SVMClassifier,
)

QUICK = {
    "svm.C": 1,
    "svm.gamma": 0.1,
    "knn.k": [3, 5],
    "knn.metric": "euclidean",
    "c45.rounds": 3,
    "bn.bins": 3,
    "gbm.rounds": 5,
}
ESTIMATORS = [
    KNNClassifier(),
    SVMClassifier(probability=True),
    LogisticClassifier(),
    NaiveBayesClassifier(),
    BayesNetClassifier(),
    C45Classifier(3),
    GBMClassifier(5),
    CombinedBayesClassifier(settings=QUICK, cv=3),
]


def kind(estimator):
    return type(estimator).__name__


def numbers(rows=150, classes=3):
    """Training rows, their labels, and 40 other rows."""
    X, y = make_classification(rows + 40, 6, n_informative=4, n_classes=classes, random_state=0)
    return X[:rows], y[:rows], X[rows:]


def frame(rows=120):
    """A table whose label follows from its text column."""
    random = np.random.default_rng(0)
    shape = random.choice(["round", "oval", "lobular"], rows)
    table = pd.DataFrame(
        {
            "age": np.where(random.random(rows) < 0.1, np.nan, random.normal(55, 9, rows)),
            "shape": shape,
            "margin": pd.Categorical(random.choice([5, 1, 3], rows)),
        }
    )
    return table, np.where(shape == "oval", "malignant", "benign")
