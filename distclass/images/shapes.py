"""Operations on masks. Neighbourhoods are squares, which cost far less than discs."""

import numpy as np
from scipy import ndimage

from distclass.images.picture import Mask

Box = tuple[slice, slice]


def grown(mask: Mask, radius: int) -> Mask:
    return _over_squares(np.logical_or, mask, radius)


def eroded(mask: Mask, radius: int) -> Mask:
    return _over_squares(np.logical_and, mask, radius)


def _over_squares(combine: np.ufunc, mask: Mask, radius: int) -> Mask:
    """As scipy's maximum and minimum filters, but on whole rows of bytes at a time. Outside is False."""
    result = np.zeros((mask.shape[0] + 2 * radius, mask.shape[1] + 2 * radius), bool)
    result[radius : radius + mask.shape[0], radius : radius + mask.shape[1]] = mask
    covered = 1
    while shift := min(covered, 2 * radius + 1 - covered):
        result = combine(result[shift:], result[:-shift])
        result = combine(result[:, shift:], result[:, :-shift])
        covered += shift
    return result


def opened(mask: Mask, radius: int) -> Mask:
    """Without the parts that are thinner than twice the radius."""
    return grown(eroded(mask, radius), radius)


def largest_part(mask: Mask) -> Mask:
    parts, count = ndimage.label(mask)
    return parts == np.bincount(parts[mask]).argmax() if count > 1 else mask


def filled(mask: Mask) -> Mask:
    """Without holes: as scipy's binary_fill_holes, in one pass."""
    gaps, _ = ndimage.label(np.pad(~mask, 1, constant_values=True))
    return gaps[1:-1, 1:-1] != gaps[0, 0]


def is_sliver(mask: Mask) -> bool:
    """Whether it is too long and thin to be an organ: scaled to an organ's area, it could be any length."""
    short, long = sorted(int(mask.any(axis=axis).sum()) for axis in (0, 1))
    return long > 10 * short


def bounding_box(mask: Mask) -> Box:
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def scaled_box(box: Box, old_shape: tuple[int, ...], new_shape: tuple[int, ...]) -> Box:
    """The same part of a larger copy of the picture."""
    rows, columns = (
        slice(span.start * new // old, -(-span.stop * new // old))
        for span, old, new in zip(box, old_shape, new_shape, strict=False)
    )
    return rows, columns
