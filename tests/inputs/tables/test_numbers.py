"""Numbers as people write them, and what tells them from categories."""

import numpy as np
import pandas as pd
import pytest

from tests.inputs.tables.reading import NO_WARNING, csv, read, refused, warned

pytestmark = NO_WARNING


@pytest.mark.parametrize(
    ("text", "needs"),
    [
        ("Title\n" + csv(a=[0.5] * 120, b=["oops", *range(7)] + [1] * 112), [r"row 1\b", "'b'", "'oops'"]),
        (csv(b=[*np.arange(20) / 4, *["<0.1"] * 30], a=[0.5] * 50), ["row 21", "'b'", "'<0.1'"]),
        (csv(b=[1, 2, 3] * 5 + ["TRUE"], a=[0.5] * 16), ["row 16", "'b'", "'TRUE'"]),
        ('a,label\n"1,234",x\n"2,500",y\n', ["'1,234'", "--format decimal-comma"]),
        ('a,label\n0.5,x\n1.75,x\n"1,234",y\n', ["row 3", "'1,234'"]),
        ("a,label\n52.5%,x\n7.5%,x\n12.5,x\n", ["row 3", "'a'"]),
        ("a,label\n52.5,x\n7.5,x\n12.5%,x\n", ["row 3", "'a'"]),
        ("a,b\n1,2\n-Inf,1\n", ["row 2", "'a'", "(?i)-inf"]),
    ],
    ids=range(8),
)
def test_a_cell_that_does_not_fit_is_refused(text, needs):
    with refused("cases.csv", *needs):
        read(text)


@pytest.mark.parametrize(
    ("name", "values"), [("decimal-comma", [1.234, 2.5]), ("decimal-point", [1234, 2500])]
)
def test_format_settles_the_decimal_mark(name, values, tmp_path):
    frame = pd.DataFrame({"a": ["1,234", "2,500"], "label": ["x", "y"]})
    frame.to_parquet("x.parquet")
    for data in (frame.to_csv(index=False), frame, tmp_path / "x.parquet"):
        assert read(data, format=name)["a"] == values


def test_other_columns_settle_the_decimal_mark():
    assert read("a;b\n1.234;0,5\n2.500;7\n")["a"] == [1234, 2500]
    with warned("--format"):
        assert read("a;b\n1,234;5\n2,500;7\n")["a"] == [1.234, 2.5]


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
def test_percentages_are_the_numbers_of_the_spreadsheet(cells, expected):
    assert read(csv(";", a=cells, label="x" * len(cells)))["a"] == expected


def test_true_and_false_are_numbers_in_text_and_in_frames():
    frame = pd.DataFrame({"a": [0.5, 1.5, 2.5], "b": [True, None, False]})
    assert read(frame)["b"] == read("a,b\n0.5,TRUE\n1.5,\n2.5,false\n")["b"] == [1, None, 0]


def test_grades_are_categories():
    with warned("'grade'", "'4a'"):
        found = read(csv(a=[0.5] * 25, grade=["2", "4a", "1", "1.0", "?"] * 5))
    assert (found.categories, found["grade"][:5]) == (
        {"grade": ["2", "4a", "1"]},
        ["2", "4a", "1", "1", None],
    )


@pytest.mark.parametrize(("name", "cells"), [("ward_id", [4, 4, 9]), ("site", ["007", "012"])])
def test_numbers_that_look_like_codes_get_a_warning(name, cells):
    with warned(f"'{name}'", "--categorical"):
        assert read(csv(a=[0.5] * len(cells), **{name: cells}))[name] == list(map(int, cells))


def test_too_many_categories():
    with refused("'b'", "10,000"):
        read(csv(a=[0.5] * 10_001, b=range(10_001)), categorical="b")
