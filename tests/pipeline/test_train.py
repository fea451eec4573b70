import json

import numpy as np
import pytest

import distclass
from distclass import DistclassWarning
from tests.samples import QUICK, blobs, cases, read


def test_the_result_names_each_member_and_the_model_is_json_and_zarr(client, tmp_path):
    result = distclass.train(cases(), tmp_path / "model", client=client)
    assert list(result["members"]) == ["knn", "svm", "nb", "bn", "c45", "logistic", "gbm"]
    assert (result["rows"], result["features"], result["grouped_by"]) == (90, 4, None)
    for member in result["members"].values():
        assert member["params"] in [entry["params"] for entry in member["grid"]]
        assert member["cv_accuracy"] > 0.6
        assert member["weight"] >= 0
    for path in (tmp_path / "model").rglob("*"):
        assert path.is_dir() or path.name.startswith("c.") or json.loads(path.read_text())


def test_groups_keep_near_copies_out_of_each_others_folds(client, tmp_path):
    random = np.random.default_rng(0)
    patient = np.repeat(np.arange(100), 3)
    X, y = (
        random.normal(size=(100, 6))[patient] + 0.01 * random.normal(size=(300, 6)),
        random.integers(0, 2, 100)[patient],
    )
    how = {"y": y, "members": "knn", "settings": {"knn.k": 1}, "client": client}
    grouped = distclass.train(X, tmp_path / "grouped", groups=patient, **how)
    assert grouped["grouped_by"] == "groups"
    assert grouped["members"]["knn"]["cv_accuracy"] < 0.65
    assert distclass.train(X, tmp_path / "leaky", **how)["members"]["knn"]["cv_accuracy"] > 0.9


def test_balanced_weights_lift_the_minoritys_recall_in_every_member(client, tmp_path):
    random = np.random.default_rng(0)
    y = (random.random(1600) < 0.07).astype(int)
    X = random.normal(size=(1600, 3)) + 0.9 * y[:, None]
    recalls = {}
    for rule in ("none", "balanced"):
        settings = QUICK["settings"] | {"class_weight": rule, "knn.k": 21}
        distclass.train(
            X[:800], tmp_path / rule, y=y[:800], members=QUICK["members"], settings=settings, client=client
        )
        distclass.predict(tmp_path / rule, X[800:][y[800:] == 1], tmp_path / f"{rule}-out", client=client)
        recalls[rule] = read(tmp_path / f"{rule}-out").filter(regex="label$").mean()
    assert (recalls["balanced"] > recalls["none"] + 0.25).all()


def test_settings_are_searched_on_a_sample_and_fitted_on_all(client, tmp_path, caplog):
    X, y = blobs(600)
    with caplog.at_level("INFO", "distclass"):
        result = distclass.train(
            X, tmp_path / "model", y=y, members="knn", nearest=True, settings={"tune_rows": 90}, client=client
        )
    assert "sample of 90 of the 600 rows" in caplog.text
    assert (result["rows"], result["tune_rows"]) == (600, 90)
    distclass.predict(tmp_path / "model", X, tmp_path / "out", client=client)
    assert [nearest[0] for nearest in read(tmp_path / "out")["nearest"]] == list(range(600))


def test_quiet_silences_notes(client, tmp_path, caplog):
    X, y = blobs(300)
    with caplog.at_level("INFO", "distclass"):
        distclass.train(
            X, tmp_path / "model", y=y, members="nb", settings={"tune_rows": 90}, quiet=True, client=client
        )
    assert "sample" not in caplog.text


def test_unlabelled_rows_are_counted_and_skipped(client, tmp_path):
    table = cases()
    table.loc[:4, "label"] = None
    with pytest.warns(DistclassWarning, match="5 of the 90 rows have no label"):
        gappy = distclass.train(table, tmp_path / "gappy", members="nb", drop="shape", client=client)
    assert (
        gappy["model_id"]
        == distclass.train(table[5:], tmp_path / "cut", members="nb", drop="shape", client=client)["model_id"]
    )


def test_classes_give_the_order_of_the_columns(client, tmp_path):
    how = {"members": "nb", "fusion": "bayes", "client": client}  # the learned fusion would use the order
    distclass.train(cases(), tmp_path / "model", classes="c,a,b", **how)
    distclass.predict(tmp_path / "model", cases(seed=1), tmp_path / "out", client=client)
    distclass.train(cases(), tmp_path / "sorted", **how)
    expected = distclass.load_model(tmp_path / "sorted").predict_proba(cases(seed=1), client=client)
    assert read(tmp_path / "out").filter(regex="^p_").columns.tolist() == ["p_c", "p_a", "p_b"]
    np.testing.assert_allclose(read(tmp_path / "out")[["p_a", "p_b", "p_c"]], expected, atol=1e-6)


def test_a_class_of_two_rows_and_useless_columns_still_train_every_member(client, tmp_path):
    X, y = blobs(32, classes=2)
    y[-2:], X[:, 0], X[:, 1] = 2, 7, np.nan
    with pytest.warns(DistclassWarning, match="Class 2 has fewer rows than the 5 folds"):
        distclass.train(X, tmp_path / "model", y=y, client=client)
    np.testing.assert_allclose(
        distclass.load_model(tmp_path / "model").predict_proba(X, client=client).sum(axis=1), 1
    )


def test_identical_rows_give_the_prior(client, tmp_path):
    with pytest.warns(DistclassWarning, match="No held-out row was given the class 1.*class_weight=balanced"):
        distclass.train(np.ones((40, 2)), tmp_path / "model", y=[0, 0, 0, 1] * 10, client=client)
    fused = distclass.load_model(tmp_path / "model").predict_proba(np.ones((1, 2)), client=client)
    np.testing.assert_allclose(fused, [[0.75, 0.25]], atol=0.03)
