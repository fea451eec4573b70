"""A run's parts: which are the last run's files, and what the workers find in comparing them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distclass
from distclass import DistclassError, DistclassWarning, InputError
from distclass.nightly.snapshot import parts_at
from tests.nightly.nights import assert_same, put, work


def files_of(result):
    return [path.stat().st_ino for path in sorted(Path(result["predictions"]).glob("*.parquet"))]


@given(st.integers(0, 200), st.sets(st.integers(0, 200)), st.integers(1, 40))
def test_parts_cover_the_rows_and_stay_as_they_are(rows, marks, most):
    parts = parts_at(np.array(sorted(marks), int), 0, rows, most)
    assert [row for part in parts for row in part] == list(range(rows))
    assert max(map(len, parts), default=0) <= most
    assert parts_at(np.array([part.start for part in parts], int), 0, rows, most) == parts


@pytest.mark.parametrize("kind", ["desk", pytest.param("site", marks=pytest.mark.slow)])
def test_only_a_part_with_a_change_is_written(kind, cases, request):
    job = request.getfixturevalue(kind)
    if kind == "desk":
        job.save(cases[:10])
    job.configure(chunk_rows=4)
    first, idle = files_of(job.run()), job.run()
    assert files_of(idle) == first and len(first) == 4  # the last has no rows
    assert (idle["unchanged"], pq.read_table(idle["changes"]).num_rows) == (10, 0)
    if kind == "desk":
        job.save(cases.iloc[[0, 18, 19, *range(1, 10)]])
    else:
        job.add("dark/0a.png", 70)
        job.add("dark/0b.png", 70)
    grown = job.run()
    assert len(files_of(grown)) == 5 and files_of(grown)[2:] == first[1:]
    assert (grown["added"], grown["unchanged"], grown["removed"]) == (2, 10, 0)
    assert_same(job.published(), job.from_nothing())
    assert distclass.inspect(job.output, verify=True)["rows"] == 12


@pytest.mark.parametrize("lost", [1, 3, 4])
def test_a_lost_part_is_noticed_though_parts_do_not_say_their_place(desk, lost):
    desk.configure(chunk_rows=5)
    folder = Path(desk.run()["predictions"])
    (folder / f"part-{lost:08d}.parquet").unlink()
    with pytest.raises(InputError, match=f"lacks part-{lost:08d}.parquet"):
        distclass.inspect(folder)


def test_a_damaged_part_is_not_passed_on(desk):
    desk.configure(chunk_rows=5)
    desk.configure("gates", max_removed=False, max_changed=False)
    part = Path(desk.run()["predictions"]) / "part-00000002.parquet"
    expected = desk.published()
    part.write_bytes(part.read_bytes()[:-9])
    with pytest.warns(DistclassWarning, match="last run cannot be read"):
        assert desk.run()["added"] == 20
    assert_same(desk.published(), expected)


@pytest.mark.parametrize("ids", [np.arange(60), np.array([f"{n * 7919 % 61:x}" for n in range(60)])])
@pytest.mark.slow
def test_the_workers_find_the_changes_that_diff_finds(desk, ids, at_scale):
    chance = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"id": ids, "size": chance.uniform(0, 10, 60), "shape": "oval", "ward": np.arange(60) % 4}
    )
    desk.configure(data="cases.parquet", chunk_rows=9, keep=["ward"], where=["ward<3"])
    rows[:48].to_parquet(desk.folder / "cases.parquet", index=False, row_group_size=10)
    first = desk.run()
    rows.loc[[14, 21, 40], "size"] = 10 - rows["size"]
    rows[8:].sample(frac=1, random_state=0).to_parquet(
        desk.folder / "cases.parquet", index=False, row_group_size=10
    )
    second = desk.run()
    assert (work(second), second["added"], second["removed"], second["replaced"]) == ((0, 12), 9, 6, 3)
    expected = distclass.diff(first["predictions"], second["predictions"], out=desk.folder / "diff.parquet")
    assert pq.read_table(second["changes"]).equals(pq.read_table(desk.folder / "diff.parquet"))
    counts = ("changed", "unchanged", "causes")
    assert second["changed"] and {key: second[key] for key in counts} == {
        key: expected[key] for key in counts
    }
    assert sorted(map(json.dumps, second["transitions"])) == sorted(map(json.dumps, expected["transitions"]))
    assert_same(desk.published(), desk.from_nothing())


def test_a_kept_column_follows_its_source_without_any_scoring(desk, cases):
    desk.configure(keep=["ward"])
    for ward, scored in [(1, 20), (2, 0)]:
        desk.save(cases.assign(ward=ward))
        assert (work(desk.run()), set(desk.published()["ward"])) == ((0, scored), {ward})
    desk.configure(keep=["confidence"])
    with pytest.raises(InputError, match="the predictions have a column of that name"):
        desk.run()


@pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
@pytest.mark.slow
def test_new_files_that_all_fail_trip_their_own_gate(site):
    site.configure("gates", max_failed=0.5, max_failed_new=0.5)
    published = site.run()["run_id"]
    put(site.archive / "dark/new.png", b"corrupt")
    put(site.archive / "light/0.png", b"corrupt")
    site.add("light/new.png", 170)
    for _ in range(2):  # they are still new on the next night
        with pytest.raises(DistclassError, match="2 of 3 new and replaced rows failed") as held:
            site.run()
    assert (held.value.exit_status, site.latest()["run_id"]) == (3, published)
    site.run(accept=held.value.result["run_id"])
    assert site.run()["gates"]["max_failed_new"]["of"] == 0
