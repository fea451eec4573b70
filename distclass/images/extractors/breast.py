"""Find the breast in a mammogram, without labels, tape or the pectoral muscle, and bring it to one pose."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from distclass.images.geometry import (
    Crop,
    as_grey,
    bounding_box,
    filled,
    grown,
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

MuscleFinder = Callable[[Pixels, Mask], Mask]  # from a small picture and its breast, chest wall on the left

_SEARCH_SIDE = 192  # the outline is found on a picture this long
_FEWEST_PIXELS = 200
_SKIN_LEVEL = 0.07  # shares of the way from the background to the brightest tissue
_BODY_LEVEL = 0.3
_LABEL_LEVEL = 0.6
_MUSCLE_EDGE = 0.008  # the least fall a pixel that counts as the muscle's edge
_AREA = 350_000  # pixels of a posed breast: about 0.2 mm each
_STEP = 4


@dataclass(frozen=True)
class Outline:
    """Masks on a small copy of the picture, cropped to the breast, with the chest wall on the left."""

    breast: Mask
    tissue: Mask  # the breast without the muscle
    crop: Crop
    mirrored: bool


@dataclass(frozen=True)
class Breast:
    """The chest wall is on the left, and the area is the same for every breast.

    All but `grey` are on a coarse grid, which is enough for anything but texture.
    """

    grey: Pixels
    coarse: Pixels
    tissue: Mask
    depth: Pixels  # distance from the skin: 0 there, and 1 at the deepest point


def find_outline(pixels: AnyPixels, muscle: MuscleFinder) -> Outline:
    searched = _stretched(as_grey(shrunk(pixels, _SEARCH_SIDE)))
    breast = _without_labels(searched)
    if breast.sum() < _FEWEST_PIXELS or is_sliver(breast):
        raise ImageError("No breast was found: the image is blank, too small or not a mammogram.")
    box = bounding_box(breast)
    small, breast = searched[box], breast[box]
    mirrored = _chest_is_right(breast)
    if mirrored:
        small, breast = small[:, ::-1], breast[:, ::-1]
    return Outline(breast, breast & ~muscle(small, breast), Crop(box, searched.shape), mirrored)


def posed_breast(pixels: AnyPixels, muscle: MuscleFinder) -> Breast:
    outline = find_outline(pixels, muscle)
    box = outline.crop.scaled_to(pixels.shape)
    grid = scaled_shape(outline.breast.shape, math.sqrt(_AREA / outline.breast.sum()) / _STEP)
    grey = as_grey(resized(pixels, scaled_shape(grid, _STEP), box))
    grey = np.ascontiguousarray(grey[:, ::-1] if outline.mirrored else grey)
    coarse = blurred(grey, _STEP / 2, _STEP)
    return Breast(grey, coarse, resized_mask(outline.tissue, grid), resized(_depth(outline.breast), grid))


def _stretched(grey: Pixels) -> Pixels:
    """0 at the film's background, however little of it shows, and 1 at the brightest tissue."""
    ranked = np.sort(grey, axis=None)
    bottom, top = ranked[len(ranked) // 100], ranked[len(ranked) * 99 // 100]
    background = ranked[int(0.3 * np.searchsorted(ranked, bottom + (top - bottom) / 4, "right"))]
    return (grey - background) / max(top - background, np.float32(1e-4))


def _without_labels(small: Pixels) -> Mask:
    """A label is bright, and apart from the bright part of the breast even where their faint rims touch."""
    radius = max(1, max(small.shape) // 48)
    bright = small > _BODY_LEVEL
    body = largest_part(opened(bright, radius))
    labels = grown((small > _LABEL_LEVEL) & ~grown(body, 2 * radius), 1)
    return filled(largest_part(opened((small > _SKIN_LEVEL) & ~labels, radius)))


def _chest_is_right(breast: Mask) -> bool:
    """The breast is taller at the chest wall than at the nipple."""
    heights = breast.sum(axis=0)
    third = max(1, len(heights) // 3)
    return bool(heights[-third:].sum() > heights[:third].sum())


def find_muscle_v1(small: Pixels, breast: Mask) -> Mask:
    """The top corner, up to the straight line along which brightness falls most steadily, if one does."""
    height, width = breast.shape
    top_width = np.flatnonzero(breast[: 1 + height // 8].any(axis=0)).max() + 1
    across, down = (
        ends.ravel()
        for ends in np.meshgrid(np.arange(4, top_width, 1.5), np.arange(0.12 * height, 0.85 * height, 3))
    )
    steep = (down > 0.8 * across) & (down < 6 * across)
    if not steep.any():
        return np.zeros_like(breast)
    across, down = across[steep], down[steep]
    fall = _fall_across(small, breast, across, down)
    best = (fall * np.hypot(across, down) ** 0.5).argmax()
    if fall[best] < _MUSCLE_EDGE:
        return np.zeros_like(breast)
    rows, columns = np.ogrid[:height, :width]
    return columns / (across[best] + 2) + rows / (down[best] + 4) < 1


def _fall_across(
    small: Pixels, breast: Mask, across: NDArray[np.float64], down: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The mean fall in brightness over each line from (0, across) to (down, 0)."""
    inner = ~grown(~breast, 3) & (small > _BODY_LEVEL)  # the skin is an edge too
    slope_down, slope_right = (slope * inner for slope in np.gradient(blurred(small, 1)))
    along = np.linspace(0.05, 0.9, 24)
    places = np.outer(down, along).astype(int) * small.shape[1] + np.outer(across, 1 - along).astype(int)
    downward, rightward = (np.array([across, down]) / np.hypot(across, down)).astype(np.float32)[..., None]
    fall = -(slope_down.take(places) * downward + slope_right.take(places) * rightward)
    return np.clip(fall, -0.03, 0.03).mean(axis=1)  # clipped, so that a short strong edge cannot win


def _depth(breast: Mask) -> Pixels:
    """The breast goes on beyond the chest wall and the top of the picture, so those edges are not skin."""
    to_chest = np.maximum.accumulate(breast[:, ::-1], axis=1)[:, ::-1]
    distance = ndimage.distance_transform_edt(np.pad(to_chest, ((0, 1), (0, 1))))[:-1, :-1]
    return (distance / distance.max()).astype(np.float32)


find_muscle = find_muscle_v1
