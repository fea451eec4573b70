"""Separators, headers and the other ways in which people save a table as text."""

import bz2
import gzip
import lzma
import zipfile

import fsspec
import pyarrow as pa
import pytest

from tests.inputs.tables.reading import NO_WARNING, csv, read, refused, warned

pytestmark = NO_WARNING

CLEAN = "id,size,side,label\n007,1.5,left,None\n010,,right,bénin\n011,-2250.25,left,None\n"
ROWS = {
    "id": ["007", "010", "011"],
    "size": [1.5, None, -2250.25],
    "side": ["left", "right", "left"],
    "label": ["None", "bénin", "None"],
}
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
TWINS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",,", ",?,").replace(",", "   "),
    "spaces and decimal commas": GERMAN.replace(";;", ";NA;").replace(";", " "),
    "decimal commas": GERMAN,
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("-2250.25", '"-2250,25"'),
    "thousands commas": CLEAN.replace("-2250.25", '"-2,250.25"'),
    "thousands points": GERMAN.replace("2250", "2.250"),
    "thousands spaces": GERMAN.replace("2250", "2\u202f250"),
    "minus sign": CLEAN.replace("-", "−"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-le"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "sep line": "sep=;\n" + GERMAN,
    "title": "Cases, first visit\n\n" + CLEAN,
    "padded title": "Cases,,,\nExported:,2024,,\n,,,\n" + CLEAN,
    "title with a number": "Study,site 3,visit,2024\n" + CLEAN,
    "two-row header": ",Lesion,,Outcome\n" + CLEAN,
    "comments": "# made by a script\n" + CLEAN + "# the end\n",
    "numpy header": "# " + CLEAN,
    "empty rows": CLEAN.replace("\n010", "\n\n,,,\n  \n010") + ",,,\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "separator after rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "separator after header": HEADER + ",\n" + BODY,
    "padding": CLEAN.replace(",", " , "),
    "padding before quotes": CLEAN.replace(",left", ', "left"'),
    "upper-case roles": CLEAN.replace("id,", "ID,", 1).replace("label", "Label"),
    "question mark": CLEAN.replace(",,", ",?,"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("twin", TWINS)
def test_an_ordinary_file_reads_as_its_clean_twin(twin):
    assert read(TWINS[twin]) == ROWS


def test_a_zip_of_one_table_a_url_and_odd_names(tmp_path):
    with zipfile.ZipFile("cases.zip", "w") as archive:
        archive.writestr("cases.csv", CLEAN)
    fsspec.filesystem("memory").pipe(url := "memory://tables/cases.csv.gz", TWINS["gzip"])
    assert read(tmp_path / "cases.zip") == read(url) == ROWS
    assert read(CLEAN, "caf\udce9.csv") == read(TWINS["spaces"], "unknown") == ROWS


@pytest.mark.parametrize("decimal", ".,")
def test_quoted_cells_hold_line_ends_quotes_and_separators(decimal):
    text = 'a;word;b\n0.5;"w\n""x;";NA\n;;\nNA;NA;NA\n1.25;"y";7\n'.replace(".", decimal)
    assert read(text) == {"a": [0.5, None, 1.25], "word": ['w\n"x;', None, "y"], "b": [None, None, 7]}


@pytest.mark.parametrize(
    ("text", "needs"),
    [
        ("", ["empty"]),
        (HEADER, ["no rows"]),
        ("a,b,label\n1,2,x\n3,4,y\n5,6", ["row 3|line 4"]),
        ("a,b,label\n1,2,x\n3,4,4,y\n5,6,x\n", ["row 2|line 3"]),
        ('a,b,label\n1,2,x\n3,4,"y\n5,6,x\n', ["quote"]),
        ('a,b,label\n1,2,"x\n3,4,y\n5,6,"x\n7,8,y\n', ["quote"]),
        ("a,a,label\n1,2,x\n", ["'a'"]),
        ("a,b,c,label\n1,2,x\n3,4,y\n", []),
        ("a,b,label\n1,2,3,4,x\n3,4,5,6,y\n", []),
        ("a,label\n7,5,x\n2,25,y\n", []),
        ("5,67,x\n4,?,y\n", ["--columns"]),
        ("0,1,2\n3,4,5\n", ["--columns"]),
        ("low,big,no\nlow,big,yes\nhigh,small,no\n", ["--columns"]),
        (TWINS["gzip"][:-12], []),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1", []),
        ('{"a": [1, 2], "label": [0, 1]}', []),
    ],
)
def test_a_bad_file_is_refused_and_leaves_nothing(text, needs, tmp_path):
    with refused("cases.csv", *needs):
        read(text)
    assert [path.name for path in tmp_path.iterdir()] == ["cases.csv"]


def test_what_is_no_table(tmp_path):
    with refused("absent.csv"):
        read(tmp_path / "absent.csv")
    with refused("dict"):
        read({"a": [1]})
    with refused("'parket'", "parquet"):
        read(CLEAN, format="parket")


def test_columns_names_a_table_without_header():
    assert read(BODY, columns=HEADER) == read(CLEAN, columns=HEADER) == ROWS
    with refused("--columns", "3", "4"):
        read(BODY, columns="id,size,side")


@pytest.mark.parametrize("header", ["0,1,2", "400,410,label", "500.5,600.5,width"])
def test_numbers_can_be_names(header):
    assert read(header + "\n0.5,1.5,0\n2.5,3.5,1\n")[header.split(",")[0]] == [0.5, 2.5]


def test_row_names_without_a_header_cell():
    found = read('"a" "label"\n"first" 1.5 "x y"\n"second" 2 "z"\n', "cases.txt")
    assert found == {"id": ["first", "second"], "a": [1.5, 2], "label": ["x y", "z"]}


@pytest.mark.parametrize("text", ["x,,label\nu,v,a\nw,z,b\n", "x,,,label\n1,2,3,a\n4,5,6,b\n"])
def test_a_header_with_blanks_is_no_title(text):
    found = read(text)
    assert (found.names[:2], found["label"]) == (["x", "Unnamed: 1"], ["a", "b"])


def test_times_are_not_libsvm():
    with warned("'seen'"):
        assert read(",a,seen\n0,1.5,2024-01-02 10:30\n1,2,2024-01-03 11:00\n") == {"a": [1.5, 2]}


@pytest.mark.parametrize(("text", "total"), [(CLEAN, "Total,-2248.75,,"), (GERMAN, "Sum;-2248,75;;")])
def test_a_row_of_sums_is_left_out(text, total):
    with warned(total[:3]):
        assert read(text + total) == ROWS


@pytest.mark.parametrize("word", ["Total", "Sum", "total"])
@pytest.mark.parametrize("label", ["x", None])
def test_a_last_case_of_the_category_total_is_kept(word, label):
    table = {"resection": ["Partial", "Partial", word], "age": [61, 47, 55], "label": ["x", "y", label]}
    assert read(csv(**table)) == table


@pytest.mark.parametrize("line", ["#c7,1,b,extra", "#case 7,1", "# 7,1,b,extra"])
def test_a_row_whose_id_begins_with_a_hash_is_no_comment(line):
    rows = "id,a,label\nc1,1,a\n# a note, with a comma\n#by, Bob\nc2,2,b\n#c3,3,a\n"
    assert read(rows).ids == ["c1", "c2", "#c3"]
    with refused("row 4|line 7"):
        read(f"{rows}{line}\n")


@pytest.mark.parametrize(
    "header",
    ["Image,Nuclei,Nuclei\nWell,Area,Mean", "label,area,mean\n,mm,mm", ",size,size\n,min,max\nlabel,,"],
)
def test_a_header_of_several_rows_is_refused(header):
    with refused("header"):
        read(f"{header}\n" + "a,1.5,2\nb,2.5,3\n" * 3)


@pytest.mark.parametrize(
    "rows",
    [
        "discrete\tdiscrete\tdiscrete\n\t\tclass",
        "d\td\td\n\tmeta\tclass",
        "young old\tno yes\tnone soft\n\t\tclass",
    ],
)
def test_oranges_rows_of_types_and_roles_are_no_data(rows):
    with refused("header"):
        read(
            f"age\ttears\tlenses\n{rows}\n" + "young\tno\tnone\nold\tyes\tsoft\nold\tno\tsoft\n" * 3, "x.tab"
        )


def test_a_first_row_of_codes_is_no_header():
    assert read("a,b,label\nd,c,class\ns,d,order\nd,c,order\n")["label"] == ["class", "order", "order"]
    rows = "y,1,2\n" * 3
    assert read("label,a,b\nx,X,IS\n" + rows, categorical="a,b")["b"] == ["IS", *"222"]
    assert read("label,a,b\nx,UNK,ND\n" + rows, missing="UNK,ND")["b"] == [None, 2, 2, 2]
    with refused("--missing", "ND"):
        read("label,a,b\ny,ND,QNS\n" + rows)


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("header", ["a,label", '"","a"', "label, a"])
def test_files_joined_end_to_end_are_refused(header, mark):
    file = f"{header}\n" + "".join(f"{row},{row % 2}\n" for row in range(40))
    with refused("header", "row 41|line 42"):
        read(file + mark + file)


@pytest.mark.parametrize(("second", "total"), [(-999, "Total,26.5,,"), (2, "Total,28.5,0.25,0.5")])
def test_a_total_may_leave_out_codes_and_have_means_beside_it(second, total):
    text = (
        csv(k=list("abababa"), a=[1.5, second, 5, 3, 6, 4, 7], r=[0.25] * 7, label=[0, 1] * 3 + [0]) + total
    )
    with warned("Total"):
        assert read(text, missing="-999")["label"] == [0, 1] * 3 + [0]
