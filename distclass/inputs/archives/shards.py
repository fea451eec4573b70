"""Has tasks read shards, each once: they list the members and measure them into the feature cache in the same pass.

An entry holds a batch of members, and is named after their contents. So a shard that is renamed, touched or added to
is read again, but its unchanged batches are not decoded again.

A shard that is cut short gives its whole members, and one error row.
"""

import os
import posixpath
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.pieces import Piece, Pieces
from distclass.compute.workspace import Workspace
from distclass.images.children import Answer
from distclass.images.failures import PASSING, coded, have_code
from distclass.images.picture import CAPTURES, LOCALIZERS
from distclass.images.settings import has_image_ending
from distclass.inputs.archives.archive import Archive, in_pieces
from distclass.inputs.archives.headers import decoders, described
from distclass.inputs.archives.measuring import File, Measurer
from distclass.inputs.archives.members import (
    LABEL,
    Member,
    Shard,
    batches_of,
    is_wanted,
    label_of,
    members_of,
    other_columns,
)
from distclass.inputs.archives.naming import NEVER_DICOM, OTHER_FILES
from distclass.inputs.archives.views import view_table
from distclass.inputs.listing import FILES
from distclass.messages import warn
from distclass.store.caches import Cache, Caches, digest_of
from distclass.store.columns import distinct_values, with_columns
from distclass.store.location import Location

DAMAGED = "damaged"  # the version of the row that stands for what a shard has lost
_NO_TARGET = coded("image", "The member is a link to no image in its shard.")
_SHARE_BYTES, _MOST_SHARES = 2**23, 64  # of a zip or a Parquet file
_MOST_LABEL_BYTES = 1024
_SECONDS_A_BYTE = 2e-8
_TEXTS = ("id", "cls", "kind", "study", "entry", "link")
_LISTING = pa.schema([*FILES, *((name, pa.string()) for name in _TEXTS), ("at", pa.int64())])


class _Read(NamedTuple):
    """What the client learns of a shard."""

    pieces: list[Piece]
    listing: set[str]  # its entries in the cache of listings
    batches: set[str]  # and in that of each view
    extracted: int
    resumed: int
    columns: Location | None  # what a Parquet file has beside its pictures


def id_of(shard: Shard, member: str) -> str:
    """Give a member's id. The row of a shard's own damage has the shard's name."""
    name = (
        posixpath.join(shard.name, member)
        if member
        else (shard.name or shard.file.name) + f"#{shard.number}" * bool(shard.number)
    )
    return os.fsencode(name).decode(errors="backslashreplace")


def shared_out(shards: Iterable[Shard]) -> list[Shard]:
    """Cut the large shards that can be read from anywhere into shares, by their sizes alone."""
    found = []
    for shard in shards:
        is_tar = not (shard.column or shard.file.is_named_zip)
        count = 1 if is_tar else min(_MOST_SHARES, 1 + shard.size // _SHARE_BYTES)
        found += [shard._replace(number=number, shares=count) for number in range(count)]
    return found


def resumable_caches(workspace: Workspace, key: str) -> Caches:
    """Make caches within the output that is being built, with what a killed attempt at it had finished."""
    folder, earlier = workspace.resumable("features", key)
    names = [name for name in earlier.files() if name.endswith(".parquet")] if earlier else []
    for parent in set(map(posixpath.dirname, names)):
        (folder / parent).make_dir()

    def take_over(name: str) -> None:
        if earlier and not Cache(earlier, "").damage(name):
            (earlier / name).link_to(folder / name)

    list(workspace.map("resume", take_over, names, "Resuming", writes=[folder]))
    return Caches(folder)


def unpack(
    workspace: Workspace, archive: Archive, measurer: Measurer, caches: Caches, own: Sequence[Cache]
) -> tuple[Archive, list[Location | None]]:
    """Make the manifest of an archive's shards, and measure a view into each of its `own` caches.

    Also give, for each shard of Parquet, a file of its other columns.
    """
    listings = caches.open("shards", [each.folder.name for each in own])
    held = [set(cache.names()) for cache in (listings, *own)]
    conditions = digest_of([measurer.order.max_pixels, decoders()])[:16]
    task = _Unpacking(measurer, archive.scratch, listings, own, held, conditions)
    shards, folders = archive.shards, [archive.scratch, *(cache.folder for cache in (listings, *own))]
    seconds = _SECONDS_A_BYTE * sum(each.size / each.shares for each in shards if not task.listing_of(each))
    places = [shards[0].file, *filter(None, [measurer.order.folder if measurer.order.networks else None])]
    doing, items = f"Reading {len({each.file for each in shards}):,} shards", list(enumerate(shards))
    found = list(workspace.map("unpack", task, items, doing, seconds=seconds, reads=places, writes=folders))
    caches.extracted += sum(each.extracted for each in found)
    caches.in_use[listings] = set().union(*(each.listing for each in found))
    caches.in_use |= dict.fromkeys(own, set().union(*(each.batches for each in found)))
    files = Pieces([piece for each in found for piece in each.pieces])
    resumed = sum(each.resumed for each in found)
    return replace(archive, files=files, caches=own, resumed=resumed), [each.columns for each in found]


@dataclass(frozen=True)
class _Unpacking:
    """The task that reads one shard, unless the caches hold all of it."""

    measurer: Measurer
    scratch: Location
    listings: Cache
    caches: Sequence[Cache]  # of the views; none if the members are only listed
    held: list[set[str]]  # the names in `listings`, and in each of those
    conditions: str  # under which a failure stands

    def _key(self, shard: Shard) -> str:
        return digest_of([shard.file.name, *shard[1:]])[:32]

    def listing_of(self, shard: Shard) -> str | None:
        names = (f"{self._key(shard)}{ending}.parquet" for ending in ("", f"-{self.conditions}"))
        return next(filter(self.held[0].__contains__, names), None)

    def __call__(self, numbered: tuple[int, Shard]) -> _Read:
        (number, shard), counts = numbered, Counter[str]()
        name, columns = self.listing_of(shard), f"{self._key(shard)}-columns.parquet"
        files = self.listings.read(name) if name else None
        if is_new := files is None or not all(_entries(files) <= held for held in self.held[1:]):
            files = self._list(shard, counts)
            name = f"{self._key(shard)}{f'-{self.conditions}' * bool(counts['failed'])}.parquet"
            if not counts["passing"]:
                self.listings.write(name, files)
        assert files is not None
        ids, beside = files["id"].filter(pc.not_equal(files["source_version"], DAMAGED)), None
        if len(ids) < len(files):
            warn(
                f"{shard.file!r} is cut short or damaged. One error row stands for the members that are lost."
            )
        if shard.column and len(ids):
            beside = self.listings.folder / columns
            if is_new or columns not in self.held[0]:
                self.listings.write(
                    columns, with_columns(other_columns(shard)[: len(ids)], {shard.column: ids})
                )
            elif damage := self.listings.damage(columns):
                raise damage
        located = {
            f"{kind} {place}": files[kind] for place in range(len(self.caches)) for kind in ("entry", "at")
        }
        manifest = with_columns(
            files.drop_columns(["entry", "at", "link"]), {"container": np.full(len(files), number)} | located
        )
        return _Read(
            in_pieces(self.scratch, manifest),
            {str(name), columns},
            _entries(files),
            counts["extracted"],
            len(files) - files["entry"].null_count - counts["measured"],
            beside,
        )

    def _list(self, shard: Shard, counts: Counter[str]) -> pa.Table:
        """List the members. Of two with one name the last counts, and a link has the features of its target."""
        room, labels = self.measurer.room(), dict[str, str]()

        def wants(name: str, size: int) -> bool:
            if name.endswith(LABEL):
                return size <= _MOST_LABEL_BYTES
            return is_wanted(name) and not self.measurer.too_large(size, room)

        def members() -> Iterator[Member]:
            for member in members_of(shard, wants):
                if member.error:
                    yield member._replace(error=coded("image", member.error))
                elif member.link and not has_image_ending(os.fsencode(member.name)):  # it may be to a folder
                    yield member
                elif member.content is None and (shard.column or is_wanted(member.name)):
                    yield member._replace(error=self.measurer.too_large(member.size, room) or _NO_TARGET)
                elif member.content is not None and member.name.endswith(LABEL):
                    labels[id_of(shard, member.name)] = member.content.decode(errors="replace").strip()
                else:
                    yield member

        batches = [self._batch(shard, batch, counts) for batch in batches_of(members())]
        files = pa.concat_tables([_LISTING.empty_table(), *batches])
        own = files.take(np.unique(len(files) - 1 - pc.index_in(files["id"], files["id"][::-1]).to_numpy()))
        at = pc.coalesce(pc.index_in(own["link"], own["id"]), np.arange(len(own), dtype=np.int32))
        classes = (
            [labels.get(label_of(each, labels) or "") for each in own["id"].to_pylist()]
            if labels
            else [None] * len(own)
        )
        return with_columns(
            own.take(at), {"path": own["path"], "id": own["id"], "cls": pa.array(classes, pa.string())}
        )

    def _batch(self, shard: Shard, members: list[Member], counts: Counter[str]) -> pa.Table:
        """List some members, and have those that may be cases in each cache."""
        kinds, studies = zip(*(_kind(shard, member) for member in members), strict=True)
        is_case = np.array([kind in (None, LOCALIZERS, CAPTURES) for kind in kinds])
        versions = [
            f"{each.size}-{zlib.crc32(each.content or b''):08x}" if each.name else DAMAGED for each in members
        ]
        cases = list(compress(members, is_case))
        entry = (
            f"{digest_of([list(compress(versions, is_case)), [each.error for each in cases]])[:32]}.parquet"
        )
        if cases and self.caches:
            self._measure(entry, cases, counts)
        ids = [id_of(shard, each.name) for each in members]
        columns = {
            "path": ids,
            "size": [each.size for each in members],
            "source_version": versions,
            "id": ids,
            "kind": kinds,
            "study": studies,
            "entry": pa.array([entry] * len(members), mask=~is_case),
            "link": [each.link and id_of(shard, each.link) for each in members],
            "at": np.cumsum(is_case) - 1,
        }
        return pa.table(dict.fromkeys(_LISTING.names, (None,) * len(members)) | columns, schema=_LISTING)

    def _measure(self, entry: str, members: list[Member], counts: Counter[str]) -> None:
        """Measure the views that the caches lack of each member, or that failed."""
        known = {
            place: cache.read(entry)
            for place, cache in enumerate(self.caches)
            if entry in self.held[1 + place]
        }
        lacks = np.ones((len(members), len(self.caches)), bool)
        for place, table in known.items():
            lacks[:, place] = table["error"].is_valid()
        files = [
            File(row, b"", each.size, np.flatnonzero(lacks[row]).tolist(), each.content)
            for row, each in enumerate(members)
            if not each.error
        ]
        found = self.measurer.measure(files)
        counts["measured"] += int(lacks.any(axis=1).sum())
        counts["extracted"] += sum(answer.is_measured for answer in found.values())
        answers = [found.get(row) or Answer(error=each.error) for row, each in enumerate(members)]
        for place in np.flatnonzero(lacks.any(axis=0)).tolist():
            table = view_table(self.measurer.order.views[place], place, answers)
            if place in known:
                table = pa.concat_tables([known[place], table]).take(
                    np.arange(len(table)) + len(table) * lacks[:, place]
                )
            self.caches[place].write(entry, table)
            counts["failed"] += len(table) - table["error"].null_count
            counts["passing"] += pc.sum(have_code(table["error"], PASSING)).as_py()


def _kind(shard: Shard, member: Member) -> tuple[str | None, str | None]:
    """Give a member's kind and study, as they are `described`. Every row of Parquet is a case."""
    if shard.column or member.error or (member.content is not None and re.search(NEVER_DICOM, member.name)):
        return None, None
    found = {"kind": OTHER_FILES} if member.content is None else described(member.name, member.content)
    return found["kind"], found.get("study")


def _entries(files: pa.Table) -> set[str]:
    return set(distinct_values(files["entry"]))
