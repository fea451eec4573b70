"""What a worker keeps of the models that its tasks read: least recently used, within a byte limit."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Cache:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._loading: dict[Hashable, threading.Lock] = {}
        self._lock = threading.Lock()

    @property
    def size(self) -> int:
        return sum(size for _, size in self._entries.values())

    def get(self, key: Hashable, load: Callable[[], T], size_of: Callable[[T], int]) -> T:
        """The value for `key`. Threads that miss together wait for one load."""
        with self._lock:
            turn = self._loading.setdefault(key, threading.Lock())
        try:
            with turn:
                with self._lock:
                    if key in self._entries:
                        self._entries.move_to_end(key)
                        return self._entries[key][0]
                value = load()
                with self._lock:
                    self._entries[key] = value, size_of(value)
                    while self.size > self.limit:
                        self._entries.popitem(last=False)
                return value
        finally:
            with self._lock:
                self._loading.pop(key, None)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()


cache = Cache(limit=256 * 2**20)


def reset_cache(limit: int) -> None:
    cache.limit = limit
    cache.clear()
