"""Convert Weka's ARFF, dense and sparse."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError, quoted
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import ReadOptions, block_rows, check_width, refuse_twin_names, shortened
from distclass.inputs.tables.conversion.blocks import Blocks, text_table
from distclass.inputs.tables.conversion.streams import read_lines
from distclass.inputs.tables.notation import Hints, Notation, strays
from distclass.store.location import Location

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]++)\s*+(.+)", re.IGNORECASE)
_FIELD = re.compile(rf"""\s*+((?:\d++\s++)?(?:{_QUOTED})|(?!['"])[^,%]*+)\s*+(,|%.*|$)""")
_WORD = re.compile(rf"{_QUOTED}|\S+")
_NOMINAL = re.compile(rf"\{{((?:{_QUOTED}|[^}}])*+)\}}\s*+(.*)")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_NUMERIC = ("numeric", "real", "integer")


class _Attribute(NamedTuple):
    name: str
    kind: str
    categories: tuple[str, ...] = ()

    @property
    def omitted(self) -> str | None:
        """The value that a sparse row means by leaving this attribute out."""
        return "0" if self.kind in _NUMERIC else next(iter(self.categories), None)


def convert_arff(location: Location, options: ReadOptions, _stated: str | None) -> Blocks:
    found = read_lines(location, options["encoding"])
    lines = ((f"{location}, line {number}", line) for number, line in found if not line.startswith("%"))
    attributes: list[_Attribute] = []
    for where, line in lines:
        if line.lower().startswith("@data") and attributes:
            refuse_twin_names(str(location), [each.name for each in attributes])
            return Blocks(str(location), _tables(attributes, lines), Hints("."))
        if not line.lower().startswith("@relation"):
            attributes.append(_attribute(line, where))
            check_width(str(location), len(attributes))
    raise InputError(f"{location} has no @data line, so it is cut short or is not ARFF.")


def _attribute(line: str, where: str) -> _Attribute:
    match = _ATTRIBUTE.fullmatch(line)
    if match is None:
        raise InputError(f"{where}: expected '@attribute NAME TYPE' or '@data', but found {shortened(line)}.")
    name, declaration = _unquoted(match.group(1)), match.group(2)
    if nominal := _NOMINAL.fullmatch(declaration):
        values = (_unquoted(field) for field in _fields(nominal.group(1), where) if field)
        return _Attribute(name, "nominal", tuple(dict.fromkeys(values)))
    kind = re.split(r"[\s%]", declaration.lower())[0]
    if kind not in (*_NUMERIC, "string", "date"):
        raise InputError(
            f"{where}: {name!r} has the type {shortened(declaration)}. "
            "Use numeric, string, date or {a,b,…}."
        )
    return _Attribute(name, kind)


def _unquoted(field: str) -> str:
    if len(field) < 2 or field[0] not in "'\"" or field[-1] != field[0]:
        return field
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape.group(1), escape.group(1)), field[1:-1])


def _fields(text: str, where: str) -> list[str]:
    """Split at the commas, up to any comment. Fields keep their quotes."""
    if not any(mark in text for mark in "'\"%"):
        return [field.strip() for field in text.split(",")]
    fields, at = [], 0
    while match := _FIELD.match(text, at):
        fields.append(match.group(1).strip())
        if match.group(2) != ",":
            return fields
        at = match.end()
    raise InputError(f"{where}: the quotes in {shortened(text[at:])} do not enclose one value. Correct them.")


def _value(field: str) -> str | None:
    return None if field in ("?", "") else _unquoted(field)


def _dense_row(line: str, width: int, where: str) -> list[str | None]:
    fields = _fields(line, where) if "," in line or width == 1 else _WORD.findall(line)
    if len(fields) < width or any(fields[width:]):
        raise InputError(
            f"{where} has {len(fields)} values. It needs the {width} that are declared, and no weight."
        )
    return [_value(field) for field in fields[:width]]


def _sparse_row(line: str, omitted: list[str | None], where: str) -> list[str | None]:
    match = _NOMINAL.fullmatch(line)
    if match is None or match.group(2)[:1] not in ("", "%"):
        raise InputError(f"{where}: {shortened(line)} must be {{INDEX VALUE, …}}, with no weight after it.")
    row, seen = list(omitted), set()
    for field in filter(None, _fields(match.group(1), where)):
        index, *value = field.split(maxsplit=1)
        at = int(index) if value and re.fullmatch("[0-9]{1,9}", index) else len(row)
        if at >= len(row) or at in seen:
            raise InputError(
                f"{where}: {shortened(field)} must be an index from 0 to {len(row) - 1}, "
                "used once, and a value."
            )
        seen.add(at)
        row[at] = _value(value[0])
    return row


def _tables(attributes: list[_Attribute], lines: Iterator[tuple[str, str]]) -> Iterator[pa.Table]:
    """Yield the data in blocks. The last may have no rows. It still declares the categories."""
    names, omitted = [each.name for each in attributes], [each.omitted for each in attributes]
    some, done, step = None, 0, block_rows(4 * len(names))  # Python's strings are large
    while some is None or len(some) == step:
        some = [
            (f"{where} (row {row})", line) for row, (where, line) in enumerate(islice(lines, step), done + 1)
        ]
        done += step
        rows = [
            _sparse_row(line, omitted, where) if line[0] == "{" else _dense_row(line, len(names), where)
            for where, line in some
        ]
        columns = zip(attributes, text_table(names, rows).columns, strict=True)
        yield pa.table([_declared(each, text.combine_chunks(), some) for each, text in columns], names)


def _declared(attribute: _Attribute, text: pa.Array, lines: list[tuple[str, str]]) -> pa.Array:
    """Check some values against their attribute's type, and give a nominal one its categories."""
    if attribute.kind in _NUMERIC:
        text, cure = cells.tidy(text, cells.MISSING_NUMBER), "a number. Correct it."
        parsed = Notation().parse(text)
    elif attribute.kind == "nominal":
        categories = pa.array(attribute.categories, pa.string())
        parsed = pc.index_in(text, categories)
        cure = f"among {quoted(attribute.categories)}. Correct it, or declare it."
    else:
        return text
    if (row := cells.first_true(strays(text, parsed))) is not None:
        raise InputError(f"{lines[row][0]}, column {attribute.name!r}: {shortened(text[row])} is not {cure}")
    return pa.DictionaryArray.from_arrays(parsed, categories) if attribute.kind == "nominal" else text
