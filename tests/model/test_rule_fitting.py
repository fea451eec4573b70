"""Thresholds on given posteriors, against crepes and the binomial law; and their promise, by simulation."""

from dataclasses import replace

import numpy as np
import pytest
from crepes import ConformalClassifier
from scipy.stats import beta

from benchmarks.decision_rules import patients
from distclass.compute.graph import Graph
from distclass.compute.matrix import InMemory
from distclass.compute.runner import IN_THIS_THREAD
from distclass.errors import DistclassWarning, InputError
from distclass.members.folds import holdout
from distclass.model import fitting
from distclass.model.cases import Cases
from distclass.model.recipe import Recipe, parse_settings
from distclass.model.rule_fitting import check_goal, fit_rule
from distclass.model.rules import NEGATIVE, POSITIVE, REVIEW, Goal
from distclass.store.schema import Schema


def cases_of(labels, groups=None, X=None, classes=None):
    X, rows = np.zeros((len(labels), 1)) if X is None else X, np.arange(len(labels))
    classes = classes or tuple(range(max(labels) + 1))
    schema = Schema.positional(X.shape[1])
    return Cases(
        InMemory(X),
        schema,
        classes,
        np.array(labels),
        groups,
        rows,
        rows,
        positive=classes[1],
        patients=groups,
    )


def fit(goal, positives, others, groups=None):
    scores, labels = np.r_[positives, others], [1] * len(positives) + [0] * len(others)
    check_goal(goal, cases_of(labels, groups), "the data has")
    return fit_rule(goal, cases_of(labels, groups), np.c_[1 - scores, scores])


@pytest.mark.parametrize("coverage", [0.8, 0.9, 0.97])
def test_the_sets_are_those_of_mondrian_conformal_prediction(coverage):
    random = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [41, 77, 120])
    known, new = random.dirichlet(np.ones(3), len(labels)), random.dirichlet(np.ones(3), 500)
    rule, _ = fit_rule(Goal(coverage=coverage), cases_of(labels), known)
    oracle = ConformalClassifier().fit(1 - known[np.arange(len(labels)), labels], bins=labels)
    p_values = [oracle.predict_p(1 - new, bins=np.full(500, at), smoothing=False)[:, at] for at in range(3)]
    np.testing.assert_array_equal(rule.plausible(new), np.transpose(p_values) > 1 - coverage)


@pytest.mark.parametrize(
    ("count", "rate", "confidence"), [(59, 0.95, 0.95), (200, 0.9, 0.95), (500, 0.8, 0.8)]
)
def test_with_a_confidence_the_threshold_is_the_highest_order_statistic_that_gives_it(
    count, rate, confidence
):
    scores = np.arange(1, count + 1) / 1000
    rule, _ = fit(Goal(sensitivity=rate, confidence=confidence), scores, [0, 0])
    rank = round(rule.positive_from * 1000)
    # The share of new cases below the k-th lowest of n is Beta(k, n + 1 − k).
    assert (
        beta.cdf(1 - rate, rank, count + 1 - rank) >= confidence > beta.cdf(1 - rate, rank + 1, count - rank)
    )


def test_fewer_patients_than_a_confidence_takes_are_refused_however_many_rows_they_have():
    goal, scores = Goal(sensitivity=0.95, confidence=0.95), np.linspace(0.1, 0.9, 116)
    with pytest.raises(InputError, match=r"at least 59 groups of 1, and .* 58\."):
        fit(goal, scores, [0, 0], np.arange(118) // 2)


def test_a_patient_counts_once_however_many_images_they_have():
    scores = np.r_[np.full(60, 0.01), np.linspace(0.5, 0.9, 39)]
    groups = np.r_[np.zeros(60, int), np.arange(1, 42)]
    assert fit(Goal(sensitivity=0.9), scores, [0, 0])[0].positive_from == pytest.approx(0.01)
    assert fit(Goal(sensitivity=0.9), scores, [0, 0], groups)[0].positive_from == pytest.approx(scores[62])


def test_per_group_has_one_score_a_group():
    best = np.linspace(0.5, 0.9, 19)
    groups = np.r_[np.arange(19), np.arange(19), 19, 20]
    rule, reached = fit(Goal(sensitivity=0.9, per_group="max"), np.r_[best, best / 9], [0, 0], groups)
    assert rule.positive_from == pytest.approx(best[1])
    assert (reached["cases"], reached["sensitivity"]) == (21, 18 / 19)


def test_what_lies_between_two_thresholds_is_reviewed():
    positives, others = np.linspace(0.3, 0.9, 19), np.linspace(0.1, 0.7, 19)
    rule, reached = fit(Goal(0.9, 0.9), positives, others)
    scores = np.array([positives[0], positives[1], others[-2], others[-1]])
    assert rule.calls(np.c_[1 - scores, scores], 1).tolist() == [NEGATIVE, REVIEW, REVIEW, POSITIVE]
    assert [reached[key] for key in ("sensitivity", "specificity", "review")] == [18 / 19, 18 / 19, 22 / 38]
    assert fit(Goal(specificity=0.9), positives, others)[0].negative_below == rule.positive_from


def test_nothing_is_reviewed_where_one_threshold_meets_both_rates():
    rule, reached = fit(Goal(0.9, 0.9), np.full(20, 0.8), np.full(20, 0.2))
    assert rule.negative_below == rule.positive_from == pytest.approx(0.5)
    assert (reached["sensitivity"], reached["specificity"], reached["review"]) == (1, 1, 0)


def test_too_few_cases_for_the_mean_rate_are_warned_of():
    with pytest.warns(DistclassWarning) as said:
        rule, _ = fit(Goal(sensitivity=0.95, coverage=0.95), np.linspace(0.4, 0.9, 10), np.zeros(30))
    assert [str(each.message).split(". ")[0] for each in said] == [
        f"--{option} 0.95 takes at least 19 cases of 1" for option in ("sensitivity", "coverage")
    ]
    assert (rule.positive_from, rule.plausible_from[1]) == (pytest.approx(0.4), 0)


def test_a_class_named_review_is_refused_beside_a_band():
    with pytest.raises(InputError, match="named 'review'"):
        check_goal(Goal(0.9, 0.9), cases_of([0, 1], classes=("pass", "review")), "the data has")


def test_a_rule_gets_enough_of_a_rare_class_held_out():
    labels = (np.arange(30_000) < 450).astype(int)
    assert labels[holdout(labels, None, 5000, 0)].sum() == 45
    assert labels[holdout(labels, None, 5000, 0, least=9)].sum() == 150
    assert labels[holdout(labels, None, 5000, 0, least=199)].sum() == 199
    assert not len(holdout(labels, None, 10_000, 0)) and len(holdout(labels, None, 10_000, 0, least=9))


@pytest.mark.slow
def test_over_200_simulations_the_rates_are_as_asked(monkeypatch):
    runner, rates, judged = IN_THIS_THREAD, {None: [], 0.95: []}, []
    recipe = Recipe.of(
        {"members": "nb", "positive": 1, "sensitivity": 0.9, "coverage": 0.9}, parse_settings({})
    )
    monkeypatch.setattr(
        fitting, "fit_rule", lambda goal, *given: judged.append(given) or fit_rule(goal, *given)
    )
    for seed in range(200):
        random = np.random.default_rng(seed)
        known, new = patients(random, 300, 2, 0.4), patients(random, 10_000, 2, 0.15)
        cases = cases_of(known["label"], known["group"].to_numpy(), known.filter(like="x").to_numpy())
        model, graph, truth = (
            fitting.fit_model(runner, cases, replace(recipe, seed=seed)),
            Graph(),
            new["label"],
        )
        rows = graph.constant("rows", np.ascontiguousarray(new.filter(like="x")))
        posteriors = runner.compute(graph, [model.score(graph, rows, runner.budget)])[0].posteriors
        sure, _ = fit_rule(replace(recipe.goal, confidence=0.95), *judged.pop())
        for rule in (model.rule, sure):
            calls, sets = rule.calls(posteriors, 1), rule.plausible(posteriors)
            covered = [sets[truth == at, at].mean() for at in (0, 1)]
            rates[rule.goal.confidence].append([np.mean(calls[truth == 1] == POSITIVE), *covered])
    np.testing.assert_allclose(np.mean(rates[None], axis=0), 0.9, atol=0.015)
    assert (np.mean(np.array(rates[0.95]) >= 0.9, axis=0) >= 0.92).all()
