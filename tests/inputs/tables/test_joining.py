import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distclass.inputs.tables.joining import match


def joined(ids, keys, folder=None, **how):
    return [[keys[row] for row in rows] for rows in match(ids, keys, folder, **how).rows]


@pytest.mark.parametrize(
    ("id", "key"),
    [
        ("p1/s1/view.jpg", "Chest/train/p1/s1/view.jpg"),
        ("p1/s1/view.jpg", "D:\\anything\\train\\p1\\s1\\view.jpg"),
        ("p1/s1/view.jpg", "../train/p1/s1/view"),
        ("p1/s1/view.jpg", "s1/view.png"),
        (unicodedata.normalize("NFD", "Müller/é.png"), "train/Müller/é.png"),
        ("a/00003.png", "3"),
        ("3.dcm.gz", "003"),
        ("3.png", "3.0"),
        ("scan.left.png", "scan.left"),
        ("slide.svs", "slide"),
        ("slide", "slide.svs"),
        ("scan.png", "scan.nii.gz"),
        ("scan.dcm.png", "scan.dcm"),
    ],
)
def test_what_fits(tmp_path, id, key):
    found = match([id], [key], tmp_path / "train")
    assert (found.rows, found.renamed) == ([[0]], {})


@pytest.mark.parametrize(
    ("id", "key"),
    [
        ("patientB/MLO.png", "patientZ/MLO.png"),
        ("a/s1/view.png", "train/b/s1/view.png"),
        ("007/a.png", "7/a.png"),
        ("P1.left", "P1.right"),
        ("a.mask.png", "a"),
        ("30.png", "3"),
        ("1.2.5", "1.2"),
        ("a.png", ""),
    ],
)
def test_what_does_not_fit(id, key):
    assert joined([id], [key]) == [[]]


@pytest.mark.parametrize(
    ("ids", "keys", "expected"),
    [
        (["3.png", "003.png"], ["3"], [["3"], []]),
        (["03.png", "003.png"], ["3"], [[], []]),
        (["03.png", "x/3.png"], ["3"], [[], ["3"]]),
        (["1.png", "x/1.png"], ["1"], [["1"], []]),
        (["x/1.png", "y/1.png"], ["x/1", "1"], [["x/1"], []]),
        (["a.png", "a.dcm"], ["a"], [["a"], ["a"]]),
        (["a.png", "a.dcm"], ["./a.dcm"], [[], ["./a.dcm"]]),
        (["1.png", "im/1.png"], ["im/1.png", "im/im/1.png"], [[], ["im/im/1.png"]]),
        (["1.png", "im/1.png"], ["1", "im/1"], [["1"], ["im/1"]]),
        (["1.png", "2.png"], ["im/1.png", "test/2.png"], [["im/1.png"], []]),
        (["1.png", "a/1.png"], ["b/1.png", "a/1.png"], [[], ["a/1.png"]]),
        (["1.png"], ["valid/1.png", "im/1.png"], [["im/1.png"]]),
    ],
)
def test_the_longest_fit_wins_and_a_tie_joins_nothing(tmp_path, ids, keys, expected):
    assert joined(ids, keys, tmp_path / "im") == expected


def test_another_name_for_the_folder(tmp_path):
    (own := tmp_path / "valid").mkdir()
    how = ["p/1.png"], ["set/train/p/1.png"], own
    assert (match(*how).rows, match(*how).renamed) == ([[0]], {0: "train"})
    (tmp_path / "train").symlink_to(own)
    assert match(*how).rows == [[0]]
    (tmp_path / "train").unlink()
    (tmp_path / "train").mkdir()
    assert (match(*how).rows, str(match(*how).elsewhere[0])) == ([[]], str(tmp_path / "train"))


def test_what_a_pattern_finds_needs_the_whole_key():
    assert joined(["7_a", "8_a"], ["other/7", "008"], pattern=r"\d") == [[], ["008"]]


paths = st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map(tuple), max_size=6, unique=True)


@given(paths, paths)
def test_against_a_search_of_all_pairs(ids, keys):
    def length(id, key):
        shared = min(len(id), len(key))
        return (shared, id == key) if id[-shared:] == key[-shared:] else None

    offers = {}
    for row, key in enumerate(keys):
        fits = {id: fit for id in ids if (fit := length(id, key))}
        best = [id for id, fit in fits.items() if fit == max(fits.values())]
        if len(best) == 1:
            offers.setdefault(best[0], {})[row] = fits[best[0]]
    expected = [
        [row for row, fit in offers.get(id, {}).items() if fit == max(offers[id].values())] for id in ids
    ]
    assert match([f"{'/'.join(id)}.png" for id in ids], list(map("/".join, keys))).rows == expected
