"""Columns that repeat the label or are empty where it is known, and the order that a label's type declares."""

import numpy as np
import pandas as pd
import pytest

import distclass
from tests.samples import cases, read

pytestmark = pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
TABLE = cases().drop(columns="id")


@pytest.mark.parametrize(
    "code",
    [
        TABLE["label"].map({"a": "C50", "b": "D24", "c": "N60"}),
        TABLE["label"].map({"a": 1, "b": 5, "c": 2}),
        TABLE["label"].map({"a": "C50", "b": "D24"}),
        TABLE["label"].where(TABLE.index % 10 > 0),
    ],
)
@pytest.mark.slow
def test_the_label_under_another_name_is_set_aside_unless_it_is_asked_for(code, evaluate, client, tmp_path):
    plain, result = evaluate(TABLE), evaluate(TABLE.assign(code=code))
    assert (result["fused"], result["features"]) == (plain["fused"], 4)
    assert (
        result["warnings"][0].startswith("Set aside 'code': the label again")
        and "code" in result["set_aside"]
    )
    distclass.train(TABLE.assign(code=code), tmp_path / "model", members="nb", client=client)
    assert len(distclass.load_model(tmp_path / "model").predict(TABLE, client=client)) == 90
    distclass.ingest(TABLE.assign(code=code), tmp_path / "store", categorical="code", client=client)
    assert evaluate(tmp_path / "store")["features"] == 5


@pytest.mark.slow
def test_a_column_that_only_tells_some_classes_or_rows_apart_stays(evaluate):
    columns = {"is_a": TABLE["label"] == "a", "nearly": TABLE["label"].where(TABLE.index > 0, "b"), "same": 1}
    assert evaluate(TABLE.assign(**columns))["features"] == 7
    assert evaluate(TABLE[["label"]].assign(code=TABLE["label"]))["features"] == 1


def test_a_rare_exception_outside_the_sample_keeps_a_column(client, tmp_path):
    table = cases(9000).assign(code=lambda own: own["label"].where(own.index != 4321, "a"), sparse=np.nan)
    table.loc[1234, "sparse"] = 1
    assert distclass.train(table, tmp_path / "model", members="nb", client=client)["set_aside"] == {}


def test_a_partition_key_is_set_aside(evaluate, tmp_path):
    TABLE.assign(batch=TABLE["label"] + (TABLE.index % 2).astype(str)).to_parquet(
        tmp_path / "lake", partition_cols=["batch"]
    )
    result = evaluate(tmp_path / "lake")
    assert (result["features"], "Set aside 'batch': a partition key" in result["warnings"][0]) == (4, True)


def test_the_columns_of_a_repeating_form_are_set_aside_by_name(evaluate):
    first = pd.DataFrame({"record_id": range(90), "age": TABLE["age"], "outcome": TABLE["label"]})
    repeats = pd.DataFrame({"record_id": range(90), "instrument": "lesion", "area": TABLE["size"]})
    export = pd.concat([first, repeats]).sort_values("record_id", kind="stable", ignore_index=True)
    result = evaluate(export, label="outcome", group="record_id")
    assert result["set_aside"] == dict.fromkeys(["instrument", "area"], "empty in every labelled row")
    assert any("Set aside 'instrument', 'area'" in text for text in result["warnings"])


@pytest.mark.parametrize("form", ["frame", "parquet", "feather", "store", "sheet", "y"])
@pytest.mark.slow
def test_an_ordered_label_is_as_classes(form, evaluate, client, tmp_path):
    table = cases().assign(
        label=lambda own: pd.Categorical(own["label"], ["c", "unused", "a", "b"], ordered=True)
    )
    table.to_parquet(tmp_path / "parquet")
    table.to_feather(tmp_path / "feather")
    distclass.ingest(table, tmp_path / "store", client=client)
    data, options = {
        "frame": (table, {}),
        "sheet": (table.drop(columns="label"), {"label_file": tmp_path / "parquet"}),
        "y": (table.drop(columns="label"), {"y": table["label"]}),
    }.get(form, (tmp_path / form, {}))
    result = evaluate(data, **options)
    assert (list(result["classes"]), result["fused"]) == (
        list("cab"),
        evaluate(cases(), classes="c,a,b")["fused"],
    )
    assert list(evaluate(data, classes="a,b,c", **options)["classes"]) == list("abc")
    assert len(read(tmp_path / "report/predictions")) == 90


def test_a_label_of_unordered_categories_has_no_order(evaluate):
    result = evaluate(TABLE.assign(label=pd.Categorical(TABLE["label"], ["c", "a", "b"])))
    assert (list(result["classes"]), result["ordinal"]) == (list("abc"), False)
