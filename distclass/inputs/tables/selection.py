"""Which columns become features, and of what kind."""

from dataclasses import dataclass

import pyarrow as pa

from distclass.errors import InputError, quoted
from distclass.inputs.tables import cells, guards, kinds
from distclass.inputs.tables.cells import Notation
from distclass.inputs.tables.encoders import CategoryEncoder, Encoder, NumberEncoder
from distclass.inputs.tables.names import Names
from distclass.inputs.tables.roles import Roles
from distclass.inputs.tables.sample import Sample
from distclass.inputs.tables.source import UNNAMED, Columns, ReadOptions
from distclass.store.schema import Feature


@dataclass(frozen=True)
class Selection:
    encoders: list[Encoder]
    sample: Sample
    set_aside: dict[str, str]


def select_features(source: Columns, roles: Roles, options: ReadOptions) -> Selection:
    names = Names(source.name, source.names)
    if options["model_schema"] is not None and options["model_schema"].named:
        return _select_known(source, roles, _located(names, options["model_schema"].features))
    free = _free_columns(source, roles)
    dropped = names.dropped(options["drop"], strict=options["model_schema"] is None)
    set_aside = {name: guards.DROPPED for name in free if name in dropped}
    candidates = [name for name in free if name not in dropped]
    if options["model_schema"] is not None:
        named = [name for name in candidates if not name.startswith(UNNAMED)]
        return _select_known(source, roles, {name: Feature(name) for name in named})
    categorical = {names.require(name, "--categorical") for name in options["categorical"]}
    set_aside |= {
        name: why for name in candidates if name not in categorical and (why := guards.by_name(name))
    }
    candidates = [name for name in candidates if name not in set_aside]
    return _select_new(source, roles, candidates, categorical, set_aside)


def _free_columns(source: Columns, roles: Roles) -> list[str]:
    taken = {*roles.columns.values(), roles.row_names}
    return [name for name in source.names if name not in taken]


def _located(names: Names, features: tuple[Feature, ...]) -> dict[str, Feature]:
    """The model's features by the column that holds each. No column serves two."""
    found = [names.find(feature.name) for feature in features]
    exact = {name for name, feature in zip(found, features, strict=True) if name == feature.name}
    located: dict[str, Feature] = {}
    missing = []
    for name, feature in zip(found, features, strict=True):
        if name is None or name in located or (name in exact and name != feature.name):
            missing.append(feature.name)
        else:
            located[name] = feature
    if missing:
        raise InputError(
            f"{names.source} lacks {len(missing):,} of the model's {len(features):,} features: "
            f"{quoted(missing)}. Give it the columns that the model was trained on."
        )
    return located


def _sampled(source: Columns, roles: Roles, columns: list[str]) -> tuple[Sample, dict[str, pa.Array]]:
    others = [name for name in (*roles.columns.values(), roles.row_names) if name is not None]
    sample = Sample(source, list(dict.fromkeys(columns + others)))
    values = {name: sample.values(name) for name in columns}
    empty = [name for name in columns if len(values[name]) == 0]
    sample.look_further(empty)
    return sample, values | {name: sample.values(name) for name in empty}


def _notations(source: Columns, values: dict[str, pa.Array]) -> dict[str, Notation]:
    texts = {name: found for name, found in values.items() if cells.is_text(found.type)}
    return dict.fromkeys(values, Notation(source.decimal or ".")) | kinds.find_notations(source, texts)


def _select_known(source: Columns, roles: Roles, features: dict[str, Feature]) -> Selection:
    sample, values = _sampled(source, roles, list(features))
    notations = _notations(source, {n: values[n] for n, f in features.items() if f.categories is None})
    encoders: list[Encoder] = [
        NumberEncoder(
            column, feature.name, notations[column], "The model needs a number there, or an empty cell."
        )
        if feature.categories is None
        else CategoryEncoder(column, feature.name, feature.categories)
        for column, feature in features.items()
    ]
    return Selection(encoders, sample, {})


def _select_new(
    source: Columns, roles: Roles, columns: list[str], categorical: set[str], set_aside: dict[str, str]
) -> Selection:
    sample, values = _sampled(source, roles, columns)
    undeclared = {n: values[n] for n in columns if n not in categorical and not sample.declares_categories(n)}
    notations = _notations(source, undeclared)
    verdicts = {
        name: _judge(source, sample, name, values[name], notations[name])
        if name in undeclared
        else CategoryEncoder(name, name)
        for name in columns
    }
    encoders = [verdict for verdict in verdicts.values() if not isinstance(verdict, str)]
    set_aside = set_aside | {name: verdict for name, verdict in verdicts.items() if isinstance(verdict, str)}
    if not encoders:
        encoders = _plain_counters(set_aside, notations)
        set_aside = {name: why for name, why in set_aside.items() if all(e.column != name for e in encoders)}
    guards.announce(set_aside)
    if not encoders and sample.rows:
        reasons = "; ".join(f"{name!r} is set aside ({why})" for name, why in list(set_aside.items())[:3])
        raise InputError(
            f"{source.name} has no column left for a feature. {reasons or 'Add the measurements'}."
        )
    guards.warn_of_codes({e.column: values[e.column] for e in encoders if isinstance(e, NumberEncoder)})
    return Selection(encoders, sample, set_aside)


def _plain_counters(set_aside: dict[str, str], notations: dict[str, Notation]) -> list[Encoder]:
    """Where nothing else is left, a column that merely counts up must be the measurement."""
    names = [
        name for name, why in set_aside.items() if why == guards.COUNTER and not guards.is_named_counter(name)
    ]
    return [NumberEncoder(name, name, notations[name], "Correct or empty the cell.") for name in names]


def _judge(source: Columns, sample: Sample, name: str, values: pa.Array, notation: Notation) -> Encoder | str:
    """How to read a column, or why not to."""
    if len(values) == 0 and (sample.rows or name.startswith(UNNAMED)):
        return guards.EMPTY
    if pa.types.is_temporal(values.type):
        return guards.DATES
    if cells.is_text(values.type):
        if name not in source.numeric and not kinds.holds_numbers(values, notation):
            return guards.of_text(values) or CategoryEncoder(name, name, guessed=True)
    elif len(values) and not cells.is_number(values.type):
        raise InputError(
            f"{source.name}, column {name!r} holds {values.type}, which cannot be a feature. "
            f"Give one column for each number, or --drop {name!r}."
        )
    way_out = f"Correct or empty the cell, or give --categorical {name!r} or --drop {name!r}."
    return guards.of_numbers(name, values, sample) or NumberEncoder(name, name, notation, way_out)
