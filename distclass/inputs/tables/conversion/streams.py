"""Open a file as bytes or as text, whatever its compression and encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import math
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa

from distclass import messages
from distclass.errors import InputError, StorageError
from distclass.inputs.tables.columns import one_line
from distclass.store.faults import s3_code
from distclass.store.location import Location

COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")
MAX_LINE = 32 << 20  # characters
_CHUNK_BYTES, _PIECE_CHARACTERS = 1 << 16, 8 << 20
DAMAGE = (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)
_ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
_DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}
_NAME_IT = "name its encoding with --encoding, or save it as UTF-8"


def suffix(name: str) -> str:
    """Return the extension in lower case, under that of any compression."""
    stem, extension = posixpath.splitext(name.lower())
    return posixpath.splitext(stem)[1] if extension in COMPRESSED else extension


@contextmanager
def refusing_damage(name: object, *also: type[Exception]) -> Iterator[None]:
    """Turn the errors of a missing or damaged file into messages that name it."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{name} does not exist.") from error
    except PermissionError as error:
        why = "it is archived" if s3_code(error) == "InvalidObjectState" else "permission denied"
        raise InputError(f"{name} cannot be read: {why}.") from error
    except (*DAMAGE, *also) as error:
        raise InputError(
            f"{name} cannot be read; it may be damaged or cut short ({one_line(error)}). "
            "Copy or save it again."
        ) from error


class Watched:
    """Raises a fault of the storage again at the end, since Arrow may have passed on only its text."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._fault: StorageError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int | None = -1) -> Any:
        try:
            return self._file.read(size)
        except StorageError as error:
            self._fault = error
            raise

    def __enter__(self) -> "Watched":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self._fault and isinstance(error, Exception) and error is not self._fault:
            raise self._fault


def decompressor(magic: bytes) -> Any:
    return next((each for start, each in _DECOMPRESSORS.items() if re.match(start, magic)), None)


@contextmanager
def open_bytes(location: Location, read_ahead: bool = True) -> Iterator[Any]:
    """Open a file, and decompress it if its first bytes say so."""
    with refusing_damage(location), ExitStack() as stack:
        stream: Any = stack.enter_context(Watched(stack.enter_context(location.open(read_ahead))))
        magic = stream.read(10)
        stream.seek(0)
        if decompress := decompressor(magic):
            stream = stack.enter_context(decompress(stream))
        if magic.startswith(b"PK") and location.is_named_zip:
            stream = stack.enter_context(_only_member(location, stream))
        yield stream


def _only_member(location: Location, stream: Any) -> Any:
    with refusing_damage(location, RuntimeError):  # an encrypted member, or an unknown method
        archive = zipfile.ZipFile(stream)
        # Neither a folder nor a hidden file
        files = [name for name in archive.namelist() if re.search(r"(^|/)[^./][^/]*$", name)]
        if len(files) != 1:
            raise InputError(f"{location} holds {len(files)} files. Unpack it and name the table.")
        return archive.open(files[0])


def read_head(location: Location, encoding: str | None) -> tuple[bytes, str]:
    """Return a file's first bytes, and enough of their text to tell the format by."""
    with open_bytes(location, read_ahead=False) as stream:
        head = _chunk(stream).removeprefix(codecs.BOM_UTF8)
    return head, head.decode(encoding or _detect(head), "replace").removeprefix("\ufeff")


def check_encoding(name: str | None) -> None:
    try:
        b"text".decode(name or "ascii", "replace")
    except (LookupError, ValueError) as error:
        raise InputError(
            f"--encoding {name!r} is not a text encoding. Give one such as utf-8, utf-16-le or cp1250."
        ) from error


def _chunk(stream: Any) -> bytes:
    """Read on, and end between two characters in any encoding that is detected."""
    pieces = [stream.read(_CHUNK_BYTES)]
    while not pieces[-1][-2:].isascii() and len(pieces) < _CHUNK_BYTES:
        pieces.append(stream.read(4))
    return b"".join(pieces)


def _detect(sample: bytes) -> str:
    """Ask charset-normalizer for the encoding. If none fits it is UTF-8, whose decoder then says what is wrong."""
    from charset_normalizer import from_bytes

    # Nearly any bytes are valid UTF-16, but there the separators and line ends hold zero bytes.
    candidates = _ENCODINGS if sample.count(0) > 1 else _ENCODINGS[:2]
    if sample.startswith(codecs.BOM_UTF8):
        candidates = _ENCODINGS[:1]
    # A table is no prose: by the default threshold, many a one is too chaotic for any encoding.
    matches = from_bytes(sample, threshold=math.inf, cp_isolation=candidates, preemptive_behaviour=False)
    best = matches[0].encoding if matches else "utf_8"
    # In a few symbols it may find "Âµ" tidier than "µ".
    return "utf_8" if best == "cp1252" and "utf_8" in (match.encoding for match in matches) else best


def _decoded(location: Location, encoding: str | None, cure: str) -> Iterator[str]:
    """Decode a file. The first bytes that are not ASCII settle the encoding, however late they come."""
    decoder, lines = None, io.IncrementalNewlineDecoder(None, translate=True)
    with open_bytes(location) as stream:
        try:
            for number, chunk in enumerate(iter(lambda: _chunk(stream), b"")):
                if decoder is None and (encoding or not chunk.isascii() or (b"\0" in chunk and not number)):
                    decoder = codecs.getincrementaldecoder(found := encoding or _detect(chunk))()
                    if found == "cp1252" and not encoding:
                        messages.warn(
                            f"{location} is not UTF-8, so it is read as Windows-1252. If that is wrong, {cure}."
                        )
                content = chunk if number else chunk.removeprefix(codecs.BOM_UTF8)
                text = lines.decode(decoder.decode(content) if decoder else content.decode())
                yield text if number else text.removeprefix("\ufeff")
            yield lines.decode(decoder.decode(b"", True) if decoder else "", True)
        except UnicodeError as error:
            raise InputError(
                f"{location} cannot be decoded ({one_line(error)}). To read it, {cure}."
            ) from error


def read_text(location: Location, encoding: str | None = None, cure: str = _NAME_IT) -> Iterator[str]:
    """Yield a file's text in large pieces of whole lines, each of which ends in a line feed."""
    held, size = list[str](), 0
    for text in _decoded(location, encoding, cure):
        if (size := size + len(text)) > _PIECE_CHARACTERS and (end := text.rfind("\n") + 1):
            yield "".join([*held, text[:end]])
            held, text, size = [], text[end:], len(text) - end
        elif size > _PIECE_CHARACTERS + MAX_LINE:
            raise InputError(
                f"{location} has a line of over {MAX_LINE:,} characters, the limit. Is it a table?"
            )
        held.append(text)
    if last := "".join(held):
        yield last if last.endswith("\n") else last + "\n"


def read_lines(location: Location, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not blank, without padding, each after its number."""
    lines = (line.strip() for text in read_text(location, encoding) for line in io.StringIO(text))
    return ((number, line) for number, line in enumerate(lines, start=1) if line)
