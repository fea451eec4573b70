"""DICOM: check the header, and have pydicom decode the stored values."""

import io
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, dcmread, uid
from pydicom.datadict import keyword_dict
from pydicom.pixels import get_decoder, pixel_array

from distclass.images.dicom_display import displayed, has_threshold, is_thresholded, physical_values
from distclass.images.dicom_header import (
    Turn,
    frame_count,
    has_measuring_table,
    is_ct,
    is_for_display,
    is_for_processing,
    other_kind,
    plane_of,
    upright_turn,
)
from distclass.images.picture import (
    CAPTURES,
    LOCALIZERS,
    Admit,
    Decoded,
    Header,
    ImageError,
    Intent,
    MissingDecoderError,
    Shape,
    across,
    check_intent,
    check_size,
    stack_error,
    value_range,
    windowed,
)

_KEYWORDS = {keyword.casefold(): keyword for keyword in keyword_dict if keyword}
_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_META_START = 144  # after the preamble, and the element that gives the length of the file's meta information
_META_BYTES = 2**12
_INFLATED_AT_ONCE = 2**14  # bytes, which can grow a thousandfold
_REQUIRED = ("Rows", "Columns", "SamplesPerPixel", "PhotometricInterpretation", "BitsAllocated")
_REQUIRED_OF_INTEGERS = ("BitsStored", "PixelRepresentation")
_COLOURS = (
    "MONOCHROME1",
    "MONOCHROME2",
    "PALETTE COLOR",
    "RGB",
    "YBR_FULL",
    "YBR_FULL_422",
    "YBR_ICT",
    "YBR_RCT",
)
_PACKAGES = {
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg-openjpeg"),
}
# pydicom takes these at the depth of their codestream, and so keeps whatever lies above the stored bits.
_OWN_DEPTH = (*uid.JPEG2000TransferSyntaxes, *uid.JPEGLSTransferSyntaxes)
_DEPTH = re.compile(rb"\xff\x4f\xff\x51.{38}(.)|\xff\xf7\0[\x0b\x11](.)", re.DOTALL)
_HEADER_BYTES = 2**22  # of a deflated file


def read_dicom(
    content: bytes,
    max_pixels: int,
    tags: Sequence[str],
    admit: Admit,
    intent: Intent | None,
    window: Sequence[float],
) -> Decoded:
    dataset = whole_dataset(content, max_pixels, admit, intent)
    return picture_of(dataset, len(content), admit, window)._replace(tags=tag_values(dataset, tags))


def whole_dataset(content: bytes, max_pixels: int, admit: Admit, intent: Intent | None) -> Dataset:
    """Parse and check a file of one frame."""
    admit((1, 1), len(content) + 3 * _inflated_bytes(content))  # the header cannot be had for less
    check_header(dataset := dcmread(io.BytesIO(content), force=True), max_pixels, intent)
    return dataset


def check_header(dataset: Dataset, max_pixels: int, intent: Intent | None) -> None:
    if not any(element in dataset for element in _PIXEL_ELEMENTS):
        raise ImageError("The DICOM file has no pixel data: it is cut short, or not an image.")
    required = _REQUIRED + _REQUIRED_OF_INTEGERS * ("PixelData" in dataset)
    if lacking := [keyword for keyword in required if dataset.get(keyword) in (None, "")]:
        raise ImageError(
            f"The DICOM file does not say how to read its pixels: it lacks {', '.join(lacking)}."
        )
    if (colours := dataset.PhotometricInterpretation) not in _COLOURS:
        raise ImageError(f"The DICOM file has {colours} samples, which are not read. Save it as grey or RGB.")
    check_size(dataset.Columns, dataset.Rows, max_pixels)
    if (frames := frame_count(dataset)) > 1:
        raise stack_error(frames)
    check_intent(is_for_processing(dataset), intent)


def picture_of(dataset: Dataset, file_bytes: int, admit: Admit, window: Sequence[float] = ()) -> Decoded:
    """Decode one frame, and show it as its header says. CT is shown through the `window`, if there is one."""
    turn, (shape, held) = upright_turn(dataset), _needs(dataset, file_bytes)
    if window and is_ct(dataset):
        admit((*shape, 3), held + 24 * dataset.Rows * dataset.Columns)
        return windowed(physical_values(stored_values(dataset)[0], dataset), window)
    admit((shape[1], shape[0], *shape[2:]) if turn.is_transposed else shape, held)
    stored, had_overlays = stored_values(dataset)
    stored = (stored.swapaxes(0, 1) if turn.is_transposed else stored)[:: turn.down, :: turn.right]
    return Decoded(*displayed(stored, dataset), was_misread=had_overlays or is_thresholded(stored, dataset))


def header_of(stream: IO[bytes], admit: Admit | None = None) -> tuple[Dataset, IO[bytes]]:
    """Read a file up to its pixels, and give a stream that stands there.

    pydicom would unpack all of a deflated file. That is done only if there is someone to `admit` it.
    """
    start = _deflated_from(stream.read(_META_BYTES))
    stream.seek(0 if admit else start)
    if start and admit:
        admit((1, 1), len(content := stream.read()) + 2 * _inflated_bytes(content))
        stream = io.BytesIO(zlib.decompress(content[start:], -zlib.MAX_WBITS))
    elif start:
        inflate = zlib.decompressobj(-zlib.MAX_WBITS)
        stream = io.BytesIO(inflate.decompress(stream.read(_HEADER_BYTES), _HEADER_BYTES))
    return dcmread(stream, force=True, stop_before_pixels=True), stream


def read_dicom_header(stream: IO[bytes], tag: str | None = None) -> Header | None:
    """Read a file up to its pixels. One that lacks a picture's size, and should have it, gives None."""
    dataset, stream = header_of(stream)
    kind, study = other_kind(dataset), str(dataset.get("StudyInstanceUID") or "") or None
    if "Rows" not in dataset:
        return Header("DICOM", kind=kind) if kind and kind not in (LOCALIZERS, CAPTURES) else None
    is_in_doubt = has_threshold(dataset) or (
        dataset.file_meta.get("TransferSyntaxUID") in _OWN_DEPTH and _has_spare_bits(dataset, stream)
    )
    is_corrected = upright_turn(dataset) != Turn() or has_measuring_table(dataset)
    was_misread = is_corrected or (None if is_in_doubt else False)
    found, frames = tag_values(dataset, ["PatientID", "SeriesInstanceUID", tag or ""]), frame_count(dataset)
    return Header(
        *("DICOM", is_for_processing(dataset), found.get("PatientID"), was_misread, kind, study),
        series=found.get("SeriesInstanceUID"),
        slices=frames if frames > 1 else None,
        is_slice=frames == 1
        and not is_for_display(dataset)
        and all(each is not None for each in plane_of(dataset)),
        is_ct=is_ct(dataset),
        tag=found.get(tag or ""),
    )


def _has_spare_bits(dataset: Dataset, pixel_data: IO[bytes]) -> bool:
    """Tell whether a codestream is deeper than the values in it."""
    if not (found := _DEPTH.search(pixel_data.read(_INFLATED_AT_ONCE))):
        return True
    return (1 + ord(found[1]) % 128 if found[1] else ord(found[2])) > _used_bits(dataset)


def _deflated_from(content: bytes) -> int:
    """Find where the deflated part of a file begins. Any other file gives 0."""
    start = _META_START + int.from_bytes(content[_META_START - 4 : _META_START], "little")
    return start * (uid.DeflatedExplicitVRLittleEndian.encode() in content[: min(start, _INFLATED_AT_ONCE)])


def _inflated_bytes(content: bytes) -> int:
    """Count what a deflated file unpacks to, which pydicom does at once and whole. Any other gives 0."""
    if not (start := _deflated_from(content)):
        return 0
    inflate, steps = zlib.decompressobj(-zlib.MAX_WBITS), range(start, len(content), _INFLATED_AT_ONCE)
    size = 0
    with suppress(zlib.error):  # pydicom is the judge of damage
        for at in steps:
            size += len(inflate.decompress(content[at : at + _INFLATED_AT_ONCE]))
    return size


def _needs(dataset: Dataset, file_bytes: int) -> tuple[Shape, int]:
    """The picture's shape, and the most that pydicom and its plugins hold for it, as measured."""
    colours, syntax = dataset.PhotometricInterpretation, dataset.file_meta.get("TransferSyntaxUID")
    samples = dataset.Rows * dataset.Columns * dataset.SamplesPerPixel
    raw = samples * -(-dataset.BitsAllocated // 8)
    if syntax in uid.JPEG2000TransferSyntaxes:
        held = 3 * file_bytes + 4 * samples + 3 * raw
    elif syntax in (None, *uid.UncompressedTransferSyntaxes):
        held = 3 * raw if syntax == uid.DeflatedExplicitVRLittleEndian else file_bytes + raw
    else:
        held = 3 * file_bytes + 4 * raw
    if colours.startswith("YBR_FULL"):  # converted whole
        held += 10 * samples
    is_colour = colours == "PALETTE COLOR" or samples > dataset.Rows * dataset.Columns
    return (dataset.Rows, dataset.Columns, 3)[: 2 + is_colour], held


def tag_values(dataset: Dataset, tags: Sequence[str]) -> dict[str, str]:
    values = {tag: dataset.get(_KEYWORDS[tag.casefold()]) for tag in tags if tag.casefold() in _KEYWORDS}
    texts = {tag: str(value).strip() for tag, value in values.items() if value is not None}
    return {tag: text for tag, text in texts.items() if text}


def stored_values(dataset: Dataset) -> tuple[NDArray[Any], bool]:
    """Decode the values, and tell whether overlays had to be cleared from them."""
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    _require_decoder(dataset)
    if dataset.file_meta.TransferSyntaxUID not in (*uid.UncompressedTransferSyntaxes, uid.RLELossless):
        dataset.PlanarConfiguration = 0  # a codestream has its own order, and decoders interleave it
    bits, used = dataset.get("BitsStored") or 0, _used_bits(dataset)
    values = pixel_array(dataset, index=0, bits_stored=used) if used > bits else pixel_array(dataset, index=0)
    cleared = _without_overlays(values, used) if dataset.file_meta.TransferSyntaxUID in _OWN_DEPTH else values
    values, had_overlays = cleared, cleared is not values
    if used == bits:
        return values, had_overlays
    # pydicom takes the lowest bits, whatever HighBit says. So do most writers that give a higher one.
    black, white = value_range(values, bits)
    return values if black <= values.min() and values.max() <= white else values >> used - bits, had_overlays


def _used_bits(dataset: Dataset) -> int:
    """Count the bits of a pixel up to the highest of its value."""
    bits, high_bit = dataset.get("BitsStored") or 0, dataset.get("HighBit") or 0
    return high_bit + 1 if bits <= high_bit < dataset.BitsAllocated else bits


def _without_overlays(values: NDArray[Any], bits: int) -> NDArray[Any]:
    """Clear the bits above a pixel's own, unless that tears the picture.

    They are then part of it: lossy compression overshoots, and some writers state too few bits.
    """
    if (spare := 8 * values.itemsize - bits) <= 0:
        return values
    cleared = values << spare
    cleared >>= spare
    return values if np.array_equal(cleared, values) or _is_torn(cleared, values) else cleared


def _is_torn(cleared: NDArray[Any], values: NDArray[Any]) -> bool:
    """Tell whether the steps between neighbours that clearing changes grow by half or more. In noise they do not."""
    sums = np.zeros(2)
    for strips in zip(across(cleared), across(values), strict=True):
        for axis in (1, 2):
            steps = np.diff(np.array(strips, np.int64), axis=axis)
            sums += np.abs(steps[:, steps[0] != steps[1]]).sum(axis=1)
    return bool(sums[0] > 1.5 * sums[1])


def _require_decoder(dataset: Dataset) -> None:
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise ImageError(f"No decoder reads the DICOM transfer syntax {syntax.name}.") from None
    usable = set(decoder.available_plugins)
    if syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8:
        usable &= {"pylibjpeg"}
    elif syntax in uid.JPEGTransferSyntaxes and dataset.SamplesPerPixel > 1:
        usable -= {"pillow"}  # with it, pydicom converts the colours of some files twice
    if not usable and not decoder.is_native:
        package = "pylibjpeg-libjpeg" if syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8 else None
        raise MissingDecoderError(
            f"The DICOM transfer syntax {syntax.name}, at {dataset.BitsStored} bits, "
            f"needs the package {package or _PACKAGES.get(syntax, 'python-gdcm')}."
        )
