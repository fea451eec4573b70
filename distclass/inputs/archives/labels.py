"""The labels and groups of images: from their folders, their paths, a label sheet or a DICOM tag."""

import re
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError, missing_extra
from distclass.inputs.archives.files import Archive
from distclass.inputs.tables.columns import ReadOptions, folded
from distclass.inputs.tables.label_sheet import LabelSheet
from distclass.inputs.tables.roles import labels_by_pattern, typed_role
from distclass.store.schema import MAX_CLASSES, class_position

_FOLDER_START = "(?:^|/)("
_FILE_NAME = "/[^/]*$"
_NEVER_DICOM = r"(?i)\.(png|jpe?g?|tiff?|p[gpn]m|bmp)$"


def labelled(
    archive: Archive, sheet: LabelSheet | None, options: ReadOptions, classes: Sequence[Any] | None
) -> Archive:
    """Give the images their labels and groups. Without a model's `classes`, only its training folders are labels."""
    if sheet is not None:
        archive = _with_sheet(archive, sheet, options["group"])
    elif archive.schema.image_column is None:
        archive = _labelled_by_path(archive, options, classes)
    return _with_group_tag(archive, options)


def _labelled_by_path(archive: Archive, options: ReadOptions, classes: Sequence[Any] | None) -> Archive:
    model = options["model_schema"]
    if options["label_pattern"] is not None:
        return _with_pattern_labels(archive, options["label_pattern"], required=True)
    if model is None:
        return _with_folder_labels(archive)
    pattern = model.label_pattern if model.label is None else None  # else it was for a column's text
    if classes is not None and (pattern is None or _is_of_folders(pattern)):
        return _with_class_folders(archive, classes)
    return archive if pattern is None else _with_pattern_labels(archive, pattern, required=False)


def _with_folder_labels(archive: Archive) -> Archive:
    """Take every folder's name as a label, for training. The pattern tells a model which were its classes."""
    folders = _folders(archive.ids)
    names = [folder.rpartition("/")[2] or None for folder in folders.dictionary.to_pylist()]
    known = sorted(set(filter(None, names)))
    if not known:
        return archive
    labels = typed_role([pa.array(names, pa.string())], "label", archive.name, spelled=True)
    are_classes = 1 < len(known) <= MAX_CLASSES
    pattern = f"{_FOLDER_START}{'|'.join(map(re.escape, known))}){_FILE_NAME}" if are_classes else None
    return replace(archive.with_schema(label_pattern=pattern), labels=labels.take(folders.indices))


def _is_of_folders(pattern: str) -> bool:
    """Whether `_with_folder_labels` made this pattern, and not a user."""
    return (
        re.fullmatch(
            rf"{re.escape(_FOLDER_START)}(?:\\.|[^\\()\[.])*\){re.escape(_FILE_NAME)}", pattern, re.S
        )
        is not None
    )


def _with_class_folders(archive: Archive, classes: Sequence[Any]) -> Archive:
    """Take a folder's name as a label only if it is one of these classes, for prediction."""
    folders = _folders(archive.ids)
    names = [folder.rpartition("/")[2] for folder in folders.dictionary.to_pylist()]
    places = {name: class_position(name, classes) if name else -1 for name in set(names)}
    found = pa.array([places[name] if places[name] >= 0 else None for name in names], pa.int64())
    return _with_labels(archive, pa.array(classes).take(found).take(folders.indices))


def _with_pattern_labels(archive: Archive, pattern: str, required: bool) -> Archive:
    """Take as a label what the pattern finds in each relative path."""
    where = f"the paths in {archive.name}"
    if _is_of_folders(pattern):  # one match for each folder will do
        folders = _folders(archive.ids)
        paths = pa.array([f"{folder}/" for folder in folders.dictionary.to_pylist()], pa.string())
        labels = labels_by_pattern([paths], pattern, where, required).take(folders.indices)
    else:
        labels = labels_by_pattern([archive.ids], pattern, where, required)
    return _with_labels(archive.with_schema(label_pattern=pattern), labels)


def _with_labels(archive: Archive, labels: pa.Array) -> Archive:
    return replace(archive, labels=labels) if labels.null_count < len(labels) else archive


def _folders(ids: pa.Array) -> pa.DictionaryArray:
    """The relative path of each image's folder, which is empty at the top."""
    ends = pc.list_element(pc.split_pattern(ids, "/", max_splits=1, reverse=True), 0)
    return pc.if_else(pc.match_substring(ids, "/"), ends, "").dictionary_encode()


def _with_sheet(archive: Archive, sheet: LabelSheet, group: str | None) -> Archive:
    labels, groups = sheet.join(archive.ids)
    named = sheet.roles.columns
    roles = replace(archive.schema, label=named["label"], label_pattern=sheet.roles.pattern)
    roles = replace(roles, id=roles.id or named["id"])
    if groups is None or (group is not None and folded(named["group"]) != folded(group)):
        return replace(archive, labels=labels, schema=roles)
    return replace(archive, labels=labels, groups=groups, schema=replace(roles, group=named["group"]))


def _with_group_tag(archive: Archive, options: ReadOptions) -> Archive:
    """--group, or else the model's tag, names a DICOM tag if no column has answered to it."""
    asked, found = options["group"], archive.schema.group
    if found is not None and (asked is None or folded(found) == folded(asked)):
        return archive
    # A column named like a tag may have held pseudonyms, and the tag holds the real thing.
    wanted = asked or (options["model_schema"].group_tag if options["model_schema"] else None)
    tag = _dicom_keywords().get(wanted.strip().casefold()) if wanted else None
    if tag is None:
        if asked is not None:
            raise _unknown_group(asked, archive.name)
        return archive
    if asked is not None and pc.all(pc.match_substring_regex(archive.paths, _NEVER_DICOM)).as_py():
        raise InputError(
            f"--group {asked!r} is a DICOM tag, and {archive.name!r} has no DICOM files. "
            "Give the groups as a column of --label-file."
        )
    return replace(archive.with_schema(group=tag, group_tag=tag), groups=None)


def _dicom_keywords() -> dict[str, str]:
    """Map the folded names of the DICOM fields that hold a short value to their standard spelling."""
    try:
        from pydicom.datadict import dictionary_VR, keyword_dict
    except ImportError:
        return {}
    return {
        keyword.casefold(): keyword
        for keyword, tag in keyword_dict.items()
        if keyword and not dictionary_VR(tag).startswith(("SQ", "O", "UN"))
    }


def _unknown_group(name: str, archive: str) -> InputError:
    keywords = _dicom_keywords()
    nearest = get_close_matches(name.casefold(), keywords, n=1, cutoff=0.85)
    if nearest:
        cure = f"Did you mean {keywords[nearest[0]]!r}?"
    elif keywords:
        cure = "Name a column of the table or of --label-file, or a tag such as PatientID."
    else:
        cure = missing_extra("Reading DICOM tags", "dicom")
    return InputError(f"--group {name!r} is neither a column nor a DICOM tag of {archive!r}. {cure}")
