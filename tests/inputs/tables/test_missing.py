"""Which cells are missing, by default and by --missing."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distclass
from tests.inputs.tables.reading import NO_WARNING, csv, predict, read, refused, saved, train, warned
from tests.samples import cases

CODES = "UNK,-999,-9.99"
COUNTRIES = pd.DataFrame({"a": [0.5, 1.5, 2.5, 0.7] * 3, "country": ["NA", "DE", "NA", "ZA"] * 3})


def test_the_usual_spellings_and_a_spreadsheets_errors():
    cells = ["", "?", "NA", "N/A", "n/a", "NaN", "nan", "<NA>", "NULL"]
    cells += ["#N/A", "#NULL!", "#DIV/0!", "#VALUE!", "#WERT!", "#¡NUM!"]
    gaps = [None] * len(cells)
    found = read(csv(c=[0.5] * 16, a=[1.5, *cells], label=[1, *cells]))
    assert (found["a"], found["label"]) == ([1.5, *gaps], [1, *gaps])
    found = read(csv(c=[0.5] * 15, b=["x", *cells[1:]], label=["p", *cells[1:]]))
    assert (found["b"], found["label"]) == (["x", *gaps[1:]], ["p", *gaps[1:]])


def test_none_is_missing_among_numbers_and_a_word_among_words():
    found = read("a,b\n1.5,None\nNone,mild\nnull,mild\n.,None\n")
    assert found == {"a": [1.5, None, None, None], "b": ["None", "mild", "mild", "None"]}


@pytest.mark.parametrize("form", ["frame", "parquet", "feather", "quoted"])
def test_typed_or_quoted_text_is_a_value(form):
    frame = COUNTRIES.assign(word=["N/A", "NULL", "nan", "x"] * 3)
    if form == "quoted":  # the other codes stay missing, as they are where a spreadsheet quotes all text
        frame = COUNTRIES
        data = frame.to_csv(index=False, quoting=2)
    else:
        data = frame if form == "frame" else saved(getattr(frame, f"to_{form}"))
    assert read(data, "cases") == frame.to_dict("list")
    assert read(data, "cases", where="country=NA")["a"] == [0.5, 2.5] * 3


def test_na_is_a_word_where_blanks_mark_the_gaps():
    table = {"a": [0.5, 1.5, 2.5, 0.7], "country": ["NA", "DE", None, "ZA"]}
    assert read(csv(**table)) == table


@pytest.mark.parametrize("kind", ["category", "str"])
def test_na_is_a_word_where_the_model_knows_it(kind):
    model = train(COUNTRIES.astype({"country": kind}).assign(label=list("xyxyxyxyyxxy")))
    as_word, as_gap = (predict(model, f"a,country\n1,{cell}\n1,DE\n")["p"][0] for cell in ("NA", ""))
    assert as_word > as_gap + 0.01


def test_na_stays_missing_as_r_writes_it_and_among_quoted_numbers():
    assert read('"a","b"\n1.5,"x"\nNA,NA\n2.5,"y"\n') == {"a": [1.5, None, 2.5], "b": ["x", None, "y"]}
    assert read('"a","b"\n"1.5","x"\n"NA","y"\n"","x"\n')["a"] == [1.5, None, None]


def test_a_code_however_it_is_spelled():
    cells = ["UNK", " UNK ", "-999", "-999.0", "-999.000", "-9.99e+02", "-9.990"]
    for some in [cells, *([cell] for cell in cells)]:
        found = read(csv(a=[0.25, *some], label=[1, *some]), missing=CODES)
        assert found == {"a": [0.25] + [None] * len(some), "label": [1] + [None] * len(some)}


def test_a_code_is_compared_with_the_number_as_it_is_written():
    assert read("a,label\n100%,x\n-9%,x\n5%,x\n", missing="1,-9")["a"] == [1, None, 0.05]
    assert read("a;label\n9.000;x\n1.234,5;x\n9,0;x\n", missing="9")["a"] == [9000, 1234.5, None]


def test_codes_in_every_type_but_not_in_ids_or_groups():
    roles = {"id": [-999, 1], "group": [-999, 1], "label": [-999, 1]}
    columns = {
        "narrow": pa.array([-9.99, 1], pa.float32()),
        "site": pa.array(["UNK", "north"]).dictionary_encode(),
        "e": [[-999.0, 2], [3, 4]],
    }
    pq.write_table(pa.table(roles | columns), "t.parquet")
    found = read(Path("t.parquet"), missing=CODES)
    features = {"narrow": [None, 1], "site": [None, "north"], "e[0]": [None, 3], "e[1]": [2, 4]}
    assert (found, found.categories) == (roles | features | {"label": [None, 1]}, {"site": ["north"]})


def test_codes_in_an_array_file():
    found = read(saved(np.savez, X=[[1, -1], [2, 3]], y=[-1, 0]), "x.npz", missing=-1)
    assert found == {"x0": [1, 2], "x1": [None, 3], "label": [None, 0]}


@pytest.mark.parametrize(("mark", "code"), [(".", "<0.01"), (",", '"<0,01"')])
def test_a_detection_limit_is_refused_with_the_option(mark, code):
    text = "a;label\n1.5;x\n<0.01;x\n2.5;y\n".replace(".", mark)
    with refused("--missing", code):
        read(text)
    assert read(text, missing=code)["a"] == [1.5, None, 2.5]


def test_a_model_remembers_its_codes_for_every_kind_of_data(client):
    clean = cases().drop(columns=["shape", "id"])
    expected = predict(train(clean), clean.drop(columns="label"))["p"]
    model, new = train(clean.fillna(-999), missing=-999), clean.fillna(-999).drop(columns="label")
    new.to_parquet("new.parquet")
    distclass.ingest(new, "store")
    for data in (Path("new.parquet"), Path("store"), new.to_numpy()):
        assert predict(model, data, client=client)["p"] == expected


def test_a_row_with_no_feature_gets_an_error_and_no_class(cases_model, client):
    with warned("1 of the 3 rows"):
        found = predict(cases_model, "size,density,age,shape\nNA,,,\n1,,,\n,,,oval\n", client=client)
    assert [label is None for label in found["label"]] == list(map(bool, found["error"])) == [1, 0, 0]


def test_such_rows_count_in_no_figure_of_an_evaluation(client, no_report):
    table = cases()
    table.loc[:1, ["size", "density", "age", "shape"]] = None
    how = {"members": "nb", "outer_folds": 2, "folds": 2, "importance": True, "client": client}
    with warned("2 of the rows"):
        result = distclass.evaluate(table, "report", **how)
    found = distclass.read("report").dropna(subset="label")
    assert result["fused"]["accuracy"] == pytest.approx((found["label"] == found["truth"]).mean())


@NO_WARNING
def test_typed_text_that_a_model_never_learnt_is_missing_in_a_frame_and_in_its_store():
    sides = ["left", "right", "?", "right"] * 10
    frame = pd.DataFrame({"a": [row % 7 / 3 for row in range(40)], "side": sides, "label": list("xyyx") * 10})
    model = train(text := frame.to_csv(index=False), ungrouped=True)
    frame = frame.drop(columns="label")
    distclass.ingest(frame, "store")
    expected = predict(model, text.replace("label", "other"))
    for data in (frame, Path("store")):
        found = predict(model, data)
        assert (found["p"], found["unfamiliar"]) == (expected["p"], [None] * 40)


def test_a_quoted_na_can_be_named_as_missing():
    text = 'a,"b","label"\n0.5,"US","x"\n1.5,"NA","NA"\n2.5,"DE","y"\n'
    assert read(text, missing="NA") == {
        "a": [0.5, 1.5, 2.5],
        "b": ["US", None, "DE"],
        "label": ["x", None, "y"],
    }
