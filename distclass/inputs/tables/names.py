"""Find columns by the names that people type."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from distclass import messages
from distclass.errors import InputError, quoted, suggestion


def folded(name: str) -> str:
    """Strip a name of its letter case and padding."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Names:
    """The names in a source: of its columns, its arrays or its sheets."""

    def __init__(self, source: str, names: Iterable[str], noun: str = "column") -> None:
        self.source = source
        self.noun = noun
        self._names = dict.fromkeys(names)

    @cached_property
    def _by_folded(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self._names:
            found[folded(name)].append(name)
        return dict(found)

    def find(self, wanted: str) -> str | None:
        if wanted in self._names:
            return wanted
        found = self._by_folded.get(folded(wanted), [])
        if len(found) > 1:
            raise InputError(f"In {self.source}, {wanted!r} could mean {quoted(found)}. Spell it exactly.")
        return found[0] if found else None

    def first(self, candidates: Iterable[str | None]) -> str | None:
        found = (self.find(candidate) for candidate in candidates if candidate is not None)
        return next((name for name in found if name is not None), None)

    def require(self, wanted: str, option: str = "") -> str:
        name = self.find(wanted)
        if name is None:
            use = f" ({option})" if option else ""
            raise InputError(
                f"{self.source} has no {self.noun} {wanted!r}{use}. {suggestion(wanted, self._names)}"
            )
        return name

    def dropped(self, globs: Sequence[str], strict: bool) -> set[str]:
        """Find the names that --drop matches. A mistyped one would leave a leak in place, hence `strict`."""
        dropped: set[str] = set()
        for glob in globs:
            found = self.matching(glob)
            dropped.update(found)
            if strict and not found and not set(glob) & set("*?["):
                self.require(glob, "--drop")
            elif strict and not found:
                messages.warn(f"--drop {glob!r} matches no column of {self.source}.")
        return dropped

    def matching(self, glob: str) -> list[str]:
        if glob in self._names:
            return [glob]
        key = folded(glob)
        return self._by_folded.get(key) or [name for name in self._names if fnmatchcase(folded(name), key)]


def warn_of_twins(values: Iterable[str], what: str) -> None:
    """Warn of values that differ only by case or spaces: they are nearly always one value, mistyped."""
    spellings = defaultdict(list)
    for value in values:
        spellings[folded(value).replace(" ", "")].append(value)
    twins = [value for found in spellings.values() if len(found) > 1 for value in found]
    if twins:
        messages.warn(
            f"{what} {quoted(twins, most=6)} differ only by case or spaces, and are kept apart. "
            "If they mean the same, spell them alike."
        )
