"""The rows that a run must answer for, and where their features come from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from distclass.compute.graph import Graph, Node
from distclass.compute.runner import Runner
from distclass.inputs.listing import row_keys
from distclass.inputs.source import Source
from distclass.model.alignment import Alignment
from distclass.model.fused import Model
from distclass.nightly.caches import Selection
from distclass.nightly.row_hashes import RowHashes
from distclass.scoring.tally import Tally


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
    gaps: Tally  # of the features: the columns that are empty, or hold unseen categories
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

    def __init__(self, runner: Runner, source: Source, model: Model) -> None:
        dataset = source.dataset
        hashes = RowHashes(dataset.X, dataset.schema)
        own = {name: column for name, column in dataset.columns.items() if name in ("id", "error")}
        self._dataset = replace(dataset, columns={**own, "source_version": hashes})
        alignment = Alignment.between(dataset.schema, model.schema, model.dtype, dataset.name)

        def survey(graph: Graph, rows: range) -> Node:
            shared = graph.once("columns", lambda: graph.constant("columns", (hashes, alignment)))
            return graph.add("hash-rows", _survey, shared, rows)

        runner.require_visible(dataset.X.location)
        found = runner.map(survey, source.blocks, "Hashing rows")
        versions = pa.chunked_array([part for part, _ in found], hashes.type).combine_chunks()
        self.listing = Listing(
            dataset.columns["id"].read(), versions, dataset.column("label"), dataset.column("group")
        )
        self.gaps = sum((gaps for _, gaps in found), Tally())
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


def _survey(columns: tuple[RowHashes, Alignment], rows: range) -> tuple[pa.Array, Tally]:
    """Hash a block's rows and count its gaps, which must be known of cached rows too."""
    hashes, alignment = columns
    block = hashes.X.read(rows)
    aligned = alignment(block)
    return hashes.of(block), Tally(empty=aligned.empty, unseen=aligned.unseen)
