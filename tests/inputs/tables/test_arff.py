import pytest

from distclass.errors import InputError

ARFF = r"""% a comment
@RELATION 'a b'
@ATTRIBUTE 'the size' REAL % in mm
@attribute kind{never, NA, 'it\'s, odd', "?"}
@attribute class {1, 0}
@DATA
"""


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
