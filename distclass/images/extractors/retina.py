"""Find the field of view, the optic disc and the macula in a fundus photograph, and even out its light."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from distclass.images.geometry import (
    Crop,
    as_colour,
    bounding_box,
    eroded,
    filled,
    is_sliver,
    largest_part,
    opened,
    resized,
    resized_mask,
    scaled_shape,
    shrunk,
)
from distclass.images.picture import AnyPixels, ImageError, Mask, Pixels
from distclass.kernels.filters import blurred

Point = tuple[float, float]  # row, column
LandmarkFinder = Callable[[Pixels, Mask], tuple[Point, Point]]  # the disc and the macula

DIAMETER = 512  # pixels across a posed field; every length below is in these pixels
_SEARCH_SIDE = 256
_FEWEST_PIXELS = 400
_RIM = 8
_STEP = 4  # landmarks and light are smooth enough to be found on every fourth pixel
_DARKEST = 0.04  # added before a logarithm, which would otherwise magnify the noise of dark parts
_DISC_TO_MACULA = 0.31 * DIAMETER  # in the usual field of 45 degrees


@dataclass(frozen=True)
class Retina:
    """DIAMETER pixels across. Dividing by the surroundings cancels uneven light and the colour balance."""

    contrast: Pixels  # 3 x height x width: the log of each channel over its surroundings; 0 outside
    inside: Mask
    disc: Point
    macula: Point

    def distance_from(self, point: Point) -> Pixels:
        return _distance_from(point, self.inside.shape)


def find_field(pixels: AnyPixels) -> tuple[Mask, Crop]:
    """Find the lit part of a small copy of the picture: its cropped mask, and where that lies."""
    brightest = as_colour(shrunk(pixels, _SEARCH_SIDE)).max(axis=2)
    surround, top = np.percentile(brightest, [1, 95])
    surround = surround if surround < top / 4 else 0  # a photograph cropped to the inside has no surround
    lit = filled(largest_part(opened(brightest > surround + 0.08 * (top - surround), 2)))
    if lit.sum() < _FEWEST_PIXELS or is_sliver(lit):
        raise ImageError("No retina was found: the image is blank, too small or not a fundus photograph.")
    box = bounding_box(lit)
    return lit[box], Crop(box, lit.shape)


def posed_retina(pixels: AnyPixels, landmarks: LandmarkFinder) -> Retina:
    lit, crop = find_field(pixels)
    shape = scaled_shape(lit.shape, DIAMETER / max(lit.shape))
    colour = as_colour(resized(pixels, shape, crop.scaled_to(pixels.shape)))
    inside = eroded(resized_mask(lit, shape), _RIM)
    light = np.log(np.moveaxis(colour, 2, 0) + np.float32(_DARKEST))
    contrast = np.stack([(band - _surroundings(band, inside, 40)) * inside for band in light])
    return Retina(contrast, inside, *landmarks(contrast, inside))


def find_landmarks_v1(contrast: Pixels, inside: Mask) -> tuple[Point, Point]:
    disc = _find_disc(contrast, inside)
    return disc, _find_macula(contrast[1], inside, disc)


find_landmarks = find_landmarks_v1


def _coarse(band: Pixels) -> Pixels:
    return resized(band, scaled_shape(band.shape, 1 / _STEP))


def _coarse_mean(band: Pixels, inside: Mask, sigma: float) -> Pixels:
    """A blur of the coarse grid that the black surround does not leak into."""
    weight = blurred(_coarse(inside.astype(np.float32)), sigma / _STEP)
    return blurred(_coarse(band * inside), sigma / _STEP) / weight.clip(min=1e-3)


def _surroundings(band: Pixels, inside: Mask, sigma: float) -> Pixels:
    return resized(_coarse_mean(band, inside, sigma), band.shape)


def without_vessels(band: Pixels, width: int = 9) -> Pixels:
    """A closing fills in whatever is dark and narrower than `width`."""
    return ndimage.grey_closing(band, width)


def _find_disc(contrast: Pixels, inside: Mask) -> Point:
    """Bright, with thick vessels running up and down through it, which a bright lesion lacks."""
    green = blurred(contrast[1], 1.5)
    upright = ndimage.grey_closing(green, (1, 13)) - green
    vessels = _coarse_mean(ndimage.uniform_filter1d(upright, 140, axis=0), inside, 12)
    glow = without_vessels(contrast[0] + green)
    bright = _coarse_mean(glow, inside, 12) - _coarse_mean(glow, inside, 36)
    score = _standard(bright) + 1.2 * _standard(vessels)
    off_level = np.linspace(-1, 1, len(score))[:, None] ** 2
    return _best(score - 8 * off_level, inside)


def _find_macula(green: Pixels, inside: Mask, disc: Point) -> Point:
    """The darkest spot near its usual place: beside the disc, towards the middle, and a little lower."""
    height, width = inside.shape
    side = 1 if disc[1] < width / 2 else -1
    reach = max(_DISC_TO_MACULA, 0.95 * abs(disc[1] - width / 2))  # a disc at the rim means a narrow field
    expected = ((disc[0] + 12 + height / 2) / 2, disc[1] + side * reach)
    dark = -_coarse_mean(without_vessels(green), inside, 10)
    astray = _coarse(_distance_from(expected, inside.shape)) / 30
    darkness = 3 * np.arcsinh(_standard(dark).clip(min=0) / 3)  # damped, or any deep shadow would win
    return _best(darkness - astray**2 / 2, inside)


def _standard(score: Pixels) -> Pixels:
    return (score - score.mean()) / (score.std() + np.float32(1e-6))


def _best(score: NDArray[np.floating], inside: Mask) -> Point:
    allowed = np.where(resized_mask(inside, score.shape), score, -np.inf)
    row, column = np.unravel_index(allowed.argmax(), score.shape)
    return float((row + 0.5) * _STEP), float((column + 0.5) * _STEP)


def _distance_from(point: Point, shape: tuple[int, ...]) -> Pixels:
    down, across = (np.arange(size, dtype=np.float32) - at for size, at in zip(shape, point, strict=True))
    return np.sqrt(down[:, None] ** 2 + across**2)
