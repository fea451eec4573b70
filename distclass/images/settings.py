"""The `images.*` keys, and those of the extractors."""

from importlib.metadata import entry_points
from typing import Annotated, Any

from pydantic import Field, create_model

from distclass.options.settings import Section, Single


class Images(Section):
    column: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)] | None = None
    max_pixels: Single[Annotated[int, Field(ge=1)]] | None = None
    timeout: Single[Annotated[float, Field(gt=0, le=1e6)]] = 120.0  # seconds for one file


def _keys(*names: str) -> type[Section]:
    """Only the names: the extractor checks the values, and a job on tables should not have to import it."""
    fields: dict[str, Any] = dict.fromkeys(names, (Any, None))
    return create_model("ExtractorKeys", __base__=Section, **fields)


IMAGE_SECTIONS: dict[str, type[Section]] = {
    "images": Images,
    "pixels": _keys("size", "colour"),
    "mammogram": _keys("features"),
}


def image_sections(extractor: str | None) -> dict[str, type[Section]]:
    """With the keys of the chosen extractor, if it comes from another package."""
    if extractor is None or extractor not in entry_points(group="distclass.extractors").names:
        return IMAGE_SECTIONS
    from distclass.images.extractors import get_extractor

    return {extractor: _keys(*get_extractor(extractor).settings)} | IMAGE_SECTIONS
