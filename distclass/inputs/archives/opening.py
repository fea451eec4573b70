"""Open an image archive: choose what measures it, list it with its labels, and tell its version."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING, Any

from distclass.compute.matrix import spans
from distclass.compute.workspace import Workspace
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
from distclass.inputs.given_roles import given_roles, group_pattern
from distclass.inputs.listing import row_keys
from distclass.inputs.reader import Reader
from distclass.inputs.storing import take_census
from distclass.inputs.tables.clinical import asked_with, beside, refuse_with
from distclass.inputs.tables.idle import warn_of_idle_options
from distclass.inputs.tables.label_sheet import LabelSheet, open_sheet
from distclass.messages import note, warn
from distclass.store.feature_store import CENSUS_ROWS, Dataset
from distclass.store.location import Location
from distclass.store.schema import described_views, identity_of

if TYPE_CHECKING:
    from distclass.images.views import Measuring
    from distclass.inputs.rows import Rows

_MOST_SEARCHED_FOR_MASKS = 10_000  # images that a model is to score
_DECODERS = (
    "distclass imagecodecs pillow pydicom pyjpegls pylibjpeg pylibjpeg-libjpeg pylibjpeg-openjpeg pylibjpeg-rle "
    "python-gdcm tifffile"
)
_HASHED_AT_ONCE = 2**16  # the digest depends on it
_SMALL_NETWORK_BYTES = 2**28  # the client tries one that runs in so little before it starts a cluster


def measuring_of(rows: "Rows") -> "Measuring":
    """Take the extractors that the options ask for, or the model's."""
    from distclass.images.views import new_measuring, recorded_measuring

    def fits(network: str, running: int, needed: int) -> None:
        if running > _SMALL_NETWORK_BYTES:
            require_room(rows.workspace, network, needed)

    asked, model, settings = rows.options["extractor"], rows.options["model_schema"], rows.settings
    if model and model.extractor is None:
        raise InputError(
            f"{rows.name!r} is an image archive, and the model was trained on a table or an array. "
            "Give it data with the same columns, or train a model on images."
        )
    found = (
        recorded_measuring(model, asked, settings)
        if model
        else new_measuring(asked, settings, rows.workspace.scratch, fits)
    )
    if any("network" in view for view in described_views(found.schema.extractor).values()):
        rows.workspace.require_packages(["onnxruntime"])
    return found


def list_archive(
    rows: "Rows",
    paths: tuple[Any, str] | None,
    measuring: "Measuring",
    classes: Sequence[Any] | None,
    cuts: Sequence[str],
) -> Archive:
    """List a folder's images, or those that a table's column of `paths` names, with their roles and --with."""
    workspace, data, options, name = rows.workspace, rows.data, rows.options, rows.name
    model, table, sheet, clinical = options["model_schema"], paths and paths[0], None, asked_with(options)
    if options["label_file"]:
        opened = open_sheet(options, table and table.format)
        features = [each for each in clinical if not (table and table.columns.find(each))]
        own = options | {"group": opened.columns.first([options["group"]])}
        sheet = LabelSheet(opened, own, features, table and table.keepable, needs_label=not clinical)
        clinical = [each for each in clinical if each not in features]
    if table or sheet:
        warn_of_idle_options(options, table, sheet.table if sheet else None)
    else:
        refuse_with(options, name)
    if paths:
        found = read_paths(workspace, data, *paths, options, sheet, clinical)
    elif (column := rows.settings["images"].column) not in (None, getattr(model, "image_column", None)):
        raise InputError(
            f"images.column {column!r} is for a table of paths, which {name!r} is not. Leave it out."
        )
    else:
        found = list_images(workspace, data, cuts)
    if model is None and not len(found):
        from distclass.images.decode import FORMATS

        raise InputError(f"{name!r} holds no images: no file of {FORMATS}.")
    found = without_excluded(workspace, replace(found, name=name), options["exclude"])
    if not options["exclude"] and (model is None or len(found) <= _MOST_SEARCHED_FOR_MASKS):
        warn_of_masks(workspace, found)
    found = labelled(workspace, found, sheet, options, classes, group_pattern(options))
    if model is None and not len(found):
        raise InputError(f"{'--exclude' if options['exclude'] else '--where'} leaves no image of {name!r}.")
    given, schema = given_roles(workspace, options, len(found), found.schema)
    for_processing, decided_by = _for_processing(rows, found)
    schema = replace(
        schema,
        features=beside(measuring.schema.features, schema.features, options),
        extractor=measuring.schema.extractor,
        networks=measuring.schema.networks,
        for_processing=for_processing,
        missing=options["missing"],
        categorical=tuple(options["categorical"]),
    )
    # Other URLs may hold a password.
    is_plain = isinstance(data, Location) and (data.is_local or data.is_s3)
    views = tuple(replace(view, kind_decided_by=decided_by) for view in measuring.views)
    found = found.with_columns(given) if given else found
    return replace(found, schema=schema, views=views, origin=name if is_plain else None)


def _for_processing(rows: "Rows", archive: Archive) -> tuple[bool | None, DecidedBy]:
    """Decide whether raw images are measured or those for display: by the key, the model, or else the archive."""
    model = rows.options["model_schema"]
    if (stated := rows.settings["images"].for_processing) is not None:
        return stated, "setting"
    if model and model.for_processing is not None:
        return model.for_processing, "model"
    if (found := is_for_processing(archive)) and model:
        warn(
            f"Most or all images of {archive.name!r} are raw (FOR PROCESSING), and the model does not record "
            "whether its own were. Set images.for_processing to say so, or train it again."
        )
    return found, "archive"


def read_archive(rows: "Rows", archive: Archive) -> Reader:
    workspace, options, settings = rows.workspace, rows.options, rows.settings
    is_new, bare = options["model_schema"] is None, archive.reader().mapped(without_files)
    if is_new and options["extractor"] is None:
        note("The extractor is `texture`. `--extractor texture,dinov2` is slower, and usually more accurate.")
    archive, sequel = (archive, None) if workspace.dry_run else without_known(archive, settings["images"])
    return replace(image_reader(workspace, archive, settings, sequel, is_new), bare=bare)


def review_store(workspace: Workspace, dataset: Dataset, is_new: bool) -> None:
    """Say which images were refused or are in doubt, once all are measured."""
    census, tag = take_census(workspace, dataset), dataset.schema.group_tag
    if census.failed:
        found = workspace.map("count", partial(_refusals_in, dataset), spans(dataset.rows, CENSUS_ROWS))
        warn_of_refusals(sum(found, Counter()))
    if census.first_warning and is_new:
        warn(
            f"{census.warned:,} of the {dataset.rows:,} images lack a view or are in doubt; the `warning` column "
            f"says why. The first is {census.first_warning[0]!r}: {census.first_warning[1]}"
        )
    # To train as if grouped, when no group was found, would give a flattering estimate.
    if tag and is_new and census.failed < dataset.rows and not census.grouped:
        raise InputError(
            f"No image of {dataset.name!r} has a value for the DICOM tag {tag!r}. "
            "Name another tag with --group, or give the groups in --label-file."
        )


def _refusals_in(dataset: Dataset, rows: range) -> Counter[str]:
    return Counter(filter(is_refusal, dataset.columns["error"].read(rows).drop_null().to_pylist()))


def version_of(workspace: Workspace, archive: Archive, table: str | None) -> list[Any]:
    """Give JSON that changes when an image does. That of a `table` of paths stays the same when one is replaced."""
    places = [archive.root, archive.scratch]
    [(files, unreadable)] = workspace.map(
        "version", _survey_files, [archive], seconds=archive.seconds, reads=places
    )
    # Other decoders or permissions can cure an image that failed, and leave its version as it was.
    return [identity_of(archive.schema.extractor or {}), files, table, decoders(), unreadable, DECODERS]


def decoders() -> dict[str, str]:
    """Give the versions of those that are installed. distclass is among them because it sets the default limits."""
    found = {}
    for name in _DECODERS.split():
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
