"""Extracts the features of a listed archive into a feature store."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.graph import Graph, Node, each, inline
from distclass.compute.plan import Cost, Step
from distclass.errors import InputError
from distclass.inputs.archives.contents import Archive
from distclass.inputs.archives.measuring import Answers, Measurer, Written, files_at, write_rows
from distclass.inputs.archives.pacing import Pace, estimated_seconds, rounds, trial_rows
from distclass.inputs.listing import MISSING, locate
from distclass.pipeline.job import Job
from distclass.store.arrays import StoredArray
from distclass.store.feature_store import Dataset, finish_store
from distclass.store.location import Location
from distclass.store.schema import Feature, Schema


def extract(job: Job, archive: Archive, like: Schema | None, into: Location) -> Dataset:
    """Fill the empty folder `into`. An image that cannot be measured gets an `error`, and NaN for features."""
    from distclass.images.extractors import restore

    extractor = restore(archive.extractor)
    features = tuple(map(Feature, extractor.feature_names))
    written: list[Written] = []
    if len(archive) and job.dry_run:
        X = _plan_features(job, archive, into / "X", len(features), extractor.dtype)
        archive = replace(archive, group_tag=None)
    elif len(archive):
        X, written = _write_features(job, archive, into / "X", len(features), extractor.dtype)
    else:
        X = StoredArray.create(into / "X", (0, len(features)), extractor.dtype, 1)
    columns = {
        "id": archive.ids,
        "label": archive.labels,
        "group": _tag_groups(written) if archive.group_tag else archive.groups,
        "error": _errors(len(archive), written),
        "source_version": archive.versions,
    }
    if like is None:
        _refuse_absent_tag(archive, columns)
    schema = replace(archive.roles, features=features, extractor=archive.extractor)
    return finish_store(into, archive.name, X, schema, columns)


def _paced(job: Job, archive: Archive, row_bytes: int) -> tuple[Measurer, Answers, Pace]:
    job.runner.require_visible(*_sources(archive))
    measurer, sizes = Measurer.of(job, archive), archive.sizes.to_numpy()
    tried = _trial(job, archive, measurer, sizes)
    timed = {row: answer.seconds for row, answer in tried.items() if answer.error is None}
    return (
        measurer,
        tried,
        Pace.of(estimated_seconds(sizes, timed), row_bytes, job.runner.budget, job.general.chunk_rows),
    )


def _plan_features(
    job: Job, archive: Archive, location: Location, width: int, dtype: np.dtype
) -> StoredArray:
    """For a dry run. Pictures are decoded in child processes, so a task holds only features."""
    row_bytes = width * dtype.itemsize
    pace = _paced(job, archive, row_bytes)[2]
    blocks = pace.blocks(row_bytes)
    tasks = sum(len(pace.tasks(np.arange(rows.start, rows.stop))) for rows in blocks)
    job.planned.append(
        Step("extract", tasks, Cost(float(pace.seconds.sum()), 4 * max(map(len, blocks)) * row_bytes))
    )
    return StoredArray.create(location, (len(archive), width), dtype, pace.chunk_rows)


def _write_features(
    job: Job, archive: Archive, location: Location, width: int, dtype: np.dtype
) -> tuple[StoredArray, list[Written]]:
    runner, row_bytes = job.runner, width * dtype.itemsize
    measurer, tried, pace = _paced(job, archive, row_bytes)
    X = StoredArray.create(location, (len(archive), width), dtype, pace.chunk_rows)
    runner.require_writable(X.location)

    def write(graph: Graph, rows: range) -> Node:
        shared = graph.once("measurer", lambda: graph.constant("measurer", measurer))
        known = {row: answer for row, answer in tried.items() if row in rows}
        left = np.setdiff1d(np.arange(rows.start, rows.stop), list(known), assume_unique=True)
        tasks = [(Measurer.measure, shared, files_at(archive, part)) for part in pace.tasks(left)]
        parts = [graph.add("extract", *task) if len(tasks) > 1 else inline(*task) for task in tasks]
        return graph.add("extract-and-write", write_rows, X, rows, known, each(parts))

    written = []
    for blocks in rounds(pace.blocks(row_bytes), pc.binary_length(archive.paths).to_numpy()):
        first, last = blocks[0].start + 1, blocks[-1].stop
        written += runner.map(write, blocks, f"Measuring images {first:,} to {last:,} of {len(archive):,}")
    return X, written


def _sources(archive: Archive) -> list[Location]:
    """The root, and one file: a table's paths may lead elsewhere, and a mount point may be empty on a worker."""
    present = (row for row in range(len(archive)) if archive.versions[row].as_py() != MISSING)
    files = (locate(archive.root, archive.paths[row].as_py()) for row in present)
    return [archive.root, *islice(filter(Location.exists, files), 1)]


def _trial(job: Job, archive: Archive, measurer: Measurer, sizes: np.ndarray) -> Answers:
    """Measure a few files, to learn what one costs. Their features are kept."""

    def measure(graph: Graph, rows: np.ndarray) -> Node:
        return graph.add("extract-first", Measurer.measure, measurer, files_at(archive, rows))

    parts = job.runner.map(measure, trial_rows(sizes, job.runner.budget), "Starting the decoders")
    return {row: answer for part in parts for row, answer in part.items()}


def _errors(rows: int, written: list[Written]) -> pa.Array:
    errors = {row: error for part in written for row, error in part.errors.items()}
    places = np.full(rows, -1)
    places[list(errors)] = np.arange(len(errors))
    return pa.array(list(errors.values()), pa.string()).take(pa.array(places, mask=places < 0))


def _tag_groups(written: list[Written]) -> pa.Array:
    return pa.chunked_array([part.tags for part in written], pa.string()).combine_chunks()


def _refuse_absent_tag(archive: Archive, columns: dict[str, Any]) -> None:
    """To train as if grouped, when no group was found, would give a flattering estimate."""
    measured = columns["error"].null_count
    if archive.group_tag and measured and columns["group"].null_count == len(archive):
        raise InputError(
            f"No image of {archive.name!r} has a value for the DICOM tag {archive.group_tag!r}. "
            "Name another tag with --group, or give the groups in --label-file."
        )
