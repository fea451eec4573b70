"""Find the breast in a mammogram, without labels, tape or the pectoral muscle, and bring it to one pose."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from distclass.images.extractors.muscle import BODY_LEVEL, Muscle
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

MuscleFinder = Callable[[Pixels, Mask], Muscle]

_SEARCH_SIDE = 192  # the outline is found on a picture this long
_FEWEST_PIXELS = 200
_SKIN_LEVEL = 0.07  # shares of the way from the background to the brightest tissue
_LABEL_LEVEL = 0.6
_AREA = 350_000  # pixels of a posed breast: about 0.2 mm each
_STEP = 4


@dataclass(frozen=True)
class Outline:
    """Masks on a small copy of the picture, cropped to the breast, with the chest wall on the left."""

    breast: Mask
    tissue: Mask  # the breast without the muscle
    crop: Crop
    mirrored: bool
    doubts: tuple[str, ...]


@dataclass(frozen=True)
class Breast:
    """The chest wall is on the left, and the area is the same for every breast.

    All but `grey` are on a coarse grid, which is enough for anything but texture.
    """

    grey: Pixels
    coarse: Pixels
    tissue: Mask
    depth: Pixels  # distance from the skin: 0 there, and 1 at the deepest point
    doubts: tuple[str, ...]


def find_outline(pixels: AnyPixels, find_muscle: MuscleFinder) -> Outline:
    searched = _stretched(as_grey(shrunk(pixels, _SEARCH_SIDE)))
    breast = _without_labels(searched)
    if breast.sum() < _FEWEST_PIXELS or is_sliver(breast):
        raise ImageError("No breast was found: the image is blank, too small or not a mammogram.")
    box = bounding_box(breast)
    small, breast = searched[box], breast[box]
    mirrored = _chest_is_right(breast)
    if mirrored:
        small, breast = small[:, ::-1], breast[:, ::-1]
    muscle = find_muscle(small, breast)
    return Outline(breast, breast & ~muscle.mask, Crop(box, searched.shape), mirrored, muscle.doubts)


def posed_breast(pixels: AnyPixels, find_muscle: MuscleFinder) -> Breast:
    outline = find_outline(pixels, find_muscle)
    box = outline.crop.scaled_to(pixels.shape)
    grid = scaled_shape(outline.breast.shape, math.sqrt(_AREA / outline.breast.sum()) / _STEP)
    grey = as_grey(resized(pixels, scaled_shape(grid, _STEP), box))
    grey = np.ascontiguousarray(grey[:, ::-1] if outline.mirrored else grey)
    coarse = blurred(grey, _STEP / 2, _STEP)
    depth = resized(_depth(outline.breast), grid)
    return Breast(grey, coarse, resized_mask(outline.tissue, grid), depth, outline.doubts)


def _stretched(grey: Pixels) -> Pixels:
    """0 at the film's background, however little of it shows, and 1 at the brightest tissue."""
    ranked = np.sort(grey, axis=None)
    bottom, top = ranked[len(ranked) // 100], ranked[len(ranked) * 99 // 100]
    background = ranked[int(0.3 * np.searchsorted(ranked, bottom + (top - bottom) / 4, "right"))]
    return (grey - background) / max(top - background, np.float32(1e-4))


def _without_labels(small: Pixels) -> Mask:
    """A label is bright, and apart from the bright part of the breast even where their faint rims touch."""
    radius = max(1, max(small.shape) // 48)
    bright = small > BODY_LEVEL
    body = largest_part(opened(bright, radius))
    labels = grown((small > _LABEL_LEVEL) & ~grown(body, 2 * radius), 1)
    return filled(largest_part(opened((small > _SKIN_LEVEL) & ~labels, radius)))


def _chest_is_right(breast: Mask) -> bool:
    """The breast is taller at the chest wall than at the nipple."""
    heights = breast.sum(axis=0)
    third = max(1, len(heights) // 3)
    return bool(heights[-third:].sum() > heights[:third].sum())


def _depth(breast: Mask) -> Pixels:
    """The breast goes on beyond the chest wall and the top of the picture, so those edges are not skin."""
    to_chest = np.maximum.accumulate(breast[:, ::-1], axis=1)[:, ::-1]
    distance = ndimage.distance_transform_edt(np.pad(to_chest, ((0, 1), (0, 1))))[:-1, :-1]
    return (distance / distance.max()).astype(np.float32)
