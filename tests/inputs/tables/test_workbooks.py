import sys
import zipfile
from pathlib import Path

import openpyxl
import pytest

from distclass import InputError
from tests.inputs.tables.reading import read, refused, warned

CASES = [["id", "size", "label"], ["007", 1.234, 1], ["010", None, 2], ["011", "2.5", 1]]
ROWS = {"id": ["007", "010", "011"], "size": [1.234, None, 2.5], "label": [1, 2, 1]}


def workbook(merged=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save("cases.xlsx")
    return Path("cases.xlsx")


def opendocument(*rows):
    """A cell is its text, its text and the number of rows that it spans, or None if another covers it."""

    def cell(content):
        if content is None:
            return "<table:covered-table-cell/>"
        text, span = content if isinstance(content, tuple) else (content, 0)
        spanned = f'table:number-rows-spanned="{span}"' if span else ""
        return f'<table:table-cell {spanned} office:value-type="string"><text:p>{text}</text:p></table:table-cell>'

    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    spaces = " ".join(
        f'xmlns:{each}="urn:oasis:names:tc:opendocument:xmlns:{each}:1.0"'
        for each in ("office", "table", "text")
    )
    with zipfile.ZipFile("cases.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="Data">'
            f"{body}</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    return Path("cases.ods")


def test_a_table_below_a_title_and_beside_a_margin():
    rows = [[], [None, "Cases"], [], *([None, *row] for row in CASES), [None, "Total", 3.734]]
    with warned("Total"):
        assert read(workbook(Notes=[["About this file"]], Empty=[], Data=rows)) == ROWS


def test_a_last_case_of_the_category_total_is_kept():
    found = read(workbook(Data=[["resection", "age"], ["Partial", 61], ["Partial", 47], ["Total", 55]]))
    assert found["age"] == [61, 47, 55]


def test_two_likely_sheets_need_a_choice():
    path = workbook(First=CASES[:2], Second=CASES)
    with refused("'First'", "'Second'", "--sheet"):
        read(path)
    with refused("'Secnd'", "'Second'"):
        read(path, sheet="Secnd")
    assert read(path, sheet="second") == ROWS


def test_number_cells_beside_text_with_decimal_commas():
    found = read(workbook(Data=[["a", "b", "c"], [1.234, "0,5", "1.234"], [2.345, "7", "993"]]))
    assert found == {"a": [1.234, 2.345], "b": [0.5, 7], "c": [1234, 993]}


@pytest.mark.parametrize(
    ("rows", "needs"),
    [
        ([[], *CASES, [], ["012", "big", 1]], ["row 4", "'size'", "'big'"]),
        (CASES * 2, ["header", "row 4|line 5"]),
        ([*CASES, *[[]] * 4995, {"XFD": 1}], ["5,000", "16,384"]),
    ],
    ids=["stray word", "repeated header", "vast"],
)
def test_a_bad_sheet_is_refused(rows, needs):
    with refused("cases.xlsx", *needs):
        read(workbook(Data=rows))


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with refused(r"\[excel\]"):
        read(workbook(Data=CASES))


def test_merged_cells_share_their_value():
    rows = [
        [],
        [None, "Cases"],
        [None, "patient", "Size", None, "label"],
        [None, None, "left", "right"],
        [None, "P0", 1.5, 2.5, "ill"],
        [None, None, 3.5, None],
        [None, "P1", 4.5, 5.5, "well"],
        [None, None, 6.5, 7.5],
    ]
    merged = ("B2:E2", "B3:B4", "C3:D3", "E3:E4", "B5:B6", "E5:E6", "C6:D6", "B7:B9", "G20:H21")
    assert read(workbook(merged, Data=rows), group="patient") == {
        "left": [1.5, 3.5, 4.5, 6.5],
        "right": [2.5, None, 5.5, 7.5],
        "label": ["ill", "ill", "well", None],
        "group": ["P0", "P0", "P1", "P1"],
    }


def test_opendocument():
    assert read(opendocument(["label", "a"], ["x", 1.5], ["y", 2])) == {"label": ["x", "y"], "a": [1.5, 2]}


def test_merged_cells_of_opendocument_are_filled_or_refused():
    path = opendocument(["group", "label", "a"], [("p", 3), ("x", 2), 1], [None, None, 5], [None, "y", 2])
    try:
        found = read(path)
    except InputError as error:
        assert "merged" in str(error).rpartition("cases.ods")[2]
    else:
        assert found == {"group": list("ppp"), "label": list("xxy"), "a": [1, 5, 2]}
