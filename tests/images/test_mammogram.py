import itertools
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import distclass
from distclass.images.decode import ImageError
from distclass.images.extractors import get_extractor
from distclass.images.extractors.breast import posed_breast
from distclass.images.extractors.mammogram import fuzzy_centres
from distclass.images.extractors.muscle import DOUBTFUL_MUSCLE, NO_MUSCLE, find_muscle
from tests.images.samples import craniocaudal, dicom, mammogram

DEFAULT = get_extractor("mammogram")
OLIVER = get_extractor("mammogram", {"features": "oliver"})
BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "mammogram_speed.py"

# VmHWM starts afresh in a new program; ru_maxrss would inherit the peak of the test runner.
PEAK_MEMORY = """
import re, sys
from pathlib import Path
from distclass.images.decode import decode
from distclass.images.extractors import get_extractor
pixels = decode(Path(sys.argv[1]).read_bytes()).pixels
assert pixels.shape == (4664, 3064)
for features in ("default", "oliver"):
    get_extractor("mammogram", {"features": features}).measure(pixels)
print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


def named(extractor, pixels):
    return dict(zip(extractor.feature_names, extractor.measure(pixels), strict=True))


def test_the_mask_drops_the_label_the_tape_and_the_muscle():
    mask = DEFAULT.mask(mammogram())
    assert mask[150:380, 60:160].all()
    assert not mask[:, 265:].any()
    assert not mask[:100, :65].any()


def test_a_view_without_muscle_keeps_its_corner():
    assert DEFAULT.mask(mammogram(muscle=False))[5:100, 5:65].all()


@pytest.mark.parametrize("seed", range(6))
def test_a_strand_of_tissue_is_not_taken_for_the_muscle(seed):
    pixels, corner = craniocaudal(seed), np.s_[10:60, 5:40]
    assert not get_extractor("mammogram", {"version": 1}).mask(pixels)[corner].any()
    assert DEFAULT.mask(pixels)[corner].all()


def test_a_muscle_with_a_broken_edge_is_left_in_and_flagged():
    pixels = mammogram()
    assert not posed_breast(pixels, find_muscle).doubts
    pixels[30:90, :170] = pixels[30:90, :1]
    assert posed_breast(pixels, find_muscle).doubts == (DOUBTFUL_MUSCLE,)
    assert DEFAULT.mask(pixels)[5:100, 5:65].all()


def test_a_network_is_shown_the_gland_whichever_way_the_breast_faces():
    left = mammogram(gland=0.4, shape=(384, 288))
    region = DEFAULT._region("gland", left, 32)
    assert_allclose(DEFAULT._region("gland", left[:, ::-1], 32), region, atol=1e-3)
    assert_allclose(np.unravel_index(region.argmax(), region.shape), (16, 16), atol=5)


@pytest.mark.parametrize("extractor", [DEFAULT, OLIVER], ids=repr)
def test_left_and_right_give_the_same_features(extractor):
    left = mammogram(shape=(384, 288))
    assert_allclose(extractor.measure(left[:, ::-1]), extractor.measure(left), rtol=1e-3, atol=1e-3)


def test_every_breast_is_brought_to_one_scale():
    small = mammogram()
    large = np.pad(np.kron(small, np.ones((3, 3), np.float32)), ((0, 0), (150, 150)))
    assert_allclose(
        posed_breast(large, find_muscle).grey.shape, posed_breast(small, find_muscle).grey.shape, rtol=0.03
    )


def test_more_gland_is_more_tissue_above_the_fat_level():
    shares = [named(DEFAULT, mammogram(gland))["above_fat_0.1"] for gland in (0, 0.2, 0.4)]
    assert shares[0] < shares[1] < shares[2]


def test_olivers_226_features_split_the_breast_in_two():
    features = named(OLIVER, mammogram())
    assert len(features) == 226
    assert features["fatty_area"] + features["dense_area"] == pytest.approx(1)
    assert features["fatty_mean"] < features["dense_mean"]


def test_fuzzy_centres_find_two_peaks_or_the_only_one():
    assert_allclose(fuzzy_centres(np.bincount([9, 10, 11] * 3 + [199, 200, 201])), [10, 200], atol=0.01)
    assert_allclose(fuzzy_centres(np.bincount([7, 7, 7])), [7, 7])


def test_a_blank_film_is_an_error():
    with pytest.raises(ImageError, match="No breast was found"):
        DEFAULT.measure(np.zeros((300, 300), np.float32))


@pytest.mark.parametrize("extractor", [DEFAULT, OLIVER], ids=repr)
def test_features_match_plain_scipy_and_scikit_image(extractor):
    benchmark, pixels = runpy.run_path(str(BENCHMARK)), mammogram()
    plain = benchmark["PLAIN"][extractor.settings["features"]](posed_breast(pixels, find_muscle))
    assert_allclose(extractor.measure(pixels), plain, **benchmark["TOLERANCE"])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_full_size_mammogram_needs_under_500_mb(shared_data):
    pytest.importorskip("pydicom")
    command = [sys.executable, "-c", PEAK_MEMORY, str(shared_data / "dicom" / "MG1_J2KI")]
    assert int(subprocess.check_output(command)) * 1024 < 500e6


@pytest.mark.slow
def test_an_oblique_view_in_which_no_muscle_is_found_is_flagged(tmp_path):
    pictures = {"muscle": mammogram(), "lopsided": mammogram(muscle=False), "even": craniocaudal(0)}
    (data := tmp_path / "data").mkdir()
    for (name, pixels), view in itertools.product(pictures.items(), ["MLO", "CC", ""]):
        (data / f"{name} {view}").write_bytes(dicom((pixels * 255).astype(np.uint8), 8, ViewPosition=view))
    distclass.ingest(data, tmp_path / "store", extractor="mammogram")
    warnings = distclass.read(tmp_path / "store").set_index("id")["warning"].dropna()
    assert warnings.to_dict() == dict.fromkeys(["even MLO", "lopsided ", "lopsided MLO"], NO_MUSCLE)
