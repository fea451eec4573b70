"""What shapes a texture is made of, at one scale: ridges or valleys, lines or spots, aligned or tangled.

Each pixel's Hessian is split into a mean curvature (negative on bright things) and a directed part
(large on lines, 0 on round spots). Most statistics are ratios, so contrast and exposure cancel.
"""

from dataclasses import dataclass

import numpy as np

from distclass.images import measures
from distclass.images.measures import Values
from distclass.images.picture import Mask, Pixels
from distclass.kernels.filters import blurred, curvature, length

STRUCTURE = ("polarity", "local_polarity", "valley_share", "skewness", "alignment", "elongation", "strength")
BLOBS = ("bright_to_dark_p95", "bright_to_dark_p99.5", "bright_p95", "bright_p99.5")

FLOOR = np.float32(1e-6)  # curvature below this is rounding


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
        mean, plus, cross = curvature(blurred(grey, sigma)[::step, ::step])
        directed = length(plus, cross)
        strength = length(mean, directed)
        reach = 3 * sigma / step
        aligned = length(blurred(plus, reach), blurred(cross, reach))
        return cls(
            step, mean, directed, strength, blurred(strength, 1.5 * reach), blurred(directed, reach), aligned
        )

    def statistics(self, region: Mask) -> Values:
        """STRUCTURE. Polarity is negative where the lines are bright, and positive where they are dark."""
        inside = self._on_grid(region)
        if not inside.any():
            return np.zeros(len(STRUCTURE))
        mean, directed = self.mean[inside], self.directed[inside]
        # Relative to its neighbours, one calcification or scratch cannot outweigh the rest of the region.
        nearby = self.nearby_strength[inside] + FLOOR
        relative_mean = mean / nearby
        return np.array(
            [
                measures.correlation(mean, directed),
                measures.correlation(relative_mean, directed / nearby),
                np.count_nonzero(mean > FLOOR) / len(mean),
                measures.moments(relative_mean)[2],
                np.mean(self.nearby_aligned[inside] / (self.nearby_directed[inside] + FLOOR)),
                np.log((directed.mean() + FLOOR) / (np.abs(mean).mean() + FLOOR)),
                np.log(self.strength[inside].mean() + FLOOR),
            ]
        )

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
