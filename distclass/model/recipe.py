"""How a model is to be trained: the options, checked before any work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from distclass.errors import InputError, quoted, suggestion
from distclass.members import MEMBERS
from distclass.members.protocol import Member
from distclass.messages import warn
from distclass.options.settings import General, Section, listed, parse_sections

FUSIONS = ("learned", "bayes")
SECTIONS: dict[str, type[Section]] = {"": General} | {name: kind.Settings for name, kind in MEMBERS.items()}


@dataclass(frozen=True)
class Recipe:
    members: tuple[Member, ...]
    fusion: str
    general: General
    folds: int
    seed: int

    @classmethod
    def parse(
        cls,
        members: str | Sequence[str] | None = None,
        fusion: str = "learned",
        sections: Mapping[str, Any] | None = None,
        folds: int = 5,
        seed: int = 0,
    ) -> "Recipe":
        """`sections` is what `parse_sections` made of the settings."""
        sections = sections or parse_sections({}, SECTIONS)
        names = _member_names(members)
        for unused in (name for name in MEMBERS if name not in names and sections[name].model_fields_set):
            warn(f"The {unused}.* settings have no effect, because {unused!r} is not among the members.")
        if idle := [f"{name}.{key}" for name in names for key in sections[name].idle_keys()]:
            warn(f"The setting {quoted(idle)} has no effect beside the others.")
        rule = str(fusion).strip().lower()
        if rule not in FUSIONS:
            raise InputError(f"There is no fusion rule {fusion!r}. {suggestion(rule, FUSIONS)}")
        chosen = tuple(MEMBERS[name](sections[name]) for name in names)
        return cls(
            chosen, rule, sections[""], whole_number("--folds", folds, 2), whole_number("--seed", seed, 0)
        )


def whole_number(option: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) < 2**32:
        raise InputError(
            f"{option} cannot be {value!r}: it should be a whole number from {least} to {2**32 - 1}."
        )
    return int(value)


def _member_names(members: str | Sequence[str] | None) -> list[str]:
    """In one fixed order, so that the order in which they were given changes nothing."""
    asked = list(MEMBERS) if members is None else [str(name).lower() for name in listed(members)]
    for name in asked or [""]:
        if name not in MEMBERS:
            raise InputError(f"There is no member {name!r}. {suggestion(name, MEMBERS)}")
    return [name for name in MEMBERS if name in asked]
