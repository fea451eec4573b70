"""How everything that distclass writes appears whole or not at all, and is removed again.

A folder or a file is built under another name and then put in place. Only what is our own is ever replaced.
"""

import contextlib
import errno
import os
import re
import shutil
import socket
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from distclass.errors import DistclassError, InputError
from distclass.messages import announcing
from distclass.store.location import Location, is_pattern

_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_TEMPORARY_FOLDER = re.compile(
    rf"\.distclass-(?:partial|scratch)-{_HOST}-(?P<space>\d+)-(?P<pid>\d+)-[0-9a-f]{{8}}"
)
TEMPORARY_FILE = re.compile(r"\.distclass-[0-9a-f]{16}\.tmp")
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)
_REFUSALS = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


@dataclass(frozen=True)
class Output:
    """A kind of folder or file that distclass writes."""

    name: str
    is_ours: Callable[[Location], bool]  # true if it is of this kind and holds nothing else
    marker: str = ""  # the file that says that a folder is complete; none if the output is a file itself


def check_target(target: Location, kind: Output, overwrite: bool) -> None:
    is_folder = target.is_dir()
    if not target.exists() or (kind.marker and is_folder and not target.children()):
        return
    if is_folder != bool(kind.marker) or not kind.is_ours(target):
        raise InputError(
            f"{target!r} already exists and is not just {kind.name} of distclass, so it is never replaced, "
            "even with --overwrite. Choose another path."
        )
    if not overwrite:
        raise InputError(
            f"{target!r} already exists. Pass --overwrite to replace it, or choose another path."
        )


@contextlib.contextmanager
def publishing(
    target: Location, kind: Output, overwrite: bool = False, work: Location | None = None
) -> Iterator[Location]:
    """Give an empty folder to fill. It becomes `target` if the block ends well, and is removed if not.

    `work` is the folder of a run that holds a lease. Its outputs are found through a pointer and have new names,
    so on an object store they are written in place, and they are flushed before the pointer can name them.
    """
    if work is not None and not target.is_local:
        yield target
        return
    target = target.resolved()
    check_target(target, kind, overwrite)
    if target.is_local and target.exists() and os.path.samefile(target.path, "."):
        raise InputError(
            f"{target!r} is the working folder, which an output cannot replace. Name a folder inside it."
        )
    with temporary_folder(target.parent, "partial") if work is None else _folder_in(work) as staging:
        if target.is_local and target.exists():
            shutil.copymode(target.path, staging.path)  # a folder that was made private stays so
        yield staging
        check_target(target, kind, overwrite)  # another process may have been faster
        if work is not None:
            _flush(staging)
            target.parent.make_dir()
        with announcing(target) if work is None else contextlib.nullcontext():
            if target.is_local:
                _rename_into_place(staging, target)
            else:
                _move_into_place(staging, target, kind)


def _folder_in(work: Location) -> contextlib.AbstractContextManager[Location]:
    """No parent is made, so a run whose successor took `work` away has nowhere to build."""
    folder = work / f"building-{uuid.uuid4().hex[:8]}"
    os.mkdir(folder.path)
    return contextlib.nullcontext(folder)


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
        discard(folder)
        for path in made:
            with contextlib.suppress(OSError):  # it holds the output
                os.rmdir(path)


def _rename_into_place(staging: Location, target: Location) -> None:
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
    copy_files(staging, target, staging.files(), kind)


def copy_files(source: Location, target: Location, names: Iterable[str], kind: Output) -> None:
    """Copy these files of a folder, the marker last."""
    for name in sorted(names, key=lambda name: name == kind.marker):
        (target / name).parent.make_dir()
        if source.fs is target.fs:
            source.fs.cp_file((source / name).path, (target / name).path)
        else:
            (target / name).write_bytes((source / name).read_bytes())


def discard(folder: Location) -> None:
    if folder.is_local and folder.exists():
        # Tasks outlive a failed run and make no folders, so after this rename they have nowhere to write.
        fenced = f"{folder.path[:-4]}{uuid.uuid4().hex[:4]}"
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
        found = _TEMPORARY_FOLDER.fullmatch(name)
        if found and int(found["space"]) == _pid_space() and not psutil.pid_exists(int(found["pid"])):
            with contextlib.suppress(OSError):
                (parent / name).remove()


def publish_file(target: Location, content: bytes, work: Location | None = None) -> None:
    """Readers see the old content or the new. On a file system it passes through the folder `work`."""
    if not target.is_local:
        target.write_bytes(content)
        return
    with _temporary_file(work or target.parent, content) as path:
        os.replace(path, target.path)


def create_new(target: Location, content: bytes) -> bool:
    """Write `target` unless it exists. Of any number of processes that try at once, one is told True."""
    if not target.is_local:
        return _conditional_write(target, content, mode="create")
    try:
        with _temporary_file(target.parent, content) as path:
            _link(path, target.path, content)
    except FileExistsError:
        return False
    return True


def has_etags(location: Location) -> bool:
    return "s3" in location.fs.protocol


def etag(location: Location) -> str | None:
    try:
        return str(location.fs.info(location.path)["ETag"])
    except FileNotFoundError:
        return None


def replace_version(target: Location, content: bytes, expected: str | None) -> bool:
    """On S3: write `target` if it still has this ETag, or, with None, is still absent."""
    if expected is None:
        return create_new(target, content)
    return _conditional_write(target, content, IfMatch=expected)


def _flush(folder: Location) -> None:
    """Bring a local folder's files to the disk, so that a power cut cannot undo what is then published."""
    for path in folder.fs.find(folder.path):
        with open(path, "rb+") as file:
            os.fsync(file.fileno())


def names_in(folder: Location) -> list[str]:
    try:
        return folder.children()
    except (FileNotFoundError, NotADirectoryError):
        return []


def remove_file(location: Location) -> None:
    with contextlib.suppress(FileNotFoundError):
        location.fs.rm_file(location.path)


def remove_ours(folder: Location, ours: re.Pattern[str]) -> None:
    """Remove the files whose path within `folder` matches, then the folders that are empty."""
    if not folder.is_local:
        found = folder.fs.find(folder.path)
        if paths := [path for path in found if ours.fullmatch(path.removeprefix(f"{folder.path}/"))]:
            if is_pattern(folder.path):
                for path in paths:
                    folder.fs.rm_file(path)
            else:
                folder.fs.rm(paths)
    elif not os.path.islink(folder.path):
        for parent, _, files in os.walk(folder.path, topdown=False):
            for path in (os.path.join(parent, name) for name in files):
                if ours.fullmatch(os.path.relpath(path, folder.path)):
                    remove_file(Location(folder.fs, path))
            with contextlib.suppress(OSError):  # it holds someone else's file
                os.rmdir(parent)


@contextlib.contextmanager
def _temporary_file(folder: Location, content: bytes) -> Iterator[str]:
    path = (folder / f".distclass-{uuid.uuid4().hex[:16]}.tmp").path
    try:
        _write_exclusively(path, content)
        yield path
    finally:
        remove_file(Location(folder.fs, path))


def _write_exclusively(path: str, content: bytes) -> None:
    with open(path, "xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _link(path: str, target: str, content: bytes) -> None:
    """A hard link is exclusive even on NFS, where locks may not be, and its content is there at once."""
    try:
        os.link(path, target)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        _write_exclusively(target, content)


def _conditional_write(target: Location, content: bytes, **condition: str) -> bool:
    try:
        target.fs.pipe_file(target.path, content, **condition)
    except FileExistsError:
        return False
    except OSError as error:
        if getattr(error.__cause__, "response", {}).get("Error", {}).get("Code") not in _REFUSALS:
            raise
        return False
    return True
