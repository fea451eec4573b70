"""The one way that kernels are compiled: serial, without the GIL, and cached where that is possible."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np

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
    folder = _cache_folder(chosen)
    config.CACHE_DIR = folder or chosen  # read as a function is decorated, and only then
    try:
        return cast(F, numba.njit(cache=folder is not None, **options)(function))
    except RuntimeError:  # numba could not write there after all
        return cast(F, numba.njit(**options)(function))
    finally:
        config.CACHE_DIR = chosen


@cache
def _cache_folder(chosen: str) -> str | None:
    """Make a folder for these sources on this processor, in the first place that can be written.

    numba notices a change only in a kernel's own file, though it compiles callees from other files into it. And
    nodes of different kinds that fill a shared cache at once can get each other's code.
    """
    here = Path(__file__).parent
    processor = llvm.get_host_cpu_name() + llvm.get_host_cpu_features().flatten()
    sources = (path.read_bytes() for path in sorted(here.rglob("[!.]*.py")))
    key = hashlib.sha256(b"\0".join([processor.encode(), *sources])).hexdigest()[:16]
    for root in filter(None, (chosen, str(here / "__pycache__"), os.path.expanduser("~/.cache/distclass"))):
        with suppress(OSError):
            os.makedirs(folder := os.path.abspath(f"{root}/kernels-{key}"), exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return None
