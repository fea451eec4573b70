"""DICOM: what a header says about the kind of picture, and about how it lies."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid

from distclass.images.picture import CAPTURES, LOCALIZERS

_FLUOROSCOPY = (uid.XRayAngiographicImageStorage, uid.XRayRadiofluoroscopicImageStorage)
_RADIOGRAPHY = ("CR", "DX", "RG")
_SHOWN = ("US", "IVUS", "XA", "RF", *_RADIOGRAPHY)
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


def frame_count(dataset: Dataset) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def frame_group(dataset: Dataset, keyword: str) -> Dataset:
    """Find where some elements lie: in an enhanced image's functional groups, or else at the top level."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if dataset.get(groups) and (items := dataset[groups][0].get(keyword)):
            return items[0]
    return dataset


def plane_of(dataset: Dataset) -> tuple[NDArray[Any] | None, NDArray[Any] | None]:
    """Give the orientation and the position of a slice in the patient, where each is stated in full."""

    def numbers(name: str, count: int) -> NDArray[Any] | None:
        with suppress(TypeError, ValueError):
            found = np.array(frame_group(dataset, f"Plane{name}Sequence").get(f"Image{name}Patient"), float)
            return found if found.shape == (count,) and np.isfinite(found).all() else None
        return None

    return numbers("Orientation", 6), numbers("Position", 3)


def is_ct(dataset: Dataset) -> bool:
    """Tell whether the values are in Hounsfield units once rescaled. Those of a screen's capture are not."""
    is_deep = (dataset.get("BitsStored") or 32) > 8
    return _text(dataset, "Modality") == "CT" and is_deep and not is_for_display(dataset)


def is_for_display(dataset: Dataset) -> bool:
    """Tell whether frames are pictures to be shown as their header says, and no cuts through a volume."""
    is_grey = _text(dataset, "PhotometricInterpretation").startswith("MONOCHROME")
    return not is_grey or _text(dataset, "Modality") in _SHOWN or _is_mammogram(dataset)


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
