"""What the verdict leads with."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score

import distclass
from tests.samples import SCREENING, clinic, read

pytestmark = pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")


def verdict_of(report):
    section = re.search(r'<section id="verdict">(.*?)</section>', (report / "report.html").read_text(), re.S)[
        1
    ]
    return " ".join(html.unescape(re.sub("<.*?>", " ", section)).split())


def test_with_verdicts_for_groups_the_report_leads_with_them(client, tmp_path):
    report = tmp_path / "r"
    result = distclass.evaluate(clinic(), report, per_group="mean", outer_folds=3, client=client, **SCREENING)
    groups, rows = pd.read_csv(report / "tables/groups.csv"), read(report / "predictions")
    assert groups["group"].tolist() == rows["group"].unique().tolist() and set(groups["rows"]) == {2}
    np.testing.assert_allclose(groups["p_ill"], rows.groupby("group", sort=False)["p_ill"].mean())
    auc, verdict = roc_auc_score(groups["truth"] == "ill", groups["p_ill"]), verdict_of(report)
    assert f"on held-out groups is {auc:.3f}" in verdict and f"AUC {auc:.3f}" in verdict
    assert f"{result['fused']['auc']:.3f}" not in verdict
    assert f"fused ({auc:.3f})" in (report / "figures/roc.svg").read_text()


def test_a_rare_class_also_gets_its_rates_at_a_threshold_that_suits_it(client, tmp_path):
    y = np.arange(1000) < 40
    X = np.random.default_rng(0).normal(size=(1000, 2)) + 0.65 * y[:, None]
    result = distclass.evaluate(
        X, tmp_path / "r", y=y, positive=True, members="nb", outer_folds=4, client=client
    )
    found = recall_score(y, read(tmp_path / "r/predictions")["p_True"] >= 0.04)
    assert (result["at_share"]["threshold"], result["at_share"]["sensitivity"]) == (0.04, found)
    assert found > 0.5 > 0.1 > result["fused"]["sensitivity"]
    assert re.search(
        rf"threshold of 0.04, .* sensitivity is {found:.1%} .* --sensitivity", verdict_of(tmp_path / "r")
    )
