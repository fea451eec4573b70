"""A scikit-learn classifier of the user's as a member. It lives in memory alone: storing it would take a pickle."""

from typing import Any

import numpy as np

from distclass.compute.graph import Graph, Node, each
from distclass.compute.plan import Cost
from distclass.errors import InputError
from distclass.members.protocol import Arrays, Fitted, Member, State, TrainingSet, Tuned, Verdict, accuracy

_SECONDS_A_CELL, _SECONDS_A_ROW = 2e-6, 2e-5  # guesses, about a random forest's


class Foreign(Member):
    name = "estimator"
    takes = "dense"
    gives_posteriors = True

    def __init__(self, estimator: Any, name: str) -> None:
        from sklearn.base import BaseEstimator, is_classifier

        if not (isinstance(estimator, BaseEstimator) and is_classifier(estimator)):
            raise InputError(
                f"members cannot hold {estimator!r}: each should be a name, or a scikit-learn classifier "
                "such as RandomForestClassifier()."
            )
        if not hasattr(estimator, "predict_proba"):
            raise InputError(
                f"The member {estimator!r} has no predict_proba. Wrap it in CalibratedClassifierCV."
            )
        if any(
            key.endswith("class_weight") and isinstance(v, dict) for key, v in estimator.get_params().items()
        ):
            raise InputError(
                f"The member {estimator!r} weights classes by name, and members see them only as numbers. "
                "Give class_weight to CombinedBayesClassifier instead, or use 'balanced'."
            )
        super().__init__()
        self._estimator, self._name = estimator, name

    def tune(self, graph: Graph, data: TrainingSet) -> Node:
        given = self._given(graph, data)
        folds = [
            graph.add(f"{self._name}-fold", _run_fold, *given, data.folds == n) for n in range(data.n_folds)
        ]
        truth = data.labels, data.folds, data.class_weights
        return graph.add(f"{self._name}-join", _out_of_fold, each(folds), self._estimator, *truth)

    def fit(self, graph: Graph, data: TrainingSet, tuned: Node) -> Node:
        return graph.add(f"{self._name}-fit", _fit, *self._given(graph, data), tuned)

    def training_cost(self, data: TrainingSet, sample: TrainingSet) -> Cost:
        rows = data.dense.rows + (sample.n_folds - 1) * sample.dense.rows
        return Cost(_SECONDS_A_CELL * rows * data.dense.width, _bytes(data))

    @staticmethod
    def verdict(arrays: Arrays, block: np.ndarray) -> Verdict:
        """By Bayes' rule, counting a class w times multiplies its posterior by w. That needs no `sample_weight`."""
        estimator = arrays["estimator"].item()
        found = np.zeros((len(block), len(arrays["weights"])))
        if len(block):
            found[:, arrays["classes"]] = estimator.predict_proba(block.copy())
        found *= arrays["weights"]
        if not (np.isfinite(found).all() and found.min(initial=0) >= 0 and found.any(axis=1).all()):
            raise InputError(f"The member {estimator!r} gave values that are no probabilities.")
        return Verdict.of(found / found.sum(axis=1, keepdims=True))

    @classmethod
    def seconds_per_row(cls, fitted: Fitted) -> float:
        return _SECONDS_A_ROW

    def _given(self, graph: Graph, data: TrainingSet) -> tuple[Any, ...]:
        from sklearn.base import clone

        data.budget.require(_bytes(data), f"{self._name} on {data.dense.rows:,} rows")
        estimator, given, changed = clone(self._estimator), self._estimator.get_params(), {}
        for key, value in given.items():
            if key.rpartition("__")[2] == "random_state" and value is None:
                changed[key] = data.seed
            elif key.endswith("n_jobs") and (value is not None or f"{key[:-6]}num_leaves" in given):
                changed[key] = (
                    1  # Dask's threads are the only parallelism, and to LightGBM None means all cores
                )
        dense = data.dense.whole(graph)
        return estimator.set_params(**changed), dense, data.labels, data.class_weights


def _bytes(data: TrainingSet) -> int:
    return 2 * data.dense.nbytes


def _fitted(estimator: Any, dense: np.ndarray, labels: np.ndarray, class_weights: np.ndarray) -> Arrays:
    """Some classifiers want the classes numbered without gaps, and a fold may lack one."""
    from sklearn.base import clone

    classes, codes = np.unique_inverse(labels)
    try:
        fitted = clone(estimator).fit(dense.copy(), codes)
    except Exception as error:
        raise InputError(f"The member {estimator!r} could not be fitted: {error}") from error
    holder = np.empty((), object)
    holder[()] = fitted
    return {"estimator": holder, "classes": classes, "weights": class_weights}


def _run_fold(
    estimator: Any, dense: np.ndarray, labels: np.ndarray, class_weights: np.ndarray, held_out: np.ndarray
) -> np.ndarray:
    arrays = _fitted(estimator, dense[~held_out], labels[~held_out], class_weights)
    return Foreign.verdict(arrays, dense[held_out]).memberships


def _out_of_fold(
    by_fold: list[np.ndarray],
    estimator: Any,
    labels: np.ndarray,
    folds: np.ndarray,
    class_weights: np.ndarray,
) -> Tuned:
    found = np.empty((len(labels), len(class_weights)))
    found[np.argsort(folds, kind="stable")] = np.vstack(by_fold)
    params = {"estimator": " ".join(repr(estimator).split())}
    return Tuned(params, accuracy(labels, found.argmax(axis=1), class_weights), found)


def _fit(
    estimator: Any, dense: np.ndarray, labels: np.ndarray, class_weights: np.ndarray, tuned: Tuned
) -> State:
    return State(tuned.params, _fitted(estimator, dense, labels, class_weights))
