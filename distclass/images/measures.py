"""Statistics of a picture that several extractors use. An empty region gives zeros, never NaN.

`regions` numbers each pixel's region from 1; 0 is left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distclass.images.picture import Mask, Pixels
from distclass.kernels import texture
from distclass.kernels.filters import blurred, curvature, length
from distclass.kernels.texture_structure import FLOOR, structure_statistics

Regions = NDArray[np.uint8]
Values = NDArray[np.float64]

MOMENTS = ("mean", "sd", "skewness", "kurtosis")
ANGLES = (0, 45, 90, 135)  # clockwise from the right, as in scikit-image
STRUCTURE = (
    "polarity",
    "local_polarity",
    "valley_share",
    "skewness",
    "alignment",
    "directed_ratio",
    "strength",
)
BLOBS = ("bright_to_dark_p95", "bright_to_dark_p99.5", "bright_p95", "bright_p99.5")


def moments(values: Pixels) -> Values:
    return texture.moments(values.ravel())


def histogram(values: Pixels, bins: int, low: float, high: float) -> Values:
    """The share of values in each bin. The end bins take what lies beyond them."""
    counts = np.bincount(quantised(values, bins, low, high).ravel(), minlength=bins)
    return counts / max(1, values.size)


def quantised(values: Pixels, levels: int, low: float = 0, high: float = 1) -> NDArray[np.uint8]:
    return np.clip((values - low) * (levels / (high - low)), 0, levels - 1).astype(np.uint8)


def cooccurrence(grey: Pixels, regions: Regions, count: int, levels: int, distances: Sequence[int]) -> Values:
    """Regions x distances x ANGLES x COOCCURRENCE_STATISTICS, over the pairs that lie within one region."""
    codes = regions * np.uint16(levels) + quantised(grey, levels)
    directions = np.column_stack([np.sin(np.radians(ANGLES)), np.cos(np.radians(ANGLES))])
    result = np.empty((count, len(distances), len(ANGLES), len(texture.COOCCURRENCE_STATISTICS)))
    for distance, angle in np.ndindex(len(distances), len(ANGLES)):
        down, right = np.rint(distances[distance] * directions[angle]).astype(int)
        matrices = texture.cooccurrence_counts(codes, count, levels, down, right)
        result[:, distance, angle] = [texture.cooccurrence_statistics(matrix) for matrix in matrices]
    return result


def patterns(grey: Pixels, region: Mask) -> Values:
    """The share of each of the local binary PATTERNS in a region."""
    counts = texture.pattern_counts(np.ascontiguousarray(grey), np.ascontiguousarray(region))
    return counts / max(1, counts.sum())


def coarse_patterns(grey: Pixels, region: Mask, step: int) -> Values:
    """As `patterns`, on every `step`-th pixel of the blurred picture."""
    return patterns(blurred(grey, step / 2, step), region[::step, ::step])


@dataclass(frozen=True)
class Structure:
    """What shapes a texture is made of, at one scale: ridges or valleys, lines or spots, aligned or tangled.

    Each pixel's Hessian is split into a mean curvature (negative on bright things) and a directed part
    (as large as the mean on a line, 0 at the middle of a round spot).
    Most statistics are ratios, so contrast and exposure cancel. The maps hold every `step`-th pixel,
    and come in the order in which `structure_statistics` takes them.
    """

    step: int
    mean: Pixels
    directed: Pixels
    strength: Pixels
    nearby_strength: Pixels
    nearby_directed: Pixels
    nearby_aligned: Pixels  # what is left of the directed part when neighbours that disagree cancel

    @classmethod
    def of(cls, grey: Pixels, sigma: float) -> "Structure":
        step = max(1, int(sigma / 1.5))
        mean, plus, cross, directed, strength = curvature(blurred(grey, sigma, step))
        reach = 3 * sigma / step
        aligned = length(blurred(plus, reach), blurred(cross, reach))
        return cls(
            step, mean, directed, strength, blurred(strength, 1.5 * reach), blurred(directed, reach), aligned
        )

    def statistics(self, region: Mask) -> Values:
        """STRUCTURE. Polarity is negative where the lines are bright, and positive where they are dark."""
        _step, *maps = vars(self).values()
        return structure_statistics(self._on_grid(region).ravel(), *(values.ravel() for values in maps))

    def blobs(self, region: Mask, reference: Mask) -> Values:
        """BLOBS: the strongest bright spots, against the dark ones and against the usual curvature.

        A spot counts by its weaker eigenvalue, so that lines count for nothing.
        """
        inside, around = self._on_grid(region), self._on_grid(reference)
        if not (inside.any() and around.any()):
            return np.zeros(len(BLOBS))
        usual = np.median(self.strength[around]) + FLOOR
        bright, dark = (
            np.percentile(np.maximum(0, sign * self.mean[inside] - self.directed[inside]), [95, 99.5])
            + usual / 50
            for sign in (-1, 1)
        )
        return np.log(np.concatenate([bright / dark, bright / usual]))

    def _on_grid(self, region: Mask) -> Mask:
        return np.ascontiguousarray(region[:: self.step, :: self.step])
