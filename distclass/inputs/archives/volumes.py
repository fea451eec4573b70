"""Decides from an archive's headers whether its features are pooled, and how its CT is shown."""

from collections import Counter
from collections.abc import Callable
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
from distclass.inputs.archives.headers import HEADER, NIFTI, header_row, read_headers
from distclass.messages import note
from distclass.store.schema import Schema

_LOOKED_AT = 8  # files of NIfTI, which does not say whether it is CT
_TAKEN = {
    "ct": "CT",
    "other": "no CT, and are scaled by their own percentiles",
    "each": "partly CT, so each is judged",
}


def with_pooling(
    workspace: Workspace,
    archive: Archive,
    model: Schema | None,
    asked: Images,
    has_cases: bool,
    of_shards: Callable[[], list[Header | None]],
) -> Archive:
    """Set what the schema says of volumes: as the model does, or else by the settings and the headers."""
    sample = (
        [each for each in of_shards() if each and not each.kind]
        if archive.shards and (not model or model.slices)
        else []
    )
    found = [_survey(0, pa.Table.from_pylist(list(map(header_row, sample)), HEADER))]
    found += archive.each(workspace, "survey", _survey) if archive.has("slices") else []
    counts, most = sum((each for each, _ in found), Counter[str]()), max([0, *(most for _, most in found)])
    if archive.shards and counts["slices"] and (has_cases or (model and model.of_volumes)):
        raise InputError(
            f"{archive.name!r} has DICOM series in shards, where slices cannot be put in order. Unpack them."
        )
    own = _as_recorded(model, asked) if model else _for_new_model(archive, asked, counts, has_cases, sample)
    if own.slices and most > own.slices and (has_cases or counts["volumes"]):
        note(
            f"Volumes have up to {most:,} slices. {own.slices:,} of each are measured, evenly spread, and the others "
            f"passed over.{'' if model else ' images.slices sets how many.'}"
        )
    if not model and not has_cases and counts["slices"] > counts["series"]:
        note("Each slice of a DICOM series is a row. `--case series` makes one row of each series.")
    return archive.with_schema(
        slices=own.slices, window=own.window, nifti=own.nifti, of_volumes=own.of_volumes
    )


def _survey(_number: int, files: pa.Table) -> tuple[Counter[str], int]:
    """Count the kinds of picture, and the slices of the longest volume or series."""
    series = files["series"].filter(files["is_slice"]).value_counts().field("counts").to_pylist()
    counts = Counter(files=len(files), volumes=pc.count(files["slices"]).as_py(), series=len(series))
    counts.update(slices=sum(series), ct=pc.sum(files["is_ct"], min_count=0).as_py())
    return counts, max([*series, pc.max(files["slices"]).as_py() or 0])


def _as_recorded(model: Schema, asked: Images) -> Schema:
    given = replace(model, **asked.model_dump(include={"slices", "window", "nifti"}, exclude_none=True))
    for key, recorded in volume_keys(model).items():
        if (value := volume_keys(given).get(key, recorded)) != recorded:
            raise InputError(f"{key} is {value}, and the model's is {recorded}. Leave it out.")
    return model


def _for_new_model(
    archive: Archive, asked: Images, counts: Counter[str], has_cases: bool, of_shards: list[Header]
) -> Schema:
    if has_cases and asked.slices == 0:
        raise InputError("images.slices=0 pools nothing, and cases must be pooled. Leave one out.")
    slices = DEFAULT_SLICES * bool(has_cases or counts["volumes"]) if asked.slices is None else asked.slices
    nifti, judged = asked.nifti or ("ct" if asked.window else "each"), set[bool]()
    if slices and nifti == "each" and asked.window is None:
        judged = {each.is_ct for each in of_shards or _some_nifti(archive) if each and each.format == "NIfTI"}
    if judged and not asked.nifti:
        nifti = "each" if len(judged) > 1 else "ct" if any(judged) else "other"
        note(f"By their values the NIfTI volumes are {_TAKEN[nifti]}. If not, set images.nifti.")
    window = (
        CT_WINDOWS * (counts["ct"] > 0 or any(judged) or nifti == "ct")
        if asked.window is None
        else asked.window
    )
    if asked.slices is None and not has_cases and 0 < 2 * counts["volumes"] < counts["files"]:
        note(
            "Some files are volumes, so all features are pooled. With --set images.slices=0 those files fail instead."
        )
    return Schema(
        (),
        slices=slices or None,
        window=window,
        nifti=nifti if slices and window and nifti != "each" else None,
        of_volumes=bool(slices) and 2 * counts["volumes"] > counts["files"] and not counts["slices"],
    )


def _some_nifti(archive: Archive) -> list[Header | None]:
    paths = sample_of(archive)[0]["path"] if len(archive) else pa.array([], pa.binary())
    paths = paths.filter(pc.match_substring_regex(paths, NIFTI))
    chosen = np.random.default_rng(0).permutation(len(paths))[:_LOOKED_AT]
    return read_headers(archive.root, paths.take(chosen).to_pylist(), looks=True)
