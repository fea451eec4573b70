"""Warn of the options that a table's format, its model or another option leaves without effect."""

from typing import Any

from distclass.errors import InputError
from distclass.inputs.tables.columns import ROLES, Names, ReadOptions, element_of, folded, header_names
from distclass.inputs.tables.conversion.formats import decimal_mark
from distclass.inputs.tables.conversion.matrices import Numbers
from distclass.inputs.tables.table import Table
from distclass.options.parsing import given_as, warn_unused
from distclass.options.suiting import FORMATS


def warn_of_idle_options(
    options: ReadOptions, data: Table | Numbers | None = None, sheet: Table | None = None
) -> None:
    """Warn of each option that neither the data nor its label sheet has a use for."""
    given: Any = options
    model, first = options["model_schema"], data or sheet
    assert first is not None
    formats = {first.format, *([sheet.format] if sheet else [])}
    idle = {name: given[name] for name, used in FORMATS.items() if formats.isdisjoint(used.split())}
    if first.format not in FORMATS["columns"].split():
        if options["columns"] and model is None and first.format != "memory":
            raise InputError(f"{first.name} names its own columns. Leave out --columns.")
        named = Names(first.name, header_names(options["columns"]))
        idle["columns"] = (
            ()
            if not options["columns"] or (model and all(map(named.matching, model.names)))
            else options["columns"]
        )
    if isinstance(first, Numbers) if decimal_mark(options) else first.format in ("memory", "sparse"):
        idle["format"] = options["format"]
    if data and (options["drop"] or options["categorical"]):
        idle |= _overruled(Names(data.name, header_names(options["columns"]) or data.names or ()), options)
    where = f"on {first.name}".replace("on The ", "on the ", 1)
    warn_unused((given_as(option, value) for option, value in idle.items() if value), where)


def _overruled(columns: Names, options: ReadOptions) -> dict[str, list[str]]:
    """Find what in --drop and --categorical is overruled, by the model or by another option."""
    globs, names, model = options["drop"], options["categorical"], options["model_schema"]
    if model is None:
        no_features = columns.dropped(globs, strict=False) | {columns.first([options[r]]) for r in ROLES[1:]}
        return {"categorical": [name for name in names if columns.find(name) in no_features - {None}]}
    features = Names("the model", [*model.names, *(each[0] for each in map(element_of, model.names) if each)])
    categorical = {folded(each.name) for each in model.features if each.categories is not None}
    categorical |= {
        folded(model.label or "label"),
        *map(folded, model.targets),
        *(() if model.named else ROLES),
    }
    return {
        # A model without names goes by position, so there --drop still takes columns away.
        "drop": [
            glob for glob in globs if (features.matching(glob) if model.named else not columns.matching(glob))
        ],
        "categorical": [name for name in names if folded(name) not in categorical],
    }
