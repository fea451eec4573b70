"""Hidden folders that belong to one process: their names, whether their owner lives, and their removal."""

import os
import re
import socket
import uuid
import zlib

from distclass.store.faults import retried
from distclass.store.location import Location

_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_PREFIX = ".distclass-"
_NAME = re.compile(
    r"\.distclass-(?:partial|scratch)-(?P<host>[0-9a-f]{8})-(?P<space>\d+)-(?P<pid>\d+)-[0-9a-f]{8}"
)


def new_folder(parent: Location, purpose: str) -> Location:
    return parent / f"{_PREFIX}{purpose}-{_HOST}-{_pid_space()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"


def folders_in(parent: Location) -> list[Location]:
    """List the temporary folders of every process and host. A parent that may not be listed shows none."""
    try:
        if parent.lists_any_prefix:  # they may lie among millions of objects
            page = parent.first_keys(_PREFIX, Delimiter="/")
            names = [entry["Prefix"].split("/")[-2] for entry in page.get("CommonPrefixes", ())]
        else:
            names = parent.children()
    except OSError:
        return []
    return [parent / name for name in names if _NAME.fullmatch(name)]


def owner(folder: Location) -> int | None:
    """Give the id of the process that made a folder, or None if that ran where ids mean other processes."""
    found = _NAME.fullmatch(folder.name)
    is_here = found and (found["host"], int(found["space"])) == (_HOST, _pid_space())
    return int(found["pid"]) if found and is_here else None


def is_running(pid: int, since: float = float("inf")) -> bool:
    """Tell whether a process lives. One that started after `since` has only inherited the id."""
    import psutil

    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and bool(process.create_time() < since + 2)
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)


def discard(folder: Location) -> None:
    if folder.is_local and folder.exists():
        # Tasks outlive a failed run and make no folders, so after this rename they have nowhere to write.
        path, fenced = folder.path, f"{folder.path[:-4]}{uuid.uuid4().hex[:4]}"
        retried(folder, lambda: os.rename(path, fenced), "remove")
        folder = Location(folder.fs, fenced)
    folder.remove()


def _pid_space() -> int:
    """Containers can share a host name while their process ids mean different things."""
    try:
        return os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return 0
