"""An image archive as DATA: the options that suit it, its listing, and its version."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from distclass.errors import InputError
from distclass.images.settings import chosen_extractor, require_extractor
from distclass.inputs.archives.extraction import extract
from distclass.inputs.archives.files import Archive, list_images, read_paths
from distclass.inputs.archives.labels import labelled
from distclass.inputs.listing import row_keys
from distclass.inputs.source import Source
from distclass.inputs.tables.label_sheet import LabelSheet
from distclass.inputs.tables.reading import warn_of_idle_options
from distclass.store.feature_store import Dataset
from distclass.store.location import Location
from distclass.store.schema import Feature, Schema

_DECODERS = "distclass pillow pydicom pyjpegls pylibjpeg pylibjpeg-libjpeg pylibjpeg-openjpeg pylibjpeg-rle python-gdcm"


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
        require_extractor(model.extractor, asked, self.settings)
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
        schema = replace(self._with_given_roles(found.schema), features=features, extractor=self.extractor)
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
        archive, files = self.archive, hashlib.sha256()
        keys = row_keys(archive.ids, archive.versions).combine_chunks()
        for start in range(0, len(keys), 2**16):
            files.update("\n".join(keys[start : start + 2**16].to_pylist()).encode())
        table = super().version if self.column else None  # it stays the same when an image is replaced
        # The last two can cure an image that failed, and leave its version as it was.
        return [self.extractor, files.hexdigest(), table, _installed_decoders(), _unreadable_rows(archive)]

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
            of_a_table = ("label", "id", "sheet", "columns", "format", "encoding")
            cures |= dict.fromkeys(of_a_table, "It describes a table: add --label-file, or leave it out")
        for name, given in self._given(*cures).items():
            raise InputError(f"{given} cannot be applied to the images of {self.name!r}. {cures[name]}.")
        if self.column is not None:
            return
        column = self.settings["images"].column
        if column not in (None, getattr(self.options["model_schema"], "image_column", None)):
            raise InputError(
                f"images.column {column!r} is for a table of paths, which {self.name!r} is not. Leave it out."
            )
        for keyword, values in (("y", self.options["y"]), ("groups", self.options["groups"])):
            if values is not None:
                raise InputError(
                    f"{keyword}= cannot be applied to the images of {self.name!r}. Pass label_file=."
                )


def _installed_decoders() -> dict[str, str]:
    """distclass is among them because it sets the default limits."""
    found = {}
    for name in _DECODERS.split():
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def _unreadable_rows(archive: Archive) -> list[int]:
    if not archive.root.is_local:  # there a refusal fails the step, and not the row
        return []
    root, paths = os.fsencode(archive.root.path), (path.as_py() for path in archive.paths)
    return [
        row
        for row, path in enumerate(paths)
        if b"\0" in path or not os.access(os.path.join(root, path), os.R_OK)
    ]
