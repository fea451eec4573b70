import numpy as np
import pytest
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import distclass
from distclass.errors import InputError
from distclass.model.preprocess import MAX_INDICATORS, Preprocessor, Survey, suitable_scale
from distclass.store.schema import Feature, Schema
from tests.samples import blobs


def fitted(X, scale, schema=None):
    schema = schema or Schema.positional(X.shape[1])
    parts = [Survey.of(part, np.array(schema.levels)) for part in np.array_split(X, 2)]
    return Preprocessor.fit(Survey.merge(parts), len(X), schema, scale)


@pytest.mark.parametrize(
    ("scale", "oracle"), [("standard", StandardScaler()), ("minmax", MinMaxScaler((-1, 1)))]
)
def test_scaling_matches_scikit_learn(scale, oracle):
    X, queries = blobs()[0] * [1, 1e6, 1e-6, 1] + 5, blobs(seed=1)[0]
    np.testing.assert_allclose(fitted(X, scale)(queries), oracle.fit(X).transform(queries), rtol=1e-7)


def test_missing_constant_and_categorical_columns_worked_by_hand():
    schema = Schema(
        (Feature("shape", ("round", "unused", "oval")), Feature("size"), Feature("same"), Feature("empty"))
    )
    X = np.array([[0, 1, 0.1, np.nan], [2, 3, 0.1, np.nan], [np.nan, np.nan, 0.1, np.nan]])
    dense = fitted(X, "standard", schema)(np.vstack([X, [1, 4, 0.1, np.nan]]))
    assert dense.tolist() == [[-1, 0, 0, 1, 0], [1, 0, 0, 0, 1], [0, 0, 0, 0, 0], [2, 0, 0, 0, 0]]


def test_only_the_commonest_categories_get_a_column():
    X = np.concatenate([np.arange(1000.0), [999, 999]])[:, None]
    preprocessor = fitted(X, "standard", Schema((Feature("code", tuple(map(str, range(1000)))),)))
    assert preprocessor.width == MAX_INDICATORS
    assert preprocessor(np.array([[999.0], [998.0]])).sum(axis=1).tolist() == [1, 0]


def test_unscaled_values_that_would_overflow_are_refused():
    with pytest.raises(InputError, match=r"'x0' holds 1e\+20.*scale=standard"):
        fitted(np.array([[1e20], [1.0]]), "none")


def flags(quiet):
    """Eight 0/1 columns; with `quiet`, one is set in a single row."""
    X = np.random.default_rng(0).integers(0, 2, (1000, 8)).astype(float)
    if quiet:
        X[:, 0] = np.arange(len(X)) == 0
    return X


@pytest.mark.parametrize(
    ("X", "levels", "expected"),
    [
        (flags(quiet=True), 0, "minmax"),
        (flags(quiet=True) * [1, 1, 1, 1, 1, 1, 2, 3], 0, "minmax"),
        (flags(quiet=True) * [1, 1, 1, 1, 1, 2, 3, 4], 0, "standard"),
        (flags(quiet=False), 0, "standard"),
        (flags(quiet=False) * [0, np.nan, 1, 1, 1, 1, 1, 1], 0, "standard"),
        (flags(quiet=True), 2, "standard"),
    ],
)
def test_auto_standardises_unless_that_inflates_a_quiet_column_of_a_shared_range(X, levels, expected):
    levels = np.full(X.shape[1], levels)
    assert suitable_scale(Survey.of(X, levels), levels) == expected


@pytest.mark.parametrize(("settings", "expected"), [({}, "minmax"), ({"scale": "standard"}, "standard")])
def test_train_reports_the_scale_that_it_used(client, tmp_path, settings, expected):
    X = flags(quiet=True)
    result = distclass.train(X, tmp_path / "model", y=X[:, 1], members="nb", settings=settings, client=client)
    assert result["scale"] == expected
