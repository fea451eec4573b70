"""The rows of an image archive in a run, whose features are extracted once and then kept."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError
from distclass.images.picture import Header
from distclass.inputs.archives.archive import WANTED, Archive, Stretch
from distclass.inputs.archives.corrections import DECODERS, are_corrected
from distclass.inputs.archives.extraction import image_reader, no_images
from distclass.inputs.archives.headers import patient_keys, read_headers
from distclass.inputs.archives.views import joined_views, without_files
from distclass.inputs.reader import Block, Reader, stored_block
from distclass.inputs.rows import Rows
from distclass.inputs.tables.role_types import unsigned_ids
from distclass.model.domain import shift_of
from distclass.model.fused import Model
from distclass.nightly.caches import (
    DECODED_BY,
    INTENTS,
    LEAST_USED_SHARE,
    WITH_PATIENTS,
    DamagedSegment,
    FeatureCache,
    Segments,
)
from distclass.nightly.index import Index, Places
from distclass.nightly.output import Attempt
from distclass.nightly.rows import Tonight, part_rows, row_versions
from distclass.scoring.tally import Tally
from distclass.store.formats import Json
from distclass.store.publish import names_in, publish_file
from distclass.store.schema import PATIENT_COLUMN, PATIENT_TAG, Schema, identity_of
from distclass.store.spool import edges_of, overlaps
from distclass.store.urls import unsigned

_PART_ROWS = 2**15
_STORE_BYTES = 256 * 2**20
_STORE_ROWS = 2**18
_MOST_SMALL_STORES = 16


class ImageRows(Tonight):
    """Each view has a cache of its own, so that a model with one more view extracts only that."""

    def __init__(
        self, source: Rows, archive: Archive, model: Model, attempt: Attempt, cuts: Sequence[Any]
    ) -> None:
        archive = _with_paths_in_versions(archive) if source.kind == "paths" else archive
        archive = archive.with_patient_tag()  # it is cached with the features, for any later model

        def made_by(extractor: Any) -> Json:
            return {"extractor": identity_of(extractor), "group_tag": archive.schema.group_tag}

        folder = attempt.output.cache / "features"
        self._caches = [
            FeatureCache.open(folder, attempt.run_id, made_by(each.description)) for each in archive.views
        ]
        for cache in self._caches:
            cache.remove_unindexed()
        listed, most = archive.reader(), part_rows(model, source, _PART_ROWS)
        index = self._files = Index(source.workspace, listed, _as_listed, most, cuts)
        if archive.schema.with_features:  # a changed cell needs a new score, and no new features
            index = Index(source.workspace, listed, partial(_with_cells, archive.schema), most, cuts)
        listed = replace(listed, empty=no_images(archive))
        super().__init__(listed, index, made_by(source.extractor), [cache.name for cache in self._caches])
        self._archive, self._settings, self._lease = archive, source.settings, attempt.lease
        self._in_use: list[tuple[FeatureCache, Places]] = []
        self._needs_patients = PATIENT_TAG in model.schema.keys
        for cache in self._caches:
            self.review(cache)

    def review(self, cache: Segments) -> None:
        found, intent = set(names_in(cache.folder)), self._archive.schema.for_processing
        marks = {f"{DECODED_BY}{DECODERS}", *([] if intent is None else [INTENTS[intent]])}
        for mark in found.intersection(INTENTS.values()) - marks:
            cache.remove(mark)
        # Reading the headers gives the features their patients, whether or not this model needs them.
        is_features = isinstance(cache, FeatureCache)
        if marks <= found and (WITH_PATIENTS in found or not (is_features and self._needs_patients)):
            return
        if names := cache.names():
            root, index = self._archive.root, self.index
            index.workspace.runner_for(index.seconds, reads=[root], writes=[cache.folder])
            decoders = max(
                (each for each in range(DECODERS + 1) if f"{DECODED_BY}{each}" in found), default=1
            )
            signed: dict[str, bytes] = {}  # a URL is cached without its signature
            if self._archive.schema.image_column is not None:
                urls = (path for path in self._archive.files.read()["path"].to_pylist() if b"://" in path)
                signed = {key: url for url in urls if (key := unsigned(os.fsdecode(url))) != os.fsdecode(url)}
            limits = self._settings["images"] if decoders < DECODERS else None
            read = partial(read_headers, root, limits=limits)
            review = partial(_review, cache, read, signed, decoders, intent, WITH_PATIENTS not in found)
            copied = index.each("review-cache", review, names, "Reviewing the cache")
            self._lease.require()
            for name in compress(names, copied):
                cache.remove(name)
        for mark in {*marks, WITH_PATIENTS} - found:
            publish_file(cache.folder / mark, b"")

    def missing(self, scores: Places) -> Reader:
        index, archive = self._files, self._archive
        features = list(map(index.locate, self._caches))
        lacking = np.any([places.missing for places in features], axis=0) & (scores.missing > 0)
        found = index.each(
            "find-new", partial(_unmeasured, archive, scores, features), list(compress(index.parts, lacking))
        )
        if wanted := sorted(set().union(*(views for _, views in found))):
            self._extract([stretch for stretch, _ in found], wanted)
            features = list(map(index.locate, self._caches))
        self._in_use, edges = list(zip(self._caches, features, strict=True)), edges_of(scores.missing)
        return replace(
            self.listed,
            empty=_to_score(archive, self.listed.empty),
            labels=[],
            edges=edges,
            places=[archive.scratch, *(cache.folder for cache in self._caches)],
            read=partial(_cached_features, archive, scores, self._in_use),
            address=lambda rows: [(index.parts[number], own) for number, own in overlaps(edges, rows)],
        )

    def discard_damaged(self) -> None:
        self._files.forget_segments()
        for cache, places in self._in_use:
            names = list(set(compress(places.names, places.used)).intersection(cache.names()))
            verdicts = self.index.each("check-cache", cache.is_whole, names, "Checking the cache")
            for name, is_whole in zip(names, verdicts, strict=True):
                if not is_whole:
                    DamagedSegment(cache.folder / name).discard()

    def compact(self) -> None:
        for cache, view in zip(self._caches, self._archive.views, strict=True):
            places = self._files.locate(cache, by="segment")
            merges = list(
                _merges(places, min(_STORE_ROWS, _STORE_BYTES // (view.dtype.itemsize * view.width)))
            )
            self._lease.require()
            merged = self.index.each("compact-cache", partial(_merge, cache, places), merges)
            self._lease.require()
            for numbers, damage in zip(merges, merged, strict=True):
                if damage:
                    damage.discard()
                for number in () if damage else numbers:
                    cache.remove(places.names[number])
            for number in np.flatnonzero(places.used == 0).tolist():
                cache.remove(places.names[number])
            cache.remove_unindexed()

    def _extract(self, stretches: list[Stretch], wanted: list[int]) -> None:
        """Each block is kept as it ends, so a kill undoes little."""
        workspace, whole = self.index.workspace, self._archive
        archive = Archive(
            whole.name, whole.root, stretches, replace(whole.schema, features=()), views=whole.views
        )
        chunk_rows = self._settings[""].chunk_rows
        keep = partial(_keep_features, archive, self._caches, chunk_rows)
        reader = image_reader(workspace, archive, self._settings, keep)
        blocks = reader.every(chunk_rows or reader.most_rows)
        self._lease.require()
        folders = [self._caches[place].folder for place in wanted]
        for measured in reader.each(
            workspace, "cache-features", _count_measured, blocks, reader.doing, folders
        ):
            self.extracted += measured
            self._lease.require()


def _review(
    cache: Segments,
    read: Callable[[list[bytes]], list[Header | None]],
    signed: dict[str, bytes],
    decoders: int,
    intent: bool | None,
    lacks_patients: bool,
    name: str,
) -> bool:
    """Replace a segment whose files' headers call for that, and tell whether it is to be removed."""
    with suppress(DamagedSegment):  # looking a row up in it will tell
        rows = cache.read(name, ["id", "source_version", "error"])
        # A version goes on with the path, if that is not the id, and with the hash of any cells of --with.
        paths = pc.replace_substring_regex(
            rows["source_version"], r"^([^ ]*, .*? GMT|[^ ]*)( [0-9a-f]{16}$| |$)| [0-9a-f]{16}$", ""
        )
        paths = pc.if_else(pc.equal(paths, ""), rows["id"], paths)
        # A file that failed is measured again anyway, and so is a signed URL that is no longer listed.
        paths = pc.if_else(rows["error"].is_null(), paths, "")
        unfetchable = pc.match_substring_regex(paths, r"://(.*\?|[^/]*@)")
        pairs = zip(paths.to_pylist(), unfetchable.to_pylist(), strict=True)
        headers = read([signed.get(path, b"" if is_signed else path.encode()) for path, is_signed in pairs])
        corrected, patients = are_corrected(headers, decoders, intent), patient_keys(headers)
        if not (lacks_patients and isinstance(cache, FeatureCache) and patients.null_count < len(rows)):
            return cache.fail(name, corrected, "The file's decoder has been corrected.")
        if len(kept := np.flatnonzero(~corrected & rows["error"].is_null().to_numpy())):
            block = Block.joined(list(_stored(cache, name, kept)))
            block.columns[PATIENT_COLUMN] = patients.take(kept)
            as_then = replace(cache, run_id=name.rsplit("-", 2)[0])  # the rows are no newer than they were
            as_then.add(iter([block]), len(block), cache.dataset(name).schema)
        return True
    return False


def _as_listed(block: Block) -> tuple[Block, Tally]:
    return block, Tally()


def _with_cells(schema: Schema, block: Block) -> tuple[Block, Tally]:
    """Add to each file's version the hash of its cells of --with, which are a block's last features."""
    own = Schema(schema.with_features)
    cells = block.X[:, -len(own.features) :]
    versions = pc.binary_join_element_wise(block.columns["source_version"], row_versions(cells, own), " ")
    gaps = +Counter(dict(zip(own.names, np.isnan(cells).sum(axis=0).tolist(), strict=True)))
    empty = Counter({name: count for name, count in gaps.items() if count == len(cells)})
    tally = Tally(empty=empty, shifts=Counter({shift_of(name): count for name, count in gaps.items()}))
    return replace(block, columns=block.columns | {"source_version": versions}), tally


def _to_score(archive: Archive, block: Block) -> Block:
    block = _with_cells(archive.schema, block)[0] if archive.schema.with_features else block
    names = {
        "id",
        "source_version",
        "error",
        "warning",
        PATIENT_COLUMN,
        "group" if archive.schema.group_tag else None,
    }
    return Block(block.X, {name: column for name, column in block.columns.items() if name in names})


def _unmeasured(
    archive: Archive, scores: Places, features: list[Places], rows: range
) -> tuple[Stretch, set[int]]:
    """List the unscored files that lack a view, and say which views any of them lacks."""
    unscored = scores.missing_among(rows)
    lacks = np.column_stack([np.isin(unscored, places.missing_among(rows)) for places in features])
    due = lacks.any(axis=1)
    files = archive.files.read(rows).select(["path", "size", "source_version", "id"]).take(unscored[due])
    views = np.nonzero(lacks[due])[1]
    wanted = pa.LargeListArray.from_arrays(edges_of(lacks[due].sum(axis=1)), views)
    return Stretch.write(archive.scratch, files.append_column(WANTED, wanted)), set(views.tolist())


def _keep_features(
    archive: Archive, caches: list[FeatureCache], chunk_rows: int | None, listed: Block, parts: list[Block]
) -> list[Block]:
    """One task may have measured several small batches, and each is a store of its own."""
    wanted, keys = listed.columns[WANTED], without_files(listed).columns
    rows, places = wanted.value_parent_indices().to_numpy(), wanted.flatten().to_numpy()
    for place in np.unique(places):
        view, part = archive.views[place], parts[place]
        schema = replace(Schema.positional(view.width), extractor=view.description)
        block, own = Block(part.X, keys | part.columns), rows[places == place]
        batches = own // (chunk_rows or len(wanted))
        for batch in np.unique(batches):
            some = own[batches == batch]
            caches[place].add(iter([block[some]]), len(some), schema)
    return parts


def _count_measured(_rows: range, block: Block) -> int:
    return int(block.columns["error"].null_count)


def _cached_features(
    archive: Archive,
    scores: Places,
    views: list[tuple[FeatureCache, Places]],
    address: list[tuple[range, range]],
) -> Iterator[Block]:
    """Read some of the unscored rows of some parts."""
    for part, own in address:
        wanted = part.start + scores.missing_among(part)[own.start : own.stop]
        parts = [_cached_view(cache, features, wanted) for cache, features in views]
        listed = archive.block(range(wanted[0], wanted[-1] + 1))[wanted - wanted[0]]
        if archive.schema.group_tag:
            listed.columns["group"] = pc.coalesce(*(each.columns["group"] for each in parts))
        # As it was cached, so that a file that only gained or lost a twin does not count as replaced.
        listed.columns["source_version"] = parts[0].columns["source_version"]
        listed.columns[PATIENT_COLUMN] = pc.coalesce(*(each.columns[PATIENT_COLUMN] for each in parts))
        yield _to_score(archive, joined_views(archive.views, parts, listed))


def _cached_view(cache: FeatureCache, features: Places, wanted: np.ndarray) -> Block:
    places = features.of(range(wanted[0], wanted[-1] + 1))
    places = places.filter(np.isin(places["row"].to_numpy(), wanted))
    if len(places) < len(wanted):
        raise DamagedSegment(cache.folder / "*")
    found = list(features.by_segment(places))
    blocks = [block for name, at, _ in found for block in _stored(cache, name, at)]
    return Block.joined(blocks)[np.argsort(np.concatenate([rows for _, _, rows in found]))]


def _stored(cache: FeatureCache, name: str, rows: np.ndarray) -> Iterator[Block]:
    dataset = cache.dataset(name)
    for start in range(0, len(rows), dataset.X.chunk_rows):
        try:
            block = stored_block(dataset, rows[start : start + dataset.X.chunk_rows])
        except InputError:
            raise DamagedSegment(cache.folder / name) from None
        yield replace(block, columns={PATIENT_COLUMN: pa.nulls(len(block), pa.int64())} | block.columns)


def _merge(cache: FeatureCache, places: Places, numbers: list[int]) -> DamagedSegment | None:
    found = [each for number in numbers for each in places.by_segment(places.of(range(number, number + 1)))]
    try:
        blocks = (block for name, at, _ in found for block in _stored(cache, name, at))
        cache.add(blocks, sum(len(at) for _, at, _ in found), cache.dataset(found[0][0]).schema)
    except DamagedSegment as damage:
        return damage
    return None


def _merges(places: Places, store_rows: int) -> Iterator[list[int]]:
    """Yield groups of stores to rewrite as one: those with many stale rows, and small ones once they are many."""
    used = places.used
    is_small = (used > 0) & (used < store_rows / 4)
    is_due = (used > 0) & (used < LEAST_USED_SHARE * places.sizes)
    if is_small.sum() > _MOST_SMALL_STORES:
        is_due |= is_small
    group: list[int] = []
    for number in np.flatnonzero(is_due)[::-1]:
        if group and used[group].sum() + used[number] > store_rows:
            yield group
            group = []
        group.append(int(number))
    if group:
        yield group


def _with_paths_in_versions(archive: Archive) -> Archive:
    """Add each path to its version, as a table can point an id to another file of the same size and time."""
    files = archive.files.read().combine_chunks()
    paths = unsigned_ids(files["path"].cast(pa.large_string()).cast(pa.string()).combine_chunks())
    if files["id"].combine_chunks().equals(paths):
        return archive
    return archive.with_columns(
        {"source_version": pc.binary_join_element_wise(files["source_version"], paths, " ")}
    )
