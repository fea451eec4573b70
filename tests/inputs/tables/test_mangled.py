"""Whatever the bytes, a file is read or refused; and what is written is what is read."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distclass import InputError
from tests.inputs.tables.reading import ANY_WARNING, read, saved

pytestmark = [ANY_WARNING, pytest.mark.slow]

FRAME = pd.DataFrame({"id": ["a", "b", "c"], "x": [1.5, None, 3], "side": list("lrl"), "label": [0, 1, 0]})
CSV = b'Title\nid,x,side,label\n007,1.5,"l, r",a\n008,NA,"two\nlines",b\n009,-2e3,r,a\n'
FILES = {
    "x.csv": CSV,
    "german.csv": b"sep=;\n;x;y;label\n1;1,5;1.200,5;0\n2;2,5;7;1\n",
    "spaces.txt": b'x y label\n1 2 "a b"\n3 4 c\n',
    "wide.csv": CSV.decode().encode("utf-16"),
    "x.csv.gz": gzip.compress(CSV, mtime=0),
    "x.arff": b"@relation r\n@attribute 'a b' real\n@attribute c {x,'y z'}\n@attribute d {0,1}\n@data\n"
    b"1,'y z',0\n{0 2,2 1}\n?,x,1\n",
    "x.svm": b"+1 qid:1 1:0.5 3:2\n-1 qid:2 2:1e-3 # c\n",
    "x.npy": saved(np.save, np.asfortranarray(np.ones((3, 2)))),
    "x.npz": saved(np.savez, X=np.eye(2), y=np.array(["a", "b"])),
    "x.parquet": saved(FRAME.to_parquet),
}
PIECES = [
    b"",
    b"\0",
    b"\xff",
    b"\xe2\x88\x92",
    b"9" * 25,
    b"e999",
    b"inf",
    b"\xd9\xa3",
    *(bytes([c]) for c in b"\n\r\t ,;:.\"'{}%#?-0\\"),
]
EDITS = st.lists(
    st.tuples(st.integers(0, 9999), st.sampled_from([0, 0, 1, 1, 5, 9999]), st.sampled_from(PIECES)),
    max_size=4,
)


@pytest.mark.parametrize("name", FILES)
@settings(max_examples=60)
@given(edits=EDITS)
def test_a_mangled_file_is_read_or_refused(name, edits):
    content = bytearray(FILES[name])
    for start, length, piece in edits:
        start %= len(content) + 1
        content[start : start + length] = piece
    try:
        read(bytes(content), name)
    except InputError as error:
        assert edits and "\n" not in str(error) and len(str(error)) < 700
        assert name in str(error)


NUMBERS = st.none() | st.floats(-1e15, 1e15)
WORDS = st.text("ab \n\t,;\"'#é", max_size=4).map(lambda text: f"w{text}w")


@settings(max_examples=80)
@given(
    rows=st.lists(st.tuples(NUMBERS, WORDS, st.integers(-3, 3)), max_size=8),
    separator=st.sampled_from(",;\t"),
    decimal=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_round_trip(rows, separator, decimal, quoting):
    rows = [(0.25, "w", 0), *rows]
    writer = csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting)
    writer.writerow(["x", "word", "label"])
    writer.writerows(
        ["" if x is None else repr(x).replace(".", decimal), word, label] for x, word, label in rows
    )
    found = read(text.getvalue())
    assert list(zip(found["x"], found["word"], found["label"], strict=True)) == rows
