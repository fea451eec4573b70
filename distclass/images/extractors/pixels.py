"""The picture itself, at one size."""

from functools import cached_property

from pydantic import Field

from distclass.images.extractors.base import Extractor, Settings
from distclass.images.geometry import as_colour, as_grey, resized, resizing_bytes
from distclass.images.picture import AnyPixels, Pixels, Shape


class PixelsSettings(Settings):
    size: int = Field(28, ge=1, le=256)
    """The side of the resized picture."""
    colour: bool = False
    """Keep the colours."""


class PixelsExtractor(Extractor):
    name = "pixels"
    version = 1
    settings_type = PixelsSettings

    @cached_property
    def feature_names(self) -> list[str]:
        side = range(self.settings["size"])
        bands = ["red", "green", "blue"] if self.settings["colour"] else ["pixel"]
        return [f"{band}_{row}_{column}" for row in side for column in side for band in bands]

    def compute(self, pixels: AnyPixels) -> Pixels:
        small = resized(pixels, (self.settings["size"],) * 2)
        return (as_colour(small) if self.settings["colour"] else as_grey(small)).ravel()

    def _working_bytes(self, shape: Shape) -> int:
        return resizing_bytes(shape, self.settings["size"])
