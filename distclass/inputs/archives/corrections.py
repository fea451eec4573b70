"""Tells which files an earlier decoder may have decoded wrongly, so that what was kept of them is not used."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.inputs.fetching import UnreadableFileError, read_file, side_by_side
from distclass.store.location import Location

DECODERS = 2  # raised with each correction of a decoder
OTHER_FORMATS = r"(?i)\.(png|jpe?g?|p[gpn]m|bmp)$"
_CORRECTED = ("TIFF", "DICOM")


def has_corrected_names(paths: pa.ChunkedArray) -> bool:
    return not pc.all(pc.match_substring_regex(paths, OTHER_FORMATS), min_count=0).as_py()


def are_corrected(root: Location, paths: Sequence[bytes]) -> np.ndarray:
    """A name can hide the format, so the first bytes are read of those that claim another."""
    from distclass.images.decode import HEAD_BYTES, format_of

    def is_corrected(path: bytes) -> bool:
        if not re.search(OTHER_FORMATS.encode(), path):
            return True
        with suppress(UnreadableFileError):
            return format_of(read_file(root, path, HEAD_BYTES)) in _CORRECTED
        return False

    return np.fromiter(side_by_side(root, is_corrected, paths), bool, len(paths))
