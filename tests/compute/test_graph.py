import threadpoolctl

from distclass.compute.graph import Graph, each, inline
from distclass.compute.runner import Runner


def blas_threads():
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}


def test_tasks_run_with_one_blas_thread_and_the_callers_setting_returns():
    import scipy.linalg  # noqa: F401

    threadpoolctl.threadpool_limits(2, "blas")
    with threadpoolctl.threadpool_limits():  # lets go of the setting, as if the process had started with it
        pass
    for _ in range(20):  # the thread that is first in is often not the last out
        graph = Graph()
        tasks = [graph.add("outer", list, each([inline(blas_threads)])) for _ in range(4)]
        assert Runner().compute(graph, tasks) == [[{1}]] * 4
        assert blas_threads() == {2}
    with threadpoolctl.threadpool_limits(1, "blas"):
        assert blas_threads() == {1}


def test_the_same_call_never_gets_the_same_key():
    assert Graph().add("task", sum, [1]).key != Graph().add("task", sum, [1]).key


def test_a_reduction_keeps_its_parts_in_order():
    graph = Graph()
    parts = [graph.constant("letter", letter) for letter in "abcdefghijklmnopqrstuvwxyz"]
    assert Runner().compute(graph, [graph.reduce("join", "".join, parts, fan_in=3)]) == [
        "abcdefghijklmnopqrstuvwxyz"
    ]
