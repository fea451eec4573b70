"""Work follows what changed in an archive, and the result is that of a run from nothing."""

import random
import shutil

import pyarrow.parquet as pq
import pytest

import distclass
from distclass import DistclassError, DistclassWarning
from distclass.nightly import rows, snapshot
from tests.inputs.archives.pictures import write_dicom
from tests.nightly.nights import assert_same, png, put, read, work


def test_a_run_gives_what_predict_gives_and_the_next_does_no_work(site, tmp_path):
    first = site.run()
    distclass.predict(site.models / "usual", site.archive, tmp_path / "plain", client=site.client)
    plain = read(tmp_path / "plain")
    assert (first["rows"], first["added"], work(first)) == (10, 10, (10, 10))
    assert_same(site.published()[plain.columns], plain)
    assert site.published()["source_version"].nunique() == 10

    second = site.run()
    assert (work(second), second["changed"], second["unchanged"]) == ((0, 0), 0, 10)
    assert site.latest()["run_id"] == second["run_id"] > first["run_id"]
    assert_same(site.published(), read(first["predictions"]))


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
    extract, batches = rows.extract, iter([True, True, False])

    def extract_twice(*arguments):
        if not next(batches):
            raise KeyboardInterrupt
        return extract(*arguments)

    site.configure(chunk_rows=3)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(rows, "extract", extract_twice)
        site.run()
    assert not (site.output / "latest.json").exists()
    assert work(site.run()) == (4, 10)
    assert len(list(site.output.glob("cache/features/*/*.zarr"))) == 4


def _flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def _rename_a_feature(path):
    path.write_text(path.read_text().replace("pixel_0_0", "pixel_9_9"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "harm"),
    [
        ("*.zarr/X/c.0.0", _flip_a_bit),
        ("*.zarr/X/c.0.0", lambda path: path.unlink()),
        ("*.zarr/id/c.0", _flip_a_bit),
        ("*.zarr/zarr.json", _rename_a_feature),
        ("*.zarr", shutil.rmtree),
        ("*.parquet", _flip_a_bit),
    ],
)
def test_damaged_features_are_extracted_again(site, pattern, harm):
    site.configure(chunk_rows=5)
    site.run()
    harm(min(site.output.glob(f"cache/features/*/{pattern}")))
    site.use("strict")
    with pytest.warns(DistclassWarning, match="missing or damaged"):
        assert site.run()["extracted"] == 5
    assert list(site.published()["label"]) == ["dark"] * 10
    assert list(site.published()["id"]) == sorted(
        str(p.relative_to(site.archive)) for p in site.archive.glob("*/*")
    )


@pytest.mark.slow
def test_the_caches_shrink_with_the_archive_and_may_be_deleted(site):
    site.configure("gates", max_removed=False)
    site.run()
    shutil.rmtree(site.archive / "dark")
    site.run()
    for kind in ("features", "scores"):
        assert (
            sum(pq.read_metadata(path).num_rows for path in site.output.glob(f"cache/{kind}/*/*.parquet"))
            == 5
        )
    assert len(list(site.output.glob("cache/features/*/*.zarr"))) == 1
    site.use("strict")
    assert work(site.run()) == (0, 5)
    before = site.published()
    shutil.rmtree(site.output / "cache")
    assert work(site.run()) == (5, 5)
    assert_same(site.published(), before)


@pytest.mark.slow
def test_a_segment_a_night_does_not_pile_up(site, monkeypatch):
    monkeypatch.setattr(rows, "_MOST_SMALL_STORES", 3)
    monkeypatch.setattr(snapshot, "_SPARE_SEGMENTS", 1)
    site.configure(keep_runs=2)
    for night in range(6):
        site.add(f"new/{night}.png", 60 + 30 * night, night)
        assert work(site.run()) == ((1, 1) if night else (11, 11))
    assert len(list(site.output.glob("cache/features/*/*.zarr"))) <= 3
    assert len(list(site.output.glob("cache/scores/*/*.parquet"))) <= 3
    site.use("strict")
    assert work(site.run()) == (0, 16)
    assert_same(site.published(), site.from_nothing())


def _disturb(site, chance):
    files = sorted(site.archive.rglob("*.png"))
    new = site.archive / chance.choice(["dark", "light", "é 1/deep"]) / f"{chance.randrange(10**6)}.png"
    action = chance.choice(
        ["add", "add", "replace", "delete", "rename", "break", "swap"] if files else ["add"]
    )
    if action in ("add", "replace"):
        put(
            new if action == "add" else chance.choice(files),
            png(chance.randrange(40, 250), chance.randrange(99)),
        )
    elif action == "delete":
        chance.choice(files).unlink()
    elif action == "rename":
        new.parent.mkdir(parents=True, exist_ok=True)
        chance.choice(files).replace(chance.choice([new, chance.choice(files)]))
    elif action == "break":
        put(chance.choice(files), png(100, 0)[:40])
    else:
        site.use(chance.choice(["usual", "strict"]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
@pytest.mark.parametrize("seed", range(3))
def test_after_any_changes_the_result_is_that_of_a_run_from_nothing(site, seed):
    chance = random.Random(seed)
    site.configure(keep_runs=chance.choice([1, 3]), chunk_rows=chance.choice([4, 100]))
    site.configure("gates", max_failed=1, max_removed=1)
    site.run()
    for _ in range(5):
        before = site.published().set_index("id")["label"].fillna("none")
        for _ in range(chance.randrange(1, 7)):
            _disturb(site, chance)
        result = site.run()
        assert_same(site.published(), site.from_nothing())
        after = site.published().set_index("id")["label"].fillna("none")
        both = before.index.intersection(after.index)
        expected = (len(after) - len(both), len(before) - len(both), (before[both] != after[both]).sum())
        assert (result["added"], result["removed"], result["changed"]) == expected
