import numpy as np
import pytest
from scipy.special import softmax

from distclass.kernels.fusion import Fusion, Penalty, evidence_of
from distclass.kernels.fusion_newton import Curve, Descent

ROWS, CLASSES = 600, 12


@pytest.mark.parametrize(
    "kinds", ["perfect", "wrong", "rash", "timid", "rash wrong timid perfect", "rash noise"]
)
def test_it_reaches_the_minimum_of_l_bfgs_in_few_passes(kinds):
    random = np.random.default_rng(0)
    labels = np.r_[np.arange(CLASSES), random.geometric(0.3, ROWS - CLASSES) % CLASSES]
    truth, noise = np.eye(CLASSES)[labels], random.normal(size=(ROWS, CLASSES))
    given = {
        "perfect": truth,
        "wrong": np.roll(truth, 1, axis=1),
        "rash": softmax(30 * (noise + 2 * truth), axis=1),
        "timid": softmax(0.02 * (noise + 5 * truth), axis=1),
        "noise": softmax(5 * noise[::-1], axis=1),
    }
    memberships, weights = [given[kind] for kind in kinds.split()], random.uniform(0.5, 3, CLASSES)
    prior = np.bincount(labels) / ROWS
    evidence = evidence_of(memberships, prior)
    descent = Descent.begin(prior, Penalty.of(prior, memberships, labels, weights))
    for _ in range(20):
        first, second = (
            Curve.of(descent.trial, evidence[:, half], labels[half], weights[labels[half]])
            for half in (slice(0, 250), slice(250, None))
        )
        if (descent := descent.after(first + second)).settled:
            break
    assert descent.settled
    expected = Fusion.learn(prior, memberships, labels, weights)
    np.testing.assert_allclose(descent.result.weights, expected.weights, atol=1e-5)
    np.testing.assert_allclose(descent.result.offsets, expected.offsets, atol=1e-5)
    assert descent.result.weights.min() >= 0
