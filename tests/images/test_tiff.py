import io

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from distclass.images.decode import ImageError, decode
from tests.images.samples import saved, stored_values, tiff

TYPES = ["u1", "u2", "i1", "i2", "u4", "i4", "f2", "f4", "f8"]


def as_shown(values):
    """By the rules of decoding in docs/images.md."""
    if values.dtype.kind == "f":
        return values
    if values.itemsize == 4:
        return (values - float(values.min())) / (float(values.max()) - float(values.min()))
    if values.ndim == 3 and values.dtype == np.uint16:
        return values // 256 / 255
    return (values - float(np.iinfo(values.dtype).min)) / (256**values.itemsize - 1)


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "zstd", "packbits", "lzma"])
def test_seeded_combinations_show_what_was_written(compression):
    for seed in range(60):
        random = np.random.default_rng(seed)
        kind, shape = np.dtype(TYPES[seed % len(TYPES)]), (19, 35, 3)[: random.integers(2, 4)]
        if kind.kind == "f":
            values = random.random(shape).astype(kind)
        else:
            values = random.integers(np.iinfo(kind).min, np.iinfo(kind).max, shape, kind)
        shown = random.choice(["rgb", "minisblack"] if len(shape) == 3 else ["minisblack", "miniswhite"])
        is_planar = len(shape) == 3 and random.random() < 0.5
        options = {
            "byteorder": random.choice(["<", ">"]),
            "bigtiff": random.random() < 0.3,
            "predictor": compression not in (None, "packbits") and random.random() < 0.5,
            "planarconfig": "separate" if is_planar else "contig" if len(shape) == 3 else None,
            **[{}, {"rowsperstrip": 4}, {"tile": (16, 16)}][random.integers(3)],
        }
        data = np.moveaxis(values, -1, 0) if is_planar else values
        pixels = decode(tiff(data, photometric=str(shown), compression=compression, **options)).pixels
        expected = np.float64(as_shown(values))
        assert_allclose(pixels, 1 - expected if shown == "miniswhite" else expected, atol=1e-6, err_msg=seed)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *((mode, "tiff_lzw") for mode in ("1", "P", "PA", "LA", "RGBA", "CMYK", "LAB")),
        *((mode, "jpeg") for mode in ("L", "RGB", "YCbCr", "CMYK")),
        ("1", "group4"),
        ("YCbCr", None),
    ],
)
def test_every_kind_of_colour_is_shown_as_pillow_shows_it(mode, compression):
    image = Image.fromarray(stored_values(8, (24, 40, 4)))
    image = (image if mode in ("LA", "RGBA") else image.convert("RGB")).convert(mode)
    content = saved(image, "TIFF", compression=compression)
    over_black = Image.new("RGBA", image.size, "black")
    written = Image.open(io.BytesIO(content)) if compression == "jpeg" else image
    over_black.alpha_composite(written.convert("RGBA"))
    pixels = decode(content).pixels
    expected = np.float32(np.asarray(over_black)[..., : pixels.size // (24 * 40)] / 255)
    assert_array_equal(np.atleast_3d(pixels), expected)


@pytest.mark.parametrize(("extra", "red"), [("unassalpha", 0.04), ("assocalpha", 0.2), ("unspecified", 0.2)])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_a_fourth_channel(extra, red, scale):
    content = tiff(np.uint8([[[51, 0, 0, 51]]]) * scale, photometric="rgb", extrasamples=[extra])
    assert_allclose(decode(content).pixels, [[[red, 0, 0]]], atol=0.002)


@pytest.mark.parametrize("scale", [1, 257])
@pytest.mark.parametrize("bits", [8, 16])
def test_a_palette_of_either_depth(bits, scale):
    colours, values = stored_values(8, (3, 2**bits)).astype(np.uint16), stored_values(bits)
    assert_allclose(decode(tiff(values, colormap=colours * scale)).pixels, colours.T[values] / 255, atol=1e-7)


def test_three_channels_of_imagej_are_colour_and_three_slices_a_stack():
    values = stored_values(8, (3, 8, 9))
    content = tiff(values, imagej=True, metadata={"axes": "CYX"})
    assert_allclose(decode(content).pixels, np.moveaxis(values, 0, -1) / 255, atol=1e-7)
    with pytest.raises(ImageError, match="stack of 3 frames"):
        decode(tiff(values, imagej=True, metadata={"axes": "ZYX"}))


def pages(*written):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for values, options in written:
            writer.write(values, **options)
    return file.getvalue()


def test_previews_and_masks_are_ignored_wherever_they_lie():
    main, small, large = (stored_values(8, shape) for shape in [(24, 40), (6, 10), (30, 50)])
    preview, mask = {"subfiletype": 1}, {"subfiletype": 4, "photometric": "mask"}
    for written in (
        [(main, {}), (small, {})],
        [(small, preview), (main, {})],
        [(main, {}), (large, preview), (main > 9, mask)],
        [(small, preview | {"subifds": 1}), (main, {})],
    ):
        assert_allclose(decode(pages(*written)).pixels, main / 255, atol=1e-7)
    for content in (pages((small, {}), (main, {})), tiff(np.stack([main] * 2), imagej=True, truncate=True)):
        with pytest.raises(ImageError, match="stack of 2 frames"):
            decode(content)


def test_ycbcr_in_planes_of_jpeg():
    orange = Image.new("RGB", (16, 16), (200, 80, 30))
    planes = np.moveaxis(np.asarray(orange.convert("YCbCr")), -1, 0)
    content = tiff(
        planes, photometric="ycbcr", planarconfig="separate", compression="jpeg", subsampling=(1, 1)
    )
    assert_allclose(decode(content).pixels, np.asarray(orange) / 255, atol=0.02)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.zeros((4, 4, 2), np.uint16), "16-bit unsigned samples, 2 a pixel"),
        (np.zeros((4, 4, 7), np.float32), "32-bit floating-point samples, 7 a pixel"),
        (np.zeros((4, 4, 3), np.complex64), "64-bit complex samples"),
    ],
)
def test_what_cannot_be_read_is_named_by_its_samples(values, cause):
    with pytest.raises(ImageError, match=cause):
        decode(tiff(values, photometric="minisblack", planarconfig="contig"))
