"""Measure signs of macular degeneration: drusen, changes of pigment and lesions around the macula."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from distclass import messages
from distclass.images import measures
from distclass.images.extractors.base import Extractor
from distclass.images.extractors.landmarks import Landmarks, find_landmarks, find_landmarks_v1
from distclass.images.extractors.retina import DIAMETER, Retina, find_field, posed_retina, without_vessels
from distclass.images.geometry import bounding_box, eroded, grown, resized, resizing_bytes, square_around
from distclass.images.measures import BLOBS, STRUCTURE, Structure, Values
from distclass.images.picture import AnyPixels, ImageError, Mask, Pixels, Shape
from distclass.kernels.filters import blurred
from distclass.kernels.texture import PATTERNS

_POSED_BYTES = 32 * 2**20  # to measure a posed retina

# Radii in pixels of a posed retina, where the optic disc is about 70 across.
_DISC_RADIUS = 60
_RINGS = {"inner": (0, 45), "middle": (45, 100), "outer": (100, 220)}
_ZONES = {"fovea": 45, "macula": 100}
_CHANNELS = ("red", "green", "blue")
_BINS = 5
_SIGMAS = (1.0, 1.6, 2.6, 4.2)
_PATTERN_STEPS = (1, 2, 3)


class FundusExtractor(Extractor):
    name = "fundus"
    version = 2
    _regions: ClassVar[dict[str, int]] = {"macula": 160}
    _warns = True
    _find_landmarks = staticmethod(find_landmarks)

    @cached_property
    def feature_names(self) -> list[str]:
        texture = [*STRUCTURE, *BLOBS, *(f"vesselless_{statistic}" for statistic in STRUCTURE)]
        return [
            *(f"{part}_bin{index}" for part in [*_CHANNELS, *_RINGS] for index in range(_BINS)),
            *(f"{zone}_{name}_s{sigma}" for sigma in _SIGMAS for zone in _ZONES for name in texture),
            *(f"macula_lbp_s{step}_{code}" for step in _PATTERN_STEPS for code in range(PATTERNS)),
        ]

    def compute(self, pixels: AnyPixels) -> Values:
        retina, landmarks = self._posed(pixels)
        usable = _usable(retina, landmarks)
        distance = retina.distance_from(landmarks.macula)
        zones = [usable & (distance < radius) for radius in _ZONES.values()]
        if not zones[-1].any():
            raise ImageError("No macula was found: too little of the retina is in view.")
        green = retina.contrast[1]
        vesselless = without_vessels(blurred(green, 0.8))
        rings = [usable & (distance >= near) & (distance < far) for near, far in _RINGS.values()]
        return np.concatenate(
            [
                *(_histogram(channel[zones[-1]]) for channel in retina.contrast),
                *(_histogram(vesselless[ring]) for ring in rings),
                *_texture(green, vesselless, zones, usable),
                *(measures.coarse_patterns(green, zones[-1], step) for step in _PATTERN_STEPS),
            ]
        )

    def mask(self, pixels: AnyPixels) -> Mask:
        """The rings around the macula, with a gap drawn where the zone of texture ends."""
        retina = posed_retina(pixels)
        landmarks = self._find_landmarks(retina)
        distance = retina.distance_from(landmarks.macula)
        shown = (
            _usable(retina, landmarks)
            & (distance < _RINGS["outer"][1])
            & (np.abs(distance - _ZONES["macula"]) > 2)
        )
        _, crop = find_field(pixels)
        return crop.put_back(shown, pixels.shape)

    def _region(self, name: str, pixels: AnyPixels, side: int) -> Pixels:
        retina, landmarks = self._posed(pixels)
        contrast = square_around(np.dstack(list(retina.contrast)), landmarks.macula, self._regions[name])
        return resized((0.5 + 2 * contrast).clip(0, 1), (side, side))

    def _working_bytes(self, shape: Shape) -> int:
        return resizing_bytes(shape, DIAMETER) + _POSED_BYTES

    def _posed(self, pixels: AnyPixels) -> tuple[Retina, Landmarks]:
        retina = posed_retina(pixels)
        landmarks = self._find_landmarks(retina)
        for doubt in landmarks.doubts:
            messages.warn(doubt)
        return retina, landmarks


class FundusExtractorV1(FundusExtractor):
    """For the models that were trained on it."""

    version = 1
    _regions: ClassVar[dict[str, int]] = {}
    _warns = False
    _find_landmarks = staticmethod(find_landmarks_v1)


def _usable(retina: Retina, landmarks: Landmarks) -> Mask:
    """Away from the rim, and from the optic disc, which would pass for a bright lesion."""
    return eroded(retina.inside, 6) & (retina.distance_from(landmarks.disc) > _DISC_RADIUS)


def _histogram(contrast: Pixels) -> Values:
    return np.sqrt(measures.histogram(contrast, _BINS, -0.2, 0.2))


def _texture(green: Pixels, vesselless: Pixels, zones: list[Mask], usable: Mask) -> list[Values]:
    """A healthy macula has dark lines, its vessels, and little else. Drusen add round, bright spots."""
    box = bounding_box(grown(zones[-1], 20))
    parts = []
    for sigma in _SIGMAS:
        whole, cleared = Structure.of(green, sigma), Structure.of(vesselless[box], sigma)
        for zone in zones:
            parts += [whole.statistics(zone), whole.blobs(zone, usable), cleared.statistics(zone[box])]
    return parts
