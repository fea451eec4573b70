"""Reads the headers of an archive's files, to tell what kind of image each is."""

import io
import os
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from itertools import cycle, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.workspace import Workspace
from distclass.images.picture import CAPTURES, Header
from distclass.images.settings import Images
from distclass.inputs.archives.archive import Archive
from distclass.inputs.archives.extraction import sample_of
from distclass.inputs.archives.members import first_pictures
from distclass.inputs.archives.naming import NEVER_DICOM, OTHER_FILES, has_image_ending
from distclass.inputs.fetching import UnreadableFileError, locate, read_file, side_by_side
from distclass.inputs.lookup import KEYS, Found, compact, look_in
from distclass.store.caches import Cache, Caches, digest_of
from distclass.store.columns import with_columns
from distclass.store.location import Location

_DECODERS = (
    "distclass imagecodecs pillow pydicom pyjpegls pylibjpeg pylibjpeg-libjpeg pylibjpeg-openjpeg pylibjpeg-rle "
    "python-gdcm tifffile"
)
_KIND, _ENTRY_ROWS, _SECONDS_A_HEADER = ["kind", "study"], 2**15, 5e-4
_FIRST_BYTES = 2**16  # these hold nearly every header
_MOST_BYTES = 2**27  # of a file whose pixels are looked at
_SAMPLED_FILES, _SAMPLED_SHARDS = 100, 8
_RAW_SHARE = 2 / 3  # an export often has each mammogram in both forms, and then those for display count
_one_whole_file = threading.Lock()  # in memory at a time


class _Fetched(io.RawIOBase):
    """A file whose first bytes are at hand, and whose others are fetched if they are read."""

    def __init__(self, file: Location, first: bytes) -> None:
        self._file, self._held, self._start, self._at = file, first, 0, 0

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (self._file.info()["size"] if whence == io.SEEK_END else whence * self._at)
        return self._at

    def read(self, size: int = -1) -> bytes:
        stop = self._at + size if size >= 0 else self._file.info()["size"]
        if stop > self._start + len(self._held) or self._at < self._start:
            self._start = self._at
            self._held = self._file.read_range(self._at, max(stop, self._at + _FIRST_BYTES))
        content = self._held[self._at - self._start : stop - self._start]
        self._at += len(content)
        return content


def _header(content: bytes, file: Location | None = None) -> Header | None:
    """Read the header of a file that begins with this content. Without the `file`, that is all of it."""
    from distclass.images import decode

    stream: Any = _Fetched(file, content) if file and len(content) == _FIRST_BYTES else io.BytesIO(content)
    return decode.read_header(stream, found) if (found := decode.format_of(content)) else None


def read_headers(root: Location, paths: Sequence[bytes], limits: Images | None = None) -> list[Header | None]:
    """Give None for a file that cannot be read, or is no image. Within `limits`, pixels settle `was_misread`."""
    from distclass.images import decode

    def header(path: bytes) -> Header | None:
        with suppress(UnreadableFileError):
            found = _header(read_file(root, path, _FIRST_BYTES), locate(root, path))
            if limits and found and found.was_misread is None:
                with _one_whole_file:
                    if len(content := read_file(root, path, _MOST_BYTES)) < _MOST_BYTES:
                        most = limits.max_pixels or decode.DEFAULT_MAX_PIXELS
                        return found._replace(
                            was_misread=decode.pixels_were_misread(content, found.format, most)
                        )
            return found
        return None

    return list(side_by_side(root, header, paths))


def kind_of(name: str, content: bytes, file: Location | None = None) -> tuple[str | None, str | None]:
    """Give the kind of a file, which is None for an ordinary image, and the hash of its DICOM study."""
    if re.search(NEVER_DICOM, name):
        return None, None
    from distclass.images import decode

    if not decode.is_image(name, content):
        return OTHER_FILES, None
    if decode.format_of(content) != "DICOM" or not (header := _header(content, file)):
        return None, None
    return header.kind, header.study and digest_of(header.study)[:16]


def maybe_dicom(paths: pa.Array) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(paths, NEVER_DICOM), None, "maybe")


def with_kinds(workspace: Workspace, archive: Archive, caches: Caches | None) -> Archive:
    """Add to the manifest what `kind_of` says of each file whose name leaves that open. A job reads each once."""
    cache = caches.open("headers", decoders()) if caches else None
    found = look_in(workspace, archive.files.pieces, cache, _KIND) if cache else Found([], {})
    unread = len(archive) - sum(piece.rows for piece in found.pieces.values())
    workspace.runner_for(unread * _SECONDS_A_HEADER, [archive.root], [cache.folder] if cache else [])
    known = archive.rewritten(workspace, "headers", partial(_with_kinds, archive.root, cache, found))
    if cache:
        compact(workspace, cache, lambda: archive.files.pieces, len(archive), _ENTRY_ROWS)
    return known


def _with_kinds(root: Location, cache: Cache | None, found: Found, number: int, files: pa.Table) -> pa.Table:
    def read(path: bytes) -> dict[str, str | None]:
        name = os.fsdecode(path.partition(b"?")[0] if root.is_web else path)
        try:
            return dict(
                zip(
                    _KIND, kind_of(name, read_file(root, path, _FIRST_BYTES), locate(root, path)), strict=True
                )
            )
        except UnreadableFileError as error:
            # An archived object may be DICOM, and so must fail as a row. A local file may be a pipe, say.
            return {
                "kind": OTHER_FILES if root.is_local and not has_image_ending(path) else None,
                "error": str(error),
            }

    is_due = pc.and_(
        found.of(number, len(files), "at").is_null(), maybe_dicom(files["path"].combine_chunks()).is_valid()
    )
    due, texts = files.filter(is_due), pa.schema(dict.fromkeys([*_KIND, "error"], pa.string()))
    entry = pa.Table.from_pylist(list(side_by_side(root, read, due["path"].to_pylist())), texts)
    if cache and entry["error"].null_count:
        cache.add(with_columns(entry, {name: due[name] for name in KEYS}).filter(entry["error"].is_null()))
    known = {name: found.of(number, len(files), name, pa.string()) for name in _KIND}
    return with_columns(
        files,
        {name: pc.replace_with_mask(known[name], is_due, entry[name].combine_chunks()) for name in _KIND},
    )


def is_for_processing(archive: Archive) -> bool | None:
    """Tell whether clearly most images are raw, by a sample that only the listing decides. None if it has none."""
    if shards := archive.shards:
        ends, headers = np.cumsum([each.size for each in shards]), list[Header | None]()
        chosen = np.searchsorted(ends, ends[-1] * (np.arange(_SAMPLED_SHARDS) + 0.5) / _SAMPLED_SHARDS)
        for at, times in zip(*np.unique_counts(chosen), strict=True):
            members = first_pictures(shards[at], _SAMPLED_FILES)
            headers += islice(cycle(_header(each.content or b"") for each in members), times * _SAMPLED_FILES)
            if not has_headers(pa.array([each.name for each in members], pa.string())):
                break
        return _are_mostly_raw(headers) or False
    if not len(archive):
        return None
    paths = sample_of(archive)[0]["path"]
    paths = paths.take(np.random.default_rng(0).permutation(len(paths))[:_SAMPLED_FILES])
    return _are_mostly_raw(read_headers(archive.root, paths.to_pylist())) if has_headers(paths) else False


def _are_mostly_raw(headers: Sequence[Header | None]) -> bool | None:
    raw = [header.for_processing for header in headers if header and header.kind in (None, CAPTURES)]
    return sum(raw) > _RAW_SHARE * len(raw) if raw else None


def has_headers(paths: pa.ChunkedArray) -> bool:
    """Tell whether any of these files may be TIFF or DICOM."""
    return not pc.all(
        pc.match_substring_regex(paths, r"(?i)\.(png|jpe?g?|p[gpn]m|bmp)$"), min_count=0
    ).as_py()


def decoders() -> dict[str, str]:
    """Give the versions of those that are installed. distclass is among them because it sets the default limits."""
    found = {}
    for name in _DECODERS.split():
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found
