"""The feature cache. An image is measured once for each view and decoder, and then found by its id and version."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from distclass.compute.matrix import edges_of
from distclass.compute.pieces import Piece
from distclass.compute.workspace import Workspace
from distclass.inputs.archives.archive import PICTURES, WANTED, Archive, as_lists, keys_of, pictures_of
from distclass.inputs.archives.extraction import image_reader, no_images
from distclass.inputs.archives.importing import import_features
from distclass.inputs.archives.views import entry_rows, joined_views, pooled_table, without_files
from distclass.inputs.lookup import Found, compact, look_in
from distclass.inputs.reader import Block, Reader
from distclass.options.settings import Settings
from distclass.store.caches import Cache, Caches, DamagedEntry
from distclass.store.columns import columns_of, with_columns
from distclass.store.formats import Json
from distclass.store.schema import Schema, identity_of

DECODERS = 3  # raised with each correction of a decoder


def made_by(schema: Schema, extractor: Json) -> Json:
    """Give all that decides an image's features, besides the image."""
    decoding = {"decoders": DECODERS, "for_processing": schema.for_processing, "group_tag": schema.group_tag}
    of_volumes = {key: value for key in ("slices", "window", "nifti") if (value := getattr(schema, key))}
    return {"extractor": identity_of(extractor), **decoding, **of_volumes}


def view_caches(caches: Caches, archive: Archive) -> list[Cache]:
    """Open a cache for each view, so that a model with one more view has only that extracted."""
    kind = "shards" if archive.shards else "images"
    return [caches.open(kind, made_by(archive.schema, view.description)) for view in archive.views]


def with_features(
    workspace: Workspace, archive: Archive, settings: Settings, caches: Caches, is_new: bool = False
) -> Archive:
    """Measure what the caches lack, and add to the manifest where each row's features lie. Shards have that already."""
    if archive.shards:
        return archive
    if archive.pictures is not None:
        pictures = with_features(workspace, archive.of_pictures(workspace), settings, caches, is_new)
        located = archive.rewritten(workspace, "locate", partial(_with_pictures, pictures.files.pieces))
        return replace(located, caches=pictures.caches)
    own, keys = view_caches(caches, archive), archive.keyed(workspace)
    is_as_before = not (archive.schema.slices or archive.schema.window)
    found = [look_in(workspace, keys, cache) for cache in own]
    for place, cache in enumerate(own):
        if (
            is_as_before
            and found[place].rows != len(archive)
            and import_features(workspace, archive, settings["images"], caches, place, cache, keys)
        ):
            found[place] = look_in(workspace, keys, cache)
    if any(each.rows != len(archive) for each in found):
        due = archive.rewritten(workspace, "find-new", partial(_unmeasured, found))
        due = replace(due, schema=replace(due.schema, features=()), labelling=None)
        reader = image_reader(
            workspace, due, settings, partial(_keep, own, archive.has_paths, settings[""].chunk_rows), is_new
        )
        blocks = reader.every(settings[""].chunk_rows or reader.most_rows)
        folders = [each.folder for each in own]
        for measured in reader.each(
            workspace, "cache-features", _count_measured, blocks, reader.doing, folders
        ):
            caches.extracted += measured
        found = [look_in(workspace, keys, cache) for cache in own]
    for cache, each in zip(own, found, strict=True):
        if each.rows != len(archive):
            raise DamagedEntry(cache.folder / "*")
    return replace(archive.rewritten(workspace, "locate", partial(_located, found)), caches=own)


def _with_pictures(pictures: Sequence[Piece], number: int, cases: pa.Table) -> pa.Table:
    return with_columns(cases, {PICTURES: as_lists(pictures[number](), pictures_of(cases[PICTURES])[1])})


def _unmeasured(found: list[Found], number: int, files: pa.Table) -> pa.Table:
    lacks = np.column_stack([np.asarray(each.of(number, len(files), "at").is_null(), bool) for each in found])
    due = lacks.any(axis=1)
    wanted = pa.LargeListArray.from_arrays(edges_of(lacks[due].sum(axis=1)), np.nonzero(lacks[due])[1])
    return files.filter(due).append_column(WANTED, wanted)


def _located(found: list[Found], number: int, files: pa.Table) -> pa.Table:
    for place, each in enumerate(found):
        entries = pa.array(each.names, pa.string()).take(each.of(number, len(files), "entry"))
        files = with_columns(
            files, {f"entry {place}": entries, f"at {place}": each.of(number, len(files), "at")}
        )
    return files


def _keep(
    caches: list[Cache], has_paths: bool, most: int | None, listed: Block, tables: list[pa.Table]
) -> None:
    """Cache a block as it ends, so that a kill undoes little."""
    wanted, keys = listed.columns[WANTED], keys_of(pa.table(listed.columns), has_paths)
    rows, places = wanted.value_parent_indices().to_numpy(), wanted.flatten().to_numpy()
    for place in np.unique(places):
        entry = with_columns(tables[place], columns_of(keys))
        for batch in entry.take(rows[places == place]).combine_chunks().to_batches(most):
            caches[place].add(pa.table(batch))


def _count_measured(_rows: range, block: Block) -> int:
    return int(block.columns["error"].null_count)


def cached_reader(archive: Archive, as_cached: bool = False) -> Reader:
    """Read the features that `with_features` has located, perhaps with the versions that they were cached under."""
    read = partial(_read, replace(archive, shards=()), as_cached and not archive.shards)
    listed = archive.reader()
    places = [archive.scratch, *(cache.folder for cache in archive.caches)]
    bare = listed.mapped(without_files)
    if archive.pictures:  # a block is read with the features of all its pictures
        most = min(map(entry_rows, archive.views)) * len(archive) // archive.pictures
        listed = replace(listed, most_rows=max(1, most))
    return replace(listed, empty=no_images(archive), places=places, read=read, bare=bare)


def _read(archive: Archive, as_cached: bool, rows: range) -> Iterator[Block]:
    listed = archive.block(rows)
    is_pooled = archive.pictures is not None
    files, edges = pictures_of(listed.columns[PICTURES]) if is_pooled else (pa.table(listed.columns), None)
    tables = [
        _taken(cache, files[f"entry {place}"], files[f"at {place}"].to_numpy())
        for place, cache in enumerate(archive.caches)
    ]
    if edges is not None:
        tables = [pooled_table(view, table, edges) for view, table in zip(archive.views, tables, strict=True)]
    elif as_cached:
        listed.columns["source_version"] = tables[0]["source_version"].combine_chunks()
    yield joined_views(archive, tables, listed)


def _taken(cache: Cache, entries: pa.ChunkedArray, at: np.ndarray) -> pa.Table:
    encoded = entries.combine_chunks().dictionary_encode()
    codes = encoded.indices.to_numpy()
    tables = [
        cache.read(name).take(at[codes == code]) for code, name in enumerate(encoded.dictionary.to_pylist())
    ]
    return pa.concat_tables(tables).take(np.argsort(np.argsort(codes, kind="stable")))


def tidy(workspace: Workspace, archive: Archive, caches: Caches) -> None:
    """Drop what is cached of files that are no longer listed."""
    for cache, names in caches.in_use.items():
        cache.keep_only(names)
    for cache, view in zip(
        () if archive.shards else view_caches(caches, archive), archive.views, strict=False
    ):
        compact(
            workspace,
            cache,
            partial(archive.keyed, workspace),
            archive.pictures or len(archive),
            entry_rows(view),
        )
