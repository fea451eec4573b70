"""Small pictures of an archive's images: the preview of `ingest`, and the thumbnails of a report."""

from collections import ChainMap
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.workspace import Workspace
from distclass.errors import DistclassError, InputError
from distclass.images.children import Answer, Measured, Purpose
from distclass.images.pooling import pooled_slices
from distclass.images.settings import image_sections, is_stretched
from distclass.images.volume import STRIP_PICTURES, spread
from distclass.inputs.archives.archive import PICTURES, Archive, pictures_of
from distclass.inputs.archives.cases import CaseRule, with_cases
from distclass.inputs.archives.extraction import listed_files
from distclass.inputs.archives.files import list_images, shards_at
from distclass.inputs.archives.grouping import grouped
from distclass.inputs.archives.headers import with_headers
from distclass.inputs.archives.measuring import Answers, File, Measurer
from distclass.inputs.archives.members import Shard, members_of
from distclass.inputs.archives.path_tables import holds_pictures, read_paths
from distclass.inputs.archives.shards import id_of, unpack
from distclass.inputs.archives.skipping import without_excluded, without_masks, without_other_kinds
from distclass.inputs.globs import is_glob
from distclass.inputs.listing import without_change_times
from distclass.inputs.reader import Block
from distclass.inputs.tables.columns import read_options
from distclass.inputs.tables.opening import named, open_table
from distclass.messages import note, quietly, unheard
from distclass.options.settings import Settings, parse_sections
from distclass.store.caches import Caches
from distclass.store.hashes import file_hashes
from distclass.store.location import Location
from distclass.store.schema import Schema

_MOST_PREVIEWED = 48
_PICTURES_A_TASK = 4
_MOST_SHARD_BYTES = 2**33  # that are read again to find a store's pictures
_FAILED = np.full((48, 48, 3), (170, 30, 30), np.uint8)


def draw_preview(workspace: Workspace, archive: Archive, settings: Settings) -> bytes:
    """Draw images from all over the archive as a PNG. One that cannot be measured is a red square."""
    from distclass.images.preview import Entry, contact_sheet

    shown = replace(archive, views=(min(archive.views, key=lambda view: not view.has_mask),))
    rows = np.linspace(0, len(archive) - 1, min(len(archive), _MOST_PREVIEWED)).round().astype(int)
    listed = Block.joined([archive.block(range(row, row + 1)) for row in rows]).columns

    def entry(row: int, answer: Answer) -> Entry:
        name, label = listed["id"][row], listed["label"][row].as_py() if "label" in listed else None
        drawn = answer.views[0] if answer.is_measured else Measured(_FAILED)
        name = name if answer.is_measured else f"{name} (failed)"
        return Entry(str(name), drawn.value, "" if label is None else str(label), drawn.warning)

    answers = _draw(workspace, shown, pa.table(listed), settings, "Drawing the preview")
    return contact_sheet([entry(*each) for each in enumerate(answers)])


@dataclass(frozen=True, eq=False)
class Gallery:
    """The images that some rows were measured on."""

    images: Archive | str  # their listing, or where a store or a model says that they were
    schema: Schema
    measured: Any  # the `file_hashes` of the versions that the rows are of

    def thumbnails(
        self, workspace: Workspace, ids: Collection[str], settings: Settings
    ) -> dict[str, np.ndarray]:
        """Draw those that are still there, and unchanged. No failure here may cost the report."""
        from distclass.images.views import new_measuring

        try:
            archive, files = self.listed(workspace, ids, settings)
            keys = {"images.stretch": is_stretched(self.schema.extractor)}
            plain = new_measuring("pixels", parse_sections(keys, image_sections(None)), workspace.scratch)
            shown = replace(archive, views=plain.views, schema=replace(self.schema, for_processing=None))
            answers = _draw(workspace, shown, files, settings, "Drawing thumbnails")
        except (DistclassError, OSError) as error:
            note(f"The report lacks thumbnails. {error}")
            return {}
        found = zip(files["id"].to_pylist(), answers, strict=True)
        return {name: answer.views[0].value for name, answer in found if answer.is_measured}

    def listed(
        self, workspace: Workspace, ids: Collection[str], settings: Settings
    ) -> tuple[Archive, pa.Table]:
        """Give the archive, and the rows of its manifest that have these ids and are unchanged."""
        archive, wanted = self._archive(workspace, settings), pa.array(ids, pa.string())
        files = pa.concat_tables(
            archive.each(workspace, "preview", lambda _, files: files.filter(pc.is_in(files["id"], wanted)))
        )
        # A file may have gained a twin since it was measured.
        versions = files["source_version"], without_change_times(files["source_version"])
        return archive, files.filter(
            np.isin([file_hashes(files["id"], each) for each in versions], self.measured).any(axis=0)
        )

    def _archive(self, workspace: Workspace, settings: Settings) -> Archive:
        """List the images again, and find their cases, unless a column gave those."""
        if isinstance(self.images, Archive):
            return self.images
        archive = self._files(workspace, Location.of(self.images), settings)
        options = read_options(self.schema)
        try:
            rule = CaseRule.of(options, archive.name, None, None)
        except InputError:
            raise InputError("A column gave the cases, and only their files are at hand.") from None
        if rule is None:
            return archive
        with unheard(), quietly():
            archive = archive if archive.shards else with_headers(workspace, archive, None, True, rule.tag)
            archive = without_other_kinds(workspace, archive) if archive.has("kind") else archive
            archive = without_masks(workspace, without_excluded(workspace, archive, options))
            return grouped(workspace, with_cases(workspace, archive, rule, options), {})

    def _files(self, workspace: Workspace, place: Location, settings: Settings) -> Archive:
        if not (place.exists() or is_glob(place)):
            raise InputError(f"The images are no longer at {place!r}.")
        with unheard():
            if (column := self.schema.image_column) is None:
                archive = list_images(workspace, place)
            else:
                options = read_options(replace(self.schema, features=()), unique_ids=False)
                if not holds_pictures(table := named(open_table(place, options)), column):
                    return read_paths(workspace, place, table, column, options, None, ())
                archive = shards_at(workspace, place, [part.data for part in table.fragments], column)
            if sum(shard.size for shard in archive.shards) > _MOST_SHARD_BYTES:
                raise InputError(f"The shards at {place!r} are too large to read for them.")
            measurer = Measurer.of(workspace, archive, settings["images"])
            return (
                unpack(workspace, archive, measurer, Caches(workspace.scratch()), [])[0]
                if archive.shards
                else archive
            )


def _draw(
    workspace: Workspace, archive: Archive, listed: pa.Table, settings: Settings, description: str
) -> list[Answer]:
    """Draw each row. A case is a strip of a few of its pictures."""
    if archive.pictures is not None:
        pictures, edges = pictures_of(listed[PICTURES])
        shown = [start + spread(stop - start, STRIP_PICTURES) for start, stop in pairwise(edges)]
        some = pictures.take(np.concatenate([np.arange(0), *shown]))
        drawn = iter(_draw(workspace, replace(archive, pictures=None), some, settings, description))
        parts = (
            [each.views.get(0) or Measured(error=each.error) for each in islice(drawn, len(own))]
            for own in shown
        )
        return [Answer({0: pooled_slices(each, None, True, "pictures")}) for each in parts]
    draw = partial(measure_share, Measurer.of(workspace, archive, settings["images"]), "thumbnails")
    answers = ChainMap(*workspace.map("preview", draw, shares_of(archive, listed), description))
    return [answers.get(row, Answer()) for row in range(len(listed))]


def shares_of(archive: Archive, listed: pa.Table) -> list[tuple[Shard | None, list[File]]]:
    """Part some rows of a manifest into those of each shard, or else into a few at a time."""
    files = listed_files(archive, listed, np.arange(len(listed)))
    places = (
        listed["container"].to_pylist()
        if archive.shards
        else [row // _PICTURES_A_TASK for row in range(len(files))]
    )
    return [
        (
            archive.shards[place] if archive.shards else None,
            [file for file in files if places[file.row] == place],
        )
        for place in set(places)
    ]


def measure_share(measurer: Measurer, purpose: Purpose, share: tuple[Shard | None, list[File]]) -> Answers:
    (shard, files), answers = share, Answers()
    if shard is None:
        return measurer.measure(files, purpose)
    wanted, room = {file.path.decode(): file for file in files}, measurer.room()

    def wants(name: str, size: int) -> bool:
        return (not name or id_of(shard, name) in wanted) and not measurer.too_large(size, room)

    for member in members_of(shard, wants):
        if member.content is not None and (file := wanted.get(id_of(shard, member.name))):
            answers |= measurer.measure([file._replace(content=member.content)], purpose)
            if len(answers) == len(files):
                break
    return answers
