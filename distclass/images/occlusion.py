"""The squares of a picture that `explain` covers, one at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from distclass.images.picture import Pixels

# Their sides are shares of the picture. They overlap by half, so whatever spans an eighth lies wholly within one.
SQUARES: list[dict[str, Any]] = [
    {
        "part": f"square {y + 1},{x + 1}",
        "left": x / 8,
        "top": y / 8,
        "right": (x + 2) / 8,
        "bottom": (y + 2) / 8,
    }
    for y, x in np.ndindex(7, 7)
]


def covered(pixels: Pixels) -> Iterator[Pixels]:
    """Yield a copy of the picture, and then one for each square, which is filled with the colour around it.

    One grey for all squares would itself be a finding, on the black background of a scan.
    """
    yield pixels.copy()
    height, width = pixels.shape[:2]
    for square in SQUARES:
        top, bottom = round(height * square["top"]), round(height * square["bottom"])
        left, right = round(width * square["left"]), round(width * square["right"])
        around, copy = pixels[max(0, top - 1) : bottom + 1, max(0, left - 1) : right + 1], pixels.copy()
        copy[top:bottom, left:right] = np.median(
            [*around[0], *around[-1], *around[:, 0], *around[:, -1]], axis=0
        )
        yield copy
