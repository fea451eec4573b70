"""64-bit hashes of rows, groups and images. Caches and models store them, so their values never change."""

import hashlib
import re
from collections.abc import Iterable
from decimal import Decimal

import numpy as np
import pyarrow as pa

from distclass.store.schema import Schema

_MISSING = np.uint64(0x7FF8000000000000)  # the usual NaN; it has many other bit patterns
_CELLS_AT_ONCE = 2**16
_NUMBER = re.compile(r"[+-]?[0-9]+(?:\.[0-9]*)?")


def row_hashes(block: np.ndarray, schema: Schema) -> np.ndarray:
    """Hash each row by names and values. Neither the order of columns nor the coding of categories counts.

    The hashes of a row's parts add up to that of the whole.
    """
    salts = _text_hashes(schema.names)
    categories = {
        place: np.append(_text_hashes(feature.categories), _MISSING)
        for place, feature in enumerate(schema.features)
        if feature.categories is not None
    }
    hashes, step = np.empty(len(block), np.uint64), max(1, _CELLS_AT_ONCE // len(salts))
    for start in range(0, len(block), step):
        values = block[start : start + step].astype(np.float64) + 0.0  # which makes -0 into 0
        cells = np.where(np.isnan(values), _MISSING, values.view(np.uint64))
        for place, known in categories.items():
            cells[:, place] = known[np.nan_to_num(values[:, place], nan=-1).astype(np.int64)]
        hashes[start : start + step] = _mixed(_mixed(cells) ^ salts).sum(axis=1, dtype=np.uint64)
    return hashes


def group_hashes(groups: pa.Array) -> np.ndarray:
    """Hash each group by its value. None may be null."""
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


def _mixed(bits: np.ndarray) -> np.ndarray:
    """Apply the last step of SplitMix64, in which every bit of the input moves about half of the output's."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
