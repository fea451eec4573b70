"""The options of a job on images, all checked before any file is listed."""

from difflib import get_close_matches
from typing import Any

from distclass.errors import InputError
from distclass.images.settings import IMAGE_SECTIONS
from distclass.pipeline.job import Job
from distclass.store.location import Location
from distclass.store.schema import Schema

_OF_A_TABLE = ("label", "id", "format", "sheet", "columns")


def chosen_extractor(job: Job, location: Location, like: Schema | None) -> dict[str, Any]:
    """The description of the extractor that the options ask for, or else the model's."""
    from distclass.images.extractors import DEFAULT_EXTRACTOR, describe, get_extractor, restore

    asked = job.options.get("extractor")
    if like is None:
        name = DEFAULT_EXTRACTOR if asked is None else str(asked)
        get_extractor(name)  # an unknown name is the first thing to report
        return describe(get_extractor(name, _settings_for(job, name)))
    if like.extractor is None:
        raise InputError(
            f"{location!r} is an image archive, and the model was trained on a table or an array. "
            "Give it data with the same columns, or train a model on images."
        )
    trained = restore(like.extractor)
    if asked not in (None, trained.name):
        raise InputError(
            f"--extractor {asked!r} is not the model's, which is {trained.name!r}. Leave it out."
        )
    wanted = get_extractor(trained.name, trained.settings | _settings_for(job, trained.name))
    for key, value in wanted.settings.items():
        if value != trained.settings[key]:
            raise InputError(
                f"{trained.name}.{key} is {value!r}, and the model's is {trained.settings[key]!r}. Leave it out."
            )
    return like.extractor


def _settings_for(job: Job, name: str) -> dict[str, Any]:
    for other in IMAGE_SECTIONS.keys() - {"images", name}:
        for key in job.sections[other].model_fields_set:
            raise InputError(
                f"{other}.{key} is a setting of the {other} extractor, and {name!r} is in use. "
                f"Leave it out, or train with --extractor {other}."
            )
    return job.sections[name].model_dump(exclude_unset=True) if name in job.sections else {}


def refuse_idle_options(job: Job, location: Location, is_table: bool) -> None:
    """An option that is ignored in silence leaves the user believing that it worked."""
    cures = {
        "drop": "Ingest the images, then give it with the store",
        "categorical": "Their features are all numbers",
    }
    if not is_table and job.reading["label_file"] is None:
        cures |= dict.fromkeys(_OF_A_TABLE, "It describes a table: add --label-file, or leave it out")
    for option, cure in cures.items():
        if value := job.reading[option]:
            shown = ",".join(value) if isinstance(value, tuple) else value
            raise InputError(f"--{option} {shown!r} cannot be applied to the images of {location!r}. {cure}.")
    if not is_table and (column := job.sections["images"].column) is not None:
        raise InputError(
            f"images.column {column!r} is for a table of paths, which {location!r} is not. Leave it out."
        )
    for keyword in ("y", "groups"):
        if job.options.get(keyword) is not None:
            raise InputError(f"{keyword}= cannot be applied to the images of {location!r}. Pass label_file=.")


def dicom_keyword(name: str) -> str | None:
    """The standard spelling of a DICOM field that holds a short value; None if `name` is no such field."""
    return _dicom_keywords().get(name.strip().casefold())


def _dicom_keywords() -> dict[str, str]:
    try:
        from pydicom.datadict import dictionary_VR, keyword_dict
    except ImportError:
        return {}
    return {
        keyword.casefold(): keyword
        for keyword, tag in keyword_dict.items()
        if keyword and not dictionary_VR(tag).startswith(("SQ", "O", "UN"))
    }


def unknown_group(name: str, location: Location) -> InputError:
    keywords = _dicom_keywords()
    nearest = get_close_matches(name.casefold(), keywords, n=1, cutoff=0.85)
    if nearest:
        cure = f"Did you mean {keywords[nearest[0]]!r}?"
    elif keywords:
        cure = "Name a column of the table or of --label-file, or a tag such as PatientID."
    else:
        cure = "DICOM tags need a package that is not installed: pip install 'distclass[dicom]'."
    return InputError(f"--group {name!r} is neither a column nor a DICOM tag of {location!r}. {cure}")
