import numpy as np
import pytest
from scipy.optimize import minimize

from distclass.kernels.fusion import Fusion

PRIOR = np.array([0.75, 0.25])
FIRST, SECOND = np.array([[1.0, 0.0]]), np.array([[0.2, 0.8]])
FLOORED_FIRST, FLOORED_SECOND = np.array([0.9975, 0.0025]), np.array([0.2055, 0.7945])  # 0.99·m + 0.01·π


def normalised(values):
    return values / values.sum(axis=-1, keepdims=True)


def test_bayes_multiplies_likelihoods_by_the_prior():
    fused = Fusion.bayes(PRIOR, [False, False]).posteriors([FIRST, SECOND])
    np.testing.assert_allclose(fused[0], normalised(PRIOR * FLOORED_FIRST * FLOORED_SECOND))


def test_bayes_divides_a_posterior_by_the_prior():
    fused = Fusion.bayes(PRIOR, [False, True]).posteriors([FIRST, SECOND])
    np.testing.assert_allclose(fused[0], normalised(PRIOR * FLOORED_FIRST * FLOORED_SECOND / PRIOR))


def test_learned_formula():
    fused = Fusion(PRIOR, np.array([0.5, 2.0]), np.array([0.1, -0.3])).posteriors([FIRST, SECOND])
    expected = PRIOR * np.exp([0.1, -0.3]) * np.sqrt(FLOORED_FIRST / PRIOR) * (FLOORED_SECOND / PRIOR) ** 2
    np.testing.assert_allclose(fused[0], normalised(expected))


@pytest.mark.parametrize("class_weights", [(1, 1), (0.5, 3)])
def test_learning_minimises_the_stated_loss(class_weights):
    random = np.random.default_rng(0)
    labels = (random.random(200) < 0.25).astype(int)
    good = normalised(np.exp(random.normal(size=(200, 2)) + 1.5 * np.eye(2)[labels]))
    members = [
        good,
        normalised(random.random((200, 2))),
        normalised(0.2 + np.eye(2)[1 - labels] * random.random((200, 1))),
    ]

    ratios = np.array([(0.99 * m + 0.01 * PRIOR) / PRIOR for m in members])

    def log_loss(w, b):
        fused = normalised(PRIOR * np.exp(b) * np.prod(ratios ** w[:, None, None], axis=0))
        return -np.take(class_weights, labels) @ np.log(fused[np.arange(200), labels])

    slopes = np.linspace(0, 3, 3001)
    alone = np.array([min(slopes, key=lambda t: log_loss(t * own, 0) + (t - 1) ** 2) for own in np.eye(3)])
    loudness = np.log(ratios[:, :, 0] / ratios[:, :, 1]).var(axis=1) / 4 + 1e-3

    def loss(point):
        w, b = point[:3], point[3:]
        return log_loss(w, b) + 10 * loudness / np.median(loudness) @ (w - alone / 3) ** 2 + np.sum(b**2)

    best = minimize(loss, np.zeros(5), bounds=[(0, 9)] * 3 + [(-9, 9)] * 2, method="SLSQP", tol=1e-12).x
    learnt = Fusion.learn(PRIOR, members, labels, np.array(class_weights, float))
    np.testing.assert_allclose(np.concatenate([learnt.weights, learnt.offsets]), best, atol=1e-4)
    assert learnt.weights[2] == 0  # the member that is always wrong is ignored, not inverted


@pytest.mark.parametrize(("classes", "weights"), [(300, 2), (2, 2), (3, 3), (3, 1)])
def test_arrays_that_do_not_fit_each_other_never_reach_a_kernel(classes, weights):
    fusion = Fusion(np.ones(classes) / classes, np.ones(weights), np.zeros(classes))
    with pytest.raises(ValueError, match="has the shape"):
        fusion.posteriors([np.full((5, 3), 1 / 3)] * 2)
