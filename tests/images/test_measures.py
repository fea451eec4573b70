import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage, stats
from skimage.feature import graycomatrix, graycoprops, local_binary_pattern

from distclass.images import geometry, measures
from distclass.images.geometry import resized
from distclass.images.measures import BLOBS, STRUCTURE, Structure
from distclass.kernels.filters import blurred, curvature
from distclass.kernels.texture import COOCCURRENCE_STATISTICS, edge_histograms
from tests.images.samples import noise

GREY = (0.5 + 0.15 * noise((45, 70), 1)).clip(0, 1)
EVERYWHERE = np.ones(GREY.shape, np.uint8)


def test_moments_match_scipy_and_are_zero_where_undefined():
    values = GREY.ravel().astype(float)
    assert_allclose(
        measures.moments(GREY), [values.mean(), values.std(), stats.skew(values), stats.kurtosis(values)]
    )
    assert_allclose(measures.moments(np.float32([0.3] * 7)), [0.3, 0, 0, 0])
    assert_array_equal(measures.moments(np.float32([])), 0)


def test_cooccurrence_matches_scikit_image_in_each_region():
    regions = np.digitize(noise(GREY.shape, 5, seed=1), [-1, 0]).astype(np.uint8)
    ours = measures.cooccurrence(GREY, regions, 2, 16, [1, 5, 9])
    theirs = {"contrast": "contrast", "energy": "ASM", "entropy": "entropy", "correlation": "correlation"}
    theirs |= {"difference_average": "dissimilarity", "homogeneity": "homogeneity"}
    for region in (1, 2):
        levels = np.where(regions == region, measures.quantised(GREY, 16), 16)
        matrices = graycomatrix(levels, [1, 5, 9], np.radians(measures.ANGLES), 17, symmetric=True)[:16, :16]
        for name, prop in theirs.items():
            assert_allclose(
                ours[region - 1, ..., COOCCURRENCE_STATISTICS.index(name)], graycoprops(matrices, prop)
            )


def test_cooccurrence_worked_example():
    # The pairs are (0, 0), (0, 1), (1, 1), (1, 1): sums 0, 1, 2, 2 and differences 0, 1, 0, 0.
    row = np.float32([[0, 0, 1, 1, 1]])
    across, _, down, _ = measures.cooccurrence(row, np.ones((1, 5), np.uint8), 1, 2, [1])[0, 0]
    found = dict(zip(COOCCURRENCE_STATISTICS, across, strict=True))
    assert found["sum_average"] == pytest.approx(1.25)
    assert found["sum_entropy"] == pytest.approx(stats.entropy([1, 1, 2]))
    assert found["difference_entropy"] == pytest.approx(stats.entropy([3, 1]))
    assert_array_equal(down, 0)


def test_patterns_match_scikit_image():
    levels = np.random.default_rng(0).permutation(GREY.size).reshape(GREY.shape)
    codes = local_binary_pattern(levels, 8, 1, "uniform")[1:-1, 1:-1].astype(int)
    assert_allclose(
        measures.patterns(levels.astype(np.float32), EVERYWHERE == 1),
        np.bincount(codes.ravel()) / codes.size,
    )


def test_a_flat_picture_has_one_pattern_at_any_brightness():
    for level in np.linspace(0, 1, 23, dtype=np.float32):
        assert measures.patterns(resized(np.full((7, 9), level), GREY.shape), EVERYWHERE == 1)[8] == 1


def test_edges_are_counted_where_they_lie_and_the_way_they_face():
    picture = np.zeros((8, 8), np.float32)
    picture[:, 2:] = 1
    expected = np.zeros((2, 2, 4))
    expected[:, 0, 0] = 8
    assert_allclose(edge_histograms(picture, 2, 4), expected)


@pytest.mark.parametrize("shape", [(1, 1), (3, 31), (45, 64), (45, 70)])
@pytest.mark.parametrize(("sigma", "step"), [(0.5, 1), (1.5, 1), (7, 4)])
def test_blur_matches_scipy(shape, sigma, step):
    grey = GREY[: shape[0], : shape[1]]
    expected = ndimage.gaussian_filter(grey, sigma, mode="nearest", truncate=3)[::step, ::step]
    assert_allclose(blurred(grey, sigma, step), expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 1), (7, 9), (30, 90), (44, 23), (100, 141)])
def test_resizing_matches_pillow(shape):
    colour, box = np.dstack([GREY, GREY**2, 1 - GREY]), (slice(2, 40), slice(5, 66))
    bands = [Image.fromarray(colour[box][..., band].copy()) for band in range(3)]
    expected = np.dstack([band.resize(shape[::-1], Image.Resampling.BILINEAR) for band in bands])
    assert_allclose(resized(colour, shape, box), expected, atol=1e-6)
    assert_allclose(resized(GREY, shape, box), expected[..., 0], atol=1e-6)


@pytest.mark.parametrize("radius", [1, 2, 5])
def test_mask_operations_match_scipy(radius):
    mask, square = noise((50, 60), 4) > -0.7, np.ones((2 * radius + 1,) * 2)
    assert_array_equal(geometry.grown(mask, radius), ndimage.binary_dilation(mask, square))
    assert_array_equal(geometry.eroded(mask, radius), ndimage.binary_erosion(mask, square))
    assert_array_equal(geometry.filled(mask), ndimage.binary_fill_holes(mask))


def test_curvature_of_a_quadratic():
    down, across = np.indices((5, 5), np.float32)
    found = [part[2, 2] for part in curvature(9 * across**2 + 4 * across * down + 3 * down**2)]
    assert_allclose(found, [12, 6, 4, np.sqrt(52), 14], rtol=1e-6)


def described(grey):
    structure, region = Structure.of(np.float32(grey), 1.5), np.ones(grey.shape, bool)
    return dict(
        zip(STRUCTURE + BLOBS, [*structure.statistics(region), *structure.blobs(region, region)], strict=True)
    )


def test_structure_tells_ridges_from_valleys_and_lines_from_spots():
    lines, spots = 0.005 * noise((2, 80, 80), 0)
    lines[:, 8::16] += 1
    spots[8::16, 8::16] += 1
    bright, dark, spotted = described(lines), described(-lines), described(spots)
    assert bright["polarity"] < -0.3
    assert dark["polarity"] == pytest.approx(-bright["polarity"])
    assert bright["alignment"] > spotted["alignment"]
    assert bright["directed_ratio"] == pytest.approx(0, abs=0.01)  # one eigenvalue of a line is 0
    assert spotted["directed_ratio"] > 0.2  # a spot's flanks are saddles
    assert spotted["bright_to_dark_p99.5"] > 1 > bright["bright_to_dark_p99.5"]


def test_only_the_strength_of_a_structure_depends_on_contrast():
    full, half = described(GREY), described(GREY / 2)
    assert full.pop("strength") - half.pop("strength") == pytest.approx(np.log(2), abs=1e-3)
    assert half == pytest.approx(full, abs=1e-3)
