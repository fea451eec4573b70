"""The record of a run, which is its run.json: what it holds, its checksums, and the secrets kept out of it."""

import hashlib
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from distclass.errors import InputError
from distclass.store.formats import Format, Json
from distclass.store.location import Location
from distclass.store.predictions import Predictions, part_name

T = TypeVar("T")
FORMAT = Format("run", 1)
RECORD, CHANGES, REPORT, PREDICTIONS = "run.json", "changes.parquet", "report.html", "predictions"
RUN_ID = re.compile(r"\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{4}")
_HIDDEN = "***"
_USER = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(://[^\s?'\"]*\?)[^\s'\"]+")
_HARMLESS = {"endpoint_url", "region_name", "profile", "anon", "use_ssl", "verify", "requester_pays"}


@dataclass(frozen=True)
class Changes:
    """Counts the ids of one set of predictions against those of an earlier one."""

    added: int
    removed: int
    changed: int
    unchanged: int
    replaced: int  # with another source version, whatever their label
    causes: dict[str, int]
    transitions: list[Json]
    changed_decisions: int | None = None  # if both sides have the column `decision`
    decision_transitions: list[Json] = field(default_factory=list)
    # With targets, the counts above are of the ids that changed for any, and only these have transitions.
    targets: dict[str, "Changes"] = field(default_factory=dict)

    def to_json(self) -> Json:
        return {key: value for key, value in asdict(self).items() if key != "targets"}


@dataclass(frozen=True, kw_only=True)
class Counts:
    """Counts a run's rows, its work and its changes."""

    rows: int
    failed: int
    unfamiliar: int | None = None  # earlier releases did not count them
    predicted: dict[str, int] | None = None  # with targets, only their own counts have this and the next five
    decided: dict[str, int] | None = None  # by a rule's call
    accuracy: float | None = None  # these three are absent unless some rows have labels
    labelled: int | None = None
    known: int | None = None
    per_group: Json | None = None  # the same of the groups, if the model's rule was fitted for them
    extracted: int
    scored: int
    changes: Changes

    def to_json(self) -> Json:
        own = {key: value for key, value in vars(self).items() if key != "changes" and value is not None}
        judged = {} if self.labelled is None else {"accuracy": self.accuracy, "known": self.known}
        return own | judged | self.changes.to_json()


@dataclass(frozen=True)
class Gate:
    limit: float | None  # None if the gate is off
    rows: int
    of: int
    share: float
    tripped: bool


@dataclass(frozen=True)
class Drift:
    run_id: str  # of the run that measured it; a run that scores nothing repeats the last
    rows: int
    features: int
    drifted: int
    largest: list[Json]


@dataclass(frozen=True)
class Record:
    """The defaults stand for what an earlier release did not write, or what damage took away."""

    run_id: str
    model_id: str = ""
    previous: Json | None = None
    started: str = ""
    finished: str = ""
    seconds: float = 0
    host: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    job: Json = field(default_factory=dict)
    steps: dict[str, str] = field(default_factory=dict)
    accepted: list[str] = field(default_factory=list)  # the times
    held_back: str | None = None  # "gates" or "no_publish"
    pinned: str | None = None  # the run whose model was used in place of the job's
    counts: Counts | None = None
    gates: dict[str, Gate] = field(default_factory=dict)
    models: Json | None = None  # this run's model against the published one, on the rows of [validate]
    new_unfamiliar: Json | None = None  # as the function of that name gives it
    empty_parts: list[str] = field(default_factory=list)  # of the table: those of 0 bytes
    deliveries: list[str] = field(default_factory=list)  # as `deliveries_in` names them
    has_row_numbers: bool = False  # for ids, so that its rows are compared by content
    drift: Drift | None = None
    new_shares: Json | None = None  # the estimated share of each class among the new rows
    failures: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    caches: list[str] = field(default_factory=list)
    files: dict[str, Json] = field(default_factory=dict)
    targets: dict[str, Json] = field(
        default_factory=dict
    )  # each one's `counts`, `gates`, `models` and `new_shares`

    @classmethod
    def read(cls, run: Location) -> "Record | None":
        """Read the record in a run's folder. Return None if it is absent, or is no record."""
        if (stored := FORMAT.read(run / RECORD)) is None:
            return None
        record = _from_json(cls, stored, run_id=run.name, counts=None, gates={}, drift=None)
        with suppress(KeyError, TypeError, AttributeError):  # the rest still tells what pruning must spare
            counts = _from_json(Counts, stored["counts"], changes=_from_json(Changes, stored["counts"]))
            record = replace(record, counts=counts)
            gates = {name: _from_json(Gate, gate) for name, gate in stored.get("gates", {}).items()}
            record = replace(
                record, gates=gates, drift=stored.get("drift") and _from_json(Drift, stored["drift"])
            )
        return record

    def to_json(self) -> Json:
        """Give the content of run.json, which has no secrets."""
        counts = self.counts.to_json() if self.counts else {}
        own = {key: value for key, value in asdict(self).items() if value or key != "targets"}
        return FORMAT.stamped(**without_secrets(own | {"counts": counts}))

    def of_target(self, name: str) -> Json:
        """Give the `counts` of a target, or of the only label. There are none if the run's model lacked it."""
        return dict(self.targets.get(name, {}).get("counts", {})) if name else self.to_json()["counts"]

    def verify(self, run: Location) -> None:
        """Check the run's tables against the recorded checksums."""
        cure = "Restore it, or make a new run."
        if self.counts is None:
            raise InputError(f"{run / RECORD!r} is damaged. {cure}")
        try:
            found = checksums(run)
        except FileNotFoundError as error:
            raise InputError(f"{run!r} has lost a file ({error}). {cure}") from error
        for name in sorted(found.keys() | self.files.keys()):
            if found.get(name) != self.files.get(name):
                raise InputError(f"{run / name!r} does not match its checksum in {RECORD}. {cure}")


def _from_json(kind: type[T], stored: Json, **converted: Any) -> T:
    """Build a dataclass from the keys that it knows. A later release may have written more."""
    names = [each.name for each in fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: stored[name] for name in names if name in stored} | converted)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def checksum_of(content: bytes) -> Json:
    return {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}


def checksums(run: Location) -> dict[str, Json]:
    """Hash a run's tables as the storage returns them, by their paths within the run."""
    parts = map(part_name, range(Predictions.open(run / PREDICTIONS).parts))
    names = [*(f"{PREDICTIONS}/{part}" for part in parts), CHANGES]
    return {name: checksum_of((run / name).read_bytes()) for name in names}


def without_secrets(value: Any) -> Any:
    """Hide the user, password and query of every URL within a value."""
    if isinstance(value, dict):
        return {key: without_secrets(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [without_secrets(entry) for entry in value]
    return _QUERY.sub(rf"\1{_HIDDEN}", _USER.sub(f"{_HIDDEN}@", value)) if isinstance(value, str) else value


def harmless_option(key: str, value: Any) -> Any:
    """Hide a storage option unless it is known to be harmless: each file system has its own names for secrets."""
    if isinstance(value, dict):
        return {name: harmless_option(name, entry) for name, entry in value.items()}
    return value if key in _HARMLESS and isinstance(value, str | bool) else _HIDDEN
