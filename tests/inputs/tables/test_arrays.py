"""NumPy, MATLAB and sparse arrays."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.io import savemat

from tests.inputs.tables.reading import predict, read, refused, saved, train

X = np.arange(60, dtype=np.float32).reshape(20, 3) % 7
Y = np.arange(20) % 2


@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X.astype(">i2"), X > 3])
def test_npy_keeps_its_type(array):
    found = read(saved(np.save, array), "x.npy")
    assert found.X.dtype == array.dtype.newbyteorder("=")
    assert np.array_equal(found.X, array) and found.names == ["x0", "x1", "x2"]


def test_npz_roles_by_name():
    ids = np.array([f"{n:03d}" for n in range(20)])
    content = saved(np.savez_compressed, X=np.asfortranarray(X), y=Y * 1.0, id=ids, groups=Y + 5, other=Y + 9)
    found = read(content, "x.npz")
    assert np.array_equal(found.X, X)
    assert (found["label"], found.ids[7], found["group"][:2]) == (Y.tolist(), "007", [5, 6])
    model = train(saved(np.savez, X=X, y=Y, other=Y + 9), "x.npz", label="other")
    assert predict(model, content, "x.npz")["truth"][:2] == [9, 10]


@pytest.mark.parametrize("form", ["csr", "coo", "lil", "npz", "mat"])
def test_sparse(form):
    matrix = sparse.csr_matrix(X)
    files = {"npz": saved(sparse.save_npz, matrix), "mat": saved(savemat, {"X": matrix})}
    assert np.array_equal(read(files.get(form) or matrix.asformat(form), f"x.{form}").X, X)


def test_matlab_cells_and_characters():
    variables = {"measured": X[:2], "Y": np.array(["benign", "bad"], dtype=object), "id": ["a", "bcd"]}
    found = read(saved(savemat, variables), "x.mat")
    assert (found.X.tolist(), found["label"], found.ids) == (X[:2].tolist(), ["benign", "bad"], ["a", "bcd"])


def test_a_matlab_file_that_would_crash_scipy():
    content = bytearray(saved(savemat, {"X": X}))
    content[176] = 200  # the type of the array's data, which scipy looks up unchecked
    with refused("x.mat"):
        read(bytes(content), "x.mat")


def test_columns_names_an_array():
    found = read(saved(np.save, X[:2]), "x.npy", columns="a,b,label", categorical="b")
    assert found == {"a": [0, 3], "b": ["1", "4"], "label": [2, 5]}


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


@pytest.mark.parametrize(
    ("content", "options", "needs"),
    [
        (saved(np.save, np.array([[Trap()]])), {}, ["object"]),
        (saved(np.savez, X=X[:1], y=np.array([Trap()])), {}, ["'y'", "object"]),
        (saved(np.save, X)[:-4], {}, []),
        (saved(np.save, X).replace(b"(20, 3), }" + b" " * 12, b"(20, 3000000000000), }"), {}, []),
        (saved(np.save, Y), {}, [r"\(20,\)"]),
        (saved(np.save, X * 1j), {}, ["real|complex"]),
        (saved(np.save, X), {"label": "y"}, ["--label", "'y'"]),
        (saved(np.savez, a=X, b=X), {}, ["'a'", "'b'", "X"]),
        (saved(np.savez, X=X.T, y=Y), {}, ["'y'", "3", "20"]),
        (saved(np.savez, X=X, y=np.eye(20)), {}, ["'y'"]),
        (saved(np.savez, X=X, id=Y), {}, [r"\b0\b", r"\b1\b", r"\b3\b"]),
        (saved(np.savez, X=X, y=Y), {"label": "z"}, ["'z'"]),
        (b"MATLAB 7.3 MAT-file" + bytes(200), {}, ["-v7"]),
    ],
    ids=range(13),
)
def test_refusals(content, options, needs):
    with refused("matrix", *needs):
        read(content, "matrix", **options)


@pytest.mark.parametrize("order", "CF")
def test_npy_in_zstd(order):
    X = np.asarray(np.arange(12.0).reshape(4, 3) / 2, order=order)
    assert read(pa.compress(saved(np.save, X), "zstd", asbytes=True), "x.npy.zst").X.tolist() == X.tolist()
