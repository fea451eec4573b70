"""NIfTI: nibabel gives the planes of a file, one at a time."""

import gzip
import io
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import IO

import nibabel
import numpy as np

from distclass.images.picture import ImageError
from distclass.images.volume import Planes, Stack, four_dimensional

_TO_DICOM = np.array([-1, -1, 1])  # NIfTI's axes point to the right and the front
_FAT, _BONE = -50, 3100  # in Hounsfield units
_MOST_JUDGED_PIXELS = 2**22


def read_nifti(stream: IO[bytes], is_ct: bool | None = False) -> Stack:
    """Open a file, which does not say whether it is CT. With None, its values decide."""
    is_packed = stream.read(2) == b"\x1f\x8b"
    stream.seek(0)
    file = gzip.GzipFile(fileobj=stream) if is_packed else stream
    kind = nibabel.Nifti2Image if file.read(6)[4:] == b"n+" else nibabel.Nifti1Image
    file.seek(0)
    image = kind.from_stream(file)  # type: ignore[arg-type]
    if math.prod(image.shape[3:]) > 1:
        raise four_dimensional(f"The file has {' x '.join(map(str, image.shape))} voxels")
    if image.get_data_dtype().kind not in "iuf":
        raise ImageError("The NIfTI file has colour or complex voxels, which are not read. Save it as grey.")
    voxels = image.dataobj.reshape((*image.shape, 1, 1)[:3])  # type: ignore[attr-defined]

    def planes(numbers: Sequence[int]) -> Planes:
        yield from ((number, voxels[:, :, number].T) for number in numbers)
        # At its end gzip checks what it has read.
        if file.seek(0, io.SEEK_END) < voxels.offset + math.prod(voxels.shape) * voxels.dtype.itemsize:
            raise ImageError("The NIfTI file is cut short.")

    stack = Stack(voxels.shape[::-1], planes, "relative", image.affine[:3, 2::-1].T * _TO_DICOM)
    return (
        replace(stack, values="hounsfield") if is_ct or (is_ct is None and _looks_like_ct(stack)) else stack
    )


def _looks_like_ct(stack: Stack) -> bool:
    """Tell CT from MRI by the middle plane: it has air or fat, which lie well below 0, and nothing far beyond bone."""
    if math.prod(stack.shape[1:]) > _MOST_JUDGED_PIXELS:
        return False
    low, high = np.nanpercentile(next(stack.planes([stack.shape[0] // 2]))[1], (0.5, 99.5))
    return bool(low <= _FAT and high <= _BONE)
