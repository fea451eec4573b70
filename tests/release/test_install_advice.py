"""No index has distclass, so to install it by name finds nothing, or a stranger's package."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BY_NAME = re.compile(
    r"""install\s+(-\S+\s+)*['"`\\]*distclass(\[[^]]*\]|[=<>~]=|['"`]|$)(?!\s*@)""", re.I | re.M
)


@pytest.mark.parametrize(
    "text", ["pip install 'distclass[s3]'", "pip install -U distclass", "Install distclass==0.1.0 there"]
)
def test_an_install_by_name_is_recognised(text):
    assert BY_NAME.search(text)


def test_no_page_or_message_installs_by_name():
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("distclass/**/*.py")]
    files += [path for path in [*ROOT.glob("deploy/**/*"), *ROOT.glob("jobs/*")] if path.is_file()]
    assert [path for path in files if BY_NAME.search(path.read_text(errors="replace"))] == []
