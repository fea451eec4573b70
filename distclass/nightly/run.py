"""`run`: a job from a file. It is the entry point for schedulers."""

from collections.abc import Mapping
from typing import Any, Unpack

from distclass.compute.clusters import refuse_unguarded_script
from distclass.errors import InputError
from distclass.messages import note
from distclass.nightly.job_file import JobFile, read_job_file
from distclass.nightly.runs import accept, as_pinned, run_job, unpin
from distclass.nightly.steps import check_steps, plan_job
from distclass.options.declared import Cluster, RunOptions
from distclass.options.keywords import verb
from distclass.options.parsing import PathLike, flag, pick, warn_unused


@verb
def run(job_file: PathLike, **options: Unpack[RunOptions]) -> dict[str, Any]:
    """Run the job in a file, doing only what has changed since its last run.

    Parameters
    ----------
    job_file : path
        A TOML file with some of the tables [ingest], [train], [evaluate], [validate] and [predict].
    **options
        The options of `distclass run`. Each one for the cluster takes the place of the same key in [cluster].

    Returns
    -------
    dict
        What `--json` prints: `run_id`, `published`, `pinned`, the counts of work and of changes, `gates`
        and `steps`.

    Raises
    ------
    DistclassError
        With `exit_status` 3 if a gate trips, and then its `result` is what would have been returned; with 75 if
        another run holds the job.

    Examples
    --------
    >>> import distclass
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> _ = distclass.ingest(X, "store", y=y), distclass.train("store", "model", members="nb")
    >>> with open("job.toml", "w") as file:
    ...     print("[predict]", "model = 'model'", "data = 'store'", "output = 'scores'", sep="\\n", file=file)
    >>> distclass.run("job.toml")["scored"], distclass.run("job.toml")["scored"]
    (178, 0)
    """
    refuse_unguarded_script()
    job = read_job_file(job_file)
    is_trial = options["no_publish"] or options["dry_run"]
    _refuse_idle_options(job, options, is_trial)
    with job.storage_configured():
        if job.predict is not None and options["accept"] is not None:
            return accept(job.predict, options["accept"].strip(), options["pin"], options["unpin"])
        if job.predict is not None and options["unpin"] and not is_trial:
            return unpin(job.predict)
        cluster = job.cluster_options(pick(Cluster, options))
        effective, pin = as_pinned(job, options["unpin"])
        if pin:
            note(f"{pin}. `distclass run JOB --unpin` brings back the job's own.")
        elif options["unpin"]:
            note("This is a trial of the job's own model, and leaves any pin in place.")
        check_steps(effective, cluster)
        if options["dry_run"]:
            return plan_job(effective, cluster) | {"pinned": pin.run_id if pin else None}
        return run_job(job, cluster, publish=not options["no_publish"], unpinned=options["unpin"])


def _refuse_idle_options(job: JobFile, options: Mapping[str, Any], is_trial: bool) -> None:
    given = [flag(name) for name in ("accept", "pin", "unpin", "no_publish") if options[name]]
    if job.predict is None and given:
        raise InputError(f"{given[0]} is for a job with a [predict] table, and {job.location!r} has none.")
    if options["pin"] and options["unpin"]:
        raise InputError("--pin and --unpin undo each other. Give only one of them.")
    if options["pin"] and options["accept"] is None:
        raise InputError(
            "--pin needs --accept RUN_ID, to name the run whose model is kept. "
            "`distclass inspect` lists the runs in the job's output."
        )
    if options["accept"] is not None and is_trial:
        other = "--no-publish" if options["no_publish"] else "--dry-run"
        raise InputError(f"--accept publishes a run, and {other} does not. Give only one of them.")
    if options["no_publish"] and options["dry_run"]:
        warn_unused(["--no-publish"], "in a dry run")
    idle = [flag(name) for name, value in pick(Cluster, options).items() if value and name != "client"]
    if idle and (options["accept"] or (options["unpin"] and not is_trial)):
        note(f"This work needs no cluster, so {', '.join(idle)} had no effect.")
