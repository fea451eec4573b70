"""Ask `deltalake` which files make up the latest snapshot of a Delta table."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from distclass.errors import InputError, missing_extra
from distclass.inputs.fetching import read_file, side_by_side
from distclass.inputs.tables.columns import one_line
from distclass.inputs.walking import all_files
from distclass.store.location import Location

LOG = "_delta_log"
# These change nothing in how a live file is read. Mapped columns and deletion vectors are looked for apart.
_HARMLESS = {
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "typeWidening",
    "variantType",
    "columnMapping",
    "deletionVectors",
}
_CHECKPOINT = re.compile(rb'"version"\s*:\s*(\d+)')


def read_snapshot(folder: Location) -> tuple[dict[str, pa.DataType], list[str], dict[str, dict[str, Any]]]:
    """Give the types of the columns, the partition keys, and the partition of each live file, oldest first."""
    try:
        import deltalake
    except ImportError as error:
        raise InputError(missing_extra(f"The Delta table {folder}", "delta")) from error

    with _local_log(folder) as path:
        try:
            table = deltalake.DeltaTable(path)
            _require_plain_files(folder, table)
            has_vectors = "deletionVectors" in (table.protocol().reader_features or ())
            metadata, schema = table.metadata(), pa.schema(table.schema().to_arrow())
            added = pa.table(table.get_add_actions(flatten=True) if table.file_uris() else {})
        except InputError:
            raise
        except Exception as error:  # some of its errors have no class of their own
            raise InputError(
                f"The log of the Delta table {folder} cannot be read ({one_line(error)})."
            ) from error
    keys, files = metadata.partition_columns, {}
    # The other columns are statistics, whose dates Python may not hold.
    wanted = ("path", "modification_time", "partition.", "deletion_vector.storageType")
    rows = added.select([name for name in added.column_names if name.startswith(wanted)]).to_pylist()
    for row in sorted(rows, key=itemgetter("modification_time", "path")):
        if "://" in row["path"] or row["path"].startswith(("/", "file:")):
            raise _refusal(folder, "files outside its folder, as a shallow clone does")
        # An old release of `deltalake` does not say which files have one.
        if row.get("deletion_vector.storageType", has_vectors):
            raise _refusal(folder, "deletion vectors")
        files[unquote(row["path"])] = {key: row[f"partition.{key}"] for key in keys}
    return dict(zip(schema.names, schema.types, strict=True)), keys, files


def _require_plain_files(folder: Location, table: Any) -> None:
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        raise _refusal(folder, "column mapping")
    for feature in sorted(set(table.protocol().reader_features or ()) - _HARMLESS):
        raise _refusal(folder, f"the feature {feature!r}")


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
