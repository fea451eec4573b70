"""A decision rule, from `train` to the columns of `predict` and the rates of `evaluate`."""

import json

import numpy as np
import pandas as pd
import pytest

import distclass
from distclass import DistclassWarning, InputError
from distclass.cli import summaries
from distclass.report import wording
from tests.samples import SCREENING, cases, clinic, read

RULE = {"sensitivity": 0.9, "specificity": "90%", "coverage": 0.9}
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]


@pytest.fixture(scope="module")
def trained(client, tmp_path_factory):
    return distclass.train(
        clinic(), tmp_path_factory.mktemp("rule") / "model", client=client, **SCREENING, **RULE
    )


def test_the_columns_follow_from_the_stored_thresholds(trained, client, tmp_path):
    new = clinic(seed=1, prefix="Q")
    new.loc[5, "signal"] = np.inf
    with pytest.warns(DistclassWarning, match="no prediction"):
        result = distclass.predict(trained["model"], new, tmp_path / "out", client=client)
    table, cuts = read(tmp_path / "out"), trained["decision"]["thresholds"]
    assert table.loc[5, ["decision", "plausible"]].isna().all()
    table = table.drop(index=5)
    calls = [table["p_ill"] >= cuts["positive_from"], table["p_ill"] < cuts["negative_below"]]
    assert list(table["decision"]) == np.select(calls, ["ill", "well"], "review").tolist()
    for name, floor in cuts["plausible_from"].items():
        assert [name in own for own in table["plausible"]] == list(table[f"p_{name}"] >= floor)
    assert result["decided"] == table["decision"].value_counts().to_dict() and len(result["decided"]) == 3
    assert distclass.inspect(tmp_path / "out")["decided"] == result["decided"]
    assert distclass.inspect(trained["model"], verify=True)["decision"] == trained["decision"]
    assert f"review ({result['decided']['review']})" in "\n".join(summaries.predictions(result))
    assert f"review from {cuts['negative_below']:.3g}" in "\n".join(summaries.model(trained))


def test_a_rule_changes_the_id_and_no_posterior(trained, client, tmp_path):
    plain = distclass.train(clinic(), tmp_path / "plain", client=client, **SCREENING)
    with_rule, without = (
        distclass.load_model(each["model"]).predict_frame(clinic(20, 1, "Q"), client=client)
        for each in (trained, plain)
    )
    assert plain["model_id"] != trained["model_id"] and "decision" not in plain
    pd.testing.assert_frame_equal(
        with_rule.drop(columns=["decision", "plausible", "model_id"]), without.drop(columns="model_id")
    )


def test_of_several_classes_the_others_are_not_the_positive_one(client, tmp_path):
    numbered = cases().replace({"label": {"a": 1, "b": 2, "c": 3}}).astype({"label": int})
    distclass.train(
        numbered, tmp_path / "m", members="nb", positive=2, specificity=0.8, coverage=0.8, client=client
    )
    found = distclass.load_model(tmp_path / "m").predict_frame(
        cases(seed=1).drop(columns="label"), client=client
    )
    assert set(found["decision"]) == {"2", "not 2"}
    assert set(np.concatenate(found["plausible"])) == {1, 2, 3}


def test_a_rule_for_groups_decides_groups_and_says_so_of_rows(client, tmp_path):
    distclass.train(clinic(), tmp_path / "m", sensitivity=0.9, per_group="max", client=client, **SCREENING)
    new, model = clinic(seed=1, prefix="Q"), distclass.load_model(tmp_path / "m")
    result = distclass.predict(model, new, tmp_path / "out", per_group="max", client=client)
    table = read(tmp_path / "out")
    any_eye = (table["decision"] == "ill").groupby(table["group"]).transform("any")
    assert list(table["group_decision"] == "ill") == list(any_eye)
    assert (result["per_group"]["decided"]["ill"], result["warnings"]) == (any_eye.sum() / 2, [])
    pd.testing.assert_frame_equal(model.predict_frame(new, per_group="max", client=client), table)
    with pytest.warns(DistclassWarning, match=r"fitted for groups \(--per-group max\)"):
        distclass.predict(model, new, tmp_path / "rows", per_group="mean", client=client)


@pytest.mark.parametrize("per_group", [None, "mean"])
def test_evaluate_gives_the_rates_of_each_folds_own_rule(client, tmp_path, per_group):
    options = {"outer_folds": 3, "repeats": 2, "per_group": per_group, "prevalence": 0.1, **SCREENING, **RULE}
    result = distclass.evaluate(clinic(), tmp_path / "r", client=client, **options)
    table, prefix = read(tmp_path / "r/predictions"), "group_" * bool(per_group)
    table = table.drop_duplicates(["repeat", "group"]) if per_group else table
    ill, call, sets = table["truth"] == "ill", table[f"{prefix}decision"], table[f"{prefix}plausible"]
    is_covered = pd.Series(
        [truth in own for truth, own in zip(table["truth"], sets, strict=True)], table.index
    )
    expected = {
        "sensitivity": (call[ill] != "well").mean(),
        "specificity": (call[~ill] != "ill").mean(),
        "review": (call == "review").mean(),
        "ruled_in": (call[ill] == "ill").mean(),
        "ruled_out": (call[~ill] == "well").mean(),
        "ppv": ill[call == "ill"].groupby(table["repeat"]).mean().mean(),
        "npv": (~ill)[call == "well"].groupby(table["repeat"]).mean().mean(),
        "set_size": sets.map(len).mean(),
        "single": (sets.map(len) == 1).mean(),
    }
    rule = result["decision"]
    assert {key: rule[key] for key in expected} == pytest.approx(expected)
    assert all(rule["intervals"][key][0] < rule[key] < rule["intervals"][key][1] for key in expected)
    assert rule["coverage"] == pytest.approx(is_covered.groupby(table["truth"]).mean().to_dict())
    assert (rule["of"], rule["cases"]) == (("groups", 120) if per_group else ("rows", 240))
    weights = np.where(ill, 0.1 / ill.mean(), 0.9 / (~ill).mean())
    assert result["prevalence"]["decision"]["review"] == pytest.approx(
        np.average(call == "review", weights=weights)
    )
    lowest_called = table[call == "ill"].groupby(["repeat", "fold"])[f"{prefix}p_ill"].min()
    assert (
        lowest_called.min() < table.loc[call != "ill", f"{prefix}p_ill"].max()
    )  # so the folds' thresholds differ
    lines = list(summaries.evaluation(result))
    first = next(at for at, line in enumerate(lines) if line.startswith("The fused"))
    assert ["AUC" in lines[first], "sensitivity" in lines[first + 1], "specificity" in lines[first + 2]] == [
        True
    ] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensitivity": 0.9, "positive": None}, "--sensitivity needs --positive"),
        ({"sensitivity": 95}, "--sensitivity cannot be 95: it should lie between 0 and 1"),
        ({"coverage": 1}, "--coverage cannot be 1"),
        ({"specificity": "nan"}, "--specificity cannot be 'nan'"),
        ({"sensitivity": 0.95, "settings": {"decision.confidence": 0.95}}, "at least 59 groups of 'ill'"),
        ({"sensitivity": 0.9, "settings": {"decision.confidence": 95}}, "decision.confidence cannot be 95"),
    ],
)
@pytest.mark.parametrize("verb", ["train", "evaluate"])
def test_what_cannot_be_had_is_refused_even_in_a_dry_run(verb, options, message, client, tmp_path):
    with pytest.raises(InputError, match=message):
        getattr(distclass, verb)(
            clinic(), tmp_path / "out", dry_run=True, client=client, **SCREENING | options
        )


def test_options_of_a_rule_are_named_where_there_is_none(client, tmp_path):
    idle = {"per_group": "max", "settings": {"decision.confidence": 0.9}}
    with pytest.warns(DistclassWarning):
        result = distclass.train(clinic(), tmp_path / "m", dry_run=True, client=client, **SCREENING, **idle)
    assert [text.split(" has no effect")[0] for text in result["warnings"]] == [
        "The setting 'decision.confidence'",
        "--per-group",
    ]


def test_a_job_trains_validates_and_counts_the_decisions_that_change(client, tmp_path):
    clinic().to_csv(tmp_path / "known.csv", index=False)
    clinic(seed=1, prefix="Q").to_csv(tmp_path / "new.csv", index=False)

    def night(sensitivity):
        (tmp_path / "job.toml").write_text(
            "[train]\ndata = 'known.csv'\nmodel = 'model'\nmembers = 'nb'\ndrop = ['sex', 'age', 'site']\n"
            f"positive = 'ill'\nsensitivity = '{sensitivity}%'\ndecision.confidence = 0.6\n"
            "[validate]\ndata = 'new.csv'\nreport = 'report'\nby = ['sex', 'age:60']\n"
            "[predict]\ndata = 'new.csv'\noutput = 'scores'\n"
        )
        return distclass.run(tmp_path / "job.toml", client=client)

    first, same, keener = night(70), night(70), night(90)
    assert [each["steps"]["validate"]["skipped"] for each in (first, same, keener)] == [False, True, False]
    assert list(keener["steps"]["validate"]["by"]) == ["sex", "age"]
    before, after = (read(each["predictions"]) for each in (first, keener))
    moved = after["id"][before["decision"] != after["decision"]].tolist()
    assert [each["changed_decisions"] for each in (first, same, keener)] == [0, 0, len(moved)]
    assert (keener["changed"], keener["decision_transitions"]) == (
        0,
        [{"from": "well", "to": "ill", "rows": len(moved)}],
    )
    changes = read(keener["changes"])
    assert list(changes["id"]) == moved
    assert changes[["change", "cause", "new_decision"]].drop_duplicates().values.tolist() == [
        ["decision", "model", "ill"]
    ]
    with open(keener["report"]) as page:
        assert f"<strong>{len(moved)}</strong>changed decision" in page.read()
    assert (
        f'"}} {len(moved)}\n' in (tmp_path / "scores/metrics.prom").read_text().split("changed_decisions{")[1]
    )
    compared = distclass.diff(first["predictions"], keener["predictions"], out=tmp_path / "changes.parquet")
    pd.testing.assert_frame_equal(read(tmp_path / "changes.parquet"), changes)
    assert f"Changed decisions: {len(moved)}: well to ill" in "\n".join(summaries.diff(compared))
    assert "[validate] done" in "\n".join(summaries.run(json.loads(json.dumps(keener))))


def test_changed_decisions_trip_the_gate_and_a_lost_rule_is_warned_of(trained, client, tmp_path):
    clinic(seed=1, prefix="Q").to_csv(tmp_path / "new.csv", index=False)

    def night(model):
        job = f"[predict]\nmodel = '{model}'\ndata = 'new.csv'\noutput = 'scores'\n[gates]\nmax_changed = 0.01\n"
        (tmp_path / "job.toml").write_text(job)
        return distclass.run(tmp_path / "job.toml", client=client)

    night(trained["model"])
    distclass.train(clinic(), tmp_path / "other", sensitivity=0.6, client=client, **SCREENING)
    with pytest.raises(distclass.DistclassError, match="changed their label or decision"):
        night(tmp_path / "other")
    distclass.train(clinic(), tmp_path / "plain", client=client, **SCREENING)
    with pytest.warns(DistclassWarning, match="had the column `decision`"):
        assert night(tmp_path / "plain")["changed_decisions"] is None


def test_a_rare_class_of_many_rows_gives_the_rule_what_it_needs_or_is_refused_at_once(client, tmp_path):
    X, options = (
        np.random.default_rng(0).normal(size=(3000, 2)),
        {"members": "nb", "positive": 1, "client": client},
    )
    options |= {"sensitivity": 0.95, "settings": {"decision.confidence": 0.95, "tune_rows": 1000}}
    with pytest.raises(InputError, match=r"fits the rule has 50\. Use --set tune_rows=3000"):
        distclass.train(X, tmp_path / "m", y=1 * (np.arange(3000) < 100), dry_run=True, **options)
    y = 1 * (np.arange(3000) < 120)
    assert (
        distclass.train(X + 3 * y[:, None], tmp_path / "m", y=y, **options)["decision"]["cases"] == 59 + 288
    )


@pytest.mark.parametrize(
    ("threshold", "text"), [(0.9998012, "0.999801"), (0.51234, "0.512"), (1, "1"), (1.234e-5, "1.23e-05")]
)
def test_a_threshold_near_1_is_not_shown_as_1(threshold, text):
    assert wording.posterior(threshold) == text


def test_a_kept_column_named_decision_is_the_users_own(cases_model, trained, client, tmp_path):
    for name in ("yes", "no"):
        data = cases(seed=1).assign(decision=name)
        result = distclass.predict(cases_model, data, tmp_path / name, keep="decision", client=client)
    assert "decided" not in result and "decided" not in distclass.inspect(tmp_path / "no")
    assert distclass.diff(tmp_path / "yes", tmp_path / "no")["changed_decisions"] is None
    with pytest.raises(InputError, match="the predictions have a column of that name"):
        distclass.predict(trained["model"], clinic().assign(decision=1), tmp_path / "out", keep="decision")
