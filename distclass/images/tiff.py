"""TIFF: `tifffile` gives the samples, and the tags say what they show."""

import io
import math
from functools import partial
from typing import IO, Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, SAMPLEFORMAT

from distclass.images.alpha import over_ground
from distclass.images.picture import (
    Admit,
    Converted,
    Decoded,
    ImageError,
    check_size,
    linear,
    stack_error,
    table_bits,
    value_range,
)
from distclass.images.raster import eight_bit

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
        pages = _main_pages(file)
        page, channels = pages[0], len(pages) * pages[0].samplesperpixel
        check_size(page.imagewidth, page.imagelength, max_pixels)
        mode, orientation = _mode(page, channels), page.tags.valueof("Orientation", 1)
        if any(
            max(map(sum, zip(p.dataoffsets, p.databytecounts, strict=True))) > len(content) for p in pages
        ):
            raise ImageError("The TIFF file is cut short.")
        shape = (page.imagelength, page.imagewidth)[:: -1 if orientation in range(5, 9) else 1]
        admit((*shape, 3)[: 2 + (mode != "L")], _needs(pages, len(content)))
        samples = _upright(_samples(pages), orientation)
        if mode not in ("L", "RGB"):
            palette = page.colormap if mode[0] == "P" else None
            colours = Converted(samples, partial(_as_rgb, mode, palette))
            return over_ground(colours) if _has_alpha(mode) else Decoded(colours, linear(0, 255))
        stored = samples[..., 0] if mode == "L" else samples[..., :3]
        if mode == "RGB" and stored.dtype == np.uint16 and _bits(page) == 16 and not whole_depth:
            return Decoded(stored, lambda values: (values >> 8) / 255)
        black, white = value_range(stored, _bits(page))
        is_inverted = page.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE
        return Decoded(stored, linear(white, black) if is_inverted else linear(black, white))


def was_misread(stream: IO[bytes]) -> bool | None:
    """Tell from its tags whether distclass 0.1 converted a picture's colours twice. None if it may have hidden ink."""
    with tifffile.TiffFile(stream) as file:
        pages = _main_pages(file)
        page, mode = pages[0], _mode(pages[0], len(pages) * pages[0].samplesperpixel)
        if page.compression in _RARE_JPEG and page.photometric == PHOTOMETRIC.YCBCR:
            return True
        return None if _has_alpha(mode) else False


def _has_alpha(mode: str) -> bool:
    return mode.endswith(tuple(_WITH_ALPHA.values()))


def _main_pages(file: tifffile.TiffFile) -> list[Any]:
    """Pages smaller than the first are previews. Of several others, only ImageJ's three channels make one picture."""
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
    if frames > 1 and not frames == len(pages) == imagej.get("channels") == 3:
        raise stack_error(frames)
    return pages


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
