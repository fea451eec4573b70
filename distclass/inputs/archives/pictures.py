"""Small pictures of an archive's images: the preview of `ingest`, and the thumbnails of a report."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.workspace import Workspace
from distclass.errors import DistclassError
from distclass.images.children import Answer, Measured
from distclass.images.settings import image_sections, is_stretched
from distclass.inputs.archives.archive import Archive
from distclass.inputs.archives.extraction import listed_files
from distclass.inputs.archives.files import list_images, read_paths
from distclass.inputs.archives.measuring import Measurer
from distclass.inputs.archives.twins import without_change_times
from distclass.inputs.reader import Block
from distclass.inputs.tables.columns import read_options
from distclass.inputs.tables.opening import named, open_table
from distclass.messages import note, unheard
from distclass.options.settings import Settings, parse_sections
from distclass.store.hashes import file_hashes
from distclass.store.location import Location
from distclass.store.schema import Schema

_MOST_PREVIEWED = 48
_PICTURES_A_TASK = 4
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
            archive, wanted = self._archive(workspace), pa.array(list(ids), pa.string())
            files = pa.concat_tables(
                (piece := each.read(range(each.rows))).filter(pc.is_in(piece["id"], wanted))
                for each in archive.files.pieces
            )
            # A file may have gained a twin since it was measured.
            versions = files["source_version"], without_change_times(files["source_version"])
            files = files.filter(
                np.isin([file_hashes(files["id"], each) for each in versions], self.measured).any(axis=0)
            )
            keys = {"images.stretch": is_stretched(self.schema.extractor)}
            plain = new_measuring("pixels", parse_sections(keys, image_sections(None)), workspace.scratch)
            shown = replace(archive, views=plain.views, schema=Schema(()))
            answers = _draw(workspace, shown, files, settings, "Drawing thumbnails")
        except (DistclassError, OSError) as error:
            note(f"The report lacks thumbnails. {error}")
            return {}
        found = zip(files["id"].to_pylist(), answers, strict=True)
        return {name: answer.views[0].value for name, answer in found if answer.is_measured}

    def _archive(self, workspace: Workspace) -> Archive:
        if isinstance(self.images, Archive):
            return self.images
        if not (place := Location.of(self.images)).exists():
            raise DistclassError(f"The images are no longer at {place!r}.")
        with unheard():
            if (column := self.schema.image_column) is None:
                return list_images(workspace, place)
            options = read_options(replace(self.schema, features=()), unique_ids=False)
            return read_paths(workspace, place, named(open_table(place, options)), column, options, None, ())


def _draw(
    workspace: Workspace, archive: Archive, listed: pa.Table, settings: Settings, description: str
) -> list[Answer]:
    files = listed_files(archive, listed, np.arange(len(listed)))
    measurer = Measurer.of(workspace, archive, settings["images"])

    shares = [files[start : start + _PICTURES_A_TASK] for start in range(0, len(files), _PICTURES_A_TASK)]
    parts = workspace.map("preview", partial(measurer.measure, purpose="thumbnails"), shares, description)
    return [answer for part in parts for _, answer in sorted(part.items())]
