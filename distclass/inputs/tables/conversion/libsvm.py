"""Read LIBSVM text as a sparse matrix: a label, then index:value for the features that are not zero."""

import re
from array import array
from collections.abc import Sequence

import pyarrow as pa

from distclass import messages
from distclass.errors import InputError
from distclass.inputs.tables.columns import ReadOptions, Role, check_width, shortened
from distclass.inputs.tables.conversion.matrices import Numbers
from distclass.inputs.tables.conversion.spelling import typed_cells
from distclass.inputs.tables.conversion.streams import read_lines
from distclass.inputs.tables.missing import Codes
from distclass.store.location import Location
from distclass.store.schema import Schema

_LINE = re.compile(r"([^\s:]+(?!\S))?\s*(?:qid:(\S+))?([^#]*)")
# The first word that is not an entry
_STRAY = re.compile(
    r"(?ai)(?:\s*+\d{1,15}:[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity|nan)(?!\S))*+\s*(\S*)"
)


def open_libsvm(location: Location, options: ReadOptions) -> Numbers:
    """Read the whole file. scikit-learn's reader would refuse labels that are words, and indexes out of order."""
    from scipy import sparse

    name, labels, groups = str(location), [], []
    starts, indexes, values = [0], array("q"), array("d")
    for number, line in read_lines(location, options["encoding"]):
        if text := line.partition("#")[0]:
            label, group, entries = _parse(text, f"{name}, line {number}")
            labels.append(label)
            groups.append(group)
            indexes.extend(entries)
            values.extend(entries.values())
            starts.append(len(values))
    lowest, highest = int(0 not in indexes), max(indexes, default=0)
    check_width(name, highest)
    wanted = _wanted_indexes(name, lowest, highest, options["model_schema"])
    shape = len(labels), max(highest, *wanted) + 1
    matrix = sparse.csr_array((values, indexes, starts), shape)[:, list(wanted)]
    roles: dict[Role, tuple[str, pa.Array]] = {
        "label": ("label", Codes(options["missing"]).from_column(pa.array(labels, pa.string()))),
        "group": ("qid", pa.array(groups, pa.string())),
    }
    vectors = {
        role: (own, typed_cells(text, role)) for role, (own, text) in roles.items() if len(text.drop_null())
    }
    return Numbers(name, matrix, "libsvm", vectors, list(map(str, wanted)))


def _wanted_indexes(source: str, lowest: int, highest: int, model_schema: Schema | None) -> Sequence[int]:
    """Indexes start at 1, unless the file uses 0 as scikit-learn's writer does."""
    if model_schema is None:
        if highest < lowest:
            raise InputError(f"{source} has no index:value entries, so no features.")
        return range(lowest, highest + 1)
    if not (model_schema.named and all(name.isdecimal() and len(name) < 8 for name in model_schema.names)):
        return range(lowest, max(highest + 1, lowest + len(model_schema.features)))
    indexes = [int(name) for name in model_schema.names]
    known = {*model_schema.names, *model_schema.set_aside}
    has_more = highest > max(indexes) and str(highest) not in known
    is_one_higher = has_more and 0 in indexes and highest == max(indexes) + 1
    if is_one_higher if lowest else "0" not in known:
        raise InputError(
            f"{source} counts its features from {lowest}, but the model's start at {1 - lowest}. Write it so too."
        )
    if has_more:
        messages.warn(
            f"{source} has features up to {highest}; those past the model's {max(indexes)} are ignored."
        )
    return indexes


def _parse(line: str, where: str) -> tuple[str | None, str | None, dict[int, float]]:
    """Give a line's label, its qid, and its values by index."""
    label, group, rest = _LINE.findall(line)[0]
    if "," in label:
        raise InputError(f"{where}: {shortened(label)} is several labels, and a row can have one.")
    if stray := _STRAY.findall(rest)[0]:
        raise InputError(f"{where}: {shortened(stray)} is not INDEX:NUMBER. Correct or remove it.")
    words = rest.replace(":", " ").split()
    entries = dict(zip(map(int, words[::2]), map(float, words[1::2]), strict=True))
    if 2 * len(entries) < len(words):
        raise InputError(f"{where} has an index twice. Remove one.")
    return label or None, group or None, entries
