"""Chunking and the number of workers change nothing; the data and the seed decide."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import distclass
from tests.samples import blobs, posteriors, read

GRID = {"svm.C": [1, 8], "svm.gamma": [0.004, 0.1], "knn.k": [1, 4], "c45.rounds": 3}


def tied_with_gaps():
    X, y = blobs(150, 5)
    X = X.round()  # many equal distances
    X[np.random.default_rng(0).random(X.shape) < 0.05] = np.nan
    return X, y


def wide_float32():
    X, y = blobs(150, 140, spread=0.2)
    return X.astype(np.float32), y


DATA = {"ties": tied_with_gaps(), "wide": wide_float32()}


def outcome(folder, client, X, y, chunk_rows=None):
    chunking = {"chunk_rows": chunk_rows}
    trained = distclass.train(
        X[:100], folder / "model", y=y[:100], nearest=True, settings=GRID | chunking, client=client
    )
    distclass.predict(folder / "model", X[100:], folder / "out", settings=chunking, client=client)
    table = read(folder / "out")
    exact = table.filter(regex="^id$|label$|nearest|novelty|unfamiliar").assign(
        nearest=table["nearest"].map(list)
    )
    return trained, exact, posteriors(folder / "out")


@pytest.fixture(scope="module")
def baseline(client, tmp_path_factory):
    return {name: outcome(tmp_path_factory.mktemp(name), client, *data) for name, data in DATA.items()}


@pytest.mark.slow
@settings(max_examples=8, phases=[Phase.generate])  # each example trains a model, so shrinking takes minutes
@given(st.sampled_from(sorted(DATA)), st.integers(9, 120), st.integers(5, 150), st.booleans())
def test_chunking_and_workers_change_nothing(
    baseline, client, two_workers, tmp_path_factory, name, chunk_rows, dask_rows, spread
):
    X, y = DATA[name]
    lazy = da.from_array(X, chunks=(dask_rows, 99))
    trained, exact, fused = outcome(
        tmp_path_factory.mktemp("run"), two_workers if spread else client, lazy, y, chunk_rows
    )
    expected_trained, expected_exact, expected_fused = baseline[name]
    assert trained["members"] == expected_trained["members"]
    assert trained["model_id"] == expected_trained["model_id"]
    pd.testing.assert_frame_equal(exact, expected_exact)
    np.testing.assert_allclose(fused, expected_fused, atol=1e-5, rtol=0)


@pytest.mark.slow
def test_statistics_of_many_blocks_and_a_tuning_sample_do_not_depend_on_the_cluster(
    client, two_workers, tmp_path
):
    X, y = blobs(140_000, 2)
    ids = [
        distclass.train(
            X, tmp_path / str(rows), y=y, members="nb,bn", settings={"chunk_rows": rows}, client=cluster
        )["model_id"]
        for rows, cluster in ((9_999, client), (50_001, two_workers))
    ]
    assert ids[0] == ids[1]


def test_the_model_id_follows_what_prediction_reads_and_not_the_grid(client, tmp_path):
    X, y = blobs(90, spread=9)

    def model_id(name, rows=X, k=3):
        settings = {"knn.k": k, "knn.metric": "euclidean"}
        return distclass.train(rows, tmp_path / name, y=y, members="knn", settings=settings, client=client)[
            "model_id"
        ]

    nudged = X.copy()
    nudged[-1, -1] += 1e-9
    assert model_id("one") == model_id("grid", k=[1, 3])
    assert len({model_id("again"), model_id("nudged", nudged), model_id("other k", k=5)}) == 3
