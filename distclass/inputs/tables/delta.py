"""Ask `deltalake` which files make up the latest snapshot of a Delta table."""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from distclass.errors import InputError, missing_extra
from distclass.inputs.fetching import read_file, side_by_side
from distclass.inputs.tables.columns import one_line
from distclass.inputs.walking import all_files
from distclass.messages import warn
from distclass.store.location import Location

LOG = "_delta_log"
# These change nothing in how a live file is read. Whether columns are mapped is told by a property.
_HARMLESS = {
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "typeWidening",
    "variantType",
    "columnMapping",
}
_SPELLED = {"deletionVectors": "deletion vectors"}
_OF_A_SCHEMA = ("partitionValues", "deletionVector")
_CHECKPOINT = re.compile(rb'"version"\s*:\s*(\d+)')


@dataclass(frozen=True)
class File:
    path: str
    written: int
    keys: Mapping[str, Any]


@dataclass(frozen=True)
class Snapshot:
    version: Any
    types: Mapping[str, pa.DataType]
    keys: Sequence[str]
    files: Sequence[File]


def read_snapshot(folder: Location) -> Snapshot:
    try:
        import deltalake
    except ImportError as error:
        raise InputError(missing_extra(f"The Delta table {folder}", "delta")) from error

    with _local_log(folder) as path:
        try:
            if bare := _of_bare_log(folder, Path(path, LOG)):
                return bare
            table = deltalake.DeltaTable(path)
            _require_plain_files(folder, table)
            metadata, schema = table.metadata(), pa.schema(table.schema().to_arrow())
            added = pa.table(table.get_add_actions(flatten=True)) if table.file_uris() else None
        except InputError:
            raise
        except Exception as error:  # some of its errors have no class of their own
            raise InputError(
                f"The log of the Delta table {folder} cannot be read ({one_line(error)})."
            ) from error
    keys, files = metadata.partition_columns, []
    if added is not None:
        for row in added.select(
            ["path", "modification_time", *(f"partition.{key}" for key in keys)]
        ).to_pylist():
            if "://" in row["path"] or row["path"].startswith(("/", "file:")):
                raise _refusal(folder, "files outside its folder, as a shallow clone does")
            values = {key: row[f"partition.{key}"] for key in keys}
            files.append(File(unquote(row["path"]), row["modification_time"], values))
    version = {"delta": metadata.id, "version": table.version()}
    return Snapshot(version, dict(zip(schema.names, schema.types, strict=True)), keys, files)


def _of_bare_log(folder: Location, log: Path) -> Snapshot | None:
    """Replay a log that only adds and removes paths, which `deltalake` refuses for want of a schema."""
    live: dict[str, File] = {}
    commits = sorted(log.glob("*.json"))
    for version, commit in enumerate(commits):
        if commit.stem != f"{version:020}":
            return None
        for action in map(json.loads, filter(bytes.strip, commit.read_bytes().splitlines())):
            added, removed = action.get("add", {}), action.get("remove", {})
            if action.keys() - {"add", "remove", "commitInfo"} or any(map(added.get, _OF_A_SCHEMA)):
                return None
            live.pop(removed.get("path"), None)
            live |= {added["path"]: File(unquote(added["path"]), version, {})} if added else {}
    if not live or any(path.startswith("/") or ":" in path for path in live):
        return None
    warn(
        f"The log of the Delta table {folder} has no schema, so the columns are those of its first live file."
    )
    return Snapshot({"delta": None, "version": len(commits) - 1}, {}, (), list(live.values()))


def _require_plain_files(folder: Location, table: Any) -> None:
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        raise _refusal(folder, "column mapping")
    for feature in sorted(set(table.protocol().reader_features or ()) - _HARMLESS):
        raise _refusal(folder, _SPELLED.get(feature, f"the feature {feature!r}"))


def _refusal(folder: Location, feature: str) -> InputError:
    return InputError(
        f"The Delta table {folder} uses {feature}, which distclass cannot honour. "
        "Write a copy without that, or export it to Parquet."
    )


@contextmanager
def _local_log(folder: Location) -> Iterator[str]:
    """Fetch the log from its last checkpoint on: `deltalake` would not know fsspec's endpoints and credentials."""
    log = folder / LOG
    paths = [path for path, _, _ in all_files(log)]
    found = _CHECKPOINT.search(read_file(log, b"_last_checkpoint")) if b"_last_checkpoint" in paths else None
    first = int(found[1]) if found else 0
    paths = [path for path in paths if not path[:20].isdigit() or int(path[:20]) >= first]
    with tempfile.TemporaryDirectory(prefix="distclass-delta-") as copy:

        def fetch(path: bytes) -> None:
            target = Path(copy, LOG, os.fsdecode(path))
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(read_file(log, path))

        list(side_by_side(log, fetch, [path for path in paths if b".." not in path.split(b"/")]))
        yield copy
