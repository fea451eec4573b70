import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import distclass
from distclass.estimators import CombinedBayesClassifier
from tests.estimators.samples import QUICK, frame, numbers

X, y, QUERIES = numbers()


def test_is_train_on_an_array(client, tmp_path):
    rows, labels, groups = X.astype(np.float32), y.astype(float), [f"p{row // 2}" for row in range(len(y))]
    fitted = CombinedBayesClassifier(settings=QUICK, cv=3, class_weight="balanced", random_state=7)
    fitted.fit(rows, labels, groups)
    options = {"settings": QUICK | {"class_weight": "balanced"}, "folds": 3, "seed": 7, "client": client}
    trained = distclass.train(rows, tmp_path / "trained", y=labels, groups=groups, **options)
    assert fitted.save(tmp_path / "saved") == trained["model_id"]
    assert fitted.members_ == trained["members"]
    stored = distclass.load_model(tmp_path / "saved").predict_proba(QUERIES, client=client)
    assert_allclose(fitted.predict_proba(QUERIES), stored, atol=1e-12)


def test_is_train_on_a_dataframe(client, tmp_path):
    table, labels = frame()
    table = table.assign(id=[f"case {row}" for row in table.index], group=table.index // 2)
    fitted = CombinedBayesClassifier(settings=QUICK, cv=3).fit(table, labels)
    trained = distclass.train(table, tmp_path / "trained", y=labels, settings=QUICK, folds=3, client=client)
    assert fitted.save(tmp_path / "saved") == trained["model_id"]
    stored = distclass.load_model(tmp_path / "saved")
    assert stored.features == ["age", "shape", "margin"]
    table[::-1].to_csv(tmp_path / "cases.csv", index=False, columns=["margin", "shape", "age"])
    from_file = stored.predict_proba(tmp_path / "cases.csv", client=client)
    assert_allclose(fitted.predict_proba(table[::-1]), from_file, atol=1e-12)
    assert_array_equal(fitted.predict(table.iloc[[0, 0]]), labels[[0, 0]])
    assert fitted.predict(table[:0]).shape == (0,)
    with pytest.warns(distclass.DistclassWarning, match="square"):
        unseen = fitted.predict_proba(table.assign(shape="square"))
    assert_array_equal(unseen, fitted.predict_proba(table.assign(shape=None)))


def test_save_replaces_a_model_only_when_asked(tmp_path):
    fitted = CombinedBayesClassifier(["nb"]).fit(X, y)
    model_id = fitted.save(tmp_path / "model")
    with pytest.raises(ValueError, match="already exists"):
        fitted.save(tmp_path / "model")
    assert fitted.save(tmp_path / "model", overwrite=True) == model_id


def test_a_dict_of_weights_multiplies_the_posteriors():
    expected = CombinedBayesClassifier(["nb"]).fit(X, y).predict_proba(QUERIES) * [1, 4, 1]
    weighted = CombinedBayesClassifier(["nb"], class_weight={1: 4}).fit(X, y).predict_proba(QUERIES)
    assert_allclose(weighted, expected / expected.sum(axis=1, keepdims=True))


def test_a_class_of_one_row_is_a_warning_and_one_group_an_error():
    with pytest.warns(distclass.DistclassWarning, match="Class 9 has fewer rows"):
        fitted = CombinedBayesClassifier(settings=QUICK, cv=3).fit(X, np.r_[9, y[1:]])
    assert_allclose(fitted.predict_proba(QUERIES).sum(axis=1), 1)
    with pytest.raises(ValueError, match="one group"):
        fitted.fit(X, y, groups=["p"] * len(y))
