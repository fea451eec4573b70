"""`ingest`: anything that can be read, into a feature store."""

import os
from typing import Any, Unpack

import pyarrow.compute as pc

from distclass.errors import InputError
from distclass.inputs.archives import extract, is_archive, list_archive
from distclass.inputs.archives.preview import check_preview, draw_preview
from distclass.inputs.source import open_data
from distclass.messages import warn
from distclass.options.parsing import PathLike
from distclass.pipeline.dry_run import plan
from distclass.pipeline.job import Job, Options
from distclass.store import feature_store
from distclass.store.feature_store import Dataset
from distclass.store.location import Location


def ingest(
    data: Any, store: PathLike, *, preview: PathLike | None = None, **options: Unpack[Options]
) -> dict[str, Any]:
    """Read `data` into a new feature store, and return what `distclass ingest --json` prints.

    `preview` is a PNG file to write: some of the images, with the part of each that was measured.
    """
    with Job(store, options) as job:
        job.warn_of_training_settings()
        folder = job.publishing(feature_store.OUTPUT)
        location = Location.of(data) if isinstance(data, str | os.PathLike) else None
        if location is not None and is_archive(job, location, None):
            return _ingest_images(job, location, folder, None if preview is None else Location.of(preview))
        if preview is not None and (location is None or location.exists()):
            raise InputError(
                f"--preview {os.fspath(preview)!r} shows images, and the data has none. Leave it out."
            )
        dataset = open_data(job, data, into=folder)
        return (
            plan(job, dataset)
            if job.dry_run
            else {"store": str(job.output), **summarise(dataset), "skipped": 0}
        )


def _ingest_images(job: Job, location: Location, folder: Location, sheet: Location | None) -> dict[str, Any]:
    if sheet is not None:
        check_preview(job, sheet, location)
    archive = list_archive(job, location, None)
    dataset = extract(job, archive, None, folder)
    if job.dry_run:
        return plan(job, dataset)
    result = {"store": str(job.output), **summarise(dataset), "skipped": archive.skipped}
    if result["failed"]:
        errors = dataset.columns["error"].read()
        row = pc.index(errors.is_valid(), True).as_py()
        warn(
            f"{result['failed']:,} of the {dataset.rows:,} images could not be measured; the store's `error` "
            f"column says why. The first is {archive.ids[row].as_py()!r}: {errors[row]}"
        )
    if sheet is None:
        return result
    sheet.write_bytes(draw_preview(job, archive))
    return {**result, "preview": str(sheet)}


def summarise(dataset: Dataset) -> dict[str, Any]:
    classes, errors = dataset.value_counts("label"), dataset.value_counts("error")
    return {
        "rows": dataset.rows,
        "features": len(dataset.schema.features),
        "failed": sum(errors.values()),
        "classes": {str(name): classes[name] for name in sorted(classes)},
        "unlabelled": dataset.rows - sum(classes.values()),
        "grouped_by": dataset.grouped_by,
        "columns": dataset.schema.names,
        "set_aside": dataset.schema.set_aside,
    }
