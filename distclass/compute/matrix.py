"""Feature matrices as graphs see them: wherever the rows lie, a task can be given any of them."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from distclass.compute.graph import Graph, Node, TaskRef, each, inline

if TYPE_CHECKING:
    from distclass.store.arrays import StoredArray

Rows = range | np.ndarray  # row numbers, ascending


def spans(rows: int, most: int) -> list[range]:
    """Cut rows into the fewest blocks of at most `most` rows, of nearly equal size. No rows give one empty block."""
    count = max(1, -(-rows // max(1, most)))
    edges = [rows * block // count for block in range(count + 1)]
    return list(map(range, edges, edges[1:]))


def spans_at(edges: Iterable[int], most: int, most_joined: int) -> list[range]:
    """Cut rows at these edges. Short pieces are joined up to `most_joined` rows, and long ones cut evenly to `most`."""
    found: list[range] = []
    for start, stop in pairwise(edges):
        if found and stop - found[-1].start <= most_joined:
            found[-1] = range(found[-1].start, stop)
        else:
            found += [range(start + span.start, start + span.stop) for span in spans(stop - start, most)]
    return found


def edges_of(sizes: Any) -> np.ndarray:
    """Give the first row of each of some consecutive pieces, and then the number of all rows."""
    return np.append(0, np.cumsum(sizes, dtype=np.int64))


def overlaps(edges: np.ndarray, rows: range) -> Iterator[tuple[int, range]]:
    """Yield each of the pieces with these edges that holds some of the rows, and which of its own those are."""
    for number in range(int(np.searchsorted(edges, rows.start, "right")) - 1, len(edges) - 1):
        start, stop = int(edges[number]), int(edges[number + 1])
        if start >= rows.stop:
            return
        if own := range(max(rows.start, start) - start, min(rows.stop, stop) - start):
            yield number, own


def as_index(rows: Rows) -> slice | np.ndarray:
    return slice(rows.start, rows.stop) if isinstance(rows, range) else rows


class Matrix(ABC):
    def __init__(self, rows: int, width: int, dtype: np.dtype) -> None:
        self.rows, self.width, self.dtype = rows, width, np.dtype(dtype)

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.rows * self.row_bytes

    def take(self, graph: Graph, rows: Rows) -> Node:
        """Give these rows as one C-ordered array, which tasks must not change. A range is built once a graph."""
        if isinstance(rows, range):
            return graph.once((self, rows), lambda: self._take(graph, rows))
        return self._take(graph, rows)

    def whole(self, graph: Graph) -> Node:
        """Give all rows as one block."""
        return self.take(graph, range(self.rows))

    def select(self, rows: np.ndarray) -> "Matrix":
        return self if len(rows) == self.rows else Selected(self, rows)

    def part(self, columns: slice | np.ndarray) -> "Matrix":
        """Choose some of the columns, such as a view. Only rows from a store can be parted."""
        chosen = np.arange(self.width)[columns]
        return self if len(chosen) == self.width else self._part(chosen)

    def _part(self, columns: np.ndarray) -> "Matrix":
        raise NotImplementedError

    @abstractmethod
    def _take(self, graph: Graph, rows: Rows) -> Node: ...


class Stored(Matrix):
    """Rows that tasks read by path. With `cached`, every task reads for itself through its worker's cache."""

    def __init__(self, array: "StoredArray", cached: bool = False, columns: np.ndarray | None = None) -> None:
        super().__init__(array.shape[0], array.shape[1] if columns is None else len(columns), array.dtype)
        self._array, self._cached, self._columns = array, cached, columns

    def _take(self, graph: Graph, rows: Rows) -> Node:
        if self._cached and isinstance(rows, range):
            return inline(self._array.read_cached, rows)
        return graph.add("read", self._array.read if self._columns is None else self._read_columns, rows)

    def _part(self, columns: np.ndarray) -> Matrix:
        return Stored(self._array, columns=columns if self._columns is None else self._columns[columns])

    def _read_columns(self, rows: Rows) -> np.ndarray:
        """Read a chunk's worth at a time: blocks are sized by the part, and their whole rows may not fit."""
        found, step = np.empty((len(rows), self.width), self.dtype), self._array.chunk_rows
        for start in range(0, len(rows), step):
            found[start : start + step] = self._array.read(rows[start : start + step])[:, self._columns]
        return found


class InMemory(Matrix):
    def __init__(self, values: np.ndarray) -> None:
        super().__init__(values.shape[0], values.shape[1], values.dtype)
        self._values = values

    def _take(self, graph: Graph, rows: Rows) -> Node:
        return graph.constant("rows", np.ascontiguousarray(self._values[as_index(rows)]))


class Lazy(Matrix):
    """A Dask array whose chunk sizes are known."""

    def __init__(self, array: Any) -> None:
        super().__init__(array.shape[0], array.shape[1], array.dtype)
        self._array = array.rechunk({1: -1})
        self._edges = edges_of(self._array.chunks[0])

    def _take(self, graph: Graph, rows: Rows) -> Node:
        graph.once((self, "tasks"), lambda: graph.tasks.update(self._array.__dask_graph__()))
        wanted = np.asarray(rows, dtype=np.int64)
        cuts = np.searchsorted(wanted, self._edges)
        pieces = []
        for chunk in np.flatnonzero(np.diff(cuts)):
            local = wanted[cuts[chunk] : cuts[chunk + 1]] - self._edges[chunk]
            picked = slice(local[0], local[-1] + 1) if isinstance(rows, range) else local
            pieces.append(inline(_pick, TaskRef((self._array.name, int(chunk), 0)), picked))
        return graph.add("gather", _stack, each(pieces), self.width, self.dtype)


class Selected(Matrix):
    def __init__(self, source: Matrix, rows: np.ndarray) -> None:
        super().__init__(len(rows), source.width, source.dtype)
        self._source, self._rows = source, rows

    def _take(self, graph: Graph, rows: Rows) -> Node:
        return self._source.take(graph, self._rows[as_index(rows)])

    def _part(self, columns: np.ndarray) -> Matrix:
        return Selected(self._source.part(columns), self._rows)


class Mapped(Matrix):
    """Another matrix, put through a function that treats each row on its own."""

    def __init__(
        self,
        source: Matrix,
        name: str,
        function: Callable[[np.ndarray], np.ndarray],
        width: int,
        dtype: np.dtype,
    ) -> None:
        super().__init__(source.rows, width, dtype)
        self._source, self._name, self._function = source, name, function

    def _take(self, graph: Graph, rows: Rows) -> Node:
        function = graph.shared("preprocessing", self._function)
        return graph.add(self._name, operator.call, function, self._source.take(graph, rows))


def _pick(chunk: Any, rows: slice | np.ndarray) -> np.ndarray:
    return np.asarray(chunk)[rows]


def _stack(pieces: list[np.ndarray], width: int, dtype: np.dtype) -> np.ndarray:
    return np.ascontiguousarray(np.concatenate([np.empty((0, width), dtype), *pieces]), dtype=dtype)
