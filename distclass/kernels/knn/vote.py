"""From neighbours to class memberships."""

import numpy as np


def memberships(
    distances: np.ndarray, labels: np.ndarray, class_weights: np.ndarray, weights: str
) -> np.ndarray:
    """Each neighbour gives its class 1/(1+d), or 1 if `weights` is "uniform". One at distance inf gives nothing."""
    votes = np.isfinite(distances) * 1.0 if weights == "uniform" else 1 / (1 + distances)
    rows, n_classes = len(distances), len(class_weights)
    cells = np.arange(rows)[:, None] * n_classes + labels
    totals = (
        np.bincount(cells.ravel(), votes.ravel(), rows * n_classes).reshape(rows, n_classes) * class_weights
    )
    return totals / totals.sum(axis=1, keepdims=True)
