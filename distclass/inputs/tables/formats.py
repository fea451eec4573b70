"""Tell what a file, a folder of parts or an object is, and open it with the right reader."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa

from distclass.errors import InputError, suggestion
from distclass.inputs.globs import is_glob
from distclass.inputs.tables import arrays, columnar, frames
from distclass.inputs.tables.arff import open_arff
from distclass.inputs.tables.cells import looks_numeric
from distclass.inputs.tables.columnar import COLUMNAR
from distclass.inputs.tables.columns import Columns, Numbers, ReadOptions
from distclass.inputs.tables.delimited import SPACES, open_delimited
from distclass.inputs.tables.excel import open_excel
from distclass.inputs.tables.lakes import Lake, find_lake, is_lake, one_file
from distclass.inputs.tables.libsvm import open_libsvm
from distclass.inputs.tables.missing import Codes
from distclass.inputs.tables.parts import open_parts
from distclass.inputs.tables.streams import check_encoding, read_head, refusing_damage, suffix
from distclass.inputs.tables.views import View
from distclass.inputs.tables.where import parse_where, refuse_where
from distclass.store.location import Location

_SEPARATORS = {"csv": None, "comma": ",", "semicolon": ";", "tsv": "\t", "pipe": "|", "spaces": SPACES}
_READERS: dict[str, Callable[[Location, ReadOptions], Columns | Numbers]] = {
    **{name: partial(open_delimited, separator=separator) for name, separator in _SEPARATORS.items()},
    "parquet": columnar.open_parquet,
    "feather": columnar.open_feather,
    "arff": open_arff,
    "libsvm": open_libsvm,
    "excel": open_excel,
    "npy": arrays.open_npy,
    "npz": arrays.open_npz,
    "mat": arrays.open_matlab,
}
_DECIMALS = {"decimal-comma": ",", "decimal-point": "."}
_FORMATS = (*_SEPARATORS, *_DECIMALS, *(name for name in _READERS if name not in _SEPARATORS))
SELF_NAMED = ("parquet", "feather", "arff")
_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".data"), "csv"),
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".feather", ".arrow"), "feather"),
    **dict.fromkeys((".libsvm", ".svm", ".svmlight"), "libsvm"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
    **{f".{name}": name for name in ("arff", "npy", "npz", "mat")},
}
_BY_MAGIC = {b"PAR1": "parquet", b"ARROW1": "feather", b"\x93NUMPY": "npy", b"MATLAB ": "mat"}
_OTHER_KINDS = {
    ".nii": "it is a NIfTI volume. Save its slices as images.",
    **dict.fromkeys((".tar", ".tgz"), "it is a tar file. Unpack it, or give tar://::{} for its images."),
}
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_LIBSVM_LINE = re.compile(r"([\d,]+|[^\s:,;]+)?(\s+qid:\S+)?((^|\s+)\d+:[^\s:,;]+)*+\s*")
_NOT_A_TABLE = re.compile(r"\s*(P[1-6]\s+(#|\d+\s+\d)|%PDF-|<[?!a-zA-Z][^,;\n]*>|\{\s*\"|\[\s*[\[{])")


def is_table(location: Location) -> bool:
    """Tell whether this is a table file or a folder of table parts, and not images or a zarr store."""
    if location.is_dir():
        return is_lake(location, _sniffed)
    if suffix(location.name) in _BY_SUFFIX:
        return True
    try:
        _detect_format(location)
    except InputError:
        return False
    return True


def may_be_a_table(ending: str) -> bool:
    return ending in ("", ".part", *_BY_SUFFIX)


def _detect_format(location: Location, encoding: str | None = None) -> str:
    """Judge by the content before the extension, which is often wrong or absent."""
    head, text = read_head(location, encoding)
    named = _BY_SUFFIX.get(ending := suffix(location.name))
    for magic, name in _BY_MAGIC.items():
        if head.startswith(magic) and (name != "mat" or b"MAT-file" in head[:30]):
            return name
    if head.startswith((b"PK\x03\x04", _OLD_EXCEL)):
        return "npz" if named == "npz" or b".npy" in head[:300] else "excel"
    is_text = len(re.findall(r"[\x00-\x08\x0e-\x19]", text)) <= max(1, len(text) // 200)
    if named in ("parquet", "feather", "npy", "npz", "mat") or (named == "excel" and not is_text):
        return str(named)
    if ending in _OTHER_KINDS:
        raise InputError(f"{location} is not a table or an image: {_OTHER_KINDS[ending].format(location)}")
    # Nearly any bytes pass for UTF-16, but no text begins with the padding of a binary header.
    if not is_text or _NOT_A_TABLE.match(text) or (named is None and "\0" * 8 in text[:256]):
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
    """Open a Location, a pandas, Dask or Arrow table, or a sparse matrix. No rows are streamed yet."""
    check_encoding(options["encoding"])
    return (
        _open_location(data, options) if isinstance(data, Location) else _shaped(_open_object(data), options)
    )


def open_columns(data: Any, options: ReadOptions) -> Columns:
    """Open a Location or a frame, and refuse it unless its columns have names."""
    return _named(open_table(data, options))


def _named(source: Columns | Numbers) -> Columns:
    if isinstance(source, Numbers):
        raise InputError(f"{source.name} has no named columns. Give a table, such as a CSV file.")
    return source


def _shaped(source: Columns | Numbers, options: ReadOptions) -> Columns | Numbers:
    if isinstance(source, Numbers):
        refuse_where(options["where"], source.name)
        return Codes(options["missing"]).from_numbers(source)
    return View.of(source, options, parse_where(options["where"]), decimal_mark(options)).of_table(source)


def decimal_mark(options: ReadOptions) -> str | None:
    return _DECIMALS.get(_tidied(options["format"] or ""))


def _tidied(format: str) -> str:
    return format.strip().lower().lstrip(".")


def _open_object(data: Any) -> Columns | Numbers:
    if hasattr(data, "tocsr"):
        return arrays.open_sparse(data)
    if hasattr(data, "columns"):
        if hasattr(data, "npartitions"):
            return frames.open_dask(data)
        if hasattr(data, "iloc"):
            return frames.open_pandas(data)
        if hasattr(data, "__arrow_c_stream__"):
            return frames.open_arrow(pa.table(data))
    raise InputError(f"A {type(data).__name__} is not a table. Give a path, a DataFrame or a 2-D array.")


def _open_location(location: Location, options: ReadOptions) -> Columns | Numbers:
    with refusing_damage(location):
        if is_glob(location) or location.is_dir():
            lake = find_lake(location, parse_where(options["where"]), _sniffed)
            return _open_lake(
                lake, _format_of(lake.files[0].file, options) if lake.files else "parquet", options
            )
        if not location.exists():
            raise InputError(f"{location} does not exist.")
    if (format := _format_of(location, options)) in COLUMNAR:
        return _open_lake(one_file(location, parse_where(options["where"])), format, options)
    return _shaped(_READERS[format](location, options), options)


def _format_of(location: Location, options: ReadOptions) -> str:
    if (given := options["format"]) is None or decimal_mark(options):
        name = _detect_format(location, options["encoding"])
    else:
        name = "mat" if _tidied(given) == "matlab" else _tidied(given)
        name = name if name in _READERS else _BY_SUFFIX.get(f".{name}", "")
        if not name:
            raise InputError(f"--format {given!r} is not known. {suggestion(given, _FORMATS)}")
    if options["columns"] and name in SELF_NAMED and options["model_schema"] is None:
        raise InputError(f"{location} names its own columns. Leave out --columns.")
    return name


def _sniffed(file: Location) -> str | None:
    try:
        return _detect_format(file)
    except InputError:
        return None


def _open_lake(lake: Lake, format: str, options: ReadOptions) -> Columns:
    if format in COLUMNAR:
        read = partial(_open_part, format, {})
    else:
        read = partial(_open_part, None, options | {"y": None, "groups": None})
    return open_parts(lake, read, options, decimal_mark(options))


def _open_part(format: str | None, options: Any, file: Location) -> Columns:
    """Open a part as it is stored. Each one of text is judged anew: it may have another encoding or separator."""
    return _named(_READERS[format or _format_of(file, options)](file, options))
