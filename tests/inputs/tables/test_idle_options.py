"""No option is ignored in silence: each one is used, refused, or named in one warning."""

import re
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.io import savemat

from tests.inputs.archives.pictures import SMALL, write_png
from tests.inputs.tables.reading import predict, read, refused, train, warned, write

FRAME = pd.DataFrame({"id": [0, 1], "a": [0.5, 7.5], "b": [4, 2], "label": [1, 0]})
X = FRAME[["a", "b"]].to_numpy()
ARFF = "".join(f"@attribute {name} real\n" for name in FRAME) + "@data\n0,0.5,4,1\n1,7.5,2,0\n"

TEXT = ["csv", "csv parts", "arff", "libsvm"]
SELF_NAMED = ["parquet", "parquet parts", "feather", "arff"]
FRAMES = ["pandas", "dask", "arrow"]
NUMBERS = ["libsvm", "npy", "npz", "mat", "sparse"]
KINDS = list(dict.fromkeys([*TEXT, *SELF_NAMED, "xlsx", *FRAMES, *NUMBERS]))


def table(kind, name="cases"):
    if kind in (*FRAMES, "sparse"):
        return {
            "dask": dd.from_pandas(FRAME, 1),
            "arrow": pa.table(FRAME),
            "sparse": sparse.csr_matrix(X),
        }.get(kind, FRAME)
    ending, _, parts = kind.partition(" ")
    (path := Path(parts, f"{name}.{ending}")).parent.mkdir(exist_ok=True)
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


def idle(data, model=None, **options):
    """The options that are said to have no effect, in the order of the alphabet."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        predict(model, data, **options) if model else read(data, **options)
    said = [str(each.message) for each in caught if "no effect" in str(each.message)]
    return sorted(re.search(r"--([a-z-]+)", text)[1] for text in said)


@pytest.mark.parametrize("kind", KINDS)
def test_options_for_some_kinds_of_data(kind):
    in_memory = kind in (*FRAMES, "sparse")
    format = "csv" if in_memory else kind.split()[0]
    expected = ["encoding"] * (kind not in TEXT) + ["format"] * in_memory
    expected += ["label-pattern"] * (kind in ("libsvm", "npy", "sparse")) + ["sheet"] * (kind != "xlsx")
    assert idle(table(kind), encoding="cp1250", format=format, label_pattern=".", sheet="Data") == expected
    assert idle(table(kind), format="decimal-point") == ["format"] * (kind in NUMBERS)


@pytest.mark.parametrize("kind", ["csv", "parquet parts", "xlsx", "pandas", "libsvm", "npy", "sparse"])
@pytest.mark.parametrize("sheet", ["csv", "xlsx", "parquet"])
def test_the_label_sheet_may_have_a_use_for_them(kind, sheet):
    expected = ["encoding"] * (kind not in TEXT and sheet != "csv") + ["sheet"] * (
        "xlsx" not in (kind, sheet)
    )
    options = {"sheet": "Data", "encoding": "cp1250", "label_pattern": "."}
    assert idle(table(kind), label_file=table(sheet, "labels"), **options) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_columns(kind):
    columns = ("a", "b") if kind in NUMBERS else tuple(FRAME)
    if kind in SELF_NAMED:
        with refused("--columns"):
            read(table(kind), columns=columns)
    else:
        assert idle(table(kind), columns=columns) == ["columns"] * (kind in FRAMES)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "mat"])
def test_a_name_that_the_table_lacks_is_refused(kind):
    data = table(kind)
    for option in ("label", "id", "group", "drop", "categorical"):
        with refused(f"--{option}", "absent"):
            read(data, **{option: "absent"})


def test_a_libsvm_file_keeps_its_own_label():
    assert idle(table("libsvm"), label="2", drop="1") == ["label"]
    assert idle(table("libsvm"), label="label", drop="1") == []


@pytest.mark.parametrize("kind", ["csv", "pandas"])
def test_categorical_on_what_is_no_feature(kind):
    with warned("--categorical", "'id,b'", "no effect"):
        read(table(kind), categorical="id,b,label", id="id", drop="b")


def test_prediction_may_repeat_the_options_of_training():
    rows = pd.concat([FRAME] * 3).assign(id=range(6), a=np.arange(6) / 7, b=[4, 2, 2, 4, 4, 2])
    options = {"drop": "a*", "categorical": "B", "columns": tuple(FRAME)}
    same, other = train(rows.to_csv(index=False), **options), train(rows)
    for kind in ("csv", "parquet", "pandas"):
        assert idle(table(kind), same, **options) == []
        assert idle(table(kind), other, **options) == ["categorical", "drop"]
    assert idle(table("parquet"), same, columns="x,y") == idle(FRAME, same, columns="x,y") == ["columns"]


def test_a_model_without_names_drops_only_what_has_a_name():
    rows, y = np.arange(12).reshape(6, 2) / 2, [0, 1] * 3
    assert idle(table("csv"), train(rows[:, :1], y=y), drop="a") == []
    assert idle(table("npy"), train(rows, y=y), drop="a") == ["drop"]


def test_a_group_that_the_sheet_overrules():
    assert idle(table("csv"), label_file=write("id,label,group\n0,x,p\n1,y,q\n", "sheet.csv"), group="b") == [
        "group"
    ]


@pytest.mark.slow
def test_a_sheet_for_images(client):
    for name in ("0.png", "1.png"):
        write_png(Path("images", name))
    options = {"label_file": table("parquet"), "sheet": "x", "encoding": "utf-8", "client": client, **SMALL}
    assert idle(Path("images"), **options) == ["encoding", "sheet"]
