"""What the folders of an archive say: which one an image lies in, and which are no classes."""

import re
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.workspace import Workspace
from distclass.errors import quoted
from distclass.inputs.archives.archive import CASE, Archive
from distclass.inputs.archives.naming import SHARD_ENDING
from distclass.messages import warn
from distclass.store.schema import MAX_CLASSES

_SPLIT = re.compile(
    r"(?i)(train(ing)?|test(ing)?|val|valid|validation|dev|holdout)([_ -]?(set|data|images|\d+))?"
)
_NO_CLASS = re.compile(rf"{_SPLIT.pattern}|.*({SHARD_ENDING}|\.parquet)")
_MOST_FOLDERS = 1000  # of each piece, to judge the layout by
_OWN_FOLDERS = 0.75  # of the cases. With more folders than that, they are the cases' own


def without_shards(ids: pa.Array) -> pa.Array:
    """Take the name of a shard out of each path, since it is no folder."""
    return pc.replace_substring_regex(ids, rf"(?i)[^/]*({SHARD_ENDING}|\.parquet)/", "")


def folders_of(ids: pa.Array) -> pa.Array:
    """Give the path of the folder that each image lies in. One at the top has none."""
    return pc.struct_field(pc.extract_regex(without_shards(ids), "(?s)^(?P<folder>.+)/"), "folder")


def unlabelled_splits(workspace: Workspace, archive: Archive) -> list[str]:
    """Name the folders that are no classes, as `test` is beside `train/a`. Warn of other unlikely classes."""
    folders = [path.split("/") for path in archive.distinct(workspace, "id", _some_folders).to_pylist()]
    inner = [parts for parts in folders if not _SPLIT.fullmatch(parts[-1])]
    classes = list(dict.fromkeys(parts[-1] for parts in folders))
    splits = list(filter(_SPLIT.fullmatch, classes))
    # Splits hold the classes, so one that lies beside them is no class itself.
    above = [parts[:-2] for parts in inner if len(parts) > 1 and _SPLIT.fullmatch(parts[-2])]
    unlabelled = [
        name for name in splits if all(parts[:-1] in above for parts in folders if parts[-1] == name)
    ]
    for level in range(max(map(len, folders), default=0) - 1):
        names = list(dict.fromkeys(parts[level] for parts in folders if level < len(parts)))
        if len(names) > 1 and not all(map(_SPLIT.fullmatch, names)):
            warn(
                f"The folders are nested, and the one that an image lies in is its class: {quoted(classes, most=4)}. "
                f"For {quoted(names, most=4)} as the classes, give --label-pattern '^{'[^/]+/' * level}([^/]+)/'; "
                "--label-pattern '([^/]+)/[^/]*$' confirms these."
            )
            return unlabelled
    if splits := [name for name in splits if name not in unlabelled]:
        start = re.escape("/".join(inner[0][:-1])) if inner else ""
        pattern = f" '^{start}/([^/]+)/'" if start else ""
        warn(
            f"The folder that an image lies in is its class, so {quoted(splits)}, named like a split of the data, "
            f"counts as one. Take the classes from the paths with --label-pattern{pattern}, or from --label-file."
        )
    return unlabelled


def class_folders_of_cases(workspace: Workspace, archive: Archive) -> str | None:
    """Make the pattern of the folders that are the classes of some cases, if any are.

    Of the levels whose folders hold several cases, it is the one with the fewest names, and of equals the deepest.
    """
    found = archive.each(workspace, "survey", _first_files)
    paths = [path.split("/")[:-1] for each in found for path in each]
    levels = []
    for level in range(max(map(len, paths), default=0)):
        folders = {tuple(parts[: level + 1]) for parts in paths if level < len(parts)}
        names = sorted({each[-1] for each in folders if not _NO_CLASS.fullmatch(each[-1])})
        if 1 < len(names) <= MAX_CLASSES and len(folders) <= _OWN_FOLDERS * len(paths):
            levels.append((names, level))
    if not levels:
        return None
    (classes, level), *others = sorted(levels, key=lambda each: (len(each[0]), -each[1]))
    for names, other in others[:1]:
        warn(
            f"The folders are nested, and the classes are taken to be {quoted(classes, most=4)}. For "
            f"{quoted(names, most=4)}, give --label-pattern '^{'[^/]+/' * other}([^/]+)/'; "
            f"--label-pattern '^{'[^/]+/' * level}([^/]+)/' confirms these."
        )
    # Elsewhere they may lie at another depth. A rare class may be missing from the sample.
    named = archive.distinct(workspace, "id", partial(_folders_at, level)).to_pylist()
    choices = "|".join(re.escape(name) for name in sorted(named) if not _NO_CLASS.fullmatch(name))
    is_ambiguous = any(name in named for parts in paths for name in parts[:level])
    return f"{'^' + '[^/]+/' * level if is_ambiguous else '(?:^|/)'}({choices})/"


def _first_files(_number: int, files: pa.Table) -> list[str]:
    """Name a file of some of the cases."""
    firsts = files["id"].take(pc.index_in(files[CASE].unique(), files[CASE]))
    return list(firsts[:: 1 + len(firsts) // _MOST_FOLDERS].to_pylist())


def _folders_at(level: int, ids: pa.Array) -> pa.Array:
    return pc.struct_field(pc.extract_regex(ids, f"^(?:[^/]+/){{{level}}}(?P<folder>[^/]+)/"), "folder")


def _some_folders(ids: pa.Array) -> pa.Array:
    folders = folders_of(ids).unique()
    return folders[:: 1 + len(folders) // _MOST_FOLDERS]
