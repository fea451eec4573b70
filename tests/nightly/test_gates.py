"""The gates as they are by default: bad nights are held back, and calm ones are not."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import distclass
from distclass import DistclassError, DistclassWarning
from tests.nightly.nights import Site, put, read

pytestmark = [
    pytest.mark.filterwarnings("ignore::distclass.DistclassWarning"),
    pytest.mark.usefixtures("no_report"),
]


def rows(count, first=0):
    """For the models of `desk`. No two are equal."""
    numbers = np.arange(first, first + count)
    return pd.DataFrame({"id": numbers + 1, "size": numbers * 0.618034 % 1 * 10, "shape": "oval"})


def patients(count, seed, signal=1.0, ill=0.5):
    random = np.random.default_rng(seed)
    is_ill = random.random(count) < ill
    table = pd.DataFrame(random.normal(size=(count, 4)) + signal * is_ill[:, None]).add_prefix("x")
    return table.assign(id=[f"{seed}-{n}" for n in range(count)], label=np.where(is_ill, "ill", "well"))


def swapped(table):
    return table.assign(label=np.where(table["label"] == "ill", "well", "ill"))


def held_back(site, reason):
    """Run twice, since a retry must trip too. Give the names of the gates, and the result."""
    for _ in range(2):
        with pytest.raises(DistclassError, match=reason) as held:
            site.run()
        assert held.value.exit_status == 3
    result = held.value.result
    return [name for name, gate in result["gates"].items() if gate["tripped"]], result


def moves(result):
    return [result[key] for key in ("added", "removed", "replaced", "changed")]


@pytest.mark.slow
def test_ten_new_images_that_fail_are_held_back_and_nine_are_not(site):
    site.fill(200)
    site.run()
    for number in range(19):
        put(site.archive / f"new/{number}.png", b"corrupt")
        if number == 8:
            assert site.run()["failed"] == 9
    gates, result = held_back(site, "10 of 10 new and replaced rows failed")
    assert gates == ["max_failed_new"]
    site.run(accept=result["run_id"])
    site.add("new/good.png", 70)
    assert site.run()["failed"] == 19


@pytest.mark.slow
@pytest.mark.parametrize(
    "left",
    [
        rows(110, 90),
        rows(175),
        rows(120, 90),  # the oldest 45%, on a night with new rows
        pd.concat([rows(160), rows(10, 200)]),
        rows(210).drop(range(0, 200, 5)),
        rows(200, 120),  # as many came, but over half are gone
    ],
)
def test_lost_rows_are_held_back(desk, left):
    desk.save(rows(200))
    desk.run()
    desk.save(left)
    assert held_back(desk, "rows of the last run are gone")[0] == ["max_removed"]
    desk.configure("gates", max_removed=0.7)
    assert desk.run()["published"]


@pytest.mark.slow
@pytest.mark.parametrize(("step", "left"), [(0, rows(260, 110)), (40, rows(160, 240)), (40, rows(40, 360))])
def test_the_oldest_rows_are_missed_too_if_the_nights_so_far_do_not_explain_it(desk, step, left):
    for night in range(3):
        desk.save(rows(280 + (40 - step) * night, step * night))
        desk.run()
    desk.save(left)
    assert held_back(desk, "are gone")[0] == ["max_removed"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "gone"),
    [([450, 550], 450), ([2000, *[150] * 8], 2000), ([100, 1000, 10, 10], 1100), ([1000], 200)],
)
def test_an_archive_that_only_grew_is_no_window(desk, sizes, gone):
    for count in np.cumsum(sizes):
        desk.save(rows(count))
        desk.run()
    desk.save(rows(count + 20)[gone:])
    assert held_back(desk, "are gone")[0] == ["max_removed"]


@pytest.mark.slow
def test_a_default_needs_ten_rows_and_a_written_limit_does_not(desk, cases):
    desk.run()
    desk.save(cases[:11])
    assert desk.run(no_publish=True)["removed"] == 9
    desk.save(cases.assign(size=cases["size"].mask(cases.index < 9, 9)))
    assert desk.run(no_publish=True)["changed"] == 9
    desk.configure("gates", max_changed="20%")
    assert held_back(desk, "9 of 20 rows changed")[0] == ["max_changed"]


@pytest.mark.slow
def test_another_model_is_held_back_and_mended_rows_are_not(desk):
    desk.save(rows(100).assign(size=lambda table: table["size"].mask(table.index < 40, np.inf)))
    desk.run(accept=held_back(desk, "40 of 100 rows failed")[1]["run_id"])
    desk.save(rows(100))
    assert desk.run()["changed"] == 40
    desk.use("strict")
    assert held_back(desk, "changed their label")[0] == ["max_changed"]
    desk.configure("gates", max_changed=False)
    assert desk.run()["published"]


@pytest.mark.slow
@pytest.mark.parametrize("data", ["lake", "lake/*/*.csv"])
def test_a_part_of_no_bytes_is_held_back_until_it_is_accepted(desk, data):
    def deliver(name, content):
        put(desk.folder / "lake" / name, content.encode())

    deliver("day=1/a.csv", rows(200).to_csv(index=False))
    deliver("day=1/b.csv", rows(2, 200).to_csv(index=False))
    for name, content in {"day=1/c.csv": "id,size,shape\n", "_SUCCESS": "", "day=0/a.csv": ""}.items():
        deliver(name, content)
    desk.configure(data=data, where=["day>0"])
    desk.run()
    for name in ("day=1/b.csv", "day=2/new.csv"):
        deliver(name, "")
        gates, result = held_back(desk, f"0 bytes.*{name}")
        assert (gates, result["gates"]["empty_parts"]["rows"]) == (["empty_parts"], 1)
        desk.run(accept=result["run_id"])
        assert desk.run()["published"]
    deliver("day=3/new.csv", "")
    desk.configure("gates", empty_parts=False)
    assert desk.run()["published"]


@pytest.fixture
def trainer(tmp_path, client):
    """A job that trains, validates and predicts. `save` writes its tables."""
    site = Site(tmp_path, tmp_path, client)
    site.save = lambda **tables: [
        each.to_csv(tmp_path / f"{n}.csv", index=False) for n, each in tables.items()
    ]
    site.save(taught=patients(300, 0), tested=patients(300, 1), new=patients(100, 2).drop(columns="label"))
    site.configure("train", data="taught.csv", model="usual", members="nb", folds=2)
    site.configure("validate", data="tested.csv", report="report")
    site.configure(data="new.csv")
    return site


@pytest.mark.slow
def test_a_worse_model_is_held_back_and_a_better_one_may_change_every_label(trainer):
    first = trainer.run()
    trainer.save(taught=swapped(patients(300, 0)))
    gates, worse = held_back(trainer, r"worse than the published one on 300 validation rows.*accuracy 1\d")
    assert gates == ["max_changed", "worse_model"] and worse["steps"]["validate"]["skipped"]
    assert [worse["models"][side]["accuracy"] for side in ("old", "new")] == pytest.approx(
        [each["steps"]["validate"]["fused"]["accuracy"] for each in (first, worse)]
    )
    trainer.run(accept=worse["run_id"], pin=True)
    trainer.run(accept=first["run_id"])
    assert trainer.run()["model_id"] == worse["model_id"]  # the pin overrules both gates
    trainer.run(unpin=True)
    assert trainer.run()["changed"] == 0
    trainer.save(taught=patients(300, 3))
    better = trainer.run()
    assert better["changed"] > 80 and better["models"]["verdict"] == "better"


@pytest.mark.slow
def test_a_model_with_a_class_that_the_validation_rows_lack_is_compared_too(trainer):
    trainer.run()
    taught = patients(300, 0)
    trainer.save(taught=taught.assign(label=taught["label"].mask(taught.index < 10, "severe")))
    assert trainer.run()["models"]["verdict"] == "alike"


@pytest.mark.slow
def test_a_model_that_stops_finding_a_rare_class_is_worse_though_as_accurate(trainer):
    taught = patients(600, 0, 0.6, ill=0.05)
    trainer.save(taught=taught, tested=patients(1500, 1, 0.6, ill=0.05))
    trainer.run()
    trainer.save(taught=taught.assign(label=taught["label"].to_numpy()[::-1]))
    gates, result = held_back(trainer, "auc")
    assert gates == ["worse_model"]
    assert result["models"]["new"]["accuracy"] == pytest.approx(result["models"]["old"]["accuracy"], abs=0.02)


@pytest.mark.slow
def test_the_models_meet_only_rows_that_neither_learnt_and_an_old_one_that_cannot_is_no_obstacle(trainer):
    trainer.run()
    trainer.save(taught=patients(300, 3), tested=pd.concat([patients(300, seed) for seed in (0, 1, 3)]))
    assert trainer.run()["models"]["rows"] == 300
    tables = {"taught": patients(300, 3), "tested": patients(300, 1), "new": patients(100, 2)}
    trainer.save(**{name: table.rename(columns={"x0": "z"}) for name, table in tables.items()})
    with pytest.warns(DistclassWarning, match="cannot be compared with the published"):
        assert trainer.run()["models"] is None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cases.csv", "cases.parquet"])
def test_a_table_without_ids_is_compared_by_content(desk, name):
    def run(table, **options):
        getattr(table, f"to_{name[6:]}")(desk.folder / name, index=False)
        return desk.run(**options)

    desk.configure(data=name, chunk_rows=30)
    table = pd.concat([rows(80), rows(20)]).drop(columns="id")
    first = run(table)
    # As 3f9b7e7 wrote it
    record = desk.output / "runs" / first["run_id"] / "run.json"
    record.write_text(
        json.dumps({k: v for k, v in json.loads(record.read_text()).items() if k != "has_row_numbers"})
    )
    second = run(table := pd.concat([rows(1, 500).drop(columns="id"), table]))
    assert moves(second) == moves(distclass.diff(first["predictions"], desk.output)) == [1, 0, 0, 0]
    assert (list(desk.published()["id"]), list(read(second["changes"])["id"])) == (list(range(101)), [0])
    table = pd.concat([table[5:6], table[::-1]])
    assert moves(run(table)) == [1, 0, 0, 0]
    with pytest.raises(DistclassError, match="102 of 102 rows of the last run are gone"):
        run(table.assign(size=table["size"] + 0.001))
    before = desk.published()["label"]
    desk.use("strict")
    desk.configure("gates", max_changed=False)
    result = run(table[1:])
    flipped = (desk.published()["label"].to_numpy() != before[1:].to_numpy()).sum()
    assert moves(result) == [0, 1, 0, flipped] and flipped > 20


@pytest.mark.slow
def test_without_ids_rows_that_are_edited_in_place_count_as_changed(desk):
    desk.save(table := rows(100).drop(columns="id"))
    first = desk.run()
    desk.save(table.assign(size=table["size"].mask(table.index < 40, 10 - table["size"])))
    gates, result = held_back(desk, "40 of 100 rows changed")
    assert (gates, moves(result)) == (["max_changed"], [0, 0, 40, 40])
    assert moves(distclass.diff(first["predictions"], result["predictions"])) == [0, 0, 40, 40]


@pytest.mark.slow
def test_without_ids_a_model_that_reads_other_columns_changes_rows_and_removes_none(trainer):
    trainer.save(new=patients(100, 2).drop(columns=["id", "label"]))
    first = trainer.run()
    trainer.configure("train", drop=["x0"])
    second = trainer.run()
    flipped = (read(first["predictions"])["label"] != trainer.published()["label"]).sum()
    assert (
        moves(second) == moves(distclass.diff(first["predictions"], trainer.output)) == [0, 0, 100, flipped]
    )


@pytest.mark.slow
def test_ids_that_count_from_zero_are_still_ids(desk):
    desk.save(table := rows(20).assign(id=range(20)))
    desk.run()
    desk.save(table.assign(size=table["size"].mask(table.index == 0, 9)))
    assert moves(desk.run()) == [0, 0, 1, 1]


def nightly_sizes(seed, nights):
    return (5 * 1000 ** np.random.default_rng(seed).random(nights)).astype(int)


@pytest.mark.slow
def test_no_gate_trips_in_a_calm_month_with_weekly_retraining_on_noisy_data(trainer):
    def noisy(count, seed):
        return patients(count, seed, signal=0.2)

    del trainer.tables["validate"]
    trainer.configure(data="lake")
    (trainer.folder / "lake").mkdir()
    flipped = []
    for night, size in enumerate([200, *nightly_sizes(0, 29)]):
        if night % 7 == 0:
            trainer.save(taught=noisy(200, 100 + night))
        if night == 15:
            trainer.save(tested=noisy(2000, 99))
            trainer.configure("validate", data="tested.csv", report="report")
        if night == 17:  # as after an upgrade
            (trainer.folder / ".usual.distclass-step.json").unlink()
        table = noisy(size, night).drop(columns="label")
        table.loc[: 2 * (night == 0) - 1, "x0"] = np.inf
        table.to_parquet(trainer.folder / f"lake/{night}.parquet", index=False)
        result = trainer.run()
        flipped.append(result["changed"] / result["rows"])
    assert max(flipped) > 0.2 and result["failed"] == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "first", "missed", "has_ids"),
    [
        (nightly_sizes(1, 22), 0, {10, 11}, True),
        (np.random.default_rng(0).integers(5, 5000, 17), 6, {12}, False),
        ([300, 280, 320, 310, 290, 8, 5] * 3, 6, {9, 10, 11, 12}, True),
    ],
)
def test_a_rolling_window_passes_and_a_loss_from_it_does_not(desk, sizes, first, missed, has_ids):
    lake, starts, alarming = desk.folder / "lake", np.cumsum([0, *sizes]), 0
    desk.configure(data="lake")
    for night, size in enumerate(sizes):
        (lake / f"day={night}").mkdir(parents=True)
        table = rows(size, starts[night]).drop(columns=[] if has_ids else "id")
        table.to_parquet(lake / f"day={night}/part.parquet", index=False)
        shutil.rmtree(lake / f"day={night - 7}", ignore_errors=True)
        if night >= first and night not in missed:
            result = desk.run()
            before = result["rows"] + result["removed"] - result["added"]
            alarming += result["rows"] < 0.9 * before or result["removed"] > before / 2
    assert alarming
    shutil.rmtree(lake / f"day={len(sizes) - 7 + np.argmax(sizes[-7:])}")
    assert held_back(desk, "are gone")[0] == ["max_removed"]
