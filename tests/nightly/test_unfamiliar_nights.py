"""A night whose new rows are unlike the training rows is held back, until its cause is accepted."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distclass
from tests.nightly.nights import Site
from tests.nightly.test_gates import held_back
from tests.samples import ward

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")]
OLD = ward(400, seed=1)
RUINS = {
    "'glucose' is missing": lambda table: table.assign(glucose=np.nan),
    "'glucose' is far above": lambda table: table.assign(glucose=18 * table["glucose"]),
    "'smoker' has the unseen category 'FrÃ¼her'": lambda table: table.assign(
        smoker=table["smoker"].str.encode("utf-8").str.decode("cp1252")
    ),
}


@pytest.fixture
def job(tmp_path, client):
    """Trains a model, and publishes a first night of 400 rows."""

    def start(prepare=lambda table: table):
        distclass.train(prepare(ward()), tmp_path / "usual", members="nb", client=client)
        site = Site(tmp_path, tmp_path, client)
        site.save = lambda *tables: pd.concat(tables).to_csv(tmp_path / "cases.csv", index=False)
        site.save(prepare(OLD))
        site.configure(data="cases.csv")
        assert site.run()["published"]
        return site

    return start


@pytest.mark.parametrize("reason", RUINS)
def test_a_ruined_delivery_is_held_back_however_large_the_archive(job, reason):
    site = job()
    site.save(OLD, RUINS[reason](ward(12, seed=2)))
    gates, result = held_back(site, f"12 of 12 new and replaced rows are unlike.*{reason}")
    assert (gates, result["unfamiliar"]) == (["max_unfamiliar"], 12)
    page = Path(result["report"]).read_text()
    assert reason.split("'")[1] in page.partition('id="causes"')[2].partition("</p>")[0]
    site.save(OLD, RUINS[reason](ward(9, seed=2)))
    assert site.run(no_publish=True)["gates"]["max_unfamiliar"]["tripped"] is False
    site.save(RUINS[reason](OLD))
    assert "max_unfamiliar" in held_back(site, reason)[0]
    site.configure("gates", max_unfamiliar=False, max_changed=False)
    assert site.run()["published"]


def test_a_column_that_loses_its_percent_signs_is_held_back(job):
    def spelt(table, sign="%"):
        return table.assign(glucose=table["glucose"].astype(str) + sign)

    site = job(spelt)
    site.save(spelt(OLD, ""))
    assert "max_unfamiliar" in held_back(site, "'glucose' is far above")[0]


def test_an_accepted_cause_trips_no_more_for_that_model_and_any_other_does(job, client, tmp_path):
    def night(seed, smoker="Pfeife"):
        return ward(40, seed).assign(smoker=smoker)

    site, first = job(), night(2)
    first.loc[0, "glucose"] = 99  # a stray row is not what is accepted
    site.save(*(nights := [OLD, first]))
    site.run(accept=held_back(site, "unseen category 'Pfeife'")[1]["run_id"])
    for seed in (3, 4):
        site.save(*(nights := [*nights, night(seed)]))
        assert site.run()["unfamiliar"] == 40 * (seed - 1)
    site.save(*nights, RUINS["'glucose' is far above"](night(5)))
    assert "Pfeife" not in str(held_back(site, "'glucose' is far above")[1]["new_unfamiliar"]["causes"])
    site.save(*nights, night(5, "Zigarre"))
    held_back(site, "'Zigarre'")
    distclass.train(ward(seed=9), tmp_path / "usual", members="nb", client=client, overwrite=True)
    site.save(*nights, night(5))
    held_back(site, "'Pfeife'")


def test_a_cause_that_is_spread_over_many_columns_can_be_accepted(job):
    def widened(table, blank=0):
        random = np.random.default_rng(len(table))
        more = random.normal(size=(len(table), 15)) + 0.7 * (table[["label"]] == "ill").to_numpy()
        return table.join(pd.DataFrame(more).add_prefix("x").mask(random.random(more.shape) < blank))

    site, nights = job(widened), [widened(OLD), widened(ward(500, seed=2), 0.05)]
    site.save(*nights)
    site.run(accept=held_back(site, "is missing")[1]["run_id"])
    site.save(*nights, widened(ward(300, seed=3), 0.05))
    assert site.run()["published"]


def test_a_delivery_in_another_unit_is_held_back_though_its_values_lie_in_the_long_tail(job):
    def stretched(table):
        return table.assign(glucose=np.exp(1.5 * (table["glucose"] - 5.5)))

    site, new = job(stretched), stretched(ward(100, seed=2))
    site.save(stretched(OLD), new.assign(glucose=new["glucose"] / 18))
    assert held_back(site, "'glucose' is far smaller than in training")[0] == ["max_unfamiliar"]
    site.save(stretched(OLD), new)
    assert site.run()["published"]


@pytest.mark.parametrize(("is_appended", "is_retrained"), [(True, False), (True, True), (False, False)])
def test_a_blank_column_is_held_back_though_training_had_gaps_in_it(job, client, is_appended, is_retrained):
    def with_gaps(table):
        return table.assign(glucose=table["glucose"].mask(table.index % 3 == 0))

    site, calm = job(with_gaps), [with_gaps(OLD), with_gaps(ward(60, seed=2))]
    site.save(*calm)
    assert site.run()["gates"]["max_unfamiliar"]["rows"] == 0
    if is_retrained:
        distclass.train(
            with_gaps(ward(seed=9)), site.folder / "usual", members="nb", client=client, overwrite=True
        )
    blank = RUINS["'glucose' is missing"]
    site.save(*([*calm, blank(ward(30, seed=3))] if is_appended else map(blank, calm)))
    assert "max_unfamiliar" in held_back(site, "'glucose' is missing or unseen far more often")[0]
