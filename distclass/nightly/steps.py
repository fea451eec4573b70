"""Checks and plans the steps of a job, and runs those whose data, settings, seed or release changed."""

from functools import partial
from itertools import combinations

import distclass
from distclass.compute.plan import totals
from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.images.failures import coded
from distclass.images.settings import NETWORK_KEYS, case_options, recorded_keys, volume_keys
from distclass.inputs.fingerprint import fingerprint
from distclass.inputs.globs import glob_reaches, is_glob, match_glob
from distclass.inputs.opening import open_rows
from distclass.messages import note, quietly
from distclass.model.files import open_model
from distclass.model.recipe import Recipe, parse_settings
from distclass.nightly.job_file import JobFile, Step, naming
from distclass.nightly.lease import Lease
from distclass.nightly.output import JobOutput
from distclass.options.declared import PredictOptions
from distclass.options.parsing import pick
from distclass.pipeline.ingest import ingest_cached
from distclass.store.caches import digest_of
from distclass.store.formats import Format, Json, as_json
from distclass.store.location import Location
from distclass.store.publish import publish_file

FORMAT = Format("step", 1)


def check_steps(job_file: JobFile, cluster: Json) -> None:
    """Refuse now what would otherwise stop a late step after hours of the early ones."""
    made: list[Location] = []
    for step in job_file.all_steps.values():
        with naming(job_file.location, step.name):
            _check_options(step, cluster)
            _check_paths(step, made)
        made.append(step.target)
    for one, other in combinations(job_file.all_steps.values(), 2):
        if one.target.is_within(other.target) or other.target.is_within(one.target):
            raise InputError(
                f"{job_file.location}: [{one.name}] writes {one.target!r} and [{other.name}] writes {other.target!r}. "
                "Give each a folder outside the other's."
            )


def _check_options(step: Step, cluster: Json) -> None:
    Workspace(step.target, cluster)
    options, trains = step.options, step.name in ("train", "evaluate")
    settings = parse_settings(options, trains)
    if trains:
        Recipe.of(options, settings)
    if options["extractor"] is not None:
        from distclass.images.views import chosen_extractors

        chosen_extractors(options["extractor"], settings)


def _exists(location: Location) -> bool:
    return bool(match_glob(location)[1]) if is_glob(location) else location.exists()


def _check_paths(step: Step, made: list[Location]) -> None:
    for key, location in step.inputs.items():
        if not any(map(location.is_within, made)) and not _exists(location):
            raise InputError(f"{key} is {location!r}, and there is no such file or folder.")
        if step.target.is_within(location) or glob_reaches(location, step.target):
            raise InputError(
                f"{step.target!r} lies within {key}, and would be read as input. Write it elsewhere."
            )


def run_steps(job_file: JobFile, workspace: Workspace, lease: Lease) -> dict[str, Json]:
    """Run the steps before [predict]. Each gives its command's result, and whether it was `skipped`."""
    results = {}
    for step in job_file.steps:
        lease.require()
        with naming(job_file.location, step.name):
            results[step.name] = _run_step(_for_the_model(step, job_file), workspace)
    return results


def _for_the_model(step: Step, job_file: JobFile) -> Step:
    """A store for a model that the job does not train must be measured as that model's images were."""
    made = [each.target for each in job_file.steps]
    readers = (each.inputs for each in job_file.all_steps.values())
    models = [each["model"] for each in readers if "model" in each and each["data"] == step.target]
    if not models or models[-1] in made or not (schema := open_model(models[-1]).schema).extractor:
        return step
    versions = volume_keys(schema) | (recorded_keys(schema.extractor) if step.given.get("extractor") else {})
    cases = {} if step.given.keys() & {"case", "case_pattern"} else case_options(schema)
    return Step(step.name, cases | step.given | {"settings": versions | step.given["settings"]})


def _run_step(step: Step, workspace: Workspace) -> Json:
    inputs, file = digest_of_inputs(step, workspace), beside(step.target, "step.json")
    record = FORMAT.read(file) or {}
    if (
        record.items() >= FORMAT.stamped(inputs=inputs).items()  # another release may give another result
        and record.get("output") == fingerprint(step.target)
        and "result" in record
        and ("room" not in record or record["room"] == workspace.runner.budget.room)
    ):
        note(f"[{step.name}] is up to date.")
        return {**record["result"], "skipped": True}
    note(f"[{step.name}] into {step.target}")
    verb = (
        partial(ingest_cached, cache=beside(step.target, "cache"))
        if step.name == "ingest"
        else getattr(distclass, step.name)
    )
    result = verb(**step.given, **workspace.shared(), overwrite=True)
    record = FORMAT.stamped(inputs=inputs, output=fingerprint(step.target), result=result)
    # Workers with more memory would give another result.
    if any(coded("memory") in text for text in result["warnings"]):
        record["room"] = workspace.runner.budget.room
    publish_file(file, as_json(record))
    return {**result, "skipped": False}


def beside(output: Location, purpose: str) -> Location:
    """Name a hidden place for what a job keeps about an output that has no room for it."""
    return output.parent / f".{output.name}.distclass-{purpose}"


def digest_of_inputs(step: Step, workspace: Workspace) -> str:
    """Hash all that decides a step's result. A change to what is hashed makes every user's steps run again."""
    inputs, options = step.inputs, step.options
    settings, model = parse_settings(options), open_model(inputs["model"]) if "model" in inputs else None
    with quietly():
        known = (model.schema, model.classes) if model else ()
        sources = {"data": open_rows(workspace, inputs["data"], options, settings, *known)}
        if "test" in inputs:  # only the training data can tell that a test table names images
            own = sources["data"]
            schema = own.measured or (own.reader.schema if own.extractor else None)
            if schema and own.listing and (not own.files or options["case"] or options["case_pattern"]):
                schema = own.listing().schema
            sources["test"] = open_rows(workspace, inputs["test"], options, settings, schema)
        content = {
            key: sources[key].version if key in sources else fingerprint(path) for key, path in inputs.items()
        }
    chosen = {key: options[key] for key in ("fusion", "folds", "seed") if key in options}
    chosen |= {key: value for key, value in step.given.items() if key in options and key not in inputs}
    if "settings" in chosen:  # a network counts by its digest, which the data's version holds
        chosen["settings"] = {
            key: value for key, value in chosen["settings"].items() if key.lower() not in NETWORK_KEYS
        }
    return digest_of([chosen, content])


def plan_job(job_file: JobFile, cluster: Json) -> Json:
    """Join the plans of a job's steps, as if nothing were cached or up to date."""
    if job_file.predict is not None:
        JobOutput.find_or_vacant(job_file.predict.target)
    plans: dict[str, Json] = {}
    earlier: list[Step] = []
    with Workspace(next(iter(job_file.all_steps.values())).target, cluster) as workspace:
        for step in job_file.all_steps.values():
            if awaited := _awaited(step, earlier):
                note(f"[{step.name}] is not in the plan: [{awaited}] has yet to make its input.")
            else:
                with naming(job_file.location, step.name):
                    plans[step.name] = getattr(distclass, step.name)(
                        **_keywords(step), **workspace.shared(), overwrite=True, dry_run=True
                    )
            earlier.append(step)
    lines = [
        line | {"name": f"[{name}] {line['name']}"} for name, plan in plans.items() for line in plan["steps"]
    ]
    largest = max(plans.values(), key=lambda plan: plan["rows"])  # which gives `rows` and `features`
    unplanned = [name for name in job_file.all_steps if name not in plans]
    return largest | totals(lines) | {"steps": lines, "unplanned": unplanned}


def _awaited(step: Step, earlier: list[Step]) -> str | None:
    """Name the earlier step whose output this one needs, if that is not there yet."""
    for other in earlier:
        is_needed = any(location.is_within(other.target) for location in step.inputs.values())
        if is_needed and not (other.target.is_dir() and other.target.children()):
            return other.name
    return None


def _keywords(step: Step) -> Json:
    if step.name != "predict":
        return step.given
    # `predict` would refuse a job's output, and knows nothing of runs.
    paths = {"model": step.given["model"], "data": step.given["data"], "out": beside(step.target, "plan")}
    return {**paths, **pick(PredictOptions, step.given)}
