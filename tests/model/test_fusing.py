"""Fitting the fusion in blocks, as is done with many classes."""

from collections import Counter

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

import distclass
from distclass.compute import plan
from distclass.compute.graph import Graph
from distclass.model import fusing
from distclass.model.cases import Cases
from distclass.model.files import open_model
from distclass.model.fitting import fit_model
from distclass.model.projection import training_steps
from distclass.model.recipe import SECTIONS, Recipe
from distclass.options.settings import parse_sections
from distclass.store.feature_store import open_store
from distclass.store.location import Location
from tests.compute.test_plan import Measuring
from tests.samples import blobs, read


@pytest.mark.parametrize("rule", ["learned", "bayes"])
def test_blocks_give_the_fusion_of_one_task(rule, tmp_path, client, monkeypatch):
    X, y = blobs(300, 12, 6, spread=0.6)
    how = {"y": y, "members": "nb,knn", "fusion": rule, "folds": 2, "client": client}
    whole = distclass.train(X, tmp_path / "whole", **how)
    monkeypatch.setattr(fusing, "_MOST_CELLS_IN_ONE_TASK", 0)
    monkeypatch.setattr(plan, "_LOGICAL_BLOCK_ROWS", 110)
    assert distclass.train(X, tmp_path / "blocks", **how)["cv_accuracy"] == whole["cv_accuracy"]
    expected, found = (open_model(Location.of(tmp_path / name)).fusions.whole for name in ("whole", "blocks"))
    np.testing.assert_allclose(found.weights, expected.weights, atol=1e-5)
    np.testing.assert_allclose(found.offsets, expected.offsets, atol=1e-5)


@pytest.mark.slow
def test_a_thousand_classes_are_fitted_in_blocks_as_planned_and_agree_with_scikit_learn(
    tmp_path, client, monkeypatch
):
    X, y = blobs(10_000, 12, 1000, spread=2)
    added, add = Counter(), Graph.add
    monkeypatch.setattr(
        Graph, "add", lambda graph, name, *call: added.update([name]) or add(graph, name, *call)
    )
    distclass.train(X, tmp_path / "model", y=y, members="nb", client=client)
    assert added["nb-held-out"] >= 8 and added["fusion-block"] >= 8
    distclass.predict(tmp_path / "model", X[:300], tmp_path / "out", memberships=True, client=client)
    found = read(tmp_path / "out")[[f"nb_p_{label}" for label in range(1000)]]
    np.testing.assert_allclose(found, GaussianNB().fit(X, y).predict_proba(X[:300]), atol=1e-5)

    distclass.ingest(X, tmp_path / "store", y=y, client=client)
    cases, runner = Cases.of(open_store(Location.of(tmp_path / "store"))), Measuring()
    recipe = Recipe.of({"members": ["nb"]}, parse_sections({}, SECTIONS))
    fit_model(runner, cases, recipe)
    for step in training_steps(cases, recipe, runner.budget):
        assert runner.peaks[step.name] <= step.cost.memory <= 4 * runner.peaks[step.name], step.name
