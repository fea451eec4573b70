"""A loaded model answers as `predict` does, from memory."""

import pickle
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import distclass
from tests.samples import cases, read, run_python

POSTERIORS = ["p_a", "p_b", "p_c"]
pytestmark = pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")


def with_warnings(function, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return function(*arguments, **options), [str(each.message) for each in caught]


def test_each_call_gives_the_answers_and_warnings_of_predict(cases_model, tmp_path):
    model, new = distclass.load_model(cases_model), cases(seed=1).drop(columns="label").dropna()
    for row in (new[:1].assign(shape="square"), new[1:2].assign(age=1e6), new[2:3].assign(size=np.nan)):
        result, said = with_warnings(distclass.predict, cases_model, row, tmp_path / "out", overwrite=True)
        assert said == result["warnings"] != []
        for _ in range(2):
            posteriors, heard = with_warnings(model.predict_proba, row)
            np.testing.assert_array_equal(posteriors, read(tmp_path / "out")[POSTERIORS])
            assert heard == said


def test_it_and_its_pickle_outlive_the_folder(cases_model, client, tmp_path):
    folder, new = shutil.copytree(cases_model, tmp_path / "model"), cases(seed=1)
    distclass.predict(folder, new, tmp_path / "out")
    model, expected = distclass.load_model(folder), read(tmp_path / "out")
    shutil.rmtree(folder)
    for each in (model, pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(each.predict_frame(new), expected)
    pd.testing.assert_frame_equal(model.predict_frame(new, client=client), expected)


@pytest.mark.slow
def test_it_does_not_answer_for_its_replacement(cases_model, two_workers, tmp_path):
    model = distclass.load_model(shutil.copytree(cases_model, tmp_path / "model"))
    expected = model.predict_proba(cases(), client=two_workers)
    distclass.train(cases(seed=2), tmp_path / "model", members="nb", overwrite=True)
    for how in ({}, {"client": two_workers}):
        np.testing.assert_array_equal(model.predict_proba(cases(), **how), expected)


def test_threads_can_share_it(cases_model):
    model, new = distclass.load_model(cases_model), cases(24, seed=1).dropna()
    rows = [new[at : at + 1] for at in range(8)]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(model.predict_proba, rows))
    np.testing.assert_allclose(np.vstack(found), model.predict_proba(new[:8]), atol=1e-6)


_ON_A_MACHINE_WITH = """
import resource, shutil, sys
folder, memory = sys.argv[1], int(sys.argv[2])
resource.setrlimit(resource.RLIMIT_RSS, (memory, memory))  # Dask takes it for the machine's memory
import distclass
from tests.samples import cases

model = distclass.load_model(folder)
sys.addaudithook(lambda event, _: event == "socket.bind" and print("a server"))
print(model.predict_proba(cases()[:1]).shape)
shutil.rmtree(folder)
try:
    print(model.predict_proba(cases()[:1]).shape)
except distclass.InputError as error:
    print(error)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("memory", "afterwards"), [(2**32, "(1, 3)"), (10_000, "was replaced or removed")])
def test_it_starts_no_server_and_needs_its_folder_only_if_too_large(
    memory, afterwards, cases_model, tmp_path
):
    folder = shutil.copytree(cases_model, tmp_path / "model")
    done = run_python("-c", _ON_A_MACHINE_WITH, folder, memory, cwd=__file__.rpartition("tests")[0])
    assert done.returncode == 0, done.stderr
    first, second = done.stdout.splitlines()
    assert first == "(1, 3)" and afterwards in second


@pytest.mark.slow
def test_a_large_svm_answers_alike_however_the_first_rows_are_cut(tmp_path):
    X = np.random.default_rng(0).normal(size=(840, 200)).astype(np.float32)
    distclass.train(X[40:], tmp_path / "m", y=np.arange(800) % 3, members="svm", settings={"svm.C": 1})
    model = distclass.load_model(tmp_path / "m")
    whole = model.predict_proba(X[:40])
    for rows in (1, 5, 12, 13):
        np.testing.assert_array_equal(model.predict_proba(X[:40], settings={"chunk_rows": rows}), whole)


def test_a_few_rows_give_a_current_cluster_no_task(cases_model, client):
    model, row = distclass.load_model(cases_model), cases()[:1]
    expected = model.predict_proba(row)
    with client.as_current(), patch.object(client, "get", side_effect=AssertionError):
        np.testing.assert_array_equal(model.predict_proba(row), expected)
