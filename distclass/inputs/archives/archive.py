"""An archive as a manifest: a row for each image, in scratch, and how its labels and groups are found."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.matrix import edges_of, spans
from distclass.compute.pieces import Piece, Pieces
from distclass.compute.plan import SECONDS_A_ROW
from distclass.compute.workspace import Workspace
from distclass.images.children import ImageView
from distclass.inputs.archives.members import Shard
from distclass.inputs.lookup import KEYS
from distclass.inputs.reader import Block, Reader
from distclass.inputs.tables.role_types import Labelling, TextOf, groups_by_pattern, unsigned_ids
from distclass.messages import note
from distclass.store.caches import Cache
from distclass.store.columns import columns_of, count_values, distinct_values, with_columns
from distclass.store.location import Location
from distclass.store.schema import Feature, Schema

R = TypeVar("R")
PIECE_ROWS = 2**14
KEPT = "kept:"  # before the name of a column that --keep asks for
WITH = "with:"  # and before that of a column of --with
WANTED = "wanted"  # where not every view is to be measured: a list of the places of those that are
CASE = "case"  # of each file, until they are `grouped`
PICTURES = "pictures"  # a list of a case's rows as a manifest would have them
PARTS = "parts"  # a list of a series' files


def as_lists(rows: pa.Table, edges: np.ndarray, is_null: pa.Array | None = None) -> pa.Array:
    """Make a list of the rows between each two edges."""
    structs = pa.StructArray.from_arrays([each.combine_chunks() for each in rows.columns], rows.column_names)
    return pa.LargeListArray.from_arrays(edges, structs, mask=is_null)


def pictures_of(cases: pa.Array | pa.ChunkedArray) -> tuple[pa.Table, np.ndarray]:
    """Undo `as_lists`."""
    return pa.Table.from_struct_array(pc.list_flatten(cases)), edges_of(
        pc.list_value_length(cases).to_numpy()
    )


def keys_of(files: pa.Table, has_paths: bool) -> pa.Table:
    """Give the keys of a manifest's rows. A table can point an id to another file, so its path counts."""
    if not has_paths:
        return files.select(KEYS)
    paths = unsigned_ids(files["path"].cast(pa.large_string()).cast(pa.string()).combine_chunks())
    other = pc.if_else(pc.equal(files["id"], paths), None, paths)
    versions = pc.binary_join_element_wise(files["source_version"], other, " ", null_handling="skip")
    return with_columns(files.select(KEYS), {"source_version": versions})


def as_columns(rows: Block, features: Sequence[Feature]) -> dict[str, pa.Array]:
    """Name what a table says of some images as a manifest does. Too large a number for their precision is infinite."""
    numbers = (pa.array(values, from_pandas=True).cast(pa.float32(), safe=False) for values in rows.X.T)
    clinical = dict(zip((WITH + each.name for each in features), numbers, strict=True))
    return rows.columns | {KEPT + name: values for name, values in rows.kept.items()} | clinical


def groups_of_paths(pattern: str, paths: pa.Array) -> pa.Array:
    texts = [path.decode(errors="backslashreplace") for path in paths.to_pylist()]
    return groups_by_pattern(pattern, pa.array(texts, pa.string()), "", required=False)


def in_pieces(scratch: Location, files: pa.Table) -> list[Piece]:
    return [Piece.write(scratch, files[rows.start : rows.stop]) for rows in spans(len(files), PIECE_ROWS)]


@dataclass(frozen=True, eq=False)
class Archive:
    name: str  # for messages: what the user gave
    root: Location  # what relative paths start from
    # The manifest: `path` (bytes), `size`, `source_version`, `changed`, `id`, and any label, group or kept column.
    # A shard's member also has its `container`, by its place in `shards`.
    files: Pieces
    # Where ids, labels and groups came from. Only decoding reveals the groups that a `group_tag` gives.
    schema: Schema = field(default_factory=lambda: Schema(()))
    labelling: Labelling | None = None  # from the column `labelled_by` to labels, where no table gives them
    labelled_by: str = "id"
    labels: Sequence[Any] = ()  # the distinct ones
    skipped: Counter[str] = field(default_factory=Counter)  # the files that are no cases, by kind
    shards: Sequence[Shard] = ()
    pictures: int | None = None  # if the rows are cases: how many they have in all
    resumed: int = 0  # the shards' members that the caches held already
    views: tuple[ImageView, ...] = ()
    caches: Sequence[Cache] = ()  # of each view, once the manifest says where in them each row's features lie
    origin: str | None = None  # from where another process could list it again

    def __len__(self) -> int:
        return len(self.files)

    @property
    def scratch(self) -> Location:
        return self.files.pieces[0].file.parent

    @property
    def has_paths(self) -> bool:
        """Tell whether a table gives each row's path, beside its id."""
        return self.schema.image_column is not None and not self.shards and self.pictures is None

    def has(self, column: str) -> bool:
        return column in self.files.pieces[0]().column_names

    def keyed(self, workspace: Workspace) -> Sequence[Piece]:
        """Give pieces with the keys of the pictures, and the paths by which their files are opened."""
        if not (own := self.of_pictures(workspace)).has_paths:
            return own.files.pieces
        keyed = own.rewritten(
            workspace, "keys", lambda _, files: keys_of(files, True).append_column("path", files["path"])
        )
        return keyed.files.pieces

    def of_pictures(self, workspace: Workspace) -> "Archive":
        """Give the archive of the cases' pictures, piece for piece, without their roles."""
        if self.pictures is None:
            return self
        listed = self.rewritten(workspace, "pictures", lambda _, cases: pictures_of(cases[PICTURES])[0])
        return replace(listed, pictures=None).with_schema(features=(), group_pattern=None)

    def each(self, workspace: Workspace, name: str, function: Callable[[int, pa.Table], R]) -> list[R]:
        """Have tasks call a light function on the number and the rows of each piece of the manifest."""
        pieces, seconds = list(enumerate(self.files.pieces)), len(self) * SECONDS_A_ROW
        return list(
            workspace.map(
                name, lambda own: function(own[0], own[1]()), pieces, seconds=seconds, writes=[self.scratch]
            )
        )

    def distinct(self, workspace: Workspace, column: str, derive: TextOf) -> pa.Array:
        """Have tasks derive a text from a column, and gather those that occur."""
        found = self.each(
            workspace, "survey", lambda _, files: derive(files[column].combine_chunks()).unique()
        )
        return pa.chunked_array(found, pa.string()).unique().drop_null()

    def rewritten(
        self, workspace: Workspace, name: str, function: Callable[[int, pa.Table], pa.Table]
    ) -> "Archive":
        """Have tasks put each piece through a function, as for `each`."""
        scratch = self.scratch
        pieces = self.each(workspace, name, lambda *piece: Piece.write(scratch, function(*piece)))
        return replace(self, files=Pieces(pieces))

    def without(self, workspace: Workspace, kinds_of: Callable[[int, pa.Table], pa.Array]) -> "Archive":
        """Skip and count the files to which a function gives a kind."""
        scratch = self.scratch

        def skip(number: int, files: pa.Table) -> tuple[Piece, Counter[str]]:
            kinds = kinds_of(number, files)
            return Piece.write(scratch, files.filter(kinds.is_null())), count_values(kinds)

        pieces, counts = zip(*self.each(workspace, "skip", skip), strict=True)
        return replace(self, files=Pieces(pieces), skipped=sum(counts, self.skipped))

    def counts(self) -> dict[str, Any]:
        """Give the keys of a verb's result that count the skipped files, and the resumed members of shards."""
        resumed = {"resumed": min(self.resumed, len(self))} if self.shards else {}
        return {"skipped": self.skipped.total(), "skipped_kinds": dict(self.skipped), **resumed}

    def note_skipped(self) -> None:
        if self.skipped:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in self.skipped.most_common())
            note(f"{self.name}: {len(self):,} images. Skipped: {kinds}.")

    def with_schema(self, **changes: Any) -> "Archive":
        return replace(self, schema=replace(self.schema, **changes))

    def holding(self, files: pa.Table) -> "Archive":
        """Give the archive of these files, which the client has joined with a table."""
        archive = replace(self, files=Pieces(in_pieces(self.scratch, files)))
        if "label" not in files.column_names:
            return archive
        return replace(archive, labelling=None, labels=distinct_values(files["label"]))

    def with_columns(self, columns: dict[str, pa.Array | None]) -> "Archive":
        """Add or replace these columns. None takes one away."""
        merged = columns_of(self.files.read()) | columns
        return self.holding(pa.table({name: values for name, values in merged.items() if values is not None}))

    def block(self, rows: range) -> Block:
        """Read some rows of the manifest. Their only features are those of --with."""
        files = self.with_roles(partial(self.files.read, rows))
        columns = {name: files[name].combine_chunks() for name in files.column_names}
        kept = {name.removeprefix(KEPT): columns.pop(name) for name in list(columns) if name.startswith(KEPT)}
        clinical = [columns.pop(WITH + feature.name) for feature in self.schema.with_features]
        X = np.ascontiguousarray(np.array(clinical, np.float32).reshape(len(clinical), len(rows)).T)
        return Block(X, columns, kept)

    def with_roles(self, read: Callable[[], pa.Table]) -> pa.Table:
        """Read some rows of the manifest, and add the labels and groups that follow from their paths."""
        files, roles = read(), {}
        if self.labelling is not None:
            roles["label"] = self.labelling(files[self.labelled_by].combine_chunks())
        if self.schema.group_pattern is not None:
            roles["group"] = groups_of_paths(self.schema.group_pattern, files["path"])
        return with_columns(files, roles)

    def reader(self) -> Reader:
        """Read the manifest alone."""
        return Reader(
            name=self.name,
            schema=self.schema,
            empty=self.block(range(0)),
            labels=list(self.labels),
            edges=np.array([0, len(self)]),
            places=[self.scratch],
            read=replace(self, shards=())._blocks,
            images=self.origin,
        )

    def _blocks(self, rows: range) -> Iterator[Block]:
        yield self.block(rows)

    def digest(self, workspace: Workspace) -> str:
        """Hash the paths and the versions of the files."""
        return hashlib.sha256(b"".join(self.each(workspace, "version", _digest))).hexdigest()


def _digest(_number: int, files: pa.Table) -> bytes:
    columns = (files[name].cast(pa.large_binary()).to_pylist() for name in ("path", "source_version"))
    return hashlib.sha256(b"\n".join(map(b"\0".join, columns))).digest()
