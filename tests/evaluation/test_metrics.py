"""The bootstrap's weighted counts, held against scikit-learn on the same resamples written out row by row."""

import numpy as np
import pytest
from sklearn import metrics

from distclass.evaluation.bootstrap import Resamples
from distclass.evaluation.labelled import Answer, LabelledPredictions
from distclass.evaluation.metrics import WeightedMeasure
from distclass.evaluation.scores import Scorecard, tuning
from distclass.model.decision import Decision
from distclass.model.fused import MemberRecord


def labelled_of(truth, units, n_classes, **answers):
    names = [str(label) for label in range(max(n_classes, truth.max() + 1))]
    majority = Answer.decided(Decision(()), np.full((len(truth), n_classes), 1 / n_classes))
    answers = {name: [answer] for name, answer in {**answers, "baseline": majority}.items()}
    return LabelledPredictions(names, n_classes, 1, True, np.arange(len(truth)), truth, units, answers)


def scores_of(*given, **answers):
    return Scorecard.of(labelled_of(*given, **answers), 0, "").to_json()


def guesses(truth, right):
    """Of two classes: confident, and right where told to be."""
    return Answer.decided(Decision(()), 0.1 + 0.8 * np.eye(2)[np.where(right, truth, 1 - truth)])


def by_scikit_learn(truth, labels, votes, count):
    classes, known = np.arange(votes.shape[1]), truth < votes.shape[1]
    areas = {at: metrics.roc_auc_score(truth == at, votes[:, at]) for at in classes if at in truth}
    found = {
        "accuracy": metrics.accuracy_score(truth, labels),
        "balanced_accuracy": metrics.recall_score(truth, labels, labels=np.unique(truth), average="macro"),
        "kappa": metrics.cohen_kappa_score(truth, labels),
        "auc": areas[1] if count == 2 else np.mean(list(areas.values())),
        "average_precision": metrics.average_precision_score(truth == 1, votes[:, 1]),
        "log_loss": metrics.log_loss(truth[known], votes[known], labels=classes),
        "brier": metrics.brier_score_loss(truth[known], votes[known], labels=classes),
        "recall": metrics.recall_score(
            truth, labels, labels=range(count), average=None, zero_division=np.nan
        ),
    }
    found["specificity"], found["sensitivity"] = metrics.recall_score(truth == 1, labels == 1, average=None)
    found["npv"], found["ppv"] = metrics.precision_score(truth == 1, labels == 1, average=None)
    for name, weights in (("weighted_kappa", "quadratic"), ("linear_kappa", "linear")):
        found[name] = metrics.cohen_kappa_score(truth, labels, labels=classes, weights=weights)
    return found | ({"positive_auc": areas[1]} if count > 2 else {})


def test_a_seed_gives_the_resamples_of_numpys_generator():
    rows, random = np.arange(3000), np.random.default_rng(5)  # they are drawn in two batches
    found = Resamples(labelled_of(rows % 2, rows, 2), 5).measure(lambda weights: {"": weights.T})[""]
    assert np.array_equal(
        found, [np.bincount(random.integers(3000, size=3000), minlength=3000) for _ in range(2000)]
    )


@pytest.mark.parametrize(("n_classes", "n_labels"), [(2, 2), (5, 5), (4, 3), (2, 3)])
def test_weighted_counts_equal_scikit_learn(n_classes, n_labels):
    random = np.random.default_rng(n_classes)
    truth, units = random.integers(n_labels, size=80), np.arange(80) % 30
    votes = random.multinomial(4, np.ones(n_classes) / n_classes, size=80) / 4  # many ties, and zeros
    answer = Answer(random.integers(n_classes, size=80), votes)
    labelled, weights = (
        labelled_of(truth, units, n_classes),
        random.multinomial(30, np.ones(30) / 30, size=4).T,
    )
    found = WeightedMeasure(labelled, answer)(weights.astype(np.uint8))
    for draw in range(4):
        rows = np.repeat(np.arange(80), weights[units, draw])
        expected = by_scikit_learn(truth[rows], answer.labels[rows], votes[rows], len(labelled.names))
        assert found.keys() == expected.keys()
        for name, value in expected.items():
            np.testing.assert_allclose(found[name][draw], value, atol=1e-12, err_msg=name)


def test_copies_within_a_group_do_not_narrow_the_interval():
    groups = np.repeat(np.arange(100), 9)
    truth, answer = groups % 2, guesses(groups % 2, groups < 70)

    def width(units):
        scores = scores_of(truth, units, 2, fused=answer)
        return np.ptp(scores["fused"]["intervals"]["accuracy"])

    binomial = 2 * 1.96 * np.sqrt(0.7 * 0.3 / 100)
    assert width(groups) == pytest.approx(binomial, rel=0.1)
    assert width(np.arange(900)) == pytest.approx(binomial / 3, rel=0.1)


def test_differences_are_paired():
    rows = np.arange(200)
    fused, worse = guesses(rows % 2, rows < 140), guesses(rows % 2, rows < 132)
    scores = scores_of(rows % 2, rows, 2, fused=fused, same=fused, worse=worse)
    same, worse = scores["members"]["same"], scores["members"]["worse"]
    assert same["fused_minus"]["intervals"]["accuracy"] == [0, 0]
    assert worse["intervals"]["accuracy"][1] > scores["fused"]["accuracy"]
    assert 0 < worse["fused_minus"]["intervals"]["accuracy"][0] < worse["fused_minus"]["accuracy"]


def test_a_perfect_rate_still_has_an_interval():
    truth = np.repeat([0, 1], 20)
    scores = scores_of(truth, np.arange(40) // 2, 2, fused=guesses(truth, truth == 0))
    assert scores["fused"]["intervals"]["specificity"] == pytest.approx([0.6915, 1], abs=1e-4)
    assert scores["fused"]["intervals"]["recall"]["1"] == pytest.approx([0, 0.3085], abs=1e-4)


def test_what_one_class_or_one_group_cannot_define_is_null():
    truth = np.zeros(10, int)
    fused = scores_of(truth, truth, 2, fused=guesses(truth, np.arange(10) < 8))["fused"]
    assert fused["accuracy"] == 0.8
    assert [fused["auc"], fused["sensitivity"], fused["recall"]["1"], fused["intervals"]["accuracy"]] == [
        None
    ] * 4


def test_grids_are_averaged_only_over_fits_that_tried_the_same():
    def training(cost, score, converged=True):
        grid = [{"params": {"C": cost}, "cv_accuracy": score, "converged": converged}]
        return MemberRecord({"C": cost}, score, score, grid)

    found = tuning([training(2, 0.1), training(1, 0.5), training(1, 0.75)])
    assert found["grid"] == [{"params": {"C": 1}, "cv_accuracy": 0.625}]
    assert found["chosen"] == [{"params": {"C": 1}, "fits": 2}, {"params": {"C": 2}, "fits": 1}]
    assert tuning([training(1, 0.9, converged=False)])["grid"][0]["cv_accuracy"] is None
