"""Equal rows and near copies are linked, and ordinary repeats are not."""

import shutil

import numpy as np
import pandas as pd
import pytest

import distclass
from benchmarks.honesty import write_pictures
from tests.samples import blobs

pytestmark = pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
PIXELS = {"extractor": "pixels", "settings": {"pixels.size": 4}}


def drawn(kind, rows, seed=0):
    random = np.random.default_rng(seed)
    codes = pd.DataFrame(random.integers(6, size=(rows, 3))).astype(str).add_prefix("c").radd("v")
    return {
        "two measures": pd.DataFrame(
            {"area": random.normal(size=rows).round(3), "age": random.integers(30, 80, rows)}
        ),
        "whole numbers": pd.DataFrame(random.integers(5, size=(rows, 10))),
        "measures beside flags": pd.DataFrame(
            np.c_[random.normal(size=(rows, 2)), random.random((rows, 30)) < 0.01]
        ),
        "few categories": codes.assign(name=codes["c0"] + "!"),
        "one-hot": pd.get_dummies(codes).astype(int),
        "one rounded measure": pd.DataFrame({"x": random.normal(size=rows).round(1)}),
    }[kind].assign(label=random.permutation(rows) % 2)


@pytest.mark.parametrize("kind", ["two measures", "whole numbers", "measures beside flags"])
def test_copied_rows_stay_on_one_side(kind, evaluate, held_together):
    origins = np.random.default_rng(0).permutation(np.repeat(np.arange(60), np.arange(60) % 4 + 1))
    result = evaluate(drawn(kind, 60).iloc[origins].reset_index(drop=True))
    assert (held_together(dict(enumerate(origins))), result["linked"], result["groups"]) == (
        1,
        {"copies": 135},
        60,
    )


@pytest.mark.parametrize("rows", [150, 1500])
@pytest.mark.parametrize("kind", ["few categories", "one-hot", "one rounded measure"])
@pytest.mark.slow
def test_rows_that_chance_makes_equal_are_no_copies(kind, rows, evaluate):
    assert evaluate(drawn(kind, rows))["linked"] == {}


def test_a_row_that_recurs_hundreds_of_times_is_a_value(evaluate):
    X, y = blobs(900, classes=2)
    X[:300], X[-2:], y[-2:] = 0, 1, 0
    assert evaluate(X, y=y)["linked"] == {"copies": 2}


def test_copies_that_would_leave_too_few_groups_are_not_linked_and_that_is_said(evaluate):
    X, y = blobs(60, classes=2)
    X[y == 1] = X[1]
    X[2] = X[0]
    result = evaluate(X, y=y)
    assert result["linked"] == {"copies": 2}
    assert any(text.startswith("30 rows belong together by equal rows, but") for text in result["warnings"])
    result = evaluate(X[[0, 4, 1, 6] * 15], y=[0, 0, 1, 1] * 15, outer_folds=None)
    assert result["linked"] == {} and any(text.startswith("60 rows belong") for text in result["warnings"])


@pytest.mark.slow
def test_leaving_one_out_leaves_out_its_copies_too(evaluate):
    X, y = blobs(12, classes=2)
    result = evaluate(np.r_[X, X[:2]], y=np.r_[y, y[:2]], outer_folds=14, folds=2)
    assert (result["method"], result["outer_folds"]) == ("leave-one-group-out", 12)


@pytest.mark.parametrize("copies", [2, *(pytest.param(each, marks=pytest.mark.slow) for each in (8, 16))])
def test_near_copies_are_linked_and_one_in_two_classes_is_named(copies, evaluate, held_together, tmp_path):
    random, origins = np.random.default_rng(0), np.repeat(np.arange(24), copies)
    pictures = random.normal(size=(24, 16))[origins] + 0.05 * random.normal(size=(len(origins), 16))
    paths = [
        f"{'ab'[origins[row] % 2]}/{name}.png" for row, name in enumerate(random.permutation(len(origins)))
    ]
    scans = write_pictures(tmp_path / "scans", paths, pictures)
    shutil.copy(scans / paths[0], scans / "b/again.png")
    result = evaluate(scans, **PIXELS)
    assert (held_together(dict(zip(paths, origins, strict=True))), result["groups"]) == (1, 24)
    assert f"such as '{paths[0]}' (a) and 'b/again.png' (b)" in result["warnings"][0]


@pytest.mark.slow
def test_the_cluster_and_the_chunks_change_no_link(evaluate, two_workers, tmp_path):
    random = np.random.default_rng(0)
    pictures = random.normal(size=(60, 16))[np.arange(90) % 60] + 0.3 * random.normal(size=(90, 16))
    scans = write_pictures(tmp_path / "scans", [f"{'ab'[row % 2]}/{row}.png" for row in range(90)], pictures)
    assert evaluate(scans, **PIXELS)["linked"]["copies"] > 30
    settings = {"pixels.size": 4, "chunk_rows": 7}
    distclass.evaluate(
        scans, tmp_path / "other", extractor="pixels", settings=settings, members="nb", client=two_workers
    )
    assert distclass.read(tmp_path / "other")["linked_group"].equals(
        distclass.read(tmp_path / "report")["linked_group"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(("extractor", "least"), [("texture", 0.75), ("dinov2", 0.9)])
def test_busis_near_copies_are_found(extractor, least, shared_data, evaluate, held_together, tmp_path):
    sheet = pd.read_csv(shared_data / "busi/labels.csv", index_col="path")
    sheet[["label"]].to_csv(tmp_path / "sheet.csv")
    result = evaluate(shared_data / "busi", label_file=tmp_path / "sheet.csv", extractor=extractor)
    assert held_together(sheet["group"]) >= least
    assert result["groups"] >= 0.95 * sheet["group"].nunique()
