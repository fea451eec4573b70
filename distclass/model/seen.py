"""The hashes by which a model knows its training rows and groups again. They are outside its id."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from distclass.members.protocol import Arrays
from distclass.model.cases import Cases
from distclass.store.columns import to_numpy
from distclass.store.hashes import group_hashes, row_hashes
from distclass.store.schema import Schema


def hashes_of(table: np.ndarray, schema: Schema) -> np.ndarray:
    """Hash rows in a model's form, at the precision of float32, so that a narrowed copy is known too."""
    with np.errstate(over="ignore"):
        return row_hashes(table.astype(np.float32, copy=False), schema)


@dataclass(frozen=True, eq=False)
class Seen:
    schema: Schema
    arrays: Callable[[], Arrays]  # "rows" and "groups", each ascending. A stored model's are read by path
    by_chance: float  # how often a row equals one of another group, as is common with few categorical columns

    @classmethod
    def of(cls, cases: Cases, hashes: np.ndarray) -> "Seen":
        units = np.arange(len(hashes)) if cases.groups is None else cases.groups
        rows, place = np.unique_inverse(hashes)
        some_unit = np.empty(len(rows), units.dtype)
        some_unit[place] = units
        is_shared = np.bincount(place, units != some_unit[place]) > 0
        named = pa.array([], pa.string()) if cases.group_names is None else cases.group_names.drop_null()
        arrays = {"rows": rows, "groups": np.unique(group_hashes(named))}
        return cls(cases.schema, arrays.copy, float(is_shared[place].mean()))

    def has_rows(self, table: np.ndarray) -> np.ndarray:
        return _among(self.arrays()["rows"], hashes_of(table, self.schema))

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


def _among(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    if not len(ascending):
        return np.zeros(len(values), bool)
    return np.asarray(ascending.take(np.searchsorted(ascending, values), mode="clip") == values)
