"""The one rule by which the keys of a label sheet find their ids.

A key fits an id if one of the two paths is the end of the other. Either slash and any Unicode form will do. A
longer key is also compared with the name of DATA's own folder. If only that differs, the key fits with a warning,
unless its folder exists beside or inside DATA, or other keys' folders fit. The longest fit wins, and then the
closest spelling. A key that fits two images equally well joins neither.
"""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import pyarrow as pa

from distclass.errors import quoted
from distclass.images.settings import IMAGE_ENDINGS
from distclass.inputs.tables.cells import as_text
from distclass.inputs.tables.role_types import pattern_matches
from distclass.store.location import Location

_ANY_ENDING = re.compile(r"\.([a-z][a-z0-9]{1,4})(\.gz)?$", re.IGNORECASE)  # the .5 of 1.2.5 is none
_NUMBER = re.compile(r"0*([0-9]+)(\.0)?")

Folder = Location | str | None  # DATA's own, if the ids are paths in one
Rank = tuple[int, bool, bool, bool, bool, bool]


@dataclass
class Matches:
    rows: list[list[int]]  # for each id: the rows that mean it
    # These three by row:
    renamed: dict[int, str] = field(default_factory=dict)  # its other name for DATA's folder
    elsewhere: dict[int, Location] = field(default_factory=dict)  # the other folder that it is about
    ambiguous: dict[int, list[int]] = field(default_factory=dict)  # the ids that it fits equally well


class _Path(NamedTuple):
    parts: tuple[str, ...]  # the last without its ending and leading zeros
    stem: str
    name: str
    text: str


def parts_of(path: str) -> list[str]:
    parts = unicodedata.normalize("NFC", path.strip()).replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".", "..")]


def name_of(folder: Location | str) -> str:
    return ["", *parts_of(str(folder))][-1]


def other_folder(folder: Location | str, name: str) -> Location | None:
    """Find the folder that a path means by `name`, if that is there and is not DATA's own by another name."""
    own = Location.of(folder)
    spellings = dict.fromkeys(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
    for other in (place / each for place in (own.parent, own) for each in spellings):
        if other.is_dir() and not (own.is_local and own.exists() and os.path.samefile(own.path, other.path)):
            return other
    return None


def texts_of(values: pa.Array) -> list[str]:
    return [text or "" for text in as_text(values).to_pylist()]


def keys_of(ids: Sequence[str], pattern: str | None) -> Sequence[str]:
    return texts_of(pattern_matches(pattern, pa.array(ids, pa.string()))) if pattern else ids


def match(
    ids: Sequence[str], keys: Sequence[str], folder: Folder = None, pattern: str | None = None
) -> Matches:
    """Give each key to the id that it fits best, and each id its best keys. What a pattern finds is a whole key."""
    ids = keys_of(ids, pattern)
    rows_of = defaultdict(list)
    for row, text in enumerate(keys):
        if text:
            rows_of[text].append(row)
    if rows_of.keys() <= (known := set(ids)) or known <= rows_of.keys():
        return Matches([rows_of.get(each, []) for each in ids])
    ending = _ending(ids, list(rows_of))
    paths, wanted = ([_path(text, ending) for text in side] for side in (ids, rows_of))
    own = None if folder is None else name_of(folder)
    best: dict[str, tuple[Rank, list[int], str | None]] = {}
    for at, key in _fitting(paths, wanted, whole=bool(pattern)):
        rank, other = _rank(paths[at], key, own)
        if key.text not in best or rank > best[key.text][0]:
            best[key.text] = rank, [], other
        if rank == best[key.text][0]:
            best[key.text][1].append(at)
    found, ranks, find_other = Matches([[] for _ in ids]), dict[int, Rank](), cache(other_folder)
    is_named_rightly = any(not other and rank[0] > 1 for rank, _, other in best.values())
    for text, (rank, places, other) in sorted(best.items(), key=lambda item: item[1][0], reverse=True):
        if len({(paths[at].parts, paths[at].stem) for at in places}) > 1:
            found.ambiguous |= dict.fromkeys(rows_of[text], places)
        elif other and (elsewhere := find_other(folder, other)):
            found.elsewhere |= dict.fromkeys(rows_of[text], elsewhere)
        elif not (other and is_named_rightly):
            for at in (at for at in places if ranks.setdefault(at, rank) == rank):
                found.rows[at] += rows_of[text]
                found.renamed |= dict.fromkeys(rows_of[text] if other else (), other or "")
    return found


def _ending(*sides: Sequence[str]) -> re.Pattern[str]:
    """An image's, or one that a whole side shares. Any other may tell two cases apart, as in P1.left and P1.right."""
    endings = [
        {(found := _ANY_ENDING.search(text)) and found[1].lower() for text in side if text} for side in sides
    ]
    shared = next(
        (each.pop() for each in endings if len(each) == 1 and not each & {None, *IMAGE_ENDINGS}), None
    )
    return re.compile(rf"(?<=.)(\.{shared or 'nii'})?(\.({'|'.join(IMAGE_ENDINGS)}))*(\.gz)?$", re.IGNORECASE)


def _path(text: str, ending: re.Pattern[str]) -> _Path:
    *folders, name = parts_of(text) or [""]
    stem = ending.sub("", name)
    return _Path((*folders, number[1] if (number := _NUMBER.fullmatch(stem)) else stem), stem, name, text)


def _fitting(ids: Sequence[_Path], keys: Sequence[_Path], whole: bool) -> Iterator[tuple[int, _Path]]:
    """Yield the pairs of which one is the end of the other."""
    by_parts, by_end, depths = defaultdict(list), defaultdict(list), {len(path.parts) for path in ids}
    for key in (key for key in keys if key.name):
        by_parts[key.parts].append(key)
        for depth in (depth for depth in depths if depth < len(key.parts) and not whole):
            by_end[key.parts[-depth:]].append(key)
    for at, path in enumerate(ids):
        shorter = (by_parts.get(path.parts[start:], ()) for start in range(1 if whole else len(path.parts)))
        for found in (*shorter, by_end.get(path.parts, ())):
            yield from ((at, key) for key in found)


def _rank(path: _Path, key: _Path, own: str | None) -> tuple[Rank, str | None]:
    """Rank a fit by its length, then by its spelling. Also give the key's name for DATA's folder, if it is another."""
    depth, other = min(len(path.parts), len(key.parts)), None
    if own is not None and len(key.parts) > depth:
        if (above := key.parts[-depth - 1]) == own:
            depth += 1
        else:
            other = above
    is_whole = len(key.parts) == len(path.parts)
    spelling = key.stem == path.stem, is_whole, key.name == path.name, key.text == path.text
    return (depth, not other, *spelling), other


def folder_of(images: str | None, is_table: bool) -> Folder:
    """Give the folder that a store's ids start from, by what the store says that it measured."""
    return posixpath.dirname(images) if images and is_table else images


def renaming(subject: str, names: Iterable[str], folder: Location | str) -> str:
    return (
        f"{subject} puts images in {quoted(dict.fromkeys(names), most=3)}, and the data's folder is "
        f"{name_of(folder)!r}. There is no such folder beside it, so it is taken to have been renamed."
    )
