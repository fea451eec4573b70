"""The result of `--dry-run`: the steps that a job would take."""

from collections.abc import Sequence
from typing import Any

from distclass.compute.plan import Step
from distclass.pipeline.job import Job
from distclass.store.feature_store import Dataset

_SECONDS_A_TASK = 0.002  # the scheduler's share, which more workers do not shorten


def plan(job: Job, dataset: Dataset, steps: Sequence[Step] = ()) -> dict[str, Any]:
    """`steps` follow those that reading the data left out. Times are for the whole cluster."""
    threads = job.runner.budget.threads
    lines: list[dict[str, Any]] = [
        {
            "name": step.name,
            "tasks": step.tasks,
            "memory_per_task": int(step.cost.memory),
            "seconds": float(
                step.cost.seconds / max(1, min(threads, step.tasks)) + _SECONDS_A_TASK * step.tasks
            ),
        }
        for step in (*job.planned, *steps)
    ]
    return {
        "dry_run": True,
        "rows": dataset.rows,
        "features": len(dataset.schema.features),
        "threads": threads,
        "tasks": sum(line["tasks"] for line in lines),
        "memory_per_task": max((line["memory_per_task"] for line in lines), default=0),
        "seconds": sum(line["seconds"] for line in lines),
        "steps": lines,
    }
