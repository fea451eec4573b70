"""Keeps the secrets of URLs out of what is stored and said."""

import hashlib
import re

# On the web, a user without a password is a token. Elsewhere it is a name, or Azure's container.
_LOGIN = re.compile(r"(?i)(?<=://)[^/]*:[^/]*(?=@)|(?:(?<=http://)|(?<=https://))[^/]+(?=@)")
_WEB_URL = re.compile(r"(?i)https?://[^\s'\"]+")
_DIGEST = re.compile(r"[0-9a-f]{16}")


def unsigned(path: str) -> str:
    """Replace a URL's query and login by digests, so that different URLs stay different.

    A path that is no URL, or is unsigned already, stays as it is.
    """
    if "://" not in path:
        return path
    address, mark, query = path.partition("?")
    return _LOGIN.sub(lambda login: _digest(login[0]), address) + (mark + _digest(query) if query else "")


def unsigned_text(text: str) -> str:
    """Unsign the web URLs in a message."""
    return _WEB_URL.sub(lambda url: unsigned(url[0]), text)


def _digest(secret: str) -> str:
    if _DIGEST.fullmatch(secret):
        return secret
    return hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()[:16]
