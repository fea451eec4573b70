"""Boosted C4.5. The table is ranked once; then each fold of each setting is one boosting run, in one task.

It differs from Weka's J48 and AdaBoostM1 in a few points. J48 does not cut between values within 1e-5 of each
other, whereas here the unit does not matter. A class with no rows does not count among the classes. A later tree
without errors is kept, and memberships are shares of the vote. Where boosting stops after a tree or two, as on
small or noisy sets, they are therefore close to 0 or 1.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, product
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from distclass.compute.graph import Graph, Node, each, inline
from distclass.compute.plan import Budget, Cost
from distclass.errors import InputError
from distclass.kernels.c45.boosting import Learner, boost
from distclass.kernels.c45.forest import Forest
from distclass.kernels.c45.printing import first_tree_lines
from distclass.kernels.c45.ranks import MAX_ROWS, Ranked, rank_table
from distclass.kernels.c45.scoring import Routes, memberships, routes_of, vote_shares
from distclass.members.protocol import (
    Arrays,
    Fitted,
    Layout,
    Member,
    Params,
    State,
    TrainingSet,
    Tuned,
    Verdict,
    accuracy,
    most_accurate,
)
from distclass.options.settings import Count, Grid, Section, Single, refuse_oversized_grid
from distclass.store.schema import Schema

_CONFIDENCE = 0.25
_MIN_LEAF = 2
_FEWEST_ROUNDS = 10
_SMALL_ROWS = 2_000  # smaller sets gain next to nothing after 50 rounds
_MANY_ERRORS, _LEAST_GAIN = 200, 0.95  # fewer errors cannot show a gain
_ROUNDS_FOR_ONE_COLUMN = 320
_CELLS_OF_A_QUICK_RUN = 1.5e6  # rows × columns × rounds
_RANK_BYTES_A_CELL = 13  # a rank, and at worst a distinct value with its flag
_WORK_BYTES_A_ROW = 400  # the workspace, and the columns that are being ranked
_TREE_BYTES_A_ROW = 16
_SECONDS_A_TREE = 2e-7
_SECONDS_A_CELL = 4e-8  # for one round
_DEFAULT_MAX_ROWS = 200_000  # boosting is serial
_DEFAULT_MAX_BYTES = 360 * 2**20  # and holds its rows in one task


class C45Settings(Section):
    rounds: Grid[Count] | None = None
    """The most trees. Default: 10 to 100."""
    confidence: Grid[Annotated[float, Field(gt=0, le=0.5)]] | None = None
    """Lower values prune more. Default: 0.25."""
    min_leaf: Grid[Count] | None = None
    """The fewest rows in a branch. Default: 2."""
    max_rows: Single[Count] | None = None
    """Past this, a sample is learnt. Default: up to 200,000."""


class _Ballots(NamedTuple):
    """What the trees of one boosting run say of the rows that it held out."""

    answers: list[np.ndarray]  # for each tree
    votes: list[float]


class C45(Member):
    name = "c45"
    Settings = C45Settings
    takes = "table"
    extrapolates = False
    gives_posteriors = False
    most_thrift, worth = 2, 0.5

    def tune(self, graph: Graph, data: TrainingSet) -> Node:
        rounds = self._rounds(data)
        trees = self._tree_settings()
        refuse_oversized_grid(self.name, len(rounds) * len(trees))
        table, layout = _ranked(graph, data), data.layout(graph, self.name)
        # Before a fit on more rows, long default runs move together, so that their pooled errors can end them.
        is_long = data.origin is not None and rounds[-1] > 2 * _FEWEST_ROUNDS
        stops = is_long and not self.settings.rounds and len(trees) == 1
        folds = list(range(data.n_folds))
        runs = [
            [
                graph.add("c45-fold", _run_folds, table, layout, {"rounds": rounds[-1], **tree}, some, stops)
                for some in ([folds] if stops else [[fold] for fold in folds])
            ]
            for tree in trees
        ]
        return graph.add("c45-choose", _choose, each([each(folds) for folds in runs]), layout, trees, rounds)

    def fit(self, graph: Graph, data: TrainingSet, tuned: Node) -> Node:
        data = data.at_most(self._max_rows(data), "c45.max_rows")
        return graph.add("c45-fit", _fit, _ranked(graph, data), data.layout(graph, self.name), tuned)

    def training_cost(self, data: TrainingSet, sample: TrainingSet) -> Cost:
        rows, width = min(data.table.rows, self._max_rows(data)), data.table.width
        rounds = self._rounds(sample)[-1]
        a_row = _SECONDS_A_CELL * rounds * (width + 8) * np.log2(data.n_classes)
        boosted = rows + sample.table.rows * (sample.n_folds - 1) * len(self._tree_settings())
        trees = _TREE_BYTES_A_ROW * rounds * rows * (4 + data.n_classes) // 8
        memory = max(rows, sample.table.rows) * _bytes_a_row(data) + 32 * sample.table.rows * data.n_classes
        overrun = a_row * rows * (rows / 500) ** 0.5  # noisy labels grow deep trees
        return Cost(a_row * boosted, memory + trees + 2 * data.block_bytes, a_row * rows, overrun)

    @classmethod
    def predict(cls, graph: Graph, fitted: Fitted, block: Node, budget: Budget, first_row: int = 0) -> Node:
        return graph.add("c45-predict", _predict, inline(_unpacked, fitted.arrays_node(graph)), block)

    @classmethod
    def seconds_per_row(cls, fitted: Fitted) -> float:
        return _SECONDS_A_TREE * len(fitted.arrays["vote"])

    @classmethod
    def explain(cls, fitted: Fitted, schema: Schema, classes: Sequence[Any]) -> list[str]:
        forest = _of_width(_unpacked(fitted.arrays)[0], len(schema.features))
        categories = [feature.categories for feature in schema.features]
        trees, size = len(forest.vote), forest.tree_size[0]
        leaves = np.count_nonzero(forest.branches[:size] == 0)
        return [
            f"Boosting rounds: {trees:,}. The first tree (leaves: {leaves:,}, nodes: {size:,}):",
            *first_tree_lines(forest, schema.names, categories, classes),
        ]

    def _rounds(self, data: TrainingSet) -> list[int]:
        usual = default_rounds(data.table.rows, data.table.width)
        return sorted(set(self.settings.rounds or [max(_FEWEST_ROUNDS, usual >> self.thrift)]))

    def _max_rows(self, data: TrainingSet) -> int:
        return self.settings.max_rows or min(_DEFAULT_MAX_ROWS, _DEFAULT_MAX_BYTES // _bytes_a_row(data))

    def _tree_settings(self) -> list[Params]:
        confidences = dict.fromkeys(self.settings.confidence or [_CONFIDENCE])
        min_leaves = dict.fromkeys(self.settings.min_leaf or [_MIN_LEAF])
        return [{"confidence": c, "min_leaf": leaf} for c, leaf in product(confidences, min_leaves)]


def default_rounds(rows: int, width: int) -> int:
    """More rounds are nearly always better: only wide tables, being costly, get fewer."""
    affordable = max(_ROUNDS_FOR_ONE_COLUMN / width**0.5, _CELLS_OF_A_QUICK_RUN / (rows * width))
    return int(np.clip(round(affordable, -1), _FEWEST_ROUNDS, 50 if rows < _SMALL_ROWS else 100))


def _bytes_a_row(data: TrainingSet) -> int:
    return data.table.row_bytes + data.table.width * _RANK_BYTES_A_CELL + _WORK_BYTES_A_ROW


def _ranked(graph: Graph, data: TrainingSet) -> Node:
    table = data.table
    if table.rows > MAX_ROWS:
        raise InputError(f"c45 takes at most {MAX_ROWS:,} training rows. Leave it out with --members.")
    what = f"c45 on {table.rows:,} rows of {table.width:,} features"
    data.budget.require(table.rows * _bytes_a_row(data), what, "lower c45.max_rows and tune_rows")

    def build() -> Node:
        blocks = [table.take(graph, block) for block in data.blocks]
        return graph.add("c45-rank", rank_table, each(blocks), data.levels)

    return graph.once((table, "c45-ranks"), build)


def _learner(table: Ranked, layout: Layout, rows: np.ndarray, params: Params) -> Learner:
    n_classes = len(layout.class_weights)
    return Learner(table, layout.labels, n_classes, rows, params["confidence"], params["min_leaf"])


def _run_folds(
    table: Ranked, layout: Layout, params: Params, folds: list[int], stops: bool
) -> tuple[int, list[_Ballots]]:
    """Give the rounds that were run, and each fold's ballots. With `stops`, rounds double while that gains."""
    n_classes, rounds, errors = len(layout.class_weights), 0, 1.0
    learners = [_learner(table, layout, np.flatnonzero(layout.folds != fold), params) for fold in folds]
    runs = [boost(learner, layout.class_weights, params["rounds"]) for learner in learners]
    ballots = [_Ballots([], []) for _ in folds]
    while rounds < params["rounds"]:
        more = min(params["rounds"] - rounds, max(rounds, _FEWEST_ROUNDS)) if stops else params["rounds"]
        for fold, run, (answers, votes) in zip(folds, runs, ballots, strict=True):
            for step in islice(run, more):
                answers.append(step.answers[layout.folds == fold].astype(np.min_scalar_type(n_classes)))
                votes.append(step.tree.vote[0])
        rounds += more
        if stops:
            found = _out_of_fold(ballots, layout, rounds).argmax(axis=1)
            before, errors = errors, 1 - accuracy(layout.labels, found, layout.class_weights)
            if errors > _LEAST_GAIN * before and errors * len(found) >= _MANY_ERRORS:
                break
    return rounds, ballots


def _out_of_fold(folds: list[_Ballots], layout: Layout, rounds: int) -> np.ndarray:
    n_classes = len(layout.class_weights)
    shares = np.empty((len(layout.labels), n_classes))
    for fold, (answers, votes) in enumerate(folds):
        shares[layout.folds == fold] = vote_shares(
            np.array(answers[:rounds]), np.array(votes[:rounds]), n_classes
        )
    return shares


def _choose(
    tasks: list[list[tuple[int, list[_Ballots]]]], layout: Layout, trees: list[Params], rounds: list[int]
) -> Tuned:
    runs = [[ballots for _, some in parts for ballots in some] for parts in tasks]
    rounds = [*rounds[:-1], tasks[0][0][0]]
    tried = list(product(range(len(trees)), rounds))
    settings = [{"rounds": count, **trees[run]} for run, count in tried]
    answers = (_out_of_fold(runs[run], layout, count).argmax(axis=1) for run, count in tried)
    best, tuned = most_accurate(settings, answers, layout.labels, layout.class_weights)
    run, count = tried[best]
    return replace(tuned, memberships=_out_of_fold(runs[run], layout, count))


def _fit(table: Ranked, layout: Layout, tuned: Tuned) -> State:
    defaults: Params = {
        "rounds": default_rounds(*table.codes.shape),
        "confidence": _CONFIDENCE,
        "min_leaf": _MIN_LEAF,
    }
    params = defaults | tuned.params
    learner = _learner(table, layout, np.arange(len(layout.labels)), params)
    trees = [step.tree for step in boost(learner, layout.class_weights, params["rounds"])]
    return State(params, Forest.joined(trees)._asdict())


def _predict(unpacked: tuple[Forest | None, Routes], block: np.ndarray) -> Verdict:
    return Verdict.of(memberships(_of_width(unpacked[0], block.shape[1]), block, unpacked[1]))


def _unpacked(arrays: Arrays) -> tuple[Forest | None, Routes]:
    if arrays.keys() >= set(Forest._fields) and (forest := Forest.of(arrays)).is_sound():
        return forest, routes_of(forest)
    return None, ()


def _of_width(forest: Forest | None, width: int) -> Forest:
    if forest and forest.shape[0] == width:
        return forest
    raise InputError("The model's c45 trees are damaged. Restore the model from a copy, or train it again.")
