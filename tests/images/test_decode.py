import json
import re
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageFile

from distclass.images.decode import DEFAULT_MAX_PIXELS, POLICY, ImageError, decode, is_image
from distclass.images.extractors import get_extractor
from tests.images.samples import dicom, netpbm, noise, saved, stored_values, tiff

# How a file with each orientation stores an upright picture.
STORED_AS = {
    1: lambda upright: upright,
    2: np.fliplr,
    3: lambda upright: np.rot90(upright, 2),
    4: np.flipud,
    5: np.transpose,
    6: np.rot90,
    7: lambda upright: np.rot90(upright, 2).T,
    8: lambda upright: np.rot90(upright, -1),
}


def tiff_12_bit(values):
    bits = np.unpackbits(values.astype(">u2").view(np.uint8)).reshape(-1, 16)[:, 4:]
    data = np.packbits(bits).tobytes()
    height, width = values.shape
    tags = {256: width, 257: height, 258: 12, 259: 1, 262: 1, 273: 8, 278: height, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return (
        b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(tags)) + entries + bytes(4)
    )


def files(bits):
    values = stored_values(bits)
    found = {"pgm": netpbm(values, 2**bits - 1), "dicom": dicom(values, bits)}
    if bits == 12:
        return found | {"tiff": tiff_12_bit(values)}
    found |= {"png": saved(values, "PNG"), "tiff": tiff(values), "big-endian": tiff(values, byteorder=">")}
    return found | ({"bmp": saved(values, "BMP")} if bits == 8 else {})


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_every_format_gives_the_same_pixels_and_features(bits):
    expected = (stored_values(bits) / (2**bits - 1)).astype(np.float32)
    measure = get_extractor("texture").measure
    for kind, content in files(bits).items():
        pixels = decode(content).pixels
        assert_array_equal(pixels, expected, err_msg=kind, strict=True)
        assert_array_equal(measure(pixels), measure(expected), err_msg=kind)


def test_colour_ppm_keeps_16_bits_and_plain_pgm_is_read():
    values = stored_values(16, (4, 5, 3))
    assert_allclose(decode(netpbm(values, 65535)).pixels, values / 65535, atol=1e-7)
    assert_allclose(decode(b"P2 3 1 4095 0 819 4095").pixels, [[0, 0.2, 1]], atol=1e-5)


@pytest.mark.parametrize("orientation", STORED_AS)
@pytest.mark.parametrize(("kind", "bits"), [("PNG", 8), ("PNG", 16), ("TIFF", 8), ("TIFF", 16), ("JPEG", 8)])
def test_orientation_is_applied_once(kind, bits, orientation):
    upright = np.kron(stored_values(bits, (2, 3)), np.ones((8, 8), np.uint8))  # flat blocks survive JPEG
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"quality": 100} if kind == "JPEG" else {}
    content = saved(np.ascontiguousarray(STORED_AS[orientation](upright)), kind, exif=exif, **options)
    assert_allclose(decode(content).pixels, upright / (2**bits - 1), atol=1e-7)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("bits", [8, 16])
def test_white_is_zero_tiff_matches_its_twin(bits, compression):
    values = stored_values(bits)
    inverted = tiff(~values, photometric="miniswhite", compression=compression)
    assert_array_equal(decode(inverted).pixels, decode(tiff(values)).pixels)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.int16([[-32768, 32767]]), [[0, 1]]),
        (np.float32([[0.25, 0.5]]), [[0.25, 0.5]]),
        (np.float32([[-10, 0, 30]]), [[0, 0.25, 1]]),
        (np.int32([[0, 100_000, 400_000]]), [[0, 0.25, 1]]),
        (np.uint32([[0, 1_000_000_000, 4_000_000_000]]), [[0, 0.25, 1]]),
    ],
)
def test_signed_and_floating_point_tiff(values, expected):
    assert_allclose(decode(tiff(values)).pixels, expected)


def test_alpha_palettes_and_grey_stored_as_colour():
    assert_allclose(decode(saved(np.uint8([[[255, 0, 0, 51]]]), "PNG")).pixels, [[[0.2, 0, 0]]])
    indexed = Image.frombytes("P", (2, 1), b"\0\1")
    indexed.putpalette([255, 0, 0, 0, 0, 255])
    assert_array_equal(decode(saved(indexed, "PNG")).pixels, [[[1, 0, 0], [0, 0, 1]]])
    assert_array_equal(decode(saved(np.full((1, 2, 3), 255, np.uint8), "BMP")).pixels, [[1, 1]])


def indexed(rgba):
    colours, places = np.unique(rgba.reshape(-1, 4), axis=0, return_inverse=True)
    image = Image.frombytes("P", rgba.shape[1::-1], places.astype(np.uint8).tobytes())
    image.putpalette(colours[:, :3].tobytes())
    return image, int(colours[:, 3].argmin())


WITH_ALPHA = {
    "RGBA": lambda rgba: saved(rgba, "PNG"),
    "LA": lambda rgba: saved(rgba[..., 2:], "PNG"),
    "palette": lambda rgba: saved(indexed(rgba)[0], "PNG", transparency=indexed(rgba)[1]),
    "key": lambda rgba: saved(np.where(rgba[..., 3], rgba[..., 0], 1), "PNG", transparency=1),
    "GIF": lambda rgba: saved(indexed(rgba)[0], "GIF", transparency=indexed(rgba)[1]),
    "WebP": lambda rgba: saved(rgba, "WEBP", lossless=True),
    "TIFF": lambda rgba: tiff(rgba, extrasamples=["unassalpha"]),
    "deep TIFF": lambda rgba: tiff(rgba * np.uint16(257), extrasamples=["assocalpha"]),
}


@pytest.mark.parametrize(
    ("inks", "ground"),
    [([0] * 2, 255), ([0] * 9, 255), ([51] * 9, 255), ([0, 0, 150], 255), ([255] * 2, 0), ([0, 255], 128)],
)
@pytest.mark.parametrize("kind", WITH_ALPHA)
def test_ink_is_laid_over_a_ground_on_which_it_shows(kind, inks, ground):
    rgba, expected = np.zeros((10, 12, 4), np.uint8), np.full((10, 12), ground)
    for row, ink in enumerate(inks):
        rgba[row], expected[row] = (ink, ink, ink, 255), ink
    assert_allclose(decode(WITH_ALPHA[kind](rgba)).pixels, expected / 255, atol=1e-7)


@pytest.mark.parametrize(
    ("level", "radius"), [(-40, 99), (-40, 20), (0, 20), (10, 18), (110, 8), (10, 10), (-15, 12)]
)
def test_a_photograph_with_a_clear_surround_lies_over_black(level, radius):
    grey = (level + 30 * noise((40, 40), 2)).clip(0, 255).astype(np.uint8)
    is_inside = np.hypot(*np.ogrid[-20:20, -20:20]) < radius
    content = saved(np.dstack([grey, 255 * is_inside.astype(np.uint8)]), "PNG")
    assert_allclose(decode(content).pixels, grey * is_inside / 255, atol=1e-7)


def test_a_faint_fourth_band_is_no_ink():
    rgba = np.kron(np.uint8([[0, 60], [120, 250]]), np.ones((8, 8), np.uint8))[..., None] // np.uint8(
        [1, 1, 2, 4]
    )
    expected = rgba[..., :3] / 255 * rgba[..., 3:] / 255
    assert_allclose(decode(tiff(rgba, extrasamples=["unassalpha"])).pixels, expected, atol=0.003)


def test_ink_over_most_of_a_picture_with_one_red_dot_is_a_drawing():
    rgba = np.zeros((20, 20, 4), np.uint8)
    rgba[:14, :, 3] = rgba[3, 3, 0] = 255
    assert_array_equal(decode(saved(rgba, "PNG")).pixels, np.where(rgba[..., 3:], rgba[..., :3] / 255, 1))


def test_all_of_a_large_picture_has_one_ground():
    ink = np.zeros((1200, 1200, 2), np.uint8)
    ink[-5:, -5:, 1] = 255
    assert_array_equal(decode(saved(ink, "PNG")).pixels, 1 - ink[..., 1] / 255)


@pytest.mark.parametrize("entry", [(0x10F, 11, 1), (0x11A, 2, 2), (0x11A, 1, 1), (0x213, 2, 2), None])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_mistyped_exif_tag_costs_neither_the_picture_nor_its_orientation(kind, entry):
    upright = np.kron(stored_values(8, (2, 3)), np.ones((8, 8), np.uint8))
    entries = sorted([(0x112, 3, 1, b"\6"), (0x128, 3, 1, b"\2"), (*entry, b"7")]) if entry else []
    tags = b"II*\0\x08\0\0\0\3\0" + b"".join(struct.pack("<HHI4s", *each) for each in entries) + bytes(4)
    exif, stored = (tags, np.rot90(upright)) if entry else (b"no tags at all", upright)
    content = saved(stored, kind, exif=b"Exif\0\0" + exif, quality=100, lossless=True)
    assert_allclose(decode(content).pixels, upright / 255, atol=1e-7)


@pytest.mark.parametrize("compression", [33007, 34892])
def test_every_jpeg_in_a_tiff_has_its_colours_converted_once(compression):
    orange = np.full((16, 16, 3), (200, 80, 30), np.uint8)
    tags = (struct.pack("<HHII", 259, 3, 1, each) for each in (7, compression))
    content = tiff(orange, compression="jpeg").replace(*tags)
    assert struct.pack("<H", compression) in content
    assert_allclose(decode(content).pixels, orange / 255, atol=0.01)


@pytest.mark.parametrize("kept", [0.02, 0.5, 0.95])
@pytest.mark.parametrize("kind", ["png", "jpeg", "tiff", "bmp", "pgm", "dicom"])
def test_a_cut_file_is_an_error_whatever_pillow_was_told(kind, kept, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    content = saved(stored_values(8), "JPEG") if kind == "jpeg" else files(8)[kind]
    with pytest.raises(ImageError, match=r"cut short|is not a PNG"):
        decode(content[: int(kept * len(content))])
    assert ImageFile.LOAD_TRUNCATED_IMAGES


def test_the_pixel_limit_is_exact_in_every_format():
    for content in [*files(8).values(), saved(stored_values(8), "JPEG")]:
        assert decode(content, 960).pixels.size == 960
        with pytest.raises(ImageError, match="40 x 24 pixels, over the limit of 959"):
            decode(content, 959)


@pytest.mark.parametrize("side", [10_000, 20_000])
def test_a_huge_image_is_refused_from_its_header(side):
    content = bytearray(saved(stored_values(8), "PNG"))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(ImageError, match=r"images\.max_pixels"):
        decode(bytes(content), DEFAULT_MAX_PIXELS)


def test_our_limit_replaces_pillows_and_leaves_it_as_it_was(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert decode(tiff(stored_values(8))).pixels.shape == (24, 40)
    assert Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (imagecodecs.jpeg8_encode(stored_values(12), bitspersample=12), "JPEG file has 12-bit samples"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n", "not a PNG"),
        (b"P5 0 4 255\n", "empty"),
        (b"P5 1 1 0\n\0", "largest value"),
        (tiff(np.float32([[0, np.nan]])), "NaN"),
        (tiff(stored_values(8, (5, 8, 8))), "stack of 5 frames"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_content_is_refused_by_name(content, cause):
    with pytest.raises(ImageError, match=cause):
        decode(content)


def test_images_are_known_by_extension_and_dicom_by_content():
    head = bytes(128) + b"DICM"
    assert all(is_image(name, b"") for name in ["a/b.PNG", "c.Jpeg", "d.tif", "e.pgm", "f.DCM"])
    assert is_image("1.2.840.77", head)
    assert not is_image("notes.txt", b"hello, world")
    assert all(is_image("noext", saved(stored_values(8), kind)[:132]) for kind in ("JPEG", "TIFF", "WEBP"))
    assert (
        not is_image("png", b"") and not is_image("notes", b"BMI,age\n") and not is_image("plate", b"P1 1 2")
    )
    assert not is_image("disc/DICOMDIR", head)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("GIF", {}),
        ("WEBP", {"lossless": True}),
        ("JPEG2000", {}),
        ("JPEG2000", {"no_jp2": True}),
        ("AVIF", {"quality": 100}),
    ],
)
def test_web_formats(kind, options):
    assert_allclose(
        decode(saved(stored_values(8), kind, **options)).pixels, stored_values(8) / 255, atol=1e-7
    )


@pytest.mark.parametrize("shape", [(24, 40), (24, 40, 3)])
@pytest.mark.parametrize("bits", [12, 16])
def test_deep_jpeg_2000_keeps_its_bits(bits, shape):
    values = stored_values(bits, shape)
    values[0] = 2**bits - 1
    content = imagecodecs.jpeg2k_encode(values, bitspersample=bits, reversible=True)
    assert_allclose(decode(content).pixels, values / (2**bits - 1), atol=1e-7)


def test_an_animation_gives_its_first_frame():
    first, second = (Image.fromarray(each) for each in stored_values(8, (2, 4, 6)))
    content = saved(first, "GIF", save_all=True, append_images=[second])
    assert_allclose(decode(content).pixels, np.asarray(first) / 255, atol=1e-7)


@pytest.mark.parametrize("shape", [(24, 40), (24, 40, 3)])
def test_a_stretch_takes_the_least_and_the_greatest_value(shape):
    values = 300 + stored_values(10, shape)
    expected = (values - values.min()) / np.ptp(values)
    assert_allclose(decode(tiff(values), stretch=True).pixels, expected, atol=1e-6)
    assert_array_equal(decode(tiff(np.full((2, 2), 51, np.uint8)), stretch=True).pixels, np.float32(0.2))


@pytest.mark.parametrize("kind", ["png", "tiff", "dicom", "bmp"])
def test_no_message_about_a_mangled_file_shows_python(kind):
    random, content, said = np.random.default_rng(0), files(8)[kind], set()
    for _ in range(60):
        mangled = np.frombuffer(content, np.uint8).copy()
        mangled[random.integers(4, min(len(content), 520), 3)] = random.integers(0, 256, 3)
        try:
            decode(mangled.tobytes(), 10**5)
        except ImageError as error:
            said.add(str(error))
    assert said and not [text for text in said if re.search(r"object|Error|attribute|index|\w\(", text)]


def test_the_policy_survives_json():
    assert json.loads(json.dumps(POLICY)) == POLICY
