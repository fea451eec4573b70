"""Against Weka's J48, AdaBoostM1 and BayesNet, on Weka's example sets. Run with -s to see the figures."""

import os

import numpy as np
import pytest

from distclass.members.bayes_net import BayesNet
from distclass.members.c45 import C45
from tests.members import weka
from tests.members.harness import predict, train, training_set

pytestmark = pytest.mark.slow

SMALL = ["weather.nominal", "weather.numeric", "iris", "contact-lenses"]
# Every other example with a class to predict, but for the Reuters sets, which hold raw text.
OTHERS = ["breast-cancer", "credit-g", "diabetes", "glass", "ionosphere", "iris.2D", "labor"]
OTHERS += ["segment-challenge", "segment-test", "soybean", "supermarket", "unbalanced", "vote"]
J48_DEFAULTS = {"confidence": 0.25, "min_leaf": 2}


@pytest.fixture(autouse=True)
def installed():
    if not weka.is_installed():
        absent = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        absent("Weka is not installed: apt-get install weka")


def our_tree_lines(example):
    data = training_set(example.X, example.y, example.schema.levels, folds=np.zeros(len(example.y)))
    _, fitted = train(C45(), data, {"rounds": 1, **J48_DEFAULTS})
    return C45.explain(fitted, example.schema, example.classes)[1:]


@pytest.mark.parametrize("name", [*SMALL, *(n for n in OTHERS if n not in ("glass", "segment-challenge"))])
def test_one_tree_prints_as_j48_does(name):
    assert our_tree_lines(weka.read_example(name)) == weka.j48_lines(weka.EXAMPLES / f"{name}.arff")


@pytest.mark.parametrize("name", ["glass", "segment-challenge"])
def test_the_other_trees_are_j48s_once_no_values_are_within_its_tolerance(name, tmp_path):
    X, y, schema, classes = weka.read_example(name)
    X = np.round(X * 1e6)
    ours = our_tree_lines(weka.Example(X, y, schema.positional(X.shape[1]), range(len(classes))))
    assert ours == weka.j48_lines(weka.write_arff(tmp_path / "scaled.arff", X, y, schema.levels))


def our_answers(member, params, example, folds):
    """Nothing is learnt from a held-out fold: where settings are searched, that is within the others."""
    X, y, answers = example.X, example.y, np.empty_like(example.y)
    for fold in np.unique(folds):
        out = folds == fold
        _, fitted = train(member, training_set(X[~out], y[~out], example.schema.levels), params)
        answers[out] = predict(member, fitted, X[out]).labels
    return answers


@pytest.mark.parametrize(
    ("member", "params", "peer"),
    [
        pytest.param(C45(), {"rounds": 1, **J48_DEFAULTS}, weka.J48, id="tree"),
        pytest.param(C45(), {"rounds": 10, **J48_DEFAULTS}, weka.BOOSTED_J48, id="boosted"),
        pytest.param(BayesNet(), None, weka.TAN, id="network"),
    ],
)
def test_mean_accuracy_is_within_a_point_of_wekas(member, params, peer, tmp_path):
    scores = []
    for name in OTHERS:
        example = weka.read_example(name)
        folds, theirs = weka.cross_validate(peer, example, tmp_path)
        ours = our_answers(member, params, example, folds)
        scores.append([100 * np.mean(answers == example.y) for answers in (ours, theirs)])
        print(f"{name}: ours {scores[-1][0]:.1f}, Weka {scores[-1][1]:.1f}")
    ours, theirs = np.mean(scores, axis=0)
    print(f"mean: ours {ours:.2f}, Weka {theirs:.2f}")
    assert abs(ours - theirs) <= 1
