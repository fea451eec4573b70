"""Columns that would leak the label, or teach nothing, are no features."""

import numpy as np
import pandas as pd
import pytest

from tests.inputs.tables.reading import NO_WARNING, csv, read, warned

pytestmark = NO_WARNING
LISTS = ["[{0}.5, -1.25]", "[ {0}.5 -1.25]", "tensor([{0}.5, 1.0])", "{{{0},2}}", "{0}.5 1 2 3"]


def with_column(name, cells):
    return csv(a=[row % 5 + 0.5 for row in range(len(cells))], **{name: cells})


@pytest.mark.parametrize(
    ("name", "cells", "cure"),
    [
        ("n", range(1001, 1041), "--id"),
        ("Case #", range(1, 6), "--id"),
        ("sample_id", np.random.default_rng(0).permutation(40), "--id"),
        ("path", [f"scan{row}.png" for row in range(40)], "--categorical"),
        ("seen", ["2024-01-02", "2024-03-04"], "(?i)date"),
        ("size", [f"{row}.5 mm" for row in range(40)], "unit"),
        *(("e", [f'"{spelling.format(row)}"' for row in range(12)], "Parquet") for spelling in LISTS),
    ],
)
def test_a_doubtful_column_is_set_aside_with_a_warning(name, cells, cure):
    with warned(f"'{name}'", cure):
        found = read(with_column(name, cells))
    assert (found.names, list(found.set_aside)) == (["a"], [name])
    assert read(with_column(name, cells), categorical=[name]).names == ["a", name]


def test_a_useless_column_is_set_aside_without_a_warning():
    found = read("a,diagnostics_Mean,notes,remark\n0.5,1,,checked\n1.5,7,NA,checked\n")
    assert (found.names, set(found.set_aside)) == (["a", "remark"], {"diagnostics_Mean", "notes"})


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("step", [*range(60), *range(60)]),
        ("rank", np.random.default_rng(0).permutation(40).tolist()),
        ("body mass index", [*range(18, 30), *range(50, 32, -1)]),
    ],
)
def test_a_real_feature_is_kept(name, cells):
    assert read(with_column(name, cells))[name] == cells


def test_the_only_feature_may_count_up():
    assert read(pd.DataFrame({"x": range(30), "label": [0, 1] * 15})).names == ["x"]


def test_row_names_are_ids_if_they_are_unique():
    assert read(",Unnamed: 0,a,name\n5,0,1.5,x\n3,1,2.5,y\n", id="name") == {
        "id": ["x", "y"],
        "a": [1.5, 2.5],
    }
    assert read(",a\n5,1.5\n3,2.5\n") == {"id": [5, 3], "a": [1.5, 2.5]}
    repeated = read(",a\n7,1.5\n7,2.5\n")
    assert (repeated, list(repeated.set_aside)) == ({"a": [1.5, 2.5]}, ["Unnamed: 0"])
