"""What the estimators share: scikit-learn's conventions around a fit graph and a prediction graph.

Some members read a Dask array more than once in `fit`, so a costly one is best persisted. A lazy result must be
computed on the cluster that was current when it was made.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, ClassVar, Self

import dask.array as da
import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from distclass.compute.graph import Graph, Node
from distclass.compute.in_memory import active_runner, computed
from distclass.compute.matrix import InMemory, Lazy, Mapped, Matrix
from distclass.compute.plan import logical_blocks
from distclass.compute.runner import IN_THIS_THREAD, Runner
from distclass.errors import InputError, quoted
from distclass.estimators.inputs import (
    BlockCheck,
    as_numbers,
    as_rows,
    encode_labels,
    read_groups,
    weights_of_classes,
    with_known_chunks,
)
from distclass.kernels.dense import LARGEST_SCALED, LARGEST_VALUE
from distclass.members.folds import units_per_class
from distclass.members.protocol import Fitted, Member, Params, State, TrainingSet, Tuned
from distclass.messages import warn
from distclass.model.cases import group_codes, warn_of_ungrouped
from distclass.model.preprocess import working_dtype
from distclass.scoring.arrays import Encoder, Output, Scorer, answer_lazily, answer_now


@dataclass(frozen=True, eq=False)
class Training:
    """The rows that an estimator is fitted on, and the runner that fits it."""

    table: Matrix
    is_lazy: bool
    classes: np.ndarray
    labels: np.ndarray
    group_names: pa.Array | None

    def __post_init__(self) -> None:
        for name, values in (("y", self.labels), ("groups", self.groups)):
            if values is not None and len(values) != self.table.rows:
                raise InputError(
                    f"Found inconsistent numbers of samples: X has {self.table.rows:,} and {name} has {len(values):,}."
                )

    @cached_property
    def groups(self) -> np.ndarray | None:
        if self.group_names is not None and self.group_names.null_count:
            warn_of_ungrouped(self.group_names.null_count)
        return None if self.group_names is None else group_codes(self.group_names)

    @cached_property
    def runner(self) -> Runner:
        return active_runner()

    @property
    def reader(self) -> Runner:
        """Runs a light pass over the rows where they are: sending them would cost more than the pass."""
        return self.runner if self.is_lazy else IN_THIS_THREAD

    def for_member(self, levels: np.ndarray, class_weight: Any) -> TrainingSet:
        """The rows as they are: unscaled and in one fold."""
        return TrainingSet(
            table=self.table,
            dense=self.table,
            levels=levels,
            spread=float("nan"),  # only the SVM needs it, and measures it
            labels=self.labels,
            class_weights=weights_of_classes(class_weight, self.classes, self.labels),
            groups=self.groups,
            folds=np.zeros(self.table.rows, np.int32),
            seed=0,
            budget=self.runner.budget,
        )

    def fit_member(self, member: Member, data: TrainingSet, graph: Graph, tuned: Node) -> State:
        nodes = [graph.add("warnings", getattr, tuned, "warnings"), member.fit(graph, data, tuned)]
        of_tuning, state = self.runner.compute(graph, nodes)
        for text in (*of_tuning, *state.warnings):
            warn(text)
        return state

    def own_copy(self, matrix: Matrix) -> np.ndarray:
        """These rows in the estimator's own memory, where neither the caller nor a cluster can change them."""
        graph = Graph()
        blocks = [matrix.take(graph, rows) for rows in logical_blocks(matrix.rows, matrix.width)]
        return np.concatenate(self.reader.compute(graph, blocks))

    def detached(self, fitted: Fitted) -> Fitted:
        return fitted if fitted.kept is None else replace(fitted, kept=InMemory(self.own_copy(fitted.kept)))

    def review_folds(self, count: int) -> None:
        """Unlike `train`, go on with a class too small for the folds: an outer search may have thinned it."""
        if self.groups is not None and not self.groups.any():
            raise InputError(
                "All rows are in one group, so none can be held out. Pass other groups, or none."
            )
        units = units_per_class(self.labels, self.groups, len(self.classes))
        if rare := self.classes[units < count].tolist():
            warn(
                f"Class {quoted(rare)} has fewer {'rows' if self.groups is None else 'groups'} than the "
                f"{count} folds, so its probabilities rest on very few cases."
            )


class Classifier(ClassifierMixin, BaseEstimator, ABC):
    """A subclass gives `_fit`, and a `_scorer` whose answers have `labels` and `memberships`."""

    # Whether it takes distances between rows that nothing imputes or scales.
    _measures_raw_rows: ClassVar[bool] = False
    _probabilities = "memberships"  # the field of an answer that has them

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit now, on the active Dask scheduler.

        Parameters
        ----------
        X : array-like, DataFrame or Dask array of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            The classes: whole numbers or text.
        groups : array-like of shape (n_samples,), default=None
            The patient of each row. Inner folds, where there are any, never part a group.

        Returns
        -------
        self
        """
        self.__dict__.pop("classes_", None)  # a fit that fails must not leave half of the last one in use
        X = as_rows(X)
        is_lazy = isinstance(X, da.Array)
        X = with_known_chunks(X) if is_lazy else X
        if 0 in X.shape:
            raise InputError(f"X has the shape {X.shape}, so there is nothing to learn from.")
        classes, labels = encode_labels(validate_data(self, y=computed(y)))
        validate_data(self, X, skip_check_array=True)
        self._encode, values = self._read(X)
        self._dtype = working_dtype(values.dtype)
        source: Matrix = Lazy(values) if is_lazy else InMemory(values)
        table = Mapped(source, "check", self._block_check(self._dtype), source.width, self._dtype)
        self._fit(Training(table, is_lazy, classes, labels, read_groups(groups)))
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> Any:
        """Predict the class of each row.

        Parameters
        ----------
        X : array-like, DataFrame or Dask array of shape (n_samples, n_features)

        Returns
        -------
        ndarray or Dask array of shape (n_samples,)
            Values of `classes_`. It is lazy if X is a Dask array.
        """
        check_is_fitted(self)
        [positions] = self._answer(X, self._scorer(), Output(self._pick_labels(), np.int32))
        if isinstance(positions, da.Array):
            return positions.map_blocks(partial(np.take, self.classes_), meta=self.classes_[:0])
        return self.classes_[positions]

    def predict_proba(self, X: Any) -> Any:
        """Estimate the probability of each class for each row.

        Parameters
        ----------
        X : array-like, DataFrame or Dask array of shape (n_samples, n_features)

        Returns
        -------
        ndarray or Dask array of shape (n_samples, n_classes)
            In the order of `classes_`; each row sums to 1. It is lazy if X is a Dask array.
        """
        check_is_fitted(self)
        output = Output(attrgetter(self._probabilities), np.float64, self.classes_.shape)
        return self._answer(X, self._scorer(), output)[0]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = not self._measures_raw_rows
        return tags

    @abstractmethod
    def _fit(self, training: Training) -> None: ...

    @abstractmethod
    def _scorer(self) -> Scorer: ...

    def _read(self, X: Any) -> tuple[Encoder, Any]:
        """What turns rows like these into numbers, and these rows as numbers. It sets the columns' `_levels`."""
        self._levels = np.zeros(X.shape[1], np.int64)
        return as_numbers, encoded(X, as_numbers)

    def _pick_labels(self) -> Any:
        return attrgetter("labels")

    def _answer(self, X: Any, scorer: Scorer, *outputs: Output) -> list[Any]:
        X = as_rows(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        if isinstance(X, da.Array):
            return answer_lazily(X, self._encode, self._query_check(X.dtype), scorer, outputs)
        values = self._encode(X)
        return answer_now(values, self._query_check(values.dtype), scorer, outputs)

    def _query_check(self, dtype: np.dtype) -> BlockCheck:
        """Distances use all the digits of a query. Thresholds need it rounded as the training rows were."""
        wider = np.promote_types(self._dtype, working_dtype(dtype))
        return self._block_check(wider if self._measures_raw_rows else self._dtype)

    def _block_check(self, dtype: np.dtype) -> BlockCheck:
        if self._measures_raw_rows:
            return BlockCheck(dtype, LARGEST_SCALED, allow_nan=False)
        return BlockCheck(dtype, LARGEST_VALUE, allow_nan=True)


class MemberClassifier(Classifier):
    """One member, fitted with the settings that its parameters give and no search."""

    _member: ClassVar[type[Member]]

    @abstractmethod
    def _settings(self) -> Params:
        """The parameters under the member's keys."""

    def _checked(self, **names: str) -> Params:
        """Give each of these keys of the member the value of the parameter that is named for it."""
        return {
            key: member_setting(self._member, key, name, getattr(self, name)) for key, name in names.items()
        }

    def _fit(self, training: Training) -> None:
        settings, graph = self._settings(), Graph()
        member = self._member(self._member.Settings.parse(settings))
        data = training.for_member(self._levels, getattr(self, "class_weight", None))
        state = training.fit_member(member, data, graph, graph.constant("settings", Tuned(settings)))
        self._fitted = Fitted(state.params, state.arrays)

    def _scorer(self) -> Scorer:
        return member_scorer(self._member, self._fitted)


def encoded(X: Any, encode: Encoder) -> Any:
    """The rows as numbers. A Dask array stays one."""
    if not isinstance(X, da.Array):
        return encode(X)
    return X.rechunk({1: -1}).map_blocks(encode, meta=encode(np.empty((0, X.shape[1]), X.dtype)))


def member_scorer(member: type[Member], fitted: Fitted) -> Scorer:
    return Scorer(
        lambda graph, block, budget: member.predict(graph, fitted, block, budget),
        member.seconds_per_row(fitted),
        member.bytes_per_row(fitted),
    )


def member_setting(member: type[Member], key: str, name: str, value: Any) -> Any:
    """A parameter's value, held to the rules of the member's `key`. Errors call it `name`."""
    if value is None or not np.isscalar(value):
        raise InputError(f"{name} cannot be {value!r}: it should be one value. GridSearchCV tries several.")
    try:
        return getattr(member.Settings.parse({key: value}), key)[0]
    except InputError as error:
        raise InputError(name + str(error).removeprefix(key)) from None
