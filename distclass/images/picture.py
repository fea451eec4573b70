"""What every decoder returns or raises, and the last steps that they all share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distclass.errors import DistclassError

Pixels = NDArray[np.float32]  # in [0, 1], white is 1; height x width, or height x width x 3
Mask = NDArray[np.bool_]  # height x width
Tone = Callable[[NDArray[Any]], NDArray[Any]]  # from stored values to brightness

_STRIP_VALUES = 1 << 16


class ImageError(DistclassError):
    """One image cannot be used. The message gives the cause, and leaves naming the file to the caller.

    Raise it from `Extractor.compute`. The job goes on, and the message becomes that file's `error`.

    Examples
    --------
    >>> from distclass.images.decode import ImageError, decode
    >>> try:
    ...     decode(b"")
    ... except ImageError as error:
    ...     print(error)
    The file is empty.
    """


class MissingDecoderError(ImageError):
    """The file may be sound, but a package is missing: never cache this verdict."""


@dataclass(frozen=True)
class Picture:
    pixels: Pixels
    tags: dict[str, str] = field(default_factory=dict)  # those asked for that the file gives a value


def check_size(width: int, height: int, max_pixels: int) -> None:
    if width < 1 or height < 1:
        raise ImageError(f"The image is empty: {width} x {height} pixels.")
    if width * height > max_pixels:
        raise ImageError(
            f"The image has {width:,} x {height:,} pixels, over the limit of {max_pixels:,}. "
            "Raise images.max_pixels to read it."
        )


def stack_error(frames: int) -> ImageError:
    return ImageError(f"The file is a stack of {frames} frames. Save each as a file of its own.")


def linear(black: float, white: float) -> Tone:
    return lambda stored: (stored - np.float64(black)) / ((white - black) or 1.0)


def unstated_range(stored: NDArray[Any]) -> tuple[float, float]:
    """Black and white for floating-point or 32-bit samples, whose type says nothing about their range."""
    low, high = float(stored.min()), float(stored.max())
    if not np.isfinite([low, high]).all():
        raise ImageError("The image has pixels that are NaN or infinite.")
    return (0.0, 1.0) if low >= 0 and high <= 1 else (low, high)


def to_pixels(stored: NDArray[Any], tone: Tone) -> Pixels:
    """Apply `tone` strip by strip: in float64, so that all formats round alike, but with no float64 copy."""
    if stored.ndim == 3 and all(np.array_equal(stored[..., 0], stored[..., band]) for band in (1, 2)):
        stored = stored[..., 0]
    pixels = np.empty(stored.shape, np.float32)
    rows = max(1, _STRIP_VALUES // stored[0].size)
    for top in range(0, len(stored), rows):
        pixels[top : top + rows] = tone(stored[top : top + rows])
    return np.clip(pixels, 0, 1, out=pixels)
