import numpy as np
import pytest

from distclass.errors import InputError
from distclass.model.recipe import SECTIONS
from distclass.options.settings import parse_sections


def test_values_grids_letter_case_and_nesting():
    found = parse_sections(
        {"Scale": "MinMax", "svm.c": np.array([1, 10]), "knn": {"k": np.int64(3)}}, SECTIONS
    )
    assert (found[""].scale, found["svm"].C, found["knn"].k) == ("minmax", (1, 10), (3,))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"svm.gama": 1}, "no setting 'svm.gama'. Did you mean 'svm.gamma'"),
        ({"svm.C": [1, -2]}, "svm.C cannot be -2"),
        ({"svm.gamma": float("inf")}, "svm.gamma cannot be inf"),
        ({"svm.C": []}, r"svm.C cannot be \[\]"),
        ({"knn.k": 2.5}, "knn.k cannot be 2.5"),
        ({"knn.k": True}, "knn.k cannot be True"),
        ({"knn.metric": "chebyshev"}, "'chebyshev'.*'euclidean', 'manhattan' or 'cosine'"),
        ({"scale": ["none", "minmax"]}, "scale cannot be"),
        ({"chunk_rows": 0}, "chunk_rows cannot be 0"),
    ],
)
def test_a_bad_setting_is_named_with_its_value(given, message):
    with pytest.raises(InputError, match=message):
        parse_sections(given, SECTIONS)
