"""How an archive is cut into tasks and chunks, from the time that a few of its files took."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from distclass.compute.plan import Budget
from distclass.store.arrays import default_chunk_rows

_MOST_TRIAL_TASKS = 16
_LEAST_TRIAL_FILES = 8
_LEAST_FILE_SECONDS = 1e-4
_SHORTEST_TASK_SECONDS = 0.25
_LONGEST_TASK_SECONDS = 3.0
_TASKS_A_THREAD = 16  # so that the last task, which others wait for, is a small part of the whole
_TASKS_A_CHUNK = 16  # bounds the graph of a window of chunks
_MOST_CHUNK_ROWS = 4096
_ROUND_BYTES = 6 * 10**6  # Dask warns of a graph over 10 MB
_FILE_OVERHEAD_BYTES = 24


def trial_rows(sizes: np.ndarray, budget: Budget) -> list[np.ndarray]:
    """The rows to time, by task: files of all sizes. Small ones come first, and bear a process's warming up."""
    tasks = min(budget.threads, _MOST_TRIAL_TASKS)
    count = min(len(sizes), max(_LEAST_TRIAL_FILES, 2 * tasks))
    rows = np.argsort(sizes, kind="stable")[np.linspace(0, len(sizes) - 1, count).round().astype(int)]
    return [rows[task::tasks] for task in range(min(tasks, count))]


def estimated_seconds(sizes: np.ndarray, timed: Mapping[int, float]) -> np.ndarray:
    """For every file, by its size. A file is taken to cost no more than any larger one that was timed."""
    if not timed:
        return np.full(len(sizes), _SHORTEST_TASK_SECONDS / 4)
    rows = sorted(timed, key=lambda row: (sizes[row], -timed[row]))
    seconds = np.minimum.accumulate([timed[row] for row in reversed(rows)])[::-1]
    return np.maximum(np.interp(sizes, sizes[rows], seconds), _LEAST_FILE_SECONDS)


@dataclass(frozen=True, eq=False)
class Pace:
    seconds: np.ndarray  # for each file
    task_seconds: float
    chunk_rows: int

    @classmethod
    def of(cls, seconds: np.ndarray, row_bytes: int, budget: Budget, chunk_rows: int | None) -> "Pace":
        total = float(seconds.sum())
        task_seconds = float(
            np.clip(total / (_TASKS_A_THREAD * budget.threads), _SHORTEST_TASK_SECONDS, _LONGEST_TASK_SECONDS)
        )
        if chunk_rows is None:
            by_time = int(_TASKS_A_CHUNK * _LONGEST_TASK_SECONDS * len(seconds) / total) if total else 1
            chunk_rows = min(by_time, _MOST_CHUNK_ROWS, default_chunk_rows(row_bytes))
        return cls(seconds, task_seconds, max(1, min(chunk_rows, len(seconds))))

    def blocks(self, row_bytes: int) -> list[range]:
        """Runs of whole chunks, each for one writer: one chunk, or as many as make a task."""
        rows = len(self.seconds)
        starts = np.arange(0, rows, self.chunk_rows)
        by_time = (np.cumsum(self.seconds) - self.seconds)[starts] // self.task_seconds
        by_memory = starts // default_chunk_rows(row_bytes)
        first = starts[(np.diff(by_time, prepend=-1) > 0) | (np.diff(by_memory, prepend=-1) > 0)].tolist()
        return list(map(range, first, [*first[1:], rows]))

    def tasks(self, rows: np.ndarray) -> list[np.ndarray]:
        """These rows in runs of about equal cost."""
        if not len(rows):
            return []
        costs = self.seconds[rows]
        count = max(1, round(costs.sum() / self.task_seconds))
        task = (np.cumsum(costs) - costs / 2) * count // costs.sum()
        return np.split(rows, np.flatnonzero(np.diff(task)) + 1)


def rounds(blocks: list[range], path_lengths: np.ndarray) -> list[list[range]]:
    """The blocks to submit together. Tasks carry their files' paths, which would swamp the scheduler at once."""
    sent = np.cumsum(path_lengths + _FILE_OVERHEAD_BYTES)
    return [list(group) for _, group in groupby(blocks, lambda rows: sent[rows.start] // _ROUND_BYTES)]
