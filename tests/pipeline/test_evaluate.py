"""The verb from end to end. The page is drawn and read in tests/report."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn import metrics

import distclass
from distclass.cli.commands import cli
from distclass.errors import DistclassWarning, InputError
from distclass.evaluation import planning
from distclass.pipeline import evaluate as verb
from distclass.report.method import method
from tests.samples import QUICK, blobs, cases, read

pytestmark = pytest.mark.usefixtures("no_report")
METRICS = {"accuracy", "balanced_accuracy", "kappa", "auc", "log_loss", "recall"}


def patients(rows=90, seed=0, prefix="P"):
    """Two rows of one class for each patient, far apart in the table."""
    return cases(rows, seed).assign(patient=[f"{prefix}{row % (rows // 2)}" for row in range(rows)])


@pytest.fixture
def evaluate(client, tmp_path):
    def run(data, **options):
        return verb.evaluate(data, tmp_path / "report", **{"members": "nb", "client": client, **options})

    return run


@pytest.fixture
def no_fitting(monkeypatch):
    monkeypatch.setattr(planning, "fit_model", lambda *_, **__: pytest.fail("a model was fitted"))


@pytest.fixture(scope="module")
def nested(client, tmp_path_factory, no_report):
    folder = tmp_path_factory.mktemp("nested") / "report"
    options = {
        "group": "patient",
        "classes": "c,b,a",
        "positive": "b",
        "per_group": "mean",
        "memberships": True,
    }
    result = verb.evaluate(
        patients(), folder, outer_folds=3, repeats=2, folds=3, client=client, **options, **QUICK
    )
    return result, folder, read(folder / "predictions")


def test_the_folder_holds_the_result_stamped(nested):
    result, folder, _ = nested
    assert sorted(path.name for path in folder.iterdir()) == ["metrics.json", "predictions", "report.html"]
    assert json.loads((folder / "metrics.json").read_text(), parse_constant=pytest.fail) == result
    assert (result["kind"], result["format"]) == ("evaluation", 2)
    assert (result["rows"], result["groups"], result["grouped_by"]) == (90, 45, "patient")
    assert list(result["members"]) == QUICK["members"]
    assert all(entry.keys() >= METRICS for entry in (result["fused"], *result["members"].values()))
    assert distclass.inspect(folder / "predictions", verify=True)["rows"] == 180


def test_each_repeat_answers_every_case_in_input_order_and_parts_no_patient(nested):
    table = nested[2]
    assert list(table["id"]) == list(patients()["id"]) * 2
    assert list(table["repeat"]) == [0] * 90 + [1] * 90
    assert table.groupby(["repeat", "group"])["fold"].nunique().max() == 1
    assert table.groupby(["repeat", "fold"])["truth"].nunique().tolist() == [3] * 6
    assert list(table["fold"][:90]) != list(table["fold"][90:])


@pytest.mark.parametrize("name", ["fused", *QUICK["members"]])
def test_metrics_follow_from_the_written_predictions(nested, name):
    result, _, table = nested
    entry, prefix = (result["fused"], "") if name == "fused" else (result["members"][name], f"{name}_")

    def of_repeat(rows):
        truth, label, shares = rows["truth"], rows[f"{prefix}label"], rows[[f"{prefix}p_{c}" for c in "abc"]]
        return {
            "accuracy": metrics.accuracy_score(truth, label),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, label),
            "kappa": metrics.cohen_kappa_score(truth, label),
            "weighted_kappa": metrics.cohen_kappa_score(truth, label, weights="quadratic"),
            "auc": metrics.roc_auc_score(truth, shares, multi_class="ovr"),
            "log_loss": metrics.log_loss(truth, shares),
            "sensitivity": (label[truth == "b"] == "b").mean(),
            "specificity": (label[truth != "b"] != "b").mean(),
        }

    expected = pd.DataFrame([of_repeat(rows) for _, rows in table.groupby("repeat")]).mean().to_dict()
    assert {key: entry[key] for key in expected} == pytest.approx(expected)
    assert entry["recall"]["b"] == pytest.approx(expected["sensitivity"])
    assert all(entry["intervals"][key][0] <= entry[key] <= entry["intervals"][key][1] for key in expected)


def test_confusion_baseline_and_differences(nested):
    result, _, table = nested
    matrix = metrics.confusion_matrix(table["truth"], table["label"], labels=["c", "b", "a"]) / 2
    assert result["fused"]["confusion"] == matrix.tolist()
    assert (result["baseline"]["accuracy"], result["baseline"]["auc"]) == pytest.approx((1 / 3, 0.5))
    knn = result["members"]["knn"]
    assert knn["fused_minus"]["auc"] == pytest.approx(result["fused"]["auc"] - knn["auc"])
    assert sum(choice["fits"] for choice in knn["chosen"]) == 6


def test_groups_are_judged_within_each_repeat(nested):
    result, _, table = nested
    by_group = table.groupby(["repeat", "group"])
    np.testing.assert_allclose(table["group_p_a"], by_group["p_a"].transform("mean"))
    right = by_group["group_label"].first() == by_group["truth"].first()
    assert result["per_group"]["groups"] == 45
    assert result["per_group"]["fused"]["accuracy"] == pytest.approx(right.mean())


def test_a_fold_is_answered_as_by_train_and_predict_that_never_saw_it(nested, client, tmp_path):
    data, table = patients(), nested[2][:90]
    held_out = (table["fold"] == 1).to_numpy()
    options = {"group": "patient", "classes": "c,b,a", "folds": 3, **QUICK}
    distclass.train(data[~held_out].reset_index(drop=True), tmp_path / "model", client=client, **options)
    distclass.predict(
        tmp_path / "model", data[held_out].reset_index(drop=True), tmp_path / "out", client=client
    )
    alone = read(tmp_path / "out")
    np.testing.assert_allclose(table[held_out].filter(regex="^p_"), alone.filter(regex="^p_"), atol=1e-5)
    assert set(alone.columns) <= set(table.columns)


def test_leaving_one_group_out_skips_unlabelled_rows(evaluate, tmp_path):
    X, y = blobs(26, classes=2)
    labels = [None, None, *y[2:].tolist()]
    groups = ["unlabelled"] * 2 + [f"g{row % 4}" for row in range(24)]
    with pytest.warns(DistclassWarning):
        result = evaluate(X, y=labels, groups=groups, outer_folds=4)
    table = read(tmp_path / "report" / "predictions")
    assert (result["method"], result["rows"], result["skipped"]) == ("leave-one-group-out", 24, 2)
    assert list(table["id"]) == list(range(2, 26))
    assert table.groupby("fold")["group"].unique().map(list).tolist() == [["g0"], ["g1"], ["g2"], ["g3"]]
    assert not any(name.startswith(("nb_p_", "group_")) for name in table.columns)


def test_a_test_set_is_scored_as_predict_would(evaluate, client, tmp_path):
    (X, y), (other, other_y) = blobs(), blobs(40, seed=1)
    other[3, 0] = np.inf
    with pytest.warns(DistclassWarning, match="1 of the 40 rows have no prediction"):
        result = evaluate(X, y=y, test=other, test_y=other_y)
        distclass.train(X, tmp_path / "model", y=y, members="nb", client=client)
        expected = distclass.predict(tmp_path / "model", other, tmp_path / "out", y=other_y, client=client)
    assert (result["rows"], result["skipped"], result["test"]["training_rows"]) == (39, 1, 120)
    assert result["fused"]["accuracy"] == expected["accuracy"]
    columns = ["id", "label", "p_0", "truth", "error"]
    pd.testing.assert_frame_equal(
        read(tmp_path / "report/predictions")[columns], read(tmp_path / "out")[columns]
    )


def test_a_test_set_may_lack_a_class_and_bring_another(evaluate):
    test = patients(30, seed=1, prefix="Q").replace({"label": {"c": "new"}})
    with pytest.warns(DistclassWarning, match="count as wrong"):
        result = evaluate(patients(), group="patient", test=test, per_group="max", classes="a,b,c")
    assert result["classes"] == {"a": 10, "b": 10, "c": 0, "new": 10}
    assert (result["fused"]["recall"]["c"], result["fused"]["recall"]["new"]) == (None, 0)
    assert result["per_group"]["classes"] == {"a": 5, "b": 5, "c": 0, "new": 5}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": patients(30)}, "no row left to test it on.*--other-patients"),
        ({"test": patients(30, prefix="Q").drop(columns="label")}, "has no labelled rows"),
        ({"test": patients(30, prefix="Q").drop(columns="age")}, "lacks.*'age'"),
        ({"test": patients(30, prefix="Q"), "outer_folds": 3}, "--outer-folds 3 and --test"),
        ({"test_y": [0, 1]}, "Pass test="),
        ({"outer_folds": 1}, "--outer-folds cannot be 1"),
        ({"outer_folds": 46}, "Use --outer-folds 45"),
        ({"repeats": 0}, "--repeats cannot be 0"),
        ({"per_group": "median"}, "--per-group cannot be 'median'"),
        ({"per_group": "max", "group": None, "ungrouped": True}, "--per-group max needs groups"),
    ],
)
def test_bad_input_is_refused_before_any_fitting(evaluate, no_fitting, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(patients(), **{"group": "patient", **options})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("mixed.csv", "30 of the 60 labelled rows are rows that the model was trained on"),
        ("some.csv", "30 ids of the test set are in the training data too"),
        ("grouped.csv", "The training data did not name its patients"),
    ],
)
def test_a_doubtful_test_set_is_warned_of_before_any_fitting(evaluate, no_fitting, tmp_path, test, message):
    new = cases(30, seed=1)
    tables = {"data": cases(), "some": new, "grouped": new.assign(group="G")}
    tables["mixed"] = pd.concat([cases()[:30], new]).drop(columns="id")
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    with (
        warnings.catch_warnings(action="error", category=DistclassWarning),
        pytest.raises(Warning, match=message),
    ):
        evaluate(tmp_path / "data.csv", test=tmp_path / test)


def test_a_class_of_one_patient_is_refused_before_any_fitting(evaluate, no_fitting):
    table = patients()
    table.loc[table["patient"] == "P7", "label"] = "rare"
    with pytest.raises(InputError, match="'rare' has only one group"):
        evaluate(table, group="patient", outer_folds=45)


def test_only_an_evaluation_is_replaced_and_only_on_request(evaluate, tmp_path):
    X, y = blobs(30)
    evaluate(X, y=y, outer_folds=2)
    with pytest.raises(InputError, match="--overwrite"):
        evaluate(X, y=y)
    assert evaluate(X, y=y, outer_folds=2, seed=5, overwrite=True)["seed"] == 5
    (tmp_path / "report/predictions/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="never replaced"):
        evaluate(X, y=y, overwrite=True)


def test_the_command_says_what_it_linked(tmp_path, client, monkeypatch):
    monkeypatch.setattr(
        distclass, "evaluate", lambda **given: verb.evaluate(**given, client=client), raising=False
    )
    patients().to_csv(tmp_path / "cases.csv", index=False)
    arguments = [
        str(tmp_path / "cases.csv"),
        str(tmp_path / "report"),
        "--members",
        "nb",
        "--outer-folds",
        "2",
    ]
    ran = CliRunner().invoke(cli, ["evaluate", *arguments])
    assert ran.exit_code == 0, ran.output
    assert "nested 2-fold cross-validation, linked by the column 'patient' (90 rows)" in ran.stdout
    stored = json.loads((tmp_path / "report/metrics.json").read_text())
    assert f"{stored['fused']['accuracy']:.1%}" in ran.stdout
    assert (stored["linked"], stored["groups"], stored["warnings"]) == ({"identity": 90}, 45, [])


@pytest.mark.slow
def test_the_cluster_changes_nothing(nested, two_workers, tmp_path):
    options = {"group": "patient", "classes": "c,b,a", "folds": 3, "members": QUICK["members"]}
    settings = {**QUICK["settings"], "chunk_rows": 7}
    result = verb.evaluate(
        patients(), tmp_path / "r", outer_folds=3, repeats=2, client=two_workers, settings=settings, **options
    )
    table, (expected, _, expected_table) = read(tmp_path / "r/predictions"), nested
    pd.testing.assert_frame_equal(table, expected_table[table.columns], atol=1e-5)
    assert result["fused"]["intervals"]["accuracy"] == expected["fused"]["intervals"]["accuracy"]
    assert result["members"]["knn"]["chosen"] == expected["members"]["knn"]["chosen"]


@pytest.mark.slow
def test_all_members_cope_with_a_class_of_two_patients(evaluate):
    table = patients()
    table.loc[table["patient"].isin(["P7", "P8"]), "label"] = "rare"
    with pytest.warns(DistclassWarning, match="'rare' has fewer groups"):
        result = evaluate(table, group="patient", outer_folds=3, members=None)
    assert len(result["members"]) == 7
    assert all(np.isfinite(entry["log_loss"]) for entry in (result["fused"], *result["members"].values()))


@pytest.mark.slow
def test_labels_drawn_for_each_patient_are_at_chance_only_when_grouped(evaluate):
    random, groups = np.random.default_rng(0), np.repeat(np.arange(120), 3)
    X = random.normal(size=(120, 10))[groups] + 0.01 * random.normal(size=(360, 10))
    y = random.permutation(np.arange(120) % 2)[groups]
    grouped = evaluate(X, y=y, groups=groups, outer_folds=4, members=None)
    leaky = evaluate(X, y=y, outer_folds=4, members="knn", overwrite=True)
    two_and_a_half_errors = 2.5 * 0.5 / np.sqrt(120)
    for entry in (grouped["fused"], *grouped["members"].values()):
        assert entry["accuracy"] == pytest.approx(0.5, abs=two_and_a_half_errors)
    assert grouped["fused"]["intervals"]["accuracy"][0] < 0.5 < grouped["fused"]["intervals"]["accuracy"][1]
    assert leaky["fused"]["accuracy"] > 0.9


@pytest.mark.slow
def test_balancing_lifts_the_fused_recall_of_a_minority_as_it_does_the_members(evaluate):
    y = (np.arange(800) < 56).astype(int)
    X = np.random.default_rng(0).normal(size=(800, 4)) + 0.75 * y[:, None]

    def recalls(weight):
        result = evaluate(
            X, y=y, outer_folds=3, members=None, settings={"class_weight": weight}, overwrite=True
        )
        return result["fused"]["recall"]["1"], np.mean(
            [each["recall"]["1"] for each in result["members"].values()]
        )

    (plain, plain_members), (balanced, balanced_members) = recalls("none"), recalls("balanced")
    assert balanced_members > plain_members + 0.2
    assert balanced > max(0.65, plain + 0.3)
    assert balanced - plain > balanced_members - plain_members - 0.05


def test_groups_that_are_equal_as_numbers_are_shared(evaluate, no_fitting):
    padded, plain = patients(prefix="00"), patients(30, seed=1).assign(patient=7)
    with pytest.raises(InputError, match="30 of the 30 labelled rows are of patients that"):
        evaluate(padded, group="patient", test=plain)


def test_shared_ids_are_warned_of_though_the_groups_differ(evaluate):
    with pytest.warns(DistclassWarning, match="30 ids of the test set"):
        evaluate(patients(), group="patient", test=patients(30, seed=1, prefix="Q"))


def test_rows_without_a_group_are_in_the_warnings_and_the_method(evaluate):
    data = patients()
    data.loc[80:, "patient"] = None
    with pytest.warns(DistclassWarning, match="no group"):
        result = evaluate(data, group="patient", outer_folds=2, folds=2)
    assert "10 of the rows have no group" in result["warnings"][0]
    assert "The group of 10 cases was unknown" in method(result)
