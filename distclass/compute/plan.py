"""How work is cut into tasks, and what is refused because no cut would fit."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from distclass.compute.matrix import spans
from distclass.errors import InputError

MB = 2**20
TASK_MEMORY = 512 * MB  # what one task may use on any worker that has room for it
SECONDS_A_ROW = 5e-6  # to read, sort or join a row of a few columns
_SHARE_FOR_TASKS = 0.4  # Dask pauses a worker at 80% of its limit, and results and caches need room too
_LOGICAL_BLOCK_CELLS = 2**21
_LOGICAL_BLOCK_ROWS = 2**16
_SHORTEST_TASK_SECONDS = 0.05
_LONGEST_TASK_SECONDS = 4.0
_SMALL_JOB_SECONDS = 5  # so short a job has nothing to spill
_SECONDS_A_TASK = 0.002  # the scheduler's share, which more workers do not shorten


def is_small(seconds: float) -> bool:
    """Tell whether work of so many CPU seconds is too little to be worth a cluster."""
    return seconds < _SMALL_JOB_SECONDS


@dataclass(frozen=True)
class Cost:
    """A projection for one step: its time on one core, roughly, and the most that any of its tasks holds."""

    seconds: float
    memory: int
    serial: float = 0  # the seconds of its longest task, which more threads do not shorten
    overrun: float = 0  # the seconds more that it may take, on data where it is slow to converge


@dataclass(frozen=True)
class Step:
    """One line of a dry run's plan."""

    name: str
    tasks: int  # 0 if it runs within those of another step
    cost: Cost


def wall_seconds(costs: Collection[Cost], threads: int) -> float:
    """Project the time of steps that run side by side."""
    return max(sum(cost.seconds for cost in costs) / threads, *(cost.serial for cost in costs))


def plan_of(rows: int, features: int, threads: int, steps: list[Step]) -> dict[str, Any]:
    """Give the result of a dry run. Times are for the whole cluster."""
    most = max((step.tasks for step in steps), default=0)
    lines: list[dict[str, Any]] = [
        {
            "name": step.name,
            "tasks": step.tasks,
            "memory_per_task": int(step.cost.memory),
            "seconds": float(
                step.cost.seconds / max(1, min(threads, step.tasks or most)) + _SECONDS_A_TASK * step.tasks
            ),
        }
        for step in steps
    ]
    for line, step in zip(lines, steps, strict=True):  # the other threads may have to wait for it
        line["seconds"] += max(0, step.cost.serial - totals(lines)["seconds"])
    return {
        "dry_run": True,
        "rows": rows,
        "features": features,
        "threads": threads,
        "steps": lines,
        **totals(lines),
    }


def totals(lines: list[dict[str, Any]]) -> dict[str, Any]:
    """Sum up the lines of a plan."""
    return {
        "tasks": sum(line["tasks"] for line in lines),
        "memory_per_task": max((line["memory_per_task"] for line in lines), default=0),
        "seconds": sum(line["seconds"] for line in lines),
    }


@dataclass(frozen=True)
class Budget:
    """What the cluster offers. It may change how work is cut, never what the answer is."""

    threads: int = 1
    task_memory: int = TASK_MEMORY  # what work that can be cut is cut to
    room: int | None = None  # the most for a task that cannot be cut; None if the workers have no limit

    @classmethod
    def of_workers(cls, workers: list[tuple[int, int | None]]) -> "Budget":
        """From each worker's threads and memory limit. Tasks that cannot be cut are few: two are given room."""
        limited = [(threads, _SHARE_FOR_TASKS * limit) for threads, limit in workers if limit]
        return cls(
            threads=max(1, sum(threads for threads, _ in workers)),
            task_memory=int(min([TASK_MEMORY, *(share / threads for threads, share in limited)])),
            room=min((int(share / min(2, threads)) for threads, share in limited), default=None),
        )

    @property
    def cache_memory(self) -> int:
        """What a worker keeps of a job's model."""
        return self.task_memory * 3 // 4

    def require(self, needed: int, what: str, or_else: str = "") -> None:
        if self.room is not None and needed > self.room:
            raise InputError(
                f"{what} needs {needed / MB:,.0f} MB in one task, and these workers allow {self.room / MB:,.0f}. "
                f"Give each worker {needed / _SHARE_FOR_TASKS / MB:,.0f} MB a thread{or_else and ', or '}{or_else}."
            )

    def is_few(self, tasks: int) -> bool:
        """Dask queues, and so spreads, only a kind of task that there are more of than this."""
        return tasks <= 2 * self.threads

    def task_count(self, seconds: float, least_rounds: int = 2) -> int:
        """Into how many tasks to cut this much work: none long, no thread idle, none not worth its overhead."""
        rounds = max(least_rounds, -(-seconds // (_LONGEST_TASK_SECONDS * self.threads)))
        worthwhile = max(min(2, self.threads), int(seconds / _SHORTEST_TASK_SECONDS))
        return int(min(rounds * self.threads, worthwhile))

    def row_blocks(
        self, rows: int, seconds_per_row: float, bytes_per_row: float, least: int = 1
    ) -> list[range]:
        """Blocks for work whose result for a row does not depend on the other rows of its block."""
        by_time = max(least, -(-rows // self.task_count(rows * seconds_per_row)))
        by_memory = max(1, int(self.task_memory / 4 / max(1.0, bytes_per_row)))
        if by_memory >= min(by_time, rows):
            return spans(rows, by_time)
        rounds = -(-rows // (by_memory * self.threads))  # whole ones, so that no thread idles in the last
        return spans(rows, max(min(least, by_memory), -(-rows // (rounds * self.threads))))


def logical_blocks(rows: int, width: int) -> list[range]:
    """The blocks over which statistics reduce. They follow from the shape alone, so sums round the same way."""
    return spans(rows, min(_LOGICAL_BLOCK_ROWS, max(16, _LOGICAL_BLOCK_CELLS // max(1, width))))
