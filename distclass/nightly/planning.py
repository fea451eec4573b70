"""`run --dry-run`: the plans of a job's tables as one, as if nothing were cached or up to date."""

from typing import Any

from distclass.messages import note
from distclass.nightly.job_file import JobFile, naming
from distclass.nightly.job_tables import Predict, Step
from distclass.nightly.output import JobOutput
from distclass.nightly.step_inputs import inputs_of
from distclass.nightly.steps import check_steps, is_within, verb_of
from distclass.pipeline.job import Job
from distclass.pipeline.predict import predict
from distclass.store.location import Location


def plan_job(job_file: JobFile, cluster: Any) -> dict[str, Any]:
    check_steps(job_file, cluster)
    if job_file.predict is not None:
        JobOutput.find_or_vacant(Location.of(job_file.predict.output))
    plans: dict[str, dict[str, Any]] = {}
    made: dict[str, Location] = {}
    with Job(next(iter(job_file.all_steps.values())).target, cluster) as job:
        for name, step in job_file.all_steps.items():
            if awaited := _awaited(step, made):
                note(f"[{name}] is not in the plan: [{awaited}] has yet to make its input.")
            else:
                with naming(job_file.location, name):
                    plans[name] = _plan_step(name, step, job)
            made[name] = Location.of(step.target)
    return _joined(plans) | {"unplanned": [name for name in made if name not in plans]}


def _awaited(step: Step, made: dict[str, Location]) -> str | None:
    """The earlier table whose output this step needs, if that is not there yet."""
    for _, location in inputs_of(step):
        for name, target in made.items():
            if is_within(location, target) and not (target.is_dir() and target.children()):
                return name
    return None


def _plan_step(name: str, step: Step, job: Job) -> dict[str, Any]:
    shared: Any = {**job.for_steps(), "overwrite": True, "dry_run": True}
    if not isinstance(step, Predict):
        return verb_of(name)(**step.given(), **shared)
    output = Location.of(step.output)
    unused = output.parent / f".{output.name}.distclass-plan"  # `predict` would refuse a job's output
    return predict(step.model, step.data, unused, memberships=step.memberships, **step.options, **shared)


def _joined(plans: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """`rows` and `features` are those of the table with the most rows."""
    return {
        **max(plans.values(), key=lambda plan: plan["rows"]),
        "tasks": sum(plan["tasks"] for plan in plans.values()),
        "memory_per_task": max(plan["memory_per_task"] for plan in plans.values()),
        "seconds": sum(plan["seconds"] for plan in plans.values()),
        "steps": [
            line | {"name": f"[{name}] {line['name']}"}
            for name, plan in plans.items()
            for line in plan["steps"]
        ],
    }
