"""Read zarr where it lies: a feature store, or someone else's arrays. Options know a store's columns by their names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.inputs.archives.headers import has_headers
from distclass.inputs.given_roles import group_pattern, outside_roles
from distclass.inputs.reader import Block, Reader, stored_reader
from distclass.inputs.storing import take_census
from distclass.inputs.tables.clinical import asked_with, beside, refuse_roles, refuse_with
from distclass.inputs.tables.columns import (
    ROLES,
    CellError,
    Names,
    ReadOptions,
    asked_or_trained,
    folded,
    target_names,
)
from distclass.inputs.tables.conversion.spelling import Spelling
from distclass.inputs.tables.idle import warn_of_idle_options
from distclass.inputs.tables.joining import folder_of
from distclass.inputs.tables.keys import MOST_KEYS, key_columns, names_identity
from distclass.inputs.tables.label_sheet import LabelSheet, open_sheet
from distclass.inputs.tables.missing import Codes, coded_columns
from distclass.inputs.tables.where import Condition, no_row_meets, parse_where, resolved
from distclass.messages import warn
from distclass.store.columns import distinct_values
from distclass.store.feature_store import Dataset
from distclass.store.schema import COLUMNS_VIEW, KeyKind, Schema, described_views

_SPARE = "target:"


def repeating(store: Dataset, options: Any) -> list[str]:
    """Name the options that only say what a store says already."""
    schema = store.schema
    said = {
        role: {getattr(schema, role), role * (role in store.columns)}
        for role in (*ROLES, "label_pattern", "case", "case_pattern")
    }
    said["label"] |= set(schema.targets)
    said["targets"] = {*schema.targets, schema.label if "label" in store.columns else None}
    said["categorical"] = {each.name for each in schema.features if each.categories is not None}
    said["with_"], said["missing"] = {each.name for each in schema.with_features}, set(schema.missing)
    given = {name: [value] if isinstance(value := options[name] or (), str) else value for name in said}
    return [
        name for name in said if set(map(folded, given[name])) <= set(map(folded, filter(None, said[name])))
    ]


def warn_of_lost_keys(store: Dataset, options: ReadOptions) -> None:
    """A store of format 1 or 2 may have left a key behind: in a table, a sheet or a DICOM header."""
    schema = store.schema
    is_grouped = (
        "group" in store.columns
        or options["group"]
        or options["groups"] is not None
        or group_pattern(options)
    )
    if store.format > 2 or is_grouped or not options["finds_keys"]:
        return
    if (
        (schema.id or has_headers(store.columns["id"].read()))
        if schema.extractor
        else (schema.set_aside or schema.id_pattern)
    ):
        warn(
            f"{store.name!r} is of a format that does not record who the patients are. If a DICOM tag or a "
            "column of its source names them, the figures may run high: ingest the source again."
        )


def read_stored(workspace: Workspace, store: Dataset, options: ReadOptions) -> tuple[Reader, Dataset | None]:
    """Make the reader of what the options choose. Also give the store as it lies, if they change no row or feature."""
    own, model, sheet = store.schema, options["model_schema"], None
    kept = store.kept.names if store.kept else []
    clinical = Names(store.name, [each.name for each in own.with_features])
    if options["label_file"]:
        table = open_sheet(options)
        warn_of_idle_options(options, sheet=table)
        features = [
            name for name in asked_with(options) if table.columns.find(name) or not clinical.find(name)
        ]
        sheet = LabelSheet(
            table, options, features, Names(store.name, [*_origins(own, store.columns), *kept])
        )
    elif model and not own.with_features:
        refuse_with(options, store.name)
    # The targets that are not chosen are there for --where and --keep.
    spare = {_SPARE + name: store.columns[own.label_columns[name]] for name in own.targets}
    chosen = _with_chosen_labels(store, options, sheet)
    store = replace(chosen, columns=chosen.columns | spare)
    pattern = group_pattern(options) if options["group_pattern"] or "group" not in store.columns else None
    folder = folder_of(store.images, bool(own.image_column))
    added, whole = outside_roles(
        workspace, stored_reader(replace(store, kept=None), ()), options, sheet, pattern, folder
    )
    codes = Codes(
        options["missing"] if sheet else ()
    )  # which came with the sheet, and hold for the store too
    whole = replace(whole, missing=tuple(dict.fromkeys([*own.missing, *codes.given])))
    places = _places(whole, len(own.features), options, store.name)
    origins = _origins(whole, {**store.columns, **added.columns})
    names = Names(f"The store {store.name}", [*origins, *kept, *added.kept])
    use = f"{options['keep_flag']}; store it with `ingest --keep`, or give --label-file"
    asked = list(dict.fromkeys(names.require(name, use) for name in options["keep"]))
    # A copy of a store has all that it kept.
    keep, conditions = asked or ([] if model else kept), resolved(parse_where(options["where"]), names)
    schema = _narrowed(whole, places, options)
    keys = {name: kind for name, kind in schema.keys.items() if name not in whole.keys}
    view = _View(whole, schema, origins, conditions, keep, places, codes, keys, store.format < 4)
    is_whole = not (conditions or asked or added.X.shape[1] or codes) and schema == whole
    lying = (
        replace(chosen, schema=whole, kept=None).with_columns(workspace.scratch, added.columns)
        if is_whole
        else None
    )
    if not {*keep, *(one.column for one in conditions)}.intersection(kept):
        store = replace(store, kept=None)
    is_counted = conditions or "label" in added.columns or "label" not in store.columns
    reader = stored_reader(store, () if is_counted else take_census(workspace, store).labels).beside(
        added, whole
    )
    if not conditions:
        bare = None if asked else reader.without_features().mapped(_without_spare, schema=schema)
        return replace(reader.mapped(view, schema=schema), bare=None if keys else bare), lying
    view.choose(0, reader.empty)  # a value of the wrong type is refused before any row is read
    chunks = reader.every(store.X.chunk_rows)
    counts, labels = zip(*reader.each(workspace, "survey", view.survey, chunks, "Choosing rows"), strict=True)
    if not sum(counts):
        warn(no_row_meets(conditions, store.name))
    distinct = list(dict.fromkeys(label for found in labels for label in found))
    return reader.chosen(chunks, counts, view.choose).mapped(view, schema=schema, labels=distinct), None


def _with_chosen_labels(store: Dataset, options: ReadOptions, sheet: LabelSheet | None) -> Dataset:
    """Keep the targets that the options or a model name. --label, or a model's, may name one of them too."""
    own, model, wanted = store.schema, options["model_schema"], target_names(options)
    if not (own.targets or wanted):
        return store
    if options["y"] is not None or (sheet and sheet.roles.labels):
        return store.without_labels()
    names = Names(store.name, own.targets or [own.label or "label"] * ("label" in store.columns))
    if wanted:
        return store.with_targets(list(names.one_each(wanted).values()))
    if not (options["label"] or model):
        return store
    found = names.first([asked_or_trained(options, "label")])
    return store.of_target(found) if found else store.without_labels()


def _without_spare(block: Block) -> Block:
    return replace(
        block, columns={key: own for key, own in block.columns.items() if not key.startswith(_SPARE)}
    )


def _origins(schema: Schema, columns: Mapping[str, Any]) -> dict[str, str | int]:
    """Say where each name is found: under a role, or at a feature's place. Any other is a kept column."""
    roles: dict[str, str] = {
        name: role for role in ROLES if role in columns for name in (role, getattr(schema, role) or role)
    }
    roles |= {name.removeprefix(_SPARE): name for name in columns if name.startswith(_SPARE)}
    roles |= schema.label_columns if schema.targets else {}
    return roles | {name: place for place, name in enumerate(schema.names)}


def _places(schema: Schema, own: int, options: ReadOptions, name: str) -> list[int]:
    """Find the features that stay: of the store's `own` and a sheet's, those that --drop and a model's views leave."""
    features, clinical = schema.features, schema.features[own:]
    roles = {column: target or schema.label for target, column in schema.label_columns.items()}
    refuse_roles(roles | {"group": schema.group}, [each.name for each in clinical], name)
    anew = {folded(each.name) for each in clinical}
    places = [
        at
        for at, each in enumerate(features)
        if at >= own or each.view != COLUMNS_VIEW or folded(each.name) not in anew
    ]
    beside([features[at] for at in places if at < own], clinical, options)
    names = Names(name, schema.names)
    # A sheet's label may be a column that the store has as a feature.
    labels = () if options["model_schema"] else roles.values()
    dropped = {names.first([each]) for each in (options["held_out"], *labels)}
    for glob in options["drop"]:
        matches = [each.name for each in features if glob == f"{each.view}.*"] or names.matching(glob)
        if not matches and not Names(name, schema.set_aside).matching(glob):
            warn(f"--drop {glob!r} matches no column of {name!r}.")
        dropped.update(matches)
    if dropped.issuperset(schema.names):
        raise InputError(f"--drop leaves no feature of {name!r}.")
    measured = described_views(schema.extractor).keys()
    used = described_views(getattr(options["model_schema"], "extractor", None))
    unused = (
        measured - used if measured & used.keys() else ()
    )  # else there is no model, or it will refuse these rows
    return [at for at in places if features[at].name not in dropped and features[at].view not in unused]


def _narrowed(schema: Schema, places: list[int], options: ReadOptions) -> Schema:
    """Keep some features. The columns of a table that --drop leaves out become keys, as they do in the table."""
    features = [schema.features[at] for at in places]
    wanted = {folded(name) for name in (options["held_out"] or "", *(each.name for each in features))}
    dropped = [
        each.name
        for each in schema.features
        if options["finds_keys"] and schema.is_column(each) and folded(each.name) not in wanted
    ]
    keys: dict[str, KeyKind] = {
        name: "identity" if names_identity(name) else "column" for name in dropped[:MOST_KEYS]
    }
    categorical = tuple(dict.fromkeys([*schema.categorical, *options["categorical"]]))
    return replace(schema.narrowed(features), keys=keys | schema.keys, categorical=categorical)


@dataclass(frozen=True)
class _View:
    """What tasks make of a block of the store."""

    whole: Schema  # of the block
    schema: Schema  # of the result
    origins: dict[str, str | int]
    conditions: Sequence[Condition]
    keep: Sequence[str]
    places: list[int]  # of the features that stay
    codes: Codes
    keys: Mapping[str, KeyKind]  # the features that are left out, and so may be keys
    is_untyped: bool  # before format 4, a store did not record which columns were float32

    def column(self, name: str, block: Block) -> pa.Array:
        """Give a column in the type that it had in its table."""
        if name in block.kept or isinstance(origin := self.origins[name], str):
            return block.kept[name] if name in block.kept else block.columns[str(origin)]
        values, feature = pa.array(block.X[:, origin], from_pandas=True), self.whole.features[origin]
        if feature.categories is not None:
            return pa.array(feature.categories, pa.string()).take(values.cast(pa.int64()))
        kind = feature.dtype or (
            "float" if feature.view == COLUMNS_VIEW else None
        )  # --with is stored as float32
        return values.cast(kind, safe=False) if kind else values

    def choose(self, _first_row: int, block: Block) -> np.ndarray:
        def holds(one: Condition) -> np.ndarray:
            values = self.column(one.column, block)
            if (
                self.is_untyped
                and values.type == pa.float64()
                and pc.not_equal(values, pc.floor(values)).true_count
            ):
                values = (
                    narrow
                    if (narrow := values.cast(pa.float32(), safe=False)).cast(values.type).equals(values)
                    else values
                )
            try:
                return one.holds(Spelling(compared=[one.column]).typed(values, one.column, one))
            except CellError as error:
                raise InputError(f"Column {one.column!r}: {error}") from None

        return np.flatnonzero(reduce(np.logical_and, map(holds, self.conditions)))

    def survey(self, rows: range, block: Block) -> tuple[int, list[Any]]:
        chosen, labels = self.choose(rows.start, block), block.columns.get("label")
        return len(chosen), [] if labels is None else distinct_values(labels.take(chosen))

    def __call__(self, block: Block) -> Block:
        X = self.codes.from_block(block.X, coded_columns(self.whole)) if self.codes else block.X
        X = X if len(self.places) == X.shape[1] else np.take(X, self.places, axis=1)
        columns = _without_spare(block).columns
        columns |= key_columns(self.keys, {name: self.column(name, block) for name in self.keys})
        if self.schema.extractor != self.whole.extractor:  # an image fails if all of the remaining views did
            is_lost = pa.array(np.isnan(X[:, : X.shape[1] - len(self.schema.with_features)]).all(axis=1))
            error = pc.coalesce(columns["error"], pc.if_else(is_lost, columns["warning"], None))
            columns |= {"error": error, "warning": pc.if_else(is_lost, None, columns["warning"])}
        return Block(X, columns, {name: self.column(name, block) for name in self.keep})
