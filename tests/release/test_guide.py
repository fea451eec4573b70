"""The guide's blocks run, in their order, on the files that it describes."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.samples import blobs, cases, read, run_command
from tests.views.scans import write_scans

GUIDE = Path(__file__).resolve().parents[2] / "docs" / "guide.md"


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
    names = {}
    for language, block in re.findall(r"```(\w*)\n(.*?)```", GUIDE.read_text(), re.S):
        if language == "toml":
            Path("nightly.toml").write_text(block)
        elif language == "python":
            with client.as_current():
                exec(block, names)
        else:
            for program, *arguments in map(shlex.split, block.splitlines()):
                done = run_command(*arguments, timeout=600)
                assert (program, done.returncode) == ("distclass", 0), done.stderr
    assert Path("report/report.html").exists()
    assert list(json.loads(Path("scan-report/metrics.json").read_text())["views"]) == [
        "texture",
        "dinov2",
        "columns",
    ]
    assert len(read("scan-scores")) == 30
    assert len(names["scores"]) == 20
    assert names["estimate"]["accuracy"] > 0.9
    assert names["posteriors"].shape == (5, 3)
