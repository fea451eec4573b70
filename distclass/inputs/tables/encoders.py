"""Turning a column of a batch into float64: numbers as they are, categories as codes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa

from distclass.errors import InputError
from distclass.inputs.tables import cells
from distclass.inputs.tables.cells import Notation
from distclass.inputs.tables.limits import MAX_CATEGORIES
from distclass.inputs.tables.source import Batch, shortened
from distclass.store.schema import Feature

_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]*)([.,][0-9]+)?(e[+-][0-9]{1,3})?")  # 007 is a name


@dataclass(frozen=True)
class NumberEncoder:
    column: str
    name: str
    notation: Notation
    way_out: str

    @property
    def feature(self) -> Feature:
        return Feature(self.name)

    def encode(self, batch: Batch) -> np.ndarray:
        values = batch.columns[self.column]
        if values.type == pa.float64():
            return cells.as_floats(values)
        values = cells.decoded(values)
        if cells.is_number(values.type):
            return cells.as_floats(values)
        text = cells.tidy(values, cells.MISSING_NUMBER)
        numbers, stray = cells.parse_numbers(text, self.notation)
        if stray is not None:
            raise InputError(self._complaint(batch.place(stray), text[stray].as_py()))
        return cells.as_floats(numbers)

    def _complaint(self, place: str, cell: str) -> str:
        where = f"{place}, column {self.column!r}: {shortened(cell)}"
        if not cells.looks_numeric(cell) or self.notation.truth:
            return f"{where} is not a number. {self.way_out}"
        return (
            f"{where} does not fit the column's other numbers, "
            f"whose decimal mark is {self.notation.decimal!r}. "
            "Spell them alike, or give --format decimal-comma or --format decimal-point."
        )


class CategoryEncoder:
    """A vocabulary that starts with `known` and grows in order of first appearance."""

    def __init__(self, column: str, name: str, known: Sequence[str] = (), guessed: bool = False) -> None:
        self.column = column
        self.name = name
        self.guessed = guessed
        self._categories = list(known)
        self._by_text = {text: code for code, text in enumerate(known)}
        self._by_value = {_value_of(text): code for code, text in reversed(list(enumerate(known)))}
        self._limit = len(known) + MAX_CATEGORIES
        # A declared category may be spelled "NA", and then a model knows it as one.
        self._missing = [token for token in cells.MISSING if token not in self._by_text]

    @property
    def feature(self) -> Feature:
        return Feature(self.name, tuple(self._categories))

    def encode(self, batch: Batch) -> np.ndarray:
        values = batch.columns[self.column]
        if pa.types.is_dictionary(values.type):
            texts = cells.tidy(values.dictionary, ("",))
        else:
            values = cells.tidy(values, self._missing).dictionary_encode()
            texts = values.dictionary
        codes = np.array([*(self._code(text, batch) for text in texts.to_pylist()), np.nan])
        return codes[values.indices.cast(pa.int64()).fill_null(len(texts)).to_numpy()]

    def _code(self, text: str | None, batch: Batch) -> float:
        if text is None:
            return np.nan
        if text not in self._by_text:
            code = self._by_text[text] = self._by_value.setdefault(_value_of(text), len(self._categories))
            if code == self._limit:
                raise InputError(
                    f"Column {self.column!r} has over {MAX_CATEGORIES:,} categories, the limit, by "
                    f"{batch.place(batch.rows - 1) if batch.rows else 'its declaration'}. "
                    "Give it as --id or --group, or --drop it."
                )
            if code == len(self._categories):
                self._categories.append(text)
        return self._by_text[text]


def _value_of(text: str) -> object:
    """What two spellings of one category share: 1 is 1.0, and TRUE is true."""
    text = text.strip()
    if _NUMBER.fullmatch(text):
        return Decimal(text.replace(",", "."))
    return text.lower() if text.lower() in ("true", "false") else text


Encoder = NumberEncoder | CategoryEncoder
