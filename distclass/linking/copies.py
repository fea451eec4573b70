"""Finds equal rows, and near copies of pictures."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from distclass.compute.graph import Graph, Node, each
from distclass.compute.matrix import Matrix, Rows
from distclass.compute.plan import logical_blocks
from distclass.compute.runner import Runner
from distclass.kernels.knn import Neighbours
from distclass.linking.sample import Sample, equals_previous, map_blocks, standardised
from distclass.linking.units import Evidence, components, is_shared
from distclass.members.folds import sorted_unique, units_per_class
from distclass.members.knn import neighbours, query_blocks
from distclass.messages import counted, warn
from distclass.model.cases import Cases
from distclass.model.seen import hash_rows
from distclass.store.schema import Schema

_ORDINARY_FROM = 200  # a row that recurs so often is a value, such as "nothing was measured"
_FEW_CATEGORICAL_COLUMNS = 5
_BEYOND_CHANCE, _NEARLY_DISTINCT = 3, 0.1  # a ratio of the odds that a row repeats another, and such odds

# For each yardstick: the neighbour whose distance it is, and the share of that within which a copy lies at most.
# The second finds pictures that have ten copies or more.
_YARDSTICKS = ((10, 0.7), (30, 0.5))
_CHANCE_LINKS = 0.05  # of the pictures. Where features have few dimensions, the shares shrink to keep to this
_FEWEST_NEIGHBOURS = 4
_MOST_DIMENSIONS, _PROJECTED_FROM_ROWS = 256, 2000


@dataclass(frozen=True, eq=False)
class EqualRows:
    hashes: np.ndarray  # of each case
    copies: Evidence
    _chance: float  # how often a row that is no copy would equal one of the copies

    @classmethod
    def of(cls, runner: Runner, cases: Cases, sample: Sample) -> "EqualRows":
        """Hash the rows. Equal ones are copies unless chance explains them.

        It does not if they are far more common than in a table of shuffled half rows, or if either half alone tells
        nearly all different rows apart.
        """
        schema, hashes = cases.schema, hashes_of(runner, cases, cases.matrix.width)
        _, firsts, places, counts = np.unique_all(hashes)
        is_rare, codes, chance = counts[places] < _ORDINARY_FROM, np.full(len(hashes), -1), 0.0
        is_few = all(schema.levels) and len(schema.features) <= _FEW_CATEGORICAL_COLUMNS
        if (counts[places[is_rare]] > 1).any() and not is_few:
            heads = hashes_of(runner, cases, _middle(sample.table))
            tails = hashes - heads
            shuffled = partial(_shuffled, heads, tails, cases.labels)
            is_common = _odds(hashes[is_rare]) > _BEYOND_CHANCE * _odds(shuffled(np.flatnonzero(is_rare)))
            if is_common or max(_odds(heads[firsts]), _odds(tails[firsts])) < _NEARLY_DISTINCT:
                codes = np.where(is_rare, places, -1)
                chance = float(is_shared(np.unique_inverse(shuffled(firsts))[1]).mean())
        return cls(hashes, Evidence("copies", "equal rows", codes), chance)

    def by_chance(self, units: np.ndarray) -> float:
        """Estimate how often a new row equals one of these without being a copy."""
        places = np.unique_inverse(self.hashes)[1]
        is_common = units_per_class(places, units, len(places))[places] > 1
        return min(1.0, self._chance + float((is_common & (self.copies.codes < 0)).mean()))


def hashes_of(runner: Runner, cases: Cases, columns: int) -> np.ndarray:
    return np.concatenate(
        map_blocks(runner, cases, partial(_hash_block, Schema(cases.schema.features[:columns])))
    )


def _hash_block(schema: Schema, table: np.ndarray, _labels: np.ndarray) -> np.ndarray:
    return hash_rows(table[:, : len(schema.features)], schema)


def _middle(table: np.ndarray) -> int:
    """Find the column that parts a row into two halves of equal information.

    Shuffling halves, and not single columns, keeps most of what columns have in common, as one-hot ones do.
    """
    rows = table[np.random.default_rng(0).permutation(len(table))]
    is_equal = equals_previous(rows)
    information = np.cumsum(-np.log((is_equal.sum(axis=0) + 1) / len(rows)))
    return int(np.abs(information - information[-1] / 2).argmin()) + 1


def _shuffled(heads: np.ndarray, tails: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Hash some rows as if each had the second half of another row of its class."""
    mixed = np.random.default_rng(0).permutation(rows)
    own, others = (order[np.argsort(labels[order], kind="stable")] for order in (rows, mixed))
    return np.asarray(heads[own] + tails[others])


def _odds(hashes: np.ndarray) -> float:
    return len(hashes) / len(sorted_unique(hashes)) - 1


def near_copies(runner: Runner, cases: Cases, sample: Sample) -> Evidence:
    """Link two pictures that are far closer to each other than either is to its tenth neighbour."""
    count, codes = len(cases.labels), np.full(len(cases.labels), -1)
    # Among few pictures, a far neighbour is of another class, and a whole class would look like copies.
    k = min(_YARDSTICKS[-1][0], count // (2 * len(cases.classes)))
    if cases.schema.extractor and k >= _FEWEST_NEIGHBOURS:
        points, query = _Points(cases, sample), {"metric": "euclidean", "k": k + 1}

        def search(graph: Graph, rows: range) -> Node:
            block = points.take(graph, rows)
            return graph.add(
                "near-copies", _nearest, block, neighbours(graph, points, block, query, runner.budget)
            )

        found = runner.map(
            search, query_blocks(points, count, query, runner.budget), "Looking for near copies"
        )
        distances, others = map(np.concatenate, zip(*found, strict=True))
        dimensions, reach = _dimensions(distances), np.zeros(count)
        for rank, share in _YARDSTICKS[: 1 + (k > 2 * _YARDSTICKS[0][0])]:
            share = min(share, (_CHANCE_LINKS / min(rank, k)) ** (1 / dimensions))
            reach = np.maximum(reach, share * distances[:, min(rank, k)])
        rows, ranks = np.nonzero(distances < np.minimum(reach[:, None], reach[others]))
        codes = components(count, rows, others[rows, ranks])
    return Evidence("copies", "near copies", codes)


def _nearest(block: np.ndarray, found: Neighbours) -> tuple[np.ndarray, np.ndarray]:
    """Give each row's distances and neighbours, itself first. A row that lacks the view is near to nothing."""
    return (found.distances("euclidean") * block.any(axis=1, keepdims=True)).astype(np.float32), found.rows


def _dimensions(distances: np.ndarray) -> float:
    """Estimate the intrinsic dimension: rank times the log ratio of successive distances is exponential in it."""
    ranks = np.arange(1, distances.shape[1] - 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        steps = ranks * np.log(distances[:, 2:] / distances[:, 1:-1])
    return float(np.log(2) / np.median(steps[steps > 0])) if (steps > 0).any() else np.inf


class _Points(Matrix):
    """The standardised features of one view, a network's if there is one. Many wide rows are projected at random."""

    def __init__(self, cases: Cases, sample: Sample) -> None:
        view = min(cases.schema.views, key=lambda view: not view.is_network)
        self._source, axes = cases.matrix.part(view.columns), None
        if self._source.width > _MOST_DIMENSIONS and self._source.rows >= _PROJECTED_FROM_ROWS:
            axes = np.random.default_rng(0).standard_normal(
                (self._source.width, _MOST_DIMENSIONS), np.float32
            )
        self._form = *(each[view.columns] for each in sample.scaling), axes
        super().__init__(
            self._source.rows, self._source.width if axes is None else _MOST_DIMENSIONS, np.dtype("f4")
        )

    def _take(self, graph: Graph, rows: Rows) -> Node:
        form = graph.shared("projection", self._form)
        parts = (rows[span.start : span.stop] for span in logical_blocks(len(rows), self._source.width))
        points = [graph.add("project", _points, self._source.take(graph, part), form) for part in parts]
        return graph.add("project", np.concatenate, each(points))


def _points(table: np.ndarray, form: tuple[np.ndarray, np.ndarray, np.ndarray | None]) -> np.ndarray:
    *scaling, axes = form
    return standardised(table, *scaling) if axes is None else standardised(table, *scaling) @ axes


def warn_of_conflicts(cases: Cases, *copies: Evidence) -> None:
    """Name a picture whose copies are in several classes, by the first evidence that shows one."""
    for evidence in copies if cases.schema.extractor else ():
        rows = np.flatnonzero(is_shared(evidence.codes))
        is_mixed = units_per_class(evidence.codes[rows], cases.labels[rows], len(cases.labels)) > 1
        if is_mixed.any():
            own = np.flatnonzero(evidence.codes == is_mixed.argmax())
            pair = own[0], own[(cases.labels[own] != cases.labels[own[0]]).argmax()]
            named = " and ".join(
                f"{str(cases.ids[row])!r} ({cases.classes[cases.labels[row]]})" for row in pair
            )
            sets = counted(int(is_mixed.sum()), "set")
            warn(
                f"The classes differ within {sets} of pictures that look alike, such as {named}. "
                "Where they are one picture, check its label."
            )
            return
