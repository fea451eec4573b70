"""One run at a time: a lease with a heartbeat and an expiry, on a file system or an object store.

The lease is a folder of numbered files, and whoever made the highest number holds it. Taking over is creating
the next number, which only one process can do. No lock is used, and no host's clock is trusted.
"""

import contextlib
import json
import os
import re
import socket
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from distclass.errors import DistclassError, InputError, StorageError
from distclass.messages import warn
from distclass.options.declared import Rescoring
from distclass.options.parsing import options_of
from distclass.store import publish
from distclass.store.faults import retried
from distclass.store.formats import Format, read_json
from distclass.store.location import Location
from distclass.store.temporary import is_running

FORMAT = Format("lease", 1)
DEFAULT_SECONDS: float = options_of(Rescoring)["lease"].default
_BEATS_A_TERM = 6
_TERM = re.compile(r"\d{12}\.json")
_PROBE = re.compile(r"probe-[0-9a-f]{32}")
_LITTER_SECONDS = 3600  # a younger probe may belong to a run that is starting
# Where the storage itself refuses a second creator. Elsewhere fsspec looks for the file and then writes it, which
# passes the probe. These are classes because a wrapper, as in `filecache::s3://`, claims the protocol that it wraps.
_EXCLUSIVE = {"LocalFileSystem", "S3FileSystem", "GCSFileSystem", "AzureBlobFileSystem"}


class JobBusy(DistclassError):
    """Another run holds the job."""

    exit_status = 75


class Lease:
    def __init__(self, folder: Location, number: int, seconds: float) -> None:
        self._folder, self._name = folder, f"{number:012d}.json"
        self._content = {**FORMAT.stamped(), **_this_process(), "token": uuid.uuid4().hex, "seconds": seconds}
        self._writing = threading.Lock()

    @classmethod
    def take(cls, folder: Location, seconds: float = DEFAULT_SECONDS) -> "Lease":
        folder.make_dir()
        now, newest = _probe(folder), _newest(folder)
        _warn_unless_exclusive(folder)
        if newest is not None:
            _refuse_if_held(folder / newest, now, seconds)
        lease = cls(folder, 1 if newest is None else int(newest.removesuffix(".json")) + 1, seconds)
        # A request that is retried can be refused though it was carried out, so the file decides who won.
        publish.create_new(folder / lease._name, json.dumps(lease._content).encode())
        if not lease.is_held():
            raise JobBusy(f"Another run has just taken {folder.parent!r}. Try again when it has ended.")
        lease._tidy(now)
        return lease

    def is_held(self) -> bool:
        stored = read_json(self._folder / self._name)
        is_ours = isinstance(stored, dict) and stored.get("token") == self._content["token"]
        return is_ours and _newest(self._folder) == self._name

    def require(self) -> None:
        if not self.is_held():
            raise JobBusy(
                f"This run lost its lease on {self._folder.parent!r} to another, so it stops. "
                "If it was only slow, give the job a longer `lease`."
            )

    def renew(self) -> None:
        with self._writing:
            if self.is_held():
                publish.publish_file(self._folder / self._name, json.dumps(self._content).encode())

    def release(self) -> None:
        """Free the lease. The file stays, so that numbers never repeat; unless the disk is too full to rewrite it."""
        self._content["released"] = True
        try:
            self.renew()
        except (OSError, StorageError):
            with contextlib.suppress(OSError, StorageError):  # then it expires
                if self.is_held():
                    publish.remove_file(self._folder / self._name)

    def _tidy(self, now: float) -> None:
        for name in publish.names_in(self._folder):
            is_litter = _PROBE.fullmatch(name) or publish.TEMPORARY_FILE.fullmatch(name)
            with contextlib.suppress(FileNotFoundError):
                is_old = is_litter and now - _modified(self._folder / name) > _LITTER_SECONDS
                if is_old or (_TERM.fullmatch(name) and name < self._name):
                    publish.remove_file(self._folder / name)


@contextlib.contextmanager
def holding(folder: Location, seconds: float = DEFAULT_SECONDS) -> Iterator[Lease]:
    """Take the lease, and renew it from a thread until the block ends."""
    lease, ended = Lease.take(folder, seconds), threading.Event()

    def beat() -> None:
        while not ended.wait(seconds / _BEATS_A_TERM):
            # The next beat may get through, and `require` has the last word.
            with contextlib.suppress(Exception):
                lease.renew()

    threading.Thread(target=beat, name="distclass-lease", daemon=True).start()
    try:
        yield lease
    finally:
        ended.set()
        lease.release()


def _newest(folder: Location) -> str | None:
    return max(filter(_TERM.fullmatch, publish.names_in(folder)), default=None)


def _refuse_if_held(term: Location, now: float, own_seconds: float) -> None:
    holder = FORMAT.read(term) or {}  # a damaged file still has an age
    if holder.get("released") or _has_died_here(holder):
        return
    seconds = holder["seconds"] if isinstance(holder.get("seconds"), int | float) else own_seconds
    with contextlib.suppress(FileNotFoundError):  # a successor removed it, and will win the next number too
        if (left := _modified(term) + seconds - now) > 0:
            raise JobBusy(
                f"Another run holds {term.parent.parent!r} (process {holder.get('pid', 'unknown')} on "
                f"{holder.get('host', 'an unknown host')}). If it has died, its lease expires in {left:.0f} s."
            )


def _probe(folder: Location) -> float:
    """Check that the storage can keep a second writer out, and return the time by its clock."""
    probe = folder / f"probe-{uuid.uuid4().hex}"
    try:
        publish.create_new(probe, b"first")
        now = _modified(probe)
        ignored = publish.create_new(probe, b"second") or (
            probe.is_s3 and publish.replace_version(probe, b"third", f'"{"0" * 32}"')
        )
    except NotImplementedError as error:
        raise InputError(
            f"The storage at {folder.parent!r} does not tell when a file was written, so a lease could never "
            "expire. Put the output on a file system or on S3."
        ) from error
    finally:
        publish.remove_file(probe)
    if ignored:
        raise InputError(
            f"The storage at {folder.parent!r} ignores conditional writes, so two runs could publish at once. "
            "Put the output on a file system, or on a server that honours If-None-Match and If-Match."
        )
    return now


def _warn_unless_exclusive(folder: Location) -> None:
    if _EXCLUSIVE.isdisjoint(kind.__name__ for kind in type(folder.fs).__mro__):
        warn(
            f"The storage at {folder.parent!r} ({type(folder.fs).__name__}) is not known to create files "
            "exclusively, so two runs that start together could both take the lease and publish. "
            "Start one at a time, or put the output on a mounted file system or on S3."
        )


def _modified(location: Location) -> float:
    return float(retried(location, lambda: location.fs.modified(location.path), "look up").timestamp())


def _this_process() -> dict[str, Any]:
    """Describe this process. Its start, in seconds after boot, tells it from a later one with the same id."""
    started = round(psutil.Process().create_time() - psutil.boot_time(), 2)
    return {"host": socket.gethostname(), "pids": _process_table(), "pid": os.getpid(), "started": started}


def _process_table() -> str:
    """Name the table that process ids refer to. Machines and containers can share a host name."""
    try:
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return f"{uuid.getnode():x}"


def _has_died_here(holder: dict[str, Any]) -> bool:
    with contextlib.suppress(KeyError, TypeError, ValueError):  # the file is damaged
        is_here = (holder["host"], holder["pids"]) == (socket.gethostname(), _process_table())
        return is_here and not is_running(holder["pid"], psutil.boot_time() + holder["started"])
    return False
