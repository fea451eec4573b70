"""64-bit hashes of rows, groups and images. Caches and models store them, so their values never change."""

import hashlib
import re
from collections.abc import Iterable
from decimal import Decimal

import numpy as np
import pyarrow as pa

from distclass.kernels.hashing import hash_rows
from distclass.kernels.jit import read_only, strips
from distclass.store.schema import Schema

_CELLS_AT_ONCE = 2**16
_NUMBER = re.compile(r"[+-]?[0-9]+(?:\.[0-9]*)?")


def row_hashes(block: np.ndarray, schema: Schema) -> np.ndarray:
    """Hash each row by names and values. Neither the order of columns nor the coding of categories counts.

    The hashes of a row's parts add up to that of the whole.
    """
    salts, known = _text_hashes(schema.names), [each.categories for each in schema.features]
    categories = _text_hashes(text for texts in known for text in texts or ())
    starts = np.cumsum([0, *(len(texts or ()) for texts in known)])[:-1]
    starts[[texts is None for texts in known]] = -1
    hashes, step = np.empty(len(block), np.uint64), max(1, _CELLS_AT_ONCE // len(salts))
    for rows in strips(len(block), step):
        values = read_only(block[rows], np.float64)
        hashes[rows] = hash_rows(values, salts, starts, categories)
    return hashes


def group_hashes(groups: pa.Array) -> np.ndarray:
    """Hash each group by its value, as a model of format 2 did. None may be null."""
    encoded = groups.dictionary_encode()
    texts = map(by_value, encoded.dictionary.cast(pa.string()).to_pylist())
    return _text_hashes(texts)[encoded.indices.to_numpy()]


def file_hashes(ids: pa.Array, versions: pa.Array) -> np.ndarray:
    """Hash each image by its id and its `source_version`."""
    pairs = zip(ids.to_pylist(), versions.to_pylist(), strict=True)
    return _text_hashes(f"{name}\0{version}" for name, version in pairs)


def by_value(text: str) -> str:
    """Spell a number in one way: one file may hold as the number 7 what another holds as the text 007."""
    if not _NUMBER.fullmatch(text):
        return text
    above, below = Decimal(text).as_integer_ratio()
    return f"+{above:x}/{below:x}"


def _text_hashes(texts: Iterable[str]) -> np.ndarray:
    digests = (
        hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest() for text in texts
    )
    return np.frombuffer(b"".join(digests), "<u8")
