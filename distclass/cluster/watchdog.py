"""Dask waits for ever on a cluster that has stopped. Every wait of ours goes through here, and ends."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from distributed import Client

from distclass.errors import DistclassError
from distclass.messages import note

T = TypeVar("T")
POLL_SECONDS = 0.5
_LEAST_ANSWER_SECONDS = 10  # a busy scheduler is not a lost one, however short the timeout


class Watchdog:
    def __init__(self, client: Client, timeout: float) -> None:
        self._client, self._timeout = client, timeout
        self._address = client.scheduler.address if client.scheduler else "its address"
        self._heartbeat, self._alive_at = 0.0, time.monotonic()

    def ask(self, call: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        """The result of a short call on the client."""
        answer = in_background(call, *arguments, **keywords)
        patience = max(self._timeout, _LEAST_ANSWER_SECONDS)
        try:
            return answer.result(patience)
        except Exception as error:
            if not answer.done():
                raise DistclassError(
                    f"The cluster at {self._address} has not answered for {patience:g} s. "
                    "Check its scheduler and workers, and run the job again."
                ) from None
            if self._client.status != "running" or isinstance(error, OSError):
                raise self.lost() from error
            raise

    def lost(self) -> DistclassError:
        return DistclassError(
            f"The scheduler at {self._address} was lost. Start it again, and run the job again."
        )

    def workers(self) -> dict[str, dict[str, Any]]:
        if self._client.status != "running":
            raise self.lost()
        return dict(self.ask(self._client.scheduler_info, n_workers=-1).get("workers", {}))

    def await_workers(self, least: int) -> dict[str, dict[str, Any]]:
        deadline, told = time.monotonic() + self._timeout, False
        while len(workers := self.workers()) < least:
            if time.monotonic() > deadline:
                raise DistclassError(
                    f"The cluster at {self._address} has {len(workers)} workers after {self._timeout:g} s, and the "
                    f"job needs {least}. Start workers, or raise the timeout."
                )
            if not told:
                note(f"Waiting up to {self._timeout:g} s for workers: {len(workers)} of {least} are there.")
            told = True
            time.sleep(POLL_SECONDS)
        return workers

    def restart_clock(self) -> None:
        self._alive_at = time.monotonic()

    def check_pulse(self) -> None:
        """Fail if no worker has been heard from for the whole timeout."""
        heartbeat = max((worker["last_seen"] for worker in self.workers().values()), default=0.0)
        if heartbeat > self._heartbeat:
            self._heartbeat, self._alive_at = heartbeat, time.monotonic()
        elif time.monotonic() - self._alive_at > self._timeout:
            raise DistclassError(
                f"The cluster at {self._address} has had no live workers for {self._timeout:g} s. "
                "Start workers, and run the job again."
            )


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
