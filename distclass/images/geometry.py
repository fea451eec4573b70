"""Resize pictures and masks, and clean masks up. Neighbourhoods are squares, which cost far less than discs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from distclass.images.picture import WHOLE, AnyPixels, Box, LargePixels, Mask, Pixels, Shape, box_size
from distclass.kernels.resize import resized_box, resized_strips

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def grown(mask: Mask, radius: int) -> Mask:
    return _over_squares(np.logical_or, mask, radius)


def eroded(mask: Mask, radius: int) -> Mask:
    return _over_squares(np.logical_and, mask, radius)


def _over_squares(combine: np.ufunc, mask: Mask, radius: int) -> Mask:
    """As scipy's maximum and minimum filters, but on whole rows of bytes at a time. Outside is False."""
    result = np.zeros((mask.shape[0] + 2 * radius, mask.shape[1] + 2 * radius), bool)
    result[radius : radius + mask.shape[0], radius : radius + mask.shape[1]] = mask
    covered = 1
    while shift := min(covered, 2 * radius + 1 - covered):
        result = combine(result[shift:], result[:-shift])
        result = combine(result[:, shift:], result[:, :-shift])
        covered += shift
    return result


def opened(mask: Mask, radius: int) -> Mask:
    """Without the parts that are thinner than twice the radius."""
    return grown(eroded(mask, radius), radius)


def largest_part(mask: Mask) -> Mask:
    parts, count = ndimage.label(mask)
    return parts == np.bincount(parts[mask]).argmax() if count > 1 else mask


def filled(mask: Mask) -> Mask:
    """Without holes: as scipy's binary_fill_holes, in one pass."""
    gaps, _ = ndimage.label(np.pad(~mask, 1, constant_values=True))
    return gaps[1:-1, 1:-1] != gaps[0, 0]


def is_sliver(mask: Mask) -> bool:
    """Whether it is too long and thin to be an organ: scaled to an organ's area, it could be any length."""
    short, long = sorted(int(mask.any(axis=axis).sum()) for axis in (0, 1))
    return long > 10 * short


def bounding_box(mask: Mask) -> Box:
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def square_around(pixels: Pixels, centre: Sequence[float], width: int) -> Pixels:
    """Zero where the square passes the picture's edge."""
    half = width // 2
    padded = np.pad(pixels, [(half, half)] * 2 + [(0, 0)] * (pixels.ndim - 2))
    top, left = map(int, centre)
    return padded[top : top + width, left : left + width]


@dataclass(frozen=True)
class Crop:
    """Where an organ lies, as found on a small copy of the picture."""

    box: Box
    searched_shape: Shape

    def scaled_to(self, shape: Shape) -> Box:
        """The same part of a larger copy of the picture."""
        rows, columns = (
            slice(span.start * new // old, -(-span.stop * new // old))
            for span, old, new in zip(self.box, self.searched_shape, shape, strict=False)
        )
        return rows, columns

    def put_back(self, mask: Mask, shape: Shape) -> Mask:
        """Turn a mask of the cropped part into one of the whole picture, which has this shape."""
        whole = np.zeros(self.searched_shape, bool)
        whole[self.box] = resized_mask(mask, whole[self.box].shape)
        return resized_mask(whole, shape)


def as_grey(pixels: Pixels) -> Pixels:
    return pixels if pixels.ndim == 2 else pixels @ _LUMA


def as_colour(pixels: Pixels) -> Pixels:
    return pixels if pixels.ndim == 3 else np.repeat(pixels[..., None], 3, axis=2)


def resized(pixels: AnyPixels, shape: Shape, box: Box = WHOLE) -> Pixels:
    """The part `box` at a new size: bilinear, and free of aliasing when it shrinks."""
    size = box_size(box, pixels.shape)
    if size == shape[:2]:
        return pixels[box]
    if isinstance(pixels, LargePixels):
        return resized_strips(pixels.strips(box), (*size, *pixels.shape[2:]), shape[0], shape[1])
    return resized_box(pixels, box, shape[0], shape[1])


def resizing_bytes(shape: Shape, height: int) -> int:
    """What `resized` takes for a picture of this shape: two copies at the new height, and its weights."""
    return 8 * height * math.prod(shape[1:]) + 96 * max(shape[:2])


def resized_mask(mask: Mask, shape: Shape) -> Mask:
    return np.array(Image.fromarray(mask).resize((shape[1], shape[0]), Image.Resampling.NEAREST))


def scaled_shape(shape: Shape, factor: float) -> Shape:
    return max(1, round(shape[0] * factor)), max(1, round(shape[1] * factor))


def shrunk(pixels: AnyPixels, longest_side: int) -> Pixels:
    """The same picture if it fits already."""
    return resized(pixels, scaled_shape(pixels.shape, min(1, longest_side / max(pixels.shape[:2]))))
