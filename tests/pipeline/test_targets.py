"""--targets and --positive A,B. The oracles are runs with one label, and scikit-learn."""

import html
import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import metrics

import distclass
from distclass.errors import DistclassError, InputError

pytestmark = pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
ODD = "ill.<b>kind/ x"  # it begins like another target
TARGETS = ["ill", "grade", ODD]
FAST = {"members": "nb", "folds": 3}


def findings(seed=0, rows=180):
    """Two rows a patient. A fifth of the grades are empty."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 4))
    noisy = X + random.normal(0, 0.5, X.shape)
    grades = pd.Series(np.digitize(noisy[:, 1], [-0.7, 0, 0.7]) + 1).where(random.random(rows) > 0.2)
    return pd.DataFrame(X, columns=list("wxyz")).assign(
        id=[f"case{seed}x{n}" for n in range(rows)],
        group=[f"person{seed}x{n // 2}" for n in range(rows)],
        ill=(noisy[:, 0] > 0.5).astype(int),
        grade=grades.astype("Int64"),
        **{ODD: np.where(noisy[:, 2] > 0, "big, round", "small")},
    )


def alone(table, target):
    return table.drop(columns=[name for name in TARGETS if name != target])


def assert_same_answers(several, single, target):
    for name in single.columns.drop("model_id"):
        own = name if name in ("id", "group", "error") else f"{target}.{name}"
        pd.testing.assert_series_equal(several[own], single[name], check_names=False)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("targets")
    findings().to_csv(folder / "cases.csv", index=False)
    distclass.train(folder / "cases.csv", folder / "model", targets=TARGETS, **FAST)
    return folder / "model"


def test_a_loaded_model_answers_for_each_target_as_its_own_model_does(model, tmp_path):
    new, loaded = findings(1, 40), pickle.loads(pickle.dumps(distclass.load_model(model)))
    distclass.train(model.parent / "cases.csv", tmp_path / "one", label="grade", drop=["ill", ODD], **FAST)
    single = distclass.load_model(tmp_path / "one")
    assert (loaded.targets, loaded.features) == (TARGETS, list("wxyz"))
    assert loaded.classes == {"ill": [0, 1], "grade": [1, 2, 3, 4], ODD: ["big, round", "small"]}
    assert_same_answers(loaded.predict_frame(new), single.predict_frame(new), "grade")
    np.testing.assert_array_equal(loaded.predict_proba(new)["grade"], single.predict_proba(new))
    np.testing.assert_array_equal(loaded.predict(new)["grade"], single.predict(new))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"label": "ill"}, "--label is for a single label"),
        ({"y": [0, 1] * 90}, "y= is for a single label"),
        ({"targets": "ill,grde"}, r"no column 'grde' \(--targets\). Did you mean 'grade'"),
        ({"positive": "7"}, "'7', which is a class of none"),
        ({"positive": "0,1"}, "Target 'ill': --positive names every class"),
        ({"positive": "grade=7"}, "Target 'grade': --positive names '7'"),
        ({"positive": "grade=3,4"}, "'4' applies to no target.* 'grade=4'"),
        ({"classes": "1,2,3"}, "none of the targets has just these classes"),
        ({"where": "ill=1"}, "Target 'ill': All rows .* are of one class"),
    ],
)
def test_what_cannot_be_meant_is_refused(tmp_path, options, said):
    with pytest.raises(InputError, match=said):
        distclass.train(findings(), tmp_path / "model", **{"targets": TARGETS} | options, dry_run=True)


@pytest.mark.slow
def test_predictions_with_rules_and_groups_equal_those_of_single_models(tmp_path, client):
    how = {"members": "nb,knn", "folds": 3, "sensitivity": 0.8, "per_group": "max", "nearest": True}
    positives = {"ill": 1, "grade": "3,4", ODD: "big, round"}
    new = findings(1).assign(w=lambda rows: rows["w"].mask(rows.index == 3, 99))
    distclass.train(
        findings(), tmp_path / "m", targets=TARGETS, positive=["ill=1", 3, 4, "big, round"], **how
    )
    scoring = {"memberships": True, "settings": {"chunk_rows": 50}, "client": client}
    result = distclass.predict(tmp_path / "m", new, tmp_path / "all", **scoring)
    several, inspected = distclass.read(tmp_path / "all"), distclass.inspect(tmp_path / "all", verify=True)
    for target, positive in positives.items():
        distclass.train(
            alone(findings(), target),
            tmp_path / "one",
            label=target,
            positive=positive,
            overwrite=True,
            **how,
        )
        expected = distclass.predict(tmp_path / "one", new, tmp_path / "p", overwrite=True, **scoring)
        assert_same_answers(several, distclass.read(tmp_path / "p"), target)
        assert result["targets"][target].keys() == expected.keys()
        for key in ("accuracy", "labelled", "predicted", "decided", "unfamiliar"):
            assert result["targets"][target][key] == inspected["targets"][target][key] == expected[key]
        assert result["targets"][target]["per_group"] == expected["per_group"]
    assert "'w' is far above" in several["unfamiliar"][3]
    flagged = several[[f"{name}.unfamiliar" for name in TARGETS]].notna().any(axis=1)
    assert several["unfamiliar"].notna().equals(flagged)


@pytest.mark.slow
def test_a_store_serves_all_targets_some_or_one(model, tmp_path):
    store, table = tmp_path / "store", findings()
    ingested = distclass.ingest(model.parent / "cases.csv", store, targets=TARGETS)
    assert ingested["targets"]["grade"]["unlabelled"] == table["grade"].isna().sum()
    assert distclass.read(store)[ODD].tolist() == table[ODD].tolist()
    assert (
        distclass.train(store, tmp_path / "all", **FAST)["model_id"] == distclass.inspect(model)["model_id"]
    )
    some = distclass.train(store, tmp_path / "some", targets=[ODD, "ILL"], where="grade>=2", **FAST)
    assert (list(some["targets"]), some["rows"]) == ([ODD, "ill"], (table["grade"] >= 2).sum())
    one = distclass.train(store, tmp_path / "one", label="ill", **FAST)
    assert (one["columns"], sum(one["classes"].values())) == (list("wxyz"), 180)
    distclass.ingest(findings(1), tmp_path / "new", targets=["grade", "ill"], drop=ODD)
    scored = [
        distclass.predict(tmp_path / name, tmp_path / "new", tmp_path / f"{name}.p")
        for name in ("all", "one")
    ]
    assert scored[0]["targets"]["ill"]["accuracy"] == scored[1]["accuracy"]
    assert "accuracy" not in scored[0]["targets"][ODD]
    assert distclass.predict(model, store, tmp_path / "known")["targets"]["ill"]["known"] == 180
    assert distclass.inspect(tmp_path / "known")["targets"]["grade"]["known"] == table["grade"].notna().sum()


@pytest.mark.slow
def test_no_target_reaches_another_through_a_sheet_or_a_copy(tmp_path):
    table = findings()
    table[["id", *TARGETS]].to_csv(tmp_path / "sheet.csv", index=False)
    data = table.assign(again=table["ill"] * 5.5).drop(columns=ODD)
    result = distclass.train(data, tmp_path / "m", targets=TARGETS, label_file=tmp_path / "sheet.csv", **FAST)
    assert [own["columns"] for own in result["targets"].values()] == [list("wxyz")] * 3
    assert result["targets"]["grade"]["classes"] == {
        str(n): (table["grade"] == n).sum() for n in (1, 2, 3, 4)
    }


@pytest.mark.slow
def test_patients_that_one_target_gives_away_stay_in_one_fold(tmp_path):
    random, person = np.random.default_rng(0), np.repeat(np.arange(60), 4)
    table = pd.DataFrame(
        random.normal(size=(60, 6))[person] + random.normal(0, 0.3, (240, 6)), columns=list("uvwxyz")
    )
    table = table.assign(
        id=[f"s{n:03d}_{at}" for at, n in enumerate(person)], noise=random.integers(2, size=240)
    )
    table["ill"] = (
        pd.Series(random.integers(2, size=60)[person]).where(np.arange(240) % 4 > 0).astype("Int64")
    )
    result = distclass.evaluate(table, tmp_path / "r", targets="noise,ill", outer_folds=3, **FAST)
    assert "hidden_key" in result["targets"]["ill"]["linked"]
    assert distclass.read(tmp_path / "r")["fold"].groupby(person).nunique().max() == 1


@pytest.mark.slow
def test_one_evaluation_has_shared_folds_and_the_figures_of_scikit_learn(tmp_path):
    how = {"targets": TARGETS, "outer_folds": 3, "repeats": 2, "positive": "ill=1,3,4", **FAST}
    result = distclass.evaluate(findings(), tmp_path / "r", **how)
    table, areas = distclass.read(tmp_path / "r"), []
    assert len(table) == 360
    assert table.groupby(["repeat", "group"])["fold"].nunique().max() == 1
    for target, own in result["targets"].items():
        rows = table.dropna(subset=f"{target}.truth")
        scores = [
            np.mean(
                [
                    metrics.roc_auc_score(
                        each[f"{target}.truth"].astype(str).str.removesuffix(".0") == name,
                        each[f"{target}.p_{name}"],
                    )
                    for name in own["classes"]
                ]
            )
            for _, each in rows.groupby("repeat")
        ]
        areas.append(np.mean(scores))
        assert (own["rows"], own["fused"]["auc"]) == (len(rows) // 2, pytest.approx(areas[-1]))
    low, high = result["mean"]["intervals"]["auc"]
    assert low < result["mean"]["auc"] == pytest.approx(np.mean(areas))
    assert (
        0
        < high - low
        < np.mean([np.ptp(own["fused"]["intervals"]["auc"]) for own in result["targets"].values()])
    )
    assert json.loads((tmp_path / "r/metrics.json").read_text())["mean"] == result["mean"]

    page = (tmp_path / "r/report.html").read_text()
    links = dict(re.findall(r'<a href="(targets/[^"]+)">(.*?)</a>', page))
    assert [html.unescape(name) for name in links.values()] == TARGETS
    for text in (page, *((tmp_path / "r" / link).read_text() for link in links)):
        assert not re.search(r"<b>kind|case0x|person0x", text)
    assert [any("no label" in text for text in own["warnings"]) for own in result["targets"].values()] == [
        0,
        1,
        0,
    ]

    other = distclass.evaluate(findings(), tmp_path / "s", **how | {"members": "logistic", "repeats": 1})
    paired = distclass.diff(tmp_path / "r", tmp_path / "s")["targets"]["grade"]["paired"]
    gain = (
        other["targets"]["grade"]["fused"]["positive_auc"]
        - result["targets"]["grade"]["fused"]["positive_auc"]
    )
    assert paired["new_minus_old"]["positive_auc"] == pytest.approx(gain)


@pytest.mark.slow
def test_validation_is_of_the_targets_that_have_labels(model, tmp_path):
    new = findings(1).drop(columns="ill").assign(grade=lambda rows: rows["grade"].mask(rows.index == 0, 9))
    result = distclass.validate(model, new, tmp_path / "r")
    scored = distclass.predict(model, new, tmp_path / "p")
    assert list(result["targets"]) == ["grade", ODD]
    assert any("has no labels of 'ill'" in text for text in result["warnings"])
    assert result["targets"]["grade"]["fused"]["accuracy"] == pytest.approx(
        scored["targets"]["grade"]["accuracy"]
    )
    assert re.match("Target 'grade': .* not classes of the model.*9", scored["warnings"][-1])


@pytest.mark.slow
def test_several_positive_classes_are_scored_by_the_sum_of_their_posteriors(tmp_path):
    table = alone(findings(), "grade").dropna()
    how = {"label": "grade", "positive": "4,3", "sensitivity": 0.8, **FAST}
    result = distclass.evaluate(table, tmp_path / "r", outer_folds=3, prevalence=0.1, per_group="max", **how)
    rows, fused = distclass.read(tmp_path / "r"), result["fused"]
    is_case, score, is_called = rows["truth"] >= 3, rows["p_3"] + rows["p_4"], rows["label"] >= 3
    assert result["positive"] == ["3", "4"]
    assert fused["positive_auc"] == pytest.approx(metrics.roc_auc_score(is_case, score))
    assert fused["average_precision"] == pytest.approx(metrics.average_precision_score(is_case, score))
    assert fused["auc"] == pytest.approx(
        metrics.roc_auc_score(rows["truth"], rows.filter(regex="^p_"), multi_class="ovr")
    )
    assert (fused["sensitivity"], fused["npv"]) == pytest.approx(
        (is_called[is_case].mean(), 1 - is_case[~is_called].mean())
    )
    for key in ("positive_auc", "sensitivity", "specificity", "ppv", "npv"):
        assert fused["intervals"][key][0] < fused[key] < fused["intervals"][key][1]
    groups = rows.assign(is_case=is_case, score=score).groupby("group")
    of_groups = groups[["is_case", "score"]].max()
    assert result["per_group"]["fused"]["positive_auc"] == pytest.approx(
        metrics.roc_auc_score(*of_groups.T.values.astype(float))
    )
    is_found = groups["group_decision"].first() != "not 3 or 4"
    assert result["decision"]["sensitivity"] == pytest.approx(is_found[of_groups["is_case"]].mean())
    assert "AUC for “3 or 4”" in (tmp_path / "r/report.html").read_text()

    cut = distclass.train(table, tmp_path / "m", **how)["decision"]["thresholds"]["positive_from"]
    new = distclass.load_model(tmp_path / "m").predict_frame(findings(1)).query("unfamiliar.isna()")
    assert (new["decision"] == "3 or 4").equals(new["p_3"] + new["p_4"] >= cut)


@pytest.fixture
def eyes(tmp_path):
    """Thirty pictures. The sheet has two rows for the first, which differ."""
    random = np.random.default_rng(0)
    (tmp_path / "images").mkdir()
    sheet = pd.DataFrame(
        {"file": [f"{n}.png" for n in range(30)], "bright": [0, 1] * 15, "grade": [1, 2, 3] * 10}
    )
    for name, bright, grade in sheet.values:
        pixels = random.normal(60 + 100 * bright, 8, (16, 16)) + 25 * grade * (np.arange(16) < 8)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(tmp_path / "images" / name)
    again = pd.DataFrame({"file": ["0.png"], "bright": [1], "grade": [2]})
    pd.concat([sheet, again]).to_csv(tmp_path / "sheet.csv", index=False)
    return tmp_path


@pytest.mark.slow
def test_a_job_decodes_each_picture_once_and_ranks_a_sheets_labels_by_target(eyes):
    reading = "data = 'images'\nlabel_file = 'sheet.csv'"
    (eyes / "job.toml").write_text(
        f"[train]\n{reading}\ntargets = ['bright', 'grade']\npositive = 'bright=1,2,3'\nextractor = 'pixels'\n"
        f"pixels.size = 4\nmembers = 'nb'\nmodel = 'model'\n[predict]\n{reading}\noutput = 'out'"
    )
    first = distclass.run(eyes / "job.toml")
    trained = first["steps"]["train"]["targets"]
    assert (trained["bright"]["classes"], trained["grade"]["classes"]) == (
        {"0": 14, "1": 16},
        {"1": 9, "2": 11, "3": 10},
    )
    assert distclass.read(eyes / "out").set_index("id").loc[
        "0.png", ["bright.truth", "grade.truth"]
    ].tolist() == [1, 2]
    Image.new("L", (16, 16), 90).save(eyes / "images/new.png")
    (eyes / "job.toml").write_text(f"[predict]\n{reading}\nmodel = 'model'\noutput = 'out'")
    second = distclass.run(eyes / "job.toml")
    assert [(each["extracted"], each["scored"]) for each in (first, second)] == [(30, 30), (1, 1)]
    assert second["targets"]["grade"]["known"] == 30
    assert pd.read_parquet(second["changes"])[["id", "target", "change"]].values.tolist() == [
        ["new.png", "bright", "added"],
        ["new.png", "grade", "added"],
    ]


@pytest.mark.slow
def test_one_ruined_target_holds_the_night_back_and_so_does_a_lost_one(tmp_path):
    def night(table, **labels):
        distclass.train(table, tmp_path / "model", overwrite=True, **labels, **FAST)
        try:
            return distclass.run(tmp_path / "job.toml"), ""
        except DistclassError as error:
            return error.result, str(error)

    findings(1).to_csv(tmp_path / "new.csv", index=False)
    (tmp_path / "job.toml").write_text(
        "[validate]\nmodel = 'model'\ndata = 'new.csv'\nreport = 'report'\n"
        "[predict]\nmodel = 'model'\ndata = 'new.csv'\noutput = 'out'"
    )
    pair = findings().drop(columns="grade")
    assert night(pair, targets=["ill", ODD])[0]["published"]
    result, said = night(pair.assign(ill=1 - pair["ill"]), targets=["ill", ODD])
    tripped = {
        name: [key for key, gate in own["gates"].items() if gate["tripped"]]
        for name, own in result["targets"].items()
    }
    assert tripped == {"ill": ["max_changed", "worse_model"], ODD: []}
    assert said.count("for 'ill'") == 2
    assert "<b>kind" not in Path(result["report"]).read_text()
    changes = pd.read_parquet(result["changes"])
    assert (set(changes["target"]), len(changes), result["changed"]) == ({"ill"}, 180, 180)

    result, said = night(alone(findings(), "ill"), label="ill")
    assert (result["models"]["verdict"], "max_changed" in said) == ("alike", True)
    assert any("had the column 'ill.label'" in text for text in result["warnings"])
    distclass.run(tmp_path / "job.toml", accept=result["run_id"])
    result, said = night(pair, targets=["ill", ODD])
    assert (result["targets"]["ill"]["models"]["verdict"], "max_changed" in said) == ("alike", True)


@pytest.mark.slow
def test_a_case_takes_the_highest_label_of_each_target_also_from_a_model(eyes):
    sheet = pd.read_csv(eyes / "sheet.csv")[:30].assign(case=np.arange(30) // 2)
    sheet = sheet.assign(
        bright=(sheet.index % 4 == 1) * 1, grade=(sheet["case"] % 3).mask(sheet.index == 0, 2)
    )
    sheet.to_csv(eyes / "sheet.csv", index=False)
    how = {"targets": "bright,grade", "positive": "bright=1", "classes": "2,1,0", "case": "case", **FAST}
    distclass.train(eyes / "images", eyes / "m", label_file=eyes / "sheet.csv", extractor="pixels", **how)
    found = distclass.load_model(eyes / "m").predict_frame(eyes / "images", label_file=eyes / "sheet.csv")
    found, cases = found.sort_values("id", key=lambda ids: ids.astype(int)), sheet.groupby("case")
    assert found["bright.truth"].tolist() == cases["bright"].max().tolist()
    assert found["grade.truth"].tolist() == cases["grade"].min().tolist()


@pytest.mark.slow
def test_a_target_is_no_feature_of_a_store_nor_of_a_jobs_evaluation(tmp_path):
    table = findings().assign(rare=(np.arange(180) % 30 == 0) * 1).drop(columns=[ODD, "grade"])
    table.to_csv(sheet := tmp_path / "cases.csv", index=False)
    distclass.ingest(table, tmp_path / "store", label="ill")
    result = distclass.train(tmp_path / "store", tmp_path / "m", label_file=sheet, targets="ill,rare", **FAST)
    assert result["targets"]["rare"]["columns"] == list("wxyz")
    (tmp_path / "job.toml").write_text(
        "[train]\ndata='cases.csv'\nmodel='model'\nmembers='nb'\ntargets='ill,rare'\npositive='ill=1,rare=1'\n"
        "[evaluate]\nreport='report'\ntargets='ill'\nouter_folds=2\n"
    )
    assert distclass.run(tmp_path / "job.toml")["steps"]["evaluate"]["targets"]["ill"]["features"] == 4


@pytest.mark.slow
def test_a_target_that_one_side_cannot_answer_for_is_named(model, tmp_path):
    rows = pd.concat([findings()[:40], findings(1, 60).assign(grade=pd.NA).astype({"grade": "Int64"})])
    result = distclass.validate(model, rows.reset_index(drop=True), tmp_path / "r")
    assert list(result["targets"]) == ["ill", ODD]
    distclass.train(findings().drop(columns=ODD), tmp_path / "two", targets="ill,grade", **FAST)
    for name, own in (("old", model), ("new", tmp_path / "two")):
        distclass.predict(own, findings(1, 20), tmp_path / name)
    [said] = distclass.diff(tmp_path / "old", tmp_path / "new")["warnings"]
    assert said.startswith(f"Only the old predictions have the target {ODD!r}")
