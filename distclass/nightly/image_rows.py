"""The rows of an image archive, whose features are extracted once and then kept."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.graph import Graph, Node
from distclass.errors import InputError
from distclass.inputs.archives.extraction import extract
from distclass.inputs.archives.files import Archive
from distclass.inputs.source import ArchiveSource
from distclass.messages import progress, quietly
from distclass.model.fused import Model
from distclass.nightly.attempt import Attempt
from distclass.nightly.caches import FeatureCache, Selection, cache_name, merge_stores, open_cache
from distclass.nightly.redaction import unsigned
from distclass.nightly.rows import Listing
from distclass.nightly.segments import LEAST_USED_SHARE, DamagedSegment, Places
from distclass.scoring.tally import Tally
from distclass.store.location import Location

_STORE_BYTES = 256 * 2**20
_STORE_ROWS = 2**18
_FIRST_BATCH_A_THREAD = 128
_BATCH_SECONDS = 30  # about the most work that a kill can undo
_MOST_SMALL_STORES = 16


class ImageRows:
    def __init__(self, source: ArchiveSource, attempt: Attempt, model: Model) -> None:
        with progress("Listing the archive", None):
            archive = _with_paths_in_versions(source.archive, source.data)
        self._workspace, self._settings = source.workspace, source.settings
        self._attempt, self._model, self.gaps = attempt, model, Tally()
        self._archive = replace(archive, labels=None, groups=None)
        self._handed_out: list[str] = []
        self.listing = Listing(archive.ids, archive.versions, archive.labels, archive.groups)
        self.made_by: dict[str, Any] = {"extractor": source.extractor, "group_tag": archive.schema.group_tag}
        self._cache = FeatureCache(open_cache(attempt.output, attempt.run_id, "features", self.made_by))
        self._cache.remove_unindexed()
        self.extracted = 0
        self.caches = [cache_name(self._cache.index)]

    def features(self, wanted: np.ndarray) -> Selection:
        keys = self.listing.keys.take(wanted)
        places = self._cache.index.locate(keys)
        if len(places.missing):
            self._extract(wanted[places.missing])
            places = self._cache.index.locate(keys)
        rows_of = {name: rows for name, rows, _ in places.by_segment()}
        self._handed_out = list(rows_of)
        return [(self._cache.open(name), rows) for name, rows in rows_of.items()]

    def discard_damaged(self) -> bool:
        def check(graph: Graph, name: str) -> Node:
            return graph.add("check-cache", self._cache.is_whole, name)

        names = self._handed_out
        verdicts = self._workspace.runner.map(check, names, "Checking the cache")
        for name in (name for name, is_whole in zip(names, verdicts, strict=True) if not is_whole):
            self._cache.index.discard(DamagedSegment(self._cache.index.folder / name))
        return not all(verdicts)

    def compact(self) -> None:
        places = self._cache.index.locate(self.listing.keys)
        rows_of = {name: rows for name, rows, _ in places.by_segment()}
        for names in _merges(places, self._store_rows):
            self._attempt.lease.require()
            self._merge({name: rows_of[name] for name in names})
        for name in set(places.names) - rows_of.keys():
            self._cache.index.remove(name)
        self._attempt.lease.require()
        self._cache.remove_unindexed()

    @property
    def _store_rows(self) -> int:
        return min(
            _STORE_ROWS, _STORE_BYTES // (self._model.dtype.itemsize * len(self._model.schema.features))
        )

    def _extract(self, rows: np.ndarray) -> None:
        """In batches, each kept as it ends. They grow while they are quick, so that workers seldom wait."""
        least = _FIRST_BATCH_A_THREAD * self._workspace.runner.budget.threads
        fixed = self._settings[""].chunk_rows
        size, done = fixed or least, 0
        with progress(f"Measuring {len(rows):,} images", len(rows)) as advance:
            while done < len(rows):
                # A short last batch would cost as much to set up as a full one.
                batch = (
                    rows[done:] if len(rows) - done < 1.5 * size and not fixed else rows[done : done + size]
                )
                seconds = self._extract_batch(batch)
                done += len(batch)
                advance(len(batch))
                size = fixed or max(
                    least, int(min(3 * size, size * _BATCH_SECONDS / seconds, self._store_rows))
                )

    def _extract_batch(self, rows: np.ndarray) -> float:
        started = time.perf_counter()
        self._attempt.lease.require()
        store = self._cache.new_store()
        with quietly():
            extract(self._workspace, self._archive.take(rows), self._settings, store)
        self.extracted += self._cache.commit(store)["error"].null_count
        return time.perf_counter() - started

    def _merge(self, rows_of: dict[str, np.ndarray]) -> None:
        store, graph = self._cache.new_store(), Graph()
        self._handed_out = list(rows_of)
        try:
            selection = [(self._cache.open(name), rows) for name, rows in rows_of.items()]
            self._workspace.runner.compute(
                graph, [graph.add("compact-cache", merge_stores, selection, store)]
            )
        except (InputError, DamagedSegment):
            if not self.discard_damaged():
                raise
            return
        self._cache.commit(store)
        for name in rows_of:
            self._cache.index.remove(name)


def _merges(places: Places, store_rows: int) -> Iterator[list[str]]:
    """Groups of stores to rewrite as one: those with many stale rows, and small ones once they are many."""
    used = places.used
    is_small = (used > 0) & (used < store_rows / 4)
    is_due = (used > 0) & (used < LEAST_USED_SHARE * places.sizes)
    if is_small.sum() > _MOST_SMALL_STORES:
        is_due |= is_small
    group: list[int] = []
    for number in np.flatnonzero(is_due)[::-1]:
        if group and used[group].sum() + used[number] > store_rows:
            yield [places.names[member] for member in group]
            group = []
        group.append(int(number))
    if group:
        yield [places.names[member] for member in group]


def _with_paths_in_versions(archive: Archive, location: Location) -> Archive:
    """A table can point an id to another file that has the same size and time."""
    if archive.root.path == location.path or archive.ids.cast(archive.paths.type).equals(archive.paths):
        return archive
    paths = archive.paths.cast(pa.large_string()).cast(pa.string())
    if pc.any(pc.match_substring_regex(paths, "://.*[?@]")).as_py():
        paths = pa.array(map(unsigned, paths.to_pylist()), pa.string())
    return replace(archive, versions=pc.binary_join_element_wise(archive.versions, paths, " "))
