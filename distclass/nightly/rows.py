"""The rows that a run must answer for, their versions, and where their features come from."""

import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.graph import Graph, Node
from distclass.errors import InputError
from distclass.inputs.archives.extraction import extract
from distclass.inputs.archives.files import Archive
from distclass.inputs.archives.source import ArchiveSource
from distclass.inputs.listing import row_keys
from distclass.inputs.source import Source
from distclass.messages import progress, quietly
from distclass.model.alignment import Alignment
from distclass.model.fused import Model
from distclass.nightly.caches import (
    LEAST_USED_SHARE,
    DamagedSegment,
    FeatureCache,
    Places,
    Selection,
    merge_stores,
)
from distclass.nightly.output import Attempt
from distclass.nightly.record import unsigned
from distclass.scoring.tally import Tally
from distclass.store.arrays import StoredArray
from distclass.store.formats import Json
from distclass.store.location import Location
from distclass.store.schema import Schema

_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_MISSING = np.uint64(0x7FF8000000000000)  # the usual NaN; it has many other bit patterns
_CELLS_AT_ONCE = 2**16
_STORE_BYTES = 256 * 2**20
_STORE_ROWS = 2**18
_FIRST_BATCH_A_THREAD = 128
_BATCH_SECONDS = 30  # about the most work that a kill can undo
_MOST_SMALL_STORES = 16


@dataclass(eq=False)
class Rows(ABC):
    """Lists rows in input order. Labels and groups are never cached: a sheet can change while the images do not."""

    ids: pa.Array
    versions: pa.Array
    labels: pa.Array | None
    groups: pa.Array | None
    made_by: Json  # what decides a row's features, besides its id and version
    gaps: Tally = field(default_factory=Tally)  # the features that are empty, or hold unseen categories
    caches: list[str] = field(default_factory=list)  # of features, by name
    extracted: int = 0

    @cached_property
    def keys(self) -> pa.ChunkedArray:
        return row_keys(self.ids, self.versions)

    @abstractmethod
    def features(self, wanted: np.ndarray) -> Selection:
        """Give these rows, in data sets that have `source_version` but no labels."""

    def discard_damaged(self) -> bool:
        """Check the cached features that were handed out, and say whether any had to go."""
        return False

    def compact(self) -> None:  # noqa: B027
        """Drop the cached features of rows that are no longer listed."""


class TableRows(Rows):
    """Reads a table, an array or a feature store. All features are at hand, so only scores are cached."""

    def __init__(self, source: Source, model: Model) -> None:
        runner, dataset = source.workspace.runner, source.dataset
        hashes = RowHashes(dataset.X, dataset.schema)
        own = {name: column for name, column in dataset.columns.items() if name in ("id", "error")}
        self._dataset = replace(dataset, columns={**own, "source_version": hashes})
        alignment = Alignment.between(dataset.schema, model.schema, model.dtype, dataset.name)

        def survey(graph: Graph, rows: range) -> Node:
            shared = graph.once("columns", lambda: graph.constant("columns", (hashes, alignment)))
            return graph.add("hash-rows", _survey, shared, rows)

        runner.require_visible(dataset.X.location)
        found = runner.map(survey, source.blocks, "Hashing rows")
        versions = pa.chunked_array([part for part, _ in found], hashes.type).combine_chunks()
        ids, labels, groups = dataset.columns["id"].read(), dataset.column("label"), dataset.column("group")
        # Where columns are matched by position, their order matters, and a row's hash does not show it.
        made_by = {"columns": dataset.schema.names}
        super().__init__(ids, versions, labels, groups, made_by, sum((gaps for _, gaps in found), Tally()))

    def features(self, wanted: np.ndarray) -> Selection:
        return [(self._dataset, wanted)]


@dataclass(frozen=True)
class RowHashes:
    """Gives the versions of a table's rows, as a column that is computed when it is read."""

    X: StoredArray
    schema: Schema

    @property
    def type(self) -> pa.DataType:
        return pa.string()

    def read(self, rows: range | np.ndarray | None = None) -> pa.Array:
        return self.of(self.X.read(rows))

    def of(self, block: np.ndarray) -> pa.Array:
        nibbles = row_hashes(block, self.schema)[:, None] >> np.arange(60, -4, -4, dtype=np.uint64)
        return pa.array(_HEX[nibbles & np.uint64(15)].view("S16").ravel(), pa.binary()).cast(pa.string())


def _survey(columns: tuple[RowHashes, Alignment], rows: range) -> tuple[pa.Array, Tally]:
    """Hash a block's rows and count its gaps, which must be known of cached rows too."""
    hashes, alignment = columns
    block = hashes.X.read(rows)
    aligned = alignment(block)
    return hashes.of(block), Tally(empty=aligned.empty, unseen=aligned.unseen)


def row_hashes(block: np.ndarray, schema: Schema) -> np.ndarray:
    """Hash each row by names and values. Neither the order of columns nor the coding of categories counts."""
    salts = _text_hashes(schema.names)
    categories = {
        place: np.append(_text_hashes(list(feature.categories)), _MISSING)
        for place, feature in enumerate(schema.features)
        if feature.categories is not None
    }
    hashes, step = np.empty(len(block), np.uint64), max(1, _CELLS_AT_ONCE // len(salts))
    for start in range(0, len(block), step):
        values = block[start : start + step].astype(np.float64) + 0.0  # which makes -0 into 0
        cells = np.where(np.isnan(values), _MISSING, values.view(np.uint64))
        for place, known in categories.items():
            cells[:, place] = known[np.nan_to_num(values[:, place], nan=-1).astype(np.int64)]
        hashes[start : start + step] = _mixed(_mixed(cells) ^ salts).sum(axis=1, dtype=np.uint64)
    return hashes


def _text_hashes(texts: list[str]) -> np.ndarray:
    digests = (
        hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest() for text in texts
    )
    return np.frombuffer(b"".join(digests), "<u8")


def _mixed(bits: np.ndarray) -> np.ndarray:
    """Apply the last step of SplitMix64, in which every bit of the input moves about half of the output's."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


class ImageRows(Rows):
    """Reads an image archive, whose features are extracted once and then kept."""

    def __init__(self, source: ArchiveSource, model: Model, attempt: Attempt) -> None:
        with progress("Listing the archive", None):
            archive = _with_paths_in_versions(source.archive, source.data)
        made_by = {"extractor": source.extractor, "group_tag": archive.schema.group_tag}
        self._cache = FeatureCache.open(attempt.output.cache / "features", attempt.run_id, made_by)
        self._cache.remove_unindexed()
        super().__init__(archive.ids, archive.versions, archive.labels, archive.groups, made_by)
        self.caches.append(self._cache.name)
        self._workspace, self._settings, self._lease = source.workspace, source.settings, attempt.lease
        self._archive = replace(archive, labels=None, groups=None)
        self._store_rows = min(
            _STORE_ROWS, _STORE_BYTES // (model.dtype.itemsize * len(model.schema.features))
        )
        self._handed_out: list[str] = []

    def features(self, wanted: np.ndarray) -> Selection:
        places = self._cache.complete(self.keys.take(wanted), lambda missing: self._extract(wanted[missing]))
        return self._hand_out({name: rows for name, rows, _ in places.by_segment()})

    def discard_damaged(self) -> bool:
        def check(graph: Graph, name: str) -> Node:
            return graph.add("check-cache", self._cache.is_whole, name)

        verdicts = self._workspace.runner.map(check, self._handed_out, "Checking the cache")
        for name, is_whole in zip(self._handed_out, verdicts, strict=True):
            if not is_whole:
                DamagedSegment(self._cache.folder / name).discard()
        return not all(verdicts)

    def compact(self) -> None:
        places = self._cache.locate(self.keys)
        rows_of = {name: rows for name, rows, _ in places.by_segment()}
        for names in _merges(places, self._store_rows):
            self._lease.require()
            self._merge({name: rows_of[name] for name in names})
        for name in set(places.names) - rows_of.keys():
            self._cache.remove(name)
        self._lease.require()
        self._cache.remove_unindexed()

    def _hand_out(self, rows_of: dict[str, np.ndarray]) -> Selection:
        self._handed_out = list(rows_of)
        return [(self._cache.dataset(name), rows) for name, rows in rows_of.items()]

    def _extract(self, rows: np.ndarray) -> None:
        """Extract in batches, and keep each as it ends. They grow while they are quick, so workers seldom wait."""
        least = _FIRST_BATCH_A_THREAD * self._workspace.runner.budget.threads
        fixed = self._settings[""].chunk_rows
        size = fixed or least
        with progress(f"Measuring {len(rows):,} images", len(rows)) as advance:
            while len(rows):
                if not fixed and len(rows) < 1.5 * size:
                    size = len(rows)  # a short last batch would cost as much to set up as a full one
                batch, rows, started = rows[:size], rows[size:], time.perf_counter()
                self._lease.require()
                store = self._cache.new_store()
                with quietly():
                    extract(self._workspace, self._archive.take(batch), self._settings, store)
                self.extracted += self._cache.commit(store)["error"].null_count
                advance(len(batch))
                growth = min(3, _BATCH_SECONDS / (time.perf_counter() - started))
                size = fixed or max(least, min(int(growth * size), self._store_rows))

    def _merge(self, rows_of: dict[str, np.ndarray]) -> None:
        store, graph = self._cache.new_store(), Graph()
        try:
            merged = graph.add("compact-cache", merge_stores, self._hand_out(rows_of), store)
            self._workspace.runner.compute(graph, [merged])
        except (InputError, DamagedSegment):
            if not self.discard_damaged():
                raise
            return
        self._cache.commit(store)
        for name in rows_of:
            self._cache.remove(name)


def _merges(places: Places, store_rows: int) -> Iterator[list[str]]:
    """Yield groups of stores to rewrite as one: those with many stale rows, and small ones once they are many."""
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
    """Add each path to its version, as a table can point an id to another file of the same size and time."""
    if archive.root.path == location.path or archive.ids.cast(archive.paths.type).equals(archive.paths):
        return archive
    paths = archive.paths.cast(pa.large_string()).cast(pa.string())
    if pc.any(pc.match_substring_regex(paths, "://.*[?@]")).as_py():
        paths = pa.array(map(unsigned, paths.to_pylist()), pa.string())
    return replace(archive, versions=pc.binary_join_element_wise(archive.versions, paths, " "))
