"""Scores the rows that the cache lacks, and puts the cached scores together as a run's predictions.

The client writes the parts. No task ever writes in a run's folder, so none that outlives its run can harm one.
"""

from functools import partial

import numpy as np
import pyarrow as pa

from distclass.compute.matrix import as_index, spans
from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.kernels.moments import Moments, merge_moments
from distclass.messages import progress
from distclass.model.fused import Model
from distclass.nightly.caches import LEAST_USED_SHARE, DamagedSegment, Places, Segments
from distclass.nightly.monitoring import measure_drift
from distclass.nightly.output import Attempt
from distclass.nightly.record import Drift
from distclass.nightly.rows import Rows
from distclass.scoring.loop import Scored, Scoring, score_blocks
from distclass.scoring.table import PredictionTable
from distclass.scoring.tally import Tally
from distclass.store import predictions
from distclass.store.cache import Cache
from distclass.store.formats import Json
from distclass.store.location import Location

_PART_ROWS = 2**17
_PART_CELLS = 2**23
_HELD_BYTES = 256 * 2**20
_SPARE_SEGMENTS = 16
_FAILURES_LISTED = 100
_MOST_REPAIRS = 3


class Snapshot:
    """Makes the predictions for every row of a run. `write` sets the attributes declared here."""

    tally: Tally
    failures: list[Json]  # the first few
    _places: Places

    def __init__(
        self,
        workspace: Workspace,
        attempt: Attempt,
        model: Model,
        rows: Rows,
        memberships: bool,
        chunk_rows: int | None,
    ) -> None:
        self._workspace, self._attempt, self._model, self._rows = workspace, attempt, model, rows
        self._memberships, self._chunk_rows = memberships, chunk_rows
        types = {"id": rows.ids.type} | ({} if rows.groups is None else {"group": rows.groups.type})
        labels = [] if rows.labels is None else rows.labels.drop_null().unique().to_pylist()
        self._table = PredictionTable.declare(model, types, labels, memberships)
        self._schema = self._table.schema.append(pa.field("source_version", pa.string()))
        self._parts = spans(
            len(rows.ids), chunk_rows or min(_PART_ROWS, _PART_CELLS // len(self._table.schema))
        )
        cached = {
            field.name: str(field.type) for field in self._schema if field.name not in ("group", "truth")
        }
        made_by = {"model_id": model.model_id, "features": rows.made_by, "columns": cached}
        self.cache = Segments.open(attempt.output.cache / "scores", attempt.run_id, made_by)
        self.scored = 0
        self._moments: list[Moments] = []  # of the scored rows' features

    def write(self, folder: Location) -> None:
        """Write the predictions. A cache entry that proves damaged on the way is computed again."""
        for _ in range(_MOST_REPAIRS):
            try:
                return self._write(folder)
            except DamagedSegment as damage:
                damage.discard()
                self._rows.discard_damaged()
            except InputError:
                if not self._rows.discard_damaged():
                    raise
        return self._write(folder)

    def drift(self) -> Drift | None:
        if not self.scored:
            return None
        return measure_drift(self._model, merge_moments(self._moments), self.scored, self._attempt.run_id)

    def compact(self) -> None:
        """Drop the segments that no row needs; and rewrite the rest, one a part, once they are many or stale."""
        used, held = self._places.used, Cache(_HELD_BYTES)
        is_scattered = np.count_nonzero(used) > 2 * len(self._parts) + _SPARE_SEGMENTS
        rewrite = is_scattered or used.sum() < LEAST_USED_SHARE * self._places.sizes[used > 0].sum()
        for span in self._parts if rewrite else ():
            self.cache.write(self._cached_scores(span, held))
        for name, rows_used in zip(self._places.names, used, strict=True):
            if rewrite or not rows_used:
                self.cache.remove(name)

    def _write(self, folder: Location) -> None:
        self._places = self.cache.complete(self._rows.keys, self._score)
        if len(self._places.missing):
            raise DamagedSegment(self.cache.folder / "*")
        folder.make_dir()
        self.tally, self.failures, held = Tally(), [], Cache(_HELD_BYTES)
        with progress("Writing the predictions", len(self._parts)) as advance:
            for number, span in enumerate(self._parts):
                part = self._part(span, held) if span else self._schema.empty_table()
                predictions.write_part(folder, number, len(self._parts), part, self._model.model_id)
                self.tally += Tally.of(part)
                failed = part.select(["id", "error"]).filter(part["error"].is_valid())
                self.failures += failed[: _FAILURES_LISTED - len(self.failures)].to_pylist()
                advance(1)
        predictions.mark_complete(folder, len(self._parts))

    def _score(self, wanted: np.ndarray) -> None:
        runner, blocks = self._workspace.runner, []
        runner.require_visible(self._attempt.output.models / str(self._model.model_id))
        runner.require_writable(self.cache.folder)
        for dataset, rows in self._rows.features(wanted):
            scoring = Scoring.of(self._model, dataset, self._memberships)
            blocks += scoring.blocks(runner.budget, self._chunk_rows, rows)
        self._attempt.lease.require()
        sink = partial(_cache_block, self.cache)
        for scored, moments in score_blocks(runner, blocks, sink, f"Scoring {len(wanted):,} rows"):
            self.scored += scored
            self._moments = [merge_moments([*self._moments, moments])]

    def _part(self, span: range, held: Cache) -> pa.Table:
        scores, labels, groups = self._cached_scores(span, held), self._rows.labels, self._rows.groups
        columns = dict(zip(scores.column_names, scores.columns, strict=True))
        if groups is not None:
            columns["group"] = groups[as_index(span)]
        columns["truth"] = self._table.truth_column(
            None if labels is None else labels[as_index(span)], len(span)
        )
        return pa.table([columns[name] for name in self._schema.names], schema=self._schema)

    def _cached_scores(self, span: range, held: Cache) -> pa.Table:
        pieces, positions = [], []
        for name, stored_rows, wanted_at in self._places.by_segment(slice(span.start, span.stop)):
            segment = held.get(name, partial(self.cache.read, name), lambda table: table.nbytes)
            pieces.append(segment.take(stored_rows))
            positions.append(wanted_at)
        return pa.concat_tables(pieces).take(np.argsort(np.concatenate(positions)))


def _cache_block(cache: Segments, _number: int, block: Scored) -> tuple[int, Moments]:
    """Write a block's scores, and return how many rows were scored, with the moments of their features."""
    versions = block.columns["source_version"]
    cache.write(block.table.drop_columns("truth").append_column("source_version", versions))
    scored = block.features[np.asarray(block.table["error"].is_null())]
    rows, width = scored.shape
    return rows, Moments.of(scored, np.zeros(width, np.int64), np.zeros(rows, np.int64), 1)
