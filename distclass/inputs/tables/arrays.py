"""Read array files (.npy, .npz, MATLAB) and sparse matrices. Nothing is ever unpickled."""

import io
import math
import subprocess
import sys
import tokenize
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format

from distclass import messages
from distclass.errors import InputError, quoted
from distclass.inputs.tables.columns import ROLES, Names, Numbers, ReadOptions, Role, block_rows
from distclass.inputs.tables.keys import names_patient
from distclass.inputs.tables.role_types import labels_by_pattern, python_vector, typed_role
from distclass.inputs.tables.streams import open_bytes, refusing_damage
from distclass.store.location import Location

_READ_BYTES = 16 << 20
_USUAL_NAMES = {
    "features": ("X", "features", "data", "fea"),
    "label": ("y", "label", "labels", "target", "gnd"),
    "id": ("id", "ids"),
    "group": ("group", "groups"),
}


class NpyArray:
    """Streams one array in NumPy's .npy format."""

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


def open_npy(location: Location, _: ReadOptions) -> Numbers:
    return _matrix(str(location), NpyArray(str(location), partial(open_bytes, location)), "npy", {})


def open_sparse(matrix: Any) -> Numbers:
    return _matrix("The sparse matrix", matrix, "memory", {})


def open_npz(location: Location, options: ReadOptions) -> Numbers:
    @contextmanager
    def member(name: str) -> Iterator[Any]:
        with _open_archive(location) as archive, archive.open(name) as stream:
            yield stream

    with _open_archive(location) as archive:
        files = [name for name in archive.namelist() if name.endswith(".npy")]
    if {"format.npy", "shape.npy", "data.npy"} <= set(files):
        from scipy import sparse

        with open_bytes(location) as stream, refusing_damage(location, Exception):
            return _matrix(str(location), sparse.load_npz(stream), "npz", {})  # it does not unpickle
    arrays = {
        file[:-4]: NpyArray(f"{location}, array {file[:-4]!r}", partial(member, file)) for file in files
    }
    return _from_variables(str(location), arrays, "npz", options)


@contextmanager
def _open_archive(location: Location) -> Iterator[zipfile.ZipFile]:
    with (
        open_bytes(location) as stream,
        refusing_damage(location, RuntimeError, ValueError),
        zipfile.ZipFile(stream) as archive,
    ):
        yield archive


def open_matlab(location: Location, options: ReadOptions) -> Numbers:
    from scipy.io import loadmat

    with open_bytes(location) as stream:
        content = stream.read()
    if content.startswith(b"MATLAB 7.3"):
        raise InputError(f"{location} is in MATLAB's 7.3 format. Save it again with save(…, '-v7').")
    _check_loadable(location, content)
    with refusing_damage(location, Exception):  # loadmat raises nearly every kind
        variables = loadmat(io.BytesIO(content))
    arrays = {
        name: value for name, value in variables.items() if hasattr(value, "shape") and name[:2] != "__"
    }
    return _from_variables(str(location), arrays, "mat", options)


def _check_loadable(location: Location, content: bytes) -> None:
    """Some damaged files crash scipy's reader outright, so another process tries first."""
    script = "import io, sys, scipy.io; scipy.io.loadmat(io.BytesIO(sys.stdin.buffer.read()))"
    trial = subprocess.run([sys.executable, "-P", "-c", script], input=content, capture_output=True)
    if trial.returncode not in (0, 1):  # 1 is an exception, which our own attempt will report
        raise InputError(f"{location} cannot be read; it is damaged or too large for memory. Save it again.")


def _from_variables(source: str, arrays: Mapping[str, Any], format: str, options: ReadOptions) -> Numbers:
    names = Names(source, arrays, "array")
    roles = {role: name for role in ROLES if (name := _role_array(names, role, options)) is not None}
    roles = with_patients(roles, {name: array.shape for name, array in arrays.items()})
    others = {name: array for name, array in arrays.items() if name not in roles.values()}
    features = _feature_array(source, others)
    if unused := [name for name in others if name != features]:
        messages.note(f"{source}: the features are the array {features!r}; not used: {quoted(unused)}.")
    vectors = {
        role: (name, _vector(f"{source}, array {name!r}", arrays[name], role, options))
        for role, name in roles.items()
    }
    return _matrix(source, arrays[features], format, vectors)


def with_patients(roles: dict[Role, str], shapes: Mapping[str, tuple[int, ...]]) -> dict[Role, str]:
    """Where no array has the groups, give that role to one that is named like the patients and has a value a row."""
    rows = {shape[0] for shape in shapes.values() if len(shape) == 2 and 1 not in shape}
    for name, shape in shapes.items():
        if (
            names_patient(name)
            and name not in roles.values()
            and max(shape, default=0) == math.prod(shape) in rows
        ):
            return {"group": name, **roles}
    return roles


def _role_array(names: Names, role: Role, options: ReadOptions) -> str | None:
    if (wanted := options[role]) is not None:
        return names.require(wanted, f"--{role}")
    return names.first([getattr(options["model_schema"], role, None), *_USUAL_NAMES[role]])


def _feature_array(source: str, arrays: Mapping[str, Any]) -> str:
    if (name := Names(source, arrays).first(_USUAL_NAMES["features"])) is not None:
        return name
    matrices = [name for name, array in arrays.items() if len(array.shape) == 2 and 1 not in array.shape]
    if len(matrices) != 1:
        raise InputError(
            f"{source} holds the arrays {quoted(arrays) or '(none)'}. Name the one of features X."
        )
    return matrices[0]


def _vector(where: str, array: Any, role: Role, options: ReadOptions) -> pa.Array:
    if sum(size != 1 for size in array.shape) > 1 or array.dtype.kind in "Vc":
        raise InputError(
            f"{where} is {array.dtype} of shape {array.shape}. The {role} needs one value a row."
        )
    values = array.whole().reshape(-1) if isinstance(array, NpyArray) else _matlab_vector(array)
    with refusing_damage(where, ValueError, SystemError):
        pieces = [python_vector(values, where)]
    trained = None if options["label"] else options["model_schema"]
    pattern = options["label_pattern"] or (trained.label_pattern if trained else None)
    if role == "label" and pattern is not None:
        return labels_by_pattern(pieces, pattern, where, required=options["label_pattern"] is not None)
    return typed_role(pieces, role, where)


def _matlab_vector(array: Any) -> np.ndarray:
    values = (array.toarray() if hasattr(array, "toarray") else array).reshape(-1)
    if values.dtype.kind == "U":
        return np.char.rstrip(values)  # the rows of a char matrix are padded to one length
    if values.dtype.kind == "O":  # a cell array holds each value in an array of its own
        return np.array([cell.item() if np.size(cell) == 1 else None for cell in values], dtype=object)
    return np.asarray(values)


def _matrix(source: str, array: Any, format: str, vectors: Mapping[Role, tuple[str, pa.Array]]) -> Numbers:
    if array.dtype.hasobject:
        raise InputError(
            f"{source} holds Python objects or cells, which are never loaded. Save the features as numbers."
        )
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise InputError(f"{source} holds {array.dtype}, but features must be real numbers. Convert them.")
    if len(array.shape) != 2 or array.shape[1] == 0:
        raise InputError(f"{source} has shape {array.shape}. Reshape it to rows × features.")
    for name, values in vectors.values():
        if len(values) != array.shape[0]:
            hint = "Transpose the features." if len(values) == array.shape[1] else "Give one for each row."
            raise InputError(
                f"{source} has {array.shape[0]} rows, but {name!r} has {len(values)} values. {hint}"
            )
    return Numbers(source, array.shape[1], partial(_blocks, source, array), format, vectors)


def _blocks(source: str, array: Any) -> Iterator[np.ndarray]:
    native = array.dtype.newbyteorder("=")
    for block in array.blocks() if isinstance(array, NpyArray) else _slices(source, array):
        yield np.ascontiguousarray(block, dtype=native)


def _slices(source: str, array: Any) -> Iterator[np.ndarray]:
    is_sparse = hasattr(array, "tocsr")
    if is_sparse:
        with refusing_damage(source, ValueError):
            if hasattr(array, "check_format"):
                array.check_format()  # scipy trusts indexes, and a damaged one would crash it
            array = array.tocsr()
    step = block_rows(array.shape[1])
    for start in range(0, array.shape[0], step):
        block = array[start : start + step]
        yield block.toarray() if is_sparse else block
