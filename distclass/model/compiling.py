"""Compiles the kernels of a job's members before it starts, on all cores. numba would take them one at a time.

A member is trained on a few made-up rows, here or in a helper process, and numba's cache does the rest. Whatever
that misses is compiled when it is first called.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path

import numpy as np

from distclass.compute.graph import Graph
from distclass.compute.matrix import InMemory
from distclass.compute.runner import IN_THIS_THREAD
from distclass.kernels.jit import cache_folder
from distclass.members import MEMBERS
from distclass.members.protocol import TrainingSet
from distclass.messages import Advance, progress

_SECONDS = {
    "c45": 10,
    "svm": 6,
    "knn": 2,
    "bn": 1,
    "nb": 1,
}  # roughly, longest first. The others train without kernels
_lock = threading.Lock()  # outer folds are fitted on threads


def compile_members(members: Collection[str], dtype: np.dtype, cores: int) -> None:
    """Do nothing where that is done, or where no cache could hand the result on."""
    with _lock, ExitStack() as stack:
        due = [
            name
            for name in _SECONDS
            if name in members and (mark := _mark(name, dtype)) and not mark.exists()
        ]
        if not due:
            return
        advance = stack.enter_context(
            progress("Compiling the kernels (only once)", sum(map(_SECONDS.__getitem__, due)))
        )
        first, left, threads = due[0], iter(due[1:]), []
        has_python = sys.executable and not getattr(sys, "frozen", False)
        with suppress(OSError):  # then this process does it all
            for _ in range(min(cores, len(due)) - 1 if has_python else 0):
                helper = stack.enter_context(_helper(dtype))
                stack.callback(helper.kill)
                threads.append(threading.Thread(target=_hand_out, args=(left, helper, advance), daemon=True))
                threads[-1].start()
        for name in chain([first], left):
            _train(name, dtype)
            advance(_SECONDS[name])
        for thread in threads:
            thread.join()


def _mark(member: str, dtype: np.dtype) -> Path | None:
    return None if (folder := cache_folder()) is None else Path(folder, f"{member}-{dtype}")


def _helper(dtype: np.dtype) -> subprocess.Popen[bytes]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command, pipe = [sys.executable, "-P", "-m", __name__, dtype.name], subprocess.PIPE
    return subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment)


def _hand_out(members: Iterator[str], helper: subprocess.Popen[bytes], advance: Advance) -> None:
    assert helper.stdin and helper.stdout
    with suppress(OSError, ValueError):  # the helper has died, or the job was interrupted
        for name in members:
            helper.stdin.write(f"{name}\n".encode())
            if not helper.stdout.readline():
                return
            advance(_SECONDS[name])


def _train(member: str, dtype: np.dtype) -> None:
    runner, graph, labels = IN_THIS_THREAD, Graph(), np.arange(24, dtype=np.int32) % 2
    rows = InMemory((np.random.default_rng(0).standard_normal((24, 2)) + labels[:, None]).astype(dtype))
    data = TrainingSet(
        table=rows,
        dense=rows,
        levels=np.zeros(2, np.int64),
        spread=2.0,
        labels=labels,
        class_weights=np.ones(2),
        groups=None,
        folds=np.arange(24, dtype=np.int32) // 12,
        seed=0,
        budget=runner.budget,
    )
    runner.compute(graph, MEMBERS[member]().train(graph, data, data))
    if mark := _mark(member, dtype):
        with suppress(OSError):  # the cache may be deleted at any time
            mark.touch()


if __name__ == "__main__":
    for line in sys.stdin:
        _train(line.strip(), np.dtype(sys.argv[1]))
        print(flush=True)
