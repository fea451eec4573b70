"""What the paths of an archive say: the files that --exclude leaves out, masks, and folders that are no classes."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fsspec.utils import glob_translate

from distclass.compute.workspace import Workspace
from distclass.errors import quoted
from distclass.inputs.archives.archive import Archive, Stretch
from distclass.inputs.tables.joining import parts_of
from distclass.inputs.tables.role_types import TextOf
from distclass.messages import note, warn
from distclass.store.location import Location
from distclass.store.spool import Piece

_WORDS = "(masks?|seg|segmentations?|gt|ground_?truth|superpixels)"
_MASK = rf"(?i)(^|/){_WORDS}/|(^|[/_ .-]){_WORDS}([_ .\d-][^/]*)?$"  # a whole folder, or a word of the file's name
_SPLIT = re.compile(
    r"(?i)(train(ing)?|test(ing)?|val|valid|validation|dev|holdout)([_ -]?(set|data|images|\d+))?"
)
_MOST_FOLDERS = 1000  # of each stretch, to judge the layout by


def distinct(workspace: Workspace, archive: Archive, column: str, derive: TextOf) -> pa.Array:
    """Have the workers derive a text from a column of the listing, and gather those that occur."""
    find = partial(_distinct_in, column, derive)
    found = workspace.map("labels", find, archive.files.pieces, seconds=archive.seconds)
    return pa.chunked_array(list(found), pa.string()).unique()


def _distinct_in(column: str, derive: TextOf, piece: Piece) -> pa.Array:
    return derive(piece.read(range(piece.rows))[column].combine_chunks()).unique().drop_null()


def without_excluded(workspace: Workspace, archive: Archive, globs: Sequence[str]) -> Archive:
    if not globs:
        return archive
    leave = partial(_without, globs, archive.scratch)
    stretches, counts = zip(
        *workspace.map("exclude", leave, archive.files.pieces, seconds=archive.seconds), strict=True
    )
    for glob in (glob for glob in globs if not sum(each[glob] for each in counts)):
        warn(f"--exclude {glob!r} matches no image of {archive.name!r}.")
    left = replace(archive, stretches=[each for each in stretches if each.piece.rows] or stretches[:1])
    if excluded := len(archive) - len(left):
        note(f"{archive.name}: --exclude leaves out {excluded:,} of the {len(archive):,} images.")
    left = replace(left, skipped=archive.skipped + excluded)
    return left.holding(left.files.read()) if archive.labels else left


def _without(globs: Sequence[str], scratch: Location, piece: Piece) -> tuple[Stretch, Counter[str]]:
    files = piece.read(range(piece.rows))
    paths = ["/".join(parts_of(os.fsdecode(path))) + "/" for path in files["path"].to_pylist()]
    hits = np.array([[bool(regex.match(path)) for path in paths] for regex in map(_anywhere, globs)], bool)
    counts = Counter(dict(zip(globs, hits.sum(axis=1).tolist(), strict=True)))
    return Stretch.write(scratch, files.filter(~hits.any(axis=0))), counts


def _anywhere(glob: str) -> re.Pattern[str]:
    """A glob may match any run of a path's parts, in any letter case."""
    parts = [part if part == "**" else re.sub(r"\*+", "*", part) for part in parts_of(glob)]
    return re.compile(glob_translate("/".join(["**", *parts, "**"])), re.IGNORECASE)


def warn_of_masks(workspace: Workspace, archive: Archive) -> None:
    examples = distinct(workspace, archive, "id", _one_of_each).to_pylist()
    masks = [found for path in examples if (found := re.search(_MASK, path))]
    if masks and len(masks) < len(examples):
        _, folder, before, word, _ = masks[0].groups()
        glob = folder or f"{'' if before in '/' else '*' + before}{word}*"
        warn(
            f"{archive.name!r} has images named like masks, such as {masks[0].string!r}, and each is a case of its "
            f"own. --exclude '{glob}' leaves them out."
        )


def _one_of_each(ids: pa.Array) -> pa.Array:
    is_mask = pc.match_substring_regex(ids, _MASK)
    return pa.concat_arrays([ids.filter(is_mask)[:1], ids.filter(pc.invert(is_mask))[:1]])


def warn_of_unlikely_classes(workspace: Workspace, archive: Archive) -> None:
    """The folder that an image lies in is its class. Say so where it is a split, or a higher one may be meant."""
    folders = [path.split("/") for path in distinct(workspace, archive, "id", _some_folders).to_pylist()]
    classes = list(dict.fromkeys(parts[-1] for parts in folders))
    splits, inner = (
        list(filter(_SPLIT.fullmatch, classes)),
        [p for p in folders if not _SPLIT.fullmatch(p[-1])],
    )
    for level in range(max(map(len, folders), default=0) - 1):
        names = list(dict.fromkeys(parts[level] for parts in folders if level < len(parts)))
        if len(names) > 1 and not all(map(_SPLIT.fullmatch, names)):
            warn(
                f"The folders are nested, and the one that an image lies in is its class: {quoted(classes, most=4)}. "
                f"For {quoted(names, most=4)} as the classes, give --label-pattern '^{'[^/]+/' * level}([^/]+)/'; "
                "--label-pattern '([^/]+)/[^/]*$' confirms these."
            )
            return
    if splits:
        above = re.escape("/".join(inner[0][:-1])) if inner else ""
        pattern = f" '^{above}/([^/]+)/'" if above else ""
        warn(
            f"The folder that an image lies in is its class, so {quoted(splits)}, named like a split of the data, "
            f"counts as one. Take the classes from the paths with --label-pattern{pattern}, or from --label-file."
        )


def folders_of(ids: pa.Array) -> pa.Array:
    """Give the path of the folder that each image lies in. One at the top has none."""
    return pc.struct_field(pc.extract_regex(ids, "(?s)^(?P<folder>.+)/"), "folder")


def _some_folders(ids: pa.Array) -> pa.Array:
    folders = folders_of(ids).unique()
    return folders[:: 1 + len(folders) // _MOST_FOLDERS]
