"""Lay a picture with transparency over a ground on which it shows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from distclass.images.picture import Box, Shape, Stored, across

_CLEAR = 16  # alpha under this
_PITCH, _BLACK, _DARK, _WHITE = 8, 40, 64, 216  # grey levels
_ONE_INK = 24  # the grey levels that it may span
_MOST_INKS = 4  # of a drawing


@dataclass(frozen=True)
class _Composite:
    rgba: Stored
    ground: str

    @property
    def shape(self) -> Shape:
        return self.rgba.shape

    def __getitem__(self, box: Box) -> NDArray[Any]:
        part = Image.fromarray(self.rgba[box])
        return np.asarray(
            Image.alpha_composite(Image.new("RGBA", part.size, self.ground), part).convert("RGB")
        )


def over_ground(rgba: Stored) -> Stored:
    """Turn values whose parts are 8-bit RGBA into RGB."""
    return _Composite(rgba, _ground(rgba))


def _ground(rgba: Stored) -> str:
    """Choose black, unless that would hide dark ink. A dark photograph with clear corners is no ink."""
    shares, clear = np.zeros(256), 0  # how much of each grey level is visible, and the clear pixels
    for strip in across(rgba):
        grey, alpha = np.asarray(Image.fromarray(strip).convert("L")), strip[..., 3]
        grey = np.maximum(grey, strip[..., :3].max(axis=-1) // 3)  # a full blue shows, however dark its grey
        shares += np.bincount(grey.ravel(), alpha.ravel() / 255, 256)
        clear += int(np.count_nonzero(alpha < _CLEAR))
    if not (visible := shares.sum()):
        return "black"
    shares, levels = shares / visible, np.flatnonzero(shares)
    is_one_dark_ink = levels[-1] < (_DARK if clear else _PITCH) and np.ptp(levels) <= _ONE_INK
    is_drawing = np.sort(shares)[-_MOST_INKS:].sum() > 0.9
    has_black_strokes = clear > visible and (
        shares[:_DARK].sum() > 0.1 if is_drawing else shares[:_BLACK].sum() > 0.5
    )
    if not (is_one_dark_ink or has_black_strokes):
        return "black"
    return "grey" if shares[_WHITE:].sum() > 0.1 else "white"
