"""Tables and feature stores as a job's data."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import distclass
from distclass import DistclassWarning
from distclass.nightly.caches import Segments
from distclass.nightly.rows import row_hashes
from distclass.store.schema import Feature, Schema
from tests.nightly.nights import assert_same, read, work


def test_only_rows_whose_content_changed_are_scored(desk, cases):
    assert work(desk.run()) == (0, 20)
    cases.loc[0, "size"] = 9.5
    cases.loc[20] = ["new", 1.0, "oval"]
    desk.save(cases[["shape", "id", "size"]][::-1])
    result = desk.run()
    assert (work(result), result["added"], result["replaced"], result["causes"]["data"]) == ((0, 2), 1, 1, 1)
    assert list(desk.published()["id"]) == list(cases["id"][::-1])
    assert_same(desk.published(), desk.from_nothing())


def test_a_feature_store_gives_what_predict_gives(desk, cases, tmp_path):
    cases = cases.assign(label=np.repeat(["small", "large"], 10), group=np.arange(20) // 2)
    distclass.ingest(cases, tmp_path / "store", client=desk.client)
    desk.configure(data="store", memberships=True)
    assert desk.run()["accuracy"] == 1
    distclass.predict(
        desk.models / "usual", tmp_path / "store", tmp_path / "plain", memberships=True, client=desk.client
    )
    plain = read(tmp_path / "plain")
    assert_same(desk.published()[plain.columns], plain)
    desk.configure(memberships=False)
    desk.run()
    assert "nb_p_small" not in desk.published()


def test_a_rerun_with_fewer_parts_is_one_whole_run_to_every_reader(desk, cases):
    desk.configure(chunk_rows=4)
    desk.run()
    desk.save(cases[:11])
    folder = desk.run()["predictions"]
    assert len(desk.published()) == 11
    assert list(pd.read_parquet(folder)["id"]) == list(cases["id"][:11])
    assert pl.read_parquet(folder)["id"].to_list() == list(cases["id"][:11])
    assert duckdb.sql(f"select count(*) from '{folder}/*.parquet'").fetchall() == [(11,)]


def test_damaged_scores_are_computed_again(desk):
    desk.configure(chunk_rows=10)
    desk.run()
    expected, segment = desk.published(), min(desk.output.glob("cache/scores/*/*.parquet"))
    segment.write_bytes(segment.read_bytes().replace(b"confidence", b"confidencf"))
    with pytest.warns(DistclassWarning, match="missing or damaged"):
        assert work(desk.run()) == (0, 10)
    assert_same(desk.published(), expected)


def test_scores_that_vanish_while_the_parts_are_written_are_computed_again(desk, monkeypatch):
    desk.configure(chunk_rows=10)
    desk.run()
    expected, read_segment, doomed = (
        desk.published(),
        Segments.read,
        [min(desk.output.glob("cache/scores/*/*"))],
    )

    def read_after_a_loss(self, name, columns=None):
        if columns is None and doomed:
            doomed.pop().unlink()
        return read_segment(self, name, columns)

    monkeypatch.setattr(Segments, "read", read_after_a_loss)
    with pytest.warns(DistclassWarning, match="missing or damaged"):
        assert work(desk.run()) == (0, 10)
    assert_same(desk.published(), expected)


def test_a_hash_follows_names_and_values_and_not_their_coding():
    one = Schema((Feature("a"), Feature("b"), Feature("c", ("x", "y"))))
    other = Schema((Feature("c", ("z", "y", "x")), Feature("b"), Feature("a")))
    rows = np.array([[1, 2, 0], [2, 1, 0], [1, 2, 1], [1, 2, np.nan], [0, np.nan, 0], [np.nan, 0, 0]])
    same = np.array(
        [[2, 2, 1], [2, 1, 2], [1, 2, 1], [np.nan, 2, 1], [2, -np.nan, -0.0], [2, 0, np.nan]], np.float32
    )
    assert len(set(row_hashes(rows, one))) == len(rows)
    np.testing.assert_array_equal(row_hashes(rows, one), row_hashes(same, other))
