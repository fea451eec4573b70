"""The rows that a run must answer for, and where their features come from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from distclass.compute.graph import Graph, Node
from distclass.nightly.caches import Selection
from distclass.nightly.row_hashes import RowHashes
from distclass.nightly.segments import row_keys
from distclass.pipeline.job import Job
from distclass.store.feature_store import Dataset


@dataclass(frozen=True)
class Listing:
    """In input order. Labels and groups are never cached: a label sheet can change while the images do not."""

    ids: pa.Array
    versions: pa.Array
    labels: pa.Array | None
    groups: pa.Array | None

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def keys(self) -> pa.ChunkedArray:
        return row_keys(self.ids, self.versions)


class Rows(Protocol):
    listing: Listing
    made_by: dict[str, Any]  # what decides a row's features, besides its id and version
    extracted: int
    caches: list[str]

    def features(self, wanted: np.ndarray) -> Selection:
        """These rows of the listing, in data sets that have `source_version` but no labels."""

    def discard_damaged(self) -> bool:
        """Check the cached features that were handed out, and say whether any had to go."""

    def compact(self) -> None:
        """Drop from the cache what the listing no longer has."""


class TableRows:
    """A table, an array or a feature store: all features are at hand, so only scores are cached."""

    def __init__(self, job: Job, dataset: Dataset) -> None:
        hashes = RowHashes(dataset.X, dataset.schema)
        own = {name: column for name, column in dataset.columns.items() if name in ("id", "error")}
        self._dataset = replace(dataset, columns={**own, "source_version": hashes})
        ids, versions = dataset.columns["id"].read(), _hashed(job, hashes)
        self.listing = Listing(ids, versions, dataset.column("label"), dataset.column("group"))
        # Where columns are matched by position, their order matters, and a row's hash does not show it.
        self.made_by: dict[str, Any] = {"columns": dataset.schema.names}
        self.extracted = 0
        self.caches: list[str] = []

    def features(self, wanted: np.ndarray) -> Selection:
        return [(self._dataset, wanted)]

    def discard_damaged(self) -> bool:
        return False

    def compact(self) -> None:
        pass


def _hashed(job: Job, hashes: RowHashes) -> pa.Array:
    def read(graph: Graph, rows: range) -> Node:
        shared = graph.once("hashes", lambda: graph.constant("columns", hashes))
        return graph.add("hash-rows", RowHashes.read, shared, rows)

    job.runner.require_visible(hashes.X.location)
    return pa.chunked_array(
        job.runner.map(read, hashes.X.chunks, "Hashing rows"), hashes.type
    ).combine_chunks()
