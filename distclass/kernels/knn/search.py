"""The k nearest rows of one reference block, and the merge of several blocks' answers."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from distclass.kernels.jit import read_only, strips
from distclass.kernels.knn.bounds import ProductBounds, row_scales
from distclass.kernels.knn.manhattan import ByteBounds, FloatBounds
from distclass.kernels.knn.rank import COSINE, EUCLIDEAN, MANHATTAN, STRIDE, rank_candidates

_METRICS = {"euclidean": EUCLIDEAN, "manhattan": MANHATTAN, "cosine": COSINE}
_TILE_QUERIES, _TILE_CELLS, _MOST_STRIDES = 1000, 2**18, 15  # bounds are used while they are in the cache
_COARSE_FROM_WIDTH, _COARSE_FROM_ROWS = 128, 4000
_BREAK_EVEN_SHARE = 0.1  # measuring this share of the rows one by one costs as much as the full product
_PROBES = 32


@dataclass(frozen=True)
class Neighbours:
    """Nearest first, ties by row. Where there are fewer than k, the gap is inf and the row is -1."""

    gaps: np.ndarray
    rows: np.ndarray

    @classmethod
    def none(cls, queries: int, k: int) -> "Neighbours":
        return cls(np.full((queries, k), np.inf), np.full((queries, k), -1))

    def distances(self, metric: str) -> np.ndarray:
        if metric == "euclidean":
            return np.sqrt(self.gaps)
        return self.gaps / 2 if metric == "cosine" else self.gaps


@dataclass(frozen=True)
class ReferenceIndex:
    """What bounding needs to know of a reference block. It changes the speed of a search, never its result."""

    metric: str
    row_scales: np.ndarray
    # `to` prepares them for some queries, and also gives the factor from gaps to their units.
    bounds: ProductBounds | ByteBounds | FloatBounds
    coarse: bool  # the bounds are cheaper than the distances, and looser

    @classmethod
    def build(cls, reference: np.ndarray, metric: str, k: int) -> "ReferenceIndex":
        """With coarse bounds if a trial shows that they leave little to measure."""
        reference, cosine, manhattan = read_only(reference), metric == "cosine", metric == "manhattan"
        (rows, width), scales = reference.shape, row_scales(reference, cosine)
        if width >= _COARSE_FROM_WIDTH and rows >= _COARSE_FROM_ROWS:
            axes = int(np.clip(width // 6, 32, 128)) - 3
            index = cls(
                metric,
                scales,
                ByteBounds.of(reference) if manhattan else ProductBounds.of(reference, cosine, axes),
                True,
            )
            if index._prunes_enough(reference, k):
                return index
        return cls(
            metric,
            scales,
            FloatBounds.of(reference) if manhattan else ProductBounds.of(reference, cosine),
            False,
        )

    def _prunes_enough(self, reference: np.ndarray, k: int) -> bool:
        probes = reference[:: len(reference) // _PROBES]
        measured = accumulate(_search(probes, reference, self, Neighbours.none(len(probes), k + 1)))
        return all(count < _BREAK_EVEN_SHARE * len(probes) * len(reference) for count in measured)

    def __sizeof__(self) -> int:
        return sum(getattr(each, "nbytes", 0) for each in (self.row_scales, *vars(self.bounds).values()))


def search(
    queries: np.ndarray,
    reference: np.ndarray,
    index: ReferenceIndex,
    k: int,
    first_row: int = 0,
    query_masks: np.ndarray | None = None,
    reference_masks: np.ndarray | None = None,
) -> Neighbours:
    """Each query's nearest rows, numbered from `first_row`, among those whose mask differs from its own."""
    found = Neighbours.none(len(queries), k)
    sum(_search(queries, reference, index, found, query_masks, reference_masks))
    return Neighbours(found.gaps, np.where(found.rows < 0, -1, found.rows + first_row))


def working_bytes(rows: int, width: int) -> int:
    """What building an index of a block, or searching it, holds besides the block and the index."""
    return 4 * _TILE_CELLS + 16 * width * min(rows, 4096)


def merge_neighbours(parts: list[Neighbours]) -> Neighbours:
    gaps, rows = np.hstack([part.gaps for part in parts]), np.hstack([part.rows for part in parts])
    order = np.lexsort((rows, gaps), axis=1)[:, : parts[0].gaps.shape[1]]
    return Neighbours(np.take_along_axis(gaps, order, 1), np.take_along_axis(rows, order, 1))


def _search(
    queries: np.ndarray,
    reference: np.ndarray,
    index: ReferenceIndex,
    found: Neighbours,
    query_masks: np.ndarray | None = None,
    masks: np.ndarray | None = None,
) -> Iterator[int]:
    """Fill `found`, a tile of queries × rows at a time. Yield how many pairs each had to measure."""
    if queries.dtype != reference.dtype:
        queries, reference = np.asarray(queries, np.float64), np.asarray(reference, np.float64)
    if query_masks is None or masks is None:
        query_masks, masks = np.ones(len(queries), np.int32), np.zeros(len(reference), np.int32)
    queries, query_masks = read_only(queries), read_only(query_masks, np.int32)
    scales = row_scales(queries, index.metric == "cosine")
    known = read_only(reference), read_only(index.row_scales), read_only(masks, np.int32)
    for tile in _even_tiles(len(queries)):
        own, best = (queries[tile], scales[tile], query_masks[tile]), (found.gaps[tile], found.rows[tile])
        fill, unit = index.bounds.to(queries[tile])
        step = STRIDE * min(
            _TILE_CELLS // len(own[0]) // STRIDE, max(_MOST_STRIDES, STRIDE * 2 // len(own[0]))
        )
        bounds = np.empty((len(own[0]), step), np.float32)
        # In their own order, sorted rows could each be nearer than the last, and all would be measured.
        for first in step * np.random.default_rng(0).permutation(-(-len(reference) // step)):
            strip = slice(first, min(first + step, len(reference)))
            fill(strip, bounds)
            bounds[:, strip.stop - first :] = np.inf
            yield rank_candidates(_METRICS[index.metric], bounds, unit, first, *own, *known, *best)


def _even_tiles(rows: int) -> list[slice]:
    step = -(-rows // max(1, -(-rows // _TILE_QUERIES)))
    return strips(rows, step or 1)
