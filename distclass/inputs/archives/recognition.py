"""Which DATA is an image archive, and which of its files are images."""

import os
from contextlib import suppress
from functools import cache

from distclass.errors import InputError
from distclass.inputs import foreign_zarr
from distclass.inputs.archives.path_table import path_column
from distclass.inputs.listing import UnreadableFileError, is_hidden, read_file, walk
from distclass.inputs.tables import is_table
from distclass.pipeline.job import Job
from distclass.store import feature_store
from distclass.store.location import Location
from distclass.store.schema import Schema

# DICOM files bear any ending or none, so all but these are opened to see what they are.
_OTHER_ENDINGS = frozenset(
    b".arff .arrow .avi .bak .bz2 .crc .csv .data .db .doc .docx .feather .gif .gz .h5 .htm .html .ini .ipynb "
    b".json .jsonl .libsvm .log .mat .md .md5 .mov .mp4 .nii .npy .npz .ods .parq .parquet .part .pdf .pq .py "
    b".rst .sh .sha256 .svg .tab .tar .tgz .tmp .toml .tsv .txt .webp .xls .xlsb .xlsm .xlsx .xml .xmp .xz "
    b".yaml .yml .zip .zst".split()
)
_OTHER_NAMES = frozenset({b"_success", b"_metadata", b"_common_metadata", b"dicomdir", b"readme", b"license"})


def is_archive(job: Job, location: Location, like: Schema | None) -> bool:
    """Whether this is a folder of images, one image, or a table with a column of their paths."""
    if not location.exists():
        return False
    if not location.is_dir():
        return is_image_file(location.parent, os.fsencode(location.name)) or _lists_images(
            job, location, like
        )
    if feature_store.read_manifest(location) is not None or foreign_zarr.is_zarr(location):
        return False
    if holds_images(location):
        return True
    if is_table(location):
        return _lists_images(job, location, like)
    return bool(like.extractor if like else job.options.get("extractor"))


def holds_images(folder: Location) -> bool:
    return any(not is_hidden(path) and is_image_file(folder, path) for path, _, _ in walk(folder))


def is_image_file(root: Location, path: bytes) -> bool:
    if not may_be_image(path):
        return False
    if has_image_ending(path):
        return True
    from distclass.images.decode import HEAD_BYTES, is_image

    with suppress(UnreadableFileError):
        return is_image(os.fsdecode(path), read_file(root, path, HEAD_BYTES))
    return False


def may_be_image(path: bytes) -> bool:
    name = path[path.rfind(b"/") + 1 :].lower()
    return name[name.rfind(b".") :] not in _OTHER_ENDINGS and name not in _OTHER_NAMES


def has_image_ending(path: bytes) -> bool:
    return path[path.rfind(b".") :].lower() in image_endings()


@cache
def image_endings() -> frozenset[bytes]:
    from distclass.images.decode import EXTENSIONS

    return frozenset(ending.encode() for ending in EXTENSIONS)


def _lists_images(job: Job, table: Location, like: Schema | None) -> bool:
    if job.sections["images"].column is not None:
        return True
    if like is not None:
        return like.extractor is not None and path_column(job, table, like) is not None
    if (extractor := job.options.get("extractor")) is not None:
        raise InputError(
            f"--extractor {extractor!r} is for images, and {table!r} is not a folder of them. "
            "If it is a table of their paths, name the column with --set images.column=NAME."
        )
    return False
