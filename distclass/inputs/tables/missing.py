"""The codes of --missing: such as UNK, or -999 however it is spelled or stored."""

from collections import ChainMap
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import Batch, Columns, Numbers, Request
from distclass.store.schema import COLUMNS_VIEW, Schema


@dataclass(frozen=True)
class Codes:
    given: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.given)

    @cached_property
    def _numbers(self) -> list[float]:
        found = []
        for code in self.given:
            with suppress(ValueError):
                found.append(float(code.replace("−", "-").replace(",", ".")))
        return found

    def from_column(self, values: pa.Array, has_thousands: bool = False) -> pa.Array:
        """Where 9.000 may be thousands, it is left until the column's numbers are parsed."""
        if pa.types.is_dictionary(values.type):
            dictionary = self.from_column(values.dictionary)
            return pa.DictionaryArray.from_arrays(values.indices, dictionary, ordered=values.type.ordered)
        if cells.is_text(values.type):
            text = cells.tidy(values, ())
            is_code = pc.is_in(text, pa.array(self.given, pa.string()))
            if self._numbers:
                bare = cells.nulled(text, cells.matches(text, cells.EITHER_WAY)) if has_thousands else text
                bare = pc.replace_substring(pc.utf8_rtrim(bare, " %\u00a0"), ",", ".")
                numbers, _ = cells.parse_numbers(bare, cells.Notation())
                is_code = pc.or_(is_code, self._are_in(cells.as_floats(numbers)))
            return cells.nulled(values, is_code)
        if not self._numbers or not cells.is_number(values.type) or pa.types.is_boolean(values.type):
            return values
        numbers = np.asarray(values) if values.type == pa.float32() else cells.as_floats(values)
        return cells.nulled(values, pa.array(self._are_in(numbers)))

    def from_block(self, block: np.ndarray, columns: Any = True) -> np.ndarray:
        """Put NaN for the codes, in the `columns` that a mask marks."""
        if not self._numbers or not np.any(columns):
            return block
        block = block.astype(np.result_type(block.dtype, np.float32), copy=False)
        return np.where(self._are_in(block) & columns, np.nan, block)

    def _are_in(self, floats: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # the -9.99 of a float32 is not that of a float64
            return np.isin(floats, np.array(self._numbers).astype(floats.dtype))

    def from_table(self, source: Columns, spared: Collection[str | None], label: str | None) -> Columns:
        def batches(request: Request) -> Iterator[Batch]:
            for batch in source.batches(replace(request, missing=self.given)):
                found = {
                    n: self.from_column(batch.columns[n], n != label)
                    for n in request.columns
                    if n not in spared
                }
                yield replace(batch, columns=ChainMap(found, batch.columns))  # type: ignore[arg-type]

        return replace(source, batches=batches) if self else source

    def from_numbers(self, source: Numbers) -> Numbers:
        vectors = {
            role: (name, self.from_column(values) if role == "label" else values)
            for role, (name, values) in source.vectors.items()
        }
        return replace(source, blocks=lambda: map(self.from_block, source.blocks()), vectors=vectors)


def coded_columns(schema: Schema) -> np.ndarray:
    """Mark the features in which a code can stand: the numbers that were neither measured nor percentages."""
    return np.array(
        [
            each.categories is None
            and not each.percent
            and (schema.extractor is None or each.view == COLUMNS_VIEW)
            for each in schema.features
        ],
        bool,
    )
