"""The labelled rows that a model learns from. Their features stay where they are; the rest is in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.matrix import Matrix, Stored
from distclass.errors import InputError, quoted
from distclass.messages import warn
from distclass.options.settings import listed
from distclass.store.columns import to_numpy
from distclass.store.feature_store import Dataset
from distclass.store.schema import MAX_CLASSES, Schema, class_position


@dataclass(frozen=True, eq=False)
class Cases:
    matrix: Matrix
    schema: Schema
    classes: tuple[Any, ...]
    labels: np.ndarray  # int32 positions among the classes
    groups: np.ndarray | None  # int32 codes
    ids: np.ndarray
    rows: np.ndarray  # where each case is in its data set
    grouped_by: str | None = None
    ordinal: bool = False
    positive: Any | None = None

    @classmethod
    def of(
        cls, dataset: Dataset, classes: str | Sequence[Any] | None = None, positive: Any | None = None
    ) -> "Cases":
        """The rows that have a label and could be read."""
        rows, labels = _usable_rows(dataset)
        found = _sorted_classes(dataset, labels)
        order = found if classes is None else _in_given_order(found, listed(classes))
        codes = pc.index_in(labels, pa.array(order, labels.type)).to_numpy()
        groups = dataset.column("group")
        return cls(
            Stored(dataset.X).select(rows),
            dataset.schema,
            tuple(order),
            codes,
            None if groups is None else group_codes(groups.take(rows)),
            to_numpy(dataset.columns["id"].read().take(rows)),
            rows,
            grouped_by=dataset.grouped_by,
            ordinal=classes is not None,
            positive=None if positive is None else find_class(positive, order, "--positive"),
        )

    def select(self, rows: np.ndarray) -> "Cases":
        groups = None if self.groups is None else self.groups[rows]
        parts = {
            "labels": self.labels[rows],
            "groups": groups,
            "ids": self.ids[rows],
            "rows": self.rows[rows],
        }
        return replace(self, matrix=self.matrix.select(rows), **parts)

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.classes))


def find_class(given: Any, classes: Sequence[Any], option: str) -> Any:
    """The class that a value from the command line or from Python stands for."""
    if (place := class_position(given, classes)) >= 0:
        return classes[place]
    raise InputError(
        f"{option} names {given!r}, which is not a class. The classes are {quoted(classes, most=12)}."
    )


def group_codes(groups: pa.Array) -> np.ndarray:
    """Codes in order of first appearance. A row without a group is a group of its own."""
    encoded = groups.dictionary_encode()
    codes = np.array(encoded.indices.fill_null(-1).to_numpy(), np.int32)
    if groups.null_count:
        warn(f"{groups.null_count:,} of the rows have no group, so each counts as a group of its own.")
        codes[codes < 0] = len(encoded.dictionary) + np.arange(groups.null_count)
    return codes


def _usable_rows(dataset: Dataset) -> tuple[np.ndarray, pa.Array]:
    labels, errors = dataset.column("label"), dataset.column("error")
    if labels is None:
        among = f" Its columns are {quoted(dataset.schema.names, most=8)}." if dataset.schema.named else ""
        raise InputError(
            f"{dataset.name!r} has no labels. Give --label when the source is read, or pass y=.{among}"
        )
    usable = to_numpy(labels.is_valid())
    if labels.null_count:
        warn(f"{labels.null_count:,} of the {dataset.rows:,} rows have no label, and are skipped.")
    if errors is not None and errors.null_count < len(errors):
        warn(
            f"{len(errors) - errors.null_count:,} of the {dataset.rows:,} rows could not be read, and are skipped."
        )
        usable = usable & to_numpy(errors.is_null())
    rows = np.flatnonzero(usable)
    return rows, labels if len(rows) == len(labels) else labels.take(rows)


def _sorted_classes(dataset: Dataset, labels: pa.Array) -> list[Any]:
    distinct = labels.unique()
    if len(distinct) > MAX_CLASSES:
        raise InputError(
            f"The labels of {dataset.name!r} are {quoted(distinct[:3].to_pylist())} and {len(distinct) - 3:,} more, "
            f"and the limit is {MAX_CLASSES:,} classes. Check that --label names the right column."
        )
    classes = sorted(distinct.to_pylist())
    if not classes:
        raise InputError(f"{dataset.name!r} has no labelled rows to learn from.")
    if len(classes) == 1:
        raise InputError(
            f"All rows of {dataset.name!r} are of one class, {classes[0]!r}. Training needs at least two."
        )
    return classes


def _in_given_order(found: list[Any], given: Sequence[Any]) -> list[Any]:
    order = [find_class(name, found, "--classes") for name in given]
    if len(set(order)) < len(order):
        raise InputError(f"--classes names {next(name for name in order if order.count(name) > 1)!r} twice.")
    if left_out := [name for name in found if name not in order]:
        raise InputError(f"--classes leaves out {quoted(left_out)}. It must list every class.")
    return order
