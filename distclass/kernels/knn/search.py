"""The k nearest rows of one reference block, and the merge of several blocks' answers."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from distclass.kernels.jit import read_only
from distclass.kernels.knn.bounds import ProductBounds, row_scales
from distclass.kernels.knn.manhattan import ByteBounds, FloatBounds
from distclass.kernels.knn.rank import COSINE, EUCLIDEAN, MANHATTAN, rank_candidates

_METRICS = {"euclidean": EUCLIDEAN, "manhattan": MANHATTAN, "cosine": COSINE}
_TILE_CELLS = 2**24  # bounds held at one time
_COARSE_FROM_WIDTH, _COARSE_FROM_ROWS = 128, 4000
_BREAK_EVEN_SHARE = 0.04  # measuring this share of the rows one by one costs as much as the full product
_PROBES = 32


@dataclass(frozen=True)
class Neighbours:
    """Nearest first, ties by row. Where there are fewer than k, the gap is inf and the row is -1."""

    gaps: np.ndarray
    rows: np.ndarray

    def distances(self, metric: str) -> np.ndarray:
        if metric == "euclidean":
            return np.sqrt(self.gaps)
        return self.gaps / 2 if metric == "cosine" else self.gaps


class Bounds(Protocol):
    def fill(self, queries: np.ndarray, out: np.ndarray) -> float:
        """Write a lower bound for each query and reference row. Returns the factor from gaps to their units."""


@dataclass(frozen=True)
class ReferenceIndex:
    """What bounding needs to know of a reference block. It changes the speed of a search, never its result."""

    metric: str
    row_scales: np.ndarray
    bounds: Bounds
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
        probes = np.ascontiguousarray(reference[:: len(reference) // _PROBES])
        measured, pairs = 0, len(probes) * len(reference)
        for some in np.array_split(probes, 4):
            measured += _search(some, reference, self, k + 1, None, None)[1]
            if measured >= _BREAK_EVEN_SHARE * pairs:  # the trial is lost already, and a lost trial is slow
                return False
        return True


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
    found, _ = _search(queries, reference, index, k, query_masks, reference_masks)
    return Neighbours(found.gaps, np.where(found.rows < 0, -1, found.rows + first_row))


def working_bytes(rows: int, width: int) -> int:
    """What building an index of a block, or searching it, holds besides the block and the index."""
    return 4 * rows * _tile_rows(rows, width) + 16 * width * min(rows, 4096)


def merge_neighbours(parts: list[Neighbours]) -> Neighbours:
    gaps, rows = np.hstack([part.gaps for part in parts]), np.hstack([part.rows for part in parts])
    order = np.lexsort((rows, gaps), axis=1)[:, : parts[0].gaps.shape[1]]
    return Neighbours(np.take_along_axis(gaps, order, 1), np.take_along_axis(rows, order, 1))


def _search(
    queries: np.ndarray,
    reference: np.ndarray,
    index: ReferenceIndex,
    k: int,
    query_masks: np.ndarray | None,
    masks: np.ndarray | None,
) -> tuple[Neighbours, int]:
    if queries.dtype != reference.dtype:
        queries, reference = np.asarray(queries, np.float64), np.asarray(reference, np.float64)
    if query_masks is None or masks is None:
        query_masks, masks = np.ones(len(queries), np.int32), np.zeros(len(reference), np.int32)
    queries, reference, scales = (
        read_only(queries),
        read_only(reference),
        row_scales(queries, index.metric == "cosine"),
    )
    query_masks, masks = read_only(query_masks, np.int32), read_only(masks, np.int32)
    gaps, rows = np.full((len(queries), k), np.inf), np.full((len(queries), k), -1)
    tile_rows = _tile_rows(*reference.shape)
    buffer = np.empty((min(tile_rows, len(queries)), len(reference)), np.float32)
    n_seeds = 3 * k if index.coarse else k + 2 + k // 4
    measured = 0
    for start in range(0, len(queries), tile_rows):
        tile = slice(start, start + tile_rows)
        lower = buffer[: len(queries[tile])]
        unit = index.bounds.fill(queries[tile], lower)
        asked = queries[tile], scales[tile], query_masks[tile]
        known = reference, read_only(index.row_scales), masks
        measured += rank_candidates(
            _METRICS[index.metric], lower, unit, n_seeds, *asked, *known, gaps[tile], rows[tile]
        )
    return Neighbours(gaps, rows), measured


def _tile_rows(rows: int, width: int) -> int:
    """Narrow rows make a cheap product, so their tiles stay in cache; wide ones need tall tiles to run at speed."""
    return max(4, min(int(np.clip(2 * width, 32, 256)), _TILE_CELLS // max(1, rows)))
