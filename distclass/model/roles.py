"""Which rows play which part in training: the sample that is tuned on, its folds, and the rows held out."""

from dataclasses import dataclass, replace

import numpy as np

from distclass.compute.plan import MB
from distclass.errors import InputError
from distclass.members.folds import assign_folds, holdout, stratified_sample, units_per_class
from distclass.members.protocol import TrainingSet
from distclass.model.cases import Cases
from distclass.model.recipe import Recipe

_TUNE_ROWS = 10_000
_TUNE_PAIR_ROWS = 5_000  # of the two largest classes together, whose Gram matrix the SVM's search holds
_SEARCH_PAIR_ROWS = 3_000  # for a sample that only chooses settings, and fits no fusion
_TUNE_BYTES = 96 * MB
_LEAST_TUNE_ROWS = 500


@dataclass(frozen=True)
class ViewRows:
    """What a view's members learn from. `data` and `sample` are one object where no sample is needed."""

    rows: np.ndarray  # the cases that are in `data`
    data: TrainingSet
    sample: TrainingSet


@dataclass(frozen=True)
class Roles:
    """All views share them, so that their answers can be fused."""

    sampled: np.ndarray
    folds: np.ndarray  # of the sampled rows
    held_out: np.ndarray

    @classmethod
    def of(cls, cases: Cases, recipe: Recipe, row_bytes: int, members: int) -> "Roles":
        def size(pair_rows: int) -> int:
            usual = _default_tune_rows(cases.counts, row_bytes, pair_rows)
            return recipe.general.tune_rows or min(usual, recipe.tune_rows or usual)

        held_out = np.empty(0, np.int64)
        for_rule = recipe.goal.most_units if recipe.goal else 0
        if members > 1 or for_rule:
            held_out = holdout(cases.labels, cases.groups, size(_TUNE_PAIR_ROWS), recipe.seed, for_rule)
        wanted = size(_SEARCH_PAIR_ROWS if len(held_out) else _TUNE_PAIR_ROWS)
        rest = np.delete(np.arange(len(cases.labels)), held_out)
        rows = rest[stratified_sample(*_truth(cases, rest), wanted, recipe.seed)]
        folds = assign_folds(*_truth(cases, rows), recipe.folds, recipe.seed)
        if not folds.any():
            raise InputError(
                "All training rows are in one group, so none can be held out to choose settings."
            )
        return cls(rows, folds, held_out)

    @property
    def judged(self) -> np.ndarray:
        """The rows whose answers, from members that did not learn them, fit the fusion and the decision rule."""
        return self.held_out if len(self.held_out) else self.sampled

    def at_most(self, rows: int | None, present: np.ndarray, seed: int) -> np.ndarray:
        """Thin the `present` rows at random to about so many to fit. The tuning sample and the held-out rows stay."""
        if rows is None:
            return present
        stays = np.zeros_like(present)
        stays[self.sampled] = stays[self.held_out] = True
        share = (rows - present[self.sampled].sum()) / max(1, np.count_nonzero(present & ~stays))
        return present & (stays | (np.random.default_rng([seed, 1]).random(len(present), np.float32) < share))

    def in_view(self, data: TrainingSet, present: np.ndarray, holds_out: bool = True) -> ViewRows:
        """Leave out the rows that lack the view, unless their class would then be too rare to fold."""
        seen = present[self.sampled]
        is_rare = units_per_class(data.labels[self.sampled][seen], self.folds[seen], data.n_classes) < 2
        is_used, held_out = present | is_rare[data.labels], self.held_out[present[self.held_out]]
        is_used[self.held_out] &= not holds_out
        rows, stays = np.flatnonzero(is_used), is_used[self.sampled]
        sampled = np.searchsorted(rows, self.sampled[stays])
        folds = np.unique_inverse(self.folds[stays])[1].astype(np.int32)
        if len(rows) < len(present):
            judges = data.select(held_out) if holds_out and len(held_out) else None
            data = replace(data.select(rows), origin=None, held_out=judges)
        if len(sampled) < len(rows):
            return ViewRows(rows, data, replace(data.select(sampled), folds=folds))
        data = replace(data, folds=folds)
        return ViewRows(rows, data, data)


def _truth(cases: Cases, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    return cases.labels[rows], None if cases.groups is None else cases.groups[rows]


def _default_tune_rows(counts: np.ndarray, row_bytes: int, pair_rows: int) -> int:
    pair_share = np.sort(counts)[-2:].sum() / counts.sum()
    return max(_LEAST_TUNE_ROWS, int(min(_TUNE_ROWS, pair_rows / pair_share, _TUNE_BYTES / row_bytes)))
