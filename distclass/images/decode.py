"""Recognise and decode an image file, under the one policy that every model records."""

import threading
import warnings
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from distclass.images.picture import ImageError, MissingDecoderError, Picture
from distclass.images.raster import read_raster

__all__ = [
    "DEFAULT_MAX_PIXELS",
    "EXTENSIONS",
    "HEAD_BYTES",
    "POLICY",
    "ImageError",
    "MissingDecoderError",
    "Picture",
    "decode",
    "is_image",
]

DEFAULT_MAX_PIXELS = 80_000_000
HEAD_BYTES = 132  # how much of a file `is_image` looks at
EXTENSIONS = frozenset(
    {".png", ".jpg", ".jpeg", ".jpe", ".tif", ".tiff", ".pgm", ".ppm", ".pnm", ".bmp", ".dcm", ".dicom"}
)

# Raise the version with any change that moves a pixel: models and cached features depend on it.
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

# Warning filters and Pillow's limits belong to the whole process, so its threads take turns.
_one_at_a_time = threading.Lock()


def is_image(name: str, head: bytes) -> bool:
    """Whether a file claims to be an image, by its extension or by its first HEAD_BYTES bytes."""
    path = PurePosixPath(name.lower())
    return path.suffix in EXTENSIONS or (_is_dicom(head) and path.name != "dicomdir")


def decode(content: bytes, max_pixels: int = DEFAULT_MAX_PIXELS, tags: Sequence[str] = ()) -> Picture:
    """The picture in a file, whatever its name. `tags` are DICOM keywords, such as PatientID."""
    if not content:
        raise ImageError("The file is empty.")
    with _one_at_a_time, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about odd headers, and they may quote a patient's details
        try:
            if _is_dicom(content):
                return _read_dicom(content, max_pixels, tags)
            return Picture(read_raster(content, max_pixels))
        except (ImageError, MemoryError):
            raise
        except Exception as error:  # decoders raise nearly every type on damaged input
            reason = " ".join(str(error).split())[:200] or type(error).__name__
            raise ImageError(f"The file is cut short or damaged: {reason.rstrip('.')}.") from error


def _is_dicom(head: bytes) -> bool:
    if head[128:132] == b"DICM":
        return True
    # Old files have no preamble. They open with an early element of group 2 or 8, then its type or length.
    early_element = len(head) >= 8 and head[:2] in (b"\2\0", b"\10\0") and head[2] <= 0x16 and head[3] == 0
    return early_element and (
        head[4:6] in (b"UL", b"CS", b"UI", b"OB") or (head[4] > 0 and not any(head[5:8]))
    )


def _read_dicom(content: bytes, max_pixels: int, tags: Sequence[str]) -> Picture:
    try:
        from distclass.images.dicom import read_dicom
    except ImportError as error:
        raise MissingDecoderError(
            "DICOM needs the package pydicom: pip install 'distclass[dicom]'."
        ) from error
    return read_dicom(content, max_pixels, tags)
