import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pyarrow as pa
import pytest

from distclass.errors import DistclassWarning, InputError
from distclass.inputs.tables import delimited, streams
from distclass.store.location import Location

pytestmark = pytest.mark.filterwarnings("error::distclass.errors.DistclassWarning")

CLEAN = "id,size,side,label\n007,1.5,left,None\n010,,right,bénin\n011,-2250.25,left,None\n"
CONTENT = (
    {"size": [1.5, None, -2250.25], "side": ["left", "right", "left"]},
    ["007", "010", "011"],
    ["None", "bénin", "None"],
    None,
)
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def zipped(content):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("cases.csv", content)
    return stream.getvalue()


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


def long_table(rows=120):
    return ["a,b,label"] + [f"{row * 0.37:.2f},{row % 7},c{row % 2}" for row in range(rows)]


@pytest.mark.parametrize("twin", TWINS)
def test_an_ordinary_file_reads_as_its_clean_twin(read_text, twin):
    assert read_text(TWINS[twin]).content == CONTENT


def test_a_zip_of_one_table_and_a_url(read, read_text):
    assert read_text(zipped(CLEAN), "cases.zip").content == CONTENT
    remote = Location.of("memory://tables/cases.csv.gz")
    remote.write_bytes(TWINS["gzip"])
    assert read(remote).content == CONTENT


@pytest.mark.parametrize("decimal", [".", ","])
def test_block_size_changes_nothing(read_text, request, decimal):
    rows = [
        f'{row * 0.37:.2f};"w{row // 20}\n""x;";{"NA" if row % 9 else row};c{row % 2}' for row in range(90)
    ]
    rows[50:50] = [";;;", "NA;NA;NA;NA"]
    text = "\n".join(["a;word;b;label", *rows]).replace(".", decimal)
    whole = read_text(text)
    request.getfixturevalue("small_blocks")
    pieces = read_text(text)
    assert len(pieces.blocks) > 10 and pieces.rows == 91
    assert (pieces.content, pieces.schema) == (whole.content, whole.schema)
    assert pieces.features[1].categories == tuple(f'w{n}\n"x;' for n in range(5))


@pytest.mark.parametrize("row", [1, 100])
def test_a_stray_word_is_refused_with_its_row(read_text, small_blocks, row):
    lines = long_table()
    lines[row] = "1.5,oops,c0"
    with pytest.raises(
        InputError, match=rf"cases.csv, row {row} \(line {row + 2}\), column 'b': 'oops' is not"
    ):
        read_text("Title\n" + "\n".join(lines))


def test_a_late_change_of_decimal_mark_is_refused(read_text, small_blocks):
    text = "\n".join(long_table()).replace(",", ";").replace(".", ",") + "\n1.234;1;c0"
    with pytest.raises(InputError, match=r"row 121.*'1.234' does not fit"):
        read_text(text)


def test_windows_1252_reads_as_its_clean_twin(read_text):
    with pytest.warns(DistclassWarning, match="read as Windows-1252"):
        assert read_text(CLEAN.encode("cp1252")).content == CONTENT


def test_a_late_byte_of_windows_1252(read_text):
    text = "\n".join([*long_table(8000), "1,2,bénin"])
    with pytest.warns(DistclassWarning, match="read as Windows-1252"):
        assert read_text(text.encode("cp1252")).labels[-1] == "bénin"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b,label\n1,2,x\n3,4,y\n5,6", "line 4 does not have the table's 3 cells, but 2"),
        ("a,b,label\n1,2,x\n3,4,4,y\n5,6,x\n", "line 3 .* but 4.*quotes"),
        ('a,b,label\n1,2,x\n3,4,"y\n5,6,x\n', "line 3: the quote .* never closed"),
        ('a,b,label\n1,2,"x\n3,4,y\n5,6,"x\n7,8,y\n', "line 2: the quote .* never closed"),
        ("a,a,label\n1,2,x\n", "2 columns named 'a'"),
        ("a,b,c,label\n1,2,x\n3,4,y\n", "header has 4 names, but the rows have 3"),
        ("a,b,label\n1,2,3,4,x\n3,4,5,6,y\n", "header has 3 names, but the rows have 5"),
        ("a,label\n7,5,x\n2,25,y\n", "header has 2 names, but the rows have 3"),
        ("5,67,x\n4,?,y\n", "no header.*3 columns with --columns"),
        ("0,1,2\n3,4,5\n", "no header"),
        ("low,big,no\nlow,big,yes\nhigh,small,no\n", "no header"),
        ('a,label\n"1,234",x\n"2,500",y\n', "'1,234' may have decimals or thousands.*--format decimal-comma"),
        ('a,label\n0.5,x\n1.75,x\n"1,234",y\n', "row 3.*'1,234' does not fit"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "damaged or cut short"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1", "not a table"),
        ('{"a": [1, 2], "label": [0, 1]}', "not a table"),
    ],
)
def test_refusals_name_the_cause(read_text, text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)


@pytest.mark.parametrize(
    ("name", "values"), [("decimal-comma", [1.234, 2.5]), ("decimal-point", [1234, 2500])]
)
def test_format_settles_the_decimal_mark(read_text, name, values):
    assert read_text('a,label\n"1,234",x\n"2,500",y\n', format=name).columns == {"a": values}


def test_other_columns_settle_the_decimal_mark(read_text):
    assert read_text("a;b\n1.234;0,5\n2.500;7\n").columns["a"] == [1234, 2500]
    with pytest.warns(DistclassWarning, match="read as decimals"):
        assert read_text("a;b\n1,234;5\n2,500;7\n").columns["a"] == [1.234, 2.5]


def test_an_unknown_format(read_text):
    with pytest.raises(InputError, match="Did you mean 'parquet'"):
        read_text(CLEAN, format="parket")


def test_columns_names_a_table_without_header(read_text):
    names = ("id", "size", "side", "label")
    assert read_text(BODY, columns=names).content == CONTENT
    assert read_text(CLEAN, columns=names).content == CONTENT
    with pytest.raises(InputError, match=r"gives 3 names, but .* has 4 columns"):
        read_text(BODY, columns=names[:3])


@pytest.mark.parametrize("header", ["0,1,2", "400,410,label", "500.5,600.5,width"])
def test_numbers_can_be_names(read_text, header):
    found = read_text(header + "\n0.5,1.5,0\n2.5,3.5,1\n")
    assert found.rows == 2 and found.names[0] == header.split(",")[0]


def test_row_names_without_a_header_cell(read_text):
    found = read_text('"a" "label"\n"first" 1.5 "x y"\n"second" 2 "z"\n', "cases.txt")
    assert found.content == ({"a": [1.5, 2]}, ["first", "second"], ["x y", "z"], None)


@pytest.mark.parametrize("text", ["x,,label\nu,v,a\nw,z,b\n", "x,,,label\n1,2,3,a\n4,5,6,b\n"])
def test_a_header_with_blanks_is_no_title(read_text, text):
    found = read_text(text)
    assert (found.names[:2], found.labels) == (["x", "Unnamed: 1"], ["a", "b"])


def test_times_are_not_libsvm(read_text):
    with pytest.warns(DistclassWarning, match="dates"):
        assert read_text(",a,seen\n0,1.5,2024-01-02 10:30\n1,2,2024-01-03 11:00\n").names == ["a"]


def test_a_total_is_left_out(read_text):
    with pytest.warns(DistclassWarning, match=r"row 4 .*'Total'"):
        assert read_text(CLEAN + "Total,-2248.75,,\n").content == CONTENT


def test_a_header_alone_is_zero_rows(read_text):
    found = read_text(HEADER)
    assert (found.rows, found.names, found.labels, found.blocks) == (0, ["size", "side"], [], [])


def test_infinity_is_passed_on(read_text):
    assert read_text("a,b\ninf,1\n-Inf,2\n").columns["a"] == [np.inf, -np.inf]


def test_an_endless_line_is_refused(read_text, monkeypatch):
    monkeypatch.setattr(streams, "MAX_LINE", 1000)
    with pytest.raises(InputError, match="line of over 1,000 characters"):
        read_text("a," * 200_000)


def test_a_file_is_parsed_in_one_pass_of_bounded_blocks(read_text, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 20_000)
    held = []
    monkeypatch.setattr(delimited, "_may_have_blank_rows", lambda columns: held.append(len(columns[0])))
    assert read_text("\n".join(long_table(30_000))).rows == 30_000
    assert max(held) < 2500 and sum(held) < 45_000  # one pass, and the sample


def test_a_file_name_that_is_not_utf8(read_text):
    assert read_text(CLEAN, "caf\udce9.csv").content == CONTENT


@pytest.mark.parametrize("line", ["#c7,1,b,extra", "#case 7,1", "# 7,1,b,extra"])
def test_a_row_whose_id_begins_with_a_hash_is_no_comment(read_text, line):
    rows = "id,a,label\nc1,1,a\n# a note, with a comma\n#by, Bob\nc2,2,b\n#c3,3,a\n"
    assert read_text(rows).ids == ["c1", "c2", "#c3"]
    with pytest.raises(InputError, match="line 7 does not have the table's 3 cells"):
        read_text(f"{rows}{line}\n")


@pytest.mark.parametrize(
    "header",
    ["Image,Nuclei,Nuclei\nWell,Area,Mean", "label,area,mean\n,mm,mm", ",size,size\n,min,max\nlabel,,"],
)
def test_a_header_of_several_rows_is_named(read_text, header):
    with pytest.raises(InputError, match="header of several rows"):
        read_text(f"{header}\n" + "a,1.5,2\nb,2.5,3\n" * 3)


def test_a_first_row_of_codes_is_no_header(read_text):
    assert read_text("label,a,b\nx,X,IS\n" + "y,1,2\n" * 3, categorical="a,b").columns["b"] == ["IS", *"222"]
    with pytest.raises(InputError, match="--missing 'ND'"):
        read_text("label,a,b\ny,ND,QNS\n" + "y,1,2\n" * 3)
    assert read_text("label,a,b\nx,UNK,ND\n" + "y,1,2\n" * 3, missing="UNK,ND").columns["b"] == [
        None,
        2,
        2,
        2,
    ]


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("header", ["a,label", '"","a"', "label, a"])
def test_files_joined_end_to_end_are_named(read_text, small_blocks, header, mark):
    file = f"{header}\n" + "".join(f"{row},{row % 2}\n" for row in range(40))
    with pytest.raises(InputError, match=r"line 42\) repeats the header"):
        read_text(file + mark + file)
