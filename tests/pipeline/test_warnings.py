"""stderr, the JSON and the report say the same, whichever verb meets the cause."""

import html
import json
import warnings

import numpy as np
import pytest

import distclass
from distclass import DistclassWarning
from tests.samples import cases

EMPTY = "Column 'age' is empty in every row, so the predictions are made without it."


def heard(verb, *arguments, **options):
    """The result, once it is known to list just the warnings that were raised."""
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        result = verb(*arguments, **options)
    assert result["warnings"] == [str(each.message) for each in raised if each.category is DistclassWarning]
    return result


def assert_reported(result, report):
    assert json.loads((report / "metrics.json").read_text())["warnings"] == result["warnings"]
    page, cases = (html.unescape((report / name).read_text()) for name in ("report.html", "cases.html"))
    assert all(text in cases for text in result["warnings"])
    assert all(text in page for text in result["warnings"] if "ids of the test set" not in text)


def test_predict_and_evaluate_name_an_empty_column(cases_model, client, tmp_path):
    new = cases(30, seed=1).assign(age=np.nan).drop(columns="id")
    how = {"max_unfamiliar": False, "client": client}
    assert EMPTY in heard(distclass.predict, cases_model, new, tmp_path / "out", **how)["warnings"]
    with pytest.warns(DistclassWarning, match=EMPTY):
        distclass.load_model(cases_model).predict(new, client=client)
    for repeats in (1, 2):
        how = {"test": new, "members": "nb", "repeats": repeats, "client": client, "overwrite": True}
        result = heard(distclass.evaluate, cases(), tmp_path / "report", **how)
        assert result["warnings"].count(EMPTY) == 1
        assert_reported(result, tmp_path / "report")


def test_a_run_names_an_empty_column_every_night_and_only_if_all_rows_lack_it(cases_model, client, tmp_path):
    job, rows = tmp_path / "job.toml", cases(30, seed=1)
    job.write_text(
        f"[predict]\nmodel = '{cases_model}'\ndata = 'new.csv'\noutput = 'scores'\n"
        "[gates]\nmax_unfamiliar = false\nmax_changed = false\n"
    )
    rows.assign(age=np.nan).to_csv(tmp_path / "new.csv", index=False)
    for scored in (30, 0):
        result = heard(distclass.run, job, client=client)
        folder = tmp_path / "scores" / "runs" / result["run_id"]
        assert (result["scored"], result["warnings"][0], len(result["warnings"])) == (scored, EMPTY, 2)
        assert json.loads((folder / "run.json").read_text())["warnings"] == result["warnings"]
        assert EMPTY in html.unescape((folder / "report.html").read_text())

    rows.to_csv(tmp_path / "new.csv", index=False)
    distclass.run(job, client=client)
    rows.assign(age=rows["age"].where(rows.index > 4)).to_csv(tmp_path / "new.csv", index=False)
    result = heard(distclass.run, job, client=client)
    [said] = result["warnings"]
    assert result["scored"] == 5 and said.startswith("5 of the 30 rows are unlike")


def test_a_column_that_gives_the_label_away_is_in_the_json_and_the_report(client, tmp_path):
    leaky = cases().assign(billing=lambda table: table["label"].map({"a": 1.0, "b": 5.0, "c": 9.0}))
    leaky["billing"] += leaky.index / 100
    how = {"members": "nb", "client": client}
    trained = heard(distclass.train, leaky, tmp_path / "model", **how)
    result = heard(distclass.evaluate, leaky, tmp_path / "report", outer_folds=3, **how)
    for found in (trained, result):
        assert any("'billing' alone gives the label away" in text for text in found["warnings"])
    assert_reported(result, tmp_path / "report")


def test_what_the_outer_folds_warn_of_is_said_once_and_reported(client, tmp_path):
    X, y = np.random.default_rng(0).normal(size=(120, 2)), np.arange(120) % 12 == 0
    how = {"members": "knn", "settings": {"knn.k": 31}, "outer_folds": 3, "client": client}
    result = heard(distclass.evaluate, X, tmp_path / "report", y=y, **how)
    assert sum("No held-out row was given the class True" in text for text in result["warnings"]) == 1
    assert_reported(result, tmp_path / "report")


def test_what_the_headline_figure_hides_is_a_warning_like_any_other(client, tmp_path):
    X, y = np.random.default_rng(0).normal(size=(120, 2)), np.arange(120) % 12 == 0
    how = {"members": "knn", "settings": {"knn.k": 31}, "outer_folds": 3, "client": client}
    result = heard(distclass.evaluate, X, tmp_path / "report", y=y, groups=np.arange(120) // 8, **how)
    recall, few = result["warnings"][-2:]
    assert recall.startswith("The recall of “True” is only 0.0%, on 10 cases. --set class_weight=balanced")
    assert few == "With only 15 groups, the intervals are rough."
    assert_reported(result, tmp_path / "report")
    assert (tmp_path / "report/report.html").read_text().count(few) == 1


@pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
def test_a_filter_hides_no_warning_from_the_result(tmp_path):
    result = distclass.ingest(cases(), tmp_path / "store", settings={"svm.C": 1})
    assert result["warnings"] == ["The setting 'svm.C' has no effect here. Give it to `train`."]


def test_a_loaded_model_says_each_warning_once(cases_model, client, tmp_path):
    cases().assign(note="é").to_csv(tmp_path / "new.csv", index=False, encoding="cp1252")
    with pytest.warns(DistclassWarning, match="read as Windows-1252") as raised:
        distclass.load_model(cases_model).predict(tmp_path / "new.csv", client=client)
    assert sum("Windows-1252" in str(each.message) for each in raised) == 1
