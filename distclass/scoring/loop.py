"""Scores a data set block by block, each block into one Parquet part."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.graph import Graph, Node, inline
from distclass.compute.plan import Budget
from distclass.compute.runner import Runner
from distclass.errors import quoted
from distclass.members.protocol import Arrays
from distclass.messages import warn
from distclass.model.alignment import Aligned, Alignment
from distclass.model.fused import Model, Scores
from distclass.scoring.table import PredictionTable
from distclass.store import predictions
from distclass.store.columns import Column
from distclass.store.feature_store import Dataset
from distclass.store.location import Location

_NOVEL_PERCENTILE = 99
_NOVEL_SHARE, _NOVEL_ROWS = 0.2, 5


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
        return cls(model, dataset, alignment, PredictionTable.declare(model, dataset, memberships))

    def blocks(self, budget: Budget, chunk_rows: int | None = None) -> list[range]:
        rows = self.dataset.rows
        if chunk_rows is None or not rows:
            return self.model.blocks(rows, budget)
        budget.require(
            min(rows, chunk_rows) * self.model.bytes_per_row,
            f"Scoring {chunk_rows:,} rows",
            "lower chunk_rows",
        )
        return [range(start, min(rows, start + chunk_rows)) for start in range(0, rows, chunk_rows)]

    def block_table(self, graph: Graph, rows: range | np.ndarray, budget: Budget) -> Node:
        """The predictions for these rows of the data set, as an Arrow table."""
        return self._table_and_input(graph, rows, budget)[0]

    def _table_and_input(self, graph: Graph, rows: range | np.ndarray, budget: Budget) -> tuple[Node, Node]:
        alignment, table, columns = graph.once(
            id(self),
            lambda: [
                graph.constant("scoring", part) for part in (self.alignment, self.table, self.dataset.columns)
            ],
        )
        aligned = graph.add("align", Alignment.__call__, alignment, inline(self.dataset.X.read, rows))
        scores = self.model.score(
            graph, inline(attrgetter("table"), aligned), budget, int(rows[0]) if len(rows) else 0
        )
        return inline(
            _block_table, table, scores, aligned, columns, rows, self.model.case_ids_node(graph)
        ), aligned

    def write(self, runner: Runner, folder: Location, chunk_rows: int | None = None) -> Counter[str]:
        """Fill an empty folder with the parts, and return the `tally` of them all with the number of `parts`."""
        blocks = self.blocks(runner.budget, chunk_rows)

        def part(graph: Graph, number: int) -> Node:
            table, aligned = self._table_and_input(graph, blocks[number], runner.budget)
            return graph.add(
                "fuse-and-write",
                _write_part,
                folder,
                number,
                len(blocks),
                table,
                aligned,
                self.model.model_id,
            )

        return sum(runner.map(part, range(len(blocks)), "Scoring"), Counter(parts=len(blocks)))


def tally(table: pa.Table) -> Counter[str]:
    """Counts of rows: all, failed, judged (scored, with a known label), right, novel, and `label=<class>`."""
    label, truth = table["label"], table["truth"]
    same = pc.equal(label, truth) if label.type == truth.type else pc.equal(_as_text(label), truth)
    counts = Counter(rows=len(table), failed=len(table) - table["error"].null_count)
    counts.update(judged=len(same) - same.null_count, right=pc.sum(same, min_count=0).as_py())
    if "novelty" in table.column_names:
        counts["novel"] = pc.sum(pc.greater(table["novelty"], _NOVEL_PERCENTILE), min_count=0).as_py()
    counts.update(
        {
            f"label={entry['values']}": entry["counts"]
            for entry in pc.value_counts(label.drop_null()).to_pylist()
        }
    )
    return counts


def counted(counts: Counter[str], classes: Sequence[Any]) -> dict[str, Any]:
    """A tally as the keys of a result."""
    judged = (
        {"accuracy": counts["right"] / counts["judged"], "labelled": counts["judged"]}
        if counts["judged"]
        else {}
    )
    predicted = {str(name): counts[f"label={name}"] for name in classes}
    return {"rows": counts["rows"], "failed": counts["failed"], "predicted": predicted, **judged}


def warn_about(counts: Counter[str]) -> None:
    if counts["failed"]:
        warn(
            f"{counts['failed']:,} of the {counts['rows']:,} rows have no prediction. Their `error` column says why."
        )
    scored = counts["rows"] - counts["failed"]
    if scored and (
        empty := [
            key.partition("=")[2]
            for key in counts
            if key.startswith("empty=") and counts[key] == counts["rows"]
        ]
    ):
        warn(f"Column {quoted(empty)} is empty in every row, so the predictions are made without it.")
    if unseen := [key.partition("=")[2] for key in counts if key.startswith("unseen=") and counts[key]]:
        warn(f"Column {quoted(unseen)} has categories that the model never saw, which count as missing.")
    if counts["novel"] >= max(_NOVEL_ROWS, _NOVEL_SHARE * scored):
        warn(
            f"{counts['novel'] / scored:.0%} of the rows lie outside what the model has seen (`novelty` over "
            f"{_NOVEL_PERCENTILE}), so their predictions may be wrong. Check the units and the source of the data."
        )


def _as_text(column: pa.ChunkedArray) -> pa.Array:
    return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())


def _block_table(
    table: PredictionTable,
    scores: Scores,
    aligned: Aligned,
    columns: dict[str, Column],
    rows: range | np.ndarray,
    case_ids: Arrays,
) -> pa.Table:
    return table.build(
        scores, {name: column.read(rows) for name, column in columns.items()}, case_ids, aligned.errors
    )


def _write_part(
    folder: Location, number: int, count: int, table: pa.Table, aligned: Aligned, model_id: str | None
) -> Counter[str]:
    predictions.write_part(folder, number, count, table, model_id)
    counts = tally(table)
    counts.update(aligned.doubts)
    return counts
