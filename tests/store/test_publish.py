import fsspec
import pytest

from distclass.errors import InputError
from distclass.store.location import Location
from distclass.store.publish import Output, check_target, publishing, temporary_folder
from tests.samples import run_python
from tests.store.moments import at_every_moment

KIND = Output("a thing", lambda at: "done" in at.children(), "done")


@pytest.fixture(params=["file system", "object store"])
def parent(request, tmp_path):
    if request.param == "file system":
        return Location.of(tmp_path)
    fsspec.filesystem("memory").makedirs(f"/{tmp_path.name}", exist_ok=True)
    return Location.of(f"memory://{tmp_path.name}")


def publish(target, *names, overwrite=False, fail=False):
    with publishing(target, KIND, overwrite) as folder:
        for name in (*names, "done"):
            (folder / name).write_bytes(b"x")
        assert not set(names) & set(target.children() if target.exists() else ())
        if fail:
            raise KeyboardInterrupt


def test_overwriting_leaves_nothing_of_the_old(parent):
    publish(parent / "out", "a", "b")
    publish(parent / "out", "c", overwrite=True)
    assert (parent / "out").children() == ["c", "done"]
    assert parent.children() == ["out"]


@pytest.mark.parametrize("name", ["out*", "out[12]", "x[1]/out?"])
def test_a_name_is_never_a_pattern(parent, name):
    publish(parent / "out1", "mine")
    publish(parent / name, "a")
    publish(parent / name, "b", overwrite=True)
    assert (parent / name).children() == ["b", "done"]
    assert (parent / "out1").children() == ["done", "mine"]
    assert len(parent.children()) == 2


def test_a_private_folder_stays_private_and_the_working_folder_is_refused(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir(mode=0o700)
    publish(Location.of(tmp_path / "out"), "a")
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o700
    monkeypatch.chdir(tmp_path / "out")
    with pytest.raises(InputError, match="is the working folder"):
        publish(Location.of("."), "b", overwrite=True)


def test_a_failure_keeps_the_old_output(parent):
    publish(parent / "out", "a")
    with pytest.raises(KeyboardInterrupt):
        publish(parent / "out", "b", overwrite=True, fail=True)
    assert (parent / "out").children() == ["a", "done"]
    assert parent.children() == ["out"]


def test_a_failure_removes_the_parents_that_it_made(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        publish(Location.of(tmp_path / "new" / "deep" / "out"), fail=True)
    assert not list(tmp_path.iterdir())


def test_an_output_that_appears_meanwhile_is_not_replaced(tmp_path):
    with (
        pytest.raises(InputError, match="never replaced"),
        publishing(Location.of(tmp_path / "out"), KIND, True),
    ):
        (tmp_path / "out").write_text("mine")
    assert (tmp_path / "out").read_text() == "mine"


def test_a_link_is_followed_and_stays_a_link(tmp_path):
    publish(Location.of(tmp_path / "real"), "a")
    (tmp_path / "link").symlink_to(tmp_path / "real")
    publish(Location.of(tmp_path / "link"), "b", overwrite=True)
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real" / "b").exists()


def test_what_a_killed_run_left_is_cleared_but_not_a_live_ones(tmp_path):
    script = f"""
import os
from distclass.store.location import Location
from distclass.store.publish import temporary_folder
with temporary_folder(Location.of({str(tmp_path)!r}), "partial"):
    os._exit(9)
"""
    with temporary_folder(Location.of(tmp_path), "scratch") as live:
        assert run_python("-c", script).returncode == 9
        assert len(list(tmp_path.iterdir())) == 2
        publish(Location.of(tmp_path / "out"))
        assert {path.name for path in tmp_path.iterdir()} == {live.name, "out"}


def test_an_output_that_appears_during_the_check_is_known_as_ours(tmp_path, monkeypatch):
    answers = at_every_moment(monkeypatch, tmp_path, lambda out: check_target(out, KIND, True), publish)
    assert len(answers) > 1
