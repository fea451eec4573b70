"""A decoding process, and the messages that a worker exchanges with it. `child.py` is its side.

Jobs on tables import this module too, so it must import no decoder.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO, Any, Literal, NamedTuple

import numpy as np
import psutil

from distclass.errors import DistclassError, quoted
from distclass.images.failures import coded
from distclass.images.picture import DecidedBy, Intent
from distclass.store.location import Location
from distclass.store.networks import read_network
from distclass.store.schema import Description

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


@dataclass(frozen=True)
class ImageView:
    """One extractor, or a network on a region that another finds."""

    name: str
    description: Description
    width: int
    dtype: np.dtype
    warns: bool = False  # of doubtful pictures
    has_mask: bool = False
    pickled: bytes | None = None  # the caller's own object
    kind_decided_by: DecidedBy = "archive"  # whether it measures raw images


@dataclass(frozen=True)
class Order:
    """How every file of a job is treated."""

    views: tuple[ImageView, ...]
    max_pixels: int
    timeout: float  # seconds for one file
    tag: str | None = None  # the one DICOM field to report
    folder: Location | None = None  # of the networks
    intent: Intent | None = None
    max_voxels: int = 0  # in the measured slices of a volume
    slices: int | None = None  # these three as in a `Schema`
    window: Sequence[float] = ()
    nifti: str | None = None

    @property
    def networks(self) -> dict[str, int]:
        """The memory that each takes, by its digest."""
        found = (view.description["network"] for view in self.views if "network" in view.description)
        return {each["digest"]: each["memory"] for each in found}


# A trial gives features, and the `ends` too. The last two give `Answer.slices`, for explanations.
Purpose = Literal["features", "trial", "thumbnails", "slices", "squares"]
SHOWN = -1  # in the place of a view: the picture as a JPEG


class Opened(NamedTuple):
    """A large file, or the files of a series. The decoder fetches those parts of them that it reads."""

    files: Sequence[tuple[bytes, int, str]]  # the first bytes, the size and the name of each
    is_series: bool


class Fetch(NamedTuple):
    """The decoder asks for some bytes of a file that was `Opened`."""

    file: int
    start: int
    stop: int


class Request(NamedTuple):
    """Many files at once. Each is answered as soon as it is done, so silence names the one at fault."""

    contents: list[tuple[bytes | Opened, Sequence[int]]]  # each with the views to measure, by their place
    allowance: int  # the bytes that decoding and measuring one file may take
    purpose: Purpose = "features"


class Measured(NamedTuple):
    """One view of one file."""

    value: Any = None  # the features' bytes, or a thumbnail
    error: str | None = None
    warning: str | None = None


class Answer(NamedTuple):
    views: Mapping[int, Measured] = {}
    error: str | None = None  # of the file, and so of every view
    tag: str | None = None
    patient: str | None = None  # DICOM's PatientID, which the worker hashes
    seconds: float = 0.0
    needs: int = 0  # if not 0, the file was left alone, and needs this allowance
    ends: tuple[float, float] | None = None  # the darkest and the brightest pixel
    # The views of each slice, not pooled. For "squares", those of a flat picture, and then with each one covered
    slices: Any = ()
    depth: int = 1  # the slices that the file has, measured or not

    def as_message(self, seconds: float) -> tuple[Any, ...]:
        """Make plain tuples of it. To pickle their classes takes longer than to measure a small picture."""
        return {place: tuple(each) for place, each in self.views.items()}, *self[1:4], seconds, *self[5:]

    @property
    def is_measured(self) -> bool:
        return any(view.error is None for view in self.views.values())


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

    def __init__(self, order: Order) -> None:
        self.order = order
        self.busy = False
        self._process: Any = None
        self._dismissed = False
        self.fetch: Any = None  # answers a `Fetch`, for the request at hand

    def answers(self, request: Request) -> list[Answer]:
        """One for each file, whatever the file does to the process."""
        found: list[Answer] = []
        while len(found) < len(request.contents):
            found += self._until_death(request._replace(contents=request.contents[len(found) :]))
            if len(found) < len(request.contents):
                found.append(self._judge(request._replace(contents=[request.contents[len(found)]])))
        return found

    def resident_bytes(self) -> int:
        with suppress(psutil.Error):
            return psutil.Process(self._process.pid).memory_info().rss if self._process else 0
        return 0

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
        """A process may die of something else, so a file is blamed only if it also kills a fresh one.

        Each view is then tried alone, so that the one at fault does not cost the others.
        """
        status = self._exit_status()
        if status != -signal.SIGALRM:
            if again := self._until_death(suspect):
                return again[0]
            status = self._exit_status()
        if self._dismissed:
            raise DistclassError("The job has ended.")
        [(content, views)] = suspect.contents
        if len(views) == 1:
            return Answer(error=_cause(status, self.order))
        alone = self.answers(suspect._replace(contents=[(content, [view]) for view in views]))
        return Answer(
            {
                view: each.views.get(view, Measured(error=each.error))
                for view, each in zip(views, alone, strict=True)
            },
            tag=next(filter(None, (each.tag for each in alone)), None),
            patient=next(filter(None, (each.patient for each in alone)), None),
            needs=max(each.needs for each in alone),
        )

    def _exit_status(self) -> int:
        with suppress(subprocess.TimeoutExpired):  # its pipes close a moment before it ends
            self._process.wait(5)
        return self.stop()

    def _until_death(self, request: Request) -> list[Answer]:
        if self._process is None:
            self._start()
        self._send(request)
        found: list[Answer] = []
        while len(found) < len(request.contents) and (answer := self._receive()) is not None:
            found.append(answer)
        return found

    def _start(self) -> None:
        order = self.order
        networks = {digest: read_network(order.folder, digest) for digest in order.networks if order.folder}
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
        self._send((replace(order, folder=None), networks))
        if self._receive() is None:
            said = self._process.stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise DistclassError(
                f"The process that decodes images did not start ({said or _ending(self._exit_status())}). "
                f"Check that distclass and {quoted(view.name for view in order.views)} are installed on every worker."
            )

    def _send(self, message: object) -> None:
        with suppress(BrokenPipeError):  # the missing answer will tell
            send(self._process.stdin, message)

    def _receive(self) -> Answer | None:
        while isinstance(message := receive(self._process.stdout), Fetch):
            self._send(self.fetch(*message))
        if isinstance(message, Refusal):
            raise DistclassError(message.reason)
        return message and Answer(
            {place: Measured(*each) for place, each in message[0].items()}, *message[1:]
        )


def _cause(status: int, order: Order) -> str:
    if status == -signal.SIGALRM:
        cure = "Raise images.timeout to wait longer."
        return coded("timeout", f"The file took over {order.timeout:g} s to decode and measure. {cure}")
    if status == -signal.SIGKILL:
        return coded("crash", "The file's decoder was killed (SIGKILL), most likely for want of memory.")
    return coded("crash", f"The file crashed its decoder ({_ending(status)}).")


def _ending(status: int) -> str:
    with suppress(ValueError):
        return signal.Signals(-status).name
    return f"exit status {status}"
