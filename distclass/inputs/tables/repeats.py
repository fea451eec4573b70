"""A long column of few values, such as the labels, gathered in about a byte a row."""

import numpy as np
import pyarrow as pa

from distclass.inputs.tables import cells


class Repeats:
    def __init__(self) -> None:
        self.distinct: list[pa.Array] = []  # of each piece, null among them
        self._codes: list[np.ndarray] = []

    def append(self, piece: pa.Array) -> None:
        values = cells.decoded(piece)
        try:
            encoded = values.dictionary_encode(null_encoding="encode")
            values, codes = encoded.dictionary, encoded.indices.to_numpy()
        except pa.ArrowException:  # a type without a hash, or the type of nothing but nulls
            codes = np.arange(len(values))
        self.distinct.append(values)
        self._codes.append(codes.astype(np.min_scalar_type(len(values))))

    def expand(self, values: pa.Array) -> pa.Array:
        """The whole column, given one value for each of `distinct`, joined."""
        encoded = values.dictionary_encode(null_encoding="encode")
        final = encoded.indices.to_numpy().astype(np.min_scalar_type(len(encoded.dictionary)))
        starts = np.cumsum([0, *map(len, self.distinct)])
        pieces = (final[start:][codes] for start, codes in zip(starts, self._codes, strict=False))
        return encoded.dictionary.take(np.concatenate([final[:0], *pieces]))
