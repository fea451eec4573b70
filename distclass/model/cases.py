"""The labelled rows that a model learns from, and their checks. Features stay where they are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.matrix import Matrix, Stored
from distclass.errors import InputError, quoted
from distclass.inputs.tables.keys import key_hashes
from distclass.members.folds import check_folds
from distclass.messages import about, note, unheard, warn
from distclass.model.decision import Decision
from distclass.model.seen import Seen
from distclass.store.columns import codes_of, to_numpy
from distclass.store.feature_store import Dataset
from distclass.store.schema import (
    MAX_CLASSES,
    Schema,
    View,
    class_position,
    for_target,
    key_column,
    positive_names,
)


@dataclass(frozen=True)
class Links:
    """What was found to belong together."""

    by_kind: dict[str, int] = field(default_factory=dict)  # each kind of evidence, and the rows that it links
    by_name: dict[str, int] = field(default_factory=dict)  # the same for each source but the given groups
    patient_key: str | None = None  # the stated identity that takes the place of groups

    def to_json(self) -> dict[str, Any]:
        return {"linked": self.by_kind, "linked_by": self.by_name}


class Target(NamedTuple):
    """One of several labels of some cases."""

    classes: tuple[Any, ...]
    labels: np.ndarray  # -1 where a case has none
    ordinal: bool
    positive: Any | None


@dataclass(frozen=True, eq=False)
class Cases:
    """With `targets`, these are the rows that have any label, and `labels` are only strata: each row's rarest."""

    matrix: Matrix
    schema: Schema
    classes: tuple[Any, ...]
    labels: np.ndarray  # int32 positions among the classes
    groups: np.ndarray | None  # int32 codes of what no fold parts: as given, and after `linked` its units
    ids: np.ndarray
    rows: np.ndarray  # where each case is in its data set
    grouped_by: str | None = None
    ordinal: bool = False
    positive: Any | None = None  # a class, or a tuple of several
    group_names: pa.Array | None = None  # as given, case by case
    images: str | None = None  # these two as `Dataset` gives them, whichever cases are selected
    files: np.ndarray | None = None
    patients: np.ndarray | None = None  # what --per-group judges: the given groups, or a stated identity
    keys: Mapping[str, pa.Array] = field(default_factory=dict)  # those of the schema, until they are `linked`
    links: Links = field(default_factory=Links)  # these two are of all cases, whichever are selected
    seen: Seen | None = None
    targets: Mapping[str, Target] = field(default_factory=dict)

    @classmethod
    def of(
        cls, dataset: Dataset, classes: Sequence[Any] | None = None, positive: Any | None = None
    ) -> "Cases":
        """The rows that have a label and could be read, with the classes in their given or declared order."""
        usable, found = _usable_rows(dataset), {}
        for name, (_, labels) in usable.items():
            with about(name):
                found[name] = _sorted_classes(dataset, labels)
        orders = _orders(dataset.schema, found, classes)
        ordered = {name: orders[name] or found[name] for name in found}
        positives = find_positives(positive, ordered)
        targets = {
            name: Target(
                tuple(ordered[name]), _places(labels, ordered[name]), bool(orders[name]), positives[name]
            )
            for name, (_, labels) in usable.items()
        }
        return replace(
            cls._of_targets(dataset, usable, targets),
            images=dataset.images,
            files=dataset.file_hashes() if dataset.images else None,
        )

    @classmethod
    def of_test_set(cls, dataset: Dataset) -> "Cases":
        """The same rows of data that is not learnt from, whatever classes it has."""
        with unheard():  # its unlabelled and failed rows are scored too, and reported then
            usable = _usable_rows(dataset)
        targets = {
            name: Target(tuple(found := labels.unique().to_pylist()), _places(labels, found), False, None)
            for name, (_, labels) in usable.items()
        }
        return cls._of_targets(dataset, usable, targets)

    @classmethod
    def _of_targets(
        cls, dataset: Dataset, usable: dict[str, tuple[np.ndarray, pa.Array]], targets: dict[str, Target]
    ) -> "Cases":
        """Put together the targets, each of which has the labels of its own `usable` rows."""
        rows = {name: own for name, (own, _) in usable.items()}
        if "" in targets:
            return cls._of_rows(dataset, rows[""], targets[""])
        every, spread = np.unique(np.concatenate(list(rows.values()))), {}
        for name, target in targets.items():
            spread[name] = target._replace(labels=np.full(len(every), -1, np.int32))
            spread[name].labels[np.searchsorted(every, rows[name])] = target.labels
        return replace(cls._of_rows(dataset, every, _strata(list(spread.values()))), targets=spread)

    @classmethod
    def _of_rows(cls, dataset: Dataset, rows: np.ndarray, target: Target) -> "Cases":
        names = dataset.column("group", rows)
        if names is not None and names.null_count:
            warn_of_ungrouped(names.null_count)
        groups = None if names is None else group_codes(names)
        keys = {
            name: column for name in dataset.schema.keys if (column := dataset.columns.get(key_column(name)))
        }
        return cls(
            Stored(dataset.X).select(rows),
            dataset.schema,
            **target._asdict(),
            groups=groups,
            ids=to_numpy(dataset.columns["id"].read().take(rows)),
            rows=rows,
            grouped_by=dataset.grouped_by,
            group_names=names,
            patients=groups,
            keys={name: column.read(rows) for name, column in keys.items()},
        )

    def select(self, rows: np.ndarray) -> "Cases":
        return replace(
            self,
            matrix=self.matrix.select(rows),
            labels=self.labels[rows],
            groups=None if self.groups is None else self.groups[rows],
            patients=None if self.patients is None else self.patients[rows],
            ids=self.ids[rows],
            rows=self.rows[rows],
            group_names=None if self.group_names is None else self.group_names.take(rows),
        )

    def places_of(self, target: str) -> np.ndarray:
        """Find the cases that have a target's label."""
        return np.flatnonzero((self.targets[target].labels if target else self.labels) >= 0)

    def numbered(self, codes: np.ndarray | None) -> np.ndarray:
        """Number the cases' groups or patients from 0, without gaps. With no codes, each case is its own."""
        return np.arange(len(self.labels)) if codes is None else np.unique_inverse(codes)[1]

    @property
    def units(self) -> np.ndarray:
        """What no fold parts, `numbered`: the groups, or else the cases."""
        return self.numbered(self.groups)

    def by_target(self) -> dict[str, "Cases"]:
        """Give the cases of each target, as if it were the only label. A lone label's name is ""."""
        found = {}
        for name, target in self.targets.items():
            rows, schema = self.places_of(name), self.schema.of_target(name)
            own = replace(self, schema=schema, targets={}, **target._asdict()).select(rows)
            found[name] = replace(
                own,
                groups=None if own.groups is None else group_codes(pa.array(own.groups)),
                patients=None if own.patients is None else group_codes(pa.array(own.patients)),
                keys={key: values.take(rows) for key, values in self.keys.items()},
            )
        return found or {"": self}

    def check_folds(self, count: int, option: str = "--folds") -> None:
        """Refuse a target that so many folds cannot test honestly, and warn where they barely can."""
        for name, own in self.by_target().items():
            with about(name):
                check_folds(own.labels, own.groups, own.classes, count, option)

    def with_columns(self, columns: np.ndarray, aside: Mapping[str, str]) -> "Cases":
        """Keep some features, and record why the others are set aside."""
        schema = self.schema.narrowed([self.schema.features[at] for at in columns])
        schema = replace(schema, set_aside={**schema.set_aside, **aside})
        return replace(self, matrix=self.matrix.part(columns), schema=schema)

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


def find_positives(given: Any, classes: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """Find each target's positive class, or a tuple of several, or None. Of several targets each takes those it has."""
    found: dict[str, Any] = dict.fromkeys(classes)
    if given is None:
        return found
    names = positive_names(given, [name for own in classes.values() for name in own])
    for name in () if "" in classes else names:
        having = [target for target, own in classes.items() if class_position(name, own) >= 0]
        if not (having or str(name).startswith(tuple(f"{target}=" for target in classes))):
            raise InputError(
                f"--positive names {name!r}, which is a class of none of {quoted(classes, most=12)}."
            )
        if having and all(for_target(names, target) for target in having):
            raise InputError(
                f"--positive {name!r} applies to no target. Name the target with each of its classes, "
                f"as in {f'{having[0]}={name}'!r}."
            )
    of_pairs = {
        name
        for target, own in classes.items()
        if len(own) == 2 and not for_target(names, target)
        for name in own
    }
    for target, own in classes.items():
        asked = for_target(names, target) or [
            each for each in names if not target or class_position(each, own) >= 0
        ]
        with about(target):
            named = {find_class(name, own, "--positive") for name in asked}
            if len(named) == len(own):
                raise InputError(f"--positive names every class ({quoted(own, most=12)}). Leave one out.")
            if len(own) > 2 and not for_target(names, target) and named & of_pairs:
                warn(
                    f"--positive makes {quoted(sorted(named))} positive among its {len(own)} classes too. "
                    f"To choose others, add them as {f'{target}={own[-1]}'!r}."
                )
        chosen = tuple(name for name in own if name in named)
        found[target] = chosen if len(chosen) > 1 else next(iter(chosen), None)
    return found


def _orders(schema: Schema, found: Mapping[str, list[Any]], given: Sequence[Any] | None) -> dict[str, Any]:
    """Find the order of each target's classes, if they have one. Of several, --classes is for those with just these."""
    fitting = [
        target
        for target, own in found.items()
        if given is not None
        and (not target or {class_position(name, own) for name in given} == set(range(len(own))))
    ]
    if given is not None and not fitting:
        raise InputError(f"--classes {quoted(given, most=12)}: none of the targets has just these classes.")
    if 0 < len(fitting) < len(found):
        note(f"--classes is the order of {quoted(fitting, most=12)}. The other targets have other classes.")
    return {
        target: _in_given_order(own, given or ())
        if target in fitting
        else _declared(own, schema.of_target(target).order)
        for target, own in found.items()
    }


def _places(labels: pa.Array, classes: Sequence[Any]) -> np.ndarray:
    return np.asarray(pc.index_in(labels, pa.array(classes, labels.type)).to_numpy())


def _strata(targets: Sequence[Target]) -> Target:
    """Number the rows by the rarest of their labels, so that folds can spread every rare class."""
    counts = [np.bincount(each.labels + 1, minlength=len(each.classes) + 1)[1:] for each in targets]
    ranks, start = np.concatenate(counts).argsort(kind="stable").argsort(), 0
    rarest = np.full(len(targets[0].labels), len(ranks))
    for each in targets:
        own = np.append(ranks[start : (start := start + len(each.classes))], len(ranks))
        rarest = np.minimum(rarest, own[each.labels])
    used, strata = np.unique_inverse(rarest)
    return Target(tuple(range(len(used))), strata.astype(np.int32), False, None)


def warn_of_ungrouped(rows: int) -> None:
    warn(
        f"{rows:,} of the rows have no group, so each counts as a group of its own. "
        "If they share a patient with other rows, every figure is flattered."
    )


def group_codes(groups: pa.Array) -> np.ndarray:
    """Number the groups as they appear, whatever their letter case and padding. A row without one is its own."""
    codes = codes_of(key_hashes(groups)).astype(np.int32)
    codes[codes < 0] = codes.max(initial=-1) + 1 + np.arange(groups.null_count)
    return codes


def _usable_rows(dataset: Dataset) -> dict[str, tuple[np.ndarray, pa.Array]]:
    """Give for each target the rows that have its label and could be read, and those labels."""
    found, errors = {}, dataset.column("error")
    for name, column in dataset.schema.label_columns.items():
        if (labels := dataset.column(column)) is None:
            among = (
                f" Its columns are {quoted(dataset.schema.names, most=8)}." if dataset.schema.named else ""
            )
            raise InputError(
                f"{dataset.name!r} has no labels. Give --label when the source is read, or pass y=.{among}"
            )
        if labels.null_count:
            with about(name):
                warn(f"{labels.null_count:,} of the {dataset.rows:,} rows have no label, and are skipped.")
        rows = np.flatnonzero(to_numpy(labels.is_valid()) & (errors is None or to_numpy(errors.is_null())))
        found[name] = rows, labels if len(rows) == len(labels) else labels.take(rows)
    if errors is not None and (failed := len(errors) - errors.null_count):
        warn(f"{failed:,} of the {dataset.rows:,} rows could not be read, and are skipped.")
    return found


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
