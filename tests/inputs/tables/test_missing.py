import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distclass
from distclass.errors import InputError
from tests.samples import cases, posteriors
from tests.samples import read as predictions

CODES = "UNK,-999,-9.99"


@pytest.mark.parametrize("error", ["#NULL!", "#DIV/0!", "#VALUE!", "#WERT!", "#¡NUM!"])
def test_a_spreadsheets_errors_are_missing(read_text, error):
    found = read_text(f"a,b,label\n1.5,x,p\n{error},{error},{error}\n")
    assert (found.columns, found.labels) == ({"a": [1.5, None], "b": ["x", None]}, ["p", None])


@pytest.mark.parametrize("cell", ["UNK", " UNK ", "-999", "-999.0", "-999.000", "-9.99e+02", "-9.990"])
@pytest.mark.parametrize("rows", [1, 60])
def test_a_code_however_it_is_spelled(read_text, small_blocks, cell, rows):
    found = read_text("a,label\n" + "0.25,1\n" * rows + f"{cell},{cell}\n", missing=CODES)
    assert (found.columns, found.labels) == ({"a": [0.25] * rows + [None]}, [1] * rows + [None])


def test_a_percentage_is_a_code_as_it_is_written(read_text):
    assert read_text("a,label\n100%,x\n-9%,x\n5%,x\n", missing="1,-9").columns == {"a": [1, None, 0.05]}


def test_a_thousand_is_no_code(read_text):
    assert read_text("a;label\n9.000;x\n1.234,5;x\n9,0;x\n", missing="9").columns == {
        "a": [9000, 1234.5, None]
    }


def test_codes_in_every_type_but_not_in_ids_or_groups(read, tmp_path):
    columns = {
        "id": [-999, 1],
        "group": [-999, 1],
        "label": [-999, 1],
        "narrow": pa.array([-9.99, 1], pa.float32()),
        "site": pa.array(["UNK", "north"]).dictionary_encode(),
        "e": [[-999.0, 2], [3, 4]],
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    features = {"narrow": [None, 1], "site": [None, "north"], "e[0]": [None, 3], "e[1]": [2, 4]}
    found = read(tmp_path / "t.parquet", missing=CODES)
    assert found.content == (features, [-999, 1], [None, 1], [-999, 1])
    assert found.features[1].categories == ("north",)


def test_codes_in_an_array_file(read, tmp_path):
    np.savez(tmp_path / "x.npz", X=[[1, -1], [2, 3]], y=[-1, 0])
    found = read(tmp_path / "x.npz", missing=-1)
    assert (found.columns, found.labels) == ({"x0": [1, 2], "x1": [None, 3]}, [None, 0])


@pytest.mark.parametrize("mark", ".,")
def test_a_detection_limit_is_refused_with_the_option(read_text, mark):
    text = "a;label\n1.5;x\n<0.01;x\n2.5;y\n".replace(".", mark)
    with pytest.raises(InputError, match="--missing") as caught:
        read_text(text)
    assert read_text(text, missing=str(caught.value).split("'")[-2]).columns == {"a": [1.5, None, 2.5]}


def test_a_model_remembers_its_codes_for_every_kind_of_data(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clean, how = cases().drop(columns=["shape", "id"]), {"members": "nb", "client": client}
    coded = clean.fillna(-999)
    distclass.train(clean, "clean", **how)
    distclass.train(coded, "model", missing=-999, **how)
    distclass.predict("clean", clean.drop(columns="label"), "expected", client=client)
    (new := coded.drop(columns="label")).to_parquet("new.parquet")
    distclass.ingest(new, "store")
    for data in ("new.parquet", "store", new.to_numpy()):
        distclass.predict("model", data, "out", overwrite=True, client=client)
        np.testing.assert_array_equal(posteriors("out"), posteriors("expected"))
    with pytest.raises(InputError, match=r"--missing '-999' cannot be applied.*ingest"):
        distclass.train("store", "other", missing=-999, **how)


def test_a_row_with_no_feature_gets_an_error_and_no_class(cases_model, client, tmp_path):
    new = pd.DataFrame(
        {"size": [None, 1, None], "density": np.nan, "age": np.nan, "shape": [None, None, "oval"]}
    )
    with pytest.warns(distclass.DistclassWarning) as caught:
        distclass.predict(cases_model, new, tmp_path / "out", client=client)
    assert "1 of the 3 rows have no prediction" in str(caught[0].message)
    found = predictions(tmp_path / "out")
    assert list(found["label"].isna()) == list(found["error"].notna()) == [True, False, False]


def test_an_evaluation_says_that_such_rows_count_in_no_figure(client, tmp_path, no_report):
    table = cases()
    table.loc[:1, ["size", "density", "age", "shape"]] = None
    how = {"members": "nb", "outer_folds": 2, "folds": 2, "importance": True, "client": client}
    with pytest.warns(
        distclass.DistclassWarning, match="2 of the rows have no prediction, and count in no figure"
    ):
        result = distclass.evaluate(table, tmp_path / "report", **how)
    found = predictions(tmp_path / "report" / "predictions").dropna(subset="label")
    assert result["fused"]["accuracy"] == pytest.approx((found["label"] == found["truth"]).mean())
