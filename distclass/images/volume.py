"""Turns a stack of planes, from any format, into the same slices: in one orientation, and on one scale of greys."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from distclass.images.picture import Admit, Decoded, ImageError, check_size, linear, windowed

# The patient's axes are DICOM's: to the left, the back and the head. For slices across each, these are the axis
# and the direction of their rows, and of their columns, as radiologists hang them.
_HANGING = (((2, -1), (1, 1)), ((2, -1), (0, 1)), ((1, 1), (0, 1)))
_AXIAL = 2
_THICKER, _FEWER = 1.9, 4  # times, by which an axis differs from both others if the scan was made across it
_TISSUE_GREY = (
    0.8  # of the 99th percentile. A higher one would follow the few vessels that a scan happens to show
)
_SAMPLED_SIDE = 128
_HELD_PIXELS = 6 * 2**20
STRIP_PICTURES = 4  # that stand for a volume or a case in a preview

Planes = Iterator[tuple[int, Any]]  # each after its number


@dataclass(frozen=True)
class Stack:
    """What the reader of a volume or a loop finds in its header."""

    shape: tuple[int, ...]  # planes, rows and columns
    # Gives those of these numbers, in any order: as `Decoded` if they are for display, and else as their values
    planes: Callable[[Sequence[int]], Planes]
    values: Literal["for display", "hounsfield", "relative"]
    steps: NDArray[Any] | None = None  # for each axis, the move in the patient from one pixel to the next
    tags: Mapping[str, str] = field(default_factory=dict)
    warning: str | None = None

    def axes(self) -> list[tuple[int, int]]:
        """Give the stored axis and the direction of the slices, of their rows and of their columns."""
        from nibabel.orientations import io_orientation

        affine = np.eye(4)
        affine[:3, :3] = 0 if self.steps is None else np.nan_to_num(self.steps.T, posinf=0, neginf=0)
        if np.isnan(turn := io_orientation(affine)).any():
            return [(0, 1), (1, 1), (2, 1)]
        stored = {int(own): (axis, int(sign)) for axis, (own, sign) in enumerate(turn)}
        spacing, across = np.linalg.norm(affine[:3, :3], axis=0), _AXIAL
        for sizes, factor in ((1 / np.array(self.shape), _FEWER), (spacing, _THICKER)):
            if sizes.max() > factor * np.median(sizes):
                across = int(turn[sizes.argmax(), 0])
        return [stored[across], *((stored[own][0], stored[own][1] * sign) for own, sign in _HANGING[across])]


def four_dimensional(what: str) -> ImageError:
    return ImageError(f"{what}, so it is 4-D. Save each time point, echo or channel as a volume of its own.")


def spread(count: int, most: int) -> NDArray[np.int64]:
    """Choose up to `most` of so many places, evenly."""
    most = min(count, most)
    return (2 * np.arange(most) + 1) * count // (2 * most)


def slices_of(
    stack: Stack, most: int, window: Sequence[float], limits: tuple[int, int], admit: Admit
) -> Iterator[tuple[int, Decoded]]:
    """Yield up to `most` slices, each after its place. `limits` are the pixels of one, and of all."""
    (across, sign), (down, row_sign), (right, column_sign) = stack.axes()
    count, height, width = (stack.shape[axis] for axis in (across, down, right))
    for rows, columns in ((height, width), stack.shape[1:]):
        check_size(columns, rows, limits[0])
    numbers = np.arange(count)[::sign][spread(count, most)].tolist() if count > 0 else []
    if not 0 < (pixels := len(numbers) * height * width) <= limits[1]:
        raise ImageError(
            f"The volume has {len(numbers):,} slices of {width:,} x {height:,} pixels to measure, and the limit is "
            f"{limits[1]:,} pixels. Raise images.max_pixels, or lower images.slices."
        )
    places = {number: place for place, number in enumerate(numbers)}
    if stack.values == "for display":
        yield from ((places[number], plane) for number, plane in stack.planes(sorted(numbers)))
        return
    admit(
        (height, width, 3),
        4 * min(pixels, max(_HELD_PIXELS, height * width)) + 32 * math.prod(stack.shape[1:]),
    )

    def read() -> Planes:
        for number, values in _resliced(stack, across, numbers) if across else stack.planes(sorted(numbers)):
            turned = (values.T if down > right else values)[::row_sign, ::column_sign]
            yield places[number], turned.astype(np.float32, copy=False)

    if window and stack.values == "hounsfield":
        yield from ((place, windowed(values, window)) for place, values in read())
        return
    held = list(read()) if pixels <= _HELD_PIXELS else None  # a larger volume is read twice
    tone = linear(*_range_of(held or read()))
    yield from ((place, Decoded(values, tone)) for place, values in held or read())


def _resliced(stack: Stack, across: int, numbers: Sequence[int]) -> Planes:
    """Cut slices through the stored planes, of which one is held at a time. Many large slices take several passes."""
    shape = stack.shape[0], stack.shape[3 - across]
    slices = np.empty((min(len(numbers), max(1, _HELD_PIXELS // math.prod(shape))), *shape), np.float32)
    for start in range(0, len(numbers), len(slices)):
        some = numbers[start : start + len(slices)]
        for at, plane in stack.planes(range(stack.shape[0])):
            slices[: len(some), at] = np.moveaxis(plane, across - 1, 0)[some]
        yield from zip(some, slices, strict=False)


def _range_of(slices: Iterable[tuple[int, NDArray[Any]]]) -> tuple[float, float]:
    """Give the black and the white of a volume whose values have no unit: its own percentiles."""
    steps = ((values, -(-max(values.shape) // _SAMPLED_SIDE)) for _, values in slices)
    sample = np.concatenate([values[::step, ::step].flatten() for values, step in steps])
    if not len(sample := sample[np.isfinite(sample)]):
        raise ImageError("All pixels of the volume are NaN or infinite.")
    low = np.percentile(sample, 1)
    # A blank background may fill most of a volume. What is brighter than its tissue needs room too.
    high = np.percentile(above, 99) if len(above := sample[sample > low]) else low
    return low, low + (high - low) / _TISSUE_GREY
