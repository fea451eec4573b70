"""How far the numeric features of newly scored rows lie from those of the training rows."""

from typing import Any

import numpy as np

from distclass.kernels.moments import Moments
from distclass.model.fused import Model

_LEAST_SHIFT = 0.5  # in standard deviations of the training rows
_STANDARD_ERRORS = 4  # so that a handful of new rows does not drift by chance
_LISTED = 20


def moments_of(table: np.ndarray) -> Moments:
    return Moments.of(table, np.zeros(table.shape[1], np.int64), np.zeros(len(table), np.int64), 1)


def measure_drift(model: Model, seen: Moments, rows: int, run_id: str) -> dict[str, Any]:
    fitted = model.preprocessor
    numeric = np.flatnonzero(fitted.levels == 0)
    count, mean = seen.count[0, numeric], seen.mean[0, numeric]
    deviation = np.sqrt(fitted.variance[: len(numeric)]) * fitted.divisor
    gap = np.where(np.isclose(mean, fitted.fill, rtol=1e-9, atol=0) | (count == 0), 0, mean - fitted.fill)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        shift = np.where(gap == 0, 0, gap / deviation)  # infinite where a constant feature has moved
        drifted = np.abs(shift) > np.maximum(_LEAST_SHIFT, _STANDARD_ERRORS / np.sqrt(count))
    columns = {
        "training_mean": fitted.fill,
        "training_deviation": deviation,
        "mean": np.where(count > 0, mean, np.nan),
        "deviation": np.where(count > 0, np.sqrt(seen.variance[0, numeric]), np.nan),
        "shift": shift,
        "missing": 1 - count / rows,
    }
    names = model.schema.names
    largest = [
        {"feature": names[numeric[at]], "drifted": bool(drifted[at])}
        | {key: float(values[at]) if np.isfinite(values[at]) else None for key, values in columns.items()}
        for at in np.lexsort((-np.abs(shift), count > 0))[:_LISTED]  # one that has gone missing comes first
    ]
    return {
        "run_id": run_id,
        "rows": rows,
        "features": len(numeric),
        "drifted": int(drifted.sum()),
        "largest": largest,
    }
