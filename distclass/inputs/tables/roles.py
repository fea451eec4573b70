"""Find the columns of a table that have a role: its label, id and group, those that are kept, and its keys."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from distclass.errors import InputError
from distclass.inputs.tables.columns import ROLES, ROW_NAMES, ReadOptions, Role, element_of, target_names
from distclass.inputs.tables.keys import MOST_KEYS, WORDS, keys_in, names_identity, source_of
from distclass.inputs.tables.table import Table
from distclass.store.schema import LABEL_COLUMN, KeyKind, Schema, label_column


@dataclass(frozen=True)
class Roles:
    columns: dict[str, str]  # by their names in a block
    pattern: str | None = None
    pattern_required: bool = False
    row_names: str | None = None  # no feature; the id, if there is no other and they are unique
    kept: Sequence[str] = ()
    dropped: Sequence[str] = ()  # the globs of --drop
    ids_required: bool = True  # a label sheet may have rows without one
    keys: dict[str, KeyKind] = field(default_factory=dict)

    @property
    def labels(self) -> dict[str, str]:
        """The column of the label, or of each target."""
        return {role: name for role, name in self.columns.items() if LABEL_COLUMN.fullmatch(role)}

    @property
    def read(self) -> dict[Any, str]:
        """The column of each role, with the row names for an id until they prove none."""
        return self.columns if self.row_names is None else {"id": self.row_names, **self.columns}


def find_roles(table: Table, options: ReadOptions) -> Roles:
    """Take each role's column from the options, else from the model, else by its usual name."""
    names = table.columns
    columns: dict[str, str] = {
        role: names.require(wanted, f"--{role}") for role in ROLES if (wanted := options[role]) is not None
    }
    model_schema = options["model_schema"]
    targets = [names.require(name, "--targets") for name in options["targets"]]
    targets = targets or list(names.one_each(target_names(options)).values())
    columns |= {label_column(place): name for place, name in enumerate(dict.fromkeys(targets))}
    if case := names.first([options["case"]]):
        columns["case"] = case
    known = model_schema.names if model_schema and model_schema.named else []
    taken = {*columns.values(), *map(names.find, known)}
    # --categorical is how to say that a column named "group" is a feature.
    features = taken | {names.find(name) for name in options["categorical"]}
    for role in ROLES:
        if role not in columns and not (role == "label" and target_names(options)):
            name = _unasked(role, table, model_schema)
            if name is not None and name not in (taken if role == "label" else features):
                columns[role] = name

    pattern, trained = options["label_pattern"], model_schema and model_schema.label
    if pattern is None and model_schema and trained and names.find(trained) == columns.get("label"):
        pattern = model_schema.label_pattern
    if options["label_pattern"] and "label" not in columns:
        raise InputError(f"--label-pattern needs --label, to say which column of {table.name} it reads.")
    row_names = table.row_names or next((name for name in ROW_NAMES if name in table.names), None)
    if row_names in features or row_names in columns.values():
        row_names = None
    kept = list(dict.fromkeys(table.keepable.require(name, options["keep_flag"]) for name in options["keep"]))
    return Roles(columns, pattern, options["label_pattern"] is not None, row_names, kept, options["drop"])


def _unasked(role: Role, table: Table, model_schema: Schema | None) -> str | None:
    """Find the column that has a role although no option says so."""
    names, trained = table.columns, getattr(model_schema, role, None)
    if trained is not None and (name := names.find(trained)) is not None:
        return None if role == "id" and name in ROW_NAMES else name
    if role == "label" and trained is not None and model_schema and model_schema.named:
        return None  # some other column named "label" need not hold what the model predicts
    return names.first([role, table.names[-1] if (role, table.format) == ("label", "arff") else None])


def find_keys(table: Table, roles: Roles, options: ReadOptions, features: Collection[str]) -> Roles:
    """Add the keys: the columns named like an identity, and others that have no use.

    With a model, and unless `finds_keys` is set, they are those that could match the model's own. Rows that are scored
    and have no label are in no figure, and so need none.
    """
    names, model, finds_all = table.columns, options["model_schema"], options["finds_keys"]
    if not (finds_all or roles.labels or options["y"] is not None or options["label_file"]):
        return roles
    found: dict[str, KeyKind] = {}
    for name, kind in model.keys.items() if model else ():
        if own := names.first([source_of(name, kind)]):
            found[own + WORDS * (kind == "words")] = kind
    unasked = {*map(names.find, options["categorical"]), *(features if model else ())}
    unasked |= {*roles.labels.values(), roles.columns.get("group"), names.first([options["held_out"]])}
    free = [name for name in table.names if name not in unasked and name not in found]
    if finds_all or (model and (model.keys or model.group)):
        found |= dict.fromkeys(filter(names_identity, free), "identity")
    taken = {*features, roles.columns.get("id")}
    spare = [name for name in free if finds_all and name not in taken and _is_plain(table, name)][
        : 10 * MOST_KEYS
    ]
    if spare and (first := table.head(spare)):
        dropped = names.dropped(options["drop"], strict=False)
        kinds = [each for name in spare for each in keys_in(name, first.get(name), name in dropped).items()]
        found |= [each for each in kinds if each[0] not in found][:MOST_KEYS]
    return replace(roles, keys=found)


def _is_plain(table: Table, name: str) -> bool:
    kind = table.types.get(name, pa.null())
    return not (element_of(name) or pa.types.is_nested(kind) or kind in (pa.binary(), pa.large_binary()))
