import pandas as pd
import pytest

from distclass.errors import DistclassWarning, InputError
from distclass.inputs.tables.columns import Request, read_options
from distclass.inputs.tables.formats import is_table, open_columns
from distclass.store.location import Location


def test_csv_parts_in_natural_order(read, write, tmp_path):
    write("a,label\n1.5,x\n", "parts/part-2.csv")
    write("Label;A\ny;2.5\n", "parts/part-10.csv")
    write("a,label\n", "parts/part-11.csv")
    write("", "parts/part-12.csv")
    write("", "parts/_SUCCESS")
    with pytest.warns(DistclassWarning, match=r"empty parts .*part-12.csv"):
        assert read(tmp_path / "parts").content == ({"a": [1.5, 2.5]}, None, ["x", "y"], None)
    write("b,label\n2,x\n", "parts/part-12.csv")
    with (
        pytest.raises(InputError, match=r"part-12.csv lacks 'a'"),
        pytest.warns(DistclassWarning, match="'b'"),
    ):
        read(tmp_path / "parts")


def test_parts_of_different_types(read, tmp_path):
    for number, (a, label) in enumerate([(None, None), (1, 1), (2.5, 2.0)]):
        pd.DataFrame({"a": [a], "label": [label]}).to_parquet(tmp_path / f"{number}.parquet")
    assert read(tmp_path).content == ({"a": [None, 1, 2.5]}, None, [None, 1, 2], None)


def test_folder_keys_are_columns(read, tmp_path):
    pd.DataFrame({"a": [1.5, 2.5], "site": ["x y", "z"], "label": [0, 1]}).to_parquet(
        tmp_path, partition_cols=["label", "site"]
    )
    assert read(tmp_path, categorical="site").content == (
        {"a": [1.5, 2.5], "site": ["x y", "z"]},
        None,
        [0, 1],
        None,
    )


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


def test_the_columns_of_a_file_and_of_a_frame(write):
    for data in (Location.of(write("Path,n\na.png,007\n")), pd.DataFrame({"Path": ["a.png"], "n": ["007"]})):
        source = open_columns(data, read_options())
        (batch,) = source.batches(Request(["n"]))
        assert (source.names, batch.columns["n"].to_pylist()) == (["Path", "n"], ["007"])


def test_what_is_no_table(read, tmp_path):
    with pytest.raises(InputError, match=r"absent.csv does not exist"):
        read(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="A dict is not a table"):
        read({"a": [1]})
