"""The guide's blocks run, in their order, on the files that it describes."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from distclass.cli.commands import cli
from tests.images.volumes import volume, write_series
from tests.samples import blobs, cases, read
from tests.views.scans import write_scans

GUIDE = Path(__file__).resolve().parents[2] / "docs" / "guide.md"


def follow(text, client):
    """Run each block of a page, and return the names that its Python leaves."""
    names = {}
    for language, block in re.findall(r"```(\w*)\n(.*?)```", text, re.S):
        if language == "toml":
            Path("nightly.toml").write_text(block)
        elif language == "python":
            with client.as_current():
                exec(block, names)
        else:
            for program, *arguments in map(shlex.split, block.splitlines()):
                with client.as_current():  # the README's commands run as processes
                    done = CliRunner().invoke(cli, arguments)
                assert (program, done.exit_code) == ("distclass", 0), done.stderr
    return names


@pytest.mark.slow
def test_the_screening_walk_runs(client, tmp_path, monkeypatch):
    """On small pictures that are no retinas, so with another extractor."""
    monkeypatch.chdir(tmp_path)
    sheet = write_scans(tmp_path, rows=120).replace({"label": {"ill": "amd", "well": "normal"}})
    sheet.assign(patient=sheet.index % 60).to_csv(Path("images").rename("fundus") / "labels.csv", index=False)
    walk = GUIDE.with_name("screening.md").read_text().replace("fundus,dinov2", "pixels")
    names = follow(walk.replace("--positive", "--members knn,nb --positive"), client)
    result = json.loads(Path("validation/metrics.json").read_text())
    assert {name: list(levels) for name, levels in result["by"].items()} == {
        "sex": ["F", "M"],
        "age": ["<60", ">=60"],
    }
    assert (result["warnings"], len(names["answers"])) == (
        ["With only 18 groups, the intervals are rough."],
        36,
    )
    assert len(names["for_review"]) == round(36 * result["decision"]["review"]) > 0


@pytest.mark.slow
def test_the_guide_runs(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = cases(90).assign(patient=[f"p{row % 45}" for row in range(90)])
    table["grade"] = table.pop("label").map({"a": "low", "b": "mid", "c": "high"})
    table.to_csv("cases.csv", index=False)
    cases(20, seed=1).drop(columns="label").to_csv("new.csv", index=False)
    np.save("embeddings.npy", blobs(90, 16)[0].astype(np.float32))
    sheet = write_scans(tmp_path, rows=30).rename(columns={"label": "diagnosis"})
    sheet.assign(patient=sheet.index // 2).to_csv("sheet.csv", index=False)
    shutil.copytree(Path("images").rename("scans"), "new-scans")
    for number in range(12):
        values = volume(number, (2, 32, 32), -1000, 300 + 900 * (number % 2))
        write_series(Path("ct", "ab"[number % 2], str(number)), values, f"1.{number}", modality="CT")
    names = follow(GUIDE.read_text(), client)
    new = cases(20, seed=1)[["size", "density", "age"]].to_numpy()
    assert json.loads(Path("ct-report/metrics.json").read_text())["rows"] == 12
    assert Path("report/report.html").exists()
    assert list(json.loads(Path("scan-report/metrics.json").read_text())["views"]) == [
        "texture",
        "dinov2",
        "columns",
    ]
    assert len(read("scan-scores")) == 30
    assert read("why/explanations.parquet").groupby("id").size().tolist() == [49] * 4
    assert read("own-scores")["label"].tolist() == names["own"].predict(new).tolist()
    assert len(names["scores"]) == 20
    assert names["estimate"]["accuracy"] > 0.9
    assert names["posteriors"].shape == (5, 3)
