"""What the scheduler and the client spend on a task, with 100 worker threads whose tasks only sleep.

    python -m benchmarks.scheduler [SECONDS ...] [--workers N] [--threads N] [--duration SECONDS]

Each item is one task, and the function that they share holds 100 kB. The scheduler has a process of its own, and the
workers share two others. The exit status is 1 if a target is missed.
"""

import argparse
import sys
import time
from functools import partial

import psutil

from benchmarks.processes import cluster
from distclass.compute.workspace import Workspace

BLOCK_SECONDS = 4.0  # what blocks are sized for; the targets hold for tasks this long
LEAST_BUSY, MOST_SCHEDULER_SHARE = 0.95, 0.25
# Left on, these would have workers that only sleep take the cores from the scheduler.
QUIET_WORKERS = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "5s",
}


def sleep(_model: bytes, seconds: float) -> float:
    started = time.perf_counter()
    time.sleep(seconds)
    return time.perf_counter() - started


def measure(
    workspace: Workspace, scheduler: psutil.Process, seconds: float, duration: float
) -> tuple[bool, str]:
    def clocks() -> tuple[float, float, float]:
        return time.perf_counter(), sum(scheduler.cpu_times()[:2]), time.process_time()

    threads = workspace.runner.budget.threads
    tasks, before = threads * max(1, round(duration / seconds)), clocks()
    slept = sum(workspace.map("sleep", partial(sleep, bytes(100_000)), [seconds] * tasks))
    wall, in_scheduler, in_client = (now - then for now, then in zip(clocks(), before, strict=True))
    busy = slept / (threads * wall)
    return (
        busy >= LEAST_BUSY and in_scheduler / wall <= MOST_SCHEDULER_SHARE,
        f"{tasks:,} tasks of {seconds:g} s on {threads} threads in {wall:.1f} s, which were busy {busy:.1%} of it; "
        f"scheduler {1e3 * in_scheduler / tasks:.2f} ms a task, {in_scheduler / wall:.1%} of the time; "
        f"client {1e3 * in_client / tasks:.2f} ms a task, {in_client / wall:.1%} of the time",
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "seconds", nargs="*", type=float, default=[BLOCK_SECONDS, 0.4], help="of a task; default: 4 and 0.4"
    )
    parser.add_argument("--workers", type=int, default=25)
    parser.add_argument("--threads", type=int, default=4, help="of each worker")
    parser.add_argument("--duration", type=float, default=200, help="seconds of work for each thread")
    given = parser.parse_args()
    missed = False
    with (
        cluster(given.workers, given.threads, **QUIET_WORKERS) as (address, scheduler),
        Workspace(".", {"scheduler": address}) as workspace,
    ):
        measure(workspace, scheduler, 0.01, 0.02)  # the nodes import what tasks need
        for seconds in given.seconds:
            met, text = measure(workspace, scheduler, seconds, given.duration)
            if seconds >= BLOCK_SECONDS:
                text += f": {'met' if met else 'MISSED'}"
                missed |= not met
            print(text, flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
