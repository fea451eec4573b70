"""The columns of --with: features from a label sheet or a table of paths, as one more view."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.errors import InputError, quoted
from distclass.inputs.tables.columns import Columns, Names, ReadOptions, folded
from distclass.inputs.tables.features import select_features
from distclass.inputs.tables.roles import Roles
from distclass.store.schema import COLUMNS_VIEW, Feature, Schema

WITH = "with:"  # before the name of such a column, where it lies among others


@dataclass(frozen=True)
class Clinical:
    features: tuple[Feature, ...] = ()
    values: dict[str, pa.Array] = field(default_factory=dict)  # numbers, or the codes of categories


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
            raise InputError(f"--with {name!r} is the {role} of {data}, and cannot be a feature too.")


def read_clinical(source: Columns, roles: Roles, wanted: Sequence[str], options: ReadOptions) -> Clinical:
    """Read some columns as any table's features are read, with the model's categories if there is one."""
    if not wanted:
        return Clinical()
    names, model = Names(source.name, source.names), options["model_schema"]
    found = list(dict.fromkeys(names.require(name, "--with") for name in wanted))
    refuse_roles(roles.columns, found, source.name)
    own = options | {
        "drop": (),
        "categorical": [name for name in options["categorical"] if names.find(name) in found],
        "model_schema": model and Schema(tuple(each for each in model.with_features if each.name in wanted)),
    }
    selection, sample = select_features(replace(source, names=found), Roles({}), own)
    blocks = [block for batch in sample.batches(selection.request(())) for block in selection.encode(batch)]
    X = np.concatenate([np.empty((0, len(selection.encoders))), *blocks])
    features = tuple(replace(each, view=COLUMNS_VIEW) for each in selection.finish(source.name))
    return Clinical(
        features, {WITH + each.name: pa.array(X[:, at], from_pandas=True) for at, each in enumerate(features)}
    )


def beside(own: Sequence[Feature], clinical: Sequence[Feature], options: ReadOptions) -> tuple[Feature, ...]:
    """Put the columns after the data's own features."""
    names = {folded(feature.name) for feature in clinical}
    if twice := [feature.name for feature in own if folded(feature.name) in names]:
        raise InputError(f"--with {quoted(twice)}: the data has a feature of that name. Rename the column.")
    if idle := [name for name in options["categorical"] if clinical and folded(name) not in names]:
        raise InputError(f"--categorical {quoted(idle)} is not among the columns of --with.")
    return (*own, *clinical)


def as_matrix(columns: Sequence[pa.Array], rows: int) -> np.ndarray:
    """Give some of `Clinical.values` in the precision of an image's features. Too large a number becomes infinite."""
    X = np.empty((rows, len(columns)), np.float32)
    for place, column in enumerate(columns):
        X[:, place] = column.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    return X
