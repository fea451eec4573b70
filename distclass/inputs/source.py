"""What every kind of DATA offers once it is opened."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.base import is_dask_collection

from distclass.compute.plan import Cost, Step
from distclass.compute.workspace import Workspace
from distclass.errors import DistclassError, InputError, StorageError
from distclass.images.settings import image_keys
from distclass.inputs.fingerprint import fingerprint
from distclass.inputs.reader import Reader, stored_reader
from distclass.inputs.storing import take_census, write_store
from distclass.inputs.tables.columns import ReadOptions
from distclass.inputs.tables.role_types import groups_by_pattern, order_of, python_vector, role_values
from distclass.options.parsing import given_as, warn_unused
from distclass.options.settings import Settings
from distclass.store.arrays import StoredArray, default_chunk_rows
from distclass.store.feature_store import Dataset
from distclass.store.location import Location
from distclass.store.schema import Schema

Roles = dict[str, pa.Array | None]  # ids, labels and groups, by their names in a store
COPY_SECONDS_A_BYTE = 2e-9
_BARE_ROWS = 2**17


@dataclass(eq=False)
class Source(ABC):
    """DATA of one kind. Each option is honoured, refused, or named in a warning."""

    workspace: Workspace
    data: Any  # a Location, or what the caller has in memory
    options: ReadOptions
    settings: Settings
    resumed: int = field(default=0, init=False)  # the rows that `write_store` took over from a killed attempt
    _is_copied: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        if self.options["group"] and self.options["group_pattern"]:
            raise InputError("--group and --group-pattern both give the groups. Leave one out.")
        if self.options["id_pattern"] and not self.options["label_file"]:
            raise InputError("--id-pattern says how to join a sheet. Add --label-file, or leave it out.")
        self._check_options()
        if self.options["groups"] is not None:
            warn_unused(self._given("group_pattern").values(), "on the groups, which groups= gives")
        if self.options["y"] is not None:
            warn_unused(self._given("label_pattern", "label_file").values(), "on the labels, which y= gives")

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
    def content(self) -> Any:
        """JSON that changes when the rows do, and that costs no pass over them; None for data in memory."""
        return self._first_stamp

    @property
    def identity(self) -> Any:
        """All that decides which rows are read, and how. None if a later process could not tell."""
        options: Any = self.options
        if self.content is None or options["y"] is not None or options["groups"] is not None:
            return None
        sheet = options["label_file"] and fingerprint(Location.of(options["label_file"]))
        settings = sorted((str(key), value) for key, value in (options["settings"] or {}).items())
        return [
            self.name,
            self.content,
            sheet,
            self.extractor,
            options | {"settings": settings, "model_schema": None},
        ]

    @cached_property
    def dataset(self) -> Dataset:
        """The rows as a store, for the many passes of training: zarr in place, and the rest in scratch."""
        with self.watching():
            dataset = self.write_store(self.workspace.scratch())
        self._is_copied = True
        return dataset

    @cached_property
    def reader(self) -> Reader:
        """The rows for one pass, where they lie if workers can read them there. Use it while `watching`."""
        return self._reader_of(self.dataset)

    @abstractmethod
    def write_store(self, store: Location) -> Dataset:
        """Fill an empty folder with a feature store. In a dry run no features are written."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Fail if the files change before the block ends. That is then also the cause of any other failure."""

        def check() -> None:
            if not self._is_copied and self._first_stamp != self._stamp():
                raise DistclassError(
                    f"{self.name!r} was changed while it was being read, so nothing is written. Run again."
                )

        _ = self._first_stamp
        try:
            yield
        except StorageError:
            raise
        except Exception:
            with suppress(StorageError):
                check()
            raise
        check()

    @cached_property
    def _first_stamp(self) -> Any:
        return self._stamp()

    def _stamp(self) -> Any:
        """The versions of the files that are read."""
        return None

    def _reader_of(self, dataset: Dataset) -> Reader:
        return stored_reader(dataset, take_census(self.workspace, dataset).labels)

    def _fill(self, store: Location, reader: Reader, bare: Reader) -> Dataset:
        """Write a reader's rows. A dry run writes those of `bare`, which leaves out the features."""
        width, dtype = reader.empty.X.shape[1], reader.empty.X.dtype
        chunk_rows = self.settings[""].chunk_rows or min(
            reader.most_rows, default_chunk_rows(width * dtype.itemsize)
        )
        chunk_rows, checked = max(1, min(reader.rows, chunk_rows)), self.options["model_schema"] is None
        if not self.workspace.dry_run:
            dataset, self.resumed = write_store(
                self.workspace, reader, store, chunk_rows, self.identity, checked
            )
            return dataset
        chunks, row_bytes = reader.every(chunk_rows), width * dtype.itemsize
        seconds = reader.rows * (reader.seconds_per_row + COPY_SECONDS_A_BYTE * row_bytes)
        copying = Step("ingest", len(chunks), Cost(seconds, 4 * chunk_rows * row_bytes))
        self.workspace.planned += reader.planned(chunks) or [copying]
        dataset, _ = write_store(self.workspace, bare, store, max(1, min(bare.rows, _BARE_ROWS)), None, False)
        return replace(dataset, X=StoredArray.create(store / "X", (reader.rows, width), dtype, chunk_rows))

    def _check_options(self) -> None:
        """Name the options for images, since these rows hold features already."""
        for given in self._given("exclude").values():
            raise InputError(
                f"{given} leaves out image files, and {self.name!r} holds features. Choose rows with --where."
            )
        asked, model = self.options["extractor"], self.options["model_schema"]
        idle = [*self._given("extractor").values(), *image_keys(self.settings, asked)]
        if idle and (recorded := model.extractor if model else self.extractor):
            from distclass.images.views import recorded_measuring

            with suppress(InputError):  # unless they only repeat all that measured the features
                recorded_measuring(Schema((), extractor=recorded), asked, self.settings)
                idle = [key for key in idle if key.startswith("images.")]
        warn_unused(idle, f"on {self.name!r}, from which no image is read")

    def _given(self, *names: str) -> dict[str, str]:
        """Spell those of these options that were given, by name."""
        options: Any = self.options
        given = {name: given_as(name, options[name]) for name in names if options[name]}
        if "keep" in given:
            given["keep"] = given["keep"].replace("--keep", options["keep_flag"], 1)
        return given

    @property
    def _group_pattern(self) -> str | None:
        """The one that is given, or else the model's."""
        if self.options["group"] or self.options["groups"] is not None:
            return None
        return self.options["group_pattern"] or getattr(self.options["model_schema"], "group_pattern", None)

    def _grouped(self, schema: Schema, ids: pa.Array | None) -> tuple[Schema, Roles]:
        """Take the groups from the ids, if a pattern asks for that."""
        pattern, is_given = self._group_pattern, bool(self.options["group_pattern"])
        if pattern and is_given and ids is None:
            raise InputError(f"--group-pattern needs --id, to say which column of {self.name} it reads.")
        if pattern is None or ids is None:
            return schema, {}
        groups = groups_by_pattern(pattern, ids, f"the ids of {self.name}", is_given)
        is_found = groups.null_count < len(groups)
        return (
            (replace(schema, group=None, group_tag=None, group_pattern=pattern), {"group": groups})
            if is_found
            else (schema, {})
        )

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

    def _with_given_roles(self, schema: Schema) -> Schema:
        """Forget where the roles came from that y= and groups= replace, so that a model does not look there."""
        if (y := self.options["y"]) is not None:
            is_ordered = getattr(getattr(y, "dtype", getattr(y, "type", None)), "ordered", False)
            schema = replace(schema, order=order_of(python_vector(y, "y")) if is_ordered else ())
        if y is not None and self.options["label_pattern"] is not None:
            schema = replace(schema, label_pattern=None)
        return (
            schema
            if self.options["groups"] is None
            else replace(schema, group=None, group_tag=None, group_pattern=None)
        )

    def _declare(self, store: Location, rows: int, width: int, dtype: np.dtype) -> StoredArray:
        chunk_rows = self.settings[""].chunk_rows or default_chunk_rows(width * np.dtype(dtype).itemsize)
        return StoredArray.create(store / "X", (rows, width), dtype, min(rows, chunk_rows))


def checked_role(values: Any, role: Any, rows: int, origin: str, unique: bool = True) -> pa.Array:
    column = role_values(values, role)
    if len(column) != rows:
        raise InputError(f"{origin} has {len(column):,} values, and the data has {rows:,} rows.")
    if role == "id" and (unique or column.null_count) and pc.count_distinct(column).as_py() < rows:
        repeated = next(
            entry["values"]
            for entry in pc.value_counts(column).to_pylist()
            if entry["counts"] > 1 or entry["values"] is None
        )
        raise InputError(f"{origin} holds {repeated!r} as an id. Every row needs an id of its own.")
    return column
