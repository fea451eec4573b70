import numpy as np
import pytest
import scipy.special

from distclass.kernels.classes import likeliest, log_softmax, softmax
from distclass.kernels.dense import unusable_cells


@pytest.mark.parametrize("width", [1, 2, 7, 8, 30])
def test_softmax_is_scipys_and_a_rows_bits_do_not_depend_on_its_block(width):
    logits = np.random.default_rng(width).normal(1000, 30, (500, width))
    logits[3, 1:] = -np.inf
    for ours, theirs in ((softmax, scipy.special.softmax), (log_softmax, scipy.special.log_softmax)):
        whole = ours(logits.copy())
        np.testing.assert_allclose(whole, theirs(logits, axis=1), rtol=1e-13, atol=1e-15)
        np.testing.assert_array_equal(np.vstack([ours(row[None].copy()) for row in logits]), whole)


@pytest.mark.parametrize("shape", [(0, 3), (200, 1), (200, 4), (5, 40, 9), (6,)])
def test_the_likeliest_is_the_first_of_equals(shape):
    values = np.random.default_rng(0).integers(0, 3, shape).astype(float)
    values[:1] = np.nan if len(shape) > 1 else 0
    np.testing.assert_array_equal(likeliest(values), values.argmax(axis=-1), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_missing_value_hides_no_infinite_one(dtype):
    assert unusable_cells(np.array([[np.nan, 3]], dtype)) is unusable_cells(np.empty((0, 2), dtype)) is None
    for sign in (1, -1):
        assert unusable_cells(np.array([[np.nan, sign * np.inf]], dtype)).tolist() == [[False, True]]
