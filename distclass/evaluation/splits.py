"""Choose what each fit learns from and what it is tested on. Whatever cannot be done honestly is refused."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from distclass.errors import InputError, quoted
from distclass.members.folds import assign_folds, units_per_class
from distclass.messages import about, note, warn
from distclass.model.cases import Cases

DEFAULT_FOLDS = 10
_MOST_POOLING_BIAS = 0.05  # of AUC
_DRAWS = 8


@dataclass(frozen=True, eq=False)
class Split:
    repeat: int
    fold: int
    seed: int
    folds: np.ndarray | None  # of every case in this repeat; None where a separate set is the test
    surplus: np.ndarray | None = None  # the training rows of each class to leave out; see `_surplus`
    places: np.ndarray | slice = field(default_factory=lambda: slice(None))  # of a target's cases among all

    def training(self, cases: Cases) -> Cases:
        """Leave out the fold, and all other rows of its groups: a patient may have been to two sites."""
        if self.folds is None:
            return cases
        units = cases.units
        rows = np.flatnonzero(~np.isin(units, units[self.folds[self.places] == self.fold]))
        if self.surplus is not None:
            turns = np.random.default_rng([self.seed, self.fold]).permutation(units.max() + 1)
            order = rows[np.argsort(turns[units[rows]], kind="stable")]  # so that whole units go
            left_out = [
                order[cases.labels[order] == label][:count] for label, count in enumerate(self.surplus)
            ]
            rows = np.setdiff1d(rows, np.concatenate(left_out))
        return cases.select(rows)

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

    @property
    def rebalanced(self) -> int:
        """The most rows that a fit leaves out to even the classes."""
        return max(0 if split.surplus is None else int(split.surplus.sum()) for split in self.splits)


def cross_validation(cases: Cases, asked: int | None, repeats: int, seed: int) -> dict[str, Design]:
    """Make each target's design. All have the same folds."""
    units, designs = cases.units, {}
    count = _checked_count(cases, asked)
    one_out, seeds = count == units.max() + 1, _seeds(seed, repeats)
    drawn = [units if one_out else _folds(cases, count, each) for each in seeds]
    method = "leave-one-out" if cases.groups is None else "leave-one-group-out"
    for name, own in cases.by_target().items():
        places, splits = cases.places_of(name), list[Split]()
        for repeat, (folds, repeat_seed) in enumerate(zip(drawn, seeds, strict=True)):
            with about(name):
                _refuse_unlearnable(own, folds[places])
            surplus = _surplus(own, folds[places])
            splits += [
                Split(repeat, fold, repeat_seed, folds, surplus.get(fold), places) for fold in range(count)
            ]
        designs[name] = Design(method if one_out else "cross-validation", count, repeats, splits)
    if one_out and repeats > 1:
        note("Leaving one out gives the same outer folds in every repeat, so only the inner folds differ.")
    return designs


def _folds(cases: Cases, count: int, seed: int) -> np.ndarray:
    """Assign the folds. Strata do not show every class of every target, so draw again while one is in a single fold."""
    for each in _seeds(seed, _DRAWS):
        folds = assign_folds(cases.labels, cases.groups, count, each)
        spreads = (
            units_per_class(own.labels + 1, folds, len(own.classes) + 1)[1:] for own in cases.targets.values()
        )
        if all(spread.min() > 1 for spread in spreads):
            break
    return folds


def _surplus(cases: Cases, folds: np.ndarray) -> dict[int, np.ndarray]:
    """Count, for each fold and class, the training rows beyond those of the fold with the fewest.

    The more of a class a fold holds out, the less its model expects that class, which drags a pooled AUC below 0.5
    where there are few units. To leave these rows out cures that.
    It is done only where the bias is large, and never to large groups of several classes, which are sites.
    """
    used, folds = np.unique_inverse(folds)  # a fold may have no case of a target
    held = np.zeros((len(used), len(cases.classes)), np.int64)
    np.add.at(held, (folds, cases.labels), 1)
    shares = (cases.counts - held) / (len(folds) - held.sum(axis=1, keepdims=True))
    areas = [_area(share, own, held.sum(axis=1) - own) for share, own in zip(shares.T, held.T, strict=True)]
    units = cases.units
    is_mixed = units_per_class(units, cases.labels, len(units))[units] > 1
    if np.mean(areas) > 0.5 - _MOST_POOLING_BIAS or (len(held) == units.max() + 1 and is_mixed.mean() > 0.5):
        return {}
    a_unit = -(-cases.counts // units_per_class(cases.labels, units, len(cases.classes)))
    return dict(zip(used.tolist(), np.minimum(held.max(axis=0) - held, a_unit), strict=True))


def _area(scores: np.ndarray, hits: np.ndarray, others: np.ndarray) -> float:
    """Give the AUC of scores that so many hits and others each have."""
    ranks = np.unique_inverse(scores)[1]
    hits, others = np.bincount(ranks, hits), np.bincount(ranks, others)
    return float(hits @ (np.cumsum(others) - others / 2) / (hits.sum() * others.sum()))


def by_site(
    cases: Cases,
    column: str,
    sites: np.ndarray,
    names: Sequence[str],
    repeats: int,
    seed: int,
    places: np.ndarray,
) -> Design:
    """Hold out each site in turn. `sites` has each row's, as a position among `names`. The cases are at `places`."""
    if len(names) < 2:
        raise InputError(
            f"--hold-out {column!r} has only the value {names[0]!r}, so nothing is left to learn from."
        )
    seeds = enumerate(_seeds(seed, repeats))
    splits = [
        Split(repeat, site, each, sites, None, places) for repeat, each in seeds for site in range(len(names))
    ]
    for split, name in zip(splits, names, strict=False):
        rest = split.training(cases)
        if (
            lacking := np.flatnonzero(units_per_class(rest.labels, rest.groups, len(cases.classes)) < 2)
        ).size:
            raise InputError(
                f"Without the {column} {name!r}, too little of class {quoted(cases.classes[at] for at in lacking)} "
                "is left to learn it. Merge that class with another, or hold out by another column."
            )
    if shared := np.count_nonzero(units_per_class(cases.units, sites[places], len(sites)) > 1):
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


def _checked_count(cases: Cases, asked: int | None) -> int:
    n_units = int(cases.units.max()) + 1
    as_given = len(cases.labels) if cases.group_names is None else len(np.unique(cases.patients))  # type: ignore[arg-type]
    if asked and n_units < asked <= as_given:
        note(f"Using {n_units:,} outer folds, not {asked:,}: the linked rows make only so many groups.")
        asked = n_units
    fillable = min(
        int(own.counts.max() if own.groups is None else own.units.max() + 1)
        for own in cases.by_target().values()
    )
    default = max(2, min(DEFAULT_FOLDS, fillable))
    # Folds of one unit each need no stratifying, and a class is not rare for being absent from most of them.
    checked = default if asked in (None, n_units) else asked
    cases.check_folds(checked or default, "--outer-folds")
    if asked is None and default < DEFAULT_FOLDS:
        what = "rows in the largest class" if cases.groups is None else "groups"
        note(f"Using {default} outer folds, not {DEFAULT_FOLDS}: there are only {fillable} {what}.")
    return asked or default


def _refuse_unlearnable(cases: Cases, folds: np.ndarray) -> None:
    confined = units_per_class(cases.labels, folds, len(cases.classes)) < 2
    if confined.any():
        raise InputError(
            f"Class {quoted(cases.classes[at] for at in np.flatnonzero(confined))} lies in one outer fold, whose "
            "model could not learn it. Add cases, merge it with another class, or try another --outer-folds."
        )
    held_out = units_per_class(folds, cases.units, int(folds.max()) + 1)
    if held_out.sum() - held_out.max() < 2:
        raise InputError(
            f"With {held_out.sum()} groups in {len(held_out)} outer folds, a model would have one group to learn "
            "from and none to choose its settings on. Add groups, or raise --outer-folds."
        )
