"""--case and --case-pattern: several pictures as one row."""

import json
import os
import tarfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import distclass
from distclass.compute import shuffle
from distclass.errors import InputError
from distclass.inputs.archives import archive
from tests.images.samples import dicom
from tests.images.volumes import slice_file, volume, write_nifti, write_series

pytestmark = pytest.mark.slow
SMALL = {"extractor": "pixels", "settings": {"pixels.size": 2}}
PATTERN = r"p\d+"


@pytest.fixture
def eyes(tmp_path):
    """Twelve patients with up to three pictures, in folders by the picture's kind. Gives a row for each file."""
    rows, random = [], np.random.default_rng(0)
    for number in range(12):
        for side in ["left", "right", "extra"][: 1 + number % 3]:
            pixels = (random.integers(0, 50, (2, 2)) + np.eye(2) * 99 + 99 * (number % 2)).astype(np.uint8)
            (file := tmp_path / f"data/{side}/p{number:02}.png").parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(file)
            own = {
                "file": f"{side}/{file.name}",
                "patient": file.stem,
                "label": "ab"[number % 2],
                "side": side,
            }
            rows.append(own | {"age": 50 + number} | dict(enumerate(pixels.ravel() / 255)))
    return pd.DataFrame(rows)


def ingested(data, folder, **options):
    result = distclass.ingest(data, folder / "store", overwrite=True, **SMALL | options)
    return distclass.read(folder / "store").set_index("id").sort_index(), result


def assert_pooled(frame, files):
    cases = files.groupby("patient")
    assert frame.index.tolist() == list(cases.groups)
    expected = np.hstack([cases[[0, 1, 2, 3]].mean(), cases[[0, 1, 2, 3]].max()])
    np.testing.assert_allclose(frame.filter(like="pixel_"), expected, atol=1e-6)
    assert frame["label"].tolist() == cases["label"].first().tolist()


@pytest.mark.parametrize("way", ["sheet of cases", "sheet of files", "column", "paths", "shard", "shuffled"])
def test_each_way_to_name_the_cases_pools_alike(way, eyes, tmp_path, monkeypatch):
    data, sheet = tmp_path / "data", tmp_path / "data/sheet.csv"
    rows = eyes[["age", "file", "label", "patient"]]
    (rows.drop(columns="file").drop_duplicates() if way in ("sheet of cases", "shard") else rows).to_csv(
        sheet, index=False
    )
    options = {"label_file": sheet, **({"case": "patient"} if way == "column" else {"case_pattern": PATTERN})}
    if way == "paths":
        data, options = sheet, {"case": "Patient", "settings": {"pixels.size": 2, "images.column": "file"}}
    if way == "shard":
        with tarfile.open(data := tmp_path / "all.tar", "w") as tar:
            tar.add(tmp_path / "data", "")
    if way == "shuffled":
        monkeypatch.setattr(shuffle, "PARTITION_BYTES", 4000)
        monkeypatch.setattr(archive, "PIECE_ROWS", 5)
    frame, result = ingested(data, tmp_path, with_="age", **options)
    assert_pooled(frame, eyes)
    assert frame["age"].tolist() == list(range(50, 62))
    assert result["warnings"] == []


def test_a_dicom_tag_names_the_cases_and_the_rows_of_a_sheet(eyes, tmp_path):
    (data := tmp_path / "dicom").mkdir()
    for at, row in eyes.iterrows():
        pixels = np.asarray(Image.open(tmp_path / "data" / row["file"]))
        (data / str(at)).write_bytes(dicom(pixels, 8, PatientID=row["patient"]))
    cases = eyes[["label", "patient"]].drop_duplicates().rename(columns={"patient": "PatientID"})
    cases.to_csv(tmp_path / "sheet.csv", index=False)
    assert_pooled(ingested(data, tmp_path, case="patientid", label_file=tmp_path / "sheet.csv")[0], eyes)


def test_pictures_that_disagree_or_fail_are_named(eyes, tmp_path):
    eyes.loc[eyes["file"] == "right/p02.png", "label"] = "b"
    eyes[["file", "label", "side"]].to_csv(sheet := tmp_path / "sheet.csv", index=False)
    for name in ("left/p00.png", "left/p01.png"):
        (tmp_path / "data" / name).write_bytes(b"\x89PNG")
    options = {"label_file": sheet, "case_pattern": PATTERN}
    frame, result = ingested(tmp_path / "data", tmp_path, keep="side", **options)
    assert frame.index[frame["label"].isna()].tolist() == ["p02"]
    assert "1 of the 12 cases have pictures with different labels, and so get none: 'p02'" in str(
        result["warnings"]
    )
    assert frame["side"].dropna().index.tolist() == ["p00", "p03", "p06", "p09"]
    assert frame["error"].dropna().index.tolist() == ["p00"]
    assert frame.loc["p01", "warning"].startswith("1 of its 2 pictures failed")
    assert_pooled(frame.loc[["p01"]], eyes[eyes["file"] == "right/p01.png"])
    trained = distclass.train(
        tmp_path / "data", tmp_path / "model", classes="a,b", members="nb", **SMALL, **options
    )
    assert trained["classes"] == {"a": 4, "b": 7}
    with pytest.raises(InputError, match="different groups"):
        ingested(tmp_path / "data", tmp_path, group_pattern="^[a-z]+", **options)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"case": "patinet"}, "neither a column nor a DICOM tag"),
        ({"case": "series"}, "has a value for --case 'series'"),
        ({"case_pattern": "q(.)"}, "matches nothing"),
        ({"case_pattern": PATTERN, "case": "series"}, "Leave one out"),
    ],
)
def test_a_rule_that_finds_no_case_is_refused(options, said, eyes, tmp_path):
    with pytest.raises(InputError, match=said):
        ingested(tmp_path / "data", tmp_path, **options)


@pytest.fixture
def scans(tmp_path):
    """Series in folders of their own, within those of their classes. All files have one size and time."""
    for number in range(12):
        values = volume(number, (6, 16, 16), -1000, 300 + 900 * (number % 2))
        folder = tmp_path / "scans" / ("well", "ill")[number % 2] / f"s{number:02}"
        for file in write_series(
            folder, values, f"1.{10 + number}", modality="CT", PatientID=f"p{number:02}"
        ):
            os.utime(file, (1e9, 1e9))
    return tmp_path / "scans"


def test_a_folder_of_series_is_previewed_and_reported_as_strips(scans, tmp_path):
    frame, result = ingested(scans, tmp_path, case="series", preview=tmp_path / "sheet.png")
    assert (result["classes"], result["warnings"]) == ({"ill": 6, "well": 6}, [])
    assert frame.index[0] == "1.10"
    assert Image.open(tmp_path / "sheet.png").size == (2 * (4 * 192 + 6) + 6, 6 * (192 + 36) + 6)
    (swapped := frame["label"].copy())[["1.10", "1.11"]] = ["ill", "well"]
    swapped.to_csv(tmp_path / "swapped.csv")
    keys = {"label_file": tmp_path / "swapped.csv", "members": "nb", "outer_folds": 2, "folds": 2}
    assert distclass.evaluate(tmp_path / "store", tmp_path / "report", **keys)["thumbnails"] >= 2


def test_a_night_measures_only_the_series_or_the_picture_that_is_new(scans, tmp_path):
    plan = distclass.train(scans, tmp_path / "model", case="series", members="nb", dry_run=True, **SMALL)
    assert (plan["rows"], plan["features"], plan["steps"][0]["name"]) == (12, 8, "extract")
    distclass.train(scans, tmp_path / "model", case_pattern=r"s\d\d", members="nb", **SMALL)
    job = {"model": "model", "data": "scans", "output": "out"}
    (file := tmp_path / "job.toml").write_text(
        "[predict]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in job.items())
    )

    def night():
        result = distclass.run(file)
        return result["rows"], result["extracted"], result["scored"], result["replaced"]

    assert [night(), night()] == [(12, 12, 12, 0), (12, 0, 0, 0)]
    (scans / "ill/s01/new.dcm").write_bytes(slice_file(volume(0, (6, 16, 16))[0], (0, 0, 6), "1.11", "CT"))
    assert night() == (12, 1, 1, 1)
    write_series(scans / "ill/s03", volume(0, (6, 16, 16)), "1.99", modality="CT")
    Image.new("L", (9, 9)).save(scans / "ill/s03/photo.png")
    assert [night(), night()] == [(12, 2, 1, 1), (12, 0, 0, 0)]
    (scans / "ill/s03/photo.png").unlink()
    assert night() == (12, 0, 1, 1)
    fresh = distclass.load_model(tmp_path / "model").predict_frame(scans)
    columns = ["id", "p_ill", "truth"]
    pd.testing.assert_frame_equal(distclass.read(tmp_path / "out")[columns], fresh[columns])
    assert fresh["truth"].notna().all()


def test_the_series_of_one_patient_share_a_fold_though_only_their_folder_names_the_patient(tmp_path):
    """The labels are random, and the scans of one patient alike."""
    random = np.random.default_rng(0)
    for patient, scan in np.ndindex(30, 3):
        values = np.random.default_rng(patient).integers(0, 900, (2, 8, 8)) + random.integers(
            0, 900, (2, 8, 8)
        )
        folder = tmp_path / "scans" / "ab"[patient % 2] / f"p{patient}" / f"visit{scan}"
        write_series(folder, values, f"1.{random.integers(10**9)}")
    keys = {"extractor": "pixels", "settings": {"pixels.size": 8}, "members": "knn", "outer_folds": 3}
    result = distclass.evaluate(tmp_path / "scans", tmp_path / "report", case="series", **keys)
    assert (result["rows"], result["groups"], result["linked"]["hidden_key"]) == (90, 30, 90)
    assert result["fused"]["auc"] < 0.75


def test_cases_that_are_patients_are_not_linked_by_the_words_of_their_diagnosis(tmp_path):
    random, rows = np.random.default_rng(0), []
    (data := tmp_path / "data").mkdir()
    for number in range(96):
        rows.append(
            {"patient": f"p{number}", "label": number % 2, "words": f"finding{'abcdefghijkl'[number % 12]}"}
        )
        for side in "lr":
            Image.fromarray(random.integers(0, 256, (2, 2), np.uint8)).save(data / f"p{number}{side}.png")
    pd.DataFrame(rows).to_csv(sheet := tmp_path / "sheet.csv", index=False)
    result = distclass.train(
        data, tmp_path / "model", label_file=sheet, case_pattern=PATTERN, members="nb", **SMALL
    )
    assert result["linked"] == {}


def test_a_column_of_cases_is_text_as_it_was_typed(eyes, tmp_path):
    names = {"p00": "1.1", "p02": "1.10", "p04": "01.1"}
    eyes = eyes[eyes["patient"].isin(names)].replace({"patient": names})
    eyes[["file", "patient", "label"]].to_csv(sheet := tmp_path / "data/sheet.csv", index=False)
    assert_pooled(
        ingested(sheet, tmp_path, case="patient", settings={"pixels.size": 2, "images.column": "file"})[0],
        eyes,
    )
    assert_pooled(
        ingested(tmp_path / "data", tmp_path, case="patient", label_file=sheet)[0].dropna(subset="label"),
        eyes,
    )


def test_a_case_of_two_patients_says_so_and_a_damaged_slice_is_named(scans, tmp_path):
    write_series(scans / "well/s00", volume(0, (2, 16, 16)), "1.99", modality="CT", PatientID="other")
    cut = next((scans / "ill/s01").iterdir())
    cut.write_bytes(cut.read_bytes()[:-9])
    frame, _ = ingested(scans, tmp_path, case_pattern=r"s\d\d")
    assert frame["warning"].dropna().to_dict() == {"s00": "Its pictures have different values of PatientID."}
    assert f"The slice 'ill/s01/{cut.name}' cannot be read" in frame.loc["s01", "error"]
    frame, _ = ingested(scans, tmp_path, case_pattern=r"s\d\d", group="PatientID")
    assert "different groups" in frame.loc["s00", "error"]


@pytest.mark.parametrize(
    ("layout", "warnings"),
    [
        ("{label}/{case}", 0),
        ("CT/{label}/{case}/study", 0),
        ("train/{label}", 0),
        ("{site}/{label}/{case}", 1),
    ],
)
def test_the_classes_are_the_folders_that_hold_several_cases(layout, warnings, tmp_path):
    for case in range(8):
        folder = layout.format(label=case % 2, case=f"s{case % 7}", site=case // 4)
        write_series(tmp_path / "data" / folder, volume(case, (2, 8, 8)), f"1.{case}")
    frame, result = ingested(tmp_path / "data", tmp_path, case="series")
    assert (frame["label"].tolist(), len(result["warnings"])) == ([0, 1] * 4, warnings)


def test_a_jobs_store_has_the_cases_and_the_greys_of_the_model_that_reads_it(tmp_path):
    """The one CT gives the model windows, through which its MRI must not be seen."""
    for number, part in np.ndindex(8, 2):
        write_nifti(tmp_path / f"data/{number % 2}/p{number}-{part}.nii", volume(number + part, (4, 8, 8)))
    write_series(tmp_path / "data/0/p8", volume(0, (2, 8, 8), -1000), modality="CT")
    distclass.train(tmp_path / "data", tmp_path / "model", case_pattern=PATTERN, members="nb", **SMALL)
    (tmp_path / "job.toml").write_text(
        "[ingest]\ndata='data'\nstore='store'\nextractor='pixels'\npixels.size=2\n"
        "[predict]\nmodel='model'\ndata='store'\noutput='out'\n"
    )
    distclass.run(tmp_path / "job.toml")
    direct = distclass.load_model(tmp_path / "model").predict_frame(tmp_path / "data")
    columns = ["id", "p_1"]
    pd.testing.assert_frame_equal(distclass.read(tmp_path / "out")[columns], direct[columns])
    ingested(
        tmp_path / "data", tmp_path, case_pattern=PATTERN, settings={"pixels.size": 2, "images.nifti": "ct"}
    )
    with pytest.raises(InputError, match=r"--case-pattern .* --set images\.nifti=other"):
        distclass.predict(tmp_path / "model", tmp_path / "store", tmp_path / "loose")
