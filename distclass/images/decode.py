"""Recognise an image file by its content, and decode it under the one policy that every model records."""

import re
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import PurePosixPath
from typing import IO, Any

from distclass.errors import StorageError, missing_extra
from distclass.images.picture import (
    Admit,
    Decoded,
    Header,
    ImageError,
    Intent,
    MissingDecoderError,
    Picture,
    Shape,
    check_intent,
    stretched,
    to_pixels,
)
from distclass.images.raster import has_alpha, read_raster
from distclass.images.settings import IMAGE_ENDINGS

__all__ = ["DEFAULT_MAX_PIXELS", "HEAD_BYTES", "POLICY", "ImageError", "decode", "is_image", "read_header"]

DEFAULT_MAX_PIXELS = 80_000_000
HEAD_BYTES = 132  # how much of a file `format_of` looks at
_REVIEWED_BYTES = 2**28  # the most that is decoded outside a decoding process
FORMATS = "PNG, JPEG, JPEG 2000, TIFF, WebP, AVIF, GIF, PGM/PPM, BMP or DICOM"

# Models record this, word for word. A new rule needs a new version, which locks older models out;
# a decoder that failed to follow a rule is corrected without one. docs/images.md has the exceptions.
POLICY: dict[str, Any] = {
    "version": 1,
    "orientation": "EXIF and TIFF orientation are applied; DICOM stays as stored",
    "bit_depth": "the stated range becomes 0 to 1; colour PNG and TIFF keep their top 8 bits",
    "unstated_range": "floating-point and 32-bit samples are stretched to 0 to 1, unless within it",
    "rescale": "the DICOM modality LUT, else slope and intercept",
    "window": "the first DICOM VOI LUT, else the first valid window, else the stated range",
    "polarity": "MONOCHROME1 or INVERSE, and white-is-zero TIFF, are inverted once",
    "colour": "RGB, ignoring profiles and gamma; three equal channels become grey",
    "alpha": "laid over black",
    "palettes": "expanded to RGB",
    "multi_frame": "DICOM and TIFF stacks are refused; previews and animation frames are ignored",
}

# Pillow knows dozens more. Some are little tested, and one runs Ghostscript on the file.
_SIGNATURES = {
    "DICOM": rb".{128}DICM",
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "GIF": rb"GIF8[79]a",
    "WEBP": rb"RIFF....WEBP",
    "AVIF": rb"....ftyp(m[is]f1(....){1,8})?avi[fs]",
    "JPEG2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "PPM": rb"P[1-6]",
    "BMP": rb"BM",
}
# Pictures that are not read. They are known so that they fail by name, and do not vanish from a listing.
_UNREAD = {
    "HEIC/HEIF": rb"....ftyp(he[iv][cxms]|m[is]f1)",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG XR": rb"II\xbc",
    "Photoshop": rb"8BPS\0",
    "OpenEXR": rb"v/1\x01",
    "QOI": rb"qoif",
    "PCX": rb"\x0a[\0-\x05]\x01",
    "TGA": rb".(\0[\x02\x03\x0a\x0b]|\x01[\x01\x09])\0\0",
}
# Old DICOM files have no preamble. They open with an early element of group 2 or 8, then its type or length.
_BARE_DICOM = re.compile(rb"[\x02\x08]\0[\0-\x16]\0((UL|CS|UI|OB)..|[^\0]\0\0\0)", re.DOTALL)
_UNSURE = ("PPM", "BMP", "PCX", "TGA")  # their signatures prove nothing without a name to match

# Warning filters and Pillow's limits belong to the whole process, so its threads take turns.
_one_at_a_time = threading.Lock()


def format_of(head: bytes) -> str | None:
    return _first_match(_SIGNATURES, head) or ("DICOM" if _BARE_DICOM.match(head) else None)


def _first_match(signatures: dict[str, bytes], head: bytes) -> str | None:
    return next(
        (name for name, signature in signatures.items() if re.match(signature, head, re.DOTALL)), None
    )


def is_image(name: str, head: bytes) -> bool:
    """Whether a file claims to be an image, by its extension or by its first HEAD_BYTES bytes."""
    path = PurePosixPath(name.lower())
    return path.suffix[1:] in IMAGE_ENDINGS or (
        (format_of(head) or _first_match(_UNREAD, head)) not in (None, *_UNSURE) and path.name != "dicomdir"
    )


def decode(
    content: bytes,
    max_pixels: int = DEFAULT_MAX_PIXELS,
    tags: Sequence[str] = (),
    admit: Admit = lambda _shape, _size: None,
    stretch: bool = False,
    intent: Intent | None = None,
) -> Picture:
    """The picture in a file, whatever its name. `tags` are DICOM keywords, such as PatientID.

    `intent` says whether it must be a raw image, or one for display.
    """
    if not content:
        raise ImageError("The file is empty.")
    if (format := format_of(content)) is None:
        if unread := _first_match(_UNREAD, content):
            raise ImageError(f"{unread} images are not read. Convert the file to PNG, TIFF or JPEG.")
        raise ImageError(f"The file is not a {FORMATS} image.")
    if format != "DICOM":
        check_intent(False, intent)
    with _one_at_a_time, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about odd headers, and they may quote a patient's details
        try:
            found = _read(content, format, max_pixels, tags, admit, stretch, intent)
            tone = stretched(found.stored, found.tone) if stretch else found.tone
            return Picture(to_pixels(found.stored, tone), found.tags)
        except (ImageError, MemoryError):
            raise
        except Exception as error:  # decoders raise nearly every type on damaged input, in their own terms
            raise ImageError(f"The {format} file is cut short or damaged.") from error


def _read(
    content: bytes,
    format: str,
    max_pixels: int,
    tags: Sequence[str],
    admit: Admit,
    stretch: bool = False,
    intent: Intent | None = None,
) -> Decoded:
    if format == "DICOM":
        found: Decoded = _dicom().read_dicom(content, max_pixels, tags, admit, intent)
        return found
    if format == "TIFF":
        from distclass.images.tiff import read_tiff

        return read_tiff(content, max_pixels, admit, whole_depth=stretch)
    return read_raster(content, format, max_pixels, admit)


def pixels_were_misread(content: bytes, format: str, max_pixels: int) -> bool:
    """Settle what a header leaves open. A picture that is too large for this process, or damaged, counts as misread."""

    def admit(_shape: Shape, size: int) -> None:
        if size > _REVIEWED_BYTES:
            raise MemoryError

    with _one_at_a_time, warnings.catch_warnings(action="ignore"), suppress(Exception):
        return _read(content, format, max_pixels, (), admit).was_misread
    return True


def read_header(stream: IO[bytes], format: str) -> Header | None:
    """Read what a file says of itself, and none of its pixels. One that cannot be understood gives None."""
    with _one_at_a_time, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            if format == "DICOM":
                return _dicom().read_dicom_header(stream)
            if format == "TIFF":
                from distclass.images.tiff import was_misread

                return Header(format, was_misread=was_misread(stream))
            return Header(format, was_misread=None if has_alpha(stream, format) else False)
        except StorageError:
            raise
        except Exception:
            return None


def _dicom() -> Any:
    try:
        return import_module("distclass.images.dicom")
    except ImportError as error:
        raise MissingDecoderError(missing_extra("DICOM", "dicom")) from error
