"""The labelled rows that a model learns from, and their checks. Features stay where they are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.graph import Graph
from distclass.compute.matrix import Matrix, Stored
from distclass.compute.runner import Runner
from distclass.errors import InputError, quoted
from distclass.messages import warn
from distclass.model.decision import Decision
from distclass.store.columns import to_numpy
from distclass.store.feature_store import Dataset
from distclass.store.schema import MAX_CLASSES, Schema, View, class_position

_LEAST_ROWS, _MOST_ROWS, _MOST_CELLS = 20, 2000, 10**6  # of the sample that is searched for giveaways
_TOLERANCE = 0.02  # of the label changes that chance would give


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
    group_names: pa.Array | None = None  # what the codes stand for, case by case
    images: str | None = None  # these two as `Dataset` gives them, whichever cases are selected
    files: np.ndarray | None = None

    @classmethod
    def of(
        cls, dataset: Dataset, classes: Sequence[Any] | None = None, positive: Any | None = None
    ) -> "Cases":
        """The rows that have a label and could be read."""
        rows, labels = _usable_rows(dataset)
        found = _sorted_classes(dataset, labels)
        order = found if classes is None else _in_given_order(found, classes)
        codes = pc.index_in(labels, pa.array(order, labels.type)).to_numpy()
        groups = dataset.columns["group"].read().take(rows) if "group" in dataset.columns else None
        return cls(
            Stored(dataset.X).select(rows),
            dataset.schema,
            tuple(order),
            codes,
            None if groups is None else group_codes(groups),
            to_numpy(dataset.columns["id"].read().take(rows)),
            rows,
            grouped_by=dataset.grouped_by,
            ordinal=classes is not None,
            positive=None if positive is None else find_class(positive, order, "--positive"),
            group_names=groups,
            images=dataset.images,
            files=dataset.file_hashes() if dataset.images else None,
        )

    def select(self, rows: np.ndarray) -> "Cases":
        groups = None if self.groups is None else self.groups[rows]
        parts = {
            "labels": self.labels[rows],
            "groups": groups,
            "ids": self.ids[rows],
            "rows": self.rows[rows],
            "group_names": None if self.group_names is None else self.group_names.take(rows),
        }
        return replace(self, matrix=self.matrix.select(rows), **parts)

    def of_view(self, view: View) -> "Cases":
        return replace(self, matrix=self.matrix.part(view.columns), schema=self.schema.of_view(view))

    @property
    def decision(self) -> Decision:
        return Decision.of(self.classes, self.ordinal, self.positive)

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


def warn_of_ungrouped(rows: int) -> None:
    warn(
        f"{rows:,} of the rows have no group, so each counts as a group of its own. "
        "If they share a patient with other rows, every figure is flattered."
    )


def group_codes(groups: pa.Array) -> np.ndarray:
    """Codes in order of first appearance. A row without a group is a group of its own."""
    encoded = groups.dictionary_encode()
    codes = np.array(encoded.indices.fill_null(-1).to_numpy(), np.int32)
    if groups.null_count:
        warn_of_ungrouped(groups.null_count)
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


def warn_of_giveaways(runner: Runner, cases: Cases) -> None:
    """Warn of a column that alone gives the label away: usually a leak, such as the diagnosis under another name."""
    total, random = len(cases.labels), np.random.default_rng(0)
    size = min(total, _MOST_ROWS, max(10 * _LEAST_ROWS, _MOST_CELLS // cases.matrix.width))
    rows, graph = np.sort(random.choice(total, size, replace=False)), Graph()
    task = graph.add(
        "giveaways", _giveaways, cases.matrix.take(graph, rows), cases.labels[rows], random.permutation(size)
    )
    [columns] = runner.compute(graph, [task])
    if len(columns):
        warn(
            f"Column {quoted(cases.schema.names[column] for column in columns)} alone gives the label away. "
            "If it would not be known for a new case, leave it out with --drop."
        )


def _giveaways(table: np.ndarray, labels: np.ndarray, shuffle: np.ndarray) -> np.ndarray:
    """Sorted by such a column, the label changes only between classes, or only where one of few values does."""
    table, labels = table[shuffle], labels[shuffle]  # or rows sorted by class would stay so among ties
    shares = np.bincount(labels) / len(labels)
    if len(labels) * (1 - shares.max()) < _LEAST_ROWS / 2:
        return np.empty(0, int)
    allowed = _TOLERANCE * len(labels) * (1 - shares @ shares)
    order = np.argsort(np.asfortranarray(table), axis=0)
    values, changes = np.take_along_axis(table, order, 0), np.diff(labels[order], axis=0) != 0
    ties = (values[1:] == values[:-1]) | (np.isnan(values[1:]) & np.isnan(values[:-1]))
    by_range = changes.sum(axis=0) <= np.count_nonzero(shares) - 1 + allowed
    by_value = (ties.mean(axis=0) >= 0.9) & ((changes & ties).sum(axis=0) <= allowed)
    return np.flatnonzero(by_range | by_value)
