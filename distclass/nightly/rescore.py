"""[predict]: one run, from listing the data to publishing the snapshot."""

import platform
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from typing import Any

from distclass._version import __version__
from distclass.compute.workspace import Workspace
from distclass.errors import DistclassError, InputError, suggestion
from distclass.inputs.source import ArchiveSource, open_source
from distclass.messages import gathered_warnings, note, warn
from distclass.model.files import open_model
from distclass.model.fused import Model
from distclass.model.recipe import parse_settings
from distclass.nightly.attempt import Attempt, attempting, now
from distclass.nightly.caches import cache_name
from distclass.nightly.comparison import Comparison, Side
from distclass.nightly.gates import GateTripped, any_tripped, judge
from distclass.nightly.housekeeping import as_housekeeping, prune
from distclass.nightly.image_rows import ImageRows
from distclass.nightly.job_file import JobFile, Step
from distclass.nightly.metrics import write_metrics
from distclass.nightly.models import keep_model, require_model
from distclass.nightly.output import (
    CHANGES,
    PREDICTIONS,
    RECORD,
    REPORT,
    RUN_FORMAT,
    RUN_OUTPUT,
    JobOutput,
    checksums,
    read_record,
    verify_run,
)
from distclass.nightly.redaction import harmless_options, without_secrets
from distclass.nightly.rows import Rows, TableRows
from distclass.nightly.scores import ScoreKeeper
from distclass.nightly.snapshot import Snapshot
from distclass.nightly.steps import Verbs, run_steps
from distclass.options.settings import Settings
from distclass.report.nightly import nightly_page
from distclass.store.formats import as_json
from distclass.store.location import Location
from distclass.store.predictions import Predictions, write_changes
from distclass.store.publish import publishing

_LIBRARIES = ("dask", "distributed", "numba", "numpy", "pillow", "pyarrow", "scikit-image", "scipy", "zarr")


@dataclass(frozen=True)
class Previous:
    """The run that latest.json named at the start."""

    record: dict[str, Any]
    side: Side

    @classmethod
    def of(cls, output: JobOutput) -> "Previous | None":
        if (latest := output.latest()) is None:
            return None
        folder = output.run(latest["run_id"])
        record = read_record(folder) or latest
        try:
            return cls(record, Side.of(Predictions.open(folder / PREDICTIONS)))
        except InputError as error:
            if _is_storage_fault(error.__cause__):  # it may pass, so nobody need accept a run
                raise DistclassError(f"The last run cannot be read: {error.__cause__}. Try again.") from error
            warn(f"The last run cannot be read, so this one is compared with nothing. {error}")
            return None


@dataclass(frozen=True)
class Nightly:
    job_file: JobFile
    predict: Step
    attempt: Attempt
    started: str = field(default_factory=now)
    clock: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.clock

    def score(self, workspace: Workspace, steps: dict[str, Any], publish: bool) -> dict[str, Any]:
        """Make the run, publish it if asked to and the gates allow, and return its record."""
        output, run_id = self.attempt.output, self.attempt.run_id
        model = open_model(keep_model(self.attempt, self.predict.inputs["model"]))
        note(f"Run {run_id}, with model {model.model_id}")
        previous = Previous.of(output)
        earlier = (output.latest() or {}).get("run_id")
        options = self.predict.options
        settings = parse_settings(options)
        rows, chunk_rows = self._rows(workspace, model, settings), settings[""].chunk_rows
        snapshot = Snapshot.of(model, rows.listing, options["memberships"], chunk_rows)
        keeper = ScoreKeeper(workspace, self.attempt, model, rows, snapshot.schema, chunk_rows)
        with publishing(output.run(run_id), RUN_OUTPUT, work=self.attempt.work) as folder:
            written = keeper.with_all_scored(partial(snapshot.write, folder / PREDICTIONS, keeper.segments))
            work = {"extracted": rows.extracted, "scored": keeper.scored}
            counts = written.tally.to_json(model.classes) | work | _compare(previous, folder)
            (written.tally + rows.gaps).warn()
            if previous is None and not counts["rows"]:  # no gate has a last run to miss them from
                warn(
                    f"{self.predict.inputs['data']!r} has no rows. Check that it is mounted, and the right path."
                )
            gates = judge(self.job_file.gates, counts, is_last_run_lost=bool(earlier and not previous))
            record = {
                **self._heading(model, previous, steps),
                "held_back": "gates" if any_tripped(gates) else None if publish else "no_publish",
                "counts": counts,
                "gates": gates,
                "drift": keeper.drift() or _earlier_drift(previous, model),
                "failures": written.failures,
                "warnings": gathered_warnings(),
                "caches": [*rows.caches, cache_name(keeper.segments)],
                "files": checksums(folder, len(snapshot.parts)),
            }
            record = self._finish(folder, record, previous)
        if record["held_back"] is None:
            self.attempt.publish(run_id, record["model_id"])
        with as_housekeeping(self.attempt):
            prune(self.attempt, options["keep_runs"], earlier)
            if not any_tripped(gates):  # the rows that seem gone may be back tomorrow
                snapshot.compact(keeper.segments, written.places)
                rows.compact()
        return record

    def _rows(self, workspace: Workspace, model: Model, settings: Settings) -> Rows:
        source = open_source(
            workspace,
            self.predict.inputs["data"],
            self.predict.options,
            settings,
            model.schema,
            model.classes,
        )
        if isinstance(source, ArchiveSource):
            return ImageRows(source, self.attempt, model)
        return TableRows(workspace.runner, source, model)

    def _heading(self, model: Model, previous: Previous | None, steps: dict[str, Any]) -> dict[str, Any]:
        versions = {name: version(name) for name in _LIBRARIES}
        return {
            **RUN_FORMAT.stamped(),
            "run_id": self.attempt.run_id,
            "model_id": model.model_id,
            "previous": previous and {key: previous.record.get(key) for key in ("run_id", "model_id")},
            "started": self.started,
            "finished": now(),
            "seconds": round(self.seconds, 3),
            "host": socket.gethostname(),
            "versions": {"distclass": __version__, "python": platform.python_version(), **versions},
            "job": self.job_file.resolved() | {"storage": harmless_options(self.job_file.storage)},
            "steps": {name: "skipped" if result["skipped"] else "run" for name, result in steps.items()},
            "accepted": [],
        }

    def _finish(self, folder: Location, record: dict[str, Any], previous: Previous | None) -> dict[str, Any]:
        """The record comes last: on an object store it is what says that the run is whole."""
        record = without_secrets(record)
        (folder / REPORT).write_bytes(
            nightly_page(record, previous.record.get("counts") if previous else None)
        )
        self.attempt.lease.require()
        (folder / RECORD).write_bytes(as_json(record))
        return record


def _is_storage_fault(cause: BaseException | None) -> bool:
    """Not a file that is gone, nor damage, which Arrow reports as a bare OSError."""
    is_bare = type(cause) is OSError and cause.errno is None
    return isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError) and not is_bare


def _compare(previous: Previous | None, folder: Location) -> dict[str, Any]:
    """With the predictions as they read back, so that nothing unreadable is ever published."""
    new = Side.of(Predictions.open(folder / PREDICTIONS))
    comparison = Comparison.between(previous.side if previous else new.empty, new)
    write_changes(folder / CHANGES, comparison.changes)
    return comparison.counts


def _earlier_drift(previous: Previous | None, model: Model) -> dict[str, Any] | None:
    return previous.record.get("drift") if previous and previous.side.model_id == model.model_id else None


def rescore(
    job_file: JobFile, predict: Step, verbs: Verbs, cluster: dict[str, Any], publish: bool
) -> dict[str, Any]:
    """Run a job that has a [predict] table, under its lease."""
    options = predict.options
    with attempting(JobOutput.claim(predict.target), options["lease"]) as attempt:
        nightly = Nightly(job_file, predict, attempt)
        with (
            _failure_counted(nightly),
            Workspace(predict.target, {"scratch": attempt.work, **cluster}) as workspace,
        ):
            steps = run_steps(job_file, verbs, workspace, attempt.lease)
            record = nightly.score(workspace, steps, publish)
        is_gated = record["held_back"] == "gates"
        with as_housekeeping(attempt):
            status = GateTripped.exit_status if is_gated else 0
            write_metrics(attempt, options["metrics_file"], status, nightly.seconds, record["counts"])
    result = _result(attempt.output, record, published=record["held_back"] is None) | {"steps": steps}
    if is_gated:
        raise GateTripped(result | {"warnings": gathered_warnings()})
    return result


@contextmanager
def _failure_counted(nightly: Nightly) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        with suppress(OSError, DistclassError):  # the first error is the one to report
            write_metrics(
                nightly.attempt,
                nightly.predict.options["metrics_file"],
                getattr(error, "exit_status", 1),
                nightly.seconds,
                {},
            )
        raise


def accept(predict: Step, run_id: str) -> dict[str, Any]:
    """Publish a run that was kept. Any will do, so this also rolls back."""
    output = JobOutput.find(predict.target)
    if output is None:
        raise InputError(f"There is no run to accept in {predict.target!r}. Run the job first.")
    with attempting(output, predict.options["lease"]) as attempt:
        records = output.records()
        if run_id not in records:
            advice = suggestion(run_id, reversed(records)) if records else "Run the job first."
            raise InputError(f"There is no run {run_id!r} in {output.root!r}. {advice}")
        record = records[run_id]
        verify_run(output.run(run_id), record)
        require_model(output, record["model_id"])
        record["accepted"].append(now())
        attempt.replace(output.run(run_id) / RECORD, as_json(record))
        attempt.publish(run_id, record["model_id"])
        with as_housekeeping(attempt):
            write_metrics(attempt, predict.options["metrics_file"], 0, record["seconds"], record["counts"])
    return _result(output, record, published=True) | {"steps": {}}


def _result(output: JobOutput, record: dict[str, Any], published: bool) -> dict[str, Any]:
    folder = output.run(record["run_id"])
    return {
        "run_id": record["run_id"],
        "model_id": record["model_id"],
        "published": published,
        "predictions": str(folder / PREDICTIONS),
        "changes": str(folder / CHANGES),
        "report": str(folder / REPORT),
        "previous": record["previous"],
        **record["counts"],
        "drifted": record["drift"] and record["drift"]["drifted"],
        "gates": record["gates"],
        "seconds": record["seconds"],
    }
