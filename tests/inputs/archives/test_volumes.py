"""Volumes: one row from a NIfTI file, a DICOM series, a multi-frame file or a TIFF stack."""

import gzip
import shutil
import tarfile

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import uid

import distclass
from distclass.errors import InputError
from tests.images.samples import dicom
from tests.images.volumes import (
    SAGITTAL,
    multi_frame,
    planes_of,
    slice_file,
    volume,
    write_nifti,
    write_series,
)

pytestmark = pytest.mark.slow


def ingested(folder, extractor="texture", **options):
    """Give the features by id, the other columns, and the result."""
    result = distclass.ingest(
        folder, store := folder.parent / "store", overwrite=True, extractor=extractor, **options
    )
    frame = distclass.read(store).set_index("id")
    return frame[result["columns"]], frame.drop(columns=result["columns"]), result


def whole_pictures(size, **settings):
    return {"extractor": "pixels", "settings": {"pixels.size": size, **settings}}


@pytest.mark.parametrize(("modality", "low", "slices"), [("MR", 0, 64), ("CT", -1000, 5)])
def test_every_form_of_a_volume_gives_the_same_features(modality, low, slices, tmp_path):
    values, data = volume(low=low), tmp_path / "data"
    for name, axes in {"ras.nii.gz": "RAS", "ial.nii": "IAL", "psr.NII.GZ": "PSR"}.items():
        write_nifti(data / name, values, axes)
    write_nifti(data / "two.nii.gz", values, kind=nibabel.Nifti2Image)
    write_series(data / "axial", values, "1.1", modality=modality, WindowCenter=40, WindowWidth=80)
    write_series(data / "wide", values, "1.2", modality=modality, WindowCenter=-600, WindowWidth=1500)
    write_series(data / "sagittal", values, "1.3", SAGITTAL, modality=modality)
    syntaxes = [None, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless]
    for number, syntax in enumerate([*syntaxes, uid.JPEGLSLossless]):
        lie = {"lie": SAGITTAL} if number % 2 else {}
        (data / f"frames{number}.dcm").write_bytes(multi_frame(values, modality, syntax=syntax, **lie))
    write_nifti(data / "other.nii", values[::-1, ::-1])
    X, rest, _ = ingested(data, case_pattern="^[^/]+", settings={"images.slices": slices})
    assert len(X) == 13
    assert rest["error"].isna().all()
    assert rest["warning"].isna().all()
    assert not np.allclose(X.loc["other.nii"], X.loc["ras.nii.gz"], atol=0.01)
    np.testing.assert_allclose(X.drop("other.nii"), X.loc[["ras.nii.gz"] * 12], rtol=1e-5, atol=1e-6)


def test_the_features_are_the_mean_and_the_maximum_of_evenly_spread_slices(tmp_path, caplog):
    caplog.set_level("INFO", "distclass")
    values = volume(shape=(12, 16, 16), low=-1000)
    write_series(tmp_path / "data/a", values, modality="CT")
    keys = whole_pictures(16, **{"images.slices": 4, "images.window": "-100,800"})
    X, _, _ = ingested(tmp_path / "data", case="series", **keys)
    shown = np.clip((values[[1, 4, 7, 10]] + 500) / 800, 0, 1).reshape(4, -1)
    np.testing.assert_allclose(X.loc["1.2.9"], np.r_[shown.mean(axis=0), shown.max(axis=0)], atol=1e-6)
    assert (X.columns[0], X.columns[-1]) == ("mean.pixel_0_0", "max.pixel_15_15")
    assert "up to 12 slices. 4 of each are measured" in caplog.text


def test_mri_is_scaled_by_its_own_percentiles_and_a_tiff_stack_alike(tmp_path):
    values, data = volume(shape=(6, 16, 16)), tmp_path / "data"
    write_nifti(data / "plain.nii", values)
    write_nifti(data / "louder.nii", values * 317.0 + 5)
    tifffile.imwrite(data / "pages.tif", values, compression="zlib")
    tifffile.imwrite(data / "block.tif", values.astype(np.uint16), imagej=True, truncate=True)
    X, _, _ = ingested(data, **whole_pictures(16))
    low = np.percentile(values, 1)
    shown = np.clip(0.8 * (values - low) / (np.percentile(values[values > low], 99) - low), 0, 1).reshape(
        6, -1
    )
    np.testing.assert_allclose(X, [np.r_[shown.mean(axis=0), shown.max(axis=0)]] * 4, atol=1e-5)


def test_thick_slices_and_loops_are_not_cut_across(tmp_path):
    values, data = volume(shape=(16, 16, 6)), tmp_path / "data"
    write_series(data / "series", values, lie=SAGITTAL, spacing=(1, 1, 5))
    write_nifti(data / "nifti.nii", values, spacing=(1, 1, 5))
    planes = np.array([plane for plane, _ in planes_of(values, SAGITTAL)])
    tifffile.imwrite(data / "planes.tif", planes)
    (data / "loop").mkdir()
    for time, plane in enumerate(planes):
        (data / f"loop/{time}.dcm").write_bytes(slice_file(plane, (0, 0, 0), lie=SAGITTAL))
    colours = np.random.default_rng(0).integers(0, 256, (5, 16, 16, 3), np.uint8)
    (data / "echo.dcm").write_bytes(
        dicom(colours, 8, "RGB", Modality="US", SOPClassUID=uid.UltrasoundImageStorage)
    )
    X, rest, _ = ingested(data, case_pattern="^[^/]+", **whole_pictures(16))
    assert rest["warning"].isna().all()
    np.testing.assert_allclose(X.drop("echo.dcm"), X.loc[["planes.tif"] * 4], atol=1e-6)
    grey = (colours @ [0.299, 0.587, 0.114] / 255).reshape(5, -1)
    np.testing.assert_allclose(X.loc["echo.dcm"], np.r_[grey.mean(axis=0), grey.max(axis=0)], atol=1e-5)


def test_each_odd_volume_says_what_is_wrong_with_it(tmp_path):
    values, data = volume(), tmp_path / "data"
    write_series(data / "whole", values)
    for file in write_series(data / "gap", values)[4:6]:
        file.unlink()
    shutil.copy(write_series(data / "copy", values)[3], data / "copy/again.dcm")
    write_series(data / "mixed", values)
    (data / "mixed/side.dcm").write_bytes(slice_file(values[0], (0, 0, 0), lie=SAGITTAL))
    write_series(data / "sizes", values)
    (data / "sizes/small.dcm").write_bytes(slice_file(values[0, :9], (0, 0, 12)))
    (data / "times.dcm").write_bytes(multi_frame(values, times=2))
    (data / "short.dcm").write_bytes(multi_frame(values)[:-99])
    nibabel.save(nibabel.Nifti1Image(np.stack([values] * 2, 3), np.eye(4)), data / "times.nii.gz")
    tifffile.imwrite(data / "times.tif", np.stack([values] * 2), photometric="minisblack")
    write_nifti(data / "short.nii", values)
    content = (data / "short.nii").read_bytes()
    (data / "short.nii").write_bytes(content[:-2])
    flipped = bytearray(gzip.compress(content, 0))
    flipped[-500] ^= 1
    (data / "flipped.nii.gz").write_bytes(flipped)
    (header := nibabel.Nifti1Header()).set_data_shape((8000, 8000, 8000))
    (data / "huge.nii").write_bytes(header.binaryblock + bytes(4))
    X, rest, _ = ingested(data, case_pattern="^[^/]+")
    assert rest["warning"].dropna().to_dict() == {
        "gap": "Slices of the series are missing, or their spacing changes: 2.",
        "copy": "Slices of the series are repeated, and counted once: 1.",
    }
    np.testing.assert_array_equal(X.loc["copy"], X.loc["whole"])
    causes = {"mixed": "mixes orientations", "sizes": "2 sizes", "huge.nii": "images.max_pixels"}
    causes |= dict.fromkeys(["times.dcm", "times.nii.gz", "times.tif"], "4-D")
    causes |= dict.fromkeys(["short.dcm", "short.nii", "flipped.nii.gz"], "cut short")
    errors = rest["error"].dropna().to_dict()
    assert {name: causes.get(name, "?") in error for name, error in errors.items()} == dict.fromkeys(
        causes, True
    )


def test_single_slices_of_ct_ignore_their_windows_unless_the_model_did_not(tmp_path):
    (data := tmp_path / "data").mkdir()
    for width in (80, 1500):
        window = {"WindowCenter": 40, "WindowWidth": width}
        (data / f"{width}.dcm").write_bytes(
            slice_file(volume(low=-1000)[0], (0, 0, 0), modality="CT", **window)
        )
    fixed, by_header = ingested(data)[0], ingested(data, settings={"images.window": "header"})[0]
    assert fixed.shape == by_header.shape == (2, 270)
    np.testing.assert_array_equal(*fixed.to_numpy())
    assert not np.allclose(*by_header.to_numpy(), atol=0.01)


@pytest.fixture(scope="module")
def lesions(tmp_path_factory):
    """The class shows as one small spot, anywhere in 2 of 32 slices."""
    data, random = tmp_path_factory.mktemp("lesions") / "data", np.random.default_rng(0)
    for number in range(80):
        values = volume(number, (32, 48, 48)) + random.normal(0, 20, (32, 48, 48))
        if number % 2:
            z, y, x = random.integers(2, (28, 40, 40))
            values[z : z + 2, y : y + 5, x : x + 5] += 450
        write_nifti(data / ("clear", "lesion")[number % 2] / f"{number}.nii.gz", values.astype(np.int16))
    return data


def test_a_class_that_shows_in_two_slices_is_found(lesions, tmp_path):
    result = distclass.evaluate(lesions, tmp_path / "report", outer_folds=3, members="logistic,nb")
    assert result["fused"]["auc"] >= 0.9


def test_a_model_of_volumes_takes_them_in_any_form_and_no_other_model_does(lesions, tmp_path):
    keys = {"members": "nb", **whole_pictures(4, **{"images.slices": 4})}
    distclass.train(lesions, model := tmp_path / "model", **keys)
    values, data = volume(99, (32, 48, 48)), tmp_path / "data"
    write_nifti(data / "a.nii.gz", values)
    write_nifti(data / "a_seg.nii.gz", values)
    write_series(data / "b", values)
    frame = distclass.load_model(model).predict_frame(data)
    assert frame["id"].tolist() == ["a.nii.gz", "1.2.9"]
    assert frame["p_lesion"][0] == frame["p_lesion"][1]
    with tarfile.open(tmp_path / "shard.tar", "w") as tar:
        tar.add(data / "a.nii.gz", "a.nii.gz")
    assert (
        distclass.load_model(model).predict_frame(tmp_path / "shard.tar")["p_lesion"][0]
        == frame["p_lesion"][0]
    )
    with pytest.raises(InputError, match=r"images\.slices is 8, and the model's is 4"):
        distclass.predict(model, data, tmp_path / "out", settings={"images.slices": 8})
    distclass.ingest(data / "a.nii.gz", tmp_path / "store", **whole_pictures(4))
    with pytest.raises(InputError, match=r"--set images\.slices=4"):
        distclass.predict(model, tmp_path / "store", tmp_path / "out")


def test_a_large_file_is_read_in_parts_and_a_large_picture_whole(tmp_path):
    values, data = np.tile(volume(shape=(41, 40, 40)), (1, 10, 10)), tmp_path / "data"
    write_nifti(data / "large.nii", values, "ASR")
    write_nifti(data / "small.nii.gz", values)
    (data / "large.dcm").write_bytes(multi_frame(values))
    Image.new("L", (2500, 2500), 51).save(data / "picture.bmp")
    X, _, _ = ingested(data, **whole_pictures(8))
    assert [(data / name).stat().st_size > 2**22 for name in X.index] == [True, True, True, False]
    np.testing.assert_allclose(X.loc["picture.bmp"], 0.2, atol=1e-6)
    np.testing.assert_allclose(X.drop("picture.bmp"), X.loc[["small.nii.gz"] * 3], atol=1e-6)


def test_where_nifti_is_partly_ct_each_file_is_measured_as_its_series_would_be(tmp_path):
    for modality, low in (("CT", -1000), ("MR", 0)):
        write_nifti(tmp_path / f"data/{modality}.nii", values := volume(low=low))
        write_series(tmp_path / f"data/{modality}", values, modality=modality)
    X, _, _ = ingested(tmp_path / "data", case_pattern="^[^/]+", **whole_pictures(4))
    np.testing.assert_allclose(X.loc[["CT", "MR"]], X.loc[["CT.nii", "MR.nii"]], atol=1e-6)
