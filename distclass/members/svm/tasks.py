"""The SVM's tasks: solve class pairs, gather them into machines, score the grid and calibrate its winner."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distclass.kernels.svm.decide import class_pairs, decision_sums, pair_sums, vote
from distclass.kernels.svm.dual import GramRows, Solutions, Solver, WholeGram
from distclass.kernels.svm.functions import Points
from distclass.kernels.svm.probability import couple, fit_sigmoids
from distclass.members.protocol import Tuned, accuracy, best_of
from distclass.members.svm.grid import Path, describe, overflow_error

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


@dataclass(frozen=True)
class Answers:
    rows: np.ndarray
    labels: np.ndarray  # rows × settings
    status: np.ndarray  # for each setting


@dataclass(frozen=True)
class Winner:
    path: int
    cost: int
    tuned: Tuned


def held_out_answers(
    dense: np.ndarray,
    rows: np.ndarray,
    machines: Machines,
    layout: Layout,
    paths: Sequence[Path],
    dtype: np.dtype,
) -> Answers:
    """Every setting's vote on some rows of one fold, from one matrix of distances."""
    answers = [np.empty((len(rows), len(path.costs)), np.int32) for path in paths]
    kernels = [(path.kernel, found) for path, found in zip(paths, machines.coefficients, strict=True)]
    for tile, path, sums in pair_sums(
        dense[rows], dense[machines.rows], layout.labels[machines.rows], kernels, dtype
    ):
        sums += machines.biases[path]
        answers[path][tile] = vote(sums, len(layout.class_weights))
    return Answers(rows, np.hstack(answers), np.concatenate(machines.status))


def choose(blocks: list[Answers], layout: Layout, paths: Sequence[Path]) -> Winner:
    labels = layout.labels[np.concatenate([block.rows for block in blocks])]
    answers = np.vstack([block.labels for block in blocks])
    status = np.max([block.status for block in blocks], axis=0)
    grid = [params for path in paths for params in path.settings]
    scores = np.array([accuracy(labels, column, layout.class_weights) for column in answers.T])
    if status.min() == UNSOLVED:
        raise overflow_error(grid[0])
    best = int(np.argmax(np.where(status == status.min(), scores, -1)))
    tried = [
        {
            **entry,
            "converged": bool(state == CONVERGED),
            **({"cv_accuracy": None} if state == UNSOLVED else {}),
        }
        for entry, state in zip(best_of(grid, list(scores))[1], status, strict=True)
    ]
    unconverged = [describe(params) for params, state in zip(grid, status, strict=True) if state != CONVERGED]
    outcome = "and cannot win" if status[best] == CONVERGED else "so the best of them is used as it stands"
    warning = (
        f"{len(unconverged)} of the {len(grid)} SVM settings are unconverged at the iteration limit, {outcome}: "
        f"{'; '.join(unconverged[:3])}. A lower svm.C or svm.gamma, or scaled features, help."
    )
    places = [(place, cost) for place, path in enumerate(paths) for cost in range(len(path.costs))]
    tuned = Tuned(grid[best], float(scores[best]), grid=tried, warnings=(warning,) if unconverged else ())
    return Winner(*places[best], tuned)


def held_out_decisions(
    dense: np.ndarray, rows: np.ndarray, machines: Machines, layout: Layout, winner: Winner, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """The decision values of the machine that the grid trained without these rows."""
    coefficients = machines.coefficients[winner.path][:, :, winner.cost]
    used = coefficients.any(axis=1)
    support, kernel = machines.rows[used], Path.of(winner.tuned.params).kernel
    sums = decision_sums(
        dense[rows], dense[support], layout.labels[support], kernel, coefficients[used], dtype
    )
    return rows, sums + machines.biases[winner.path][:, winner.cost]


def calibrate(blocks: list[tuple[np.ndarray, np.ndarray]], layout: Layout, winner: Winner) -> Tuned:
    decisions = np.empty((len(layout.labels), blocks[0][1].shape[1]))
    for rows, values in blocks:
        decisions[rows] = values
    sigmoids = fit_sigmoids(decisions, layout.labels, layout.class_weights)
    memberships = couple(decisions, sigmoids, len(layout.class_weights))
    return replace(winner.tuned, memberships=memberships, learnt={"sigmoids": sigmoids})
