"""The one scoring loop. Its callers differ only in the sink: a Parquet part, a cache, or the caller itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from distclass.compute.graph import Graph, Node, inline
from distclass.compute.matrix import Rows, as_index
from distclass.compute.plan import Budget
from distclass.compute.runner import Runner
from distclass.members.protocol import Arrays
from distclass.model.alignment import Aligned, Alignment
from distclass.model.fused import Model, Scores
from distclass.scoring.table import PredictionTable
from distclass.scoring.tally import Tally
from distclass.store import predictions
from distclass.store.columns import Column
from distclass.store.feature_store import Dataset
from distclass.store.location import Location

T = TypeVar("T")


class Answering(Protocol):
    def answer(self, graph: Graph, rows: Rows, budget: Budget) -> Node:
        """Add the tasks that answer for these rows."""


Block = tuple[Answering, Rows]


def score_blocks(
    runner: Runner, blocks: Sequence[Block], sink: Callable[[int, Any], T], description: str | None = None
) -> list[T]:
    """Answer each block and return what `sink` makes of its number and its answer. The sink runs on a worker."""

    def task(graph: Graph, number: int) -> Node:
        scoring, rows = blocks[number]
        return graph.add("fuse-and-deliver", sink, number, scoring.answer(graph, rows, runner.budget))

    return runner.map(task, range(len(blocks)), description)


@dataclass(frozen=True)
class Scored:
    """The answer of a `Scoring` for one block."""

    table: pa.Table
    tally: Tally
    features: np.ndarray  # in the model's columns
    columns: dict[str, pa.Array]  # these rows of the data set's ids, labels and so on


@dataclass(frozen=True)
class Scoring:
    """A model and a data set that fit each other."""

    model: Model
    dataset: Dataset
    alignment: Alignment
    table: PredictionTable

    @classmethod
    def of(cls, model: Model, dataset: Dataset, memberships: bool = False) -> "Scoring":
        alignment = Alignment.between(dataset.schema, model.schema, model.dtype, dataset.name)
        types = {name: column.type for name, column in dataset.columns.items()}
        table = PredictionTable.declare(model, types, list(dataset.value_counts("label")), memberships)
        return cls(model, dataset, alignment, table)

    def spans(self, budget: Budget, chunk_rows: int | None, rows: int) -> list[range]:
        """Cut this many rows into blocks: by their cost, unless `chunk_rows` is set."""
        if chunk_rows is None or not rows:
            return self.model.blocks(rows, budget)
        needed = min(rows, chunk_rows) * self.model.bytes_per_row
        budget.require(needed, f"Scoring {chunk_rows:,} rows", "lower chunk_rows")
        return [range(start, min(rows, start + chunk_rows)) for start in range(0, rows, chunk_rows)]

    def blocks(
        self, budget: Budget, chunk_rows: int | None = None, rows: np.ndarray | None = None
    ) -> list[Block]:
        """Cut all rows, or these ascending ones, into blocks."""
        spans = self.spans(budget, chunk_rows, self.dataset.rows if rows is None else len(rows))
        return [(self, span if rows is None else _as_range(rows[as_index(span)])) for span in spans]

    def answer(self, graph: Graph, rows: Rows, budget: Budget) -> Node:
        """Add the tasks whose result is the `Scored` of these rows."""
        parts = self.alignment, self.table, self.dataset.columns
        alignment, table, columns = graph.once(
            id(self), lambda: [graph.constant("scoring", part) for part in parts]
        )
        aligned = graph.add("align", Alignment.__call__, alignment, inline(self.dataset.X.read, rows))
        first_row = int(rows[0]) if len(rows) else 0
        scores = self.model.score(graph, inline(attrgetter("table"), aligned), budget, first_row)
        return inline(_scored, table, scores, aligned, columns, rows, self.model.case_ids_node(graph))

    def write(self, runner: Runner, folder: Location, chunk_rows: int | None = None) -> Tally:
        """Fill an empty folder with the predictions, one part a block."""
        blocks = self.blocks(runner.budget, chunk_rows)
        sink = partial(_write_part, folder, len(blocks), self.model.model_id)
        tallies = score_blocks(runner, blocks, sink, "Scoring")
        predictions.mark_complete(folder, len(blocks))
        return sum(tallies, Tally())

    def collect(
        self,
        runner: Runner,
        chunk_rows: int | None = None,
        rows: np.ndarray | None = None,
        names: list[str] | None = None,
    ) -> tuple[pa.Table, Tally]:
        """Bring the predictions, or the columns of these `names`, to the caller."""
        blocks = self.blocks(runner.budget, chunk_rows, rows)
        tables, tallies = zip(
            *score_blocks(runner, blocks, partial(_hand_over, names), "Scoring"), strict=True
        )
        return pa.concat_tables(tables), sum(tallies, Tally())


def _as_range(rows: np.ndarray) -> Rows:
    """Make successive rows a range, which keeps the graph small."""
    is_run = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return range(int(rows[0]), int(rows[-1]) + 1) if is_run else rows


def _scored(
    layout: PredictionTable,
    scores: Scores,
    aligned: Aligned,
    columns: dict[str, Column],
    rows: Rows,
    case_ids: Arrays,
) -> Scored:
    read = {name: column.read(rows) for name, column in columns.items()}
    table = layout.build(scores, read, case_ids, aligned.errors)
    return Scored(
        table, replace(Tally.of(table), empty=aligned.empty, unseen=aligned.unseen), aligned.table, read
    )


def _write_part(folder: Location, count: int, model_id: str | None, number: int, block: Scored) -> Tally:
    predictions.write_part(folder, number, count, block.table, model_id)
    return block.tally


def _hand_over(names: list[str] | None, _number: int, block: Scored) -> tuple[pa.Table, Tally]:
    return block.table if names is None else block.table.select(names), block.tally
