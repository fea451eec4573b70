"""The hashes by which a model knows its training rows and groups again. They are outside its id."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from distclass.members.protocol import Arrays
from distclass.model.cases import Cases
from distclass.store.columns import to_numpy
from distclass.store.hashes import group_hashes, row_hashes
from distclass.store.schema import Schema

_PAIRS = 2000
_UNLIKELY = 1e-3  # equal rows that a row would find, if its columns were independent
_MOST_BY_ACCIDENT = 0.02  # beyond this share, such unlikely rows were copied on purpose


class Marks(NamedTuple):
    """What training's first pass notes of a view's rows."""

    hashes: np.ndarray
    alike: float  # how often two rows would be equal, if their columns were independent

    @classmethod
    def of(cls, table: np.ndarray, schema: Schema) -> "Marks":
        rows = table[np.random.default_rng(0).permutation(len(table))[:_PAIRS]]
        is_equal = (rows[1:] == rows[:-1]) | (np.isnan(rows[1:]) & np.isnan(rows[:-1]))
        return cls(_hashes(table, schema), float(np.prod(is_equal.sum(axis=0) / max(1, len(rows) - 1))))

    @classmethod
    def of_blocks(cls, blocks: Sequence["Marks"]) -> "Marks":
        return cls(np.concatenate([each.hashes for each in blocks]), max(each.alike for each in blocks))


@dataclass(frozen=True, eq=False)
class Seen:
    schema: Schema
    arrays: Callable[
        [], Arrays
    ]  # the hashes of "rows", "groups" and image "files". A stored model's are read by path
    by_chance: float  # how often a new row equals a training row, as is common with a few categorical columns
    images: str | None  # as in `Dataset`

    @classmethod
    def of(cls, cases: Cases, views: Sequence[Marks]) -> "Seen":
        rows, place = np.unique_inverse(reduce(np.add, (view.hashes for view in views)))
        units = np.arange(len(place)) if cases.groups is None else cases.groups
        some_unit = np.empty(len(rows), units.dtype)
        some_unit[place] = units
        repeated = float(
            (np.bincount(place, units != some_unit[place]) > 0)[place].mean()
        )  # in another group
        if len(place) * math.prod(view.alike for view in views) < _UNLIKELY:
            repeated = min(repeated, _MOST_BY_ACCIDENT)
        named = pa.array([], pa.string()) if cases.group_names is None else cases.group_names.drop_null()
        arrays = {"rows": rows, "groups": np.unique(group_hashes(named))}
        arrays |= {} if cases.files is None else {"files": cases.files}
        return cls(cases.schema, arrays.copy, repeated, cases.images)

    def has_rows(self, table: np.ndarray) -> np.ndarray:
        return _among(self.arrays()["rows"], _hashes(table, self.schema))

    def count(self, predictions: pa.Table, has_rows: Callable[[], np.ndarray]) -> Counter[str]:
        """Count the rows that an accuracy would rest on and that the model knows: as `rows`, and by their `groups`."""
        if predictions["truth"].null_count == len(predictions):
            return Counter()
        counted = to_numpy(predictions["truth"].is_valid()) & to_numpy(predictions["error"].is_null())
        groups = predictions["group"].combine_chunks().filter(counted).drop_null()
        return Counter(
            rows=int(has_rows()[counted].sum()),
            groups=int(_among(self.arrays()["groups"], group_hashes(groups)).sum()),
            by_chance=round(self.by_chance * counted.sum() * 1000),  # in thousandths of a row
        )


def _hashes(table: np.ndarray, schema: Schema) -> np.ndarray:
    """Hash rows in a model's form, at the precision of float32, so that a narrowed copy is known too."""
    with np.errstate(over="ignore"):
        return row_hashes(table.astype(np.float32, copy=False), schema)


def _among(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    if not len(ascending):
        return np.zeros(len(values), bool)
    return np.asarray(ascending.take(np.searchsorted(ascending, values), mode="clip") == values)
