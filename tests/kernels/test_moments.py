import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from distclass.kernels.moments import Moments, merge_moments


def test_merge_worked_by_hand():
    none = np.zeros(1, np.int64)
    first = Moments.of(np.array([[1.0], [3.0]]), none, np.zeros(2, int), 1)
    second = Moments.of(np.array([[8.0], [np.nan]]), none, np.zeros(2, int), 1)
    merged = first + second
    assert (merged.count.item(), merged.mean.item(), merged.squares.item()) == (3, 4, 9 + 1 + 16)


@settings(max_examples=40)
@given(st.lists(st.integers(0, 60), max_size=6), st.sampled_from([0, 1e8]))
def test_any_cut_gives_the_moments_of_the_whole(cuts, offset):
    random = np.random.default_rng(0)
    rows = np.column_stack([random.normal(size=60) + offset, random.integers(0, 3, 60), np.full(60, 0.1)])
    rows[random.random((60, 3)) < 0.2] = np.nan
    groups, levels = np.arange(60) % 2, np.array([0, 3, 0])
    pieces = zip(np.split(rows, sorted(cuts)), np.split(groups, sorted(cuts)), strict=True)
    merged = merge_moments([Moments.of(piece, levels, of_piece, 2) for piece, of_piece in pieces])
    for group in range(2):
        own = rows[groups == group]
        np.testing.assert_allclose(merged.mean[group], np.nanmean(own, axis=0), rtol=1e-12)
        np.testing.assert_allclose(merged.variance[group, :2], np.nanvar(own[:, :2], axis=0), rtol=1e-6)
        assert merged.variance[group, 2] == 0
        assert merged.categories[group].tolist() == [(own[:, 1] == code).sum() for code in range(3)]
