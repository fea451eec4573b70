"""`--budget`, and the trial of slow members in a long job that has none."""

import logging
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

import distclass
from distclass.estimators import CombinedBayesClassifier
from distclass.evaluation import planning
from distclass.messages import showing_progress, timed_progress
from distclass.model import audition
from tests.samples import blobs, read

ALL = {"knn", "svm", "nb", "bn", "c45", "logistic", "gbm"}


def planned(X, y, tmp_path, client, verb=distclass.train, **options):
    plan = verb(X, tmp_path / "out", y=y, dry_run=True, client=client, **options)
    return {step["name"]: step["seconds"] * plan["threads"] for step in plan["steps"]}


def test_a_budget_that_suffices_changes_nothing(client, tmp_path):
    X, y = blobs(90)
    free, held = (
        distclass.train(X, tmp_path / str(budget), y=y, client=client, budget=budget, folds=2)
        for budget in (None, "5m")
    )
    assert free["model_id"] == held["model_id"] and held["left_out"] == []


def test_plans_shrink_with_the_budget_and_members_go_last(client, tmp_path):
    X, y = blobs(20_000, 40, 20)
    plans = {budget: planned(X, y, tmp_path, client, budget=budget) for budget in (None, 60, 9)}
    assert sum(plans[None].values()) > 100
    assert all(budget / 3 < sum(plans[budget].values()) < budget for budget in (60, 9))
    assert plans[60].keys() >= ALL and "logistic" in plans[9] and not plans[9].keys() >= ALL
    whole = planned(X, y, tmp_path, client, distclass.evaluate, budget=60, repeats=2)
    assert 20 < sum(whole.values()) < 70


@pytest.mark.parametrize(
    ("options", "member"),
    [({"members": "c45,nb"}, "c45"), ({"settings": {"c45.min_leaf": 5}}, "c45"), ({"nearest": True}, "knn")],
)
@pytest.mark.filterwarnings("ignore:--budget is too short")
def test_a_member_that_was_asked_for_stays(options, member, client, tmp_path):
    X, y = blobs(3000, 100, 10)
    assert member not in planned(X, y, tmp_path, client, budget=1)
    assert member in planned(X, y, tmp_path, client, budget=1, **options)


def test_a_cut_model_is_repeatable_names_its_nearest_rows_and_keeps_given_settings(client, tmp_path, caplog):
    (X, y), (queries, truth) = blobs(12_000, 30, 4, spread=0.5), blobs(500, 30, 4, seed=1, spread=0.5)
    how = {"y": y, "members": "knn,svm,gbm", "settings": {"gbm.learning_rate": 0.05}, "nearest": True}
    with caplog.at_level(logging.INFO, "distclass"):
        first = distclass.train(X, tmp_path / "model", budget=5.5, client=client, **how)
    assert "samples for" in caplog.text and "knn (" in caplog.text
    assert first["model_id"] == distclass.train(X, tmp_path / "again", budget="5.5s", **how)["model_id"]
    assert (
        distclass.inspect(tmp_path / "model")["cuts"] == first["cuts"]
        and first["cuts"]["knn"]["rows"] < 10_000
    )
    tested = distclass.validate(tmp_path / "model", queries, tmp_path / "report", y=truth, client=client)
    assert "knn" in tested["cut"] and "were cut for" in (tmp_path / "report" / "report.html").read_text()
    assert first["members"]["gbm"]["params"]["learning_rate"] == 0.05
    assert distclass.predict(tmp_path / "model", queries, tmp_path / "out", y=truth)["accuracy"] > 0.85
    distclass.predict(tmp_path / "model", X[:300], tmp_path / "own", client=client)
    nearest = np.array([ids[0] for ids in read(tmp_path / "own")["nearest"]]).astype(int)
    is_kept = nearest == np.arange(300)
    assert 0.05 < is_kept.mean() < 0.95 and (y[nearest] == y[:300]).mean() > 0.7


@pytest.mark.filterwarnings("ignore:--budget is too short")
def test_rows_that_were_asked_for_are_not_cut(client, tmp_path, caplog):
    X, y = blobs(20_000, 20, 2)
    for settings, is_cut in (({"svm.max_rows": 20_000}, False), ({"svm.C": 1}, True)):
        with caplog.at_level(logging.INFO, "distclass"):
            planned(X, y, tmp_path, client, budget=3, members="svm,nb", settings=settings)
        assert ("svm (about" in caplog.text) == is_cut


def test_a_budget_that_cannot_be_kept_is_named(client, tmp_path):
    X, y = blobs(200)
    with pytest.warns(distclass.DistclassWarning, match="--budget is too short"):
        result = distclass.train(X, tmp_path / "model", y=y, budget=0.01, client=client)
    assert "logistic" in result["members"] and {*result["members"], *result["left_out"]} == ALL
    with pytest.raises(distclass.InputError, match="a time such as 30s"):
        distclass.train(X, tmp_path / "other", y=y, budget="soon")
    with pytest.warns(distclass.DistclassWarning, match="--budget is too short"):
        assert "gbm" not in CombinedBayesClassifier(budget=0.01).fit(X, y).members_


def test_evaluate_reports_the_members_that_all_folds_had(client, tmp_path, monkeypatch):
    fit, turns = planning.fit_model, iter([("knn",), (), ("c45",)])

    def without_one(runner, cases, recipe, **how):
        return fit(runner, cases, replace(recipe, left_out=next(turns)), **how)

    monkeypatch.setattr(planning, "fit_model", without_one)
    X, y = blobs(90)
    how = {"members": "knn,nb,c45", "outer_folds": 3, "memberships": True, "budget": "2m"}
    result = distclass.evaluate(X, tmp_path / "report", y=y, client=client, **how)
    assert result["left_out"] == ["knn", "c45"] and list(result["members"]) == ["nb"]
    assert result["budget"] == 120 and result["fused"]["accuracy"] > 0.8
    assert not read(tmp_path / "report" / "predictions").filter(regex="^(knn|c45)_").size
    page = (tmp_path / "report" / "report.html").read_text()
    assert "120 seconds of CPU time" in page and "some or all fits left out" in page


@pytest.mark.slow
@pytest.mark.parametrize("is_needed", [False, True])
def test_a_slow_member_of_a_long_job_stays_only_if_it_adds(is_needed, client, tmp_path, monkeypatch):
    """Logistic regression is the true model of the one table, and only trees find the few columns of the other."""
    monkeypatch.setattr(audition, "contestants", lambda _, recipe: ["gbm"] * recipe.may_leave_out("gbm"))
    monkeypatch.setattr(audition, "_MOST_OF_THE_STAKE", 100)
    X, y = blobs(8000, 24, 2, spread=0.3)
    if is_needed:
        y = ((X[:, 0] > 0.5) & (X[:, 1] > 0) | (X[:, 0] < 0) & (X[:, 2] > 0.3)).astype(int)
    how = {"y": y, "client": client, "settings": {"tune_rows": 1000, "c45.rounds": 1}}
    result = distclass.train(X, tmp_path / "model", **how)
    assert result["left_out"] == ["gbm"] * (not is_needed) and ("gbm" in result["members"]) == is_needed
    assert "gbm" in distclass.train(X, tmp_path / "asked", members="gbm,logistic", **how)["members"]


def test_only_a_long_job_has_contestants(client, tmp_path, caplog):
    for rows, is_long in ((1000, False), (12_000, True)):
        X, y = blobs(rows, 100, 100 if is_long else 5)
        with caplog.at_level(logging.INFO, "distclass"):
            planned(X.astype("f4"), y, tmp_path, client)
        assert ("'gbm'" in caplog.text and "must first prove useful" in caplog.text) == is_long


def test_progress_moves_within_one_long_task_and_never_ends_before_it():
    shares = []

    @contextmanager
    def display(_description, total):
        yield lambda units: shares.append(units / total)

    with showing_progress(display), timed_progress("Fitting", 1):
        while len(shares) < 5:
            time.sleep(0.05)
    assert min(shares) >= 0 and 0.8 < sum(shares) < 1
