"""The parts of paths and ids that may name a patient: folders, words and numbers."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from distclass.inputs.tables.cells import as_text
from distclass.inputs.tables.keys import MARKS, name_parts

_NO_LETTER = r"\x00-.0-@\[-`{-\x7f"  # nor a slash. RE2 takes long to compile Unicode's own class
_RUNS = (
    ("word", f"[^{MARKS}/]+", f"[{MARKS}]+"),
    ("number", r"\d+", r"[^\d/]+"),
    ("run of letters", f"[^{_NO_LETTER}/]+", f"[{_NO_LETTER}]+"),
)
_MOST_SHAPES = 3  # names with more different counts of numbers hold hashes, whose inner runs mean nothing
_MOST_PARTS, _LONGEST_TAIL = 12, 4
_LEAST_VARIETY = 5


class NamePart(NamedTuple):
    name: str  # as a report says it
    pattern: str  # for `name_parts`
    is_compound: bool  # of several parts, one of which may be the class itself


def parts_of_names(names: pa.Array) -> list[NamePart]:
    """List the parts that vary among some names, and of those that give the same values, the first."""
    found: dict[tuple[str | None, ...], NamePart] = {}
    for part in _every_part(names := as_text(names)):
        encoded = name_parts(names, part.pattern).dictionary_encode()
        if len(encoded.dictionary) >= _LEAST_VARIETY:
            found.setdefault(tuple(encoded.to_pylist()), part)
    return list(found.values())


def _every_part(names: pa.Array) -> Iterator[NamePart]:
    def most(texts: pa.Array, pattern: str, is_inner: bool = False) -> range:
        counts = pc.count_substring_regex(texts, pattern).unique().drop_null().to_pylist()
        return range(
            1 if is_inner and len(counts) > _MOST_SHAPES else min(_MOST_PARTS, max(counts, default=0))
        )

    stems, folders = name_parts(names, "(?P<key>[^/]*)$"), most(names, r"[/\\]")
    for at in folders:
        yield NamePart(f"folder {at + 1} of", f"^(?:[^/]*/){{{at}}}(?P<key>[^/]+)/", False)
    for at in folders:
        yield NamePart(f"folder {at + 1} from the end of", f"(?P<key>[^/]+)(?:/[^/]*){{{at + 1}}}$", False)
    for at in folders:
        yield NamePart(f"the folders down to level {at + 1} of", f"^(?P<key>(?:[^/]*/){{{at + 1}}})", True)
    in_stems = []
    for noun, own, gap in _RUNS:
        for at in most(stems, own, noun != "word"):
            before, after = f"(?:{gap})?(?:{own}{gap}){{{at}}}", f"(?:{gap}{own}){{{at}}}(?:{gap})?"
            in_stems += [
                NamePart(f"{noun} {at + 1} of", f"{before}(?P<key>{own})[^/]*", False),
                NamePart(f"{noun} {at + 1} from the end of", f"[^/]*?(?P<key>{own}){after}", False),
                NamePart(f"the end, from {noun} {at + 1}, of", f"{before}(?P<key>{own}[^/]*)", True),
                NamePart(f"the start, to {noun} {at + 1}, of", f"(?P<key>{before}{own})[^/]*", True),
                NamePart(
                    f"the start, to {noun} {at + 1} from the end, of", f"(?P<key>[^/]*?{own}){after}", True
                ),
            ]
    for length in range(1, _LONGEST_TAIL + 1):  # as in 10703, the third picture of the patient 107
        tails = pc.utf8_slice_codeunits(stems, -length).unique()
        if 1 < len(tails) <= min(0.7 * 10**length, len(stems) / 4):  # or the names merely count
            in_stems.append(
                NamePart(
                    f"all but the last {length} of the characters of", f"(?P<key>[^/]+)[^/]{{{length}}}", True
                )
            )
    yield from (part._replace(pattern=f"(?:^|/){part.pattern}$") for part in in_stems)
    for name, pattern, _ in in_stems if folders else ():  # patients may be counted anew in each folder
        yield NamePart(f"the folder and {name}", f"^(?P<folder>.*/){pattern}$", True)
