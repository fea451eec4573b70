import pandas as pd
import pytest

import distclass
from distclass.errors import InputError
from tests.samples import cases, read


def test_a_column_for_each_class(read_text):
    found = read_text("a,MEL,NV,BCC\n1.5,1.0,0.0,0.0\n2.5,0,TRUE,\n3.5,0,0,0\n", label="mel, NV,BCC")
    assert (found.columns, found.labels) == ({"a": [1.5, 2.5, 3.5]}, ["MEL", "NV", None])
    assert read_text("a\n1\n", model_schema=found.schema).labels is None


def test_a_column_whose_name_has_a_comma_comes_first(read_text):
    assert read_text('a,b,"a,b"\n1,0,x\n', label="a,b").labels == ["x"]


@pytest.mark.parametrize(
    ("row", "message"), [("1,1", "row 2 .* has the classes 'A', 'B'"), ("0,-1", "column 'B' holds '-1'")]
)
def test_what_is_not_one_class_is_refused(read_text, row, message):
    with pytest.raises(InputError, match=message):
        read_text(f"a,A,B\n0.5,1,0\n0.5,{row}\n", label="A,B")


def test_workers_read_it_and_a_model_finds_it_again(client, tmp_path, at_scale):
    table = cases()
    pd.get_dummies(table, columns=["label"], prefix="", prefix_sep="").to_parquet(
        file := tmp_path / "t.parquet"
    )
    distclass.train(file, tmp_path / "model", label=["a", "b", "c"], members="nb", client=client)
    with pytest.warns(distclass.DistclassWarning, match="was trained on"):
        distclass.predict(tmp_path / "model", file, tmp_path / "out", client=client)
    assert list(read(tmp_path / "out")["truth"]) == list(table["label"])


def test_a_mistyped_class_is_named(read_text):
    with pytest.raises(InputError, match="no column 'D'"):
        read_text("a,B,C,E\n0.5,1,0,0\n", label="B,C,D")
