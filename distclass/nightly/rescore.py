"""[predict]: one run, from listing the data to publishing the snapshot."""

import platform
import socket
import time
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from typing import Any

from distclass._version import __version__
from distclass.errors import DistclassError, InputError
from distclass.inputs.archives import is_archive
from distclass.inputs.source import open_data
from distclass.messages import note, warn
from distclass.model.files import open_model
from distclass.model.fused import Model
from distclass.nightly.attempt import Attempt, now
from distclass.nightly.caches import cache_name
from distclass.nightly.changes import write_changes
from distclass.nightly.comparison import Comparison, Side
from distclass.nightly.gates import any_tripped, judge
from distclass.nightly.housekeeping import as_housekeeping, prune
from distclass.nightly.image_rows import ImageRows
from distclass.nightly.job_file import JobFile
from distclass.nightly.job_tables import Predict
from distclass.nightly.models import keep_model
from distclass.nightly.output import (
    CHANGES,
    PREDICTIONS,
    RECORD,
    REPORT,
    RUN_KIND,
    JobOutput,
    as_json,
    building,
    checksums,
    read_record,
)
from distclass.nightly.redaction import harmless_options, without_secrets
from distclass.nightly.rows import Rows, TableRows
from distclass.nightly.scores import ScoreKeeper
from distclass.nightly.snapshot import Snapshot
from distclass.pipeline.job import Job
from distclass.report.nightly import nightly_page
from distclass.scoring.loop import counted, warn_about
from distclass.store.formats import stamp
from distclass.store.location import Location
from distclass.store.predictions import Predictions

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
    predict: Predict
    attempt: Attempt
    started: str = field(default_factory=now)
    clock: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.clock

    def score(self, job: Job, steps: dict[str, Any], publish: bool) -> dict[str, Any]:
        """Make the run, publish it if asked to and the gates allow, and return its record."""
        output, run_id = self.attempt.output, self.attempt.run_id
        model = open_model(keep_model(self.attempt, Location.of(self.predict.model)))
        note(f"Run {run_id}, with model {model.model_id}")
        previous = Previous.of(output)
        earlier = (output.latest() or {}).get("run_id")
        rows = self._rows(job, model)
        snapshot = Snapshot.of(model, rows.listing, self.predict.memberships, job.general.chunk_rows)
        keeper = ScoreKeeper(job, self.attempt, model, rows, snapshot.schema)
        with building(output.run(run_id), self.attempt.work) as folder:
            written = keeper.with_all_scored(partial(snapshot.write, folder / PREDICTIONS, keeper.segments))
            work = {"extracted": rows.extracted, "scored": keeper.scored}
            counts = counted(written.counts, model.classes) | work | _compare(previous, folder)
            gates = judge(self.job_file.gates, counts, is_last_run_lost=bool(earlier and not previous))
            record = {
                **self._heading(model, previous, steps),
                "held_back": "gates" if any_tripped(gates) else None if publish else "no_publish",
                "counts": counts,
                "gates": gates,
                "drift": keeper.drift() or _earlier_drift(previous, model),
                "failures": written.failures,
                "caches": [*rows.caches, cache_name(keeper.segments)],
                "files": checksums(folder, len(snapshot.parts)),
            }
            record = self._finish(folder, record, previous)
        if record["held_back"] is None:
            self.attempt.publish(run_id, record["model_id"])
        warn_about(written.counts)
        if previous is None and not counts["rows"]:  # no gate has a last run to miss them from
            warn(
                f"{Location.of(self.predict.data)!r} has no rows. Check that it is mounted, and the right path."
            )
        with as_housekeeping(self.attempt):
            prune(self.attempt, self.predict.keep_runs, earlier)
            if not any_tripped(gates):  # the rows that seem gone may be back tomorrow
                snapshot.compact(keeper.segments, written.places)
                rows.compact()
        return record

    def _rows(self, job: Job, model: Model) -> Rows:
        data = Location.of(self.predict.data)
        if is_archive(job, data, model.schema):
            return ImageRows(job, self.attempt, data, model)
        return TableRows(job, open_data(job, data, like=model.schema))

    def _heading(self, model: Model, previous: Previous | None, steps: dict[str, Any]) -> dict[str, Any]:
        versions = {name: version(name) for name in _LIBRARIES}
        return {
            **stamp(RUN_KIND),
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
