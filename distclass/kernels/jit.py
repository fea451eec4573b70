"""The one way that kernels are compiled: serial, without the GIL, and cached where that is possible."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
_config: Any = numba.config  # numba makes its settings at run time


def kernel(function: F) -> F:
    """Compile with strict IEEE arithmetic."""
    return _compile(function, fastmath=False)


def finite_kernel(function: F) -> F:
    """Compile with reordered (vectorised) arithmetic. No inf or NaN may ever reach such a kernel."""
    return _compile(function, fastmath=True)


def summing_kernel(function: F) -> F:
    """Compile with reordered (vectorised) sums, and inf and NaN as IEEE has them."""
    return _compile(function, fastmath={"reassoc"})


def cache_folder() -> str | None:
    """Name the folder of the compiled kernels, if there is any that can be written."""
    return _cache_folder(_config.CACHE_DIR)


def read_only(values: np.ndarray, dtype: Any = None) -> np.ndarray:
    """One numba type for an input, which Dask may hand over writable or not: each type is compiled anew."""
    view = np.ascontiguousarray(values, dtype=dtype).view()
    view.flags.writeable = False
    return view


def require_shape(values: np.ndarray, *shape: int) -> None:
    """Kernels check no index, and a model's arrays may come from anyone."""
    if values.shape != shape:
        raise ValueError(f"an array has the shape {values.shape}, where {shape} is needed")


def strips(length: int, step: int) -> list[slice]:
    """Cut so many rows or columns into slices of `step`. The last may reach past the end."""
    return [slice(start, start + step) for start in range(0, length, step)]


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """Find where each piece begins when all are laid end to end."""
    return np.cumsum(sizes) - sizes


def _compile(function: F, fastmath: bool | set[str]) -> F:
    options: dict[str, Any] = {"nogil": True, "fastmath": fastmath, "error_model": "numpy"}
    chosen, folder = _config.CACHE_DIR, cache_folder()
    _config.CACHE_DIR = folder or chosen  # read as a function is decorated, and only then
    try:
        return cast(F, numba.njit(cache=folder is not None, **options)(function))
    except RuntimeError:  # numba could not write there after all
        return cast(F, numba.njit(**options)(function))
    finally:
        _config.CACHE_DIR = chosen


@cache
def _cache_folder(chosen: str) -> str | None:
    """Make a folder for these sources on this processor, in the first place that can be written.

    numba notices a change only in a kernel's own file, though it compiles callees from other files into it. And
    nodes of different kinds that fill a shared cache at once can get each other's code.
    """
    here = Path(__file__).parent
    features = (
        llvm.get_host_cpu_features().flatten() if _config.CPU_FEATURES is None else _config.CPU_FEATURES
    )
    processor = (_config.CPU_NAME or llvm.get_host_cpu_name()) + features
    sources = (path.read_bytes() for path in sorted(here.rglob("[!.]*.py")))
    name = "kernels-" + hashlib.sha256(b"\0".join([processor.encode(), *sources])).hexdigest()[:16]
    for root in filter(None, (chosen, f"{here}/__pycache__", os.path.expanduser("~/.cache/distclass"))):
        with suppress(OSError):
            _make(folder := Path(root, name).absolute(), installed=here / "__pycache__" / name)
            if os.access(folder, os.W_OK):
                return str(folder)
    return None


def _make(folder: Path, installed: Path) -> None:
    """Start with what a read-only installation has compiled: numba reads no cache that it cannot write."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    if installed.exists() and not folder.exists() and not os.access(installed, os.W_OK):
        with (
            suppress(OSError),
            tempfile.TemporaryDirectory(dir=folder.parent) as scratch,
        ):  # another may be first
            os.rename(shutil.copytree(installed, Path(scratch, "copy")), folder)
    folder.mkdir(exist_ok=True)
