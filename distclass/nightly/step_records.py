"""What a job remembers of its ingest, train and evaluate steps, so that it can skip those that are up to date."""

import hashlib
import json
import os
from typing import Any

from distclass.nightly.output import as_json, read_stamped
from distclass.store import atomic
from distclass.store.formats import stamp
from distclass.store.location import Location

KIND = "step"


def fingerprint(location: Location) -> str | None:
    """Changes when a file does, or any file of a folder. A local file is known by its content alone."""
    if location.is_local and os.path.isfile(location.path):
        with open(location.path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    if not location.exists():
        return None
    root = os.path.realpath(location.path) if location.is_local else location.path
    found = hashlib.sha256()
    for path, entry in sorted(location.fs.find(root, detail=True).items()):
        version = entry.get("ETag") or entry.get("mtime") or entry.get("created")
        found.update(json.dumps([path.removeprefix(root), entry.get("size"), str(version)]).encode())
    return found.hexdigest()


def recorded_result(output: Location, inputs: str) -> dict[str, Any] | None:
    """The result of the step that made `output` from these inputs, if the output is still as the step left it."""
    record = read_stamped(_record_of(output), KIND) or {}
    is_current = record.get("inputs") == inputs and record.get("output") == fingerprint(output)
    return record.get("result") if is_current else None


def record_result(output: Location, inputs: str, result: dict[str, Any]) -> None:
    record = {**stamp(KIND), "inputs": inputs, "output": fingerprint(output), "result": result}
    atomic.replace_whole(_record_of(output), as_json(record))


def lease_folder(output: Location) -> Location:
    """For a job that has no [predict] table, and so no folder of its own."""
    return output.parent / f".{output.name}.distclass-lease"


def _record_of(output: Location) -> Location:
    return output.parent / f".{output.name}.distclass-step.json"
