import sys
import zipfile

import openpyxl
import pytest

from distclass.errors import DistclassWarning, InputError

CASES = [["id", "size", "label"], ["007", 1.234, 1], ["010", None, 2], ["011", "2.5", 1]]
CONTENT = ({"size": [1.234, None, 2.5]}, ["007", "010", "011"], [1, 2, 1], None)


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "cases.xlsx")
        return tmp_path / "cases.xlsx"

    return workbook


def test_a_table_below_a_title_and_beside_a_margin(read, workbook):
    rows = [[], [None, "Cases"], [], *([None, *row] for row in CASES), [None, "Total", 3.734]]
    with pytest.warns(DistclassWarning, match="line 8 starts with 'Total'"):
        assert read(workbook(Notes=[["About this file"]], Empty=[], Data=rows)).content == CONTENT


def test_two_likely_sheets_need_a_choice(read, workbook):
    path = workbook(First=CASES[:2], Second=CASES)
    with pytest.raises(InputError, match=r"'First', 'Second'. Choose one with --sheet"):
        read(path)
    with pytest.raises(InputError, match=r"no sheet 'Secnd'.*Did you mean 'Second'"):
        read(path, sheet="Secnd")
    assert read(path, sheet="second").content == CONTENT


def test_number_cells_beside_text_with_decimal_commas(read, workbook):
    found = read(workbook(Data=[["a", "b", "c"], [1.234, "0,5", "1.234"], [2.345, "7", "993"]]))
    assert found.columns == {"a": [1.234, 2.345], "b": [0.5, 7], "c": [1234, 993]}


def test_a_stray_word_is_refused_with_its_line(read, workbook):
    with pytest.raises(InputError, match=r"sheet 'Data', row 4 \(line 7\), column 'size': 'big'"):
        read(workbook(Data=[[], *CASES, [], ["012", "big", 1]]))


def test_a_vast_sheet_is_refused_before_it_is_allocated(read, workbook):
    book = openpyxl.load_workbook(path := workbook(Data=CASES))
    book.active["XFD5000"] = 1
    book.save(path)
    with pytest.raises(InputError, match="5,000 rows by 16,384 columns"):
        read(path)


def test_the_missing_extra_is_named(read, workbook, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(InputError, match=r'pip install "\.\[excel\]"'):
        read(workbook(Data=CASES))


def test_merged_cells_share_their_value(read, workbook):
    title, header = [None, "Cases"], [[None, "patient", "Size", None, "label"], [None, None, "left", "right"]]
    rows = [
        [None, "P0", 1.5, 2.5, "ill"],
        [None, None, 3.5, None],
        [None, "P1", 4.5, 5.5, "well"],
        [None, None, 6.5, 7.5],
    ]
    book = openpyxl.load_workbook(path := workbook(Data=[[], title, *header, *rows]))
    for merged in ("B2:E2", "B3:B4", "C3:D3", "E3:E4", "B5:B6", "E5:E6", "C6:D6", "B7:B9", "G20:H21"):
        book.active.merge_cells(merged)
    book.save(path)
    assert read(path, group="patient").content == (
        {"left": [1.5, 3.5, 4.5, 6.5], "right": [2.5, None, 5.5, 7.5]},
        None,
        ["ill", "ill", "well", None],
        ["P0", "P0", "P1", "P1"],
    )


def test_merged_cells_of_opendocument_are_named(read, tmp_path):
    def row(*cells):
        return f"<table:table-row>{''.join(cells)}</table:table-row>"

    def cell(text, span=""):
        return (
            f'<table:table-cell {span} office:value-type="string"><text:p>{text}</text:p></table:table-cell>'
        )

    rows = row(cell("label"), cell("a")) + row(cell("x", 'table:number-rows-spanned="2"'), cell(1))
    rows += row("<table:covered-table-cell/>", cell(2))
    with zipfile.ZipFile(tmp_path / "cases.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="Data">{rows}</table:table>')
    with pytest.warns(DistclassWarning, match="has merged cells.*Save it as .xlsx"):
        assert read(tmp_path / "cases.ods").labels == ["x", None]


def test_a_repeated_header_is_refused(read, workbook):
    with pytest.raises(InputError, match=r"line 5\) repeats the header"):
        read(workbook(Data=CASES * 2))
