"""The SVM's tasks: solve class pairs, gather them into machines, score the grid and calibrate its winner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b

import numpy as np

from distclass.kernels.svm.decide import Support, class_pairs, decision_sums, pair_sums, vote
from distclass.kernels.svm.dual import GramRows, Solution, Solver, WholeGram
from distclass.kernels.svm.functions import Points
from distclass.kernels.svm.probability import couple, fit_sigmoid, fit_sigmoids
from distclass.members.protocol import Layout, Params, Tuned, accuracy, within_error
from distclass.members.svm.grid import Path, describe, overflow_error

CONVERGED, UNCONVERGED, UNSOLVED, UNTRIED = range(4)
_MANY_ERRORS, _LEAST_GAIN = 50, 0.999


@dataclass(frozen=True)
class Geometry:
    """A pair's distinct rows as the solver needs them: all their distances where those fit, else themselves."""

    distinct: np.ndarray  # among the pair's rows
    place: np.ndarray  # of each of the pair's rows, among the distinct
    raw_squares: np.ndarray
    distances: np.ndarray | None
    points: Points | None

    @classmethod
    def of(
        cls, rows: np.ndarray, layout: Layout, pair: tuple[int, int], dtype: np.dtype, whole_up_to: int
    ) -> "Geometry":
        points = Points.of(rows, dtype)
        firsts = _first_copies(rows, layout.labels[layout.pair_rows(pair)], points.raw_squares)
        distinct, place = np.unique_inverse(firsts)
        points = points if len(distinct) == len(rows) else points[distinct]
        if len(points) <= whole_up_to:
            return cls(distinct, place, points.raw_squares, points.mutual_distances(), None)
        return cls(distinct, place, points.raw_squares, None, points)

    def solver(self, path: Path, cache_bytes: int) -> Solver:
        if self.distances is not None:
            return WholeGram(path.kernel, self.distances, self.raw_squares)
        assert self.points is not None
        return GramRows(path.kernel, self.points, cache_bytes)


def _first_copies(rows: np.ndarray, labels: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """For each row, the first with its values and class. Only rows of one length are compared."""
    firsts, seen = np.arange(len(rows)), dict[tuple[int, bytes], int]()
    lengths = np.unique_all(squares)
    for row in np.flatnonzero(lengths.counts[lengths.inverse_indices] > 1).tolist():
        firsts[row] = seen.setdefault((labels[row], blake2b(rows[row].tobytes()).digest()), row)
    return firsts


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
    losses: np.ndarray  # on a default path: the log loss of the pair's held-out rows, over all folds


def solve_pair(
    geometry: Geometry,
    layout: Layout,
    pair: tuple[int, int],
    paths: Sequence[Path],
    folds: Sequence[int],
    cache_bytes: int,
) -> list[PairFit]:
    """Each path on each training set. Fold -1 holds nothing out; a default path needs all the others at once."""
    rows, place = layout.pair_rows(pair), geometry.place
    signs = np.where(layout.labels[rows] == pair[0], 1.0, -1.0)
    weights, own = layout.class_weights[layout.labels[rows]], layout.folds[rows]
    # Equal rows act as one whose bound is the sum of theirs.
    trained = np.array([np.bincount(place, weights * (own != fold)) for fold in folds])
    fits = []
    for path in paths:
        beta = np.zeros((len(folds), len(geometry.distinct), len(path.costs)))
        bias, losses = np.zeros((len(folds), len(path.costs))), np.zeros(len(path.costs))
        status = np.full(len(path.costs), UNSOLVED)
        for step, found in enumerate(_solutions(geometry, path, signs, trained, cache_bytes)):
            beta[:, :, step], bias[:, step] = found.beta, found.bias
            status[step] = CONVERGED if found.converged else UNCONVERGED
            if path.is_default:
                losses[step] = fit_sigmoid(found.decisions[own, place], signs, weights)[2]
                if found.converged and _has_stopped_gaining(
                    losses[: step + 1], signs, found.decisions[own, place]
                ):
                    status[step + 1 :] = UNTRIED
                    break
            if not found.converged:
                break
        for fold, values, offsets in zip(folds, beta, bias, strict=True):
            used = values.any(axis=1)
            kept = values[used].astype(np.float64 if fold < 0 else path.kernel.decision_dtype)
            support = rows[geometry.distinct[used]].astype(np.int32)
            fits.append(PairFit(pair, path, fold, support, kept, offsets, status, losses))
    return fits


def _solutions(
    geometry: Geometry, path: Path, signs: np.ndarray, weights: np.ndarray, cache_bytes: int
) -> Iterator[Solution]:
    if not path.kernel.overflows(geometry.raw_squares):
        warm = path.kernel.kernel != "sigmoid"  # its problem is not convex, so the start decides the end
        yield from geometry.solver(path, cache_bytes).along(
            signs[geometry.distinct], weights, path.costs, warm
        )


def _has_stopped_gaining(losses: np.ndarray, signs: np.ndarray, decisions: np.ndarray) -> bool:
    """A pair ends a path for all pairs. So it must be one that makes a higher C slow: one with many errors."""
    is_slow = np.count_nonzero(signs * decisions <= 0) >= _MANY_ERRORS
    return bool(is_slow and len(losses) > 1 and losses[-1] > _LEAST_GAIN * losses[:-1].min())


def joined(batches: list[list[PairFit]]) -> list[PairFit]:
    return [fit for batch in batches for fit in batch]


@dataclass(frozen=True)
class Machines:
    """Every pair's solutions for one training set, over the support vectors of them all."""

    rows: np.ndarray  # ascending
    coefficients: list[np.ndarray]  # for each path: rows × other classes × costs
    biases: list[np.ndarray]  # for each path: pairs × costs
    status: list[np.ndarray]  # for each path and cost: the worst of its pairs
    losses: list[np.ndarray]  # and their sum

    @classmethod
    def gather(
        cls, batches: list[list[PairFit]], layout: Layout, paths: Sequence[Path], fold: int
    ) -> "Machines":
        # In one order however the tasks were cut, so that the losses add up alike.
        fits = sorted((fit for fit in joined(batches) if fit.fold == fold), key=lambda fit: fit.pair)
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
            [np.zeros(len(path.costs)) for path in paths],
        )
        for fit in fits:
            (first, second), path = fit.pair, place_of_path[fit.path]
            others = np.where(layout.labels[fit.rows] == first, second - 1, first)
            machines.coefficients[path][np.searchsorted(rows, fit.rows), others] = fit.beta
            machines.biases[path][place_of_pair[fit.pair]] = fit.bias
            np.maximum(machines.status[path], fit.status, out=machines.status[path])
            machines.losses[path] += fit.losses
        return machines


@dataclass(frozen=True)
class Answers:
    rows: np.ndarray
    labels: np.ndarray  # rows × settings
    status: np.ndarray  # for each setting
    losses: np.ndarray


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
    support = Support.of(dense[machines.rows], layout.labels[machines.rows], dtype)
    for tile, path, sums in pair_sums(dense[rows], support, kernels):
        sums += machines.biases[path]
        answers[path][tile] = vote(sums, len(layout.class_weights))
    return Answers(rows, np.hstack(answers), np.concatenate(machines.status), np.concatenate(machines.losses))


def choose(blocks: list[Answers], layout: Layout, paths: Sequence[Path]) -> Winner:
    labels = layout.labels[np.concatenate([block.rows for block in blocks])]
    answers = np.vstack([block.labels for block in blocks])
    status = np.max([block.status for block in blocks], axis=0)
    grid = [params for path in paths for params in path.settings]
    scores = np.array([accuracy(labels, column, layout.class_weights) for column in answers.T])
    if status.min() == UNSOLVED:
        raise overflow_error(grid[0])
    # Each row is in the pairs of its class with every other.
    mass = layout.class_weights[layout.labels].sum() * (len(layout.class_weights) - 1)
    losses, by_loss = blocks[0].losses / mass, paths[0].is_default
    scores_of_sound = np.where(status == status.min(), scores, -1)
    best = int(np.argmax(scores_of_sound))
    if by_loss:  # a sigmoid can rescue a machine whose vote is poor, and the vote is reported too
        least = within_error(scores[best], len(labels))
        best = int(np.argmin(np.where(scores_of_sound >= least, losses, np.inf)))
    tried: list[Params] = [
        {
            "params": params,
            "cv_accuracy": None if state == UNSOLVED else float(score),
            "converged": bool(state == CONVERGED),
            **({"cv_log_loss": float(loss)} if by_loss and state != UNSOLVED else {}),
        }
        for params, score, loss, state in zip(grid, scores, losses, status, strict=True)
        if state != UNTRIED
    ]
    unconverged = [describe(entry["params"]) for entry in tried if not entry["converged"]]
    outcome = "and cannot win" if status[best] == CONVERGED else "so the best of them is used as it stands"
    warning = (
        f"{len(unconverged)} of the {len(tried)} SVM settings are unconverged at the iteration limit, {outcome}: "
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
        dense[rows], Support.of(dense[support], layout.labels[support], dtype), kernel, coefficients[used]
    )
    return rows, sums + machines.biases[winner.path][:, winner.cost]


def calibrate(blocks: list[tuple[np.ndarray, np.ndarray]], layout: Layout, winner: Winner) -> Tuned:
    decisions = np.empty((len(layout.labels), blocks[0][1].shape[1]))
    for rows, values in blocks:
        decisions[rows] = values
    sigmoids = fit_sigmoids(decisions, layout.labels, layout.class_weights)
    memberships = couple(decisions, sigmoids, len(layout.class_weights))
    return replace(winner.tuned, memberships=memberships, learnt={"sigmoids": sigmoids})
