"""A synthetic volume, and the files that hold it. Its axes go to the head, the back and the left."""

import io
import itertools

import nibabel
import numpy as np
import pydicom
from scipy import ndimage

AXIAL = ((1, 0, 0), (0, 1, 0))  # the directions of a row, and of a column
SAGITTAL = ((0, 1, 0), (0, 0, -1))
_numbers = itertools.count(1)


def volume(seed=0, shape=(12, 20, 24), low=0, high=900):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5)
    return (low + (high - low) * (values - values.min()) / np.ptp(values)).astype(np.int16)


def write_nifti(path, values, axes="RAS", spacing=(1, 1, 1), kind=nibabel.Nifti1Image):
    """nibabel does the turning, and so is the oracle for ours."""
    image = kind(values.T, np.diag([-spacing[2], -spacing[1], spacing[0], 1]))
    turn = nibabel.orientations
    image = image.as_reoriented(turn.ornt_transform(turn.axcodes2ornt("LPS"), turn.axcodes2ornt(axes)))
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(image, path)


def planes_of(values, lie=AXIAL, spacing=(1, 1, 1)):
    """Cut as a scanner would, and give each plane with the position of its first pixel."""
    if lie == AXIAL:
        return [(plane, (0, 0, at * spacing[0])) for at, plane in enumerate(values)]
    top = (len(values) - 1) * spacing[0]
    return [(values[::-1, :, at], (at * spacing[2], 0, top)) for at in range(values.shape[2])]


def _dataset(pixels, modality, series, **elements):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.CTImageStorage if modality == "CT" else pydicom.uid.MRImageStorage
    shift = 1024 * (modality == "CT")
    dataset.set_pixel_data(np.ascontiguousarray(pixels + shift).astype(np.uint16), "MONOCHROME2", 16)
    dataset.SOPInstanceUID = f"1.2.3.{next(_numbers)}"
    dataset.update({"Modality": modality, "SeriesInstanceUID": series, "RescaleSlope": 1} | elements)
    dataset.RescaleIntercept = -shift
    return dataset


def _saved(dataset, syntax=None):
    if syntax in (pydicom.uid.RLELossless, pydicom.uid.JPEGLSLossless):
        dataset.compress(syntax)
    elif syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def slice_file(plane, position, series="1.2.9", modality="MR", lie=AXIAL, **elements):
    place = {"ImagePositionPatient": list(position), "ImageOrientationPatient": [*lie[0], *lie[1]]}
    return _saved(_dataset(plane, modality, series, **{"PixelSpacing": [1, 1]} | place | elements))


def write_series(folder, values, series="1.2.9", lie=AXIAL, spacing=(1, 1, 1), **elements):
    """Neither the names nor the instance numbers follow the positions. Gives the files in the order of those."""
    folder.mkdir(parents=True, exist_ok=True)
    planes = planes_of(values, lie, spacing)
    names = np.random.default_rng(1).permutation(len(planes))
    files = [folder / f"{series}-{name}.dcm" for name in names]
    for file, name, plane in zip(files, names, planes, strict=True):
        file.write_bytes(slice_file(*plane, series, lie=lie, InstanceNumber=int(name), **elements))
    return files


def _item(**elements):
    (item := pydicom.Dataset()).update(elements)
    return [item]


def multi_frame(values, modality="MR", lie=AXIAL, syntax=None, times=1, **elements):
    """An enhanced image, whose frames are shuffled."""
    planes = planes_of(values, lie) * times
    planes = [planes[at] for at in np.random.default_rng(2).permutation(len(planes))]
    dataset = _dataset(np.array([plane for plane, _ in planes]), modality, "1.2.8", **elements)
    rescale = _item(RescaleSlope=1, RescaleIntercept=dataset.RescaleIntercept)
    del dataset.RescaleIntercept
    dataset.SharedFunctionalGroupsSequence = _item(
        PlaneOrientationSequence=_item(ImageOrientationPatient=[*lie[0], *lie[1]]),
        PixelValueTransformationSequence=rescale,
    )
    dataset.PerFrameFunctionalGroupsSequence = [
        _item(PlanePositionSequence=_item(ImagePositionPatient=list(position)))[0] for _, position in planes
    ]
    return _saved(dataset, syntax)
