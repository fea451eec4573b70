"""How a model is to be trained: the options, checked before any work."""

from collections.abc import Sequence
from dataclasses import dataclass

from distclass.errors import InputError, quoted, suggestion
from distclass.images.settings import image_sections
from distclass.members import MEMBERS
from distclass.members.protocol import Member
from distclass.messages import warn
from distclass.options.declared import Reading, Training
from distclass.options.parsing import parse, pick
from distclass.options.settings import General, Section, Settings, given_keys, parse_sections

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
    def of(cls, options: Training, settings: Settings) -> "Recipe":
        """Check the options that only the members can judge."""
        options = parse(Training, pick(Training, options))
        names = _member_names(options["members"])
        for unused in (name for name in MEMBERS if name not in names and settings[name].model_fields_set):
            warn(f"The {unused}.* settings have no effect, because {unused!r} is not among the members.")
        idle = [f"{name}.{key}" for name in names for key in settings[name].idle_keys()]
        if all(MEMBERS[name].takes == "table" for name in names):
            idle += settings[""].model_fields_set & {"scale"}
        if idle:
            warn(f"The setting {quoted(idle)} has no effect beside the others.")
        if (rule := options["fusion"]) not in FUSIONS:
            raise InputError(f"There is no fusion rule {rule!r}. {suggestion(rule, FUSIONS)}")
        chosen = tuple(MEMBERS[name](settings[name]) for name in names)
        return cls(chosen, rule, settings[""], options["folds"], options["seed"])


def parse_settings(options: Reading, trains: bool = True) -> Settings:
    """Check the keys of `--set`. For a verb that trains nothing, name those that only training would use."""
    settings = parse_sections(
        options.get("settings") or {}, SECTIONS | image_sections(options.get("extractor"))
    )
    if not trains and (idle := [key for key in given_keys(settings, *SECTIONS) if key != "chunk_rows"]):
        warn(f"The setting {quoted(idle)} has no effect here. Give it to `train`.")
    return settings


def _member_names(members: Sequence[str] | None) -> list[str]:
    """Put them in one fixed order, so that the order in which they were given changes nothing."""
    asked = list(MEMBERS) if members is None else members
    for name in asked or [""]:
        if name not in MEMBERS:
            raise InputError(f"There is no member {name!r}. {suggestion(name, MEMBERS)}")
    return [name for name in MEMBERS if name in asked]
