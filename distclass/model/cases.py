"""The labelled rows that a model learns from, and their checks. Features stay where they are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.matrix import Matrix, Stored
from distclass.errors import InputError, quoted
from distclass.inputs.tables.keys import key_hashes
from distclass.messages import unheard, warn
from distclass.model.decision import Decision
from distclass.model.seen import Seen
from distclass.store.columns import to_numpy
from distclass.store.feature_store import Dataset
from distclass.store.schema import MAX_CLASSES, Schema, View, class_position, key_column


@dataclass(frozen=True)
class Links:
    """What was found to belong together."""

    by_kind: dict[str, int] = field(default_factory=dict)  # each kind of evidence, and the rows that it links
    by_name: dict[str, int] = field(default_factory=dict)  # the same for each source but the given groups
    patient_key: str | None = None  # the stated identity that takes the place of groups

    def to_json(self) -> dict[str, Any]:
        return {"linked": self.by_kind, "linked_by": self.by_name}


@dataclass(frozen=True, eq=False)
class Cases:
    matrix: Matrix
    schema: Schema
    classes: tuple[Any, ...]
    labels: np.ndarray  # int32 positions among the classes
    groups: np.ndarray | None  # int32 codes of what no fold parts: as given, and after `linked` its units
    ids: np.ndarray
    rows: np.ndarray  # where each case is in its data set
    grouped_by: str | None = None
    ordinal: bool = False
    positive: Any | None = None
    group_names: pa.Array | None = None  # as given, case by case
    images: str | None = None  # these two as `Dataset` gives them, whichever cases are selected
    files: np.ndarray | None = None
    patients: np.ndarray | None = None  # what --per-group judges: the given groups, or a stated identity
    keys: Mapping[str, pa.Array] = field(default_factory=dict)  # those of the schema, until they are `linked`
    links: Links = field(default_factory=Links)  # these two are of all cases, whichever are selected
    seen: Seen | None = None

    @classmethod
    def of(
        cls, dataset: Dataset, classes: Sequence[Any] | None = None, positive: Any | None = None
    ) -> "Cases":
        """The rows that have a label and could be read, with the classes in their given or declared order."""
        rows, labels = _usable_rows(dataset)
        found = _sorted_classes(dataset, labels)
        classes = _declared(found, dataset.schema.order) if classes is None else classes
        order = found if classes is None else _in_given_order(found, classes)
        return replace(
            cls._of_rows(dataset, rows, labels, order),
            ordinal=classes is not None,
            positive=None if positive is None else find_class(positive, order, "--positive"),
            images=dataset.images,
            files=dataset.file_hashes() if dataset.images else None,
        )

    @classmethod
    def of_test_set(cls, dataset: Dataset) -> "Cases":
        """The same rows of data that is not learnt from, whatever classes it has."""
        with unheard():  # its unlabelled and failed rows are scored too, and reported then
            rows, labels = _usable_rows(dataset)
        return cls._of_rows(dataset, rows, labels, labels.unique().to_pylist())

    @classmethod
    def _of_rows(cls, dataset: Dataset, rows: np.ndarray, labels: pa.Array, classes: list[Any]) -> "Cases":
        names = dataset.columns["group"].read(rows) if "group" in dataset.columns else None
        if names is not None and names.null_count:
            warn_of_ungrouped(names.null_count)
        groups = None if names is None else group_codes(names)
        keys = {
            name: column for name in dataset.schema.keys if (column := dataset.columns.get(key_column(name)))
        }
        return cls(
            Stored(dataset.X).select(rows),
            dataset.schema,
            tuple(classes),
            pc.index_in(labels, pa.array(classes, labels.type)).to_numpy(),
            groups,
            to_numpy(dataset.columns["id"].read().take(rows)),
            rows,
            grouped_by=dataset.grouped_by,
            group_names=names,
            patients=groups,
            keys={name: column.read(rows) for name, column in keys.items()},
        )

    def select(self, rows: np.ndarray) -> "Cases":
        parts = {
            "labels": self.labels[rows],
            "groups": None if self.groups is None else self.groups[rows],
            "patients": None if self.patients is None else self.patients[rows],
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
    """Number the groups as they appear, whatever their letter case and padding. A row without one is its own."""
    encoded = key_hashes(groups).dictionary_encode()
    codes = np.array(encoded.indices.fill_null(-1).to_numpy(), np.int32)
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
    if errors is not None and (failed := len(errors) - errors.null_count):
        warn(f"{failed:,} of the {dataset.rows:,} rows could not be read, and are skipped.")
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


def _declared(found: list[Any], order: Sequence[str]) -> list[Any] | None:
    """Put the classes in the order of the label's type, if that has them all."""
    places = [place for name in order if (place := class_position(name, found)) >= 0]
    return [found[place] for place in places] if sorted(places) == list(range(len(found))) else None


def _in_given_order(found: list[Any], given: Sequence[Any]) -> list[Any]:
    order = [find_class(name, found, "--classes") for name in given]
    if len(set(order)) < len(order):
        raise InputError(f"--classes names {next(name for name in order if order.count(name) > 1)!r} twice.")
    if left_out := [name for name in found if name not in order]:
        raise InputError(f"--classes leaves out {quoted(left_out)}. It must list every class.")
    return order
