"""`ingest --preview`: a contact sheet of images from all over an archive, with what was measured in each."""

import numpy as np

from distclass.compute.graph import Graph, Node
from distclass.errors import InputError
from distclass.inputs.archives.contents import Archive
from distclass.inputs.archives.measuring import Measurer, files_at
from distclass.pipeline.job import Job
from distclass.store.location import Location

_MOST_IMAGES = 48
_IMAGES_A_TASK = 4
_FAILED = np.full((48, 48, 3), (170, 30, 30), np.uint8)


def check_preview(job: Job, sheet: Location, data: Location) -> None:
    if not sheet.name.lower().endswith(".png"):
        raise InputError(f"--preview {sheet!r} should be a file whose name ends in .png.")
    for folder, what in ((data, "the archive, and would be read as an image"), (job.output, "the store")):
        if f"{sheet}/".startswith(f"{folder}/"):
            raise InputError(f"--preview {sheet!r} is inside {what}. Choose another path.")
    if sheet.is_dir() or (sheet.exists() and not job.options.get("overwrite")):
        raise InputError(f"{sheet!r} already exists. Pass --overwrite to replace it, or choose another path.")
    if sheet.is_local and not sheet.parent.is_dir():
        raise InputError(f"--preview {sheet!r} is in a folder that does not exist. Make it first.")


def draw_preview(job: Job, archive: Archive) -> bytes:
    """A PNG. An image that cannot be measured is a red square."""
    from distclass.images.preview import contact_sheet

    rows = np.linspace(0, len(archive) - 1, min(len(archive), _MOST_IMAGES)).round().astype(int)
    measurer = Measurer.of(job, archive)

    def draw(graph: Graph, start: int) -> Node:
        files = files_at(archive, rows[start : start + _IMAGES_A_TASK])
        return graph.add("preview", Measurer.measure, measurer, files, True)

    parts = job.runner.map(draw, range(0, len(rows), _IMAGES_A_TASK), "Drawing the preview")
    entries = [
        (f"{archive.ids[row]} (failed)", _FAILED) if answer.error else (str(archive.ids[row]), answer.value)
        for part in parts
        for row, answer in sorted(part.items())
    ]
    return contact_sheet(entries)
