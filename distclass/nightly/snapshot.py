"""Makes the predictions for every row of a run, at the cost of what is new.

A file of a table whose version is unchanged keeps its parts, and is not opened. Of the other rows, a part whose ids,
versions and labels are unchanged is kept too. In the parts that are left, a row keeps the answer that it had.

A kept part is a hard link, or on S3 a copy that the server makes. It is not read while its size and time stand, so
only `inspect --verify` finds decay of the disk.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.matrix import edges_of, spans_at
from distclass.compute.plan import SECONDS_A_ROW
from distclass.errors import InputError
from distclass.inputs.lookup import BYTES_A_ROW, look_up
from distclass.inputs.reader import Reader
from distclass.inputs.rows import Rows
from distclass.kernels.moments import Moments, merge_moments
from distclass.messages import gathering, note, unheard, warn
from distclass.model.fused import Model
from distclass.nightly.assembly import Assembly, Listed, Writer, list_part
from distclass.nightly.changes import Previous
from distclass.nightly.ledger import Ledger, Part, read_ledgers
from distclass.nightly.monitoring import measure_drift
from distclass.nightly.output import Attempt
from distclass.nightly.record import PREDICTIONS, Drift
from distclass.nightly.rows import Tonight, Unanswered, tonight
from distclass.nightly.unchanged import Files
from distclass.options.declared import Rescoring
from distclass.scoring.loop import Scoring
from distclass.scoring.per_group import MARKS, PATIENT, Rules, judge_groups, rules_of
from distclass.scoring.tally import Tally
from distclass.store import predictions
from distclass.store.caches import Cache, Caches, digest_of, rows_in
from distclass.store.formats import Json
from distclass.store.location import Location, side_by_side
from distclass.store.schema import PATIENT_TAG

_FAILURES_LISTED = 100


class _Settled(NamedTuple):
    rows: Tonight
    assembly: Assembly
    answered_by: str  # these two as in `Ledger`
    reading: str


class Snapshot:
    """`write` sets the attributes that are declared here."""

    ledger: Ledger

    def __init__(
        self, attempt: Attempt, caches: Caches, model: Model, options: Rescoring, previous: Previous | None
    ) -> None:
        self._attempt, self._caches, self._model, self._options = attempt, caches, model, options
        self._notes = caches.open("parts", model.model_id)
        self._published = previous.record.run_id if previous else None
        self._writer = Writer(self._notes, attempt.work, model.model_id, previous.parts() if previous else {})
        self._per_group = model.per_group
        self.groups: dict[str, Json] = {}  # by target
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
        if not self.scored or self._model.is_wrapped:
            return None
        return measure_drift(self._model, merge_moments(self._moments), self.scored, self._attempt.run_id)

    def write(self, source: Rows, folder: Location) -> None:
        """Fill the folder of the predictions. A part that is kept names the earlier run's file."""
        self._workspace, self._chunk_rows = source.workspace, source.settings[""].chunk_rows
        self._earlier = read_ledgers(self._notes, self._folder_of, self._published)
        folder.make_dir()
        # Any other row of a group can change its verdict, so that is added last, to every part.
        first = self._workspace.scratch() if self._per_group else folder
        files, ledger = Files.of(source, self._options, self._earlier), None
        if files.base and files.kept:
            ledger = self._beside(source, files, files.base, first)
            if ledger is None:
                note("The new files of the table cannot be read without the others, so all are read.")
        if ledger is None:
            with gathering() as journal:
                settled = self._settle(source, 0)
            ledger = self._make(source, settled, replace(files, kept={}), journal.warnings, first)
        assert ledger
        self.ledger = ledger
        for text in ledger.warnings:
            warn(text)
        if self._per_group:
            self._add_verdicts(rules_of(self._model, self._per_group), folder)
        places = [
            (part.file, folder / predictions.part_name(at)) for at, part in enumerate(self.ledger.intact)
        ]
        list(side_by_side(folder, lambda pair: pair[0].link_to(pair[1]), places))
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

    def _beside(self, source: Rows, files: Files, base: Ledger, folder: Location) -> Ledger | None:
        """Read only the files of a table that are not kept. Give None if they do not go with the others."""
        if len(files.kept) == len(files.keys):
            ledger = replace(base, run_id=self._attempt.run_id, parts=[*files.parts, base.parts[-1]])
            return files.noted(ledger, list(map(len, files.kept.values())), ())
        rest = source.only([part for part in source.lake().files if part.origin not in files.kept])
        try:
            with unheard() as journal:
                settled = self._settle(rest, sum(part.tally.rows for part in files.parts) * base.is_numbered)
        except InputError:  # the whole table may settle it, or else tell it better
            return None
        said = journal.warnings if settled.rows.listed.rows else []  # no row need meet --where
        return self._make(rest, settled, files, said, folder) if settled.reading == base.reading else None

    def _make(
        self, source: Rows, settled: _Settled, files: Files, said: list[str], folder: Location
    ) -> Ledger | None:
        """Make the parts of some rows, and put them among those that are kept. Give None if the two share an id."""
        (rows, assembly, answered_by, reading), kept = settled, files.kept
        workspace, listed = self._workspace, rows.listed
        others = {
            part.checksum["sha256"]: part
            for ledger in self._earlier[::-1]
            if ledger.answered_by == answered_by
            for part in ledger.intact
        }
        for part in files.parts:
            others.pop(part.checksum["sha256"], None)
        marks = self._marks(listed, [part.first_id for part in others.values() if part.tally.rows])
        sizes = source.rows_by_file() if files.keys else {"": listed.rows}
        own = dict(zip(sizes, pairwise(edges_of(list(sizes.values())).tolist()), strict=True))
        by_file = [
            kept[name] if name in kept else parts_at(marks, *own[name], rows.part_rows)
            for name in files.keys or sizes
        ]
        slots: list[Any] = [slot for each in by_file for slot in each]
        ranges = [each for each in slots if isinstance(each, range)]
        by_digest = {part.digest: part for part in others.values()}
        task = partial(list_part, rows.survey, reading, set(by_digest), scratch := workspace.scratch())
        found = listed.each(workspace, "index", task, ranges, "Reading the rows' versions", [scratch])
        fresh = {each.rows: by_digest.get(each.digest, each) for each in found}
        # Those of an array file have no column to name, but seldom begin at 0.
        is_unnamed = not listed.schema.id and listed.empty.columns["id"].type == pa.int64()
        if kept and not is_unnamed and files.share_an_id(workspace, self._notes, fresh.values()):
            return None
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
        has_row_numbers = is_unnamed and (bool(self._options["where"]) or not parts[0].first_id)
        ledger = Ledger(self._attempt.run_id, answered_by, reading, is_unnamed, has_row_numbers, parts)
        return files.noted(ledger, list(map(len, by_file)), said)

    def _settle(self, source: Rows, first_row: int) -> _Settled:
        """Open the rows, and settle the columns of their predictions."""
        model, options, retries = self._model, self._options, source.listing is not None
        listed = (rows := tonight(source, model, self._caches, first_row)).listed
        form = Scoring.of(model, listed, options["memberships"]).per_group(self._per_group)[0].form
        kept, own = listed.empty.kept, listed.schema
        schema = form.table.schema.insert(
            len(form.table.schema) - len(kept), pa.field("source_version", pa.string())
        )
        is_tagged = retries and own.group_tag
        truths = form.table.truth_columns({}, 0)
        answers = [
            name for name in schema.names if name not in (*truths, *kept) and (name != "group" or is_tagged)
        ]
        types = [(name, str(schema.field(name).type)) for name in answers]
        answered_by = digest_of([model.model_id, rows.made_by, types, PATIENT_TAG in own.keys])
        notations = [(each.percent, each.notation, each.dtype) for each in own.features]
        roles = [own.id, own.label, own.group, own.label_pattern, own.keys, options["other_patients"]]
        roles += own.targets
        reading = digest_of([answered_by, [(each.name, str(each.type)) for each in schema], notations, roles])
        self._unfinished.append(unfinished := self._caches.open("unfinished", answered_by))
        recogniser = model.recogniser(own, options["other_patients"])
        assembly = Assembly(
            self._writer, unfinished, form.table, schema, answers, recogniser, form.patient_key, retries
        )
        return _Settled(rows, assembly, answered_by, reading)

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

    def _add_verdicts(self, rules: Rules, folder: Location) -> None:
        parts = self.ledger.intact
        sources = [partial(part.read, self._notes, notes=[MARKS, PATIENT]) for part in parts]
        verdicts, self.groups = judge_groups(self._workspace, rules, sources, self.tally)
        write = partial(self._writer.with_verdicts, verdicts, folder)
        judged = self._workspace.map(
            "per-group", write, list(enumerate(parts)), "Adding the verdicts", writes=[self._attempt.work]
        )
        self.ledger = replace(self.ledger, parts=list(judged))


def parts_at(marks: np.ndarray, start: int, stop: int, most: int) -> list[range]:
    """Cut some rows at the marks, so that a change stays within its part; join short parts, and cut long ones."""
    within = marks[slice(*np.searchsorted(marks, [start, stop]))].tolist()
    return spans_at(sorted({start, *within, stop}), most, most // 2)
