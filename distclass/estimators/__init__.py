"""scikit-learn classifiers that run on the active Dask scheduler. docs/python.md is their manual."""

from distclass.estimators.combined import CombinedBayesClassifier
from distclass.estimators.dense import KNNClassifier, LogisticClassifier, SVMClassifier
from distclass.estimators.tabular import (
    BayesNetClassifier,
    C45Classifier,
    GBMClassifier,
    NaiveBayesClassifier,
)

__all__ = [
    "BayesNetClassifier",
    "C45Classifier",
    "CombinedBayesClassifier",
    "GBMClassifier",
    "KNNClassifier",
    "LogisticClassifier",
    "NaiveBayesClassifier",
    "SVMClassifier",
]
