"""Reads a file from start to end. On S3 that takes one request, where s3fs would make one for each block."""

import io
from typing import Any

from fsspec.asyn import sync

from distclass.store.faults import retried
from distclass.store.location import Location

_BUFFER_BYTES = 2**20


def open_stream(file: Location, size: int, etag: str) -> io.BufferedReader:
    """Open a file whose size, and on S3 whose ETag, a listing has given."""
    return io.BufferedReader(_Download(file, size, etag) if file.is_s3 else file.open(), _BUFFER_BYTES)


class _Download(io.RawIOBase):
    """An object as it arrives. After a fault, the rest of the same version is asked for."""

    def __init__(self, file: Location, size: int, etag: str) -> None:
        self._file, self._size, self._etag, self._at = file, size, etag, 0
        self._body: Any = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = retried(self._file, lambda: self._read(len(buffer))) if self._at < self._size else b""
        buffer[: len(content)] = content
        self._at += len(content)
        return len(content)

    def _read(self, size: int) -> bytes:
        fs, (bucket, _, key) = self._file.fs, self._file.path.partition("/")
        if self._body is None:
            rest = {"Range": f"bytes={self._at}-", "IfMatch": f'"{self._etag}"', **fs.req_kw}
            self._body = fs.call_s3("get_object", Bucket=bucket, Key=key, **rest)["Body"]
        try:
            if not (content := sync(fs.loop, self._body.read, size)):
                raise ConnectionResetError("the answer ended early")
        except Exception:
            self._hang_up()
            raise
        return bytes(content)

    def _hang_up(self) -> None:
        if self._body is not None:
            self._file.fs.loop.call_soon_threadsafe(self._body.close)
        self._body = None

    def close(self) -> None:
        self._hang_up()
        super().close()
