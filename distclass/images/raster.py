"""Read the formats that Pillow knows well, and binary PGM and PPM."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from distclass.images.alpha import over_ground
from distclass.images.picture import Admit, Box, Decoded, ImageError, Shape, check_size, linear, value_range

_NUMBER = rb"(?:\s|#[^\r\n]*+)++(\d{1,10})"
_BINARY_NETPBM = re.compile(rb"P([56])" + _NUMBER * 3 + rb"\s")
_DEEP_JPEG = re.compile(rb"\xff[\xc1-\xc3]\0[\x0b\x11]([\x09-\x10])")  # the header of a frame, and its depth
_RUN_LENGTHS = (1, 2)  # a BMP's kinds of compression
_WHOLE_BUFFERS = {"WEBP": 13, "AVIF": 13}  # bytes a pixel
_EXIF = b"Exif\0\0"
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_raster(content: bytes, format: str, max_pixels: int, admit: Admit) -> Decoded:
    if header := _BINARY_NETPBM.match(content):
        return _read_netpbm(content, header, max_pixels, admit)
    with _strict_pillow():
        image = _open(content, format)
        check_size(*image.size, max_pixels)
        if format == "JPEG2000" and (bits := _jpeg2000_bits(content)) > 8:
            return _read_deep_jpeg2000(content, image, bits, admit)
        if format == "PNG":
            _open(content, format).verify()  # decoding alone skips the checksums of the pixel data
        image = _load_upright(image, admit)
    if _is_deep(image):
        return Decoded(_Parts(image, np.asarray), linear(0, 2**16 - 1))
    parts = _Parts(image, eight_bit)
    return over_ground(parts) if image.has_transparency_data else Decoded(parts, linear(0, 255))


def has_alpha(stream: IO[bytes], format: str) -> bool:
    """Tell from its header whether a picture is laid over a ground."""
    if format in ("JPEG", "PPM"):
        return False
    with _strict_pillow():
        image = Image.open(stream, formats=[format])
    return image.has_transparency_data and not _is_deep(image)


def eight_bit(image: Image.Image) -> NDArray[Any]:
    """Give grey, RGB or RGBA values."""
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode == "L" else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _open(content: bytes, format: str) -> Image.Image:
    try:
        return Image.open(io.BytesIO(content), formats=[format])
    except UnidentifiedImageError:
        if format == "JPEG" and (start := content.find(_EXIF)) >= 0:
            # Pillow gives up over a mistyped resolution, so it gets the tags only once the file is open.
            image = _open(content.replace(_EXIF, bytes(len(_EXIF))), format)
            image.info["exif"] = content[start : start + 2**16]
            return image
        if format == "JPEG" and (deep := _DEEP_JPEG.search(content)):
            raise ImageError(
                f"The JPEG file has {ord(deep[1])}-bit samples, and only 8-bit ones are read. Save it as PNG or TIFF."
            ) from None
        raise ImageError(f"The {format} file is cut short, or of a variant that is not read.") from None


@contextmanager
def _strict_pillow() -> Iterator[None]:
    """Our pixel limit in place of Pillow's, and no padding of cut files, whatever the host program set."""
    before = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = None, False
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = before


def _load_upright(image: Image.Image, admit: Admit) -> Image.Image:
    shape, width = _shape(image), 1 if image.mode in ("1", "L", "P") else 2 if ";16" in image.mode else 4
    # Pillow pads colour to four bytes, and points to each row.
    held = image.height * (width * image.width + 8)
    admit(shape, held + _buffer_bytes(image, held))
    image.load()  # a PNG may not tell its orientation until then
    if (turn := _turn(image)) is not None:
        admit(shape, 2 * held)
        # `exif_transpose` also writes the tags anew, and fails on a mistyped one.
        image = image.transpose(turn)
        admit(_shape(image), held)
    return image


def _turn(image: Image.Image) -> Image.Transpose | None:
    with suppress(Exception):  # tags that cannot be read leave the pixels sound
        return _TURNS.get(image.getexif().get(Tag.Orientation, 1))
    return None


def _buffer_bytes(image: Image.Image, held: int) -> int:
    """What a format's decoder holds beside the picture. Most hold a row or two."""
    samples = image.width * len(image.getbands())
    if image.format in _WHOLE_BUFFERS:
        return _WHOLE_BUFFERS[image.format] * image.width * image.height
    if image.format == "JPEG2000":
        return 7 * samples * image.height
    if image.info.get("progressive"):  # a JPEG's coefficients
        return 2 * samples * image.height
    if image.format == "PPM" or (image.format == "BMP" and image.info.get("compression") in _RUN_LENGTHS):
        return 2 * held * (2 if image.mode == "I" else 1)  # these are decoded in Python
    return 4 * samples


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith("I")


def _shape(image: Image.Image) -> Shape:
    is_grey = _is_deep(image) or (image.mode == "L" and not image.has_transparency_data)
    return (image.height, image.width) if is_grey else (image.height, image.width, 3)


@dataclass(frozen=True)
class _Parts:
    """Gives parts of a loaded image as arrays, so that the whole is never copied."""

    image: Image.Image
    values: Callable[[Image.Image], NDArray[Any]]

    @property
    def shape(self) -> Shape:
        return _shape(self.image)

    def __getitem__(self, box: Box) -> NDArray[Any]:
        top, bottom, _ = box[0].indices(self.image.height)
        left, right, _ = box[1].indices(self.image.width)
        is_whole = (right - left, bottom - top) == self.image.size
        return self.values(self.image if is_whole else self.image.crop((left, top, right, bottom)))


def _jpeg2000_bits(content: bytes) -> int:
    return 1 + content[content.index(b"\xff\x4f\xff\x51") + 42] % 128  # of the first channel, less its sign


def _read_deep_jpeg2000(content: bytes, image: Image.Image, bits: int, admit: Admit) -> Decoded:
    """Pillow rounds such colour to 8 bits, in which white wraps round to black."""
    from imagecodecs import jpeg2k_decode

    if (channels := len(image.getbands())) not in (1, 3):
        raise ImageError(
            f"The JPEG 2000 file has {bits}-bit samples, {channels} a pixel, which are not read."
        )
    admit(_shape(image), _buffer_bytes(image, 0))
    stored = jpeg2k_decode(content, numthreads=1)
    return Decoded(stored, linear(*value_range(stored, bits)))


def _read_netpbm(content: bytes, header: re.Match[bytes], max_pixels: int, admit: Admit) -> Decoded:
    """Pillow rounds depths other than 8 and 16 bits, pixel by pixel in Python, and cuts colour to 8 bits."""
    kind, width, height, white = map(int, header.groups())
    check_size(width, height, max_pixels)
    if not 0 < white < 1 << 16:
        raise ImageError(f"The file is damaged: its header gives {white} as the largest value.")
    shape = (height, width) if kind == 5 else (height, width, 3)
    sample = np.dtype(">u2" if white > 255 else "u1")
    count = int(np.prod(shape))
    if (missing := header.end() + count * sample.itemsize - len(content)) > 0:
        raise ImageError(f"The file is cut short by {missing:,} bytes.")
    admit(shape, 0)
    return Decoded(np.frombuffer(content, sample, count, header.end()).reshape(shape), linear(0, white))
