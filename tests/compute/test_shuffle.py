"""Rows meet by their key, however they are cut and whatever happens to a worker."""

import os
import signal
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

from distclass.compute.clusters import local_client
from distclass.compute.shuffle import PART, ROW, by_key
from distclass.compute.workspace import Workspace


def part(seed):
    keys = np.random.default_rng(seed).integers(0, 30, seed % 5 * 10)
    return pa.table({"key": keys.astype(str), "list": pa.array([[key] for key in keys], pa.list_(pa.int8()))})


def count_others(wanted, others):
    places = [(row[PART], row[ROW]) for row in wanted.to_pylist()]
    assert places == sorted(places) and wanted["list"].type == pa.list_(pa.int8())
    counts = [others["key"].to_pylist().count(key) for key in wanted["key"].to_pylist()]
    return wanted.append_column("count", pa.array(counts, pa.int64())), len(wanted)


def die_once(mark, *sides):
    if not mark.exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return count_others(*sides)


def check(client, folder, function, size):
    sides = [[partial(part, seed) for seed in seeds] for seeds in (range(8), range(10, 14))]
    others = [key for read in sides[1] for key in read()["key"].to_pylist()]
    with Workspace(folder / "out", {"client": client}) as workspace:
        found = by_key(workspace, "count", sides, "key", function, size)
        counts = {at: piece().sort_by(ROW)["count"].to_pylist() for at, piece in found.parts.items()}
    assert counts == {at: list(map(others.count, part(at)["key"].to_pylist())) for at in range(8) if at % 5}
    assert sum(found.results) == sum(map(len, counts.values()))


@pytest.mark.parametrize("size", [400, 401, pytest.param(20_000, marks=pytest.mark.slow)])
def test_each_key_is_in_one_call(client, tmp_path, at_scale, size):
    check(client, tmp_path, count_others, size)


@pytest.mark.slow
def test_a_worker_may_die_in_the_middle(tmp_path, at_scale):
    with local_client(workers=2, threads=1) as client:
        check(client, tmp_path, partial(die_once, tmp_path / "died"), 4000)
    assert (tmp_path / "died").exists()
