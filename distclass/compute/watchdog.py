"""Puts a deadline on every wait for a cluster. Dask itself waits for ever on one that has stopped."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, wait
from typing import Any, TypeVar

from dask.utils import format_bytes
from distributed import Client, KilledWorker
from distributed.comm import CommClosedError

from distclass.errors import DistclassError
from distclass.messages import note

T = TypeVar("T")
POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.5, 3
LEAST_SILENCE_SECONDS = 10  # a busy node is not a lost one, however short the timeout
_LEAST_WORKER_SECONDS = 60  # a worker's first call imports our libraries, perhaps from a network disk
_TASKS_TO_CALL_A_THREAD = 10  # Dask takes a new task for 0.5 s of work, and wants a thread for every 5 s
_AGAIN = "and run the job again."
_OR_UNFIT = "A worker also exits at its first task if it lacks this client's release of distclass."


class Watchdog:
    def __init__(self, client: Client, timeout: float) -> None:
        self.client, self._timeout, self._silence = client, timeout, max(timeout, LEAST_SILENCE_SECONDS)
        self._address = client.scheduler.address if client.scheduler else "its address"

    def require_scheduler(self) -> None:
        if self.client.status != "running":
            raise DistclassError(f"The scheduler at {self._address} was lost. Start it again, {_AGAIN}")

    def ask(self, call: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        """Make a short call to the scheduler."""
        answer = in_background(call, *arguments, **keywords)
        for waited in self._polls(answer):
            if waited > self._silence:
                raise DistclassError(
                    f"The scheduler at {self._address} has not answered for {self._silence:g} s. Check it, {_AGAIN}"
                )
        return self._result(answer)

    def workers(self) -> dict[str, Any]:
        """Describe the workers, by their addresses."""
        return dict(self.ask(self.client.scheduler_info, n_workers=-1)["workers"])

    def ask_workers(self, *call: Any) -> dict[str, Any]:
        """Make a short call that bears repeating on each worker, and give its result or exception."""
        if not (asked := self.workers()):
            return {}
        answer = in_background(self.client.run, *call, workers=list(asked), on_error="return")
        for waited in self._polls(answer):
            if asked.keys() - (live := self.workers()):  # the scheduler would go on waiting for one that left
                return self.ask_workers(*call)
            if waited > max(self._timeout, _LEAST_WORKER_SECONDS):
                silent = min(live, key=lambda address: live[address]["last_seen"])
                raise DistclassError(
                    f"A worker has not answered for {waited:.0f} s, most likely {silent}. Restart it, {_AGAIN}"
                )
        return self._result(answer)

    def await_workers(self, least: int) -> dict[str, Any]:
        """Wait for so many workers. An adaptive cluster starts them only for tasks, so it is given some."""
        deadline, demand = time.monotonic() + self._timeout, list[Any]()
        try:
            while len(workers := self.workers()) < least:
                if time.monotonic() > deadline:
                    raise DistclassError(
                        f"The cluster at {self._address} has {len(workers)} workers after {self._timeout:g} s, "
                        f"and the job needs {least}. Start workers, or raise the timeout."
                    )
                if not demand:
                    note(
                        f"Waiting up to {self._timeout:g} s for workers: {len(workers)} of {least} are there."
                    )
                threads = least * max((each["nthreads"] for each in workers.values()), default=1)
                demand += self.client.map(
                    int,
                    range(len(demand), _TASKS_TO_CALL_A_THREAD * threads),
                    key="waiting-for-workers",
                    workers="nowhere",
                    pure=False,
                )
                time.sleep(POLL_SECONDS)
        finally:
            demand.clear()
        return workers

    def watch(self, call: Callable[[], T], token: str, check: Callable[[], None]) -> T:
        """Make a call that waits for tasks, whose keys hold `token`, for as long as the workers can run them.

        `check` is called meanwhile, and may raise.
        """
        check()
        answer, heartbeat, alive_at = in_background(call), 0.0, 0.0
        stalled_at: dict[str, float] = {}
        for now in self._polls(answer):
            check()
            workers = self.workers()
            patience = self._silence if workers else self._timeout
            if (latest := max((each["last_seen"] for each in workers.values()), default=0)) > heartbeat:
                heartbeat, alive_at = latest, now
            elif now - alive_at > patience:
                raise DistclassError(
                    f"The cluster at {self._address} has had no live workers for {patience:g} s. "
                    f"Start workers, {_AGAIN} {_OR_UNFIT}"
                )
            stalled_at = {address: stalled_at.get(address, now) for address in self._stalled(workers, token)}
            for address, since in stalled_at.items():
                if now - since > self._timeout:
                    raise DistclassError(
                        f"Worker {address} has been paused for {self._timeout:g} s, because its process holds too "
                        f"much of its memory limit of {format_bytes(workers[address]['memory_limit'])}. "
                        f"Restart it or give it more memory, {_AGAIN}"
                    )
        return self._result(answer)

    def _stalled(self, workers: dict[str, Any], token: str) -> list[str]:
        """List the workers that hold up these tasks: paused for memory, and running nothing that could free some."""
        idle = [
            address
            for address, each in workers.items()
            if each["status"] == "paused" and not each["metrics"]["task_counts"].get("executing")
        ]
        if len(idle) in (0, len(workers)):
            return idle
        held = self.ask(self.client.processing)
        return [address for address in idle if token in str(held.get(address))]

    def _polls(self, answer: Future[Any]) -> Iterator[float]:
        """Yield the seconds waited so far, at growing intervals, until the answer is there."""
        started, waited = time.monotonic(), 0.0
        while wait([answer], min(POLL_SECONDS + waited / 10, _LONGEST_POLL_SECONDS)).not_done:
            self.require_scheduler()
            yield (waited := time.monotonic() - started)

    def _result(self, answer: Future[T]) -> T:
        self.require_scheduler()
        try:
            return answer.result()
        except KilledWorker as error:
            raise DistclassError(
                f"Workers kept dying during the task {error.task!r}, the last of them {error.last_worker.address}. "
                f"Most likely they are out of memory: give each more, or fewer threads. {_OR_UNFIT}"
            ) from error
        except (CancelledError, asyncio.CancelledError, CommClosedError) as error:
            raise DistclassError(
                f"The scheduler was lost, or it cancelled the job's tasks. Check the cluster, {_AGAIN}"
            ) from error


def in_background(call: Callable[..., T], *arguments: Any, **keywords: Any) -> Future[T]:
    """Call on a daemon thread, which cannot keep the process alive if the call never returns."""
    answer: Future[T] = Future()

    def run() -> None:
        try:
            answer.set_result(call(*arguments, **keywords))
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=run, name="distclass-call", daemon=True).start()
    return answer
