import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from distclass.errors import DistclassWarning, InputError
from distclass.store.schema import Schema

ARFF = r"""% a comment
@RELATION 'a b'
@ATTRIBUTE 'the size' REAL % in mm
@attribute kind{never, NA, 'it\'s, odd', "?"}
@attribute class {1, 0}
@DATA
"""
LIBSVM = "# a comment\n+1 1:0.5 3:2 # another\n-1\n\n1.0 3:1e1\t2:-4\n"


def test_dense_arff(read_text):
    found = read_text(ARFF + "1.5, NA, 0\n% gap\n?,'it\\'s, odd',1 % why\n2,'?',?\n3 ? 1\n", "x.txt")
    assert found.features[1].categories == ("never", "NA", "it's, odd", "?")
    assert found.columns == {"the size": [1.5, None, 2, 3], "kind": ["NA", "it's, odd", "?", None]}
    assert found.labels == [0, 1, None, 1]


def test_what_sparse_arff_omits_is_zero_or_the_first_category(read_text, small_blocks):
    found = read_text(ARFF + "{}\n{0 2.5, 1 'it\\'s, odd', 2 0}\n{0 ?}\n", "x.arff")
    assert found.content[::2] == (
        {"the size": [0, 2.5, None], "kind": ["never", "it's, odd", "never"]},
        [1, 0, 1],
    )


def test_arff_without_rows_keeps_its_categories(read_text):
    assert read_text(ARFF, "x.arff").levels == [0, 4]


def test_the_last_attribute_is_no_label_if_the_model_needs_it(read_text):
    like = read_text(ARFF + "1,NA,0\n", "x.arff").schema
    found = read_text(
        ARFF.replace("@attribute class {1, 0}\n", "") + "1,never\n", "x.arff", model_schema=like
    )
    assert (found.X.tolist(), found.labels) == ([[1, 0]], None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ARFF + "1,often,0", r"row 1 \(line 7\), column 'kind': 'often' is not among"),
        (ARFF + "big,NA,0", "'big' is not a number"),
        (ARFF + "1,NA", "has 2 values, but 3"),
        (ARFF + "1,NA,0,{5}", "weight"),
        (ARFF + "{0 1}, {5}", "weight"),
        (ARFF + "1,'NA,0", "quotes"),
        (ARFF + "{3 1}", "index from 0 to 2"),
        (ARFF + "{0 1, 0 2}", "used once"),
        (ARFF.replace("REAL", "relational"), "line 3.*relational"),
        (ARFF.replace("@DATA", ""), "no @data"),
    ],
    ids=lambda value: value[-12:],
)
def test_bad_arff(read_text, text, message):
    with pytest.raises(InputError, match=message):
        read_text(text, "x.arff")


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
