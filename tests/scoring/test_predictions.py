"""What `predict` writes."""

import json
import shutil
import warnings
from collections import Counter

import distributed
import duckdb
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distclass
from distclass import DistclassWarning
from distclass.compute.plan import Budget
from distclass.kernels.knn import ReferenceIndex
from tests.samples import QUICK, blobs, cases, posteriors, read


@pytest.fixture(scope="module")
def out(cases_model, client, tmp_path_factory):
    """Four parts. The first has no known label, and every row of the second fails."""
    folder, new = tmp_path_factory.mktemp("predicted") / "out", cases(35, seed=1)
    new.loc[:9, "label"] = None
    new.loc[10:19, "age"] = np.inf
    with pytest.warns(DistclassWarning, match="10 of the 35 rows have no prediction"):
        result = distclass.predict(
            cases_model, new, folder, memberships=True, settings={"chunk_rows": 10}, client=client
        )
    return folder, result


def test_the_folder_holds_numbered_parts_with_one_schema_and_an_empty_marker(out):
    folder, _ = out
    parts = [f"part-0000000{number}.parquet" for number in range(4)]
    assert sorted(path.name for path in folder.iterdir()) == ["_SUCCESS", *parts]
    assert (folder / "_SUCCESS").stat().st_size == 0
    schemas = [pq.read_schema(folder / part) for part in parts]
    footers = [json.loads(schema.metadata[b"distclass"]) for schema in schemas]
    assert [(footer["part"], footer["parts"]) for footer in footers] == [(number, 4) for number in range(4)]
    assert all(schema.equals(schemas[0]) for schema in schemas)
    assert not any(pa.types.is_null(kind) or pa.types.is_temporal(kind) for kind in schemas[0].types)


def test_four_readers_see_the_same_rows(out):
    folder, _ = out
    expected = pq.read_table(folder).select(["id", "label", "p_a", "truth"]).to_pylist()
    assert [row["id"] for row in expected] == [f"{row:04d}" for row in range(35)]
    for table in (
        pa.Table.from_pandas(pd.read_parquet(folder)),
        polars.read_parquet(folder).to_arrow(),
        pa.table(duckdb.sql(f"from '{folder}/*.parquet'")),
    ):
        assert table.select(["id", "label", "p_a", "truth"]).to_pylist() == expected


def test_labels_follow_from_the_written_probabilities(out):
    scored = read(out[0]).query("error.isna()")
    for prefix in ("", "knn_", "nb_"):
        written = scored.filter(regex=f"^{prefix}p_").to_numpy()
        np.testing.assert_allclose(written.sum(axis=1), 1)
        assert scored[f"{prefix}label"].tolist() == ["abc"[place] for place in written.argmax(axis=1)]
    np.testing.assert_array_equal(scored["confidence"], scored.filter(regex="^p_").max(axis=1))


def test_a_failed_row_names_its_cause_and_has_no_prediction(out, cases_model):
    folder, result = out
    table = read(folder)
    failed = table[10:20]
    assert set(failed["error"]) == {"Column 'age' holds inf, which is too large to compute with."}
    assert failed.drop(columns=["id", "truth", "error", "model_id"]).isna().all(axis=None)
    assert set(table["model_id"]) == {result["model_id"], distclass.load_model(cases_model).model_id}
    assert (result["rows"], result["failed"], result["labelled"]) == (35, 10, 15)
    assert result["accuracy"] == pytest.approx((table["label"] == table["truth"])[20:].mean())
    assert (
        distclass.inspect(folder, verify=True).items()
        >= {k: v for k, v in result.items() if k not in ("predictions", "resumed", "warnings")}.items()
    )


def test_no_rows_give_one_empty_part_with_the_usual_schema(out, cases_model, client, tmp_path):
    result = distclass.predict(cases_model, cases()[:0], tmp_path / "out", memberships=True, client=client)
    assert result["rows"] == 0
    assert "accuracy" not in result
    assert pq.read_table(tmp_path / "out").schema.names == pq.read_table(out[0]).schema.names


def test_a_rerun_with_fewer_parts_and_other_classes_leaves_no_old_part(out, client, tmp_path):
    shutil.copytree(out[0], tmp_path / "out")
    X, y = blobs(30, classes=2)
    distclass.train(X, tmp_path / "model", y=y, members="nb", client=client)
    distclass.predict(tmp_path / "model", X[:3], tmp_path / "out", overwrite=True, client=client)
    assert read(tmp_path / "out").filter(regex="^p_").columns.tolist() == ["p_0", "p_1"]
    assert read(tmp_path / "out")["id"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("names", "kind"),
    [
        (["007", "None", "NA"], pa.string()),
        ([-1, 2, 10], pa.int64()),
        ([0.5, 1, 1.5], pa.float64()),
        ([False, True], pa.bool_()),
    ],
)
def test_labels_keep_their_type(names, kind, client, tmp_path):
    X, y = blobs(30, classes=len(names), spread=9)
    labels = [names[label] for label in y]
    distclass.train(X, tmp_path / "model", y=labels, members="nb", client=client)
    assert (
        distclass.predict(tmp_path / "model", X + 0.01, tmp_path / "out", y=labels, client=client)["accuracy"]
        == 1
    )
    assert pq.read_table(tmp_path / "out")["label"].combine_chunks().equals(pa.array(labels, kind))


def test_truth_in_another_type_is_matched_by_value_and_an_unknown_class_is_wrong(client, tmp_path):
    X, y = blobs(30, spread=9)
    distclass.train(X, tmp_path / "model", y=y, members="nb", client=client)
    X = X + 0.01
    with pytest.warns(DistclassWarning, match="not classes of the model.*'4a'"):
        result = distclass.predict(
            tmp_path / "model", X[:4], tmp_path / "out", y=["0", "1", "2.0", "4a"], client=client
        )
    assert result["accuracy"] == 0.75
    assert read(tmp_path / "out")["truth"].tolist() == ["0", "1", "2", "4a"]
    with pytest.warns(DistclassWarning, match=r"not classes of the model.*: 1\.5\.$"):
        stray = distclass.predict(
            tmp_path / "model", X[:4], tmp_path / "stray", y=[0, 1, 2, 1.5], client=client
        )
    assert stray["accuracy"] == 0.75


def test_classes_that_differ_by_case_keep_both_columns(client, tmp_path):
    X, y = blobs(30, classes=2)
    with pytest.warns(DistclassWarning) as caught:
        distclass.train(X, tmp_path / "model", y=np.array(["a", "A"])[y], members="nb", client=client)
        distclass.predict(tmp_path / "model", X, tmp_path / "out", client=client)
    assert any("DuckDB" in str(warning.message) for warning in caught)
    assert {"p_a", "p_A"} <= set(read(tmp_path / "out"))


def test_the_posterior_is_bayes_rule_on_the_written_memberships(client, tmp_path):
    X, y = blobs(100)
    y[:20] = 0
    distclass.train(X, tmp_path / "model", y=y, fusion="bayes", client=client, **QUICK)
    distclass.predict(tmp_path / "model", blobs(seed=1)[0], tmp_path / "out", memberships=True, client=client)
    table, prior = read(tmp_path / "out"), np.bincount(y) / 100
    knn, svm, nb = (
        0.99 * table.filter(regex=f"^{name}_p_").to_numpy() + 0.01 * prior for name in QUICK["members"]
    )
    product = prior * knn * (svm / prior) * (nb / prior)
    np.testing.assert_allclose(posteriors(tmp_path / "out"), product / product.sum(axis=1, keepdims=True))


def test_nearest_names_training_cases_and_strange_rows_are_flagged(client, tmp_path):
    distclass.train(cases(), cases_model := tmp_path / "model", members="knn", nearest=True, client=client)
    with warnings.catch_warnings(action="error", category=DistclassWarning):
        distclass.predict(cases_model, cases().drop(columns="label"), tmp_path / "same", client=client)
        distclass.predict(cases_model, cases(seed=5), tmp_path / "alike", client=client)
    same = read(tmp_path / "same")
    assert [(len(nearest), nearest[0]) for nearest in same["nearest"]] == [(3, name) for name in same["id"]]
    with pytest.warns(DistclassWarning, match="90 of the 90 rows are unlike"):
        distclass.predict(
            cases_model, cases().assign(age=1000.0), tmp_path / "strange", max_unfamiliar=1, client=client
        )
    assert set(read(tmp_path / "strange")["novelty"]) == {100}


def test_a_loaded_model_predicts_and_needs_nothing_but_its_folder(cases_model, client, tmp_path):
    distclass.predict(cases_model, cases(seed=2), tmp_path / "out", client=client)
    model = distclass.load_model(shutil.copytree(cases_model, tmp_path / "moved"))
    assert (model.classes, model.features) == (["a", "b", "c"], ["size", "density", "age", "shape"])
    np.testing.assert_array_equal(
        model.predict_proba(cases(seed=2), client=client), posteriors(tmp_path / "out")
    )
    assert model.predict(cases(seed=2), client=client).tolist() == read(tmp_path / "out")["label"].tolist()


def test_a_block_is_one_task_if_the_model_fits_and_has_the_same_answers_if_not(
    cases_model, client, tmp_path, monkeypatch
):
    built, build = [], ReferenceIndex.build
    monkeypatch.setattr(ReferenceIndex, "build", lambda *given: built.append(1) or build(*given))

    def tasks(out):
        how = {"settings": {"chunk_rows": 5}, "memberships": True, "client": client}
        with distributed.get_task_stream(client) as stream:
            distclass.predict(cases_model, cases(35, seed=1), tmp_path / out, **how)
        names = Counter(task["key"][0].rpartition("-")[0] for task in stream.data)
        return {name: count for name, count in names.items() if count > 1}

    assert tasks("fits") == {"fuse-and-deliver": 7}
    assert len(built) == 1
    monkeypatch.setattr(Budget, "cache_memory", 1000)
    assert tasks("too large").items() >= {"knn-search": 7, "svm-score": 7, "nb-score": 7}.items()
    pd.testing.assert_frame_equal(read(tmp_path / "fits"), read(tmp_path / "too large"), check_exact=True)
