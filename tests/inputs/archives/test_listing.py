import os
import subprocess
import sys
import uuid

import fsspec
import pytest

from distclass.errors import DistclassWarning, InputError
from distclass.images.extractors import describe, extractor_names, get_extractor
from distclass.images.settings import IMAGE_SECTIONS
from distclass.inputs.archives import headers
from distclass.store.schema import Feature, Schema
from tests.inputs.archives.listings import listed, recognised
from tests.inputs.archives.pictures import write_classes, write_dicom, write_png

TABLE_MODEL = Schema((Feature("age"),))
IMAGE_MODEL = Schema((Feature("pixel_0_0"),), extractor=describe(get_extractor("pixels", {"size": 1})))
PATHS = {"images.column": "path"}


def trained_on(archive):
    return Schema(**{**vars(archive.schema), "features": IMAGE_MODEL.features})


def test_what_is_an_archive(tmp_path):
    image = write_png(tmp_path / "images/deep/a.png")
    (tmp_path / "empty").mkdir()
    (tmp_path / "parts").mkdir()
    (table := tmp_path / "parts/0.csv").write_text("path,pixel_0_0\n../images/deep/a.png,1\n")
    assert recognised(tmp_path / "images") and recognised(image)
    assert recognised(write_dicom(tmp_path / "1.2.840", 9))
    assert recognised(tmp_path / "empty", IMAGE_MODEL) and not recognised(tmp_path / "empty", TABLE_MODEL)
    assert recognised(table, settings=PATHS) and recognised(table.parent, settings=PATHS)
    assert not recognised(table) and not recognised(table.parent)
    with pytest.raises(InputError, match="no such file"):
        recognised(tmp_path / "absent")
    assert not recognised(table, IMAGE_MODEL), "it holds the model's features"


def test_table_jobs_import_no_image_library(tmp_path):
    (tmp_path / "part-0.csv").write_text("a,label\n1,x\n")
    (tmp_path / "_SUCCESS").touch()
    code = (
        "import sys\nfrom distclass.pipeline.ingest import ingest\n"
        f"ingest({str(tmp_path)!r}, {str(tmp_path / '.a')!r})\n"
        f"ingest({str(tmp_path / 'part-0.csv')!r}, {str(tmp_path / '.b')!r})\n"
        "print([name for name in ('PIL', 'skimage', 'pydicom') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_order_versions_and_skipped_files(tmp_path, monkeypatch):
    for name in ("b/2.PNG", "a/z.jpeg", "a/1.png", "a/._1.png", ".thumbs/1.png", "__MACOSX/a/1.png"):
        write_png(tmp_path / name)
    write_dicom(tmp_path / "b/1.2.840.5", 7)
    (tmp_path / "notes.txt").write_text("notes")
    (tmp_path / "CHANGES").write_text("changes")
    os.mkfifo(tmp_path / "pipe")
    opened, read_file = [], headers.read_file
    monkeypatch.setattr(headers, "read_file", lambda *given: opened.append(given[1]) or read_file(*given))
    archive = listed(tmp_path, settings={"images.for_processing": False})  # which spares a sample of headers
    assert archive.ids.to_pylist() == ["a/1.png", "a/z.jpeg", "b/1.2.840.5", "b/2.PNG"]
    assert archive.skipped == 4
    assert sorted(set(opened)) == [b"CHANGES", b"b/1.2.840.5", b"pipe"]
    status = (tmp_path / "a/1.png").stat()
    assert archive.versions[0].as_py() == f"{status.st_size}-{status.st_mtime_ns}"
    assert archive.labels.to_pylist() == ["a", "a", "b", "b"]


def test_links_are_followed_but_never_in_circles(tmp_path):
    write_png(tmp_path / "root/a/1.png")
    write_png(tmp_path / "other/2.png")
    write_png(tmp_path / "outside.png")
    links = {"root/b": "../other", "root/a/up": "..", "root/above": "..", "other/back": "../root"}
    links |= {"root/a/gone.png": "nowhere", "root/a/self.png": "self.png", "other/here": "."}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    archive = listed(tmp_path / "root")
    assert archive.ids.to_pylist() == ["a/1.png", "a/gone.png", "a/self.png", "b/2.png"]
    assert archive.versions.to_pylist()[1:3] == ["missing", "missing"]


def test_names_that_are_not_utf8_get_ids_of_their_own(tmp_path):
    for name in (b"caf\xe9.png", rb"caf\xe9.png", "café.png".encode()):
        write_png(tmp_path / os.fsdecode(name))
    assert listed(tmp_path).ids.to_pylist() == [r"caf\xe9.png", "café.png", r"caf\\xe9.png"]


def test_a_url_is_listed_afresh(tmp_path):
    memory, root, content = (
        fsspec.filesystem("memory"),
        uuid.uuid4().hex,
        write_png(tmp_path / "1.png").read_bytes(),
    )
    for name in ("a/[1].png", "b/2.png", "b/.hidden/3.png", "notes.txt"):
        memory.pipe_file(f"/{root}/{name}", content)
    memory.pipe_file(f"/{root}/b/IM1", write_dicom(tmp_path / "IM1", 3).read_bytes())
    assert recognised(f"memory://{root}")
    before = listed(f"memory://{root}")
    assert (before.ids.to_pylist(), before.skipped) == (["a/[1].png", "b/2.png", "b/IM1"], 1)
    memory.pipe_file(f"/{root}/b/2.png", content)
    after = listed(f"memory://{root}")
    assert [old == new for old, new in zip(before.versions, after.versions, strict=True)] == [
        True,
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        (["0", "10"], [0, 10]),
        (["007", "7"], ["007", "7"]),
        (["NA", "None"], ["NA", "None"]),
        ([".", "x/a"], [None, "a"]),
    ],
)
def test_folder_names_are_labels(tmp_path, folders, labels):
    for folder in folders:
        write_png(tmp_path / folder / "1.png")
    assert listed(tmp_path).labels.to_pylist() == labels


def test_a_flat_folder_has_no_labels(tmp_path):
    write_png(tmp_path / "1.png")
    assert listed(tmp_path).labels is None


def test_at_prediction_only_classes_are_labels(tmp_path):
    like = trained_on(listed(write_classes(tmp_path / "train", ["a+ (1)", "b"], 1)))
    new = write_classes(tmp_path / "new", ["2024", "a+ (1)", "bb"], 1)
    assert listed(new, like).labels.to_pylist() == [None, "a+ (1)", None]
    assert listed(new, IMAGE_MODEL, classes=(2024, 2025)).labels.to_pylist() == [2024, None, None]
    assert listed(new, like, classes=("x", "y")).labels is None
    assert listed(new, IMAGE_MODEL).labels is None


def test_a_pattern_finds_labels_in_paths_and_is_remembered(tmp_path):
    for name in ("benign/p1/1.png", "malignant/p2/1.png"):
        write_png(tmp_path / name)
    archive = listed(tmp_path, label_pattern="^([^/]+)/")
    again = listed(tmp_path, trained_on(archive), classes=("benign", "malignant"))
    assert archive.labels.to_pylist() == again.labels.to_pylist() == ["benign", "malignant"]


def test_a_sheet_gives_labels_and_groups(tmp_path):
    images = write_classes(tmp_path / "images", each=1)
    (sheet := tmp_path / "labels.csv").write_text("name,tissue,patient\ndark0,F,p1\nlost,G,p2\n")
    with pytest.warns(DistclassWarning) as caught:
        archive = listed(images, label_file=sheet, id="name", label="tissue", group="patient")
    assert (archive.labels.to_pylist(), archive.groups.to_pylist()) == (["F", None], ["p1", None])
    assert "light0.png" in str(caught[0].message) and "lost" in str(caught[1].message)
    assert listed(images, trained_on(archive)).schema.group_tag is None


def test_a_tag_wins_over_a_column_that_was_not_asked_for(tmp_path):
    write_dicom(tmp_path / "images/1.dcm", 1)
    (sheet := tmp_path / "labels.csv").write_text("id,label,group\n1.dcm,F,ward\n")
    archive = listed(tmp_path / "images", label_file=sheet, group="patientid")
    assert (archive.schema.group_tag, archive.groups) == ("PatientID", None)


def test_a_column_named_like_a_tag_is_not_inherited_as_the_tag(tmp_path):
    images = write_dicom(tmp_path / "images/1.dcm", 1, PatientID="real").parent
    (sheet := tmp_path / "labels.csv").write_text("id,label,PatientID\n1.dcm,F,pseudonym\n")
    by_column, by_tag = listed(images, label_file=sheet, group="PatientID"), listed(images, group="PatientID")
    assert listed(images, trained_on(by_column)).schema.group_tag is None
    assert listed(images, trained_on(by_tag)).schema.group_tag == "PatientID"


def test_a_table_of_paths(tmp_path):
    write_png(tmp_path / "images/1.png")
    absolute = write_png(tmp_path / "2.png")
    (tmp_path / "lists").mkdir()
    (table := tmp_path / "lists/cases.csv").write_text(
        f"id,path,label,patient\n007,..\\images\\1.png,a,1\n8,{absolute},b,1\n9,gone.png,b,2\n10,,b,2\n"
    )
    archive = listed(table, settings=PATHS, group="patient")
    assert archive.ids.to_pylist() == ["007", "8", "9", "10"]
    assert (archive.labels.to_pylist(), archive.groups.to_pylist()) == (list("abbb"), [1, 1, 2, 2])
    assert [version == "missing" for version in archive.versions.to_pylist()] == [False, False, True, True]
    again = listed(table, trained_on(archive))
    assert (again.ids, again.paths, again.groups) == (archive.ids, archive.paths, archive.groups)


def test_a_model_tells_its_column_from_another_of_paths(tmp_path):
    write_png(tmp_path / "1.png")
    write_png(tmp_path / "mask.png")
    (table := tmp_path / "cases.csv").write_text("mask,path\nmask.png,1.png\n")
    assert listed(table, trained_on(listed(table, settings=PATHS))).paths.to_pylist() == [b"1.png"]
    with pytest.raises(InputError, match=r"several columns of paths \('mask', 'path'\)"):
        listed(table, IMAGE_MODEL)


@pytest.mark.parametrize(
    ("rows", "message"),
    [("1.png\n1.png", "'1.png' is in rows 1 and 2"), ("x.png\ny.png", "No file in column 'path'.*'x.png'")],
)
def test_unusable_tables_of_paths(tmp_path, rows, message):
    write_png(tmp_path / "1.png")
    (tmp_path / "cases.csv").write_text(f"path\n{rows}\n")
    with pytest.raises(InputError, match=message):
        listed(tmp_path / "cases.csv", settings=PATHS)


def test_models_refuse_the_other_kind_of_data(tmp_path):
    write_png(tmp_path / "1.png")
    (table := tmp_path / "cases.csv").write_text("age,name\n50,x\n")
    with pytest.raises(InputError, match="image archive, and the model was trained on a table"):
        listed(tmp_path, TABLE_MODEL)
    with pytest.raises(InputError, match="model was trained on images, and the table"):
        recognised(table, IMAGE_MODEL)
    with pytest.raises(InputError, match=r"images\.column"):
        recognised(table, extractor="pixels")


@pytest.mark.parametrize(
    ("like", "options", "message"),
    [
        (None, {"extractor": "textur"}, "Did you mean 'texture'"),
        (None, {"extractor": "pixels", "settings": {"pixels.size": 0}}, "pixels.size cannot be 0"),
        (None, {"settings": {"mammogram.features": "oliver"}}, "--extractor mammogram"),
        (None, {"settings": {"images.max_pixels": 0}}, "images.max_pixels cannot be 0"),
        (None, {"settings": PATHS}, "images.column 'path'"),
        (None, {"group": "PatientId2"}, "Did you mean 'PatientID'"),
        (None, {"group": "PixelData"}, "neither a column nor a DICOM tag"),
        (None, {"group": "PatientID"}, "has no DICOM files"),
        (None, {"label": "tissue"}, "add --label-file"),
        (None, {"drop": "lbp*"}, "give it with the store"),
        (None, {"y": [1]}, "label_file="),
        (None, {"label_pattern": "("}, "--label-pattern cannot be .*regular expression"),
        (None, {"label_file": "absent.csv"}, "does not exist"),
        (IMAGE_MODEL, {"extractor": "texture"}, "the model's, which is 'pixels'"),
        (IMAGE_MODEL, {"settings": {"pixels.size": 3}}, "the model's is 1"),
    ],
)
def test_a_bad_option_fails_before_any_decoding(tmp_path, like, options, message):
    write_png(tmp_path / "1.png")
    with pytest.raises(InputError, match=message):
        listed(tmp_path, like, **options)


@pytest.mark.parametrize("name", extractor_names())
def test_every_setting_of_a_built_in_extractor_has_a_key(name):
    keys = IMAGE_SECTIONS[name].model_fields if name in IMAGE_SECTIONS else {}
    declared = get_extractor(name).settings_type.model_fields
    assert set(keys) - {"version"} == set(declared)  # the version chooses the class
