"""Outer folds, and running them side by side."""

import logging
import signal
import threading
import time

import numpy as np
import pytest

from distclass.compute.graph import Graph
from distclass.compute.matrix import InMemory
from distclass.compute.runner import ClusterRunner, Runner
from distclass.errors import InputError
from distclass.evaluation import splits
from distclass.evaluation.trials import side_by_side
from distclass.messages import note
from distclass.model.cases import Cases
from distclass.store.schema import Schema

RELEASE = threading.Event()


def cases_of(labels=(0, 1) * 30, groups=None):
    labels, rows = np.array(labels, np.int32), np.arange(len(labels))
    return Cases(
        InMemory(np.zeros((len(labels), 1))),
        Schema(()),
        tuple(range(labels.max() + 1)),
        labels,
        None if groups is None else np.array(groups, np.int32),
        rows,
        rows,
    )


@pytest.mark.filterwarnings("ignore:Class .* has fewer")
@pytest.mark.parametrize("count", [2, 10, 17, 19, 20])
def test_every_fold_asked_for_is_filled_and_can_learn_every_class(count):
    groups = np.repeat(np.arange(20) * 3, np.random.default_rng(0).integers(1, 9, size=20))
    cases = cases_of((groups > 25).astype(int) + (groups > 52), groups)
    design = splits.cross_validation(cases, count, 1, 0)[""]
    held_out = [split.tested(cases.rows) for split in design.splits]
    assert len(held_out) == count and all(map(len, held_out))
    assert sorted(np.concatenate(held_out)) == list(range(len(groups)))
    for split, rows in zip(design.splits, held_out, strict=True):
        assert split.training(cases).counts.all()
        assert not set(split.training(cases).groups) & set(groups[rows])


@pytest.mark.filterwarnings("ignore:Class .* has fewer")
def test_the_default_shrinks_with_a_note(caplog):
    with caplog.at_level(logging.INFO, "distclass"):
        assert splits.cross_validation(cases_of(), None, 1, 0)[""].outer_folds == 10
        assert not caplog.messages
        assert splits.cross_validation(cases_of([0] * 6 + [1] * 4), None, 1, 0)[""].outer_folds == 6
    assert "Using 6 outer folds, not 10" in caplog.text


def test_as_many_folds_as_rows_leaves_one_out():
    design = splits.cross_validation(cases_of(), 60, 1, 0)[""]
    assert (design.method, list(design.splits[0].folds)) == ("leave-one-out", list(range(60)))


def test_two_groups_leave_nothing_to_tune_on():
    with pytest.raises(InputError, match="With 2 groups in 2 outer folds"):
        splits.cross_validation(cases_of([0, 1, 0, 1], [0, 0, 1, 1]), None, 1, 0)[""]


def test_neighbouring_seeds_share_no_repeat():
    designs = [splits.cross_validation(cases_of(), 2, 3, seed)[""] for seed in (0, 1)]
    assert len({split.folds.tobytes() for design in designs for split in design.splits}) == 6


def test_work_overlaps_quietly_within_its_bound_and_comes_back_in_order(caplog):
    three_at_once, threads = threading.Barrier(3, timeout=30), set()

    def work(_runner, item):
        note("chatter")
        threads.add(threading.get_ident())
        three_at_once.wait()
        return -item

    with caplog.at_level(logging.INFO, "distclass"):
        assert side_by_side(Runner(), work, range(6), 3, "Folds") == [0, -1, -2, -3, -4, -5]
    assert len(threads) == 3
    assert not caplog.messages


def held_task():
    return RELEASE.wait(60)


@pytest.mark.parametrize("ending", [InputError, KeyboardInterrupt])
def test_an_error_or_ctrl_c_waits_for_no_other_fold(client, ending):
    started, withdrawn = [], threading.Event()
    RELEASE.clear()

    def work(runner, item):
        started.append(item)
        if item == 1:
            time.sleep(0.2)
            if ending is InputError:
                raise InputError("this fold")
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        try:
            graph = Graph()
            return runner.compute(graph, [graph.add("held", held_task)])
        finally:
            if item == 0:
                withdrawn.set()

    # A shell starts its background jobs with SIGINT ignored.
    handler, began = signal.signal(signal.SIGINT, signal.default_int_handler), time.monotonic()
    try:
        with pytest.raises(ending):
            side_by_side(ClusterRunner(client), work, range(50), 2, "Folds")
        assert withdrawn.wait(20)
        assert time.monotonic() - began < 30
        assert len(started) <= 3
    finally:
        RELEASE.set()
        signal.signal(signal.SIGINT, handler)
