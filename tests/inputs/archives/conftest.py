import shutil
import sys
from pathlib import Path

import pytest


@pytest.fixture
def moody(tmp_path, monkeypatch):
    """Installs the extractor `moody` by entry point. Returns a function that lists its calls: (grey, pid)."""
    site = tmp_path / "site"
    (site / "moody-1.dist-info").mkdir(parents=True)
    (site / "moody-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: moody\nVersion: 1\n")
    (site / "moody-1.dist-info/entry_points.txt").write_text("[distclass.extractors]\nmoody = moody:Moody\n")
    shutil.copy(Path(__file__).with_name("moody_extractor.py"), site / "moody.py")
    (site / "calls").touch()
    monkeypatch.syspath_prepend(site)
    yield lambda: [tuple(map(int, line.split())) for line in (site / "calls").read_text().splitlines()]
    sys.modules.pop("moody", None)
