"""Takes secrets out of what a run records."""

import hashlib
import re
from typing import Any

HIDDEN = "***"
_USER = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(://[^\s?'\"]*\?)[^\s'\"]+")
_HARMLESS = {"endpoint_url", "region_name", "profile", "anon", "use_ssl", "verify", "requester_pays"}


def without_secrets(value: Any) -> Any:
    """The value with no user, password or query in any URL within it."""
    if isinstance(value, dict):
        return {key: without_secrets(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [without_secrets(entry) for entry in value]
    return _QUERY.sub(rf"\1{HIDDEN}", _USER.sub(f"{HIDDEN}@", value)) if isinstance(value, str) else value


def unsigned(path: str) -> str:
    """A URL without its secrets. A query may also say which file is meant, so a digest takes its place."""
    if "://" not in path:
        return path
    address, _, query = path.partition("?")
    digest = f"?{hashlib.sha256(query.encode()).hexdigest()[:16]}" if query else ""
    return _USER.sub(f"{HIDDEN}@", address) + digest


def harmless_options(storage: dict[str, Any]) -> dict[str, Any]:
    """Each file system names its secrets in its own way, so only values known to be harmless are kept."""
    return {
        key: harmless_options(value) if isinstance(value, dict) else _if_harmless(key, value)
        for key, value in storage.items()
    }


def _if_harmless(key: str, value: Any) -> Any:
    return value if key in _HARMLESS and isinstance(value, str | bool) else HIDDEN
