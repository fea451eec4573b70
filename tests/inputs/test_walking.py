"""A listing that tasks share is the listing in order."""

import os
import random

import pytest
from distributed import get_task_stream

from distclass.compute.workspace import Workspace
from distclass.inputs.archives.files import list_images
from distclass.store.location import Location


def paths_in(root, client, folder):
    with Workspace(folder / "out", {"client": client}) as workspace:
        return list_images(workspace, root).files.read()["path"].to_pylist()


def random_paths(seed, count):
    """Names around the slash in the order of bytes, where a folder's place differs from that of its name."""
    chance = random.Random(seed)
    folders = ["a", "a-b", "a.b", "a0", "é", "B"]
    paths = ("/".join([*chance.choices(folders, k=chance.randrange(4)), f"a{n}.png"]) for n in range(count))
    return sorted(map(os.fsencode, paths))


LAYOUTS = {
    "mixed": random_paths(0, 200),
    "flat": [b"%04d.png" % number for number in range(200)],
    "a folder each": [b"p%04d/1.png" % number for number in range(200)],
    "one deep folder": [b"a/b/c/%04d.png" % number for number in range(200)],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_listed_in_order_and_spread_over_tasks(layout, tmp_path, client, monkeypatch):
    for name, value in {
        "walking._FEW_NAMES": 0,
        "walking._ENOUGH_FOLDERS": 4,
        "archives.archive.PIECE_ROWS": 50,
        "archives.files._MOST_TASKS": 4,
    }.items():
        monkeypatch.setattr(f"distclass.inputs.{name}", value)
    for path in LAYOUTS[layout]:
        (file := tmp_path / "root" / os.fsdecode(path)).parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    with get_task_stream(client) as tasks:
        assert paths_in(Location.of(tmp_path / "root"), client, tmp_path) == LAYOUTS[layout]
    assert 5 <= sum(task["key"][0].startswith("list-") for task in tasks.data) <= 8
