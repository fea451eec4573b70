import numpy as np
import pandas as pd
import pytest

import distclass
from distclass.errors import DistclassWarning, InputError
from distclass.model.decision import Decision
from distclass.model.group_rule import GroupRule, mixed_groups
from tests.samples import blobs, read

CLASSES = ("low", "mid", "high")
ROWS = np.array([[0.9, 0.1, 0.0], [np.nan] * 3, [0.2, 0.7, 0.1], [0.3, 0.3, 0.4], [np.nan] * 3])
GROUPS = np.array([0, 0, 0, 0, 1])


@pytest.mark.parametrize(
    ("name", "positive", "ordinal", "expected"),
    [
        ("mean", 1, True, ROWS[[0, 2, 3]].mean(axis=0)),
        ("max", 1, True, ROWS[2]),
        ("max", 0, True, ROWS[0]),
        ("max", None, True, ROWS[3]),
        ("max", None, False, ROWS[0]),
    ],
)
def test_a_verdict_comes_from_the_rows_that_were_scored(name, positive, ordinal, expected):
    found = GroupRule(name, Decision(CLASSES, ordinal, positive)).posteriors(GROUPS, ROWS)
    np.testing.assert_allclose(found, [expected, [np.nan] * 3])


@pytest.mark.parametrize(
    ("positive", "ordinal", "expected"),
    [
        (None, False, [0, 1, -1, 0]),
        (None, True, [2, 2, -1, 2]),
        (1, False, [1, 1, -1, 0]),
        (1, True, [1, 1, -1, 2]),
    ],
)
def test_the_truth_of_a_group_whose_rows_disagree(positive, ordinal, expected):
    groups = np.array([0, 0, 0, 0, 1, 1, 2, 3, 3, 3, 3])
    labels = np.array([2, 0, 1, 0, 2, 1, -1, 0, 2, 0, -1])
    assert GroupRule("mean", Decision(CLASSES, ordinal, positive)).truth(groups, labels).tolist() == expected
    assert mixed_groups(groups, labels) == 3


@pytest.fixture(scope="module")
def model(client, tmp_path_factory):
    X, y = blobs()
    folder = tmp_path_factory.mktemp("per-group") / "model"
    distclass.train(X, folder, y=y, members="nb", positive=2, client=client)
    return folder


def expected_verdicts(table, rule):
    key = table["group"].astype(object).fillna("alone " + table["id"].astype(str))
    by_group = table.dropna(subset="p_0").filter(regex="^p_").groupby(key)
    verdicts = (
        by_group.mean() if rule == "mean" else by_group.apply(lambda rows: rows.loc[rows["p_2"].idxmax()])
    )
    return key, verdicts.reindex(key).to_numpy()


@pytest.mark.parametrize(("rule", "named"), [("mean", "P{}".format), ("max", int)])
def test_groups_that_span_parts_and_buckets(model, client, tmp_path, monkeypatch, rule, named):
    monkeypatch.setattr(
        "distclass.compute.shuffle.PARTITION_BYTES", 2000
    )  # a few buckets, even for these 60 rows
    X, y = blobs(60, seed=1)
    groups = [named(row % 13) for row in range(57)] + [None, None, named(99)]
    X[[4, 59], 0] = np.inf
    options = {"y": y, "groups": groups, "client": client, "settings": {"chunk_rows": 16}}
    with pytest.warns(DistclassWarning, match="2 of the 60 rows have no prediction"):
        result = distclass.predict(model, X, tmp_path / "out", per_group=rule, **options)
        plain = distclass.predict(model, X, tmp_path / "plain", **options)
    table, before = read(tmp_path / "out"), read(tmp_path / "plain")
    pd.testing.assert_frame_equal(table[before.columns], before)
    assert list(table.columns[before.shape[1] :]) == [
        "group_label",
        "group_confidence",
        *(f"group_p_{c}" for c in "012"),
    ]
    key, verdicts = expected_verdicts(table, rule)
    np.testing.assert_allclose(table.filter(regex="^group_p_"), verdicts)
    np.testing.assert_allclose(table["group_confidence"], verdicts.max(axis=1))
    assert table["group_label"][:59].tolist() == verdicts[:59].argmax(axis=1).tolist()
    assert pd.isna(table["group_label"][59])
    judged = table[:59].groupby(key).agg(label=("group_label", "first"), truth=("truth", "max"))
    assert result["per_group"] == {
        "rule": rule,
        "groups": 16,
        "unfamiliar": 0,
        "predicted": {str(name): (judged["label"] == name).sum() for name in range(3)},
        "accuracy": (judged["label"] == judged["truth"]).mean(),
        "labelled": 15,
        "known": 0,
        "mixed": 13,
    }
    assert result["accuracy"] == plain["accuracy"]
    assert distclass.inspect(tmp_path / "out", verify=True)["parts"] == 4
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "plain"]


def test_no_rows_give_the_usual_columns(model, client, tmp_path):
    none = {"groups": np.array([], int), "per_group": "mean", "client": client}
    result = distclass.predict(model, np.empty((0, 4)), tmp_path / "out", **none)
    assert result["per_group"] == {
        "rule": "mean",
        "groups": 0,
        "unfamiliar": 0,
        "predicted": {"0": 0, "1": 0, "2": 0},
    }
    assert "group_p_2" in read(tmp_path / "out").columns


def test_it_is_refused_without_groups(model, client, tmp_path):
    with pytest.raises(InputError, match=r"--per-group mean needs groups.*--group"):
        distclass.predict(model, blobs()[0], tmp_path / "out", per_group="mean", client=client)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_client_reads_no_row(model, two_workers, tmp_path, monkeypatch):
    def refuse(*_):  # Dask's client would wait forever for the BaseException of pytest.fail
        raise AssertionError("the client read rows")

    for reader in ("distclass.store.predictions.read_part", "distclass.compute.pieces.as_table"):
        monkeypatch.setattr(reader, refuse)
    options = {"groups": np.arange(120) % 7, "client": two_workers, "settings": {"chunk_rows": 25}}
    distclass.predict(model, blobs()[0], tmp_path / "out", per_group="mean", **options)
    table = read(tmp_path / "out")
    np.testing.assert_allclose(table.filter(regex="^group_p_"), expected_verdicts(table, "mean")[1])
