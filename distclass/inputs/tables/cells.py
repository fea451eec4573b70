"""Small operations on Arrow columns, and the cells that mean "missing"."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.inputs.tables.columns import CellError, shortened

# As spreadsheets save a formula that failed, in English, German, French, Spanish and Italian
_ERRORS = (
    "#N/A #NULL! #DIV/0! #VALUE! #REF! #NAME? #NUM! #SPILL! #CALC! #NV #WERT! #BEZUG! #ZAHL! #NUL! #VALEUR! #NOM? "
    "#NOMBRE! #N/D #¡NULO! #¡DIV/0! #¡VALOR! #¡REF! #¿NOMBRE? #¡NUM! #NULLO! #VALORE! #RIF! #NOME?"
)
MISSING = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "<NA>", "NULL", *_ERRORS.split())
# Among numbers these can only mean "missing". Among words they may be a class.
MISSING_NUMBER = (*MISSING, "na", "Na", "NAN", "-nan", "N/a", "n.a.", "null", "Null", "None", ".", "\\N")

_TEXTS = (pa.string(), pa.large_string(), pa.string_view())
_UNVIEWED = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}


def is_text(kind: pa.DataType) -> bool:
    return kind in _TEXTS


def is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def decoded(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def plain(values: pa.Array) -> pa.Array:
    """Undo the layouts that few of Arrow's functions take: runs, and the views of text and bytes that polars writes."""
    if pa.types.is_primitive(kind := values.type):
        return values
    if pa.types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(values))
    if pa.types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(values.indices, plain(values.dictionary), ordered=kind.ordered)
    return values if (wanted := without_views(kind)) == kind else values.cast(wanted)


def without_views(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, without_views(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(without_views(field.type)) for field in kind])
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        item = kind.value_field.with_type(without_views(kind.value_type))
        return kind if item == kind.value_field else pa.large_list(item)
    return _UNVIEWED.get(kind.id, kind)


def as_text(values: pa.Array) -> pa.Array:
    """Turn any plain values into text, and NaN into null."""
    values = decoded(values)
    if values.type == pa.string():
        return values
    if pa.types.is_floating(values.type):
        values = nulled(values, pc.is_nan(values))
    if pa.types.is_decimal(values.type) and values.type.scale > 0:
        return pc.replace_substring_regex(
            values.cast(pa.string()), r"(\.\d*[1-9])0*$|\.0*$|^(0)E-\d+$", r"\1\2"
        )
    if values.type == pa.uuid():
        return pa.array([each and str(each) for each in values.to_pylist()], pa.string())
    return values.cast(pa.string())


def nulled(values: pa.Array, mask: pa.Array) -> pa.Array:
    return pc.if_else(mask, pa.scalar(None, values.type), values) if mask.true_count else values


@lru_cache(maxsize=16)
def _lookup(tokens: tuple[str, ...]) -> pc.SetLookupOptions:
    return pc.SetLookupOptions(pa.array(tokens, pa.string()))


def without(text: pa.Array, tokens: Sequence[str]) -> pa.Array:
    is_blank_alone = tuple(tokens) == ("",)  # which needs no hashing
    return nulled(
        text, pc.equal(text, "") if is_blank_alone else pc.is_in(text, options=_lookup(tuple(tokens)))
    )


def tidy(values: pa.Array, missing: Sequence[str] = MISSING) -> pa.Array:
    """Turn values into text without padding, and into null where they spell "missing"."""
    return without(pc.utf8_trim_whitespace(as_text(values)), missing)


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, pattern)


def all_match(text: pa.Array, pattern: str) -> bool:
    """Tell whether every cell that is not null matches. Most columns that do not show it in their first cells."""
    return not any(matches(cells, pattern).false_count for cells in (text[:9], text[9:]) if len(cells))


def first_true(mask: pa.Array) -> int | None:
    return int(pc.index(mask, True).as_py()) if mask.true_count else None


def refuse_first(mask: pa.Array, values: pa.Array, fault: str) -> None:
    """Refuse the first value that the mask marks."""
    if (row := first_true(mask)) is not None:
        raise CellError(f"{shortened(values[row])} {fault}", row)


def as_floats(numbers: pa.Array) -> np.ndarray:
    """Convert typed numbers to float64, with NaN for null. A float32 stays one."""
    if pa.types.is_decimal(numbers.type):
        numbers = numbers.cast(pa.string())  # the direct cast does not round to the nearest
    if pa.types.is_integer(numbers.type):  # NumPy's cast is quicker to call
        return np.asarray(numbers, np.float64)
    if numbers.type not in (pa.float32(), pa.float64()):
        numbers = numbers.cast(pa.float64(), safe=False)
    return np.asarray(numbers.to_numpy(zero_copy_only=False))


def combined(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Make one plain array."""
    chunks = list(map(plain, getattr(values, "chunks", [values]) or [pa.nulls(0, values.type)]))
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)


def joined(pieces: Sequence[pa.Array], kind: pa.DataType | None = None) -> pa.Array:
    """Join the pieces of a column, whose types may differ unless it is given."""
    if len(pieces) == 1:
        return pieces[0]
    if kind is None:
        kind = common_type({decoded(piece).type for piece in pieces if piece.null_count < len(piece)})
    return pa.concat_arrays([converted(piece, kind) for piece in pieces] or [pa.nulls(0, kind)])


def common_type(kinds: set[pa.DataType]) -> pa.DataType:
    if len(kinds) == 1:
        return next(iter(kinds))
    if kinds and all(map(is_number, kinds)):
        return pa.int64() if all(map(pa.types.is_integer, kinds - {pa.bool_()})) else pa.float64()
    return pa.string()


def converted(piece: pa.Array, kind: pa.DataType) -> pa.Array:
    if piece.type == kind:
        return piece
    if piece.null_count == len(piece):
        return pa.nulls(len(piece), kind)
    return as_text(piece) if kind == pa.string() else decoded(piece).cast(kind, safe=False)
