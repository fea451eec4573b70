"""A table as DATA: read by the workers if it has parts, and else streamed into a store by the client."""

from functools import cached_property
from typing import Any

import numpy as np

from distclass.errors import InputError
from distclass.inputs.globs import is_glob
from distclass.inputs.listing import file_versions
from distclass.inputs.reader import Reader
from distclass.inputs.source import Source
from distclass.inputs.storing import first_unusable, refuse_unusable
from distclass.inputs.tables.clinical import asked_with
from distclass.inputs.tables.columns import Columns, Numbers, Parts
from distclass.inputs.tables.formats import open_table
from distclass.inputs.tables.reading import read_table, warn_of_idle_options
from distclass.inputs.tables.sections import read_sections
from distclass.messages import note, progress, unheard
from distclass.store.feature_store import Dataset, MatrixWriter, finish_store
from distclass.store.location import Location


class TableSource(Source):
    """A table or an array file, a folder of parts, a frame, or a sparse matrix."""

    def _check_options(self) -> None:
        if (asked := self.options["extractor"]) and self.options["model_schema"] is None:
            raise InputError(
                f"--extractor {asked!r} is for images, and {self.name!r} is not a folder of them. "
                "If it is a table of their paths, name the column with --set images.column=NAME."
            )
        if asked_with(self.options) and self.options["model_schema"] is None:
            raise InputError(
                f"--with adds columns to images or to a store, and {self.name!r} is a table. "
                "If it names images, give --set images.column=NAME. "
                "If it holds features, ingest it, and give --with and --label-file with the store."
            )
        super()._check_options()

    @cached_property
    def _opened(self) -> Columns | Numbers | None:
        return open_table(self.data, self.options) if self.options["label_file"] is None else None

    @cached_property
    def _parts(self) -> Parts | None:
        """The files, if tasks can read them apart. Labels and groups from elsewhere are joined by the client."""
        is_joined = self.options["y"] is not None or self.options["groups"] is not None or self._group_pattern
        parts = None if is_joined else getattr(self._opened, "parts", None)
        return parts if parts and parts.files else None

    @cached_property
    def _is_seen(self) -> bool:
        """Tell whether the workers reach the parts. They need not, if scratch is all that they share."""
        assert self._parts is not None
        if not (is_seen := self.workspace.sees(self._parts.files[0].file)):
            note(f"The workers cannot see {self.name}, so the client reads it for them.")
        return is_seen

    @cached_property
    def _readers(self) -> tuple[Reader, Reader]:
        assert isinstance(self._opened, Columns)
        warn_of_idle_options(self.options, self._opened)
        _ = self._is_seen
        return read_sections(self.workspace, self._opened, self.name, self.options)

    @cached_property
    def reader(self) -> Reader:
        if self._parts is None:
            return self._reader_of(self.dataset)
        reader, _ = self._readers
        return reader if self._is_seen else self._reader_of(self.dataset)

    @cached_property
    def _files(self) -> list[Location]:
        """A file that is added to a folder later is not among them, and does no harm."""
        opened = self._opened
        if opened is None and (is_glob(self.data) or self.data.is_dir()):
            with unheard():  # it is opened again, beside its sheet
                opened = open_table(self.data, self.options)
        parts = getattr(opened, "parts", None)
        return [part.file for part in parts.files] if parts else [self.data]

    def _stamp(self) -> Any:
        if not isinstance(self.data, Location):
            return None
        return [self._parts and self._parts.version, file_versions(self._files)]

    def write_store(self, store: Location) -> Dataset:
        if self._parts is not None:
            return self._fill(store, *self._readers)
        writer, unusable, done = MatrixWriter(store, self.settings[""].chunk_rows), None, 0
        with progress("Reading rows", None) as advance:

            def sink(block: np.ndarray) -> None:
                nonlocal unusable, done
                if unusable is None and self.options["model_schema"] is None:
                    unusable = first_unusable(block, done)
                writer.append(block[:0] if self.workspace.dry_run else block)
                done += len(block)
                advance(len(block))

            found = read_table(self.data, self.options, sink, self._opened)
        refuse_unusable(unusable, self.name, found.schema)
        schema, grouped = self._grouped(found.schema, found.ids)
        roles = {"id": found.ids, "label": found.labels, "group": found.groups} | found.keys | grouped
        roles |= self._given_roles(found.rows)
        X = writer.close(len(found.schema.features))
        if self.workspace.dry_run:
            X = self._declare(store, found.rows, X.shape[1], X.dtype)
        return finish_store(store, self.name, X, self._with_given_roles(schema), roles, found.kept)
