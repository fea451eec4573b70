"""What every decoder returns or raises, and the last steps that they all share."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from distclass.errors import DistclassError

Pixels = NDArray[np.float32]  # in [0, 1], white is 1; height x width, or height x width x 3
Mask = NDArray[np.bool_]  # height x width
Tone = Callable[[NDArray[Any]], NDArray[Any]]  # from stored values to brightness; NaN marks padding
Box = tuple[slice, slice]
Shape = tuple[int, ...]  # height and width come first
# A decoder calls it with the picture's shape and the bytes that it will hold, before it takes them. It may raise.
Admit = Callable[[Shape, int], None]
DecidedBy = Literal["setting", "model", "archive"]

# The kinds of DICOM image that are no case if their study has others
LOCALIZERS, CAPTURES = "localizers", "secondary captures"
WHOLE = (slice(None), slice(None))
_STRIP_VALUES = 1 << 16
_MOST_WHOLE_VALUES = 1 << 22  # a larger picture stays as it is stored
_STRIP_COLUMNS = 64  # whole vectors for the kernel that resizes
_BYTES_A_VALUE = 24  # on the way from stored values to floats, alpha and indices included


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


class Stored(Protocol):
    """A file's values: an array, or something that gives a part of one when asked."""

    @property
    def shape(self) -> Shape: ...

    def __getitem__(self, box: Box, /) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Converted:
    """Samples that become RGB values a part at a time."""

    samples: Stored
    to_rgb: Callable[[NDArray[Any]], NDArray[Any]]

    @property
    def shape(self) -> Shape:
        return *self.samples.shape[:2], 3

    def __getitem__(self, box: Box) -> NDArray[Any]:
        return self.to_rgb(self.samples[box])


class Decoded(NamedTuple):
    """What the reader of a format finds."""

    stored: Stored
    tone: Tone
    tags: Mapping[str, str] = {}
    was_misread: bool = False  # as a header's, where that leaves it to the pixels


class Header(NamedTuple):
    """What a file says of itself, with no pixel decoded."""

    format: str
    for_processing: bool = False
    patient: str | None = None  # DICOM's PatientID
    was_misread: bool | None = False  # by the decoders of distclass 0.1; None if only the pixels can tell
    kind: str | None = None  # of DICOM file, in the plural, unless it is an ordinary image
    study: str | None = None  # its UID
    series: str | None = None  # likewise
    slices: int | None = None  # of a volume or a loop
    is_slice: bool = False  # of a series, in which it has a position
    is_ct: bool = False
    tag: str | None = None  # the value of the one that was asked for


class Intent(NamedTuple):
    """The kind of image that is measured, and what decided that."""

    for_processing: bool
    decided_by: DecidedBy


class LargePixels:
    """Pixels that become floats a part at a time. All at once they would take up to 12 bytes each."""

    def __init__(self, stored: Stored, tone: Tone) -> None:
        self._stored, self._tone = stored, tone
        is_colour = len(stored.shape) == 3 and not all(map(_is_grey, across(stored)))
        self.shape = stored.shape[: 2 + is_colour]
        kind, self._table = stored[:1, :1].dtype, None
        if kind.itemsize <= 2:  # then it is quicker to look each value up
            self._table = _toned(np.arange(256**kind.itemsize, dtype=f"u{kind.itemsize}").view(kind), tone)

    def __getitem__(self, box: Box) -> Pixels:
        pixels, left = np.empty((*box_size(box, self.shape), *self.shape[2:]), np.float32), 0
        for strip in self.strips(box):
            pixels[:, left : left + strip.shape[1]] = strip
            left += strip.shape[1]
        return pixels

    def strips(self, box: Box) -> Iterator[Pixels]:
        """Cut the part `box` into upright strips, from left to right."""
        left, right, _ = box[1].indices(self.shape[1])
        step = _STRIP_COLUMNS * max(1, _STRIP_VALUES // _STRIP_COLUMNS // self.shape[0])
        for start in range(left, right, step):
            stored = self._stored[box[0], start : min(start + step, right)]
            stored = stored[..., 0] if stored.ndim > len(self.shape) else stored
            if self._table is None:
                yield _toned(stored, self._tone)
            else:
                yield self._table.take(stored.view(f"u{stored.itemsize}"))


AnyPixels = Pixels | LargePixels


@dataclass(frozen=True)
class Picture:
    held: AnyPixels
    tags: Mapping[str, str] = field(default_factory=dict)  # those asked for that the file gives a value

    @property
    def pixels(self) -> Pixels:
        return self.held[WHOLE]

    @property
    def ends(self) -> tuple[float, float]:
        """The darkest and the brightest pixel."""
        return _ends(self.held.strips(WHOLE) if isinstance(self.held, LargePixels) else iter([self.held]))


def box_size(box: Box, shape: Shape) -> tuple[int, int]:
    return len(range(shape[0])[box[0]]), len(range(shape[1])[box[1]])


def pixels_bytes(shape: Shape) -> int:
    """The most that `to_pixels` and the strips of its result take, beside the stored values."""
    values = math.prod(shape)
    if values > _MOST_WHOLE_VALUES:
        values = values // shape[1] * min(shape[1], _STRIP_COLUMNS) + 3 * max(shape[1], _STRIP_VALUES)
    return _BYTES_A_VALUE * values


def check_size(width: int, height: int, max_pixels: int) -> None:
    if width < 1 or height < 1:
        raise ImageError(f"The image is empty: {width} x {height} pixels.")
    if width * height > max_pixels:
        raise ImageError(
            f"The image has {width:,} x {height:,} pixels, over the limit of {max_pixels:,}. "
            "Raise images.max_pixels to read it."
        )


def stack_error(frames: int) -> ImageError:
    return ImageError(
        f"The file is a stack of {frames} frames, and single pictures are being measured. "
        "Train with --set images.slices=64 to measure stacks too."
    )


def check_intent(is_raw: bool, intent: Intent | None) -> None:
    """Refuse a raw image among pictures for display, and the reverse. With None, either will do."""
    if intent and intent.for_processing != is_raw:
        kinds = "for display", "raw (FOR PROCESSING)"
        evidence = {
            "setting": "images.for_processing asks for images that are",
            "model": "the model's images are",
            "archive": f"{'a third or more' if is_raw else 'most'} of the archive's sampled images are",
        }
        raise ImageError(
            f"The image is {kinds[is_raw]}, and {evidence[intent.decided_by]} {kinds[not is_raw]}. "
            f"To use only those of its kind, set images.for_processing={str(is_raw).lower()}."
        )


def linear(black: float, white: float) -> Tone:
    return lambda stored: (stored - np.float64(black)) / ((white - black) or 1.0)


def windowed(hounsfield: NDArray[Any], window: Sequence[float]) -> Decoded:
    """Show CT through a centre and a width, or through three of them as red, green and blue."""
    shown = np.empty((*hounsfield.shape, len(window) // 2), np.float32)
    for at, (centre, width) in enumerate(zip(window[::2], window[1::2], strict=True)):
        shown[..., at] = (hounsfield - (centre - width / 2)) / width
    return Decoded(shown if len(window) > 2 else shown[..., 0], np.asarray)


def value_range(stored: NDArray[Any], bits: int, is_padding: Tone | None = None) -> tuple[float, float]:
    """Give black and white. The type of floating-point or 32-bit samples says nothing about their range."""
    if stored.dtype.kind != "f" and bits <= 16:
        lowest = -(1 << bits - 1) if stored.dtype.kind == "i" else 0
        return lowest, lowest + (1 << bits) - 1
    low, high = _ends(strip[~is_padding(strip)] if is_padding else strip for strip in across(stored))
    if not np.isfinite([low, high]).all():
        raise ImageError("The image has pixels that are NaN or infinite.")
    return (0.0, 1.0) if low >= 0 and high <= 1 else (low, high)


def table_bits(entries: NDArray[Any], stated: int) -> int:
    """Find the depth of a palette or lookup table. Writers often state 16 bits for 8, and the reverse."""
    needed = int(entries.max()).bit_length()
    if needed > stated:
        return 16 if stated == 8 else needed
    return min(stated, 8) if needed <= 8 else stated


def stretched(stored: Stored, tone: Tone) -> Tone:
    """Make the darkest pixel black and the brightest white. Padding does not count."""
    shown = (np.clip(tone(strip), 0, 1) for strip in across(stored))
    low, high = _ends(strip[~np.isnan(strip)] for strip in shown)
    return tone if low == high else lambda values: linear(low, high)(tone(values))


def _ends(parts: Iterator[NDArray[Any]]) -> tuple[float, float]:
    ends = np.array([(part.min(), part.max()) for part in parts if part.size] or [(0, 0)])
    return float(ends.min()), float(ends.max())


def to_pixels(stored: Stored, tone: Tone) -> AnyPixels:
    if math.prod(stored.shape) > _MOST_WHOLE_VALUES:
        return LargePixels(stored, tone)
    values = stored[WHOLE]
    return _toned(values[..., 0] if values.ndim == 3 and _is_grey(values) else values, tone)


def across(stored: Stored) -> Iterator[NDArray[Any]]:
    """Cut values into strips of whole rows, from the top down."""
    rows = max(1, _STRIP_VALUES // stored.shape[1])
    return (stored[top : top + rows, :] for top in range(0, stored.shape[0], rows))


def _is_grey(colours: NDArray[Any]) -> bool:
    return all(np.array_equal(colours[..., 0], colours[..., band]) for band in (1, 2))


def _toned(stored: NDArray[Any], tone: Tone) -> Pixels:
    """Apply `tone` strip by strip: in float64, so that all formats round alike, but with no float64 copy."""
    pixels = np.empty(stored.shape, np.float32)
    rows = max(1, _STRIP_VALUES // stored[0].size)
    for top in range(0, len(stored), rows):
        pixels[top : top + rows] = tone(stored[top : top + rows])
    return np.minimum(np.fmax(pixels, 0, out=pixels), 1, out=pixels)  # padding is black
