import pytest

from tests.inputs.tables.reading import read, refused

ARFF = r"""% a comment
@RELATION 'a b'
@ATTRIBUTE 'the size' REAL % in mm
@attribute kind{never, NA, 'it\'s, odd', "?"}
@attribute class {1, 0}
@DATA
"""


def test_dense_arff():
    found = read(ARFF + "1.5, NA, 0\n% gap\n?,'it\\'s, odd',1 % why\n2,'?',?\n3 ? 1\n", "x.txt")
    assert found.categories == {"kind": ["never", "NA", "it's, odd", "?"]}
    assert found == {
        "the size": [1.5, None, 2, 3],
        "kind": ["NA", "it's, odd", "?", None],
        "label": [0, 1, None, 1],
    }


def test_what_sparse_arff_omits_is_zero_or_the_first_category():
    found = read(ARFF + "{}\n{0 2.5, 1 'it\\'s, odd', 2 0}\n{0 ?}\n", "x.arff")
    assert found == {"the size": [0, 2.5, None], "kind": ["never", "it's, odd", "never"], "label": [1, 0, 1]}


@pytest.mark.parametrize(
    ("text", "needs"),
    [
        (ARFF + "1,often,0", ["row 1", "'kind'", "'often'"]),
        (ARFF + "big,NA,0", ["'big'"]),
        (ARFF + "1,NA", []),
        (ARFF + "1,NA,0,{5}", ["weight"]),
        (ARFF + "{0 1}, {5}", ["weight"]),
        (ARFF + "1,'NA,0", []),
        (ARFF + "{3 1}", []),
        (ARFF + "{0 1, 0 2}", []),
        (ARFF, ["no rows"]),
        (ARFF.replace("REAL", "relational"), ["relational"]),
        (ARFF.replace("@DATA", ""), ["(?i)@data"]),
    ],
    ids=range(11),
)
def test_bad_arff(text, needs):
    with refused("x.arff", *needs):
        read(text, "x.arff")
