"""The options that commands share."""

import tomllib
from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _settings(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} should be KEY=VALUE, as in svm.C=[1,10].")
    return {key.strip(): _value(text.strip()) for key, _, text in (pair.partition("=") for pair in pairs)}


def _value(text: str) -> Any:
    """TOML, except that a bare word is a string, in a list too."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        if text.startswith("[") and text.endswith("]") and "[" not in text[1:]:
            return [_value(part.strip()) for part in text[1:-1].split(",") if part.strip()]
        return text


reading = together(
    click.option("--label", metavar="COL", help="The column of classes. Default: one named label."),
    click.option("--id", metavar="COL", help="The column that names each row. Default: one named id."),
    click.option(
        "--group", metavar="COL", help="The column of patients or other groups, which folds never part."
    ),
    click.option(
        "--drop", metavar="GLOB", multiple=True, help="Columns that are no features. May be repeated."
    ),
    click.option("--label-file", metavar="SHEET", help="A table of labels and groups, joined on --id."),
    click.option(
        "--label-pattern", metavar="REGEX", help="Take the class from the label's text: the first group."
    ),
    click.option("--format", metavar="NAME", help="The file's format, where it cannot be detected."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    click.option("--columns", metavar="A,B", help="The column names of a table that has no header."),
    click.option(
        "--categorical", metavar="A,B", help="Columns whose values are categories, though they look numeric."
    ),
    click.option(
        "--extractor", metavar="NAME", help="For images: pixels, texture (default), mammogram or fundus."
    ),
    click.option(
        "--set",
        "settings",
        metavar="KEY=VALUE",
        multiple=True,
        callback=_settings,
        help="A setting, such as scale=minmax. For a member's key a list is a grid: svm.C=[1,10].",
    ),
)

training = together(
    click.option("--members", metavar="A,B", help="Some of knn, svm, nb, bn, c45. Default: all."),
    click.option("--fusion", metavar="RULE", default="learned", help="learned (default) or bayes."),
    click.option("--classes", metavar="A,B,C", help="The order of ordinal classes. Default: sorted."),
    click.option("--positive", metavar="CLASS", help="The class that sensitivity is about."),
    click.option(
        "--folds", metavar="N", type=int, default=5, help="Folds for choosing settings. Default: 5."
    ),
    click.option("--seed", metavar="N", type=int, default=0, help="Seeds the folds and samples. Default: 0."),
)

cluster = together(
    click.option(
        "--scheduler", metavar="ADDR", help="Use this Dask scheduler. Default: a private local cluster."
    ),
    click.option("--scheduler-file", metavar="FILE", help="Use the Dask scheduler that this file names."),
    click.option("--workers", metavar="N", type=int, help="Start a local cluster of N processes."),
    click.option("--threads", metavar="N", type=int, help="Threads for each local worker."),
    click.option("--memory-limit", metavar="SIZE", help="Memory for each local worker, such as 2GB."),
    click.option("--min-workers", metavar="N", type=int, help="Wait for this many workers before starting."),
    click.option(
        "--timeout", metavar="TIME", help="How long to bear a cluster with no workers. Default: 5m."
    ),
    click.option("--scratch", metavar="URL", help="A place for temporary stores that all workers see."),
)

per_group = click.option(
    "--per-group", metavar="mean|max", help="Add one verdict for each patient or other group."
)

overwrite = click.option("--overwrite", is_flag=True, help="Replace an earlier output of this command.")
dry_run = click.option(
    "--dry-run", is_flag=True, help="Only print the plan: tasks, memory a task, a rough time."
)

talk = together(
    click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object."),
    click.option("--quiet", is_flag=True, help="Print only warnings, errors and --json."),
    click.option("--debug", is_flag=True, help="Show the traceback of an error."),
)
