"""Choose what each fit learns from and what it is tested on, and look for leaks between the two.

Whatever cannot be done honestly is refused here. One patient on both sides of a split flatters every figure.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from distclass.errors import InputError, quoted
from distclass.inputs.tables import guards
from distclass.members.folds import assign_folds, check_folds, units_per_class
from distclass.messages import note, warn
from distclass.model.cases import Cases
from distclass.store.feature_store import Dataset
from distclass.store.hashes import by_value
from distclass.store.schema import Feature

DEFAULT_FOLDS = 10

_PERSON = r"(?:patient|subject|subj|participant|person|individual|animal|donor)s?"
_KEY = r"(?:id|uid|no|nr|num|number|code|name|key)"
_PATIENT_COLUMN = re.compile(rf".*{_PERSON}{_KEY}|{_KEY}?{_PERSON}|(?:pat|pt|case|study){_KEY}|mrn|pid")
_ID_COLUMN = re.compile(r"(?:id|case)\d*")
_CODE = re.compile(r"[^\d\s]+ ?\d+|[^\d\s]\w*[-_]\d+")  # P017, patient 17, D1-0017
_SIDE = re.compile(r"(?i)(?<![a-z])(?:left|right|[lr]|o[ds]|[lr]?(?:cc|mlo))(?![a-z])")
_EXTENSION = re.compile(r"\.[A-Za-z]\w{1,3}$")
_LAST_PART = re.compile(r"[-_/. ][^-_/. ]*$")
_FEWEST_PATIENTS, _MOST_ROWS_A_PATIENT = 10, 20
_IDS_LOOKED_AT = 20_000


@dataclass(frozen=True, eq=False)
class Split:
    repeat: int
    fold: int
    seed: int
    folds: np.ndarray | None  # of every case in this repeat; None where a separate set is the test

    def training(self, cases: Cases) -> Cases:
        """Leave out the fold, and all other rows of its groups: a patient may have been to two sites."""
        if self.folds is None:
            return cases
        units = _units(cases)
        return cases.select(np.flatnonzero(~np.isin(units, units[self.folds == self.fold])))

    def tested(self, rows: np.ndarray) -> np.ndarray:
        """Pick, of all the rows that are tested, those that this split holds out."""
        return rows if self.folds is None else rows[self.folds == self.fold]


@dataclass(frozen=True)
class Design:
    method: (
        str  # cross-validation, leave-one-group-out, leave-one-out, leave-one-site-out, test set, validation
    )
    outer_folds: int | None
    repeats: int
    splits: list[Split]


def cross_validation(cases: Cases, asked: int | None, repeats: int, seed: int) -> Design:
    units = _units(cases)
    count = _checked_count(cases, asked, units)
    one_out = count == units.max() + 1
    splits = []
    for repeat, repeat_seed in enumerate(_seeds(seed, repeats)):
        folds = units if one_out else _stratified(cases, units, count, repeat_seed)
        _refuse_unlearnable(cases, units, folds)
        splits += [Split(repeat, fold, repeat_seed, folds) for fold in range(count)]
    if one_out and repeats > 1:
        note("Leaving one out gives the same outer folds in every repeat, so only the inner folds differ.")
    method = "leave-one-out" if cases.groups is None else "leave-one-group-out"
    return Design(method if one_out else "cross-validation", count, repeats, splits)


def by_site(
    cases: Cases, column: str, sites: np.ndarray, names: Sequence[str], repeats: int, seed: int
) -> Design:
    """Hold out each site in turn. `sites` has each case's, as a position among `names`."""
    if len(names) < 2:
        raise InputError(
            f"--hold-out {column!r} has only the value {names[0]!r}, so nothing is left to learn from."
        )
    seeds = enumerate(_seeds(seed, repeats))
    splits = [Split(repeat, site, each, sites) for repeat, each in seeds for site in range(len(names))]
    for split, name in zip(splits, names, strict=False):
        rest = split.training(cases)
        if (
            lacking := np.flatnonzero(units_per_class(rest.labels, rest.groups, len(cases.classes)) < 2)
        ).size:
            raise InputError(
                f"Without the {column} {name!r}, too little of class {quoted(cases.classes[at] for at in lacking)} "
                "is left to learn it. Merge that class with another, or hold out by another column."
            )
    if shared := np.count_nonzero(units_per_class(_units(cases), sites, len(sites)) > 1):
        warn(
            f"{shared:,} of the groups have rows under several values of {column!r}. "
            "No model that is tested on such a group learns from any of its rows."
        )
    return Design("leave-one-site-out", len(names), repeats, splits)


def separate_test(repeats: int, seed: int, method: str = "test set") -> Design:
    splits = [Split(repeat, 0, each, None) for repeat, each in enumerate(_seeds(seed, repeats))]
    return Design(method, None, repeats, splits)


def _seeds(seed: int, repeats: int) -> list[int]:
    """Give each repeat a seed.

    The first is the one that `train` would use. The rest are unrelated to it, and to the next --seed's.
    """
    return [seed, *map(int, np.random.SeedSequence(seed).generate_state(repeats - 1))]


def _units(cases: Cases) -> np.ndarray:
    """Number what a fold never parts, from 0 without gaps: groups, else rows."""
    if cases.groups is None:
        return np.arange(len(cases.labels))
    return np.unique(cases.groups, return_inverse=True)[1]


def _checked_count(cases: Cases, asked: int | None, units: np.ndarray) -> int:
    n_units = int(units.max()) + 1
    fillable = int(cases.counts.max()) if cases.groups is None else n_units
    default = max(2, min(DEFAULT_FOLDS, fillable))
    # Folds of one unit each need no stratifying, and a class is not rare for being absent from most of them.
    checked = default if asked in (None, n_units) else asked
    check_folds(cases.labels, cases.groups, cases.classes, checked or default, "--outer-folds")
    if asked is None and default < DEFAULT_FOLDS:
        what = "rows in the largest class" if cases.groups is None else "groups"
        note(f"Using {default} outer folds, not {DEFAULT_FOLDS}: there are only {fillable} {what}.")
    return asked or default


def _stratified(cases: Cases, units: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Fill all `count` folds. With few groups a fold, stratifying leaves some empty; the fullest give to those."""
    fold_of_unit = np.empty(units.max() + 1, np.int64)
    fold_of_unit[units] = assign_folds(cases.labels, cases.groups, count, seed)
    for empty in range(fold_of_unit.max() + 1, count):
        fold_of_unit[np.argmax(fold_of_unit == np.bincount(fold_of_unit).argmax())] = empty
    return fold_of_unit[units]


def _refuse_unlearnable(cases: Cases, units: np.ndarray, folds: np.ndarray) -> None:
    confined = units_per_class(cases.labels, folds, len(cases.classes)) < 2
    if confined.any():
        raise InputError(
            f"Class {quoted(cases.classes[at] for at in np.flatnonzero(confined))} lies in one outer fold, whose "
            "model could not learn it. Add cases, merge it with another class, or try another --outer-folds."
        )
    held_out = units_per_class(folds, units, int(folds.max()) + 1)
    if held_out.sum() - held_out.max() < 2:
        raise InputError(
            f"With {held_out.sum()} groups in {len(held_out)} outer folds, a model would have one group to learn "
            "from and none to choose its settings on. Add groups, or raise --outer-folds."
        )


def ungrouped_warnings(cases: Cases) -> list[str]:
    """Look for signs that ungrouped rows share patients, and return the warning, if any."""
    if cases.groups is not None:
        return []
    risk = "A patient on both sides of a split flatters every figure"
    if columns := list(_patient_columns(cases)):
        return [
            f"The rows are not grouped, but column {quoted(columns)} looks like a patient. {risk}: "
            f"if it is one, give --group {columns[0]!r}."
        ]
    if twins := _ids_of_one_patient(cases):
        return [
            f"The rows are not grouped, but ids such as {twins[0]!r} and {twins[1]!r} look like one patient's. "
            f"{risk}: if they are, name a column of patients with --group."
        ]
    return []


def check_test_set(data: Dataset, cases: Cases, test: Dataset) -> list[str]:
    """Refuse a test set that shares a group with the training cases, and return the warnings about lesser signs."""
    return _check_groups(data, cases, test) + _shared_cases(data, cases, test)


def rows_without_group(data: Dataset, cases: Cases, tested: Dataset) -> int:
    """Count the labelled rows of grouped data, on either side, that have no group."""
    ours = data.column("group")
    rows = 0 if ours is None else ours.take(cases.rows).null_count
    return int(rows) + (0 if tested is data else labelled_without_group(tested))


def labelled_without_group(dataset: Dataset) -> int:
    groups, labels = dataset.column("group"), dataset.column("label")
    return 0 if groups is None or labels is None else int(groups.filter(labels.is_valid()).null_count)


def _check_groups(data: Dataset, cases: Cases, test: Dataset) -> list[str]:
    ours, theirs = data.column("group"), test.column("group")
    if ours is not None and theirs is not None:
        if shared := _in_both(ours.take(cases.rows), theirs):
            raise InputError(
                f"The test set {test.name!r} shares {len(shared):,} of its groups with {data.name!r}: "
                f"{quoted(shared)}. Keep each group on one side, or cross-validate without --test."
            )
        return []
    if ours is not None or theirs is not None:
        bare = "training data" if ours is None else "test set"
        return [f"The {bare} has no groups, so it is not known whether a patient is on both sides."]
    return []


def _shared_cases(data: Dataset, cases: Cases, test: Dataset) -> list[str]:
    if data.name == test.name and "/" in data.name:  # a path; data in memory all has one name
        return ["The test set is the training data, so these figures say nothing about new cases."]
    named = data.schema.id or data.schema.extractor
    if named and (shared := _in_both(data.columns["id"].read(cases.rows), test.columns["id"].read())):
        return [
            f"{len(shared):,} ids of the test set are in the training data too ({quoted(shared, most=3)}). "
            "If they are the same cases, every figure is flattered."
        ]
    return []


def _in_both(ours: pa.Array, theirs: pa.Array) -> list[str]:
    left, right = (set(side.drop_null().unique().cast(pa.string()).to_pylist()) for side in (ours, theirs))
    known = set(map(by_value, left))
    return sorted(text for text in right if by_value(text) in known)


def _patient_columns(cases: Cases) -> Iterator[str]:
    rows = len(cases.labels)
    for name, reason in cases.schema.set_aside.items():
        is_id = reason == guards.NEAR_UNIQUE and _ID_COLUMN.fullmatch(_squeezed(name))
        if reason not in (guards.COUNTER, guards.EMPTY) and (is_id or _names_a_patient(name)):
            yield name
    for feature in cases.schema.features:
        repeats = feature.categories is None or 1 < len(feature.categories) < rows
        if repeats and (_names_a_patient(feature.name) or _holds_codes(feature, rows)):
            yield feature.name


def _squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _names_a_patient(name: str) -> bool:
    return _PATIENT_COLUMN.fullmatch(_squeezed(name)) is not None


def _holds_codes(feature: Feature, rows: int) -> bool:
    values = feature.categories or ()
    return _could_be_patients(len(values), rows) and all(map(_CODE.fullmatch, values))


def _could_be_patients(count: int, rows: int) -> bool:
    return count >= max(_FEWEST_PATIENTS, rows / _MOST_ROWS_A_PATIENT)


def _ids_of_one_patient(cases: Cases) -> list[str]:
    """Find two ids with one stem, if most ids share theirs: 17_left and 17_right, or P017/a and P017/b."""
    ids = sorted(map(str, cases.ids[:_IDS_LOOKED_AT])) if cases.ids.dtype.kind == "T" else []
    strippers: list[Callable[[str], str]] = [
        lambda text: _SIDE.sub("", text),
        lambda text: _LAST_PART.sub("", text),
    ]
    for strip in strippers:
        stems = [strip(_EXTENSION.sub("", text)) for text in ids]
        sizes = Counter(stems)
        shared = [stem for stem in stems if sizes[stem] > 1 and re.search(r"\d", stem)]
        # As many stems as classes are the classes' own folders.
        plausible = _could_be_patients(len(sizes), len(ids)) and len(sizes) > len(cases.classes)
        if plausible and 4 * len(shared) >= len(ids):
            return [text for text, stem in zip(ids, stems, strict=True) if stem == shared[0]][:2]
    return []
