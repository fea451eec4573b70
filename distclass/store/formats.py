"""The stamp that says what a stored thing is, and in which version of its format."""

import json
from typing import Any

from distclass._version import __version__
from distclass.errors import InputError
from distclass.store.location import Location

FORMAT = 1


def stamp(kind: str) -> dict[str, Any]:
    return {"kind": kind, "format": FORMAT, "written_by": f"distclass {__version__}"}


def is_stamped(stored: Any, kind: str) -> bool:
    return isinstance(stored, dict) and stored.get("kind") == kind and isinstance(stored.get("format"), int)


def refuse_newer(stored: dict[str, Any], location: Location) -> None:
    if stored["format"] > FORMAT:
        raise InputError(
            f"{location!r} is in {stored['kind']} format {stored['format']}, and distclass {__version__} reads "
            f"up to format {FORMAT}. Upgrade distclass to open it."
        )


def read_json(location: Location) -> Any:
    """The content, or None if the file is absent or is not JSON."""
    try:
        return json.loads(location.read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, RecursionError):
        return None
