"""Writes docs/reference.md from the declarations of the commands, the options and the keys of `--set`.

Run it with `make docs`. A key's help is the docstring below its field.
"""

import ast
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
from pydantic import BaseModel

from distclass.cli.commands import cli
from distclass.images.extractors import extractor_names, get_extractor
from distclass.images.settings import IMAGE_SECTIONS
from distclass.model.recipe import SECTIONS
from distclass.options.declared import Gates, PredictOptions, Rescoring
from distclass.options.parsing import options_of

PAGE = Path(__file__).with_name("reference.md")
TEMPLATE = """\
# Reference

`make docs` generates this page from the code. DATA is a [table](inputs.md), some [images](images.md)
or a feature store. Any path may be a URL that fsspec reads.

{commands}

## Options

An option that does not suit DATA is refused, and one that has no effect gets a warning.

{options}

## Settings

Give these as `--set KEY=VALUE`. For a member, a list is a grid to search, as in `--set 'svm.C=[1,10]'`.
A key that shows no default is off, or follows from the data.

{settings}

## Job keys

Besides the options of its command, `[predict]` in a [job file](scheduled-jobs.md) takes:

{rescoring}

`[gates]` takes:

{gates}
"""


def entry(name: str, text: str, default: Any = None) -> str:
    """Make a line of a list. Outside code, Markdown would take `<` and `*` for its own."""
    if default is not None:
        values = default if isinstance(default, list | tuple) else [default]
        text += f" Default: {', '.join(str(each).lower() for each in values)}."
    return f"- `{name}`: " + re.sub(r"([<*])", r"\\\1", text)


def commands() -> Iterator[str]:
    for name, command in cli.commands.items():
        _, *arguments = command.collect_usage_pieces(click.Context(command))
        yield entry(" ".join([name, *arguments]), command.get_short_help_str(limit=200))


def options() -> Iterator[str]:
    """List each option once, under the commands that take it."""
    takers, sections = defaultdict(list), defaultdict(list)
    for name, command in cli.commands.items():
        for each in command.params:
            if isinstance(each, click.Option):
                takers[entry(f"{each.opts[0]} {each.metavar or ''}".strip(), each.help)].append(name)
    for line, names in takers.items():
        sections[tuple(names)].append(line)
    for names in sorted(sections, key=len, reverse=True):
        others = [name for name in cli.commands if name not in names]
        title = f"all but {', '.join(others)}" if len(others) < 4 else ", ".join(names)
        yield "\n".join([f"### For {title if others else 'all commands'}", "", *sections[names]])


def field_help(kind: type[BaseModel], field: str) -> str:
    """Find the docstring below a field, in the class that declares it."""
    for base in kind.__mro__[: kind.__mro__.index(BaseModel)]:
        for declaration, after in pairwise(ast.parse(inspect.getsource(base)).body[0].body):
            match declaration, after:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))) if name == field:
                    return " ".join(text.split())
    raise SystemExit(f"{kind.__name__}.{field} needs a docstring on the line below it.")


def choices(hint: Any) -> list[str]:
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return [choice for inner in get_args(hint) for choice in choices(inner)]


def settings() -> Iterator[str]:
    for prefix, section in (SECTIONS | IMAGE_SECTIONS).items():
        # An extractor's section holds only the names of its keys.
        extractor = get_extractor(prefix) if prefix in extractor_names() else None
        kind = extractor.settings_type if extractor else section
        for name in section.model_fields:
            key = f"{prefix}.{name}".lstrip(".")
            if extractor and name == "version":
                yield entry(key, "The extractor's version, for an older model.", extractor.version)
                continue
            field = kind.model_fields[name]
            key = "=".join(filter(None, [key, "|".join(choices(field.annotation))]))
            yield entry(key, field_help(kind, name), field.default)


def job_keys(group: type, without: Any = ()) -> Iterator[str]:
    for name, option in options_of(group).items():
        if name not in without:
            yield entry(name, option.help, option.default)


def page() -> str:
    return TEMPLATE.format(
        commands="\n".join(commands()),
        options="\n\n".join(options()),
        settings="\n".join(settings()),
        rescoring="\n".join(job_keys(Rescoring, without=options_of(PredictOptions))),
        gates="\n".join(job_keys(Gates)),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
