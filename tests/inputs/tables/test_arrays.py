import io

import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat

from distclass.errors import InputError
from distclass.store.schema import Feature, Schema

X = np.arange(60, dtype=np.float32).reshape(20, 3) % 7
Y = np.arange(20) % 2


def saved(save, *arrays, **named):
    save(stream := io.BytesIO(), *arrays, **named)
    return stream.getvalue()


@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X.astype(">i2"), X > 3])
def test_npy_is_streamed_in_its_own_type(read_text, small_blocks, array):
    found = read_text(saved(np.save, array), "x.npy")
    assert len(found.blocks) == 3 and found.X.dtype == array.dtype.newbyteorder("=")
    assert np.array_equal(found.X, array) and found.schema == Schema.positional(3)


def test_npz_roles_by_name(read_text, small_blocks):
    ids = np.array([f"{n:03d}" for n in range(20)])
    content = saved(np.savez_compressed, X=np.asfortranarray(X), y=Y * 1.0, id=ids, groups=Y + 5, other=Y + 9)
    found = read_text(content, "x.npz")
    assert np.array_equal(found.X, X)
    assert (found.labels, found.ids[7], found.groups[:2]) == (Y.tolist(), "007", [5, 6])
    other = read_text(content, "x.npz", label="other")
    assert other.labels[:2] == read_text(content, "x.npz", model_schema=other.schema).labels[:2] == [9, 10]


@pytest.mark.parametrize("form", ["csr", "coo", "lil", "npz", "mat"])
def test_sparse(read, read_text, small_blocks, form):
    matrix = sparse.csr_matrix(X)
    if form == "npz":
        found = read_text(saved(sparse.save_npz, matrix), "x.npz")
    elif form == "mat":
        found = read_text(saved(savemat, {"X": matrix}), "x.mat")
    else:
        found = read(matrix.asformat(form))
    assert np.array_equal(found.X, X) and len(found.blocks) == 3


def test_matlab_cells_and_characters(read_text):
    variables = {"measured": X[:2], "Y": np.array(["benign", "bad"], dtype=object), "id": ["a", "bcd"]}
    found = read_text(saved(savemat, variables), "x.mat")
    assert (found.X.tolist(), found.labels, found.ids) == (X[:2].tolist(), ["benign", "bad"], ["a", "bcd"])


def test_a_matlab_file_that_would_crash_scipy(read_text):
    content = bytearray(saved(savemat, {"X": X}))
    content[176] = 200  # the type of the array's data, which scipy looks up unchecked
    with pytest.raises(InputError, match="damaged"):
        read_text(bytes(content), "x.mat")


def test_columns_names_an_array(read_text):
    found = read_text(saved(np.save, X[:2]), "x.npy", columns=("a", "b", "label"), categorical=("b",))
    assert found.content == ({"a": [0, 3], "b": ["1", "4"]}, None, [2, 5], None)


def test_an_array_meets_a_model_with_categories_by_value(read_text):
    like = Schema((Feature("a"), Feature("b", ("4", "1")), Feature("c")))
    assert read_text(saved(np.save, X[:2]), "x.npy", model_schema=like).X.tolist() == [[0, 1, 2], [3, 0, 5]]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (saved(np.save, np.array([[Trap()]])), {}, "Python objects"),
        (saved(np.savez, X=X[:1], y=np.array([Trap()])), {}, "'y' holds Python objects"),
        (saved(np.save, X)[:-4], {}, "cut short"),
        (saved(np.save, X).replace(b"(20, 3), }" + b" " * 12, b"(20, 3000000000000), }"), {}, "the limit is"),
        (saved(np.save, Y), {}, r"shape \(20,\)"),
        (saved(np.save, X * 1j), {}, "real numbers"),
        (saved(np.save, X), {"label": "y"}, "--label 'y' names nothing"),
        (saved(np.savez, a=X, b=X), {}, "'a', 'b'. Name the one of features X"),
        (saved(np.savez, X=X.T, y=Y), {}, "3 rows, but 'y' has 20 values. Transpose"),
        (saved(np.savez, X=X, y=np.eye(20)), {}, "one value a row"),
        (saved(np.savez, X=X, id=Y), {}, "'0' is in rows 1 and 3"),
        (saved(np.savez, X=X, y=Y), {"label": "z"}, "no array 'z'"),
        (b"MATLAB 7.3 MAT-file" + bytes(200), {}, "-v7"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(read_text, content, options, message):
    with pytest.raises(InputError, match=message):
        read_text(content, "x", **options)
