"""The digests of the package's sources, by which nodes that run other code are told."""

import hashlib
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from glob import glob

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def _read_digests() -> dict[str, str]:
    found = {}
    for path in glob("**/*.py", root_dir=_PACKAGE, recursive=True):
        module = f"distclass.{path[:-3]}".replace(os.sep, ".").removesuffix(".__init__")
        with suppress(OSError), open(os.path.join(_PACKAGE, path), "rb") as file:
            found[module] = hashlib.sha256(file.read().replace(b"\r\n", b"\n")).hexdigest()
    return found


# By module. They are read on import, since a process keeps its code when the files are replaced.
DIGESTS = _read_digests()


def other_modules(theirs: Mapping[str, str]) -> list[str]:
    """Name the modules in which a node differs. One that only one side has is a stray file, unless it is in use."""
    compared = (name for name in DIGESTS if name in theirs or name in sys.modules)
    return sorted(name for name in compared if theirs.get(name) != DIGESTS[name])
