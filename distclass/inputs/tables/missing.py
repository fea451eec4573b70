"""The codes of --missing: such as UNK, or -999 as text or as a number."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import (
    ROLES,
    ROW_NAMES,
    USUAL_KEYS,
    ReadOptions,
    asked_or_trained,
    folded,
    target_names,
)
from distclass.inputs.tables.notation import EITHER_WAY, Notation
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
        """Put null for the codes. With `has_thousands`, a cell like 9.000 is left until its notation is known."""
        if pa.types.is_dictionary(values.type):
            dictionary = self.from_column(values.dictionary)
            return pa.DictionaryArray.from_arrays(values.indices, dictionary, ordered=values.type.ordered)
        if cells.is_text(values.type):
            text = cells.tidy(values, ())
            is_code = pc.is_in(pc.utf8_trim(text, '"'), pa.array(self.given, pa.string()))
            if self._numbers:
                bare = cells.nulled(text, cells.matches(text, EITHER_WAY)) if has_thousands else text
                bare = pc.replace_substring(pc.utf8_rtrim(bare, " %\u00a0"), ",", ".")
                is_code = pc.or_(is_code, self._are_in(cells.as_floats(Notation().parse(bare))))
            return cells.nulled(values, is_code)
        if not self._numbers or not cells.is_number(values.type) or pa.types.is_boolean(values.type):
            return values
        return cells.nulled(values, pa.array(self._are_in(cells.as_floats(values))))

    def from_block(self, block: np.ndarray, columns: Any = True) -> np.ndarray:
        """Put NaN for the codes, in the `columns` that a mask marks."""
        if not self._numbers or not np.any(columns):
            return block
        block = block.astype(np.result_type(block.dtype, np.float32), copy=False)
        return np.where(self._are_in(block) & columns, np.nan, block)

    def _are_in(self, floats: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # the -9.99 of a float32 is not that of a float64
            return np.isin(floats, np.array(self._numbers).astype(floats.dtype))


def naming_columns(names: Iterable[str], options: ReadOptions, row_names: str | None = None) -> set[str]:
    """Find the columns that name cases or patients, in which 99 is no code."""
    if not options["missing"]:
        return set()
    model = options["model_schema"]
    roles = [asked_or_trained(options, role) or role for role in ROLES[1:]]
    features = [
        *options["categorical"],
        *(model.names if model else ()),
        options["label"] or "",
        *target_names(options),
    ]
    naming = set(
        map(folded, [*roles, *ROW_NAMES, *USUAL_KEYS, row_names or "", options["case"] or ""])
    ) - set(map(folded, features))
    return {name for name in names if folded(name) in naming}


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
