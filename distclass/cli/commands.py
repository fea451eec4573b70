"""The commands. Their flags derive from the declared options, and go to the function of the same name."""

import atexit
import gc
import sys
import tomllib
from typing import Any

import click

import distclass
from distclass.cli import summaries
from distclass.cli.execute import Summary, execute, report_failure
from distclass.errors import quoted
from distclass.options import declared
from distclass.options.parsing import Option, flag, options_of

_CONTEXT = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
_DEBUG: dict[str, Any] = {"is_flag": True, "help": "Show the traceback of an error."}


@click.group(context_settings=_CONTEXT)
@click.version_option(distclass.__version__, prog_name="distclass")
@click.option("--debug", **_DEBUG)
def cli(debug: bool) -> None:
    """Classify feature tables and image archives in bulk, on Dask.

    DATA is a feature store, or anything that `ingest` reads. Any path may be an fsspec URL.
    """


def _command(
    verb: str, arguments: list[str | click.Argument], group: type, summary: Summary, text: str
) -> None:
    parameters = [
        *(click.Argument([each]) if isinstance(each, str) else each for each in arguments),
        *(_flag(name, option) for name, option in options_of(group).items() if not option.python_only),
        click.Option(["--json", "as_json"], is_flag=True, help="Print the result as one JSON object."),
        click.Option(["--debug"], **_DEBUG),
    ]
    cli.add_command(
        click.Command(verb, _CONTEXT, lambda **given: execute(verb, summary, given), parameters, help=text)
    )


def _flag(name: str, option: Option) -> click.Option:
    """Values are checked later, as keywords and job keys are."""
    how: dict[str, Any] = (
        {"metavar": option.metavar, "multiple": True} if option.metavar else {"is_flag": True}
    )
    if option.metavar and not option.repeats:
        how["callback"] = (
            _settings if name == "settings" else _joined if option.metavar.startswith("A,B") else _once
        )
    how |= {"type": int} if option.metavar == "N" else {}
    default = f" Default: {option.default}." if option.metavar and option.default not in (None, ()) else ""
    return click.Option([flag(name), name], help=option.help + default, **how)


def _once(_context: click.Context, _option: click.Parameter, values: tuple[Any, ...]) -> Any:
    if len(set(values)) > 1:
        raise click.BadParameter(f"it takes one value, and is given {quoted(dict.fromkeys(values))}.")
    return values[0] if values else None


def _joined(_context: click.Context, _option: click.Parameter, lists: tuple[str, ...]) -> str | None:
    return ",".join(dict.fromkeys(lists)) if lists else None


def _settings(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    found: dict[str, str] = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise click.BadParameter(f"{pair!r} should be KEY=VALUE, as in svm.C=[1,10].")
        if found.setdefault(key, text) != text:
            raise click.BadParameter(
                f"{key!r} is given twice. For a grid, give a list: {key}=[{found[key]},{text}]."
            )
    return {key: _value(text) for key, text in found.items()}


def _value(text: str) -> Any:
    """TOML, except that a bare word is a string, in a list too."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        if text.startswith("[") and text.endswith("]") and "[" not in text[1:]:
            return [_value(part.strip()) for part in text[1:-1].split(",") if part.strip()]
        return text


_command(
    "demo",
    [click.Argument(["folder"], metavar="[DIR]", default="demo-output")],
    declared.DemoOptions,
    summaries.demo,
    "Run every step on bundled handwritten digits, in DIR.",
)
_command(
    "ingest",
    ["data", "store"],
    declared.IngestOptions,
    summaries.store,
    "Read DATA into the feature store STORE.",
)
_command(
    "train",
    ["data", "model"],
    declared.TrainOptions,
    summaries.model,
    "Tune, fit and fuse the members on DATA, into MODEL.",
)
_command(
    "predict",
    ["model", "data", "out"],
    declared.PredictOptions,
    summaries.predictions,
    "Score DATA with MODEL, into Parquet parts in OUT.",
)
_command(
    "evaluate",
    ["data", "report"],
    declared.EvaluateOptions,
    summaries.evaluation,
    "Estimate how well a model of DATA does on new cases, into REPORT.",
)
_command(
    "validate",
    ["model", "data", "report"],
    declared.ValidateOptions,
    summaries.evaluation,
    "Measure the stored MODEL on the labelled DATA, into REPORT.",
)
_command(
    "explain",
    ["model", "data", "out"],
    declared.ExplainOptions,
    summaries.explanations,
    "Show what MODEL's answers for some cases of DATA rest on, in OUT.",
)
_command(
    "wrap",
    [click.Argument(["file"], metavar="FILE.onnx"), "model"],
    declared.WrapOptions,
    summaries.model,
    "Make MODEL of your own classifier.",
)
_command(
    "inspect",
    ["path"],
    declared.InspectOptions,
    summaries.inspected,
    "Describe a feature store, a model, predictions or a job's output.",
)
_command(
    "run",
    [click.Argument(["job_file"], metavar="JOB.toml")],
    declared.RunOptions,
    summaries.run,
    """Run the job in JOB.toml, doing only what has changed.

    Exit status: 0 done; 1 failed; 2 bad input; 3 a gate tripped, and nothing was published; 75 another run
    holds the job.
    """,
)
_command(
    "diff",
    ["old", "new"],
    declared.DiffOptions,
    summaries.diff,
    """Tell what changed between two sets of predictions.

    OLD and NEW are each a folder of predictions, a run's folder, or a job's output (its latest run). Two
    evaluations of the same cases also give the differences of their metrics, with intervals.
    """,
)


def main() -> None:
    atexit.register(gc.freeze)  # or Python's exit searches all the imported libraries for garbage
    as_json = "--json" in sys.argv[1:]  # bad usage ends the parsing before it is known
    try:
        status = cli.main(prog_name="distclass", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = error.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "distclass"
        status = error.exit_code
        report_failure(f"{error.format_message()} See `{command} --help`.", status, as_json)
    except click.Abort:
        status = 130
        report_failure("Interrupted.", status, as_json)
    sys.exit(status)
