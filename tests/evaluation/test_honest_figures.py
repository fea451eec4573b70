"""Intervals that cover, a pooled AUC that is not dragged down, and warnings that the figures bear out."""

import numpy as np
import pytest
from scipy.stats import binom, binomtest

import distclass
from benchmarks.honesty import sensitivity_interval
from tests.samples import clinic, read

pytestmark = pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")


@pytest.mark.parametrize("positives", [20, 40, 100])
@pytest.mark.slow
def test_the_interval_of_a_sensitivity_covers_it(positives):
    hits = np.arange(positives + 1)
    low, high = np.transpose([sensitivity_interval(np.arange(positives) < each) for each in hits])
    assert (np.diff(low) >= 0).all() and low[-2] == pytest.approx(
        binomtest(positives - 1, positives).proportion_ci().low
    )
    for rate in np.arange(80, 100) / 100:
        assert binom.pmf(hits, positives, rate) @ ((low <= rate) & (rate <= high)) >= 0.95


@pytest.mark.slow
def test_it_also_covers_where_a_patients_rows_are_alike():
    random, patients, covered = np.random.default_rng(0), np.repeat(np.arange(20), 6), []
    for _ in range(200):
        low, high = sensitivity_interval(random.random(120) < random.beta(0.95, 0.05, 20)[patients], patients)
        covered.append(low <= 0.95 <= high)
    assert np.mean(covered) >= 0.93
    one_miss, none = (sensitivity_interval(np.arange(120) >= misses, patients)[0] for misses in (1, 0))
    assert one_miss <= none


@pytest.mark.slow
def test_few_patients_of_noise_do_not_drag_the_pooled_auc_down(client, tmp_path, no_report):
    """Only the classes' shares in each fold can rank these cases. Left as they are, those give an AUC near 0."""
    patients, aucs = np.repeat(np.arange(20), 8), []
    how = {"members": "nb", "groups": patients, "client": client, "overwrite": True}
    for seed in range(4):
        X = np.random.default_rng(seed).normal(size=(160, 2))
        result = distclass.evaluate(X, tmp_path / "r", y=patients < 7, outer_folds=20, seed=seed, **how)
        assert result["rebalanced"] == 8
        aucs.append(result["fused"]["auc"])
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.12), aucs
    assert distclass.evaluate(X, tmp_path / "r", y=patients < 10, **how)["rebalanced"] == 0


def test_no_class_is_said_to_be_missed_that_the_confusion_matrix_has(client, tmp_path, no_report):
    X, said = np.random.default_rng(0).normal(size=(40, 2)), set()
    for seed in range(4):
        y = np.random.default_rng(seed).permutation(40) < (20, 17, 14, 4)[seed]
        how = {"members": "nb", "outer_folds": 5, "client": client, "overwrite": True}
        result = distclass.evaluate(X, tmp_path / "r", y=y, **how)
        is_said = any("No held-out row" in text for text in result["warnings"])
        assert is_said == (read(tmp_path / "r/predictions")["label"].nunique() == 1)
        said.add(is_said)
    assert said == {True, False}


def test_a_job_evaluates_what_it_trains(client, tmp_path, no_report):
    clinic().rename(columns={"group": "woman"}).to_csv(tmp_path / "cases.csv", index=False)
    job = """
        [train]
        data = "cases.csv"
        model = "model"
        group = "woman"
        members = "nb,knn"
        knn.k = 1
        drop = ["sex", "age", "site"]
        folds = 4
        class_weight = "balanced"
        nb.alpha = 2
        [evaluate]
        report = "report"
        members = "nb"
        outer_folds = 2
        folds = 3
        settings = { nb.alpha = 3 }
    """
    (tmp_path / "job.toml").write_text(job)
    found = distclass.run(tmp_path / "job.toml", client=client)["steps"]["evaluate"]
    assert [found[key] for key in ("grouped_by", "features", "class_weight", "folds")] == [
        "woman",
        3,
        "balanced",
        3,
    ]
    assert {name: each["chosen"][0]["params"]["alpha"] for name, each in found["members"].items()} == {
        "nb": 3
    }
    assert not any("no effect" in text for text in found["warnings"])
