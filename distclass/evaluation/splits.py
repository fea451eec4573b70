"""What each fit learns from and what it is tested on. Whatever cannot be done honestly is refused here."""

from dataclasses import dataclass

import numpy as np

from distclass.errors import InputError, quoted
from distclass.members.folds import assign_folds, check_folds, units_per_class
from distclass.messages import note
from distclass.model.cases import Cases

DEFAULT_FOLDS = 10


@dataclass(frozen=True, eq=False)
class Split:
    repeat: int
    fold: int
    seed: int
    folds: np.ndarray | None  # of every case in this repeat; None where a separate set is the test

    def training(self, cases: Cases) -> Cases:
        return cases if self.folds is None else cases.select(np.flatnonzero(self.folds != self.fold))

    def test_rows(self, cases: Cases, dataset_rows: int) -> np.ndarray:
        """Rows of the data set that is tested, ascending."""
        return np.arange(dataset_rows) if self.folds is None else cases.rows[self.folds == self.fold]


@dataclass(frozen=True)
class Design:
    method: str  # cross-validation, leave-one-group-out, leave-one-out or test set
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


def separate_test(repeats: int, seed: int) -> Design:
    splits = [Split(repeat, 0, each, None) for repeat, each in enumerate(_seeds(seed, repeats))]
    return Design("test set", None, repeats, splits)


def _seeds(seed: int, repeats: int) -> list[int]:
    """The first is the one that `train` would use. The rest are unrelated to it, and to the next --seed's."""
    return [seed, *map(int, np.random.SeedSequence(seed).generate_state(repeats - 1))]


def _units(cases: Cases) -> np.ndarray:
    """What a fold never parts, numbered from 0 without gaps: groups, else rows."""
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
    """Exactly `count` folds. With few groups a fold, stratifying leaves some empty; the fullest give to those."""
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
