"""Holds BLAS to one thread while any task runs in this process, then restores it.

Dask's threads are the parallelism, and a threaded product would also round differently.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def _pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be found)

    return ThreadpoolController().select(user_api="blas")


class _Limit:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._for_process: Any = None
        self._thread = threading.local()

    def __call__(self) -> AbstractContextManager[None]:
        """Setting a limit takes longer than many a call within a task, where one holds already."""
        return nullcontext() if getattr(self._thread, "is_held", False) else self._held()

    @contextmanager
    def _held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._for_process = _pools().limit(limits=1)
            self._holders += 1
        try:
            with _pools().limit(limits=1):  # some libraries keep a limit for each thread
                self._thread.is_held = True
                yield
        finally:
            self._thread.is_held = False
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._for_process.restore_original_limits()
                    # threadpoolctl ignores all other threads' limits until this one has left a `with`.
                    with _pools().limit():
                        pass


single_threaded_blas = _Limit()
