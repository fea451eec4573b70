import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distclass.compute.plan import Budget
from distclass.inputs.archives.pacing import Pace, estimated_seconds, rounds, trial_rows

ROW_BYTES = 1000


def tasks_of(pace):
    return [task for rows in pace.blocks(ROW_BYTES) for task in pace.tasks(np.array(rows))]


@pytest.mark.parametrize(("files", "seconds"), [(200_000, 0.0003), (322, 0.1), (2000, 3.0)])
@pytest.mark.parametrize("threads", [2, 64])
@pytest.mark.parametrize("chunk_rows", [None, 1, 10**6])
def test_tasks_take_a_moment_whatever_a_file_costs(files, seconds, threads, chunk_rows):
    pace = Pace.of(np.full(files, seconds), ROW_BYTES, Budget(threads), chunk_rows)
    costs = np.array([len(task) * seconds for task in tasks_of(pace)])
    assert costs.max() <= 10 and np.median(costs) >= 0.19
    assert len(costs) >= threads


@given(st.lists(st.floats(1e-4, 30), min_size=1, max_size=200), st.none() | st.integers(1, 300))
def test_each_row_has_one_task_and_each_chunk_one_writer(seconds, chunk_rows):
    pace = Pace.of(np.array(seconds), ROW_BYTES, Budget(4), chunk_rows)
    assert np.concatenate(tasks_of(pace)).tolist() == list(range(len(seconds)))
    assert all(rows.start % pace.chunk_rows == 0 for rows in pace.blocks(ROW_BYTES))


def test_cost_follows_size_and_forgets_a_slow_start():
    sizes = np.array([10, 10, 1000, 505])
    assert estimated_seconds(sizes, {0: 9.0, 1: 0.01, 2: 1.01}) == pytest.approx([0.01, 0.01, 1.01, 0.51])


@given(st.integers(1, 100), st.integers(1, 100))
def test_no_file_is_tried_twice_and_the_largest_is_tried(files, threads):
    rows = np.concatenate(trial_rows(np.arange(files), Budget(threads))).tolist()
    assert len(set(rows)) == len(rows) and files - 1 in rows


def test_a_round_stays_under_the_size_of_graph_that_dask_warns_of():
    blocks = [range(start, start + 1000) for start in range(0, 700_000, 1000)]
    found = rounds(blocks, np.full(700_000, 100))
    assert [rows for group in found for rows in group] == blocks
    assert max(map(len, found)) * 1000 * 100 < 10**7
