"""The folder that a scheduled job writes: its runs, the models they name, and the pointer to the latest."""

import contextlib
import hashlib
import os
import re
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from distclass.errors import InputError
from distclass.store import publish
from distclass.store.formats import Format, as_json
from distclass.store.location import Location
from distclass.store.predictions import Predictions, part_name

FORMAT, LATEST_FORMAT, RUN_FORMAT = Format("job output", 1), Format("latest run", 1), Format("run", 1)
MARKER, LATEST, METRICS = "distclass.json", "latest.json", "metrics.prom"
RECORD, CHANGES, REPORT, PREDICTIONS = "run.json", "changes.parquet", "report.html", "predictions"
RUN_ID = re.compile(r"\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{4}")
_RUN_TIME = "%Y%m%dT%H%M%S.%f"
_RUN_FILES = re.compile(rf"{RECORD}|{CHANGES}|{REPORT}|{PREDICTIONS}/(part-\d+\.parquet|_SUCCESS)")
RUN_OUTPUT = publish.Output("a run", lambda folder: folder.holds_only(_RUN_FILES.pattern), RECORD)


@dataclass(frozen=True)
class JobOutput:
    root: Location

    @classmethod
    def find(cls, root: Location) -> "JobOutput | None":
        is_ours = FORMAT.read(root / MARKER) or LATEST_FORMAT.read(root / LATEST)
        return cls(root) if is_ours else None

    @classmethod
    def find_or_vacant(cls, root: Location) -> "JobOutput | None":
        """The job output at `root`, or None if nothing is there. Anything else is refused."""
        is_folder = root.is_dir()
        names = [name for name in publish.names_in(root) if not name.startswith((".", "lost+found"))]
        if found := cls.find(root) if is_folder else None:
            return found
        if names or (not is_folder and root.fs.isfile(root.path)):
            raise InputError(
                f"{root!r} already exists and is not the output of a job, so it is left alone. "
                "Give [predict] an output that is new or empty."
            )
        return None

    @classmethod
    def claim(cls, root: Location) -> "JobOutput":
        """The job output at `root`, made if nothing is there. The marker comes before any other file."""
        if found := cls.find_or_vacant(root):
            return found
        try:
            root.make_dir()
            publish.create_new(root / MARKER, as_json(FORMAT.stamped()))
        except (PermissionError, NotADirectoryError, FileNotFoundError, FileExistsError) as error:
            raise InputError(f"Nothing can be written in {root!r}: {error.strerror or error}.") from error
        return cls(root)

    @property
    def lease(self) -> Location:
        return self.root / "lease"

    @property
    def cache(self) -> Location:
        return self.root / "cache"

    @property
    def models(self) -> Location:
        return self.root / "models"

    def run(self, run_id: str) -> Location:
        return self.root / "runs" / run_id

    def latest(self) -> dict[str, Any] | None:
        latest = LATEST_FORMAT.read(self.root / LATEST)
        if latest is not None and RUN_ID.fullmatch(str(latest.get("run_id"))):
            return latest
        if latest is None and not (self.root / LATEST).exists():
            return None
        raise InputError(
            f"{self.root / LATEST!r} is damaged. Write it anew with `distclass run JOB --accept RUN_ID`, or remove it."
        )

    def run_ids(self) -> list[str]:
        """Oldest first. A run with no record never ended, or is half removed."""
        return list(filter(RUN_ID.fullmatch, publish.names_in(self.root / "runs")))

    def records(self) -> dict[str, dict[str, Any]]:
        found = {run_id: read_record(self.run(run_id)) for run_id in self.run_ids()}
        return {run_id: record for run_id, record in found.items() if record is not None}

    def new_run_id(self) -> str:
        """It sorts after every run here, even one from a host whose clock is ahead."""
        moment = datetime.now(UTC).replace(tzinfo=None)
        for newest in self.run_ids()[-1:]:
            with contextlib.suppress(ValueError, OverflowError):
                made = datetime.strptime(newest.partition("Z")[0], _RUN_TIME)
                moment = max(moment, made + timedelta(milliseconds=1))
        return f"{moment.strftime(_RUN_TIME)[:-3]}Z-{uuid.uuid4().hex[:4]}"

    def remove_run(self, run_id: str) -> None:
        if not (self.root.is_local and os.path.islink(self.run(run_id).path)):
            publish.remove_file(self.run(run_id) / RECORD)  # first, so that what is left never looks whole
            publish.remove_ours(self.run(run_id), _RUN_FILES)


def read_record(run: Location) -> dict[str, Any] | None:
    return RUN_FORMAT.read(run / RECORD)


def checksum(location: Location) -> dict[str, Any]:
    content = location.read_bytes()
    return {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}


def checksums(run: Location, parts: int) -> dict[str, dict[str, Any]]:
    """Of a run's tables as the storage returns them, by their paths within the run."""
    names = [*(f"{PREDICTIONS}/{part_name(number)}" for number in range(parts)), CHANGES]
    return {name: checksum(run / name) for name in names}


def verify_run(run: Location, record: dict[str, Any]) -> None:
    recorded = record.get("files", {})
    try:
        found = checksums(run, Predictions.open(run / PREDICTIONS).parts)
    except FileNotFoundError as error:
        raise InputError(f"{run!r} has lost a file ({error}). Restore it, or make a new run.") from error
    for name in sorted(found.keys() | recorded.keys()):
        if found.get(name) != recorded.get(name):
            raise InputError(
                f"{run / name!r} does not match its checksum in {RECORD}. Restore it, or make a new run."
            )
