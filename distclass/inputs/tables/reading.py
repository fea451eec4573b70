"""Read a table: stream its features to a sink, gather its roles, and warn of options that had no effect."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from distclass import messages
from distclass.errors import InputError
from distclass.inputs.tables import guards
from distclass.inputs.tables.clinical import asked_with
from distclass.inputs.tables.columns import (
    ROLES,
    Batch,
    Columns,
    Names,
    Numbers,
    ReadOptions,
    Request,
    Role,
    folded,
    header_names,
    rows_after,
)
from distclass.inputs.tables.features import Selection, select_features
from distclass.inputs.tables.formats import SELF_NAMED, decimal_mark, open_table
from distclass.inputs.tables.joining import Folder
from distclass.inputs.tables.keys import key_sources
from distclass.inputs.tables.label_sheet import Joined, LabelSheet
from distclass.inputs.tables.lists import element_of
from distclass.inputs.tables.roles import RoleColumns, Roles, check_ids, declared_order, find_roles, keepable
from distclass.options.parsing import given_as, warn_unused
from distclass.store.schema import Feature, Schema

Sink = Callable[[np.ndarray], None]


@dataclass(frozen=True)
class Table:
    """Everything about a table but its features, which went to the sink."""

    schema: Schema
    rows: int
    ids: pa.Array | None = None
    labels: pa.Array | None = None
    groups: pa.Array | None = None
    kept: dict[str, pa.Array] = field(default_factory=dict)
    keys: dict[str, pa.Array] = field(default_factory=dict)  # by the names of their columns in a store


def read_table(data: Any, options: ReadOptions, sink: Sink, opened: Columns | Numbers | None = None) -> Table:
    """Stream the features to `sink`, in C-ordered blocks of rows, and return all else.

    `data` is a Location, a pandas, Dask or Arrow table, or a sparse matrix. Categories are codes and missing
    is NaN. A fault may be found after `sink` has been called.
    """
    if options["label_file"] is not None:
        return _read_with_sheet(data, options, sink)
    source = opened or open_table(data, options)
    warn_of_idle_options(options, source)
    return _read(source, options, sink)


def join_label_sheet(
    ids: pa.Array,
    options: ReadOptions,
    own: Iterable[str] = (),
    clinical: Iterable[str] = (),
    folder: Folder = None,
) -> Joined:
    """Find what the sheet says of each id of data that is no table.

    --keep takes the data's `own` columns first, and --with takes its `clinical` ones where the sheet has none.
    """
    sheet = LabelSheet(options)
    in_sheet = Names(sheet.source.name, sheet.source.names)
    sheet.leave_with_to(Names("the data", [name for name in clinical if not in_sheet.find(name)]))
    warn_of_idle_options(options | {"drop": (), "categorical": ()}, sheet.source)
    sheet.leave_to(Names("the data", own))
    return sheet.join(ids, folder)


def _read_with_sheet(data: Any, options: ReadOptions, sink: Sink) -> Table:
    own = options | {"label": None, "group": None, "label_pattern": None}
    source = open_table(data, own | {"label": options["label"]})
    if isinstance(source, Columns):
        # A copy of the sheet's label or group in the table must not become a feature.
        names = Names(source.name, source.names)
        own |= {"label": names.first([options["label"]]), "group": names.first([options["group"]])}
    elif "id" not in source.vectors and not options["columns"]:
        own["id"] = None  # the sheet's ids are row numbers
    # --format and --columns describe the data; --sheet applies to the first file that is a workbook.
    title = None if source.format == "excel" else options["sheet"]
    sheet = LabelSheet(options | {"format": None, "columns": (), "sheet": title}, own["group"] is None)
    sheet.leave_with_to(Names(source.name, asked_with(options)))  # a table of features has all of a model's
    warn_of_idle_options(own, source, sheet.source)
    own["keep"] = sheet.leave_to(keepable(source) if isinstance(source, Columns) else Names(source.name, ()))
    group = sheet.roles.columns.get("group")
    if group and own["group"] and folded(group) != folded(own["group"]):
        where = f"on {source.name}: the groups are {group!r} of {sheet.source.name}"
        warn_unused([given_as("group", options["group"])], where)
    table = _read(source, own, sink)
    if table.ids is None and isinstance(source, Columns):
        raise InputError(f"--label-file needs --id, to name the column that it shares with {source.name}.")
    joined = sheet.join(pa.array(range(table.rows), pa.int64()) if table.ids is None else table.ids)
    schema = replace(
        joined.described(table.schema),
        label=sheet.roles.columns.get("label"),
        group=group or table.schema.group,
        label_pattern=sheet.roles.pattern,
    )
    groups = table.groups if joined.groups is None else joined.groups
    return Table(
        schema,
        table.rows,
        table.ids,
        joined.labels,
        groups,
        table.kept | joined.kept,
        table.keys | joined.keys,
    )


def _read(source: Columns | Numbers, options: ReadOptions, sink: Sink) -> Table:
    if isinstance(source, Columns):
        return _read_columns(source, options, sink)
    if (names := _names_for(source, options)) is None:
        table = _read_numbers(source, options, sink)
    else:
        settled: Any = dict.fromkeys(source.vectors)
        pattern = None if "label" in settled else options["label_pattern"]
        table = _read_columns(
            _as_columns(source, names), options | settled | {"label_pattern": pattern}, sink
        )
    roles: Any = {role: name for role, (name, _) in source.vectors.items()}
    values: Any = {f"{role}s": vector for role, (_, vector) in source.vectors.items()}
    return replace(table, schema=replace(table.schema, **roles), **values)


def _read_columns(source: Columns, options: ReadOptions, sink: Sink) -> Table:
    model_schema = options["model_schema"]
    if model_schema and not source.names and not any(batch.rows for batch in source.batches(Request(()))):
        return Table(Schema(model_schema.features, model_schema.named), 0)  # a frame with nothing in it
    roles = find_roles(source, options)
    selection, sample = select_features(source, roles, options)
    roles = roles.with_keys(source, options, selection.columns)
    gathered, rows = RoleColumns(source, roles), 0
    for batch in sample.batches(selection.request(gathered.wanted, key_sources(roles.keys))):
        gathered.add(batch)
        for block in selection.encode(batch):
            sink(block)
        rows += batch.rows
    ids = gathered.ids()
    schema = finished_schema(source, options, roles, selection, None if ids is None else gathered.names["id"])
    labels, groups = gathered.values("label"), gathered.values("group")
    return Table(schema, rows, ids, labels, groups, gathered.kept(), gathered.keys())


def finished_schema(
    source: Columns, options: ReadOptions, roles: Roles, selection: Selection, ids: str | None
) -> Schema:
    """Review the features once all rows are seen, and say what became of the row names. `ids` is their column."""
    features, set_aside = selection.finish(source.name), dict(selection.set_aside)
    if options["model_schema"] is None:
        if roles.row_names is not None and roles.row_names == ids:
            messages.note(f"The row names ({roles.row_names!r}) are the id, and no feature.")
        elif roles.row_names is not None:
            set_aside[roles.row_names] = guards.ROW_NAMES
            guards.announce({roles.row_names: guards.ROW_NAMES})
    named: Any = roles.columns | {"id": ids}
    return Schema(
        features,
        label_pattern=roles.pattern,
        set_aside=set_aside,
        missing=options["missing"],
        keys=roles.keys,
        order=declared_order(source, roles) if options["model_schema"] is None else (),
        categorical=tuple(options["categorical"]),
        **named,
    )


def _names_for(source: Numbers, options: ReadOptions) -> Sequence[str] | None:
    """Return the names to read the numbers under, or None if they can be passed on as they are."""
    model_schema, given = options["model_schema"], options["columns"]
    if given:
        if len(given) != source.width:
            raise InputError(
                f"--columns gives {len(given)} names, but {source.name} has {source.width} columns."
            )
        return header_names(given)
    if options["keep"] and source.names is not None:
        return source.names
    if model_schema is None:
        return source.names if options["drop"] or options["categorical"] else None
    if model_schema.named and source.names is not None:
        return source.names if any(model_schema.levels) or source.names != model_schema.names else None
    # Its numbers are values of categories, not their codes.
    return (
        model_schema.names if any(model_schema.levels) and len(model_schema.names) == source.width else None
    )


def _as_columns(source: Numbers, names: Sequence[str]) -> Columns:
    def batches(_: Request) -> Iterator[Batch]:
        done = 0
        for block in source.blocks():
            columns = {name: pa.array(block[:, position]) for position, name in enumerate(names)}
            yield Batch(columns, len(block), rows_after(source.name, done))
            done += len(block)

    return Columns(source.name, names, batches, source.format)


def _read_numbers(source: Numbers, options: ReadOptions, sink: Sink) -> Table:
    asked: list[tuple[str, str]] = [(role, name) for role in ROLES if (name := _unmet(role, source, options))]
    asked += [(options["keep_flag"].removeprefix("--"), name) for name in options["keep"]]
    if options["model_schema"] is None:
        asked += [("drop", glob) for glob in options["drop"]] + [
            ("categorical", n) for n in options["categorical"]
        ]
    for option, value in asked:
        raise InputError(
            f"{source.name} has no header, so --{option} {value!r} names nothing. "
            "Name its columns with --columns, or give labels with --label-file."
        )
    if "id" in source.vectors:
        name, ids = source.vectors["id"]
        check_ids(ids, f"{source.name}, array {name!r}", options["unique_ids"])
    rows = 0
    for block in source.blocks():
        sink(block)
        rows += len(block)
    schema = Schema(tuple(map(Feature, source.names))) if source.names else Schema.positional(source.width)
    return Table(replace(schema, label_pattern=options["label_pattern"], missing=options["missing"]), rows)


def _unmet(role: Role, source: Numbers, options: ReadOptions) -> str | None:
    """Return the name that an option gives for a role, unless the role's vector bears it."""
    name = options[role]
    return (
        None if name and role in source.vectors and folded(name) == folded(source.vectors[role][0]) else name
    )


def warn_of_idle_options(options: ReadOptions, data: Columns | Numbers, sheet: Columns | None = None) -> None:
    """Warn of each option that neither the data nor its label sheet has a use for."""
    formats, model_schema = {data.format, sheet and sheet.format}, options["model_schema"]
    columns = data.names if isinstance(data, Columns) else _names_for(data, options)
    given = Names(data.name, header_names(options["columns"]))
    repeats_training = model_schema and all(map(given.matching, model_schema.names))
    is_used = {
        "format": isinstance(data, Columns) if decimal_mark(options) else data.format != "memory",
        "encoding": formats & {"csv", "arff", "libsvm"},
        "sheet": "excel" in formats,
        "columns": isinstance(data, Numbers)
        or data.format not in ("memory", *SELF_NAMED)
        or repeats_training,
        "label_pattern": isinstance(data, Columns)
        or (data.format != "libsvm" if "label" in data.vectors else columns is not None),
    }
    idle: dict[str, Any] = {option: options.get(option) for option, used in is_used.items() if not used}
    if isinstance(data, Numbers) and columns is not None:  # without columns these are refused
        idle |= {role: _unmet(role, data, options) for role in data.vectors}
    if columns is not None or model_schema:
        idle |= _idle_names(Names(data.name, columns or ()), options)
    where = f"on {data.name}".replace("on The ", "on the ", 1)
    warn_unused((given_as(option, value) for option, value in idle.items() if value), where)


def _idle_names(columns: Names, options: ReadOptions) -> dict[str, list[str]]:
    """Find what in --drop and --categorical is overruled, by the model or by another option."""
    globs, names, model_schema = options["drop"], options["categorical"], options["model_schema"]
    if model_schema is None:
        no_features = columns.dropped(globs, strict=False) | {columns.first([options[r]]) for r in ROLES[1:]}
        return {"categorical": [name for name in names if columns.find(name) in no_features - {None}]}
    lists = {element[0] for element in map(element_of, model_schema.names) if element}
    features = Names("the model", [*model_schema.names, *lists])
    categorical = {folded(f.name) for f in model_schema.features if f.categories is not None}
    categorical |= {folded(model_schema.label or "label"), *(() if model_schema.named else ROLES)}
    return {
        # A model without names goes by position, so there --drop still takes columns away.
        "drop": [
            g for g in globs if (features.matching(g) if model_schema.named else not columns.matching(g))
        ],
        "categorical": [name for name in names if folded(name) not in categorical],
    }
