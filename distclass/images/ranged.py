"""A file that is read by ranges of bytes, so that only the parts which are used are fetched."""

import io
from collections.abc import Callable
from typing import IO, Any


class _Ranges(io.RawIOBase):
    def __init__(
        self, first: bytes, size: Callable[[], int], fetch: Callable[[int, int], bytes], name: str
    ) -> None:
        self._first, self._size, self._fetch, self._at, self.name = first, size, fetch, 0, name

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (self._size() if whence == io.SEEK_END else whence * self._at)
        return self._at

    def readinto(self, buffer: Any) -> int:
        start, stop = self._at, self._at + len(buffer)
        content = self._first[start:stop] or self._fetch(start, stop)
        buffer[: len(content)] = content
        self._at += len(content)
        return len(content)

    def readall(self) -> bytes:
        start = self._at
        return self._fetch(start, self.seek(0, io.SEEK_END))


def ranged(
    first: bytes, size: Callable[[], int], fetch: Callable[[int, int], bytes], step: int, name: str = ""
) -> IO[bytes]:
    """Open a file whose `first` bytes are at hand. The others are fetched at least `step` at a time."""
    return io.BufferedReader(_Ranges(first, size, fetch, name), step)
