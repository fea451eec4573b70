"""--label-file: which row of a sheet each id finds."""

import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.inputs.archives.pictures import SMALL, write_png
from tests.inputs.tables.reading import ANY_WARNING, csv, predict, read, refused, saved, train, warned, write

pytestmark = ANY_WARNING


def join(ids, sheet, **options):
    table = pd.DataFrame({options.get("id", "id"): ids, "x": 0.5})
    return read(table, label_file=write(sheet, "sheet.csv"), **options)


def keys_found(data, keys, **options):
    """For each id, the key of the row that labels it."""
    sheet = write(csv(id=keys, label=[f"row{row}" for row in range(len(keys))]), "sheet.csv")
    found = read(data, label_file=sheet, **options)
    return {id: label and keys[int(label[3:])] for id, label in zip(found.ids, found["label"], strict=True)}


@pytest.mark.parametrize(
    ("expected", "other_keys"),
    [
        ({"p1/s1/view.jpg": "Chest/train/p1/s1/view.jpg"}, []),
        ({"p1/s1/view.jpg": "D:\\anything\\train\\p1\\s1\\view.jpg"}, []),
        ({"p1/s1/view.jpg": "../train/p1/s1/view"}, []),
        ({"p1/s1/view.jpg": "s1/view.png"}, []),
        ({unicodedata.normalize("NFD", "Müller/é.png"): "train/Müller/é.png"}, []),
        ({"a/00003.png": "3", "4.dcm.gz": "004", "5.png": "5.0"}, []),
        ({"scan.left.png": "scan.left", "a.png": "a.nii.gz", "b.dcm.png": "b.dcm"}, []),
        ({"slide.svs": "slide"}, []),
        ({"slide": "slide.svs"}, []),
        ({"3.png": "3", "003.png": None}, []),
        ({"03.png": None, "x/3.png": "3"}, []),
        ({"1.png": "1", "x/1.png": None}, []),
        ({"x/1.png": "x/1", "y/1.png": None}, ["1"]),
        ({"a.png": "a", "a.dcm": "a"}, []),
        ({"a.png": None, "a.dcm": "./a.dcm"}, []),
        ({"1.png": "1", "im/1.png": "im/1"}, []),
        ({"7_a": None, "8_a": "008"}, ["other/7"]),
    ],
)
def test_the_longest_fit_wins_and_a_tie_joins_nothing(expected, other_keys):
    keys = [*other_keys, *dict.fromkeys(filter(None, expected.values()))]
    options = {"id_pattern": r"\d"} if "7_a" in expected else {}
    assert keys_found(pd.DataFrame({"id": list(expected), "x": 0.5}), keys, **options) == expected


@pytest.mark.parametrize(
    ("ids", "key"),
    [
        (["patientB/MLO.png"], "patientZ/MLO.png"),
        (["a/s1/view.png"], "train/b/s1/view.png"),
        (["007/a.png"], "7/a.png"),
        (["P1.left"], "P1.right"),
        (["a.mask.png"], "a"),
        (["30.png"], "3"),
        (["1.2.5"], "1.2"),
        (["03.png", "003.png"], "3"),
        (["a/1.png", "b/1.png"], "1"),
    ],
)
def test_a_sheet_that_fits_nothing_is_refused(ids, key):
    with refused("sheet.csv", f"'{key}'"):
        join(ids, f"id,label\n{key},x\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("expected", "other_keys"),
    [
        ({"1.png": None, "im/1.png": "im/im/1.png"}, ["im/1.png"]),
        ({"1.png": "im/1.png", "2.png": None}, ["test/2.png", "valid/1.png"]),
        ({"1.png": None, "a/1.png": "a/1.png"}, ["b/1.png"]),
    ],
)
def test_a_longer_key_is_compared_with_the_archives_own_name(expected, other_keys, client):
    for name in expected:
        write_png(Path("im", name))
    assert (
        keys_found(Path("im"), [*other_keys, *filter(None, expected.values())], client=client, **SMALL)
        == expected
    )


@pytest.mark.slow
def test_another_name_for_the_archive(client):
    write_png(Path("valid/p/1.png"))
    how, expected = (Path("valid"), ["set/train/p/1.png"]), {"p/1.png": "set/train/p/1.png"}
    with warned("train"):
        assert keys_found(*how, client=client, **SMALL) == expected
    Path("train").symlink_to("valid")
    assert keys_found(*how, client=client, **SMALL) == expected
    Path("train").unlink()
    Path("train").mkdir()
    with refused("train"):
        keys_found(*how, client=client, **SMALL)


def test_labels_and_groups_by_the_end_of_the_path():
    ids = ["a/1.png", "b/1.png", "b/2.dcm.gz", "c/007.png", "d/1.2.5.dcm"]
    found = join(ids, "id,label,who\n1.2.5,v,9\n007,w,9\nb/2,x,8\nb\\1.jpg,y,7\n./a/1.png,z,\n", group="who")
    assert (found["label"], found["group"]) == (list("zyxwv"), [None, 7, 8, 9, 9])
    assert found.warnings == []


def test_what_is_unmatched_on_either_side_is_reported():
    found = join(["a/1.png", "b/1.png", "b/2.png"], "id,label\n1,0\n2,1\nzebra,1\n")
    assert found["label"] == [None, None, 1]
    assert "'a/1.png'" in str(found.warnings) and "'zebra'" in str(found.warnings)


def test_rows_that_agree_are_one():
    assert join(["a"], "id,label\na,\na,x\na,x\n")["label"] == ["x"]


@pytest.mark.parametrize(
    ("sheet", "options", "needs"),
    [
        ("id,label,who\na,x,p\na,y,q\n", {"group": "who"}, ["'a.png'|'a'", "group", "'p'", "'q'"]),
        ("id,label\nb,x\n", {}, ["'b'", "'a.png'"]),
        ("name,label\na,x\n", {}, ["--id"]),
        ("id,label\na,x\nid,label\n", {}, ["row 2", "header"]),
        ("id,class\na,x\n", {}, ["--label"]),
        ("id,label\na,x\n", {"id_pattern": "z"}, ["--id-pattern", "'z'"]),
    ],
)
def test_refusals(sheet, options, needs):
    with refused(*needs):
        join(["a.png"], sheet, **options)


@pytest.mark.parametrize(
    ("ids", "keys", "pattern"),
    [
        (["P_01/CC/1.dcm", "P_01/MLO/1.dcm", "P_02/CC/1.dcm"], ["P_01", "P_02"], "^([^/]+)/"),
        (["3011_aa0_CC.dcm", "3011_aa0_MLO.dcm", "0027_aa1_CC.dcm"], ["3011", "27"], r"(\d+)_[^/]*$"),
    ],
)
def test_many_ids_share_a_row_by_a_pattern(ids, keys, pattern):
    assert join(ids, csv(who=keys, label="xy"), id="who", id_pattern=pattern)["label"] == list("xxy")


def test_a_table_takes_only_label_and_group_from_the_sheet():
    rows = "".join(
        f"{case};50;{'good' if case % 2 else 'bad'} ({case});p{case}\n" for case in range(6, 0, -1)
    )
    sheet = write("Case;age;class;who\n" + rows, "sheet.csv")
    options = {"label_file": sheet, "id": "case", "label": "class", "group": "who", "label_pattern": r"\w+"}
    table = csv(case=range(1, 7), a=[0.5, 1.5, 0.7, 1.1, 0.9, 2], **{"class": ["old"] * 6})
    found = read(table, **options)
    assert (found.names, found["label"], found["group"][:2]) == (["a"], ["good", "bad"] * 3, ["p1", "p2"])
    assert predict(train(table, **options), table, label_file=sheet)["truth"] == ["good", "bad"] * 3


def test_the_group_may_be_in_the_table():
    sheet = write("id,label\n1,x\n", "sheet.csv")
    assert read("id,a,who\n1,0.5,p\n", label_file=sheet, group="who")["group"] == ["p"]
    with refused("--id"):
        read("a,b\n1,0.5\n", label_file=sheet)


def test_an_array_is_joined_by_row_number():
    found = read(saved(np.save, np.eye(2)), "x.npy", label_file=write("row,label\n1,y\n0,x\n"), id="row")
    assert found["label"] == ["x", "y"]


def test_nan_in_a_kept_column_of_a_sheet_is_no_conflict():
    pq.write_table(
        pa.table({"id": ["p", "q"], "label": ["x", "y"], "w": [float("nan"), 1.5]}), "sheet.parquet"
    )
    assert read("id,a\np,0.5\nq,1.5\n", label_file="sheet.parquet", keep="w")["w"] == [None, 1.5]
