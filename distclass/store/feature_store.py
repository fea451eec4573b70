"""The feature store: a zarr group whose manifest, in the group's attributes, is written last."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError
from distclass.store import kept, networks
from distclass.store.arrays import ARRAY_FILE, StoredArray, create_group, default_chunk_rows
from distclass.store.columns import Column, RowNumbers, StoredColumn
from distclass.store.formats import Format, read_json
from distclass.store.hashes import file_hashes
from distclass.store.kept import KeptColumns
from distclass.store.location import Location
from distclass.store.publish import Output
from distclass.store.schema import KEY_COLUMN, Schema

FORMAT = Format("feature store", 3)
COLUMNS = ("id", "label", "group", "error", "warning", "source_version")
ANY_COLUMN = re.compile("|".join([*COLUMNS, KEY_COLUMN]))
OWN_FILES = rf"zarr\.json|(X|{ANY_COLUMN.pattern})(_missing)?/{ARRAY_FILE}|{kept.FILES}|{networks.FILES}"
CENSUS_ROWS = 2**20
_OPEN_ENDED = 2**48  # rows declared while their number is not yet known


@dataclass(frozen=True)
class Census:
    """Counts of some rows, which add up."""

    labels: Counter[Any] = field(default_factory=Counter)
    grouped: int = 0
    failed: int = 0
    first_failure: tuple[Any, str] | None = None  # its id and error
    warned: int = 0
    first_warning: tuple[Any, str] | None = None

    def __add__(self, other: "Census") -> "Census":
        self.labels.update(other.labels)  # in place, since there may be a label for every folder
        failures = self.failed + other.failed, self.first_failure or other.first_failure
        warnings = self.warned + other.warned, self.first_warning or other.first_warning
        return Census(self.labels, self.grouped + other.grouped, *failures, *warnings)


@dataclass(frozen=True)
class Dataset:
    """Rows that workers can read by path."""

    name: str  # for messages: what the user gave
    X: StoredArray
    schema: Schema
    columns: dict[str, Column]  # those of COLUMNS, of which "id" is always there, and the keys
    kept: KeptColumns | None = None
    images: str | None = (
        None  # the archive, or the table of paths, that was measured. Reports show pictures from it
    )

    @property
    def rows(self) -> int:
        return self.X.shape[0]

    @property
    def grouped_by(self) -> str | None:
        return (self.schema.group or "groups") if "group" in self.columns else None

    def column(self, name: str, rows: range | None = None) -> pa.Array | None:
        return self.columns[name].read(rows) if name in self.columns else None

    def file_hashes(self) -> np.ndarray | None:
        """Hash the versions of the images that were measured, if the rows are of any."""
        versions = self.column("source_version")
        return None if versions is None else file_hashes(self.columns["id"].read(), versions)

    def census(self, rows: range | None = None) -> Census:
        if rows is None:
            starts = range(0, self.rows, CENSUS_ROWS)
            return sum((self.census(range(s, min(self.rows, s + CENSUS_ROWS))) for s in starts), Census())
        labels, groups, errors, warnings = (
            self.columns[name].read(rows) if name in self.columns else pa.array([], pa.string())
            for name in ("label", "group", "error", "warning")
        )
        counted = labels.drop_null().value_counts().to_pylist()
        classes = Counter({entry["values"]: entry["counts"] for entry in counted})
        grouped = len(groups) - groups.null_count
        return Census(classes, grouped, *self._count(errors, rows), *self._count(warnings, rows))

    def _count(self, texts: pa.Array, rows: range) -> tuple[int, tuple[Any, str] | None]:
        """Count the rows that have a text, and give the first with its id."""
        if (at := pc.index(texts.is_valid(), True).as_py()) < 0:
            return 0, None
        first = self.columns["id"].read(rows[at : at + 1])[0].as_py(), texts[at].as_py()
        return len(texts) - texts.null_count, first

    def summary(self, census: Census) -> dict[str, Any]:
        """Describe the rows as `ingest` and `inspect` report them."""
        classes = census.labels
        return {
            "rows": self.rows,
            "features": len(self.schema.features),
            "failed": census.failed,
            "classes": {str(name): classes[name] for name in sorted(classes)},
            "unlabelled": self.rows - classes.total(),
            "grouped_by": self.grouped_by,
            "columns": self.schema.names,
            **self.schema.count_views(),
            "set_aside": self.schema.set_aside,
            "kept": self.kept.names if self.kept else [],
        }

    def moved_to(self, store: Location) -> "Dataset":
        """The same layout in another folder."""

        def moved(array: Any) -> Any:
            return array and replace(array, location=store / array.location.name)

        columns: dict[str, Column] = {
            name: StoredColumn(moved(column.values), moved(column.missing))
            for name, column in self.columns.items()
            if isinstance(column, StoredColumn)
        }
        return replace(
            self, X=moved(self.X), columns=columns, kept=self.kept and replace(self.kept, store=store)
        )

    def with_columns(self, folder: Location, columns: dict[str, pa.Array | None]) -> "Dataset":
        """The same rows with these columns, which are written to `folder`."""
        given = {
            name: StoredColumn.write(folder, name, values)
            for name, values in columns.items()
            if values is not None
        }
        return replace(self, columns={**self.columns, **given})


class MatrixWriter:
    """Takes blocks of any size, in order, and writes each chunk of `X` once."""

    def __init__(self, store: Location, chunk_rows: int | None) -> None:
        self._location, self._chunk_rows = store / "X", chunk_rows
        self._array: StoredArray | None = None
        self._waiting: list[np.ndarray] = []
        self._written = 0

    def append(self, block: np.ndarray) -> None:
        self._waiting.append(block)
        self._chunk_rows = self._chunk_rows or default_chunk_rows(block.shape[1] * block.itemsize)
        ready = sum(map(len, self._waiting)) // self._chunk_rows * self._chunk_rows
        if ready:
            rows = block if len(self._waiting) == 1 else np.concatenate(self._waiting)
            if self._array is None:
                self._array = StoredArray.create(
                    self._location, (_OPEN_ENDED, rows.shape[1]), rows.dtype, self._chunk_rows
                )
            self._array.write(self._written, rows[:ready])
            self._written += ready
            self._waiting = [rows[ready:].copy()] if ready < len(rows) else []

    def close(self, width: int) -> StoredArray:
        empty = np.empty((0, width), np.float64 if self._array is None else self._array.dtype)
        rest = np.concatenate(self._waiting) if self._waiting else empty
        chunk_rows = len(rest) if self._array is None else self._array.chunk_rows
        array = StoredArray.create(self._location, (self._written + len(rest), width), rest.dtype, chunk_rows)
        array.write(self._written, rest)
        return array


def finish_store(
    store: Location,
    name: str,
    X: StoredArray,
    schema: Schema,
    columns: dict[str, pa.Array | None],
    to_keep: dict[str, pa.Array] | None = None,
) -> Dataset:
    """Write the columns beside a finished `X`, then the manifest."""
    given = {"id": RowNumbers(X.shape[0])} | {
        key: values for key, values in columns.items() if values is not None
    }
    dataset = Dataset(name, X, schema, {key: StoredColumn.write(store, key, given[key]) for key in given})
    if to_keep:
        written = KeptColumns.create(store, list(to_keep), X.chunk_rows)
        written.write(0, to_keep)
        dataset = replace(dataset, kept=written)
    return write_manifest(store, dataset)


def write_manifest(store: Location, dataset: Dataset) -> Dataset:
    dataset = replace(dataset, schema=networks.copy_networks(dataset.schema, store))
    stored = {name: column for name, column in dataset.columns.items() if isinstance(column, StoredColumn)}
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
    return Dataset(str(location), X, schema, dict(columns), stored, manifest.get("images"))


def stored_arrays(dataset: Dataset) -> list[StoredArray]:
    columns = [column for column in dataset.columns.values() if isinstance(column, StoredColumn)]
    return [
        dataset.X,
        *(part for column in columns for part in (column.values, column.missing) if part is not None),
    ]
