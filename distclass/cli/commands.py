"""The commands. Each hands its options to the function of the same name."""

import sys
from collections.abc import Iterator
from typing import Any

import click

import distclass
from distclass.cli import evaluation, options, scheduled, summaries
from distclass.cli.execute import execute


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(distclass.__version__, prog_name="distclass")
@click.option("--debug", is_flag=True, help="Show the traceback of an error.")
def cli(debug: bool) -> None:
    """Classify feature tables and image archives in bulk, on Dask.

    DATA is a feature store, or anything that `ingest` reads. Any path may be an fsspec URL.
    """


@cli.command()
@click.argument("folder", metavar="[DIR]", default="demo-output")
@options.together(options.cluster, options.talk)
def demo(**given: Any) -> None:
    """Run every step on bundled handwritten digits, in DIR."""
    execute("demo", summaries.demo, given)


@cli.command()
@click.argument("data")
@click.argument("store")
@click.option(
    "--preview", metavar="FILE.png", help="Draw some of the images, with the part that was measured."
)
@options.together(options.reading, options.cluster, options.overwrite, options.dry_run, options.talk)
def ingest(**given: Any) -> None:
    """Read DATA into the feature store STORE."""
    execute("ingest", summaries.store, given)


@cli.command()
@click.argument("data")
@click.argument("model")
@options.together(
    options.reading, options.training, options.cluster, options.overwrite, options.dry_run, options.talk
)
def train(**given: Any) -> None:
    """Tune, fit and fuse the members on DATA, into MODEL."""
    execute("train", summaries.model, given)


@cli.command()
@click.argument("model")
@click.argument("data")
@click.argument("out")
@click.option("--memberships", is_flag=True, help="Add each member's memberships as columns.")
@options.per_group
@options.together(options.reading, options.cluster, options.overwrite, options.dry_run, options.talk)
def predict(**given: Any) -> None:
    """Score DATA with MODEL, into Parquet parts in OUT."""
    execute("predict", summaries.predictions, given)


@cli.command()
@click.argument("path")
@click.option("--verify", is_flag=True, help="Read every byte, and check it.")
@click.option(
    "--explain", metavar="A,B", default="", help="Show what these members learnt: c45's tree, bn's edges."
)
@options.talk
def inspect(**given: Any) -> None:
    """Describe a feature store, a model, predictions or a job's output."""
    execute("inspect", _inspected, given)


def _inspected(result: summaries.Result) -> Iterator[str]:
    kinds = {
        "feature store": summaries.store,
        "model": summaries.model,
        "predictions": summaries.predictions,
        "job output": scheduled.output_summary,
    }
    yield from kinds[result["kind"]](result)
    for name, lines in result.get("explained", {}).items():
        yield from ("", f"{name}:", *lines)
    if result["verified"]:
        yield "Verified: every byte was read, and all checksums match."


for command in (evaluation.evaluate, scheduled.run, scheduled.diff):
    cli.add_command(command)


def main() -> None:
    try:
        status = cli.main(prog_name="distclass", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = error.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "distclass"
        click.echo(f"Error: {error.format_message()} See `{command} --help`.", err=True)
        status = error.exit_code
    except click.Abort:
        status = 130
    sys.exit(status)
