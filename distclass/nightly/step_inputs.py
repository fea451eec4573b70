"""A digest of all that decides a step's result, by which the step is known to be up to date."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from distclass.inputs.archives import Archive, is_archive, list_archive
from distclass.nightly.job_tables import Step
from distclass.nightly.segments import row_keys
from distclass.nightly.step_records import fingerprint
from distclass.pipeline.job import Job
from distclass.store import feature_store
from distclass.store.location import Location
from distclass.store.schema import Feature, Schema

_INPUTS = ("data", "test", "label_file", "model")
_DECODERS = (
    "distclass",
    "pillow",
    "pydicom",
    "pyjpegls",
    "pylibjpeg",
    "pylibjpeg-libjpeg",
    "pylibjpeg-openjpeg",
    "pylibjpeg-rle",
    "python-gdcm",
)


def inputs_of(step: Step) -> Iterator[tuple[str, Location]]:
    for key in _INPUTS:
        if key != step.output_key and (path := getattr(step, key, None)):
            yield key, Location.of(path)


def digest_of_inputs(step: Step) -> str:
    inputs = dict(inputs_of(step))
    with Job(step.target, step.options | {"quiet": True}) as reading:
        archives = {"data": _listed(reading, inputs["data"], None)}
        if "test" in inputs:  # only the training data can tell that a test table names images
            archives["test"] = _listed(
                reading, inputs["test"], _image_schema(inputs["data"], archives["data"])
            )
    content = {key: _content(location, archives.get(key)) for key, location in inputs.items()}
    settings = step.given(step.output_key, *inputs)
    return hashlib.sha256(json.dumps([settings, content], sort_keys=True, default=str).encode()).hexdigest()


def _listed(job: Job, location: Location, like: Schema | None) -> Archive | None:
    return list_archive(job, location, like) if is_archive(job, location, like) else None


def _image_schema(data: Location, archive: Archive | None) -> Schema | None:
    """The schema of a model trained on this data, if it is images or a store of their features."""
    if archive is not None:
        from distclass.images.extractors import restore

        features = tuple(map(Feature, restore(archive.extractor).feature_names))
        return replace(archive.roles, features=features, extractor=archive.extractor)
    if not data.is_dir() or feature_store.read_manifest(data) is None:
        return None
    schema = feature_store.open_store(data).schema
    return schema if schema.extractor else None


def _content(location: Location, archive: Archive | None) -> Any:
    if archive is None:
        return fingerprint(location)
    # A table of paths stays the same when an image that it names is replaced.
    files = hashlib.sha256()
    for chunk in row_keys(archive.ids, archive.versions).chunks:
        for start in range(0, len(chunk), 2**16):
            files.update("\n".join(chunk[start : start + 2**16].to_pylist()).encode())
    table = fingerprint(location) if archive.roles.image_column else None
    # The last two can cure an image that failed, and leave its version as it was.
    return [archive.extractor, files.hexdigest(), table, _installed_decoders(), _unreadable_rows(archive)]


def _installed_decoders() -> dict[str, str]:
    """distclass is among them because it sets the default limits."""
    found = {}
    for name in _DECODERS:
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
