"""A contact sheet that shows which part of each picture an extractor measured."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from distclass.images.geometry import as_colour, resized, resized_mask, scaled_shape
from distclass.images.picture import AnyPixels, Mask
from distclass.images.volume import STRIP_PICTURES, spread

Thumbnail = NDArray[np.uint8]  # height x width x 3

SIDE = 192
_GAP = 6
_LINE = 14
_CAPTION_HEIGHT = 2 * _LINE + 2
_LABEL, _WARNING = (140, 200, 255), (255, 170, 0)
_MOST_COLUMNS = 8
_OUTLINE = (0.1, 1.0, 0.3)
_LEFT_OUT = np.array([0.1, 0.15, 0.45])


class Entry(NamedTuple):
    name: str
    picture: Thumbnail
    label: str = ""
    warning: str | None = None


def thumbnail(pixels: AnyPixels, mask: Mask | None = None, side: int = SIDE) -> Thumbnail:
    """Draw a picture with this longer side, the mask outlined, and all else tinted blue."""
    shape = scaled_shape(pixels.shape, side / max(pixels.shape[:2]))
    shown = as_colour(resized(pixels, shape)).copy()
    if mask is not None:
        measured = resized_mask(mask, shape)
        shown[~measured] = 0.55 * shown[~measured] + 0.45 * _LEFT_OUT
        shown[measured & ~ndimage.binary_erosion(measured, border_value=1)] = _OUTLINE
    return np.rint(shown * 255).astype(np.uint8)


def as_jpeg(pixels: AnyPixels, is_windowed: bool) -> bytes:
    """Draw a picture large enough to lie under a heat map. Of CT in three windows, people read the first, in grey."""
    shown = thumbnail(pixels, side=2 * SIDE)
    return bytes(imagecodecs.jpeg8_encode(shown[..., 0].copy() if is_windowed else shown, 80))


def strip(pictures: Sequence[Thumbnail]) -> Thumbnail:
    """Put a few thumbnails side by side, evenly chosen. One that is a strip itself counts as its squares."""
    parts = [part for each in pictures for part in np.hsplit(each, -(-each.shape[1] // SIDE))]
    chosen = [parts[at] for at in spread(len(parts), STRIP_PICTURES)]
    return np.hstack([_centred(part, SIDE) for part in chosen]) if len(chosen) > 1 else chosen[0]


def _centred(picture: Thumbnail, width: int) -> Thumbnail:
    above, left = (SIDE - picture.shape[0]) // 2, (width - picture.shape[1]) // 2
    margins = (above, SIDE - picture.shape[0] - above), (left, width - picture.shape[1] - left), (0, 0)
    return np.pad(picture, margins)


def contact_sheet(entries: Sequence[Entry]) -> bytes:
    """A PNG of the thumbnails in rows, each above its caption."""
    widest = max([SIDE, *(entry.picture.shape[1] for entry in entries)])
    columns = min(_MOST_COLUMNS * SIDE // widest, max(1, math.ceil(math.sqrt(len(entries) * SIDE / widest))))
    rows = max(1, math.ceil(len(entries) / columns))
    width, height = widest + _GAP, SIDE + _CAPTION_HEIGHT + _GAP
    sheet = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), (32, 32, 32))
    for place, entry in enumerate(entries):
        row, column = divmod(place, columns)
        sheet.paste(_tile(entry, widest), (_GAP + column * width, _GAP + row * height))
    encoded = io.BytesIO()
    sheet.save(encoded, "PNG")
    return encoded.getvalue()


def _tile(entry: Entry, width: int) -> Image.Image:
    tile = Image.new("RGB", (width, SIDE + _CAPTION_HEIGHT))
    tile.paste(Image.fromarray(_centred(entry.picture, width)))
    draw, font = ImageDraw.Draw(tile), ImageFont.load_default(11)
    draw.text((2, SIDE + 1), _fitted(entry.name, font, width), fill="white", font=font)
    draw.text((2, SIDE + 1 + _LINE), _fitted(entry.label, font, width), fill=_LABEL, font=font)
    if entry.warning:
        draw.rectangle((0, 0, width - 1, SIDE - 1), outline=_WARNING, width=3)
        text = textwrap.fill(entry.warning, 36, max_lines=3)
        draw.text((5, 4), text, fill=_WARNING, font=font, spacing=1, stroke_width=2, stroke_fill="black")
    return tile


def _fitted(caption: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont, width: int) -> str:
    """One line that keeps the end of the caption, where paths differ."""
    text = " ".join(caption.encode(errors="replace").decode().split())[-100:]
    while font.getlength(text) > width - 4:
        text = "..." + text[4:]
    return text
