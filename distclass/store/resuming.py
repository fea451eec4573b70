"""Keeps the finished files of an attempt that did not end, for the next attempt at the same output.

Every attempt has a staging folder of its own, and links into it what it takes over. A task that outlives an
earlier attempt can therefore never write into a later one.
"""

import errno
import json
import os
import posixpath
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from distclass.errors import DistclassError, InputError, StorageError
from distclass.messages import note
from distclass.store import temporary
from distclass.store.faults import NO_ROOM
from distclass.store.formats import Format, Json, as_json, read_json
from distclass.store.location import Location, side_by_side

FORMAT = Format("attempt", 1)
MARKER = ".resume.json"
KEPT_DAYS = 7
_STOPPED = ".resume.stopped"  # says that the attempt will not publish, though its process may live
_MOST_IN_DOUBT = 2  # attempts at one output that are of no use, but may be running on other hosts


@dataclass(frozen=True)
class Earlier:
    """What earlier attempts finished. A local file in it may be cut short, so link it first and then verify."""

    folder: Location
    plan: Any

    def link(self, name: str, staging: Location) -> bool:
        """Give `staging` the file of this relative path, if there is one."""
        try:
            (self.folder / name).link_to(staging / name)
        except FileNotFoundError:
            return False
        return True


@dataclass
class Staging:
    """The folder in which this process builds an output."""

    folder: Location
    target: Location
    is_recorded: bool = False

    def finished_files(self) -> list[str]:
        """List what is to be published, and refuse if another run has begun to take this folder away."""
        names = [] if self.folder.is_local else self.folder.files()  # a local folder moves as a whole
        if self.is_recorded and not self._is_still_ours():
            raise DistclassError(
                f"Another run for {self.target!r} took this one for dead and removed its files. "
                "Start one run at a time for an output."
            )
        return [name for name in names if name != MARKER]

    def keep_after(self, error: BaseException) -> bool:
        """Decide whether the folder outlasts this error, and say so if it does."""
        if not self.is_recorded or isinstance(error, InputError) or _is_full_disk(error):
            return False
        with suppress(StorageError, OSError):  # what cannot be looked at cannot be removed either
            if not self._is_still_ours() or not _holds_data(self.folder):
                return False
            (self.folder / _STOPPED).write_bytes(b"")
        note(
            f"What is finished is kept in {self.folder} for {KEPT_DAYS} days. The same command resumes from it."
        )
        return True

    def _is_still_ours(self) -> bool:
        return (self.folder / MARKER).exists() and not (self.folder / _STOPPED).exists()


_building: dict[str, Staging] = {}  # by the name of the folder


@contextmanager
def building(staging: Staging) -> Iterator[None]:
    _building[staging.folder.name] = staging
    try:
        yield
    finally:
        del _building[staging.folder.name]


def find_earlier(staging: Location, key: Any) -> Earlier | None:
    """Find what attempts with an equal key finished for the output that `publishing` stages here.

    Their files are gathered in one folder, and attempts that are of no more use are removed.
    """
    if (own := _building.get(staging.name)) is None:  # a dry run, say
        return None
    key, attempts = json.loads(as_json(key)), _attempts_at(own.target)
    if staging.is_local:  # in a folder that all may write, another user could plant results
        attempts = [each for each in attempts if each.user == staging.info()["uid"]]
    alike = [each for each in attempts if each.marker["key"] == key and _holds_data(each.folder)]
    useful = [each for each in alike if each.marker["plan"] == alike[-1].marker["plan"]]
    useless = [each for each in attempts if each not in useful]
    spared = [each for each in useless if each.is_alive is None][-_MOST_IN_DOUBT:]
    for attempt in useless:
        if attempt not in spared:
            attempt.remove()
    for attempt in useful[1:]:
        _merge(attempt.folder, useful[0].folder)
        attempt.remove()
    return Earlier(useful[0].folder, useful[0].marker["plan"]) if useful else None


def record(staging: Location, key: Any, plan: Any) -> None:
    """Make this attempt resumable. `key` is all that decides its result, and `plan` how it is cut into files."""
    if own := _building.get(staging.name):
        content = FORMAT.stamped(target=own.target.name, started=time.time(), key=key, plan=plan)
        (staging / MARKER).write_bytes(as_json(content))
        own.is_recorded = True


def remove_attempts(target: Location) -> None:
    """Remove the attempts at an output that has now been published, unless they are known to be running."""
    for attempt in _attempts_at(target):
        attempt.remove()


def remove_abandoned(parent: Location) -> None:
    """Clear away what killed runs left here, except what can still be resumed."""
    for folder in temporary.folders_in(parent):
        with suppress(OSError):
            if attempt := _Attempt.read(folder):
                is_empty = attempt.is_alive is False and not _holds_data(folder)
                if is_empty or (not attempt.is_alive and attempt.has_expired()):
                    attempt.remove()
            elif parent.is_local and (pid := temporary.owner(folder)) and not temporary.is_running(pid):
                folder.remove()


@dataclass(frozen=True)
class _Attempt:
    folder: Location
    marker: Json
    user: int | None
    is_alive: bool | None  # None: it ran on another host, and did not say that it stopped

    @classmethod
    def read(cls, folder: Location) -> "_Attempt | None":
        marker = read_json(folder / MARKER)
        if not (FORMAT.is_on(marker) and marker["format"] == FORMAT.version):
            return None
        if not ({"target", "key", "plan"} <= marker.keys() and isinstance(marker.get("started"), float)):
            return None
        pid = temporary.owner(folder)
        if pid == os.getpid():
            is_alive: bool | None = folder.name in _building
        elif (folder / _STOPPED).exists():
            is_alive = False
        else:
            is_alive = None if pid is None else temporary.is_running(pid, marker["started"])
        return cls(folder, marker, folder.info()["uid"] if folder.is_local else None, is_alive)

    def has_expired(self) -> bool:
        limit = time.time() - KEPT_DAYS * 86400
        return self.marker["started"] < limit and all(
            _written(info) < limit for info in self.folder.find().values()
        )

    def remove(self) -> None:
        with suppress(OSError):  # it is gone already, or not ours to remove
            # First, so that an attempt that does live never publishes what is left of its files.
            (self.folder / _STOPPED).write_bytes(b"")
        with suppress(OSError):
            temporary.discard(self.folder)


def _attempts_at(target: Location) -> list[_Attempt]:
    """List the attempts that are not known to be running, oldest first."""
    found = []
    for folder in temporary.folders_in(target.parent):
        with suppress(OSError):  # another user's, or just removed
            attempt = _Attempt.read(folder)
            if attempt and attempt.marker["target"] == target.name and not attempt.is_alive:
                found.append(attempt)
    return sorted(found, key=lambda attempt: attempt.marker["started"])


def _merge(source: Location, into: Location) -> None:
    """Add the files that `into` lacks, or has only the start of."""

    (into / _STOPPED).write_bytes(b"")
    held = _sizes(into)
    names = [name for name, size in _sizes(source).items() if size > held.get(name, -1)]
    for folder in set(map(posixpath.dirname, names)):
        (into / folder).make_dir()
    list(side_by_side(into, partial(Earlier(source, None).link, staging=into), names))


def _sizes(folder: Location) -> dict[str, int]:
    found = {path.removeprefix(f"{folder.path}/"): info for path, info in folder.find().items()}
    return {
        name: info["size"]
        for name, info in found.items()
        if info["type"] == "file" and not posixpath.basename(name).startswith(".")
    }


def _holds_data(folder: Location) -> bool:
    return any(size and posixpath.basename(name) != "zarr.json" for name, size in _sizes(folder).items())


def _written(info: Json) -> float:
    moment = info.get("mtime") or info.get("LastModified") or 0
    return moment.timestamp() if isinstance(moment, datetime) else float(moment)


def _is_full_disk(error: BaseException | None) -> bool:
    """A task's error may arrive as the cause of another, or only as its text."""
    while error is not None:
        if getattr(error, "errno", None) in NO_ROOM or os.strerror(errno.ENOSPC) in str(error):
            return True
        error = error.__cause__
    return False
