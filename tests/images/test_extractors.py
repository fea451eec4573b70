import io
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from distclass.errors import InputError
from distclass.images.decode import ImageError
from distclass.images.extractors import describe, get_extractor, restore
from distclass.images.preview import SIDE, Entry, contact_sheet, thumbnail

every_extractor = pytest.mark.parametrize(
    "extractor",
    [
        get_extractor("pixels"),
        get_extractor("pixels", {"size": 4, "colour": True}),
        get_extractor("texture"),
        get_extractor("mammogram"),
        get_extractor("mammogram", {"features": "oliver"}),
        get_extractor("fundus"),
    ],
    ids=repr,
)

PLUGIN = """
from distclass.images.extractors import Extractor

class Inverse(Extractor):
    name = "inverse"
    version = 3
    feature_names = ["inverse_mean"]

    def compute(self, pixels):
        return [1 / pixels.mean() if pixels.any() else float("inf")]
"""


def odd_pictures():
    random = np.random.default_rng(0)
    for shape in [(1, 1), (2, 3, 3), (8, 8), (1, 900), (900, 2, 3), (28, 28), (40, 300), (150, 120, 3)]:
        yield random.random(shape, np.float32)
    yield from (np.full((64, 64), level, np.float32) for level in (0, 0.3, 1))
    yield np.pad(np.ones((40, 30), np.float32), 20)
    yield np.float32(abs(np.subtract(*np.indices((100, 100)))) < 6)


@every_extractor
@pytest.mark.filterwarnings("ignore:.*is doubtful")
def test_any_picture_gives_finite_features_or_a_reason(extractor):
    names = extractor.feature_names
    assert len(set(names)) == len(names)
    for pixels in odd_pictures():
        try:
            with np.errstate(divide="raise", invalid="raise"):
                features, mask = extractor.measure(pixels), extractor.mask(pixels)
        except ImageError as error:
            assert extractor.name in ("mammogram", "fundus")
            assert " was found: " in str(error)
        else:
            assert (features.shape, features.dtype) == ((len(names),), extractor.dtype)
            assert np.isfinite(features).all()
            assert (mask.shape, mask.dtype) == (pixels.shape[:2], bool)


@every_extractor
def test_an_extractor_survives_json_and_pickle(extractor):
    for copy in restore(json.loads(json.dumps(describe(extractor)))), pickle.loads(pickle.dumps(extractor)):
        assert describe(copy) == describe(extractor)
        assert copy.feature_names == extractor.feature_names


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "version 99 of the texture extractor"),
        ({"decoding": {"version": 99}}, "version 99 of the decoding policy"),
        ({"name": "os:system"}, "No extractor named 'os:system'"),
        ({"settings": None}, "damaged"),
    ],
)
def test_restore_refuses_what_is_not_installed(change, message):
    with pytest.raises(InputError, match=message):
        restore(describe(get_extractor("texture")) | change)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("mamogram", {}, "Did you mean 'mammogram'"),
        ("mammogram", {"feature": "oliver"}, "Did you mean 'features'"),
        ("mammogram", {"features": "all"}, "mammogram.features cannot be 'all'"),
        ("texture", {"size": 3}, "takes none"),
    ],
)
def test_unknown_names_and_settings_are_input_errors(name, settings, message):
    with pytest.raises(InputError, match=message):
        get_extractor(name, settings)


def test_another_package_adds_an_extractor(tmp_path, monkeypatch):
    (tmp_path / "inverse_plugin.py").write_text(PLUGIN)
    info = tmp_path / "inverse_plugin-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: inverse-plugin\nVersion: 1.0\n")
    entries = [
        "inverse = inverse_plugin:Inverse",
        "misnamed = inverse_plugin:Inverse",
        "gone = inverse_plugin:Gone",
    ]
    (info / "entry_points.txt").write_text("\n".join(["[distclass.extractors]", *entries]))
    monkeypatch.syspath_prepend(tmp_path)

    extractor = restore(describe(get_extractor("inverse")))
    assert_array_equal(extractor.measure(np.float32([[0.25]])), [4])
    with pytest.raises(ImageError, match="'inverse_mean' is not finite"):
        extractor.measure(np.float32([[0]]))
    with pytest.raises(InputError, match="whose name is 'misnamed'"):
        get_extractor("misnamed")
    with pytest.raises(InputError, match="cannot be loaded"):
        get_extractor("gone")


def test_pixels_keeps_a_picture_of_its_own_size():
    grey = np.random.default_rng(0).random((28, 28), np.float32)
    assert_array_equal(get_extractor("pixels").measure(grey), grey.ravel())


@pytest.mark.slow
def test_texture_tells_digits_apart_better_than_their_pixels():
    digits, measure = load_digits(), get_extractor("texture").measure
    features = np.array([measure(np.float32(image / 16)) for image in digits.images], float)
    model = make_pipeline(StandardScaler(), SVC(C=10))
    assert (
        cross_val_score(model, features, digits.target).mean()
        > cross_val_score(model, digits.data, digits.target).mean()
    )


def test_a_thumbnail_tints_what_was_left_out_and_outlines_the_rest():
    mask = np.zeros((400, 200), bool)
    mask[:200] = True
    picture = thumbnail(np.full(mask.shape, 0.4, np.float32), mask)
    assert picture.shape == (SIDE, SIDE // 2, 3)
    assert_allclose(picture[10, 10], 102)
    assert picture[SIDE // 2 - 1, 10].argmax() == 1
    assert picture[-10, 10].argmax() == 2


@pytest.mark.parametrize(("count", "columns", "rows"), [(0, 1, 1), (1, 1, 1), (5, 3, 2)])
def test_a_contact_sheet_holds_every_thumbnail(count, columns, rows):
    red = thumbnail(np.float32([[[1, 0, 0]]]))
    sheet = Image.open(io.BytesIO(contact_sheet([Entry("née\n\udcff" * 40, red, "\udcff\n")] * count)))
    assert (sheet.format, sheet.width // SIDE, sheet.height // SIDE) == ("PNG", columns, rows)
    assert (np.asarray(sheet) == (255, 0, 0)).all(axis=2).sum() == count * SIDE**2
