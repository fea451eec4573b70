"""Leaves out the files of an archive that are no cases: by --exclude, by their names, or by their headers."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fsspec.utils import glob_translate

from distclass.compute.pieces import Piece
from distclass.compute.shuffle import by_key
from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.images.picture import CAPTURES, LOCALIZERS
from distclass.inputs.archives.archive import Archive
from distclass.inputs.archives.headers import NIFTI
from distclass.inputs.tables.columns import ReadOptions
from distclass.inputs.tables.joining import parts_of
from distclass.messages import warn

_WORDS = "(masks?|seg|segmentations?|gt|ground_?truth|superpixels)"
_LIKE_A_MASK = (
    rf"(?i)(^|/){_WORDS}/|(^|[/_ .-]){_WORDS}([_ .\d-][^/]*)?$"  # a folder, or a word of a file's name
)
_MASK_ENDING, _ENDING = rf"(?i)[_ .-]({_WORDS}|segm|annotation)([_ .-]?\d+)?$", r"(?i)(\.nii)?\.[^./]*$"
_BYTES_A_KEY = 80
_EXCLUDED = "excluded files"

# Gives each file of a piece a key, and a kind if it is only a companion of the other files with that key
Keyed = Callable[[pa.Table], tuple[pa.Array, pa.Array]]


def excluding(options: ReadOptions) -> Sequence[str]:
    """Give the globs of --exclude, or else the model's."""
    return options["exclude"] or getattr(options["model_schema"], "exclude", ())


def excluded(globs: Sequence[str], paths: Sequence[str | bytes]) -> np.ndarray:
    """Mark, for each glob, the paths that it matches. It may match any run of their parts, in any letter case."""
    texts = ["/".join(parts_of(os.fsdecode(path))) + "/" for path in paths]
    found = np.empty((len(globs), len(paths)), bool)
    for row, glob in zip(found, globs, strict=True):
        parts = [part if part == "**" else re.sub(r"\*+", "*", part) for part in parts_of(glob)]
        regex = re.compile(glob_translate("/".join(["**", *parts, "**"])), re.IGNORECASE)
        row[:] = [bool(regex.match(text)) for text in texts]
    return found


def without_excluded_shards(archive: Archive, options: ReadOptions) -> Archive:
    """Leave whole shards unread, unless that would leave none."""
    is_out = excluded(excluding(options), [shard.name for shard in archive.shards]).any(axis=0)
    if is_out.all():
        return archive
    skipped = archive.skipped + Counter({_EXCLUDED: int(is_out.sum())})
    return replace(archive, shards=list(compress(archive.shards, np.ravel(~is_out))), skipped=skipped)


def without_excluded(workspace: Workspace, archive: Archive, options: ReadOptions) -> Archive:
    if not (globs := excluding(options)):
        return archive

    def first_globs(_number: int, files: pa.Table) -> pa.Array:
        hits = excluded(globs, files["path"].to_pylist())
        return pa.array(globs, pa.string()).take(pa.array(hits.argmax(axis=0), mask=~hits.any(axis=0)))

    def hitting(paths: pa.Array) -> pa.Array:
        return pa.array(globs, pa.string()).filter(excluded(globs, paths.to_pylist()).any(axis=1))

    left = replace(archive, skipped=Counter()).without(workspace, first_globs)
    if options["exclude"] and len(left.skipped) < len(globs) and not archive.skipped[_EXCLUDED]:
        used = archive.distinct(workspace, "path", hitting).to_pylist()
        for glob in (glob for glob in globs if glob not in used):
            warn(f"--exclude {glob!r} matches no image of {archive.name!r}.")
    if len(archive) and not len(left) and not options["exclude"]:
        raise InputError(
            f"The model was trained with --exclude {globs[0]!r}, which leaves no image of {archive.name!r}. "
            "Give an --exclude of your own, to take its place."
        )
    left = replace(left, skipped=archive.skipped + Counter({_EXCLUDED: left.skipped.total()}))
    return left.holding(left.files.read()) if archive.labels else left


def without_masks(workspace: Workspace, archive: Archive) -> Archive:
    """Skip each file whose name is that of another in its folder, plus `_mask` or the like."""
    named = _MASK_ENDING.replace("$", r"((\.nii)?\.[^./]*)?$")
    found = archive.distinct(
        workspace, "id", lambda ids: ids.filter(pc.match_substring_regex(ids, named))[:1]
    )
    return _without_companions(workspace, archive, _mask_keys) if len(found) else archive


def _mask_keys(files: pa.Table) -> tuple[pa.Array, pa.Array]:
    stems = pc.replace_substring_regex(files["id"], _ENDING, "")
    keys = pc.replace_substring_regex(stems, _MASK_ENDING, "")
    return keys, pc.if_else(pc.equal(keys, stems), None, "masks")


def without_nifti(workspace: Workspace, archive: Archive) -> Archive:
    """Skip NIfTI, for a model of single pictures. Beside those it is most often a mask."""

    def kinds(paths: Any) -> pa.Array:
        return pc.if_else(pc.match_substring_regex(paths, NIFTI), "NIfTI volumes", None)

    if not len(archive.distinct(workspace, "path", kinds)):
        return archive
    return archive.without(workspace, lambda _, files: kinds(files["path"]))


def without_other_kinds(workspace: Workspace, archive: Archive) -> Archive:
    """Skip the files that have a `kind`. A localizer or a capture stays, unless its `study` has ordinary images."""
    if not (kinds := archive.distinct(workspace, "kind", lambda kinds: kinds).to_pylist()):
        return archive
    companions = pa.array([LOCALIZERS, CAPTURES])
    archive = archive.without(
        workspace, lambda _, files: pc.if_else(pc.is_in(files["kind"], companions), None, files["kind"])
    )
    if LOCALIZERS in kinds or CAPTURES in kinds:
        return _without_companions(workspace, archive, lambda files: (files["study"], files["kind"]))
    return archive


def _without_companions(workspace: Workspace, archive: Archive, keyed: Keyed) -> Archive:
    sources = [partial(_keys, keyed, piece) for piece in archive.files.pieces]
    found = by_key(workspace, "skip", [sources], "key", _companions, _BYTES_A_KEY * len(archive)).parts
    return archive.without(workspace, partial(_kinds, found)) if found else archive


def _keys(keyed: Keyed, piece: Piece) -> pa.Table:
    keys, kinds = keyed(piece())
    return pa.table({"key": keys, "kind": kinds, "at": np.arange(piece.rows)}).filter(keys.is_valid())


def _companions(files: pa.Table) -> tuple[pa.Table, None]:
    companions = files.filter(files["kind"].is_valid())
    return companions.filter(pc.is_in(companions["key"], files["key"].filter(files["kind"].is_null()))), None


def _kinds(found: dict[int, Piece], number: int, files: pa.Table) -> pa.Array:
    if number not in found:
        return pa.nulls(len(files), pa.string())
    return (own := found[number]())["kind"].take(pc.index_in(np.arange(len(files)), own["at"]))


def warn_of_masks(workspace: Workspace, archive: Archive) -> None:
    """Say if some of the images that are left are named like masks."""
    examples = archive.distinct(workspace, "id", _one_of_each).to_pylist()
    masks = [found for path in examples if (found := re.search(_LIKE_A_MASK, path))]
    if masks and len(masks) < len(examples):
        _, folder, before, word, _ = masks[0].groups()
        glob = folder or f"{'' if before in '/' else '*' + before}{word}*"
        warn(
            f"{archive.name!r} has images named like masks, such as {masks[0].string!r}, and each is a case of its "
            f"own. --exclude '{glob}' leaves them out."
        )


def _one_of_each(ids: pa.Array) -> pa.Array:
    is_mask = pc.match_substring_regex(ids, _LIKE_A_MASK)
    return pa.concat_arrays([ids.filter(is_mask)[:1], ids.filter(pc.invert(is_mask))[:1]])
