"""What shapes a texture is made of, at one scale: ridges or valleys, lines or spots, aligned or tangled.

Each pixel's Hessian is split into a mean curvature (negative on bright things) and a directed part
(as large as the mean on a line, 0 at the middle of a round spot).
Most statistics are ratios, so contrast and exposure cancel.
"""

from dataclasses import dataclass

import numpy as np

from distclass.images.measures import Values
from distclass.images.picture import Mask, Pixels
from distclass.kernels.filters import blurred, curvature, length
from distclass.kernels.texture_structure import FLOOR, structure_statistics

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


@dataclass(frozen=True)
class Structure:
    """Maps of every `step`-th pixel."""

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
        maps = (
            self.mean,
            self.directed,
            self.strength,
            self.nearby_strength,
            self.nearby_directed,
            self.nearby_aligned,
        )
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
