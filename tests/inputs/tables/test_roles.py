"""Labels, ids and groups: which column has the role, and the type of its values."""

import uuid
from decimal import Decimal
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import distclass
from tests.inputs.tables.reading import csv, predict, read, refused, saved, train, warned, write
from tests.samples import cases

UUIDS = [uuid.UUID("12345678-9abc-4ef0-9234-56789abcdef0"), uuid.UUID(int=1)]
BYTES, LONG = [each.bytes for each in UUIDS], 123456789012345678


def table(role, cells):
    return csv(a=[row + 0.5 for row in range(len(cells))], **{role: cells})


def typed(values):
    return [(type(value), value) for value in values]


@pytest.mark.parametrize(
    ("role", "cells", "expected"),
    [
        ("label", ["1.0", "+1", "-1", " ", "NA", "?"], [1, 1, -1, None, None, None]),
        ("label", ["1.000e+00", "0.000e+00"], [1, 0]),
        ("label", ["0.5", "1"], [0.5, 1.0]),
        ("label", ["007", "7"], ["007", "7"]),
        ("label", ["None", "mild", "1"], ["None", "mild", "1"]),
        ("label", ["0", "1", "None"], [0, 1, None]),
        ("label", ["None", "1.0", "2.0", ""], [None, 1, 2, None]),
        ("label", ["null", "effect"], ["null", "effect"]),
        ("label", ["null", "1"], [None, 1]),
        ("label", ["TRUE", "FALSE"], ["TRUE", "FALSE"]),
        ("label", ["1E5", "2E3"], ["1E5", "2E3"]),
        ("group", ["1.0", "2", ""], [1, 2, None]),
        ("group", ["1.1", "1.10"], ["1.1", "1.10"]),
        ("id", ["9007199254740993", "-2"], [9007199254740993, -2]),
        ("id", ["1", "99999999999999999999"], ["1", "99999999999999999999"]),
        ("id", ["1.0", "+2", "NA", "0x10"], ["1.0", "+2", "NA", "0x10"]),
    ],
)
def test_types_from_spelling(role, cells, expected):
    assert typed(read(table(role, cells))[role]) == typed(expected)


@pytest.mark.parametrize("place", ["workbook", "sheet"])
def test_none_among_numbered_classes_is_no_class_in_a_workbook_or_a_sheet(place):
    frame = pd.DataFrame({"id": list("abc"), "a": [0.5, 1.5, 2.5], "label": [0, 1, "None"]})
    if place == "workbook":
        found = read(saved(frame.to_excel, index=False), "cases.xlsx")
    else:
        found = read(frame[["id", "a"]], label_file=write(frame.to_csv(index=False)))
    assert found["label"] == [0, 1, None]


@pytest.mark.parametrize(
    ("option", "values", "expected"),
    [
        ("y", [1, 2], [1, 2]),
        ("y", ["1", "NA", None, float("nan")], ["1", "NA", None, None]),
        ("y", [1, "a"], ["1", "a"]),
        ("y", [True, False], [True, False]),
        ("y", np.array([1, 2], dtype=object), [1, 2]),
        ("y", np.array([[1.0], [np.nan]], dtype=np.float32), [1, None]),
        ("y", np.array([0.5, 1], dtype=">f8"), [0.5, 1.0]),
        ("y", np.array([b"a", b"b"]), ["a", "b"]),
        ("y", np.ma.array([1, 2], mask=[False, True]), [1, None]),
        ("y", pd.Series(["b", None, "a"], dtype="category"), ["b", None, "a"]),
        ("y", pd.Categorical([2, None]), [2, None]),
        ("y", pd.Series([1, None], dtype="Int8"), [1, None]),
        ("y", pd.array(["a", None], dtype="string"), ["a", None]),
        ("y", pd.DataFrame({"y": [3, 4]}), [3, 4]),
        ("y", pa.chunked_array([[1], [2]]), [1, 2]),
        ("y", da.arange(3, chunks=2), [0, 1, 2]),
        ("y", zarr.array(np.array([5, 6], dtype="uint8")), [5, 6]),
        ("groups", [1.5, 2], ["1.5", "2"]),
        ("groups", [True, False], [1, 0]),
    ],
)
def test_values_from_python(option, values, expected):
    found = read(np.ones((len(expected), 1)), **{option: values})
    assert typed(found["label" if option == "y" else "group"]) == typed(expected)


@pytest.mark.parametrize(
    ("y", "needs"), [(np.eye(2), [r"\(2, 2\)"]), ("label", []), ([1, np.inf], ["row 2", "inf"])]
)
def test_unusable_values_from_python(y, needs):
    with refused(*needs):
        read(np.eye(2), y=y)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pa.array([LONG, LONG + 1], pa.decimal128(38)), [LONG, LONG + 1]),
        (pa.array([LONG, LONG + 1], pa.decimal128(38, 10)), [LONG, LONG + 1]),
        (pa.array([10**30, 10**30 + 1], pa.decimal256(50, 2)), [str(10**30), str(10**30 + 1)]),
        (pa.array([Decimal(f"{LONG}.50"), 100], pa.decimal128(38, 2)), [f"{LONG}.5", "100"]),
        (pa.array([2**64 - 1, 2], pa.uint64()), [str(2**64 - 1), "2"]),
        (pa.array(BYTES, pa.uuid()), list(map(str, UUIDS))),
        (pa.array(BYTES, pa.binary(16)), list(map(str, UUIDS))),
        (pa.array(BYTES, pa.binary()), list(map(str, UUIDS))),
        (pa.array([b"sixteen letters!", b"few"]), ["sixteen letters!", "few"]),
        (pa.array([Decimal("1.5"), 0], pa.decimal128(38, 18)), ["1.5", "0"]),
    ],
    ids=lambda each: str(getattr(each, "type", "")),
)
def test_an_id_keeps_every_digit(values, expected):
    given = pa.table({"id": values, "group": values, "a": [0.5, 1.5]})
    pq.write_table(given, "t.parquet", row_group_size=1)
    assert read(given) == read(Path("t.parquet")) == {"id": expected, "group": expected, "a": [0.5, 1.5]}


@pytest.mark.parametrize("ids", [UUIDS, [Decimal(LONG), Decimal(10**25)], [10**25, 10**25 + 1]])
def test_pythons_own_ids(ids):
    assert read(pd.DataFrame({"id": ids, "a": [0.5, 1.5]})).ids == list(map(str, ids))


@pytest.mark.parametrize(
    ("data", "needs"),
    [
        (table("id", "abcb"), ["'b'", r"\b2\b", r"\b4\b"]),
        (table("id", [5, 6, 5]), [r"\b5\b", r"\b1\b", r"\b3\b"]),
        (table("id", [1, ""]), ["row 2", r"\bid\b"]),
        (pa.table({"a": [1] * 6, "label": [0.5] * 5 + [np.inf]}), ["row 6", "inf"]),
    ],
    ids=range(4),
)
def test_bad_ids_and_labels(data, needs):
    with refused(*needs):
        read(data)


def test_a_label_of_lists_is_refused():
    with refused("'v'"):
        read(pa.table({"a": [1, 2], "v": [[1], [2]]}), label="v")


def test_labels_that_differ_only_by_case():
    with warned("'benign'", "'Benign'"):
        assert read(table("label", ["benign", "Benign", "benign "]))["label"] == [
            "benign",
            "Benign",
            "benign",
        ]


def test_label_pattern_leaves_the_id_whole():
    names = ["benign (1)", "malignant (1)", "(2)"]
    found = read(table("name", names), id="name", label="name", label_pattern=r"^(\w+)")
    assert (found.ids, found["label"]) == (names, ["benign", "malignant", None])
    assert read(table("name", names), label="name", label_pattern=r"\d")["label"] == [1, 1, 2]


@pytest.mark.parametrize(
    ("options", "needs"),
    [
        ({"label": "nam"}, ["--label", "'nam'", "'name'"]),
        ({"label": "name", "label_pattern": "("}, ["--label-pattern"]),
        ({"label": "name", "label_pattern": "z"}, ["--label-pattern", "'x'"]),
        ({"label_pattern": "x"}, [r"--label\b(?!-)"]),
        ({"label": "name", "drop": "a"}, ["feature"]),
    ],
)
def test_bad_options(options, needs):
    with refused(*needs):
        read(table("name", "xy"), **options)


def test_drop_never_takes_a_role_away():
    with warned(r"'z\*'"):
        found = read("a,b[1],ln_site,ln_class\n1,2,3,x\n", label="LN_CLASS", drop=("LN_*", "b[1]", "z*"))
    assert (found, list(found.set_aside)) == ({"a": [1], "label": ["x"]}, ["b[1]", "ln_site"])


def test_categorical_makes_a_column_named_group_a_feature():
    table = cases().rename(columns={"shape": "group"})
    model = train(table, categorical="group,label")
    assert "group" in distclass.load_model(model).features
    found = predict(model, table[:3].assign(size=0.5))
    assert (found["group"], found["truth"]) == ([None] * 3, list("abc"))


def test_a_column_for_each_class():
    found = read("a,MEL,NV,BCC\n1.5,1.0,0.0,0.0\n2.5,0,TRUE,\n3.5,0,0,0\n", label="mel, NV,BCC")
    assert found == {"a": [1.5, 2.5, 3.5], "label": ["MEL", "NV", None]}
    assert read('a,b,"a,b"\n1,0,x\n', label="a,b")["label"] == ["x"]


@pytest.mark.parametrize(
    ("row", "label", "needs"),
    [("1,1", "A,B", ["row 2", "'A'", "'B'"]), ("0,-1", "A,B", ["'B'", "-1"]), ("0,1", "A,B,D", ["'D'"])],
)
def test_what_is_not_one_class_is_refused(row, label, needs):
    with refused(*needs):
        read(f"a,A,B\n0.5,1,0\n0.5,{row}\n", label=label)


def test_groups_from_the_ids_of_a_table_or_a_store(client):
    table = cases().assign(id=[f"P{row // 3}_{row}" for row in range(90)])
    distclass.ingest(table, "store")
    for data in (table, Path("store")):
        model = train(data, group_pattern=r"^P\d+", client=client)
        assert predict(model, table.drop(columns="label"))["group"] == [f"P{row // 3}" for row in range(90)]
        with refused("--group-pattern", "'Q'"):
            read(data, group_pattern="Q", client=client)


def test_a_pattern_makes_no_class_of_a_missing_label():
    text = csv(a=[0.5, 1.5, 2.5, 0.7, 0.9], c=["benign (1)", "NA", "N/A", "#N/A", "malignant (2)"])
    assert read(text, label="c", label_pattern=r"^(\S+)")["label"] == [
        "benign",
        None,
        None,
        None,
        "malignant",
    ]
