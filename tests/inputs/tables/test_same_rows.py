"""One table gives the same rows for the same options, however it is stored."""

from pathlib import Path

import pandas as pd
import pytest
from deltalake import write_deltalake

import distclass
from tests.inputs.tables.reading import ANY_WARNING, read, refused, write

pytestmark = ANY_WARNING

TABLE = {
    "id": ["c1", "c2", "c3", "c4", "c5", "c6"],
    "dose": [0.1, -999, 2.5, None, 0.1, 7.25],
    "age": [61, 47, 9, 55, 100, 47],
    "side": ["left", "UNK", "right", "left", None, "right"],
    "label": ["ill", "well", "UNK", "well", "ill", None],
}
SHEET = "id,label,site\nc6,f,north\nc5,e,south\nc4,d,north\nc3,c,west\nc2,b,south\nc1,a,north\n"
NO_CODES = {
    "dose": [0.1, None, 2.5, None, 0.1, 7.25],
    "side": ["left", None, "right", "left", None, "right"],
    "label": ["ill", "well", None, "well", "ill", None],
}
SITES = {"label": list("abcdef"), "site": ["north", "south", "west", "north", "south", "north"]}
# The options, the rows that they choose, and the columns that they change, add, or take away (None)
CASES = {
    "plain": ({}, range(6), {}),
    "where number": ({"where": ["age>=47", "dose!=0.1"]}, [1, 5], {}),
    "where text": ({"where": "side!=left"}, [1, 2, 5], {}),
    "where role": ({"where": ["label=well", "id>c1"]}, [1, 3], {}),
    "where dropped": ({"where": "dose=0.1", "drop": "dose"}, [0, 4], {"dose": None}),
    "missing": ({"missing": "UNK,-999"}, range(6), NO_CODES),
    "missing where": ({"missing": "UNK,-999", "where": "dose<1"}, [0, 4], NO_CODES),
    "drop": ({"drop": ["S*", "age"]}, range(6), {"side": None, "age": None}),
    "keep": ({"keep": "side,age", "drop": ["side", "age"], "where": "age<60"}, [1, 2, 3, 5], {}),
    "y": ({"y": [3, 1, None, 2, 1, 3]}, range(6), {"label": [3, 1, None, 2, 1, 3]}),
    "y where": ({"y": [3, 1], "where": "age=47"}, [1, 5], {"label": [0, 3, 0, 0, 0, 1]}),
    "sheet": ({"label_file": "sheet.csv"}, range(6), {"label": SITES["label"]}),
    "sheet keep where": ({"label_file": "sheet.csv", "keep": "site", "where": "side=right"}, [2, 5], SITES),
}


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    frame, folder = pd.DataFrame(TABLE), tmp_path_factory.mktemp("forms")
    frame.to_csv(folder / "csv", index=False)
    frame.to_parquet(folder / "parquet")
    frame.to_feather(folder / "feather")
    frame.to_excel(folder / "workbook.xlsx", index=False)
    write_deltalake(folder / "delta", frame)
    for day, rows in {2: frame[:3], 10: frame[3:]}.items():
        write(rows.to_parquet(index=False), folder / f"lake/day={day}/part-0.parquet")
    distclass.ingest(frame, folder / "store")
    return {"frame": frame} | {path.stem: path for path in folder.iterdir()}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("form", ["csv", "parquet", "feather", "workbook", "delta", "lake", "frame", "store"])
def test_the_same_rows(form, case, forms, client):
    options, rows, changed = CASES[case]
    if form == "store" and "missing" in options:  # its categories and labels were settled by `ingest`
        with refused("--missing", "ingest"):
            read(forms[form], **options)
        return
    if form == "store" and "y" in options:  # its labels are given before its rows are chosen
        options = options | {"y": changed["label"]}
    Path("sheet.csv").write_text(SHEET)
    expected = {name: [values[row] for row in rows] for name, values in (TABLE | changed).items() if values}
    assert read(forms[form], client=client if form == "lake" else None, **options) == expected
