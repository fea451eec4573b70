"""The one way that kernels are compiled: serial, without the GIL, and cached where that is possible."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

from distclass.kernels.cache_folder import cache_folder

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile with strict IEEE arithmetic."""
    return _compile(function, fastmath=False)


def finite_kernel(function: F) -> F:
    """Compile with reordered (vectorised) arithmetic. No inf or NaN may ever reach such a kernel."""
    return _compile(function, fastmath=True)


def is_cached(compiled: Any) -> bool:
    """Whether a kernel is compiled already, in this process or on disk."""
    folder = compiled.stats.cache_path
    return bool(compiled.signatures or (folder and any(Path(folder).glob(f"*.{compiled.__name__}-*.nbi"))))


def read_only(values: np.ndarray, dtype: Any = None) -> np.ndarray:
    """One numba type for an input, which Dask may hand over writable or not: each type is compiled anew."""
    view = np.ascontiguousarray(values, dtype=dtype).view()
    view.flags.writeable = False
    return view


def _compile(function: F, fastmath: bool) -> F:
    options: dict[str, Any] = {"nogil": True, "fastmath": fastmath, "error_model": "numpy"}
    config: Any = numba.config  # numba makes its settings at run time
    chosen = config.CACHE_DIR
    folder = cache_folder(chosen)  # None in a read-only install with no home folder
    config.CACHE_DIR = folder or chosen  # read as a function is decorated, and only then
    try:
        return cast(F, numba.njit(cache=folder is not None, **options)(function))
    except RuntimeError:  # numba could not write there after all
        return cast(F, numba.njit(**options)(function))
    finally:
        config.CACHE_DIR = chosen
