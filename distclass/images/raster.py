"""PNG, JPEG, TIFF, PGM/PPM and BMP."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

from distclass.images.picture import ImageError, Pixels, check_size, linear, to_pixels, unstated_range

# Pillow knows dozens more. Some are little tested, and one runs Ghostscript on the file.
_SIGNATURES = {
    "PNG": (b"\x89PNG",),
    "JPEG": (b"\xff\xd8",),
    "TIFF": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "PPM": (b"P1", b"P2", b"P3", b"P4", b"P5", b"P6"),
    "BMP": (b"BM",),
}
_NUMBER = rb"(?:\s|#[^\r\n]*+)++(\d{1,10})"
_BINARY_NETPBM = re.compile(rb"P([56])" + _NUMBER * 3 + rb"\s")
_WHITE_IS_ZERO = 0
_SIGNED = 2


def read_raster(content: bytes, max_pixels: int) -> Pixels:
    if header := _BINARY_NETPBM.match(content):
        return _read_netpbm(content, header, max_pixels)
    with _strict_pillow(), _open(content) as image:
        check_size(*image.size, max_pixels)
        if image.format == "PNG":
            _open(content).verify()  # decoding alone skips the checksums of the pixel data
        if isinstance(image, TiffImageFile):
            _refuse_stack(image)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        return _deep_grey(image) if image.mode.startswith(("I", "F")) else _eight_bit(image)


@contextmanager
def _strict_pillow() -> Iterator[None]:
    """Our pixel limit in place of Pillow's, and no padding of cut files, whatever the host program set."""
    before = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = None, False
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = before


def _open(content: bytes) -> Image.Image:
    kind = next((kind for kind, starts in _SIGNATURES.items() if content.startswith(starts)), None)
    if kind is None:
        raise ImageError("The file is not a PNG, JPEG, TIFF, PGM/PPM, BMP or DICOM image.")
    try:
        return Image.open(io.BytesIO(content), formats=[kind])
    except UnidentifiedImageError:
        raise ImageError(f"The {kind} file is cut short, damaged or of an unsupported variant.") from None


def _read_netpbm(content: bytes, header: re.Match[bytes], max_pixels: int) -> Pixels:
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
    return to_pixels(np.frombuffer(content, sample, count, header.end()).reshape(shape), linear(0, white))


def _refuse_stack(image: TiffImageFile) -> None:
    """A second page of the same size is another slice; a smaller one is a preview."""
    if not image.is_animated:
        return
    size = image.size
    image.seek(1)
    if image.size == size:
        raise ImageError(f"The file is a stack of {image.n_frames} frames. Save each as a file of its own.")
    image.seek(0)


def _deep_grey(image: Image.Image) -> Pixels:
    stored = np.asarray(image)
    tags = image.tag_v2 if isinstance(image, TiffImageFile) else {}
    bits = tags.get(Tag.BitsPerSample, (16,))[0]
    signed = tags.get(Tag.SampleFormat, (1,))[0] == _SIGNED
    if image.mode == "I" and not signed:  # Pillow has no unsigned 32-bit mode, and wraps around
        stored = stored.view(np.uint32)
    if image.mode == "F" or bits > 16:
        black, white = unstated_range(stored)
    else:
        black = -(1 << bits - 1) if signed else 0
        white = black + (1 << bits) - 1
    if tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO:  # Pillow inverts only up to 8 bits
        black, white = white, black
    return to_pixels(stored, linear(black, white))


def _eight_bit(image: Image.Image) -> Pixels:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    return to_pixels(np.asarray(image), linear(0, 255))
