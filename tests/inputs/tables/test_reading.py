"""No option is ignored in silence: each one is used, refused, or named in one warning."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.io import savemat

from distclass.errors import InputError
from distclass.inputs.tables.columns import read_options
from distclass.inputs.tables.reading import join_label_sheet
from distclass.store.schema import Schema

FRAME = pd.DataFrame({"id": [0, 1], "a": [0.5, 7.5], "b": [4, 2], "label": [1, 0]})
X = FRAME[["a", "b"]].to_numpy()
ARFF = "".join(f"@attribute {name} real\n" for name in FRAME) + "@data\n0,0.5,4,1\n1,7.5,2,0\n"

TEXT = ["csv", "csv parts", "arff", "libsvm"]
SELF_NAMED = ["parquet", "parquet parts", "feather", "arff"]
FRAMES = ["pandas", "dask", "arrow"]
NUMBERS = ["libsvm", "npy", "npz", "mat", "sparse"]
KINDS = list(dict.fromkeys([*TEXT, *SELF_NAMED, "xlsx", *FRAMES, *NUMBERS]))


@pytest.fixture
def table(tmp_path):
    def table(kind, name="cases"):
        if kind in (*FRAMES, "sparse"):
            others = {
                "dask": dd.from_pandas(FRAME, 1),
                "arrow": pa.table(FRAME),
                "sparse": sparse.csr_matrix(X),
            }
            return others.get(kind, FRAME)
        ending, _, parts = kind.partition(" ")
        path = tmp_path / parts / f"{name}.{ending}"
        path.parent.mkdir(exist_ok=True)
        {
            "csv": lambda: FRAME.to_csv(path, index=False),
            "parquet": lambda: FRAME.to_parquet(path),
            "feather": lambda: FRAME.to_feather(path),
            "xlsx": lambda: FRAME.to_excel(path, sheet_name="Data", index=False),
            "arff": lambda: path.write_text(ARFF),
            "libsvm": lambda: path.write_text("1 1:0.5 2:4\n0 1:7.5 2:2\n"),
            "npy": lambda: np.save(path, X),
            "npz": lambda: np.savez(path, X=X, y=[1, 0]),
            "mat": lambda: savemat(path, {"X": X, "y": [1, 0]}),
        }[ending]()
        return path.parent if parts else path

    return table


@pytest.fixture
def idle(read):
    """The options that reading says have no effect."""

    def idle(data, reader=read, **options):
        with warnings.catch_warnings(record=True, action="always") as caught:
            reader(data, **options)
        said = (str(warning.message).partition(" has no effect on ") for warning in caught)
        return [option for option, found, _ in said if found]

    return idle


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sheet", [None, "csv", "xlsx", "parquet"])
def test_sheet_needs_a_workbook_and_encoding_needs_text(idle, table, kind, sheet):
    expected = ["--encoding 'cp1250'"] * (kind not in TEXT and sheet != "csv")
    expected += ["--sheet 'Data'"] * ("xlsx" not in (kind, sheet))
    label_file = sheet and str(table(sheet, "labels"))
    assert idle(table(kind), sheet="Data", encoding="cp1250", label_file=label_file) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_format(idle, table, kind):
    name = kind.split()[0]
    in_memory = kind in (*FRAMES, "sparse")
    assert idle(table(kind), format="csv" if in_memory else name) == ["--format 'csv'"] * in_memory
    assert idle(table(kind), format="decimal-point") == ["--format 'decimal-point'"] * (kind in NUMBERS)


def test_the_decimal_mark_holds_for_a_frame_as_for_its_file(read, tmp_path):
    frame = pd.DataFrame({"a": ["1,234", "2,500"]})
    frame.to_parquet(tmp_path / "x.parquet")
    for data in (frame, tmp_path / "x.parquet"):
        assert read(data, format="decimal-comma").columns == {"a": [1.234, 2.5]}


@pytest.mark.parametrize("kind", KINDS)
def test_columns(idle, table, kind):
    columns = ("a", "b") if kind in NUMBERS else tuple(FRAME)
    if kind in SELF_NAMED:
        with pytest.raises(InputError, match="names its own columns"):
            idle(table(kind), columns=columns)
    else:
        assert idle(table(kind), columns=columns) == ["--columns 'id,a,b,label'"] * (kind in FRAMES)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "mat"])
@pytest.mark.parametrize("option", ["label", "id", "group", "drop", "categorical"])
def test_a_name_that_the_table_lacks_is_refused(read, table, kind, option):
    with pytest.raises(InputError, match=f"--{option}"):
        read(table(kind), **{option: "absent"})


@pytest.mark.parametrize("kind", KINDS)
def test_label_pattern(idle, table, kind):
    expected = ["--label-pattern '.'"] * (kind in ("libsvm", "npy", "sparse"))
    assert idle(table(kind), label_pattern=".") == expected
    assert idle(table(kind), label_pattern=".", label_file=str(table("csv", "labels"))) == []


def test_a_libsvm_file_keeps_its_own_label(idle, table):
    assert idle(table("libsvm"), label="2", drop="1") == ["--label '2'"]
    assert idle(table("libsvm"), label="label", drop="1") == []


@pytest.mark.parametrize("kind", ["csv", "pandas"])
def test_categorical_on_what_is_no_feature(idle, table, kind):
    assert idle(table(kind), categorical="id,b,label", id="id", drop="b") == ["--categorical 'id,b'"]


@pytest.mark.parametrize("kind", ["csv", "parquet", "pandas"])
def test_prediction_may_repeat_the_options_of_training(idle, read, table, kind):
    options = {"drop": "a*", "categorical": "B", "columns": tuple(FRAME)}
    model = read(table("csv"), **options).schema
    assert idle(table(kind), model_schema=model, **options) == []
    assert idle(table(kind), model_schema=read(FRAME).schema, **options) == [
        "--drop 'a*'",
        "--categorical 'B'",
    ]
    if kind != "csv":
        assert idle(table(kind), model_schema=model, columns="x,y") == ["--columns 'x,y'"]


def test_a_model_without_names_drops_only_what_has_a_name(idle, table):
    assert idle(table("csv"), model_schema=Schema.positional(1), drop="a") == []
    assert idle(table("npy"), model_schema=Schema.positional(2), drop="a") == ["--drop 'a'"]


def test_a_group_that_the_sheet_overrules(idle, table, write):
    sheet = str(write("id,label,group\n0,x,p\n1,y,q\n", "sheet.csv"))
    assert idle(table("csv"), label_file=sheet, group="b") == ["--group 'b'"]


def test_a_sheet_for_data_that_is_no_table(idle, table):
    def join(ids, **options):
        join_label_sheet(ids, read_options(**options))

    options = {"label_file": str(table("parquet")), "sheet": "x", "encoding": "utf-8", "drop": "a"}
    assert idle(pa.array([0, 1]), join, **options) == ["--encoding 'utf-8'", "--sheet 'x'"]


def test_the_warning_names_the_data(read):
    with pytest.warns(match="^--sheet 'x' has no effect on the DataFrame.$"):
        read(FRAME, sheet="x")
