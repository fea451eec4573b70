"""Join a label sheet (--label-file), which gives images or rows their label and group."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from distclass import messages
from distclass.errors import InputError, quoted
from distclass.inputs.tables.clinical import Clinical, asked_with, read_clinical
from distclass.inputs.tables.columns import (
    USUAL_KEYS,
    Columns,
    Names,
    ReadOptions,
    folded,
    shortened,
)
from distclass.inputs.tables.formats import open_columns
from distclass.inputs.tables.join_messages import Join
from distclass.inputs.tables.joining import Folder, match, spelled
from distclass.inputs.tables.keys import key_columns
from distclass.inputs.tables.roles import RoleColumns, Roles, declared_order, find_roles, keepable
from distclass.inputs.tables.where import matching_rows, no_row_meets, parse_where, resolved
from distclass.store.location import Location
from distclass.store.schema import KeyKind, Schema


class Joined(NamedTuple):
    """What a sheet says of each of some ids; null where it says nothing."""

    labels: pa.Array | None  # a sheet may have only the columns of --with
    groups: pa.Array | None
    kept: dict[str, pa.Array]
    chosen: np.ndarray | None  # whether it meets --where
    clinical: Clinical
    id_pattern: str | None  # that was in use
    keys: dict[str, pa.Array]  # by the names of their columns in a store
    key_kinds: dict[str, KeyKind]
    order: Sequence[str]  # of the classes

    def described(self, schema: Schema) -> Schema:
        """Add to the data's schema what the sheet declares."""
        order = schema.order if self.labels is None else self.order
        return replace(schema, id_pattern=self.id_pattern, keys=schema.keys | self.key_kinds, order=order)


class LabelSheet:
    """Reads the sheet at once, so that its faults show before the data is read."""

    def __init__(self, options: ReadOptions, needs_group: bool = True, where: Sequence[str] = ()) -> None:
        """The options' own --where is about the data. It is given as `where` if the data has no columns."""
        options = options | {"where": ()}
        self.source = source = open_columns(Location.of(options["label_file"] or ""), options)
        names, self._keep = keepable(source), list(options["keep"])
        self._where = resolved(parse_where(where), names)
        if not needs_group:
            options = options | {"group": names.first([options["group"]])}
        wanted = [*filter(None, map(names.find, self._keep)), *(one.column for one in self._where)]
        self._options, self._with = options, asked_with(options)
        roles = _sheet_roles(source, options | {"keep": wanted}, needs_label=not self._with)
        self.roles = roles.with_keys(source, options, [*filter(None, map(names.find, self._with))])
        model = options["model_schema"]
        is_as_trained = model and folded(model.id or self.roles.columns["id"]) == folded(
            self.roles.columns["id"]
        )
        self._pattern = options["id_pattern"] or (model.id_pattern if model and is_as_trained else None)
        columns = RoleColumns(source, self.roles)
        deque(columns.gather(), maxlen=0)
        self._keys, self._links = spelled(columns.values("id")), columns.keys()
        self._labels, self._groups, self._kept = (
            columns.values("label"),
            columns.values("group"),
            columns.kept(),
        )

    def leave_to(self, data: Names) -> list[str]:
        """Give up those of --keep that the data has itself, or that the sheet lacks, and return them."""
        left = [name for name in self._keep if data.find(name) or not keepable(self.source).find(name)]
        self._keep = [name for name in self._keep if name not in left]
        return left

    def leave_with_to(self, data: Names) -> list[str]:
        """As `leave_to`, for the columns of --with."""
        left = [name for name in self._with if data.find(name)]
        self._with = [name for name in self._with if name not in left]
        return left

    def join(self, ids: pa.Array, folder: Folder = None) -> Joined:
        """`folder` is where the ids start from, if they are paths."""
        kept = [keepable(self.source).require(name, self._options["keep_flag"]) for name in self._keep]
        names, sheet = spelled(ids), self.source.name
        found = match(names, self._keys, folder, self._pattern)
        join = Join(self.source, self.roles, self._options, self._keys, names, folder, self._pattern)
        join.report(found)
        matches = found.rows
        labels = None if self._labels is None else _agreed(self._labels, "label", names, matches, sheet)
        clinical = read_clinical(self.source, self.roles, self._with, self._options)
        values = {
            key: _agreed(column, feature.name, names, matches, sheet, feature.categories)
            for feature, (key, column) in zip(clinical.features, clinical.values.items(), strict=True)
        }
        groups = None if self._groups is None else _agreed(self._groups, "group", names, matches, sheet)
        others = {name: _agreed(values, name, names, matches, sheet) for name, values in self._kept.items()}
        chosen = matching_rows(self._where, others, self.source.spelled) if self._where else None
        if chosen is not None and not chosen.any():
            messages.warn(no_row_meets(self._where, sheet))
        clinical = replace(clinical, values=values)
        order, columns = declared_order(self.source, self.roles), {name: others[name] for name in kept}
        return Joined(
            labels, groups, columns, chosen, clinical, self._pattern, *self._keys_of(matches), order
        )

    def _keys_of(self, matches: list[list[int]]) -> tuple[dict[str, pa.Array], dict[str, KeyKind]]:
        """Give each id the keys of its first row. A row that several ids share is an identity itself."""
        rows = pa.array([each[0] if each else None for each in matches], pa.int64())
        shared: dict[str, KeyKind] = {}
        if len(rows.unique().drop_null()) < len(rows.drop_null()):
            shared[self.roles.columns["id"]] = "identity"
        links = self._links | key_columns(shared, dict.fromkeys(shared, pa.array(self._keys, pa.string())))
        return {name: values.take(rows) for name, values in links.items()}, self.roles.keys | shared


def _sheet_roles(source: Columns, options: ReadOptions, needs_label: bool) -> Roles:
    model_schema = options["model_schema"] and replace(options["model_schema"], features=(), named=False)
    roles = find_roles(source, options | {"categorical": (), "model_schema": model_schema})
    usual = next((name for name in source.names if name.casefold() in USUAL_KEYS), None)
    key = roles.columns.get("id") or usual or roles.row_names
    if key is None or (needs_label and "label" not in roles.columns):
        option, cure = (
            ("--id", "") if key is None else ("--label", " If each class has its own, name them all: A,B,C.")
        )
        raise InputError(
            f"Say with {option} which column of {source.name} to use: {quoted(source.names, most=12)}.{cure}"
        )
    return replace(roles, columns={**roles.columns, "id": key})


def _agreed(
    values: pa.Array,
    role: str,
    names: list[str],
    matches: list[list[int]],
    sheet: str,
    categories: Sequence[str] | None = None,
) -> pa.Array:
    """Take one value for each name. The rows that mean it must agree, though some may be blank."""
    listed = (
        values if categories is None else pa.array(categories, pa.string()).take(values.cast(pa.int64()))
    ).to_pylist()
    chosen = []
    for name, rows in zip(names, matches, strict=True):
        filled = [row for row in rows if listed[row] is not None]
        for other in filled[1:]:
            if listed[other] != listed[filled[0]]:
                raise InputError(
                    f"{sheet} gives {shortened(name, 200)} the {role} {listed[filled[0]]!r} "
                    f"in row {filled[0] + 1} and {listed[other]!r} in row {other + 1}. Keep one of them."
                )
        chosen.append(filled[0] if filled else None)
    return values.take(pa.array(chosen, pa.int64()))
