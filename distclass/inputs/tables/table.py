"""A table of any format as typed Arrow: its columns, its fragments, and the one scan that reads them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from operator import and_, itemgetter, methodcaller
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.errors import InputError, quoted
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import CellError, Names, block_rows, header_names, one_line
from distclass.inputs.tables.conversion.spelling import Spelling
from distclass.inputs.tables.fragments import Fragment
from distclass.inputs.tables.missing import Codes
from distclass.inputs.tables.where import Condition

# A column that is made of others: the stored ones that it needs, and how it is made
Derived = tuple[Sequence[str], Callable[["Batch"], pa.Array]]


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    format: str  # a name that --format takes, or "memory"
    types: Mapping[str, pa.DataType]  # of the columns of the first part, and of the partition keys
    fragments: Sequence[Fragment]
    spelling: Spelling = field(default_factory=Spelling)
    keys: Collection[str] = ()  # the columns whose values come from partitions
    # The columns that a fragment may lack, each with the type that it is cast to, unless that is null
    declared: Mapping[str, pa.DataType] = field(default_factory=dict)
    categorical: Collection[str] = ()  # those that pandas has marked so
    row_names: str | None = None
    # The rest is what the options make of it.
    names: Sequence[str] = ()  # with a struct's fields and a list's elements in place of their column
    derived: Mapping[str, Derived] = field(default_factory=dict)
    matrices: Mapping[str, Callable[["Batch"], np.ndarray]] = field(default_factory=dict)  # of lists
    where: Sequence[Condition] = ()
    codes: Codes = field(default_factory=Codes)
    spared: Collection[str] = ()  # the columns that name cases, in which 99 is no code for a missing value

    @cached_property
    def columns(self) -> Names:
        return Names(self.name, self.names)

    @cached_property
    def keepable(self) -> Names:
        """The same, and whole lists and structs."""
        return Names(self.name, [*self.names, *self.types])

    def sources(self, columns: Iterable[str]) -> list[str]:
        """Name the stored columns that these are read from."""
        found = (self.derived[name][0] if name in self.derived else [name] for name in columns)
        return list(dict.fromkeys(name for names in found for name in names))

    def scan(self, columns: Sequence[str], optional: Sequence[str] = (), width: int = 0) -> Iterator["Batch"]:
        """Yield the rows that meet --where. A part may lack the `optional` columns, which are then null in it."""
        needed = self.sources([*columns, *(one.column for one in self.where)])
        stored = self.sources([*needed, *optional])
        # A column costs as much as many cells, so a wide table is not cut into very few rows.
        step = max(32, block_rows(width + len(columns) + len(optional)))
        for fragment in self.fragments:
            for batch in self._batches(fragment, stored, set(needed), step):
                for one in self.where:
                    batch = batch[one.holds(batch.get(one.column, one))]
                if len(batch) or not self.where:
                    yield batch

    def head(self, columns: Sequence[str]) -> "Batch | None":
        """Read the first few rows that meet --where, if there are any."""
        return next(filter(None, self.scan((), columns, width=2**10)), None)

    def _batches(
        self, fragment: Fragment, stored: list[str], needed: set[str], step: int
    ) -> Iterator["Batch"]:
        keys = {name: value for name, value in fragment.keys.items() if name in self.keys}
        own: dict[str, str] = {}

        def choose(schema: pa.Schema) -> tuple[list[str], Any]:
            """A part may have the columns in another order, letter case or padding."""
            spelt = dict(zip(header_names(schema.names), schema.names, strict=True))
            found = Names(fragment.origin, spelt).one_each([name for name in self.types if name not in keys])
            own.update({name: spelt[found[name]] for name in stored if name in found})
            if lacking := sorted(needed.difference(own, keys, self.declared)):
                raise InputError(
                    f"{fragment.origin} lacks {quoted(lacking)}, which other parts have. "
                    "Every part needs the columns that are used."
                )
            fields = [(one, schema.field(own[one.column])) for one in self.where if one.column in own]
            tests = [one.expression(own) for one, own in fields if own.type == self.types[one.column]]
            return list(own.values()), reduce(and_, tests) if tests else None

        def column(rows: pa.RecordBatch, name: str) -> pa.Array:
            if name not in own:
                return pa.repeat(pa.scalar(keys.get(name), self.types[name]), len(rows))
            values, kind = cells.plain(rows[own[name]]), self.declared.get(name, pa.null())
            # A Delta table may have widened a type, and Spark stores its times without their zone.
            return (
                values.cast(kind, safe=False) if pa.types.is_primitive(kind) and kind != pa.null() else values
            )

        for first, rows in fragment.read(choose, step):
            yield Batch(self, fragment.origin, np.arange(first, first + len(rows)), partial(column, rows))


@dataclass(frozen=True, eq=False)
class Batch:
    """Some rows of one fragment."""

    table: Table
    origin: str
    numbers: np.ndarray  # of the rows, as their file counts them
    stored: Callable[[str], pa.Array]  # a column is made when it is asked for, since each takes a kilobyte
    _matrices: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.numbers)

    def get(self, name: str, use: str | Condition = "feature") -> pa.Array:
        """Give a column, less the codes of --missing, in its type as a feature, a role, "kept" or a condition's."""
        with self.placing(name):
            return self._typed(self._raw(name), name, use)

    def categories(self, name: str) -> tuple[pa.Array, pa.Array]:
        """Give the distinct values of a feature, and each row's place among them. A dictionary declares its own."""
        with self.placing(name):
            if pa.types.is_dictionary((values := self._raw(name)).type):
                return self._typed(values, name, "feature").dictionary, values.indices
            encoded = (
                values if cells.is_text(values.type) else cells.as_text(self.get(name))
            ).dictionary_encode()
            return self._typed(encoded.dictionary, name, "feature"), encoded.indices

    def _raw(self, name: str) -> pa.Array:
        return self.table.derived[name][1](self) if name in self.table.derived else self.stored(name)

    def _typed(self, values: pa.Array, name: str, use: str | Condition) -> pa.Array:
        if self.table.codes and name not in self.table.spared:
            values = self.table.codes.from_column(values, has_thousands=use != "label")
        return self.table.spelling.typed(values, name, use)

    def matrix(self, name: str) -> np.ndarray:
        """Give a column of lists as rows of floats."""
        if name not in self._matrices:
            with self.placing(name):
                self._matrices[name] = self.table.matrices[name](self)
        return self._matrices[name]

    def __getitem__(self, rows: slice | np.ndarray) -> "Batch":
        """Take a run of rows, or those that a mask marks."""
        if len(numbers := self.numbers[rows]) == len(self):
            return self
        pick = (
            itemgetter(rows)
            if isinstance(rows, slice)
            else methodcaller("take", pa.array(np.flatnonzero(rows)))
        )
        return Batch(self.table, self.origin, numbers, lambda name: pick(self.stored(name)))

    def place(self, row: int) -> str:
        return f"{self.origin}, row {self.numbers[row] + 1}"

    @contextmanager
    def placing(self, name: str) -> Iterator[None]:
        """Say where a fault in this column is."""
        try:
            yield
        except CellError as error:
            raise InputError(f"{self.place(error.row)}, column {name!r}: {error}") from None
        except pa.ArrowException as error:
            raise InputError(
                f"{self.origin}, column {name!r} needs numbers or text ({one_line(error)})."
            ) from error
