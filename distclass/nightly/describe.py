"""`inspect` of a job's output."""

from typing import Any

from distclass.errors import InputError
from distclass.messages import progress
from distclass.nightly.output import FORMAT, PREDICTIONS, RECORD, JobOutput, verify_run
from distclass.store.location import Location
from distclass.store.model_files import ModelFiles
from distclass.store.predictions import Predictions

_COUNTS = ("rows", "failed", "extracted", "scored", "added", "removed", "changed")


def describe_output(location: Location, verify: bool) -> dict[str, Any] | None:
    """None if this is no job output. `verify` reads every kept run and model; the caches check themselves."""
    output = JobOutput.find(location) if location.is_dir() else None
    if output is None:
        return None
    records, latest = output.records(), (output.latest() or {}).get("run_id")
    if latest is not None and latest not in records:
        raise InputError(f"{output.run(latest) / RECORD!r}, of the latest run, is missing or damaged.")
    runs = [_run(output, run_id, record, latest) for run_id, record in records.items()]
    if verify:
        _verify(output, records)
    published = next((run for run in runs if run["status"] == "latest"), {})
    if published:
        Predictions.open(output.run(published["run_id"]) / PREDICTIONS)
    return {
        "kind": FORMAT.kind,
        **{key: published.get(key) for key in ("run_id", "model_id", "predictions", "rows", "failed")},
        "runs": runs,
        "models": sorted({run["model_id"] for run in runs}),
    }


def _run(output: JobOutput, run_id: str, record: dict[str, Any], latest: str | None) -> dict[str, Any]:
    held_back = {"gates": "gate tripped", "no_publish": "not published"}.get(record["held_back"])
    return {
        "run_id": run_id,
        "model_id": record["model_id"],
        "status": "latest"
        if run_id == latest
        else held_back
        if held_back and not record["accepted"]
        else "kept",
        "predictions": str(output.run(run_id) / PREDICTIONS),
        "seconds": record["seconds"],
        **{key: record["counts"][key] for key in _COUNTS},
    }


def _verify(output: JobOutput, records: dict[str, dict[str, Any]]) -> None:
    models = sorted({record["model_id"] for record in records.values()})
    with progress("Verifying", len(records) + len(models)) as advance:
        for run_id, record in records.items():
            verify_run(output.run(run_id), record)
            advance(1)
        for model_id in models:
            ModelFiles.open(output.models / model_id).verify()
            advance(1)
