"""Caches that are damaged, deleted, stale or scattered."""

import shutil

import pyarrow.parquet as pq
import pytest

from distclass import DistclassWarning
from distclass.nightly import image_rows, snapshot
from distclass.nightly.caches import Segments
from tests.nightly.nights import assert_same, work


def test_damaged_scores_are_computed_again(desk):
    desk.configure(chunk_rows=10)
    desk.run()
    expected, segment = desk.published(), min(desk.output.glob("cache/scores/*/*.parquet"))
    segment.write_bytes(segment.read_bytes().replace(b"confidence", b"confidencf"))
    with pytest.warns(DistclassWarning, match="missing or damaged"):
        assert work(desk.run()) == (0, 10)
    assert_same(desk.published(), expected)


def test_scores_that_vanish_while_the_parts_are_written_are_computed_again(desk, monkeypatch):
    desk.configure(chunk_rows=10)
    desk.run()
    expected, read_segment, doomed = (
        desk.published(),
        Segments.read,
        [min(desk.output.glob("cache/scores/*/*"))],
    )

    def read_after_a_loss(self, name, columns=None):
        if columns is None and doomed:
            doomed.pop().unlink()
        return read_segment(self, name, columns)

    monkeypatch.setattr(Segments, "read", read_after_a_loss)
    with pytest.warns(DistclassWarning, match="missing or damaged"):
        assert work(desk.run()) == (0, 10)
    assert_same(desk.published(), expected)


def _flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def _rename_a_feature(path):
    path.write_text(path.read_text().replace('"x0"', '"x9"'))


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
    monkeypatch.setattr(image_rows, "_MOST_SMALL_STORES", 3)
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
