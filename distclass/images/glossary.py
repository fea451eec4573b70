"""What each feature of the built-in extractors measures, in a line, and the family that it belongs to."""

import re
from typing import NamedTuple

from distclass.store.schema import Feature, Schema, described_views


class Term(NamedTuple):
    family: str
    meaning: str


_PAIRS = "contrast|energy|entropy|correlation|sum_average|sum_entropy|difference_average|difference_entropy|homogeneity"
_SHAPES = "polarity|local_polarity|valley_share|skewness|alignment|directed_ratio|strength"
_MOMENTS = "mean|sd|skewness|kurtosis"
_PATTERNS = "How common each small pattern is: spots, edges, corners and flat patches"
_STRANDS = "Whether the texture is of bright or dark lines or spots, how strong and how aligned"
_COOCCURRENCE = "How alike the greys of nearby pixels are: smooth, or rough and irregular"

# For each extractor: the pattern of some features' names, their family, and their meaning.
_TERMS = {
    "texture": [
        (r"grey_.*", "greys", "How bright the picture is, and how its greys are spread."),
        (r"red_green_.*", "red against green", "How red or green the picture is, and how much that varies."),
        (
            r"yellow_blue_.*",
            "yellow against blue",
            "How yellow or blue the picture is, and how much that varies.",
        ),
        (rf"({_PAIRS})_d\d+", "co-occurrence", f"{_COOCCURRENCE}."),
        (r"lbp_.*", "local patterns", f"{_PATTERNS}."),
        (r"layout_.*", "layout", "The brightness in each cell of an 8 × 8 grid."),
        (r"edges_.*", "edges", "Where in a 4 × 4 grid the edges lie, and which way they face."),
    ],
    "fundus": [
        (
            r"(red|green|blue)_bin\d+",
            "macular colour",
            "How much of the macula is lighter or darker than its surroundings, by colour.",
        ),
        (
            r"(inner|middle|outer)_bin\d+",
            "rings",
            "Light and dark patches, without the vessels, in three rings around the fovea.",
        ),
        (
            r"\w+_bright_.*",
            "bright spots",
            "The strongest round bright spots, such as drusen, in the fovea or the macula.",
        ),
        (r"\w+_vesselless_.*", "texture without vessels", f"{_STRANDS}, once the vessels are painted out."),
        (rf"fovea_({_SHAPES})_s.*", "foveal texture", f"{_STRANDS}, in the fovea."),
        (rf"macula_({_SHAPES})_s.*", "macular texture", f"{_STRANDS}, in the macula."),
        (r"macula_lbp_.*", "local patterns", f"{_PATTERNS}, in the macula."),
    ],
    "mammogram": [
        (
            r"above_fat_[\d.]+",
            "dense share",
            "The share of the breast that is so much brighter than its fat.",
        ),
        (
            rf"above_fat_({_MOMENTS})",
            "brightness above fat",
            "How far the tissue is brighter than fat, and how evenly.",
        ),
        (
            r"above_fat_depth\d+",
            "density by depth",
            "The brightness above fat in five bands, from the skin inwards.",
        ),
        (
            r"dense_strength_gain_.*",
            "coarseness",
            "How the texture of the brighter half grows from fine to coarse scales.",
        ),
        (rf"dense_({_SHAPES})_s.*", "strands", f"{_STRANDS}, in the brighter half of the breast."),
        (r"dense_lbp_.*", "local patterns", f"{_PATTERNS}, in the brighter half of the breast."),
        (
            rf"fatty_(area|{_MOMENTS})",
            "fatty tissue",
            "The share of the breast that is fatty, and the spread of its greys.",
        ),
        (
            rf"dense_(area|{_MOMENTS})",
            "dense tissue",
            "The share of the breast that is dense, and the spread of its greys.",
        ),
        (rf"fatty_({_PAIRS})_d.*", "fatty co-occurrence", f"{_COOCCURRENCE}, in the fatty tissue."),
        (rf"dense_({_PAIRS})_d.*", "dense co-occurrence", f"{_COOCCURRENCE}, in the dense tissue."),
    ],
    "pixels": [(r".*", "pixels", "The brightness at one place of the shrunk picture, by row and column.")],
    **{
        name: [
            (
                r".*",
                "network",
                f"What {title} makes of the picture, or of a region. No single output has a meaning.",
            )
        ]
        for name, title in {"dinov2": "DINOv2", "siglip2": "SigLIP 2", "onnx": "the given network"}.items()
    },
}


def term_of(feature: Feature, schema: Schema) -> Term | None:
    """Look a feature up. One from a table, or from someone else's extractor, has no entry."""
    view = feature.view or (schema.extractor or {}).get("name", "")
    extractor = described_views(schema.extractor).get(view, {}).get("name", "")
    name = feature.name.removeprefix(f"{feature.view}.")
    name = name.partition(".")[2] if schema.slices else name  # after mean or max
    terms = (Term(*term) for pattern, *term in _TERMS.get(extractor, ()) if re.fullmatch(pattern, name))
    return next(terms, None)
