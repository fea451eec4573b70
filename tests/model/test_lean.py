import pytest

import distclass
from tests.samples import blobs, checkerboard, read

HOW = {"members": "knn,nb,c45", "folds": 3, "lean": True}


def test_slow_members_that_add_nothing_are_left_out_of_the_model(client, tmp_path):
    X, y = blobs(400, 4, 2, spread=0.7)  # naive Bayes is the true model
    lean = distclass.train(X, tmp_path / "lean", y=y, client=client, **HOW)
    assert lean["left_out"] == ["knn", "c45"] and list(lean["members"]) == ["nb"]
    alone = distclass.train(X, tmp_path / "alone", y=y, client=client, members="nb", folds=3)
    assert lean["model_id"] == alone["model_id"]
    assert distclass.inspect(tmp_path / "lean")["left_out"] == ["knn", "c45"]


@pytest.mark.parametrize(("tolerance", "kept"), [(None, "knn"), (100, "nb")])
def test_a_member_stays_as_long_as_the_log_loss_needs_it(tolerance, kept, client, tmp_path):
    X, y = checkerboard(400, 3)
    how = HOW | {"members": "knn,nb", "settings": {"lean_tolerance": tolerance}}
    distclass.train(X, tmp_path / "model", y=y, client=client, **how)
    assert kept in distclass.load_model(tmp_path / "model").members
    assert ("knn" in distclass.load_model(tmp_path / "model").members) == (kept == "knn")


def test_evaluate_scores_the_lean_model_and_still_shows_every_member(client, tmp_path):
    (X, y), (queries, truth) = blobs(400, 4, 2, spread=0.7), blobs(60, 4, 2, seed=1, spread=0.7)
    how = {"y": y, "test": queries, "test_y": truth, "client": client}
    lean = distclass.evaluate(X, tmp_path / "lean", **how, **HOW)
    alone = distclass.evaluate(X, tmp_path / "alone", **how, members="nb", folds=3)
    assert lean["fused"]["log_loss"] == pytest.approx(alone["fused"]["log_loss"])
    assert "c45_label" in read(tmp_path / "lean" / "predictions")
