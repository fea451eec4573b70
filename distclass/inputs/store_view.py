"""What --where, --keep and --drop make of a store, whose columns they know by their names in its source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.workspace import Workspace
from distclass.inputs.reader import Block, Reader, stored_reader
from distclass.inputs.storing import take_census
from distclass.inputs.tables.clinical import WITH, Clinical, as_matrix
from distclass.inputs.tables.columns import Names, ReadOptions, folded
from distclass.inputs.tables.keys import MOST_KEYS, key_columns, names_identity
from distclass.inputs.tables.missing import Codes, coded_columns
from distclass.inputs.tables.where import Condition, matching_rows, no_row_meets, parse_where, resolved
from distclass.messages import warn
from distclass.store.feature_store import Dataset
from distclass.store.kept import KeptColumns
from distclass.store.schema import Feature, KeyKind, Schema


def origins_of(dataset: Dataset) -> dict[str, str | int | None]:
    """Say where each name is found: under a role, at a feature's place, or (None) among the kept columns."""
    roles = [role for role in ("id", "label", "group") if role in dataset.columns]
    origins: dict[str, str | int | None] = {role: role for role in roles}
    origins |= {getattr(dataset.schema, role) or role: role for role in roles}
    origins |= {name: place for place, name in enumerate(dataset.schema.names)}
    return origins | dict.fromkeys(dataset.kept.names if dataset.kept else ())


@dataclass(frozen=True)
class _View:
    schema: Schema  # as stored
    origins: dict[str, str | int | None]
    conditions: Sequence[Condition]
    keep: Sequence[str]
    features: list[int] | None  # the places of those that stay; None for all
    clinical: Sequence[str]  # the columns of --with that a sheet adds
    measured: int  # how many of the features are of images, if some of their views are left out; else 0
    codes: Codes  # that came with a sheet, and so hold for the store's own numbers too
    keys: Mapping[str, KeyKind]  # the features that are left out, and so may be keys

    def column(self, name: str, block: Block) -> pa.Array:
        if not isinstance(origin := self.origins[name], int):
            return block.kept[name] if origin is None else block.columns[origin]
        values, categories = (
            pa.array(block.X[:, origin], from_pandas=True),
            self.schema.features[origin].categories,
        )
        return (
            values if categories is None else pa.array(categories, pa.string()).take(values.cast(pa.int64()))
        )

    def choose(self, _first_row: int, block: Block) -> np.ndarray:
        columns = {one.column: _narrowed(self.column(one.column, block)) for one in self.conditions}
        return np.flatnonzero(matching_rows(self.conditions, columns, spelled=True))

    def survey(self, rows: range, block: Block) -> tuple[int, list[Any]]:
        chosen, labels = self.choose(rows.start, block), block.columns.get("label")
        return len(chosen), [] if labels is None else labels.take(chosen).unique().drop_null().to_pylist()

    def __call__(self, block: Block) -> Block:
        X = self.codes.from_block(block.X, coded_columns(self.schema)) if self.codes else block.X
        X = X if self.features is None else np.take(X, self.features, axis=1)
        if self.clinical:
            X = np.hstack([X, as_matrix([block.kept[name] for name in self.clinical], len(X))])
        columns = block.columns | key_columns(
            self.keys, {name: self.column(name, block) for name in self.keys}
        )
        if self.measured:  # an image fails if all of the remaining views did
            is_lost = pa.array(np.isnan(X[:, : self.measured]).all(axis=1))
            error = pc.coalesce(columns["error"], pc.if_else(is_lost, columns["warning"], None))
            columns = columns | {"error": error, "warning": pc.if_else(is_lost, None, columns["warning"])}
        return Block(X, columns, {name: self.column(name, block) for name in self.keep})


def _narrowed(values: pa.Array) -> pa.Array:
    """A store widens float32, whose 0.1 is not that of float64. Fractions that all fit it came from it."""
    if values.type != pa.float64() or not pc.not_equal(values, pc.floor(values)).true_count:
        return values
    narrow = values.cast(pa.float32(), safe=False)
    return narrow if narrow.cast(pa.float64()).equals(values) else values


def viewed_schema(stored: Schema, features: Sequence[Feature], options: ReadOptions) -> Schema:
    """Keep some features. The columns of a table that --drop leaves out become keys, as they do in the table."""
    wanted = {folded(name) for name in (options["held_out"] or "", *(each.name for each in features))}
    dropped = [
        each.name
        for each in stored.features
        if stored.is_column(each) and folded(each.name) not in wanted and options["finds_keys"]
    ]
    keys: dict[str, KeyKind] = {
        name: "identity" if names_identity(name) else "column" for name in dropped[:MOST_KEYS]
    }
    categorical = tuple(dict.fromkeys([*stored.categorical, *options["categorical"]]))
    return replace(stored.narrowed(features), keys=keys | stored.keys, categorical=categorical)


def view_of(
    workspace: Workspace,
    dataset: Dataset,
    features: Sequence[Feature],
    options: ReadOptions,
    of_sheet: Mapping[str, pa.Array],
    clinical: Clinical,
) -> Reader:
    """Read some features of the store and of `clinical`. `of_sheet` are whole columns that a label sheet adds."""
    origins, more = origins_of(dataset) | dict.fromkeys(of_sheet), None
    names, wanted = Names(f"The store {dataset.name}", origins), {feature.name for feature in features}
    added = [WITH + feature.name for feature in clinical.features if feature.name in wanted]
    wanted -= {feature.name for feature in clinical.features}
    conditions = resolved(parse_where(options["where"]), names)
    use = f"{options['keep_flag']}; store it with `ingest --keep`, or give --label-file"
    keep = list(dict.fromkeys(names.require(name, use) for name in options["keep"]))
    if not keep and dataset.kept and options["model_schema"] is None:  # a copy of a store has all of it
        keep = dataset.kept.names
    used = [*keep, *(one.column for one in conditions)]
    if not any(origins[name] is None and name not in of_sheet for name in used):
        dataset = replace(dataset, kept=None)
    if of_sheet := {**of_sheet, **clinical.values}:
        more = KeptColumns.create(workspace.scratch(), list(of_sheet), dataset.X.chunk_rows)
        more.write(0, dict(of_sheet))
    places = [place for place, name in enumerate(dataset.schema.names) if name in wanted]
    stay = None if len(places) == len(dataset.schema.features) else places
    schema = viewed_schema(dataset.schema, features, options)
    measured = (
        len(features) - len(schema.with_features) if schema.extractor != dataset.schema.extractor else 0
    )
    view = _View(
        dataset.schema,
        origins,
        conditions,
        keep,
        stay,
        added,
        measured,
        Codes(options["missing"] if options["label_file"] else ()),
        {name: kind for name, kind in schema.keys.items() if name not in dataset.schema.keys},
    )
    if not conditions:
        return stored_reader(dataset, take_census(workspace, dataset).labels, more).mapped(
            view, schema=schema
        )
    reader = stored_reader(dataset, (), more)
    view.choose(0, reader.empty)  # a value of the wrong type is refused before any row is read
    chunks = reader.every(dataset.X.chunk_rows)
    counts, labels = zip(*reader.each(workspace, "survey", view.survey, chunks, "Choosing rows"), strict=True)
    if not sum(counts):
        warn(no_row_meets(conditions, dataset.name))
    distinct = list(dict.fromkeys(label for found in labels for label in found))
    return reader.chosen(chunks, counts, view.choose).mapped(view, schema=schema, labels=distinct)


def without_features(block: Block) -> Block:
    return replace(block, X=block.X[:, :0].copy())
