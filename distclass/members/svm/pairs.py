"""The tasks that solve class pairs, and the gathering of their solutions into machines."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distclass.kernels.svm.decide import class_pairs
from distclass.kernels.svm.dual import GramRows, Solutions, Solver, WholeGram
from distclass.kernels.svm.functions import Points
from distclass.members.svm.grid import Path

CONVERGED, UNCONVERGED, UNSOLVED = 0, 1, 2


@dataclass(frozen=True)
class Layout:
    """Which class and fold each row has."""

    labels: np.ndarray
    folds: np.ndarray
    class_weights: np.ndarray

    @cached_property
    def rows_of(self) -> list[np.ndarray]:
        order = np.argsort(self.labels, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.labels, minlength=len(self.class_weights)))[:-1])

    def pair_rows(self, pair: tuple[int, int]) -> np.ndarray:
        return np.sort(np.concatenate([self.rows_of[label] for label in pair]))


@dataclass(frozen=True)
class Geometry:
    """A pair's rows as the solver needs them: all their distances where those fit, else the rows themselves."""

    raw_squares: np.ndarray
    distances: np.ndarray | None
    points: Points | None

    @classmethod
    def of(cls, rows: np.ndarray, dtype: np.dtype, whole_up_to: int) -> "Geometry":
        points = Points.of(rows, dtype)
        if len(points) <= whole_up_to:
            return cls(points.raw_squares, points.mutual_distances(), None)
        return cls(points.raw_squares, None, points)

    def solver(self, path: Path, cache_bytes: int) -> Solver:
        if self.distances is not None:
            return WholeGram(path.kernel, self.distances, self.raw_squares)
        assert self.points is not None
        return GramRows(path.kernel, self.points, cache_bytes)


@dataclass(frozen=True)
class PairFit:
    """One pair's solutions along one path, with one fold held out."""

    pair: tuple[int, int]
    path: Path
    fold: int
    rows: np.ndarray  # those that are a support vector for any C
    beta: np.ndarray  # rows × costs
    bias: np.ndarray
    status: np.ndarray


def solve_pair(
    geometry: Geometry,
    layout: Layout,
    pair: tuple[int, int],
    paths: Sequence[Path],
    folds: Sequence[int],
    cache_bytes: int,
) -> list[PairFit]:
    """Each path on each training set. Fold -1 holds nothing out."""
    rows = layout.pair_rows(pair)
    signs = np.where(layout.labels[rows] == pair[0], 1.0, -1.0)
    weights = layout.class_weights[layout.labels[rows]]
    trained = {fold: weights * (layout.folds[rows] != fold) for fold in folds}
    fits = []
    for path in paths:
        solver = None if path.kernel.overflows(geometry.raw_squares) else geometry.solver(path, cache_bytes)
        costs = np.array(path.costs, np.float64)
        warm = path.kernel.kernel != "sigmoid"  # its problem is not convex, so the start decides the end
        for fold in folds:
            found, status = Solutions.none(len(rows), len(costs)), np.full(len(costs), UNSOLVED)
            if solver:
                found = solver.solve(signs, trained[fold], costs, warm)
                status[: found.converged + 1] = UNCONVERGED
                status[: found.converged] = CONVERGED
            used = found.beta.any(axis=1)
            kept = found.beta[used].astype(np.float64 if fold < 0 else path.kernel.decision_dtype)
            fits.append(PairFit(pair, path, fold, rows[used].astype(np.int32), kept, found.bias, status))
        del solver  # before the next Gram matrix is made
    return fits


def joined(batches: list[list[PairFit]]) -> list[PairFit]:
    return [fit for batch in batches for fit in batch]


@dataclass(frozen=True)
class Machines:
    """Every pair's solutions for one training set, over the support vectors of them all."""

    rows: np.ndarray  # ascending
    coefficients: list[np.ndarray]  # for each path: rows × other classes × costs
    biases: list[np.ndarray]  # for each path: pairs × costs
    status: list[np.ndarray]  # for each path and cost: the worst of its pairs

    @classmethod
    def gather(
        cls, batches: list[list[PairFit]], layout: Layout, paths: Sequence[Path], fold: int
    ) -> "Machines":
        fits = [fit for fit in joined(batches) if fit.fold == fold]
        rows = np.unique(np.concatenate([fit.rows for fit in fits]))
        n_classes = len(layout.class_weights)
        place_of_pair = {pair: place for place, pair in enumerate(class_pairs(n_classes))}
        place_of_path = {path: place for place, path in enumerate(paths)}
        dtypes = {fit.path: fit.beta.dtype for fit in fits}
        machines = cls(
            rows,
            [np.zeros((len(rows), n_classes - 1, len(path.costs)), dtypes[path]) for path in paths],
            [np.zeros((len(place_of_pair), len(path.costs))) for path in paths],
            [np.full(len(path.costs), CONVERGED) for path in paths],
        )
        for fit in fits:
            (first, second), path = fit.pair, place_of_path[fit.path]
            others = np.where(layout.labels[fit.rows] == first, second - 1, first)
            machines.coefficients[path][np.searchsorted(rows, fit.rows), others] = fit.beta
            machines.biases[path][place_of_pair[fit.pair]] = fit.bias
            np.maximum(machines.status[path], fit.status, out=machines.status[path])
        return machines
