"""How everything that distclass writes appears whole or not at all, and is removed again.

A folder or a file is built under another name and then put in place. Only what is our own is ever replaced.

In an S3 directory bucket, the whole folder of an output is listed to find what killed runs left. Outputs there are
best kept apart from millions of files.
"""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from distclass.errors import DistclassError, InputError, StorageError
from distclass.messages import announcing, note, warn
from distclass.store import resuming
from distclass.store.faults import is_fault, retried, s3_code
from distclass.store.formats import Format, Json, as_json
from distclass.store.location import NO_HARD_LINKS, Location, side_by_side
from distclass.store.temporary import discard as discard
from distclass.store.temporary import new_folder

TEMPORARY_FILE = re.compile(r"\.distclass-[0-9a-f]{16}\.tmp")
_COPYING = Format("copy in progress", 1)
_REFUSALS = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


@dataclass(frozen=True)
class Output:
    """A kind of folder or file that distclass writes."""

    name: str
    is_ours: Callable[[Location], bool]  # true if it is of this kind and holds nothing else
    marker: str = ""  # the file that says that a folder is complete; none if the output is a file itself


def check_target(target: Location, kind: Output, overwrite: bool) -> None:
    if not _cut_short(target, kind):
        _check_replaceable(target, kind, overwrite)


def _cut_short(target: Location, kind: Output) -> Json | None:
    """Give the list of a copy into `target` that did not end, if all that lies there is on it."""
    listed = None if target.is_local or not kind.marker else _COPYING.read(_copy_list(target))
    is_cut = listed and not (target / kind.marker).exists() and set(target.files()) <= set(listed["files"])
    return listed if is_cut else None


def _copy_list(target: Location) -> Location:
    return target.parent / f".{target.name}.distclass-copying.json"


def _check_replaceable(target: Location, kind: Output, overwrite: bool) -> None:
    exists = target.exists()  # first, or a folder that another process has just made would pass for a file
    is_folder = target.is_dir()
    if target.is_bucket and not kind.marker:
        raise InputError(f"{target!r} is a bucket, where a file is needed. Name a file in it.")
    if target.is_bucket and not is_folder:
        raise InputError(f"There is no bucket {target!r}. Make it first.")
    if not exists or (kind.marker and is_folder and not target.children()):
        return
    if is_folder != bool(kind.marker) or not kind.is_ours(target):
        raise InputError(
            f"{target!r} already exists and is not just {kind.name} of distclass, so it is never replaced, "
            f"even with --overwrite. Choose {'a folder inside the bucket' if target.is_bucket else 'another path'}."
        )
    if not overwrite:
        raise InputError(
            f"{target!r} already exists. Pass --overwrite to replace it, or choose another path."
        )


@contextlib.contextmanager
def publishing(
    target: Location, kind: Output, overwrite: bool = False, work: Location | None = None
) -> Iterator[Location]:
    """Give an empty folder to fill. It becomes `target` if the block ends well, and is removed if not,
    unless it can be resumed: see `resuming.record`.

    `work` is the folder of a run that holds a lease. Its outputs are found through a pointer and have new names,
    so on an object store they are written in place, and they are flushed before the pointer can name them.
    """
    if work is not None and not target.is_local:
        yield target
        return
    target = target.resolved()
    if not (cut_short := _cut_short(target, kind)):
        _check_replaceable(target, kind, overwrite)
    if target.is_local and target.exists() and os.path.samefile(target.path, "."):
        raise InputError(
            f"{target!r} is the working folder, which an output cannot replace. Name a folder inside it."
        )
    with _staging(target, work) as staging:
        folder = staging.folder
        if target.is_local and target.exists():
            shutil.copymode(target.path, folder.path)  # a folder that was made private stays so
        yield folder
        if not cut_short or cut_short != _cut_short(target, kind):
            _check_replaceable(target, kind, overwrite)  # another process may have been faster
        names = staging.finished_files()
        if work is not None:
            _flush(folder)
            target.parent.make_dir()
        with announcing(target) if work is None else contextlib.nullcontext():
            if target.is_local:
                remove_file(folder / resuming.MARKER)
                _rename_into_place(folder, target)
            else:
                _move_into_place(folder, target, names, kind)


@contextlib.contextmanager
def _staging(target: Location, work: Location | None) -> Iterator[resuming.Staging]:
    if work is not None:
        folder = work / f"building-{uuid.uuid4().hex[:8]}"
        # No parent is made, so a run whose successor took `work` away has nowhere to build.
        retried(folder, partial(os.mkdir, folder.path), "make")
        yield resuming.Staging(folder, target)
        return
    staging = resuming.Staging(new_folder(target.parent, "partial"), target)
    with _temporary(staging.folder, staging.keep_after), resuming.building(staging):
        yield staging
    with _tidying(warn):
        resuming.remove_attempts(target)


def temporary_folder(parent: Location, purpose: str) -> contextlib.AbstractContextManager[Location]:
    """A hidden folder that is removed at the end, with any parents that were made for it alone."""
    return _temporary(new_folder(parent, purpose), lambda _error: False)


@contextlib.contextmanager
def _temporary(folder: Location, keep_after: Callable[[BaseException], bool]) -> Iterator[Location]:
    made = _absent_folders(folder.parent)
    try:
        folder.make_dir()
    except OSError as error:
        raise InputError(
            f"Nothing can be written in {folder.parent!r}: {error.strerror or error}."
        ) from error
    try:
        resuming.remove_abandoned(folder.parent)
        yield folder
    except BaseException as error:
        if not keep_after(error):
            with _tidying(note):
                discard(folder)
        raise
    else:
        with _tidying(warn):
            discard(folder)
    finally:
        for path in made:
            with contextlib.suppress(OSError):  # it holds the output
                os.rmdir(path)


@contextlib.contextmanager
def _tidying(say: Callable[[str], None]) -> Iterator[None]:
    """A failure to clear up must neither hide the error of a job nor fail one that has done its work."""
    try:
        yield
    except (StorageError, OSError) as error:
        say(f"Temporary files are left behind. {error}")


def _rename_into_place(staging: Location, target: Location) -> None:
    old = f"{staging.path}-replaced"
    replacing = target.exists() and bool(target.children())
    try:
        if replacing:
            _rename(target.path, old, target)
        try:
            _rename(staging.path, target.path, target)
        except BaseException:
            if replacing:
                _rename(old, target.path, target)
            raise
    except OSError as error:
        raise DistclassError(
            f"{target!r} could not be put in place: {error.strerror}. If it is a mount point, name a folder inside it."
        ) from error
    with _tidying(warn):
        Location(target.fs, old).remove()


def _rename(old: str, new: str, output: Location) -> None:
    retried(output, partial(os.rename, old, new), "put in place")


def _move_into_place(staging: Location, target: Location, names: list[str], kind: Output) -> None:
    """Object stores cannot rename. The marker is the first to go and the last to come.

    Without it nothing says that the files are ours, so meanwhile a list beside them does.
    """
    listed = _COPYING.stamped(source=staging.name, files=sorted({*target.files(), *names}))
    _copy_list(target).write_bytes(as_json(listed))
    (target / kind.marker).remove()
    if target.is_bucket:
        target.remove_files(lambda _name: True)
    else:
        target.remove()
    copy_files(staging, target, names, kind)
    with _tidying(warn):
        remove_file(_copy_list(target))


def copy_files(source: Location, target: Location, names: Iterable[str], kind: Output) -> None:
    """Copy these files of a folder, the marker last. An object store makes the copies itself, many at a time."""

    def copy(name: str) -> None:
        old, new = source / name, target / name
        new.parent.make_dir()
        if source.is_local and target.is_local:  # a link would change with its source
            retried(new, partial(shutil.copyfile, old.path, new.path), f"copy {old!r} to")
        else:
            old.link_to(new)

    listed = list(names)
    others = [name for name in listed if name != kind.marker]
    list(side_by_side(target, copy, others) if target.fs.async_impl else map(copy, others))
    if kind.marker in listed:
        copy(kind.marker)


def _absent_folders(folder: Location) -> list[str]:
    absent = []
    while folder.is_local and not folder.exists():
        absent.append(folder.path)
        folder = folder.parent
    return absent


def publish_file(target: Location, content: bytes, work: Location | None = None) -> None:
    """Readers see the old content or the new. On a file system it passes through the folder `work`."""

    def write() -> None:
        with _temporary_file(work or target.parent, content) as path:
            os.replace(path, target.path)

    if target.is_local:
        retried(target, write, "write")
    else:
        target.write_bytes(content)


def create_new(target: Location, content: bytes) -> bool:
    """Write `target` unless it exists. Of any number of processes that try at once, one is told True."""

    def create() -> bool:
        try:
            with _temporary_file(target.parent, content) as path:
                _link(path, target.path, content)
        except FileExistsError:
            return False
        return True

    if target.is_local:
        return retried(target, create, "write")
    return _conditional_write(target, content, mode="create")


def etag(location: Location) -> str | None:
    try:
        return str(location.info()["ETag"])
    except FileNotFoundError:
        return None


def replace_version(target: Location, content: bytes, expected: str | None) -> bool:
    """On S3: write `target` if it still has this ETag, or, with None, is still absent."""
    if expected is None:
        return create_new(target, content)
    return _conditional_write(target, content, IfMatch=expected)


def _flush(folder: Location) -> None:
    """Bring a local folder's files to the disk, so that a power cut cannot undo what is then published."""
    for path in folder.find():
        try:
            with open(path, "rb+") as file:
                os.fsync(file.fileno())
        except OSError as error:
            if not is_fault(folder, error):
                raise
            # Never repeated: a second fsync succeeds though the content is lost.
            raise StorageError(
                f"The storage failed to write {path!r} ({error}). Run again when it works."
            ) from error


def names_in(folder: Location) -> list[str]:
    try:
        return folder.children()
    except (FileNotFoundError, NotADirectoryError):
        return []


def remove_file(location: Location) -> None:
    with contextlib.suppress(FileNotFoundError):
        retried(location, partial(location.fs.rm_file, location.path), "remove")


def remove_ours(folder: Location, ours: re.Pattern[str]) -> None:
    """Remove the files whose path within `folder` matches, then the folders that are empty."""
    if not folder.is_local:
        folder.remove_files(ours.fullmatch)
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
        if error.errno not in NO_HARD_LINKS:
            raise
        _write_exclusively(target, content)


def _conditional_write(target: Location, content: bytes, **condition: str) -> bool:
    def write() -> bool:
        try:
            target.fs.pipe_file(target.path, content, **condition)
        except OSError as error:
            if isinstance(error, FileExistsError) or s3_code(error) in _REFUSALS:
                return False
            raise
        return True

    return retried(target, write, "write")
