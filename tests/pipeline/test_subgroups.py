"""--by, --hold-out and --importance, each against the written predictions or a model that is scored by hand."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.stats import norm
from sklearn import metrics

import distclass
from distclass import InputError
from distclass.cli import summaries
from distclass.evaluation import importance, planning
from distclass.evaluation.factors import Asked, Factor
from distclass.report import wording
from distclass.report.method import method
from distclass.store.schema import Feature, Schema
from tests.samples import SCREENING, clinic, read

pytestmark = [
    pytest.mark.usefixtures("no_report"),
    pytest.mark.filterwarnings("ignore::distclass.DistclassWarning"),
]


@pytest.fixture
def evaluate(client, tmp_path):
    def run(data, **options):
        return distclass.evaluate(data, tmp_path / "r", overwrite=True, client=client, **SCREENING | options)

    return run


def test_each_subgroup_is_measured_as_all_cases_are(evaluate, tmp_path):
    data = clinic(480)
    data.loc[:9, "age"], data.loc[10:13, "label"] = None, None
    result = evaluate(data, by="SEX,age:50:70", drop=["sex", "site"], sensitivity=0.9, outer_folds=2)
    table = read(tmp_path / "r/predictions")
    assert result["features"] == 4 and list(table["sex"]) == list(data.dropna(subset="label")["sex"])
    bands = pd.cut(table["age"], [0, 50, 70, 99], right=False, labels=["<50", "50 to <70", ">=70"])
    for column, levels in {
        "sex": table["sex"],
        "age": bands.cat.add_categories("(missing)").fillna("(missing)"),
    }.items():
        assert list(result["by"][column]) == [name for name, _ in table.groupby(levels, observed=True)]
        for name, rows in table.groupby(levels, observed=True):
            found, ill = result["by"][column][name], rows["truth"] == "ill"
            assert (
                found.keys() >= result["fused"].keys()
                and found["intervals"].keys() == result["fused"]["intervals"].keys()
            )
            assert (found["rows"], found["groups"]) == (len(rows), rows["group"].nunique())
            assert found["auc"] == pytest.approx(metrics.roc_auc_score(ill, rows["p_ill"]))
            assert found["specificity"] == pytest.approx((rows["label"][~ill] == "well").mean())
            assert found["decision"]["sensitivity"] == pytest.approx((rows["decision"][ill] == "ill").mean())
    men, women = (result["by"]["sex"][name]["decision"]["specificity"] for name in "MF")
    assert f"specificity differs by sex: {men:.1%} (M) against {women:.1%} (F)." in " ".join(
        wording.verdict(result)
    )


def test_a_groups_verdict_counts_in_each_subgroup_that_has_a_row_of_it(evaluate):
    data = clinic().assign(eye=["left", "right"] * 120)
    result = evaluate(
        data, by="eye", drop=[*SCREENING["drop"], "eye"], sensitivity=0.8, per_group="max", outer_folds=2
    )
    found = [each["decision"]["sensitivity"] for each in (result, *result["by"]["eye"].values())]
    assert found == [result["per_group"]["decision"]["sensitivity"]] * 3


def test_the_columns_may_lie_in_a_store_or_a_sheet_or_be_a_stores_features(evaluate, client, tmp_path):
    data, options = clinic(), {"by": "sex,age:60", "outer_folds": 2}
    expected = evaluate(data, **options)["by"]
    data.to_csv(tmp_path / "sheet.csv", index=False)
    for number, (ingested, given) in enumerate(
        [
            ({"keep": "sex,age", "drop": SCREENING["drop"]}, {"drop": ()}),
            ({"drop": SCREENING["drop"]}, {"drop": (), "label_file": tmp_path / "sheet.csv"}),
            ({}, {}),
        ]
    ):
        distclass.ingest(data, tmp_path / str(number), client=client, **ingested)
        assert evaluate(tmp_path / str(number), **options, **given)["by"] == expected


@pytest.mark.parametrize(
    ("given", "cuts"),
    [
        (["age:60", " sex "], {"age": [60], "sex": []}),
        (["age:60", "40", "sex"], {"age": [40, 60], "sex": []}),
        (["a:b:-1.5", "time:nan", "2020"], {"a:b": [-1.5], "time:nan": [], "2020": []}),
    ],
)
def test_cuts_are_read_as_users_type_them(given, cuts):
    assert Asked.of(given).cuts == cuts


def test_values_are_sorted_and_cut_as_numbers_however_they_are_stored():
    assert Factor.of("grade", pa.array([10.0, 2.0, None, np.nan]), "--by").levels == ["2", "10", "(missing)"]
    assert Factor.of("sex", pa.array(["M ", "NA", "M", "F"]).dictionary_encode(), "--by").codes.tolist() == [
        1,
        2,
        1,
        0,
    ]
    assert Factor.of("day", pa.array([0, 1], pa.timestamp("ms")), "--by").levels == [
        "1970-01-01",
        "1970-01-01 00:00:00.001",
    ]
    for values in (pa.array(["0,69", "0,7", "NA"]), pa.array([0.69, 0.7, None], pa.float32())):
        assert Factor.cut("dose", values, [0.7], "--by").codes.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "signal"}, "over 100 values, the limit. Cut it, as in --by signal:60"),
        ({"by": "sex:1"}, "cuts 'sex', which holds 'M'"),
        ({"by": "age:50,age:60"}, "two sets of cuts"),
        ({"hold_out": "sight"}, r"no column 'sight' \(--hold-out\)"),
        ({"hold_out": "site", "outer_folds": 3}, "--outer-folds 3 and --hold-out are two ways"),
        ({"hold_out": "site", "where": "site=west"}, "only the value 'west'"),
        ({"hold_out": "label"}, "Without the label 'ill', too little of class 'ill'"),
        ({"hold_out": "ward"}, "'ward' is empty in 239 labelled rows"),
        ({"prevalence": 0.1, "positive": None}, "--prevalence needs --positive"),
    ],
)
def test_bad_input_is_refused_before_any_fitting(evaluate, monkeypatch, options, message):
    monkeypatch.setattr(planning, "fit_model", lambda *_: pytest.fail("a model was fitted"))
    with pytest.raises(InputError, match=message):
        evaluate(clinic().assign(ward=pd.Series(["a"])), **options)


def test_a_held_out_site_is_no_feature_and_no_patient_is_on_both_sides(
    evaluate, client, tmp_path, monkeypatch
):
    data, learnt, fit = clinic(), [], planning.fit_model
    data.loc[0, "site"] = "west"
    monkeypatch.setattr(
        planning, "fit_model", lambda *given, **how: learnt.append(given[1]) or fit(*given, **how)
    )
    result = evaluate(data, hold_out="site", drop=["sex", "age"], per_group="max")
    table = read(tmp_path / "r/predictions")
    assert table.groupby("fold")["site"].unique().map(list).tolist() == [["north"], ["south"], ["west"]]
    expected = [set(data["id"][~data["group"].isin(rows["group"])]) for _, rows in data.groupby("site")]
    assert sorted(sorted(each.ids) for each in learnt) == sorted(map(sorted, expected))
    assert (result["features"], result["set_aside"]["site"]) == (3, "named by --hold-out")
    assert "1 of the groups have rows under several values" in result["warnings"][0]
    assert (list(result["by"]["site"]), result["per_group"]["groups"]) == (["north", "south", "west"], 121)
    assert "leave-one-site-out" in method(result)
    distclass.ingest(data, tmp_path / "store", drop=["sex", "age"], client=client)
    assert evaluate(tmp_path / "store", hold_out="site", drop=())["by"] == result["by"]


@pytest.mark.parametrize("how", [{"hold_out": "site"}, {"group": "site", "outer_folds": 4}])
@pytest.mark.slow
def test_sites_that_differ_only_in_their_prevalence_get_their_own_figures(evaluate, tmp_path, how):
    random, sites = np.random.default_rng(0), np.repeat(np.arange(4), 500)
    ill = random.random(2000) < np.array([0.15, 0.2, 0.8, 0.85])[sites]
    data = pd.DataFrame(
        {"weak": random.normal(size=2000) + 0.3 * ill, "site": sites, "label": np.where(ill, "ill", "well")}
    )
    result = evaluate(data, drop=(), **how)
    table, fused = read(tmp_path / "r/predictions"), result["fused"]
    own = [metrics.roc_auc_score(rows["truth"] == "ill", rows["p_ill"]) for _, rows in table.groupby(sites)]
    assert [each["auc"] for each in result["by"]["site"].values()] == pytest.approx(own)
    assert fused["auc"] < 0.35 and fused["within_auc"] == pytest.approx(np.mean(own))
    true = norm.cdf(0.3 / 2**0.5)
    assert fused["intervals"]["within_auc"][0] <= true <= fused["intervals"]["within_auc"][1]
    words = " ".join(wording.verdict(result))
    assert f"within each held-out site is {fused['within_auc']:.3f}" in words and "AUC runs, by site" in words
    is_clear = fused["intervals"]["accuracy"][1] < result["baseline"]["accuracy"]
    assert is_clear == ("hold_out" in how)  # four groups are too few to tell
    assert ("worse" in words, "not clearly different" in words) == (is_clear, not is_clear)
    assert "The pooled AUC is" in result["warnings"][-1]
    (tmp_path / "r").rename(tmp_path / "old")
    balanced = evaluate(data, drop=(), settings={"class_weight": "balanced"}, **how)["fused"]
    compared = distclass.diff(tmp_path / "old", tmp_path / "r")
    assert compared["paired"]["new_minus_old"]["within_auc"] == pytest.approx(
        balanced["within_auc"] - fused["within_auc"]
    )
    assert [line.split("  ")[0] for line in summaries.diff(compared) if "AUC" in line] == ["AUC within sites"]


def test_importance_is_the_rise_of_the_loss_when_a_column_comes_from_other_cases(
    client, tmp_path, monkeypatch
):
    new, drawn, draw = clinic(100, 1, "Q"), [], importance.Shuffling.of
    monkeypatch.setattr(importance.Shuffling, "of", lambda study: drawn.append(draw(study)) or drawn[0])
    distclass.train(clinic(), tmp_path / "m", client=client, **SCREENING)
    found = distclass.validate(tmp_path / "m", new, tmp_path / "r", importance=True, client=client)[
        "importance"
    ]

    def loss(columns):
        shuffled = pd.concat(
            [new.assign(**new.loc[rows, columns].reset_index(drop=True)) for rows in drawn[0].donors]
        )
        posteriors = distclass.load_model(tmp_path / "m").predict_proba(shuffled, client=client)
        is_wrong = (posteriors[:, 0] > 0.5) != (shuffled["label"] == "ill")
        return np.array([metrics.log_loss(shuffled["label"], posteriors), is_wrong.mean()])

    for part, columns in [
        (found["columns"]["signal"], ["signal"]),
        (found["families"]["noise*"], ["noise_1", "noise_2"]),
    ]:
        assert [part["log_loss"], part["accuracy"]] == pytest.approx(loss(columns) - loss([]))


def test_importance_in_outer_folds_finds_the_signal_alone(evaluate):
    columns = evaluate(clinic(), importance=True, outer_folds=2, repeats=2)["importance"]["columns"]
    assert {name: each["intervals"]["log_loss"][0] > 0.02 for name, each in columns.items()} == {
        "signal": True,
        "noise_1": False,
        "noise_2": False,
    }


@pytest.mark.parametrize(
    ("names", "families", "columns"),
    [
        (["age", "bmi"], [], 2),
        (["age", *(f"emb[{n}]" for n in range(300))], ["age", "emb*"], 0),
        (
            [f"original_{kind}_{name}" for kind in ("glcm", "shape") for name in "AB"],
            ["original_glcm*", "original_shape*"],
            4,
        ),
        ([f"x{n}" for n in range(200)], [f"x{n} to x{n + 1}" for n in range(0, 200, 2)], 0),
    ],
)
def test_many_columns_are_shuffled_in_families(names, families, columns):
    schema = Schema(tuple(map(Feature, names)))
    parts = importance.parts_of(schema, *schema.views)
    assert [part.name for part in parts if part.kind == "families"] == families
    assert len(parts) == len(families) + columns


def test_diff_says_when_only_row_numbers_pair_two_files(evaluate, tmp_path):
    for seed in (0, 1):
        clinic(seed=seed).drop(columns="id").to_csv(tmp_path / f"{seed}.csv", index=False)
        evaluate(tmp_path / f"{seed}.csv", outer_folds=2)
        (tmp_path / "r").rename(tmp_path / str(seed))
    assert "paired by their row numbers" in distclass.diff(tmp_path / "0", tmp_path / "1")["warnings"][0]


@pytest.mark.slow
def test_diff_pairs_two_evaluations_by_id(evaluate, tmp_path):
    data, options = clinic(), {"outer_folds": 2, "sensitivity": 0.9}
    old = evaluate(data.assign(signal=data["signal"] + 2 * data["noise_1"] ** 3), repeats=2, **options)
    (tmp_path / "r").rename(tmp_path / "old")
    new = evaluate(data[::-1].reset_index(drop=True), classes="well,ill", **options)
    paired = distclass.diff(tmp_path / "old", tmp_path / "r")["paired"]
    for part, sides, keys in [
        (paired, [old["fused"], new["fused"]], ["accuracy", "auc", "brier"]),
        (paired["decision"], [old["decision"], new["decision"]], ["specificity"]),
    ]:
        for key in keys:
            assert part["new_minus_old"][key] == pytest.approx(sides[1][key] - sides[0][key])
    assert paired["new"]["intervals"]["auc"] == new["fused"]["intervals"]["auc"]
    assert paired["new_minus_old"]["intervals"]["auc"][0] > 0
    assert distclass.diff(tmp_path / "r", tmp_path / "r")["paired"]["new_minus_old"]["intervals"]["auc"] == [
        0,
        0,
    ]
    evaluate(data.assign(label=data["label"].to_numpy()[::-1]), outer_folds=2)
    unpaired = distclass.diff(tmp_path / "old", tmp_path / "r")
    assert unpaired["paired"] is None and "ids have another true class" in unpaired["warnings"][0]
