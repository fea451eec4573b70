"""Files that are no cases are skipped and counted, and their likes that are cases are not."""

import pytest

import distclass
from distclass import InputError
from tests.inputs.archives.listings import source_of
from tests.inputs.archives.pictures import SMALL, write_classes, write_dicom, write_png
from tests.inputs.archives.shards import write_shard
from tests.nightly.nights import Site, work
from tests.samples import read

pytestmark = pytest.mark.filterwarnings("ignore::distclass.errors.DistclassWarning")
CT, CAPTURE, SEG, DOSE = (f"1.2.840.10008.5.1.4.1.1.{end}" for end in ("2", "7", "66.4", "481.2"))


def found(data, **options):
    archive = source_of(data, **options).archive
    return archive.files.read()["id"].to_pylist(), dict(archive.skipped)


@pytest.mark.parametrize("scale", [None, pytest.param("at_scale", marks=pytest.mark.slow)])
def test_only_a_mask_beside_its_image_is_skipped(tmp_path, scale, request, client):
    scale and request.getfixturevalue(scale)
    cases = ["a/1.jpg", "a/b (2).png", "a/damask.png", "a/lone_mask.png", "with/3_mask.png", "without/3.png"]
    for name in [*cases, "a/1_Mask.png", "a/1-seg.png", "a/b (2)_mask_1.png", "a/1_segmentation.tif"]:
        write_png(tmp_path / name)
    assert found(tmp_path, client=client) == (cases, {"masks": 4})


def study(folder):
    pytest.importorskip("pydicom")
    files = {
        "slice.dcm": (CT, "1.1", "AXIAL"),
        "scout.dcm": (CT, "1.1", "LOCALIZER"),
        "screen": (CAPTURE, "1.1", "SCREEN SAVE"),
        "outline.dcm": (SEG, "1.1", ""),
        "dose.dcm": (DOSE, "1.4", ""),
        "film.dcm": (CAPTURE, "1.2", ""),
        "only-scout.dcm": (CT, "1.3", "LOCALIZER"),
    }
    for name, (kind, uid, use) in files.items():
        write_dicom(
            folder / name, 70, SOPClassUID=kind, StudyInstanceUID=uid, ImageType=["ORIGINAL", "PRIMARY", use]
        )
    skipped = dict.fromkeys(["localizers", "secondary captures", "segmentations", "dose maps"], 1)
    return ["film.dcm", "only-scout.dcm", "slice.dcm"], skipped


def test_dicom_files_that_are_no_cases_are_counted_by_kind(tmp_path):
    assert study(tmp_path) == found(tmp_path)
    assert found(tmp_path / "outline.dcm")[0] == ["outline.dcm"]  # it was named


@pytest.mark.slow
def test_so_are_they_in_a_shard_and_a_job_reads_each_header_once(tmp_path, client, monkeypatch):
    expected = study(tmp_path / "archive")
    contents = {path.name: path.read_bytes() for path in sorted((tmp_path / "archive").iterdir())}
    assert found(write_shard(tmp_path / "a.tar", contents), client=client, **SMALL) == expected
    distclass.train(
        write_classes(tmp_path / "known"), tmp_path / "usual", members="nb", folds=2, client=client, **SMALL
    )
    site = Site(tmp_path, tmp_path, client)
    assert work(site.run()) == (3, 3)
    monkeypatch.setattr("distclass.inputs.archives.headers.read_file", None)
    assert (work(site.run()), list(site.published()["id"])) == ((0, 0), expected[0])


@pytest.mark.parametrize(
    ("folder", "rows", "skipped"),
    [
        ("faults/masks-beside-images/im", 6, {"masks": 6}),
        ("open-faults/dicom-seg-as-case/scans", 8, {"segmentations": 4}),
        ("open-faults/pacs-export/disc", 8, {"reports": 4, "presentation states": 4, "other files": 1}),
    ],
)
def test_real_layouts(shared_data, folder, rows, skipped):
    ids, counted = found(shared_data / folder)
    assert (len(ids), counted) == (rows, skipped)


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        (["test", "train/bad", "train/ok"], [None, "bad", "ok"]),
        (["set/test", "set/train/ok", "set/val"], [None, "ok", None]),
        (["car", "train"], ["car", "train"]),
        (["train/car", "train/train", "val/car"], ["car", "train", "car"]),
    ],
)
def test_a_split_beside_the_classes_has_no_label(tmp_path, folders, labels):
    for folder in folders:
        write_png(tmp_path / folder / "1.png")
    assert source_of(tmp_path).archive.block(range(len(folders))).columns["label"].to_pylist() == labels


@pytest.mark.slow
def test_a_model_remembers_exclude_until_another_is_given(tmp_path, client):
    images, how = write_classes(tmp_path / "im"), {"client": client, "overwrite": True}
    write_png(images / "dark/thumb.png")
    distclass.ingest(images, tmp_path / "store", exclude="thumb*", **how, **SMALL)
    distclass.train(tmp_path / "store", tmp_path / "model", members="nb", folds=2, **how)
    arguments = tmp_path / "model", images, tmp_path / "out"
    result = distclass.predict(*arguments, **how)
    assert (result["rows"], result["skipped_kinds"]) == (12, {"excluded files": 1})
    distclass.predict(*arguments, exclude="light", **how)
    assert "dark/thumb.png" in set(read(tmp_path / "out")["id"])
    with pytest.raises(InputError, match="trained with --exclude 'thumb"):
        distclass.predict(tmp_path / "model", images / "dark/thumb.png", tmp_path / "out", **how)
