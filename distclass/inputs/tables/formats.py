"""Tell what a file, a folder of parts or an object is, and open it with the right reader."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from distclass import messages
from distclass.errors import InputError, quoted, suggestion
from distclass.inputs.tables import arrays, frames
from distclass.inputs.tables.arff import open_arff
from distclass.inputs.tables.cells import looks_numeric
from distclass.inputs.tables.columns import Batch, Columns, Names, Numbers, ReadOptions, Request
from distclass.inputs.tables.delimited import SPACES, open_delimited
from distclass.inputs.tables.excel import open_excel
from distclass.inputs.tables.libsvm import open_libsvm
from distclass.inputs.tables.streams import check_encoding, read_head, refusing_damage, suffix
from distclass.store.location import Location

_SEPARATORS = {"csv": None, "comma": ",", "semicolon": ";", "tsv": "\t", "pipe": "|", "spaces": SPACES}
_READERS: dict[str, Callable[[Location, ReadOptions], Columns | Numbers]] = {
    **{name: partial(open_delimited, separator=separator) for name, separator in _SEPARATORS.items()},
    "parquet": frames.open_parquet,
    "feather": frames.open_feather,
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
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_LIBSVM_LINE = re.compile(r"([\d,]+|[^\s:,;]+)?(\s+qid:\S+)?((^|\s+)\d+:[^\s:,;]+)*+\s*")
_NOT_A_TABLE = re.compile(r"\s*(P[1-6]\s+(#|\d+\s+\d)|%PDF-|<[?!a-zA-Z][^,;\n]*>|\{\s*\"|\[\s*[\[{])")

_PARQUET = (".parquet", ".parq", ".pq")
_PARTS = (*_PARQUET, ".csv", ".tsv", ".part")
_COMPANIONS = (".txt", ".md", ".json", ".crc", ".yaml", ".yml", ".toml", ".log", ".ini")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

_Keys = dict[str, str]  # from the key=value folders above a part


def is_table(location: Location) -> bool:
    """Tell whether this is a table file or a folder of table parts, and not images or a zarr store."""
    if location.is_dir():
        return bool(_list_parts(location, {}))
    if suffix(location.name) in _BY_SUFFIX:
        return True
    try:
        _detect_format(location)
    except InputError:
        return False
    return True


def _detect_format(location: Location, encoding: str | None = None) -> str:
    """Judge by the content before the extension, which is often wrong or absent."""
    head, text = read_head(location, encoding)
    named = _BY_SUFFIX.get(suffix(location.name))
    for magic, name in _BY_MAGIC.items():
        if head.startswith(magic) and (name != "mat" or b"MAT-file" in head[:30]):
            return name
    if head.startswith((b"PK\x03\x04", _OLD_EXCEL)):
        return "npz" if named == "npz" or b".npy" in head[:300] else "excel"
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
    """Open a Location, a pandas, Dask or Arrow table, or a sparse matrix. No rows are streamed yet."""
    check_encoding(options["encoding"])
    source = _open_location(data, options) if isinstance(data, Location) else _open_object(data)
    mark = decimal_mark(options)
    return replace(source, decimal=mark) if mark and isinstance(source, Columns) else source


def open_columns(data: Any, options: ReadOptions) -> Columns:
    """Open a Location or a frame, and refuse it unless its columns have names."""
    source = open_table(data, options)
    if isinstance(source, Numbers):
        raise InputError(f"{source.name} has no named columns. Give a table, such as a CSV file.")
    return source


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
        if not location.exists():
            raise InputError(f"{location} does not exist.")
        if location.is_dir():
            return _open_parts(location, options)
    if (given := options["format"]) is None or decimal_mark(options):
        name = _detect_format(location, options["encoding"])
    else:
        name = "mat" if _tidied(given) == "matlab" else _tidied(given)
        name = name if name in _READERS else _BY_SUFFIX.get(f".{name}", "")
        if not name:
            raise InputError(f"--format {given!r} is not known. {suggestion(given, _FORMATS)}")
    if options["columns"] and name in SELF_NAMED and options["model_schema"] is None:
        raise InputError(f"{location} names its own columns. Leave out --columns.")
    return _READERS[name](location, options)


def _list_parts(folder: Location, keys: _Keys) -> list[tuple[Location, _Keys]] | None:
    """List the parts in natural order. Return None if the folder also holds other things, such as images."""
    parts = []
    for name in sorted(folder.children(), key=_natural):
        if (
            name.startswith((".", "_"))
            or suffix(name) in _COMPANIONS
            or name.upper() in ("README", "LICENSE")
        ):
            continue
        if "=" in name and (folder / name).is_dir():
            key, _, value = name.partition("=")
            below = _list_parts(folder / name, {**keys, unquote(key): unquote(value)})
            if below is None:
                return None
            parts += below
        elif suffix(name) in _PARTS:
            parts.append((folder / name, keys))
        else:
            return None
    return parts


def _natural(name: str) -> list[str | int]:
    """Make a sort key by which part.2 comes before part.10."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]+)", name))]


def _open_parts(folder: Location, options: ReadOptions) -> Columns:
    """Open a folder of CSV or Parquet parts, as Spark, Dask and Hive write them, as one table."""
    listed = _list_parts(folder, {})
    if not listed:
        raise InputError(f"{folder} is not a folder of only CSV or Parquet parts. Name the table's file.")
    if len({suffix(file.name) in _PARQUET for file, _ in listed}) > 1:
        raise InputError(f"{folder} holds both CSV and Parquet files. Name one file, or keep one kind there.")
    parts = [(file, keys) for file, keys in listed if file.fs.size(file.path)] or listed[:1]

    @cache
    def part(number: int) -> Columns:
        file, keys = parts[number]
        return _with_keys(open_columns(file, options), keys)

    def batches(request: Request) -> Iterator[Batch]:
        for number in range(len(parts)):
            yield from _aligned(part(number), part(0), request)

    if len(parts) > 1:
        messages.note(f"{folder}: reading {quoted([file.name for file, _ in parts], most=3)} as one table.")
    return replace(part(0), name=str(folder), batches=batches)


def _with_keys(source: Columns, keys: _Keys) -> Columns:
    keys = {key: value for key, value in keys.items() if key not in source.names}

    def batches(request: Request) -> Iterator[Batch]:
        stored = [name for name in request.columns if name not in keys] or source.names[:1]
        for batch in source.batches(replace(request, columns=stored)):
            constants = {key: pa.repeat(_key_value(value, source), batch.rows) for key, value in keys.items()}
            yield replace(batch, columns={**batch.columns, **constants})

    return replace(source, names=[*source.names, *keys], batches=batches) if keys else source


def _key_value(text: str, source: Columns) -> pa.Scalar:
    if not source.spelled and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
        return pa.scalar(int(text))
    return pa.scalar(None if text == _HIVE_NULL else text, pa.string())


def _aligned(part: Columns, first: Columns, request: Request) -> Iterator[Batch]:
    """Yield a part's batches under the first part's names, whatever its order and letter case."""
    names = Names(part.name, part.names)
    own = {name: found for name in first.names if (found := names.find(name)) is not None}
    matched = set(own.values())
    odd = [name for name in first.names if name not in own] + [n for n in part.names if n not in matched]
    if odd:
        raise InputError(
            f"{part.name} and {first.name} differ in the columns {quoted(odd)}. "
            "The parts in a folder must have the same columns."
        )
    numbers = frozenset(own[name] for name in request.numbers)
    for batch in part.batches(Request([own[name] for name in request.columns], numbers, request.decimal)):
        yield replace(batch, columns={name: batch.columns[own[name]] for name in request.columns})
