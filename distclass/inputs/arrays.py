"""DATA that is a matrix already: an array in memory, a feature store, or someone else's zarr."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, cast

import numpy as np
import pyarrow as pa
from dask.base import is_dask_collection

from distclass.compute.graph import Graph, Node
from distclass.compute.matrix import Lazy, Matrix
from distclass.compute.plan import Cost, Step
from distclass.errors import InputError
from distclass.inputs import foreign_zarr
from distclass.inputs.archives.corrections import has_corrected_names
from distclass.inputs.fingerprint import fingerprint
from distclass.inputs.reader import Reader, stored_reader
from distclass.inputs.source import COPY_SECONDS_A_BYTE, Roles, Source, checked_role
from distclass.inputs.store_view import origins_of, view_of, viewed_schema, without_features
from distclass.inputs.storing import first_unusable, refuse_unusable
from distclass.inputs.tables.clinical import Clinical, beside, refuse_roles, refuse_with
from distclass.inputs.tables.columns import Names, folded, read_options
from distclass.inputs.tables.joining import folder_of
from distclass.inputs.tables.reading import join_label_sheet
from distclass.inputs.tables.role_types import unsigned_ids
from distclass.messages import warn
from distclass.options.parsing import warn_unused
from distclass.store import feature_store
from distclass.store.arrays import StoredArray
from distclass.store.columns import RowNumbers
from distclass.store.feature_store import Dataset, finish_store
from distclass.store.location import Location
from distclass.store.schema import COLUMNS_VIEW, Feature, Schema, described_views

_OF_A_SHEET = ("label", "id", "group", "label_pattern", "sheet")


class _MatrixSource(Source):
    """Rows of numbers that no table reader sees."""

    def _check_options(
        self, honoured: Sequence[str] = (), cure: str = "Pass y= and groups=, or a table"
    ) -> None:
        super()._check_options()
        if set(self.options["missing"]) <= set(getattr(self.options["model_schema"], "missing", ())):
            honoured = [*honoured, "missing"]  # by the model itself
        refused = (
            "drop",
            "columns",
            "categorical",
            "label_file",
            "keep",
            "with_",
            "missing",
            "group_pattern",
        )
        for name, given in self._given(*_OF_A_SHEET, *refused).items():
            if name not in honoured:
                raise InputError(f"{given} cannot be applied to {self.name!r}. {cure}.")
        if self.options["label_file"] is None:
            warn_unused(self._given("format", "encoding").values(), f"on {self.name!r}")


def _write_chunk(X: StoredArray, start: int, block: np.ndarray, checked: tuple[str, Schema] | None) -> None:
    if checked:
        refuse_unusable(first_unusable(block, start), *checked)
    X.write(start, block)


class ArraySource(_MatrixSource):
    """A NumPy or Dask array, or whatever NumPy can make one of."""

    name = "the array"

    def write_store(self, store: Location) -> Dataset:
        array = self.data
        if not hasattr(array, "dtype") or not hasattr(array, "shape") or array.dtype == object:
            array = _as_numbers(array)
        _check_matrix(self.name, array.shape, array.dtype)
        schema = self._with_given_roles(Schema.positional(array.shape[1]))
        if is_dask_collection(array):
            matrix = self._lazy(array)
            return self._copy(store, matrix, schema, self._given_roles(matrix.rows))
        roles, (rows, width) = self._given_roles(array.shape[0]), array.shape
        X = self._declare(store, rows, width, _unmasked(array[:0]).dtype)
        for chunk in () if self.workspace.dry_run else X.chunks:
            _write_chunk(X, chunk.start, _unmasked(array[chunk.start : chunk.stop]), self._checked_as(schema))
        return finish_store(store, self.name, X, schema, roles)

    def _lazy(self, array: Any) -> Lazy:
        from dask.array.utils import meta_from_array

        if isinstance(meta_from_array(array), np.ma.MaskedArray):
            array = array.map_blocks(_unmasked, meta=_unmasked(meta_from_array(array)))
        if np.isnan(array.shape).any():
            with self.workspace.runner.as_scheduler():
                array = array.copy().compute_chunk_sizes()
        return Lazy(array)

    def _copy(self, store: Location, matrix: Matrix, schema: Schema, roles: Roles) -> Dataset:
        """Have the workers write the store, each chunk by one task."""
        X = self._declare(store, matrix.rows, matrix.width, matrix.dtype)
        cost = Cost(COPY_SECONDS_A_BYTE * matrix.rows * matrix.row_bytes, 4 * X.chunk_rows * matrix.row_bytes)
        runner = self.workspace.runner_for(cost.seconds, writes=[X.location])

        def write(graph: Graph, rows: range) -> Node:
            checked = graph.once("columns", lambda: graph.constant("columns", self._checked_as(schema)))
            return graph.add("ingest", _write_chunk, X, rows.start, matrix.take(graph, rows), checked)

        if self.workspace.dry_run:
            self.workspace.planned.append(Step("ingest", 2 * len(X.chunks), cost))
        else:
            runner.map(write, X.chunks, "Writing the feature store")
        return finish_store(store, self.name, X, schema, roles)

    def _checked_as(self, schema: Schema) -> tuple[str, Schema] | None:
        return None if self.options["model_schema"] else (self.name, schema)


class _InPlaceSource(_MatrixSource):
    """zarr, which workers read where it lies."""

    _sheet_kept: Mapping[str, pa.Array] = MappingProxyType({})
    _clinical = Clinical()  # from the sheet, in place of stored columns of the same names

    @abstractmethod
    def _open(self) -> tuple[Dataset, Roles]:
        """Open the rows, and read the roles that are not in our own format."""

    @property
    def _sheet_options(self) -> tuple[str, ...]:
        of_with = ("with_", "categorical") if self.options["with_"] else ()
        return ("label_file", "keep", "missing", *_OF_A_SHEET, *of_with) if self.options["label_file"] else ()

    @cached_property
    def _with_roles(self) -> tuple[Dataset, Roles]:
        (dataset, roles), options = self._open(), self.options
        schema = dataset.schema
        is_regrouped = self._group_pattern and (options["group_pattern"] or "group" not in dataset.columns)
        ids = roles.get("id", dataset.column("id")) if options["label_file"] or is_regrouped else None
        if options["label_file"]:
            clinical, folder = (
                [each.name for each in schema.with_features],
                folder_of(dataset.images, bool(schema.image_column)),
            )
            joined = join_label_sheet(unsigned_ids(ids), options, origins_of(dataset), clinical, folder)
            labels, groups, self._sheet_kept, self._clinical = (
                joined.labels,
                joined.groups,
                joined.kept,
                joined.clinical,
            )
            schema = replace(
                joined.described(schema),
                missing=tuple(dict.fromkeys([*schema.missing, *options["missing"]])),
            )
            roles |= joined.keys | {
                role: values for role, values in (("label", labels), ("group", groups)) if values is not None
            }
            if groups is not None:
                schema = replace(schema, group=options["group"] or schema.group, group_pattern=None)
            if labels is not None:
                schema = replace(
                    schema, label=options["label"] or "label", label_pattern=options["label_pattern"]
                )
        elif options["model_schema"] and not schema.with_features:
            refuse_with(options, self.name)
        if is_regrouped:
            schema, grouped = self._grouped(schema, ids)
            roles |= grouped
        return replace(dataset, schema=self._with_given_roles(schema)), roles | self._given_roles(
            dataset.rows
        )

    @cached_property
    def _features(self) -> tuple[Feature, ...]:
        """The data's own and the sheet's, less those that --drop names or a model's views leave out."""
        whole, clinical = self._with_roles[0].schema, self._clinical.features
        refuse_roles(
            {"label": whole.label, "group": whole.group}, [each.name for each in clinical], self.name
        )
        anew = {folded(each.name) for each in clinical}
        own = [each for each in whole.features if each.view != COLUMNS_VIEW or folded(each.name) not in anew]
        features = beside(own, clinical, self.options)
        names, dropped = Names(self.name, [each.name for each in features]), set[str]()
        for glob in self.options["drop"]:
            in_view = [each.name for each in features if glob == f"{each.view}.*"]
            is_no_feature = Names(self.name, whole.set_aside).matching(glob)
            if not (matches := in_view or names.matching(glob)) and not is_no_feature:
                warn(f"--drop {glob!r} matches no column of {self.name!r}.")
            dropped.update(matches)
        dropped.update(filter(None, [names.first([self.options["held_out"]])]))
        if dropped and all(each.name in dropped for each in features):
            raise InputError(f"--drop leaves no feature of {self.name!r}.")
        model, measured = self.options["model_schema"], described_views(whole.extractor).keys()
        unused = measured - described_views(model.extractor if model else None).keys()
        if unused == measured:  # there is no model, or it will refuse these rows
            unused = set()
        return tuple(each for each in features if each.name not in dropped and each.view not in unused)

    @cached_property
    def schema(self) -> Schema:
        return viewed_schema(self._with_roles[0].schema, self._features, self.options)

    @cached_property
    def _in_place(self) -> Dataset:
        _ = self._first_stamp
        dataset, roles = self._with_roles
        return dataset.with_columns(self.workspace.scratch(), roles) if roles else dataset

    @cached_property
    def dataset(self) -> Dataset:
        self.workspace.enter_context(self.watching())
        is_viewed = self.options["where"] or self.options["keep"] or self._clinical.features
        has_codes = self.options["label_file"] and self.options["missing"]
        if is_viewed or has_codes or self.schema != self._with_roles[0].schema:
            return self.write_store(self.workspace.scratch())
        return replace(self._in_place, kept=None)

    @cached_property
    def reader(self) -> Reader:
        return view_of(
            self.workspace, self._in_place, self._features, self.options, self._sheet_kept, self._clinical
        )

    def write_store(self, store: Location) -> Dataset:
        dataset = self._in_place
        if self.options["where"] or self.options["keep"] or not self.workspace.dry_run:
            bare = self.reader.mapped(without_features)
        else:
            bare = stored_reader(
                replace(dataset, X=replace(dataset.X, shape=(dataset.rows, 0)), kept=None), ()
            )
        return self._fill(store, self.reader, replace(bare, schema=self.schema))


class StoreSource(_InPlaceSource):
    """A feature store."""

    @cached_property
    def _stored(self) -> Dataset:
        _ = self._first_stamp
        return feature_store.open_store(self.data)

    def _stamp(self) -> Any:
        """Not of the whole folder, in which an output may be staged."""
        return [fingerprint(self.data / name) for name in ("zarr.json", "X", *feature_store.COLUMNS, "kept")]

    @property
    def extractor(self) -> dict[str, Any] | None:
        return self._stored.schema.extractor

    def _open(self) -> tuple[Dataset, Roles]:
        stored, options = self._stored, self.options
        is_grouped = "group" in stored.columns or options["group"] or options["groups"] is not None
        if (
            options["finds_keys"]
            and not (is_grouped or self._group_pattern)
            and _lacks_keys(self.data, stored)
        ):
            warn(
                f"{self.name!r} is of a format that does not record who the patients are. If a DICOM tag or a "
                "column of its source names them, the figures may run high: ingest the source again."
            )
        return stored, {}

    def _check_options(self, *_: Any) -> None:
        """An option may repeat what the store says already."""
        options: Any = self.options
        schema = self._stored.schema
        settled = [
            name
            for name in self._given(*_OF_A_SHEET)
            if folded(options[name]) == folded(getattr(schema, name, None) or "")
            or (folded(options[name]) == name and name in self._stored.columns)
        ]
        categorical = {folded(each.name) for each in schema.features if each.categories is not None}
        if categorical.issuperset(map(folded, options["categorical"])):
            settled.append("categorical")
        if set(map(folded, options["with_"])) == {folded(each.name) for each in schema.with_features}:
            settled.append("with_")
        if set(options["missing"]) <= set(schema.missing):
            settled.append("missing")
        super()._check_options(
            ("drop", "keep", "group_pattern", *settled, *self._sheet_options),
            "Give it to `ingest`, with the source",
        )


class ZarrSource(_InPlaceSource):
    """Someone else's zarr array or group."""

    @cached_property
    def _arrays(self) -> tuple[StoredArray, dict[str, StoredArray]]:
        return foreign_zarr.open_foreign(
            self.data, read_options() if self.options["label_file"] else self.options
        )

    def _open(self) -> tuple[Dataset, Roles]:
        X, beside = self._arrays
        _check_matrix(self.name, X.shape, X.dtype)
        rows, names = X.shape[0], {role: array.location.name for role, array in beside.items()}
        schema = replace(Schema.positional(X.shape[1]), **cast(Any, names))
        roles = {
            role: checked_role(array.read(), role, rows, repr(array.location), self.options["unique_ids"])
            for role, array in beside.items()
        }
        return Dataset(self.name, X, schema, {"id": RowNumbers(rows)}), roles

    def _stamp(self) -> Any:
        arrays = [self._arrays[0], *self._arrays[1].values()]
        return [fingerprint(array.location) for array in arrays]

    def _check_options(self, *_: Any) -> None:
        super()._check_options(("label", "id", "group", "group_pattern", *self._sheet_options))


def _lacks_keys(location: Location, store: Dataset) -> bool:
    """Tell whether a store of format 1 or 2 may have left a key behind: in a table, a sheet or a DICOM header."""
    if (feature_store.read_manifest(location) or {})["format"] > 2:
        return False
    if store.schema.extractor is None:
        return bool(store.schema.set_aside or store.schema.id_pattern)
    return bool(store.schema.id) or has_corrected_names(store.columns["id"].read())


def _as_numbers(values: Any) -> np.ndarray:
    try:
        return np.asarray(values, np.float64)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"A {type(values).__name__} is not rows of numbers ({error}). For text columns, pass a DataFrame."
        ) from error


def _check_matrix(name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if len(shape) != 2 or shape[1] == 0:
        raise InputError(f"{name!r} has the shape {tuple(shape)}, and should be rows × features. Reshape it.")
    if np.dtype(dtype).kind not in "biuf" or np.dtype(dtype).itemsize > 8:
        raise InputError(
            f"{name!r} holds {dtype}, and should hold real numbers. For text columns, pass a table."
        )


def _unmasked(block: Any) -> np.ndarray:
    if isinstance(block, np.ma.MaskedArray):
        return np.asarray(np.ma.filled(block.astype(np.result_type(block.dtype, np.float32)), np.nan))
    return np.asarray(block)
