"""The first rows of a source, from which the kind of each column is judged."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from distclass.inputs.tables import cells
from distclass.inputs.tables.limits import block_rows
from distclass.inputs.tables.source import Batch, Columns, Request

MOST_ROWS = 10_000
FEWEST_ROWS = 200


class Sample:
    """A fixed number of rows, so that no judgement depends on how the source is cut into batches."""

    def __init__(self, source: Columns, columns: Sequence[str]) -> None:
        self._source = source
        self._size = min(MOST_ROWS, max(FEWEST_ROWS, block_rows(len(columns))))
        self._batches: list[Batch] = []
        self._late: dict[str, list[pa.Array]] = {}
        self.rows = 0
        for batch in source.batches(Request(columns)):
            self._batches.append(batch)
            self.rows += batch.rows
            if self.rows > self._size:
                break
        self.is_whole = self.rows <= self._size

    def batches(self, request: Request) -> Iterator[Batch]:
        """All of the source, which is not read again if the sample holds it."""
        return iter(self._batches) if self.is_whole else self._source.batches(request)

    def declares_categories(self, name: str) -> bool:
        return name in self._source.categorical or any(
            pa.types.is_dictionary(batch.columns[name].type) for batch in self._batches
        )

    def values(self, name: str) -> pa.Array:
        """The values that are not missing; text is without padding."""
        pieces = self._late.get(name) or [batch.columns[name] for batch in self._batches]
        return _present(cells.joined(pieces)[: self._size])

    def look_further(self, empty: Sequence[str]) -> None:
        """Find the first values of columns that start with a long gap."""
        if self.is_whole or not empty:
            return
        found = dict.fromkeys(empty, 0)
        for batch in self._source.batches(Request(empty)):
            for name in list(found):
                values = _present(cells.decoded(batch.columns[name]))
                self._late.setdefault(name, []).append(values)
                found[name] += len(values)
                if found[name] >= self._size:
                    del found[name]
            if not found:
                break

    def counts_to_the_end(self, name: str) -> bool:
        """Whether a column goes up by one in every row, also after the sample."""
        last = np.empty(0)
        for batch in self.batches(Request([name], frozenset([name]))):
            values = cells.decoded(batch.columns[name])
            numbers = values if cells.is_number(values.type) else cells.plain_numbers(cells.tidy(values))
            if numbers is None:
                return False
            run = np.concatenate([last, cells.as_floats(numbers)])
            if not np.array_equal(run[1:], run[:-1] + 1):
                return False
            last = run[-1:]
        return True


def _present(values: pa.Array) -> pa.Array:
    if cells.is_text(values.type):
        return cells.tidy(values).drop_null()
    if pa.types.is_floating(values.type):
        return values.filter(pa.array(~np.isnan(cells.as_floats(values))))
    return values.drop_null()
