"""The metrics, curves and predictive values of a report, each against scikit-learn or its formula."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit, softmax
from sklearn import metrics

from distclass.evaluation import curves
from distclass.evaluation.bootstrap import Resamples
from distclass.evaluation.calibration import calibration_line
from distclass.evaluation.curves import precision_recall, roc
from distclass.evaluation.decisions import at_prevalence, decision_curve
from distclass.evaluation.labelled import Answer, LabelledPredictions
from distclass.evaluation.scores import estimate


def labelled_of(truth, posteriors, positive=1, units=None):
    rows, count = np.arange(len(truth)), posteriors.shape[1]
    answers = {"fused": [Answer(posteriors.argmax(axis=1), posteriors)]}
    names = list(map(str, range(count)))
    return LabelledPredictions(
        names, count, positive, False, rows, truth, rows if units is None else units, answers
    )


def drawn(classes, rows=300, seed=0):
    """Overconfident, and with ties."""
    random = np.random.default_rng(seed)
    truth = random.integers(classes, size=rows)
    return truth, softmax(
        (2 * np.eye(classes)[truth] + 2 * random.normal(size=(rows, classes))).round(), axis=1
    )


@pytest.mark.parametrize(("classes", "positive"), [(2, 0), (2, 1), (2, None), (4, 2), (4, None)])
def test_the_metrics_equal_scikit_learns(classes, positive):
    truth, posteriors = drawn(classes)
    labelled = labelled_of(truth, posteriors, positive)
    found, focus, hot = (
        estimate(labelled, "fused", Resamples(labelled, 0)).point,
        labelled.focus,
        np.eye(classes)[truth],
    )
    about = slice(None) if focus is None else focus
    expected = {
        "brier": metrics.brier_score_loss(truth, posteriors),
        "average_precision": metrics.average_precision_score(hot[:, about], posteriors[:, about]),
        "auc" if classes == 2 or positive is None else "positive_auc": metrics.roc_auc_score(
            hot[:, about], posteriors[:, about]
        ),
    }
    if positive is not None:
        is_case, is_called = truth == positive, posteriors.argmax(axis=1) == positive
        expected["npv"], expected["ppv"] = metrics.precision_score(is_case, is_called, average=None)
    assert {key: found[key] for key in expected} == pytest.approx(expected)


def test_the_curves_equal_scikit_learns():
    truth, posteriors = drawn(3, rows=90)
    labelled, ranked = labelled_of(truth, posteriors), (truth == 1, posteriors[:, 1])
    np.testing.assert_allclose(roc(labelled, 1)[:2], metrics.roc_curve(*ranked)[:2])
    precision, recall, _ = metrics.precision_recall_curve(*ranked)
    np.testing.assert_allclose(precision_recall(labelled, 1)[:2], [recall[-2::-1], precision[-2::-1]])


def test_the_auc_is_of_the_positive_classs_own_posterior():
    """The other one may have rounded to 1, as those of naive Bayes do."""
    scores = np.array([1e-20, 1e-21, 1e-30, 1e-31])
    labelled = labelled_of(np.array([0, 0, 1, 1]), np.c_[scores, 1 - scores], positive=0)
    assert estimate(labelled, "fused", Resamples(labelled, 0)).point["auc"] == 1


@pytest.mark.parametrize(("classes", "positive"), [(2, 1), (4, None)])
def test_the_calibration_line_is_the_most_likely_one(classes, positive):
    truth, posteriors = drawn(classes)
    about = posteriors.argmax(axis=1) if positive is None else np.ones(300, int)
    odds, signs = logit(posteriors[np.arange(300), about]), np.where(truth == about, 1, -1)

    def loss(intercept, slope):
        return np.logaddexp(0, -signs * (intercept + slope * odds)).sum()

    found = calibration_line(labelled_of(truth, posteriors, positive))
    assert found["calibration_slope"][0] == pytest.approx(minimize(lambda x: loss(*x), [0, 0]).x[1], abs=1e-5)
    assert found["calibration_intercept"][0] == pytest.approx(
        minimize(lambda x: loss(*x, 1), [0]).x[0], abs=1e-5
    )


def test_the_calibrations_intervals_cover_at_their_rate_though_each_case_is_there_twice():
    covered = []
    for seed in range(200):
        random = np.random.default_rng(seed)
        risks = expit(random.normal(size=200) * 1.5)
        truth, units = (random.random(200) < risks).astype(int), np.arange(400) // 2
        found = calibration_line(labelled_of(truth[units], np.c_[1 - risks, risks][units], units=units))
        covered.append(
            [low < true < high for true, (_, (low, high)) in zip((0, 1), found.values(), strict=True)]
        )
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.035)


def test_the_slope_follows_the_scale_of_the_log_odds_however_small():
    random = np.random.default_rng(0)
    odds = random.normal(size=500)
    truth = (random.random(500) < expit(odds)).astype(int)
    usual, faint = (
        calibration_line(labelled_of(truth, expit(np.c_[-odds, odds] * scale)))["calibration_slope"][0]
        for scale in (1, 1e-6)
    )
    assert faint == pytest.approx(usual * 1e6, rel=1e-5)


def test_classes_that_do_not_overlap_have_no_slope():
    scores = np.array([0.1, 0.2, 0.7, 0.8])
    assert calibration_line(labelled_of(np.array([0, 0, 1, 1]), np.c_[1 - scores, scores]))[
        "calibration_slope"
    ] == (
        None,
        None,
    )


def test_the_bands_are_those_of_a_plain_bootstrap_of_the_groups():
    truth, posteriors = drawn(2)
    labelled, scores = labelled_of(truth, posteriors, units=np.arange(300) // 2), posteriors[:, 1]
    resamples, random = Resamples(labelled, 0), np.random.default_rng(1)
    roc, calibration = curves.roc_band(labelled, 1, resamples), curves.reliability(labelled, resamples)
    bins = curves.calibration_bins(scores, 15)

    def both(rows):
        across, up, _ = metrics.roc_curve(truth[rows], scores[rows])
        return [
            *np.interp(roc.x[10::20], across, up),
            *(truth[rows][bins[rows] == at].mean() for at in np.unique(bins)),
        ]

    draws = [both((2 * random.integers(150, size=150)[:, None] + [0, 1]).ravel()) for _ in range(400)]
    np.testing.assert_allclose(np.r_[roc.y[10::20], calibration.y], both(np.arange(300)))
    expected = np.percentile(draws, [2.5, 97.5], axis=0).T
    np.testing.assert_allclose(np.r_[roc.band[10::20], calibration.band], expected, atol=0.04)


def test_another_prevalence_is_as_if_the_others_were_there_more_often():
    truth, posteriors = drawn(2)
    labelled, weights = labelled_of(truth, posteriors), np.where(truth, 1, 9)
    prevalence, is_called = np.average(truth, weights=weights), posteriors[:, 1] > 0.5
    found = at_prevalence(estimate(labelled, "fused", Resamples(labelled, 0)), prevalence)
    expected = metrics.precision_score(truth, is_called, average=None, sample_weight=weights)
    assert [found["npv"], found["ppv"]] == pytest.approx(expected)
    assert found["intervals"]["ppv"][0] < found["ppv"] < found["intervals"]["ppv"][1]
    risks = expit(logit(posteriors[:, 1]) - np.log(9))
    for point in decision_curve(labelled, prevalence, truth.mean())[3::10]:
        odds = point["threshold"] / (1 - point["threshold"])
        for key, acts in {"net_benefit": risks >= point["threshold"], "treat_all": risks >= 0}.items():
            assert point[key] == pytest.approx(np.average(acts * np.where(truth, 1, -odds), weights=weights))


def test_no_false_alarm_among_twenty_does_not_promise_a_perfect_predictive_value():
    truth = np.repeat([0, 1], 20)
    labelled = labelled_of(truth, 0.1 + 0.8 * np.eye(2)[truth])
    found, lowest = (
        at_prevalence(estimate(labelled, "fused", Resamples(labelled, 0)), 0.01),
        0.025 ** (1 / 20),
    )
    assert found["intervals"]["ppv"] == pytest.approx(
        [0.01 * lowest / (0.01 * lowest + 0.99 * (1 - lowest)), 1]
    )
