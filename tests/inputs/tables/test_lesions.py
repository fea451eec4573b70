"""A label sheet with a row for each lesion, and so several for one image."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distclass
from tests.inputs.archives.pictures import SMALL, write_png
from tests.inputs.tables.reading import ANY_WARNING, csv, predict, read, train, warned, write
from tests.nightly.nights import toml

pytestmark = ANY_WARNING

GRADES = ["none", "mild", "bad"]
TABLE = csv(id=range(15), x=np.arange(15) % 3 + np.arange(15) / 50)
# Case 0 is also mild, case 1 also bad, and case 2 also none.
SHEET = pd.DataFrame({"id": [*range(15), 0, 1, 2], "label": [*GRADES * 5, "mild", "bad", "none"]})


def sheet(frame=SHEET):
    frame.to_parquet("sheet.parquet")
    return {"label_file": "sheet.parquet"}


def ordered():
    return sheet(SHEET.astype({"label": pd.CategoricalDtype(GRADES, ordered=True)}))


@pytest.mark.parametrize(
    ("options", "truth"),
    [
        ({"classes": GRADES}, ["mild", "bad", "bad"]),
        ({"classes": GRADES[::-1], "positive": "bad"}, ["none", "mild", "none"]),
        ({"positive": "bad"}, [None, "bad", "bad"]),
        ({}, [None, None, None]),
    ],
)
def test_training_and_its_model_choose_the_same_label(options, truth):
    trained = distclass.train(write(TABLE), "model", members="nb", folds=2, **sheet(), **options)
    found = predict("model", TABLE, **sheet())["truth"]
    assert found == truth + GRADES * 4
    assert trained["classes"] == {name: found.count(name) for name in GRADES}


def test_without_an_order_they_are_unlabelled_and_counted():
    with warned("3 of 15 ids", "different labels", "--classes or --positive"):
        assert read(TABLE, **sheet())["label"][:4] == [None, None, None, "none"]


def test_the_order_of_the_labels_type_counts():
    assert read(TABLE, **ordered())["label"][:3] == ["mild", "bad", "bad"]
    assert predict(train(TABLE, **ordered()), TABLE, **sheet())["truth"][:3] == ["mild", "bad", "bad"]


def test_classes_are_found_however_they_are_typed():
    numbers = sheet(SHEET.assign(label=SHEET["label"].map(GRADES.index)))
    for options in ({"classes": "0,1,2"}, {"classes": list(np.arange(3))}, {"positive": np.int64(2)}):
        assert predict(train(TABLE, **numbers, **options), TABLE, **numbers)["truth"][1:3] == [2, 2]


def test_a_label_outside_the_order_yields_only_to_the_highest():
    model = train(TABLE, classes=GRADES, **sheet())
    unsure = sheet(pd.DataFrame({"id": [0, 0, 1, 1], "label": ["mild", "unsure", "bad", "unsure"]}))
    assert predict(model, TABLE, **unsure)["truth"][:2] == [None, "bad"]


def test_kept_cells_that_differ_are_left_empty_and_counted():
    sizes = sheet(SHEET.assign(size=[*range(15), 9, 1, None]))
    with warned("1 of 15 ids", "'size'"):
        assert read(TABLE, keep="size", **sizes)["size"][:3] == [None, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["images", "store", "table"])
def test_every_verb_agrees(kind, client):
    for case in range(15):
        write_png(Path(f"images/{case}.png"), 60 * (case % 3) + case)
    data = write(TABLE) if kind == "table" else "images"
    if kind == "store":
        data = distclass.ingest(data, "store", client=client, **SMALL)["store"]
    given = {"client": client, **sheet(SHEET.assign(size=np.arange(18) % 2))}
    training = {
        "members": "nb",
        "folds": 2,
        "classes": GRADES,
        **given,
        **(SMALL if kind == "images" else {}),
    }
    counts = {"none": 4, "mild": 5, "bad": 6}

    assert distclass.train(data, "model", **training)["classes"] == counts
    assert distclass.evaluate(data, "report", outer_folds=2, by="size", **training)["classes"] == counts
    write(toml({"predict": {"model": "model", "data": str(data), "output": "scores", **sheet()}}), "job.toml")
    scores = distclass.read(distclass.run("job.toml", client=client)["predictions"])
    assert scores["truth"].value_counts().to_dict() == counts


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trained", "asked", "rows"),
    [
        ({"classes": GRADES}, {}, 15),
        ({"positive": "bad"}, {}, 14),
        ({}, {"positive": "bad"}, 14),
        ({}, {}, 12),
    ],
)
def test_new_cases_are_labelled_as_the_training_cases_were(trained, asked, rows):
    both = sheet(pd.concat([SHEET, SHEET.assign(id=SHEET["id"] + 100)]))
    new = write(csv(id=range(100, 115), x=np.arange(15) % 3 + np.arange(15) / 47 + 0.001), "new.csv")
    assert distclass.validate(train(TABLE, **both, **trained), new, "report", **both, **asked)["rows"] == rows
    options = {"members": "nb", "folds": 2, **both, **trained, **asked}
    assert distclass.evaluate(write(TABLE), "tested", test=new, **options)["rows"] == rows
