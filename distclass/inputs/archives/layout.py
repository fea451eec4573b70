"""What the folders of an archive say: which one an image lies in, and which are no classes."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.workspace import Workspace
from distclass.errors import quoted
from distclass.inputs.archives.archive import Archive
from distclass.inputs.archives.naming import SHARD_ENDING
from distclass.messages import warn

_SPLITS = r"(?:train(?:ing)?|test(?:ing)?|val|valid|validation|dev|holdout)(?:[_ -]?(?:set|data|images|\d+))?"
_SPLIT = re.compile(f"(?i){_SPLITS}")
TOP_FOLDER = rf"(?i)^(?:{_SPLITS}/)?+([^/]+)/[^/]+/"  # within any split, and above another folder
_MOST_FOLDERS = 1000  # of each piece, to judge the layout by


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


def _some_folders(ids: pa.Array) -> pa.Array:
    folders = folders_of(ids).unique()
    return folders[:: 1 + len(folders) // _MOST_FOLDERS]
