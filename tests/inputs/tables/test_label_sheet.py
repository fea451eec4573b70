import numpy as np
import pyarrow as pa
import pytest

from distclass.errors import DistclassWarning, InputError
from distclass.inputs.tables.columns import read_options
from distclass.inputs.tables.reading import join_label_sheet

pytestmark = pytest.mark.filterwarnings("error::distclass.errors.DistclassWarning")


@pytest.fixture
def join(write):
    def join(ids, sheet, **options):
        joined = join_label_sheet(
            pa.array(ids), read_options(label_file=str(write(sheet, "s.csv")), **options)
        )
        return [None if values is None else values.to_pylist() for values in joined[:2]]

    return join


def test_by_the_end_of_the_path(join):
    ids = ["a/1.png", "b/1.png", "b/2.dcm.gz", "c/007.png", "d/1.2.5.dcm"]
    sheet = "file,label,who\n1.2.5,v,9\n007,w,9\nb/2,x,8\nb\\1.jpg,y,7\n./a/1.png,z,\n"
    assert join(ids, sheet, group="who") == [list("zyxwv"), [None, 7, 8, 9, 9]]


def test_what_is_unmatched_on_either_side_is_reported(join):
    with pytest.warns(DistclassWarning) as caught:
        labels, groups = join(["a/1.png", "b/1.png", "b/2.png"], "id,label\n1,0\n2,1\n")
    assert (labels, groups) == ([None, None, 1], None)  # the stem 1 is not unique
    first, second = (str(warning.message) for warning in caught)
    assert "2 of 3 ids" in first and "'a/1.png'" in first and "1 of 2 rows" in second


def test_rows_that_agree_are_one(join):
    assert join(["a"], "id,label\na,\na,x\na,x\n") == [["x"], None]


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("id,label\na,x\na,y\n", "'a.png' the label 'x' in row 1 and 'y' in row 2"),
        ("id,label\nb,x\n", r"Nothing in column 'id'.*\('b'\).*\('a.png'\)"),
        ("name,label\na,x\n", "--id"),
        ("id,label\na,x\nid,label\n", "row 2 .* repeats the header"),
        ("id,class\na,x\n", "--label"),
    ],
)
def test_refusals(join, sheet, message):
    with pytest.raises(InputError, match=message):
        join(["a.png"], sheet)


@pytest.mark.parametrize(
    ("ids", "keys"),
    [
        (["P_01/CC/1.dcm", "P_01/MLO/1.dcm", "P_02/CC/1.dcm"], ["P_01", "P_01", "P_02"]),
        (["a/ann/1.png", "a/ann/2.png", "b/bob/1.png"], ["ann", "ann", "bob"]),
        (["3011_aa0_CC.dcm", "3011_aa0_MLO.dcm", "0027_aa1_CC.dcm"], ["3011", "3011", "27"]),
        (["v2/ann-left.png", "v2/ann-right.png", "v2/bob-left.png"], ["ann", "ann", "bob"]),
    ],
)
def test_the_pattern_that_a_refusal_names_does_join(join, ids, keys):
    sheet = f"who,label\n{keys[0]},x\n{keys[2]},y\n"
    with pytest.raises(InputError, match="--id-pattern") as caught:
        join(ids, sheet, id="who")
    assert "--id " not in str(caught.value)
    pattern = str(caught.value).split("'")[-2]
    assert join(ids, sheet, id="who", id_pattern=pattern)[0] == list("xxy")
    assert join(ids, sheet, id="who", id_pattern=pattern, group="who")[0] == list("xxy")


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({}, "joined by --id 'scan'"),
        ({"id": "id"}, "joined by the column 'scan'"),
        (
            {"id": "id", "id_pattern": "png"},
            r"what png finds in the data's ids \('png'\). Check that the sheet",
        ),
        ({"id_pattern": "z"}, "--id-pattern 'z' matches nothing"),
    ],
)
def test_a_refusal_names_no_option_that_was_given(join, options, cure):
    with pytest.raises(InputError, match=cure) as caught:
        join(["a.png", "b.png"], "id,scan,label\n7,a,x\n8,b,y\n", **options)
    assert "id" not in options or "--id" not in str(caught.value)


def test_a_sheet_by_patient_that_fits_some_files_by_chance_names_the_pattern(join):
    with pytest.warns(DistclassWarning) as caught:
        join(["1/1.png", "1/2.png", "2/1.png", "3/1.png"], "id,label\n1,x\n2,y\n3,x\n")
    assert "joined by --id-pattern '^([^/]+)/'" in str(caught[0].message)


def test_a_key_that_fits_two_ids_names_them(join):
    with pytest.raises(InputError, match=r"'1' could mean 'a/1.png', 'b/1.png'"):
        join(["a/1.png", "b/1.png"], "id,label\n1,x\n")


def test_a_table_takes_only_label_and_group_from_the_sheet(read_text, write):
    sheet = str(write("Case;age;class;who\n2;50;bad (1);p\n1;60;good (2);q\n", "sheet.csv"))
    options = {"label_file": sheet, "id": "case", "label": "class", "group": "who", "label_pattern": r"\w+"}
    found = read_text("case,a,class\n1,0.5,old\n2,1.5,old\n", **options)
    assert found.content == ({"a": [0.5, 1.5]}, [1, 2], ["good", "bad"], ["q", "p"])
    assert (found.label, found.group, found.label_pattern) == ("class", "who", r"\w+")
    assert read_text("case,a\n2,1\n1,1\n", model_schema=found.schema, label_file=sheet).labels == [
        "bad",
        "good",
    ]


def test_the_group_may_be_in_the_table(read_text, write):
    sheet = str(write("id,label\n1,x\n", "sheet.csv"))
    assert read_text("id,a,who\n1,0.5,p\n", label_file=sheet, group="who").groups == ["p"]
    with pytest.raises(InputError, match="--label-file needs --id"):
        read_text("a,b\n1,0.5\n", label_file=sheet)


def test_an_array_is_joined_by_row_number(read, write, tmp_path):
    np.save(tmp_path / "x.npy", np.eye(2))
    sheet = str(write("row,label\n1,y\n0,x\n"))
    assert read(tmp_path / "x.npy", label_file=sheet, id="row").labels == ["x", "y"]
