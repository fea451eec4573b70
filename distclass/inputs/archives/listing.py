"""Lists an archive: its images, their versions, labels and groups. Nothing is decoded."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from operator import not_
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError
from distclass.inputs.archives import labels
from distclass.inputs.archives.choices import chosen_extractor, refuse_idle_options
from distclass.inputs.archives.contents import Archive, whole
from distclass.inputs.archives.path_table import path_column, read_path_table
from distclass.inputs.archives.recognition import has_image_ending, holds_images, is_image_file, may_be_image
from distclass.inputs.listing import list_files, side_by_side, stat_files
from distclass.inputs.tables import is_table
from distclass.inputs.tables.source import ReadOptions
from distclass.messages import note
from distclass.pipeline.job import Job
from distclass.store.location import Location
from distclass.store.schema import Schema


def list_archive(
    job: Job, location: Location, like: Schema | None, classes: Sequence[Any] | None = None
) -> Archive:
    """`like` and `classes` are a model's. Without `classes`, only folders that it was trained on are labels."""
    extractor, options = chosen_extractor(job, location, like), (job.reading | {"model_schema": like})
    column = path_column(job, location, like) if _is_path_table(job, location, like) else None
    refuse_idle_options(job, location, is_table=column is not None)
    sheet = labels.open_sheet(options, describes_data=column is not None)
    if column is not None:
        archive = _from_table(location, column, options, extractor)
    else:
        archive = _from_files(location, extractor)
    if like is None and not len(archive):
        raise InputError(
            f"{location!r} holds no images. distclass reads PNG, JPEG, TIFF, PGM/PPM, BMP and DICOM."
        )
    if sheet is not None:
        archive = labels.with_sheet(archive, sheet, options["group"])
    elif column is None:
        archive = _labelled_by_path(archive, options, classes)
    return labels.with_group_tag(archive, location, options)


def _is_path_table(job: Job, location: Location, like: Schema | None) -> bool:
    if not location.is_dir():
        return not is_image_file(location.parent, os.fsencode(location.name))
    may_be_parts = job.sections["images"].column is not None or like is not None
    return may_be_parts and not holds_images(location) and is_table(location)


def _from_table(table: Location, column: str, options: ReadOptions, extractor: dict[str, Any]) -> Archive:
    found = read_path_table(table, column, options)
    archive = _archive(table, table.parent, found.files, found.ids, extractor)
    return replace(archive, labels=found.labels, groups=found.groups, roles=found.roles)


def _from_files(location: Location, extractor: dict[str, Any]) -> Archive:
    if location.is_dir():
        root, (files, skipped) = location, _images_under(location)
    else:
        root, files, skipped = location.parent, stat_files(location.parent, [os.fsencode(location.name)]), 0
    if skipped:
        note(f"{location}: {len(files):,} images, and {skipped:,} other files, which are skipped.")
    return replace(_archive(location, root, files, _as_ids(whole(files["path"])), extractor), skipped=skipped)


def _archive(
    location: Location, root: Location, files: pa.Table, ids: pa.Array, extractor: dict[str, Any]
) -> Archive:
    paths, sizes, versions = (whole(files[name]) for name in ("path", "size", "version"))
    return Archive(str(location), root, paths, sizes, ids, versions, extractor)


def _images_under(folder: Location) -> tuple[pa.Table, int]:
    unsure: list[bytes] = []

    def wanted(path: bytes) -> bool:
        if has_image_ending(path):
            return True
        if possible := may_be_image(path):
            unsure.append(path)
        return possible

    files, skipped = list_files(folder, wanted)
    verdicts = side_by_side(folder, lambda path: is_image_file(folder, path), unsure)
    others = pa.array(list(compress(unsure, map(not_, verdicts))), pa.large_binary())
    if len(others):
        files = files.filter(pc.invert(pc.is_in(files["path"], others)))
    return files, skipped + len(others)


def _as_ids(paths: pa.Array) -> pa.Array:
    """Bytes that are not UTF-8 are spelled \\xff, with one more backslash should a real name read the same."""
    with suppress(pa.ArrowInvalid):
        return paths.cast(pa.string())
    raw = paths.to_pylist()
    names = [path.decode(errors="backslashreplace") for path in raw]
    taken = {name for name, path in zip(names, raw, strict=True) if name.encode() == path}
    for row, path in enumerate(raw):
        if names[row].encode() != path:
            while names[row] in taken:
                names[row] = names[row].replace("\\", "\\\\")
            taken.add(names[row])
    return pa.array(names, pa.string())


def _labelled_by_path(archive: Archive, options: ReadOptions, classes: Sequence[Any] | None) -> Archive:
    like = options["model_schema"]
    if options["label_pattern"] is not None:
        return labels.with_pattern_labels(archive, options["label_pattern"], required=True)
    if like is None:
        return labels.with_folder_labels(archive)
    pattern = like.label_pattern if like.label is None else None  # else it was for a column's text
    if classes is not None and (pattern is None or labels.is_of_folders(pattern)):
        return labels.with_class_folders(archive, classes)
    return archive if pattern is None else labels.with_pattern_labels(archive, pattern, required=False)
