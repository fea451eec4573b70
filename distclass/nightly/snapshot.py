"""Puts cached scores together as a run's predictions.

The client writes the parts. No task ever writes in a run's folder, so none that outlives its run can harm one.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from distclass.compute.matrix import as_index, spans
from distclass.messages import progress
from distclass.model.fused import Model
from distclass.nightly.rows import Listing
from distclass.nightly.segments import LEAST_USED_SHARE, Places, Segments
from distclass.scoring.table import PredictionTable
from distclass.scoring.tally import Tally
from distclass.store import predictions
from distclass.store.cache import Cache
from distclass.store.location import Location

_PART_ROWS = 2**17
_PART_CELLS = 2**23
_HELD_BYTES = 256 * 2**20
_SPARE_SEGMENTS = 16
_FAILURES_LISTED = 100


@dataclass
class Written:
    places: Places
    tally: Tally = field(default_factory=Tally)
    failures: list[dict[str, object]] = field(default_factory=list)  # the first few


@dataclass(frozen=True)
class Snapshot:
    listing: Listing
    table: PredictionTable
    parts: list[range]

    @classmethod
    def of(cls, model: Model, listing: Listing, memberships: bool, chunk_rows: int | None) -> "Snapshot":
        types = {"id": listing.ids.type} | ({} if listing.groups is None else {"group": listing.groups.type})
        labels = [] if listing.labels is None else listing.labels.drop_null().unique().to_pylist()
        table = PredictionTable.declare(model, types, labels, memberships)
        part_rows = chunk_rows or min(_PART_ROWS, _PART_CELLS // len(table.schema))
        return cls(listing, table, spans(len(listing), part_rows))

    @property
    def schema(self) -> pa.Schema:
        return self.table.schema.append(pa.field("source_version", pa.string()))

    def write(self, folder: Location, segments: Segments, places: Places) -> Written:
        folder.make_dir()
        written, held = Written(places), Cache(_HELD_BYTES)
        with progress("Writing the predictions", len(self.parts)) as advance:
            for number, rows in enumerate(self.parts):
                part = (
                    self._part(_gathered(segments, places, rows, held), rows)
                    if rows
                    else self.schema.empty_table()
                )
                predictions.write_part(folder, number, len(self.parts), part, self.table.model_id)
                written.tally += Tally.of(part)
                failed = part.select(["id", "error"]).filter(part["error"].is_valid())
                written.failures += failed[: _FAILURES_LISTED - len(written.failures)].to_pylist()
                advance(1)
        predictions.mark_complete(folder, len(self.parts))
        return written

    def compact(self, segments: Segments, places: Places) -> None:
        """Drop the segments that no row needs; and rewrite the rest, one a part, once they are many or stale."""
        used = places.used
        is_scattered = np.count_nonzero(used) > 2 * len(self.parts) + _SPARE_SEGMENTS
        rewrite = is_scattered or used.sum() < LEAST_USED_SHARE * places.sizes[used > 0].sum()
        held = Cache(_HELD_BYTES)
        for rows in self.parts if rewrite else ():
            segments.write(_gathered(segments, places, rows, held))
        for name, rows_used in zip(places.names, used, strict=True):
            if rewrite or not rows_used:
                segments.remove(name)

    def _part(self, scores: pa.Table, rows: range) -> pa.Table:
        columns = dict(zip(scores.column_names, scores.columns, strict=True))
        if self.listing.groups is not None:
            columns["group"] = self.listing.groups[as_index(rows)]
        labels = self.listing.labels
        columns["truth"] = self.table.truth_column(
            None if labels is None else labels[as_index(rows)], len(rows)
        )
        return pa.table([columns[name] for name in self.schema.names], schema=self.schema)


def _gathered(segments: Segments, places: Places, rows: range, held: Cache) -> pa.Table:
    pieces, positions = [], []
    for name, stored_rows, wanted_at in places.by_segment(slice(rows.start, rows.stop)):
        segment = held.get(name, partial(segments.read, name), lambda table: table.nbytes)
        pieces.append(segment.take(stored_rows))
        positions.append(wanted_at)
    return pa.concat_tables(pieces).take(np.argsort(np.concatenate(positions)))
