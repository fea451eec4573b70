"""Which columns are the label, the id and the group, and gathering them while a table streams by."""

from dataclasses import dataclass

import pyarrow as pa

from distclass.errors import InputError
from distclass.inputs.tables import role_typing
from distclass.inputs.tables.names import Names
from distclass.inputs.tables.repeats import Repeats
from distclass.inputs.tables.source import ROLES, UNNAMED, Batch, Columns, ReadOptions, Role
from distclass.store.schema import Schema

_ROW_NAMES = (f"{UNNAMED}0", "__index_level_0__", "__null_dask_index__", "rownames", "row.names")


@dataclass(frozen=True)
class Roles:
    columns: dict[Role, str]
    pattern: str | None = None
    pattern_required: bool = False
    row_names: str | None = None  # no feature; the id, if there is no other and they are unique


def find_roles(source: Columns, options: ReadOptions) -> Roles:
    names = Names(source.name, source.names)
    columns: dict[Role, str] = {
        role: names.require(wanted, f"--{role}") for role in ROLES if (wanted := options[role]) is not None
    }
    like = options["model_schema"]
    known = {names.find(name) for name in like.names} if like and like.named else set()
    taken = {*columns.values(), *known}
    # --categorical is how to say that a column named "group" is a feature.
    features = taken | {names.find(name) for name in options["categorical"]}
    for role in ROLES:
        if role not in columns:
            name = _unasked(role, source, names, like)
            if name is not None and name not in (taken if role == "label" else features):
                columns[role] = name

    pattern = _pattern(columns.get("label"), names, options)
    if options["label_pattern"] and "label" not in columns:
        raise InputError(f"--label-pattern needs --label, to say which column of {source.name} it reads.")
    row_names = source.row_names or next((name for name in _ROW_NAMES if name in source.names), None)
    if row_names in features or row_names in columns.values():
        row_names = None
    return Roles(columns, pattern, options["label_pattern"] is not None, row_names)


def _unasked(role: Role, source: Columns, names: Names, like: Schema | None) -> str | None:
    """The column that has a role although no option says so."""
    trained = getattr(like, role, None)
    if trained is not None and (name := names.find(trained)) is not None:
        return None if role == "id" and name in _ROW_NAMES else name
    if role == "label" and trained is not None and like and like.named:
        return None  # some other column named "label" need not hold what the model predicts
    return names.first([role, source.default_label if role == "label" else None])


def _pattern(label: str | None, names: Names, options: ReadOptions) -> str | None:
    pattern, like = options["label_pattern"], options["model_schema"]
    if pattern is None and like and like.label is not None and names.find(like.label) == label:
        pattern = like.label_pattern
    if pattern is not None:
        role_typing.compile_pattern(pattern)  # fail before reading
    return pattern


class RoleColumns:
    """The roles' values, batch by batch."""

    def __init__(self, source: Columns, roles: Roles) -> None:
        self._source = source
        self._roles = roles
        self.names = dict(roles.columns)
        if roles.row_names is not None:
            self.names.setdefault("id", roles.row_names)
        self._labels = Repeats()
        self._pieces: dict[Role, list[pa.Array]] = {"id": [], "group": []}

    def add(self, batch: Batch) -> None:
        for role, name in self.names.items():
            pieces = self._labels if role == "label" else self._pieces[role]
            pieces.append(role_typing.role_piece(batch.columns[name], role, self._source.spelled))

    def where(self, role: Role) -> str:
        return f"{self._source.name}, column {self.names[role]!r}"

    def values(self, role: Role) -> pa.Array | None:
        if role not in self.names:
            return None
        where, roles, spelled, labels = self.where(role), self._roles, self._source.spelled, self._labels
        if role != "label":
            return role_typing.typed_role(self._pieces[role], role, where, spelled)
        if roles.pattern is None:
            return role_typing.typed_role(labels.distinct, role, where, spelled, labels.expand)
        return role_typing.labels_by_pattern(
            labels.distinct, roles.pattern, where, roles.pattern_required, labels.expand
        )

    def unique_ids(self) -> pa.Array | None:
        ids = self.values("id")
        if ids is not None and "id" not in self._roles.columns:
            return ids if role_typing.are_ids(ids) else None
        if ids is not None:
            role_typing.check_ids(ids, self.where("id"))
        return ids
