"""The folder that a job writes: its runs, their models, the pointer to the latest, and who may change them."""

import contextlib
import os
import re
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from distclass.errors import DistclassError, InputError, StorageError
from distclass.evaluation.folder import CASES
from distclass.messages import announcing, warn
from distclass.nightly.lease import JobBusy, Lease, holding
from distclass.nightly.record import CHANGES, PREDICTIONS, RECORD, REPORT, RUN_ID, Record, now
from distclass.store import model_files, publish
from distclass.store.formats import Format, Json, as_json, read_json
from distclass.store.location import Location
from distclass.store.model_files import ModelFiles
from distclass.store.predictions import looks_like_predictions

FORMAT, LATEST_FORMAT, PIN_FORMAT = Format("job output", 1), Format("latest run", 1), Format("pin", 1)
MARKER, LATEST, LINK, PIN = "distclass.json", "latest.json", "latest", "pin.json"
_RUN_TIME = "%Y%m%dT%H%M%S.%f"
_RUN_FILES = re.compile(rf"{RECORD}|{CHANGES}|{REPORT}|{CASES}|{PREDICTIONS}/(part-\d+\.parquet|_SUCCESS)")
_MODEL_ID, _MODEL_FILES = re.compile(r"[0-9a-f]{16}"), re.compile(model_files.OWN_FILES)
RUN_OUTPUT = publish.Output("a run", lambda folder: folder.holds_only(_RUN_FILES.pattern), RECORD)


@dataclass(frozen=True)
class Latest:
    """Names the published run, as latest.json does."""

    run_id: str
    model_id: str
    published: str | None  # the time


@dataclass(frozen=True)
class Pin:
    """Names the run whose model later runs keep, as pin.json does."""

    run_id: str
    model_id: str

    def __str__(self) -> str:
        return f"The job is pinned to model {self.model_id}, of run {self.run_id}"


@dataclass(frozen=True)
class JobOutput:
    root: Location

    @classmethod
    def find(cls, root: Location) -> "JobOutput | None":
        is_ours = FORMAT.read(root / MARKER) or LATEST_FORMAT.read(root / LATEST)
        return cls(root) if is_ours else None

    @classmethod
    def find_or_vacant(cls, root: Location) -> "JobOutput | None":
        """Return the job output at `root`, or None if nothing is there. Anything else is refused."""
        # Another run may be making it: its folder first, then its marker, then the rest. So we ask in this order.
        if not root.exists():
            return None
        is_folder = root.is_dir()
        names = [name for name in publish.names_in(root) if not name.startswith((".", "lost+found"))]
        if found := cls.find(root) if is_folder else None:
            return found
        if names or not is_folder:
            raise InputError(
                f"{root!r} already exists and is not the output of a job, so it is left alone. "
                "Give [predict] an output that is new or empty."
            )
        return None

    @classmethod
    def claim(cls, root: Location) -> "JobOutput":
        """Find the job output at `root`, or make one. The marker comes before any other file."""
        if found := cls.find_or_vacant(root):
            return found
        try:
            root.make_dir()
            publish.create_new(root / MARKER, as_json(FORMAT.stamped()))
        except (PermissionError, NotADirectoryError, FileNotFoundError, FileExistsError) as error:
            raise InputError(f"Nothing can be written in {root!r}: {error.strerror or error}.") from error
        return cls(root)

    @property
    def cache(self) -> Location:
        return self.root / "cache"

    @property
    def models(self) -> Location:
        return self.root / "models"

    def run(self, run_id: str) -> Location:
        return self.root / "runs" / run_id

    def latest(self) -> Latest | None:
        if (stored := _read_pointer(self.root / LATEST, LATEST_FORMAT)) is None:
            return None
        if RUN_ID.fullmatch(str(stored.get("run_id"))):
            return Latest(stored["run_id"], stored.get("model_id", ""), stored.get("published"))
        raise InputError(
            f"{self.root / LATEST!r} is damaged. Write it anew with `distclass run JOB --accept RUN_ID`, or remove it."
        )

    def pin(self) -> Pin | None:
        """Read the pin. A damaged one is refused: to ignore it would bring back the model that was rolled back."""
        if (stored := _read_pointer(self.root / PIN, PIN_FORMAT)) is None:
            return None
        pin = Pin(str(stored.get("run_id")), str(stored.get("model_id")))
        if RUN_ID.fullmatch(pin.run_id) and _MODEL_ID.fullmatch(pin.model_id):
            return pin
        raise InputError(
            f"{self.root / PIN!r} is damaged. Write it anew with `distclass run JOB --accept RUN_ID --pin`, "
            "or remove it with --unpin."
        )

    def pinned_model(self, pin: Pin) -> Location:
        model = self.models / pin.model_id
        if not _is_whole_model(model, pin.model_id):
            raise InputError(
                f"{pin}, and {model!r} is gone or damaged. Restore it, pin another run, or --unpin."
            )
        return model

    def run_ids(self) -> list[str]:
        """List the runs, oldest first. One with no record never ended, or is half removed."""
        return list(filter(RUN_ID.fullmatch, publish.names_in(self.root / "runs")))

    def records(self) -> dict[str, Record]:
        return {run_id: record for run_id in self.run_ids() if (record := Record.read(self.run(run_id)))}

    def new_run_id(self) -> str:
        """Make an id that sorts after every run here, even one from a host whose clock is ahead."""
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

    def require_model(self, model_id: str) -> None:
        """Refuse a run whose model is lost: a published run can always be traced to its model."""
        if not _is_whole_model(self.models / model_id, model_id):
            raise InputError(
                f"The run's model, {self.models / model_id!r}, is gone or damaged. Restore it, or make a new run."
            )


def _read_pointer(file: Location, kind: Format) -> Json | None:
    """None if it is absent, and empty if it is damaged. One request, since a run may write it between two."""
    stored = read_json(file, absent=FileNotFoundError)
    return None if stored is FileNotFoundError else kind.accept(stored, file) or {}


def find_predictions(location: Location) -> Location:
    """Find the predictions that a path stands for: itself, a run's, or those of a job's published run."""
    if location.name == LINK and JobOutput.find(
        location.parent
    ):  # which an object store has too, in this way
        location = location.parent
    if not location.exists():
        raise InputError(f"There is no such file or folder: {location!r}.")
    folder = location.parent if location.name == LATEST else location
    if output := JobOutput.find(folder):
        if (latest := output.latest()) is None:
            raise InputError(f"{folder!r} has no published run. Name one of the folders in its runs/.")
        return output.run(latest.run_id) / PREDICTIONS
    for candidate in (location, location / PREDICTIONS):
        if looks_like_predictions(candidate):
            return candidate
    raise InputError(f"{location!r} is not a folder of predictions, a run or the output of a job.")


@dataclass(frozen=True)
class Attempt:
    """Holds a job output for one run: it has the lease, a folder to work in, and the right to publish."""

    output: JobOutput
    lease: Lease
    run_id: str
    latest_etag: str | None  # on S3, of the latest.json that this attempt started from
    started: str = field(default_factory=now)
    clock: float = field(default_factory=time.monotonic)

    @property
    def work(self) -> Location:
        return self.output.root / ".work" / self.run_id

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.clock

    def replace(self, target: Location, content: bytes) -> None:
        """Write a file of the output. It passes through `work`, which a successor takes away."""
        self.lease.require()
        publish.publish_file(target, content, self.work)

    def keep_model(self, source: Location) -> Location:
        """Keep a verified copy of the model, which stays the same whatever happens to `source` during the run."""
        source = source.resolved()
        files = ModelFiles.open(source)
        kept = self.output.models / files.model_id
        if _is_whole_model(kept, files.model_id):
            return kept
        files.verify()
        publish.remove_ours(kept, _MODEL_FILES)
        with publish.publishing(kept, model_files.OUTPUT, work=self.work) as copy:
            names = filter(_MODEL_FILES.fullmatch, source.files())
            publish.copy_files(source, copy, names, model_files.OUTPUT)
            if not _is_whole_model(copy, files.model_id):
                raise InputError(f"{source!r} was replaced while it was being read. Run the job again.")
        return kept

    def publish(self, run_id: str, model_id: str) -> None:
        """Point latest.json to a finished run. A holder that stalls after its last check is still stopped."""
        root, target = self.output.root, self.output.root / LATEST
        pointer = {"run_id": run_id, "model_id": model_id, "predictions": f"runs/{run_id}/{PREDICTIONS}"}
        content = as_json(LATEST_FORMAT.stamped(**pointer, published=now()))
        self.lease.require()
        with announcing(self.output.run(run_id)):
            if not target.is_s3:
                publish.publish_file(target, content, self.work)
            elif not (
                publish.replace_version(target, content, self.latest_etag) or target.read_bytes() == content
            ):
                raise JobBusy(f"Another run published to {root!r} meanwhile, so this one does not.")
        self.link_latest(run_id)

    def link_latest(self, run_id: str) -> None:
        """On a file system, point the link `latest` to a run's predictions. It passes through `work` too."""
        link, target = (self.output.root / LINK).path, f"runs/{run_id}/{PREDICTIONS}"
        if not self.output.root.is_local or (os.path.islink(link) and os.readlink(link) == target):
            return
        try:
            if os.path.lexists(link) and not os.path.islink(link):
                raise FileExistsError(f"{link!r} is in its place")
            os.symlink(target, new := (self.work / LINK).path)
            os.replace(new, link)
        except OSError as error:
            warn(f"The link to the published predictions cannot be made, so follow {LATEST}: {error}")

    def pin(self, run_id: str, model_id: str) -> None:
        content = PIN_FORMAT.stamped(run_id=run_id, model_id=model_id, pinned=now())
        self.replace(self.output.root / PIN, as_json(content))

    def unpin(self) -> bool:
        """Remove the pin, even a damaged one, and tell whether there was one."""
        file = self.output.root / PIN
        if was_pinned := file.exists():
            self.lease.require()
            publish.remove_file(file)
        return was_pinned

    def clear_away_others(self) -> None:
        """Remove what killed runs left, which also leaves a run that is only stalled nowhere to write."""
        abandoned = [name for name in publish.names_in(self.work.parent) if RUN_ID.fullmatch(name)]
        unfinished = [name for name in self.output.run_ids() if not (self.output.run(name) / RECORD).exists()]
        self.lease.require()  # after looking, so that nothing seen can be a successor's
        for name in abandoned:
            with contextlib.suppress(OSError, StorageError):  # the next run tries again
                publish.discard(self.work.parent / name)
        pointer = self.output.root / LATEST
        published = pointer.read_bytes() if unfinished and pointer.exists() else b""
        for name in unfinished:
            if name.encode() not in published:
                self.output.remove_run(name)

    @contextlib.contextmanager
    def tidying(self) -> Iterator[None]:
        """Turn a failure into a warning, because the run's outcome is settled by now."""
        try:
            yield
        except (OSError, DistclassError) as error:
            warn(f"{self.output.root!r} could not be tidied, and the next run will try again: {error}")

    def prune(self, keep_runs: int, earlier: Latest | None) -> set[str]:
        """Remove old runs and the models that only they named, and name the caches of the runs that are left.

        `earlier` was the published run when this one began, so a reader may still be in it.
        """
        output = self.output
        records, latest, pin = output.records(), output.latest(), output.pin()
        kept = {*list(records)[-keep_runs:], *_once_published(records)[-keep_runs:], self.run_id}
        kept |= {pointer.run_id for pointer in (latest, earlier, pin) if pointer}
        self.lease.require()
        for run_id in records.keys() - kept:
            output.remove_run(run_id)
        left = [records[run_id] for run_id in records.keys() & kept]
        models = [each.model_id for each in (latest, pin, *left) if each]
        for model_id in filter(_MODEL_ID.fullmatch, publish.names_in(output.models)):
            if model_id not in models:
                publish.remove_ours(output.models / model_id, _MODEL_FILES)
        return {name for record in left for name in record.caches}


@contextlib.contextmanager
def attempting(output: JobOutput, lease_seconds: float) -> Iterator[Attempt]:
    """Take the lease, clear away what killed runs left, and hold the output until the block ends."""
    with holding(output.root / "lease", lease_seconds) as lease:
        etag = publish.etag(output.root / LATEST) if output.root.is_s3 else None
        attempt = Attempt(output, lease, output.new_run_id(), etag)
        attempt.clear_away_others()
        attempt.work.make_dir()
        try:
            yield attempt
        except Exception:
            with contextlib.suppress(OSError, StorageError):
                lease.require()  # a successor removes this run's files, and then that is the cause to name
            raise
        finally:
            with contextlib.suppress(OSError, StorageError):
                publish.discard(attempt.work)


def _once_published(records: dict[str, Record]) -> list[str]:
    """List the runs to roll back to, in the order in which they were last published."""
    found = [record for record in records.values() if record.accepted or record.held_back is None]
    return [each.run_id for each in sorted(found, key=lambda each: (each.accepted or [each.finished])[-1])]


def _is_whole_model(location: Location, model_id: str) -> bool:
    try:
        files = ModelFiles.open(location)
        files.verify()
    except InputError:
        return False
    return files.model_id == model_id
