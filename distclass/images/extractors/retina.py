"""Find the field of view in a fundus photograph, bring it to one size, and even out its light."""

from dataclasses import dataclass

import numpy as np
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

DIAMETER = 512  # pixels across a posed field; lengths on a retina are in these pixels
_SEARCH_SIDE = 256
_FEWEST_PIXELS = 400
_RIM = 8
STEP = 4  # landmarks and light are smooth enough to be found on every fourth pixel
_DARKEST = 0.04  # added before a logarithm, which would otherwise magnify the noise of dark parts


@dataclass(frozen=True)
class Retina:
    """DIAMETER pixels across. Dividing by the surroundings cancels uneven light and the colour balance."""

    contrast: Pixels  # 3 x height x width: the log of each channel over its surroundings; 0 outside
    inside: Mask

    def distance_from(self, point: Point) -> Pixels:
        down, across = (
            np.arange(size, dtype=np.float32) - at for size, at in zip(self.inside.shape, point, strict=True)
        )
        return np.sqrt(down[:, None] ** 2 + across**2)

    def coarse_mean(self, band: Pixels, sigma: float) -> Pixels:
        return _coarse_mean(band, self.inside, sigma)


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


def posed_retina(pixels: AnyPixels) -> Retina:
    lit, crop = find_field(pixels)
    shape = scaled_shape(lit.shape, DIAMETER / max(lit.shape))
    colour = as_colour(resized(pixels, shape, crop.scaled_to(pixels.shape)))
    inside = eroded(resized_mask(lit, shape), _RIM)
    light = np.log(np.moveaxis(colour, 2, 0) + np.float32(_DARKEST))
    contrast = np.stack([(band - resized(_coarse_mean(band, inside, 40), shape)) * inside for band in light])
    return Retina(contrast, inside)


def coarse(band: Pixels) -> Pixels:
    return resized(band, scaled_shape(band.shape, 1 / STEP))


def _coarse_mean(band: Pixels, inside: Mask, sigma: float) -> Pixels:
    """A blur of the coarse grid that the black surround does not leak into."""
    weight = blurred(coarse(inside.astype(np.float32)), sigma / STEP)
    return blurred(coarse(band * inside), sigma / STEP) / weight.clip(min=1e-3)


def without_vessels(band: Pixels) -> Pixels:
    """A closing fills in whatever is dark and narrower than 9 pixels."""
    return ndimage.grey_closing(band, 9)
