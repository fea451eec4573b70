"""DICOM: what a header says about the kind of picture, and about how it lies."""

import re
from typing import NamedTuple

from pydicom import Dataset, uid

from distclass.images.picture import CAPTURES, LOCALIZERS

_FLUOROSCOPY = (uid.XRayAngiographicImageStorage, uid.XRayRadiofluoroscopicImageStorage)
_RADIOGRAPHY = ("CR", "DX", "RG")
_LATERALITY = ("ImageLaterality", "Laterality")
# The kinds of file that are no ordinary image, by what the name of their SOP class matches
_KINDS = {
    "Segmentation": "segmentations",
    " SR |Report|Key Object|Encapsulated": "reports",
    "Presentation State": "presentation states",
    "RT Dose": "dose maps",
    "^RT (?!Image)|Waveform|Registration|Fiducials|Raw Data|Spectroscopy|Directory": "other DICOM objects",
    "Secondary Capture": CAPTURES,
}


class Turn(NamedTuple):
    """Swap rows and columns, and then take each in this direction."""

    is_transposed: bool = False
    down: int = 1
    right: int = 1


def is_for_processing(dataset: Dataset) -> bool:
    """Tell whether these are a detector's raw values, which no viewer is meant to show."""
    return "PROCESSING" in _text(dataset, "PresentationIntentType") or "For Processing" in _kind(dataset)


def other_kind(dataset: Dataset) -> str | None:
    """Name the kind of a file that is no ordinary image."""
    name = _kind(dataset)
    kinds = (kind for pattern, kind in _KINDS.items() if re.search(pattern, name))
    return next(kinds, LOCALIZERS if "LOCALIZER" in _text(dataset, "ImageType") else None)


def has_measuring_table(dataset: Dataset) -> bool:
    """Tell whether the modality LUT is that of XA or XRF, which gives the beam's intensity and is not for display."""
    is_fluoroscopy = dataset.get("SOPClassUID") in _FLUOROSCOPY or _text(dataset, "Modality") in ("XA", "RF")
    return is_fluoroscopy and bool(dataset.get("ModalityLUTSequence"))


def upright_turn(dataset: Dataset) -> Turn:
    """Find how to hang a mammogram: with the head at the top or, seen from above, the outer side.

    One that is upright stays as it is, even if mirrored.
    """
    directions = dataset.get("PatientOrientation") or ()
    if not _is_mammogram(dataset) or isinstance(directions, str) or len(directions) != 2:
        return Turn()
    right, down = (str(each).strip().upper() for each in directions)
    if is_transposed := down.startswith(("A", "P")):
        right, down = down, right
    if not right.startswith(("A", "P")) or down.startswith(("A", "P")):
        return Turn()
    side = next((text for key in _LATERALITY if (text := _text(dataset, key)) in ("L", "R")), None)
    is_inverted = "H" in down or ("F" not in down and down[:1] == side)
    if not (is_transposed or is_inverted):
        return Turn()
    # A left breast points to the right. If the side is unknown, the picture is rotated and not mirrored.
    is_reversed = (right[0] == "A") != (side == "L") if side else is_transposed != is_inverted
    return Turn(is_transposed, -1 if is_inverted else 1, -1 if is_reversed else 1)


def _is_mammogram(dataset: Dataset) -> bool:
    modality = _text(dataset, "Modality")
    is_of_breast = modality in _RADIOGRAPHY and _text(dataset, "BodyPartExamined") == "BREAST"
    return modality == "MG" or "Mammography" in _kind(dataset) or is_of_breast


def _kind(dataset: Dataset) -> str:
    """Name the SOP class."""
    return uid.UID(
        str(dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID", ""))
    ).name


def _text(dataset: Dataset, keyword: str) -> str:
    return str(dataset.get(keyword) or "").strip().upper()
