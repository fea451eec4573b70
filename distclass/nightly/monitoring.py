"""What an operator watches: the metrics for Prometheus, the drift of features, and the list of runs."""

import hashlib
import os
import time
from datetime import datetime
from functools import partial

import numpy as np

from distclass.errors import InputError
from distclass.images.glossary import term_of
from distclass.kernels.moments import Moments
from distclass.messages import progress
from distclass.model.fused import Model
from distclass.model.rules import as_plain
from distclass.nightly.output import FORMAT, Attempt, JobOutput
from distclass.nightly.record import PREDICTIONS, RECORD, Counts, Drift, Record, without_secrets
from distclass.store.formats import Json
from distclass.store.location import Location
from distclass.store.model_files import ModelFiles
from distclass.store.predictions import Predictions
from distclass.store.publish import publish_file
from distclass.store.schema import View

_COUNTS = {
    "rows": "Rows in the last run.",
    "failed": "Rows without a prediction in the last run.",
    "extracted": "Images decoded in the last run.",
    "scored": "Rows put through the model in the last run.",
    "added": "Ids that the last run added.",
    "removed": "Ids that the last run no longer has.",
    "changed": "Ids whose label changed in the last run.",
    "changed_decisions": "Ids whose decision changed in the last run.",
    "unfamiliar": "Rows in the last run that are unlike the training rows.",
}
_HELD_BACK = {"gates": "gate tripped", "no_publish": "not published"}
_LEAST_SHIFT = 0.5  # in standard deviations of the training rows
_STANDARD_ERRORS = 4  # so that a handful of new rows does not drift by chance
_SHIFTS_LISTED = 20


def write_metrics(
    attempt: Attempt, copy_to: str | None, status: int, seconds: float, counts: Counts | None
) -> None:
    """Write metrics.prom, and its copy. A run that failed has no `counts`."""
    latest, counted = attempt.output.latest(), counts.to_json() if counts else {}
    success = datetime.fromisoformat(latest.published).timestamp() if latest and latest.published else 0
    gauges = [
        ("last_success_timestamp_seconds", "When a run was last published; 0 if none was.", success),
        ("last_run_timestamp_seconds", "When the last run ended.", round(time.time(), 3)),
        ("last_run_duration_seconds", "How long the last run took.", round(seconds, 3)),
        ("last_run_exit_status", "The exit status of the last run.", status),
        *((f"last_run_{name}", meaning, counted.get(name)) for name, meaning in _COUNTS.items()),
    ]
    job = without_secrets(str(attempt.output.root))
    label = job.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    content = "".join(
        f"# HELP distclass_{name} {meaning}\n# TYPE distclass_{name} gauge\n"
        f'distclass_{name}{{output="{label}"}} {value}\n'
        for name, meaning, value in gauges
        if value is not None
    ).encode("utf-8", "replace")
    attempt.replace(attempt.output.root / "metrics.prom", content)
    if copy_to is not None:
        copy = Location.of(copy_to)
        if copy_to.endswith("/") or copy.is_dir():
            # Each job has a file of its own there, with the ending that node_exporter looks for.
            copy /= f"distclass-{hashlib.sha256(os.fsencode(job)).hexdigest()[:8]}.prom"
        copy.parent.make_dir()
        publish_file(copy, content)


def measure_drift(model: Model, seen: Moments, rows: int, run_id: str) -> Drift:
    """Measure how far the numeric features of newly scored rows lie from those of the training rows."""
    numeric, usual, deviation = map(
        np.concatenate, zip(*map(partial(_as_trained, model), model.views), strict=True)
    )
    count, mean = seen.count[0, numeric], seen.mean[0, numeric]
    gap = np.where(np.isclose(mean, usual, rtol=1e-9, atol=0) | (count == 0), 0, mean - usual)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        shift = np.where(gap == 0, 0, gap / deviation)  # infinite where a constant feature has moved
        drifted = np.abs(shift) > np.maximum(_LEAST_SHIFT, _STANDARD_ERRORS / np.sqrt(count))
    columns = {
        "training_mean": usual,
        "training_deviation": deviation,
        "mean": np.where(count > 0, mean, np.nan),
        "deviation": np.where(count > 0, np.sqrt(seen.variance[0, numeric]), np.nan),
        "shift": shift,
        "missing": 1 - count / rows,
    }
    features = model.schema.features
    order = np.lexsort((-np.abs(shift), count > 0))  # a feature that has gone missing comes first
    largest = [
        {"feature": features[numeric[at]].name, "drifted": bool(drifted[at])}
        | ({"meaning": term.meaning} if (term := term_of(features[numeric[at]], model.schema)) else {})
        | {key: as_plain(values[at]) for key, values in columns.items()}
        for at in order[:_SHIFTS_LISTED]
    ]
    return Drift(run_id, rows, len(numeric), int(drifted.sum()), largest)


def _as_trained(model: Model, view: View) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the places of a view's numeric features, with their means and deviations in the training rows."""
    fitted = model.preprocessors[view.name]
    return view.columns.start + np.flatnonzero(fitted.levels == 0), fitted.fill, fitted.deviation


def describe_output(location: Location, verify: bool) -> Json | None:
    """Describe a job output for `inspect`, or return None if this is none.

    `verify` reads every kept run and model; the caches check themselves.
    """
    output = JobOutput.find(location) if location.is_dir() else None
    if output is None:
        return None
    records, latest = output.records(), output.latest()
    if latest and latest.run_id not in records:
        raise InputError(f"{output.run(latest.run_id) / RECORD!r}, of the latest run, is missing or damaged.")
    runs = {run_id: _describe_run(output, record) for run_id, record in records.items()}
    models = sorted({record.model_id for record in records.values()})
    if verify:
        with progress("Verifying", len(records) + len(models)) as advance:
            for run_id, record in records.items():
                record.verify(output.run(run_id))
                advance(1)
            for model_id in models:
                ModelFiles.open(output.models / model_id).verify()
                advance(1)
    published: Json = {}
    if latest:
        Predictions.open(output.run(latest.run_id) / PREDICTIONS)
        published = runs[latest.run_id]
        published["status"] = "latest"
    heading = {key: published.get(key) for key in ("run_id", "model_id", "predictions", "rows", "failed")}
    heading["pinned"] = pin.run_id if (pin := output.pin()) else None
    return {"kind": FORMAT.kind, **heading, "runs": list(runs.values()), "models": models}


def _describe_run(output: JobOutput, record: Record) -> Json:
    if record.counts is None:
        raise InputError(
            f"{output.run(record.run_id) / RECORD!r} is damaged. Restore it, or remove that run."
        )
    counted = record.counts.to_json()
    return {
        "run_id": record.run_id,
        "model_id": record.model_id,
        "status": "kept" if record.accepted else _HELD_BACK.get(record.held_back or "", "kept"),
        "predictions": str(output.run(record.run_id) / PREDICTIONS),
        "seconds": record.seconds,
        **{key: counted.get(key) for key in _COUNTS},
    }
