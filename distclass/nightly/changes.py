"""changes.parquet: one row for each id that was added, was removed or has another label."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from distclass.errors import InputError
from distclass.store import atomic
from distclass.store.formats import is_stamped, stamp
from distclass.store.location import Location

KIND = "changes"
_FOOTER_KEY = b"distclass"


def write_changes(target: Location, table: pa.Table) -> None:
    buffer = pa.BufferOutputStream()
    stamped = table.replace_schema_metadata({_FOOTER_KEY: json.dumps(stamp(KIND))})
    pq.write_table(stamped, buffer, write_page_checksum=True)
    atomic.replace_whole(target, buffer.getvalue().to_pybytes())


def check_changes_target(target: Location, overwrite: bool) -> None:
    if not target.exists():
        return
    if not _is_changes(target):
        raise InputError(
            f"{target!r} already exists and is not a file of changes, so it is never replaced. Choose another path."
        )
    if not overwrite:
        raise InputError(
            f"{target!r} already exists. Pass --overwrite to replace it, or choose another path."
        )


def _is_changes(location: Location) -> bool:
    try:
        with location.open() as file:
            footer = pq.ParquetFile(file).schema_arrow.metadata or {}
        return is_stamped(json.loads(footer.get(_FOOTER_KEY, "{}")), KIND)
    except (pa.ArrowException, OSError, ValueError):
        return False
