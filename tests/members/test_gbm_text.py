"""Our reading of LightGBM's text model, against LightGBM's own."""

import re

import lightgbm
import numpy as np
import pytest

from distclass.errors import InputError
from distclass.kernels.gbm import raw_scores
from distclass.members.gbm.text import Booster

CATEGORIES = {3: 2, 4: 40, 5: 300}


def rows(count, seed):
    """Column 0 has no gap in training, 1 is mostly 0, and 2 tells the class by its gaps."""
    random = np.random.default_rng(seed)
    X = np.c_[random.normal(size=(count, 3)), random.integers(0, list(CATEGORIES.values()), (count, 3))]
    X[:, 1] *= random.random(count) < 0.4
    X[:, 2:][random.random((count, 4)) < 0.2] = np.nan
    known = np.nan_to_num(X, nan=1)
    return X, ((X[:, 0] > 0) + np.sign(X[:, 1]) + np.isnan(X[:, 2]) + (known[:, 3:] % 3).sum(axis=1)).astype(
        int
    )


def text_model(classes, leaves, rounds=12):
    X, y = rows(3000, 0)
    how = {"objective": "multiclass", "num_class": classes} if classes > 2 else {"objective": "binary"}
    how |= {"num_leaves": leaves, "min_data_in_leaf": 1, "min_data_per_group": 1, "cat_smooth": 1}
    data = lightgbm.Dataset(X, y // 2 % classes, categorical_feature=list(CATEGORIES), params={"verbose": -1})
    return lightgbm.train(how | {"verbose": -1, "num_threads": 1}, data, rounds).model_to_string()


def read(text):
    return Booster.of(np.frombuffer(text.encode(), np.uint8))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("classes", "leaves"), [(2, 2), (2, 600), (3, 24)])
def test_scores_have_lightgbms_own_bits_on_every_edge(classes, leaves, dtype):
    text, (X, _), random = text_model(classes, leaves), rows(1500, 1), np.random.default_rng(2)
    ours, theirs = read(text), lightgbm.Booster(model_str=text)
    cuts = np.array(" ".join(re.findall("threshold=(.*)", text)).split(), float)
    odd = [np.nan, 0, -0.0, 1e-36, -1e-36, 1e-35, -1e-35, -1, -0.5, 2.5, 31, 32, 320, 65535, 65536 + 2, 1e30]
    for values in (cuts, np.nextafter(cuts, np.inf), odd):
        X = np.where(random.random(X.shape) < 0.15, random.choice(values, X.shape), X)
    with np.errstate(over="ignore"):
        X = X.astype(dtype)
    expected = theirs.predict(X, raw_score=True, num_threads=1).reshape(len(X), -1)
    np.testing.assert_array_equal(raw_scores(ours.trees, X, ours.outputs), expected)
    np.testing.assert_allclose(ours.gains, theirs.feature_importance("gain"), rtol=1e-6)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("split_feature", "6"),
        ("split_feature", "-1"),
        ("left_child", "0"),
        ("left_child", "99"),
        ("left_child", "-99"),
        ("num_leaves", "9"),
        ("decision_type", "4"),
        ("cat_boundaries", "0 0 500"),
        ("leaf_value", ""),
        ("max_feature_idx", "6"),
        ("num_tree_per_iteration", "0"),
        ("threshold", "x"),
    ],
)
def test_no_damage_reaches_the_kernel(key, value):
    text, changes = re.subn(rf"\n{key}=\S+", f"\n{key}={value}", text_model(2, 8, rounds=3), count=1)
    assert changes
    with pytest.raises(InputError, match="gbm trees cannot be read"):
        read(text).memberships(rows(5, 1)[0])
