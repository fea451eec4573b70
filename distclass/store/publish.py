"""Outputs are built under another name and appear whole. Only a folder of our own is ever replaced."""

import contextlib
import os
import re
import shutil
import socket
import uuid
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from distclass.errors import DistclassError, InputError
from distclass.store.location import Location

_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_TEMPORARY = re.compile(rf"\.distclass-(?:partial|scratch)-{_HOST}-(?P<space>\d+)-(?P<pid>\d+)-[0-9a-f]{{8}}")


@dataclass(frozen=True)
class Output:
    """A kind of folder that distclass writes."""

    name: str
    is_ours: Callable[[Location], bool]  # true if the folder is of this kind and holds nothing else
    marker: str  # the file whose presence says that the folder is complete


def check_target(target: Location, kind: Output, overwrite: bool) -> None:
    if not target.exists() or (target.is_dir() and not target.children()):
        return
    if not (target.is_dir() and kind.is_ours(target)):
        raise InputError(
            f"{target!r} already exists and is not just {kind.name} of distclass, so it is never replaced, "
            "even with --overwrite. Choose another path."
        )
    if not overwrite:
        raise InputError(
            f"{target!r} already exists. Pass --overwrite to replace it, or choose another path."
        )


@contextlib.contextmanager
def publishing(target: Location, kind: Output, overwrite: bool) -> Iterator[Location]:
    """An empty folder to fill. It becomes `target` if the block ends well, and is removed if not."""
    if target.is_local:
        target = Location(target.fs, os.path.realpath(target.path))
    check_target(target, kind, overwrite)
    if target.is_local and target.exists() and os.path.samefile(target.path, "."):
        raise InputError(
            f"{target!r} is the working folder, which an output cannot replace. Name a folder inside it."
        )
    with temporary_folder(target.parent, "partial") as staging:
        if target.is_local and target.exists():
            shutil.copymode(target.path, staging.path)  # a folder that was made private stays so
        yield staging
        check_target(target, kind, overwrite)  # another process may have been faster
        (_rename_into_place if target.is_local else _move_into_place)(staging, target, kind)


@contextlib.contextmanager
def temporary_folder(parent: Location, purpose: str) -> Iterator[Location]:
    """A hidden folder that is removed at the end, with any parents that were made for it alone."""
    made = _absent_folders(parent)
    folder = parent / f".distclass-{purpose}-{_HOST}-{_pid_space()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"
    try:
        folder.make_dir()
    except OSError as error:
        raise InputError(f"Nothing can be written in {parent!r}: {error.strerror or error}.") from error
    _remove_abandoned(parent)
    try:
        yield folder
    finally:
        _discard(folder)
        for path in made:
            with contextlib.suppress(OSError):  # it holds the output
                os.rmdir(path)


def _rename_into_place(staging: Location, target: Location, kind: Output) -> None:
    old = f"{staging.path}-replaced"
    replacing = target.exists() and bool(target.children())
    try:
        if replacing:
            os.rename(target.path, old)
        try:
            os.rename(staging.path, target.path)
        except BaseException:
            if replacing:
                os.rename(old, target.path)
            raise
    except OSError as error:
        raise DistclassError(
            f"{target!r} could not be put in place: {error.strerror}. If it is a mount point, name a folder inside it."
        ) from error
    Location(target.fs, old).remove()


def _move_into_place(staging: Location, target: Location, kind: Output) -> None:
    """Object stores cannot rename. The marker is the first to go and the last to come."""
    (target / kind.marker).remove()
    target.remove()
    names = [path.removeprefix(f"{staging.path}/") for path in staging.fs.find(staging.path)]
    for name in sorted(names, key=lambda name: name == kind.marker):
        (target / name).parent.make_dir()
        staging.fs.cp_file((staging / name).path, (target / name).path)


def _discard(folder: Location) -> None:
    if folder.is_local and folder.exists():
        # Tasks outlive a failed run and make no folders, so after this rename they have nowhere to write.
        fenced = f"{folder.path[:-8]}{uuid.uuid4().hex[:8]}"
        os.rename(folder.path, fenced)
        folder = Location(folder.fs, fenced)
    folder.remove()


def _absent_folders(folder: Location) -> list[str]:
    absent = []
    while folder.is_local and not folder.exists():
        absent.append(folder.path)
        folder = folder.parent
    return absent


def _pid_space() -> int:
    """Containers can share a host name while their process ids mean different things."""
    try:
        return os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return 0


def _remove_abandoned(parent: Location) -> None:
    """Clear away what killed runs on this host left here."""
    import psutil

    for name in parent.children() if parent.is_local else ():
        found = _TEMPORARY.fullmatch(name)
        if found and int(found["space"]) == _pid_space() and not psutil.pid_exists(int(found["pid"])):
            with contextlib.suppress(OSError):
                (parent / name).remove()
