"""Find the optic disc and the macula in a posed retina, and say when the evidence for either is weak."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from distclass.images.extractors.retina import DIAMETER, STEP, Point, Retina, coarse, without_vessels
from distclass.images.geometry import resized_mask
from distclass.kernels.filters import blurred

Scores = NDArray[np.floating]  # on the coarse grid

DOUBTFUL_DISC = "The optic disc is doubtful: no one spot stands out as bright and crossed by vessels."
DOUBTFUL_MACULA = "The macula is doubtful: more than one spot could be it."

_DISC_TO_MACULA = 0.31 * DIAMETER  # in the usual field of 45 degrees
_NEAREST_MACULA = 110  # to the disc
_SAME_SPOT = 80
_SURE_DISC = 4  # the least `_evidence`
_SURE_MACULA = 1
_TIE = 0.25  # so small a lead is none, however clear the spot


@dataclass(frozen=True)
class Landmarks:
    disc: Point
    macula: Point
    doubts: tuple[str, ...] = ()


def find_landmarks(retina: Retina) -> Landmarks:
    height, width = retina.inside.shape
    disc, is_sure = _find_disc(retina)
    score = _macula_score(retina, disc, _beside(disc, retina) if is_sure else (height / 2, width / 2))
    doubts = {DOUBTFUL_DISC: not is_sure, DOUBTFUL_MACULA: _evidence(score, retina) < _SURE_MACULA}
    return Landmarks(disc, _best(score, retina), tuple(doubt for doubt, holds in doubts.items() if holds))


def find_landmarks_v1(retina: Retina) -> Landmarks:
    bright, vessels, off_level = _disc_signs(retina)
    disc = _best(bright + 1.2 * vessels - 8 * off_level, retina)
    dark = -retina.coarse_mean(without_vessels(retina.contrast[1]), 10)
    astray = coarse(retina.distance_from(_beside(disc, retina))) / 30
    return Landmarks(disc, _best(_damped(_standard(dark)) - astray**2 / 2, retina))


def _find_disc(retina: Retina) -> tuple[Point, bool]:
    """Give its place, and whether that is sure."""
    bright, vessels, off_level = _disc_signs(retina)
    # Lesions and reflections are bright too, and lie in the middle more often than the disc does.
    middle = np.exp(-((np.linspace(-1, 1, bright.shape[1]) / 0.35) ** 2))
    score = bright + 1.2 * vessels - 8 * off_level - 1.5 * middle
    # The vessels are as thick above and below the disc as on it, so brightness has the last word.
    down, across = (np.indices(score.shape) + 0.5) * STEP - np.reshape(_best(score, retina), (2, 1, 1))
    nearby = np.where((abs(down) < 130) & (abs(across) < 40), bright + 0.3 * vessels - 4 * off_level, -np.inf)
    return _best(nearby, retina), _evidence(score, retina) >= _SURE_DISC


def _disc_signs(retina: Retina) -> tuple[Scores, Scores, Scores]:
    """Brightness; thick upright vessels, which a bright lesion lacks; and the way from the middle row."""
    green = blurred(retina.contrast[1], 1.5)
    upright = ndimage.grey_closing(green, (1, 13)) - green
    vessels = retina.coarse_mean(ndimage.uniform_filter1d(upright, 140, axis=0), 12)
    glow = without_vessels(retina.contrast[0] + green)
    bright = retina.coarse_mean(glow, 12) - retina.coarse_mean(glow, 36)
    return _standard(bright), _standard(vessels), np.linspace(-1, 1, len(bright))[:, None] ** 2


def _beside(disc: Point, retina: Retina) -> Point:
    """The macula's usual place: from the disc towards the middle, and a little lower."""
    height, width = retina.inside.shape
    side = 1 if disc[1] < width / 2 else -1
    reach = max(_DISC_TO_MACULA, 0.95 * abs(disc[1] - width / 2))  # a disc at the rim means a narrow field
    return (disc[0] + 12 + height / 2) / 2, disc[1] + side * reach


def _macula_score(retina: Retina, disc: Point, expected: Point) -> Scores:
    """A dark spot as small as the fovea. A clear one wins even far from where it was expected."""
    green = without_vessels(retina.contrast[1])
    spot = _standard(retina.coarse_mean(green, 30) - retina.coarse_mean(green, 10))
    from_disc, astray = (coarse(retina.distance_from(point)) for point in (disc, expected))
    return _damped(spot) * (from_disc > _NEAREST_MACULA) - 1.2 * np.log1p((astray / 40) ** 2)


def _standard(score: Scores) -> Scores:
    return (score - score.mean()) / (score.std() + np.float32(1e-6))


def _damped(darkness: Scores) -> Scores:
    """Or any deep shadow would win."""
    return 3 * np.arcsinh(darkness.clip(min=0) / 3)


def _in_view(score: Scores, retina: Retina) -> Scores:
    return np.where(resized_mask(retina.inside, score.shape), score, -np.inf)


def _best(score: Scores, retina: Retina) -> Point:
    row, column = np.unravel_index(_in_view(score, retina).argmax(), score.shape)
    return float((row + 0.5) * STEP), float((column + 0.5) * STEP)


def _evidence(score: Scores, retina: Retina) -> float:
    """The best spot's lead over every other, plus half its score: it must be both unrivalled and clear."""
    score = _in_view(score, retina)
    elsewhere = coarse(retina.distance_from(_best(score, retina))) > _SAME_SPOT
    lead = float(score.max()) - float(np.where(elsewhere, score, -np.inf).max())
    return lead + float(score.max()) / 2 if lead > _TIE else 0
