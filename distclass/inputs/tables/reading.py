"""The one reader of tables: tasks turn their fragments into blocks of features, roles and kept columns.

A survey first finds what only all rows can tell: how many each fragment has, the types of the roles, the labels and the
categories. It reads no numeric feature.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass import messages
from distclass.compute.matrix import edges_of, overlaps
from distclass.compute.workspace import Workspace
from distclass.errors import DistclassError, quoted
from distclass.inputs.reader import Block, Reader
from distclass.inputs.repeats import first_repeat, missing_id, repeated_id
from distclass.inputs.tables import cells, guards
from distclass.inputs.tables.columns import ROLES, Names, ReadOptions, header_names
from distclass.inputs.tables.encoding import Encoding
from distclass.inputs.tables.features import choose_features, review_categories
from distclass.inputs.tables.fragments import Fragment, rejoined, shared_out
from distclass.inputs.tables.keys import key_columns, key_sources, no_keys
from distclass.inputs.tables.role_types import (
    Labelling,
    checked_labels,
    kept_as,
    kept_type,
    labels_of_matches,
    order_of,
    pattern_matches,
    typed_role,
)
from distclass.inputs.tables.roles import Roles, find_keys, find_roles
from distclass.inputs.tables.table import Batch, Table
from distclass.inputs.tables.where import no_row_meets
from distclass.store.columns import distinct_values
from distclass.store.schema import Schema

_LEAST_ROWS = 2**14  # in a fragment that is read apart from the rest of its file
_SECONDS_A_CELL, _SURVEY_SECONDS_A_BYTE = 1e-8, 2e-9

_Use = tuple[str, str]  # a role or "kept", and its column


@dataclass
class _Survey:
    """What was found in some fragments."""

    fragments: list[Fragment] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)  # of each
    types: defaultdict[_Use, set[pa.DataType]] = field(default_factory=lambda: defaultdict(set))
    # By role: the distinct labels, or matches of the pattern
    labels: defaultdict[str, list[pa.Array]] = field(default_factory=lambda: defaultdict(list))
    categories: defaultdict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    without_id: str | None = None  # the place of the first such row
    ids: list[Any] = field(
        default_factory=list
    )  # the first and last of each batch, or None where they do not ascend

    def add(self, other: "_Survey") -> "_Survey":
        self.fragments += other.fragments
        self.rows += other.rows
        self.ids += other.ids
        self.without_id = self.without_id or other.without_id
        # Parts may differ in the type of their labels, which is settled only at the end.
        for role, labels in other.labels.items():
            runs = groupby([*self.labels[role], *labels], attrgetter("type"))
            self.labels[role] = [cells.joined(list(same)).unique() for _, same in runs]
        for use, kinds in other.types.items():
            self.types[use] |= kinds
        for column, texts in other.categories.items():
            self.categories[column] |= texts
        return self

    @property
    def ids_ascend(self) -> bool:
        """Then they are unique, which needs no further pass."""
        ends = pairwise(self.ids)
        return None not in self.ids and all(type(a[1]) is type(b[0]) and a[1] < b[0] for a, b in ends)


@dataclass(frozen=True, eq=False)
class _Encoder:
    """What every task needs. The survey settles the types, the labels and the encoding's categories."""

    table: Table  # without its fragments
    roles: Roles
    encoding: Encoding
    types: dict[_Use, pa.DataType] = field(default_factory=dict)
    labellings: dict[str, Labelling] = field(default_factory=dict)

    @cached_property
    def uses(self) -> list[_Use]:
        return [*self.roles.read.items(), *(("kept", name) for name in self.roles.kept)]

    def where(self, column: str) -> str:
        return f"{self.table.name}, column {column!r}"

    def _values(self, batch: Batch, use: str, name: str) -> pa.Array:
        with batch.placing(name):
            if use == "label" and self.roles.pattern:
                return pattern_matches(self.roles.pattern, batch.get(name, "pattern"))
            use = "label" if use in self.roles.labels else "group" if use == "case" else use
            values = cells.decoded(batch.get(name, use))
            return values if use == "kept" else typed_role(values, use)

    def survey(self, fragments: list[Fragment]) -> _Survey:
        return reduce(_Survey.add, map(self._survey, fragments), _Survey())

    def _survey(self, fragment: Fragment) -> _Survey:
        pieces, table = fragment.split(_LEAST_ROWS), replace(self.table, fragments=[fragment])
        found = _Survey([piece for piece, _ in pieces], [0 if table.where else rows for _, rows in pieces])
        starts, columns = [piece.first for piece in found.fragments], [name for _, name in self.uses]
        columns += self.encoding.categorical
        for batch in table.scan(columns) if columns or table.where else ():
            if table.where:
                found.rows = (
                    np.diff(np.searchsorted(batch.numbers, starts), append=len(batch)) + found.rows
                ).tolist()
            self.encoding.note_categories(batch, found.categories)
            for use, name in self.uses:
                if (values := self._values(batch, use, name)).null_count < len(values):
                    found.types[use, name].add(values.type)
                if use in self.roles.labels:
                    found.labels[use].append(values.unique())
                elif use == "id" and values.null_count:
                    found.without_id = found.without_id or batch.place(
                        cells.first_true(values.is_null()) or 0
                    )
                elif use == "id" and len(values):
                    ascend = not pc.less(values[:-1], values[1:]).false_count
                    found.ids.append((values[0].as_py(), values[-1].as_py()) if ascend else None)
        if self.encoding.features and not (self.encoding.is_trained or table.declared or fragment.first):
            self._warn_of_more_columns(fragment)
        return found

    def _warn_of_more_columns(self, fragment: Fragment) -> None:
        names = Names(fragment.origin, own := header_names(fragment.schema().names))
        known = {
            *names.one_each(list(self.table.types)).values(),
            *names.dropped(self.roles.dropped, strict=False),
        }
        if more := [name for name in own if name not in known]:
            messages.warn(
                f"{self.table.name}: the first part lacks {quoted(more)}, so what later parts have there is left out."
            )

    def settled(self, found: _Survey) -> "_Encoder":
        types, labellings, roles = {}, {}, self.roles
        for use, name in self.uses:
            kinds = found.types[use, name]
            declared = cells.decoded(pa.nulls(0, self.table.types.get(name, pa.string())))
            if use == "kept":
                types[use, name] = kept_type(kinds or {declared.type}, self.where(name))
            elif use not in roles.labels:
                types[use, name] = cells.common_type(kinds or {typed_role(declared, use).type})
            else:
                texts = cells.joined(found.labels[use])
                example = roles.pattern_required and self._example(found.fragments, name)
                where = self.where(name)
                labels = (
                    labels_of_matches(texts, roles.pattern, where, example)
                    if roles.pattern
                    else checked_labels(texts)
                )
                spellings = cells.joined(list(map(cells.as_text, found.labels[use])), pa.string())
                labellings[use] = Labelling(cells.decoded, spellings, labels)
        return replace(
            self, types=types, labellings=labellings, encoding=self.encoding.with_categories(found.categories)
        )

    def _example(self, fragments: list[Fragment], name: str) -> pa.Array | None:
        first = replace(self.table, fragments=fragments).head([name])
        return first and cells.tidy(first.get(name, "text"), ("",)).drop_null()[:1]

    def __call__(self, address: tuple[list[Fragment], int, range]) -> Iterator[Block]:
        """Read some rows, given fragments that hold them and the number of the first row of these."""
        fragments, done, rows = address
        columns = [*self.encoding.features, *(name for _, name in self.uses)]
        for batch in replace(self.table, fragments=fragments).scan(columns, key_sources(self.roles.keys)):
            start, done = done, done + len(batch)
            if len(batch) and done > rows.start:
                skipped = max(0, rows.start - start)
                yield self._block(batch[skipped : rows.stop - start], start + skipped)
            if done >= rows.stop:
                return
        raise DistclassError(f"{fragments[-1].origin} lost rows while it was being read. Run again.")

    def _block(self, batch: Batch, start: int) -> Block:
        columns, kept = {"id": pa.array(np.arange(start, start + len(batch)))}, {}
        for use, name in self.uses:
            values = self._values(batch, use, name)
            with batch.placing(name):
                if use == "kept":
                    kept[name] = kept_as(values, self.types[use, name])
                else:
                    columns[use] = (
                        self.labellings[use](values)
                        if use in self.labellings
                        else cells.converted(values, self.types[use, name])
                    )
        keys = {name: batch.get(name) for name in key_sources(self.roles.keys)}
        return Block(self.encoding.encode(batch), columns | key_columns(self.roles.keys, keys), kept)

    def reader(self, found: _Survey, schema: Schema, name: str) -> Reader:
        edges, fragments = edges_of(found.rows), found.fragments

        def address(rows: range) -> tuple[list[Fragment], int, range]:
            numbers = [number for number, _ in overlaps(edges, rows)]
            return rejoined([fragments[number] for number in numbers]), int(edges[numbers[0]]), rows

        columns = {"id": pa.nulls(0, pa.int64())} | {
            use: pa.nulls(0, kind) for (use, _), kind in self.types.items() if use in self.roles.read
        }
        columns |= {use: each.labels[:0] for use, each in self.labellings.items()}
        labelling = self.labellings.get("label")
        kept = {name: pa.nulls(0, self.types["kept", name]) for name in self.roles.kept}
        return Reader(
            name=name,
            schema=schema,
            empty=Block(np.empty((0, len(self.encoding.features))), columns | no_keys(self.roles.keys), kept),
            labels=distinct_values(labelling.labels) if labelling else [],
            edges=edges,
            origins=[each.origin for each in fragments],
            places=_places(fragments),
            read=self,
            address=address,
            seconds_per_row=_SECONDS_A_CELL * (len(self.encoding.features) + len(self.uses) + 1),
        )


def _places(fragments: Sequence[Fragment]) -> list[Any]:
    return [each.data for each in fragments[:1] if not isinstance(each.data, pa.RecordBatch)]


def read_table(table: Table, options: ReadOptions, name: str, workspace: Workspace | None = None) -> Reader:
    """Find a table's roles, features and keys, and make its reader. `name` is what messages call the data."""
    roles = find_roles(table, options)
    encoding = choose_features(table, {*roles.columns.values(), roles.row_names}, options)
    return read_columns(
        table, options, find_keys(table, roles, options, encoding.features), encoding, name, workspace
    )


def read_columns(
    table: Table,
    options: ReadOptions,
    roles: Roles,
    encoding: Encoding,
    name: str,
    workspace: Workspace | None = None,
) -> Reader:
    """Survey a table, and make the reader of these roles and features. Without a workspace, this process surveys it."""
    encoder, tasks = _Encoder(replace(table, fragments=()), roles, encoding), shared_out(table.fragments)
    surveys: Iterable[_Survey] = map(encoder.survey, tasks)
    if workspace:
        seconds = _SURVEY_SECONDS_A_BYTE * sum(each.size for each in table.fragments)
        places = _places(table.fragments)
        surveys = workspace.map(
            "survey", encoder.survey, tasks, "Surveying the table", seconds=seconds, reads=places or None
        )
    found = reduce(_Survey.add, surveys, _Survey())
    if table.where and not sum(found.rows):
        messages.warn(no_row_meets(table.where, table.name))
    encoder, schema = encoder.settled(found), Schema(())
    review_categories(table.name, encoder.encoding)
    if "id" in roles.read:
        is_asked, where = "id" in roles.columns, encoder.where(roles.read["id"])
        if found.without_id and is_asked and roles.ids_required:
            raise missing_id(f"In column {roles.read['id']!r}, {found.without_id}")
        repeat = None
        if not (found.without_id or found.ids_ascend or (is_asked and not options["unique_ids"])):
            ids = replace(encoder, encoding=Encoding(), roles=Roles({"id": roles.read["id"]}), labellings={})
            repeat = first_repeat(workspace, ids.reader(found, schema, name))
        if repeat and is_asked:
            raise repeated_id(where, *repeat)
        if not is_asked and (repeat or found.without_id):  # row names that cannot serve are merely no ids
            encoder = replace(encoder, roles=replace(roles, row_names=None))
    schema = _schema(table, options, encoder, roles.row_names)
    bare = replace(encoder, encoding=Encoding()).reader(found, schema, name)
    return replace(encoder.reader(found, schema, name), bare=bare)


def _schema(table: Table, options: ReadOptions, encoder: _Encoder, row_names: str | None) -> Schema:
    """Describe the columns, and say what became of the row names."""
    roles = encoder.roles
    set_aside = dict(encoder.encoding.set_aside)
    is_new = options["model_schema"] is None
    if is_new and row_names and row_names == roles.read.get("id"):
        messages.note(f"The row names ({row_names!r}) are the id, and no feature.")
    elif is_new and row_names:
        set_aside[row_names] = guards.ROW_NAMES
        guards.announce({row_names: guards.ROW_NAMES})
    ordered = [name for name in roles.labels.values() if getattr(table.types.get(name), "ordered", False)]
    first = table.head(ordered) if is_new and ordered else None
    orders: dict[str, Sequence[str]] = {name: order_of(first.get(name)) for name in ordered if first}
    named: Any = {role: name for role, name in roles.read.items() if role in ROLES}
    return Schema(
        tuple(encoder.encoding.features.values()),
        label_pattern=roles.pattern,
        set_aside=set_aside,
        missing=options["missing"],
        keys=roles.keys,
        order=orders.pop(named.get("label"), ()),
        orders=orders,
        targets=tuple(name for role, name in roles.labels.items() if role != "label"),
        categorical=tuple(options["categorical"]),
        **named,
    )
