import logging

import numpy as np
import pandas as pd
import pytest

from distclass.errors import DistclassWarning, InputError
from distclass.inputs.tables import features, guards
from distclass.store.schema import Feature, Schema

pytestmark = pytest.mark.filterwarnings("error::distclass.errors.DistclassWarning")

MODEL = Schema((Feature("Size"), Feature("grade", ("2", "1.0", "4a"))), label="class", id="case")


def with_column(name, cells):
    return "\n".join([f"a,{name}", *(f"{row % 5}.5,{cell}" for row, cell in enumerate(cells))])


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("n", range(1001, 1041), guards.COUNTER),
        ("Case #", range(1, 6), guards.COUNTER),
        ("sample_id", np.random.default_rng(0).permutation(40), guards.COUNTER),
        ("path", [f"scan{row}.png" for row in range(40)], guards.NEAR_UNIQUE),
        ("seen", ["2024-01-02", "2024-03-04"], guards.DATES),
        ("size", [f"{row}.5 mm" for row in range(40)], guards.WITH_UNITS),
    ],
)
def test_a_doubtful_column_is_set_aside_with_a_warning(read_text, name, cells, reason):
    with pytest.warns(DistclassWarning, match=f"Set aside '{name}': {reason}"):
        found = read_text(with_column(name, cells))
    assert (found.names, found.set_aside) == (["a"], {name: reason})
    assert read_text(with_column(name, cells), categorical=(name,)).names == ["a", name]


@pytest.mark.parametrize(("name", "cells"), [("diagnostics_Mean", [1, 7]), ("notes", ["", "NA"])])
def test_a_useless_column_is_set_aside_with_a_note(read_text, caplog, name, cells):
    with caplog.at_level(logging.INFO, "distclass"):
        assert list(read_text(with_column(name, cells)).set_aside) == [name]
    assert f"Set aside '{name}'" in caplog.text


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("step", [*range(60), *range(60)]),
        ("rank", np.random.default_rng(0).permutation(40).tolist()),
        ("body mass index", [*range(18, 30), *range(50, 32, -1)]),
        ("late", [None] * 70 + [1.5, 2.5]),
        ("late", [None] * 70 + ["x", "y"]),
    ],
)
def test_a_real_feature_is_kept_whatever_its_first_rows(read_text, small_blocks, name, cells):
    assert (
        read_text(with_column(name, ["" if cell is None else cell for cell in cells])).columns[name] == cells
    )


def test_the_only_feature_may_count_up(read):
    found = read(pd.DataFrame({"x": range(30), "label": [0, 1] * 15}))
    assert (found.names, found.set_aside) == (["x"], {})


def test_row_names(read_text):
    text = ",Unnamed: 0,a,name\n5,0,1.5,x\n3,1,2.5,y\n"
    assert read_text(text, id="name").names == ["a"]
    found = read_text(",a\n5,1.5\n3,2.5\n")
    assert (found.names, found.ids) == (["a"], [5, 3])
    repeated = read_text(",a\n0,1.5\n0,2.5\n")
    assert (repeated.ids, repeated.set_aside) == (None, {"Unnamed: 0": guards.ROW_NAMES})
    assert read_text(",a\n0,1.5\n0,2.5\n", model_schema=found.schema).ids is None


@pytest.mark.parametrize(("name", "cells"), [("ward_id", [4, 4, 9]), ("site", ["007", "012"])])
def test_numbers_that_look_like_codes(read_text, name, cells):
    with pytest.warns(DistclassWarning, match=f"'{name}': read as measurements"):
        assert read_text(with_column(name, cells)).levels == [0, 0]


def test_grades_are_categories(read_text):
    with pytest.warns(DistclassWarning, match="mixes numbers with '4a'"):
        found = read_text(with_column("grade", ["2", "4a", "1", "1.0", "?"] * 5))
    assert found.features[1].categories == ("2", "4a", "1")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*np.arange(20) / 4, *["<0.1"] * 30], "row 21 .*'<0.1' is not a number"),
        ([1, 2, 3] * 5 + ["TRUE"], "row 16 .*'TRUE' is not a number"),
        (["pending"] * 30 + list(range(50)), "such as 'pending', but holds 50 different numbers"),
    ],
)
def test_damaged_numbers_do_not_become_categories(read_text, small_blocks, cells, message):
    with pytest.raises(InputError, match=message):
        read_text(with_column("b", cells))


def test_true_and_false_are_numbers_in_text_and_in_frames(read, read_text):
    frame = pd.DataFrame({"a": [0.5, 1.5, 2.5], "b": [True, None, False]})
    assert read(frame).columns == read_text(with_column("b", ["TRUE", "", "false"])).columns
    assert read(frame).columns["b"] == [1, None, 0]


def test_too_many_categories(read_text, monkeypatch):
    monkeypatch.setattr(features, "MAX_CATEGORIES", 10)
    with pytest.raises(InputError, match="'b' has over 10 categories"):
        read_text(with_column("b", range(11)), categorical=("b",))


def test_a_model_takes_columns_by_name_and_categories_by_value(read_text):
    found = read_text("extra,GRADE, size ,case\nx,1,1,a\ny,5,2,b\nz,2.0,3,c\nw,02,4,d\n", model_schema=MODEL)
    assert found.features == (Feature("Size"), Feature("grade", ("2", "1.0", "4a", "5", "02")))
    assert found.X.tolist() == [[1, 1], [2, 3], [3, 0], [4, 4]]
    assert (found.ids, found.labels) == (list("abcd"), None)


def test_a_model_matches_typed_categories_by_value(read):
    frame = pd.DataFrame({"grade": pd.Categorical([1, 2]), "Size": [None, None], "class": [0, 1]})
    assert read(frame, model_schema=MODEL).content == (
        {"Size": [None, None], "grade": ["1.0", "2"]},
        None,
        [0, 1],
        None,
    )


def test_nothing_is_set_aside_for_a_model(read_text):
    assert (
        read_text(with_column("Size", range(40)).replace("a,", "grade,"), model_schema=MODEL).columns["Size"][
            -1
        ]
        == 39
    )


def test_a_model_and_no_rows(read, read_text):
    assert read(pd.DataFrame()).rows == 0
    assert read(pd.DataFrame(), model_schema=MODEL).features == MODEL.features
    assert read_text("grade,Size\n", model_schema=MODEL).features == MODEL.features
    assert read(pd.DataFrame(columns=["grade", "Size"]), model_schema=MODEL).features == MODEL.features


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("Size,other\n1,2\n", {}, "lacks 1 of the model's 2 features: 'grade'"),
        ("Size,grade\nbig,2\nsmall,2\n", {}, "column 'Size': 'big' is not a number. The model needs"),
        ("Size,grade\n1,2\n", {"label": "class"}, "no column 'class'"),
        ("1.5,2\n2.5,1\n", {}, "no header.*--columns"),
    ],
)
def test_the_wrong_columns_for_a_model(read_text, text, options, message):
    with pytest.raises(InputError, match=message):
        read_text(text, model_schema=MODEL, **options)


def test_a_model_and_no_header(read_text):
    assert read_text("2,1.5\n1,2.5\n", model_schema=MODEL, columns=("grade", "Size")).X.tolist() == [
        [1.5, 0],
        [2.5, 1],
    ]


def test_a_model_of_a_bare_array_goes_by_position(read_text):
    found = read_text(",b,a,label\n0,1,2,x\n1,3,4,y\n", model_schema=Schema.positional(2))
    assert (found.X.tolist(), found.labels) == ([[1, 2], [3, 4]], ["x", "y"])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["52.90%", "100%", "NA", "-0.7%"], [0.529, 1, None, -0.007]),
        (["52,90 %", "1\u00a0200,5\u00a0%", "0", "#DIV/0!"], [0.529, 12.005, 0, None]),
        (["50%", "75%"] * 20, [0.5, 0.75] * 20),
        (["<1%", "5%", "50%"] * 5, ["<1%", "5%", "50%"] * 5),
        (["0.0", "5%", "50%"], [0, 0.05, 0.5]),
        (["<5%", "5-10%", ">10%"], ["<5%", "5-10%", ">10%"]),
    ],
)
def test_percentages_are_the_numbers_of_the_spreadsheet(read_text, cells, expected):
    text = "a;label\n" + "".join(f"{cell};x\n" for cell in cells)
    assert (found := read_text(text)).columns == {"a": expected}
    assert read_text(text, model_schema=found.schema).columns == {"a": expected}


@pytest.mark.parametrize("cells", [["52.5%", "7.5%", "12.5"], ["52.5", "7.5", "12.5%"]])
def test_a_number_among_percentages_is_refused(read_text, cells):
    with pytest.raises(InputError, match=r"row 3 .* with and without a percent sign"):
        read_text("a,label\n" + "".join(f"{cell},x\n" for cell in cells))


@pytest.mark.parametrize(
    "spelling", ["[{0}.5, -1.25]", "[ {0}.5 -1.25]", "tensor([{0}.5, 1.0])", "{{{0},2}}", "{0}.5 1 2 3"]
)
def test_lists_spelled_as_text_are_named(read_text, spelling):
    with pytest.warns(DistclassWarning, match="'e': lists of numbers, spelled as text"):
        read_text("a,e\n" + "".join(f'0.5,"{spelling.format(row)}"\n' for row in range(12)))


def test_percentages_and_a_constant_remark_are_noted(read_text, caplog):
    caplog.set_level("INFO", "distclass")
    read_text("a,remarks,label\n5%,checked,x\n7%,checked,y\n")
    assert "percentages of 'a'" in caplog.text and "'remarks' is a feature, and only ever says" in caplog.text
