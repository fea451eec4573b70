import math
from collections import Counter
from itertools import combinations, product

import numpy as np
import pytest

from distclass.compute.graph import Graph
from distclass.compute.plan import MB, Budget
from distclass.errors import InputError
from distclass.members.bayes_net import BayesNet, BayesNetSettings
from distclass.members.protocol import Fitted, accuracy
from distclass.store.schema import Schema
from tests.members.harness import predict, train, training_set

LEVELS = [2, 3, 4, 3, 2]


class PlainNetwork:
    """The same model from dictionaries and loops: Prim's tree, and a sum over every way to fill a row."""

    def __init__(self, X, y, class_weights, smoothing):
        self.rows = [
            ([None if math.isnan(v) else int(v) for v in row], c) for row, c in zip(X, y, strict=True)
        ]
        self.class_weights, self.smoothing = class_weights, smoothing
        strength = {frozenset(pair): self.information(*pair) for pair in combinations(range(len(LEVELS)), 2)}
        self.parent = {0: None}
        while len(self.parent) < len(LEVELS):
            outside = [feature for feature in range(len(LEVELS)) if feature not in self.parent]
            old, new = max(product(self.parent, outside), key=lambda pair: strength[frozenset(pair)])
            self.parent[new] = old
        self.tables = {}

    def information(self, i, j):
        seen = [(row[i], row[j], c) for row, c in self.rows if None not in (row[i], row[j])]
        first, second = Counter((a, c) for a, _, c in seen), Counter((b, c) for _, b, c in seen)
        whole = Counter(c for _, _, c in seen)
        return sum(
            self.class_weights[c] * n * math.log(n * whole[c] / (first[a, c] * second[b, c]))
            for (a, b, c), n in Counter(seen).items()
        )

    def probability(self, feature, state, given, label):
        key, parent = (feature, state, given, label), self.parent[feature]
        if key not in self.tables:
            rows = [row for row, c in self.rows if c == label and row[feature] is not None]
            own = (sum(row[feature] == state for row in rows) + 1 / LEVELS[feature]) / (len(rows) + 1)
            rows = [row for row in rows if parent is not None and row[parent] == given]
            hits = sum(row[feature] == state for row in rows)
            self.tables[key] = (hits + self.smoothing * own) / (len(rows) + self.smoothing)
        return self.tables[key]

    def posteriors(self, row):
        options = [range(size) if math.isnan(v) else [int(v)] for v, size in zip(row, LEVELS, strict=True)]
        joint = [
            sum(weight for _, c in self.rows if c == label)
            * sum(
                math.prod(
                    self.probability(at, filled[at], None if above is None else filled[above], label)
                    for at, above in self.parent.items()
                )
                for filled in product(*options)
            )
            for label, weight in enumerate(self.class_weights)
        ]
        return [value / sum(joint) for value in joint]


def categorical_rows(rows=240, missing=0.15, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % 4 % 3
    X = np.column_stack([rng.integers(size, size=rows) for size in LEVELS]).astype(float)
    for child, parent in [(3, 0), (1, 3), (2, 3), (4, 1)]:
        X[:, child] = np.where(rng.random(rows) < 0.7, (X[:, parent] + y) % LEVELS[child], X[:, child])
    X[rng.random(X.shape) < missing] = np.nan
    return X, y


def numeric_rows(rows, width, n_classes=2):
    y = np.arange(rows) % n_classes
    return np.random.default_rng(0).normal(size=(rows, width)) + y[:, None], y


@pytest.fixture(scope="module")
def fitted():
    return train(BayesNet(), training_set(*categorical_rows(), LEVELS), {})[1]


@pytest.mark.parametrize("class_weights", [[1, 1, 1], [0.5, 4, 1]])
def test_posteriors_match_the_plain_network(class_weights):
    X, y = categorical_rows()
    _, fit = train(BayesNet(), training_set(X, y, LEVELS, class_weights=class_weights), {"smoothing": 3.0})
    plain = PlainNetwork(X, y, class_weights, 3.0)
    queries = np.vstack([categorical_rows(150, missing=0.4, seed=1)[0], np.full(5, np.nan)])
    expected = [plain.posteriors(row) for row in queries]
    np.testing.assert_allclose(predict(BayesNet, fit, queries).memberships, expected, rtol=1e-10)


def test_each_setting_scores_what_plain_networks_of_the_folds_score():
    X, y = categorical_rows()
    data = training_set(X, y, LEVELS, folds=3, class_weights=[1, 2, 3])
    tuned, _ = train(BayesNet(BayesNetSettings(bins=4, smoothing=[500, 2])), data)
    assert tuned.params == {"bins": 4, "smoothing": 2}
    for entry in tuned.grid:
        rests = [data.folds != fold for fold in range(3)]
        plain = [PlainNetwork(X[rest], y[rest], [1, 2, 3], entry["params"]["smoothing"]) for rest in rests]
        shares = np.array([plain[fold].posteriors(row) for row, fold in zip(X, data.folds, strict=True)])
        assert entry["cv_accuracy"] == accuracy(y, shares.argmax(axis=1), data.class_weights)
    np.testing.assert_allclose(tuned.memberships, shares, rtol=1e-10)


def test_a_searched_bin_count_scores_as_it_does_alone():
    data = training_set(*numeric_rows(200, 4, 3))
    searched, _ = train(BayesNet(BayesNetSettings(bins=[3, 31, 32], smoothing=4)), data)
    alone = [train(BayesNet(BayesNetSettings(bins=bins, smoothing=4)), data)[0] for bins in (3, 31, 32)]
    assert searched.grid == [tuned.grid[0] for tuned in alone]


def test_blocks_and_budget_change_nothing(monkeypatch):
    X, y = numeric_rows(300, 5)
    tuned, whole = train(BayesNet(), training_set(X, y))
    monkeypatch.setattr("distclass.compute.plan._LOGICAL_BLOCK_ROWS", 16)
    data = training_set(X, y, budget=Budget(9, 20 * MB))
    again, cut = train(BayesNet(), data)
    np.testing.assert_array_equal(tuned.memberships, again.memberships)
    np.testing.assert_equal(whole.arrays, cut.arrays)
    BayesNet().tune(graph := Graph(), data)
    assert sum(name.startswith("bn-count") for name, _ in graph.tasks) > 1


def test_wide_data_gets_small_tables():
    X, y = numeric_rows(62, 2_000)
    tuned, fit = train(BayesNet(), training_set(X, y))
    assert tuned.cv_accuracy > 0.9
    assert fit.arrays["log_table"].size <= 2_000 * 8 * 8 * 2
    assert (fit.arrays["parent"] >= 0).sum() > 1_500


def test_a_feature_with_thousands_of_categories_hangs_on_the_class_alone():
    X, y = numeric_rows(3_000, 3, n_classes=100)
    X[:, 1] = y * 30 + np.arange(3_000) // 100 % 2
    tuned, fit = train(BayesNet(), training_set(X, y, [0, 3_000, 0]))
    assert fit.arrays["parent"].tolist() == [-1, -1, 0]
    assert tuned.cv_accuracy > 0.99


def test_a_class_that_a_fold_lacks_stays_finite():
    X, y = numeric_rows(20, 2)
    y[0] = 2
    tuned, _ = train(BayesNet(), training_set(X, y, folds=np.arange(20) % 3))
    np.testing.assert_allclose(tuned.memberships.sum(axis=1), 1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:numpy._core._methods")  # the harness's variance
@pytest.mark.parametrize("values", [[1.0], [1.0, 2.0], [np.nan] * 2, [-np.inf, np.inf]])
def test_tiny_sets(values):
    X, y = np.array(values)[:, None], np.arange(len(values))
    _, fit = train(BayesNet(), training_set(X, y, folds=np.zeros(len(X))), {})
    own_class = 1 if len(X) == 1 else 0.5 if np.isnan(X).all() else 0.75
    assert predict(BayesNet, fit, X).memberships.diagonal() == pytest.approx(own_class)


def test_empty_read_only_and_float32_blocks_with_a_stored_model(fitted):
    X, _ = categorical_rows()
    block, stored = X.astype(np.float32), Fitted({}, {}, read_arrays=lambda: fitted.arrays)
    block.flags.writeable = False
    np.testing.assert_array_equal(
        predict(BayesNet, stored, block).memberships, predict(BayesNet, fitted, X).memberships
    )
    assert predict(BayesNet, stored, block[:0]).memberships.shape == (0, 3)


def test_the_stored_format_is_read_as_documented():
    table = [[0.9, 0.2], [0.1, 0.8], [0.5, 0.5], [0.5, 0.5], [0.3, 0.6], [0.7, 0.4]]
    arrays = {"states": [2, 2], "categorical": [0, 1], "cuts": [1.5], "parent": [-1, 0]}
    arrays |= {"log_prior": np.log([0.25, 0.75]), "log_table": np.log(table)}
    model = Fitted({}, {name: np.array(values) for name, values in arrays.items()})
    joint = np.array([0.25 * 0.1 * 0.3, 0.75 * 0.8 * 0.6])
    assert predict(BayesNet, model, np.array([[2.0, 0.0]])).memberships[0] == pytest.approx(
        joint / joint.sum()
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("states", 9),
        ("categorical", 0),
        ("parent", 5),
        ("parent", 0),
        ("log_prior", np.inf),
        ("log_table", np.nan),
    ],
)
def test_a_damaged_network_is_refused(fitted, name, value):
    damaged = fitted.arrays[name].copy()
    damaged[0] = value
    for array in (damaged, fitted.arrays[name][:-1]):
        with pytest.raises(InputError, match="damaged"):
            predict(BayesNet, Fitted({}, fitted.arrays | {name: array}), categorical_rows()[0])


def test_explain_names_the_edges(fitted):
    assert BayesNet.explain(fitted, Schema.positional(5), "abc") == [
        "Every feature depends on the class. Edges between features: 4",
        "x3 -> x1",
        "x3 -> x2",
        "x0 -> x3",
        "x1 -> x4",
    ]


def test_counts_that_cannot_fit_are_refused_up_front():
    with pytest.raises(InputError, match="bn on 200 features and 2 classes needs"):
        train(BayesNet(), training_set(*numeric_rows(20, 200), budget=Budget(room=10 * MB)))
