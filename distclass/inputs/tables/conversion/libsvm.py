"""Read LIBSVM text as a sparse matrix: a label, then index:value for the features that are not zero."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass import messages
from distclass.errors import InputError
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import ReadOptions, Role, check_width, shortened
from distclass.inputs.tables.conversion.matrices import Numbers
from distclass.inputs.tables.conversion.spelling import typed_cells
from distclass.inputs.tables.conversion.streams import read_lines
from distclass.inputs.tables.missing import Codes
from distclass.store.location import Location
from distclass.store.schema import Schema

_LINES_AT_ONCE = 4096
_LINE = r"^(?P<label>[^\s:]+(?:\s+|$))?(?:qid:(?P<group>\S+)\s*)?(?P<entries>.*)$"
_ENTRY = r"(?i)^\d{1,15}:[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"


def open_libsvm(location: Location, options: ReadOptions) -> Numbers:
    from scipy import sparse

    name, found = str(location), read_lines(location, options["encoding"])
    lines = ((number, text) for number, line in found if (text := line.partition("#")[0].rstrip()))
    pieces = [_parse(name, some) for some in iter(lambda: list(islice(lines, _LINES_AT_ONCE)), [])]
    labels, groups, counts, indexes, values = map(
        pa.concat_arrays, zip(*pieces or [_parse(name, [])], strict=True)
    )
    lowest, highest = int(np.min(indexes, initial=1)), int(np.max(indexes, initial=0))
    check_width(name, highest)
    wanted = _wanted_indexes(name, lowest, highest, options["model_schema"])
    starts, shape = np.append(0, np.cumsum(counts)), (len(counts), max(highest, *wanted) + 1)
    matrix = sparse.csr_array((np.asarray(values), np.asarray(indexes), starts), shape)[:, list(wanted)]
    roles: dict[Role, tuple[str, pa.Array]] = {
        "label": ("label", Codes(options["missing"]).from_column(labels)),
        "group": ("qid", groups),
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
    if lowest == 0 and 0 not in indexes and "0" not in model_schema.set_aside:
        raise InputError(f"{source} counts its features from 0, but the model's start at 1. Write it so too.")
    if (
        lowest == 1
        and 0 in indexes
        and highest == max(indexes) + 1
        and str(highest) not in model_schema.set_aside
    ):
        raise InputError(f"{source} counts its features from 1, but the model's start at 0. Write it so too.")
    if highest > max(indexes) and str(highest) not in model_schema.set_aside:
        messages.warn(
            f"{source} has features up to {highest}; those past the model's {max(indexes)} are ignored."
        )
    return indexes


def _parse(source: str, lines: list[tuple[int, str]]) -> tuple[pa.Array, ...]:
    """Give the label, the qid and the number of entries of each line, and the index and value of each entry."""

    def refuse(mask: pa.Array, texts: pa.Array, rows: np.ndarray, fault: str) -> None:
        if (at := cells.first_true(mask)) is not None:
            raise InputError(f"{source}, line {lines[rows[at]][0]}: {shortened(texts[at])} {fault}")

    parts = pc.extract_regex(pa.array([text for _, text in lines], pa.string()), _LINE).flatten()
    labels, groups, rests = (cells.tidy(each, ("",)) for each in parts)
    refuse(
        pc.match_substring(labels, ","),
        labels,
        np.arange(len(lines)),
        "is several labels, and a row can have one.",
    )
    split = pc.utf8_split_whitespace(rests)
    entries, rows = split.flatten(), pc.list_parent_indices(split).to_numpy()
    refuse(
        pc.invert(cells.matches(entries, _ENTRY)), entries, rows, "is not INDEX:NUMBER. Correct or remove it."
    )
    pairs = pc.split_pattern(entries, ":")
    indexes, values = pc.list_element(pairs, 0).cast(pa.int64()), pc.list_element(pairs, 1).cast(pa.float64())
    places, is_repeat = np.asarray(indexes) * _LINES_AT_ONCE + rows, np.ones(len(rows), bool)
    is_repeat[np.unique(places, return_index=True)[1]] = False
    refuse(pa.array(is_repeat), entries, rows, "has an index that occurs twice. Remove one.")
    return labels, groups, pc.list_value_length(split).fill_null(0), indexes, values
