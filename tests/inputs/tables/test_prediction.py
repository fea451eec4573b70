"""A model finds its columns in a new table. What was read shows in the posteriors, beside those of a clean twin."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distclass
from tests.inputs.tables.reading import (
    ANY_WARNING,
    csv,
    predict,
    refused,
    saved,
    train,
    warned,
    write,
)
from tests.samples import cases

pytestmark = ANY_WARNING

# The classes overlap, so that each value of each column moves the posterior.
LABELS = list("xxxxxxyyyyyy")
SIZES = [1.5, 2.5, 3.5, 4.5, 2, 3, 3.25, 4.25, 5.5, 6, 2.75, 5]
GRADES = ["2", "2", "2", "2", "1.0", "4a", "2", "1.0", "1.0", "4a", "4a", "4a"]
TRAINING = pd.DataFrame({"case": list("mnopqrstuvwx"), "Size": SIZES, "grade": GRADES, "class": LABELS})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train(
        TRAINING, folder=tmp_path_factory.mktemp("model"), label="class", id="case", categorical="grade"
    )


@pytest.fixture(scope="module")
def expected(model):
    """The posteriors of Size 2 with grade 1, and of Size 4 with grade 2."""
    found = distclass.load_model(model).predict_proba(pd.DataFrame({"Size": [2, 4], "grade": ["1.0", "2"]}))
    assert ((found > 0.05) & (found < 0.95)).all()
    return pytest.approx(found[:, 0].tolist(), abs=1e-5)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("extra,GRADE, size \nx,1,2\ny,2.0,4\n", {}),
        (",Size,grade\n0,2,1\n0,4,2\n", {}),
        ("1,2.0\n2,4.0\n", {"columns": "grade,Size"}),
        (pd.DataFrame({"grade": pd.Categorical([1, 2]), "Size": [2, 4]}), {}),
        (saved(np.save, [[2, 1], [4, 2]]), {}),
        ("@attribute Size real\n@attribute grade {2, 1}\n@data\n2,1\n4,2\n", {}),
    ],
    ids=["names", "row names", "no header", "typed", "array", "arff without a class"],
)
def test_columns_are_found_by_name_and_categories_by_value(model, expected, data, options):
    found = predict(model, data, "new", **options)
    assert (found["p"], found["id"], found["truth"]) == (expected, [0, 1], [None, None])


def test_the_roles_are_those_of_training(model, expected):
    found = predict(model, "class,case,Size,grade\ny,a,2,1\nx,a,4,2\n")
    assert (found["p"], found["id"], found["truth"]) == (expected, ["a", "a"], ["y", "x"])


def test_an_unseen_category_is_missing(model):
    with warned("'grade'", "'02'", "'5'"):
        found = predict(model, "Size,grade\n3,02\n3,5\n3,\n3,2\n")["p"]
    assert found[0] == found[1] == found[2] != found[3]


def test_nothing_is_set_aside(model):
    counting = predict(model, csv(Size=range(40), grade=[2] * 40), max_unfamiliar=False)["p"]
    assert counting[2:5] == predict(model, "Size,grade\n4,2\n3,2\n2,2\n")["p"][::-1]
    assert len(set(counting[2:5])) == 3


def test_infinity_fails_only_its_row(model):
    assert [bool(error) for error in predict(model, "Size,grade\ninf,2\n3,2\n")["error"]] == [True, False]


@pytest.mark.parametrize("data", ["grade,Size\n", pd.DataFrame(), pd.DataFrame(columns=["grade", "Size"])])
def test_no_rows(model, data):
    assert predict(model, data)["p"] == []


@pytest.mark.parametrize(
    ("text", "options", "needs"),
    [
        ("Size,other\n1,2\n", {}, ["'grade'"]),
        ("Size,grade\nbig,2\n1.5,2\n", {}, ["'Size'", "'big'"]),
        ("Size,grade\n1,2\n", {"label": "class"}, ["'class'"]),
        ("1.5,2\n2.5,1\n", {}, ["--columns"]),
        ("case,Size,grade\na,1,2\n,1,2\n", {}, ["row 2", r"\bid\b"]),
    ],
)
def test_the_wrong_table_for_a_model(model, text, options, needs):
    with refused("new.csv", *needs):
        predict(model, text, **options)


def test_a_model_of_a_bare_array_goes_by_position():
    model = train(np.column_stack([SIZES, SIZES[::-1]]), y=LABELS)
    found = predict(model, ",b,a,label\n0,3,4,x\n1,4,3.5,y\n")
    assert (found["p"], found["truth"]) == (predict(model, np.array([[3, 4], [4, 3.5]]))["p"], ["x", "y"])


def test_a_label_pattern_and_a_column_for_each_class_are_remembered():
    names = [f"{label} ({row})" for row, label in enumerate(LABELS)]
    model = train(csv(a=SIZES, name=names), id="name", label="name", label_pattern=r"^(\w+)")
    found = predict(model, "a,name\n1,y (70)\n")
    assert (found["id"], found["truth"]) == (["y (70)"], ["y"])
    model = train(csv(a=SIZES, x=[1] * 6 + [0] * 6, y=[0] * 6 + [1] * 6), label="x,y")
    assert predict(model, "a,x,y\n1,0,1\n7,1,0\n")["truth"] == ["y", "x"]
    assert predict(model, "a\n1\n")["truth"] == [None]


def test_true_is_true_however_it_is_spelled(client):
    table = cases().assign(label=lambda each: each["label"] == "a", smoker=lambda each: each["size"] > 0)
    spelled = table.astype({"label": str, "smoker": str})
    as_in_r = spelled.assign(**{name: spelled[name].str.upper() for name in ("label", "smoker")})
    model = train(as_in_r.to_csv(index=False), categorical="smoker")
    distclass.ingest(spelled, "store", categorical="smoker")
    expected = predict(model, as_in_r)["p"]
    for data in (Path("store"), table, table.astype({"label": int})):
        found = predict(model, data, client=client)
        assert (found["p"], found["truth"]) == (expected, list(as_in_r["label"]))


def test_percentages_and_a_warning_where_the_sign_comes_or_goes():
    model = train(csv(a=[f"{size}%" for size in SIZES], label=LABELS))
    assert distclass.predict(model, write("a;b\n3,1 %;x\n4 %;x\n"), "same")["warnings"] == []
    with warned("'a'", "percent|%"):
        plain = predict(model, "a\n0.031\n0.04\n")["p"]
    assert plain == pytest.approx(list(distclass.read("same")["p_x"]), abs=1e-5)


@pytest.mark.parametrize(
    ("separator", "thousands", "decimal", "later"),
    [
        (";", ".", ",", "thousands"),
        (";", ",", ".", "thousands"),
        ("\t", ",", ".", "thousands"),
        (",", "", ",", "decimals"),
    ],
)
def test_a_later_file_is_read_in_the_notation_of_training(separator, thousands, decimal, later):
    scale = 1000 if later == "thousands" else 1

    def text(values, **more):
        cells = [f"{value:,}".translate({ord(","): thousands, ord("."): decimal}) for value in values]
        return pd.DataFrame({"a": cells, **more}).to_csv(index=False, sep=separator)

    model = train(text([size * scale + 0.5 for size in SIZES], label=LABELS))
    values = [3272, 4125] if later == "thousands" else [3.272, 4.125]
    assert predict(model, text(values, other="x"))["p"] == predict(model, pd.DataFrame({"a": values}))["p"]
