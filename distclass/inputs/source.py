"""Decides what DATA is, in one place, and brings every kind of it into a form that workers can read."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pyarrow as pa
from dask.base import is_dask_collection

from distclass.compute.graph import Graph, Node
from distclass.compute.matrix import Lazy, Mapped, Matrix, Stored
from distclass.compute.plan import Cost, Step
from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.images.settings import chosen_extractor, image_keys, require_extractor
from distclass.inputs import foreign_zarr
from distclass.inputs.archives.extraction import extract
from distclass.inputs.archives.files import (
    Archive,
    archive_version,
    holds_images,
    is_image_file,
    list_images,
    path_column,
    read_paths,
)
from distclass.inputs.archives.labels import labelled
from distclass.inputs.arrays import (
    as_numbers,
    check_matrix,
    checked_role,
    first_unusable,
    refuse_unusable,
    unmasked,
)
from distclass.inputs.listing import fingerprint
from distclass.inputs.tables import (
    LabelSheet,
    Names,
    ReadOptions,
    folded,
    is_table,
    join_label_sheet,
    read_options,
    read_table,
    warn_of_idle_options,
)
from distclass.messages import progress, warn
from distclass.options.declared import Reading
from distclass.options.parsing import given_as, parse, pick, warn_unused
from distclass.options.settings import Settings
from distclass.store import feature_store
from distclass.store.arrays import StoredArray, default_chunk_rows
from distclass.store.columns import RowNumbers
from distclass.store.feature_store import Dataset, MatrixWriter, finish_store
from distclass.store.location import Location
from distclass.store.schema import Feature, Schema

Roles = dict[str, pa.Array | None]  # ids, labels and groups, by their names in a store
_COPY_SECONDS_A_BYTE = 2e-9
_OF_A_SHEET = ("label", "id", "group", "label_pattern", "sheet")
_OF_A_FILE = ("format", "encoding")


def open_source(
    workspace: Workspace,
    data: Any,
    options: Reading,
    settings: Settings,
    model_schema: Schema | None = None,
    classes: Sequence[Any] | None = None,
) -> "Source":
    """Tell what DATA is and return its source, once the options are known to suit it. No row is read yet.

    With a model's schema, its columns and roles are looked for, and infinite values are left for it to report.
    Folder names are then labels only if they are among its `classes`.
    """
    reading: ReadOptions = {**parse(Reading, pick(Reading, options)), "model_schema": model_schema}
    place = Location.of(data) if isinstance(data, str | os.PathLike) else foreign_zarr.location_of(data)
    given = workspace, data if place is None else place, reading, settings
    if place is None:
        if not hasattr(data, "columns") and not hasattr(data, "nnz"):
            return ArraySource(*given)
    elif not place.exists():
        raise InputError(f"There is no such file or folder: {place!r}.")
    elif not place.is_dir():
        if is_image_file(place.parent, os.fsencode(place.name)):
            return ArchiveSource(*given, None, classes)
    elif feature_store.read_manifest(place) is not None:
        return StoreSource(*given)
    elif foreign_zarr.is_zarr(place):
        return ZarrSource(*given)
    elif holds_images(place) or (_expects_images(reading) and not is_table(place)):
        return ArchiveSource(*given, None, classes)
    column = path_column(given[1], settings["images"].column, reading)
    return TableSource(*given) if column is None else ArchiveSource(*given, column, classes)


def _expects_images(options: ReadOptions) -> bool:
    return bool(model.extractor if (model := options["model_schema"]) else options["extractor"])


@dataclass(eq=False)
class Source(ABC):
    """DATA of one kind. Each option is honoured, refused, or named in a warning."""

    workspace: Workspace
    data: Any  # a Location, or what the caller has in memory
    options: ReadOptions
    settings: Settings

    def __post_init__(self) -> None:
        self._check_options()

    @property
    def name(self) -> str:
        """What messages call it."""
        return str(self.data) if isinstance(self.data, Location) else "the table"

    @property
    def version(self) -> Any:
        """JSON that changes when the content does; None for data in memory."""
        return fingerprint(self.data) if isinstance(self.data, Location) else None

    @property
    def schema(self) -> Schema:
        return self.dataset.schema

    @property
    def extractor(self) -> dict[str, Any] | None:
        """What measured the features, if they are of images. Unlike `schema`, it never costs a pass over a table."""
        return None

    @property
    def blocks(self) -> list[range]:
        """The runs of rows that a task reads at no extra cost."""
        return self.dataset.X.chunks

    @cached_property
    def dataset(self) -> Dataset:
        """The rows, where workers can read them by path: zarr in place, and the rest in scratch."""
        return self.write_store(self.workspace.scratch())

    @abstractmethod
    def write_store(self, store: Location) -> Dataset:
        """Fill an empty folder with a feature store. In a dry run no features are written."""

    def _check_options(self) -> None:
        """Deal with the options for images, given that these rows hold features already."""
        asked, model = self.options["extractor"], self.options["model_schema"]
        recorded, keys = model.extractor if model else self.extractor, image_keys(self.settings, asked)
        if recorded and (asked or keys):
            require_extractor(recorded, asked, self.settings, "model" if model else "store")
            keys = [key for key in keys if key.startswith("images.")]
        elif asked and model:
            keys.append(given_as("extractor", asked))
        elif asked:
            raise InputError(
                f"--extractor {asked!r} is for images, and {self.name!r} is not a folder of them. "
                "If it is a table of their paths, name the column with --set images.column=NAME."
            )
        warn_unused(keys, f"on {self.name!r}, from which no image is read")

    def _given(self, *names: str) -> dict[str, str]:
        """Spell those of these options that were given, by name."""
        options: Any = self.options
        return {name: given_as(name, options[name]) for name in names if options[name]}

    def _given_roles(self, rows: int) -> Roles:
        """Check the labels and groups that came as y= and groups=."""
        roles: Roles = {}
        for role, keyword, values in (
            ("label", "y=", self.options["y"]),
            ("group", "groups=", self.options["groups"]),
        ):
            if is_dask_collection(values):
                with self.workspace.runner.as_scheduler():
                    values = values.compute()
            if values is not None:
                roles[role] = checked_role(values, role, rows, keyword)
        return roles

    def _regrouped(self, schema: Schema) -> Schema:
        return schema if self.options["groups"] is None else replace(schema, group=None, group_tag=None)

    def _declare(self, store: Location, rows: int, width: int, dtype: np.dtype) -> StoredArray:
        chunk_rows = self.settings[""].chunk_rows or default_chunk_rows(width * np.dtype(dtype).itemsize)
        return StoredArray.create(store / "X", (rows, width), dtype, min(rows, chunk_rows))


class TableSource(Source):
    """A table or an array file, a folder of parts, a frame, or a sparse matrix."""

    def write_store(self, store: Location) -> Dataset:
        writer, unusable, done = MatrixWriter(store, self.settings[""].chunk_rows), None, 0
        with progress("Reading rows", None) as advance:

            def sink(block: np.ndarray) -> None:
                nonlocal unusable, done
                if unusable is None and self.options["model_schema"] is None:
                    unusable = first_unusable(block, done)
                writer.append(block[:0] if self.workspace.dry_run else block)
                done += len(block)
                advance(len(block))

            found = read_table(self.data, self.options, sink)
        refuse_unusable(unusable, self.name, found.schema)
        roles = {"id": found.ids, "label": found.labels, "group": found.groups} | self._given_roles(
            found.rows
        )
        X = writer.close(len(found.schema.features))
        if self.workspace.dry_run:
            X = self._declare(store, found.rows, X.shape[1], X.dtype)
        return finish_store(store, self.name, X, self._regrouped(found.schema), roles)


class _MatrixSource(Source):
    """Rows of numbers that no table reader sees."""

    def _check_options(
        self, honoured: Sequence[str] = (), cure: str = "Pass y= and groups=, or a table"
    ) -> None:
        super()._check_options()
        for name, given in self._given(*_OF_A_SHEET, "drop", "columns", "categorical", "label_file").items():
            if name not in honoured:
                raise InputError(f"{given} cannot be applied to {self.name!r}. {cure}.")
        if self.options["label_file"] is None:
            warn_unused(self._given(*_OF_A_FILE).values(), f"on {self.name!r}")

    def _copy(self, store: Location, matrix: Matrix, schema: Schema, roles: Roles) -> Dataset:
        """Have the workers write the store, each chunk by one task."""
        X, runner = self._declare(store, matrix.rows, matrix.width, matrix.dtype), self.workspace.runner
        runner.require_writable(X.location)

        def write(graph: Graph, rows: range) -> Node:
            checked = graph.once("columns", lambda: graph.constant("columns", self._checked_as(schema)))
            return graph.add("ingest", _write_chunk, X, rows.start, matrix.take(graph, rows), checked)

        if self.workspace.dry_run:
            cost = Cost(
                _COPY_SECONDS_A_BYTE * matrix.rows * matrix.row_bytes, 4 * X.chunk_rows * matrix.row_bytes
            )
            self.workspace.planned.append(Step("ingest", 2 * len(X.chunks), cost))
        else:
            runner.map(write, X.chunks, "Writing the feature store")
        return finish_store(store, self.name, X, schema, roles)

    def _checked_as(self, schema: Schema) -> tuple[str, Schema] | None:
        return None if self.options["model_schema"] else (self.name, schema)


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
            array = as_numbers(array)
        check_matrix(self.name, array.shape, array.dtype)
        schema = Schema.positional(array.shape[1])
        if is_dask_collection(array):
            matrix = self._lazy(array)
            return self._copy(store, matrix, schema, self._given_roles(matrix.rows))
        roles, (rows, width) = self._given_roles(array.shape[0]), array.shape
        X = self._declare(store, rows, width, unmasked(array[:0]).dtype)
        for chunk in () if self.workspace.dry_run else X.chunks:
            _write_chunk(X, chunk.start, unmasked(array[chunk.start : chunk.stop]), self._checked_as(schema))
        return finish_store(store, self.name, X, schema, roles)

    def _lazy(self, array: Any) -> Lazy:
        from dask.array.utils import meta_from_array

        if isinstance(meta_from_array(array), np.ma.MaskedArray):
            array = array.map_blocks(unmasked, meta=unmasked(meta_from_array(array)))
        if np.isnan(array.shape).any():
            with self.workspace.runner.as_scheduler():
                array = array.copy().compute_chunk_sizes()
        return Lazy(array)


class _InPlaceSource(_MatrixSource):
    """zarr, which workers read where it lies."""

    @abstractmethod
    def _open(self) -> tuple[Dataset, Roles]:
        """Open the rows, and read the roles that are not in our own format."""

    @property
    def _sheet_options(self) -> tuple[str, ...]:
        return ("label_file", *_OF_A_SHEET) if self.options["label_file"] else ()

    @cached_property
    def dataset(self) -> Dataset:
        if self.options["drop"]:
            return self.write_store(self.workspace.scratch())
        dataset, roles = self._with_roles()
        return dataset.with_columns(self.workspace.scratch(), roles) if roles else dataset

    def write_store(self, store: Location) -> Dataset:
        dataset, roles = self._with_roles()
        kept = self._kept_columns(dataset.schema.names)
        self.workspace.runner.require_visible(dataset.X.location)
        matrix = Mapped(
            Stored(dataset.X), "drop", partial(np.take, indices=kept, axis=1), len(kept), dataset.X.dtype
        )
        schema = replace(dataset.schema, features=tuple(dataset.schema.features[column] for column in kept))
        return self._copy(
            store, matrix, schema, {name: dataset.column(name) for name in dataset.columns} | roles
        )

    def _with_roles(self) -> tuple[Dataset, Roles]:
        (dataset, roles), options = self._open(), self.options
        schema = dataset.schema
        if options["label_file"]:
            roles["label"], groups = join_label_sheet(
                roles["id"] if "id" in roles else dataset.column("id"), options
            )
            roles |= {} if groups is None else {"group": groups}
            label, group = options["label"] or "label", options["group"] or schema.group
            schema = replace(schema, label=label, group=group, label_pattern=options["label_pattern"])
        return replace(dataset, schema=self._regrouped(schema)), roles | self._given_roles(dataset.rows)

    def _kept_columns(self, features: list[str]) -> list[int]:
        names, dropped = Names(self.name, features), set[str]()
        for glob in self.options["drop"]:
            if not (matches := names.dropped([glob], strict=False)):
                warn(f"--drop {glob!r} matches no column of {self.name!r}.")
            dropped |= matches
        if dropped.issuperset(features):
            raise InputError(f"--drop leaves no feature of {self.name!r}.")
        return [column for column, name in enumerate(features) if name not in dropped]


class StoreSource(_InPlaceSource):
    """A feature store."""

    @cached_property
    def _stored(self) -> Dataset:
        return feature_store.open_store(self.data)

    @property
    def extractor(self) -> dict[str, Any] | None:
        return self._stored.schema.extractor

    def _open(self) -> tuple[Dataset, Roles]:
        return self._stored, {}

    def _check_options(self, *_: Any) -> None:
        """An option may repeat what the store says already."""
        options: Any = self.options
        settled = [
            name
            for name in self._given(*_OF_A_SHEET)
            if folded(options[name]) == folded(getattr(self._stored.schema, name, None) or "")
            or (folded(options[name]) == name and name in self._stored.columns)
        ]
        super()._check_options(
            ("drop", *settled, *self._sheet_options), "Give it to `ingest`, with the source"
        )


class ZarrSource(_InPlaceSource):
    """Someone else's zarr array or group."""

    def _open(self) -> tuple[Dataset, Roles]:
        X, beside = foreign_zarr.open_foreign(
            self.data, read_options() if self.options["label_file"] else self.options
        )
        check_matrix(self.name, X.shape, X.dtype)
        rows, names = X.shape[0], {role: array.location.name for role, array in beside.items()}
        schema = replace(Schema.positional(X.shape[1]), **cast(Any, names))
        roles = {
            role: checked_role(array.read(), role, rows, repr(array.location))
            for role, array in beside.items()
        }
        return Dataset(self.name, X, schema, {"id": RowNumbers(rows)}), roles

    def _check_options(self, *_: Any) -> None:
        super()._check_options(("label", "id", "group", *self._sheet_options))


@dataclass(eq=False)
class ArchiveSource(Source):
    """A folder of images, one image, or a table or frame with a `column` of their paths."""

    column: str | None
    classes: Sequence[Any] | None

    @cached_property
    def extractor(self) -> dict[str, Any]:
        asked, model = self.options["extractor"], self.options["model_schema"]
        if model is None:
            return chosen_extractor(asked, self.settings)
        if model.extractor is None:
            raise InputError(
                f"{self.name!r} is an image archive, and the model was trained on a table or an array. "
                "Give it data with the same columns, or train a model on images."
            )
        require_extractor(model.extractor, asked, self.settings, "model")
        return model.extractor

    @cached_property
    def archive(self) -> Archive:
        """The listing, with labels and groups."""
        from distclass.images.extractors import restore

        options, features = self.options, tuple(map(Feature, restore(self.extractor).feature_names))
        # --format and --columns describe a table of paths, if there is one.
        of_sheet = options if self.column is None else options | {"format": None, "columns": ()}
        sheet = None if options["label_file"] is None else LabelSheet(of_sheet, needs_group=False)
        if self.column is not None:
            found = read_paths(self.data, self.name, self.column, options, sheet)
        else:
            found = list_images(self.data)
            if sheet is not None:
                warn_of_idle_options(options, sheet.source)
        if options["model_schema"] is None and not len(found):
            raise InputError(
                f"{self.name!r} holds no images. distclass reads PNG, JPEG, TIFF, PGM/PPM, BMP and DICOM."
            )
        found, given = labelled(found, sheet, options, self.classes), self._given_roles(len(found))
        schema = replace(self._regrouped(found.schema), features=features, extractor=self.extractor)
        return replace(
            found,
            labels=given.get("label", found.labels),
            groups=given.get("group", found.groups),
            schema=schema,
        )

    @property
    def schema(self) -> Schema:
        return self.archive.schema

    @property
    def version(self) -> Any:
        return archive_version(self.archive, super().version if self.column else None)

    def write_store(self, store: Location) -> Dataset:
        dataset, tag = extract(self.workspace, self.archive, self.settings, store), self.schema.group_tag
        # To train as if grouped, when no group was found, would give a flattering estimate.
        if tag and self.options["model_schema"] is None and not self.workspace.dry_run:
            measured = dataset.rows - dataset.value_counts("error").total()
            if measured and not dataset.value_counts("group"):
                raise InputError(
                    f"No image of {self.name!r} has a value for the DICOM tag {tag!r}. "
                    "Name another tag with --group, or give the groups in --label-file."
                )
        return dataset

    def _check_options(self) -> None:
        _ = self.extractor  # a wrong one is the first thing to report
        cures = {
            "drop": "Ingest the images, then give it with the store",
            "categorical": "Their features are all numbers",
        }
        if self.column is None and self.options["label_file"] is None:
            of_a_table = ("label", "id", "sheet", "columns", *_OF_A_FILE)
            cures |= dict.fromkeys(of_a_table, "It describes a table: add --label-file, or leave it out")
        for name, given in self._given(*cures).items():
            raise InputError(f"{given} cannot be applied to the images of {self.name!r}. {cures[name]}.")
        if self.column is not None:
            return
        if (column := self.settings["images"].column) is not None:
            raise InputError(
                f"images.column {column!r} is for a table of paths, which {self.name!r} is not. Leave it out."
            )
        for keyword, values in (("y", self.options["y"]), ("groups", self.options["groups"])):
            if values is not None:
                raise InputError(
                    f"{keyword}= cannot be applied to the images of {self.name!r}. Pass label_file=."
                )
