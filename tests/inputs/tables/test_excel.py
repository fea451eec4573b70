import sys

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
