"""Get a model for each split, as `train` would, and `predict` its test side with it; several at once."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from distclass.compute.plan import Budget
from distclass.compute.runner import Runner
from distclass.evaluation.importance import Shuffling
from distclass.evaluation.splits import Split
from distclass.evaluation.study import Study
from distclass.inputs.reader import stored_reader
from distclass.messages import gathering, quietly, timed_progress, warn
from distclass.model.fused import Model, TrainingRecord
from distclass.model.views import Views, view_of
from distclass.scoring.loop import Scoring
from distclass.scoring.per_group import posteriors_of, rules_of, with_verdicts
from distclass.store.columns import with_columns

_MOST_AT_ONCE = 16
# A fit keeps this much on the cluster: the rows as read, as scaled, and what members make of them.
_BYTES_A_CELL = 32
Item = TypeVar("Item")
Result = TypeVar("Result")
_SECONDS_TO_WITHDRAW = 2  # for the threads to take their tasks off the cluster, before the client may close


@dataclass(frozen=True)
class Trials:
    tables: list[pa.Table]  # for each repeat: the predictions in input order, with memberships
    trainings: list[TrainingRecord]  # for each split: what `train` would have reported
    by_views: dict[Views, list[np.ndarray]]  # of several views: the posteriors of some together, as `tables`
    shuffled: np.ndarray | None  # as `Shuffling.losses` gives them, over all splits of the mean repeat
    models: list[Any]  # with --explain, that of each split of the first repeat


@dataclass(frozen=True)
class _Trial:
    rows: np.ndarray
    table: pa.Table
    training: TrainingRecord
    by_views: dict[Views, np.ndarray]
    shuffled: Any
    model: Model | None


def run_trials(runner: Runner, study: Study, shuffling: Shuffling | None) -> Trials:
    design, work = study.design, partial(_trial, study=study, shuffling=shuffling)
    if len(splits := design.splits) == 1:
        trials = [work(runner, splits[0])]
    else:
        description = f"Training and testing {len(splits):,} models"
        trials = side_by_side(
            runner, work, splits, _at_once(study, runner.budget), description, study.seconds
        )
    # A member that some fit left out has no columns there.
    columns = [
        name
        for name in trials[0].table.column_names
        if all(name in each.table.column_names for each in trials)
    ]
    trials = [replace(trial, table=trial.table.select(columns)) for trial in trials]
    size = len(splits) // design.repeats
    repeats = [_in_input_order(trials[start : start + size]) for start in range(0, len(trials), size)]
    errors = repeats[0][0]["error"].drop_null()
    if len(errors) and splits[0].folds is not None:  # of a test set, `_trial` has said so
        warn(f"{len(errors):,} of the rows have no prediction, and count in no figure. {errors[0]}")
    return Trials(
        [table for table, _ in repeats],
        [trial.training for trial in trials],
        {views: [each[views] for _, each in repeats] for views in trials[0].by_views},
        shuffling.together([trial.shuffled for trial in trials]) / design.repeats if shuffling else None,
        [trial.model for trial in trials],
    )


def _at_once(study: Study, budget: Budget) -> int:
    """Count enough fits to keep every thread busy while one waits for the client, as far as memory goes."""
    cells = int(study.learnt.counts.sum()) * len(study.learnt.schema.features)
    room = budget.threads * budget.task_memory // (cells * _BYTES_A_CELL)
    return max(1, min(_MOST_AT_ONCE, budget.threads + 1, room))


def _trial(runner: Runner, split: Split, study: Study, shuffling: Shuffling | None) -> _Trial:
    model, rows = study.model_of(runner, split), split.tested(study.tested.rows)
    scoring = Scoring.of(model, stored_reader(study.tested.dataset), memberships=True)
    table, tally = scoring.collect(runner, study.settings[""].chunk_rows, rows)
    if split.folds is None:  # a test set is new data, with all that can be wrong with that
        tally.warn()
    place = {"fold": split.fold, "repeat": split.repeat}
    columns = {name: np.full(len(rows), value, np.int32) for name, value in place.items()}
    columns |= {name: split.tested(values) for name, values in study.tested.columns.items()}
    table = with_verdicts(with_columns(table, columns), rules_of(model, study.per_group))
    shuffled = shuffling and shuffling.losses(runner, scoring, study.tested.dataset, rows)
    return _Trial(
        rows,
        table,
        model.training,
        _by_views(model, table),
        shuffled,
        model if study.options["explain"] and not split.repeat else None,
    )


def _by_views(model: Model, table: pa.Table) -> dict[Views, np.ndarray]:
    """Fuse the members' answers again: for each view alone, and for all but each."""
    if len(views := [view.name for view in model.views]) < 2:
        return {}
    memberships = {name: posteriors_of(table, model.classes, f"{name}_") for name in model.members}
    present = {view_of(name): ~np.isnan(values[:, 0]) for name, values in memberships.items()}
    fusions = model.fusions.unabridged or model.fusions
    return {
        chosen: fusions.posteriors(memberships, {view: present[view] & (view in chosen) for view in views})
        for chosen in fusions.by_views
        if len(chosen) in (1, len(views) - 1)
    }


def _in_input_order(trials: list[_Trial]) -> tuple[pa.Table, dict[Views, np.ndarray]]:
    order = np.argsort(np.concatenate([trial.rows for trial in trials]))
    by_views = {
        views: np.concatenate([each.by_views[views] for each in trials])[order]
        for views in trials[0].by_views
    }
    return pa.concat_tables(trial.table for trial in trials).take(order), by_views


def side_by_side(
    runner: Runner,
    work: Callable[[Runner, Item], Result],
    items: Sequence[Item],
    at_once: int,
    description: str,
    seconds: float = 0,
) -> list[Result]:
    """Work on several items on one cluster, each from a thread of the client, and return the results in order.

    The first error, or Ctrl-C, abandons all the others.
    """
    shared = copy(runner)
    shared.cancelled = threading.Event()

    def run(item: Item) -> tuple[Result, list[str]]:
        with quietly(), gathering(silent=True) as journal:
            return work(shared, item), journal.warnings

    pool, futures = ThreadPoolExecutor(at_once, "distclass-fold"), []
    try:
        with timed_progress(description, seconds):
            for item in items:
                futures.append(pool.submit(run, item))
            for future in as_completed(futures):
                future.result()
        for text in (text for future in futures for text in future.result()[1]):  # in the items' order
            warn(text)
        return [future.result()[0] for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        shared.cancelled.set()
        wait([future for future in futures if future.running()], _SECONDS_TO_WITHDRAW)
