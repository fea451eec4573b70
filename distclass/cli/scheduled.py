"""The commands for scheduled jobs, `run` and `diff`, and their results as text."""

from collections.abc import Iterator
from typing import Any

import click

from distclass.cli import options, summaries
from distclass.cli.execute import execute
from distclass.cli.summaries import Result

_MOST_LINES = 12
_CAUSES = {
    "data": "because the data did",
    "model": "because the model did",
    "both": "where data and model both did",
    "retry": "because the row failed in one run only",
    "unknown": "for a cause that the predictions do not show",
}


@click.command()
@click.argument("job_file", metavar="JOB.toml")
@click.option(
    "--accept", metavar="RUN_ID", help="Publish a run that was held back, or go back to an old one."
)
@click.option("--no-publish", is_flag=True, help="Make and keep the run, but leave latest.json alone.")
@options.together(options.cluster, options.dry_run, options.talk)
def run(**given: Any) -> None:
    """Run the job in JOB.toml, doing only what has changed.

    Exit status: 0 done; 1 failed; 2 bad input; 3 a gate tripped, and nothing was published; 75 another run
    holds the job.
    """
    execute("run", run_summary, given)


@click.command()
@click.argument("old")
@click.argument("new")
@click.option("--out", metavar="FILE", help="Write every change to this Parquet file.")
@options.together(options.overwrite, options.talk)
def diff(**given: Any) -> None:
    """Tell what changed between two sets of predictions.

    OLD and NEW are each a folder of predictions, a run's folder, or a job's output (its latest run).
    """
    execute("diff", diff_summary, given)


def run_summary(result: Result) -> Iterator[str]:
    for name, step in result["steps"].items():
        yield f"[{name}] {'is up to date' if step['skipped'] else 'done'}: {_step_outcome(name, step)}"
    if "run_id" not in result:
        return
    yield f"Run {result['run_id']}: {'published' if result['published'] else 'kept, but not published'}"
    yield from summaries.predictions(result)
    yield f"Work: {result['extracted']:,} images decoded, {result['scored']:,} rows scored"
    if result["previous"]:
        yield from _changes(result)
    if result["drifted"]:
        yield f"Features that have drifted from the training rows: {result['drifted']:,}"
    yield f"Report: {result['report']}"


def diff_summary(result: Result) -> Iterator[str]:
    for name in ("old", "new"):
        side = result[name]
        model = f", by model {side['model_id']}" if side["model_id"] else ""
        yield f"{name.title()}: {side['predictions']}, {side['rows']:,} rows{model}"
    yield from _changes(result)
    if result["changed"]:
        moves = [(_label(t["from"]), _label(t["to"]), f"{t['rows']:,}") for t in result["transitions"]]
        yield from ("", *summaries.table([("from", "to", "rows"), *moves[:_MOST_LINES]], text_columns=2), "")
        examples = [
            (str(row["id"]), _label(row["old_label"]), _label(row["new_label"]), row["cause"])
            for row in result["examples"]
        ]
        yield from summaries.table([("id", "from", "to", "cause"), *examples], text_columns=4)
    if result["changes"]:
        yield f"Every change is in {result['changes']}"
    elif result["changed"] > len(result["examples"]):
        yield f"and {result['changed'] - len(result['examples']):,} more; --out FILE writes them all"


def output_summary(result: Result) -> Iterator[str]:
    """For `inspect` of a job's output."""
    runs = result["runs"]
    yield f"Job output {result['path']}: {len(runs):,} runs, {len(result['models']):,} models"
    yield f"Published: {result['predictions'] or 'nothing yet'}"
    words, counts = (
        ("run_id", "model_id", "status"),
        ("rows", "failed", "scored", "added", "removed", "changed"),
    )
    lines = [(*(run[key] for key in words), *(f"{run[key]:,}" for key in counts)) for run in reversed(runs)]
    if lines:
        yield from ("", *summaries.table([("run", "model", "status", *counts), *lines], text_columns=3))


def _step_outcome(name: str, step: Result) -> str:
    if name == "evaluate":
        return f"accuracy {step['fused']['accuracy']:.1%}, in {step['report']}"
    if name == "train":
        return f"model {step['model_id']} in {step['model']}"
    return f"{step['rows']:,} rows in {step['store']}"


def _changes(result: Result) -> Iterator[str]:
    yield "Changes: " + ", ".join(
        f"{result[key]:,} {key}" for key in ("added", "removed", "changed", "unchanged")
    )
    for cause, rows in result["causes"].items():
        if rows:
            yield f"  {rows:,} changed {_CAUSES[cause]}"


def _label(label: Any) -> str:
    return "(failed)" if label is None else str(label)
