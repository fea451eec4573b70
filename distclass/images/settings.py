"""The `images.*` keys and those of the extractors, and the extractor that they choose.

Jobs on tables import this module too, so it imports the extractors only when it meets one.
"""

from importlib.metadata import entry_points
from typing import Annotated, Any

from pydantic import Field, create_model

from distclass.errors import InputError
from distclass.options.settings import Section, Settings, Single, given_keys


class Images(Section):
    column: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)] | None = None
    max_pixels: Single[Annotated[int, Field(ge=1)]] | None = None
    timeout: Single[Annotated[float, Field(gt=0, le=1e6)]] = 120.0  # seconds for one file


def _keys(*names: str) -> type[Section]:
    """Only the names: the extractor checks the values, and a job on tables should not have to import it."""
    fields: dict[str, Any] = dict.fromkeys(names, (Any, None))
    return create_model("ExtractorKeys", __base__=Section, **fields)


IMAGE_SECTIONS: dict[str, type[Section]] = {
    "images": Images,
    "pixels": _keys("size", "colour"),
    "mammogram": _keys("features"),
}


def image_sections(extractor: str | None) -> dict[str, type[Section]]:
    """With the keys of the chosen extractor, if it comes from another package."""
    if extractor is None or extractor not in entry_points(group="distclass.extractors").names:
        return IMAGE_SECTIONS
    from distclass.images.extractors import get_extractor

    return {extractor: _keys(*get_extractor(extractor).settings)} | IMAGE_SECTIONS


def image_keys(settings: Settings, extractor: str | None) -> list[str]:
    """List the keys that were set for images and for extractors."""
    return given_keys(settings, *image_sections(extractor))


def chosen_extractor(asked: str | None, settings: Settings) -> dict[str, Any]:
    """Describe the extractor that the options ask for."""
    from distclass.images.extractors import DEFAULT_EXTRACTOR, describe, get_extractor

    name = DEFAULT_EXTRACTOR if asked is None else asked
    get_extractor(name)  # an unknown name is the first thing to report
    return describe(get_extractor(name, _settings_for(name, settings)))


def require_extractor(recorded: dict[str, Any], asked: str | None, settings: Settings) -> None:
    """Refuse options that contradict the extractor that a model has recorded."""
    from distclass.images.extractors import get_extractor, restore

    used = restore(recorded)
    if asked not in (None, used.name):
        raise InputError(f"--extractor {asked!r} is not the model's, which is {used.name!r}. Leave it out.")
    for key, value in get_extractor(
        used.name, used.settings | _settings_for(used.name, settings)
    ).settings.items():
        if value != used.settings[key]:
            raise InputError(
                f"{used.name}.{key} is {value!r}, and the model's is {used.settings[key]!r}. Leave it out."
            )


def _settings_for(name: str, settings: Settings) -> dict[str, Any]:
    for key in given_keys(settings, *IMAGE_SECTIONS.keys() - {"images", name}):
        other = key.partition(".")[0]
        raise InputError(
            f"{key} is a setting of the {other} extractor, and {name!r} is in use. "
            f"Leave it out, or train with --extractor {other}."
        )
    return settings[name].model_dump(exclude_unset=True) if name in settings else {}
