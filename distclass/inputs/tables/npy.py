"""One array in NumPy's .npy format, streamed. Nothing is ever unpickled."""

import math
import tokenize
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from distclass.errors import InputError
from distclass.inputs.tables.limits import block_rows
from distclass.inputs.tables.streams import refusing_damage

_READ_BYTES = 16 << 20


class NpyArray:
    def __init__(self, name: str, opener: Callable[[], AbstractContextManager[Any]]) -> None:
        self.name = name
        self._open = opener
        with (
            opener() as stream,
            refusing_damage(name, ValueError, SyntaxError, TypeError, tokenize.TokenError),
        ):
            old = npy_format.read_magic(stream) == (1, 0)
            read_header = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
            self.shape, self._by_column, self.dtype = read_header(stream)
            self._offset = stream.tell()
        if min(self.shape, default=0) < 0:
            raise InputError(f"{name} is damaged: its shape is {self.shape}.")

    def whole(self) -> np.ndarray:
        with self._open() as stream:
            stream.read(self._offset)
            values = self._read(stream, math.prod(self.shape))
        return values.reshape(self.shape, order="F" if self._by_column else "C")

    def blocks(self) -> Iterator[np.ndarray]:
        rows, width = self.shape
        step = block_rows(width)
        with self._open() as stream:
            stream.read(self._offset)
            for start in range(0, rows, step):
                count = min(step, rows - start)
                if self._by_column:
                    yield np.stack([self._column(stream, c, start, count) for c in range(width)], axis=1)
                else:
                    yield self._read(stream, count * width).reshape(count, width)

    def _column(self, stream: Any, column: int, start: int, count: int) -> np.ndarray:
        with refusing_damage(self.name, OverflowError, ValueError):
            stream.seek(self._offset + (column * self.shape[0] + start) * self.dtype.itemsize)
        return self._read(stream, count)

    def _read(self, stream: Any, count: int) -> np.ndarray:
        if self.dtype.hasobject or self.dtype.itemsize == 0:
            raise InputError(
                f"{self.name} holds Python objects, which could run code when loaded. "
                "Save it again after .astype(float) or .astype(str)."
            )
        # Memory grows with the bytes that are really there, not with what the header claims.
        content, size = bytearray(), count * self.dtype.itemsize
        while len(content) < size:
            piece = stream.read(min(_READ_BYTES, size - len(content)))
            if not piece:
                raise InputError(
                    f"{self.name} is cut short: it should hold {self.shape}. Copy or save it again."
                )
            content += piece
        return np.frombuffer(content, self.dtype)
