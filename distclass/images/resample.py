"""Bring pictures and masks to another size, or to another number of channels."""

import numpy as np
from PIL import Image

from distclass.images.picture import Mask, Pixels

Shape = tuple[int, ...]  # height and width come first

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def as_grey(pixels: Pixels) -> Pixels:
    return pixels if pixels.ndim == 2 else pixels @ _LUMA


def as_colour(pixels: Pixels) -> Pixels:
    return pixels if pixels.ndim == 3 else np.repeat(pixels[..., None], 3, axis=2)


def resized(pixels: Pixels, shape: Shape) -> Pixels:
    """Bilinear, and free of aliasing when it shrinks."""
    if pixels.shape[:2] == shape[:2]:
        return pixels
    if pixels.ndim == 3:
        return np.stack([resized(pixels[..., band], shape) for band in range(3)], axis=2)
    image = Image.fromarray(np.ascontiguousarray(pixels, np.float32))
    return np.array(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR))


def resized_mask(mask: Mask, shape: Shape) -> Mask:
    return np.array(Image.fromarray(mask).resize((shape[1], shape[0]), Image.Resampling.NEAREST))


def scaled_shape(shape: Shape, factor: float) -> Shape:
    return max(1, round(shape[0] * factor)), max(1, round(shape[1] * factor))


def shrunk(pixels: Pixels, longest_side: int) -> Pixels:
    """The same picture if it fits already."""
    return resized(pixels, scaled_shape(pixels.shape, min(1, longest_side / max(pixels.shape[:2]))))
