"""Pictures in tar, zip and Parquet shards get the answers that they get as loose files."""

# ruff: noqa: F811
import io
import os
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import distclass
from distclass import DistclassWarning, InputError
from distclass.inputs.archives.members import Shard, members_of
from distclass.store.location import Location
from tests.images.samples import dicom
from tests.inputs.archives.pictures import SMALL, stored
from tests.inputs.archives.shards import KINDS, by_member, packed, pictures, write_shard
from tests.nightly.conftest import image_models  # noqa: F401
from tests.nightly.nights import Site, assert_same, png, put, read, work

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings(
    "error::distclass.errors.DistclassWarning", "ignore:.*unlike the training"
)


@pytest.fixture
def ingest(tmp_path, client):
    def ingest(data, **options):
        result = distclass.ingest(data, tmp_path / "store", client=client, overwrite=True, **SMALL | options)
        return result, stored(tmp_path / "store")

    return ingest


def members(path):
    shard = Shard(Location.of(path), "", path.stat().st_size, None)
    return list(members_of(shard, lambda _name, size: size < 10**6))


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "tar.bz2", "tar.xz", "zip", "streamed zip"])
def test_a_shard_that_is_cut_anywhere_gives_whole_members_and_one_error(kind, tmp_path):
    chance = np.random.default_rng(0)
    given = {f"{number}.png": chance.bytes(size) for number, size in enumerate([512, 700, 1, 1500])}
    content, path = packed(kind.split()[-1], given), tmp_path / f"a.{kind.split()[-1]}"
    if kind == "streamed zip":  # its sizes follow its members
        sink = type("Pipe", (io.RawIOBase,), {"write": lambda _, data: written.write(data)})()
        written = io.BytesIO()
        with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, member in given.items():
                archive.writestr(name, member)
        content = written.getvalue()
    counts = []
    for size in [*range(0, 5633 if kind == "tar" else len(content), 128 if kind == "tar" else 97)]:
        path.write_bytes(content[:size])
        *whole, last = members(path)
        assert last.error and not last.name
        assert [(each.name, each.content) for each in whole] == list(given.items())[: len(whole)]
        counts.append(len(whole))
    assert counts == sorted(counts) and (counts[-1] >= 3 or kind in ("tar.bz2", "tar.xz"))
    path.write_bytes(content)
    assert {each.name: each.content for each in members(path)} == given


def test_tars_that_were_joined_end_to_end_do_not_lose_members_unnoticed(tmp_path):
    (path := tmp_path / "a.tar").write_bytes(2 * packed("tar", {"a.png": b"1"}))
    assert "after its end" in members(path)[-1].error


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_shards_get_the_answers_of_loose_files(kind, image_models, client, tmp_path):
    for shard in range(2):
        write_shard(tmp_path / f"archive/2026/{shard}.{kind}", pictures(shard))
        for name, content in pictures(shard).items():
            put(tmp_path / "loose" / name, content)
    for data in ("loose", "archive"):
        assert (
            distclass.predict(
                image_models / "usual", tmp_path / data, tmp_path / f"{data}-out", client=client
            )["accuracy"]
            == 1
        )
    found = read(tmp_path / "archive-out")
    assert found["id"][0] == f"2026/0.{kind}/dark/0-0.png"
    assert_same(by_member(found), by_member(read(tmp_path / "loose-out")))


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_new_shard_costs_that_shard_alone(kind, image_models, client, tmp_path, ingest):
    site = Site(tmp_path, image_models, client)
    for shard in range(3):
        write_shard(site.archive / f"{shard}.{kind}", pictures(shard))
        for name, content in pictures(shard).items():
            put(tmp_path / "loose" / name, content)
        assert (work(site.run()), work(site.run())) == ((6, 6), (0, 0))
    assert_same(site.published(), site.from_nothing())
    site.use("strict")
    assert work(site.run()) == (0, 18)
    distclass.predict(image_models / "strict", tmp_path / "loose", tmp_path / "out", client=client)
    assert_same(by_member(site.published()), by_member(read(tmp_path / "out")))
    stretched = {"pixels.size": 2, "images.stretch": True}
    ingest(tmp_path / "loose", settings=stretched)
    loose = by_member(distclass.read(tmp_path / "store"))
    ingest(site.archive / f"*.{kind}", settings=stretched)
    assert_same(by_member(distclass.read(tmp_path / "store")), loose)

    (site.archive / f"0.{kind}").rename(site.archive / f"9.{kind}")
    assert work(site.run()) == (0, 6)
    (site.archive / f"9.{kind}").unlink()
    site.configure("gates", max_removed=False)
    site.run()
    assert len(list(site.output.glob("cache/shards/*/*"))) == 2 * (3 if kind == "parquet" else 2)


@slow
def test_a_shard_that_is_still_arriving_is_read_again_and_a_bad_member_is_not(image_models, client, tmp_path):
    site, content = (
        Site(tmp_path, image_models, client),
        packed("tar", pictures(0) | {"bad.png": b"no picture"}),
    )
    site.configure("gates", max_failed=1)
    (site.archive / "0.tar").write_bytes(content[:2600])
    with pytest.warns(DistclassWarning) as said:
        assert (site.run()["failed"], site.published()["id"].tolist()[1:]) == (
            1,
            ["0.tar/dark/0-1.png", "0.tar"],
        )
        (site.archive / "0.tar").write_bytes(content)
        assert (site.run()["rows"], site.published()["error"].count()) == (7, 1)
        written = {path: path.stat().st_mtime_ns for path in site.output.glob("cache/shards/*/*")}
        assert work(site.run()) == (0, 0)
    assert written == {path: path.stat().st_mtime_ns for path in site.output.glob("cache/shards/*/*")}
    assert "0.tar' is cut short" in str(said[0].message)


@slow
@pytest.mark.parametrize("cut", [0, 1])
def test_a_parquet_shard_that_is_cut_short_is_one_error_row(cut, ingest, tmp_path):
    files = [write_shard(tmp_path / f"data/{shard}.parquet", pictures(shard)) for shard in range(2)]
    files[cut].write_bytes(files[cut].read_bytes()[:-20])
    with pytest.warns(DistclassWarning):
        result, rows = ingest(tmp_path / "data")
    assert (result["rows"], [name for name in rows if rows[name]["error"]]) == (7, [f"{cut}.parquet"])


@slow
def test_webdataset_has_its_labels_in_cls_and_a_shard_is_no_class(ingest, tmp_path):
    samples = {
        "1.cls": b"7\n",
        "1.jpg": png(70, 0),
        "1.json": b"{}",
        "1.seg.png": png(99, 0),
        "2.jpg": png(170, 0),
        "2.cls": b"3",
    }
    for shard in "ab":
        write_shard(tmp_path / f"data/{shard}.tar", samples | {"._2.jpg": b"", "__MACOSX/2.jpg": b""})
    result, rows = ingest(tmp_path / "data")
    assert {name: row["label"] for name, row in rows.items()} == {
        "a.tar/1.jpg": 7,
        "a.tar/2.jpg": 3,
        "b.tar/1.jpg": 7,
        "b.tar/2.jpg": 3,
    }
    assert result["skipped_kinds"] == {"other files": 6, "masks": 2}
    assert list(ingest(tmp_path / "data/a.tar")[1]) == ["1.jpg", "2.jpg"]
    assert list(ingest(tmp_path / "data", exclude="a.tar")[1]) == ["b.tar/1.jpg", "b.tar/2.jpg"]
    for shard in "ab":
        write_shard(tmp_path / f"data/{shard}.tar", {"1.jpg": png(70, 0)})
    assert ingest(tmp_path / "data")[0]["unlabelled"] == 2
    assert ingest(tmp_path / "data", label_pattern=r"^(\w)")[0]["classes"] == {"a": 1, "b": 1}


@slow
def test_links_and_members_that_were_added_again(ingest, tmp_path):
    put(tmp_path / "in/a.png", png(70, 0))
    os.link(tmp_path / "in/a.png", tmp_path / "in/hard.png")
    (tmp_path / "in/soft.png").symlink_to("a.png")
    put(tmp_path / "in/b.png", png(70, 1))
    (tmp_path / "in/here").symlink_to(".")
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(tmp_path / "in", ".")
        put(tmp_path / "in/b.png", png(170, 1))
        tar.add(tmp_path / "in/b.png", "b.png")
    loose, found = ingest(tmp_path / "in")[1], ingest(tmp_path / "a.tar")[1]
    assert {name: list(row["X"]) for name, row in found.items()} == {
        name: list(row["X"]) for name, row in loose.items()
    }


@slow
@pytest.mark.parametrize("kind", ["tar.gz", "zip"])
def test_a_member_that_expands_past_the_limit_is_refused(kind, ingest, tmp_path):
    shard = write_shard(tmp_path / f"a.{kind}", {"bomb.png": bytes(18 * 2**20), "fine.png": png(70, 0)})
    with pytest.warns(DistclassWarning, match="1 of the 2"):
        _, rows = ingest(shard, settings={"images.max_pixels": 100})
    assert "18,874,368 bytes" in rows["bomb.png"]["error"] and rows["fine.png"]["error"] is None


@slow
def test_parquet_keeps_its_roles_and_partitions_and_needs_no_paths(ingest, tmp_path):
    for site in ("x", "y"):
        (folder := tmp_path / f"data/site={site}").mkdir(parents=True)
        columns = {
            "scan": [png(70, 0), png(170, 0)],
            "label": [0, 1],
            "who": ["p", "q"],
            "hash": [b"P1", b"BM"],
        }
        pq.write_table(pa.table(columns), folder / "0.parquet")
    result, rows = ingest(tmp_path / "data", group="who", keep="site", where="label=1")
    assert [(name, row["label"], row["group"]) for name, row in rows.items()] == [
        (f"site={site}/0.parquet/1", 1, "q") for site in "xy"
    ]
    assert (result["kept"], list(distclass.read(tmp_path / "store")["site"])) == (["site"], ["x", "y"])


@slow
@pytest.mark.parametrize("kind", ["zip", "parquet"])
def test_a_large_shard_is_shared_among_tasks(kind, ingest, tmp_path, monkeypatch):
    shard = write_shard(tmp_path / f"a.{kind}", pictures(0, each=5))
    whole = pd.DataFrame(ingest(shard)[1])
    monkeypatch.setattr("distclass.inputs.archives.shards._SHARE_BYTES", shard.stat().st_size // 7)
    assert_same(pd.DataFrame(ingest(shard)[1]), whole)


@slow
def test_a_sheet_a_preview_and_a_dry_run(ingest, client, tmp_path):
    write_shard(tmp_path / "data/0.tar", pictures(0))
    (tmp_path / "sheet.csv").write_text(
        "id,label\n" + "".join(f"{name},{name[-5]}\n" for name in pictures(0))
    )
    result, _ = ingest(tmp_path / "data", label_file=tmp_path / "sheet.csv", preview=tmp_path / "sheet.png")
    colours = np.asarray(Image.open(tmp_path / "sheet.png").convert("RGB")).reshape(-1, 3)
    assert result["classes"] == dict.fromkeys("012", 2) and not (colours == (170, 30, 30)).all(axis=1).any()
    plan = distclass.ingest(tmp_path / "data", tmp_path / "new", dry_run=True, client=client, **SMALL)
    assert (plan["rows"], plan["steps"][0]["name"]) == (6, "extract")


@slow
def test_the_fewer_of_loose_images_and_shards_are_skipped_by_name(ingest, tmp_path):
    write_shard(tmp_path / "data/0.zip", pictures(0))
    put(tmp_path / "data/SHA256SUMS", b"0f 0.zip")
    assert ingest(tmp_path / "data")[0]["rows"] == 6
    put(tmp_path / "data/cover.png", png(70, 0))
    with pytest.warns(DistclassWarning, match="loose images beside them are skipped"):
        assert ingest(tmp_path / "data")[0]["rows"] == 6
    put(tmp_path / "data/IM1", png(70, 1))
    with pytest.warns(DistclassWarning, match=r"'0.zip'.*\*\*/\*.zip"):
        assert ingest(tmp_path / "data")[0]["rows"] == 2


def test_a_zip_of_one_table_is_a_table_and_a_shard_without_pictures_is_refused(tmp_path, client):
    table = {"cases.dat": b"size,label\n1.5,a\n0.5,b\n"}
    assert distclass.ingest(write_shard(tmp_path / "a.zip", table), tmp_path / "store")["columns"] == ["size"]
    with pytest.raises(InputError, match=r"a\.tar' holds no images.* 1 other files"):
        distclass.ingest(write_shard(tmp_path / "a.tar", table), tmp_path / "other", client=client, **SMALL)


@slow
def test_a_command_that_stops_resumes_from_the_shards_that_it_finished(
    image_models, client, tmp_path, monkeypatch
):
    def stop(*_):
        raise KeyboardInterrupt

    write_shard(tmp_path / "data/0.tar", pictures(0))
    arguments = image_models / "usual", tmp_path / "data", tmp_path / "out"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("distclass.pipeline.predict.write_parts", stop)
        distclass.predict(*arguments, client=client)
    write_shard(tmp_path / "data/1.tar", pictures(1))
    result = distclass.predict(*arguments, client=client)
    assert (result["rows"], result["resumed"]) == (12, 6)
    assert sorted(os.listdir(tmp_path)) == ["data", "out"] and "features" not in os.listdir(tmp_path / "out")


@pytest.mark.parametrize("name", ["a.tar.gz", "a.zip"])
def test_tables_in_a_shard_are_not_taken_for_images(name, tmp_path):
    shard = write_shard(tmp_path / "data" / name, {"cases.csv": b"size,label\n1.5,a\n", "README.md": b""})
    for data in (shard, shard.parent):
        with pytest.raises(InputError, match=r"Unpack|no CSV"):
            distclass.ingest(data, tmp_path / "store", label="label")


@slow
@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_names_with_dots_have_their_own_labels(kind, ingest, tmp_path, monkeypatch):
    monkeypatch.setattr("distclass.inputs.archives.shards._SHARE_BYTES", 300)
    given = {f"1.2.840.{number}.png": png(70, 0) for number in range(4)} | {
        f"1.2.840.{number}.cls": b"%d" % number for number in range(3)
    }
    assert [row["label"] for row in ingest(write_shard(tmp_path / f"a.{kind}", given))[1].values()] == [
        0,
        1,
        2,
        None,
    ]


@slow
def test_a_few_raw_images_in_the_first_shard_do_not_decide_for_all(ingest, tmp_path):
    for shard, (count, intent) in enumerate([(2, "FOR PROCESSING"), (9, "FOR PRESENTATION")]):
        content = dicom(np.arange(64, dtype=np.uint16).reshape(8, 8) * 60, 12, PresentationIntentType=intent)
        write_shard(tmp_path / f"data/{shard}.tar", {f"{number}.dcm": content for number in range(count)})
    with pytest.warns(DistclassWarning, match="2 of the 11"):
        ingest(tmp_path / "data")


@slow
def test_an_empty_first_part_or_share_of_parquet_is_passed_over_and_not_read_again(
    image_models, client, tmp_path, monkeypatch
):
    monkeypatch.setattr("distclass.inputs.archives.shards._SHARE_BYTES", 300)
    site = Site(tmp_path, image_models, client)
    pq.write_table(
        pq.read_table(write_shard(site.archive / "1.parquet", pictures(0)))[:0], site.archive / "0.parquet"
    )
    assert work(site.run()) == (6, 6)
    monkeypatch.setattr("distclass.inputs.archives.shards.members_of", None)
    assert work(site.run()) == (0, 0)
