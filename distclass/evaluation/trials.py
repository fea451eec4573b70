"""All of `train` on the training side of each split, then `predict` on its test side."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from distclass.compute.plan import Budget
from distclass.compute.runner import Runner
from distclass.evaluation.side_by_side import side_by_side
from distclass.evaluation.splits import Design, Split
from distclass.model.cases import Cases
from distclass.model.fitting import fit_model
from distclass.model.fused import TrainingRecord
from distclass.model.recipe import Recipe
from distclass.scoring.loop import Scoring
from distclass.scoring.per_group import with_columns
from distclass.store.feature_store import Dataset

_MOST_AT_ONCE = 16
_BYTES_A_CELL = (
    32  # that a fit keeps on the cluster: the rows as read, as scaled, and what members make of them
)


@dataclass(frozen=True)
class Trials:
    tables: list[pa.Table]  # for each repeat: the predictions in input order, with memberships
    trainings: list[TrainingRecord]  # for each split: what `train` would have reported


@dataclass(frozen=True)
class _Trial:
    rows: np.ndarray
    table: pa.Table
    training: TrainingRecord


def run_trials(runner: Runner, design: Design, cases: Cases, tested: Dataset, recipe: Recipe) -> Trials:
    splits, work = design.splits, partial(_trial, cases=cases, tested=tested, recipe=recipe)
    if len(splits) == 1:
        trials = [work(runner, splits[0])]
    else:
        description = f"Training and testing {len(splits):,} models"
        trials = side_by_side(runner, work, splits, _at_once(cases, runner.budget), description)
    size = len(splits) // design.repeats
    tables = [_in_input_order(trials[start : start + size]) for start in range(0, len(trials), size)]
    return Trials(tables, [trial.training for trial in trials])


def _at_once(cases: Cases, budget: Budget) -> int:
    """Enough fits to keep every thread busy while one waits for the client, as far as memory goes."""
    room = budget.threads * budget.task_memory // (cases.matrix.rows * cases.matrix.width * _BYTES_A_CELL)
    return max(1, min(_MOST_AT_ONCE, budget.threads + 1, room))


def _trial(runner: Runner, split: Split, cases: Cases, tested: Dataset, recipe: Recipe) -> _Trial:
    model = fit_model(runner, split.training(cases), replace(recipe, seed=split.seed))
    scoring, rows = Scoring.of(model, tested, memberships=True), split.test_rows(cases, tested.rows)

    table, tally = scoring.collect(runner, recipe.general.chunk_rows, rows)
    if split.folds is None:  # a test set is new data, with all that can be wrong with that
        tally.warn()
    place = {"fold": split.fold, "repeat": split.repeat}
    columns = {name: np.full(len(rows), value, np.int32) for name, value in place.items()}
    return _Trial(rows, with_columns(table, columns), model.training)


def _in_input_order(trials: list[_Trial]) -> pa.Table:
    order = np.argsort(np.concatenate([trial.rows for trial in trials]))
    return pa.concat_tables(trial.table for trial in trials).take(order)
