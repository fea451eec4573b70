"""The layouts of public archives: each works with an option or two, and says so without them."""

import re
import unicodedata

import numpy as np
import pytest

import distclass
from distclass.errors import DistclassWarning, InputError
from tests.images.samples import saved, stored_values
from tests.inputs.archives.listings import listed
from tests.inputs.archives.pictures import SMALL, stored, write_png
from tests.samples import read

pytestmark = pytest.mark.filterwarnings("error::distclass.errors.DistclassWarning")


def archive(folder, *paths):
    for path in paths:
        write_png(folder / path)
    return folder


def advice(option, *arguments, **options):
    with pytest.warns(DistclassWarning, match=option) as caught:
        listed(*arguments, **options)
    return re.search(f"{option} '(.*?)'", str(caught[0].message))[1]


@pytest.mark.parametrize(
    ("paths", "labels"),
    [
        (["bad/p1/40X/1.png", "bad/p1/100X/2.png", "ok/p2/40X/3.png"], ["bad", "bad", "ok"]),
        (["all/bad/p1/1.png", "all/ok/p2/2.png"], ["bad", "ok"]),
        (["bad/test/1.png", "ok/train/2.png"], ["bad", "ok"]),
        (["bad/1.png", "ok/more/2.png"], ["bad", "ok"]),
    ],
)
def test_folders_that_may_be_no_classes_are_named_with_the_pattern(tmp_path, paths, labels):
    pattern = advice("--label-pattern", archive(tmp_path, *paths))
    assert listed(tmp_path, label_pattern=pattern).labels.to_pylist() == labels


@pytest.mark.parametrize("above", [["", ""], ["all/", "all/"], ["train/", "val/"]])
def test_plain_class_folders_need_no_word(tmp_path, above):
    archive(tmp_path, *(f"{start}{label}/1.png" for start in above for label in ("with_mask", "unknown")))
    assert set(listed(tmp_path, missing="unknown").labels.to_pylist()) == {"with_mask", None}


@pytest.mark.parametrize(
    "mask", ["a/c (1)_mask.png", "a/b_mask_2.png", "Masks/b.png", "a/b-seg.png", "a/mask_b.png"]
)
def test_the_glob_of_the_hint_leaves_out_the_masks(tmp_path, mask):
    glob = advice("--exclude", archive(tmp_path, "a/b (1).png", "a/damask.png", mask))
    found = listed(tmp_path, exclude=glob)
    assert (found.ids.to_pylist(), found.skipped) == (["a/b (1).png", "a/damask.png"], 1)


@pytest.mark.parametrize("glob", ["m*.png", "**/m1.png", "./masks/", "**/masks/**", "MASKS\\*"])
def test_a_star_stays_within_a_name(tmp_path, glob):
    assert listed(archive(tmp_path, "masks/m1.png", "mild/1.png"), exclude=glob).ids.to_pylist() == [
        "mild/1.png"
    ]


def test_exclude_on_workers_in_a_table_of_paths_and_where_it_cannot_apply(tmp_path, client, at_scale):
    paths = [f"{label}/{number}{end}.png" for label in "ab" for number in range(4) for end in ("", "_m")]
    folder, left = archive(tmp_path / "im", *paths), [path for path in paths[:8] if "_m" not in path]
    how = {"exclude": ["*_M.png", "b"], "client": client}
    assert listed(folder, **how).ids.to_pylist() == left
    (table := folder / "t.csv").write_text("path,label\n" + "".join(f"{path},{path[0]}\n" for path in paths))
    assert listed(table, settings={"images.column": "path"}, **how).ids.to_pylist() == left
    with pytest.warns(DistclassWarning, match="--exclude 'c' matches no image"):
        listed(folder, exclude="c", client=client)
    with pytest.raises(InputError, match="leaves no image"):
        listed(folder, exclude="*", client=client)
    with pytest.raises(InputError, match=r"--exclude .* holds features"):
        listed(table, exclude="b")


def test_a_sheet_never_labels_the_folder_beside_its_own(tmp_path):
    (sheet := tmp_path / "train.csv").write_text("path,label\nChest/train/p1/view.png,x\n")
    valid = archive(tmp_path / "valid", "p1/view.png")
    with pytest.warns(DistclassWarning, match="in 'train', and the data's folder is 'valid'.*renamed"):
        assert listed(valid, label_file=sheet).labels.to_pylist() == ["x"]
    assert listed(archive(tmp_path / "train", "p1/view.png"), label_file=sheet).labels.to_pylist() == ["x"]
    with pytest.raises(InputError, match=r"is about the folder .*train', which is not the data's"):
        listed(valid, label_file=sheet)


def test_a_table_of_paths_finds_its_files_by_the_same_ends(tmp_path):
    name = unicodedata.normalize("NFD", "train/Müller/1.png")
    table, how = archive(tmp_path / "Chest", name) / "t.csv", {"settings": {"images.column": "path"}}
    for path in ("train/Müller/1.png", "Chest\\train\\Müller\\1.png", "/gone/Chest/train/Müller/1.png"):
        table.write_text(f"path,label\n{path},x\n")
        found = listed(table, **how)
        assert (found.ids.to_pylist(), found.paths.to_pylist()) == ([path], [name.encode()])
    table.write_text("path,label\nOld/train/Müller/1.png,x\n")
    with pytest.warns(DistclassWarning, match="renamed"):
        assert listed(table, **how).paths.to_pylist() == [name.encode()]
    (tmp_path / "Old").mkdir()
    with pytest.raises(InputError, match="No file in column"):
        listed(table, **how)


@pytest.mark.slow
def test_a_model_remembers_its_patterns_and_its_stretch(tmp_path, client, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(16):
        (file := tmp_path / f"im/P{number // 2}/{number}.png").parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(saved(np.sort(stored_values(12), axis=number // 2 % 2) + number, "PNG"))
    (tmp_path / "l.csv").write_text("who,label\n" + "".join(f"P{each},{each % 2}\n" for each in range(8)))
    how = {
        "label_file": "l.csv",
        "id": "who",
        "id_pattern": r"P\d",
        "group_pattern": r"P\d",
        "client": client,
    }
    with pytest.warns(DistclassWarning, match=r"16 of the 16 images .* sliver.*images\.stretch=true"):
        distclass.ingest("im", "flat", **SMALL, **how)
    how |= {"extractor": "pixels", "settings": {"pixels.size": 2, "images.stretch": True}}
    distclass.ingest("im", "store", **how)
    flat, wide = (stored(name)["P0/0.png"]["X"].astype(float) for name in ("flat", "store"))
    assert np.ptp(wide) > 10 * np.ptp(flat)
    distclass.train("store", "model", members="nb", folds=2, ungrouped=True, client=client)
    with pytest.warns(DistclassWarning, match="that the model was trained on"):
        assert distclass.predict("model", "im", "out", label_file="l.csv", client=client)["known"] == 16
    assert read("out")["label"].equals(read("out")["truth"])
    assert list(read("out")["group"]) == [id[:2] for id in read("out")["id"]]
    with pytest.raises(InputError, match=r"--set images\.stretch=true"):
        distclass.predict("model", "flat", "other", client=client)
    with pytest.raises(InputError, match=r"images\.stretch is False"):
        distclass.predict("model", "im", "other", settings={"images.stretch": False}, client=client)


def test_a_group_pattern_that_finds_nothing_is_refused(tmp_path):
    archive(tmp_path, "a/patient1.png", "b/other.png")
    assert listed(tmp_path, group_pattern=r"patient(\d)").groups.to_pylist() == ["1", None]
    with pytest.raises(InputError, match="--group-pattern 'case' matches nothing"):
        listed(tmp_path, group_pattern="case")
