import io

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from tests.inputs.tables.reading import predict, read, refused, train, warned
from tests.samples import blobs

LIBSVM = "# a comment\n+1 1:0.5 3:2 # another\n-1\n\n1.0 3:1e1\t2:-4\n"


def dumped(X, y, zero_based=False, **options):
    dump_svmlight_file(X, y, stream := io.BytesIO(), zero_based=zero_based, **options)
    return stream.getvalue()


@pytest.mark.parametrize("name", ["plain", "plain.t", "wrong.csv"])
def test_libsvm_is_known_by_its_content(name):
    assert read(LIBSVM, name) == {"1": [0.5, 0, 0], "2": [0, 0, -4], "3": [2, 0, 10], "label": [1, -1, 1]}


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_as_scikit_learn_writes_it(zero_based):
    random = np.random.default_rng(0)
    X, y = random.integers(-1, 2, (30, 9)) * random.integers(1, 99, (30, 9)) / 8, random.integers(3, size=30)
    found = read(dumped(X, y, zero_based, query_id=y + 1), "x")
    assert (found.X.tolist(), found["label"], found["group"]) == (X.tolist(), y.tolist(), (y + 1).tolist())
    assert found.names[0] == ("0" if zero_based else "1")


def test_libsvm_takes_the_width_of_the_model():
    X, y = blobs(30, 3, 2, spread=0.3)
    named, bare = train(dumped(X, y), "x"), train(X, y=y)
    expected = predict(bare, np.array([[0, 0.5, 0]]))["p"]
    unlabelled = predict(named, "2:0.5\n", "x")
    assert (unlabelled["p"], unlabelled["truth"]) == (expected, [None])
    assert predict(bare, "1 2:0.5\n", "x")["p"] == expected
    with warned(r"\b9\b"):
        assert predict(named, "1 2:0.5 9:1\n", "x")["p"] == expected
    with refused(r"\b0\b"):
        predict(named, "1 0:7\n", "x")


def test_libsvm_with_column_options():
    found = read(LIBSVM, "x", drop="3", categorical="2")
    assert found == {"1": [0.5, 0, 0], "2": ["0", "0", "-4"], "label": [1, -1, 1]}
    model = train(LIBSVM + "-1 1:0.25\n1 1:1 2:-4\n-1 1:0.75 2:-4\n", "x", drop="3", categorical="2")
    assert (
        predict(model, "1 1:0.5 2:-4 3:9\n1 1:0.5\n", "x")["p"]
        == predict(model, "1,2,c\n0.5,-4,x\n0.5,0,x\n")["p"]
    )


@pytest.mark.parametrize(
    ("line", "need"),
    [
        ("1 1:x", "'1:x'"),
        ("1 2:1 1:1 2:3", "(row|line) 2"),
        ("1,2 1:1", "label"),
        ("1 99999999999:1", "1,000,000"),
    ],
)
def test_bad_libsvm(line, need):
    with refused("x.svm", need):
        read("1 1:1\n" + line, "x.svm")
