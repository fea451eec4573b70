"""The steps before [predict]: checked up front, and each run only if its data, settings or seed changed."""

from collections.abc import Callable
from importlib import import_module
from itertools import combinations
from typing import Any

from distclass.errors import InputError
from distclass.messages import note
from distclass.model.recipe import Recipe
from distclass.nightly.job_file import JobFile, naming
from distclass.nightly.job_tables import Step, Training
from distclass.nightly.lease import Lease
from distclass.nightly.step_inputs import digest_of_inputs, inputs_of
from distclass.nightly.step_records import record_result, recorded_result
from distclass.pipeline.job import Job
from distclass.store.location import Location


def check_steps(job_file: JobFile, cluster: Any) -> None:
    """Refuse now what would otherwise stop a late step after hours of the early ones."""
    made: list[Location] = []
    for name, step in job_file.all_steps.items():
        with naming(job_file.location, name):
            _check_options(step, cluster)
            _check_paths(step, made)
        made.append(Location.of(step.target))
    for (one, first), (other, second) in combinations(zip(job_file.all_steps, made, strict=True), 2):
        if is_within(first, second) or is_within(second, first):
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


def verb_of(name: str) -> Callable[..., dict[str, Any]]:
    return getattr(import_module(f"distclass.pipeline.{name}"), name)


def _run_step(name: str, step: Step, job: Job) -> dict[str, Any]:
    target, inputs = Location.of(step.target), digest_of_inputs(step)
    if (result := recorded_result(target, inputs)) is not None:
        note(f"[{name}] is up to date.")
        return {**result, "skipped": True}
    note(f"[{name}] into {target}")
    result = verb_of(name)(**step.given(), **job.for_steps(), overwrite=True)
    record_result(target, inputs, result)
    return {**result, "skipped": False}


def _check_options(step: Step, cluster: Any) -> None:
    sections = Job(step.target, step.options | cluster).sections
    if isinstance(step, Training):
        Recipe.parse(step.members, step.fusion, sections, step.folds, step.seed)
    if step.extractor is not None:
        from distclass.images.extractors import get_extractor  # which a job on tables need not load

        get_extractor(step.extractor)


def _check_paths(step: Step, made: list[Location]) -> None:
    target = Location.of(step.target)
    for key, location in inputs_of(step):
        if not any(is_within(location, folder) for folder in made) and not location.exists():
            raise InputError(f"{key} is {location!r}, and there is no such file or folder.")
        if is_within(target, location):
            raise InputError(f"{target!r} lies within {key}, and would be read as input. Write it elsewhere.")


def is_within(inner: Location, outer: Location) -> bool:
    return f"{inner}/".startswith(f"{str(outer).rstrip('/')}/")
