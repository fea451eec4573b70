"""Telling what a file or object is, and opening it with the right reader."""

import codecs
import re
from dataclasses import replace
from typing import Any

import pyarrow as pa

from distclass.errors import InputError, suggestion
from distclass.inputs.tables import arrays, frames
from distclass.inputs.tables.arff import open_arff
from distclass.inputs.tables.cells import looks_numeric
from distclass.inputs.tables.delimited import open_delimited
from distclass.inputs.tables.dialect import SPACES
from distclass.inputs.tables.excel import open_excel
from distclass.inputs.tables.libsvm import open_libsvm
from distclass.inputs.tables.parts import list_parts, open_parts
from distclass.inputs.tables.source import Columns, Numbers, ReadOptions
from distclass.inputs.tables.streams import (
    TextFile,
    check_encoding,
    detect_encoding,
    read_head,
    refusing_damage,
    suffix,
)
from distclass.store.location import Location

_SEPARATORS = {"comma": ",", "semicolon": ";", "tsv": "\t", "pipe": "|", "spaces": SPACES}
_DECIMALS = {"decimal-comma": ",", "decimal-point": "."}
FORMATS = (
    "csv",
    *_SEPARATORS,
    *_DECIMALS,
    "parquet",
    "feather",
    "arff",
    "libsvm",
    "excel",
    "npy",
    "npz",
    "mat",
)

_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".data"), "csv"),
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".feather", ".arrow"), "feather"),
    **dict.fromkeys((".libsvm", ".svm", ".svmlight"), "libsvm"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
    **{f".{name}": name for name in ("arff", "npy", "npz", "mat")},
}
_BY_MAGIC = {b"PAR1": "parquet", b"ARROW1": "feather", b"\x93NUMPY": "npy", b"MATLAB ": "mat"}
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_LIBSVM_LINE = re.compile(r"([\d,]+|[^\s:,;]+)?(\s+qid:\S+)?((^|\s+)\d+:[^\s:,;]+)*+\s*")
_NOT_A_TABLE = re.compile(r"\s*(P[1-6]\s+(#|\d+\s+\d)|%PDF-|<[?!a-zA-Z][^,;\n]*>|\{\s*\"|\[\s*[\[{])")


def is_table(location: Location) -> bool:
    """Whether this is a table file or a folder of table parts, and not images or a zarr store."""
    if location.is_dir():
        return bool(list_parts(location))
    if suffix(location.name) in _BY_SUFFIX:
        return True
    try:
        detect_format(location)
    except InputError:
        return False
    return True


def detect_format(location: Location, encoding: str | None = None) -> str:
    """Content decides before the extension, which is often wrong or absent."""
    head = read_head(location).removeprefix(codecs.BOM_UTF8)
    named = _BY_SUFFIX.get(suffix(location.name))
    for magic, name in _BY_MAGIC.items():
        if head.startswith(magic) and (name != "mat" or b"MAT-file" in head[:30]):
            return name
    if head.startswith((b"PK\x03\x04", _OLD_EXCEL)):
        return "npz" if named == "npz" or b".npy" in head[:300] else "excel"
    text = head.decode(encoding or detect_encoding(head) or "ascii", "replace").removeprefix("\ufeff")
    is_text = len(re.findall(r"[\x00-\x08\x0e-\x19]", text)) <= max(1, len(text) // 200)
    if named in ("parquet", "feather", "npy", "npz", "mat") or (named == "excel" and not is_text):
        return str(named)
    if not is_text or _NOT_A_TABLE.match(text):
        raise InputError(
            f"{location} is not a table that distclass reads. Save it as CSV, Parquet, Excel, ARFF, LIBSVM, "
            ".npy, .npz or .mat, or give its --format or --encoding."
        )
    return _text_format(text, named)


def _text_format(text: str, named: str | None) -> str:
    lines = [line for line in map(str.strip, text.splitlines()) if line and line[0] not in "%#"][:20]
    if named == "arff" or (lines and lines[0].lower().startswith(("@relation", "@attribute"))):
        return "arff"
    # The head may end inside an entry, and one bad line should be reported by the LIBSVM reader.
    starts = [re.sub(r"\s\S*$", "", line[:200]) if len(line) > 200 else line for line in lines]
    sparse = [":" in line and _LIBSVM_LINE.fullmatch(line.partition("#")[0]) is not None for line in starts]
    has_header = bool(lines) and not sparse[0] and not looks_numeric(lines[0].split()[0])
    if named == "libsvm" or (any(sparse) and not has_header):
        return "libsvm"
    return "csv"


def open_table(data: Any, options: ReadOptions) -> Columns | Numbers:
    check_encoding(options["encoding"])
    if isinstance(data, Location):
        return _open_location(data, options)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return frames.open_arrow(pa.table(data))
    if hasattr(data, "tocsr"):
        return arrays.open_sparse(data)
    if hasattr(data, "npartitions") and hasattr(data, "columns"):
        return frames.open_dask(data)
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return frames.open_pandas(data)
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        return frames.open_arrow(pa.table(data))
    raise InputError(f"A {type(data).__name__} is not a table. Give a path, a DataFrame or a 2-D array.")


open_data = open_table  # until all callers use the new name


def open_columns(data: Any, options: ReadOptions) -> Columns:
    """Open a Location or a frame, and refuse it unless its columns have names."""
    source = open_table(data, options)
    if isinstance(source, Numbers):
        raise InputError(f"{source.name} has no named columns. Give a table, such as a CSV file.")
    return source


def _open_location(location: Location, options: ReadOptions) -> Columns | Numbers:
    with refusing_damage(location):
        if not location.exists():
            raise InputError(f"{location} does not exist.")
        if location.is_dir():
            return open_parts(location, lambda part: open_columns(part, options))
    chosen = _chosen_format(options["format"])
    if chosen in _DECIMALS:
        source = _open_file(location, detect_format(location, options["encoding"]), options)
        return replace(source, decimal=_DECIMALS[chosen]) if isinstance(source, Columns) else source
    return _open_file(location, chosen or detect_format(location, options["encoding"]), options)


def _chosen_format(given: str | None) -> str | None:
    if given is None:
        return None
    name = given.strip().lower().lstrip(".")
    name = name if name in FORMATS else {"matlab": "mat"}.get(name) or _BY_SUFFIX.get(f".{name}", "")
    if not name:
        raise InputError(f"--format {given!r} is not known. {suggestion(given, FORMATS)}")
    return name


def _open_file(location: Location, name: str, options: ReadOptions) -> Columns | Numbers:
    if options["columns"] and name in ("parquet", "feather", "arff") and options["model_schema"] is None:
        raise InputError(f"{location} names its own columns. Leave out --columns.")
    text = TextFile(location, options["encoding"])
    match name:
        case "parquet":
            return frames.open_parquet(location)
        case "feather":
            return frames.open_feather(location)
        case "arff":
            return open_arff(text)
        case "libsvm":
            return open_libsvm(text, options["model_schema"])
        case "excel":
            return open_excel(location, options)
        case "npy":
            return arrays.open_npy(location)
        case "npz":
            return arrays.open_npz(location, options)
        case "mat":
            return arrays.open_matlab(location, options)
    return open_delimited(text, options, _SEPARATORS.get(name))
