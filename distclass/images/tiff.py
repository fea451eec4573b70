"""TIFF: `tifffile` gives the samples, and the tags say what they show."""

import io
import math
from collections.abc import Sequence
from functools import partial
from typing import IO, Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, SAMPLEFORMAT

from distclass.images.alpha import over_ground
from distclass.images.picture import (
    WHOLE,
    Admit,
    Converted,
    Decoded,
    Header,
    ImageError,
    check_size,
    linear,
    stack_error,
    table_bits,
    value_range,
)
from distclass.images.raster import eight_bit
from distclass.images.volume import Planes, Stack, four_dimensional

# By what the samples show and their number, in the terms of Pillow
_MODES = {
    (PHOTOMETRIC.MINISWHITE, 1): "L",
    (PHOTOMETRIC.MINISBLACK, 1): "L",
    (PHOTOMETRIC.MINISBLACK, 3): "RGB",  # three channels of a microscope
    (PHOTOMETRIC.PALETTE, 1): "P",
    (PHOTOMETRIC.RGB, 3): "RGB",
    (PHOTOMETRIC.SEPARATED, 4): "CMYK",
    (PHOTOMETRIC.YCBCR, 3): "YCbCr",
    (PHOTOMETRIC.CIELAB, 3): "LAB",
}
_WITH_ALPHA = {EXTRASAMPLE.UNASSALPHA: "A", EXTRASAMPLE.ASSOCALPHA: "a"}
_KINDS = {
    SAMPLEFORMAT.UINT: "unsigned",
    SAMPLEFORMAT.INT: "signed",
    SAMPLEFORMAT.IEEEFP: "floating-point",
    SAMPLEFORMAT.VOID: "untyped",
}
_RARE_JPEG = (COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG, *_RARE_JPEG)  # their decoder turns interleaved YCbCr into RGB


def read_tiff(content: bytes, max_pixels: int, admit: Admit, whole_depth: bool) -> Decoded:
    """Colour of 16 bits keeps its top 8, as a PNG's does, unless `whole_depth`."""
    with io.BytesIO(content) as stream, tifffile.TiffFile(stream) as file:
        pages, frames = _main_pages(file)
        if frames > 1:
            raise stack_error(frames)
        return _picture(pages, len(content), max_pixels, admit, whole_depth)


def read_tiff_stack(stream: IO[bytes], max_pixels: int, admit: Admit) -> Stack | None:
    """Open a file of several frames; give None for any other. Greys of over 8 bits are values without a unit."""
    pages, frames = _main_pages(file := tifffile.TiffFile(stream, name="stack.tif"))
    if frames == 1:
        return None
    first, series = pages[0], file.series[0]
    if sum(size > 1 for axis, size in zip(series.axes, series.shape, strict=True) if axis not in "YXS") > 1:
        raise four_dimensional(f"The file has the axes {series.axes}")
    is_relative = _mode(first, first.samplesperpixel) == "L" and _bits(first) > 8
    sign = -1.0 if first.photometric == PHOTOMETRIC.MINISWHITE else 1.0

    def planes(numbers: Sequence[int]) -> Planes:
        if frames > len(pages):  # they lie in one block
            admit((1, 1), 2 * series.nbytes)
            whole = series.asarray(maxworkers=1).reshape(frames, first.imagelength, first.imagewidth, -1)
        for number in numbers:
            if frames > len(pages):
                found = _shown(first, whole[number], False)
            else:
                found = _picture([pages[number]], file.filehandle.size, max_pixels, admit, False)
            yield number, sign * found.stored[WHOLE] if is_relative else found

    shape = (frames, first.imagelength, first.imagewidth)
    return Stack(shape, planes, "relative" if is_relative else "for display")


def read_tiff_header(stream: IO[bytes]) -> Header:
    """distclass 0.1 converted some pictures' colours twice, and may have hidden ink on alpha."""
    with tifffile.TiffFile(stream, name="header.tif") as file:
        pages, frames = _main_pages(file)
        if frames > 1:
            return Header("TIFF", slices=frames)
        page, mode = pages[0], _mode(pages[0], len(pages) * pages[0].samplesperpixel)
        is_twice = page.compression in _RARE_JPEG and page.photometric == PHOTOMETRIC.YCBCR
        return Header("TIFF", was_misread=is_twice or (None if _has_alpha(mode) else False))


def _picture(pages: list[Any], file_bytes: int, max_pixels: int, admit: Admit, whole_depth: bool) -> Decoded:
    page = pages[0]
    check_size(page.imagewidth, page.imagelength, max_pixels)
    mode, orientation = _mode(page, len(pages) * page.samplesperpixel), page.tags.valueof("Orientation", 1)
    if any(max(map(sum, zip(p.dataoffsets, p.databytecounts, strict=True))) > file_bytes for p in pages):
        raise ImageError("The TIFF file is cut short.")
    shape = (page.imagelength, page.imagewidth)[:: -1 if orientation in range(5, 9) else 1]
    admit((*shape, 3)[: 2 + (mode != "L")], _needs(pages, sum(sum(each.databytecounts) for each in pages)))
    return _shown(page, _upright(_samples(pages), orientation), whole_depth)


def _shown(page: Any, samples: NDArray[Any], whole_depth: bool) -> Decoded:
    if (mode := _mode(page, samples.shape[2])) not in ("L", "RGB"):
        colours = Converted(samples, partial(_as_rgb, mode, page.colormap if mode[0] == "P" else None))
        return over_ground(colours) if _has_alpha(mode) else Decoded(colours, linear(0, 255))
    stored = samples[..., 0] if mode == "L" else samples[..., :3]
    if mode == "RGB" and stored.dtype == np.uint16 and _bits(page) == 16 and not whole_depth:
        return Decoded(stored, lambda values: (values >> 8) / 255)
    black, white = value_range(stored, _bits(page))
    is_inverted = page.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE
    return Decoded(stored, linear(white, black) if is_inverted else linear(black, white))


def _has_alpha(mode: str) -> bool:
    return mode.endswith(tuple(_WITH_ALPHA.values()))


def _main_pages(file: tifffile.TiffFile) -> tuple[list[Any], int]:
    """List the pages but for previews, which are smaller, and count the frames. ImageJ's three channels are one."""
    pages: list[Any] = [page.aspage() for page in file.pages]
    whole = [page for page in [*pages, *(pages[0].pages or ())] if not (page.is_reduced or page.is_mask)]
    pages = whole or pages[:1]
    pages = [
        page
        for page in pages
        if page.imagelength * page.imagewidth >= pages[0].imagelength * pages[0].imagewidth
    ]
    imagej, frames = file.imagej_metadata or {}, len(pages) * pages[0].imagedepth
    if (
        imagej.get("images", 0) * pages[0].nbytes <= file.filehandle.size
    ):  # it may list only a stack's first page
        frames = max(frames, imagej.get("images", 0))
    return pages, 1 if frames == len(pages) == imagej.get("channels") == 3 else frames


def _bits(page: Any) -> int:
    """Channels of unequal depth, as in RGB565, come scaled to 8 bits."""
    return page.bitspersample if isinstance(page.bitspersample, int) else 8


def _mode(page: Any, channels: int) -> str:
    """Say what the first channels are. Further ones beside a whole colour, such as infrared, are left out."""
    shown = page.photometric
    if shown == PHOTOMETRIC.YCBCR and page.compression in _JPEG and page.planarconfig == PLANARCONFIG.CONTIG:
        shown = PHOTOMETRIC.RGB
    extra = page.extrasamples or (EXTRASAMPLE.UNASSALPHA,) * (shown == PHOTOMETRIC.RGB and channels == 4)
    alpha = _WITH_ALPHA.get(extra[0], "") if extra else ""
    is_whole = alpha or shown not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    mode = _MODES.get((shown, channels - len(extra) if is_whole else channels), "")
    if mode and alpha:
        mode = mode + alpha if mode in ("L", "P", "RGB") and shown != PHOTOMETRIC.MINISWHITE else ""
    if mode in ("L", "RGB"):
        is_read = page.dtype is not None and page.dtype.kind in "biuf"
    else:
        is_read = mode == "P" or (
            mode != "" and page.dtype in (np.uint8, np.uint16) and _bits(page) in (8, 16)
        )
    if not is_read:
        samples = f"{_bits(page)}-bit {_KINDS.get(page.sampleformat, 'complex')} samples"
        raise ImageError(
            f"The TIFF file has {samples}, {channels} a pixel ({getattr(shown, 'name', shown)}), which are not read. "
            "Save it as grey or RGB."
        )
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise ImageError(
            f"No decoder reads the TIFF compression {getattr(page.compression, 'name', page.compression)}."
        )
    if mode == "YCbCr" and page.is_subsampled:
        raise ImageError(
            "The TIFF file has subsampled YCbCr samples, which are read only from JPEG. Save it as RGB."
        )
    return mode


def _needs(pages: list[Any], file_bytes: int) -> int:
    """Count the samples; and the stored strips or tiles, and one of them as it is unpacked."""
    page = pages[0]
    unpacking = 0 if page.is_contiguous else file_bytes + 3 * math.prod(page.chunks) * page.dtype.itemsize
    return int(page.nbytes * (1 if len(pages) == 1 else 2 * len(pages)) + file_bytes + unpacking)


def _samples(pages: list[Any]) -> NDArray[Any]:
    """Give height x width x channels, however the file orders them."""
    arrays = [page.asarray(squeeze=False, maxworkers=1) for page in pages]  # planes, depth, Y, X, samples
    whole = (arrays[0] if len(arrays) == 1 else np.concatenate(arrays))[:, 0]
    whole = whole.view(np.uint8) if whole.dtype == bool else whole
    return whole[0] if len(whole) == 1 else np.moveaxis(whole[..., 0], 0, -1)


def _upright(samples: NDArray[Any], orientation: Any) -> NDArray[Any]:
    turned = samples.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else samples
    return turned[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _as_rgb(mode: str, palette: NDArray[Any] | None, samples: NDArray[Any]) -> NDArray[Any]:
    values = (samples >> 8 * (samples.itemsize - 1)).astype(np.uint8)
    if palette is not None:
        colours = (palette.T >> table_bits(palette, 16) - 8).astype(np.uint8)[samples[..., 0]]
        values, mode = np.dstack([colours, values[..., 1:]]), mode.replace("P", "RGB")
    values = values[..., : Image.getmodebands(mode)]
    image = Image.frombytes(mode, values.shape[1::-1], values.tobytes())
    return eight_bit(image.convert(mode.upper()) if mode.endswith("a") else image)
