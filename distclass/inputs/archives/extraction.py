"""Reads a listed archive as rows of features."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, repeat
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.compute.graph import Graph, Node, each, inline
from distclass.compute.matrix import Rows
from distclass.compute.plan import Cost, Step
from distclass.compute.workspace import Workspace
from distclass.inputs.archives.archive import PARTS, WANTED, Archive
from distclass.inputs.archives.measuring import Answers, File, Measurer, warn_of_slivers
from distclass.inputs.archives.pacing import FileCost, Pace, trial_rows
from distclass.inputs.archives.views import joined_views, view_table
from distclass.inputs.fetching import locate
from distclass.inputs.listing import MISSING
from distclass.inputs.reader import Block, Reader
from distclass.options.settings import Settings
from distclass.store.arrays import in_chunks
from distclass.store.location import Location
from distclass.store.urls import unsigned

_BATCH_ROWS, _SAMPLED_BATCHES = 2048, 4


# Runs on the workers, and gets each block's rows of the manifest, and its `view_table` of each view
Keep = Callable[[Block, list[pa.Table]], None]


@dataclass(frozen=True, eq=False)
class _Extraction:
    """What the tasks share. Each finds its own files in the listing."""

    archive: Archive
    measurer: Any = None  # a Measurer, unless there are no files
    cost: FileCost = FileCost.of([])  # noqa: RUF009
    tried: Answers | None = None
    keep: Keep | None = None

    def __call__(self, rows: range) -> Iterator[Block]:
        yield self.block(rows, [self.measure(rows, 0, 1)])

    def measure(self, rows: range, number: int, count: int) -> Answers:
        """Measure one of `count` equal shares of these rows."""
        listed = self.archive.files.read(rows)
        places = self.cost.share(listed["size"].to_numpy(), number, count)
        files = listed_files(self.archive, listed.take(places), places + rows.start)
        return self.measurer.measure([file for file in files if file.row not in (self.tried or ())])

    def block(self, rows: range, shares: Sequence[Answers]) -> Block:
        listed, views = self.archive.block(rows), self.archive.views
        by_row = {row: answer for share in (self.tried or {}, *shares) for row, answer in share.items()}
        answers = [by_row[row] for row in rows]
        tables = [view_table(view, place, answers) for place, view in enumerate(views)]
        if self.keep:
            self.keep(listed, tables)
        return joined_views(self.archive, tables, listed)


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageReader(Reader):
    """A block's files are shared among several tasks, and blocks of few files share one."""

    pace: Pace

    def fetch(self, graph: Graph, rows: Rows, is_few: bool = False) -> Node:
        assert isinstance(rows, range)
        shared, count = graph.shared("reader", self.read), self.pace.task_count(rows)
        calls = [(_Extraction.measure, shared, rows, number, count) for number in range(count)]
        shares = [graph.add("extract", *call) for call in calls]
        return inline(_Extraction.block, shared, rows, each(shares))

    def _goes_on(self, run: list[range], rows: range, seconds_per_row: float, threads: int) -> bool:
        together = range(run[0].start, rows.stop)
        seconds = self.pace.seconds(together) + seconds_per_row * len(together)
        is_full = seconds > self.pace.task_seconds or len(together) > self.most_rows
        return rows.start == run[-1].stop and not is_full

    def seconds(self, seconds_per_row: float = 0.0) -> float:
        return super().seconds(seconds_per_row) + self.pace.seconds(range(self.rows))

    def planned(self, blocks: Sequence[range]) -> list[Step]:
        """Pictures are decoded in child processes, so a task holds only features."""
        memory = 4 * max(map(len, blocks)) * self.row_bytes
        cost = Cost(self.pace.seconds(range(self.rows)), memory)
        return [Step("extract", sum(map(self.pace.task_count, blocks)), cost)]


def no_images(archive: Archive) -> Block:
    """Give an empty block in the types that the archive's have."""
    return _Extraction(archive).block(range(0), [])


def image_reader(
    workspace: Workspace,
    archive: Archive,
    settings: Settings,
    keep: Keep | None = None,
    is_new: bool = False,
) -> Reader:
    """Measure a few files, to learn what one costs and, if no model has settled how to decode them, how they look.

    Their features are kept.
    """
    reader = replace(archive.reader(), empty=no_images(archive))
    if not len(archive):
        return reader
    sample, rows = sample_of(archive)
    budget, measurer = workspace.runner.budget, Measurer.of(workspace, archive, settings["images"])
    networks = [archive.schema.networks] if archive.schema.networks and measurer.order.networks else []
    places = [archive.scratch, archive.root, *networks, *_a_file(archive.root, sample)]
    are_volumes = archive.schema.of_volumes or (
        PARTS in sample.column_names and sample[PARTS].null_count < len(rows)
    )
    trials = [
        listed_files(archive, sample.take(at), rows[at])
        for at in trial_rows(sample["size"].to_numpy(), budget, are_volumes)
    ]
    tried: Answers = {}
    trial_of = partial(measurer.measure, purpose="trial")
    for answers in workspace.map("extract-first", trial_of, trials, "Starting the decoders", reads=places):
        tried |= answers
    if is_new:
        warn_of_slivers(
            {unsigned(os.fsdecode(file.path)): tried[file.row] for trial in trials for file in trial}
        )
    measured = [file for trial in trials for file in trial if tried[file.row].is_measured or not file.views]
    cost = FileCost.of([(file.size, tried[file.row].seconds) for file in measured])
    counts, sizes = np.concatenate(archive.each(workspace, "sizes", _batches)).T
    pace = Pace.of(counts, cost(sizes), reader.row_bytes, budget)
    read = _Extraction(archive, measurer, cost, tried, keep)
    reader = replace(reader, read=read, most_rows=pace.chunk_rows, doing=f"Measuring {len(archive):,} images")
    return ImageReader(**vars(reader), pace=pace)


def _batches(_number: int, files: pa.Table) -> np.ndarray:
    """Give the rows, and the mean size of the files, of each run of a piece."""
    runs = in_chunks(files["size"].to_numpy(), _BATCH_ROWS)
    return np.array([(len(run), run.mean()) for run in runs]).reshape(-1, 2)


def sample_of(archive: Archive) -> tuple[pa.Table, np.ndarray]:
    """Read a few runs of the listing, from all over it, and give their row numbers too."""
    step = max(_BATCH_ROWS, -(-len(archive) // _SAMPLED_BATCHES))
    runs = [rows[:_BATCH_ROWS] for rows in in_chunks(range(len(archive)), step)]
    return pa.concat_tables(map(archive.files.read, runs)), np.concatenate(runs)


def listed_files(archive: Archive, listed: pa.Table, rows: np.ndarray) -> list[File]:
    views = listed[WANTED].to_pylist() if WANTED in listed.column_names else repeat(range(len(archive.views)))
    parts = listed[PARTS].to_pylist() if PARTS in listed.column_names else repeat(None)
    paths, sizes = listed["path"].to_pylist(), listed["size"].to_pylist()
    return list(map(File, rows.tolist(), paths, sizes, views, repeat(None), parts))


def _a_file(root: Location, listed: pa.Table) -> list[Location]:
    """A table's paths may lead elsewhere than the root, and a mount point may be empty on a worker."""
    entries = zip(listed["path"], listed["source_version"], strict=True)
    present = (locate(root, path.as_py()) for path, version in entries if version.as_py() != MISSING)
    return list(islice(filter(Location.exists, present), 1))
