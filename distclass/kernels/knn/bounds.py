"""Lower bounds on distances, in float32, with slack for every rounding that went into them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from distclass.kernels.jit import finite_kernel, kernel, read_only, strips

ROUNDING = 2.0**-24
UNDERFLOW = 1e-30
_FARTHEST = 1e12  # in frame units; the bounds of a query beyond this could overflow, so they are all zero
_SAMPLE_ROWS = 2048
_STRIP_CELLS = 2**19

# Writes a lower bound for each query and each row of a strip of the reference, to the first columns of an array.
Fill = Callable[[slice, np.ndarray], None]


@dataclass(frozen=True)
class Frame:
    """Coordinates in which the reference rows lie around zero with a size near 1, so float32 serves."""

    centre: np.ndarray
    scale: float  # a power of two
    axes: np.ndarray | None = None  # orthonormal columns that hold most of the variance

    @classmethod
    def around(cls, rows: np.ndarray, scales: np.ndarray) -> "Frame":
        step = max(1, len(rows) // 255)
        centre = np.median(rows[::step] * scales[::step, None], axis=0)
        reach = _reach(rows, scales, centre)
        return cls(centre, float(2.0 ** -np.clip(np.frexp(reach)[1], -400, 400)))

    def with_axes(self, rows: np.ndarray, scales: np.ndarray, count: int) -> "Frame":
        """Near-principal axes by subspace iteration. Any axes give valid bounds; good ones give tight bounds."""
        step = max(1, len(rows) // _SAMPLE_ROWS)
        sample, _ = self.place(rows[::step], scales[::step])
        axes = np.random.default_rng(0).standard_normal((rows.shape[1], count))
        for _ in range(3):
            axes = np.linalg.qr((sample.T @ (sample @ axes.astype(np.float32))).astype(np.float64))[0]
        return replace(self, axes=axes.astype(np.float32))

    def place(self, rows: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows in this frame, and which of them are too far out to be bounded."""
        placed, too_far = np.empty(rows.shape, np.float32), np.empty(len(rows), np.bool_)
        _place(read_only(rows), read_only(scales), read_only(self.centre), self.scale, placed, too_far)
        return placed, too_far


def euclidean_factors(frame: Frame, rows: np.ndarray, scales: np.ndarray, as_query: bool) -> np.ndarray:
    """Rows such that query · reference is a lower bound of their squared distance in the frame.

    With axes, a row is its projection plus the length of what is left: by Cauchy-Schwarz, the product of two
    such lengths is at least the dot product of the two remainders.
    """
    width = rows.shape[1]
    kept = width if frame.axes is None else frame.axes.shape[1]
    drift = 0.0 if frame.axes is None else np.sqrt(kept) * (width + 2) * ROUNDING  # of a projection, relative
    slack = 4 * drift + 4 * (width + 8) * ROUNDING
    factors = np.zeros((len(rows), kept + 3), np.float32)
    strip_rows = max(1, _STRIP_CELLS // width)
    for strip in strips(len(rows), strip_rows):
        placed, too_far = frame.place(rows[strip], scales[strip])
        squares = np.einsum("ij,ij->i", placed, placed).astype(np.float64)
        out = factors[strip]
        out[:, :kept] = placed if frame.axes is None else placed @ frame.axes
        if frame.axes is not None:
            projected = np.einsum("ij,ij->i", out[:, :kept], out[:, :kept], dtype=np.float64)
            out[:, kept] = np.sqrt(np.maximum(squares - projected, 0) + 4 * drift * squares + UNDERFLOW)
        own, other = (kept + 1, kept + 2) if as_query else (kept + 2, kept + 1)
        out[:, own], out[:, other] = squares * (1 - slack) - UNDERFLOW, 1
        if as_query:
            out[:, : kept + 1] *= -2
        out[too_far] = 0
    return factors


@finite_kernel
def _reach(rows: np.ndarray, scales: np.ndarray, centre: np.ndarray) -> float:
    reach = 0.0
    for row in range(len(rows)):
        total = 0.0
        for i in range(rows.shape[1]):
            total += abs(rows[row, i] * scales[row] - centre[i])
        reach = max(reach, total)
    return reach / rows.shape[1]


@kernel
def _place(
    rows: np.ndarray,
    scales: np.ndarray,
    centre: np.ndarray,
    scale: float,
    out: np.ndarray,
    too_far: np.ndarray,
) -> None:
    for row in range(len(rows)):
        beyond = 0
        for i in range(rows.shape[1]):
            value = (rows[row, i] * scales[row] - centre[i]) * scale
            beyond += abs(value) > _FARTHEST
            out[row, i] = value
        too_far[row] = beyond > 0
        if beyond:
            out[row] = 0


@dataclass(frozen=True)
class ProductBounds:
    """Bounds on squared distances, from one matrix product. With `normalise`, between rows of length 1."""

    frame: Frame
    factors: np.ndarray
    normalise: bool

    @classmethod
    def of(cls, reference: np.ndarray, normalise: bool, axes: int | None = None) -> "ProductBounds":
        scales = row_scales(reference, normalise)
        frame = Frame.around(reference, scales)
        frame = frame if axes is None else frame.with_axes(reference, scales, axes)
        return cls(frame, euclidean_factors(frame, reference, scales, as_query=False), normalise)

    def to(self, queries: np.ndarray) -> tuple[Fill, float]:
        factors = euclidean_factors(self.frame, queries, row_scales(queries, self.normalise), as_query=True)

        def fill(strip: slice, out: np.ndarray) -> None:
            np.matmul(factors, self.factors[strip].T, out=out[:, : strip.stop - strip.start])

        return fill, self.frame.scale**2


def row_scales(rows: np.ndarray, normalise: bool) -> np.ndarray:
    if not normalise:
        return read_only(np.ones(len(rows)))
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    return read_only(np.divide(1, lengths, out=np.zeros(len(rows)), where=lengths > 0))
