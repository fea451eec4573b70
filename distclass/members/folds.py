"""Stratified folds and samples that never part the rows of a group."""

import threading
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from distclass.errors import InputError, quoted
from distclass.messages import warn

_ATTEMPTS = 8
_MOST_WEIGHED = 2000  # groups
# Warning filters belong to the process, and outer folds are fitted on threads.
_filters_lock = threading.Lock()
_LEAST_SAMPLED_UNITS = 10
_HOLDOUT_FROM_ROWS, _HOLDOUT_FROM_SAMPLES = 5000, 4
_RULE_UNITS = 200  # of each class: a rate of 90% is then known to about 2 points
_MOST_HELD_OUT, _LEAST_HELD_OUT_UNITS = 10_000, 5


def sorted_unique(values: np.ndarray) -> np.ndarray:
    """Give the distinct values by sorting. `np.unique` alone hashes, which is far slower where most differ."""
    return np.asarray(np.unique(values, return_counts=True)[0])


def units_per_class(labels: np.ndarray, groups: np.ndarray | None, n_classes: int) -> np.ndarray:
    """In how many groups each class occurs; without groups, in how many rows."""
    if groups is not None:
        labels = sorted_unique(groups.astype(np.int64) * n_classes + labels) % n_classes
    return np.bincount(labels, minlength=n_classes)


def check_folds(
    labels: np.ndarray, groups: np.ndarray | None, classes: Sequence[Any], count: int, option: str = "--folds"
) -> None:
    """Refuse data that `count` folds cannot test honestly, and warn where they barely can."""
    unit, units = "row" if groups is None else "group", units_per_class(labels, groups, len(classes))
    available = int(units.max()) if groups is None else len(np.unique(groups))
    if groups is not None and available == 1:
        raise InputError(
            "All rows are in one group, so none can be held out. Name another column with --group."
        )
    if lone := [classes[int(label)] for label in np.flatnonzero(units < 2)]:
        raise InputError(
            f"Class {quoted(lone)} has only one {unit}, so no fold can both learn and test it. "
            "Add cases, merge it with another class or remove it; or check that --label names the right column."
        )
    if available < count:
        what = (
            f"the largest class has {available} rows" if groups is None else f"there are {available} groups"
        )
        raise InputError(f"{count} folds cannot be filled: {what}. Use {option} {available}.")
    if rare := [classes[int(label)] for label in np.flatnonzero(units < count)]:
        warn(
            f"Class {quoted(rare)} has fewer {unit}s than the {count} folds, so its scores rest on very few cases."
        )


def assign_folds(labels: np.ndarray, groups: np.ndarray | None, count: int, seed: int) -> np.ndarray:
    """The fold of each row, from at most `count`. None is empty, and none holds all of a class that could be spread."""
    n_classes = int(labels.max()) + 1
    spreadable = units_per_class(labels, groups, n_classes) > 1
    for attempt in range(_ATTEMPTS):
        folds = _split(labels, groups, count, (seed + attempt) % 2**32)
        confined = spreadable & (units_per_class(labels, folds, n_classes) < 2)
        if not confined.any():
            return np.unique(folds, return_inverse=True)[1].astype(
                np.int32
            )  # closes the gap of an empty fold
    raise InputError(
        f"No way was found to spread every class over {count} folds without parting a group. "
        "Try another --folds, or merge the rarest class with another."
    )


def _split(labels: np.ndarray, groups: np.ndarray | None, count: int, seed: int) -> np.ndarray:
    if groups is not None:
        return _deal_groups(labels, np.unique_inverse(groups)[1], count, np.random.default_rng(seed))
    from sklearn.model_selection import KFold, StratifiedKFold

    count, folds = min(count, len(labels)), np.zeros(len(labels), np.int32)
    if count < 2:
        return folds
    splitter = StratifiedKFold if np.bincount(labels).max() >= count else KFold
    with _filters_lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # `check_folds` says it better
        for fold, (_, held_out) in enumerate(
            splitter(count, shuffle=True, random_state=seed).split(labels, labels)
        ):
            folds[held_out] = fold
    return folds


def _deal_groups(
    labels: np.ndarray, groups: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Give each group, the larger first, to the fold that has least of its classes. Many small ones are dealt in turn.

    scikit-learn's StratifiedGroupKFold takes about a minute for 100,000 groups, which a few copies make of a table.
    """
    sizes, totals = np.bincount(groups), np.bincount(labels)
    order = np.argsort(-sizes * random.uniform(0.5, 1, len(sizes)))  # so that each seed gives other folds
    weighed, dealt, fold_of = order[:_MOST_WEIGHED], order[_MOST_WEIGHED:], np.empty(len(sizes), np.int32)
    shares = csr_array((1 / totals[labels], (groups, labels)))[weighed].toarray()
    held, rows = np.zeros((count, len(totals))), np.zeros(count)
    for group, own in zip(weighed, shares, strict=True):
        fold = fold_of[group] = np.lexsort((rows, (held @ own).round(12)))[0]
        held[fold] += own
        rows[fold] += sizes[group]
    class_of = np.empty(len(sizes), labels.dtype)
    class_of[groups] = labels
    fold_of[dealt[np.argsort(class_of[dealt], kind="stable")]] = np.arange(len(dealt)) % count
    return fold_of[groups]


def stratified_sample(labels: np.ndarray, groups: np.ndarray | None, size: int, seed: int) -> np.ndarray:
    """About `size` rows, ascending, with the classes in proportion; a rare class keeps enough to be folded.

    Whole groups are drawn. Where they are too large for that, the rows of the drawn groups are thinned.
    """
    if size >= len(labels):
        return np.arange(len(labels))
    random, counts = np.random.default_rng(seed), np.bincount(labels)
    quotas = np.maximum(np.round(counts * size / len(labels)), _LEAST_SAMPLED_UNITS).astype(np.int64)
    if groups is None:
        drawn = np.ones(len(labels), bool)
    else:
        turn = random.permutation(int(groups.max()) + 1)[groups]
        drawn = np.isin(
            turn, np.concatenate([_first_turns(turn[labels == c], quotas[c]) for c in range(len(counts))])
        )
        if drawn.sum() <= 1.25 * quotas.sum():
            return np.flatnonzero(drawn)
    by_class = (np.flatnonzero(drawn & (labels == label)) for label in range(len(counts)))
    picked = [
        random.choice(rows, min(len(rows), quota), replace=False)
        for rows, quota in zip(by_class, quotas, strict=True)
    ]
    return np.sort(np.concatenate(picked))


def holdout(
    labels: np.ndarray, groups: np.ndarray | None, tune_rows: int, seed: int, least: int = 0
) -> np.ndarray:
    """The rows of a tenth of the groups, ascending. None where the folds of a sample would judge as well.

    A decision rule needs the final members' answers sooner, and at `least` so many groups of a class, up to half of it.
    """
    rows, counts, none = len(labels), np.bincount(labels), np.empty(0, np.int64)
    if rows < (2 * tune_rows if least else max(_HOLDOUT_FROM_ROWS, _HOLDOUT_FROM_SAMPLES * tune_rows)):
        return none
    strata = labels
    if groups is not None:  # a group is drawn with the rarest class in it
        strata = np.full(int(groups.max()) + 1, len(counts))
        np.minimum.at(strata, groups, counts.argsort(kind="stable").argsort()[labels])
    random, drawn = np.random.default_rng(seed), np.zeros(len(strata), bool)
    for stratum in range(len(counts)):
        units = np.flatnonzero(strata == stratum)
        quota = min(len(units) // 10, max(_LEAST_SAMPLED_UNITS, len(units) * _MOST_HELD_OUT // rows))
        if least:
            quota = max(quota, min(_RULE_UNITS, len(units) // 3), min(least, len(units) // 2))
        drawn[random.choice(units, quota, replace=False)] = True
    held = np.flatnonzero(drawn if groups is None else drawn[groups])
    seen = units_per_class(labels[held], None if groups is None else groups[held], len(counts))
    is_fair = seen.min() >= _LEAST_HELD_OUT_UNITS and (2 * np.bincount(labels[held]) <= counts).all()
    return held if is_fair else none


def _first_turns(turns: np.ndarray, quota: int) -> np.ndarray:
    """The groups that come first, until they hold `quota` of these rows."""
    distinct, sizes = np.unique(turns, return_counts=True)
    return distinct[: max(_LEAST_SAMPLED_UNITS, int(np.searchsorted(np.cumsum(sizes), quota)) + 1)]
