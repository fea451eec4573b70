"""Caches that are damaged, deleted, stale or scattered."""

import shutil

import pyarrow.parquet as pq
import pytest

from distclass import DistclassWarning
from tests.inputs.archives.shards import pictures, write_shard
from tests.nightly.nights import Site, assert_same, work


def _flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[pq.read_metadata(path).row_group(0).column(0).total_compressed_size] ^= 1
    path.write_bytes(content)


def _cut_short(path):
    path.write_bytes(path.read_bytes()[:-9])


@pytest.mark.slow
@pytest.mark.parametrize("which", ["*-ledger.parquet", "*-20.parquet"])
def test_damaged_notes_of_the_last_run_cost_only_its_scoring(desk, cases, which):
    desk.run()
    _flip_a_bit(min(desk.output.glob(f"cache/parts/*/{which}")))
    desk.save(cases[1:])
    with pytest.warns(DistclassWarning, match="missing or damaged"):
        assert work(desk.run()) == (0, 19)
    assert_same(desk.published(), desk.from_nothing())


@pytest.mark.slow
@pytest.mark.parametrize("harm", [_flip_a_bit, _cut_short])
@pytest.mark.parametrize("count", [1, 5])
def test_damaged_features_are_extracted_again(site, harm, count):
    site.configure(chunk_rows=2)
    site.run()
    for entry in sorted(site.output.glob("cache/images/*/*"))[:count]:
        harm(entry)
    site.use("strict")
    with pytest.warns(DistclassWarning, match="missing or damaged"):
        assert site.run()["extracted"] == 2 * count
    assert_same(site.published(), site.from_nothing())


@pytest.mark.slow
def test_whatever_is_cached_of_a_shard_may_be_damaged(tmp_path, image_models, client):
    site = Site(tmp_path, image_models, client)
    write_shard(site.archive / "0.parquet", pictures(0))
    site.run()
    for number in range(3):
        shutil.rmtree(site.output / "cache/parts")
        _cut_short(sorted(site.output.glob("cache/shards/*/*"))[number])
        with pytest.warns(DistclassWarning, match="missing or damaged"):
            site.run()
        assert_same(site.published(), site.from_nothing())


@pytest.mark.slow
def test_the_caches_shrink_with_the_archive_and_may_be_deleted(site):
    site.configure("gates", max_removed=False)
    site.run()
    shutil.rmtree(site.archive / "dark")
    site.run()
    assert [pq.read_metadata(path).num_rows for path in site.output.glob("cache/images/*/*")] == [5]
    site.use("strict")
    assert work(site.run()) == (0, 5)
    before = site.published()
    shutil.rmtree(site.output / "cache")
    assert work(site.run()) == (5, 5)
    assert_same(site.published(), before)


@pytest.mark.slow
def test_an_entry_a_night_does_not_pile_up(site, monkeypatch):
    monkeypatch.setattr("distclass.inputs.lookup._MOST_SMALL_ENTRIES", 3)
    site.configure(keep_runs=2)
    for night in range(6):
        site.add(f"new/{night}.png", 60 + 30 * night, night)
        assert work(site.run()) == ((1, 1) if night else (11, 11))
    assert len(list(site.output.glob("cache/images/*/*"))) <= 3
    assert len(list(site.output.glob("cache/parts/*/*"))) == 3
    site.use("strict")
    assert work(site.run()) == (0, 16)
    assert_same(site.published(), site.from_nothing())
