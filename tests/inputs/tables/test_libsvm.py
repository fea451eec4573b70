import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from distclass.errors import DistclassWarning, InputError
from distclass.store.schema import Schema

LIBSVM = "# a comment\n+1 1:0.5 3:2 # another\n-1\n\n1.0 3:1e1\t2:-4\n"


@pytest.mark.parametrize("name", ["plain", "plain.t", "wrong.csv"])
def test_libsvm_is_known_by_its_content(read_text, name):
    assert read_text(LIBSVM, name).content == (
        {"1": [0.5, 0, 0], "2": [0, 0, -4], "3": [2, 0, 10]},
        None,
        [1, -1, 1],
        None,
    )


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_as_scikit_learn_writes_it(read, tmp_path, small_blocks, zero_based):
    random = np.random.default_rng(0)
    X, y = random.integers(-1, 2, (30, 9)) * random.integers(1, 99, (30, 9)) / 8, random.integers(3, size=30)
    dump_svmlight_file(X, y, str(tmp_path / "x"), zero_based=zero_based, query_id=y + 1)
    found = read(tmp_path / "x")
    assert (found.X.tolist(), found.labels, found.groups) == (X.tolist(), y.tolist(), (y + 1).tolist())
    assert found.names[0] == ("0" if zero_based else "1")


def test_libsvm_takes_the_width_of_the_model(read_text):
    like = read_text(LIBSVM).schema
    unlabelled = read_text("2:7\n", model_schema=like)
    assert (unlabelled.X.tolist(), unlabelled.labels, unlabelled.names) == ([[0, 7, 0]], None, like.names)
    assert read_text("1 2:7\n", model_schema=Schema.positional(4)).X.tolist() == [[0, 7, 0, 0]]
    with pytest.warns(DistclassWarning, match="up to 9"):
        assert read_text("1 2:7 9:1\n", model_schema=like).X.tolist() == [[0, 7, 0]]
    with pytest.raises(InputError, match="counts its features from 0"):
        read_text("1 0:7\n", model_schema=like)


def test_libsvm_with_column_options(read_text):
    found = read_text(LIBSVM, drop=("3",), categorical=("2",))
    assert found.content == ({"1": [0.5, 0, 0], "2": ["0", "0", "-4"]}, None, [1, -1, 1], None)
    assert read_text(LIBSVM, model_schema=found.schema).content == found.content


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 1:x", "line 2: '1:x' is not INDEX:NUMBER"),
        ("1 2:1 1:1 2:3", "line 2: index 2 occurs twice"),
        ("1,2 1:1", "several labels"),
        ("1 99999999999:1", "the limit is 1,000,000"),
    ],
)
def test_bad_libsvm(read_text, line, message):
    with pytest.raises(InputError, match=message):
        read_text("1 1:1\n" + line, "x")
