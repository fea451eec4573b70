"""Lower bounds on Manhattan distances: from rows rounded to bytes where that is fine enough, else from float32."""

from dataclasses import dataclass

import numpy as np

from distclass.kernels.jit import finite_kernel, kernel, read_only
from distclass.kernels.knn.bounds import ROUNDING, UNDERFLOW, Fill, Frame

_CLIPPED_SHARE = 0.005  # of the values, at each end
_LANES = 16  # bytes that one instruction takes


@dataclass(frozen=True)
class FloatBounds:
    frame: Frame
    placed: np.ndarray
    slack: np.ndarray

    @classmethod
    def of(cls, reference: np.ndarray) -> "FloatBounds":
        ones = read_only(np.ones(len(reference)))
        frame = Frame.around(reference, ones)
        placed, _ = frame.place(reference, ones)
        return cls(frame, placed, _float_slack(placed))

    def to(self, queries: np.ndarray) -> tuple[Fill, float]:
        placed, too_far = self.frame.place(queries, np.ones(len(queries)))
        slack = _float_slack(placed)

        def fill(strip: slice, out: np.ndarray) -> None:
            _float_bounds(placed, slack, read_only(self.placed[strip]), read_only(self.slack[strip]), out)
            out[too_far] = 0

        return fill, self.frame.scale


@dataclass(frozen=True)
class ByteBounds:
    """Processors sum the differences of many bytes in one instruction.

    Clipping to the bytes' range can only shorten a distance, and each row's rounding is added up as its slack.
    """

    origin: np.ndarray
    scale: float
    codes: np.ndarray
    slack: np.ndarray

    @classmethod
    def of(cls, reference: np.ndarray) -> "ByteBounds":
        sample = reference[:: max(1, len(reference) // 400)].astype(np.float64)
        origin = np.quantile(sample, _CLIPPED_SHARE, axis=0)
        scale = 255 / max(float(np.quantile(sample - origin, 1 - _CLIPPED_SHARE)), UNDERFLOW)
        return cls(origin, scale, *_as_bytes(reference, origin, scale))

    def to(self, queries: np.ndarray) -> tuple[Fill, float]:
        codes, slack = _as_bytes(queries, self.origin, self.scale)

        def fill(strip: slice, out: np.ndarray) -> None:
            _byte_bounds(codes, slack, read_only(self.codes[strip]), read_only(self.slack[strip]), out)

        return fill, self.scale


def _as_bytes(rows: np.ndarray, origin: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    codes = np.zeros((len(rows), -(-rows.shape[1] // _LANES) * _LANES), np.uint8)
    slack = np.empty(len(rows), np.float32)
    _round_rows(read_only(rows), read_only(origin), scale, codes, slack)
    return codes, slack


@finite_kernel
def _round_rows(
    rows: np.ndarray, origin: np.ndarray, scale: float, codes: np.ndarray, slack: np.ndarray
) -> None:
    for row in range(len(rows)):
        moved = 0.0
        for i in range(rows.shape[1]):
            value = (rows[row, i] - origin[i]) * scale
            value = value if value > 0.0 else 0.0
            value = value if value < 255.0 else 255.0
            code = np.int32(value + 0.5)
            codes[row, i] = code
            moved += abs(value - code)
        slack[row] = moved + 1024 * ROUNDING * rows.shape[1]  # the bound itself is a float32


@kernel
def _byte_bounds(
    queries: np.ndarray, query_slack: np.ndarray, reference: np.ndarray, slack: np.ndarray, out: np.ndarray
) -> None:
    last, strip = len(queries) - 1, max(1, 2**14 // queries.shape[1])
    for start in range(0, len(reference), strip):
        for q0 in range(0, len(queries), 4):
            q1, q2, q3 = min(q0 + 1, last), min(q0 + 2, last), min(q0 + 3, last)
            for row in range(start, min(start + strip, len(reference))):
                a = b = c = d = np.int32(0)
                for i in range(queries.shape[1]):
                    value = reference[row, i]
                    a = _add_difference(a, queries[q0, i], value)
                    b = _add_difference(b, queries[q1, i], value)
                    c = _add_difference(c, queries[q2, i], value)
                    d = _add_difference(d, queries[q3, i], value)
                for q, total in ((q0, a), (q1, b), (q2, c), (q3, d)):
                    out[q, row] = np.float32(total) - query_slack[q] - slack[row]


@kernel
def _add_difference(total: np.int32, a: np.uint8, b: np.uint8) -> np.int32:
    """In 32 bits throughout, which is the form that the compiler knows the instruction by."""
    return np.int32(total + np.int32(abs(np.int32(np.int32(a) - np.int32(b)))))


def _float_slack(placed: np.ndarray) -> np.ndarray:
    """Each row's share of the rounding error of a float32 Manhattan distance."""
    return (2 * (placed.shape[1] + 4) * ROUNDING * _absolute_sums(placed) + UNDERFLOW).astype(np.float32)


@finite_kernel
def _float_bounds(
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
