"""Give labels, ids, groups and kept columns their types, and take labels and groups from a pattern."""

import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError, quoted
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import CellError, Role, one_line, shortened, warn_of_twins
from distclass.inputs.tables.conversion.frames import python_vector
from distclass.inputs.tables.conversion.spelling import typed_cells
from distclass.store.columns import distinct_values
from distclass.store.urls import unsigned

_UUID_BYTES = 16
TextOf = Callable[[pa.Array], pa.Array]


def role_values(values: Any, role: Role, where: str) -> pa.Array:
    """Type a whole vector of labels, groups or ids. Text stays text."""
    try:
        typed = typed_role(cells.decoded(python_vector(values, where)), role)
    except CellError as error:
        raise InputError(f"{where}, row {error.row + 1}: {error}") from None
    except pa.ArrowException as error:
        raise InputError(
            f"{where} cannot be the {role}: it needs numbers or text ({one_line(error)})."
        ) from error
    return checked_labels(typed) if role == "label" else typed


def order_of(labels: pa.Array) -> tuple[str, ...]:
    """List the categories of an ordered categorical. Any other column has no order."""
    is_ordered = getattr(labels.type, "ordered", False)
    return tuple(cells.as_text(labels.dictionary).drop_null().to_pylist()) if is_ordered else ()


def typed_role(values: pa.Array, role: str) -> pa.Array:
    """Make ids and groups integers if they are whole, and else text. Labels may also be floats, or true and false."""
    kind = values.type
    if role != "label" and kind in (pa.binary(), pa.large_binary(), pa.binary(_UUID_BYTES)):
        values = pa.array(list(map(_readable, values.to_pylist())), pa.binary())
    elif kind == pa.bool_() and role == "label":
        return values
    elif cells.is_number(kind) or kind == pa.null():
        is_float = pa.types.is_floating(kind)
        values = pa.array(cells.as_floats(values).astype(float), from_pandas=True) if is_float else values
        with suppress(pa.ArrowInvalid):
            return values.cast(pa.int64())
        if role == "label" and not pa.types.is_integer(kind):
            values = pa.array(cells.as_floats(values), from_pandas=True)
            cells.refuse_first(pc.is_inf(values), values, "cannot be a label. Correct or empty it.")
            return values
    text = cells.as_text(values)
    text = cells.nulled(text, pc.or_(pc.utf8_is_space(text), pc.equal(text, "")))
    return unsigned_ids(text) if role == "id" else text


def checked_labels(labels: pa.Array) -> pa.Array:
    """Warn of labels that look mistyped."""
    if labels.type == pa.string():
        warn_of_twins(distinct_values(labels), "The labels")
    return labels


def unsigned_ids(ids: pa.Array) -> pa.Array:
    """Replace the query and the password of each id that is a URL by a digest."""
    if ids.type != pa.string() or not any(map(_has_url, getattr(ids, "chunks", [ids]))):
        return ids
    return pa.array([each and unsigned(each) for each in ids.to_pylist()], pa.string())


def _has_url(text: pa.Array) -> bool:
    """Search the bytes of all cells at once, which is many times as fast as cell by cell."""
    content = pa.concat_arrays([text]).buffers()[2].to_pybytes()  # of a slice, only its own
    return b":" in content and b"://" in content  # a single byte is found far sooner


def _readable(value: bytes | None) -> bytes | None:
    """Write a binary UUID as text. Old writers store text as bytes, so 16 are a UUID only if they are no text."""
    if value is None or len(value) != _UUID_BYTES:
        return value
    with suppress(UnicodeDecodeError):
        if value.decode().isprintable():
            return value
    return str(uuid.UUID(bytes=value)).encode()


def kept_type(kinds: set[pa.DataType], where: str) -> pa.DataType:
    """Find the type that holds all parts of a kept column."""
    schemas = [pa.schema({"": kind}) for kind in sorted(kinds, key=str)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException as error:
        if any(map(pa.types.is_nested, kinds)):
            raise InputError(f"{where} cannot be kept: its parts hold {quoted(map(str, kinds))}.") from error
        return pa.string()


def kept_as(values: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return pa.nulls(len(values), kind) if values.null_count == len(values) else values.cast(kind)
    except pa.ArrowException as error:
        raise CellError(
            f"it cannot be kept as {kind}, which other parts need ({one_line(error)})."
        ) from error


@dataclass(frozen=True, eq=False)
class Labelling:
    """Labels the rows of any block, once all the texts that occur have been typed together."""

    text_of: TextOf
    texts: pa.Array
    labels: pa.Array

    def __call__(self, values: pa.Array) -> pa.Array:
        encoded = cells.decoded(self.text_of(values)).dictionary_encode()
        places = pc.index_in(cells.as_text(encoded.dictionary), self.texts)
        return self.labels.take(places).take(encoded.indices)


def pattern_matches(pattern: str, values: pa.Array) -> pa.Array:
    """Find in each cell what the pattern's first group matches, or else the whole of it."""
    regex, encoded = re.compile(pattern), cells.as_text(values).dictionary_encode()
    found = (regex.search(cell) if cell else None for cell in encoded.dictionary.to_pylist())
    matches = pa.array([match and match.group(min(1, regex.groups)) for match in found], pa.string())
    return matches.take(encoded.indices)


def groups_by_pattern(pattern: str, ids: pa.Array, where: str, required: bool) -> pa.Array:
    groups = cells.tidy(pattern_matches(pattern, ids), ("",))
    if required and groups.null_count == len(ids) > 0:
        raise no_match("--group-pattern", pattern, where, ids[0])
    return groups


def no_match(option: str, pattern: str, where: str, example: Any) -> InputError:
    return InputError(
        f"{option} '{pattern}' matches nothing in {where}, which holds values such as {shortened(example)}."
    )


def labels_of_text(texts: pa.Array) -> pa.Array:
    """Type labels that are names of folders, or that a pattern found. Among words, NA is one."""
    typed = typed_cells(texts := cells.tidy(texts, ("",)), "label")
    return checked_labels(typed_role(texts if cells.is_text(typed.type) else typed, "label"))


def labels_of_matches(matches: pa.Array, pattern: str, where: str, example: Any) -> pa.Array:
    """Type what a pattern found. With an `example` of the cells, as an array, it must have found something."""
    if example and matches.null_count == len(matches):
        raise no_match("--label-pattern", pattern, where, example[0])
    return labels_of_text(matches)
