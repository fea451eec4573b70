"""report.html and its figures name no patient and no file. cases.html does."""

import base64
import html
import re
import shutil
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import distclass
from distclass.report.redaction import redacted
from tests.samples import clinic

pytestmark = pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
QUICK = {"members": "nb", "folds": 2, "positive": "ill"}
HOME = "Zofia Quill 731 scans"  # a folder that is named after a patient


def passed_on(folder):
    """All text of the page and of its figures, also with HTML and URL escapes undone."""
    page = (folder / "report.html").read_text()
    embedded = re.findall(r'data:([^;"]+);base64,([^"]+)', page)
    assert {kind for kind, _ in embedded} <= {"image/svg+xml"}
    figures = [base64.b64decode(content).decode() for _, content in embedded]
    figures += [path.read_text() for path in folder.glob("figures/*")]
    assert not any("<image" in each for each in figures)
    words = [word for each in figures for word in re.findall(r">([^<]+)<|<!--(.*?)-->", each)]
    text = re.sub(r'base64,[^"]+', "", page) + "\n".join(map("".join, words))
    return text + unquote(html.unescape(text))


def assert_private(folder, result, *secrets):
    """The page names none of these, yet shows each warning; cases.html has them in full."""
    text, cases = passed_on(folder), html.unescape((folder / "cases.html").read_text())
    names = {str(each) for some in secrets for each in some} | {"Zofia", "Quill", "731 ", "pytest-"}
    assert [name for name in names if name in text] == []
    assert (folder / "report.html").read_text().count('<p class="warning">') == len(result["warnings"])
    assert 'href="cases.html"' in text and "identifies patients" in cases
    assert all(warning in cases for warning in result["warnings"])
    return text, cases


def patients(rows=48, seed=0, first=0):
    table = clinic(rows, seed).drop(columns=["group", "site"])
    numbers = first + np.arange(rows)
    return table.assign(id=[f"O'Neil & <Kx{n:03}>" for n in numbers], who=880_000 + numbers // 2)


@pytest.fixture
def home(tmp_path):
    (tmp_path / HOME).mkdir()
    return tmp_path / HOME


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Column 'age' is empty in 1,200 of 12 rows (2.5%).", None),
        ("The recall of “very ill” is only 0.0%, on 10 cases. --set class_weight=balanced", None),
        ("3 ids match no row: 'left', \"it's\", 'a\\'b\"' and 4 more.", "3 ids match no row: … and 4 more."),
        ("3 ids match no row: 17, 204, 31 and 4 more.", "3 ids match no row: … and 4 more."),
        ("The first is 880012 of 'age', not '17' or 104.0.", "The first is … of 'age', not … or …."),
        ("/scans/a patient 17 is/Müller.csv is not UTF-8.", "… patient … is not UTF-8."),
        ("It is not in s3://bucket/a?key=1, 1.2.840.5 or C:\\x.", "It is not in … or …."),
        ("Row P17 of Zofia.csv starts with 'Zofia Quill, 19", "Row … of … starts with '…"),
    ],
)
def test_a_warning_keeps_only_our_words_figures_columns_and_classes(message, shown):
    assert redacted([message], ["age", "17"], ["very ill"]) == [shown or message]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "numbered"),
    [
        (
            {"group": "who", "per_group": "max", "outer_folds": 2, "by": "who,id,surname,sex"},
            "who id surname",
        ),
        ({"group": "ward", "outer_folds": 4, "by": "patient,sex"}, "ward patient"),
        ({"group": "who", "outer_folds": 2, "by": "who:880010,sex"}, "who"),
        ({"group": "ward", "hold_out": "ward", "by": "sex"}, "ward"),
        ({"ungrouped": True, "hold_out": "patient", "by": "sex"}, "patient"),
    ],
)
def test_subgroups_that_are_patients_are_numbered(client, home, how, numbered):
    table = patients()
    number = table["who"] - 880_000
    table = table.assign(surname="Nm" + number.astype(str), ward=[f"Wq{n // 6}" for n in number])
    table["patient"] = [f"Pz{n // 3}" for n in number]
    names = ["who", "surname", "ward", "patient"]
    table.to_csv(home / "Quill.csv", index=False)
    unused = [name for name in names if name not in (how.get("group"), how.get("hold_out"))]
    result = distclass.evaluate(home / "Quill.csv", home / "r", drop=unused, client=client, **QUICK, **how)
    text, cases = assert_private(home / "r", result, ["Kx0", "8800", "8.8e+05"], *(table[n] for n in names))
    assert "sex: F" in text and "sex: M" in text
    for column in numbered.split():
        assert f"{column}: #2" in text and f"#2 is {list(result['by'][column])[1]}" in cases


@pytest.mark.slow
def test_a_test_set_and_a_validation_of_tables(client, home):
    old, new = patients(), patients(seed=1, first=40)
    new.loc[20, "sex"], new.loc[21, "signal"] = "Zofía", np.inf
    old.to_csv(home / "Quill.csv", index=False)
    new.assign(who=new["who"] + 500).to_csv(home / "Zofia.csv", index=False, encoding="cp1252")
    how = QUICK | {"group": "who", "client": client}
    distclass.train(home / "Quill.csv", home / "Quill model", **how)
    tested = distclass.evaluate(home / "Quill.csv", home / "t", test=home / "Zofia.csv", **how)
    validated = distclass.validate(home / "Quill model", home / "Zofia.csv", home / "v", client=client)
    for name, result in (("v", validated), ("t", tested)):
        text, cases = assert_private(home / name, result, ["Neil", "Kx0", "Zofía", "8800", "8805"])
        assert "… is not UTF-8" in text and "Column 'sex' has categories that the model never saw" in text
        assert str(home / "Zofia.csv") in cases and new["id"][21] in cases
        assert "<Kx" not in (home / name / "cases.html").read_text()
    assert "8 ids of the test set are in the training data too (… and 5 more)" in text


@pytest.mark.slow
def test_pictures_that_fail_look_alike_or_match_no_row(client, home):
    random, folder = np.random.default_rng(0), home / "Quill pictures"
    sheet = pd.DataFrame({"file": [f"Pz{n // 2:02}/Kx {n:02}.png" for n in range(40)]})
    sheet = sheet.assign(who=sheet["file"].str[:4], label=np.where(sheet.index // 2 % 2, "ill", "well"))
    for file in sheet["file"]:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (16, 16), np.uint8)).save(folder / file)
    shutil.copy(folder / sheet["file"][0], folder / sheet["file"][2])
    for file in sheet["file"][[5, 7]]:
        (folder / file).write_bytes(b"\x89PNG\r\n\x1a\n")
    sheet.loc[9, "file"] = "Pz04/Kx gone.png"
    sheet.to_csv(home / "Zofia.csv", index=False)
    how = {"label_file": home / "Zofia.csv", "group": "who", "extractor": "pixels", "outer_folds": 2}
    result = distclass.evaluate(folder, home / "r", client=client, **QUICK, **how)
    text, cases = assert_private(home / "r", result, ["Kx", "Pz", ".png", ".csv"])
    for said in (
        "pictures that look alike",
        "match no row of …",
        "match nothing in the data",
        "could not be",
    ):
        assert said in text
    assert cases.count("data:image/jpeg") == result["thumbnails"] > 0
    assert all(f">{file}<" in cases for file in sheet["file"][[5, 7]])
