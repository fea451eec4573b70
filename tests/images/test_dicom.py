import io
import sys
from types import SimpleNamespace

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from distclass.images.decode import ImageError, MissingDecoderError, decode, is_image
from distclass.images.extractors import get_extractor
from tests.images.samples import dicom, noise, overlaid, saved, stored_values

pydicom = pytest.importorskip("pydicom")

RAMP = np.uint16([[0, 100, 150, 200, 4095]])


def shown(values=RAMP, bits=12, **elements):
    return decode(dicom(values, bits, **elements)).pixels


def item(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return dataset


def table(first, entries):
    dataset = pydicom.Dataset()
    dataset.add_new("LUTDescriptor", "US", [len(entries), first, 16])
    dataset.add_new("LUTData", "US", entries)
    return [dataset]


@pytest.mark.parametrize(
    "elements",
    [
        {"photometric": "MONOCHROME1"},
        {"photometric": "MONOCHROME1", "PresentationLUTShape": "INVERSE"},
        {"PresentationLUTShape": "INVERSE"},
    ],
)
def test_an_inverted_file_matches_its_twin(elements):
    values = stored_values(12)
    assert_array_equal(shown(4095 - values, **elements), shown(values))
    assert_allclose(
        shown(4095 - values, WindowCenter=3096, WindowWidth=800, **elements),
        shown(values, WindowCenter=1000, WindowWidth=800),
        atol=1e-7,
    )


@pytest.mark.parametrize(
    ("elements", "expected"),
    [
        ({"WindowCenter": 150.5, "WindowWidth": 101}, [0, 0, 0.5, 1, 1]),
        ({"WindowCenter": [150.5, 2000], "WindowWidth": [101, 50]}, [0, 0, 0.5, 1, 1]),
        ({"WindowCenter": [7, 150.5], "WindowWidth": [0, 101]}, [0, 0, 0.5, 1, 1]),
        ({"WindowCenter": 150, "WindowWidth": 1}, [0, 0, 1, 1, 1]),
        ({"WindowCenter": 150.5, "WindowWidth": 1}, [0, 0, 0, 1, 1]),
        ({"WindowCenter": [120, 150.5], "WindowWidth": [1, 101]}, [0, 0, 0.5, 1, 1]),
        ({"WindowCenter": 0, "WindowWidth": 1}, RAMP[0] / 4095),
        ({"WindowCenter": 5000, "WindowWidth": 1}, RAMP[0] / 4095),
        ({"WindowCenter": 50, "WindowWidth": 1, "RescaleIntercept": 60}, RAMP[0] / 4095),
        ({"WindowCenter": 150, "WindowWidth": 0}, RAMP[0] / 4095),
        ({"WindowCenter": None, "WindowWidth": None}, RAMP[0] / 4095),
        ({"WindowCenter": 100, "WindowWidth": 200, "VOILUTFunction": "LINEAR_EXACT"}, [0, 0.5, 0.75, 1, 1]),
        (
            {"WindowCenter": 150, "WindowWidth": 200, "VOILUTFunction": "SIGMOID"},
            [0.0474, 0.2689, 0.5, 0.7311, 1],
        ),
        (
            {"WindowCenter": 0.5, "WindowWidth": 401, "RescaleSlope": 2, "RescaleIntercept": -300},
            [0, 0.25, 0.5, 0.75, 1],
        ),
        ({"RescaleSlope": -1, "RescaleIntercept": 0}, 1 - RAMP[0] / 4095),
        ({"VOILUTSequence": table(149, [0, 13107, 65535])}, [0, 0, 0.2, 1, 1]),
        ({"ModalityLUTSequence": table(149, [0, 13107, 65535])}, [0, 0, 0.2, 1, 1]),
        (
            {
                "SharedFunctionalGroupsSequence": [
                    item(FrameVOILUTSequence=[item(WindowCenter=150.5, WindowWidth=101)])
                ]
            },
            [0, 0, 0.5, 1, 1],
        ),
    ],
)
def test_rescale_and_window(elements, expected):
    assert_allclose(shown(**elements)[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    "kind",
    [
        {"SOPClassUID": pydicom.uid.XRayAngiographicImageStorage},
        {"SOPClassUID": pydicom.uid.XRayRadiofluoroscopicImageStorage},
        {"Modality": "XA"},
    ],
)
def test_the_modality_lut_of_fluoroscopy_is_not_for_display(kind):
    elements = {"ModalityLUTSequence": table(0, [9000, 65535]), "WindowCenter": 150.5, "WindowWidth": 101}
    assert_allclose(shown(**kind, **elements)[0], [0, 0, 0.5, 1, 1])


@pytest.mark.parametrize(
    ("directions", "side", "stored"),
    [
        ("A/FR", "L", np.asarray),
        ("P/FR", "L", np.asarray),
        ("A/R", "L", np.asarray),
        ("P/L", "R", np.asarray),
        ("P/L", "", np.asarray),
        ("H", "L", np.asarray),
        ("", "L", np.asarray),
        ("P/HL", "L", np.flip),
        ("A/HL", "L", np.flipud),
        ("A/HR", "R", np.flip),
        ("P/H", "", np.flip),
        ("P/L", "L", np.flip),
        ("P/R", "R", np.flipud),
        ("FR/A", "L", np.transpose),
        ("R/P", "L", np.rot90),
        ("F/P", "", np.rot90),
        ("H/A", "", lambda upright: np.rot90(upright, -1)),
    ],
)
def test_a_mammogram_is_hung_upright(directions, side, stored):
    upright, elements = (
        stored_values(12),
        {"PatientOrientation": directions.split("/"), "ImageLaterality": side},
    )
    assert_array_equal(shown(stored(upright).copy(), Modality="MG", **elements), shown(upright))
    assert_array_equal(shown(upright, Modality="MR", **elements), shown(upright))


@pytest.mark.parametrize("is_signed", [False, True])
@pytest.mark.parametrize("overlay", [0x1000, 0xF000])
@pytest.mark.parametrize("syntax", ["JPEG 2000", "JPEG-LS", "JPEG"])
def test_an_overlay_in_the_high_bits_is_no_part_of_the_picture(syntax, overlay, is_signed):
    values = stored_values(12)
    content = overlaid(values.astype(np.int16) - 2048 if is_signed else values, 12, syntax, overlay)
    assert_allclose(decode(content).pixels, values / 4095, atol=1e-7)


@pytest.mark.parametrize("share", [0.5, 1])
@pytest.mark.parametrize("overlay", [0x1000, 0x8000])
@pytest.mark.parametrize("syntax", ["JPEG 2000", "JPEG-LS"])
def test_a_wide_overlay_is_cleared_from_signed_noise(syntax, overlay, share):
    for seed in range(4):
        values = np.random.default_rng(seed).integers(-2048, 2048, (32, 32), np.int16)
        content = overlaid(values, 12, syntax, overlay, share)
        assert_allclose(decode(content).pixels, (values + 2048) / 4095, atol=1e-7)


def test_values_beyond_the_stated_bits_do_not_wrap_round():
    values = (3000 + 600 * noise((40, 40), 3)).astype(np.uint16)
    stream = imagecodecs.jpeg2k_encode(values, codecformat="j2k", reversible=True)
    found = shown(values.clip(0, 4095), syntax=pydicom.uid.JPEG2000, PixelData=stream)
    assert values.max() > 4095
    assert_allclose(found, values.clip(0, 4095) / 4095, atol=1e-7)


def test_signed_values_and_colour():
    assert_array_equal(shown(np.int16([[-2048, 2047]])), [[0, 1]])
    colour = stored_values(8, (4, 6, 3))
    assert_allclose(shown(colour, 8, photometric="RGB"), colour / 255, atol=1e-7)


def random_table(random, inputs, channels=1):
    """Give the descriptor, each channel's words, and what the table makes of `inputs`."""
    bits, length = (
        random.choice([8, 12, 16] if channels == 1 else [8, 16]),
        2 * int(random.integers(100, 400)),
    )
    first = int(np.median(inputs)) - length // 2
    first = max(first, 0 if inputs.min() >= 0 else -(2**15))
    entries = random.integers(0, 2**bits, (length, channels))
    shown = entries[np.clip(inputs - first, 0, length - 1)] / (2**bits - 1)
    is_packed = bits == 8 and random.random() < 0.5
    words = [each.astype("u1").view("<u2") if is_packed else each for each in entries.T]
    return [length, first % 2**16, int(bits)], words, shown


def written(dataset, syntax, values):
    uid, file = pydicom.uid, io.BytesIO()
    if syntax == "JPEGLosslessSV1":
        raw = values.view(f"u{values.itemsize}") & (1 << dataset.BitsStored) - 1
        stream = imagecodecs.jpeg8_encode(raw, lossless=True, predictor=1, bitspersample=dataset.BitsStored)
        dataset.add_new("PixelData", "OB", pydicom.encaps.encapsulate([stream]))
    elif getattr(uid, syntax).is_compressed:
        dataset.compress(getattr(uid, syntax))
    elif syntax == "ExplicitVRBigEndian":
        dataset.PixelData = values.byteswap().tobytes()
    dataset.file_meta.TransferSyntaxUID = getattr(uid, syntax)
    pydicom.dcmwrite(file, dataset, enforce_file_format=True)
    return file.getvalue()


SYNTAXES = [
    *(
        "ImplicitVRLittleEndian",
        "ExplicitVRLittleEndian",
        "ExplicitVRBigEndian",
        "DeflatedExplicitVRLittleEndian",
    ),
    *("RLELossless", "JPEGLSLossless", "JPEG2000Lossless", "JPEGLosslessSV1"),
]


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_seeded_combinations_show_what_was_written(syntax):
    order = ">u2" if "Big" in syntax else "<u2"
    for seed in range(40):
        random = np.random.default_rng(seed)
        shown_by = random.choice(["range", "modality", "voi", "palette"])
        bits, is_signed = int(random.choice([8, 10, 12, 16])), random.random() < 0.4 and shown_by != "palette"
        lowest = -(1 << bits - 1) * is_signed
        least = lowest + 1 + (2**bits - 255) // 2
        values = random.integers(least, least + (250 if bits == 8 else 600), (32, 34))
        is_inverted, is_padded = (random.random(2) < 0.4) & (shown_by != "palette")
        colours = (
            "PALETTE COLOR" if shown_by == "palette" else "MONOCHROME1" if is_inverted else "MONOCHROME2"
        )
        dataset, expected = (
            item(SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage),
            (values - lowest) / (2**bits - 1),
        )
        if shown_by == "palette":
            descriptor, words, expected = random_table(random, values, 3)
            for name, own in zip(("Red", "Green", "Blue"), words, strict=True):
                dataset.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", descriptor)
                dataset.add_new(f"{name}PaletteColorLookupTableData", "OW", own.astype(order).tobytes())
        elif shown_by != "range":
            intercept = -1024 * (shown_by == "voi" and bits < 16 and random.random() < 0.5)
            descriptor, [words], expected = random_table(random, values + intercept)
            lut, expected = item(), expected[..., 0]
            lut.add_new("LUTDescriptor", "US", descriptor)
            lut.add_new(
                "LUTData", *(("OW", words.astype(order).tobytes()) if seed % 2 else ("US", words.tolist()))
            )
            dataset.update(
                {"ModalityLUTSequence": [lut]}
                if shown_by == "modality"
                else {"VOILUTSequence": [lut], "RescaleIntercept": intercept, "RescaleSlope": 1}
            )
        expected = 1 - expected if is_inverted else expected
        if is_padded:
            padding = lowest if is_inverted else lowest + 2**bits - 1
            dataset.add_new("PixelPaddingValue", "US", padding % 2**16)
            values[:4], expected[:4] = padding, 0
        values = values.astype(f"{'ui'[is_signed]}{1 + (bits > 8)}")
        dataset.set_pixel_data(values, colours, bits)
        pixels = decode(written(dataset, syntax, values)).pixels
        assert_allclose(pixels, expected, atol=1e-6, err_msg=f"seed {seed}: {bits} bits, {shown_by}")


@pytest.mark.parametrize("planar", [0, 1])
@pytest.mark.parametrize("bits", [8, 16])
def test_colour_in_planes(bits, planar):
    colour = stored_values(bits, (4, 6, 3))
    data = np.moveaxis(colour, -1, 0) if planar else colour
    found = shown(colour, bits, photometric="RGB", PlanarConfiguration=planar, PixelData=data.tobytes())
    assert_allclose(found, colour / (2**bits - 1), atol=1e-7)
    stream = imagecodecs.jpeg2k_encode(colour, codecformat="j2k", reversible=True, mct=False)
    elements = {"PlanarConfiguration": planar, "PixelData": stream, "syntax": pydicom.uid.JPEG2000Lossless}
    assert_array_equal(shown(colour, bits, photometric="RGB", **elements), found)


def test_padding_that_no_pixel_can_have_changes_none():
    assert_array_equal(shown(np.uint8([[0, 255]]), 8, PixelPaddingValue=65535), [[0, 1]])


@pytest.mark.parametrize("adobe", [b"", b"\xff\xee\x00\x0eAdobe\x00d\x00\x00\x00\x00\x01"])
def test_the_colours_of_a_jpeg_are_converted_once(adobe):
    orange = np.full((16, 16, 3), (200, 80, 30), np.uint8)
    stream = saved(orange, "JPEG", quality=100, subsampling=1)
    stream = stream[:2] + adobe + stream[2:]
    elements = {"PhotometricInterpretation": "YBR_FULL_422", "PixelData": stream}
    assert_allclose(
        shown(orange, 8, photometric="RGB", syntax=pydicom.uid.JPEGBaseline8Bit, **elements),
        orange / 255,
        atol=0.005,
    )


def test_a_palette_in_segments():
    dataset, ramp = item(), np.array([0, 1, 0, 1, 255, 65535], "<u2").tobytes()
    for name in ("Red", "Green", "Blue"):
        dataset.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(
            f"Segmented{name}PaletteColorLookupTableData",
            "OW",
            bytes([0, 0, 1, 0, 0, 0, 1, 0, 255, 0, 0, 0]) if name == "Blue" else ramp,
        )
    found = shown(
        np.uint8([[0, 51, 255]]),
        8,
        photometric="PALETTE COLOR",
        **{each.keyword: each.value for each in dataset},
    )
    assert_allclose(found, [[[0, 0, 0], [0.2, 0.2, 0], [1, 1, 0]]], atol=1e-6)


def test_a_range_of_padding_is_black_and_no_part_of_a_stretch():
    content = dicom(
        np.uint16([[4095, 4000, 100, 150, 200]]), 12, PixelPaddingValue=4095, PixelPaddingRangeLimit=4000
    )
    assert_allclose(decode(content).pixels, np.array([[0, 0, 100, 150, 200]]) / 4095)
    assert_allclose(decode(content, stretch=True).pixels, [[0, 0, 0, 0.5, 1]], atol=1e-6)


@pytest.mark.parametrize("shift", [0, 4])
def test_values_in_the_high_bits(shift):
    assert_array_equal(shown(HighBit=15, PixelData=(RAMP << shift).tobytes()), shown())


@pytest.mark.parametrize(
    ("elements", "cause"),
    [({"Columns": None}, "lacks Columns"), ({"PhotometricInterpretation": "HSV"}, "has HSV samples")],
)
def test_a_header_that_cannot_be_followed_is_named(elements, cause):
    with pytest.raises(ImageError, match=cause):
        shown(**elements)


def test_a_file_without_a_preamble_is_recognised_and_read():
    content = dicom(RAMP, 12, preamble=False)
    assert is_image("scan", content[:132])
    assert_array_equal(decode(content).pixels, shown())


def test_only_the_tags_asked_for_are_copied():
    content = dicom(RAMP, 12, PatientID="007", PatientName="Doe^Jane", StudyID="")
    assert decode(content).tags == {}
    assert decode(content, tags=["PatientID", "StudyID", "AccessionNumber", "filename"]).tags == {
        "PatientID": "007"
    }


def test_a_stack_is_refused():
    with pytest.raises(ImageError, match="stack of 2 frames"):
        shown(stored_values(12, (2, 4, 4)))


@pytest.mark.parametrize(
    ("syntax", "package"),
    [
        (pydicom.uid.JPEGLosslessSV1, "python-gdcm"),
        (pydicom.uid.JPEGLSLossless, "pyjpegls"),
        (pydicom.uid.HTJ2KLossless, "pylibjpeg-openjpeg"),
        (pydicom.uid.JPEGExtended12Bit, "pylibjpeg-libjpeg"),
    ],
)
def test_a_missing_decoder_is_named_with_the_syntax(syntax, package, monkeypatch):
    bare = SimpleNamespace(is_native=False, available_plugins=())
    monkeypatch.setattr("distclass.images.dicom.get_decoder", lambda _: bare)
    with pytest.raises(MissingDecoderError, match=package) as raised:
        shown(syntax=syntax)
    assert syntax.name in str(raised.value)


def test_a_file_is_read_once_the_package_is_there(monkeypatch):
    content = dicom(RAMP, 12)
    with monkeypatch.context() as without:
        without.setitem(sys.modules, "distclass.images.dicom", None)
        with pytest.raises(MissingDecoderError, match=r'pip install "\.\[dicom\]"'):
            decode(content)
    assert decode(content).pixels.shape == RAMP.shape


@pytest.mark.parametrize("name", ["RG3_JPLL", "RG3_JLSL", "RG3_J2KR"])
def test_a_cut_compressed_file_is_an_error(shared_data, name):
    content = (shared_data / "dicom" / name).read_bytes()
    with pytest.raises(ImageError, match="cut short"):
        decode(content[: len(content) // 2])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pixels", "texture", "mammogram", "fundus"])
def test_real_files_give_features_or_a_named_error(shared_data, name):
    features, errors = {}, {}
    for path in (shared_data / "dicom").iterdir():
        if is_image(path.name, content := path.read_bytes()):
            try:
                features[path.name] = get_extractor(name).measure(decode(content).pixels)
            except ImageError as error:
                errors[path.name] = str(error)
    assert len(features) + len(errors) == 10
    assert "JPEG Extended" in errors.pop("MG1_JPLY")
    assert all(" was found" in error for error in errors.values())
    assert "MG1_J2KI" in features
    assert_array_equal(features["RG3_JPLL"], features["RG3_J2KR"])
    assert_array_equal(features["RG3_JPLL"], features["RG3_JLSL"])
