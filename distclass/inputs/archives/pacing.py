"""How an archive is cut into tasks and chunks, from the time that a few of its files took."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distclass.compute.matrix import edges_of
from distclass.compute.plan import Budget
from distclass.store.arrays import default_chunk_rows

_MOST_TRIAL_TASKS = 16
_LEAST_TRIAL_FILES = 16
_LEAST_FILE_SECONDS = 1e-4
_SHORTEST_TASK_SECONDS = 0.25
_LONGEST_TASK_SECONDS = 3.0
_TASKS_A_THREAD = 16  # so that the last task, which others wait for, is a small part of the whole
_CHUNK_SECONDS = 30  # on the whole cluster: about the most work that a kill can undo
_TASKS_A_CHUNK = (16, 256)
_MOST_CHUNK_ROWS = 2**13


def trial_rows(sizes: np.ndarray, budget: Budget, are_volumes: bool = False) -> list[np.ndarray]:
    """The rows to time, by task: files of all sizes. Small ones come first, and bear a process's warming up."""
    tasks = min(budget.threads, _MOST_TRIAL_TASKS)
    count = min(len(sizes), max(0 if are_volumes else _LEAST_TRIAL_FILES, 2 * tasks))
    rows = np.argsort(sizes, kind="stable")[np.linspace(0, len(sizes) - 1, count).round().astype(int)]
    return [rows[task::tasks] for task in range(min(tasks, count))]


@dataclass(frozen=True)
class FileCost:
    """The seconds that a file takes, by its size: no more than any larger one that was timed."""

    sizes: Sequence[float]
    seconds: Sequence[float]

    @classmethod
    def of(cls, timed: Sequence[tuple[int, float]]) -> "FileCost":
        ordered = sorted(timed, key=lambda each: (each[0], -each[1])) or [(0, _SHORTEST_TASK_SECONDS / 4)]
        sizes, seconds = zip(*ordered, strict=True)
        return cls(sizes, np.minimum.accumulate(seconds[::-1])[::-1].tolist())

    def __call__(self, sizes: np.ndarray) -> np.ndarray:
        return np.maximum(np.interp(sizes, self.sizes, self.seconds), _LEAST_FILE_SECONDS)

    def share(self, sizes: np.ndarray, number: int, count: int) -> np.ndarray:
        """Cut files into `count` runs of about equal cost, and give the places of those in one of them."""
        costs = self(sizes)
        return np.flatnonzero((np.cumsum(costs) - costs / 2) * count // costs.sum() == number)


@dataclass(frozen=True, eq=False)
class Pace:
    edges: np.ndarray  # of batches of files
    elapsed: np.ndarray  # the seconds that the files before each edge take
    task_seconds: float
    chunk_rows: int

    @classmethod
    def of(cls, counts: np.ndarray, seconds: np.ndarray, row_bytes: int, budget: Budget) -> "Pace":
        """From the number of files in each batch, and what one of them takes."""
        edges, elapsed = edges_of(counts), np.append(0, np.cumsum(counts * seconds))
        task_seconds = elapsed[-1] / (_TASKS_A_THREAD * budget.threads)
        task_seconds = float(np.clip(task_seconds, _SHORTEST_TASK_SECONDS, _LONGEST_TASK_SECONDS))
        tasks = np.clip(_CHUNK_SECONDS / _LONGEST_TASK_SECONDS * budget.threads, *_TASKS_A_CHUNK)
        by_time = int(tasks * _LONGEST_TASK_SECONDS * edges[-1] / elapsed[-1])
        chunk_rows = min(by_time, _MOST_CHUNK_ROWS, default_chunk_rows(row_bytes), int(edges[-1]))
        return cls(edges, elapsed, task_seconds, max(1, chunk_rows))

    def seconds(self, rows: range) -> float:
        before, after = np.interp([rows.start, rows.stop], self.edges, self.elapsed)
        return float(after - before)

    def task_count(self, rows: range) -> int:
        return max(1, min(len(rows), round(self.seconds(rows) / self.task_seconds)))
