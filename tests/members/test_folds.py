import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distclass.errors import DistclassWarning, InputError
from distclass.members.folds import assign_folds, check_folds, stratified_sample


def test_folds_are_stratified_and_seeded():
    labels = np.repeat([0, 1], [80, 20])
    folds = assign_folds(labels, None, 5, seed=3)
    assert [np.bincount(labels[folds == fold]).tolist() for fold in range(5)] == [[16, 4]] * 5
    assert (folds == assign_folds(labels, None, 5, seed=3)).all()
    assert (folds != assign_folds(labels, None, 5, seed=4)).any()


@settings(max_examples=80)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 30)), max_size=8),
    st.integers(2, 6),
    st.integers(0, 99),
)
def test_no_fold_is_empty_no_group_is_parted_and_no_class_leaves_training(extra, count, seed):
    patients = [(label, 1) for label in (0, 0, 1, 1, 2, 2)] + extra
    labels = np.repeat(*zip(*patients, strict=True))
    groups = np.repeat(np.arange(len(patients)), [size for _, size in patients])
    folds = assign_folds(labels, groups, count, seed)
    assert sorted(set(folds)) == list(range(count))
    for fold in range(count):
        assert not set(groups[folds == fold]) & set(groups[folds != fold])
        assert set(labels[folds != fold]) == {0, 1, 2}


@pytest.mark.parametrize(
    ("labels", "groups", "message"),
    [
        ([0] * 9 + [1], None, "Class 'rare' has only one row"),
        ([0] * 6 + [1] * 4, [0, 1, 2, 3, 4, 5, 6, 6, 6, 6], "Class 'rare' has only one group"),
        ([0, 1] * 5, [0] * 10, "All rows are in one group"),
        ([0, 1] * 6, [0, 0, 1, 1, 2, 2] * 2, "there are 3 groups. Use --folds 3"),
        ([0, 1] * 3, None, "the largest class has 3 rows"),
    ],
)
def test_what_cannot_be_folded_is_refused(labels, groups, message):
    with pytest.raises(InputError, match=message):
        check_folds(np.array(labels), groups and np.array(groups), ["common", "rare"], 5)


def test_a_class_rarer_than_the_folds_is_a_warning():
    with pytest.warns(DistclassWarning, match="'rare' has fewer rows than the 5 folds"):
        check_folds(np.array([0] * 9 + [1] * 2), None, ["common", "rare"], 5)


def test_a_sample_keeps_shares_and_rare_classes():
    labels = np.repeat([0, 1, 2], [7000, 2988, 12])
    assert np.bincount(labels[stratified_sample(labels, None, 1000, 0)]).tolist() == [700, 299, 10]


def test_a_sample_takes_whole_groups():
    groups = np.arange(4000) // 4
    rows = stratified_sample(groups % 2, groups, 400, 0)
    assert len(rows) == 400
    assert set(np.bincount(groups[rows])) == {0, 4}


def test_a_sample_of_huge_groups_is_thinned_and_still_has_many():
    groups = np.arange(60_000) // 3000
    rows = stratified_sample(np.arange(60_000) % 2, groups, 500, 0)
    assert len(rows) == 500
    assert len(set(groups[rows])) >= 10
