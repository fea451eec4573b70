"""The graphs of gbm: tasks for the folds of each setting, and one for each shard of the final fit."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from distclass.compute.graph import Graph, Node, each, inline
from distclass.compute.plan import MB, Budget, Cost
from distclass.members.folds import holdout
from distclass.members.gbm.boosting import BINNED_CELLS, HISTOGRAM_MB, Rows, Run, Task
from distclass.members.gbm.text import Booster
from distclass.members.protocol import (
    Arrays,
    Fitted,
    Member,
    Params,
    State,
    TrainingSet,
    Tuned,
    Verdict,
    judged,
    least_loss,
    log_loss,
)
from distclass.messages import note
from distclass.options.settings import Count, Grid, Section, Single, refuse_oversized_grid
from distclass.store.schema import Schema

_CHECKS = tuple(
    int(float(f"{10 ** (step / 10):.2g}")) for step in range(10, 34)
)  # 10, 13, 16, … 2,000 rounds
_SMOOTH_ROWS, _SCOUT_ROWS, _LEAST_GAIN = 2000, 4000, 1e-4
_MOST_TREES = 20_000  # of a default run; with over two classes, a round has a tree for each
_MANY_ROWS, _MANY_SCORES, _MANY_COLUMNS = 20_000, 200_000, 500
_SHARDS = ((1_000_000, 140 * MB), (200_000, 300 * MB))  # rows and bytes. Only wide tables need large workers
_MOST_ROUNDS = (2000, 500, 200, 100, 50, 25)  # at each step of thrift
_SECONDS_A_TREE = 2e-9
_SHOWN = 20


class GBMSettings(Section):
    rounds: Grid[Count] | None = None
    """Rounds of boosting. Default: until the loss stops falling."""
    learning_rate: Grid[Annotated[float, Field(ge=1e-6, le=1)]] | None = None
    """The size of each step. Default: 0.07 to 0.2."""
    leaves: Grid[Annotated[int, Field(ge=2, le=4096)]] | None = None
    """The most leaves of a tree. Default: 24."""
    min_leaf: Grid[Count] | None = None
    """The fewest rows in a leaf. Default: 3."""
    column_share: Grid[Annotated[float, Field(gt=0, le=1)]] | None = None
    """The share of the columns that a tree may use."""
    random_share: Grid[Annotated[float, Field(ge=0, le=1)]] | None = None
    """The share of rounds with random thresholds."""
    bins: Grid[Annotated[int, Field(ge=2, le=255)]] | None = None
    """The most intervals of a column."""
    smoothing: Grid[Annotated[float, Field(ge=0)]] | None = None
    """A leaf's pull towards its parent, in rows. Default: 5."""
    max_rows: Single[Count] | None = None
    """Past this, models of disjoint samples are averaged."""


class GBM(Member):
    name = "gbm"
    Settings = GBMSettings
    takes = "table"
    extrapolates = False
    gives_posteriors = True
    most_thrift, worth = len(_MOST_ROUNDS) - 1, 3

    def train(self, graph: Graph, data: TrainingSet, sample: TrainingSet) -> tuple[Node, Node]:
        """A sample cannot tell how many rounds far more rows will bear, so rows that are held out end the run."""
        grid, shards = self._grid(data), self._shards(data)
        rounds, checks, first = self.settings.rounds or (), self._checks(data), shards[0]
        if data.held_out is not None and len(grid) == 1 and not rounds:
            return _fit(graph, shards, grid[0], data.held_out, checks)
        tuned = self._search(graph, sample, grid)
        params = inline(getattr, tuned, "params")
        if rounds or sample is data:
            return tuned, _fit(graph, shards, params)[1]
        if data.held_out is not None:
            return tuned, _fit(graph, shards, params, data.held_out, checks)[1]
        if len(rows := holdout(first.labels, first.groups, len(sample.labels), data.seed)):
            rest = first.select(np.delete(np.arange(len(first.labels)), rows))
            params = inline(getattr, _fit(graph, [rest], params, first.select(rows), checks)[0], "params")
        else:
            params = inline(
                _with_more_rounds, params, (len(first.labels) / len(sample.labels)) ** 0.5, checks
            )
        return tuned, _fit(graph, shards, params)[1]

    def tune(self, graph: Graph, data: TrainingSet) -> Node:
        return self._search(graph, data, self._grid(data))

    def fit(self, graph: Graph, data: TrainingSet, tuned: Node) -> Node:
        return _fit(graph, self._shards(data), inline(getattr, tuned, "params"))[1]

    def training_cost(self, data: TrainingSet, sample: TrainingSet) -> Cost:
        grid, checks, shards = (
            self._grid(data),
            self._checks(data),
            -(-data.table.rows // self._max_rows(data)),
        )
        rows, given = data.table.rows // shards, self.settings.rounds
        folds = sample.n_folds if data.held_out is None or given or len(grid) > 1 else 0

        def seconds(rounds: float) -> tuple[float, float]:
            """Of all runs, and of one shard's."""
            search = sum(_run_seconds(data, sample.table.rows * 0.8, params, rounds) for params in grid)
            shard = _run_seconds(data, rows, grid[0], rounds)
            return folds * search + shards * shard, shard

        usual = 20 / grid[0]["learning_rate"] * (rows / 10_000) ** 0.15
        likely, serial = seconds(checks[-1] if given else min(usual, checks[-1]))
        answers = 8 * sample.table.rows * data.n_classes * (len(grid) + len(checks) + 6)
        fitting = _run_bytes(data, min(data.table.rows, self._max_rows(data)))
        memory = max(fitting, _search_bytes(sample)) + answers
        return Cost(likely, memory, serial, overrun=seconds(checks[-1])[0] - likely)

    @classmethod
    def predict(cls, graph: Graph, fitted: Fitted, block: Node, budget: Budget, first_row: int = 0) -> Node:
        return graph.add("gbm-predict", _predict, inline(_boosters, fitted.arrays_node(graph)), block)

    @classmethod
    def seconds_per_row(cls, fitted: Fitted) -> float:
        return 5e-7 + _SECONDS_A_TREE * int(fitted.arrays["trees"].sum())

    @classmethod
    def explain(cls, fitted: Fitted, schema: Schema, classes: Sequence[Any]) -> list[str]:
        shares = gain_shares(fitted.arrays)
        shown = np.argsort(-shares, kind="stable")[: min(_SHOWN, np.count_nonzero(shares))]
        return [
            f"{fitted.arrays['trees'].sum():,} trees split on {np.count_nonzero(shares):,} of {len(shares):,} "
            "columns. The largest shares of their gain:",
            *(f"{schema.names[column]}: {shares[column]:.1%}" for column in shown),
        ]

    def _grid(self, data: TrainingSet) -> list[Params]:
        """Random splits smooth the steps of a model of few rows. On many they only cost rounds."""
        is_heavy = data.table.rows * _trees_a_round(data) >= _MANY_SCORES
        is_long, is_wide = is_heavy or data.table.rows >= _MANY_ROWS, data.table.width >= _MANY_COLUMNS
        defaults = {
            "learning_rate": 0.2 if is_heavy and not is_wide else 0.1 if is_long else 0.07,
            "leaves": 24,
            "min_leaf": 3,
            "column_share": 0.1 if is_wide else 0.5,
            "random_share": 0.0 if is_long else 0.75,
            "bins": 31 if is_wide else 255,
            "smoothing": 5.0,
        }
        if self.thrift > 1:  # fewer rounds take longer steps
            defaults["learning_rate"] = float(
                np.clip(16 / _MOST_ROUNDS[self.thrift], defaults["learning_rate"], 0.3)
            )
        if self.thrift > 2:
            share = np.clip(round(30 / data.table.width, 2), 0.05, defaults["column_share"])
            defaults |= {"bins": min(63, defaults["bins"]), "random_share": 0.0, "column_share": float(share)}
        axes = [dict.fromkeys(getattr(self.settings, key) or [value]) for key, value in defaults.items()]
        size = np.prod([len(axis) for axis in axes], dtype=object) * len(set(self.settings.rounds or [0]))
        refuse_oversized_grid(self.name, size)
        return [{"rounds": None, **dict(zip(defaults, values, strict=True))} for values in product(*axes)]

    def _checks(self, data: TrainingSet) -> list[int]:
        most = min(_MOST_ROUNDS[self.thrift], _MOST_TREES / _trees_a_round(data))
        affordable = [rounds for rounds in _CHECKS if rounds <= most]
        return sorted(set(self.settings.rounds or affordable or _CHECKS[:1]))

    def _search(self, graph: Graph, data: TrainingSet, grid: list[Params]) -> Node:
        data.budget.require(_search_bytes(data), "The search of gbm", "lower tune_rows")
        rows = data.table.whole(graph), data.labels, data.folds
        checks, folds, task, runs = self._checks(data), list(range(data.n_folds)), _task(data), []
        # Rounds end by the first fold's loss if it has many rows, and else by that of all, in one task.
        leaders = [] if self.settings.rounds else folds[:1] if data.table.rows >= _SCOUT_ROWS else folds
        for params in grid:
            lead = (
                [graph.add("gbm-fold", _run_folds, *rows, leaders, task, params, checks, True)]
                if leaders
                else []
            )
            reached = graph.add("gbm-end", _reached, *lead, checks) if lead else checks
            others = [
                graph.add("gbm-fold", _run_folds, *rows, [fold], task, params, reached, False)
                for fold in folds[len(leaders) :]
            ]
            runs.append(graph.add("gbm-judge", _pooled, each(lead + others), *rows[1:], task, params, checks))
        return graph.add("gbm-choose", least_loss, each(runs))

    def _max_rows(self, data: TrainingSet) -> int:
        fitting = (min(rows, room // _bytes_a_row(data)) for rows, room in _SHARDS)
        return self.settings.max_rows or max(1000, *fitting)

    def _shards(self, data: TrainingSet) -> list[TrainingSet]:
        """Each class is dealt out in turn. Groups may part, as no shard is tested on another."""
        rows = data.table.rows
        count = -(-rows // self._max_rows(data))
        what = f"gbm on {-(-rows // count):,} rows of {data.table.width:,} features"
        data.budget.require(_run_bytes(data, -(-rows // count)), what, "lower gbm.max_rows")
        if count == 1:
            return [data]
        note(f"gbm averages {count:,} models, each of a part of the {rows:,} rows (gbm.max_rows).")
        order = np.argsort(data.labels, kind="stable")
        return [data.select(np.sort(order[first::count])) for first in range(count)]


def gain_shares(arrays: Arrays) -> np.ndarray:
    total = np.sum([booster.gains for booster in _boosters(arrays)], axis=0)
    return total / (total.sum() or 1)


def _trees_a_round(data: TrainingSet) -> int:
    return 1 if data.n_classes == 2 else data.n_classes


def _run_seconds(data: TrainingSet, rows: float, params: Params, rounds: float) -> float:
    """Project one run: its binning, and for each tree the histograms and the search of them for splits."""
    width, columns = data.table.width, data.table.width * params["column_share"]
    splits = columns * (1.2e-6 + 1e-8 * min(params["bins"], rows)) * min(params["leaves"], rows / 20)
    a_tree = 2e-4 + 5e-9 * rows * (12 + columns) + splits
    return float(width * (1e-4 + 4e-8 * rows) + a_tree * rounds * _trees_a_round(data))


def _bytes_a_row(data: TrainingSet) -> int:
    """The row, its bins, and the scores with their two derivatives."""
    return data.table.row_bytes + 2 * data.table.width + 16 * _trees_a_round(data) + 48


def _run_bytes(data: TrainingSet, rows: int) -> int:
    binning = 12 * min(BINNED_CELLS, rows * data.table.width)
    return rows * _bytes_a_row(data) + max(binning, _histogram_bytes(data))


def _search_bytes(data: TrainingSet) -> int:
    """Each fold's run keeps its bins, scores and histograms, but not its copy of the rows."""
    rows = data.table.rows
    kept = rows * (_bytes_a_row(data) - data.table.row_bytes - data.table.width) + _histogram_bytes(data)
    return _run_bytes(data, rows) + 2 * rows * data.table.row_bytes + (data.n_folds - 1) * kept


def _histogram_bytes(data: TrainingSet) -> int:
    return min(HISTOGRAM_MB * MB, 2**17 * data.table.width)


def _task(data: TrainingSet) -> Task:
    return Task(data.levels, data.class_weights, data.seed)


def _rows(graph: Graph, data: TrainingSet) -> Node:
    return inline(Rows, each([data.table.take(graph, rows) for rows in data.blocks]), data.labels)


def _fit(
    graph: Graph,
    shards: list[TrainingSet],
    params: Params | Node,
    held_out: TrainingSet | None = None,
    checks: Sequence[int] = (),
) -> tuple[Node, Node]:
    """Build the `Tuned` of the longest run, and the `State`. Held-out rows choose each shard's rounds."""
    watched = None if held_out is None else _rows(graph, held_out)
    runs = [
        graph.add("gbm-fit", _run_shard, _rows(graph, shard), _task(shard), params, watched, checks)
        for shard in shards
    ]
    return graph.add("gbm-rounds", _longest, each(runs)), graph.add("gbm-join", _joined, each(runs))


def _with_more_rounds(params: Params, factor: float, checks: list[int]) -> Params:
    return params | {
        "rounds": max(rounds for rounds in checks if rounds <= max(1, factor) * params["rounds"])
    }


def _while_gaining(answers: Iterable[np.ndarray], labels: np.ndarray, task: Task) -> list[np.ndarray]:
    """Take a run's answers for as long as their loss falls. On few rows, it can rise by chance."""
    patience, taken, losses = 1 if len(labels) >= _SMOOTH_ROWS else 2, [], []
    for found in answers:
        taken.append(found)
        losses.append(log_loss(labels, found, task.class_weights))
        if min(losses[-patience:]) > min(losses[:-patience], default=np.inf) - _LEAST_GAIN:
            break
    return taken


def _best_check(
    answers: Iterable[np.ndarray], labels: np.ndarray, task: Task, params: Params, checks: Sequence[int]
) -> Tuned:
    return least_loss(
        judged(params | {"rounds": rounds}, found, labels, task.class_weights)
        for rounds, found in zip(checks, answers, strict=False)
    )


def _run_folds(
    table: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
    chosen: list[int],
    task: Task,
    params: Params,
    checks: list[int],
    may_stop: bool,
) -> list[np.ndarray]:
    """Give the memberships of these folds' rows, one fold after the other, for each check."""
    runs = [
        Run(Rows([table[folds != fold]], labels[folds != fold]), task, params).answers(
            [table[folds == fold]], checks
        )
        for fold in chosen
    ]
    answers, truth = map(np.vstack, zip(*runs, strict=True)), [labels[folds == fold] for fold in chosen]
    return _while_gaining(answers, np.concatenate(truth), task) if may_stop else list(answers)


def _reached(answers: list[np.ndarray], checks: list[int]) -> list[int]:
    return checks[: len(answers)]


def _pooled(
    parts: list[list[np.ndarray]],
    labels: np.ndarray,
    folds: np.ndarray,
    task: Task,
    params: Params,
    checks: list[int],
) -> Tuned:
    """All folds have run the same rounds. If each stopped by its own loss, they would flatter the member."""
    places = np.argsort(np.argsort(folds, kind="stable"))
    answers = (np.vstack(by_fold)[places] for by_fold in zip(*parts, strict=True))
    return _best_check(answers, labels, task, params, checks)


def _run_shard(
    rows: Rows, task: Task, params: Params, held_out: Rows | None, checks: Sequence[int]
) -> tuple[Tuned, np.ndarray]:
    run, tuned = Run(rows, task, params), Tuned(params)
    if held_out is not None:
        answers = _while_gaining(run.answers(held_out.blocks, checks), held_out.labels, task)
        tuned = _best_check(answers, held_out.labels, task, params, checks)
    return tuned, run.text(tuned.params["rounds"])


def _longest(shards: list[tuple[Tuned, np.ndarray]]) -> Tuned:
    return max((tuned for tuned, _ in shards), key=lambda tuned: tuned.params["rounds"])


def _joined(shards: list[tuple[Tuned, np.ndarray]]) -> State:
    text = np.concatenate([text for _, text in shards])
    sizes, trees = [len(text) for _, text in shards], text.tobytes().count(b"\nTree=")
    return State(
        _longest(shards).params, {"text": text, "bytes": np.array(sizes), "trees": np.array([trees])}
    )


def _boosters(arrays: Arrays) -> list[Booster]:
    return list(map(Booster.of, np.split(arrays["text"], np.cumsum(arrays["bytes"])[:-1])))


def _predict(boosters: list[Booster], block: np.ndarray) -> Verdict:
    return Verdict.of(np.asarray(sum(booster.memberships(block) for booster in boosters)) / len(boosters))
