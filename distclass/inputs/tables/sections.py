"""Has the workers read a table of parts: its Parquet row groups, Feather batches or CSV files.

The client judges the columns by the first rows. A survey then finds what only all rows can tell: how many each
section has, the types of the roles, the labels and the categories. It reads no numeric feature.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass import messages
from distclass.compute.workspace import Workspace
from distclass.errors import DistclassError
from distclass.inputs.reader import Block, Reader
from distclass.inputs.repeats import first_repeat
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import Batch, Columns, Part, ReadOptions
from distclass.inputs.tables.features import CategoryEncoder, Selection, select_features
from distclass.inputs.tables.keys import key_columns, key_sources, no_keys
from distclass.inputs.tables.reading import finished_schema
from distclass.inputs.tables.role_types import (
    Labelling,
    as_type,
    labels_of_matches,
    own_type,
    pattern_matches,
    role_piece,
    typed_role,
    whole_type,
)
from distclass.inputs.tables.roles import Repeats, Roles, find_roles, missing_id, repeated_id
from distclass.inputs.tables.where import no_row_meets, parse_where
from distclass.store.spool import edges_of, overlaps

_SURVEY_BYTES = 128 * 2**20  # of files, for one task
_SURVEY_FILES = 64
_LEAST_SECTION_ROWS = 2**14
_SECONDS_A_CELL = {False: 1e-8, True: 6e-8}  # to decode, by whether it is text

_Share = tuple[Part, int, int]  # a file, and which of how many equal shares of its row groups
_Section = tuple[Part, range | None]  # a file, and some of its row groups or all of it
_Address = tuple[list[_Section], int, range]  # with the number of their first row, and the rows wanted


@dataclass
class _Survey:
    """What one task found."""

    sections: list[_Section] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    types: dict[tuple[str, str], set[pa.DataType]] = field(default_factory=dict)  # by role and column
    labels: list[pa.Array] = field(default_factory=list)  # distinct cells, or matches of the pattern
    example: pa.Array | None = None  # of a cell that the pattern was tried on
    categories: dict[str, list[str]] = field(default_factory=dict)  # in order of first appearance
    without_id: int | None = None  # the first such row
    ids: list[Any] | None = field(default_factory=list)  # the first and the last, while they ascend


@dataclass(frozen=True, eq=False)
class _Table:
    """What every task needs. The survey settles the last two."""

    name: str
    open: Callable[[Part], Columns]
    spelled: bool
    selection: Selection
    roles: Roles
    names: dict[str, str]  # the column of each role
    types: dict[tuple[str, str], pa.DataType] = field(default_factory=dict)
    labelling: Labelling | None = None

    @cached_property
    def typed(self) -> list[tuple[str, str]]:
        roles = [(role, name) for role, name in self.names.items() if role != "label"]
        return roles + [("kept", name) for name in self.roles.kept]

    def where(self, column: str) -> str:
        return f"{self.name}, column {column!r}"

    def _batches(
        self, source: Columns, selection: Selection, groups: range | None, keys: Collection[str] = ()
    ) -> Iterator[Batch]:
        request = selection.request([*self.names.values(), *self.roles.kept], keys)
        return source.batches(replace(request, sections=groups))

    def label_texts(self, values: pa.Array) -> pa.Array:
        piece = role_piece(cells.decoded(values), "label", self.spelled)
        return pattern_matches(self.roles.pattern, piece) if self.roles.pattern else piece

    def survey(self, shares: list[_Share]) -> _Survey:
        encoders = [e for e in self.selection.encoders if isinstance(e, CategoryEncoder)]
        found, selection = _Survey(), Selection(list(deepcopy(encoders)), {})
        for part, number, count in shares:
            source = self.open(part)
            sections, counts = _sections(source.sections, number, count)
            is_counted = source.sections is not None and not source.filtered
            if is_counted and sections and (self.names or self.roles.kept or encoders):
                whole = range(sections[0].start, sections[-1].stop)  # type: ignore[union-attr]
                self._look(found, selection, self._batches(source, selection, whole))
            for groups, stored in zip(sections, counts, strict=True):
                rows = (
                    stored
                    if is_counted
                    else self._look(found, selection, self._batches(source, selection, groups))
                )
                found.sections.append((part, groups))
                found.rows.append(rows)
        found.labels = [
            _distinct(cells.joined(list(same))) for _, same in groupby(found.labels, lambda a: a.type)
        ]
        found.categories = {encoder.column: list(encoder.categories or ()) for encoder in selection.encoders}
        return found

    def _look(self, found: _Survey, selection: Selection, batches: Iterator[Batch]) -> int:
        rows = 0
        for batch in batches:
            for encoder in selection.encoders:
                encoder.encode(batch)
            for role, name in self.typed:
                values, where = batch.columns[name], self.where(name)
                if (kind := own_type(values, role, where, self.spelled)) is not None:
                    found.types.setdefault((role, name), set()).add(kind)
                if role == "id" and batch.rows:
                    ids = as_type(values, role, kind or pa.string(), where, self.spelled)
                    _follow_ids(found, ids, sum(found.rows) + rows)
            if "label" in self.names:
                values = _distinct(batch.columns[self.names["label"]])
                found.labels.append(_distinct(self.label_texts(values)))
                if self.roles.pattern and not found.example:
                    filled = cells.tidy(role_piece(values, "label", self.spelled), ("",)).drop_null()
                    found.example = filled[:1]
            rows += batch.rows
        return rows

    def __call__(self, address: _Address) -> Iterator[Block]:
        sections, done, rows = address
        for part, groups in sections:
            for batch in self._batches(self.open(part), self.selection, groups, key_sources(self.roles.keys)):
                start, done = done, done + batch.rows
                if batch.rows and done > rows.start:
                    yield self._block(batch, start)[max(0, rows.start - start) : rows.stop - start]
                if done >= rows.stop:
                    return
        raise DistclassError(f"{sections[-1][0].file!r} lost rows while it was being read. Run again.")

    def _block(self, batch: Batch, start: int) -> Block:
        pieces = (
            list(self.selection.encode(batch)) if self.selection.encoders else [np.empty((batch.rows, 0))]
        )
        typed = {
            (role, name): as_type(
                batch.columns[name], role, self.types[role, name], self.where(name), self.spelled
            )
            for role, name in self.typed
        }
        columns = {"id": pa.array(np.arange(start, start + batch.rows))}
        columns |= {role: values for (role, _), values in typed.items() if role != "kept"}
        if self.labelling is not None:
            columns["label"] = self.labelling(batch.columns[self.names["label"]])
        columns |= key_columns(self.roles.keys, batch.columns)
        kept = {name: values for (role, name), values in typed.items() if role == "kept"}
        return Block(pieces[0] if len(pieces) == 1 else np.concatenate(pieces), columns, kept)

    def empty(self) -> Block:
        columns = {"id": pa.nulls(0, pa.int64())}
        columns |= {role: pa.nulls(0, self.types[role, name]) for role, name in self.typed if role != "kept"}
        if self.labelling is not None:
            columns["label"] = self.labelling.labels[:0]
        kept = {name: pa.nulls(0, self.types["kept", name]) for name in self.roles.kept}
        return Block(np.empty((0, len(self.selection.encoders))), columns | no_keys(self.roles.keys), kept)


def _distinct(values: pa.Array) -> pa.Array:
    gathered = Repeats()
    gathered.append(values)
    return gathered.distinct[0]


def _sections(stored: Sequence[int] | None, number: int, count: int) -> tuple[list[range | None], list[int]]:
    """Take a share of a file's row groups, short ones together, and count their rows."""
    if stored is None:
        return [None] * (number == 0), [0] * (number == 0)
    sections: list[Any] = []
    counts: list[int] = []
    for group in range(len(stored) * number // count, len(stored) * (number + 1) // count):
        if counts and counts[-1] < _LEAST_SECTION_ROWS:
            sections[-1], counts[-1] = range(sections[-1].start, group + 1), counts[-1] + stored[group]
        else:
            sections.append(range(group, group + 1))
            counts.append(stored[group])
    return sections, counts


def _follow_ids(found: _Survey, ids: pa.Array, start: int) -> None:
    """Ids that ascend are unique, which then needs no further pass."""
    if ids.null_count:
        first = start + pc.index(ids.is_null(), True).as_py()
        found.without_id, found.ids = first if found.without_id is None else found.without_id, None
    elif found.ids is not None:
        ends = [ids[0].as_py(), ids[-1].as_py()]
        ascends = not pc.less(ids[:-1], ids[1:]).false_count and _ascend([found.ids, ends])
        found.ids = [(found.ids or ends)[0], ends[1]] if ascends else None


def _ascend(runs: Sequence[list[Any] | None]) -> bool:
    pairs = pairwise(filter(None, runs))
    return None not in runs and all(type(a[1]) is type(b[0]) and a[1] < b[0] for a, b in pairs)


def _surveys(files: Sequence[Part]) -> Iterator[list[_Share]]:
    shares: list[_Share] = []
    for part in files:
        count = max(1, -(-part.size // _SURVEY_BYTES))
        for number in range(count):
            if len(shares) == _SURVEY_FILES or (
                shares and part.size + sum(s[0].size for s in shares) > _SURVEY_BYTES
            ):
                yield shares
                shares = []
            shares.append((part, number, count))
    if shares:
        yield shares


def read_sections(
    workspace: Workspace, source: Columns, name: str, options: ReadOptions
) -> tuple[Reader, Reader]:
    """Survey a table. Give its reader, and one that leaves out the features."""
    assert source.parts is not None
    roles = find_roles(source, options)
    selection, _ = select_features(source, roles, options)
    roles = roles.with_keys(source, options, selection.columns)
    table = _Table(source.name, source.parts.open, source.spelled, selection, roles, dict(roles.gathered))
    shares = list(_surveys(source.parts.files))
    seconds, places = 2e-8 * sum(part.size for part in source.parts.files), [source.parts.files[0].file]
    found = list(
        workspace.map("survey", table.survey, shares, "Surveying the table", seconds=seconds, reads=places)
    )
    table = _settled(table, found, source)
    sections = [section for survey in found for section in survey.sections]
    edges = edges_of([rows for survey in found for rows in survey.rows])
    if source.filtered and not edges[-1]:
        messages.warn(no_row_meets(parse_where(options["where"]), source.name))

    def address(rows: range) -> _Address:
        numbers = [number for number, _ in overlaps(edges, rows)]
        return _joined([sections[number] for number in numbers]), int(edges[numbers[0]]), rows

    def reader(table: _Table, schema: Any) -> Reader:
        cells_read = len(table.selection.encoders) + len(table.names)
        return Reader(
            name=name,
            schema=schema,
            empty=table.empty(),
            labels=table.labelling.labels.unique().drop_null().to_pylist() if table.labelling else [],
            edges=edges,
            places=[part.file for part in (source.parts.files[:1] if source.parts else ())],
            read=table,
            address=address,
            seconds_per_row=_SECONDS_A_CELL[source.spelled] * max(1, cells_read),
        )

    bare = Selection([], {})
    ids_alone = reader(replace(table, selection=bare, roles=replace(roles, keys={})), None)
    if not _has_ids(workspace, ids_alone, table, found, source):
        table = replace(table, names={role: column for role, column in table.names.items() if role != "id"})
    schema = finished_schema(source, options, roles, selection, table.names.get("id"))
    return reader(table, schema), reader(replace(table, selection=bare), schema)


def _settled(table: _Table, found: list[_Survey], source: Columns) -> _Table:
    for encoder in table.selection.encoders:
        if isinstance(encoder, CategoryEncoder):
            for survey in found:
                encoder.learn(survey.categories[encoder.column])
    types = {}
    for role, name in table.typed:
        kinds = {kind for survey in found for kind in survey.types.get((role, name), ())}
        declared = pa.nulls(0, source.types.get(name, pa.string()))
        types[role, name] = whole_type(kinds, declared, role, table.where(name), table.spelled)
    if "label" not in table.names:
        return replace(table, types=types)
    pieces = [piece for survey in found for piece in survey.labels] or [pa.nulls(0, pa.string())]
    where, pattern = table.where(table.names["label"]), table.roles.pattern
    if pattern is None:
        labels = typed_role(pieces, "label", where, table.spelled, has_rows=False)
    else:
        example = next((survey.example for survey in found if survey.example), None)
        labels = labels_of_matches(
            cells.joined(pieces), pattern, where, table.roles.pattern_required and example
        )
    texts = pa.concat_arrays([cells.as_text(piece) for piece in pieces])
    return replace(table, types=types, labelling=Labelling(table.label_texts, texts, labels))


def _joined(sections: list[_Section]) -> list[_Section]:
    """Name a file's successive row groups at once, so that it is opened once."""
    joined = sections[:1]
    for part, groups in sections[1:]:
        before, earlier = joined[-1]
        if groups and earlier and before.file == part.file and earlier.stop == groups.start:
            joined[-1] = part, range(earlier.start, groups.stop)
        else:
            joined.append((part, groups))
    return joined


def _has_ids(
    workspace: Workspace, reader: Reader, table: _Table, found: list[_Survey], source: Columns
) -> bool:
    """Refuse a column of ids that cannot serve. Row names that cannot are merely no ids."""
    if "id" not in table.names:
        return False
    is_asked, where = "id" in table.roles.columns, table.where(table.names["id"])
    starts = edges_of([sum(survey.rows) for survey in found])
    gaps = [start + s.without_id for start, s in zip(starts, found, strict=False) if s.without_id is not None]
    if gaps and is_asked:
        raise missing_id(where, int(gaps[0]))
    if gaps or (is_asked and not table.roles.unique_ids) or _ascend([survey.ids for survey in found]):
        return not gaps
    repeat = first_repeat(workspace, reader)
    if repeat and is_asked:
        raise repeated_id(where, *repeat)
    return repeat is None
