"""Kernels are compiled before a job, side by side."""

import os
import sys

import numpy as np
import pytest

from distclass.model import compiling
from tests.samples import blobs, run_command


@pytest.mark.slow
def test_the_first_train_compiles_its_own_members_ahead_and_the_second_nothing(tmp_path):
    X, y = blobs()
    np.savez(tmp_path / "rows.npz", X=X, y=y)

    def train():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        words = "train", "rows.npz", "model", "--members", "nb,knn", "--threads", 2, "--overwrite"
        done = run_command(*words, cwd=tmp_path, env=environment)
        assert done.returncode == 0, done.stderr
        return "Compiling the kernels" in done.stderr, sorted(path.name for path in tmp_path.rglob("*.nbc"))

    is_shown, compiled = train()
    assert is_shown and {path.name for path in tmp_path.rglob("*-float64")} == {"knn-float64", "nb-float64"}
    assert {"rank", "naive_bayes"} <= (modules := {name.partition(".")[0] for name in compiled})
    assert not {"smo", "growing"} & modules
    assert train() == (False, compiled)


@pytest.mark.parametrize("python", ["false", "/absent/python", "", None])
def test_a_helper_that_dies_or_cannot_start_stops_nothing(python, tmp_path, monkeypatch):
    monkeypatch.setattr(compiling, "cache_folder", lambda: str(tmp_path))
    monkeypatch.setattr(sys, "executable", python)
    for _ in range(2):
        compiling.compile_members(["nb", "bn", "logistic"], np.dtype(float), cores=2)
    assert sorted(os.listdir(tmp_path)) == ["bn-float64", "nb-float64"]
