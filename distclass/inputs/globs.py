"""DATA as a pattern, such as 2026/*/part-*.parquet."""

import os
import posixpath
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial

from distclass.errors import InputError
from distclass.inputs.fetching import retried
from distclass.inputs.listing import Entry, stat_files, with_marks
from distclass.inputs.walking import all_files, is_entered, object_entries
from distclass.store.location import Location, is_pattern

_FOLDERS_LISTED_APART = 8  # on remote storage; for more, one flat listing takes fewer requests


def is_glob(location: Location) -> bool:
    """A file or folder that bears such a name stands for itself."""
    return is_pattern(location.path) and not location.exists()


def _split_glob(pattern: Location) -> tuple[Location, list[str]]:
    """Give the folder from which a glob starts, and the levels of the glob below it."""
    root = pattern.parent
    while is_glob(root):
        root = root.parent
    levels = pattern.path.removeprefix(root.path).lstrip("/").split("/")
    if any("**" in level != "**" for level in levels):
        raise InputError(f"In the pattern {pattern!r}, ** must stand alone between slashes, as in **/*.csv.")
    return root, levels


def root_of(location: Location) -> Location:
    """Give the folder that the paths of a glob's or a folder's files are relative to."""
    return _split_glob(location)[0] if is_glob(location) else location


def glob_reaches(pattern: Location, output: Location) -> bool:
    """Whether this is a glob that would match an output, or the predictions in it."""
    if not is_glob(pattern):
        return False
    root, levels = _split_glob(pattern)
    part = f"{output.path.removeprefix(root.path).lstrip('/')}/part-00000000.parquet"
    return output.is_within(root) and _matches(levels, part)


def _matches(levels: list[str], path: str) -> bool:
    """Tell whether a path or one of its folders fits a glob. Unlike a regular expression, this never backtracks."""
    names, reached = path.split("/"), {0}  # how many of the names the levels so far can stand for
    for level in levels:
        if level == "**":
            reached = set(range(min(reached, default=len(names) + 1), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], level)}
    return bool(reached)


def match_glob(pattern: Location) -> tuple[Location, list[Entry]]:
    """The folder from which a glob starts, and the files that it matches or whose folders it matches."""
    root, entries, matches = files_near(pattern)
    return root, sorted(entry for entry in entries if matches(os.fsdecode(entry[0])))


def files_near(pattern: Location) -> tuple[Location, list[Entry], Callable[[str], bool]]:
    """The same folder, all that is listed to find the matches, and what fits the paths of these."""
    root, levels = _split_glob(pattern)
    if not root.is_dir():
        return root, [], bool
    infos = retried(root, lambda: root.fs.ls(root.path, detail=True))
    top = {
        posixpath.basename(info["name"].rstrip("/")): info
        for info in infos
        if info["name"].rstrip("/") != root.path
    }
    top = {
        name: info
        for name, info in top.items()
        if fnmatchcase(name, levels[0]) and is_entered(os.fsencode(name))
    }
    folders = {
        name
        for name in top
        if ((root / name).is_dir() if root.is_local else top[name]["type"] == "directory")
    }
    if not root.is_local and len(folders) > _FOLDERS_LISTED_APART:
        entries = list(all_files(root))
    else:
        entries = [
            (os.fsencode(f"{name}/") + path, size, version)
            for name in folders
            for path, size, version in all_files(root / name)
        ]
        files = [name for name in top if name not in folders]
        if root.is_local:
            entries += [
                tuple(row.values())[:3] for row in stat_files(root, list(map(os.fsencode, files))).to_pylist()
            ]
        else:
            entries += object_entries(root, with_marks(root, map(top.__getitem__, files)))
    return root, entries, partial(_matches, levels)
