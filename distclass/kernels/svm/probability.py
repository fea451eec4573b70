"""From decision values to memberships: a sigmoid for each pair (Platt), then pairwise coupling (Wu, Lin and Weng)."""

import numpy as np
from scipy.special import expit

from distclass.kernels.svm.decide import class_pairs

_LEAST_PROBABILITY = 1e-7
_SYSTEM_CELLS = 2**20


def fit_sigmoids(decisions: np.ndarray, labels: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
    """For each pair the slope and offset of P(first class) = expit(slope · decision + offset)."""
    rows_of = [np.flatnonzero(labels == label) for label in range(len(class_weights))]
    return np.array(
        [
            _fit_sigmoid(decisions[rows_of[a], pair], decisions[rows_of[b], pair], class_weights[[a, b]])
            for pair, (a, b) in enumerate(class_pairs(len(class_weights)))
        ]
    )


def couple(decisions: np.ndarray, sigmoids: np.ndarray, n_classes: int) -> np.ndarray:
    """The p that minimises Σ (r_ji·p_i − r_ij·p_j)² and sums to 1, where r_ij = P(i | i or j)."""
    first, second = np.triu_indices(n_classes, 1)
    diagonal = np.arange(n_classes)
    memberships = np.empty((len(decisions), n_classes))
    step = max(1, _SYSTEM_CELLS // n_classes**2)
    for start in range(0, len(decisions), step):
        wins = expit(decisions[start : start + step] * sigmoids[:, 0] + sigmoids[:, 1])
        wins = np.clip(wins, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        r = np.zeros((len(wins), n_classes, n_classes))
        r[:, first, second], r[:, second, first] = wins, 1 - wins
        # At the optimum Q·p is constant. Adding 1 to each entry keeps that so, and makes Q invertible.
        q = 1 - r * r.transpose(0, 2, 1)
        q[:, diagonal, diagonal] += (r**2).sum(axis=1)
        solved = np.maximum(np.linalg.solve(q, np.ones((len(wins), n_classes, 1)))[:, :, 0], 0)
        memberships[start : start + step] = solved / solved.sum(axis=1, keepdims=True)
    return memberships


def _fit_sigmoid(of_first: np.ndarray, of_second: np.ndarray, pair_weights: np.ndarray) -> np.ndarray:
    """Newton's method with backtracking, on Platt's softened targets."""
    counts = np.array([len(of_first), len(of_second)])
    targets = np.repeat([(counts[0] + 1) / (counts[0] + 2), 1 / (counts[1] + 2)], counts)
    weights = np.repeat(pair_weights / (pair_weights @ counts), counts)
    decisions = np.concatenate([of_first, of_second])
    unit = max(1.0, float(np.abs(decisions).mean()))
    design = np.column_stack([decisions / unit, np.ones(len(decisions))])

    def loss(line: np.ndarray) -> float:
        logits = design @ line
        return float(weights @ (np.logaddexp(0, logits) - targets * logits))

    line = np.zeros(2)
    current = loss(line)
    for _ in range(100):
        fitted = expit(design @ line)
        gradient = design.T @ (weights * (fitted - targets))
        if np.abs(gradient).max() < 1e-8:
            break
        curvature = (design.T * (weights * fitted * (1 - fitted))) @ design + 1e-10 * np.eye(2)
        step = np.linalg.solve(curvature, gradient)
        while (reached := loss(line - step)) > current + 1e-14:
            step /= 2
        line, current = line - step, reached
    if line[0] < 0:
        # Held-out rows of a tiny class fall on the wrong side. That shows no skill, not reversed skill.
        share = weights @ targets
        return np.array([0.0, np.log(share / (1 - share))])
    return line / [unit, 1]
