import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from distclass.kernels.knn import ReferenceIndex, memberships, merge_neighbours, search

METRICS = {"euclidean": "euclidean", "manhattan": "cityblock", "cosine": "cosine"}


def direct(queries, reference, metric, k, hidden=None):
    distances = cdist(queries.astype(np.float64), reference.astype(np.float64), METRICS[metric])
    if hidden is not None:
        distances[hidden] = np.inf
    rows = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, rows, 1), rows


def found(queries, reference, metric, k, **more):
    return search(queries, reference, ReferenceIndex.build(reference, metric, k), k, **more)


def assert_exact(queries, reference, metric, k):
    neighbours, (distances, rows) = (
        found(queries, reference, metric, k),
        direct(queries, reference, metric, k),
    )
    np.testing.assert_array_equal(neighbours.rows, rows)
    np.testing.assert_allclose(neighbours.distances(metric), distances, rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_matches_direct_distances(metric, dtype):
    random = np.random.default_rng(0)
    assert_exact(
        random.normal(size=(71, 19)).astype(dtype), random.normal(size=(503, 19)).astype(dtype), metric, 7
    )


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e3), (np.float64, 1e8)])
def test_large_offsets_do_not_change_neighbours(metric, dtype, offset):
    rows = np.random.default_rng(1).normal(size=(600, 24))
    rows[::2] += offset  # two far clusters: no single centre brings both near zero
    rows[1::2] -= offset
    assert_exact(rows[:60].astype(dtype), rows[60:].astype(dtype), metric, 5)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize(
    ("reference_scale", "query_scale"), [(1e-30, 1e-30), (1e14, 1e14), (1e-8, 1e6), (1, 1e-20)]
)
def test_extreme_scales(metric, reference_scale, query_scale):
    random = np.random.default_rng(2)
    queries, reference = (
        random.normal(size=(9, 6)) * query_scale,
        random.normal(size=(200, 6)) * reference_scale,
    )
    distances, _ = direct(queries, reference, metric, 3)
    np.testing.assert_allclose(found(queries, reference, metric, 3).distances(metric), distances, rtol=1e-14)


@pytest.mark.parametrize("metric", METRICS)
def test_coarse_bounds_are_used_where_they_prune_and_stay_exact(metric):
    random = np.random.default_rng(3)
    rows = random.normal(size=(4100, 10)) @ random.normal(size=(10, 160)) + 0.05 * random.normal(
        size=(4100, 160)
    )
    rows[::97, ::5] *= 30  # far beyond what the bytes' range covers
    rows = (rows + 100).astype(np.float32)
    assert ReferenceIndex.build(rows[100:], metric, 5).coarse
    assert_exact(rows[:130], rows[100:], metric, 5)


@pytest.mark.parametrize("scale", [1e-22, 1, 1e14, 2e18])
def test_wide_rows_that_float32_cannot_tell_apart_are_ranked_exactly(scale):
    random = np.random.default_rng(5)
    reference = (scale * (random.normal(size=200) + 1e-7 * random.normal(size=(300, 200)))).astype(np.float32)
    assert_exact((scale * random.normal(size=(5, 200))).astype(np.float32), reference, "euclidean", 3)


def test_noise_takes_the_plain_product():
    noise = np.random.default_rng(4).normal(size=(4000, 160))
    assert not ReferenceIndex.build(noise, "euclidean", 5).coarse


@settings(max_examples=60)
@given(
    st.integers(0, 2**31), st.sampled_from(["euclidean", "manhattan"]), st.integers(1, 12), st.integers(1, 40)
)
def test_ties_go_to_the_lower_row_however_the_reference_is_cut(seed, metric, k, block_rows):
    random = np.random.default_rng(seed)
    queries, reference = (random.integers(0, 3, (rows, 3)).astype(float) for rows in (11, 40))
    starts = range(0, 40, block_rows)  # k is often larger than a block
    parts = [
        found(queries, reference[start : start + block_rows], metric, k, first_row=start) for start in starts
    ]
    np.testing.assert_array_equal(
        merge_neighbours(parts[::-1]).rows, direct(queries, reference, metric, k)[1]
    )


def test_masks_hide_the_own_fold():
    rows, folds = np.random.default_rng(5).normal(size=(150, 4)), np.arange(150) % 5
    neighbours = found(rows, rows, "euclidean", 6, query_masks=folds, reference_masks=folds)
    np.testing.assert_array_equal(
        neighbours.rows, direct(rows, rows, "euclidean", 6, folds[:, None] == folds)[1]
    )


def test_fewer_rows_than_k_are_padded():
    neighbours = found(np.zeros((1, 2)), np.array([[3.0, 4.0]]), "euclidean", 3)
    assert neighbours.rows.tolist() == [[0, -1, -1]]
    assert neighbours.distances("euclidean").tolist() == [[5, np.inf, np.inf]]


def test_a_zero_vector_is_at_cosine_distance_one():
    neighbours = found(np.array([[1.0, 0], [0, 0]]), np.array([[-1.0, 0], [0, 0], [2, 0]]), "cosine", 3)
    assert neighbours.rows.tolist() == [[2, 1, 0], [0, 1, 2]]
    assert neighbours.distances("cosine").tolist() == [[0, 1, 2], [1, 1, 1]]


def test_membership_formula():
    distances, labels = np.array([[0.0, 1, 3, np.inf]]), np.array([[0, 1, 1, 2]])
    # inverse: class 0 has 1/1, class 1 has 1/2 + 1/4
    np.testing.assert_allclose(memberships(distances, labels, np.ones(3), "inverse"), [[4 / 7, 3 / 7, 0]])
    np.testing.assert_allclose(memberships(distances, labels, np.ones(3), "uniform"), [[1 / 3, 2 / 3, 0]])
    np.testing.assert_allclose(
        memberships(distances, labels, np.array([2, 1, 1]), "uniform"), [[0.5, 0.5, 0]]
    )


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_ties_and_masks_hold_across_tiles_of_queries_and_strips_of_sorted_rows(metric):
    random = np.random.default_rng(6)
    queries, reference = (np.sort(random.integers(0, 30, (rows, 2)), axis=0) * 1.0 for rows in (2003, 1001))
    own, masks = random.integers(0, 3, 2003), random.integers(0, 3, 1001)
    neighbours = found(queries, reference, metric, 40, query_masks=own, reference_masks=masks)
    np.testing.assert_array_equal(
        neighbours.rows, direct(queries, reference, metric, 40, own[:, None] == masks)[1]
    )
