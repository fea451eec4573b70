"""Signs of macular degeneration: drusen, changes of pigment and lesions around the macula."""

from functools import cached_property

import numpy as np

from distclass.images import measures
from distclass.images.extractors.base import Extractor
from distclass.images.measures import Values
from distclass.images.picture import ImageError, Mask, Pixels
from distclass.images.retina import Retina, find_field, posed_retina, without_vessels
from distclass.images.shapes import bounding_box, eroded, grown
from distclass.images.structure import BLOBS, STRUCTURE, Structure
from distclass.kernels.filters import blurred
from distclass.kernels.texture import PATTERNS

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
    version = 1

    @cached_property
    def feature_names(self) -> list[str]:
        texture = [*STRUCTURE, *BLOBS, *(f"vesselless_{statistic}" for statistic in STRUCTURE)]
        return [
            *(f"{part}_bin{index}" for part in [*_CHANNELS, *_RINGS] for index in range(_BINS)),
            *(f"{zone}_{name}_s{sigma}" for sigma in _SIGMAS for zone in _ZONES for name in texture),
            *(f"macula_lbp_s{step}_{code}" for step in _PATTERN_STEPS for code in range(PATTERNS)),
        ]

    def compute(self, pixels: Pixels) -> Values:
        retina = posed_retina(pixels)
        usable = _usable(retina)
        distance = retina.distance_from(retina.macula)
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
                *(_patterns(green, zones[-1], step) for step in _PATTERN_STEPS),
            ]
        )

    def mask(self, pixels: Pixels) -> Mask:
        """The rings around the macula, with a gap drawn where the zone of texture ends."""
        retina = posed_retina(pixels)
        distance = retina.distance_from(retina.macula)
        shown = _usable(retina) & (distance < _RINGS["outer"][1]) & (np.abs(distance - _ZONES["macula"]) > 2)
        return find_field(pixels).on_picture(shown, pixels.shape)


def _usable(retina: Retina) -> Mask:
    """Away from the rim, and from the optic disc, which would pass for a bright lesion."""
    return eroded(retina.inside, 6) & (retina.distance_from(retina.disc) > _DISC_RADIUS)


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


def _patterns(green: Pixels, zone: Mask, step: int) -> Values:
    return measures.patterns(blurred(green, step / 2, step), zone[::step, ::step].astype(np.uint8), 1)[0]
