"""Bring pictures and masks to another size, or to another number of channels."""

import numpy as np
from PIL import Image

from distclass.images.picture import Mask, Pixels
from distclass.images.shapes import Box
from distclass.kernels.resize import resized_box

Shape = tuple[int, ...]  # height and width come first

_WHOLE = (slice(None), slice(None))
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def as_grey(pixels: Pixels) -> Pixels:
    return pixels if pixels.ndim == 2 else pixels @ _LUMA


def as_colour(pixels: Pixels) -> Pixels:
    return pixels if pixels.ndim == 3 else np.repeat(pixels[..., None], 3, axis=2)


def resized(pixels: Pixels, shape: Shape, box: Box = _WHOLE) -> Pixels:
    """The part `box` at a new size: bilinear, and free of aliasing when it shrinks."""
    if pixels[box].shape[:2] == shape[:2]:
        return pixels[box]
    return resized_box(pixels, box, shape[0], shape[1])


def resized_mask(mask: Mask, shape: Shape) -> Mask:
    return np.array(Image.fromarray(mask).resize((shape[1], shape[0]), Image.Resampling.NEAREST))


def scaled_shape(shape: Shape, factor: float) -> Shape:
    return max(1, round(shape[0] * factor)), max(1, round(shape[1] * factor))


def shrunk(pixels: Pixels, longest_side: int) -> Pixels:
    """The same picture if it fits already."""
    return resized(pixels, scaled_shape(pixels.shape, min(1, longest_side / max(pixels.shape[:2]))))
