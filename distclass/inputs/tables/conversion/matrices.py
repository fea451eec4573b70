"""Open array files (.npy, .npz, MATLAB) and sparse matrices. Nothing is ever unpickled."""

import io
import math
import subprocess
import sys
import tokenize
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format

from distclass import messages
from distclass.errors import InputError, quoted
from distclass.inputs.tables.columns import ROLES, Names, ReadOptions, Role, block_rows, check_width
from distclass.inputs.tables.conversion.blocks import Blocks
from distclass.inputs.tables.conversion.frames import python_vector
from distclass.inputs.tables.conversion.streams import open_bytes, refusing_damage
from distclass.inputs.tables.keys import names_patient
from distclass.store.arrays import in_chunks
from distclass.store.location import Location

_USUAL_NAMES = {
    "features": ("X", "features", "data", "fea"),
    "label": ("y", "label", "labels", "target", "gnd"),
    "id": ("id", "ids"),
    "group": ("group", "groups"),
}


@dataclass(frozen=True)
class Numbers:
    """A matrix without a header, and the vectors that came with it."""

    name: str
    array: Any  # of NumPy, Dask or SciPy, or an `NpyArray`
    format: str = "memory"
    vectors: Mapping[Role, tuple[str, pa.Array]] = field(default_factory=dict)  # role -> its name and values
    names: list[str] | None = None

    def __post_init__(self) -> None:
        check_matrix(self.name, self.array)

    def blocks(self, rows: range) -> Iterator[np.ndarray]:
        """Yield some rows as plain arrays. No rows give one that is empty."""
        spans = in_chunks(rows, block_rows(self.array.shape[1])) or [rows]
        if isinstance(self.array, NpyArray):
            return map(plain_array, self.array.blocks(spans))
        return (plain_array(self.array[span.start : span.stop]) for span in spans)

    def named(self, names: list[str]) -> Blocks:
        blocks = self.blocks(range(self.array.shape[0]))
        return Blocks(self.name, (pa.table(list(np.asfortranarray(block).T), names) for block in blocks))


def check_matrix(name: str, array: Any) -> None:
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        held = "Python objects or cells, which are never loaded" if array.dtype.hasobject else array.dtype
        raise InputError(
            f"{name} holds {held}. Features must be real numbers; for text columns, give a table."
        )
    if len(array.shape) != 2 or array.shape[1] == 0:
        raise InputError(
            f"{name} has the shape {tuple(array.shape)}, and should be rows × features. Reshape it."
        )
    check_width(name, array.shape[1])


def plain_array(block: Any) -> np.ndarray:
    """Make a sparse or masked array a dense one, in C order and the machine's byte order."""
    if isinstance(block, np.ma.MaskedArray):
        block = np.ma.filled(block.astype(np.result_type(block.dtype, np.float32)), np.nan)
    return np.ascontiguousarray(
        block.toarray() if hasattr(block, "toarray") else block, block.dtype.newbyteorder("=")
    )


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
            return self._read(stream, 0, math.prod(self.shape))

    def blocks(self, spans: list[range]) -> Iterator[np.ndarray]:
        rows, width = self.shape
        with self._open() as stream:
            for span in spans:
                if self._by_column:
                    yield np.stack(
                        [self._read(stream, at * rows + span.start, len(span)) for at in range(width)], 1
                    )
                else:
                    yield self._read(stream, span.start * width, len(span) * width).reshape(len(span), width)

    def _read(self, stream: Any, start: int, count: int) -> np.ndarray:
        if self.dtype.hasobject or self.dtype.itemsize == 0:
            raise InputError(
                f"{self.name} holds Python objects, which could run code when loaded. "
                "Save it again after .astype(float) or .astype(str)."
            )
        place, size = self._offset + start * self.dtype.itemsize, count * self.dtype.itemsize
        # A damaged header can claim any size.
        with refusing_damage(self.name, OverflowError, ValueError, MemoryError):
            stream.seek(place)
            content = stream.read(size)
            if len(content) < size or stream.tell() != place + size:
                raise EOFError(f"it should hold {self.shape}")
        return np.frombuffer(content, self.dtype).copy()


def open_npy(location: Location, _: ReadOptions) -> Numbers:
    with open_bytes(location) as stream:  # Zstandard cannot seek, so such a file is held whole
        opener: Any = (
            partial(open_bytes, location) if stream.seekable() else partial(io.BytesIO, stream.read())
        )
    return Numbers(str(location), NpyArray(str(location), opener), "npy")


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
            return Numbers(str(location), checked_sparse(location, sparse.load_npz(stream)), "npz")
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
    roles = role_arrays(source, arrays, options)
    others = {name: array for name, array in arrays.items() if name not in roles.values()}
    features = _feature_array(source, others)
    if unused := [name for name in others if name != features]:
        messages.note(f"{source}: the features are the array {features!r}; not used: {quoted(unused)}.")
    vectors = {
        role: (name, _vector(f"{source}, array {name!r}", arrays[name])) for role, name in roles.items()
    }
    return Numbers(source, checked_sparse(source, arrays[features]), format, vectors)


def role_arrays(source: str, arrays: Mapping[str, Any], options: ReadOptions) -> dict[Role, str]:
    """Find the array of each role: by the options, the model or its usual name. Patients' ids are groups unasked."""
    names, roles = Names(source, arrays, "array"), dict[Role, str]()
    for role in ROLES:
        asked, usual = options[role], [getattr(options["model_schema"], role, None), *_USUAL_NAMES[role]]
        if asked and not options["label_file"]:  # with a sheet, the option may be about that
            names.require(asked, f"--{role}")
        if name := names.first([asked, *usual]):
            roles[role] = name
    rows = {array.shape[0] for array in arrays.values() if _is_matrix(array)}
    for name, array in arrays.items():
        has_one_a_row = max(array.shape, default=0) == math.prod(array.shape) in rows
        if has_one_a_row and names_patient(name) and name not in roles.values():
            roles.setdefault("group", name)
    return roles


def _is_matrix(array: Any) -> bool:
    return len(array.shape) == 2 and 1 not in array.shape


def _feature_array(source: str, arrays: Mapping[str, Any]) -> str:
    if (name := Names(source, arrays).first(_USUAL_NAMES["features"])) is not None:
        return name
    matrices = [name for name, array in arrays.items() if _is_matrix(array)]
    if len(matrices) != 1:
        raise InputError(
            f"{source} holds the arrays {quoted(arrays) or '(none)'}. Name the one of features X."
        )
    return matrices[0]


def _vector(where: str, array: Any) -> pa.Array:
    if sum(size != 1 for size in array.shape) > 1 or array.dtype.kind in "Vc":
        raise InputError(f"{where} is {array.dtype} of shape {array.shape}, and should hold one value a row.")
    if isinstance(array, NpyArray):
        values = array.whole()
    elif (values := (array.toarray() if hasattr(array, "toarray") else array).reshape(-1)).dtype.kind == "U":
        values = np.char.rstrip(values)  # the rows of MATLAB's char matrix are padded to one length
    elif values.dtype.kind == "O":  # its cell array holds each value in an array of its own
        values = np.array([cell.item() if np.size(cell) == 1 else None for cell in values], dtype=object)
    with refusing_damage(where, ValueError, SystemError):
        return python_vector(values, where)


def checked_sparse(source: object, array: Any) -> Any:
    """Make a sparse matrix ready to be sliced, and pass any other on."""
    with refusing_damage(source, ValueError):
        if hasattr(array, "check_format"):
            array.check_format()  # scipy trusts indexes, and a damaged one would crash it
        return array.tocsr() if hasattr(array, "tocsr") else array
