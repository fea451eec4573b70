"""One run's hold on a job output: the lease, a folder to work in, and the right to publish."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from distclass.messages import announcing
from distclass.nightly.lease import JobBusy, Lease, holding
from distclass.nightly.output import LATEST, LATEST_FORMAT, PREDICTIONS, RECORD, RUN_ID, JobOutput
from distclass.store import publish
from distclass.store.formats import as_json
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
        publish.publish_file(target, content, self.work)

    def publish(self, run_id: str, model_id: str) -> None:
        """Point latest.json to a finished run. A holder that stalls after its last check is still stopped."""
        pointer = {"run_id": run_id, "model_id": model_id, "predictions": f"runs/{run_id}/{PREDICTIONS}"}
        target, content = (
            self.output.root / LATEST,
            as_json(LATEST_FORMAT.stamped(**pointer, published=now())),
        )
        self.lease.require()
        with announcing(self.output.run(run_id)):
            if not publish.has_etags(target):
                publish.publish_file(target, content, self.work)
            elif (
                not publish.replace_version(target, content, self.latest_etag)
                and target.read_bytes() != content
            ):
                raise JobBusy(
                    f"Another run published to {self.output.root!r} meanwhile, so this one does not."
                )

    def clear_away_others(self) -> None:
        """Remove what killed runs left, which also leaves a run that is only stalled nowhere to write."""
        abandoned = [name for name in publish.names_in(self.work.parent) if RUN_ID.fullmatch(name)]
        unfinished = [name for name in self.output.run_ids() if not (self.output.run(name) / RECORD).exists()]
        self.lease.require()  # after looking, so that nothing seen can be a successor's
        for name in abandoned:
            with contextlib.suppress(OSError):  # the next run tries again
                publish.discard(self.work.parent / name)
        pointer = self.output.root / LATEST
        published = pointer.read_bytes() if unfinished and pointer.exists() else b""
        for name in unfinished:
            if name.encode() not in published:
                self.output.remove_run(name)


@contextlib.contextmanager
def attempting(output: JobOutput, lease_seconds: float) -> Iterator[Attempt]:
    with holding(output.lease, lease_seconds) as lease:
        etag = publish.etag(output.root / LATEST) if publish.has_etags(output.root) else None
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
            with contextlib.suppress(OSError):
                publish.discard(attempt.work)
