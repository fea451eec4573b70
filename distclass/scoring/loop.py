"""The one scoring loop. Its callers differ only in the sink: a Parquet part, a cache, or the caller itself."""

import operator
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from distclass.compute.graph import Graph, Node, TaskRef, each, inline
from distclass.compute.matrix import Rows
from distclass.compute.plan import Budget
from distclass.compute.runner import Runner
from distclass.inputs.reader import Block, Reader
from distclass.inputs.tables.columns import Names
from distclass.members.protocol import Arrays
from distclass.model.alignment import Aligned, Alignment
from distclass.model.domain import Domain, any_unfamiliar
from distclass.model.files import reopen_model
from distclass.model.fused import Model, Scores
from distclass.model.group_rule import check_groups
from distclass.model.seen import Marks, Recogniser
from distclass.scoring.per_group import MARKS, PATIENT, Rules, rules_of
from distclass.scoring.program import Program
from distclass.scoring.table import PredictionTable
from distclass.scoring.tally import Tally
from distclass.store.cache import cache
from distclass.store.columns import with_columns
from distclass.store.location import Location
from distclass.store.schema import key_column

T = TypeVar("T")
_INPUTS = ("form", "block", "first row")
_NO_VIEW = "The row has none of the pictures' views that --lean kept."
_BLANK = "The row has no value for any of the model's features."
NO_SCORES = (
    "The wrapped model cannot score the row: it may have a gap, or a value that the model does not know."
)


@dataclass(frozen=True)
class Scored:
    """The answer for one block."""

    table: pa.Table
    tally: Tally
    features: np.ndarray  # in the model's columns
    columns: dict[str, pa.Array]  # these rows' ids, labels and so on


@dataclass(frozen=True, eq=False)
class _Form:
    """How rows are brought to a model, and its answers into a table."""

    alignment: Alignment
    table: PredictionTable
    domains: dict[str, Domain]  # by target
    recogniser: Recogniser | None = None
    is_per_group: bool = False  # the table then has the columns that the groups' verdicts need
    patient_key: str | None = None

    def align(self, block: Block) -> "_AlignedBlock":
        return _AlignedBlock(self.alignment(block.X), block.columns, block.kept)

    def scored(self, scores: list[Scores], block: "_AlignedBlock", case_ids: list[Arrays]) -> Scored:
        aligned = block.aligned
        errors = errors_of(aligned, scores)
        judged = [domain.judge(aligned) for domain in self.domains.values()]
        unfamiliar, shifts = any_unfamiliar(judged)
        answered = zip(scores, (reasons for reasons, _ in judged), case_ids, strict=True)
        table = self.table.build(
            dict(zip(self.domains, answered, strict=True)), unfamiliar, block.columns, block.kept, errors
        )
        tally = replace(
            Tally.of(table),
            empty=aligned.empty,
            unseen=aligned.unseen,
            shifts=shifts,
        )
        marks = Marks(np.zeros(len(table), np.uint8))
        if self.recogniser and tally.has_labels:
            marks = self.recogniser.marks(block.columns, self.recogniser.has_rows(aligned.table))
            tally = tally.marked(table, marks)
        if self.is_per_group:
            patients = {PATIENT: block.columns[key_column(self.patient_key)]} if self.patient_key else {}
            table = with_columns(table, {MARKS: marks.rows, **patients})
        return Scored(table, tally, aligned.table, block.columns)


def errors_of(aligned: Aligned, scores: list[Scores]) -> dict[int, str]:
    """Say for each row that gets no prediction why it does not."""
    unscored = (row for own in scores for row in np.flatnonzero(np.isnan(own.posteriors[:, 0])).tolist())
    unanswered = {row: _NO_VIEW for own in scores for row in own.unanswered}
    blank = dict.fromkeys(aligned.blank.tolist(), _BLANK)
    return dict.fromkeys(unscored, NO_SCORES) | unanswered | blank | aligned.errors


@dataclass(frozen=True)
class _AlignedBlock:
    aligned: Aligned
    columns: dict[str, pa.Array]
    kept: dict[str, pa.Array]

    def __sizeof__(self) -> int:  # by which Dask keeps a block's tasks on one worker
        return self.aligned.table.nbytes + sum(
            c.nbytes for c in (*self.columns.values(), *self.kept.values())
        )


def _answer(graph: Graph, model: Model, budget: Budget, form: Node, block: Node, first_row: Any) -> Node:
    aligned = graph.add("align", _Form.align, form, block)
    models = model.by_target().values()
    scores = [
        own.score(graph, inline(attrgetter("aligned.table"), aligned), budget, first_row) for own in models
    ]
    return inline(
        _Form.scored, form, each(scores), aligned, each([own.case_ids_node(graph) for own in models])
    )


def compiled(model: Model, budget: Budget) -> Program:
    """Make the program that answers a block. If the model fits the budget, it holds all of it, and reads no file."""
    graph = Graph()
    answer = _answer(graph, model, budget, *map(TaskRef, _INPUTS))
    return Program.of(graph, answer, model.stays_on_workers(budget))


@dataclass(frozen=True)
class _WithinTask(Generic[T]):
    """Runs a block's graph in the task that read it, so that no rows or answers pass between workers."""

    program: Callable[[Any], Scored]
    form: _Form
    sink: Callable[[Rows, Scored], T]

    def __call__(self, rows: Rows, block: Block) -> T:
        return self.sink(
            rows, self.program(dict(zip(_INPUTS, (self.form, block, _first(rows)), strict=True)))
        )


@dataclass(frozen=True)
class _ByPath:
    """The program of a stored model, which each worker compiles once a job."""

    location: Location | None
    model_id: str | None
    budget: Budget
    size: int
    target: str  # if only one of its targets is scored
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self, inputs: Any) -> Any:
        # The cache counts the other half already, as the rows and arrays that were read.
        return cache.get(self.token, self._compiled, lambda _: min(self.size, cache.limit) // 2)(inputs)

    def _compiled(self) -> Program:
        model = reopen_model(self.location, self.model_id)
        return compiled(model.by_target()[self.target] if self.target else model, self.budget)


def _first(rows: Rows) -> int:
    return int(rows[0]) if len(rows) else 0


@dataclass(frozen=True)
class Scoring:
    """A model and rows that fit each other."""

    model: Model
    reader: Reader
    form: _Form
    program: Program | None = None  # of a model that is held in memory. Without one, tasks read it by path

    @classmethod
    def of(cls, model: Model, reader: Reader, memberships: bool = False) -> "Scoring":
        alignment = Alignment.between(reader.schema, model.schema, model.dtype, reader.name)
        table = PredictionTable.declare(model, reader, memberships)
        domains = {name: own.domain for name, own in model.by_target().items()}
        return cls(model, reader, _Form(alignment, table, domains))

    def recognising(self, other_patients: bool) -> "Scoring":
        """Have the tallies count the rows that the model knows."""
        recogniser = self.model.recogniser(self.reader.schema, other_patients)
        return replace(self, form=replace(self.form, recogniser=recogniser))

    def per_group(self, name: str | None) -> tuple["Scoring", Rules]:
        """Prepare for --per-group. Where the data has no groups, the model's stated identity takes their place."""
        if name is None:
            return self, {}
        stated = [key for key, kind in self.model.schema.keys.items() if kind == "identity"]
        key = (
            None if self.reader.grouped_by else Names(self.reader.name, self.reader.schema.keys).first(stated)
        )
        form = replace(self.form, is_per_group=True, patient_key=key)
        check_groups(name, self.model.per_group, self.reader, key)
        return replace(self, form=form), rules_of(self.model, name)

    @property
    def seconds(self) -> float:
        """The projected CPU time to read and score all rows."""
        return self.reader.seconds(self.model.seconds_per_row)

    def blocks(self, budget: Budget, chunk_rows: int | None) -> list[range]:
        """Cut the rows into blocks: by their cost, unless `chunk_rows` is set."""
        most = self._block_rows(budget, chunk_rows, self.reader.rows)
        return self.reader.blocks(most) if chunk_rows is None else self.reader.every(most)

    def _block_rows(self, budget: Budget, chunk_rows: int | None, rows: int) -> int:
        if chunk_rows is None:
            return max(1, *map(len, self.model.blocks(rows, budget)))
        needed = min(rows, chunk_rows) * self.model.bytes_per_row
        budget.require(needed, f"Scoring {chunk_rows:,} rows", "lower chunk_rows")
        return chunk_rows

    def answer(self, graph: Graph, rows: Rows, budget: Budget) -> Node:
        """Add the tasks whose result is the `Scored` of these rows."""
        form, block = graph.shared("scoring", self.form), self.reader.fetch(graph, rows)
        return _answer(graph, self.model, budget, form, block, _first(rows))

    def deliver(
        self,
        runner: Runner,
        blocks: Sequence[Any],
        sink: Callable[[Any, Scored], T],
        description: str | None = None,
    ) -> Iterator[T]:
        """Yield what `sink`, which runs on a worker, makes of each block's rows and its answer."""

        def spread(graph: Graph, rows: Rows) -> Node:
            shared = graph.shared("sink", sink)
            return inline(operator.call, shared, rows, self.answer(graph, rows, runner.budget))

        model, budget = self.model, replace(runner.budget, threads=1)
        program = self.program or _ByPath(
            model.location, model.model_id, budget, model.bytes_in_memory, model.target
        )
        within = _WithinTask(program, self.form, sink)
        doing = description or self.reader.doing or "Scoring"
        alone = None if self.program or model.stays_on_workers(budget) else spread
        return self.reader.stream(
            runner, "fuse-and-deliver", within, blocks, doing, model.seconds_per_row, alone
        )

    def collect(
        self,
        runner: Runner,
        chunk_rows: int | None = None,
        rows: np.ndarray | None = None,
        names: list[str] | None = None,
    ) -> tuple[pa.Table, Tally]:
        """Bring the predictions to the caller: of all rows or some of a store, with all columns or some."""
        blocks: list[Any]
        if rows is None:
            blocks = self.blocks(runner.budget, chunk_rows)
        else:
            most = self._block_rows(runner.budget, chunk_rows, len(rows))
            blocks = [_as_range(rows[start : start + most]) for start in range(0, max(1, len(rows)), most)]
        tables, tallies = zip(*self.deliver(runner, blocks, partial(_hand_over, names)), strict=True)
        return pa.concat_tables(tables), sum(tallies[1:], tallies[0])


def _as_range(rows: np.ndarray) -> Rows:
    """Make successive rows a range, which keeps the graph small."""
    is_run = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return range(int(rows[0]), int(rows[-1]) + 1) if is_run else rows


def _hand_over(names: list[str] | None, _rows: Rows, block: Scored) -> tuple[pa.Table, Tally]:
    return block.table if names is None else block.table.select(names), block.tally
