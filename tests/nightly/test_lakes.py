"""A night on a lake costs what is new, and gives what a run from nothing gives."""

import os
import random
import re
import shutil
from pathlib import Path

import duckdb
import pandas as pd
import pytest

import distclass
from distclass import DistclassError, InputError
from distclass.store.location import Location
from tests.nightly.nights import assert_same, work


@pytest.fixture
def lake(desk, cases):
    def put(day, frame, ending="parquet"):
        getattr(frame, f"to_{ending}")(desk.archive / f"{day}.{ending}", index=False)

    desk.put, desk.day = put, lambda day: cases.assign(id=cases["id"] + f"-{day}")
    desk.configure(data="archive")
    desk.configure("gates", max_removed=False, max_changed=False, max_unfamiliar=False)
    return desk


@pytest.fixture
def opened(monkeypatch):
    """The paths of the files that are opened."""
    paths, open_file = set(), Location.open

    def spy(location, *arguments, **options):
        paths.add(Path(location.path))
        return open_file(location, *arguments, **options)

    monkeypatch.setattr(Location, "open", spy)
    return paths


def inodes(result):
    return {path.stat().st_ino for path in Path(result["predictions"]).glob("*.parquet")}


@pytest.mark.parametrize("ending", ["parquet", pytest.param("csv", marks=pytest.mark.slow)])
def test_a_night_opens_and_writes_only_the_new_part(lake, opened, ending):
    for day in (1, 3):
        lake.put(day, lake.day(day), ending)
    first = lake.run()
    opened.clear()
    idle = lake.run()
    assert inodes(idle) == inodes(first) and not [path for path in opened if path.parent == lake.archive]
    lake.put(2, lake.day(2), ending)
    grown = lake.run()
    assert [path.stem for path in opened if path.parent == lake.archive] == ["2"]
    assert (work(grown), grown["added"], grown["unchanged"], len(inodes(grown) - inodes(first))) == (
        (0, 20),
        20,
        40,
        1,
    )
    assert_same(lake.published(), lake.from_nothing())
    assert duckdb.sql(f"select count(*) from '{lake.output}/latest/*.parquet'").fetchall() == [(60,)]


def test_a_new_part_may_not_repeat_an_id_of_one_that_is_not_opened(lake):
    lake.put(1, lake.day(1))
    lake.run()
    lake.put(2, pd.concat([lake.day(2), lake.day(1)[4:5]]))
    with pytest.raises(InputError, match="'c04-1' is in rows 5 and 41"):
        lake.run()


def test_a_part_that_is_replaced_by_one_of_the_same_size_and_time_is_noticed(lake):
    lake.put(1, frame := lake.day(1).assign(size=1), "csv")
    status = (file := lake.archive / "1.csv").stat()
    lake.run()
    lake.put(1, frame.assign(size=9), "csv")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (file.stat().st_size, lake.run()["changed"]) == (status.st_size, 20)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"id": range(20)}, {}),
        ({}, {"id": range(20)}),
        ({"ward": 1}, {"ward": 1.5}),
        ({"label": "large"}, {"label": None}),
        ({}, {"label": "large"}),
    ],
)
def test_a_part_of_other_types_is_read_as_in_the_whole_lake(lake, old, new):
    lake.configure(keep=["ward"])
    lake.put(1, lake.day(1).assign(**{"ward": 1} | old))
    lake.run()
    lake.put(2, lake.day(2).assign(**{"ward": 1} | new))
    lake.run()
    assert_same(lake.published(), lake.from_nothing())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
@pytest.mark.parametrize("seed", range(4))
def test_after_any_changes_the_result_is_that_of_a_run_from_nothing(lake, seed, request):
    if seed == 3:
        request.getfixturevalue("at_scale")
    chance, columns = random.Random(seed), ["id", "size", "shape", "label"][seed == 1 :]
    lake.configure(chunk_rows=chance.choice([6, 100]), **({"where": ["size<9"]} if seed == 2 else {}))
    lake.put(0, lake.day(0).assign(label="small")[columns])
    before = lake.run()
    for _ in range(6):
        day, action = chance.randrange(1, 5), chance.choice(["put", "put", "put", "remove", "model", "lose"])
        rows = (
            lake.day(day).assign(label="large").sample(chance.randrange(20), random_state=chance.randrange(3))
        )
        if action == "put":
            lake.put(day, rows[columns])
        elif action == "remove":
            (lake.archive / f"{day}.parquet").unlink(missing_ok=True)
        elif action == "model":
            lake.use(chance.choice(["usual", "strict"]))
        else:
            chance.choice(sorted(lake.output.glob("cache/parts/*/*"))).unlink()
        result = lake.run()
        assert_same(lake.published(), lake.from_nothing())
        expected = distclass.diff(before["predictions"], (before := result)["predictions"])
        assert all(result[key] == expected[key] for key in ("added", "removed", "changed", "unchanged"))


def test_an_output_that_was_copied_or_edited_goes_on(lake):
    lake.put(1, lake.day(1))
    lake.run()
    shutil.copytree(lake.output, lake.folder / "copy", symlinks=True, copy_function=shutil.copy)
    lake.configure(output="copy")
    result = lake.run()
    assert work(result) == (0, 0)
    part = Path(result["predictions"]) / "part-00000000.parquet"
    part.write_bytes(part.read_bytes().replace(b"c00-1", b"c00-7"))
    with pytest.warns(distclass.DistclassWarning, match="last run cannot be read"):
        assert work(lake.run()) == (0, 20)


def test_a_run_that_stops_keeps_what_it_has_scored(lake, monkeypatch):
    def fail(*_):
        raise DistclassError("lost")

    lake.put(1, lake.day(1))
    with monkeypatch.context() as patch, pytest.raises(DistclassError, match="lost"):
        patch.setattr("distclass.nightly.runs.compare", fail)
        lake.run()
    assert work(lake.run()) == (0, 0) and not list(lake.output.glob("cache/unfinished/*/*"))
    assert_same(lake.published(), lake.from_nothing())


def test_the_link_follows_the_published_run_and_spares_what_is_not_a_link(lake):
    lake.put(1, lake.day(1))
    first, trial = lake.run(), lake.run(no_publish=True)
    assert (lake.output / "latest").resolve() == Path(first["predictions"])
    lake.run(accept=trial["run_id"])
    assert os.readlink(lake.output / "latest") == f"runs/{trial['run_id']}/predictions"
    (lake.output / "latest").unlink()
    (lake.output / "latest").write_text("mine")
    with pytest.warns(distclass.DistclassWarning, match="latest"):
        assert lake.run()["published"]
    assert (lake.output / "latest").read_text() == "mine"


def test_duckdb_reads_the_latest_scores_as_the_manual_shows(desk):
    desk.run()
    manual = (Path(__file__).parents[2] / "docs/scheduled-jobs.md").read_text()
    by_link, by_pointer = re.findall(r"```sql\n(.*?)```", manual, re.S)
    for query in (by_link, by_pointer):
        query = query.replace("s3://bucket/", "").replace("'scores/", f"'{desk.output}/")
        assert sorted(duckdb.connect().execute(query).fetchall()) == [("large", 10), ("small", 10)]


@pytest.mark.slow
def test_a_new_part_is_refused_for_what_the_whole_lake_is(lake):
    lake.put(1, lake.day(1), "csv")
    lake.run()
    lake.put(2, lake.day(2).assign(size=True), "csv")
    with pytest.raises(InputError, match="'True' is not a number"):
        lake.run()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
def test_a_warning_lasts_as_long_as_its_part_and_a_part_without_chosen_rows_gives_none(lake):
    def said():
        return [text for text in lake.run()["warnings"] if "not classes" in text or "meets" in text]

    lake.configure(where=["shape=oval"])
    lake.put(1, lake.day(1).assign(label="small"))
    assert not said()
    lake.put(2, lake.day(2).assign(label="huge"))
    [warning] = said()
    lake.put(3, lake.day(3).assign(label="small", shape="round"))
    assert said() == said() == [warning]
    (lake.archive / "2.parquet").unlink()
    assert not said()
