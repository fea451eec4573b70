"""DICOM: the files of a series, or the frames of one file, as a stack in the order of their positions."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, encaps, uid
from pydicom.pixels.utils import get_expected_length

from distclass.images.dicom import (
    check_header,
    header_of,
    picture_of,
    stored_values,
    tag_values,
    whole_dataset,
)
from distclass.images.dicom_display import frame_group, physical_values
from distclass.images.dicom_header import frame_count, is_ct, is_for_display, plane_of
from distclass.images.picture import Admit, ImageError, Intent
from distclass.images.volume import Planes, Stack, four_dimensional

_SAME_PLACE, _SAME_ANGLE = 0.01, 0.02  # in mm, and between cosines
_GAP = 1.5  # times the usual step
_IN_TIME = 1e6  # the step between the frames of a loop, which is never cut across

Frames = Callable[[Sequence[int]], Iterator[Dataset]]  # gives each as a file of one frame would


class _Frame(NamedTuple):
    turn: tuple[float, str]  # decides between frames at one place. Copies of a file have the same
    size: tuple[int, int]
    orientation: NDArray[Any] | None
    position: NDArray[Any] | None


def read_dicom_stack(
    files: Sequence[Callable[[], IO[bytes]]],
    is_series: bool,
    max_pixels: int,
    tags: Sequence[str],
    admit: Admit,
    intent: Intent | None,
) -> Stack | None:
    """Open some files, each by calling it. One that is no series and has one frame gives None."""
    first, stream = header_of(files[0]())
    if is_series:
        frames, read = _files_of(files, max_pixels, admit, intent)
    elif frame_count(first) > 1:
        first, stream = header_of(files[0](), admit)
        frames, read = _frames_in(first, stream, max_pixels, intent)
    else:
        return None
    is_shown, found = is_for_display(first), tag_values(first, tags)
    order, steps, warning = (list(range(len(frames))), None, None) if is_shown else _in_space(frames, first)

    def planes(numbers: Sequence[int]) -> Planes:
        numbers = sorted(numbers, key=order.__getitem__)
        datasets = read([order[at] for at in numbers])
        for number in numbers:
            with _naming(files[order[number]]) if is_series else nullcontext():
                own = next(datasets)
                plane = picture_of(own, 0, admit) if is_shown else physical_values(stored_values(own)[0], own)
            yield number, plane

    values: Any = "for display" if is_shown else "hounsfield" if is_ct(first) else "relative"
    return Stack((len(order), *frames[0].size), planes, values, steps, found, warning)


@contextmanager
def _naming(file: Callable[[], IO[bytes]]) -> Iterator[None]:
    """Say in an error which slice of a series is at fault."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        cause = error if isinstance(error, ImageError) else "It is cut short or damaged."
        raise ImageError(f"The slice {file().name!r} cannot be read. {cause}") from error


def _frame(dataset: Dataset, number: int | None = None) -> _Frame:
    turn = float(dataset.get("InstanceNumber") or 0) if number is None else number
    return _Frame(
        (turn, str(dataset.get("SOPInstanceUID"))), (dataset.Rows, dataset.Columns), *plane_of(dataset)
    )


def _files_of(
    files: Sequence[Callable[[], IO[bytes]]], max_pixels: int, admit: Admit, intent: Intent | None
) -> tuple[list[_Frame], Frames]:
    def read(numbers: Sequence[int]) -> Iterator[Dataset]:
        return (whole_dataset(files[at]().read(), max_pixels, admit, intent) for at in numbers)

    return [_frame(header_of(file())[0]) for file in files], read


def _frames_in(
    dataset: Dataset, stream: IO[bytes], max_pixels: int, intent: Intent | None
) -> tuple[list[_Frame], Frames]:
    """List the frames of a file whose stream stands at its pixels. The header becomes that of each frame in turn."""
    is_implicit, is_little = dataset.original_encoding
    if len(element := stream.read(8 if is_implicit else 12)) < 8:
        raise ImageError("The DICOM file has no pixel data: it is cut short, or not an image.")
    number = int.from_bytes(element[2:4], "little" if is_little else "big")
    keyword = {8: "FloatPixelData", 9: "DoubleFloatPixelData"}.get(number, "PixelData")
    count = frame_count(dataset)
    groups = dataset.get("PerFrameFunctionalGroupsSequence")
    start = stream.tell()
    dataset.NumberOfFrames = 1
    setattr(dataset, keyword, b"")
    check_header(dataset, max_pixels, intent)
    is_packed = dataset.file_meta.get("TransferSyntaxUID") not in (None, *uid.UncompressedTransferSyntaxes)
    size = 8 if is_packed else get_expected_length(dataset)  # the least, of one frame
    if start + count * size > stream.seek(0, io.SEEK_END):
        raise ImageError(f"The DICOM file is cut short: it should have {count:,} frames.")

    def at_frame(number: int) -> Dataset:
        dataset.PerFrameFunctionalGroupsSequence = list((groups or [])[number : number + 1])
        return dataset

    def contents(numbers: Sequence[int]) -> Iterator[bytes]:
        stream.seek(start)
        packed = enumerate(encaps.generate_frames(stream, number_of_frames=count))
        for number in numbers:
            if is_packed:
                yield encaps.encapsulate([next(content for at, content in packed if at == number)])
            else:
                stream.seek(start + number * size)
                yield stream.read(size)

    def read(numbers: Sequence[int]) -> Iterator[Dataset]:
        for number, content in zip(numbers, contents(numbers), strict=True):
            setattr(at_frame(number), keyword, content)
            yield dataset

    frames = [_frame(at_frame(number), number) for number in range(count)]
    at_frame(0)
    # Without positions of their own, the frames follow each other.
    return frames if groups else [each._replace(position=None) for each in frames], read


def _in_space(frames: list[_Frame], first: Dataset) -> tuple[list[int], NDArray[Any] | None, str | None]:
    """Order the frames, one for each place. Also give the `Stack`'s steps, and say what is missing or repeated."""
    if len(sizes := {each.size for each in frames}) > 1:
        raise ImageError(
            f"The series mixes slices of {len(sizes)} sizes. Save each volume as a series of its own."
        )
    if any(each.orientation is None for each in frames):
        return list(range(len(frames))), None, None
    orientations = np.array([each.orientation for each in frames])
    if np.ptp(orientations, axis=0).max() > _SAME_ANGLE:
        raise ImageError("The series mixes orientations. Save the slices of each as a series of their own.")
    (right, down), measures = orientations[0].reshape(2, 3), frame_group(first, "PixelMeasuresSequence")
    normal, spacing = np.cross(right, down), measures.get("PixelSpacing") or (1, 1)
    step = float(measures.get("SpacingBetweenSlices") or measures.get("SliceThickness") or 1)
    heights = np.array(
        [at * step if f.position is None else f.position @ normal for at, f in enumerate(frames)]
    )
    places = np.sort(heights)
    places = places[np.diff(places, prepend=-np.inf) > _SAME_PLACE]
    at_place = np.searchsorted(places, heights, "right") - 1
    distinct = {(int(at_place[at]), each.turn): at for at, each in enumerate(frames)}
    order, missing = [distinct[key] for key in sorted(distinct)], 0
    if len(places) > 1:
        _, firsts, counts = np.unique(at_place[order], return_index=True, return_counts=True)
        if (usual := int(np.median(counts))) > 1:
            raise four_dimensional(f"The series has {usual} slices at most of its positions")
        order, gaps = [order[at] for at in firsts], np.diff(places)
        step = np.percentile(gaps, 50, method="lower")
        missing = int(np.rint(gaps[gaps > _GAP * step] / step - 1).sum())
    steps = np.array(
        [normal * (step if len(places) > 1 else _IN_TIME), down * spacing[0], right * spacing[1]]
    )
    faults = {
        "missing, or their spacing changes": missing,
        "repeated, and counted once": len(frames) - len(order),
    }
    said = [f"Slices of the series are {fault}: {count:,}." for fault, count in faults.items() if count]
    return order, steps, " ".join(said) or None
