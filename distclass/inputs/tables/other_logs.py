"""Notice that a folder's Parquet files are not its rows: a log says which count, or a writer has not finished."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from distclass import messages
from distclass.errors import InputError
from distclass.store.location import Location
from distclass.store.publish import names_in

_DELTA, _STREAM = "a Delta table", "the output of a Spark stream"
_LOGS = {  # what a path shows, from any of its folders on
    _DELTA: r"_delta_log(/|$)",
    "an Iceberg table": r"metadata/[^/]*\.metadata\.json(\.gz)?$",
    "a Hudi table": r"\.hoodie(/|$|_partition_metadata)",
    "a Paimon table": r"snapshot/snapshot-\d+$",
    "a transactional Hive table": r"(base_\d{7,}|(delete_)?delta_\d{7,}_\d{7,})[^/]*/",
    "a DuckLake table": r"ducklake-[0-9a-f-]{36}(-delete)?\.parquet$",
    "a Lance table": r"_versions/\d+\.manifest$",
    _STREAM: r"_spark_metadata(/|$)",
}
_ANY_LOG = re.compile(
    "(?:^|/)(?:" + "|".join(f"(?P<f{at}>{sign})" for at, sign in enumerate(_LOGS.values())) + ")"
)
_BESIDE_A_LOG = re.compile(r"metadata/[^/]*\.(avro|text|stats|puffin)$|(schema|snapshot|manifest)/[^/.]*$")
_INSIDE_A_TABLE = re.compile(r".*=.*|data|bucket-\d+|[0-9-]+")
_TEMPORARY = "_temporary"


def format_of(path: str) -> str | None:
    found = _ANY_LOG.search(path)
    return list(_LOGS)[int(str(found.lastgroup)[1:])] if found else None


def may_belong(path: str) -> bool:
    return format_of(path) is not None or _BESIDE_A_LOG.match(path) is not None


def refuse_others(root: Location, near: Sequence[str], read: Sequence[str], globbed: bool) -> None:
    """Look for a log above the paths that are read: among those near, and where the root may be a partition."""
    logs = {path[: found.start()]: path for path in near if (found := _ANY_LOG.search(path))}
    above = [
        log for table, log in logs.items() if not table or any(path.startswith(f"{table}/") for path in read)
    ]
    for folder, path in [*((root, log) for log in above), *_around(root)]:
        if (found := _ANY_LOG.search(path)) is None:
            continue
        format, sign = format_of(path), folder / path[: found.end()].rstrip("/")
        fault = f"{sign} shows that this is {format}, whose log says which files count."
        if format == _STREAM and globbed:
            messages.warn(f"{fault} All that match are read, also any that a failed batch left behind.")
        elif format == _STREAM:
            raise InputError(
                f"{fault} distclass does not read that log. To take every file, also any that a failed batch "
                f"left behind, give {str(root / '**/part-*')!r}."
            )
        elif format == _DELTA:
            raise InputError(
                f"{fault} Give the table's own folder, {sign.parent!r}, and choose rows with --where."
            )
        else:
            raise InputError(
                f"{fault} distclass does not read that log, and the files alone may hold deleted and replaced "
                "rows. Export the table to Parquet or Delta."
            )


def _around(folder: Location) -> Iterator[tuple[Location, str]]:
    while True:
        try:
            names = names_in(folder)
        except PermissionError:  # access is often granted to one prefix only
            return
        yield from ((folder, name) for name in names if name.startswith(("_", ".")))
        for name in {"metadata", "snapshot"}.intersection(names):
            yield from ((folder, f"{name}/{below}") for below in names_in(folder / name))
        if not _INSIDE_A_TABLE.fullmatch(folder.name) or not folder.parent.path.strip("/"):
            return
        folder = folder.parent


def unfinished(root: Location, near: Sequence[str], is_wanted: Callable[[str], bool]) -> list[str]:
    """List the folders in which Spark or Hadoop keep files that would be read once they are finished."""
    found = {_TEMPORARY} if (root / _TEMPORARY).is_dir() else set()
    for path in near:
        before, is_there, _ = f"/{path}".partition(f"/{_TEMPORARY}/")
        if is_there and is_wanted(posixpath.join(before[1:], posixpath.basename(path))):
            found.add(posixpath.join(before[1:], _TEMPORARY))
    return sorted(found)


def report_unfinished(root: Location, folders: Iterable[str]) -> None:
    for folder in (root / path for path in folders):
        if not (folder.parent / "_SUCCESS").exists():
            raise InputError(
                f"{folder} shows that a job is still writing here, or has failed, so rows may be missing. "
                "Wait for it or run it again. If the parts are complete, remove that folder."
            )
        messages.warn(
            f"{folder} is left out: a job is adding rows here, or has failed to. The finished parts are read."
        )
