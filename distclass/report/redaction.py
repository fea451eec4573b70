"""Take out of a message whatever may name a patient, so that report.html can show it.

This works by an allowlist, so a new warning needs no care. What stays is the words of distclass's own string
literals, the names of columns and classes, and figures. Ids, groups, cells and paths are none of these.
"""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_HIDDEN = "…"
_QUOTED = r"""(?<!\w)(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")(?!\w)|“[^”]*”"""
# Without the punctuation around it
_WORD = r"""[^\s(){}`,;:'"](?:[^\s(){}`]*[^\s(){}`,;:.'"])?"""
# A share, a rate, or a count. An id may be a number too, but then it ends a phrase or stands in a list.
_FIGURE = re.compile(r"[\d.]+%|\d\.\d+\b(?!\.\d)|\d{1,3}(,\d{3})+\b|\d{1,3}(?= (?!and |or )[a-z])")


def redacted(messages: Iterable[str], columns: Iterable[str], classes: Iterable[str]) -> list[str]:
    """Put an ellipsis in place of all in each message that is not known to be harmless."""
    # Numbered columns would let numbered patients through.
    names = {*classes, *(name for name in columns if not name.isdigit())}
    allowed = {".", *names, *map(repr, names), *(f"“{name}”" for name in names)}
    return [_redacted(message, allowed) for message in messages]


@cache
def own_words() -> frozenset[str]:
    """Collect the words of the package's string literals, docstrings aside."""
    sources = "\n".join(file.read_text("utf-8") for file in Path(__file__).parents[1].rglob("*.py"))
    literals = " ".join(re.findall(r'(?s)""".*?"""|"([^"\n]*)"', sources))
    return frozenset(word for word in re.findall(_WORD, literals) if re.search("[A-Za-z]", word))


def _redacted(message: str, allowed: set[str]) -> str:
    # A path without quotes may go on after a space, as in /scans/old patient 17/a.csv.
    path = re.search(r"(?<!\S)(/|\w+://)", message)

    def shown(token: re.Match[str]) -> str:
        figure = _FIGURE.match(message, token.start())
        is_figure = figure and figure[0] == token[0] and not (path and path.start() < token.start())
        return token[0] if is_figure or token[0] in allowed or token[0] in own_words() else _HIDDEN

    marked = re.sub(f"{_QUOTED}|{_WORD}", shown, message)
    return re.sub(rf"{_HIDDEN}([\s,]*{_HIDDEN})+", _HIDDEN, marked)
