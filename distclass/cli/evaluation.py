"""The `evaluate` command, and its result as text for people."""

from collections.abc import Iterator
from typing import Any

import click

from distclass.cli import options
from distclass.cli.execute import execute
from distclass.cli.summaries import Result, table


@click.command()
@click.argument("data")
@click.argument("report")
@click.option(
    "--outer-folds",
    metavar="N",
    type=int,
    help="Folds that are held out in turn. Default: 10. As many as there are groups leaves one group out.",
)
@click.option("--test", metavar="DATA", help="Train on all of DATA and test on this, instead of outer folds.")
@click.option(
    "--repeats", metavar="N", type=int, default=1, help="Average N runs with other folds. Default: 1."
)
@options.per_group
@click.option("--memberships", is_flag=True, help="Add each member's memberships to the predictions.")
@options.together(
    options.reading, options.training, options.cluster, options.overwrite, options.dry_run, options.talk
)
def evaluate(**given: Any) -> None:
    """Estimate how well a model of DATA does on new cases, into REPORT."""
    execute("evaluate", summary, given)


def summary(result: Result) -> Iterator[str]:
    from distclass.report import wording  # here, so that --help does not wait for Jinja

    yield f"Evaluated {result['rows']:,} rows by {wording.design(result)}, {wording.grouping(result)}"
    yield ""
    metrics = [name for name in wording.METRICS if name in result["fused"]]
    entries = {**result["members"], "fused": result["fused"], "majority": result["baseline"]}
    rows = [(name, *(wording.value(key, entry[key]) for key in metrics)) for name, entry in entries.items()]
    yield from table([("", *(wording.METRICS[name].title for name in metrics)), *rows])
    yield ""
    yield from wording.verdict(result)
    yield from wording.cautions(result)
    if groups := result.get("per_group"):
        metric = wording.headline_metric(result)
        yield (
            f"Per group ({groups['rule']}, {groups['groups']:,} groups): {wording.METRICS[metric].title.lower()} "
            f"{wording.estimate(groups['fused'], metric)}."
        )
    yield f"Report: {result['report']}/report.html"
