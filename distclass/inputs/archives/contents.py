"""What is known of an archive before any image is decoded."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.store.location import Location
from distclass.store.schema import Schema


@dataclass(frozen=True, eq=False)
class Archive:
    """One row an image, in columns."""

    name: str  # for messages: what the user gave
    root: Location  # what relative paths start from
    paths: pa.Array  # bytes
    sizes: pa.Array
    ids: pa.Array
    versions: pa.Array
    extractor: dict[str, Any]
    labels: pa.Array | None = None
    groups: pa.Array | None = None
    group_tag: str | None = None  # the DICOM field that gives the groups, which only decoding reveals
    roles: Schema = field(default_factory=lambda: Schema(()))  # where ids, labels and groups came from
    skipped: int = 0  # files that are not images

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, indices: Any) -> "Archive":
        """These rows, in this order."""
        rows = indices if isinstance(indices, pa.Array | pa.ChunkedArray) else np.asarray(indices, np.int64)
        columns = {name: getattr(self, name) for name in _COLUMNS}
        return replace(
            self, **{name: whole(values.take(rows)) for name, values in columns.items() if values is not None}
        )


_COLUMNS = ("paths", "sizes", "ids", "versions", "labels", "groups")


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
