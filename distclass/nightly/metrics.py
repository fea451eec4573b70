"""A job's state in Prometheus' text format."""

import hashlib
import os
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from distclass.nightly.attempt import Attempt
from distclass.nightly.output import METRICS, JobOutput
from distclass.nightly.redaction import without_secrets
from distclass.options.parsing import PathLike
from distclass.store.location import Location
from distclass.store.publish import publish_file

_COUNTS = {
    "rows": "Rows in the last run.",
    "failed": "Rows without a prediction in the last run.",
    "extracted": "Images decoded in the last run.",
    "scored": "Rows put through the model in the last run.",
    "added": "Ids that the last run added.",
    "removed": "Ids that the last run no longer has.",
    "changed": "Ids whose label changed in the last run.",
}


def write_metrics(
    attempt: Attempt, copy_to: PathLike | None, status: int, seconds: float, counts: dict[str, Any]
) -> None:
    """`counts` is empty for a run that failed before it had any."""
    content = _text(attempt.output, status, seconds, counts)
    attempt.replace(attempt.output.root / METRICS, content)
    if copy_to is not None:
        copy = _copy_at(os.fspath(copy_to), attempt.output)
        copy.parent.make_dir()
        publish_file(copy, content)


def _copy_at(given: str, output: JobOutput) -> Location:
    """In a folder, each job has a file of its own, with the ending that node_exporter looks for."""
    place = Location.of(given)
    if not (given.endswith("/") or place.is_dir()):
        return place
    job = hashlib.sha256(os.fsencode(without_secrets(str(output.root)))).hexdigest()[:8]
    return place / f"distclass-{job}.prom"


def _text(output: JobOutput, status: int, seconds: float, counts: dict[str, Any]) -> bytes:
    published = (output.latest() or {}).get("published")
    success = datetime.fromisoformat(published).timestamp() if published else 0
    gauges = [
        ("last_success_timestamp_seconds", "When a run was last published; 0 if none was.", success),
        ("last_run_timestamp_seconds", "When the last run ended.", round(time.time(), 3)),
        ("last_run_duration_seconds", "How long the last run took.", round(seconds, 3)),
        ("last_run_exit_status", "The exit status of the last run.", status),
        *((f"last_run_{name}", meaning, counts[name]) for name, meaning in _COUNTS.items() if name in counts),
    ]
    return "".join(_lines(without_secrets(str(output.root)), gauges)).encode("utf-8", "replace")


def _lines(output: str, gauges: list[tuple[str, str, Any]]) -> Iterator[str]:
    label = output.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    for name, meaning, value in gauges:
        yield f"# HELP distclass_{name} {meaning}\n# TYPE distclass_{name} gauge\n"
        yield f'distclass_{name}{{output="{label}"}} {value}\n'
