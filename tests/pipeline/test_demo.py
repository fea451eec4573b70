import json
from importlib import import_module

import pytest

import distclass
from distclass.errors import InputError


@pytest.mark.slow
def test_the_demo_runs_every_step_and_runs_again(tmp_path, client):
    folder = tmp_path / "demo"
    first = distclass.demo(folder, client=client)
    assert list(first) == ["ingest", "train", "predict", "evaluate", "report", "warnings"]
    assert first["report"] == str(folder / "report/report.html")
    assert "<html" in (folder / "report/report.html").read_text()
    assert first["ingest"]["rows"] + first["predict"]["rows"] == len(list(folder.rglob("*.png"))) == 1797
    assert first["predict"]["accuracy"] > 0.96
    assert first["evaluate"]["fused"]["accuracy"] == pytest.approx(first["predict"]["accuracy"])
    assert ".distclass-" not in json.dumps(first), "no result names the staging folder"

    assert distclass.demo(folder, client=client)["train"]["model_id"] == first["train"]["model_id"]
    (mine := folder / "images/test/0/mine.png").write_bytes(b"mine")
    with pytest.raises(InputError, match="never replaced"):
        distclass.demo(folder, client=client)
    assert mine.read_bytes() == b"mine"


def test_the_demo_never_replaces_a_folder_of_someone_else(tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "images/mine.png").write_bytes(b"mine")
    with pytest.raises(InputError, match="never replaced"):
        distclass.demo(tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["images", "mine.png"]


@pytest.mark.parametrize("name", [".notes", ".git/HEAD"])
def test_a_hidden_file_makes_the_folder_the_users(tmp_path, client, monkeypatch, name):
    def write_one(folder):
        folder.make_dir()
        (folder / "1.png").write_bytes(b"digit")

    module = import_module("distclass.pipeline.demo")
    monkeypatch.setattr(module, "_write_digits", write_one)
    monkeypatch.setattr(module, "_run_steps", lambda *_: {})
    for _ in range(2):
        distclass.demo(tmp_path / "demo", client=client)
    (mine := tmp_path / "demo/images" / name).parent.mkdir(exist_ok=True)
    mine.write_text("mine")
    with pytest.raises(InputError, match="never replaced"):
        distclass.demo(tmp_path / "demo", client=client)
    assert mine.exists()
