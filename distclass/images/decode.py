"""Recognise an image file by its content, and decode it under the one policy that every model records."""

import io
import os
import re
import threading
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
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
    stack_error,
    stretched,
    to_pixels,
)
from distclass.images.raster import has_alpha, read_raster
from distclass.images.settings import has_image_ending
from distclass.images.volume import Stack

__all__ = ["DEFAULT_MAX_PIXELS", "HEAD_BYTES", "POLICY", "ImageError", "decode", "is_image", "read_header"]

DEFAULT_MAX_PIXELS = 80_000_000
HEAD_BYTES = 132  # how much of a file `format_of` looks at
_OPENING_BYTES = 2**12  # and of a packed one
_REVIEWED_BYTES = 2**28  # the most that is decoded outside a decoding process
FORMATS = "PNG, JPEG, JPEG 2000, TIFF, WebP, AVIF, GIF, PGM/PPM, BMP, DICOM or NIfTI"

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
    "NIfTI": rb"\x5c\x01\0\0|\0\0\x01\x5c|(\x1c\x02\0\0|\0\0\x02\x1c)n\+2",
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
_UNSURE = ("NIfTI", "PPM", "BMP", "PCX", "TGA")  # their signatures prove nothing without a name to match

# Warning filters and Pillow's limits belong to the whole process, so its threads take turns.
_one_at_a_time = threading.Lock()


def format_of(head: bytes) -> str | None:
    if head.startswith(b"\x1f\x8b"):  # gzip, in which only NIfTI is read
        with suppress(zlib.error):
            if (
                _first_match(_SIGNATURES, zlib.decompressobj(31).decompress(head[:_OPENING_BYTES], 8))
                == "NIfTI"
            ):
                return "NIfTI"
    return _first_match(_SIGNATURES, head) or ("DICOM" if _BARE_DICOM.match(head) else None)


def _first_match(signatures: dict[str, bytes], head: bytes) -> str | None:
    return next(
        (name for name, signature in signatures.items() if re.match(signature, head, re.DOTALL)), None
    )


def is_image(name: str, head: bytes) -> bool:
    """Whether a file claims to be an image, by its extension or by its first HEAD_BYTES bytes."""
    path = PurePosixPath(name.lower())
    return has_image_ending(os.fsencode(name)) or (
        (format_of(head) or _first_match(_UNREAD, head)) not in (None, *_UNSURE) and path.name != "dicomdir"
    )


def decode(
    content: bytes,
    max_pixels: int = DEFAULT_MAX_PIXELS,
    tags: Sequence[str] = (),
    admit: Admit = lambda _shape, _size: None,
    stretch: bool = False,
    intent: Intent | None = None,
    window: Sequence[float] = (),
) -> Picture:
    """The picture in a file, whatever its name. `tags` are DICOM keywords, such as PatientID.

    `intent` says whether it must be a raw image, or one for display. CT is shown through any `window`.
    """
    if not content:
        raise ImageError("The file is empty.")
    if (format := format_of(content)) is None:
        if unread := _first_match(_UNREAD, content):
            raise ImageError(f"{unread} images are not read. Convert the file to PNG, TIFF or JPEG.")
        raise ImageError(f"The file is not a {FORMATS} image.")
    if format != "DICOM":
        check_intent(False, intent)
    with decoding(format):
        return as_picture(_read(content, format, max_pixels, tags, admit, stretch, intent, window), stretch)


def open_stack(
    files: Sequence[Callable[[], IO[bytes]]],
    is_series: bool,
    max_pixels: int,
    tags: Sequence[str],
    admit: Admit,
    intent: Intent | None,
    nifti_is_ct: bool | None,
) -> tuple[str, Stack | None]:
    """Give the format of a file or a series, and its stack; or None for a single picture. A call opens a file."""
    format = "DICOM" if is_series else format_of(files[0]().read(_OPENING_BYTES)) or ""
    with decoding(format):
        if format == "DICOM":
            return format, _dicom("_stack").read_dicom_stack(
                files, is_series, max_pixels, tags, admit, intent
            )
        if format == "TIFF":
            from distclass.images.tiff import read_tiff_stack

            return format, read_tiff_stack(files[0](), max_pixels, admit)
        return format, _nifti().read_nifti(files[0](), nifti_is_ct) if format == "NIfTI" else None


def as_picture(found: Decoded, stretch: bool) -> Picture:
    tone = stretched(found.stored, found.tone) if stretch else found.tone
    return Picture(to_pixels(found.stored, tone), found.tags)


@contextmanager
def decoding(format: str) -> Iterator[None]:
    """Make an ImageError of whatever a decoder raises. Its warnings may quote a patient's details, and are dropped."""
    with _one_at_a_time, warnings.catch_warnings(action="ignore"):
        try:
            yield
        except (ImageError, MemoryError, StorageError):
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
    window: Sequence[float] = (),
) -> Decoded:
    if format == "DICOM":
        found: Decoded = _dicom().read_dicom(content, max_pixels, tags, admit, intent, window)
        return found
    if format == "NIfTI":
        raise stack_error(_nifti().read_nifti(io.BytesIO(content)).shape[0])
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


def read_header(stream: IO[bytes], format: str, tag: str | None = None, looks: bool = False) -> Header | None:
    """Read what a file says of itself, and any DICOM `tag`. One that cannot be understood gives None.

    No pixel is read, unless it `looks` at a plane of NIfTI to tell whether that is CT.
    """
    with suppress(ImageError, MemoryError), decoding(format):
        if format == "DICOM":
            return _dicom().read_dicom_header(stream, tag)
        if format == "TIFF":
            from distclass.images.tiff import read_tiff_header

            return read_tiff_header(stream)
        if format == "NIfTI":
            stack = _nifti().read_nifti(stream, None if looks else False)
            return Header(format, slices=stack.shape[stack.axes()[0][0]], is_ct=stack.values == "hounsfield")
        return Header(format, was_misread=None if has_alpha(stream, format) else False)
    return None


def _nifti() -> Any:
    return import_module("distclass.images.nifti")


def _dicom(part: str = "") -> Any:
    try:
        return import_module(f"distclass.images.dicom{part}")
    except ImportError as error:
        raise MissingDecoderError(missing_extra("DICOM", "dicom")) from error
