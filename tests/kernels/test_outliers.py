import numpy as np
import pytest

from distclass.kernels.outliers import CAP, screen


@pytest.mark.parametrize(("rows", "width"), [(0, 3), (500, 37), (2**21 + 5, 1)])
def test_it_gives_what_numpy_gives(rows, width):
    random = np.random.default_rng(0)
    table = 3 * random.normal(size=(rows, 1 + width))
    table[random.random(table.shape) < 0.02] = np.nan
    table[random.random(table.shape) < 0.02] = 0
    mean, inverse, watched = random.normal(size=width), random.random(width) + 0.5, np.arange(width) % 9 == 0
    low, high, small, large = np.array([[-8], [7], [0.5], [-1 if width == 1 else 4]]) * np.ones(width)
    own = table[:, 1:] = (
        np.nan_to_num(table[:, 1:]) if width == 1 else table[:, 1:]
    )  # then every row is counted
    distances, is_odd, counts = screen(table, 1, np.array([mean, inverse, low, high, watched, small, large]))
    squares, size = np.nan_to_num((own - mean) * inverse) ** 2, np.abs(own)
    np.testing.assert_allclose(distances, [np.minimum(squares, CAP).sum(axis=1), squares.sum(axis=1)])
    np.testing.assert_array_equal(
        is_odd, ((own < low) | (own > high) | (np.isnan(own) & watched)).any(axis=1)
    )
    np.testing.assert_array_equal(
        counts, np.sum([np.isnan(own), (size < small) & (size > 0), size > large], axis=1)
    )
