"""Pools the slices of a volume, or the pictures of a case, by the mean and the maximum of each feature."""

from collections.abc import Sequence

import numpy as np

from distclass.images.children import Measured

POOLED_TYPE = np.dtype(np.float32)


def pooled(means: np.ndarray, maxima: np.ndarray) -> np.ndarray:
    """Pool rows, which are a picture's features both times, or were pooled before."""
    return np.concatenate([means.mean(axis=0, dtype=np.float64), maxima.max(axis=0)]).astype(POOLED_TYPE)


def outcome(parts: Sequence[Measured], noun: str, said: str | None = None) -> Measured:
    """Give the error of a whole whose parts all failed, and else the warnings of its parts."""
    errors = [each.error for each in parts if each.error]
    if len(errors) == len(parts):
        return Measured(error=errors[0])
    lost = errors and f"{len(errors):,} of its {len(parts):,} {noun} failed, and are left out: {errors[0]}"
    texts = dict.fromkeys(filter(None, [said, lost, *(each.warning for each in parts)]))
    return Measured(warning=" ".join(map(str, texts)) or None)


def pooled_slices(
    slices: Sequence[Measured], said: str | None, are_thumbnails: bool, noun: str = "slices"
) -> Measured:
    """Pool one view of a volume. A slice that fails would do so again, so the warning lacks its code."""
    if not (values := [each.value for each in slices if not each.error]):
        return outcome(slices, noun)
    settled = [each._replace(error=each.error and each.error.rpartition(" [")[0]) for each in slices]
    if are_thumbnails:
        from distclass.images.preview import strip

        return outcome(settled, noun, said)._replace(value=strip(values))
    return outcome(settled, noun, said)._replace(value=pooled(np.array(values), np.array(values)))
