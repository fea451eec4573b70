"""Scores the rows that the cache lacks, and has the workers put the cached scores together as a run's parts."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.kernels.moments import Moments, merge_moments
from distclass.model.fused import Model
from distclass.model.group_rule import fitted_per_group
from distclass.model.seen import Recogniser
from distclass.nightly.caches import LEAST_USED_SHARE, DamagedSegment, Segments
from distclass.nightly.index import Places
from distclass.nightly.monitoring import measure_drift
from distclass.nightly.output import Attempt
from distclass.nightly.record import Drift
from distclass.nightly.rows import Tonight
from distclass.options.declared import Rescoring
from distclass.scoring.loop import Scored, Scoring
from distclass.scoring.per_group import MARKS, PATIENT, GroupTally, Shuffle, with_columns
from distclass.scoring.table import PredictionTable
from distclass.scoring.tally import Tally
from distclass.store import predictions
from distclass.store.feature_store import ANY_COLUMN
from distclass.store.formats import Json
from distclass.store.location import Location
from distclass.store.publish import publish_file
from distclass.store.schema import PATIENT_COLUMN, PATIENT_TAG, key_column
from distclass.store.spool import Spool

_SPARE_SEGMENTS = 16
_FAILURES_LISTED = 100
_MOST_REPAIRS = 3
_SEEN = "is_training_row"  # cached with the scores, since a label may come later

Earlier = dict[str, tuple[int, Location]]  # the last run's parts by their SHA-256: each one's number and file


@dataclass(frozen=True)
class Part:
    """What the client learns of a part."""

    tally: Tally
    failures: list[Json]
    first_id: Any
    checksum: Json
    was: int | None  # its number in the last run, if it is that run's file


class Snapshot:
    """Makes the predictions for every row of a run. `write` sets the attributes declared here."""

    parts: list[Part]
    groups: GroupTally | None = None
    _places: Places

    def __init__(
        self, attempt: Attempt, model: Model, rows: Tonight, options: Rescoring, chunk_rows: int | None
    ) -> None:
        memberships = options["memberships"]
        self._recogniser = model.recogniser(rows.listed.schema, options["other_patients"])
        self._attempt, self._model, self._rows, self._index = attempt, model, rows, rows.index
        self._memberships, self._chunk_rows = memberships, chunk_rows
        self._is_filtered = bool(options["where"])
        scoring = Scoring.of(model, rows.listed, memberships)
        scoring, self._group_rule = scoring.per_group(fitted_per_group(model.decision))
        self._table, self._patient_key = scoring.form.table, scoring.form.patient_key
        kept = rows.listed.empty.kept
        self._schema = self._table.schema.insert(
            len(self._table.schema) - len(kept), pa.field("source_version", pa.string())
        )
        cached = {f.name: str(f.type) for f in self._schema if f.name not in ("group", "truth", *kept)}
        cached |= {_SEEN: "bool"} if model.seen else {}
        cached |= {PATIENT_COLUMN: "int64"} if PATIENT_TAG in model.schema.keys else {}
        made_by = {"model_id": model.model_id, "features": rows.made_by, "columns": cached}
        self.cache = Segments.open(attempt.output.cache / "scores", attempt.run_id, made_by)
        rows.review(self.cache)
        self.scored = 0
        self._moments: list[Moments] = []  # of the scored rows' features

    @property
    def tally(self) -> Tally:
        return sum((part.tally for part in self.parts), Tally())

    @property
    def failures(self) -> list[Json]:
        return [failure for part in self.parts for failure in part.failures]

    @property
    def has_row_numbers(self) -> bool:
        """Tell whether the data has no ids. Those of an array file have no column to name, but seldom begin at 0."""
        is_unnamed = not self._rows.listed.schema.id and self._schema.field("id").type == pa.int64()
        return is_unnamed and (self._is_filtered or not self.parts[0].first_id)

    def write(self, folder: Location, earlier: Earlier) -> None:
        """Write the predictions. A cache entry that proves damaged on the way is computed again."""
        for _ in range(_MOST_REPAIRS):
            try:
                return self._write(folder, earlier)
            except DamagedSegment as damage:
                damage.discard()
                self._index.forget_segments()
                self._rows.discard_damaged()
        return self._write(folder, earlier)

    def drift(self) -> Drift | None:
        if not self.scored:
            return None
        return measure_drift(self._model, merge_moments(self._moments), self.scored, self._attempt.run_id)

    def compact(self) -> None:
        """Drop the segments that no row needs; and rewrite the rest, one a part, once they are many or stale."""
        places, parts = self._places, self._index.parts
        is_scattered = np.count_nonzero(places.used) > 2 * len(parts) + _SPARE_SEGMENTS
        rewrite = is_scattered or places.used.sum() < LEAST_USED_SHARE * places.sizes[places.used > 0].sum()
        if rewrite:
            self._index.each("compact-cache", partial(_rewrite, self.cache, places), parts)
        for name, rows_used in zip(places.names, places.used, strict=True):
            if rewrite or not rows_used:
                self.cache.remove(name)

    def _write(self, folder: Location, earlier: Earlier) -> None:
        index, work = self._index, self._attempt.work
        self._places = index.locate(self.cache)
        if self._places.missing.any():
            self._score()
            self._places = index.locate(self.cache)
        if self._places.missing.any():
            raise DamagedSegment(self.cache.folder / "*")
        folder.make_dir()
        index.workspace.runner_for(index.seconds, writes=[work])
        write = _Assembly(
            self.cache,
            self._places,
            index.rows,
            self._table,
            self._schema,
            folder,
            work,
            earlier,
            self._recogniser,
            self._patient_key,
        )
        self.parts, listed = [], 0
        numbered = list(enumerate(index.parts))
        if self._group_rule:  # a verdict is never cached: any other row of its group can change it
            shuffle = Shuffle.of(index.workspace, self._group_rule, len(index.rows), len(numbered))
            tallies = index.each("per-group", partial(write.deal, shuffle), numbered, "Gathering groups")
            self.groups = shuffle.judge(index.workspace, sum(tallies, Tally()))
            write = replace(write, verdicts=shuffle)
        for part in index.workspace.map("write-part", write, numbered, "Writing the predictions"):
            del part.failures[_FAILURES_LISTED - listed :]
            listed += len(part.failures)
            self.parts.append(part)
        predictions.mark_complete(folder, len(self.parts))

    def _score(self) -> None:
        workspace, reader = self._index.workspace, self._rows.missing(self._places)
        model = self._attempt.output.models / str(self._model.model_id)
        scoring = Scoring.of(self._model, reader, self._memberships)
        runner = workspace.runner_for(scoring.seconds, [model, self._index.scratch], [self.cache.folder])
        blocks = scoring.blocks(runner.budget, self._chunk_rows)
        self._attempt.lease.require()
        sink, doing = partial(_cache_block, self.cache, self._recogniser), f"Scoring {reader.rows:,} rows"
        for scored, moments in scoring.deliver(runner, blocks, sink, doing):
            self.scored += scored
            self._moments = [merge_moments([*self._moments, moments])]


@dataclass(frozen=True, eq=False)
class _Assembly:
    """The task that makes a part. One that the last run has, byte for byte, is linked or copied by the storage."""

    cache: Segments
    places: Places
    rows: Spool
    table: PredictionTable
    schema: pa.Schema
    folder: Location
    work: Location
    earlier: Earlier
    recogniser: Recogniser | None
    patient_key: str | None  # which takes the place of groups
    verdicts: Shuffle | None = None

    def __call__(self, numbered: tuple[int, range]) -> Part:
        number, rows = numbered
        table, tally, _ = self._table(rows)
        table = self.verdicts.join(number, table) if self.verdicts else table
        content = predictions.movable_part(
            table, self.table.model_id, rows.stop == len(self.rows), tally.seen
        )
        digest, file = hashlib.sha256(content).hexdigest(), self.folder / predictions.part_name(number)
        if (was := self._linked(digest, content, file)) is None:
            publish_file(file, content, self.work)
        failed = table.select(["id", "error"]).filter(table["error"].is_valid())[:_FAILURES_LISTED]
        first = table["id"][0].as_py() if rows else None
        return Part(tally, failed.to_pylist(), first, {"bytes": len(content), "sha256": digest}, was)

    def deal(self, shuffle: Shuffle, numbered: tuple[int, range]) -> Tally:
        table, tally, working = self._table(numbered[1])
        shuffle.deal(numbered[0], with_columns(table, working))
        return tally

    def _linked(self, digest: str, content: bytes, file: Location) -> int | None:
        with suppress(KeyError, FileNotFoundError):
            number, source = self.earlier[digest]
            if source.read_bytes() == content:  # unless it was damaged since
                source.link_to(file)
                return number
        return None

    def _table(self, rows: range) -> tuple[pa.Table, Tally, dict[str, Any]]:
        """Put a part together, count it, and give the columns that the verdicts of groups need besides.

        Labels, groups and kept columns are never cached: a sheet can change while the images do not.
        """
        working: dict[str, Any] = {MARKS: np.zeros(len(rows), np.uint8)}
        if not rows:
            return self.schema.empty_table(), Tally(), working
        scores, listed = _cached_scores(self.cache, self.places, rows), self.rows.read(rows)
        columns = dict(zip(scores.column_names, scores.columns, strict=True))
        columns |= {name: listed[name] for name in listed.column_names if name != "label"}
        labels = listed["label"].combine_chunks() if "label" in listed.column_names else None
        columns["truth"] = self.table.truth_column(labels, len(rows))
        table = pa.table([columns[name] for name in self.schema.names], schema=self.schema)
        if self.patient_key:
            working[PATIENT] = columns[key_column(self.patient_key)]
        if (tally := Tally.of(table)).labelled and self.recogniser:
            keys = {name: columns[name].combine_chunks() for name in columns if ANY_COLUMN.fullmatch(name)}
            marks = self.recogniser.marks(keys, scores[_SEEN].to_numpy())
            working[MARKS], tally = marks.rows, tally.marked(table, marks)
        return table, tally, working


def _cached_scores(cache: Segments, places: Places, rows: range) -> pa.Table:
    pieces, order = zip(
        *((cache.read(name).take(at), which) for name, at, which in places.by_segment(places.of(rows))),
        strict=True,
    )
    return pa.concat_tables(pieces).take(np.argsort(np.concatenate(order)))


def _rewrite(cache: Segments, places: Places, rows: range) -> None:
    cache.write(_cached_scores(cache, places, rows))


def _cache_block(
    cache: Segments, recogniser: Recogniser | None, _rows: range, block: Scored
) -> tuple[int, Moments]:
    """Write a block's scores, and return how many rows were scored, with the moments of their features."""
    table = block.table.drop_columns("truth").append_column("source_version", block.columns["source_version"])
    if recogniser:
        table = table.append_column(_SEEN, pa.array(recogniser.has_rows(block.features)))
        if PATIENT_TAG in recogniser.model.keys and PATIENT_COLUMN in block.columns:
            table = table.append_column(PATIENT_COLUMN, block.columns[PATIENT_COLUMN])
    cache.write(table)
    scored = block.features[np.asarray(block.table["error"].is_null())]
    rows, width = scored.shape
    return rows, Moments.of(scored, np.zeros(width, np.int64), np.zeros(rows, np.int64), 1)
