"""Give labels, ids, groups and kept columns their types, whether they come whole or in pieces."""

import re
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError, quoted
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import (
    Role,
    one_line,
    shortened,
    warn_of_twins,
)
from distclass.store.urls import unsigned

_WHOLE = {
    "id": r"^(0|-?[1-9]\d*)$",
    "group": r"^-?(0|[1-9]\d*)([.,]0{1,2})?$",
    "label": r"^[+-]?(0|[1-9]\d*)([.,]0+)?$",
}
_DECIMAL = r"^[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]\d+)?$"  # not 007, and not the well 1E5
_UUID_BYTES = 16
_ARGUMENT = {"label": "y", "group": "groups", "id": "ids"}

Expand = Callable[[pa.Array], pa.Array]  # where the pieces hold only distinct values: from those to all rows
TextOf = Callable[[pa.Array], pa.Array]


def role_values(values: Any, role: Role) -> pa.Array:
    """Type labels, groups or ids from Python as those of a table are typed. Text stays text."""
    return typed_role([python_vector(values, _ARGUMENT[role])], role, _ARGUMENT[role])


def order_of(labels: pa.Array) -> tuple[str, ...]:
    """List the categories of an ordered categorical. Any other column has no order."""
    is_ordered = getattr(labels.type, "ordered", False)
    return tuple(cells.as_text(labels.dictionary).drop_null().to_pylist()) if is_ordered else ()


def python_vector(values: Any, name: str) -> pa.Array:
    if isinstance(values, pa.ChunkedArray):
        return cells.joined(list(map(cells.plain, values.chunks)))
    if isinstance(values, pa.Array):
        return cells.plain(values)
    if hasattr(values, "compute"):
        values = values.compute()
    if hasattr(values, "categories"):  # a bare Categorical
        return arrow_column(values)
    if hasattr(values, "iloc") and values.shape[1:] in ((), (1,)):
        return arrow_column(values if values.ndim == 1 else values.iloc[:, 0])
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    # NumPy would turn a list's NaN into the text "nan".
    array = np.array(values, dtype=object) if isinstance(values, list | tuple) else np.asarray(values)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise InputError(f"{name} has shape {array.shape}. It must hold one value for each row.")
    array = array.reshape(-1)
    if array.dtype.kind in "ST":
        array = np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array.astype(object)
    return arrow_column(array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("=")))


def arrow_column(values: Any) -> pa.Array:
    """Convert a NumPy vector or pandas Series to Arrow. One that mixes types becomes text."""
    if str(getattr(values.dtype, "categories", values).dtype).startswith(("interval", "period")):
        values = values.astype("category").cat.rename_categories(str)  # the bins of pd.cut, by their names
    try:
        column = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        import pandas as pd

        if isinstance(values.dtype, pd.SparseDtype):
            return arrow_column(np.asarray(values))
        items = np.asarray(values, dtype=object)
        spelled = [str(item).encode(errors="backslashreplace") for item in items]
        return pa.array(spelled, pa.string(), mask=np.asarray(pd.isna(items)))
    return cells.plain(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)


def role_piece(values: pa.Array, role: Role, spelled: bool) -> pa.Array:
    """Put null into a piece of a role's column where a text file spells "missing"."""
    if not spelled or not cells.is_text(values.type):
        return values
    return cells.tidy(values, ("",) if role == "id" else cells.MISSING)


def typed_role(
    pieces: Sequence[pa.Array],
    role: Role,
    where: str,
    spelled: bool = False,
    expand: Expand | None = None,
    has_rows: bool = True,
) -> pa.Array:
    """Join a role's pieces. They become numbers by their type or, if `spelled`, by their spelling."""
    try:
        values = cells.joined([_exact(cells.decoded(piece), role) for piece in pieces])
        values = _from_spelling(cells.as_text(values), role) if spelled else _from_type(values, role)
    except pa.ArrowException as error:
        raise InputError(
            f"{where} cannot be the {role}: it needs numbers or text ({one_line(error)})."
        ) from error
    if role == "id":
        values = unsigned_ids(values)
    if role == "label" and values.type == pa.string():
        warn_of_twins(pc.unique(values).drop_null().to_pylist(), "The labels")
    if expand is not None:
        values = expand(values)
    if role == "label" and values.type == pa.float64():
        row = cells.first_true(pc.is_inf(values))
        if row is not None:
            place = f"{where}, row {row + 1}: the" if has_rows else f"{where}: a"
            raise InputError(f"{place} label is {values[row]}. Correct or empty it.")
    return values


def unsigned_ids(ids: pa.Array) -> pa.Array:
    """Replace the query and the password of each id that is a URL by a digest."""
    if ids.type != pa.string() or not pc.any(pc.match_substring(ids, "://")).as_py():
        return ids
    return pa.array([each and unsigned(each) for each in ids.to_pylist()], pa.string())


def _exact(values: pa.Array, role: Role) -> pa.Array:
    """Keep every digit of the numbers that a float or an int64 would not hold, and spell UUIDs."""
    if role != "label" and values.type in (pa.binary(), pa.large_binary(), pa.binary(_UUID_BYTES)):
        return pa.array(list(map(_spelled_bytes, values.to_pylist())), pa.binary()).cast(pa.string())
    if not pa.types.is_decimal(values.type) and values.type != pa.uint64():
        return values
    try:
        return values.cast(pa.int64())
    except pa.ArrowInvalid:
        return values if role == "label" else cells.as_text(values)


def _spelled_bytes(value: bytes | None) -> bytes | None:
    """Old writers store text as bytes, so 16 of them are a UUID only if they are no text."""
    if value is None or len(value) != _UUID_BYTES:
        return value
    with suppress(UnicodeDecodeError):
        if value.decode().isprintable():
            return value
    return str(uuid.UUID(bytes=value)).encode()


def _from_type(values: pa.Array, role: Role) -> pa.Array:
    kind = values.type
    if pa.types.is_boolean(kind):
        return values if role == "label" else values.cast(pa.int64())
    if pa.types.is_null(kind):
        return values.cast(pa.int64())
    if not cells.is_number(kind):
        text = cells.as_text(values)
        return cells.nulled(text, pc.equal(pc.utf8_trim_whitespace(text), ""))
    if not pa.types.is_integer(kind):
        values = pa.array(cells.as_floats(values), from_pandas=True)
    try:
        return values.cast(pa.int64())
    except pa.ArrowInvalid:
        return values if role == "label" and values.type == pa.float64() else cells.as_text(values)


def _from_spelling(text: pa.Array, role: Role) -> pa.Array:
    spellings = pc.unique(text) if role != "id" else text
    numbers = _spelled_numbers(spellings if role == "id" else cells.without(spellings, ["null"]), role)
    if numbers is None or numbers.null_count == len(numbers) > spellings.null_count:
        return text
    return numbers if role == "id" else numbers.take(pc.index_in(text, spellings))


def _spelled_numbers(text: pa.Array, role: Role) -> pa.Array | None:
    if cells.all_match(text, _WHOLE[role]):
        try:
            digits = text if role == "id" else pc.replace_substring_regex(text, r"^\+|[.,]0+$", "")
            return digits.cast(pa.int64())
        except pa.ArrowInvalid:  # too long for an integer
            return None
    if role == "label" and cells.all_match(text, _DECIMAL):
        return _from_type(text.cast(pa.float64()), role)
    return None


def own_type(values: pa.Array, role: Any, where: str, spelled: bool) -> pa.DataType | None:
    """Find the type that a piece of ids, of groups or of a "kept" column needs. An empty one needs none."""
    values = cells.decoded(values)
    if role != "kept":
        typed = typed_role([_as_numbers(values, role, spelled)], role, where, spelled)
    elif spelled and cells.is_text(values.type):
        typed = cells.tidy(values)
        if cells.all_match(typed, _WHOLE["id"]):
            numbers = _spelled_numbers(typed, "id")
            typed = typed if numbers is None else numbers
        elif cells.all_match(typed, _DECIMAL):
            typed = typed.cast(pa.float64())
    else:
        typed = values
    return cells.without_views(typed.type) if typed.null_count < len(typed) else None


def whole_type(kinds: set[pa.DataType], empty: pa.Array, role: Any, where: str, spelled: bool) -> pa.DataType:
    """Find the type of a column from those that its pieces need; with none, from an `empty` piece."""
    if role != "kept":
        return cells.common_type(kinds) if kinds else typed_role([empty], role, where, spelled).type
    schemas = [pa.schema({"": kind}) for kind in sorted(kinds, key=str)]
    try:
        found = (
            pa.unify_schemas(schemas, promote_options="permissive").types
            if kinds
            else [cells.decoded(empty).type]
        )
    except pa.ArrowException as error:
        if any(map(pa.types.is_nested, kinds)):
            raise InputError(f"{where} cannot be kept: its parts hold {quoted(map(str, kinds))}.") from error
        return pa.string()
    return cells.without_views(found[0])


def as_type(values: pa.Array, role: Any, kind: pa.DataType, where: str, spelled: bool) -> pa.Array:
    """Give a piece the type of its whole column."""
    values = cells.decoded(values)
    if role == "kept":
        if spelled and cells.is_text(values.type):
            values = cells.tidy(values, ("",) if cells.is_text(kind) else cells.MISSING)
        try:
            return pa.nulls(len(values), kind) if values.null_count == len(values) else values.cast(kind)
        except pa.ArrowException as error:
            raise InputError(
                f"{where} cannot be kept as {kind}, which other parts need: {one_line(error)}"
            ) from error
    if kind != pa.string():
        return cells.converted(typed_role([_as_numbers(values, role, spelled)], role, where, spelled), kind)
    if pa.types.is_floating(values.type):
        values = pa.array(cells.as_floats(values))  # whose spelling an id had when the column came whole
    text = _from_type(cells.as_text(_exact(role_piece(values, role, spelled), role)), role)
    return unsigned_ids(text) if role == "id" else text


def _as_numbers(values: pa.Array, role: Role, spelled: bool) -> pa.Array:
    """Among groups that are numbers, "null" too means missing."""
    piece = role_piece(values, role, spelled)
    return (
        cells.without(piece, ["null"]) if spelled and role == "group" and cells.is_text(piece.type) else piece
    )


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


def compiled_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InputError(f"--label-pattern '{pattern}' is not a regular expression: {error}.") from error


def pattern_matches(pattern: str, values: pa.Array) -> pa.Array:
    """Find in each cell what the pattern's first group matches, or else the whole of it."""
    regex, encoded = compiled_pattern(pattern), cells.as_text(values).dictionary_encode()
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


def labels_by_pattern(
    pieces: Sequence[pa.Array], pattern: str, where: str, required: bool, expand: Expand | None = None
) -> pa.Array:
    texts = cells.as_text(cells.joined(pieces))
    example = required and cells.without(texts, ("",)).drop_null()[:1]
    return labels_of_matches(pattern_matches(pattern, texts), pattern, where, example, expand)


def labels_of_matches(
    matches: pa.Array, pattern: str, where: str, example: Any, expand: Expand | None = None
) -> pa.Array:
    """Type what a pattern found. With an `example` of the cells, as an array, it must have found something."""
    if example and matches.null_count == len(matches):
        raise no_match("--label-pattern", pattern, where, example[0])
    return typed_role([cells.tidy(matches, ("",))], "label", where, spelled=True, expand=expand)
