"""DATA once it is opened: its rows as a reader or as a feature store, and its version."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from distclass.compute.plan import Cost, Step
from distclass.compute.workspace import Workspace
from distclass.errors import DistclassError, StorageError
from distclass.inputs.archives import opening as archives
from distclass.inputs.archives.archive import Archive
from distclass.inputs.archives.headers import decoders
from distclass.inputs.fingerprint import fingerprint
from distclass.inputs.reader import Reader, blank_reader, stored_reader
from distclass.inputs.storing import take_census, write_store
from distclass.inputs.tables.columns import ReadOptions
from distclass.inputs.tables.conversion.blocks import HELD_BYTES
from distclass.inputs.tables.fragments import Fragment
from distclass.inputs.tables.opening import open_table
from distclass.inputs.tabular import read_tabular
from distclass.options.settings import Settings
from distclass.store.arrays import StoredArray, default_chunk_rows
from distclass.store.caches import Caches
from distclass.store.feature_store import Dataset
from distclass.store.location import Location
from distclass.store.schema import Schema, identity_of

_BARE_ROWS = 2**17


@dataclass(eq=False)
class Rows:
    """Any kind of DATA. Nothing is read until it is asked for, and then only once."""

    workspace: Workspace
    data: Any  # a Location, or what the caller has in memory
    options: ReadOptions
    settings: Settings
    kind: str  # a column of the table in `options.suiting`
    # `opening` sets those of the rest that the kind has.
    open_reader: Any = None  # makes the `Reader`
    stamp: Callable[[], Any] = lambda: None  # gives the versions of the files that are read
    in_place: Callable[[], Dataset | None] = lambda: None  # gives zarr that needs no copy
    lake: Any = None  # gives the files of a table
    listing: Callable[[], Archive] | None = None  # of images
    files: Callable[[], Archive] | None = (
        None  # what that starts from, unless it is a table of paths: none is opened
    )
    measured: Schema | None = None  # the features that the images will have
    caches: Caches | None = None  # where a job keeps what is found of images
    extractor: dict[str, Any] | None = None  # what measured the features, if they are of images
    resumed: int = field(default=0, init=False)  # the rows that `write_store` took over from a killed attempt
    _is_copied: bool = field(default=False, init=False)

    @property
    def name(self) -> str:
        """What messages call it."""
        return (
            str(self.data)
            if isinstance(self.data, Location)
            else "the array"
            if self.kind == "array"
            else "the table"
        )

    @property
    def archive(self) -> Archive | None:
        return self.listing() if self.listing else None

    @property
    def version(self) -> Any:
        """JSON that changes when the content does; None for data in memory."""
        own = fingerprint(self.data) if isinstance(self.data, Location) and not self.files else None
        if not (images := self.files or self.listing):
            return own
        return [own, identity_of(self.extractor or {}), archives.version_of(self.workspace, images())]

    @cached_property
    def identity(self) -> Any:
        """All that decides which rows are read, and how. None if a later process could not tell."""
        options: Any = self.options
        if not isinstance(self.data, Location) or options["y"] is not None or options["groups"] is not None:
            return None
        content = self._first_stamp
        if self.listing:
            if (
                self.listing().shards or self.listing().pictures is not None
            ):  # their features are resumed instead
                return None
            content = [
                self.listing().digest(self.workspace),
                not self.files and fingerprint(self.data),
                decoders(),
            ]
        sheet = options["label_file"] and fingerprint(Location.of(options["label_file"]))
        settings = sorted((str(key), value) for key, value in (options["settings"] or {}).items())
        return [
            self.name,
            content,
            sheet,
            self.extractor,
            options | {"settings": settings, "model_schema": None},
        ]

    @cached_property
    def dataset(self) -> Dataset:
        """The rows as a store, for the many passes of training: zarr in place, and the rest in scratch."""
        _ = self._first_stamp
        if (dataset := self.in_place()) is not None:
            self.workspace.enter_context(self.watching())
            return dataset
        with self.watching():
            dataset = self.write_store(self.workspace.scratch())
        self._is_copied = True
        # A wide table leaves kilobytes free for each column, which the threads of training could not reuse.
        with suppress(AttributeError):  # only glibc has it
            ctypes.CDLL(None).malloc_trim(0)
        return dataset

    @cached_property
    def reader(self) -> Reader:
        """The rows for one pass by any worker. Use it while `watching`.

        What only this process can read goes through scratch, unless it is small. So does a Dask array, whose graph
        would else run again for each batch of blocks.
        """
        if (reader := self._direct).places is not None and not reader.matrix:
            return reader
        if not reader.matrix and reader.rows * reader.row_bytes <= HELD_BYTES:
            return blank_reader(reader.name, reader.rows, reader.schema).beside(reader.whole(), reader.schema)
        return stored_reader(self.dataset, take_census(self.workspace, self.dataset).labels)

    @cached_property
    def _direct(self) -> Reader:
        reader: Reader = self.open_reader()
        return reader

    def only(self, files: Sequence[Fragment]) -> "Rows":
        """Open some files of a table, as if it had no others."""
        workspace, options, lake = self.workspace, self.options, replace(self.lake(), files=files)
        workspace.sees(files[0].data)
        return replace(
            self,
            lake=lambda: lake,
            open_reader=lambda: read_tabular(
                workspace, open_table(lake, options, workspace), options, self.name
            ),
        )

    def rows_by_file(self) -> dict[str, int]:
        """Count the rows of each file of a table, by its name."""
        reader, counts = self._direct, dict.fromkeys((part.origin for part in self.lake().files), 0)
        if len(counts) == 1:
            return dict.fromkeys(counts, reader.rows)
        for origin, rows in zip(reader.origins, np.diff(reader.edges).tolist(), strict=True):
            counts[origin] += rows
        return counts

    def write_store(self, store: Location) -> Dataset:
        """Fill an empty folder with a feature store. In a dry run no features are written."""
        reader, workspace, is_new = self._direct, self.workspace, self.options["model_schema"] is None
        width, dtype = reader.empty.X.shape[1], reader.empty.X.dtype
        chunk_rows = self.settings[""].chunk_rows or min(
            reader.most_rows, default_chunk_rows(reader.row_bytes)
        )
        chunk_rows = max(1, min(reader.rows, chunk_rows))
        if not workspace.dry_run:
            dataset, self.resumed = write_store(workspace, reader, store, chunk_rows, self.identity, is_new)
            if self.listing:
                archives.review_store(workspace, dataset, is_new)
            return dataset
        chunks, bare = reader.every(chunk_rows), reader.without_features()
        copying = Step("ingest", len(chunks), Cost(reader.seconds(), 4 * chunk_rows * reader.row_bytes))
        workspace.planned += reader.planned(chunks) or [copying] * (
            reader.rows * reader.row_bytes > HELD_BYTES
        )
        dataset, _ = write_store(workspace, bare, store, max(1, min(bare.rows, _BARE_ROWS)), None, False)
        return replace(
            dataset,
            schema=reader.schema,
            X=StoredArray.create(store / "X", (reader.rows, width), dtype, chunk_rows),
        )

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Fail if the files change before the block ends. That is then also the cause of any other failure."""

        def check() -> None:
            if not self._is_copied and self._first_stamp != self.stamp():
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
        return self.stamp()
