"""The names that users depend on, as lists of facts. A later release may add facts, and must keep these.

To record a release: PYTHONPATH=ITS_SOURCE python surface.py FILE.json
"""

import inspect
import json
import subprocess
import sys
import tempfile
import typing
from contextlib import suppress
from pathlib import Path
from unittest import mock

import click

import distclass
import distclass.cli
from distclass import estimators


def commands():
    with mock.patch.object(click.Command, "main", autospec=True) as main, suppress(SystemExit):
        distclass.cli.main()  # the entry point is public, and the module of its click group is not
    group = main.call_args.args[0]
    context = click.Context(group, **group.context_settings)
    found = {name: group.get_command(context, name) for name in group.list_commands(context)}
    return {name: list(_of_command(each, context)) for name, each in {"distclass": group, **found}.items()}


def _of_command(command, context):
    parameters = command.get_params(context)
    arguments = [each for each in parameters if isinstance(each, click.Argument)]
    yield f"requires {sum(each.required for each in parameters)}"
    for place, argument in enumerate(arguments, 1):
        yield f"argument {place} is {argument.human_readable_name.strip('[]')}"
    for option in (each for each in parameters if isinstance(each, click.Option)):
        kind = "a switch" if option.is_flag else "repeatable" if option.multiple else "single"
        yield from (f"{flag} is {kind}" for flag in option.opts)


def functions(model):
    found = {
        name: getattr(distclass, name) for name in distclass.__all__ if name.islower() and name[0] != "_"
    }
    loaded = distclass.load_model(model)
    found |= {f"model.{name}": getattr(loaded, name) for name in ("predict", "predict_proba")}
    return {name: list(_of_function(function)) for name, function in found.items()}


def classifiers():
    found = {}
    for name in estimators.__all__:
        kind = getattr(estimators, name)
        found[name] = list(_of_function(kind))
        for method in ("fit", "predict", "predict_proba", "decision_function", "kneighbors", "save"):
            if hasattr(kind, method):
                found[f"{name}.{method}"] = list(_of_function(inspect.unwrap(getattr(kind, method))))
    return found


def _of_function(function):
    parameters = inspect.signature(function).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    yield f"requires {sum(each.default is each.empty for each in named)}"
    for place, each in enumerate(named, 1):
        if each.kind != each.POSITIONAL_ONLY:
            yield f"takes {each.name}"
        if each.kind != each.KEYWORD_ONLY:
            yield f"argument {place} is {each.name}"
        if each.default is not each.empty:
            yield f"{each.name} defaults to {each.default!r}"
    for each in parameters:
        if typing.get_origin(each.annotation) is typing.Unpack:
            yield from (f"takes {name}" for name in typing.get_args(each.annotation)[0].__annotations__)


def behaviour(folder):
    """What `program.py` finds, and the keys that it gets accepted."""
    program = Path(__file__).with_name("program.py")
    done = subprocess.run([sys.executable, program], cwd=folder, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr
    seen = json.loads(Path(folder, "seen.json").read_text())
    return {
        "results": {name: sorted(set(_paths(result))) for name, result in seen["results"].items()},
        "columns": seen["columns"],
        "keys": {"job file": seen["job keys"], "--set": seen["settings"]},
    }


def _paths(value, prefix=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield prefix + key
            yield from _paths(inner, f"{prefix}{key}/")
    elif isinstance(value, list):
        for inner in value:
            yield from _paths(inner, f"{prefix}*/")


def _declared_keys():
    """From the private modules of 0.1.0, so that a key which the program forgot is missed by the test."""
    from distclass.pipeline.image_settings import IMAGE_SECTIONS
    from distclass.pipeline.rescore.job_file import _TABLES

    from distclass.model.recipe import SECTIONS

    return {
        name: [f"{head}.{key}".lstrip(".") for head, kind in kinds.items() for key in kind.model_fields]
        for name, kinds in {"job file": _TABLES, "--set": SECTIONS | IMAGE_SECTIONS}.items()
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        recorded = behaviour(folder) | {
            "keys": _declared_keys(),
            "functions": functions(Path(folder, "model")),
        }
    recorded |= {"commands": commands(), "classifiers": classifiers()}
    Path(sys.argv[1]).write_text(json.dumps(recorded, indent=0) + "\n")
