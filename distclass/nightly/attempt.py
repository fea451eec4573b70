"""One run's hold on a job output: the lease, a folder to work in, and the right to publish."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from distclass.nightly.lease import JobBusy, Lease, holding
from distclass.nightly.output import LATEST, LATEST_KIND, PREDICTIONS, RECORD, RUN_ID, JobOutput, as_json
from distclass.store import atomic
from distclass.store.formats import stamp
from distclass.store.location import Location

_WORK = ".work"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


@dataclass(frozen=True)
class Attempt:
    output: JobOutput
    lease: Lease
    run_id: str
    latest_etag: str | None  # on S3, of the latest.json that this attempt started from

    @property
    def work(self) -> Location:
        return self.output.root / _WORK / self.run_id

    def replace(self, target: Location, content: bytes) -> None:
        """Write a file of the output. It passes through `work`, which a successor takes away."""
        self.lease.require()
        atomic.replace_whole(target, content, self.work)

    def publish(self, run_id: str, model_id: str) -> None:
        """Point latest.json to a finished run. A holder that stalls after its last check is still stopped."""
        pointer = {"run_id": run_id, "model_id": model_id, "predictions": f"runs/{run_id}/{PREDICTIONS}"}
        target, content = (
            self.output.root / LATEST,
            as_json({**stamp(LATEST_KIND), **pointer, "published": now()}),
        )
        if not atomic.has_etags(target):
            self.replace(target, content)
            return
        self.lease.require()
        if not atomic.replace_version(target, content, self.latest_etag) and target.read_bytes() != content:
            raise JobBusy(f"Another run published to {self.output.root!r} meanwhile, so this one does not.")

    def clear_away_others(self) -> None:
        """Remove what killed runs left, which also leaves a run that is only stalled nowhere to write."""
        abandoned = [name for name in atomic.names_in(self.work.parent) if RUN_ID.fullmatch(name)]
        unfinished = [name for name in self.output.run_ids() if not (self.output.run(name) / RECORD).exists()]
        self.lease.require()  # after looking, so that nothing seen can be a successor's
        for name in abandoned:
            _discard(self.work.parent / name)
        pointer = self.output.root / LATEST
        published = pointer.read_bytes() if unfinished and pointer.exists() else b""
        for name in unfinished:
            if name.encode() not in published:
                self.output.remove_run(name)


@contextlib.contextmanager
def attempting(output: JobOutput, lease_seconds: float) -> Iterator[Attempt]:
    with holding(output.lease, lease_seconds) as lease:
        etag = atomic.etag(output.root / LATEST) if atomic.has_etags(output.root) else None
        attempt = Attempt(output, lease, output.new_run_id(), etag)
        attempt.clear_away_others()
        attempt.work.make_dir()
        try:
            yield attempt
        except Exception:
            with contextlib.suppress(OSError):
                lease.require()  # a successor removes this run's files, and then that is the cause to name
            raise
        finally:
            _discard(attempt.work)


def _discard(folder: Location) -> None:
    with contextlib.suppress(OSError):  # the next run tries again
        if folder.is_local:
            fenced = folder.parent / f"{folder.name[:-4]}{uuid.uuid4().hex[:4]}"
            os.rename(folder.path, fenced.path)
            folder = fenced
        folder.remove()
