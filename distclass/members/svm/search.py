"""The tasks that score the grid on held-out rows and calibrate its winner."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from distclass.kernels.svm.decide import decision_sums, pair_sums, vote
from distclass.kernels.svm.probability import couple, fit_sigmoids
from distclass.members.protocol import Tuned, accuracy, best_of
from distclass.members.svm.grid import Path, describe, overflow_error
from distclass.members.svm.pairs import CONVERGED, UNSOLVED, Layout, Machines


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
