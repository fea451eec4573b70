"""Read Weka's ARFF, dense and sparse."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile, islice

import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError, quoted
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import (
    Batch,
    Columns,
    ReadOptions,
    Request,
    block_rows,
    check_width,
    rows_after,
    shortened,
    text_batch,
)
from distclass.inputs.tables.streams import TextFile
from distclass.store.location import Location

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]++)\s*+(.+)", re.IGNORECASE)
_FIELD = re.compile(rf"""\s*+((?:\d++\s++)?(?:{_QUOTED})|(?!['"])[^,%]*+)\s*+(,|%.*|$)""")
_WORD = re.compile(rf"{_QUOTED}|\S+")
_NOMINAL = re.compile(rf"\{{((?:{_QUOTED}|[^}}])*+)\}}\s*+(.*)")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_NUMERIC = ("numeric", "real", "integer")


@dataclass(frozen=True)
class _Attribute:
    name: str
    kind: str
    categories: tuple[str, ...] = ()

    @property
    def omitted(self) -> str | None:
        """The value that a sparse row means by leaving this attribute out."""
        return "0" if self.kind in _NUMERIC else next(iter(self.categories), None)


def open_arff(location: Location, options: ReadOptions) -> Columns:
    file = TextFile(location, options["encoding"])
    attributes, data_line = _read_header(file)
    names = [attribute.name for attribute in attributes]
    return Columns(
        file.name,
        names,
        partial(_batches, file, attributes, data_line),
        "arff",
        spelled=True,
        decimal=".",
        numeric=frozenset(a.name for a in attributes if a.kind in _NUMERIC),
        categorical=frozenset(a.name for a in attributes if a.kind == "nominal"),
        default_label=names[-1],
    )


def _content(file: TextFile) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in file.lines() if not line.startswith("%"))


def _read_header(file: TextFile) -> tuple[list[_Attribute], int]:
    attributes: list[_Attribute] = []
    lines = _content(file)
    for number, line in lines:
        if line.lower().startswith("@data") and attributes:
            return attributes, number
        if not line.lower().startswith("@relation"):
            attributes.append(_attribute(line, f"{file.name}, line {number}"))
            check_width(file.name, len(attributes))
    raise InputError(f"{file.name} has no @data line, so it is cut short or is not ARFF.")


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
    if len(fields) == width + 1 and fields[-1].startswith("{"):
        raise InputError(f"{where} has the weight {fields[-1]}, and rows cannot be weighted. Remove it.")
    if len(fields) < width or any(fields[width:]):
        raise InputError(f"{where} has {len(fields)} values, but {width} attributes are declared.")
    return [_value(field) for field in fields[:width]]


def _sparse_row(line: str, omitted: list[str | None], where: str) -> list[str | None]:
    match = _NOMINAL.fullmatch(line)
    if match is None or match.group(2)[:1] not in ("", "%"):
        raise InputError(f"{where}: {shortened(line)} must be {{INDEX VALUE, …}}, with no weight after it.")
    row, seen = list(omitted), set()
    for field in filter(None, _fields(match.group(1), where)):
        index, *value = field.split(maxsplit=1)
        if (
            not (value and index.isdecimal() and len(index) < 10 and int(index) < len(row))
            or int(index) in seen
        ):
            raise InputError(
                f"{where}: {shortened(field)} must be an index from 0 to {len(row) - 1}, "
                "used once, and a value."
            )
        seen.add(int(index))
        row[int(index)] = _value(value[0])
    return row


def _batches(file: TextFile, attributes: list[_Attribute], data_line: int, _: Request) -> Iterator[Batch]:
    name, names = file.name, [attribute.name for attribute in attributes]
    omitted = [attribute.omitted for attribute in attributes]
    lines = dropwhile(lambda entry: entry[0] <= data_line, _content(file))
    done = 0
    while True:
        numbered = list(islice(lines, block_rows(4 * len(names))))  # Python's strings are large
        if done and not numbered:
            return
        place = rows_after(name, done, [number for number, _ in numbered])
        rows = [
            _sparse_row(line, omitted, place(row))
            if line[0] == "{"
            else _dense_row(line, len(names), place(row))
            for row, (_, line) in enumerate(numbered)
        ]
        batch = text_batch(names, rows, place)
        yield Batch({a.name: _declared(a, batch) for a in attributes}, batch.rows, place)
        if not numbered:  # a file without rows still declares its categories
            return
        done += batch.rows


def _declared(attribute: _Attribute, batch: Batch) -> pa.Array:
    text = batch.columns[attribute.name]
    if attribute.kind != "nominal":
        return text
    categories = pa.array(attribute.categories, pa.string())
    codes = pc.index_in(text, categories)
    if codes.null_count > text.null_count:
        row = cells.first_true(pc.and_(codes.is_null(), text.is_valid())) or 0
        raise InputError(
            f"{batch.place(row)}, column {attribute.name!r}: {shortened(text[row])} is not among "
            f"the declared values {quoted(attribute.categories)}. Correct it, or declare it."
        )
    return pa.DictionaryArray.from_arrays(codes, categories)
