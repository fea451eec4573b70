"""The four kernels, each computed from squared distances, so that one matrix product serves them all."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distclass.kernels.jit import finite_kernel, kernel, read_only, strips

_LOWEST_EXPONENT = np.float32(
    -50
)  # e^-50 is nothing beside 1, and smaller values breed slow subnormal numbers
_CACHED_CELLS = 2**16
_TILE_ROWS = 1024
_SINGLE_FROM_WIDTH = 128
_SINGLE_UP_TO_STEEPNESS = 32.0
_SMOOTH, _SMOOTH_FROM_WIDTH = 2.0, 32


@dataclass(frozen=True)
class Points:
    """Rows moved close to zero, where a matrix product gives their distances without cancellation."""

    values: np.ndarray
    squares: np.ndarray  # of the moved rows
    raw_squares: np.ndarray  # of the rows where they were
    centre: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, dtype: Any, centre: np.ndarray | None = None) -> "Points":
        centre = _centre_of(rows) if centre is None else centre
        moved = np.subtract(rows, centre, dtype=np.result_type(rows, dtype)) if centre.any() else rows
        values = moved.astype(dtype, copy=False)
        squares = _squares(read_only(values))
        return cls(values, squares, squares if values is rows else _squares(read_only(rows)), centre)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | np.ndarray) -> "Points":
        return Points(self.values[rows], self.squares[rows], self.raw_squares[rows], self.centre)

    def distances_to(self, others: "Points") -> np.ndarray:
        products = self.values @ others.values.T
        _products_to_distances(products, read_only(self.squares), read_only(others.squares))
        return products

    def mutual_distances(self) -> np.ndarray:
        """All squared distances, in float32 and exactly symmetric. Each tile is multiplied once."""
        distances = np.empty((len(self), len(self)), np.float32)
        tiles = strips(len(self), _TILE_ROWS)
        for place, down in enumerate(tiles):
            for across in tiles[place:]:
                tile = self[down].distances_to(self[across])
                distances[down, across] = tile
                if across != down:
                    distances[across, down] = tile.T
        np.fill_diagonal(distances, 0)
        return distances


@dataclass(frozen=True)
class Kernel:
    kernel: str
    gamma: float = 0.0
    degree: int = 0
    coef0: float = 0.0

    @classmethod
    def of(cls, params: dict[str, Any]) -> "Kernel":
        return cls(**{key: params[key] for key in ("kernel", "gamma", "degree", "coef0") if key in params})

    @property
    def decision_dtype(self) -> Any:
        """Only the RBF's values are bounded by 1; the others' sums cancel, and need the digits."""
        return np.float32 if self.kernel == "rbf" else np.float64

    def values(self, distances: np.ndarray, down: np.ndarray, across: np.ndarray, dtype: Any) -> np.ndarray:
        """Kernel values from squared distances and the `raw_squares` of the rows down and across."""
        out = np.empty(distances.shape, dtype)
        step = max(1, _CACHED_CELLS // max(1, distances.shape[1]))
        with np.errstate(over="ignore", invalid="ignore"):
            for strip in strips(len(out), step):
                self._fill(distances[strip], down[strip], across, out[strip])
        return out

    def between(self, down: Points, across: Points) -> np.ndarray:
        return self.values(down.distances_to(across), down.raw_squares, across.raw_squares, np.float32)

    def overflows(self, raw_squares: np.ndarray) -> bool:
        """Whether a value between rows of these squared lengths could be too large for float32."""
        if self.kernel != "poly":
            return False
        largest = self.gamma * float(raw_squares.max(initial=0)) + abs(self.coef0)
        return bool(largest > 1 and self.degree * np.log10(largest) > 37)

    def _fill(self, distances: np.ndarray, down: np.ndarray, across: np.ndarray, out: np.ndarray) -> None:
        if self.kernel == "rbf":
            _exponents(read_only(distances), distances.dtype.type(-min(self.gamma, 1e38)), out)
            np.exp(out, out=out)
        elif self.kernel == "linear":
            # x·y less terms in x alone and in y alone. The coefficients sum to zero, so those only shift the bias.
            np.multiply(distances, -0.5, out=out)
        else:
            inner = (down[:, None] + across - distances) * (self.gamma / 2) + self.coef0
            out[:] = np.tanh(inner) if self.kernel == "sigmoid" else _power(inner, self.degree)


def product_dtype(dtype: Any, width: int, spread: float, kernels: list[Kernel]) -> Any:
    """float32 where it doubles the speed and no kernel is steep enough to show its rounding."""
    steepness = max(kernel.gamma for kernel in kernels) * spread
    if (
        all(kernel.kernel == "rbf" for kernel in kernels)
        and steepness <= _SMOOTH
        and width >= _SMOOTH_FROM_WIDTH
    ):
        return np.float32  # the solver rounds such a kernel's values as much, whatever the rows' own type
    gentle = steepness <= _SINGLE_UP_TO_STEEPNESS
    return np.float32 if dtype == np.float32 and width >= _SINGLE_FROM_WIDTH and gentle else np.float64


def _centre_of(rows: np.ndarray) -> np.ndarray:
    """A robust middle; zero, which spares a copy of the rows, if that is as near to them."""
    sample = rows[:: max(1, len(rows) // 32)].astype(np.float64)
    middle = np.sort(sample, axis=0)[len(sample) // 2] if len(rows) else np.zeros(rows.shape[1])
    helps = len(rows) > 0 and middle @ middle > np.median(((sample - middle) ** 2).sum(axis=1))
    return (middle * helps).astype(rows.dtype)


def _power(base: np.ndarray, degree: int) -> np.ndarray:
    """By squaring, which is many times as fast as `**`."""
    if degree <= 1:
        return base if degree else np.ones_like(base)
    half = _power(base * base, degree // 2)
    return half * base if degree % 2 else half


@kernel
def _exponents(distances: np.ndarray, factor: np.floating, out: np.ndarray) -> None:
    for i in range(len(out)):
        for j in range(out.shape[1]):
            exponent = distances[i, j] * factor
            out[i, j] = _LOWEST_EXPONENT if exponent < _LOWEST_EXPONENT else exponent


@finite_kernel
def _squares(rows: np.ndarray) -> np.ndarray:
    squares = np.empty(len(rows))
    for row in range(len(rows)):
        total = 0.0
        for i in range(rows.shape[1]):
            total += np.float64(rows[row, i]) ** 2
        squares[row] = total
    return squares


@finite_kernel
def _products_to_distances(products: np.ndarray, down: np.ndarray, across: np.ndarray) -> None:
    for i in range(len(down)):
        for j in range(len(across)):
            distance = (down[i] + across[j]) - 2.0 * products[i, j]
            products[i, j] = distance if distance > 0.0 else 0.0
