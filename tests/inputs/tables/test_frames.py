from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from distclass.errors import DistclassWarning, InputError
from distclass.inputs.tables import column_names, is_table, read_text_columns
from distclass.inputs.tables.source import read_options
from distclass.store.location import Location


@pytest.fixture
def frame():
    return pd.DataFrame(
        {
            "x.1": np.linspace(0, 1, 30, dtype=np.float32),
            "x": pd.array([None, *[3] * 29], dtype="Int16"),
            "side": ["right"] * 20 + ["left", None] * 5,
            "stage": pd.Categorical(["late", "early"] * 15, ["early", "middle", "late"]),
            "label": ["1", "NA"] * 15,
        }
    )


@pytest.mark.parametrize("form", ["arrow", "dask", "parquet", "feather", "parts"])
def test_every_form_reads_as_pandas(read, frame, tmp_path, request, form):
    expected = read(frame)
    assert [f.categories for f in expected.features] == [
        None,
        None,
        ("right", "left"),
        ("early", "middle", "late"),
    ]
    assert expected.labels[:2] == ["1", "NA"] and expected.columns["x"][:2] == [None, 3]
    request.getfixturevalue("small_blocks")
    data = tmp_path / "data"
    if form == "arrow":
        data = pa.Table.from_pandas(frame)
    elif form == "dask":
        data = dd.concat([dd.from_pandas(frame[:0], 1), dd.from_pandas(frame, 4)])
    elif form == "parts":
        dd.from_pandas(frame, 12).to_parquet(data, write_index=False, compute_kwargs={"scheduler": "sync"})
    else:
        getattr(frame, f"to_{form}")(data)
    found = read(data)
    assert (found.content, found.schema) == (expected.content, expected.schema)


def test_the_index_is_row_names(read, frame, tmp_path):
    assert read(frame).ids is None
    assert read(frame.iloc[[4, 2]]).ids == [4, 2]
    assert read(pd.concat([frame, frame])).ids is None
    named = frame.set_axis(pd.Index([f"c{n}" for n in range(30)], name="case"))
    named.to_parquet(tmp_path / "named.parquet")
    for found in (read(named), read(tmp_path / "named.parquet")):
        assert (found.id, found.ids[0], len(found.names)) == ("case", "c0", 4)


def test_awkward_columns(read):
    frame = pd.DataFrame(
        {
            0: [1, "?", 2.5],
            1: np.array([1, np.nan, 3], np.float16),
            2: [Decimal("0.1"), None, Decimal("0.3")],
            3: pd.arrays.SparseArray([0, 0, 1]),
            4: pd.to_datetime(["2024-01-01"] * 3),
            5: pd.cut([1, 2, 9], [0, 5, 10]),
        }
    )
    with pytest.warns(DistclassWarning, match="'4': dates"):
        found = read(frame)
    assert found.columns == {
        "0": [1, None, 2.5],
        "1": [1, None, 3],
        "2": [0.1, None, 0.3],
        "3": [0, 0, 1],
        "5": ["(0, 5]", "(0, 5]", "(5, 10]"],
    }


def test_a_column_of_lists_is_refused(read):
    with pytest.raises(InputError, match=r"'vector' holds list.*--drop"):
        read(pd.DataFrame({"vector": [[1, 2], [3, 4]]}))


def test_csv_parts_in_natural_order(read, write, tmp_path):
    write("a,label\n1.5,x\n", "parts/part-2.csv")
    write("Label;A\ny;2.5\n", "parts/part-10.csv")
    write("a,label\n", "parts/part-11.csv")
    write("", "parts/part-12.csv")
    write("", "parts/_SUCCESS")
    assert read(tmp_path / "parts").content == ({"a": [1.5, 2.5]}, None, ["x", "y"], None)
    write("a,b,label\n1,2,x\n", "parts/part-13.csv")
    with pytest.raises(InputError, match=r"part-13.csv and .*part-2.csv differ in the columns 'b'"):
        read(tmp_path / "parts")


def test_parts_of_different_types(read, tmp_path):
    for number, (a, label) in enumerate([(None, None), (1, 1), (2.5, 2.0)]):
        pd.DataFrame({"a": [a], "label": [label]}).to_parquet(tmp_path / f"{number}.parquet")
    assert read(tmp_path).content == ({"a": [None, 1, 2.5]}, None, [None, 1, 2], None)


def test_folder_keys_are_columns(read, tmp_path):
    pd.DataFrame({"a": [1.5, 2.5], "site": ["x y", "z"], "label": [0, 1]}).to_parquet(
        tmp_path, partition_cols=["label", "site"]
    )
    assert read(tmp_path).content == ({"a": [1.5, 2.5], "site": ["x y", "z"]}, None, [0, 1], None)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["0.csv.gz", "README.md", "_SUCCESS"], True),
        (["day=1/0.parquet"], True),
        (["labels.csv", "a.png"], False),
        (["labels.csv", "benign/a.png"], False),
        (["labels.csv", "IM0001"], False),
        (["zarr.json"], False),
    ],
)
def test_which_folders_are_tables(write, tmp_path, files, expected):
    for name in files:
        write("", name)
    assert is_table(Location.of(tmp_path)) is expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1 1:0.5\n", True),
        ("a b\n1 2\n", True),
        ("P2\n2 1\n255\n0 9\n", False),
        (bytes(128) + b"DICM", False),
    ],
)
def test_which_files_are_tables(write, content, expected):
    assert is_table(Location.of(write(content, "unknown"))) is expected


def test_columns_as_text(write):
    location = Location.of(write("Path,n,other\n a.png ,007,1\n,,\nNA,,2\n"))
    assert column_names(location, read_options()) == ["Path", "n", "other"]
    columns = read_text_columns(location, ["path", "n"], read_options())
    assert {name: c.to_pylist() for name, c in columns.items()} == {
        "path": ["a.png", "NA"],
        "n": ["007", None],
    }


def test_what_is_no_table(read, tmp_path):
    with pytest.raises(InputError, match=r"absent.csv does not exist"):
        read(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="A dict is not a table"):
        read({"a": [1]})
