"""Brings the cache of scores up to date: only rows that it lacks go through the model."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from distclass.compute.graph import Graph, Node
from distclass.compute.matrix import spans
from distclass.errors import InputError
from distclass.kernels.moments import Moments, merge_moments
from distclass.model.alignment import Alignment
from distclass.model.fused import Model
from distclass.nightly.attempt import Attempt
from distclass.nightly.caches import open_cache
from distclass.nightly.drift import measure_drift, moments_of
from distclass.nightly.rows import Rows
from distclass.nightly.segments import DamagedSegment, Places, Segments
from distclass.pipeline.job import Job
from distclass.scoring.loop import Scoring
from distclass.store.arrays import StoredArray
from distclass.store.columns import Column

T = TypeVar("T")
_MOST_REPAIRS = 3


class ScoreKeeper:
    def __init__(self, job: Job, attempt: Attempt, model: Model, rows: Rows, columns: pa.Schema) -> None:
        """`columns` are those of the predictions."""
        self._job, self._attempt, self._model, self._rows = job, attempt, model, rows
        cached = {field.name: str(field.type) for field in columns if field.name not in ("group", "truth")}
        made_by = {"model_id": model.model_id, "features": rows.made_by, "columns": cached}
        self.segments = open_cache(attempt.output, attempt.run_id, "scores", made_by)
        self._memberships = any(f"{member}_p_{model.classes[0]}" in cached for member in model.members)
        self._seen: list[Moments] = []
        self.scored = 0

    def with_all_scored(self, use: Callable[[Places], T]) -> T:
        """What `use` makes of the scores. A cache entry that proves damaged on the way is computed again."""
        for _ in range(_MOST_REPAIRS):
            try:
                return use(self._complete())
            except DamagedSegment as damage:
                self.segments.discard(damage)
                self._rows.discard_damaged()
            except InputError:
                if not self._rows.discard_damaged():
                    raise
        return use(self._complete())

    def drift(self) -> dict[str, Any] | None:
        if not self.scored:
            return None
        return measure_drift(self._model, merge_moments(self._seen), self.scored, self._attempt.run_id)

    def _complete(self) -> Places:
        places = self.segments.locate(self._rows.listing.keys)
        if len(places.missing):
            self._score(places.missing)
            places = self.segments.locate(self._rows.listing.keys)
        if len(places.missing):
            raise DamagedSegment(self.segments.folder / "*")
        return places

    def _score(self, wanted: np.ndarray) -> None:
        runner, blocks = self._job.runner, []
        runner.require_visible(self._attempt.output.models / str(self._model.model_id))
        runner.require_writable(self.segments.folder)
        for dataset, rows in self._rows.features(wanted):
            scoring = Scoring.of(self._model, dataset, self._memberships)
            blocks += [(scoring, rows[span.start : span.stop]) for span in self._spans(len(rows))]

        def score(graph: Graph, block: tuple[Scoring, np.ndarray]) -> Node:
            scoring, rows = block[0], _as_range(block[1])
            table = scoring.block_table(graph, rows, runner.budget)
            sources = (scoring.dataset.X, scoring.alignment, scoring.dataset.columns["source_version"])
            shared = graph.once((id(scoring), "sources"), lambda: graph.constant("sources", sources))
            return graph.add("fuse-and-keep", _keep, self.segments, table, shared, rows)

        self._attempt.lease.require()
        for scored, moments in runner.map(score, blocks, f"Scoring {len(wanted):,} rows"):
            self.scored += scored
            self._seen = [merge_moments([*self._seen, moments])]

    def _spans(self, rows: int) -> list[range]:
        budget, most = self._job.runner.budget, self._job.general.chunk_rows
        if most is None:
            return self._model.blocks(rows, budget)
        budget.require(min(rows, most) * self._model.bytes_per_row, f"Scoring chunk_rows={most}")
        return spans(rows, most)


def _as_range(rows: np.ndarray) -> range | np.ndarray:
    """A range keeps the graph small."""
    first, last = int(rows[0]), int(rows[-1])
    return range(first, last + 1) if last - first == len(rows) - 1 else rows


def _keep(
    segments: Segments,
    table: pa.Table,
    sources: tuple[StoredArray, Alignment, Column],
    rows: range | np.ndarray,
) -> tuple[int, Moments]:
    """Write a block's scores, and return how many rows were scored, with the moments of their features."""
    X, alignment, versions = sources
    is_scored = np.asarray(table["error"].is_null())
    moments = moments_of(alignment(X.read(rows)).table[is_scored])
    segments.write(table.drop_columns("truth").append_column("source_version", versions.read(rows)))
    return int(is_scored.sum()), moments
