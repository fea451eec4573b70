"""Brings the cache of scores up to date: only rows that it lacks go through the model."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.kernels.moments import Moments, merge_moments
from distclass.model.fused import Model
from distclass.nightly.attempt import Attempt
from distclass.nightly.caches import open_cache
from distclass.nightly.drift import measure_drift, moments_of
from distclass.nightly.rows import Rows
from distclass.nightly.segments import DamagedSegment, Places, Segments
from distclass.scoring.loop import Scored, Scoring, score_blocks

T = TypeVar("T")
_MOST_REPAIRS = 3


class ScoreKeeper:
    def __init__(
        self,
        workspace: Workspace,
        attempt: Attempt,
        model: Model,
        rows: Rows,
        columns: pa.Schema,
        chunk_rows: int | None,
    ) -> None:
        """`columns` are those of the predictions."""
        self._workspace, self._attempt, self._model, self._rows = workspace, attempt, model, rows
        self._chunk_rows = chunk_rows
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
        runner, blocks = self._workspace.runner, []
        runner.require_visible(self._attempt.output.models / str(self._model.model_id))
        runner.require_writable(self.segments.folder)
        for dataset, rows in self._rows.features(wanted):
            blocks += Scoring.of(self._model, dataset, self._memberships).blocks(
                runner.budget, self._chunk_rows, rows
            )
        self._attempt.lease.require()
        for scored, moments in score_blocks(
            runner, blocks, partial(_keep, self.segments), f"Scoring {len(wanted):,} rows"
        ):
            self.scored += scored
            self._seen = [merge_moments([*self._seen, moments])]


def _keep(segments: Segments, _number: int, block: Scored) -> tuple[int, Moments]:
    """Write a block's scores, and return how many rows were scored, with the moments of their features."""
    is_scored = np.asarray(block.table["error"].is_null())
    segments.write(
        block.table.drop_columns("truth").append_column("source_version", block.columns["source_version"])
    )
    return int(is_scored.sum()), moments_of(block.features[is_scored])
