"""The digests of the package's sources, by which nodes that run other code are told."""

import hashlib
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def _read_digests() -> dict[str, str]:
    found = {}
    for file in _PACKAGE.rglob("*.py"):
        module = ".".join(file.relative_to(_PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
        with suppress(OSError):
            found[module] = hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:12]
    return found


# By module. They are read on import, since a process keeps its code when the files are replaced.
DIGESTS = _read_digests()


def other_modules(theirs: Mapping[str, str]) -> list[str]:
    """Name the modules in which another process differs. One that it lacks counts only if it is in use."""
    compared = (name for name in DIGESTS if name in theirs or name in sys.modules)
    return sorted(name for name in compared if theirs.get(name) != DIGESTS[name])
