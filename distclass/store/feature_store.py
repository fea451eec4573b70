"""The feature store: a zarr group whose manifest, in the group's attributes, is written last."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError
from distclass.store import kept, networks
from distclass.store.arrays import ARRAY_FILE, StoredArray, create_group, in_chunks
from distclass.store.columns import Column, StoredColumn, value_counts
from distclass.store.formats import Format, read_json
from distclass.store.hashes import file_hashes
from distclass.store.kept import KeptColumns
from distclass.store.location import Location
from distclass.store.publish import Output
from distclass.store.schema import KEY_COLUMN, LABEL_COLUMN, Schema, label_column
from distclass.store.targets import by_target

if TYPE_CHECKING:
    from distclass.inputs.reader import Block

FORMAT = Format("feature store", 6)
COLUMNS = ("id", "label", "group", "error", "warning", "source_version")
ANY_COLUMN = re.compile("|".join([*COLUMNS, LABEL_COLUMN.pattern, KEY_COLUMN]))
OWN_FILES = rf"zarr\.json|(X|{ANY_COLUMN.pattern})(_missing)?/{ARRAY_FILE}|{kept.FILES}|{networks.FILES}"
CENSUS_ROWS = 2**20


@dataclass(frozen=True)
class Census:
    """Counts of some rows, which add up."""

    labels: Counter[Any] = field(default_factory=Counter)
    grouped: int = 0
    failed: int = 0
    first_failure: tuple[Any, str] | None = None  # its id and error
    warned: int = 0
    first_warning: tuple[Any, str] | None = None
    of_targets: Counter[tuple[str, Any]] = field(default_factory=Counter)  # by target and label

    def __add__(self, other: "Census") -> "Census":
        self.labels.update(other.labels)  # in place, since there may be a label for every folder
        self.of_targets.update(other.of_targets)
        failures = self.failed + other.failed, self.first_failure or other.first_failure
        warnings = self.warned + other.warned, self.first_warning or other.first_warning
        return Census(self.labels, self.grouped + other.grouped, *failures, *warnings, self.of_targets)


@dataclass(frozen=True)
class Dataset:
    """Rows that workers can read by path."""

    name: str  # for messages: what the user gave
    X: StoredArray
    schema: Schema
    columns: dict[str, Column]  # those of COLUMNS, of which "id" is always there, the targets and the keys
    kept: KeptColumns | None = None
    images: str | None = (
        None  # the archive, or the table of paths, that was measured. Reports show pictures from it
    )
    format: int = FORMAT.version  # that it was written in

    @property
    def rows(self) -> int:
        return self.X.shape[0]

    @property
    def grouped_by(self) -> str | None:
        return (self.schema.group or "groups") if "group" in self.columns else None

    @property
    def stored_columns(self) -> dict[str, StoredColumn]:
        """All but ids that are only row numbers."""
        return {name: column for name, column in self.columns.items() if isinstance(column, StoredColumn)}

    def column(self, name: str, rows: range | np.ndarray | None = None) -> pa.Array | None:
        return self.columns[name].read(rows) if name in self.columns else None

    def with_targets(self, names: Sequence[str]) -> "Dataset":
        """Keep some of the targets, in this order. The name of a lone label makes a target of it."""
        own, others = self.schema.label_columns, self.without_labels()
        chosen = {
            label_column(place): self.columns[own.get(name, "label")] for place, name in enumerate(names)
        }
        orders = {name: order for name in names if (order := self.schema.orders.get(name, self.schema.order))}
        schema = replace(others.schema, targets=tuple(names), orders=orders)
        return replace(self, schema=schema, columns=others.columns | chosen)

    def of_target(self, name: str) -> "Dataset":
        """Make one target the only label."""
        if not name:
            return self
        columns = self.without_labels().columns | {"label": self.columns[self.schema.label_columns[name]]}
        return replace(self, schema=self.schema.of_target(name), columns=columns)

    def without_labels(self) -> "Dataset":
        columns = {name: each for name, each in self.columns.items() if not LABEL_COLUMN.fullmatch(name)}
        schema = replace(self.schema, label=None, label_pattern=None, order=(), targets=(), orders={})
        return replace(self, schema=schema, columns=columns)

    def file_hashes(self) -> np.ndarray | None:
        """Hash the versions of the images that were measured, if the rows are of any."""
        versions = self.column("source_version")
        return None if versions is None else file_hashes(self.columns["id"].read(), versions)

    def census(self, rows: range | None = None) -> Census:
        if rows is None:
            return sum(map(self.census, in_chunks(range(self.rows), CENSUS_ROWS)), Census())
        labels, groups, errors, warnings = (
            self.column(name, rows) or pa.array([], pa.string())
            for name in ("label", "group", "error", "warning")
        )
        classes, grouped = Counter(value_counts(labels)), len(groups) - groups.null_count
        of_targets = Counter[tuple[str, Any]]()
        for name in self.schema.targets:
            counted = value_counts(self.of_target(name).columns["label"].read(rows))
            of_targets.update({(name, label): count for label, count in counted.items()})
        return Census(classes, grouped, *self._count(errors, rows), *self._count(warnings, rows), of_targets)

    def _count(self, texts: pa.Array, rows: range) -> tuple[int, tuple[Any, str] | None]:
        """Count the rows that have a text, and give the first with its id."""
        if (at := pc.index(texts.is_valid(), True).as_py()) < 0:
            return 0, None
        first = self.columns["id"].read(rows[at : at + 1])[0].as_py(), texts[at].as_py()
        return len(texts) - texts.null_count, first

    def summary(self, census: Census, **more: Any) -> dict[str, Any]:
        """Describe the rows as `ingest` and `inspect` report them, with `more` keys."""

        def labels(target: str) -> dict[str, Any]:
            own = {label: count for (name, label), count in census.of_targets.items() if name == target}
            classes = own if target else census.labels
            counts = {str(name): classes[name] for name in sorted(classes)}
            return {"classes": counts, "unlabelled": self.rows - sum(classes.values())}

        shared = {
            "rows": self.rows,
            "features": len(self.schema.features),
            "failed": census.failed,
            "grouped_by": self.grouped_by,
            "columns": self.schema.names,
            **self.schema.count_views(),
            "set_aside": self.schema.set_aside,
            "kept": self.kept.names if self.kept else [],
        }
        return by_target(shared | more, {name: labels(name) for name in self.schema.label_columns})

    def moved_to(self, store: Location) -> "Dataset":
        """The same layout in another folder."""

        def moved(array: Any) -> Any:
            return array and replace(array, location=store / array.location.name)

        columns: dict[str, Column] = {
            name: StoredColumn(moved(column.values), moved(column.missing))
            for name, column in self.stored_columns.items()
        }
        return replace(
            self, X=moved(self.X), columns=columns, kept=self.kept and replace(self.kept, store=store)
        )

    def with_columns(self, folder: Callable[[], Location], columns: dict[str, pa.Array]) -> "Dataset":
        """The same rows with these columns, each of which is written to a new folder."""
        given = {name: StoredColumn.write(folder(), name, values) for name, values in columns.items()}
        return replace(self, columns={**self.columns, **given})

    def write(self, start: int, block: "Block") -> set[str]:
        """Write whole chunks of every array, and name the columns that have unknown values in them."""
        self.X.write(start, block.X)
        for name, column in self.stored_columns.items():
            column.put(start, block.columns[name])
        if self.kept:
            self.kept.write(start, block.kept)
        return {name for name, values in block.columns.items() if values.null_count}


def declare_store(
    store: Location,
    name: str,
    schema: Schema,
    rows: int,
    chunk_rows: int,
    like: "Block",
    images: str | None = None,
) -> Dataset:
    """Make the arrays for rows `like` these. All have the same chunks, so that one task writes all of some rows."""
    X = StoredArray.create(store / "X", (rows, like.X.shape[1]), like.X.dtype, chunk_rows)
    columns = {
        key: StoredColumn.declare(store, key, column.type, rows, chunk_rows, has_missing=key != "id")
        for key, column in like.columns.items()
    }
    to_keep = KeptColumns.create(store, list(like.kept), chunk_rows) if like.kept else None
    return Dataset(name, X, schema, dict(columns), to_keep, images)


def finish_store(store: Location, dataset: Dataset, with_gaps: set[str]) -> Dataset:
    """Write the manifest, once all rows are. Only the columns `with_gaps` keep an array that says where."""
    declared = dataset.stored_columns
    stored = {
        name: each if name in with_gaps else replace(each, missing=None) for name, each in declared.items()
    }
    dataset = replace(dataset, schema=networks.copy_networks(dataset.schema, store), columns=dict(stored))
    manifest = {
        **FORMAT.stamped(),
        "rows": dataset.rows,
        "schema": dataset.schema.to_json(),
        "columns": {name: {"has_missing": column.missing is not None} for name, column in stored.items()},
    }
    if dataset.kept:
        manifest["kept"] = {"names": dataset.kept.names, "chunk_rows": dataset.kept.chunk_rows}
    if dataset.images:
        manifest["images"] = dataset.images
    create_group(store, {"distclass": manifest})
    for unused in filter(None, (each.missing for name, each in declared.items() if name not in with_gaps)):
        unused.location.remove()
    return dataset


def read_manifest(location: Location) -> dict[str, Any] | None:
    group = read_json(location / "zarr.json")
    attributes = group.get("attributes") if isinstance(group, dict) else None
    manifest = attributes.get("distclass") if isinstance(attributes, dict) else None
    return manifest if FORMAT.is_on(manifest) else None


def _is_only_a_store(location: Location) -> bool:
    return read_manifest(location) is not None and location.holds_only(OWN_FILES)


OUTPUT = Output("a feature store", _is_only_a_store, "zarr.json")


def open_store(location: Location) -> Dataset:
    manifest = FORMAT.accept(read_manifest(location), location)
    if manifest is None:
        raise InputError(f"{location!r} is not a feature store: it has no manifest.")
    try:
        schema, rows = Schema.from_json(manifest["schema"], location / networks.FOLDER), manifest["rows"]
        listed = manifest["columns"]
        names = [name for name in COLUMNS if name in listed or name == "id"]
        names += map(label_column, range(len(schema.targets)))
        names += filter(re.compile(KEY_COLUMN).fullmatch, listed)
        missing = {name: listed[name]["has_missing"] for name in names}
        stored = KeptColumns(location, **manifest["kept"]) if "kept" in manifest else None
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"The manifest of {location!r} is damaged ({error!r}). Ingest the data again."
        ) from error
    X = StoredArray.open(location / "X")
    columns = {name: StoredColumn.open(location, name, has_missing) for name, has_missing in missing.items()}
    shapes = {X.shape[:1], *(column.values.shape for column in columns.values())}
    if shapes != {(rows,)} or X.shape[1:] != (len(schema.features),):
        raise InputError(
            f"The arrays of {location!r} do not have the shape that its manifest gives. Ingest the data again."
        )
    return Dataset(
        str(location), X, schema, dict(columns), stored, manifest.get("images"), manifest["format"]
    )


def stored_arrays(dataset: Dataset) -> list[StoredArray]:
    columns = dataset.stored_columns.values()
    return [
        dataset.X,
        *(part for column in columns for part in (column.values, column.missing) if part is not None),
    ]
