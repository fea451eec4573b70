"""Where compiled kernels are kept.

numba notices a change only in a kernel's own file, though it compiles callees and constants from other files
into the kernel. So the folder is named after all of this package's sources.
"""

import hashlib
import os
import shutil
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

_SOURCES = Path(__file__).parent
_IN_USE = "in-use"  # each process that uses the folder touches this file, and holds a shared lock on it
_KEPT_SECONDS = 14 * 86_400  # containers with one path and different releases may take turns in a cache


@cache
def cache_folder(chosen: str) -> str | None:
    """A folder for these sources on this processor, in the first place that can be written; else None."""
    # Nodes that fill a shared cache at once can get each other's code.
    processor = _digest((llvm.get_host_cpu_name() + llvm.get_host_cpu_features().flatten()).encode())
    install = _digest(os.fsencode(_SOURCES))
    sources = _digest(b"\0".join(path.read_bytes() for path in sorted(_SOURCES.rglob("[!.]*.py"))))
    roots = chosen, str(_SOURCES / "__pycache__"), os.path.expanduser("~/.cache/distclass")
    for root in filter(None, roots):
        folder = Path(root, f"cpu-{processor}", f"{install}-{sources}").absolute()
        try:
            _use(folder)
        except OSError:
            continue
        for other in set(folder.parent.glob(f"{install}-*")) - {folder}:
            _remove_if_unused(other)
        return str(folder)
    return None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _use(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    held = os.open(folder / _IN_USE, os.O_RDWR | os.O_CREAT, 0o666)  # open until the process ends
    os.utime(folder / _IN_USE)
    with suppress(ImportError, OSError):
        _lock(held, alone=False)


def _remove_if_unused(folder: Path) -> None:
    """Where there are no locks, nothing is removed."""
    with suppress(ImportError, OSError), open(folder / _IN_USE, "r+b") as mark:
        if time.time() - os.fstat(mark.fileno()).st_mtime > _KEPT_SECONDS:
            _lock(mark.fileno(), alone=True)
            shutil.rmtree(folder)


def _lock(descriptor: int, alone: bool) -> None:
    import fcntl  # which Windows lacks

    fcntl.flock(descriptor, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
