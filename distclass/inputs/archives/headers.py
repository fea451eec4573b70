"""Reads the headers of an archive's files, to tell what kind of image each is."""

import io
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from itertools import cycle, islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.workspace import Workspace
from distclass.errors import InputError, missing_extra
from distclass.images.picture import CAPTURES, Header
from distclass.images.ranged import ranged
from distclass.images.settings import Images, has_image_ending
from distclass.inputs.archives.archive import Archive, keys_of
from distclass.inputs.archives.extraction import sample_of
from distclass.inputs.archives.members import first_pictures
from distclass.inputs.archives.naming import NEVER_DICOM, OTHER_FILES
from distclass.inputs.fetching import UnreadableFileError, locate, read_file, side_by_side
from distclass.inputs.lookup import Found, compact, look_in
from distclass.store.caches import Cache, Caches, digest_of
from distclass.store.columns import columns_of, with_columns
from distclass.store.location import Location

_DECODERS = (
    "distclass imagecodecs pillow pydicom pyjpegls pylibjpeg pylibjpeg-libjpeg pylibjpeg-openjpeg pylibjpeg-rle "
    "nibabel python-gdcm tifffile"
)
# The columns that a manifest gets from headers
HEADER = pa.schema(
    dict.fromkeys(["kind", "study", "series", "tag"], pa.string())
    | {"slices": pa.int64(), "is_slice": pa.bool_(), "is_ct": pa.bool_()}
)
NIFTI = r"(?i)\.nii(\.gz)?$"
_MAYBE_STACK = rf"{NIFTI}|\.tiff?$"
_ENTRY_ROWS, _SECONDS_A_HEADER = 2**15, 5e-4
FIRST_BYTES = 2**16  # these hold nearly every header
_MOST_BYTES = 2**27  # of a file whose pixels are looked at
_SAMPLED_FILES, _SAMPLED_SHARDS = 100, 8
_RAW_SHARE = 2 / 3  # an export often has each mammogram in both forms, and then those for display count
_one_whole_file = threading.Lock()  # in memory at a time


def header_of(
    content: bytes, file: Location | None = None, tag: str | None = None, looks: bool = False
) -> Header | None:
    """Read the header of a file that begins with this content. Without the `file`, that is all of it."""
    from distclass.images import decode

    stream: IO[bytes] = io.BytesIO(content)
    if file and len(content) == FIRST_BYTES:
        stream = ranged(
            content, lambda: file.info()["size"], file.read_range, FIRST_BYTES * (32 if looks else 1)
        )
    return decode.read_header(stream, found, tag, looks) if (found := decode.format_of(content)) else None


def header_row(header: Header | None) -> dict[str, Any]:
    """Give what a manifest has of a header."""
    own = (header or Header(""))._asdict()
    return {name: own[name] for name in HEADER.names} | {
        "study": own["study"] and digest_of(own["study"])[:16]
    }


def read_headers(
    root: Location, paths: Sequence[bytes], limits: Images | None = None, looks: bool = False
) -> list[Header | None]:
    """Give None for a file that cannot be read, or is no image. Within `limits`, pixels settle `was_misread`."""
    from distclass.images import decode

    def header(path: bytes) -> Header | None:
        with suppress(UnreadableFileError):
            found = header_of(read_file(root, path, FIRST_BYTES), locate(root, path), looks=looks)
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


def described(
    name: str, content: bytes, file: Location | None = None, tag: str | None = None
) -> dict[str, Any]:
    """Give the `header_row` of any file. Its `kind` is None for an ordinary image."""
    from distclass.images import decode

    if not decode.is_image(name, content):
        return header_row(Header("", kind=OTHER_FILES))
    has_header = decode.format_of(content) in ("DICOM", "TIFF", "NIfTI")
    return header_row(header_of(content, file, tag) if has_header else None)


def maybe_dicom(paths: pa.Array) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(paths, NEVER_DICOM), None, "maybe")


def _are_due(stacks: bool, paths: pa.Array) -> pa.Array:
    """Mark, by a text, the files that may be DICOM; or, if `stacks` matter, TIFF or NIfTI."""
    is_stack = pc.and_(pc.match_substring_regex(paths, _MAYBE_STACK), stacks)
    return pc.if_else(is_stack, "maybe", maybe_dicom(paths))


def with_headers(
    workspace: Workspace, archive: Archive, caches: Caches | None, stacks: bool, tag: str | None = None
) -> Archive:
    """Add to the manifest what is `described` of each file that `_are_due`, if any is. A job reads each once."""
    if not len(archive.distinct(workspace, "path", partial(_are_due, stacks))):
        return archive
    cache = caches.open("headers", [decoders(), HEADER.names, tag]) if caches else None
    keys = archive.keyed(workspace) if cache else []
    found = look_in(workspace, keys, cache, HEADER.names) if cache else Found([], {})
    unread = len(archive) - found.rows
    workspace.runner_for(unread * _SECONDS_A_HEADER, [archive.root], [cache.folder] if cache else [])
    read = partial(_with_headers, archive.root, archive.has_paths, stacks, tag, cache, found)
    known = archive.rewritten(workspace, "headers", read)
    if cache:
        compact(workspace, cache, lambda: keys, len(archive), _ENTRY_ROWS)
    return known


def _with_headers(
    root: Location,
    has_paths: bool,
    stacks: bool,
    tag: str | None,
    cache: Cache | None,
    found: Found,
    number: int,
    files: pa.Table,
) -> pa.Table:
    def read(path: bytes) -> dict[str, Any]:
        name = os.fsdecode(path.partition(b"?")[0] if root.is_web else path)
        try:
            return described(name, read_file(root, path, FIRST_BYTES), locate(root, path), tag)
        except UnreadableFileError as error:
            # An archived object may be DICOM, and so must fail as a row. A local file may be a pipe, say.
            return {
                "kind": OTHER_FILES if root.is_local and not has_image_ending(path) else None,
                "error": str(error),
            }

    is_due = pc.and_(
        found.of(number, len(files), "at").is_null(),
        _are_due(stacks, files["path"].combine_chunks()).is_valid(),
    )
    due, columns = files.filter(is_due), HEADER.append(pa.field("error", pa.string()))
    entry = pa.Table.from_pylist(list(side_by_side(root, read, due["path"].to_pylist())), columns)
    if cache and entry["error"].null_count:
        keys = columns_of(keys_of(due, has_paths))
        cache.add(with_columns(entry, keys).filter(entry["error"].is_null()))
    known = {each.name: found.of(number, len(files), each.name, each.type) for each in HEADER}
    return with_columns(
        files,
        {
            name: pc.replace_with_mask(own, is_due, entry[name].combine_chunks())
            for name, own in known.items()
        },
    )


def with_blank_headers(files: pa.Table) -> pa.Table:
    """Add the columns of headers that the manifest lacks, as for pictures whose headers say nothing."""
    blank = {
        each.name: pa.nulls(len(files), each.type) for each in HEADER if each.name not in files.column_names
    }
    files = with_columns(files, blank)
    return with_columns(files, {"is_slice": files["is_slice"].fill_null(False)})


def sample_of_shards(archive: Archive) -> list[Header | None]:
    """Read the first headers of a few shards, as often as each was drawn by its size."""
    shards = archive.shards
    ends, headers = np.cumsum([each.size for each in shards]), list[Header | None]()
    chosen = np.searchsorted(ends, ends[-1] * (np.arange(_SAMPLED_SHARDS) + 0.5) / _SAMPLED_SHARDS)
    for at, times in zip(*np.unique_counts(chosen), strict=True):
        members = first_pictures(shards[at], _SAMPLED_FILES)
        found = (header_of(each.content or b"", looks=True) for each in members)
        headers += islice(cycle(found), times * _SAMPLED_FILES)
        if not has_headers(pa.array([each.name for each in members], pa.string())):
            break
    return headers


def is_for_processing(archive: Archive, of_shards: Callable[[], list[Header | None]]) -> bool | None:
    """Tell whether clearly most images are raw, by a sample that only the listing decides. None if it has none."""
    if archive.shards:
        return _are_mostly_raw(of_shards()) or False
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


def dicom_keyword(name: str) -> str | None:
    """Give the standard spelling of a DICOM tag's name, if it is one."""
    return _dicom_keywords().get(name.strip().casefold())


def _dicom_keywords() -> dict[str, str]:
    """Map the folded names of the DICOM fields that hold a short value to their standard spelling."""
    try:
        from pydicom.datadict import dictionary_VR, keyword_dict
    except ImportError:
        return {}
    return {
        keyword.casefold(): keyword
        for keyword, tag in keyword_dict.items()
        if keyword and not dictionary_VR(tag).startswith(("SQ", "O", "UN"))
    }


def unknown_name(option: str, name: str, archive: str) -> InputError:
    """Make the error for an option that names neither a column nor a tag."""
    keywords = _dicom_keywords()
    nearest = get_close_matches(name.casefold(), keywords, n=1, cutoff=0.85)
    if nearest:
        cure = f"Did you mean {keywords[nearest[0]]!r}?"
    elif keywords:
        cure = "Name a column of the table or of --label-file, or a tag such as PatientID."
    else:
        cure = missing_extra("Reading DICOM tags", "dicom")
    return InputError(f"{option} {name!r} is neither a column nor a DICOM tag of {archive!r}. {cure}")
