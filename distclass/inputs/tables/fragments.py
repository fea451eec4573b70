"""Fragments: the pieces of a table that a task can read alone. They are Parquet or Feather files, or Arrow in memory.

pyarrow.dataset says which row groups can meet --where, and `ParquetFile` reads them. The dataset's scanner is no
faster, and reads ahead on threads of its own, outside the memory that a task is planned to take.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby
from typing import Any

import pyarrow as pa

from distclass.compute.matrix import spans
from distclass.inputs.tables.conversion.streams import open_bytes, refusing_damage

FETCH_BYTES = 32 << 20  # the most of a remote Parquet file that is held at once
_TASK_BYTES, _TASK_FILES = 128 << 20, 64
_LOCAL_BUFFERS, _LEAST_BUFFER = 8 << 20, 1 << 16  # for all columns, and for each

# Given a file's schema: the columns to read, and what a row group must be able to meet
Choose = Callable[[pa.Schema], tuple[list[str], Any]]


@dataclass(frozen=True, eq=False)
class Fragment:
    """A file of a table, or some of its row groups."""

    origin: str  # for messages: the file that the user gave
    data: Any  # a Location, or a record batch
    format: str = "feather"
    size: int = 0  # in bytes
    keys: Mapping[str, Any] = field(default_factory=dict)  # its partition; None is missing
    groups: range | None = None  # its row groups or record batches; None for all
    first: int = 0  # the number of its first row in the origin

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with open_bytes(self.data, read_ahead=False) as stream, refusing_damage(self.origin, ValueError):
            yield stream

    def schema(self) -> pa.Schema:
        if isinstance(self.data, pa.RecordBatch):
            return self.data.schema
        with self._opened() as stream:
            return (
                _parquet(stream).schema_arrow if self.format == "parquet" else pa.ipc.open_file(stream).schema
            )

    def _counts(self) -> list[int]:
        """Count the rows of each of its row groups."""
        if isinstance(self.data, pa.RecordBatch):
            return [len(self.data)]
        with self._opened() as stream:
            if self.format != "parquet":
                return list(map(len, self._record_batches(stream, lambda _: ([], None))))
            footer = _parquet(stream).metadata
            return [footer.row_group(at).num_rows for at in self.groups or range(footer.num_row_groups)]

    def split(self, least: float, of_whole: bool = False) -> list[tuple["Fragment", int]]:
        """Cut it between row groups into fragments of at least so many rows, or a share `of_whole`. Count them."""
        counts, start, first = self._counts(), self.groups.start if self.groups else 0, self.first
        least, found, rows = least * sum(counts) if of_whole else least, [], 0
        for stop, count in enumerate(counts, offset := start + 1):
            if (rows := rows + count) >= least or stop - offset == len(counts) - 1:
                found.append((replace(self, groups=range(start, stop), first=first), rows))
                start, first, rows = stop, first + rows, 0
        return found

    def read(self, choose: Choose, step: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Yield batches of at most `step` rows, each after the number of its first row."""
        if isinstance(self.data, pa.RecordBatch):
            yield from _cut(self.first, [self.data.select(choose(self.data.schema)[0])], step)
            return
        with self._opened() as stream:
            if self.format == "parquet":
                yield from self._row_groups(stream, choose, step)
            else:
                yield from _cut(self.first, self._record_batches(stream, choose), step)

    def _record_batches(self, stream: Any, choose: Choose) -> Iterator[pa.RecordBatch]:
        file = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
        wanted, _ = choose(schema := file.schema)
        # Each field takes a request of its own, unless all are read.
        if 2 * len(wanted) <= len(schema):
            plain = [at for at, kind in enumerate(schema.types) if pa.types.is_primitive(kind)]
            fields = sorted(map(schema.get_field_index, wanted)) or plain[:1]
            file = pa.ipc.open_file(
                stream, options=pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
            )
        return map(file.get_batch, self.groups or range(file.num_record_batches))

    def _row_groups(self, stream: Any, choose: Choose, step: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        file = _parquet(stream)
        footer, schema = file.metadata, file.schema_arrow
        (wanted, condition), numbers = choose(schema), self.groups or range(footer.num_row_groups)
        groups = {number: footer.row_group(number) for number in numbers}
        firsts = dict(
            zip(numbers, accumulate((g.num_rows for g in groups.values()), initial=self.first), strict=False)
        )
        if condition is not None:
            from pyarrow.dataset import ParquetFileFormat

            possible = ParquetFileFormat().make_fragment(stream).subset(condition, schema).row_groups
            groups = {group.id: groups[group.id] for group in possible if group.id in groups}
        sizes = {
            number: group.total_byte_size * len(wanted) / max(1, len(schema))
            for number, group in groups.items()
        }
        # A run is of successive groups, and is fetched at once unless one of them is too large.
        ends = zip(sizes, range(len(sizes)), accumulate(sizes.values()), strict=True)
        for _, found in groupby(ends, lambda each: (each[0] - each[1], each[2] // FETCH_BYTES)):
            run = [number for number, _, _ in found]
            at_once = not self.data.is_local and sizes[run[0]] <= FETCH_BYTES
            buffers = _LOCAL_BUFFERS if self.data.is_local else FETCH_BYTES
            buffer = 0 if at_once else max(_LEAST_BUFFER, buffers // max(1, len(wanted)))
            file = _parquet(stream, metadata=footer, pre_buffer=at_once, buffer_size=buffer)
            # Batches of equal size often are a task's blocks as they come, which spares a copy.
            even = len(spans(sum(groups[number].num_rows for number in run), step)[-1]) or 1
            yield from _cut(firsts[run[0]], file.iter_batches(even, run, wanted, use_threads=False), step)


def shared_out(fragments: Sequence[Fragment]) -> list[list[Fragment]]:
    """Share files among tasks: small ones together, and a large Parquet file in parts, by its footer."""
    tasks: list[list[Fragment]] = []
    size = math.inf
    for each in fragments:
        if each.size > _TASK_BYTES and each.format == "parquet":
            tasks += [[part] for part, _ in each.split(_TASK_BYTES / each.size, of_whole=True)]
            size = math.inf
        elif (size := size + max(each.size, _TASK_BYTES / _TASK_FILES)) > _TASK_BYTES:
            tasks.append([each])
            size = each.size
        else:
            tasks[-1].append(each)
    return tasks


def rejoined(fragments: Sequence[Fragment]) -> list[Fragment]:
    """Join the successive row groups of a file, so that it is opened once."""
    found = list(fragments[:1])
    for each in fragments[1:]:
        before = found[-1]
        if (
            each.groups
            and before.groups
            and before.groups.stop == each.groups.start
            and before.data == each.data
        ):
            found[-1] = replace(before, groups=range(before.groups.start, each.groups.stop))
        else:
            found.append(each)
    return found


def _cut(first: int, batches: Iterable[pa.RecordBatch], step: int) -> Iterator[tuple[int, pa.RecordBatch]]:
    for batch in batches:
        batch.validate(full=True)  # a damaged file can hold offsets and codes that point anywhere
        for start in range(0, max(1, len(batch)), step):
            yield first + start, batch.slice(start, step) if len(batch) > step else batch
        first += len(batch)


def _parquet(stream: Any, **options: Any) -> Any:
    from pyarrow.parquet import ParquetFile

    # In nanoseconds, Spark's and Hive's 9999-12-31 would wrap round to 1816.
    return ParquetFile(stream, coerce_int96_timestamp_unit="us", **options)
