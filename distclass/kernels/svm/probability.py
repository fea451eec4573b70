"""From decision values to memberships: a sigmoid for each pair (Platt), then pairwise coupling (Wu, Lin and Weng)."""

import numpy as np
from scipy.special import expit

from distclass.kernels.jit import kernel, strips
from distclass.kernels.svm.decide import class_pairs

_LEAST_PROBABILITY = 1e-7
_SYSTEM_CELLS = 2**20


def fit_sigmoids(decisions: np.ndarray, labels: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
    """For each pair the slope and offset of P(first class) = expit(slope · decision + offset)."""
    rows_of = [np.flatnonzero(labels == label) for label in range(len(class_weights))]
    found = []
    for pair, (first, second) in enumerate(class_pairs(len(class_weights))):
        rows = np.concatenate([rows_of[first], rows_of[second]])
        signs = np.where(labels[rows] == first, 1.0, -1.0)
        found.append(fit_sigmoid(decisions[rows, pair], signs, class_weights[labels[rows]])[:2])
    return np.array(found)


def couple(decisions: np.ndarray, sigmoids: np.ndarray, n_classes: int) -> np.ndarray:
    """The p that minimises Σ (r_ji·p_i − r_ij·p_j)² and sums to 1, where r_ij = P(i | i or j)."""
    first, second = np.triu_indices(n_classes, 1)
    diagonal = np.arange(n_classes)
    memberships = np.empty((len(decisions), n_classes))
    step = max(1, _SYSTEM_CELLS // n_classes**2)
    for rows in strips(len(decisions), step):
        wins = expit(decisions[rows] * sigmoids[:, 0] + sigmoids[:, 1])
        wins = np.clip(wins, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        r = np.zeros((len(wins), n_classes, n_classes))
        r[:, first, second], r[:, second, first] = wins, 1 - wins
        # At the optimum Q·p is constant. Adding 1 to each entry keeps that so, and makes Q invertible.
        q = 1 - r * r.transpose(0, 2, 1)
        q[:, diagonal, diagonal] += (r**2).sum(axis=1)
        solved = np.maximum(np.linalg.solve(q, np.ones((len(wins), n_classes, 1)))[:, :, 0], 0)
        memberships[rows] = solved / solved.sum(axis=1, keepdims=True)
    return memberships


@kernel
def fit_sigmoid(decisions: np.ndarray, signs: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
    """Give the slope, the offset and the summed log loss, by Newton's method on Platt's softened targets."""
    rows, firsts, mass, size = len(signs), 0, 0.0, 0.0
    for t in range(rows):
        firsts, mass, size = firsts + (signs[t] > 0), mass + weights[t], size + abs(decisions[t])
    unit = max(1.0, size / rows)
    data = np.empty((3, rows))
    share = 0.0
    for t in range(rows):
        target = (firsts + 1) / (firsts + 2) if signs[t] > 0 else 1 / (rows - firsts + 2)
        data[0, t], data[1, t], data[2, t] = decisions[t] / unit, target, weights[t] / mass
        share += target * weights[t] / mass
    prior = np.log(share / (1 - share))
    slope, offset = 0.0, prior
    loss, down, across = flat = _newton_step(data, slope, offset)
    for _ in range(200):
        if abs(down) + abs(across) < 1e-7:
            break
        reached = _newton_step(data, slope - down, offset - across)
        if reached[0] > loss + 1e-14:
            down, across = down / 2, across / 2
        else:
            slope, offset = slope - down, offset - across
            loss, down, across = reached
    if slope < 0:
        # Held-out rows of a tiny class fall on the wrong side. That shows no skill, not reversed skill.
        return 0.0, prior, mass * flat[0]
    return slope / unit, offset, mass * loss


@kernel
def _newton_step(data: np.ndarray, slope: float, offset: float) -> tuple[float, float, float]:
    """Give the loss of a line, and what to take off its slope and its offset."""
    loss = by_slope = by_offset = mixed = 0.0
    of_slope = of_offset = 1e-10
    for t in range(data.shape[1]):
        value, target, weight = data[0, t], data[1, t], data[2, t]
        logit = slope * value + offset
        small = np.exp(-abs(logit))
        fitted = (1.0 if logit > 0 else small) / (1 + small)
        loss += weight * (max(logit, 0.0) + np.log1p(small) - target * logit)
        error, curve = weight * (fitted - target), weight * fitted * (1 - fitted)
        by_slope, by_offset = by_slope + error * value, by_offset + error
        of_slope, mixed, of_offset = (
            of_slope + curve * value * value,
            mixed + curve * value,
            of_offset + curve,
        )
    determinant = of_slope * of_offset - mixed * mixed
    return (
        loss,
        (of_offset * by_slope - mixed * by_offset) / determinant,
        (of_slope * by_offset - mixed * by_slope) / determinant,
    )
