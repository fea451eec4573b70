"""Reads the headers of an archive's files, and their pixels only to tell whether they were misread."""

import io
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.images.picture import Header
from distclass.images.settings import Images
from distclass.inputs.archives.archive import Archive
from distclass.inputs.archives.corrections import has_corrected_names
from distclass.inputs.archives.extraction import sample_of
from distclass.inputs.fetching import UnreadableFileError, locate, read_file, side_by_side
from distclass.inputs.tables.keys import key_columns
from distclass.store.location import Location
from distclass.store.schema import PATIENT_COLUMN, PATIENT_TAG

_FIRST_BYTES = 2**16  # these hold nearly every header
_MOST_BYTES = 2**27  # of a file whose pixels are looked at
_SAMPLED_FILES = 100
_RAW_SHARE = 2 / 3  # an export often has each mammogram in both forms, and then those for display count
_one_whole_file = threading.Lock()  # in memory at a time


class _Fetched(io.RawIOBase):
    """A file whose first bytes are at hand, and whose others are fetched if they are read."""

    def __init__(self, file: Location, first: bytes) -> None:
        self._file, self._held, self._start, self._at = file, first, 0, 0

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (self._file.info()["size"] if whence == io.SEEK_END else whence * self._at)
        return self._at

    def read(self, size: int = -1) -> bytes:
        stop = self._at + size if size >= 0 else self._file.info()["size"]
        if stop > self._start + len(self._held) or self._at < self._start:
            self._start = self._at
            self._held = self._file.read_range(self._at, max(stop, self._at + _FIRST_BYTES))
        content = self._held[self._at - self._start : stop - self._start]
        self._at += len(content)
        return content


def read_headers(root: Location, paths: Sequence[bytes], limits: Images | None = None) -> list[Header | None]:
    """Give None for a file that cannot be read, or is no image. Within `limits`, pixels settle `was_misread`."""
    from distclass.images import decode

    def header(path: bytes) -> Header | None:
        with suppress(UnreadableFileError):
            if format := decode.format_of(first := read_file(root, path, _FIRST_BYTES)):
                is_whole = len(first) < _FIRST_BYTES
                stream: Any = io.BytesIO(first) if is_whole else _Fetched(locate(root, path), first)
                found = decode.read_header(stream, format)
                if not (limits and found and found.was_misread is None):
                    return found
                with _one_whole_file:
                    content = first if is_whole else read_file(root, path, _MOST_BYTES)
                    if len(content) < _MOST_BYTES:
                        most = limits.max_pixels or decode.DEFAULT_MAX_PIXELS
                        return found._replace(was_misread=decode.pixels_were_misread(content, format, most))
                return found
        return None

    return list(side_by_side(root, header, paths))


def patient_keys(headers: Sequence[Header | None]) -> pa.Array:
    patients = pa.array([header and header.patient for header in headers], pa.string())
    return key_columns({PATIENT_TAG: "identity"}, {PATIENT_TAG: patients})[PATIENT_COLUMN]


def is_for_processing(archive: Archive) -> bool | None:
    """Tell whether clearly most images are raw, by a sample that only the listing decides. None if it has none."""
    if not len(archive):
        return None
    paths = sample_of(archive)[0]["path"]
    paths = paths.take(np.random.default_rng(0).permutation(len(paths))[:_SAMPLED_FILES])
    if not has_corrected_names(paths):
        return False
    raw = [header.for_processing for header in read_headers(archive.root, paths.to_pylist()) if header]
    return sum(raw) > _RAW_SHARE * len(raw) if raw else None
