"""DICOM: from stored values to what a viewer would show."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.pixels import apply_color_lut
from scipy.special import expit

from distclass.images.dicom_header import frame_group, has_measuring_table, is_ct
from distclass.images.picture import Converted, Stored, Tone, across, linear, table_bits, value_range

Range = tuple[float, float]
Window = tuple[str, float, float]  # the function, the centre and the width
_PADDING = ("PixelPadding", "FloatPixelPadding", "DoubleFloatPixelPadding")
_COLOURS = ("Red", "Green", "Blue")


def displayed(stored: NDArray[Any], dataset: Dataset) -> tuple[Stored, Tone]:
    bits = dataset.get("BitsStored") or 32  # floating-point samples need state none
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours, white = _palette(dataset, value_range(stored, bits))
        return Converted(stored, colours), linear(0, white)
    if stored.ndim == 3:  # pydicom has turned YBR into RGB
        return stored, linear(*value_range(stored, bits))
    is_padding = _padding(dataset, stored.dtype)
    shown = _grey_tone(dataset, value_range(stored, bits, is_padding), is_thresholded(stored, dataset))
    if is_padding is None:
        return stored, shown
    return stored, lambda values: np.where(is_padding(values), np.nan, shown(values))


def physical_values(stored: NDArray[Any], dataset: Dataset) -> NDArray[np.float32]:
    """Rescale a grey picture, as CT to Hounsfield units. Padding becomes NaN, and the greater value is the brighter."""
    is_padding = _padding(dataset, stored.dtype)
    stated = (
        value_range(stored, min(16, dataset.get("BitsStored") or 16)) if stored.dtype.kind != "f" else (0, 1)
    )
    values = _rescale(frame_group(dataset, "PixelValueTransformationSequence"), stated)[0](stored)
    values = np.where(is_padding(stored), np.nan, values) if is_padding else values
    is_inverted = dataset.PhotometricInterpretation == "MONOCHROME1" and not is_ct(dataset)
    return (-values if is_inverted else values).astype(np.float32)


def has_threshold(dataset: Dataset) -> bool:
    """Tell whether a grey picture has only a window without greys to be shown through."""
    display = frame_group(dataset, "FrameVOILUTSequence")
    is_grey = str(dataset.get("PhotometricInterpretation")).startswith("MONOCHROME")
    return is_grey and _is_threshold(_best_window(display)) and not display.get("VOILUTSequence")


def is_thresholded(stored: NDArray[Any], dataset: Dataset) -> bool:
    """Tell whether there is such a window, and it parts the picture. One that does not is a placeholder."""
    if not has_threshold(dataset):
        return False
    is_padding = _padding(dataset, stored.dtype)
    shown = _grey_tone(dataset, value_range(stored, dataset.get("BitsStored") or 32, is_padding), True)
    strips = (strip[~is_padding(strip)] if is_padding else strip for strip in across(stored))
    return len({level for strip in strips for level in np.unique(shown(strip))}) > 1


def _padding(dataset: Dataset, kind: np.dtype[Any]) -> Tone | None:
    """Make the test for pixels that only fill the picture up to a rectangle."""
    if (
        keyword := next((each for each in _PADDING if dataset.get(f"{each}Value") is not None), None)
    ) is None:
        return None
    value, limit = dataset.get(f"{keyword}Value"), dataset.get(f"{keyword}RangeLimit")
    ends = np.array([value, value if limit is None else limit])
    low, high = np.sort(ends.astype(kind) if kind.itemsize == 2 else ends)  # writers mix up US and SS
    return np.isnan if np.isnan(low) else lambda values: (low <= values) & (values <= high)


def _grey_tone(dataset: Dataset, stated: Range, may_threshold: bool) -> Tone:
    rescale, rescaled = _rescale(frame_group(dataset, "PixelValueTransformationSequence"), stated)
    display = frame_group(dataset, "FrameVOILUTSequence")
    window = _voi_table(display, rescaled) or _window(display, may_threshold) or linear(*rescaled)
    # INVERSE beside MONOCHROME1 says the same thing again; it is not a second inversion.
    if dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE":
        return lambda values: 1 - window(rescale(values))
    return lambda values: window(rescale(values))


def _rescale(source: Dataset, stated: Range) -> tuple[Tone, Range]:
    """The modality transform, and the range of its results."""
    if not has_measuring_table(source) and (found := _first_table(source, "ModalityLUTSequence", stated)):
        return found[0], (0, found[1])
    slope = np.float64(source.get("RescaleSlope") or 1)
    intercept = np.float64(source.get("RescaleIntercept") or 0)
    low, high = sorted(end * slope + intercept for end in stated)
    return lambda values: values * slope + intercept, (low, high)


def _voi_table(source: Dataset, inputs: Range) -> Tone | None:
    if not (found := _first_table(source, "VOILUTSequence", inputs)):
        return None
    look_up, white = found
    return lambda values: look_up(np.rint(values)) / white


def _window(source: Dataset, may_threshold: bool) -> Tone | None:
    """Make the function of the best window, by the formulas of DICOM PS3.3 C.11.2."""
    if not (window := _best_window(source)) or (_is_threshold(window) and not may_threshold):
        return None
    function, centre, width = window
    if function == "SIGMOID":
        return lambda values: expit(4 * (values - np.float64(centre)) / width)
    if _is_threshold(window):
        return lambda values: (values > centre - 0.5).astype(float)
    return linear(centre - width / 2, centre + width / 2 - (function == "LINEAR"))


def _best_window(source: Dataset) -> Window | None:
    """Give the first valid window that has greys, or else the first that is valid."""
    function = source.get("VOILUTFunction") or "LINEAR"
    windows = zip(_numbers(source.get("WindowCenter")), _numbers(source.get("WindowWidth")), strict=False)
    valid = (
        (function, centre, width)
        for centre, width in windows
        if np.isfinite([centre, width]).all() and (width >= 1 if function == "LINEAR" else width > 0)
    )
    return min(valid, key=_is_threshold, default=None)


def _is_threshold(window: Window | None) -> bool:
    return window is not None and window[0] == "LINEAR" and window[2] == 1


def _numbers(value: Any) -> list[float]:
    entries = value if isinstance(value, MultiValue) else [value]
    return [np.nan if entry in (None, "") else float(entry) for entry in entries]


# pydicom's own lookups keep the index in the type of the entries, so a long table of 8 bits wraps round.


def _first_table(source: Dataset, keyword: str, inputs: Range) -> tuple[Tone, int] | None:
    items = source.get(keyword)
    if not items or items[0].get("LUTData") is None:
        return None
    item = items[0]
    return _lookup(_entries(item.LUTData, item.LUTDescriptor, item), item.LUTDescriptor, inputs)


def _palette(dataset: Dataset, inputs: Range) -> tuple[Tone, int]:
    descriptor = dataset.RedPaletteColorLookupTableDescriptor
    if "RedPaletteColorLookupTableData" in dataset:
        data = (dataset.get(f"{colour}PaletteColorLookupTableData") for colour in _COLOURS)
        entries = np.column_stack([_entries(each, descriptor, dataset) for each in data])
    else:  # in segments
        entries = apply_color_lut(descriptor[1] + np.arange(_length(descriptor)), dataset)[:, :3]
    return _lookup(entries, descriptor, inputs)


def _length(descriptor: Any) -> int:
    return int(descriptor[0] % 2**16 or 2**16)


def _entries(data: Any, descriptor: Any, holder: Dataset) -> NDArray[Any]:
    """Entries of 8 bits lie one or two to a word."""
    order = "<" if holder.original_encoding[1] else ">"
    words = np.frombuffer(data, f"{order}u2") if isinstance(data, bytes) else np.array(data, ndmin=1)
    words, length = words.astype("<u2"), _length(descriptor)
    return (words.view(np.uint8) if len(words) == (length + 1) // 2 < length else words)[:length]


def _lookup(entries: NDArray[Any], descriptor: Any, inputs: Range) -> tuple[Tone, int]:
    """Give the function of a table, and the entry that is white."""
    first = int(descriptor[1])
    # It is signed wherever the inputs are, which a file of implicit VR leaves the reader to work out.
    if first >= 2**15 and (inputs[0] < 0 or first > inputs[1]):
        first -= 2**16

    def look_up(values: NDArray[Any]) -> NDArray[Any]:
        return entries.take(values.astype(np.int64) - first, axis=0, mode="clip")

    return look_up, (1 << table_bits(entries, descriptor[2])) - 1
