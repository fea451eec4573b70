"""The bytes and the text of a file, whatever its compression and encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import posixpath
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TextIO

import pyarrow as pa

from distclass.errors import InputError
from distclass.inputs.tables.limits import MAX_LINE
from distclass.inputs.tables.source import one_line
from distclass.store.location import Location

COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")
HEAD_BYTES = 1 << 16
_DAMAGE = (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    stray = error.object[error.start : error.end]
    return "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in stray), error.end


# The first byte that is not UTF-8 may come after gigabytes of ASCII, so the choice is made byte by byte.
codecs.register_error("distclass.cp1252", _as_windows_1252)


def suffix(name: str) -> str:
    """The extension in lower case, under that of any compression."""
    stem, extension = posixpath.splitext(name.lower())
    return posixpath.splitext(stem)[1] if extension in COMPRESSED else extension


@contextmanager
def refusing_damage(name: object, *also: type[Exception]) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{name} does not exist.") from error
    except PermissionError as error:
        raise InputError(f"{name} cannot be read: permission denied.") from error
    except (*_DAMAGE, *also) as error:
        raise InputError(
            f"{name} cannot be read; it may be damaged or cut short ({one_line(error)}). "
            "Copy or save it again."
        ) from error


@contextmanager
def open_bytes(location: Location) -> Iterator[Any]:
    with refusing_damage(location), ExitStack() as stack:
        stream = stack.enter_context(location.open())
        magic = stream.read(10)
        stream.seek(0)
        if magic.startswith(b"\x1f\x8b"):
            stream = stack.enter_context(gzip.GzipFile(fileobj=stream, mode="rb"))
        elif magic.startswith(b"BZh") and magic[4:] == b"1AY&SY":
            stream = stack.enter_context(bz2.BZ2File(stream))
        elif magic.startswith(b"\xfd7zXZ\0"):
            stream = stack.enter_context(lzma.LZMAFile(stream))
        elif magic.startswith(b"\x28\xb5\x2f\xfd"):
            stream = stack.enter_context(pa.CompressedInputStream(stream, "zstd"))
        elif magic.startswith(b"PK") and location.name.lower().endswith(".zip"):
            stream = stack.enter_context(_only_member(location, stream))
        yield stream


def _only_member(location: Location, stream: Any) -> Any:
    with refusing_damage(location, RuntimeError):  # an encrypted member, or an unknown method
        archive = zipfile.ZipFile(stream)
        files = [name for name in archive.namelist() if not name.endswith("/")]
        files = [name for name in files if not posixpath.basename(name).startswith(".")]
        if len(files) != 1:
            raise InputError(f"{location} holds {len(files)} files. Unpack it and name the table.")
        return archive.open(files[0])


def read_head(location: Location) -> bytes:
    with open_bytes(location) as stream:
        return bytes(stream.read(HEAD_BYTES))


def encoding_of(head: bytes) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > 0.4 * len(head) and min(even, odd) < 0.02 * len(head):
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8-sig"


@contextmanager
def open_text(location: Location) -> Iterator[TextIO]:
    """The file as text in which every line ends in a line feed."""
    encoding = encoding_of(read_head(location))
    errors = "distclass.cp1252" if encoding == "utf-8-sig" else "strict"
    with open_bytes(location) as stream:
        yield io.TextIOWrapper(stream, encoding, errors)


def read_line(text: TextIO, name: object) -> str:
    line = text.readline(MAX_LINE + 1)
    if len(line) > MAX_LINE:
        raise InputError(f"{name} has a line of over {MAX_LINE:,} characters, the limit. Is it a table?")
    return line


def numbered_lines(location: Location) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, without padding, each with its number."""
    with open_text(location) as text:
        for number, line in enumerate(iter(lambda: read_line(text, location), ""), start=1):
            if stripped := line.strip():
                yield number, stripped
