"""Lay a picture with transparency over a ground on which it shows."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from distclass.images.picture import Converted, Decoded, Stored, across, linear

_CLEAR, _SOLID = 16, 128  # alpha under this, and from this
_PITCH, _DARK, _WHITE = 8, 64, 216  # grey levels
_ONE_INK, _INK_NOISE = 24, 4  # the grey levels that it may span, and their standard deviation
_MOST_INKS = 8  # that make up most of a drawing
_SOFT_STEP, _MOST_SOFT = 16, 0.05  # neighbours in a drawing are equal or far apart, but for this share


def _composite(ground: str, rgba: NDArray[Any]) -> NDArray[Any]:
    part = Image.fromarray(rgba)
    return np.asarray(Image.alpha_composite(Image.new("RGBA", part.size, ground), part).convert("RGB"))


def over_ground(rgba: Stored) -> Decoded:
    """Turn values whose parts are 8-bit RGBA into RGB."""
    ground = _ground(rgba)
    return Decoded(
        Converted(rgba, partial(_composite, ground)), linear(0, 255), was_misread=ground != "black"
    )


def _ground(rgba: Stored) -> str:
    """Choose black, unless that would hide one dark ink or those of a drawing. A continuous tone is no ink."""
    shares = np.zeros(256)  # how much of each grey level is visible
    clear, solid, soft = 0, False, 0.0
    for strip in across(rgba):
        grey, alpha = np.asarray(Image.fromarray(strip).convert("L")), strip[..., 3]
        grey = np.maximum(grey, strip[..., :3].max(axis=-1) // 3)  # a full blue shows, however dark its grey
        shares += np.bincount(grey.ravel(), alpha.ravel() / 255, 256)
        clear += int(np.count_nonzero(alpha < _CLEAR))
        solid |= bool(alpha.max() >= _SOLID)
        soft += (_soft_steps(grey, alpha) + _soft_steps(grey.T, alpha.T)) / 2
    if (visible := shares.sum()) in (0, rgba.shape[0] * rgba.shape[1]):
        return "black"
    shares, levels = shares / visible, np.flatnonzero(shares)
    is_one_dark_ink = (
        levels[-1] < (_DARK if clear else _PITCH)
        and np.ptp(levels) <= _ONE_INK
        and np.cov(np.arange(256), aweights=shares, ddof=0) <= _INK_NOISE**2
    )
    is_sparse = clear > visible
    is_drawing = (
        solid and np.sort(shares)[-_MOST_INKS:].sum() > 0.8 and soft < _MOST_SOFT * min(visible, clear)
    )
    if not (is_one_dark_ink or (is_drawing and shares[:_DARK].sum() > (0.1 if is_sparse else 0.5))):
        return "black"
    return "grey" if shares[_WHITE:].sum() > 0.1 else "white"


def _soft_steps(grey: NDArray[Any], alpha: NDArray[Any]) -> float:
    """Count the visible pixels that differ a little from the one above."""
    steps = np.abs(np.diff(grey.astype(np.int16), axis=0))
    return float(np.minimum(alpha[1:], alpha[:-1])[(steps > 0) & (steps <= _SOFT_STEP)].sum() / 255)
