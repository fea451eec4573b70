"""Which rows of a table or an archive a run works on again."""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from distclass import DistclassError, DistclassWarning
from distclass.inputs.reader import Reader
from distclass.store.hashes import row_hashes
from distclass.store.schema import Feature, Schema
from tests.inputs.archives.pictures import write_dicom
from tests.nightly.nights import assert_same, png, put, work


def test_only_rows_whose_content_changed_are_scored(desk, cases):
    assert work(desk.run()) == (0, 20)
    cases.loc[0, "size"] = 9.5
    cases.loc[20] = ["new", 1.0, "oval"]
    desk.save(cases[["shape", "id", "size"]][::-1])
    result = desk.run()
    assert (work(result), result["added"], result["replaced"], result["causes"]["data"]) == ((0, 2), 1, 1, 1)
    assert list(desk.published()["id"]) == list(cases["id"][::-1])
    assert_same(desk.published(), desk.from_nothing())


def test_a_hash_follows_names_and_values_and_not_their_coding():
    one = Schema((Feature("a"), Feature("b"), Feature("c", ("x", "y"))))
    other = Schema((Feature("c", ("z", "y", "x")), Feature("b"), Feature("a")))
    rows = np.array([[1, 2, 0], [2, 1, 0], [1, 2, 1], [1, 2, np.nan], [0, np.nan, 0], [np.nan, 0, 0]])
    same = np.array(
        [[2, 2, 1], [2, 1, 2], [1, 2, 1], [np.nan, 2, 1], [2, -np.nan, -0.0], [2, 0, np.nan]], np.float32
    )
    assert len(set(row_hashes(rows, one))) == len(rows)
    np.testing.assert_array_equal(row_hashes(rows, one), row_hashes(same, other))


@pytest.mark.slow
def test_only_new_and_replaced_images_are_decoded_and_a_new_model_decodes_none(site):
    site.run()
    site.add("dark/new.png", 70)
    site.add("dark/0.png", 240)
    (site.archive / "light/4.png").unlink()
    result = site.run()
    assert (work(result), result["rows"], result["changed"]) == ((2, 2), 10, 1)
    assert pq.read_table(result["changes"]).select(["id", "change", "cause"]).to_pydict() == {
        "id": ["dark/0.png", "dark/new.png", "light/4.png"],
        "change": ["changed", "added", "removed"],
        "cause": ["data", None, None],
    }

    site.use("strict")
    result = site.run()
    assert (work(result), result["causes"]["model"]) == ((0, 10), 4)
    assert result["transitions"] == [{"from": "light", "to": "dark", "rows": 4}]
    site.use("usual")
    assert work(site.run()) == (0, 0)


@pytest.mark.slow
def test_a_failed_image_is_tried_again_though_its_version_is_the_same(site):
    site.configure("gates", max_failed=1)
    put(site.archive / "light/large.png", png(170, 1, side=20))
    site.configure(**{"images.max_pixels": 100})
    with pytest.warns(DistclassWarning, match="1 of the 11 rows"):
        result = site.run()
    assert (result["failed"], work(result)) == (1, (10, 10))

    site.configure(**{"images.max_pixels": 1000})
    result = site.run()
    assert (result["failed"], work(result), result["causes"]["retry"]) == (0, (1, 1), 1)


@pytest.mark.slow
def test_labels_and_groups_follow_the_sheet_without_any_work(site):
    sheet = site.folder / "labels.csv"
    names = [f"{label}/{number}.png" for label in ("dark", "light") for number in range(5)]
    sheet.write_text("id,label,group\n" + "".join(f"{name},dark,p1\n" for name in names))
    site.configure(label_file="labels.csv")
    assert site.run()["accuracy"] == 0.5
    sheet.write_text("id,label,group\n" + "".join(f"{name},{name[:-6]},p2\n" for name in names))
    result = site.run()
    assert (work(result), result["accuracy"], set(site.published()["group"])) == ((0, 0), 1, {"p2"})


@pytest.mark.slow
def test_groups_from_a_dicom_tag_are_cached_with_the_features(site):
    pytest.importorskip("pydicom")
    write_dicom(site.archive / "scan.dcm", 70, PatientID="p7")
    site.run()
    site.configure(group="PatientID")
    site.run()
    site.use("strict")
    assert work(site.run()) == (0, 11)
    assert site.published().set_index("id")["group"].dropna().to_dict() == {"scan.dcm": "p7"}


@pytest.mark.slow
def test_an_id_that_is_pointed_to_another_file_of_the_same_size_and_time_is_scored_again(site):
    for name, level in (("a.pgm", 70), ("b.pgm", 170)):
        (site.archive / name).write_bytes(b"P5 4 4 255\n" + bytes([level] * 16))
    shutil.copystat(site.archive / "a.pgm", site.archive / "b.pgm")
    site.configure(data="paths.csv", **{"images.column": "path"})
    for name, label in (("a.pgm", "dark"), ("b.pgm", "light")):
        (site.folder / "paths.csv").write_text(f"id,path\ncase,archive/{name}\n")
        site.run()
        assert list(site.published()["label"]) == [label]


@pytest.mark.slow
def test_an_empty_archive_has_the_usual_columns_and_one_that_empties_is_held_back(site):
    site.archive.rename(site.folder / "away")
    site.archive.mkdir()
    empty = site.run()
    site.archive.rmdir()
    (site.folder / "away").rename(site.archive)
    full = site.run()
    assert empty["rows"] == 0
    assert pq.read_table(empty["predictions"]).schema.equals(pq.read_table(full["predictions"]).schema)

    site.archive.rename(site.folder / "away")
    site.archive.mkdir()
    with pytest.raises(DistclassError, match="10 of 10 rows of the last run are gone"):
        site.run()
    site.archive.rmdir()
    (site.folder / "away").rename(site.archive)
    assert work(site.run()) == (0, 0)


@pytest.mark.slow
def test_a_run_that_stops_resumes_from_its_finished_batches(site, monkeypatch):
    each = Reader.each

    def stop_after_two(self, runner, name, sink, blocks, *rest):
        is_extracting = name == "cache-features"
        yield from each(self, runner, name, sink, blocks[:2] if is_extracting else blocks, *rest)
        if is_extracting:
            raise KeyboardInterrupt

    site.configure(chunk_rows=3)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Reader, "each", stop_after_two)
        site.run()
    assert not (site.output / "latest.json").exists()
    assert work(site.run()) == (4, 10)
    assert len(list(site.output.glob("cache/images/*/*"))) == 4
