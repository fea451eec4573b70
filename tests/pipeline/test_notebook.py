"""`read` and `predict_frame`."""

import numpy as np
import pandas as pd
import pytest

import distclass
from tests.samples import cases, read


def test_a_frame_has_the_columns_of_predict_and_the_index_of_the_data(cases_model, client, tmp_path):
    data = cases(20, seed=1).set_axis(range(100, 120))
    options = {"memberships": True, "keep": "shape", "client": client}
    distclass.predict(cases_model, data, tmp_path / "out", **options)
    expected = read(tmp_path / "out")
    pd.testing.assert_frame_equal(distclass.read(tmp_path / "out"), expected)
    found = distclass.load_model(cases_model).predict_frame(data, **options)
    pd.testing.assert_frame_equal(found, expected.set_axis(data.index))


def test_a_store_reads_back_as_its_source(client, tmp_path):
    data = cases(20).assign(note="x", patient=pd.array([2**60 + 1] * 19 + [None], "Int64"))
    data = data.rename(columns={"label": "grade", "age": "label"})
    distclass.ingest(
        data, tmp_path / "s", label="grade", group="patient", keep="note,size", drop="note", client=client
    )
    found = distclass.read(tmp_path / "s")
    assert list(found) == ["id", "label_", "group", "size", "density", "label", "shape", "note"]
    assert found.pop("group").tolist() == [2**60 + 1] * 19 + [None]
    found = found.rename(columns={"label_": "grade"}).astype({"shape": data["shape"].dtype})
    pd.testing.assert_frame_equal(found.fillna(np.nan), data[list(found)].fillna(np.nan))


def test_what_holds_no_table_is_named(cases_model, tmp_path):
    for path, message in [
        (cases_model, "load_model"),
        (tmp_path, "not a folder of predictions"),
        (tmp_path / "x", "no such"),
    ]:
        with pytest.raises(distclass.InputError, match=message):
            distclass.read(path)
