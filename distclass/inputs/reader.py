"""The rows of DATA as tasks read them: any range, where it lies. The client knows only how many there are."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from distclass.compute.graph import Graph, Node, inline
from distclass.compute.matrix import Matrix, Rows, edges_of, overlaps, spans_at
from distclass.compute.plan import SECONDS_A_ROW, Step
from distclass.compute.runner import Runner
from distclass.compute.workspace import Workspace
from distclass.inputs.tables.role_types import unsigned_ids
from distclass.messages import progress, unheard
from distclass.store.arrays import in_chunks
from distclass.store.columns import distinct_values
from distclass.store.feature_store import Dataset
from distclass.store.location import Location
from distclass.store.schema import Schema

T = TypeVar("T")
_CHUNKS_A_BLOCK = 4
_SECONDS_A_CELL = 2e-8  # to read it, and do something light with it
_FEWEST_ROWS = (
    64  # that a task reads on through. In a very wide table, opening the columns costs more than the rows
)
_MOST_WASTE = 1 / 8  # of a task's work: what the next may spend on reading its way to its first row


@dataclass(frozen=True)
class Block:
    """Some successive rows."""

    X: np.ndarray
    columns: dict[str, pa.Array]  # by their names in a store: id, label, group, error, source_version
    kept: dict[str, pa.Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, rows: slice | np.ndarray) -> "Block":
        def picked(columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
            return {name: c[rows] if isinstance(rows, slice) else c.take(rows) for name, c in columns.items()}

        return Block(self.X[rows], picked(self.columns), picked(self.kept))

    def with_features(self, X: np.ndarray) -> "Block":
        return Block(X, self.columns, self.kept)

    def beside(self, other: "Block") -> "Block":
        """Add the features and columns of the same rows. Its columns replace those of the same names."""
        X = self.X if not other.X.shape[1] else np.hstack([self.X, other.X]) if self.X.shape[1] else other.X
        return Block(X, self.columns | other.columns, self.kept | other.kept)

    @staticmethod
    def joined(blocks: Sequence["Block"]) -> "Block":
        def together(columns: list[dict[str, pa.Array]]) -> dict[str, pa.Array]:
            return {name: pa.concat_arrays([each[name] for each in columns]) for name in columns[0]}

        if len(blocks) == 1:
            return blocks[0]
        X = np.concatenate([block.X for block in blocks])
        return Block(X, together([b.columns for b in blocks]), together([b.kept for b in blocks]))


Read = Callable[[Any], Iterator[Block]]


def recut(blocks: Iterable[Block], sizes: Iterable[int]) -> Iterator[Block]:
    """Yield the same rows in blocks of these sizes."""
    remaining, rest = iter(blocks), None
    for size in sizes:
        pieces: list[Block] = []
        while size:
            block = rest if rest else next(remaining)
            pieces.append(block[:size])
            rest, size = block[size:], max(0, size - len(block))
        yield Block.joined(pieces)


def cropped(blocks: Iterable[Block], rows: range) -> Iterator[Block]:
    """Yield these rows of the blocks, and read no further."""
    done = 0
    for block in blocks:
        if done + len(block) > rows.start:
            yield block[max(0, rows.start - done) : rows.stop - done]
        if (done := done + len(block)) >= rows.stop:
            return


def _itself(rows: Rows) -> Rows:
    return rows


@dataclass(frozen=True, eq=False, kw_only=True)
class Reader:
    name: str  # for messages: what the user gave
    schema: Schema
    empty: Block  # no rows, in the types that all have
    labels: list[Any]  # the distinct ones
    edges: np.ndarray  # of the sections, from 0 to the number of rows. Each is decoded from its start
    places: Sequence[Location] | None  # what workers must see; None if only this process can read the rows
    read: Read  # runs on a worker, and yields the rows at an address. It is sent once
    address: Callable[[Any], Any] = _itself  # runs on the client: says in a few bytes where some rows are
    seconds_per_row: float = 0.0  # to decode a row of a section; 0 if reading can start anywhere
    most_rows: int = 2**62  # in a block, where reading takes long
    doing: str | None = None  # what progress shows then
    images: str | None = None  # as in `Dataset`
    origins: Sequence[str] = ()  # of a table: the file of each section
    matrix: Matrix | None = None  # the features, where tasks of a Dask array make them and `read` does not
    bare: "Reader | None" = None  # reads the same rows without their features, where that costs less

    @property
    def rows(self) -> int:
        return int(self.edges[-1])

    @property
    def row_bytes(self) -> int:
        """The size of one row's features."""
        return int(self.empty.X.shape[1] * self.empty.X.itemsize)

    @property
    def grouped_by(self) -> str | None:
        return (self.schema.group or "groups") if "group" in self.empty.columns else None

    def every(self, rows: int) -> list[range]:
        """Cut the rows into blocks of exactly this size, but for the last. No rows give one empty block."""
        return in_chunks(range(self.rows), rows) or [range(0)]

    def blocks(self, most: int) -> list[range]:
        """Cut the rows into blocks of at most this size: short sections together, and a long one evenly."""
        most = min(most, self.most_rows)
        return list(filter(None, spans_at(self.edges.tolist(), most, most))) or [range(0)]

    def runs(self, blocks: Sequence[Any], seconds_per_row: float, threads: int) -> Iterator[list[Any]]:
        """Group the blocks that one task should read in turn, given what a row costs once it is read."""
        run: list[Any] = []
        for rows in blocks:
            if run and not self._goes_on(run, rows, seconds_per_row, threads):
                yield run
                run = []
            run.append(rows)
        if run:
            yield run

    def _goes_on(self, run: list[range], rows: range, seconds_per_row: float, threads: int) -> bool:
        """Tell whether the task that reads a run of blocks should read these rows too."""
        if not self.seconds_per_row:
            return False
        done = run[-1].stop - run[0].start
        skipped = rows.start - self.edges[np.searchsorted(self.edges, rows.start, "right") - 1]
        is_wasteful = skipped * self.seconds_per_row > _MOST_WASTE * done * (
            self.seconds_per_row + seconds_per_row
        )
        return bool(
            rows.start == run[-1].stop and is_wasteful and done < max(_FEWEST_ROWS, self.rows / threads)
        )

    def fetch(self, graph: Graph, rows: Rows, is_few: bool = False) -> Node:
        """The node whose result is the `Block` of these rows."""
        if not len(rows):
            return graph.constant("rows", self.empty)
        block = inline(_whole, graph.shared("reader", self.read, is_few), self.address(rows))
        return inline(Block.with_features, block, self.matrix.take(graph, rows)) if self.matrix else block

    def whole(self) -> Block:
        """Read all rows, in this thread."""
        return _whole(self.read, self.address(range(self.rows))) if self.rows else self.empty

    def without_features(self) -> "Reader":
        return self.bare or self.mapped(lambda block: block.with_features(block.X[:, :0].copy()))

    def beside(self, added: Block, schema: Schema) -> "Reader":
        """Add columns and features that the client holds for all rows. Each task is sent those of its own."""
        if not (added.columns or added.kept or added.X.shape[1]):
            return replace(self, schema=schema)
        labels = distinct_values(added.columns["label"]) if "label" in added.columns else self.labels
        return replace(
            self,
            schema=schema,
            empty=self.empty.beside(added[np.arange(0)]),
            labels=labels,
            read=partial(_read_beside, self.read),
            # A slice of an Arrow array would be sent with all that it is a slice of.
            address=lambda rows: (self.address(rows), added[np.arange(rows.start, rows.stop)]),
            bare=self.bare and self.bare.beside(added.with_features(added.X[:, :0]), schema),
        )

    def seconds(self, seconds_per_row: float = 0.0) -> float:
        """Project the CPU time of a pass over all rows, given what a row costs once it is read."""
        reading = self.seconds_per_row + SECONDS_A_ROW + _SECONDS_A_CELL * self.empty.X.shape[1]
        return self.rows * (reading + seconds_per_row)

    def each(
        self,
        workspace: Workspace,
        name: str,
        sink: Callable[[Any, Block], T],
        blocks: Sequence[Any],
        description: str | None = None,
        writes: Iterable[Location] = (),
    ) -> Iterator[T]:
        """Yield what a light `sink` makes of each block's rows and content, wherever the workspace runs it."""
        runner = workspace.runner_for(self.seconds(), self.places, writes)
        return self.stream(runner, name, sink, blocks, description)

    def stream(
        self,
        runner: Runner,
        name: str,
        sink: Callable[[Any, Block], T],
        blocks: Sequence[Any],
        description: str | None = None,
        seconds_per_row: float = 0.0,
        alone: Callable[[Graph, Any], Node] | None = None,
    ) -> Iterator[T]:
        """Yield what `sink` makes of each block's rows and content, on a runner that was chosen already.

        `seconds_per_row` is the sink's. A block that shares its read with no other can have tasks of its own,
        which `alone` builds.
        """

        def task(graph: Graph, run: list[Any]) -> Node:
            if alone and len(run) == 1:
                return graph.add(name, _listed, alone(graph, run[0]))
            shared = graph.shared("sink", sink, is_few)
            if len(run) == 1:
                return graph.add(name, _one, shared, run[0], self.fetch(graph, run[0], is_few))
            address = self.address(range(run[0].start, run[-1].stop))
            return graph.add(name, _in_turn, shared, graph.shared("reader", self.read, is_few), address, run)

        runs = list(self.runs(blocks, seconds_per_row, runner.budget.threads))
        is_few = runner.budget.is_few(len(runs))
        with progress(description, sum(map(len, blocks))) as advance:
            for results in runner.stream(task, runs, lambda number: advance(sum(map(len, runs[number])))):
                yield from results

    def planned(self, blocks: Sequence[range]) -> list[Step]:
        """For a dry run: what reading these blocks costs, where that is a step of its own."""
        return []

    def mapped(self, function: Callable[[Block], Block], **changes: Any) -> "Reader":
        """Put each block through a function, which keeps its rows."""
        return replace(
            self,
            read=partial(_read_mapped, self.read, function),
            empty=function(self.empty),
            bare=None,
            **changes,
        )

    def chosen(
        self, sections: Sequence[range], counts: Sequence[int], choose: Callable[[int, Block], np.ndarray]
    ) -> "Reader":
        """Read only the rows that `choose` finds in each block, given its first row; so many in each section."""
        edges = edges_of(counts)

        def address(rows: range) -> list[tuple[int, Any, range]]:
            found = [(sections[number], own) for number, own in overlaps(edges, rows)]
            return [(section.start, self.address(section), own) for section, own in found]

        read_rows = sum(len(section) for section, count in zip(sections, counts, strict=True) if count)
        seconds = (self.seconds_per_row or 1e-9 * self.empty.X.shape[1]) * read_rows / max(1, edges[-1])
        read = partial(_read_chosen, self.read, choose)
        return replace(self, edges=edges, read=read, address=address, seconds_per_row=seconds, bare=None)


def _whole(read: Read, address: Any) -> Block:
    with unheard():
        return Block.joined(list(read(address)))


def _listed(result: T) -> list[T]:
    return [result]


def _one(sink: Callable[[Any, Block], T], rows: Any, block: Block) -> list[T]:
    return [sink(rows, block)]


def _in_turn(sink: Callable[[Any, Block], T], read: Read, address: Any, run: list[range]) -> list[T]:
    with unheard():
        return list(map(sink, run, recut(read(address), map(len, run))))


def _read_beside(read: Read, address: tuple[Any, Block]) -> Iterator[Block]:
    done = 0
    for block in read(address[0]):
        yield block.beside(address[1][done : (done := done + len(block))])


def _read_mapped(read: Read, function: Callable[[Block], Block], address: Any) -> Iterator[Block]:
    return map(function, read(address))


def _read_chosen(
    read: Read, choose: Callable[[int, Block], np.ndarray], address: list[tuple[int, Any, range]]
) -> Iterator[Block]:
    def chosen(start: int, section: Any) -> Iterator[Block]:
        for block in read(section):
            found = choose(start, block)
            yield block if len(found) == len(block) else block[found]
            start += len(block)

    for start, section, own in address:
        yield from cropped(chosen(start, section), own)


def blank_reader(name: str, rows: int, schema: Schema) -> Reader:
    """Read rows that have nothing but their numbers."""
    return Reader(
        name=name,
        schema=schema,
        empty=next(_read_numbers(range(0))),
        labels=[],
        edges=np.array([0, rows]),
        places=[],
        read=_read_numbers,
    )


def _read_numbers(rows: range) -> Iterator[Block]:
    yield Block(np.empty((len(rows), 0)), {"id": pa.array(np.arange(rows.start, rows.stop))})


def stored_reader(dataset: Dataset, labels: Iterable[Any] | None = None) -> Reader:
    """Read a store. It also takes ascending row numbers for a range. Without `labels`, this process finds them."""
    reader = Reader(
        name=dataset.name,
        schema=dataset.schema,
        empty=stored_block(dataset, range(0)),
        labels=list(dataset.census().labels if labels is None else labels),
        edges=np.array([0, dataset.rows]),
        places=[dataset.X.location],
        read=partial(_read_stored, dataset, True),
        images=dataset.images,
    )
    empty = reader.empty.with_features(np.empty((0, 0)))
    return replace(reader, bare=replace(reader, empty=empty, read=partial(_read_stored, dataset, False)))


def _read_stored(dataset: Dataset, with_features: bool, rows: Rows) -> Iterator[Block]:
    blocks = in_chunks(rows, _CHUNKS_A_BLOCK * dataset.X.chunk_rows)
    return (stored_block(dataset, some, with_features) for some in blocks)


def stored_block(dataset: Dataset, rows: Rows, with_features: bool = True) -> Block:
    columns = {name: column.read(rows) for name, column in dataset.columns.items()}
    columns["id"] = unsigned_ids(columns["id"])  # a store of an earlier release may hold signed URLs
    X = dataset.X.read(rows) if with_features else np.empty((len(rows), 0))
    return Block(X, columns, dataset.kept.read(rows) if dataset.kept else {})
