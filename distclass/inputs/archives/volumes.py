"""Decides from an archive's headers whether its features are pooled, and how its CT is shown."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.images.picture import Header
from distclass.images.settings import CT_WINDOWS, DEFAULT_SLICES, Images, volume_keys
from distclass.inputs.archives.archive import Archive
from distclass.inputs.archives.extraction import sample_of
from distclass.inputs.archives.headers import FIRST_BYTES, HEADER, NIFTI, header_of, header_row
from distclass.inputs.fetching import UnreadableFileError, locate, read_file
from distclass.messages import note
from distclass.store.schema import Schema

_LOOKED_AT = 5  # files of NIfTI, which does not say whether it is CT


def with_pooling(
    workspace: Workspace,
    archive: Archive,
    model: Schema | None,
    asked: Images,
    has_cases: bool,
    of_shards: Callable[[], list[Header | None]],
) -> Archive:
    """Set what the schema says of volumes: as the model does, or else by the settings and the headers."""
    if archive.shards and (not model or model.slices):
        found = [
            _survey(
                0,
                pa.Table.from_pylist(
                    [header_row(each) for each in of_shards() if each and not each.kind], HEADER
                ),
            )
        ]
    else:
        found = archive.each(workspace, "survey", _survey) if archive.has("slices") else []
    counts, most = sum((each for each, _ in found), Counter[str]()), max([0, *(most for _, most in found)])
    if archive.shards and counts["slices"] and (has_cases or (model and model.of_volumes)):
        raise InputError(
            f"{archive.name!r} has DICOM series in shards, where slices cannot be put in order. Unpack them."
        )
    own = _as_recorded(model, asked) if model else _for_new_model(archive, asked, counts, has_cases)
    if own.slices and most > own.slices and (has_cases or counts["volumes"]):
        note(
            f"Volumes have up to {most:,} slices. {own.slices:,} of each are measured, evenly spread, and the others "
            f"passed over.{'' if model else ' images.slices sets how many.'}"
        )
    if not model and not has_cases and counts["slices"] > counts["series"]:
        note("Each slice of a DICOM series is a row. `--case series` makes one row of each series.")
    return archive.with_schema(
        slices=own.slices, window=own.window, is_ct=own.is_ct, of_volumes=own.of_volumes
    )


def _survey(_number: int, files: pa.Table) -> tuple[Counter[str], int]:
    """Count the kinds of picture, and the slices of the longest volume or series."""
    series = files["series"].filter(files["is_slice"]).value_counts().field("counts").to_pylist()
    counts = Counter(files=len(files), volumes=pc.count(files["slices"]).as_py(), series=len(series))
    counts.update(slices=sum(series), ct=pc.sum(files["is_ct"], min_count=0).as_py())
    return counts, max([*series, pc.max(files["slices"]).as_py() or 0])


def _as_recorded(model: Schema, asked: Images) -> Schema:
    given = replace(model, slices=model.slices if asked.slices is None else asked.slices)
    given = given if asked.window is None else replace(given, window=asked.window)
    for (key, value), recorded in zip(volume_keys(given).items(), volume_keys(model).values(), strict=True):
        if value != recorded:
            raise InputError(f"{key} is {value}, and the model's is {recorded}. Leave it out.")
    return model


def _for_new_model(archive: Archive, asked: Images, counts: Counter[str], has_cases: bool) -> Schema:
    if has_cases and asked.slices == 0:
        raise InputError("images.slices=0 pools nothing, and cases must be pooled. Leave one out.")
    slices = DEFAULT_SLICES * bool(has_cases or counts["volumes"]) if asked.slices is None else asked.slices
    if asked.window is not None:
        window, is_ct = asked.window, bool(asked.window)
    else:
        judged = _nifti_is_ct(archive) if slices and not archive.shards else []
        is_ct = 2 * sum(judged) > len(judged) if judged else 2 * counts["ct"] > counts["files"]
        window = CT_WINDOWS if is_ct or counts["ct"] else ()
        if judged:
            taken = "CT, in Hounsfield units" if is_ct else "no CT, and each is scaled by its own percentiles"
            other = "header" if is_ct else "CENTRE,WIDTH"
            note(f"By their values the NIfTI volumes are {taken}. If not, use --set images.window={other}.")
    of_volumes = 2 * counts["volumes"] > counts["files"] and not counts["slices"]
    return Schema(
        (),
        slices=slices or None,
        window=window,
        is_ct=is_ct and bool(slices),
        of_volumes=of_volumes and bool(slices),
    )


def _nifti_is_ct(archive: Archive) -> list[bool]:
    paths = sample_of(archive)[0]["path"] if len(archive) else pa.array([], pa.binary())
    paths, found = paths.filter(pc.match_substring_regex(paths, NIFTI)), []
    for at in np.linspace(0, len(paths) - 1, min(len(paths), _LOOKED_AT)).astype(int):
        with suppress(UnreadableFileError):
            first = read_file(archive.root, path := paths[at].as_py(), FIRST_BYTES)
            if header := header_of(first, locate(archive.root, path), looks=True):
                found.append(header.is_ct)
    return found
