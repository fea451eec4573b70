"""Ordered classes: the cumulative logit P(class ≤ c) = expit(cut_c − slope · score), and ridge regression for a score.

A link is one array: the slope, then the ascending cuts.
"""

import numpy as np
from scipy.special import expit, log_expit, logit

_SLOPE_PENALTY = 0.01  # keeps it finite where the scores part the classes
_LOG_GAPS = (-20, 10)
_DIRECTIONS = 48


def flat_link(shares: np.ndarray) -> np.ndarray:
    """Make the link that gives every score these shares of the classes."""
    return np.r_[0, logit(np.cumsum(shares)[:-1] / shares.sum())]


def log_shares(link: np.ndarray, scores: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
    """Give the log probabilities as rows × classes, or with `labels`, of each row's own class."""
    edges, place = np.r_[-np.inf, link[1:], np.inf], link[0] * scores
    if labels is None:
        place, labels = place[:, None], np.arange(len(link))
    widths = np.log(-np.expm1(-np.diff(edges)))
    return np.asarray(
        log_expit(edges[labels + 1] - place) + log_expit(place - edges[labels]) + widths[labels]
    )


def fit_link(scores: np.ndarray, labels: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
    """Minimise the summed log loss. The slope may be flat, but never reversed."""
    from scipy.optimize import minimize

    classes, weights = len(class_weights), class_weights[labels]
    mass = np.bincount(labels, weights, classes)

    def link_at(point: np.ndarray) -> np.ndarray:
        return np.r_[point[0], np.cumsum(np.r_[point[1], np.exp(point[2:])])]

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        link, gaps = link_at(point), np.exp(point[2:])
        edges, place = np.r_[-np.inf, link[1:], np.inf], link[0] * scores
        above, below = weights * expit(place - edges[labels + 1]), weights * expit(edges[labels] - place)
        by_cuts = np.bincount(labels, below, classes)[1:] - np.bincount(labels, above, classes)[:-1]
        onward = np.cumsum(by_cuts[::-1])[::-1]
        by_gaps = gaps * (onward[1:] + mass[1:-1] * np.exp(-gaps) / np.expm1(-gaps))
        loss = _SLOPE_PENALTY * link[0] ** 2 - weights @ log_shares(link, scores, labels)
        return float(loss), np.r_[(above - below) @ scores + 2 * _SLOPE_PENALTY * link[0], onward[0], by_gaps]

    cuts = flat_link(mass + 1e-6 * mass.sum())[1:]
    start = np.r_[0, cuts[0], np.log(np.diff(cuts))]
    limits = [(0, None), (None, None), *[_LOG_GAPS] * (classes - 2)]
    options = {"ftol": 1e-15, "gtol": 1e-7, "maxcor": 30, "maxiter": 300}
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=limits, options=options)
    return link_at(found.x)


def ridge_path(
    rows: np.ndarray, targets: np.ndarray, weights: np.ndarray, penalties: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give a weighted ridge regression's coefficients, as columns × penalties, and its free intercepts.

    All penalties share one Krylov space, so the work is a few passes over the rows, whatever their shape.
    """
    shares = weights / weights.sum()
    centred = targets - shares @ targets
    basis, projected, image = np.empty((0, rows.shape[1])), [], centred
    for _ in range(min(_DIRECTIONS, rows.shape[1])):
        direction = ((shares * (image - shares @ image)).astype(rows.dtype) @ rows).astype(np.float64)
        length = np.linalg.norm(direction)
        for _ in range(2):  # once leaves rounding errors that grow
            direction -= basis @ direction @ basis
        if (left := np.linalg.norm(direction)) <= 1e-12 * length:
            break
        basis = np.vstack([basis, direction / left])
        projected.append(image := rows @ basis[-1].astype(rows.dtype))
    columns = np.array(projected, np.float64).reshape(len(basis), len(rows))
    means = columns @ shares
    columns -= means[:, None]
    values, vectors = np.linalg.eigh(columns * weights @ columns.T)
    solved = vectors @ ((columns @ (weights * centred) @ vectors)[:, None] / (values[:, None] + penalties))
    return basis.T @ solved, shares @ targets - means @ solved
