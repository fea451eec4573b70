"""Makes the predictions for every row of a run, at the cost of what is new.

A file of a table whose version is unchanged keeps its parts, and is not opened. Of the other rows, a part whose ids,
versions and labels are unchanged is kept too. In the parts that are left, a row keeps the answer that it had.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass._version import __version__
from distclass.compute.matrix import edges_of, spans
from distclass.compute.plan import SECONDS_A_ROW
from distclass.compute.shuffle import hashes_of
from distclass.errors import InputError
from distclass.inputs.fingerprint import fingerprint
from distclass.inputs.listing import content_version
from distclass.inputs.lookup import BYTES_A_ROW, look_up
from distclass.inputs.reader import Reader
from distclass.inputs.rows import Rows
from distclass.kernels.moments import Moments, merge_moments
from distclass.messages import unheard, warn
from distclass.model.fused import Model
from distclass.model.group_rule import GroupRule, fitted_per_group
from distclass.nightly.assembly import HASH, Assembly, Listed, Writer, list_part
from distclass.nightly.changes import Previous
from distclass.nightly.ledger import Ledger, Part, read_ledgers
from distclass.nightly.monitoring import measure_drift
from distclass.nightly.output import Attempt
from distclass.nightly.record import PREDICTIONS, Drift
from distclass.nightly.rows import Tonight, Unanswered, tonight
from distclass.options.declared import Rescoring
from distclass.scoring.loop import Scoring
from distclass.scoring.per_group import MARKS, PATIENT, GroupTally, judge_groups
from distclass.scoring.tally import Tally
from distclass.store import predictions
from distclass.store.caches import Cache, Caches, digest_of, rows_in
from distclass.store.formats import Json
from distclass.store.location import Location, side_by_side
from distclass.store.schema import PATIENT_TAG

_FAILURES_LISTED = 100
_HASHES_AT_ONCE, _PARTS_A_TASK = 2**22, 64

Kept = dict[str, list[Part]]  # the parts of the unchanged files of a table, by each one's name


class _ReadAll(Exception):
    """The new files of a table cannot be read without the others."""


class Snapshot:
    """`write` sets the attributes that are declared here."""

    ledger: Ledger
    groups: GroupTally | None = None

    def __init__(
        self, attempt: Attempt, caches: Caches, model: Model, options: Rescoring, previous: Previous | None
    ) -> None:
        self._attempt, self._caches, self._model, self._options = attempt, caches, model, options
        self._notes, self._published = (
            caches.open("parts", model.model_id),
            previous and previous.record.run_id,
        )
        self._writer = Writer(self._notes, attempt.work, model.model_id, previous.parts() if previous else {})
        self._per_group = fitted_per_group(model.decision)
        self._unfinished: list[Cache] = []
        self.scored = 0
        self._moments: list[Moments] = []  # of the scored rows' features

    @property
    def tally(self) -> Tally:
        return sum((part.tally for part in self.ledger.intact), Tally())

    def failures(self) -> list[Json]:
        found: list[Json] = []
        for part in (
            part for part in self.ledger.intact if part.tally.failed and len(found) < _FAILURES_LISTED
        ):
            table = part.read(self._notes, ["id", "error"])
            found += table.filter(table["error"].is_valid())[: _FAILURES_LISTED - len(found)].to_pylist()
        return found

    def drift(self) -> Drift | None:
        if not self.scored:
            return None
        return measure_drift(self._model, merge_moments(self._moments), self.scored, self._attempt.run_id)

    def write(self, source: Rows, folder: Location) -> None:
        """Fill the folder of the predictions. A part that is kept names the earlier run's file."""
        self._workspace, self._earlier = (
            source.workspace,
            read_ledgers(self._notes, self._folder_of, self._published or None),
        )
        self._chunk_rows = source.settings[""].chunk_rows
        folder.make_dir()
        # Any other row of a group can change its verdict, so that is added last, to every part.
        first, keys = self._workspace.scratch() if self._per_group else folder, self._file_keys(source)
        found = [(ledger, _unchanged(ledger, keys, source)) for ledger in self._earlier]
        base, kept = max(found, key=lambda each: len(each[1]), default=(None, {}))
        ledger = None
        with suppress(_ReadAll):
            ledger = self._beside(source, keys, base, kept, first)
        self.ledger = ledger or self._make(
            source, tonight(source, self._model, self._caches), keys, {}, first
        )
        if self._per_group:
            self._add_verdicts(GroupRule(self._per_group, self._model.decision), folder)
        places = [
            (part.file, folder / predictions.part_name(at)) for at, part in enumerate(self.ledger.intact)
        ]
        list(side_by_side(folder, lambda files: files[0].link_to(files[1]), places))
        predictions.mark_complete(folder, len(places))

    def finish(self, is_published: bool) -> None:
        """Note the parts of the run, now that it is whole, and drop the notes that no run will look for."""
        folder = self._folder_of(self._attempt.run_id)
        parts = [
            replace(part, file=folder / predictions.part_name(at))
            for at, part in enumerate(self.ledger.intact)
        ]
        needed = replace(self.ledger, parts=parts).write(self._notes).entries
        for ledger in () if is_published else self._earlier:
            needed |= ledger.entries if ledger.run_id == self._published else set()
        self._notes.keep_only(needed)
        for cache in self._unfinished:
            cache.keep_only(())

    def _folder_of(self, run_id: str) -> Location:
        return self._attempt.output.run(run_id) / PREDICTIONS

    def _file_keys(self, source: Rows) -> dict[str, str | None]:
        """Hash each file of a table with all that decides its parts. A file without a sure version has no key."""
        if source.listing or not source.lake or not (lake := source.lake()).files:
            return {}
        sheet = source.options["label_file"] and fingerprint(Location.of(source.options["label_file"]))
        asked = [
            self._options["memberships"],
            self._options["other_patients"],
            source.options | {"model_schema": None},
        ]
        shared = digest_of([__version__, asked, sheet, lake.where, lake.keys, list(lake.declared.items())])
        versions = side_by_side(lake.files[0].data, content_version, [part.data for part in lake.files])
        return {
            part.origin: version and digest_of([shared, part.origin, part.keys, version])[:32]
            for part, version in zip(lake.files, versions, strict=True)
        }

    def _beside(
        self, source: Rows, keys: dict[str, str | None], base: Ledger | None, kept: Kept, folder: Location
    ) -> Ledger:
        """Read only the files of a table that are not kept."""
        if not (base and kept and base.parts[-1]):
            raise _ReadAll
        if len(kept) == len(keys):
            parts = [*(part for name in keys for part in kept[name]), base.parts[-1]]
            files = _bounds(keys, [len(kept[name]) for name in keys])
            return replace(base, run_id=self._attempt.run_id, parts=parts, files=files)
        rest = source.only([part for part in source.lake().files if part.origin not in kept])
        before = sum(part.tally.rows for parts in kept.values() for part in parts) * base.is_numbered
        try:
            with unheard() as journal:
                rows = tonight(rest, self._model, self._caches, before)
        except InputError as error:  # the whole table may settle it, or else tell it better
            raise _ReadAll from error
        ledger = self._make(rest, rows, keys, kept, folder, base)
        for text in journal.warnings:
            warn(text)
        return ledger

    def _make(
        self,
        source: Rows,
        rows: Tonight,
        keys: dict[str, str | None],
        kept: Kept,
        folder: Location,
        base: Ledger | None = None,
    ) -> Ledger:
        """Make the parts of some rows, and put them among those that are `kept` of the `base` run."""
        workspace, listed = self._workspace, rows.listed
        assembly, answered_by, reading = self._assembly(rows, source.listing is not None)
        if base and reading != base.reading:
            raise _ReadAll
        others = {
            part.checksum["sha256"]: part
            for ledger in self._earlier[::-1]
            if ledger.answered_by == answered_by
            for part in ledger.intact
        }
        for part in (part for parts in kept.values() for part in parts):
            others.pop(part.checksum["sha256"], None)
        marks = self._marks(listed, [part.first_id for part in others.values() if part.tally.rows])
        sizes = source.rows_by_file() if keys else {"": listed.rows}
        own = dict(zip(sizes, pairwise(edges_of(list(sizes.values())).tolist()), strict=True))
        by_file = [
            kept[name] if name in kept else parts_at(marks, *own[name], rows.part_rows)
            for name in keys or sizes
        ]
        slots: list[Any] = [slot for each in by_file for slot in each]
        ranges, by_digest = (
            [each for each in slots if isinstance(each, range)],
            {part.digest: part for part in others.values()},
        )
        task = partial(list_part, rows.survey, reading, set(by_digest), scratch := workspace.scratch())
        found = listed.each(workspace, "index", task, ranges, "Reading the rows' versions", [scratch])
        fresh = {each.rows: by_digest.get(each.digest, each) for each in found}
        if (
            base
            and not base.is_numbered
            and self._share_an_id(fresh.values(), [part for each in kept.values() for part in each])
        ):
            raise _ReadAll
        slots = [fresh[each] if isinstance(each, range) else each for each in slots]
        due = {
            folder / predictions.part_name(at): each
            for at, each in enumerate(slots)
            if isinstance(each, Listed)
        }
        used = {each.digest for each in slots if isinstance(each, Part)}
        stale = [
            part for part in others.values() if part.tally.rows and not (part.digest and part.digest in used)
        ]
        made = iter(self._answer(rows, assembly, due, stale))
        parts = [next(made) if isinstance(each, Listed) else each for each in slots]
        parts.append(assembly.closing(folder / predictions.part_name(len(parts))))
        # Those of an array file have no column to name, but seldom begin at 0.
        is_unnamed = not listed.schema.id and listed.empty.columns["id"].type == pa.int64()
        has_row_numbers = is_unnamed and (bool(self._options["where"]) or not parts[0].first_id)
        files = _bounds(keys, list(map(len, by_file))) if keys else {}
        return Ledger(self._attempt.run_id, answered_by, reading, is_unnamed, has_row_numbers, parts, files)

    def _assembly(self, rows: Tonight, retries: bool) -> tuple[Assembly, str, str]:
        """Settle the columns. Also hash what decides an answer, and what decides a part."""
        listed, model, options = rows.listed, self._model, self._options
        form = Scoring.of(model, listed, options["memberships"]).per_group(self._per_group)[0].form
        kept, own = listed.empty.kept, listed.schema
        schema = form.table.schema.insert(
            len(form.table.schema) - len(kept), pa.field("source_version", pa.string())
        )
        is_tagged = retries and own.group_tag
        answers = [
            name for name in schema.names if name not in ("truth", *kept) and (name != "group" or is_tagged)
        ]
        types = [(name, str(schema.field(name).type)) for name in answers]
        answered_by = digest_of([model.model_id, rows.made_by, types, PATIENT_TAG in own.keys])
        notations = [(each.percent, each.notation) for each in own.features]
        roles = [own.id, own.label, own.group, own.label_pattern, own.keys, options["other_patients"]]
        reading = digest_of([answered_by, [(each.name, str(each.type)) for each in schema], notations, roles])
        self._unfinished.append(unfinished := self._caches.open("unfinished", answered_by))
        recogniser = model.recogniser(own, options["other_patients"])
        assembly = Assembly(
            self._writer, unfinished, form.table, schema, answers, recogniser, form.patient_key, retries
        )
        return assembly, answered_by, reading

    def _marks(self, listed: Reader, ids: Sequence[Any]) -> np.ndarray:
        """Find the rows that have these ids, with which earlier parts began."""
        if len(ids) < 2:
            return np.arange(0)
        reader, firsts = listed.without_features(), pa.array(ids, listed.empty.columns["id"].type)
        found = reader.each(
            self._workspace,
            "find-parts",
            lambda rows, block: rows.start + np.flatnonzero(pc.is_in(block.columns["id"], firsts)),
            reader.blocks(2**17),
        )
        return np.concatenate(list(found))

    def _share_an_id(self, new: Collection[Part | Listed], kept: Sequence[Part]) -> bool:
        """Tell whether any new row may have the id of a kept one, by their hashes."""
        rows = [len(each.rows) if isinstance(each, Listed) else each.tally.rows for each in new]
        shares = np.cumsum(rows) // _HASHES_AT_ONCE
        tasks = [
            (
                [each for each, own in zip(new, shares, strict=True) if own == share],
                kept[some.start : some.stop],
            )
            for share in np.unique(shares)
            for some in spans(len(kept), _PARTS_A_TASK)
        ]
        return any(
            list(
                self._workspace.map(
                    "check-ids", partial(_overlap, self._notes), tasks, writes=[self._notes.folder]
                )
            )
        )

    def _answer(
        self, rows: Tonight, assembly: Assembly, due: dict[Location, Listed], stale: Sequence[Part]
    ) -> Iterable[Part]:
        """Write the parts that are due, with the answers that `stale` parts or a killed run have, and new ones."""
        workspace, names, listed = self._workspace, assembly.unfinished.names(), list(due.values())
        known = sum(part.tally.rows for part in stale) + sum(map(rows_in, names))
        places = [self._attempt.work, self._notes.folder, assembly.unfinished.folder]
        workspace.runner_for(SECONDS_A_ROW * sum(len(each.rows) for each in listed), writes=places)
        sources = [partial(assembly.known, each) for each in list[Part | str]([*stale, *names])]
        wanted = [each.piece for each in listed if each.piece]
        answered = look_up(workspace, wanted, sources, known * (BYTES_A_ROW + 8 * len(assembly.answers)))
        left = Unanswered([each.rows for each in listed], answered)
        blocks = (
            self._score(replace(rows.features(left), most_rows=rows.part_rows), assembly)
            if any(left.counts)
            else []
        )
        scored = [range(*bounds) for bounds in pairwise(edges_of(left.counts).tolist())]
        tasks = list(zip(range(len(due)), listed, scored, due, strict=True))
        write = partial(assembly.part, left, blocks, edges_of(list(map(rows_in, blocks))))
        return workspace.map("write-part", write, tasks, "Writing the predictions", writes=places)

    def _score(self, reader: Reader, assembly: Assembly) -> list[str]:
        """Score rows into the cache of unfinished work, and name its entries in their order."""
        model, names = self._attempt.output.models / str(self._model.model_id), []
        scoring = Scoring.of(self._model, reader, self._options["memberships"])
        runner = self._workspace.runner_for(scoring.seconds, [model], [assembly.unfinished.folder])
        blocks = scoring.blocks(runner.budget, self._chunk_rows)
        self._attempt.lease.require()
        for name, scored, moments in scoring.deliver(
            runner, blocks, assembly.keep_block, f"Scoring {reader.rows:,} rows"
        ):
            names.append(name)
            self.scored += scored
            self._moments = [merge_moments([*self._moments, moments])]
        return names

    def _add_verdicts(self, rule: GroupRule, folder: Location) -> None:
        parts = self.ledger.intact
        sources = [partial(part.read, self._notes, notes=[MARKS, PATIENT]) for part in parts]
        verdicts, self.groups = judge_groups(self._workspace, rule, sources, self.tally)
        write = partial(self._writer.with_verdicts, verdicts, folder)
        judged = self._workspace.map(
            "per-group", write, list(enumerate(parts)), "Adding the verdicts", writes=[self._attempt.work]
        )
        self.ledger = replace(self.ledger, parts=list(judged))


def _unchanged(ledger: Ledger, keys: dict[str, str | None], source: Rows) -> Kept:
    """Find the files that keep their parts. Row numbers hold only up to the first change, and a sheet needs all ids."""
    if ledger.is_numbered:
        keys = dict(
            item
            for item, _ in takewhile(
                lambda pair: pair[0][1] == pair[1], zip(keys.items(), ledger.files, strict=False)
            )
        )
        keys = dict(takewhile(lambda item: ledger.parts_of(item[1]) is not None, keys.items()))
    kept = {name: parts for name, key in keys.items() if (parts := ledger.parts_of(key)) is not None}
    is_whole = source.lake and len(kept) == len(source.lake().files) == len(ledger.files)
    return kept if is_whole or not source.options["label_file"] else {}


def _bounds(keys: dict[str, str | None], counts: Sequence[int]) -> dict[str, Sequence[int]]:
    return {
        key or digest_of(name): bounds
        for (name, key), bounds in zip(keys.items(), pairwise(edges_of(counts).tolist()), strict=True)
    }


def parts_at(marks: np.ndarray, start: int, stop: int, most: int) -> list[range]:
    """Cut some rows at the marks, so that a change stays within its part; join short parts, and cut long ones."""
    parts: list[range] = []
    for first, end in pairwise(
        sorted({start, *marks[slice(*np.searchsorted(marks, [start, stop]))].tolist(), stop})
    ):
        if parts and end - parts[-1].start <= most // 2:
            parts[-1] = range(parts[-1].start, end)
        else:
            parts += [range(first + span.start, first + span.stop) for span in spans(end - first, most)]
    return parts


def _overlap(notes: Cache, task: tuple[list[Part | Listed], Sequence[Part]]) -> bool:
    def hashes(each: Part | Listed) -> Any:
        if isinstance(each, Part):
            return notes.read(each.notes, [HASH])[HASH].to_numpy()
        return each.piece and hashes_of(each.piece()["id"])

    new, old = (np.concatenate([np.empty(0, np.uint64), *map(hashes, side)]) for side in task)
    return bool(pc.any(pc.is_in(old, pa.array(new))).as_py())
