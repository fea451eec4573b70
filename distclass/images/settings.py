"""The `images.*` keys, those of the extractors, and the endings of image files.

Jobs on tables import this module too, so it imports the extractors only when it meets one.
"""

import math
from contextlib import suppress
from importlib.metadata import entry_points
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, create_model

from distclass.options.settings import Section, Settings, Single, given_keys, listed
from distclass.store.schema import Description, Schema, described_views

DICOM_ENDINGS = ("dcm", "dicom")
_RASTER_ENDINGS = "png jpg jpeg jpe jfif tif tiff pgm ppm pnm bmp gif webp avif jp2 j2k nii"
_UNREAD_ENDINGS = (
    "heic heics heif heifs hif jxl jxr wdp hdp psd psb exr qoi pcx tga"  # listed, to fail as rows
)
IMAGE_ENDINGS = (*_RASTER_ENDINGS.split(), *_UNREAD_ENDINGS.split(), *DICOM_ENDINGS)
_SUFFIXES = tuple(f".{ending}".encode() for ending in (*IMAGE_ENDINGS, "nii.gz"))
DEFAULT_SLICES = 64
# In Hounsfield units: from lung to bone, soft tissue, and brain. They become red, green and blue.
CT_WINDOWS = (0.0, 2000.0, 40.0, 400.0, 40.0, 80.0)


def has_image_ending(path: bytes) -> bool:
    return path[-8:].lower().endswith(_SUFFIXES)


def _window(value: Any) -> tuple[float, ...]:
    """Read a centre and a width, or three of each. The header's window is none."""
    if str(value).strip().lower() == "header":
        return ()
    with suppress(TypeError, ValueError):
        numbers = tuple(map(float, listed(value)))
        if len(numbers) in (2, 6) and min(numbers[1::2]) > 0 and all(map(math.isfinite, numbers)):
            return numbers
    raise ValueError(
        "it should be a centre and a width above 0, such as 40,400; or three such pairs; or header"
    )


class Images(Section):
    column: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)] | None = None
    """A table's column of paths or pictures."""
    max_pixels: Single[Annotated[int, Field(ge=1)]] | None = None
    """The largest picture to decode. Default: 80 million."""
    timeout: Single[Annotated[float, Field(gt=0, le=1e6)]] = 120.0
    """Seconds for one file or slice."""
    stretch: bool | None = None
    """Stretch each picture from its darkest pixel to its brightest."""
    for_processing: bool | None = None
    """Take raw DICOM images in place of those for display."""
    slices: Single[Annotated[int, Field(ge=0, lt=2**31)]] | None = None
    """The most slices of a volume; 0 refuses volumes. Default: 64."""
    window: Annotated[tuple[float, ...], BeforeValidator(_window)] | None = None
    """CT's centre and width, such as `40,400`; or three pairs; or `header`."""
    nifti: Single[Literal["ct", "other", "each"]] | None = None
    """Whether NIfTI files are CT."""


def _keys(*names: str) -> type[Section]:
    """Only the names: the extractor checks the values, and a job on tables should not have to import it."""
    fields: dict[str, Any] = dict.fromkeys(names, (Any, None))
    return create_model("ExtractorKeys", __base__=Section, **fields)


IMAGE_SECTIONS: dict[str, type[Section]] = {
    "images": Images,
    "pixels": _keys("size", "colour"),
    "mammogram": _keys("features", "version"),
    "fundus": _keys("version"),
    **dict.fromkeys(("dinov2", "siglip2"), _keys("model", "size", "blocks", "precision")),
    "onnx": _keys("model", "size", "mean", "std"),
}
NETWORK_KEYS = ("dinov2.model", "siglip2.model", "onnx.model")  # they say where a network comes from


def image_sections(extractors: Any) -> dict[str, type[Section]]:
    """With the keys of the named extractors that come from other packages."""
    registered = entry_points(group="distclass.extractors").names if extractors else ()
    if not (
        names := [each for each in listed(extractors or ()) if isinstance(each, str) and each in registered]
    ):
        return IMAGE_SECTIONS
    from distclass.images.extractors import get_extractor

    return {name: _keys(*get_extractor(name).settings) for name in names} | IMAGE_SECTIONS


def is_stretched(extractor: Description | None) -> bool:
    return any("stretch" in each.get("decoding", ()) for each in described_views(extractor).values())


def recorded_keys(extractor: Description | None) -> dict[str, Any]:
    """Give the keys that choose the versions, and the stretch, which a model or a store has recorded."""
    versions = {
        f"{name}.version": each["version"]
        for name, each in described_views(extractor).items()
        if "version" in IMAGE_SECTIONS.get(name, Section).model_fields
    }
    return versions | ({"images.stretch": "true"} if is_stretched(extractor) else {})


def volume_keys(schema: Schema) -> dict[str, Any]:
    """Give the keys with which volumes and CT are measured as a model's or a store's were."""
    window = ",".join(f"{each:g}" for each in schema.window)
    nifti = {"images.nifti": schema.nifti or "each"} if window and schema.slices else {}
    return {"images.slices": schema.slices or 0, "images.window": window or "header", **nifti}


def case_options(schema: Schema) -> dict[str, str]:
    """Give the option that makes rows like a model's or a store's, if those are cases or volumes."""
    if schema.case_pattern:
        return {"case_pattern": schema.case_pattern}
    return {"case": schema.case or "series"} if schema.case or schema.of_volumes else {}


def image_keys(settings: Settings, extractors: Any) -> list[str]:
    """List the keys that were set for images and for extractors."""
    return given_keys(settings, *image_sections(extractors))
