"""What is known of an archive before any image is decoded: a row for each, in scratch."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.images.children import ImageView
from distclass.inputs.reader import Block, Reader
from distclass.inputs.tables.role_types import Labelling, groups_by_pattern
from distclass.store.location import Location
from distclass.store.schema import PATIENT_TAG, Feature, Schema
from distclass.store.spool import BATCH_ROWS, SECONDS_A_ROW, Piece, Spool

KEPT = "kept:"  # before the name of a column that --keep asks for
WITH = "with:"  # and before that of a column of --with
WANTED = "wanted"  # where not every view is to be measured: a list of the places of those that are


def as_columns(rows: Block, features: Sequence[Feature]) -> dict[str, pa.Array]:
    """Name what a table says of some images as a listing does. Too large a number for their precision is infinite."""
    numbers = (pa.array(values, from_pandas=True).cast(pa.float32(), safe=False) for values in rows.X.T)
    clinical = dict(zip((WITH + each.name for each in features), numbers, strict=True))
    return rows.columns | {KEPT + name: values for name, values in rows.kept.items()} | clinical


def groups_of_paths(pattern: str, paths: pa.Array) -> pa.Array:
    texts = [path.decode(errors="backslashreplace") for path in paths.to_pylist()]
    return groups_by_pattern(pattern, pa.array(texts, pa.string()), "", required=False)


@dataclass(frozen=True, eq=False)
class Stretch:
    """Successive files: `path` (bytes), `size`, `source_version`, `id`, and any label, group or kept column."""

    piece: Piece
    batches: np.ndarray  # for each of the piece's: its rows, and the mean size of its files
    digest: bytes

    @classmethod
    def write(cls, scratch: Location, files: pa.Table, sorted_by: str | None = None) -> "Stretch":
        sizes, digest = files["size"].to_numpy(), hashlib.sha256()
        parts = [sizes[start : start + BATCH_ROWS] for start in range(0, len(sizes), BATCH_ROWS)]
        for name in ("path", "source_version"):
            digest.update(b"\0".join(files[name].cast(pa.large_binary()).to_pylist()))
        batches = np.array([(len(part), part.mean()) for part in parts]).reshape(-1, 2)
        return cls(Piece.write(scratch, files, sorted_by), batches, digest.digest())


@dataclass(frozen=True, eq=False)
class Archive:
    name: str  # for messages: what the user gave
    root: Location  # what relative paths start from
    stretches: Sequence[Stretch]  # at least one
    # Where ids, labels and groups came from. Only decoding reveals the groups that a `group_tag` gives.
    schema: Schema = field(default_factory=lambda: Schema(()))
    labelling: Labelling | None = None  # from ids to labels, where the paths give them
    labels: Sequence[Any] = ()  # the distinct ones
    skipped: int = 0  # files that are not images, or are excluded
    views: tuple[ImageView, ...] = ()
    origin: str | None = None  # from where another process could list it again

    @cached_property
    def files(self) -> Spool:
        return Spool([stretch.piece for stretch in self.stretches])

    def __len__(self) -> int:
        return len(self.files)

    @property
    def seconds(self) -> float:
        """The projected CPU time of a pass over the listing."""
        return len(self) * SECONDS_A_ROW

    @property
    def scratch(self) -> Location:
        return self.stretches[0].piece.file.parent

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(stretch.digest for stretch in self.stretches)).hexdigest()

    def with_schema(self, **changes: Any) -> "Archive":
        return replace(self, schema=replace(self.schema, **changes))

    def with_patient_tag(self) -> "Archive":
        """Add the key that only decoding reveals."""
        return self.with_schema(keys={PATIENT_TAG: "identity", **self.schema.keys})

    def holding(self, files: pa.Table) -> "Archive":
        """The archive of these files, which the client has joined with a table."""
        archive = replace(self, stretches=[Stretch.write(self.scratch, files)])
        if "label" not in files.column_names:
            return archive
        return replace(archive, labelling=None, labels=files["label"].unique().drop_null().to_pylist())

    def with_columns(self, columns: dict[str, pa.Array | None]) -> "Archive":
        """Add or replace these columns. None takes one away."""
        files = self.files.read()
        if all(values is None and name not in files.column_names for name, values in columns.items()):
            return self
        merged = dict(zip(files.column_names, files.columns, strict=True)) | columns
        return self.holding(pa.table({name: values for name, values in merged.items() if values is not None}))

    def block(self, rows: range) -> Block:
        """Read the listing of some rows. Its only features are those of --with."""
        files = self.files.read(rows)
        columns = {name: files[name].combine_chunks() for name in files.column_names}
        kept = {name.removeprefix(KEPT): columns.pop(name) for name in list(columns) if name.startswith(KEPT)}
        clinical = [columns.pop(WITH + feature.name) for feature in self.schema.with_features]
        X = np.ascontiguousarray(np.array(clinical, np.float32).reshape(len(clinical), len(rows)).T)
        if self.labelling is not None:
            columns["label"] = self.labelling(columns["id"])
        if self.schema.group_pattern is not None:
            columns["group"] = groups_of_paths(self.schema.group_pattern, columns["path"])
        return Block(X, columns, kept)

    def reader(self) -> Reader:
        """Read the listing alone."""
        return Reader(
            name=self.name,
            schema=self.schema,
            empty=self.block(range(0)),
            labels=list(self.labels),
            edges=np.array([0, len(self)]),
            places=[self.scratch],
            read=self._blocks,
            images=self.origin,
        )

    def _blocks(self, rows: range) -> Any:
        yield self.block(rows)
