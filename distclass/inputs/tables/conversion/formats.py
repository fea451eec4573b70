"""Tell a file's format, and name the function that opens it."""

import re
from collections.abc import Callable
from functools import partial

from distclass.errors import InputError, suggestion
from distclass.inputs.tables.columns import ReadOptions
from distclass.inputs.tables.conversion import matrices, records
from distclass.inputs.tables.conversion.arff import convert_arff
from distclass.inputs.tables.conversion.blocks import Blocks
from distclass.inputs.tables.conversion.delimited import SPACES, convert_delimited
from distclass.inputs.tables.conversion.excel import convert_excel
from distclass.inputs.tables.conversion.libsvm import open_libsvm
from distclass.inputs.tables.conversion.streams import read_head, suffix
from distclass.inputs.tables.notation import looks_numeric
from distclass.store.location import Location

SEPARATORS = {"csv": None, "comma": ",", "semicolon": ";", "tsv": "\t", "pipe": "|", "spaces": SPACES}
IN_PLACE = ("parquet", "feather")
# Each takes the file, the options, and the decimal mark if that is stated.
CONVERTERS: dict[str, Callable[[Location, ReadOptions, str | None], Blocks]] = {
    **{name: partial(convert_delimited, separator=separator) for name, separator in SEPARATORS.items()},
    "excel": convert_excel,
    "arff": convert_arff,
    "json": records.convert_json,
    "stata": records.convert_statistics,
    "sas": records.convert_statistics,
}
MATRICES: dict[str, Callable[[Location, ReadOptions], matrices.Numbers]] = {
    "libsvm": open_libsvm,
    "npy": matrices.open_npy,
    "npz": matrices.open_npz,
    "mat": matrices.open_matlab,
}
_DECIMALS = {"decimal-comma": ",", "decimal-point": "."}
_FORMATS = (*IN_PLACE, *CONVERTERS, *MATRICES)
_ENDINGS = {
    "csv": "csv tsv tab data",
    "parquet": "parquet parq pq",
    "feather": "feather arrow",
    "json": "jsonl ndjson",
    "libsvm": "libsvm svm svmlight",
    "excel": "xlsx xlsm xlsb xls ods",
    "stata": "dta",
    "sas": "xpt sas7bdat",
    "mat": "mat matlab",
    **{name: name for name in ("arff", "npy", "npz")},
}
BY_SUFFIX = {f".{ending}": name for name, endings in _ENDINGS.items() for ending in endings.split()}
_BY_MAGIC = {
    rb"PAR1": "parquet",
    rb"ARROW1": "feather",
    rb"\x93NUMPY": "npy",
    rb"MATLAB .{0,15}MAT-file": "mat",
    rb"<stata_dta>": "stata",
    rb"HEADER RECORD\*{7}LIB": "sas",
}
_OTHER_KINDS = {
    ".nii": "it is a NIfTI volume.",
    **dict.fromkeys((".tar", ".tgz"), "it is a tar file. Unpack its table."),
    **dict.fromkeys((".sav", ".zsav", ".por"), "it is a file of SPSS. Save it from there as Stata or CSV."),
    **dict.fromkeys(
        (".rds", ".rda", ".rdata"), "it is a file of R. Save it with write.csv or arrow::write_parquet."
    ),
}
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_LIBSVM_LINE = re.compile(r"([\d,]+|[^\s:,;]+)?(\s+qid:\S+)?((^|\s+)\d+:[^\s:,;]+)*+\s*")
_JSON = re.compile(r'\s*(\[\s*\{\s*"|\{\s*"[^\n]*\}\s*\n\s*\{)')  # an array of objects, or one on each line
_NOT_A_TABLE = re.compile(r"\s*(P[1-6]\s+(#|\d+\s+\d)|%PDF-|<[?!a-zA-Z][^,;\n]*>|\{\s*\"|\[\s*[\[{])")


def decimal_mark(options: ReadOptions) -> str | None:
    return _DECIMALS.get(_asked(options))


def _asked(options: ReadOptions) -> str:
    return (options["format"] or "").strip().lower().lstrip(".")


def format_of(location: Location, options: ReadOptions) -> str:
    """Take the format from --format, or else from the file."""
    if not (asked := _asked(options)) or asked in _DECIMALS:
        return _detect_format(location, options["encoding"])
    if asked not in _FORMATS and f".{asked}" not in BY_SUFFIX:
        raise InputError(
            f"--format {options['format']!r} is not known. {suggestion(asked, [*_FORMATS, *_DECIMALS])}"
        )
    return asked if asked in _FORMATS else BY_SUFFIX[f".{asked}"]


def sniffed(file: Location) -> str | None:
    try:
        return _detect_format(file)
    except InputError:
        return None


def _detect_format(location: Location, encoding: str | None = None) -> str:
    """Judge by the content before the extension, which is often wrong or absent."""
    head, text = read_head(location, encoding)
    named = BY_SUFFIX.get(ending := suffix(location.name))
    for magic, name in _BY_MAGIC.items():
        if re.match(magic, head):
            return name
    if head.startswith((b"PK\x03\x04", _OLD_EXCEL)):
        return "npz" if named == "npz" or b".npy" in head[:300] else "excel"
    is_text = len(re.findall(r"[\x00-\x08\x0e-\x19]", text)) <= max(1, len(text) // 200)
    if named in (*IN_PLACE, "npy", "npz", "mat", "stata", "sas", "json") or (
        named == "excel" and not is_text
    ):
        return str(named)
    if ending in _OTHER_KINDS:
        raise InputError(f"{location} is not a table or an image: {_OTHER_KINDS[ending]}")
    if is_text and _JSON.match(text):
        return "json"
    # Nearly any bytes pass for UTF-16, but no text begins with the padding of a binary header.
    if not is_text or _NOT_A_TABLE.match(text) or (named is None and "\0" * 8 in text[:256]):
        raise InputError(
            f"{location} is not a table that distclass reads. Save it as CSV or Parquet, "
            "or give its --format or --encoding."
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
