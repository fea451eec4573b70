import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from distclass.images.decode import ImageError, MissingDecoderError, decode, is_image
from distclass.images.extractors import get_extractor
from tests.images.samples import dicom, stored_values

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


def test_signed_values_and_colour():
    assert_array_equal(shown(np.int16([[-2048, 2047]])), [[0, 1]])
    colour = stored_values(8, (4, 6, 3))
    assert_allclose(shown(colour, 8, photometric="RGB"), colour / 255, atol=1e-7)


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
