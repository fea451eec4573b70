"""Measure breast density: how much of the breast is dense, and what the dense part looks like.

The default set has `above_fat_*`, for how much tissue is brighter than the fat at its depth, and `dense_*`, for the
texture of the brighter half. A fatty breast shows bright, aligned strands there, and a dense one dark pockets of
fat. The set of Oliver et al. (2008) measures the fatty and the dense cluster of fuzzy C-means; its segmentation,
scale and 64 grey levels are ours. That a craniocaudal view keeps its corner is tested on synthetic pictures only.
"""

from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from distclass import messages
from distclass.images import measures
from distclass.images.extractors.base import Extractor, Settings
from distclass.images.extractors.breast import Breast, find_outline, posed_breast
from distclass.images.extractors.muscle import NO_MUSCLE, Muscle, find_muscle, find_muscle_v1, is_oblique
from distclass.images.geometry import (
    bounding_box,
    eroded,
    resized,
    resized_mask,
    resizing_bytes,
    square_around,
)
from distclass.images.measures import ANGLES, MOMENTS, STRUCTURE, Structure, Values
from distclass.images.picture import AnyPixels, ImageError, Mask, Pixels, Shape
from distclass.kernels.filters import blurred
from distclass.kernels.texture import COOCCURRENCE_STATISTICS, PATTERNS

_TALLEST = 1200  # pixels of a posed breast three times as tall as it is deep
_POSED_BYTES = 32 * 2**20  # to measure one

SKIN_DEPTH = 0.15  # nearer the skin, brightness tells of thickness more than of tissue
DEPTH_BANDS = 5
EXCESSES = (0.03, 0.06, 0.1, 0.15, 0.2, 0.3)
SIGMAS = (1.0, 1.5, 2.2, 3.2, 4.6, 7.0)
PATTERN_STEPS = (2, 4)

OLIVER_DISTANCES = (1, 5, 9)
OLIVER_LEVELS = 64
CLUSTER_LEVELS = 256


class MammogramSettings(Settings):
    features: Literal["default", "oliver"] = "default"
    """The set of measures."""


class MammogramExtractor(Extractor):
    name = "mammogram"
    version = 2
    settings_type = MammogramSettings
    _regions: ClassVar[dict[str, int]] = {"gland": 480}
    _warns = True

    @cached_property
    def feature_names(self) -> list[str]:
        return _oliver_names() if self.settings["features"] == "oliver" else _default_names()

    def compute(self, pixels: AnyPixels) -> Values:
        breast = self._posed(pixels)
        return oliver_features(breast) if self.settings["features"] == "oliver" else default_features(breast)

    def mask(self, pixels: AnyPixels) -> Mask:
        outline = find_outline(pixels, self._find_muscle)
        tissue = outline.tissue[:, ::-1] if outline.mirrored else outline.tissue
        return outline.crop.put_back(tissue, pixels.shape)

    def _region(self, name: str, pixels: AnyPixels, side: int) -> Pixels:
        breast = self._posed(pixels)
        tissue = breast.grey * resized_mask(breast.tissue, breast.grey.shape)
        centre = np.argwhere(_dense_half(breast, _core(breast))).mean(axis=0)
        return resized(square_around(tissue, centre, self._regions[name]), (side, side))

    def _working_bytes(self, shape: Shape) -> int:
        return resizing_bytes(shape, _TALLEST) + _POSED_BYTES

    def _find_muscle(self, small: Pixels, breast: Mask) -> Muscle:
        found = find_muscle(small, breast)
        is_missed = not (found.mask.any() or found.doubts) and is_oblique(
            breast, self._tags.get("ViewPosition")
        )
        return Muscle(found.mask, (NO_MUSCLE,)) if is_missed else found

    def _posed(self, pixels: AnyPixels) -> Breast:
        breast = posed_breast(pixels, self._find_muscle)
        for doubt in breast.doubts:
            messages.warn(doubt)
        return breast


class MammogramExtractorV1(MammogramExtractor):
    """For the models that were trained on it."""

    version = 1
    _regions: ClassVar[dict[str, int]] = {}
    _warns = False
    _find_muscle = staticmethod(find_muscle_v1)


def _default_names() -> list[str]:
    return [
        *(f"above_fat_{excess}" for excess in EXCESSES),
        *(f"above_fat_{moment}" for moment in MOMENTS),
        *(f"above_fat_depth{band}" for band in range(DEPTH_BANDS)),
        *(f"dense_{statistic}_s{sigma}" for sigma in SIGMAS for statistic in STRUCTURE),
        *(f"dense_strength_gain_s{sigma}" for sigma in SIGMAS[1:]),
        *(f"dense_lbp_s{step}_{code}" for step in PATTERN_STEPS for code in range(PATTERNS)),
    ]


def _core(breast: Breast) -> Mask:
    core = eroded(breast.tissue & (breast.depth > SKIN_DEPTH), 2)
    if core.sum() < 100:
        raise ImageError("No breast was found: too little is left without the skin and the muscle.")
    return core


def _dense_half(breast: Breast, core: Mask) -> Mask:
    smooth = blurred(breast.coarse, 3)
    return resized_mask(core & (smooth >= np.median(smooth[core])), breast.grey.shape)


def default_features(breast: Breast) -> Values:
    core = _core(breast)
    dense = _dense_half(breast, core)
    box = bounding_box(dense)
    return np.concatenate(
        [
            *_above_fat(breast.coarse[core], breast.depth[core]),
            *_dense_texture(np.ascontiguousarray(breast.grey[box]), dense[box]),
        ]
    )


def _above_fat(grey: Pixels, depth: Pixels) -> list[Values]:
    """The breast thickens away from the skin, so each depth has a fat level of its own: its darkest tenth."""
    bands = np.array_split(np.argsort(measures.quantised(depth, 256), kind="stable"), DEPTH_BANDS)
    fat = [np.percentile(grey[band], 10) for band in bands]
    excess = (grey - np.interp(depth, [depth[band].mean() for band in bands], fat)).astype(np.float32)
    return [
        np.sqrt([np.mean(excess > least) for least in EXCESSES]),
        measures.moments(excess),
        np.array([excess[band].mean() for band in bands]),
    ]


def _dense_texture(grey: Pixels, dense: Mask) -> list[Values]:
    """In the brighter half, a fatty breast shows bright aligned strands, and a dense one dark pockets of fat."""
    by_scale = np.array([Structure.of(grey, sigma).statistics(dense) for sigma in SIGMAS])
    patterns = [measures.coarse_patterns(grey, dense, step) for step in PATTERN_STEPS]
    return [by_scale.ravel(), np.diff(by_scale[:, STRUCTURE.index("strength")]), *patterns]


def _oliver_names() -> list[str]:
    texture = [
        f"{statistic}_d{distance}_{angle}deg"
        for distance in OLIVER_DISTANCES
        for angle in ANGLES
        for statistic in COOCCURRENCE_STATISTICS
    ]
    return [f"{cluster}_{name}" for cluster in ("fatty", "dense") for name in ["area", *MOMENTS, *texture]]


def oliver_features(breast: Breast) -> Values:
    """The 226 features of Oliver et al. (2008): area, moments and co-occurrence of fatty and dense tissue."""
    tissue = resized_mask(breast.tissue, breast.grey.shape)
    levels = measures.quantised(breast.grey, CLUSTER_LEVELS)
    centres = fuzzy_centres(np.bincount(levels[tissue], minlength=CLUSTER_LEVELS))
    clusters = tissue * (np.uint8(1) + (levels > centres.mean()))
    texture = measures.cooccurrence(breast.grey, clusters, 2, OLIVER_LEVELS, OLIVER_DISTANCES)
    parts = []
    for index in range(2):
        values = breast.grey[clusters == index + 1]
        area = len(values) / max(1, int(np.count_nonzero(tissue)))
        parts += [np.array([area]), measures.moments(values), texture[index].ravel()]
    return np.concatenate(parts)


def fuzzy_centres(counts: np.ndarray) -> Values:
    """Fuzzy C-means with two clusters and fuzziness 2, on the histogram: equal levels move together.

    It starts from the levels that cut off the darkest and the brightest 15%.
    """
    levels = np.arange(len(counts))
    centres = np.searchsorted(np.cumsum(counts), np.array([0.15, 0.85]) * counts.sum()).astype(float)
    for _ in range(200):
        if centres[0] == centres[1]:
            break
        squares = (levels - centres[:, None]) ** 2
        weights = counts * (squares[::-1] / squares.sum(axis=0)) ** 2
        before, centres = centres, weights @ levels / weights.sum(axis=1)
        if np.abs(centres - before).max() < 1e-3:
            break
    return centres
