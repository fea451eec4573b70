"""Ordered classes, and rows that come in groups."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import distclass
from distclass.compute import plan
from distclass.compute.graph import Graph
from distclass.kernels.fusion import Fusion
from distclass.kernels.fusion_calibration import Truth
from distclass.model import fusing
from distclass.model.decision import Decision
from distclass.model.fusing import Fuser
from tests.members.harness import compute, training_set
from tests.members.test_ordinal import cumulative_logit, graded
from tests.samples import posteriors, read

KINDS = ("knn", "svm", "logistic")


def answers(patients, each=1, seed=0):
    """Three members see a patient's hidden grade, and each errs about every class in its own way."""
    random, groups = np.random.default_rng(seed), np.repeat(np.arange(patients), each)
    latent = random.normal(size=patients)
    labels = np.digitize(3 * latent + random.logistic(size=patients), [-2.5, 0, 2.5])
    exact = np.log(cumulative_logit(np.array([3, -2.5, 0, 2.5]), latent))
    members = [softmax(exact + random.normal(size=exact.shape), axis=1)[groups] for _ in KINDS]
    return members, labels[groups], groups


def fused(members, labels, groups=None, ordinal=False, names=KINDS):
    judged, graph = training_set(np.zeros((len(labels), 1)), labels, groups=groups, folds=0 * labels), Graph()
    fuser = Fuser(judged, np.bincount(labels) / len(labels), "learned", Decision((0, 1, 2, 3), ordinal))
    given = {name: graph.constant("answers", own) for name, own in zip(names, members, strict=True)}
    return compute(graph, fuser.fit(graph, given)).fusion


def log_loss(fusion, members, labels):
    return -np.log(fusion.posteriors(members)[np.arange(len(labels)), labels]).mean()


def test_copies_of_a_patient_count_once_and_unrelated_rows_in_full():
    members, labels, groups = answers(400, each=4)
    assert Truth.of(members, labels, np.ones(4), groups).design_effect == pytest.approx(4)
    members, labels, _ = answers(1600)
    assert Truth.of(members, labels, np.ones(4), groups).design_effect < 1.1


def test_sites_that_differ_in_prevalence_count_by_the_square_of_their_correlation():
    labels, sites = np.repeat([0, 1, 0, 1], [120, 280, 280, 120]), np.repeat([0, 1], 400)
    found = Truth.of([np.full((800, 2), 0.5)], labels, np.ones(2), sites)
    assert found.design_effect == pytest.approx(1 + 399 * (0.2**2 / 0.5**2) ** 2, rel=0.05)


def test_one_view_of_independent_rows_is_not_shrunk():
    members, labels, _ = answers(60)
    found = fused(members, labels)
    np.testing.assert_array_equal(
        found.weights, Fusion.learn(found.prior, members, labels, np.ones(4)).weights
    )


def test_copies_and_views_shrink_the_fusion_as_stated():
    members, labels, _ = answers(60)
    plain = fused(members, labels)
    gain = -60 * log_loss(plain, members, labels) - np.log(plain.prior[labels]).sum()
    found = fused(*answers(60, each=4), names=("a.knn", "a.svm", "b.logistic"))
    np.testing.assert_allclose(found.weights, plain.weights * gain / (gain + 3 * (2 - 1 / 4)), atol=1e-4)


def test_a_true_order_helps_and_a_false_one_is_ignored():
    (members, labels, _), (*test, _) = answers(150), answers(3000, seed=1)
    with_order = fused(members, labels, ordinal=True)
    assert log_loss(with_order, *test) < log_loss(fused(members, labels), *test) - 0.01
    np.testing.assert_allclose(with_order.posteriors(test[0]).sum(axis=1), 1)
    order = np.array([1, 3, 0, 2])
    learnt, test = (([own[:, order] for own in m], order.argsort()[y]) for m, y in [(members, labels), test])
    assert log_loss(fused(*learnt, ordinal=True), *test) == log_loss(fused(*learnt), *test)


def test_blocks_give_the_ordered_and_grouped_fusion_of_one_task(monkeypatch):
    given = answers(100, each=3)
    whole = fused(*given, ordinal=True)
    monkeypatch.setattr(fusing, "_MOST_CELLS_IN_ONE_TASK", 0)
    monkeypatch.setattr(plan, "_LOGICAL_BLOCK_ROWS", 110)
    found = fused(*given, ordinal=True)
    assert len(found.order) == 5
    np.testing.assert_allclose(found.posteriors(given[0]), whole.posteriors(given[0]), atol=1e-5)


@pytest.mark.slow
def test_the_member_joins_where_three_classes_have_an_order_and_is_stored(tmp_path):
    X, y = graded(400, 30)
    names, quick = np.array(["none", "mild", "moderate", "severe"]), {"folds": 2, "overwrite": True}
    frame, model = pd.DataFrame(X).add_prefix("x").assign(label=names[y]), tmp_path / "model"
    assert "ordinal" not in distclass.train(frame[:100], model, **quick)["members"]
    assert (
        "ordinal" not in distclass.train(X[:100], model, y=y[:100] // 2, classes=[1, 0], **quick)["members"]
    )
    typed = frame.assign(label=pd.Categorical(names[y], names, ordered=True))
    assert "ordinal" in distclass.train(typed[:100], model, **quick)["members"]

    how = {"classes": list(names), "settings": {"class_weight": "balanced"}, **quick}
    assert distclass.train(frame[:100], model, **how)["members"]["ordinal"]["weight"] > 0
    assert distclass.predict(model, frame[100:], tmp_path / "out", memberships=True)["accuracy"] > 0.45
    assert "ordinal_p_severe" in read(tmp_path / "out")
    assert "20 strongest of 30" in str(distclass.inspect(model, explain="ordinal"))
    distclass.evaluate(frame[:100], tmp_path / "report", test=frame[100:], **how)
    np.testing.assert_allclose(
        posteriors(tmp_path / "report/predictions"), posteriors(tmp_path / "out"), atol=1e-9
    )
