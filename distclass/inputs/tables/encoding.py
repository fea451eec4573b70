"""Encode a table's features as float64: numbers as they are, and categories as codes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa

from distclass.errors import InputError
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import MAX_CATEGORIES, CellError, element_of, shortened
from distclass.inputs.tables.notation import Notation, looks_numeric, strays
from distclass.inputs.tables.table import Batch
from distclass.store.schema import Feature

_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]*)([.,][0-9]+)?(e[+-][0-9]{1,3})?")  # 007 is a name
_TILE_CELLS = 250_000


@dataclass(frozen=True, eq=False)
class Encoding:
    """The columns that become features, and those that were set aside, each with its reason."""

    features: Mapping[str, Feature] = field(default_factory=dict)  # by column
    notations: Mapping[str, Notation] = field(default_factory=dict)  # of the numbers, where they are text
    set_aside: Mapping[str, str] = field(default_factory=dict)
    guessed: Iterable[str] = ()  # the columns that are categorical only by their looks
    is_trained: bool = False  # the features are a model's
    codes: Mapping[str, Mapping[str, int]] = field(
        default_factory=dict
    )  # by column and text, once they are learnt

    @cached_property
    def categorical(self) -> list[str]:
        return [column for column, feature in self.features.items() if feature.categories is not None]

    def note_categories(self, batch: Batch, found: defaultdict[str, dict[str, None]]) -> None:
        """Add the texts of a batch's categories to those that were found, in order."""
        for column in self.categorical:
            found[column] |= dict.fromkeys(filter(None, _categories(batch, column)[0]))
            self._check_count(column, len(found[column]))

    def _check_count(self, column: str, count: int) -> None:
        if count > MAX_CATEGORIES + len(self.features[column].categories or ()):
            raise InputError(
                f"Column {column!r} has over {MAX_CATEGORIES:,} categories, the limit. "
                "Give it as --id or --group, or --drop it."
            )

    def with_categories(self, found: Mapping[str, Iterable[str]]) -> "Encoding":
        """Give a code to each text that the table has. New categories follow the model's, in order of appearance."""
        features, codes = dict(self.features), {}
        for column in self.categorical:
            known = list(features[column].categories or ())
            by_text = codes[column] = {text: code for code, text in enumerate(known)}
            # What a model does not know as a category means "missing", whatever the format.
            new = [
                each
                for each in found[column]
                if each not in by_text and not (self.is_trained and each in cells.MISSING)
            ]
            by_value = {value_of(text): by_text[text] for text in reversed(known if new else [])}
            for text in new:
                if (code := by_value.setdefault(value_of(text), len(known))) == len(known):
                    known.append(text)
                by_text[text] = code
            self._check_count(column, len(known))
            features[column] = replace(features[column], categories=tuple(known))
        return replace(self, features=features, codes=codes)

    def encode(self, batch: Batch) -> np.ndarray:
        """Give a batch's features as rows."""
        X = np.empty((len(batch), len(self.features)))
        for start, column, elements in self._runs(batch.table.matrices):
            if isinstance(elements, slice):
                X[:, start : start + elements.stop - elements.start] = batch.matrix(column)[:, elements]
                continue
            run = [self._column(batch, name) for name in elements]
            # A few rows at a time are turned within the processor's cache, which is three times as fast.
            tile = max(1000, _TILE_CELLS // len(run))
            for rows in (slice(row, row + tile) for row in range(0, len(X), tile)):
                X[rows, start : start + len(run)] = np.array([values[rows] for values in run]).T
        codes = batch.table.codes
        return (
            codes.from_block(X, [f.categories is None and not f.percent for f in self.features.values()])
            if codes
            else X
        )

    def _runs(self, lists: Mapping[str, object]) -> list[tuple[int, str, slice | list[str]]]:
        """Group the features that are copied together: successive elements of one list, or successive other columns."""

        def source(numbered: tuple[int, str]) -> tuple[str, int] | None:
            place, column = numbered
            element = element_of(column) if lists and column not in self.codes else None
            return (element[0], element[1] - place) if element and element[0] in lists else None

        runs: list[tuple[int, str, slice | list[str]]] = []
        for found, numbered in groupby(enumerate(self.features), source):
            places, columns = zip(*numbered, strict=True)
            if found:
                runs.append((places[0], found[0], slice(places[0] + found[1], places[-1] + found[1] + 1)))
            else:  # a few at a time, since each takes a kilobyte while it is held
                runs += [
                    (places[at], "", list(columns[at : at + 1000])) for at in range(0, len(places), 1000)
                ]
        return runs

    def _column(self, batch: Batch, column: str) -> np.ndarray:
        if column in self.codes:
            texts, indices = _categories(batch, column)
            codes = np.array([*(self.codes[column].get(text, np.nan) for text in texts), np.nan])
            return codes[
                (indices.cast(pa.int64()).fill_null(len(texts)) if indices.null_count else indices).to_numpy()
            ]
        values = cells.decoded(batch.get(column))
        if cells.is_number(values.type):
            return cells.as_floats(values)
        with batch.placing(column):
            notation = self.notations.get(column, Notation(batch.table.spelling.hints.stated or "."))
            numbers = notation.parse(text := cells.tidy(values, cells.MISSING_NUMBER))
            if numbers.null_count > text.null_count:
                row = cells.first_true(strays(text, numbers)) or 0
                raise CellError(self._complaint(column, text[row].as_py(), notation), row)
        return cells.as_floats(numbers)

    def _complaint(self, column: str, cell: str, notation: Notation) -> str:
        if not looks_numeric(cell.removesuffix("%").strip()) or notation.truth:
            way_out = f"Correct or empty the cell, or give --categorical {column!r} or --drop {column!r}."
            way_out = "The model needs a number there, or an empty cell." if self.is_trained else way_out
            code = shortened(f'"{cell}"' if "," in cell else cell)
            return (
                f"{shortened(cell)} is not a number. {way_out} If it means no value, give --missing {code}."
            )
        if cell.endswith("%") != notation.percent:
            return f"{shortened(cell)} is among numbers with and without a percent sign. Spell them alike."
        return (
            f"{shortened(cell)} does not fit the column's other numbers, whose decimal mark is {notation.decimal!r}. "
            "Spell them alike, or give --format decimal-comma or --format decimal-point."
        )


def _categories(batch: Batch, column: str) -> tuple[list[str], pa.Array]:
    """Give the texts of a column's categories, blank where one is missing, and each row's place among them."""
    distinct, indices = batch.categories(column)
    with batch.placing(column):
        texts = distinct if cells.is_text(distinct.type) else cells.as_text(distinct)
    return [(text or "").strip() for text in texts.to_pylist()], indices


def value_of(text: str) -> object:
    """Return what two spellings of one category share: 1 is 1.0, and TRUE is true."""
    text = text.strip()
    if _NUMBER.fullmatch(text):
        return Decimal(text.replace(",", "."))
    return text.lower() if text.lower() in ("true", "false") else text
