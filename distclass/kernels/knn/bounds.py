"""Lower bounds on distances, in float32, with slack for every rounding that went into them."""

from dataclasses import dataclass, replace

import numpy as np

from distclass.kernels.jit import finite_kernel, kernel, read_only

_ROUNDING = 2.0**-24
_UNDERFLOW = 1e-30
_FARTHEST = 1e12  # in frame units; the bounds of a query beyond this could overflow, so they are all zero
_SAMPLE_ROWS = 2048
_STRIP_CELLS = 2**19


@dataclass(frozen=True)
class Frame:
    """Coordinates in which the reference rows lie around zero with a size near 1, so float32 serves."""

    centre: np.ndarray
    scale: float  # a power of two
    axes: np.ndarray | None = None  # orthonormal columns that hold most of the variance

    @classmethod
    def around(cls, rows: np.ndarray, row_scales: np.ndarray) -> "Frame":
        step = max(1, len(rows) // 255)
        centre = np.median(rows[::step] * row_scales[::step, None], axis=0)
        reach = _reach(rows, row_scales, centre)
        return cls(centre, float(2.0 ** -np.clip(np.frexp(reach)[1], -400, 400)))

    def with_axes(self, rows: np.ndarray, row_scales: np.ndarray, count: int) -> "Frame":
        """Near-principal axes by subspace iteration. Any axes give valid bounds; good ones give tight bounds."""
        step = max(1, len(rows) // _SAMPLE_ROWS)
        sample, _ = self.place(rows[::step], row_scales[::step])
        axes = np.random.default_rng(0).standard_normal((rows.shape[1], count))
        for _ in range(3):
            axes = np.linalg.qr((sample.T @ (sample @ axes.astype(np.float32))).astype(np.float64))[0]
        return replace(self, axes=axes.astype(np.float32))

    def place(self, rows: np.ndarray, row_scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows in this frame, and which of them are too far out to be bounded."""
        placed, too_far = np.empty(rows.shape, np.float32), np.empty(len(rows), np.bool_)
        _place(read_only(rows), read_only(row_scales), read_only(self.centre), self.scale, placed, too_far)
        return placed, too_far


def euclidean_factors(frame: Frame, rows: np.ndarray, row_scales: np.ndarray, as_query: bool) -> np.ndarray:
    """Rows such that query · reference is a lower bound of their squared distance in the frame.

    With axes, a row is its projection plus the length of what is left: by Cauchy-Schwarz, the product of two
    such lengths is at least the dot product of the two remainders.
    """
    width = rows.shape[1]
    kept = width if frame.axes is None else frame.axes.shape[1]
    drift = (
        0.0 if frame.axes is None else np.sqrt(kept) * (width + 2) * _ROUNDING
    )  # of a projection, relative
    slack = 4 * drift + 4 * (width + 8) * _ROUNDING
    factors = np.zeros((len(rows), kept + 3), np.float32)
    strip_rows = max(1, _STRIP_CELLS // width)
    for start in range(0, len(rows), strip_rows):
        strip = slice(start, start + strip_rows)
        placed, too_far = frame.place(rows[strip], row_scales[strip])
        squares = np.einsum("ij,ij->i", placed, placed).astype(np.float64)
        out = factors[strip]
        out[:, :kept] = placed if frame.axes is None else placed @ frame.axes
        if frame.axes is not None:
            projected = np.einsum("ij,ij->i", out[:, :kept], out[:, :kept], dtype=np.float64)
            out[:, kept] = np.sqrt(np.maximum(squares - projected, 0) + 4 * drift * squares + _UNDERFLOW)
        own, other = (kept + 1, kept + 2) if as_query else (kept + 2, kept + 1)
        out[:, own], out[:, other] = squares * (1 - slack) - _UNDERFLOW, 1
        if as_query:
            out[:, : kept + 1] *= -2
        out[too_far] = 0
    return factors


def manhattan_slack(placed: np.ndarray) -> np.ndarray:
    """Each row's share of the rounding error of a float32 Manhattan distance."""
    return (2 * (placed.shape[1] + 4) * _ROUNDING * _absolute_sums(placed) + _UNDERFLOW).astype(np.float32)


@finite_kernel
def manhattan_bounds(
    queries: np.ndarray, query_slack: np.ndarray, reference: np.ndarray, slack: np.ndarray, out: np.ndarray
) -> None:
    """Four queries by two references at a time, so that each loaded value is used from a register."""
    last_query, last_row = len(queries) - 1, len(reference) - 1
    strip = 2 * max(1, 16384 // queries.shape[1])
    for start in range(0, len(reference), strip):
        for q0 in range(0, len(queries), 4):
            q1, q2, q3 = min(q0 + 1, last_query), min(q0 + 2, last_query), min(q0 + 3, last_query)
            for r0 in range(start, min(start + strip, len(reference)), 2):
                r1 = min(r0 + 1, last_row)
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = np.float32(0)
                for i in range(queries.shape[1]):
                    a, b = reference[r0, i], reference[r1, i]
                    a0 += abs(queries[q0, i] - a)
                    a1 += abs(queries[q1, i] - a)
                    a2 += abs(queries[q2, i] - a)
                    a3 += abs(queries[q3, i] - a)
                    b0 += abs(queries[q0, i] - b)
                    b1 += abs(queries[q1, i] - b)
                    b2 += abs(queries[q2, i] - b)
                    b3 += abs(queries[q3, i] - b)
                for q, to_a, to_b in ((q0, a0, b0), (q1, a1, b1), (q2, a2, b2), (q3, a3, b3)):
                    out[q, r0] = to_a - query_slack[q] - slack[r0]
                    out[q, r1] = to_b - query_slack[q] - slack[r1]


@finite_kernel
def _absolute_sums(rows: np.ndarray) -> np.ndarray:
    sums = np.empty(len(rows))
    for row in range(len(rows)):
        total = 0.0
        for i in range(rows.shape[1]):
            total += abs(rows[row, i])
        sums[row] = total
    return sums


@finite_kernel
def _reach(rows: np.ndarray, row_scales: np.ndarray, centre: np.ndarray) -> float:
    reach = 0.0
    for row in range(len(rows)):
        total = 0.0
        for i in range(rows.shape[1]):
            total += abs(rows[row, i] * row_scales[row] - centre[i])
        reach = max(reach, total)
    return reach / rows.shape[1]


@kernel
def _place(
    rows: np.ndarray,
    row_scales: np.ndarray,
    centre: np.ndarray,
    scale: float,
    out: np.ndarray,
    too_far: np.ndarray,
) -> None:
    for row in range(len(rows)):
        beyond = 0
        for i in range(rows.shape[1]):
            value = (rows[row, i] * row_scales[row] - centre[i]) * scale
            beyond += abs(value) > _FARTHEST
            out[row, i] = value
        too_far[row] = beyond > 0
        if beyond:
            out[row] = 0
