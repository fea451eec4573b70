"""Reads the members of a shard: a tar, a zip, or a Parquet file of pictures. Nothing is unpacked to disk."""

import io
import os
import posixpath
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from distclass.errors import InputError
from distclass.images.settings import has_image_ending
from distclass.inputs.archives.naming import may_be_image
from distclass.inputs.listing import size_and_version
from distclass.inputs.tables.columns import one_line
from distclass.inputs.tables.conversion.streams import (
    DAMAGE,
    Watched,
    decompressor,
    open_bytes,
    refusing_damage,
)
from distclass.inputs.walking import is_entered, is_hidden
from distclass.store.location import Location
from distclass.store.streaming import open_stream

Wants = Callable[[str, int], bool]  # whether to read a member, given its name and size
LABEL = ".cls"
_BATCH_ROWS, _BATCH_BYTES = 2**10, 2**25
_MOST_SAMPLED_BYTES = 2**28  # of a member, which may be a volume
_SKIPPED_AT_ONCE, _PICTURES_AT_ONCE = 2**20, 16
_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")  # which comes before each member of a zip
_HAS_SIZE_AFTER, _IS_UTF8 = 0x8, 0x800


class Shard(NamedTuple):
    """A file of pictures, or one of some `shares` of it. A tar can only be read whole."""

    file: Location
    name: str  # its path within DATA, with which its ids begin; empty if it is DATA itself
    size: int
    version: Any
    column: str | None = None  # of the pictures, if it is Parquet
    number: int = 0
    shares: int = 1

    def share(self, items: int) -> range:
        return range(items * self.number // self.shares, items * (self.number + 1) // self.shares)


class Member(NamedTuple):
    name: str
    size: int = 0
    content: bytes | None = None  # unless it was not wanted
    link: str | None = None  # the member that it stands for
    error: str | None = None  # of the shard itself, if it has no name


def label_of(name: str, labels: Container[str]) -> str | None:
    """Find a member's `.cls` among some names: by its own less its ending, or else up to its first dot."""
    folder, slash, last = name.rpartition("/")
    stems = (last.rpartition(".")[0] or last, last.partition(".")[0])
    return next((own for stem in stems if (own := folder + slash + stem + LABEL) in labels), None)


def members_of(shard: Shard, wants: Wants) -> Iterator[Member]:
    """Yield the whole members, and then any damage to the shard. One that may not be read fails the job."""
    read = _parquet if shard.column else _zip if shard.file.is_named_zip else _tar
    with refusing_damage(shard.file):
        try:
            yield from read(shard, wants)
        except (FileNotFoundError, PermissionError):
            raise
        except (*DAMAGE, tarfile.TarError, struct.error, ValueError) as error:
            if not shard.number or not isinstance(error, _Unopened):
                yield Member("", error=f"The shard is cut short or damaged ({one_line(error)}).")


def is_wanted(name: str) -> bool:
    """Tell whether a member may be a picture. One without a name is a cell of Parquet."""
    *folders, last = os.fsencode(name).split(b"/")
    return all(map(is_entered, folders)) and may_be_image(last)


def batches_of(members: Iterable[Member]) -> Iterator[list[Member]]:
    batch, size = list[Member](), 0
    for member in members:
        batch.append(member)
        if (size := size + len(member.content or b"")) >= _BATCH_BYTES or len(batch) == _BATCH_ROWS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def has_pictures(file: Location) -> bool:
    """Tell whether any of the first members of a tar or a zip may be a picture."""
    with refusing_damage(file):
        shard = Shard(file, "", *size_and_version(file))
    members = islice(members_of(shard, lambda _name, _size: False), _BATCH_ROWS)
    names = [member.name for member in members if not is_hidden(os.fsencode(member.name))]
    is_lone = len(names) == 1 and names[0] and file.is_named_zip  # as a compressed table is
    return has_image_ending(os.fsencode(names[0])) if is_lone else any(map(is_wanted, names))


def first_pictures(shard: Shard, count: int) -> list[Member]:
    """Read a few members that may be pictures, and no more than one batch."""
    found = members_of(shard, lambda name, size: size <= _MOST_SAMPLED_BYTES and is_wanted(name))
    return next(batches_of(islice((member for member in found if member.content), count)), [])


class _Unopened(ValueError):
    """Damage that every share of a shard meets, and the first reports."""


def _plain(name: str) -> str:
    return posixpath.normpath(name).lstrip("/")


class _Forward:
    """Lets `tarfile` seek forwards in a stream, and remembers what it read last."""

    def __init__(self, stream: Any, wants: Wants) -> None:
        self._stream, self._wants, self._at, self.last = stream, wants, 0, b""

    def read(self, size: int) -> bytes:
        if size < 0 or (size > _SKIPPED_AT_ONCE and not self._wants("", size)):
            raise tarfile.ReadError("a header is too long")
        self.last = self._stream.read(size)
        self._at += len(self.last)
        return self.last

    def seek(self, place: int) -> None:
        while self._at < place and self.read(min(place - self._at, _SKIPPED_AT_ONCE)):
            pass

    def tell(self) -> int:
        return self._at

    def seekable(self) -> bool:
        return True


def _tar(shard: Shard, wants: Wants) -> Iterator[Member]:
    with open_stream(shard.file, shard.size, shard.version) as raw, Watched(raw) as stream:
        magic = raw.peek(10)
        decompress = decompressor(magic)
        source: Any = _Forward(decompress(stream) if decompress else stream, wants)
        tar: Any = tarfile.open(fileobj=source, mode="r:", encoding="utf-8")  # noqa: SIM115
        while info := tar.next():
            name = _plain(info.name)
            if info.isfile():
                # The stream stands at the member's start, and `extractfile` takes as long as a small picture.
                file = tar.extractfile(info) if info.issparse() else source
                content = file.read(info.size) if wants(name, info.size) else None
                if content is not None and len(content) < info.size:
                    raise tarfile.ReadError("unexpected end of data")
                yield Member(name, info.size, content)
            elif info.islnk() or info.issym():
                start = posixpath.dirname(name) if info.issym() else ""
                yield Member(name, link=_plain(posixpath.join(start, info.linkname)))
            tar.members.clear()
        # `tarfile` takes a header that is cut or spoilt for the end. Reading on also has a checksum checked.
        if source.last != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it lacks its end")
        while rest := source.read(_SKIPPED_AT_ONCE):
            if rest.strip(b"\0"):
                raise tarfile.ReadError("it goes on after its end")


def _zip_name(name: str, flags: int) -> str:
    """macOS and Info-ZIP write UTF-8 without saying so, and Windows may part folders with backslashes."""
    with suppress(UnicodeError):
        name = name if flags & _IS_UTF8 else name.encode("cp437").decode()
    return _plain(name.replace("\\", "/"))


def _zip(shard: Shard, wants: Wants) -> Iterator[Member]:
    with shard.file.open() as stream:
        try:
            archive = zipfile.ZipFile(stream)
        except zipfile.BadZipFile as error:
            stream.seek(0)
            yield from () if shard.number else _salvaged(stream, wants)
            raise _Unopened("it lacks its list of members") from error
        files = {
            _zip_name(each.filename, each.flag_bits): each for each in archive.infolist() if not each.is_dir()
        }
        # In the order in which they lie, but with each picture's label beside it
        samples: dict[str, list[str]] = {}
        for name in files:
            samples.setdefault(label_of(name, files) or name, []).append(name)
        share = shard.share(len(samples))
        for name in (name for own in list(samples.values())[share.start : share.stop] for name in own):
            size = files[name].file_size
            try:
                yield Member(
                    name, size, archive.open(files[name]).read(size + 1) if wants(name, size) else None
                )
            except (*DAMAGE, RuntimeError) as error:  # the last if it is encrypted
                yield Member(name, size, error=f"The member cannot be unpacked ({one_line(error)}).")


def _salvaged(stream: Any, wants: Wants) -> Iterator[Member]:
    """Read a zip that lacks its end by the header before each member, for as long as those are whole and sound."""
    while (header := stream.read(_LOCAL_HEADER.size)).startswith(b"PK\3\4"):
        _, flags, method, crc, packed, size, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(header)
        stored = stream.read(name_bytes + extra_bytes)[:name_bytes].decode(
            "utf-8" if flags & _IS_UTF8 else "cp437"
        )
        if flags & _HAS_SIZE_AFTER and method == zipfile.ZIP_DEFLATED:
            inflate, content = zlib.decompressobj(-zlib.MAX_WBITS), b""
            while not inflate.eof and wants("", len(content)) and (chunk := stream.read(2**14)):
                content += inflate.decompress(chunk)
            stream.seek(-len(inflate.unused_data), io.SEEK_CUR)
            crc, size = struct.unpack("<4xI8x", stream.read(16))[0], len(content)
        elif flags & _HAS_SIZE_AFTER or not wants("", max(size, packed)):
            return
        else:
            content = stream.read(packed)
            content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, size + 1) if method else content
        if zlib.crc32(content) != crc:
            return
        if not stored.endswith("/"):
            yield Member(name := _zip_name(stored, flags), size, content if wants(name, size) else None)


def is_of_pictures(kind: pa.DataType) -> bool:
    """Tell whether a column's type can hold pictures: bytes, or Hugging Face's `{bytes, path}`."""
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _parquet(shard: Shard, wants: Wants) -> Iterator[Member]:
    """Name the pictures by their paths if each has its own, and else by their row numbers."""
    with shard.file.open(read_ahead=False) as raw, Watched(raw) as stream:
        try:
            file = pq.ParquetFile(stream, buffer_size=2**23, page_checksum_verification=True)
        except pa.ArrowInvalid as error:
            raise _Unopened("it lacks its footer") from error
        column, groups, footer = str(shard.column), shard.share(file.num_row_groups), file.metadata
        if column not in file.schema_arrow.names or not is_of_pictures(
            kind := file.schema_arrow.field(column).type
        ):
            raise InputError(f"{shard.file} lacks the pictures of column {column!r}, which other parts have.")
        names = list(map(str, range(footer.num_rows)))
        if pa.types.is_struct(kind) and kind.get_field_index("path") >= 0:
            paths = pc.struct_field(
                file.read([f"{column}.path"], use_threads=False)[column], "path"
            ).to_pylist()
            paths = [_plain(path) for path in paths if path]
            names = paths if len(set(paths)) == len(names) else names
        row = sum(footer.row_group(number).num_rows for number in range(groups.start))
        for batch in (
            file.iter_batches(_PICTURES_AT_ONCE, groups, [column], use_threads=False) if groups else ()
        ):
            cells = pc.struct_field(batch[column], "bytes") if pa.types.is_struct(kind) else batch[column]
            for content in (each or b"" for each in cells.to_pylist()):
                yield Member(names[row], len(content), content if wants("", len(content)) else None)
                row += 1


def other_columns(shard: Shard) -> pa.Table:
    """Read what a Parquet shard holds beside its pictures."""
    with open_bytes(shard.file, read_ahead=False) as stream:
        file = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
        names = [name for name in file.schema_arrow.names if name != shard.column]
        return file.read_row_groups(shard.share(file.num_row_groups), names, use_threads=False)
