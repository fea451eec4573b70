"""Open an image archive: choose what measures it, list it with its labels, and tell its version."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from distclass.compute.matrix import spans
from distclass.compute.plan import Cost, Step
from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.images.failures import have_code
from distclass.images.picture import DecidedBy
from distclass.inputs.archives.archive import Archive
from distclass.inputs.archives.cases import CaseRule, has_slices, sheet_key, with_cases
from distclass.inputs.archives.extraction import image_reader
from distclass.inputs.archives.features import DECODERS, cached_reader, view_caches, with_features
from distclass.inputs.archives.grouping import grouped
from distclass.inputs.archives.headers import decoders, is_for_processing, sample_of_shards, with_headers
from distclass.inputs.archives.labels import group_tag, labelled
from distclass.inputs.archives.measuring import (
    File,
    Measurer,
    require_room,
    warn_of_refusals,
    warn_of_slivers,
)
from distclass.inputs.archives.members import first_pictures
from distclass.inputs.archives.naming import OTHER_FILES, kinds_of_files, refuse_other_files
from distclass.inputs.archives.path_tables import read_paths, read_pictures
from distclass.inputs.archives.shards import resumable_caches, shared_out, unpack
from distclass.inputs.archives.skipping import (
    excluding,
    warn_of_masks,
    without_excluded,
    without_excluded_shards,
    without_masks,
    without_nifti,
    without_other_kinds,
)
from distclass.inputs.archives.views import without_files
from distclass.inputs.archives.volumes import with_pooling
from distclass.inputs.given_roles import given_roles, group_pattern
from distclass.inputs.globs import is_glob
from distclass.inputs.reader import Reader
from distclass.inputs.storing import take_census
from distclass.inputs.tables.cells import as_text
from distclass.inputs.tables.clinical import asked_with, beside, refuse_with
from distclass.inputs.tables.idle import warn_of_idle_options
from distclass.inputs.tables.label_sheet import LabelSheet, open_sheet, rankings_of
from distclass.inputs.tables.opening import named, open_table
from distclass.inputs.tables.table import Table
from distclass.messages import note, quietly, warn
from distclass.store.caches import digest_of
from distclass.store.columns import count_values
from distclass.store.feature_store import CENSUS_ROWS, Dataset
from distclass.store.location import Location
from distclass.store.schema import Schema, described_views

if TYPE_CHECKING:
    from distclass.images.views import Measuring
    from distclass.inputs.rows import Rows

_MOST_SEARCHED_FOR_MASKS = 10_000  # images that a model is to score
_HOW_MEASURED = ("extractor", "networks", "for_processing", "slices", "window", "nifti", "of_volumes")
_TRIED_MEMBERS, _SHARD_MEMORY = 16, 2**27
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
    rows: "Rows", in_table: Any, measuring: "Measuring", classes: Sequence[Any] | None
) -> Archive:
    """List the images of a folder, of shards, or `in_table` (a table and its column), with their roles."""
    from distclass.images.views import pooled

    workspace, data, options, name = rows.workspace, rows.data, rows.options, rows.name
    model = options["model_schema"]
    table, column = in_table or (None, "")
    sheet = None
    clinical = asked_with(options)
    opened = open_sheet(options, table and table.format) if options["label_file"] else None
    asked_for, rule = options, CaseRule.of(options, name, table, opened)
    options = options | {"case": rule.column if rule else None}  # for the readers of tables
    if opened:
        features = [each for each in clinical if not (table and table.columns.find(each))]
        own = options | {"group": opened.columns.first([options["group"]])}
        own["id"] = sheet_key(opened, options, rule.name) if rule else options["id"]
        sheet = LabelSheet(opened, own, features, table and table.keepable, needs_label=not clinical)
        clinical = [each for each in clinical if each not in features]
    if table or sheet:
        warn_of_idle_options(options, table, sheet.table if sheet else None)
    else:
        refuse_with(options, name)
    if not table and (asked := rows.settings["images"].column) not in (
        None,
        getattr(model, "image_column", None),
    ):
        raise InputError(f"images.column {asked!r} is for a table, which {name!r} is not. Leave it out.")
    found = (
        rows.files()
        if rows.files
        else read_paths(workspace, data, in_table[0], column, options, sheet, clinical)
    )
    if found.shards:
        is_grouped = any(
            each and each.columns.first([options["group"]]) for each in (table, sheet and sheet.table)
        )
        tag = None if is_grouped else group_tag(options)
        if rule and rule.source in ("tag", "series"):
            raise InputError(
                f"--case {rule.name!r} needs the headers before any picture is measured, and {name!r} holds shards, "
                "which are read once. Unpack them, or use --case-pattern or a column."
            )
        found = without_excluded_shards(found, options).with_schema(group_tag=tag)
        found = _to_measure(rows, found, measuring, bool(rule))
        found, beside_pictures = _unpacked(rows, found)
        measured, found = found.schema, replace(found, schema=Schema(()))
        if table:
            others = _table_beside(rows, found, beside_pictures)
            found = read_pictures(found, others, column, options, sheet, clinical)
    found = _without_others(
        rows,
        replace(found, name=name),
        is_named=bool(table) or not (found.shards or data.is_dir() or is_glob(data)),
        tag=rule.tag if rule else None,
    )
    has_cases = bool(rule) or bool(model and model.of_volumes and has_slices(workspace, found))
    is_in_sheet = rule is not None and rule.source == "sheet"
    if has_cases and not is_in_sheet:
        found = with_cases(workspace, found, rule, asked_for)
    found = labelled(workspace, found, sheet, options, classes, group_pattern(options))
    if is_in_sheet:
        found = with_cases(workspace, found, rule, asked_for)
    if model is None and not len(found):
        raise InputError(f"{'--exclude' if options['exclude'] else '--where'} leaves no image of {name!r}.")
    given, schema = given_roles(workspace, options, len(found), found.schema)
    found = replace(found.with_columns(dict(given)) if given else found, schema=schema)
    if found.shards:
        found = found.with_schema(**{key: getattr(measured, key) for key in _HOW_MEASURED})
    else:
        found = _to_measure(rows, found, measuring, has_cases)
    if has_cases:
        rankings = {}
        for target, label in schema.label_columns.items():
            labels = found.distinct(workspace, label, as_text).to_pylist() if target else found.labels
            rankings[label] = rankings_of(options, schema, target, labels)
        found = grouped(workspace, found, rankings)
    measures = (pooled(measuring) if found.schema.slices else measuring).schema.features
    # Other URLs may hold a password.
    is_plain = isinstance(data, Location) and (data.is_local or data.is_s3)
    return replace(found, origin=name if is_plain else None).with_schema(
        features=beside(measures, schema.features, options),
        missing=options["missing"],
        exclude=tuple(options["exclude"]),
        categorical=tuple(options["categorical"]),
    )


def _without_others(rows: "Rows", archive: Archive, is_named: bool, tag: str | None) -> Archive:
    """Skip the files that are no cases. Of those that the user has named one by one, only --exclude skips any."""
    workspace, options, model = rows.workspace, rows.options, rows.options["model_schema"]
    is_new = model is None
    may_pool = model is None or bool(model.slices)
    if not archive.shards and (may_pool or not is_named):
        archive = with_headers(workspace, archive, rows.caches, may_pool, tag)
    if not is_named and archive.has("kind"):
        archive = without_other_kinds(workspace, archive)
    if not is_named and not may_pool:
        archive = without_nifti(workspace, archive)
    if not len(archive):
        _refuse_no_images(rows, archive)
    archive = without_excluded(workspace, archive, options)
    archive = archive if is_named else without_masks(workspace, archive)
    if not excluding(options) and (is_new or len(archive) <= _MOST_SEARCHED_FOR_MASKS):
        warn_of_masks(workspace, archive)
    archive.note_skipped()
    return archive


def _refuse_no_images(rows: "Rows", archive: Archive) -> None:
    """Refuse an archive of other files. An empty one passes if there is a model, and is for a job's gates."""
    from distclass.images.decode import FORMATS

    is_of_others = archive.skipped.keys() == {OTHER_FILES} and not archive.shards and rows.data.is_dir()
    if is_of_others:
        refuse_other_files(rows.data, kinds_of_files(rows.data))
    if rows.options["model_schema"] is None or (archive.skipped and not is_of_others):
        held = "".join(f" It holds {count:,} {kind}." for kind, count in archive.skipped.items())
        raise InputError(f"{rows.name!r} holds no images: no file of {FORMATS}.{held}")


def _to_measure(rows: "Rows", archive: Archive, measuring: "Measuring", has_cases: bool) -> Archive:
    """Say how the images are measured: whether the raw ones are, and whether their features are pooled."""
    from distclass.images.views import pooled

    of_shards = cache(partial(sample_of_shards, archive))
    is_raw, decided_by = _for_processing(rows, archive, of_shards)
    model, asked = rows.options["model_schema"], rows.settings["images"]
    archive = with_pooling(rows.workspace, archive, model, asked, has_cases, of_shards)
    own = pooled(measuring) if archive.schema.slices else measuring
    archive = replace(archive, views=tuple(replace(view, kind_decided_by=decided_by) for view in own.views))
    return archive.with_schema(
        extractor=own.schema.extractor, networks=own.schema.networks, for_processing=is_raw
    )


def _unpacked(rows: "Rows", archive: Archive) -> tuple[Archive, list[Location | None]]:
    """Read the shards into a job's caches, or else into some that a killed command can resume from."""
    workspace, archive = rows.workspace, replace(archive, shards=shared_out(archive.shards))
    measurer = Measurer.of(workspace, archive, rows.settings["images"])
    if workspace.dry_run or rows.options["model_schema"] is None:
        members = first_pictures(archive.shards[0], _TRIED_MEMBERS)
        files = [
            File(row, b"", each.size, range(len(archive.views)), each.content)
            for row, each in enumerate(members)
        ]
        [tried] = workspace.map(
            "extract-first", partial(measurer.measure, purpose="trial"), [files], "Starting the decoders"
        )
        warn_of_slivers({members[row].name: answer for row, answer in tried.items()})
    caches = rows.caches or resumable_caches(workspace, rows.name)
    only_lists = workspace.dry_run or rows.options.get("only_lists")
    archive, beside_pictures = unpack(
        workspace, archive, measurer, caches, [] if only_lists else view_caches(caches, archive)
    )
    if workspace.dry_run:
        seconds = len(archive) * float(np.median([answer.seconds for answer in tried.values()] or [0]))
        workspace.planned.append(Step("extract", len(archive.shards), Cost(seconds, _SHARD_MEMORY)))
    return archive, beside_pictures


def _table_beside(rows: "Rows", archive: Archive, files: Sequence[Location | None]) -> Table:
    """Open the other columns of Parquet shards as a table, with the shards' partitions."""
    parts = {part.data.path: part for part in rows.lake().files}
    pairs = zip(archive.shards, files, strict=True)
    if not (found := [replace(parts[shard.file.path], data=file, size=1) for shard, file in pairs if file]):
        raise InputError(f"{rows.name!r} holds no picture that can be read.")
    with quietly():
        return named(open_table(replace(rows.lake(), files=found), rows.options))


def _for_processing(rows: "Rows", archive: Archive, of_shards: Any) -> tuple[bool | None, DecidedBy]:
    """Decide whether raw images are measured or those for display: by the key, the model, or else the archive."""
    model = rows.options["model_schema"]
    if (stated := rows.settings["images"].for_processing) is not None:
        return stated, "setting"
    if model and model.for_processing is not None:
        return model.for_processing, "model"
    if (found := is_for_processing(archive, of_shards)) and model:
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
    has_cases = archive.pictures is not None and not archive.shards
    if has_cases and workspace.dry_run:
        reader = image_reader(workspace, archive.of_pictures(workspace), settings, None, is_new)
        workspace.planned += reader.planned(reader.every(reader.most_rows))
    elif has_cases or rows.caches:
        caches = rows.caches or resumable_caches(workspace, rows.name)
        archive = with_features(workspace, archive, settings, caches, is_new)
    if has_cases or rows.caches or archive.shards:
        return cached_reader(archive)
    return replace(image_reader(workspace, archive, settings, None, is_new), bare=bare)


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
    errors = dataset.columns["error"].read(rows)
    return count_values(errors.filter(have_code(errors, ("memory",))))


def version_of(workspace: Workspace, archive: Archive) -> list[Any]:
    """Give JSON that changes when an image does, or what could cure one that failed: a decoder, or a permission."""
    root = os.fsencode(archive.root.path)

    def unreadable(_number: int, files: pa.Table) -> list[bytes]:
        paths = files["path"].to_pylist()
        return [path for path in paths if b"\0" in path or not os.access(os.path.join(root, path), os.R_OK)]

    # Elsewhere a refusal fails the step, and not the row.
    locked = archive.each(workspace, "version", unreadable) if archive.root.is_local else []
    shards = [(shard.name, shard.size, shard.version) for shard in archive.shards]
    return [archive.digest(workspace), digest_of([shards, locked]), decoders(), DECODERS]
