"""A worker's decoding processes, and the messages that it exchanges with them.

They are started on demand, lent to one task at a time, and stopped with their job. `child.py` is their side.
Jobs on tables import this module too, so it must import no decoder.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from distclass.errors import DistclassError

_ONE_THREAD = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "NUMBA_NUM_THREADS",
    ),
    "1",
)
_REMEMBERED_JOBS = 256


@dataclass(frozen=True)
class Order:
    """How every file of a job is treated."""

    extractor: dict[str, Any]  # as `describe` gives it
    max_pixels: int
    timeout: float  # seconds for one file
    tag: str | None = None  # the one DICOM field to report


class Request(NamedTuple):
    """Many files at once. Each is answered as soon as it is done, so silence names the one at fault."""

    order: Order
    contents: list[bytes]
    thumbnails: bool = False


class Answer(NamedTuple):
    value: Any = None  # the features' bytes, or a thumbnail
    error: str | None = None
    tag: str | None = None
    seconds: float = 0.0


class Refusal(NamedTuple):
    """No file can be measured: the fault is the extractor's or the installation's."""

    reason: str


def send(stream: IO[bytes], message: object) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    """The next message, or None if the other side has gone."""
    try:
        return pickle.load(stream)
    except (EOFError, pickle.UnpicklingError):
        return None


class Decoder:
    """One child process, which is replaced whenever it dies."""

    def __init__(self, extractor: dict[str, Any]) -> None:
        self.extractor = extractor
        self.busy = False
        self._process: Any = None
        self._dismissed = False

    def answers(self, request: Request) -> list[Answer]:
        """One for each file, whatever the file does to the process."""
        found: list[Answer] = []
        while len(found) < len(request.contents):
            found += self._until_death(request._replace(contents=request.contents[len(found) :]))
            if len(found) < len(request.contents):
                found.append(self._judge(request._replace(contents=[request.contents[len(found)]])))
        return found

    def dismiss(self) -> None:
        """May be called from any thread. A task that is using the process fails."""
        self._dismissed = True
        if not self.busy:
            self.stop()
        elif (process := self._process) is not None:
            process.kill()

    def stop(self) -> int:
        """End the process if it still runs, and return its exit status."""
        process, self._process = self._process, None
        if process is None:
            return 0
        process.kill()
        for stream in (process.stdin, process.stdout, process.stderr):
            with suppress(OSError):
                stream.close()
        return int(process.wait())

    def _judge(self, suspect: Request) -> Answer:
        """A process may die of something else, so a file is blamed only if it also kills a fresh one."""
        status = self._exit_status()
        if status != -signal.SIGALRM:
            if again := self._until_death(suspect):
                return again[0]
            status = self._exit_status()
        if self._dismissed:
            raise DistclassError("The job has ended.")
        return Answer(error=_cause(status, suspect.order))

    def _exit_status(self) -> int:
        with suppress(subprocess.TimeoutExpired):  # its pipes close a moment before it ends
            self._process.wait(5)
        return self.stop()

    def _until_death(self, request: Request) -> list[Answer]:
        if self._process is None:
            self._start(request.order)
        self._send(request)
        found: list[Answer] = []
        while len(found) < len(request.contents) and (answer := self._receive()) is not None:
            found.append(answer)
        return found

    def _start(self, order: Order) -> None:
        # The worker's own import path, so that the child finds the same distclass and the same extractors.
        environment = {
            **os.environ,
            **_ONE_THREAD,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "distclass.images.child"],
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=environment,
        )
        if self._dismissed:
            raise DistclassError("The job has ended.")
        self._send(order)
        if self._receive() is None:
            said = self._process.stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise DistclassError(
                f"The process that decodes images did not start ({said or _ending(self._exit_status())}). "
                f"Check that distclass and the {order.extractor['name']} extractor are installed on every worker."
            )

    def _send(self, message: object) -> None:
        with suppress(BrokenPipeError):  # the missing answer will tell
            send(self._process.stdin, message)

    def _receive(self) -> Answer | None:
        message = receive(self._process.stdout)
        if isinstance(message, Refusal):
            raise DistclassError(message.reason)
        return message


def _cause(status: int, order: Order) -> str:
    if status == -signal.SIGALRM:
        return f"The file took over {order.timeout:g} s to decode and measure. Raise images.timeout to wait longer."
    if status == -signal.SIGKILL:
        return "The file's decoder was killed (SIGKILL), most likely for want of memory."
    return f"The file crashed its decoder ({_ending(status)})."


def _ending(status: int) -> str:
    with suppress(ValueError):
        return signal.Signals(-status).name
    return f"exit status {status}"


_lock = threading.Lock()
_by_job: defaultdict[str, list[Decoder]] = defaultdict(list)
_ended: deque[str] = deque(maxlen=_REMEMBERED_JOBS)  # tasks outlive a failed job, and must start nothing


@contextmanager
def borrowed_decoder(job: str, order: Order) -> Iterator[Decoder]:
    with _lock:
        if job in _ended:
            raise DistclassError("The job has ended.")
        free = (found for found in _by_job[job] if not found.busy and found.extractor == order.extractor)
        if (decoder := next(free, None)) is None:
            _by_job[job].append(decoder := Decoder(order.extractor))
        decoder.busy = True
    try:
        yield decoder
    except BaseException:
        decoder.stop()  # it may be halfway through a request
        raise
    finally:
        with _lock:
            decoder.busy = False
            if job in _ended:
                decoder.stop()


def dismiss_decoders(job: str) -> None:
    with _lock:
        _ended.append(job)
        for decoder in _by_job.pop(job, ()):
            decoder.dismiss()


@atexit.register
def _dismiss_all() -> None:
    for job in list(_by_job):
        dismiss_decoders(job)
