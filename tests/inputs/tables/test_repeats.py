import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distclass.errors import InputError
from distclass.inputs.tables.repeats import Repeats
from distclass.inputs.tables.role_typing import typed_role

CELLS = [
    (pa.int64(), st.integers(-3, 3)),
    (pa.float64(), st.sampled_from([0.5, 1.0, 2.0, float("nan")])),
    (pa.string(), st.sampled_from(["1", "2.0", "007", "a", " ", "null"])),
    (pa.dictionary(pa.int32(), pa.string()), st.sampled_from(["1", "b"])),
    (pa.bool_(), st.booleans()),
    (pa.null(), st.none()),
]
PIECES = st.one_of(
    st.lists(st.none() | cells, max_size=6).map(lambda values, kind=kind: pa.array(values, kind))
    for kind, cells in CELLS
)


def gathered(pieces):
    repeats = Repeats()
    for piece in pieces:
        repeats.append(piece)
    return repeats


def labels(pieces, spelled=False):
    repeats = gathered(pieces)
    return typed_role(repeats.distinct, "label", "the table", spelled, repeats.expand)


@given(st.lists(PIECES, max_size=4), st.booleans())
def test_typing_the_distinct_labels_equals_typing_them_all(pieces, spelled):
    assert labels(pieces, spelled).equals(typed_role(pieces, "label", "the table", spelled))


def test_more_values_than_a_byte_can_number():
    pieces = [pa.array(range(start, start + size)) for start, size in ((0, 255), (200, 256), (400, 257))]
    assert labels(pieces).equals(pa.concat_arrays(pieces))


def test_an_infinite_label_is_named_by_its_row_in_the_table():
    with pytest.raises(InputError, match="row 6: the label is inf"):
        labels([pa.array([0.5, 0.5, 0.5]), pa.array([0.5, 0.5, np.inf])])


def test_a_label_of_lists_is_refused():
    with pytest.raises(InputError, match="cannot be the label"):
        labels([pa.array([[1], [2]])])


def test_a_row_takes_about_a_byte():
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    repeats = gathered(pa.array(["benign", "malignant"] * 10_000) for _ in range(20))
    held = tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes() - before
    tracemalloc.stop()
    assert len(repeats.distinct) == 20
    assert held < 2 * 400_000
