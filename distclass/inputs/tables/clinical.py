"""The columns of --with: features from a label sheet or a table of paths, as one more view."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from distclass.errors import InputError, quoted
from distclass.inputs.tables.columns import ReadOptions, folded
from distclass.inputs.tables.encoding import Encoding
from distclass.inputs.tables.features import choose_features
from distclass.inputs.tables.roles import Roles
from distclass.inputs.tables.table import Table
from distclass.store.schema import Feature, Schema


def asked_with(options: ReadOptions) -> list[str]:
    """Name the columns: those of --with, or the model's, which --with may only repeat."""
    if (model := options["model_schema"]) is None:
        return list(options["with_"])
    names = [feature.name for feature in model.with_features]
    if other := [name for name in options["with_"] if folded(name) not in map(folded, names)]:
        raise InputError(f"--with {quoted(other)}: the model was not trained with that column. Leave it out.")
    return names


def refuse_with(options: ReadOptions, data: str) -> None:
    """For data that has no table beside it."""
    if names := asked_with(options):
        who = "--with names" if options["model_schema"] is None else "The model was trained --with"
        raise InputError(
            f"{who} {quoted(names)}, which {data!r} lacks. Give a sheet that has it with --label-file."
        )


def refuse_roles(roles: Mapping[Any, str | None], wanted: Sequence[str], data: str) -> None:
    for role, name in roles.items():
        if name and folded(name) in map(folded, wanted):
            raise InputError(
                f"--with {name!r} is the {role.partition('_')[0]} of {data}, and cannot be a feature too."
            )


def choose_with(table: Table, roles: Roles, wanted: Sequence[str], options: ReadOptions) -> Encoding:
    """Take some columns as any table's features are taken, with the model's categories if there is one."""
    if not wanted:
        return Encoding()
    names, model = table.columns, options["model_schema"]
    found = list(dict.fromkeys(names.require(name, "--with") for name in wanted))
    refuse_roles(roles.columns, found, table.name)
    own = options | {
        "drop": (),
        "categorical": [name for name in options["categorical"] if names.find(name) in found],
        "model_schema": model and Schema(tuple(each for each in model.with_features if each.name in wanted)),
    }
    return choose_features(replace(table, names=found), (), own)


def beside(own: Sequence[Feature], clinical: Sequence[Feature], options: ReadOptions) -> tuple[Feature, ...]:
    """Put the columns after the data's own features."""
    names = {folded(feature.name) for feature in clinical}
    if twice := [feature.name for feature in own if folded(feature.name) in names]:
        raise InputError(f"--with {quoted(twice)}: the data has a feature of that name. Rename the column.")
    if idle := [name for name in options["categorical"] if clinical and folded(name) not in names]:
        raise InputError(f"--categorical {quoted(idle)} is not among the columns of --with.")
    return (*own, *clinical)
