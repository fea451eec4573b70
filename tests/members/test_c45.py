import numpy as np
import pytest
from sklearn.datasets import load_iris

from distclass.compute.plan import MB, Budget
from distclass.errors import InputError
from distclass.members.c45 import C45, C45Settings, default_rounds
from distclass.members.protocol import Fitted, accuracy
from distclass.store.schema import Feature, Schema
from tests.members.harness import predict, train, training_set

LEVELS = [0, 0, 0, 4]


def mixed_rows(rows=300, missing=0.1):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(rows, 3)), rng.integers(4, size=rows)])
    y = np.digitize(X[:, 0] + X[:, 1] * (X[:, 3] % 2) + rng.normal(0, 0.3, rows), [-0.5, 0.5])
    X[rng.random(X.shape) < missing] = np.nan
    return X, y


def member(**settings):
    return C45(C45Settings.parse(settings, "c45."))


@pytest.fixture(scope="module")
def fitted():
    return train(C45(), training_set(*mixed_rows(), LEVELS), {"rounds": 3})[1]


def test_each_setting_scores_what_separate_fits_of_the_folds_score():
    X, y = mixed_rows()
    data = training_set(X, y, LEVELS, folds=3, class_weights=[1, 2, 3])
    tuned, _ = train(member(rounds=[5, 2], min_leaf=[2, 9]), data)
    assert len(tuned.grid) == 4
    for entry in tuned.grid:
        shares = np.empty((len(y), 3))
        for fold in range(3):
            out = data.folds == fold
            rest = training_set(X[~out], y[~out], LEVELS, class_weights=[1, 2, 3])
            shares[out] = predict(C45, train(C45(), rest, entry["params"])[1], X[out]).memberships
        assert entry["cv_accuracy"] == accuracy(y, shares.argmax(axis=1), data.class_weights)
        assert entry["params"] != tuned.params or np.array_equal(shares, tuned.memberships)


def test_blocks_and_budget_change_nothing(monkeypatch):
    X, y = mixed_rows()
    tuned, whole = train(member(rounds=4), training_set(X, y, LEVELS))
    monkeypatch.setattr("distclass.compute.plan._LOGICAL_BLOCK_ROWS", 37)
    again, cut = train(member(rounds=4), training_set(X, y, LEVELS, budget=Budget(9, 20 * MB)))
    np.testing.assert_array_equal(tuned.memberships, again.memberships)
    np.testing.assert_equal(whole.arrays, cut.arrays)


def test_the_scale_of_a_feature_does_not_matter():
    X, y = mixed_rows()
    _, usual = train(C45(), training_set(X, y, LEVELS), {"rounds": 3})
    _, tiny = train(C45(), training_set(X * [2.0**-60, 2.0**400, 1, 1], y, LEVELS), {"rounds": 3})
    np.testing.assert_array_equal(usual.arrays["class_weight"], tiny.arrays["class_weight"])


def test_class_weights_move_the_answer():
    X, y = np.zeros((10, 1)), [0] * 8 + [1] * 2
    fits = [train(C45(), training_set(X, y, folds=2, class_weights=w), {})[1] for w in ([1, 1], [1, 9])]
    assert [predict(C45, fit, X[:1]).labels[0] for fit in fits] == [0, 1]


@pytest.mark.filterwarnings("ignore::RuntimeWarning:numpy._core._methods")  # the harness's variance
@pytest.mark.parametrize("values", [[1.0], [1.0, 2.0], [np.nan] * 3, [-np.inf, -np.inf, np.inf, np.inf]])
def test_tiny_sets(values):
    X = np.array(values)[:, None]
    y = np.arange(len(X)) * 2 // len(X)
    _, fit = train(C45(), training_set(X, y, folds=np.zeros(len(X))), {})
    expected = y if len(X) == 4 else np.zeros(len(X))  # fewer than two rows a side cannot be split
    np.testing.assert_array_equal(predict(C45, fit, X).labels, expected)


def test_empty_read_only_and_float32_blocks(fitted):
    block = mixed_rows()[0].astype(np.float32)
    block.flags.writeable = False
    shares = predict(C45, fitted, block).memberships
    np.testing.assert_array_equal(shares, predict(C45, fitted, block.astype(np.float64)).memberships)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert predict(C45, fitted, block[:0]).memberships.shape == (0, 3)


def test_a_stored_model_is_read_inside_the_task(fitted):
    X, _ = mixed_rows()
    stored = Fitted(fitted.params, {}, read_arrays=lambda: fitted.arrays)
    np.testing.assert_array_equal(predict(C45, stored, X).labels, predict(C45, fitted, X).labels)


def test_the_stored_format_is_read_as_documented():
    arrays = {
        "shape": [2, 2],
        "tree_size": [3, 4],
        "vote": [3.0, 1.0],
        "feature": [0, -1, -1, 1, -1, -1, -1],
        "threshold": [0.5, *[np.nan] * 6],
        "branches": [2, 0, 0, 3, 0, 0, 0],
        "class_count": [2, 1, 1, 2, 1, 1, 0],
        "class_index": [0, 1, 0, 1, 0, 1, 0, 1],
        "class_weight": [2.0, 3.0, 2.0, 3.0, 2.0, 3.0, 2.0, 3.0],
    }
    model = Fitted({}, {name: np.array(values) for name, values in arrays.items()})
    verdict = predict(C45, model, np.array([[0.5, 0], [0.5, 2], [np.nan, 0]]))
    assert verdict.memberships.tolist() == [[1, 0], [0.75, 0.25], [0.25, 0.75]]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("shape", 5),
        ("tree_size", 1),
        ("vote", np.nan),
        ("feature", 4),
        ("feature", -1),
        ("branches", 0),
        ("branches", 10**6),
        ("class_count", -1),
        ("class_index", 3),
        ("class_weight", np.inf),
    ],
)
def test_damaged_trees_are_refused(fitted, name, value):
    damaged = fitted.arrays[name].copy()
    damaged[0] = value
    for array in (damaged, fitted.arrays[name][:-1]):
        with pytest.raises(InputError, match="damaged"):
            predict(C45, Fitted({}, fitted.arrays | {name: array}), mixed_rows()[0])


def test_a_node_that_would_be_its_own_child_is_refused():
    X, y = np.arange(6.0)[:, None], [0, 0, 0, 1, 1, 1]
    arrays = train(C45(), training_set(X, y, folds=2), {})[1].arrays
    rolled = {name: np.roll(arrays[name], 1) for name in ("feature", "threshold", "branches")}
    with pytest.raises(InputError, match="damaged"):
        predict(C45, Fitted({}, arrays | rolled), X)


def test_explain_prints_the_first_tree():
    X, y = load_iris(return_X_y=True)
    _, fit = train(C45(), training_set(X.astype(np.float32), y), {"rounds": 2})
    schema = Schema(tuple(map(Feature, ["sl", "sw", "length", "width"])))
    assert C45.explain(fit, schema, ["setosa", "versicolor", "virginica"]) == [
        "Boosting rounds: 2. The first tree (leaves: 5, nodes: 9):",
        "width <= 0.6: setosa (50.0)",
        "width > 0.6",
        "|   width <= 1.7",
        "|   |   length <= 4.9: versicolor (48.0/1.0)",
        "|   |   length > 4.9",
        "|   |   |   width <= 1.5: virginica (3.0)",
        "|   |   |   width > 1.5: versicolor (3.0/1.0)",
        "|   width > 1.7: virginica (46.0/1.0)",
    ]


def test_default_rounds_fall_with_width():
    shapes = [(150, 4), (5_000, 4), (15_000, 16), (1_000, 30), (300, 226), (60_000, 784)]
    assert [default_rounds(*shape) for shape in shapes] == [50, 100, 80, 50, 20, 10]


def test_a_table_that_cannot_fit_is_refused_up_front():
    data = training_set(np.zeros((2_000, 100)), np.arange(2_000) % 2, budget=Budget(room=MB))
    with pytest.raises(InputError, match="c45 on 2,000 rows of 100 features needs"):
        train(C45(), data)


@pytest.mark.parametrize(
    ("key", "value"), [("rounds", 0), ("confidence", 0.6), ("confidence", 0), ("min_leaf", 0)]
)
def test_bad_settings_are_named(key, value):
    with pytest.raises(InputError, match=f"c45.{key} cannot be"):
        member(**{key: value})


def test_default_rounds_end_early_on_many_noisy_rows_and_given_ones_do_not():
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 4)).round(1)
    data = training_set(X, X[:, 0] + random.normal(size=2000) > 0, folds=2)
    data = data.select(np.arange(1900))
    tuned, fitted = train(C45(), data)
    assert tuned.params["rounds"] == fitted.params["rounds"] == 20
    given, _ = train(C45(C45.Settings(rounds=[20, 50])), data)
    assert [entry["params"]["rounds"] for entry in given.grid] == [20, 50]
    assert given.grid[0] == tuned.grid[0]
