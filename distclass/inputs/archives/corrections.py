"""Tells which files an earlier decoder may have decoded wrongly, so that what was kept of them is not used."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.images.picture import Header

DECODERS = 3  # raised with each correction of a decoder
OTHER_FORMATS = r"(?i)\.(png|jpe?g?|p[gpn]m|bmp)$"


def has_corrected_names(paths: pa.ChunkedArray) -> bool:
    """Tell whether any of these files may be TIFF or DICOM."""
    return not pc.all(pc.match_substring_regex(paths, OTHER_FORMATS), min_count=0).as_py()


def are_corrected(headers: Sequence[Header | None], decoders: int, for_processing: bool | None) -> np.ndarray:
    """Mark the files that get other pixels than `decoders` gave, or are of the wrong kind. No header counts too."""

    def is_corrected(header: Header) -> bool:
        return (
            (decoders < 2 and header.format in ("TIFF", "DICOM"))
            or (decoders < 3 and header.was_misread is not False)
            or for_processing not in (None, header.for_processing)
        )

    return np.array([header is None or is_corrected(header) for header in headers], bool)
