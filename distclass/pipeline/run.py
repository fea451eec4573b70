"""`run`: a job from a file. It is the entry point for schedulers."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Unpack

from distclass.compute.clusters import refuse_unguarded_script
from distclass.errors import DistclassError, InputError, suggestion
from distclass.messages import quietly
from distclass.nightly.attempt import attempting, now
from distclass.nightly.gates import GateTripped
from distclass.nightly.housekeeping import as_housekeeping
from distclass.nightly.job_file import JobFile, read_job_file
from distclass.nightly.job_tables import Predict
from distclass.nightly.lease import holding
from distclass.nightly.metrics import write_metrics
from distclass.nightly.models import require_model
from distclass.nightly.output import (
    CHANGES,
    PREDICTIONS,
    RECORD,
    REPORT,
    JobOutput,
    as_json,
    verify_run,
)
from distclass.nightly.planning import plan_job
from distclass.nightly.rescore import Nightly
from distclass.nightly.step_records import lease_folder
from distclass.nightly.steps import check_steps, run_steps
from distclass.options.parsing import PathLike
from distclass.pipeline.job import ClusterKeywords, Job
from distclass.store.location import Location


def run(
    job_file: PathLike,
    *,
    accept: str | None = None,
    no_publish: bool = False,
    dry_run: bool = False,
    quiet: bool = False,
    **cluster: Unpack[ClusterKeywords],
) -> dict[str, Any]:
    """Run the job, or with `accept` publish one of its kept runs, and return what `distclass run --json` prints.

    Each cluster keyword takes the place of the same key in [cluster].
    Raises a `DistclassError` whose `exit_status` is 3 if a gate trips (its `result` is what would have been
    returned), and 75 if another run holds the job. With `dry_run`, returns the plan and writes nothing.
    """
    refuse_unguarded_script()
    for name in cluster.keys() - ClusterKeywords.__annotations__.keys():
        raise TypeError(f"There is no keyword {name!r}. {suggestion(name, ClusterKeywords.__annotations__)}")
    found = read_job_file(job_file)
    _refuse_idle_options(found, accept, no_publish, dry_run)
    with quietly(quiet), found.storage_configured():
        if dry_run:
            return plan_job(found, found.cluster_options(cluster))
        if found.predict is None:
            return _prepare(found, found.cluster_options(cluster))
        if accept is not None:
            return _accept(found.predict, accept.strip())
        return _rescore(found, found.predict, found.cluster_options(cluster), not no_publish)


def _refuse_idle_options(found: JobFile, accept: str | None, no_publish: bool, dry_run: bool) -> None:
    if accept is not None and (no_publish or dry_run):
        other = "--no-publish" if no_publish else "--dry-run"
        raise InputError(f"--accept publishes a run, and {other} does not. Give only one of them.")
    if found.predict is None and (accept is not None or no_publish):
        option = "--no-publish" if no_publish else "--accept"
        raise InputError(f"{option} is for a job with a [predict] table, and {found.location!r} has none.")


def _prepare(found: JobFile, cluster: Any) -> dict[str, Any]:
    """A job without [predict]."""
    check_steps(found, cluster)
    first = Location.of(next(iter(found.steps.values())).target)
    with holding(lease_folder(first)) as lease, Job(first, cluster) as job:
        return {"steps": run_steps(found, job, lease)}


def _rescore(found: JobFile, predict: Predict, cluster: Any, publish: bool) -> dict[str, Any]:
    check_steps(found, cluster)
    with attempting(JobOutput.claim(Location.of(predict.output)), predict.lease) as attempt:
        nightly, options = Nightly(found, predict, attempt), {"scratch": attempt.work, **cluster}
        with _failure_counted(nightly), Job(predict.output, predict.options | options) as job:
            steps = run_steps(found, job, attempt.lease)
            record = nightly.score(job, steps, publish)
        is_gated = record["held_back"] == "gates"
        with as_housekeeping(attempt):
            status = GateTripped.exit_status if is_gated else 0
            write_metrics(attempt, predict, status, nightly.seconds, record["counts"])
    result = _result(attempt.output, record, published=record["held_back"] is None) | {"steps": steps}
    if is_gated:
        raise GateTripped(result)
    return result


@contextmanager
def _failure_counted(nightly: Nightly) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        with suppress(OSError, DistclassError):  # the first error is the one to report
            write_metrics(
                nightly.attempt, nightly.predict, getattr(error, "exit_status", 1), nightly.seconds, {}
            )
        raise


def _accept(predict: Predict, run_id: str) -> dict[str, Any]:
    """Any kept run can be accepted, so this also rolls back."""
    output = JobOutput.find(Location.of(predict.output))
    if output is None:
        raise InputError(f"There is no run to accept in {predict.output!r}. Run the job first.")
    with attempting(output, predict.lease) as attempt:
        records = output.records()
        if run_id not in records:
            advice = suggestion(run_id, reversed(records)) if records else "Run the job first."
            raise InputError(f"There is no run {run_id!r} in {output.root!r}. {advice}")
        record = records[run_id]
        verify_run(output.run(run_id), record)
        require_model(output, record["model_id"])
        record["accepted"].append(now())
        attempt.replace(output.run(run_id) / RECORD, as_json(record))
        attempt.publish(run_id, record["model_id"])
        with as_housekeeping(attempt):
            write_metrics(attempt, predict, 0, record["seconds"], record["counts"])
    return _result(output, record, published=True) | {"steps": {}}


def _result(output: JobOutput, record: dict[str, Any], published: bool) -> dict[str, Any]:
    folder = output.run(record["run_id"])
    return {
        "run_id": record["run_id"],
        "model_id": record["model_id"],
        "published": published,
        "predictions": str(folder / PREDICTIONS),
        "changes": str(folder / CHANGES),
        "report": str(folder / REPORT),
        "previous": record["previous"],
        **record["counts"],
        "drifted": record["drift"] and record["drift"]["drifted"],
        "gates": record["gates"],
        "seconds": record["seconds"],
    }
