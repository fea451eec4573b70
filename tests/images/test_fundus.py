import numpy as np
import pytest
from numpy.testing import assert_allclose

from distclass.images.decode import ImageError
from distclass.images.extractors import get_extractor
from distclass.images.extractors.landmarks import DOUBTFUL_DISC, DOUBTFUL_MACULA, find_landmarks
from distclass.images.extractors.retina import posed_retina, without_vessels
from tests.images.samples import fundus

FUNDUS = get_extractor("fundus")
HEALTHY = fundus()


def landmarks(pixels):
    return find_landmarks(posed_retina(pixels))


def test_disc_and_macula_are_found_in_either_eye_within_any_frame():
    left, right = landmarks(HEALTHY), landmarks(np.pad(HEALTHY[:, ::-1], ((20, 20), (130, 90), (0, 0))))
    assert_allclose([left.disc, left.macula], [(250, 110), (270, 280)], atol=10)
    assert_allclose([right.disc, right.macula], [(250, 402), (270, 232)], atol=10)


def test_landmarks_are_flagged_where_the_evidence_is_weak():
    assert landmarks(HEALTHY).doubts == ()
    without_disc = landmarks(fundus(disc=(250, -200)))
    assert without_disc.doubts == (DOUBTFUL_DISC,)
    assert_allclose(without_disc.macula, (270, 280), atol=25)
    two_spots = np.minimum(fundus(macula=(190, 270)), fundus(macula=(330, 270)))
    assert landmarks(two_spots).doubts == (DOUBTFUL_MACULA,)


def test_a_network_is_shown_the_macula_wherever_it_lies():
    region = FUNDUS._region("macula", fundus(macula=(300, 300)), 16)[..., 1]
    assert_allclose(np.unravel_index(region.argmin(), region.shape), (7.5, 7.5), atol=1)


def test_the_mask_holds_the_macula_but_not_the_disc_or_the_surround():
    mask = FUNDUS.mask(HEALTHY)
    assert mask[230:310, 240:320].all()
    assert not mask[220:280, 80:140].any()
    assert not mask[HEALTHY[..., 0] == 0].any()


def test_uneven_light_and_a_colour_cast_cancel():
    cast = HEALTHY * np.float32([0.8, 1.2, 1]) * np.linspace(0.7, 1, 512, dtype=np.float32)[:, None]
    middle = np.s_[:, 170:370, 180:380]
    assert_allclose(posed_retina(cast).contrast[middle], posed_retina(HEALTHY).contrast[middle], atol=0.02)


def test_vessels_are_filled_in_and_bright_spots_are_kept():
    spot = np.zeros((40, 40), np.float32)
    spot[8:12, 8:12] = 1
    with_vessel = spot.copy()
    with_vessel[:, 25:29] = -1
    assert_allclose(without_vessels(with_vessel), spot)


def test_drusen_show_as_bright_blobs():
    blobs = FUNDUS.feature_names.index("macula_bright_p99.5_s1.6")
    assert FUNDUS.measure(fundus(drusen=25))[blobs] > FUNDUS.measure(HEALTHY)[blobs] + np.log(2)


def test_a_black_photograph_is_an_error():
    with pytest.raises(ImageError, match="No retina was found"):
        FUNDUS.measure(np.zeros((300, 300, 3), np.float32))
