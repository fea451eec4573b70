"""Find the pectoral muscle, which fills the top corner of an oblique mammogram but not of one from above.

Pictures are small and cropped to the breast, with the chest wall on the left. The brightest tissue is 1.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distclass.images.geometry import grown
from distclass.images.picture import Mask, Pixels
from distclass.kernels.filters import blurred

DOUBTFUL_MUSCLE = "The pectoral muscle is doubtful: a bright corner with no clear edge was left in."
NO_MUSCLE = "The view is oblique, and no pectoral muscle was found: any that it shows was left in."

BODY_LEVEL = 0.3  # brighter than the breast's faint rim
_LEAST_FALL = 0.008  # a pixel, on average over the muscle's edge
_LEAST_STEP = 0.15  # by which the muscle outshines what lies beside it
_POINTS = 24  # along a line
_OBLIQUE = ("MLO", "LMO", "SIO", "ISO", "OBL")  # in DICOM's ViewPosition
_LOW_NIPPLE, _WIDER_TOP = 0.56, 0.2  # shares of the breast's height, and of its depth


@dataclass(frozen=True)
class Muscle:
    mask: Mask
    doubts: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Edge:
    """The line from (0, across) to (down, 0), and the fall in brightness over it, from the top down."""

    across: float
    down: float
    falls: Pixels

    def corner(self, breast: Mask) -> Mask:
        """With a margin for the blur of the edge."""
        rows, columns = np.ogrid[: breast.shape[0], : breast.shape[1]]
        return columns / (self.across + 2) + rows / (self.down + 4) < 1


def find_muscle(small: Pixels, breast: Mask) -> Muscle:
    """A strand of tissue makes a straight edge too, but neither an unbroken one nor a bright wedge."""
    edge = _strongest_edge(small, breast)
    if edge is None or not _bounds_a_bright_wedge(edge, small):
        return Muscle(np.zeros_like(breast))
    falling = edge.falls > _LEAST_FALL / 2
    if falling[: _POINTS // 2].mean() > 0.9 and falling.mean() > 0.7:  # the gland may hide its lower end
        return Muscle(edge.corner(breast))
    return Muscle(np.zeros_like(breast), (DOUBTFUL_MUSCLE,))


def is_oblique(breast: Mask, view_position: str | None) -> bool:
    """Tell the view by its name, or else by its shape: from above, the upper and the lower half are much alike."""
    if view_position:
        return any(name in view_position.upper() for name in _OBLIQUE)
    widths, end = breast.sum(axis=1) / breast.sum(axis=1).max(), max(1, len(breast) // 10)
    nipple = np.flatnonzero(widths >= 0.9).mean() / len(breast)
    return bool(nipple > _LOW_NIPPLE or widths[:end].mean() - widths[-end:].mean() > _WIDER_TOP)


def find_muscle_v1(small: Pixels, breast: Mask) -> Muscle:
    edge = _strongest_edge(small, breast)
    return Muscle(np.zeros_like(breast) if edge is None else edge.corner(breast))


def _strongest_edge(small: Pixels, breast: Mask) -> _Edge | None:
    """The straight line across the top corner over which brightness falls most steadily, if one does."""
    height = len(breast)
    top_width = np.flatnonzero(breast[: 1 + height // 8].any(axis=0)).max() + 1
    across, down = (
        ends.ravel()
        for ends in np.meshgrid(np.arange(4, top_width, 1.5), np.arange(0.12 * height, 0.85 * height, 3))
    )
    steep = (down > 0.8 * across) & (down < 6 * across)
    if not steep.any():
        return None
    across, down = across[steep], down[steep]
    falls = _falls_across(small, breast, across, down)
    fall = falls.mean(axis=1)
    best = (fall * np.hypot(across, down) ** 0.5).argmax()
    return None if fall[best] < _LEAST_FALL else _Edge(across[best], down[best], falls[best])


def _falls_across(
    small: Pixels, breast: Mask, across: NDArray[np.float64], down: NDArray[np.float64]
) -> Pixels:
    """The fall in brightness at points along each line from (0, across) to (down, 0)."""
    inner = ~grown(~breast, 3) & (small > BODY_LEVEL)  # the skin is an edge too
    slope_down, slope_right = (slope * inner for slope in np.gradient(blurred(small, 1)))
    along = np.linspace(0.05, 0.9, _POINTS)
    places = np.outer(down, along).astype(int) * small.shape[1] + np.outer(across, 1 - along).astype(int)
    downward, rightward = (np.array([across, down]) / np.hypot(across, down)).astype(np.float32)[..., None]
    fall = -(slope_down.take(places) * downward + slope_right.take(places) * rightward)
    return np.clip(fall, -0.03, 0.03)  # so that a short strong edge cannot win


def _bounds_a_bright_wedge(edge: _Edge, small: Pixels) -> bool:
    """The muscle is thickest in the very corner, where a breast seen from above is thinnest."""
    rows, columns = np.indices(small.shape)
    share = columns / edge.across + rows / edge.down  # 0 in the corner, and 1 on the edge
    beyond = (share - 1) * edge.across * edge.down / np.hypot(edge.across, edge.down)
    beside = (beyond > 2) & (beyond < 8) & (rows < edge.down / 2)  # lower down, the gland may be as bright
    return bool(beside.any() and np.median(small[share < 0.5]) - np.median(small[beside]) > _LEAST_STEP)
