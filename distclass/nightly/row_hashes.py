"""The version of a table's row: a hash of its features, by column name and by value."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from distclass.store.arrays import StoredArray
from distclass.store.schema import Feature, Schema

_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_MISSING = np.uint64(0x7FF8000000000000)  # the usual NaN; it has many other bit patterns
_CELLS_AT_ONCE = 2**16


@dataclass(frozen=True)
class RowHashes:
    """A column that is computed as it is read. Neither the order of columns nor the coding of categories counts."""

    X: StoredArray
    schema: Schema

    @property
    def type(self) -> pa.DataType:
        return pa.string()

    def read(self, rows: range | np.ndarray | None = None) -> pa.Array:
        return self.of(self.X.read(rows))

    def of(self, block: np.ndarray) -> pa.Array:
        return _as_hex(row_hashes(block, self.schema))


def row_hashes(block: np.ndarray, schema: Schema) -> np.ndarray:
    salts = _text_hashes(schema.names)
    categories = {
        place: _category_hashes(f) for place, f in enumerate(schema.features) if f.categories is not None
    }
    hashes, step = np.empty(len(block), np.uint64), max(1, _CELLS_AT_ONCE // len(salts))
    for start in range(0, len(block), step):
        values = block[start : start + step].astype(np.float64) + 0.0  # which makes -0 into 0
        cells = np.where(np.isnan(values), _MISSING, values.view(np.uint64))
        for place, known in categories.items():
            cells[:, place] = known[np.nan_to_num(values[:, place], nan=-1).astype(np.int64)]
        hashes[start : start + step] = _mixed(_mixed(cells) ^ salts).sum(axis=1, dtype=np.uint64)
    return hashes


def _category_hashes(feature: Feature) -> np.ndarray:
    return np.append(_text_hashes(list(feature.categories or ())), _MISSING)


def _text_hashes(texts: list[str]) -> np.ndarray:
    digests = (
        hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest() for text in texts
    )
    return np.frombuffer(b"".join(digests), "<u8")


def _mixed(bits: np.ndarray) -> np.ndarray:
    """The last step of SplitMix64: every bit of the input moves about half of the output's."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def _as_hex(hashes: np.ndarray) -> pa.Array:
    digits = _HEX[(hashes[:, None] >> np.arange(60, -4, -4, dtype=np.uint64)) & np.uint64(15)]
    return pa.array(digits.view("S16").ravel(), pa.binary()).cast(pa.string())
