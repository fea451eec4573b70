"""Read Parquet and Feather files: only the columns and the sections that are asked for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import pyarrow as pa

from distclass.inputs.tables.cells import is_text, plain, without_views
from distclass.inputs.tables.columns import Batch, Columns, ReadOptions, Request, header_names, rows_after
from distclass.inputs.tables.streams import open_bytes, refusing_damage
from distclass.store.location import Location

COLUMNAR = ("parquet", "feather")
FETCH_BYTES = 32 << 20  # the most of a remote Parquet file that is held at once
_SPARE_SHARE = (
    0.5  # of the wanted bytes of a remote Feather file, which may be fetched on top to save requests
)
_LOCAL_BUFFERS = 8 << 20
_LEAST_BUFFER = 1 << 16  # for each column

Piece = tuple[pa.RecordBatch, Callable[[], int]]  # and a way to count the rows before it, for a message


def open_batches(
    name: str, format: str, schema: pa.Schema, pieces: Callable[[list[str], Request], Iterable[Piece]]
) -> Columns:
    names = header_names(schema.names)
    stored = dict(zip(names, schema.names, strict=True))

    def place(before: Callable[[], int], start: int, row: int) -> str:
        return rows_after(name, before() + start)(row)

    def batches(request: Request) -> Iterator[Batch]:
        wanted, step = [stored[column] for column in request.columns], request.step
        tests = {stored[column]: test for column, test in request.may_lie_in.items()}
        with refusing_damage(name, ValueError):
            for piece, before in pieces(wanted, replace(request, may_lie_in=tests)):
                piece = piece.select(wanted)
                piece.validate(full=True)  # a damaged file can hold offsets and codes that point anywhere
                for start in range(0, max(1, piece.num_rows), step):
                    part = piece.slice(start, step)
                    columns = dict(zip(request.columns, map(plain, part.columns), strict=True))
                    yield Batch(columns, part.num_rows, partial(place, before, start))

    written, types = (
        schema.pandas_metadata or {},
        dict(zip(names, map(without_views, schema.types), strict=True)),
    )
    index = [column for column in written.get("index_columns", []) if column in names]
    # Parquet keeps a pandas categorical of numbers as plain numbers.
    categorical = frozenset(
        [c.get("field_name") for c in written.get("columns", []) if c.get("pandas_type") == "categorical"]
        + [column for column, kind in types.items() if pa.types.is_dictionary(kind)]
    )
    row_names = index[0] if len(index) == 1 else None
    return Columns(name, names, batches, format, categorical=categorical, row_names=row_names, types=types)


def open_parquet(location: Location, _: ReadOptions) -> Columns:
    from pyarrow import parquet

    with open_bytes(location, read_ahead=False) as stream, refusing_damage(location, ValueError):
        file = parquet.ParquetFile(stream)
        source = open_batches(str(location), "parquet", file.schema_arrow, partial(_row_groups, location))
        return replace(source, sections=_group_rows(file.metadata))


def _group_rows(footer: Any) -> tuple[int, ...]:
    return tuple(footer.row_group(number).num_rows for number in range(footer.num_row_groups))


def _row_groups(location: Location, wanted: list[str], request: Request) -> Iterator[Piece]:
    from pyarrow import parquet

    with open_bytes(location, read_ahead=False) as stream:
        file = parquet.ParquetFile(stream)
        footer, names = file.metadata, set(wanted)
        starts = [0, *accumulate(_group_rows(footer))]
        paths = [footer.schema.column(leaf).path for leaf in range(footer.num_columns)]
        leaves = [leaf for leaf, path in enumerate(paths) if path in names or path.partition(".")[0] in names]
        tests = [
            (paths.index(name), file.schema_arrow.field(name).type, test)
            for name, test in request.may_lie_in.items()
            if paths.count(name) == 1
        ]
        numbers = range(footer.num_row_groups) if request.sections is None else request.sections
        kept = [number for number in numbers if _may_match(footer.row_group(number), tests)]
        for run, size, cells in _runs(footer, kept, leaves):
            done, rows = starts[run[0]], starts[run[-1] + 1] - starts[run[0]]
            step = replace(request, width=max(request.width, cells // max(1, rows))).step
            # Arrow joins neighbouring chunks into one request, but then holds them whole, however large.
            at_once = not location.is_local and size <= FETCH_BYTES
            buffers = _LOCAL_BUFFERS if location.is_local else FETCH_BYTES
            buffer = 0 if at_once else max(_LEAST_BUFFER, buffers // max(1, len(leaves)))
            reader = parquet.ParquetFile(stream, metadata=footer, pre_buffer=at_once, buffer_size=buffer)
            for batch in reader.iter_batches(step, row_groups=run, columns=wanted, use_threads=False):
                yield batch, partial(int, done)
                done += batch.num_rows


def _may_match(group: Any, tests: list[tuple[int, pa.DataType, Callable[[pa.Array], bool]]]) -> bool:
    for leaf, kind, test in tests:
        found = group.column(leaf).statistics
        try:
            if found is None or not found.has_min_max:
                continue
            ends = pa.array([found.min, found.max], kind)
        except (pa.ArrowException, ValueError, OverflowError):  # a type whose statistics Python cannot hold
            continue
        if not test(ends):
            return False
    return True


def _runs(footer: Any, numbers: list[int], leaves: list[int]) -> Iterator[tuple[list[int], int, int]]:
    """Join successive row groups that are small. Yield their numbers, and the bytes and cells to be read."""
    run: list[int] = []
    size = cells = 0
    for number in numbers:
        chunks = list(map(footer.row_group(number).column, leaves))
        more = sum(chunk.total_compressed_size for chunk in chunks)
        if run and (number != run[-1] + 1 or size + more > FETCH_BYTES):
            yield run, size, cells
            run, size, cells = [], 0, 0
        run.append(number)
        size, cells = size + more, cells + sum(chunk.num_values for chunk in chunks)
    if run:
        yield run, size, cells


def open_feather(location: Location, _: ReadOptions) -> Columns:
    with open_bytes(location, read_ahead=False) as stream, refusing_damage(location, ValueError):
        file = pa.ipc.open_file(stream)
        batches = _RecordBatches(location, file.schema, file.num_record_batches)
        return replace(open_batches(str(location), "feather", file.schema, batches.pieces), sections=batches)


class _RecordBatches(Sequence[int]):
    """The rows in each batch of a Feather file. Its footer lacks them, so they are counted only if asked for."""

    def __init__(self, location: Location, schema: pa.Schema, count: int) -> None:
        self._location, self._schema, self._count = location, schema, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, at: Any) -> Any:
        return self._rows[at]

    @cached_property
    def _rows(self) -> tuple[int, ...]:
        return tuple(batch.num_rows for batch in self._read([], range(self._count)))

    def pieces(self, wanted: list[str], request: Request) -> Iterator[Piece]:
        numbers = range(self._count) if request.sections is None else request.sections
        for number, batch in zip(numbers, self._read(wanted, numbers), strict=True):
            yield batch, partial(self._rows_before, number)

    def _rows_before(self, number: int) -> int:
        return sum(self._rows[:number]) if number else 0

    def _read(self, wanted: list[str], numbers: range) -> Iterator[pa.RecordBatch]:
        options = pa.ipc.IpcReadOptions(included_fields=self._fields(wanted), use_threads=False)
        with (
            open_bytes(self._location, read_ahead=False) as stream,
            refusing_damage(self._location, ValueError),
        ):
            yield from map(pa.ipc.open_file(stream, options=options).get_batch, numbers)

    def _fields(self, wanted: list[str]) -> list[int] | None:
        """Choose the fields to read. Each takes a request of its own, unless all are read."""
        bits = list(map(_presumed_bits, self._schema.types))
        if not wanted:  # to name no field would read them all
            return [bits.index(min(bits))] if bits else None
        fields = sorted(map(self._schema.get_field_index, wanted))
        spare = 0 if self._location.is_local else _SPARE_SHARE
        return None if sum(bits) <= (1 + spare) * sum(bits[at] for at in fields) else fields


def _presumed_bits(kind: pa.DataType) -> int:
    if pa.types.is_primitive(kind) and kind != pa.null():
        return int(kind.bit_width)
    return 256 if is_text(kind) or pa.types.is_dictionary(kind) or pa.types.is_decimal(kind) else 1 << 14
