"""An image archive as DATA: the options that suit it, its listing, and its version."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING, Any

from distclass.compute.matrix import spans
from distclass.errors import InputError
from distclass.images.picture import DecidedBy
from distclass.images.pool import is_refusal
from distclass.inputs.archives.archive import Archive
from distclass.inputs.archives.corrections import DECODERS
from distclass.inputs.archives.earlier import without_known
from distclass.inputs.archives.extraction import image_reader
from distclass.inputs.archives.files import list_images, read_paths
from distclass.inputs.archives.headers import is_for_processing
from distclass.inputs.archives.labels import labelled
from distclass.inputs.archives.layout import warn_of_masks, without_excluded
from distclass.inputs.archives.measuring import require_room, warn_of_refusals
from distclass.inputs.archives.views import without_files
from distclass.inputs.listing import row_keys
from distclass.inputs.reader import Reader
from distclass.inputs.source import Source
from distclass.inputs.storing import take_census
from distclass.inputs.tables.clinical import asked_with, beside, refuse_with
from distclass.inputs.tables.label_sheet import LabelSheet
from distclass.inputs.tables.reading import warn_of_idle_options
from distclass.messages import note, warn
from distclass.store.feature_store import CENSUS_ROWS, Dataset
from distclass.store.location import Location
from distclass.store.schema import Schema, identity_of

if TYPE_CHECKING:
    from distclass.images.views import Measuring

_MOST_SEARCHED_FOR_MASKS = 10_000  # images that a model is to score
_DECODERS = (
    "distclass imagecodecs pillow pydicom pyjpegls pylibjpeg pylibjpeg-libjpeg pylibjpeg-openjpeg pylibjpeg-rle "
    "python-gdcm tifffile"
)
_HASHED_AT_ONCE = 2**16  # the digest depends on it
_SMALL_NETWORK_BYTES = 2**28  # the client tries one that runs in so little before it starts a cluster


@dataclass(eq=False)
class ArchiveSource(Source):
    """A folder of images, one image, or a table or frame with a `column` of their paths."""

    column: str | None
    classes: Sequence[Any] | None
    cuts: Sequence[str] = ()  # paths that parted an earlier listing evenly

    @cached_property
    def _measuring(self) -> "Measuring":
        from distclass.images.views import new_measuring, recorded_measuring

        asked, model = self.options["extractor"], self.options["model_schema"]
        if model is None:
            return new_measuring(asked, self.settings, self.workspace.scratch, self._fits)
        if model.extractor is None:
            raise InputError(
                f"{self.name!r} is an image archive, and the model was trained on a table or an array. "
                "Give it data with the same columns, or train a model on images."
            )
        return recorded_measuring(model, asked, self.settings)

    def _fits(self, network: str, running: int, needed: int) -> None:
        if running > _SMALL_NETWORK_BYTES:
            require_room(self.workspace, network, needed)

    @property
    def extractor(self) -> dict[str, Any] | None:
        return self._measuring.schema.extractor

    @cached_property
    def archive(self) -> Archive:
        """The listing, with labels, groups and the columns of --with."""
        options = self.options
        # --format and --columns describe a table of paths, if there is one.
        of_sheet = options if self.column is None else options | {"format": None, "columns": ()}
        sheet = (
            None
            if options["label_file"] is None
            else LabelSheet(of_sheet, False, () if self.column else options["where"])
        )
        if sheet is None and self.column is None:
            refuse_with(options, self.name)
        if self.column is not None:
            found = read_paths(self.workspace, self.data, self.name, self.column, options, sheet)
        else:
            found = list_images(self.workspace, self.data, self.cuts)
            if sheet is not None:
                warn_of_idle_options(options, sheet.source)
        if options["model_schema"] is None and not len(found):
            from distclass.images.decode import FORMATS

            raise InputError(f"{self.name!r} holds no images: no file of {FORMATS}.")
        found = without_excluded(self.workspace, found, options["exclude"])
        if not options["exclude"] and (
            options["model_schema"] is None or len(found) <= _MOST_SEARCHED_FOR_MASKS
        ):
            warn_of_masks(self.workspace, found)
        given = self._given_roles(len(found))
        found = labelled(self.workspace, found, sheet, options, self.classes, self._group_pattern)
        if options["model_schema"] is None and not len(found):
            raise InputError(
                f"{' with '.join(self._given('exclude', 'where').values())} leaves no image of {self.name!r}."
            )
        measured, schema = self._measuring.schema, self._with_given_roles(found.schema)
        features = beside(measured.features, schema.features, options)
        for_processing, decided_by = self._for_processing(found)
        schema = replace(
            schema,
            features=features,
            extractor=measured.extractor,
            networks=measured.networks,
            for_processing=for_processing,
            missing=options["missing"],
            categorical=tuple(options["categorical"]),
        )
        found = found.with_columns(given) if given else found
        # Other URLs may hold a password.
        is_plain = isinstance(self.data, Location) and (self.data.is_local or self.data.is_s3)
        views = tuple(replace(view, kind_decided_by=decided_by) for view in self._measuring.views)
        return replace(found, schema=schema, views=views, origin=self.name if is_plain else None)

    def _for_processing(self, archive: Archive) -> tuple[bool | None, DecidedBy]:
        """Decide whether raw images are measured or those for display: by the key, the model, or else the archive."""
        model = self.options["model_schema"]
        if (stated := self.settings["images"].for_processing) is not None:
            return stated, "setting"
        if model and model.for_processing is not None:
            return model.for_processing, "model"
        if (found := is_for_processing(archive)) and model:
            warn(
                f"Most or all images of {self.name!r} are raw (FOR PROCESSING), and the model does not record "
                "whether its own were. Set images.for_processing to say so, or train it again."
            )
        return found, "archive"

    @property
    def schema(self) -> Schema:
        return self.archive.schema

    @property
    def version(self) -> Any:
        archive = self.archive
        [(files, unreadable)] = self.workspace.map(
            "version",
            _survey_files,
            [archive],
            seconds=archive.seconds,
            reads=[archive.root, archive.scratch],
        )
        table = super().version if self.column else None  # it stays the same when an image is replaced
        # The last two can cure an image that failed, and leave its version as it was.
        found = [identity_of(self.extractor or {}), files, table, _installed(_DECODERS), unreadable]
        return [*found, DECODERS]

    @property
    def content(self) -> Any:
        return (
            [self.archive.digest, self.column and super().version, _installed(_DECODERS)]
            if isinstance(self.data, Location)
            else None
        )

    @cached_property
    def reader(self) -> Reader:
        if self.options["model_schema"] is None and self.options["extractor"] is None:
            note(
                "The extractor is `texture`. `--extractor texture,dinov2` is slower, and usually more accurate."
            )
        archive, sequel = (
            (self.archive, None)
            if self.workspace.dry_run
            else without_known(self.archive, self.settings["images"])
        )
        return image_reader(
            self.workspace, archive, self.settings, sequel, self.options["model_schema"] is None
        )

    def write_store(self, store: Location) -> Dataset:
        bare, tag = self.archive.reader().mapped(without_files), self.schema.group_tag
        dataset = self._fill(store, self.reader, bare)
        if self.workspace.dry_run:
            return dataset
        census = take_census(self.workspace, dataset)
        if census.failed:
            found = self.workspace.map(
                "count", partial(_refusals_in, dataset), spans(dataset.rows, CENSUS_ROWS)
            )
            warn_of_refusals(sum(found, Counter()))
        if census.first_warning and self.options["model_schema"] is None:
            warn(
                f"{census.warned:,} of the {dataset.rows:,} images lack a view or are in doubt; the `warning` column "
                f"says why. The first is {census.first_warning[0]!r}: {census.first_warning[1]}"
            )
        # To train as if grouped, when no group was found, would give a flattering estimate.
        if (
            tag
            and self.options["model_schema"] is None
            and census.failed < dataset.rows
            and not census.grouped
        ):
            raise InputError(
                f"No image of {self.name!r} has a value for the DICOM tag {tag!r}. "
                "Name another tag with --group, or give the groups in --label-file."
            )
        return dataset

    def _check_options(self) -> None:
        _ = self.extractor  # a wrong one is the first thing to report
        cures = {"drop": "Ingest the images, then give it with the store"}
        if not asked_with(self.options):
            cures["categorical"] = "Their features are all numbers"
        if self.column is None and self.options["label_file"] is None:
            of_a_table = ("label", "id", "sheet", "columns", "format", "encoding", "keep", "where")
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


def _refusals_in(dataset: Dataset, rows: range) -> Counter[str]:
    return Counter(filter(is_refusal, dataset.columns["error"].read(rows).drop_null().to_pylist()))


def _installed(packages: str) -> dict[str, str]:
    """distclass is among them because it sets the default limits."""
    found = {}
    for name in packages.split():
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def _survey_files(archive: Archive) -> tuple[str, list[int]]:
    digest, unreadable, root = hashlib.sha256(), [], os.fsencode(archive.root.path)
    for start in range(0, len(archive), _HASHED_AT_ONCE):
        files = archive.files.read(range(start, min(len(archive), start + _HASHED_AT_ONCE)))
        digest.update("\n".join(row_keys(files["id"], files["source_version"]).to_pylist()).encode())
        # Elsewhere a refusal fails the step, and not the row.
        for row, path in enumerate(files["path"].to_pylist() if archive.root.is_local else (), start):
            if b"\0" in path or not os.access(os.path.join(root, path), os.R_OK):
                unreadable.append(row)
    return digest.hexdigest(), unreadable
