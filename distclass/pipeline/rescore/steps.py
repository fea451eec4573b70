"""The steps before [predict]: checked up front, and each run only if its data, settings or seed changed."""

import hashlib
import json
from collections.abc import Iterator
from importlib import import_module
from itertools import combinations
from typing import Any

from distclass.errors import InputError
from distclass.messages import note
from distclass.model.recipe import Recipe
from distclass.pipeline.archive import is_archive, list_archive
from distclass.pipeline.job import Job
from distclass.pipeline.rescore.job_file import JobFile, naming
from distclass.pipeline.rescore.job_tables import Step, Training
from distclass.storage.lease import Lease
from distclass.storage.location import Location
from distclass.storage.segments import row_keys
from distclass.storage.step_records import fingerprint, record_result, recorded_result

_INPUTS = ("data", "test", "label_file", "model")


def check_steps(job_file: JobFile, cluster: Any) -> None:
    """Refuse now what would otherwise stop a late step after hours of the early ones."""
    made: list[Location] = []
    for name, step in job_file.all_steps.items():
        with naming(job_file.location, name):
            _check_options(step, cluster)
            _check_paths(step, made)
        made.append(Location.of(step.target))
    for (one, first), (other, second) in combinations(zip(job_file.all_steps, made, strict=True), 2):
        if _is_within(first, second) or _is_within(second, first):
            raise InputError(
                f"{job_file.location}: [{one}] writes {first!r} and [{other}] writes {second!r}. "
                "Give each a folder outside the other's."
            )


def run_steps(job_file: JobFile, job: Job, lease: Lease) -> dict[str, dict[str, Any]]:
    """Each step's result, as its command gives it, and whether it was `skipped`."""
    results = {}
    for name, step in job_file.steps.items():
        lease.require()
        with naming(job_file.location, name):
            results[name] = _run_step(name, step, job)
    return results


def _run_step(name: str, step: Step, job: Job) -> dict[str, Any]:
    target, inputs = Location.of(step.target), _digest_of_inputs(step)
    if (result := recorded_result(target, inputs)) is not None:
        note(f"[{name}] is up to date.")
        return {**result, "skipped": True}
    note(f"[{name}] into {target}")
    verb = getattr(import_module(f"distclass.pipeline.{name}"), name)
    result = verb(**step.given(), **job.for_steps(), overwrite=True)
    record_result(target, inputs, result)
    return {**result, "skipped": False}


def _digest_of_inputs(step: Step) -> str:
    inputs = dict(_inputs(step))
    with Job(step.target, step.options | {"quiet": True}) as reading:
        content = {key: _content(reading, location, key) for key, location in inputs.items()}
    settings = step.given(step.output_key, *inputs)
    return hashlib.sha256(json.dumps([settings, content], sort_keys=True, default=str).encode()).hexdigest()


def _content(job: Job, location: Location, key: str) -> Any:
    if key == "label_file" or not is_archive(job, location, None):
        return fingerprint(location)
    # A table of paths stays the same when an image that it names is replaced.
    archive, files = list_archive(job, location, None), hashlib.sha256()
    for chunk in row_keys(archive.ids, archive.versions).chunks:
        for start in range(0, len(chunk), 2**16):
            files.update("\n".join(chunk[start : start + 2**16].to_pylist()).encode())
    return [archive.extractor, files.hexdigest(), None if location.is_dir() else fingerprint(location)]


def _inputs(step: Step) -> Iterator[tuple[str, Location]]:
    for key in _INPUTS:
        if key != step.output_key and (path := getattr(step, key, None)):
            yield key, Location.of(path)


def _check_options(step: Step, cluster: Any) -> None:
    sections = Job(step.target, step.options | cluster).sections
    if isinstance(step, Training):
        Recipe.parse(step.members, step.fusion, sections, step.folds, step.seed)
    if step.extractor is not None:
        from distclass.images.extractors import get_extractor  # which a job on tables need not load

        get_extractor(step.extractor)


def _check_paths(step: Step, made: list[Location]) -> None:
    target = Location.of(step.target)
    for key, location in _inputs(step):
        if not any(_is_within(location, folder) for folder in made) and not location.exists():
            raise InputError(f"{key} is {location!r}, and there is no such file or folder.")
        if _is_within(target, location):
            raise InputError(f"{target!r} lies within {key}, and would be read as input. Write it elsewhere.")


def _is_within(inner: Location, outer: Location) -> bool:
    return f"{inner}/".startswith(f"{str(outer).rstrip('/')}/")
