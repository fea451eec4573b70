"""Runs a job under its lease, from the first step to publishing the snapshot; or publishes and pins a kept run."""

import platform
import socket
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version

from distclass._version import __version__
from distclass.compute.workspace import Workspace
from distclass.errors import DistclassError, InputError, suggestion
from distclass.inputs.archives.features import tidy
from distclass.inputs.archives.importing import remove_imported
from distclass.inputs.lookup import repairing
from distclass.inputs.opening import open_rows
from distclass.inputs.rows import Rows
from distclass.inputs.tables.columns import ReadOptions
from distclass.messages import WRAPPED, about, gathered_warnings, note, warn
from distclass.model.files import open_model
from distclass.model.recipe import parse_settings
from distclass.nightly.changes import Previous, compare
from distclass.nightly.gates import GateTripped, judge, worst
from distclass.nightly.job_file import JobFile, Step
from distclass.nightly.lease import holding
from distclass.nightly.monitoring import write_metrics
from distclass.nightly.output import RUN_OUTPUT, Attempt, JobOutput, Pin, attempting
from distclass.nightly.record import (
    CHANGES,
    PREDICTIONS,
    RECORD,
    REPORT,
    Changes,
    Counts,
    Record,
    harmless_option,
    now,
)
from distclass.nightly.shares import estimate_shares
from distclass.nightly.snapshot import Snapshot
from distclass.nightly.steps import beside, run_steps
from distclass.nightly.unfamiliar import new_unfamiliar
from distclass.nightly.window import deliveries_in, is_rolling
from distclass.options.parsing import warn_unused
from distclass.report.nightly import nightly_pages
from distclass.scoring.table import PredictionTable
from distclass.store.caches import Caches
from distclass.store.formats import Json, as_json, read_json
from distclass.store.publish import publishing
from distclass.store.targets import by_target, column_of

_LIBRARIES = ("dask", "distributed", "numba", "numpy", "pillow", "pyarrow", "scikit-image", "scipy", "zarr")


def as_pinned(job: JobFile, unpinned: bool) -> tuple[JobFile, Pin | None]:
    """Give the job with the pinned model in place of its own, to be checked and planned; and the pin."""
    output = JobOutput.find(job.predict.target) if job.predict and not unpinned else None
    if output and (pin := output.pin()):
        return job.with_model(output.pinned_model(pin)), pin
    return job, None


def run_job(job: JobFile, cluster: Json, publish: bool, unpinned: bool = False) -> Json:
    """Run a job's steps and then its [predict] table, if it has one, and return the result of `run`.

    `unpinned` is for a trial of the job's own model, which passes over the pin and leaves it in place.
    """
    if (predict := job.predict) is None:
        first = job.steps[0].target
        with holding(beside(first, "lease")) as lease, Workspace(first, cluster) as workspace:
            return {"steps": run_steps(job, workspace, lease)}
    metrics_file = predict.options["metrics_file"]
    with attempting(JobOutput.claim(predict.target), predict.options["lease"]) as attempt:
        try:
            with Workspace(predict.target, {"scratch": attempt.work, **cluster}) as workspace:
                steps = run_steps(as_pinned(job, unpinned)[0], workspace, attempt.lease)
                pin = None if unpinned else attempt.output.pin()  # now that the lease keeps it as it is
                record = _rescore(job, predict, attempt, workspace, steps, publish, pin)
        except Exception as error:
            with suppress(OSError, DistclassError):  # the first error is the one to report
                write_metrics(attempt, metrics_file, getattr(error, "exit_status", 1), attempt.seconds, None)
            raise
        status = GateTripped.exit_status if record.held_back == "gates" else 0
        with attempt.tidying():
            write_metrics(attempt, metrics_file, status, attempt.seconds, record.counts)
    result = _result(attempt.output, record, record.held_back is None, steps)
    if status:
        raise GateTripped(result | {"warnings": gathered_warnings()})
    return result


def _rescore(
    job: JobFile,
    predict: Step,
    attempt: Attempt,
    workspace: Workspace,
    steps: Json,
    publish: bool,
    pin: Pin | None,
) -> Record:
    """Make the run, publish it if asked to and the gates allow, and return its record."""
    output, options, data = attempt.output, predict.options, predict.inputs["data"]
    model = open_model(output.pinned_model(pin) if pin else attempt.keep_model(predict.inputs["model"]))
    note(f"Run {attempt.run_id}, with model {model.model_id}")
    if model.is_wrapped:
        warn(WRAPPED)
        job = replace(job, gates=job.gates | {"max_unfamiliar": None})
    PredictionTable.refuse_as_kept(options["keep"], model, options["memberships"])
    latest = output.latest()
    if latest:  # a kill may have come between the two
        attempt.link_latest(latest.run_id)
    previous = Previous.read(output, latest) if latest else None
    settings = parse_settings(options)
    more = ReadOptions(finds_keys=bool(model.per_group))
    caches = Caches(output.cache)
    opening = partial(
        open_rows, workspace, data, options, settings, model.schema, model.classes, more=more, caches=caches
    )
    source = opening()
    is_new_model, models = bool(latest and latest.model_id != model.model_id), dict[str, Json]()
    train, validate = job.all_steps.get("train"), job.all_steps.get("validate")
    if latest and is_new_model and validate and job.gates["worse_model"] and not pin:
        from distclass.nightly.models import compare_models  # with scikit-learn, which takes a second

        models = compare_models(workspace, validate, output.models / latest.model_id, model)
    with publishing(output.run(attempt.run_id), RUN_OUTPUT, work=attempt.work) as folder:
        snapshot, first = Snapshot(attempt, caches, model, options, previous), [source]

        def write() -> Rows:
            with (rows := first.pop() if first else opening()).watching():
                snapshot.write(rows, folder / PREDICTIONS)
            return rows

        source, ledger, tally = repairing(workspace, caches, write), snapshot.ledger, snapshot.tally
        failures = snapshot.failures()
        by_content = ledger.has_row_numbers or bool(previous and previous.record.has_row_numbers)
        is_retrained = is_new_model and train is not None and train.target == predict.inputs["model"]
        compared = compare(workspace, previous, folder, ledger.intact, attempt.work, by_content, is_retrained)
        previous, changes = compared.previous, compared.changes
        last = previous.record if previous else None
        work: Json = {"extracted": caches.extracted, "scored": snapshot.scored}
        work |= {"unfamiliar": None} if model.is_wrapped else {}
        of_targets = {
            name: Counts(
                **tallied | work,
                per_group=snapshot.groups.get(name),
                changes=changes.targets.get(name, changes),
            )
            for name, tallied in tally.by_target(model.class_names).items()
        }
        counts = replace(
            of_targets.get("") or Counts(**tally.totals() | work, changes=changes), changes=changes
        )
        tally.warn()
        _warn_of_lost_columns(last, of_targets, changes)
        if previous is None and not counts.rows:  # no gate has a last run to miss them from
            warn(f"{data!r} has no rows. Check that it is mounted, and the right path.")
        unfamiliar = new_unfamiliar(model, compared, tally.shifts, counts.rows)
        sizes = source.lake().sizes if source.lake else {}
        empty, deliveries = sorted(part for part, size in sizes.items() if not size), deliveries_in(sizes)
        judging = partial(
            judge,
            job,
            counts,
            compared,
            unfamiliar=unfamiliar["rows"],
            empty_parts=empty,
            is_rolling=is_rolling(output, compared, deliveries),
            is_pinned=is_new_model and pin is not None,
            is_last_run_lost=bool(latest and not previous),
        )
        judged = {name: judging(models=models.get(name), target=name) for name in changes.targets or [""]}
        gates = worst(judged.values())
        is_gated = any(gate.tripped for gate in gates.values())
        shares = {
            name: estimate_shares(workspace, own, folder / PREDICTIONS, compared.new_rows)
            for name, own in model.by_target().items()
        }
        last_drift = (
            previous.record.drift if previous and previous.predictions.model_id == model.model_id else None
        )
        versions = {name: version(name) for name in _LIBRARIES}
        record = Record(
            run_id=attempt.run_id,
            model_id=str(model.model_id),
            previous={"run_id": last.run_id, "model_id": last.model_id} if last else None,
            started=attempt.started,
            finished=now(),
            seconds=round(attempt.seconds, 3),
            host=socket.gethostname(),
            versions={"distclass": __version__, "python": platform.python_version(), **versions},
            job=job.resolved() | {"storage": harmless_option("storage", job.storage)},
            steps={name: "skipped" if result["skipped"] else "run" for name, result in steps.items()},
            held_back="gates" if is_gated else None if publish else "no_publish",
            pinned=pin.run_id if pin else None,
            counts=counts,
            gates=gates,
            new_unfamiliar=unfamiliar,
            models=models.get(""),
            empty_parts=empty,
            deliveries=deliveries,
            has_row_numbers=ledger.has_row_numbers,
            drift=snapshot.drift() or last_drift,
            new_shares=shares.get(""),
            failures=failures,
            warnings=gathered_warnings(),
            caches=list(caches.opened),
            files=compared.files,
            targets={
                name: {
                    "counts": of_targets[name].to_json(),
                    "gates": judged[name],
                    "models": models.get(name),
                    "new_shares": shares[name],
                }
                for name in model.schema.targets
            },
        )
        content = record.to_json()
        earlier = {name: last.of_target(name).get("predicted") if last else None for name in of_targets}
        pages = nightly_pages(content, earlier, [*model.schema.names, *changes.targets])
        for name, page in pages.items():
            (folder / name).write_bytes(page)
        attempt.lease.require()
        # The record comes last: on an object store it is what says that the run is whole.
        (folder / RECORD).write_bytes(as_json(content))
    if record.held_back is None:
        attempt.publish(record.run_id, record.model_id)
    with attempt.tidying():
        attempt.lease.require()
        snapshot.finish(record.held_back is None)
        caches.keep_only(named := attempt.prune(options["keep_runs"], latest))
        if not is_gated:  # the rows that seem gone may be back tomorrow
            remove_imported(output.cache, source.archive, named)
            if source.archive is not None:
                repairing(workspace, caches, partial(tidy, workspace, source.archive, caches))
    return record


def _warn_of_lost_columns(last: Record | None, now: dict[str, Counts], changes: Changes) -> None:
    for name in (name for name in changes.targets if name not in now):
        warn(
            f"The last run had the column {column_of(name, 'label')!r}, and this run's model does not give it."
        )
    for name, counts in now.items():
        if (
            last
            and last.of_target(name).get("decided")
            and counts.rows > counts.failed
            and not counts.decided
        ):
            with about(name):
                warn(
                    "The last run had the column `decision`, and this run's model has no rule that gives it."
                )


def accept(predict: Step, run_id: str, pinning: bool, unpinning: bool) -> Json:
    """Publish a run that was kept. Any will do, so this also rolls back. The pin changes only on request."""
    output = JobOutput.find(predict.target)
    if output is None:
        raise InputError(f"There is no run to accept in {predict.target!r}. Run the job first.")
    with attempting(output, predict.options["lease"]) as attempt:
        records = output.records()
        if run_id not in records:
            advice = suggestion(run_id, reversed(records)) if records else "Run the job first."
            raise InputError(f"There is no run {run_id!r} in {output.root!r}. {advice}")
        record, file = records[run_id], output.run(run_id) / RECORD
        record.verify(output.run(run_id))
        output.require_model(record.model_id)
        if pinning:  # first, so that after a kill the next run completes the rollback
            attempt.pin(run_id, record.model_id)
        pin = None if unpinning else output.pin()
        # The rest of the file stays as it was written, perhaps by another release.
        attempt.replace(file, as_json(read_json(file) | {"accepted": [*record.accepted, now()]}))
        attempt.publish(run_id, record.model_id)
        if unpinning and not attempt.unpin():
            _warn_of_no_pin()
        with attempt.tidying():
            write_metrics(attempt, predict.options["metrics_file"], 0, record.seconds, record.counts)
    if pin and pin.model_id != record.model_id:
        warn(
            f"{pin}, and the next run goes back to it. Accept this run with --pin or --unpin to change that."
        )
    elif not pin and not unpinning and records[max(records)].model_id != record.model_id:
        note("The next run uses the job's own model. To keep this run's, accept it with --pin.")
    return _result(output, record, True, {}) | {"pinned": pin.run_id if pin else None}


def unpin(predict: Step) -> Json:
    """Remove the pin. Nothing is scored, and the published run stays."""
    was_pinned = False
    if output := JobOutput.find(predict.target):
        with attempting(output, predict.options["lease"]) as attempt:
            was_pinned = attempt.unpin()
    if not was_pinned:
        _warn_of_no_pin()
    return {"pinned": None, "unpinned": was_pinned, "steps": {}}


def _warn_of_no_pin() -> None:
    warn_unused(["--unpin"], "on a job that is not pinned")


def _result(output: JobOutput, record: Record, published: bool, steps: Json) -> Json:
    folder, recorded = output.run(record.run_id), record.to_json()
    result = {
        "run_id": record.run_id,
        "model_id": record.model_id,
        "published": published,
        "pinned": record.pinned,
        "predictions": str(folder / PREDICTIONS),
        "changes": str(folder / CHANGES),
        "report": str(folder / REPORT),
        "previous": record.previous,
        "unfamiliar": None,
        **recorded["counts"],
        "drifted": record.drift and record.drift.drifted,
        "new_shares": record.new_shares,
        **{key: recorded[key] for key in ("gates", "new_unfamiliar", "models", "empty_parts")},
        "seconds": record.seconds,
    }
    targets = {
        name: own["counts"] | {key: own[key] for key in ("gates", "models", "new_shares")}
        for name, own in recorded.get("targets", {}).items()
    }
    return by_target(result, targets) | {"steps": steps}
