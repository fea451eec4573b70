"""Tells images, shards and other files apart, by their names where those suffice."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from distclass.errors import InputError
from distclass.images.settings import DICOM_ENDINGS, IMAGE_ENDINGS, has_image_ending
from distclass.inputs.fetching import UnreadableFileError, read_file
from distclass.inputs.tables.conversion.formats import BY_SUFFIX
from distclass.inputs.tables.conversion.streams import suffix
from distclass.inputs.walking import is_hidden, walk
from distclass.store.location import Location

OTHER_FILES = "other files"  # the kind of those that are no images
SHARD_ENDING = r"\.(zip|tgz|tbz2|txz|tar(\.(gz|bz2|xz|zst))?)"
NEVER_DICOM = rf"(?i)\.({'|'.join(each for each in IMAGE_ENDINGS if each not in DICOM_ENDINGS)}|nii\.gz)$"
# Images bear any ending or none, so all but these are opened to see what they are. The last line's would pass
# for TIFF or JPEG: the raw files of cameras, thumbnails and overviews.
_OTHER_ENDINGS = frozenset(
    b".arff .arrow .avi .bak .bz2 .cls .crc .csv .data .db .doc .docx .feather .gz .h5 .htm .html .ini .ipynb "
    b".json .jsonl .libsvm .log .mat .md .md5 .mov .mp4 .npy .npz .ods .parq .parquet .part .pdf .pq .py "
    b".rst .sh .sha256 .svg .tab .tar .tgz .tmp .toml .tsv .txt .xls .xlsb .xlsm .xlsx .xml .xmp .xz "
    b".yaml .yml .zip .zst "
    b".arw .cr2 .dng .nef .pef .ovr .thm".split()
)
_OTHER_NAMES = frozenset({b"_success", b"_metadata", b"_common_metadata", b"dicomdir", b"readme", b"license"})
_NO_DATA = re.compile(r"(?i)\.|(_success|readme|license|thumbs\.db|desktop\.ini)\b")


def may_be_image(path: bytes) -> bool:
    name = path[path.rfind(b"/") + 1 :].lower()
    is_other = name[name.rfind(b".") :] in _OTHER_ENDINGS and not has_image_ending(name)
    return not is_other and name not in _OTHER_NAMES and name[:1] != b"."


def is_image_file(root: Location, path: bytes) -> bool:
    name = (os.fsencode(f"{root.path}/") + path).partition(b"?")[0] if root.is_web else path
    if has_image_ending(name) or not may_be_image(name):
        return has_image_ending(name)
    from distclass.images.decode import HEAD_BYTES, is_image

    with suppress(UnreadableFileError):
        return is_image(os.fsdecode(path), read_file(root, path, HEAD_BYTES))
    return False


def is_named_shard(path: bytes) -> bool:
    """Tell whether a name is that of a tar or a zip, and not of a compressed table."""
    name = os.fsdecode(path)
    return (
        bool(re.search(rf"(?i){SHARD_ENDING}$", name))
        and suffix(name) not in BY_SUFFIX
        and not is_hidden(path)
    )


def kinds_of_files(folder: Location) -> Counter[str]:
    """Count a folder's files by their endings."""
    return Counter(suffix(name) or posixpath.splitext(name)[1] for name in _data_names(folder))


def is_empty(folder: Location) -> bool:
    return not any(_data_names(folder))


def _data_names(folder: Location) -> Iterator[str]:
    """Name a folder's files. Hidden files, markers and a README are no data."""
    names = (os.fsdecode(path).rpartition("/")[2] for path, _, _ in walk(folder))
    return (name for name in names if not _NO_DATA.match(name))


def refuse_other_files(folder: Location, kinds: Counter[str]) -> None:
    """Refuse a folder in which nothing can be read, by the kinds of its files. An empty one passes."""
    from distclass.images.decode import FORMATS

    if kinds:
        held = ", ".join(f"{count:,} {kind or 'without an ending'}" for kind, count in kinds.most_common(5))
        raise InputError(
            f"{folder!r} holds no images ({FORMATS}) and no CSV, Parquet or Feather parts. Its files: {held}"
            f"{', and others' * (len(kinds) > 5)}. Unpack or convert them, or name a table's file."
        )
