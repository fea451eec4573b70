"""What the README and the manual show is so."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from distclass.cli.commands import cli
from distclass.images.settings import IMAGE_SECTIONS
from distclass.model.recipe import SECTIONS
from tests.inputs.archives.pictures import write_classes
from tests.samples import cases, read

ROOT = Path(__file__).resolve().parents[2]
PAGES = {path: path.read_text() for path in [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]}
README = PAGES[ROOT / "README.md"]
MANUAL = "\n".join(text for path, text in PAGES.items() if path.name != "CHANGELOG.md")


def shown(program):
    lines = [line for block in re.findall(r"```\w*\n(.*?)```", README, re.S) for line in block.splitlines()]
    return [shlex.split(line, comments=True) for line in lines if line.startswith(f"{program} ")]


@pytest.mark.slow
def test_the_readmes_commands_run(tmp_path):
    table = (
        cases(60)
        .rename(columns={"label": "density", "density": "mass"})
        .assign(patient=[f"p{row // 2}" for row in range(60)])
    )
    table.to_csv(tmp_path / "cases.csv", index=False)
    table.drop(columns="density").to_csv(tmp_path / "new.csv", index=False)
    write_classes(tmp_path / "scans")
    for command in shown("distclass"):
        subprocess.run([Path(sys.executable).with_name("distclass"), *command[1:]], cwd=tmp_path, check=True)
    assert len(read(tmp_path / "scores")) == 60
    assert (tmp_path / "report" / "report.html").exists()
    assert "dinov2.logistic" in (tmp_path / "scan-report" / "report.html").read_text()


def test_the_readmes_make_targets_do_what_it_says(monkeypatch):
    """CI runs `make test` itself, and the install tests run the demo."""
    for inherited in ("MAKEFLAGS", "MAKELEVEL"):  # from a make that runs these tests
        monkeypatch.delenv(inherited, raising=False)
    ends = [
        subprocess.check_output([*command, "--dry-run", "--silent"], cwd=ROOT, text=True)
        for command in shown("make")
    ]
    assert [end.split()[-1] for end in ends] == ["demo", 'slow"']


def test_the_python_examples_run(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    with client.as_current():
        for block in re.findall(r"```python\n(.*?)```", PAGES[ROOT / "docs" / "python.md"], re.S):
            exec(block, names)
    assert names["scored"]["accuracy"] > 0.9
    assert names["posteriors"].shape == (5, 3)
    assert (tmp_path / "combined-model" / "model.json").exists()
    assert names["Bright"](level=0.8).measure(np.float32([[0.1, 0.6], [0.7, 0.9]])) == [0.25]


def test_the_reference_is_current():
    generated = runpy.run_path(ROOT / "docs" / "generate.py")["page"]()
    assert PAGES[ROOT / "docs" / "reference.md"] == generated, "Run `make docs`."


def test_every_option_and_key_is_in_the_manual():
    options = {
        name
        for command in cli.commands.values()
        for each in command.params
        for name in each.opts
        if name[0] == "-"
    }
    keys = {
        f"{prefix}.{key}".lstrip(".")
        for prefix, kind in (SECTIONS | IMAGE_SECTIONS).items()
        for key in kind.model_fields
    }
    assert not {name for name in options | keys if not re.search(rf"{re.escape(name)}(?![\w-])", MANUAL)}


def test_the_manual_has_at_most_16000_words():
    """As `wc -w README.md docs/*.md` counts them."""
    assert len(MANUAL.split()) <= 16_000


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            path = (page.parent / target).resolve() if target else page
            assert path.exists(), f"{page.name}: {target}"
            headings = re.findall(r"^#+ (.*)", PAGES.get(path, ""), re.M)
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ], f"{page.name}: {target}#{anchor}"
    assert all(f"docs/{page.name}" in README for page in PAGES if page.parent != ROOT)
