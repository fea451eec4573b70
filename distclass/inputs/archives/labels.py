"""The labels and groups of images: from their folders, their paths, a label sheet or a DICOM tag."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError
from distclass.inputs.archives.choices import dicom_keyword, unknown_group
from distclass.inputs.archives.contents import Archive
from distclass.inputs.tables.label_sheet import LabelSheet
from distclass.inputs.tables.names import folded
from distclass.inputs.tables.role_typing import labels_by_pattern, typed_role
from distclass.inputs.tables.source import ReadOptions
from distclass.store.location import Location
from distclass.store.schema import MAX_CLASSES, class_position

_FOLDER_START = "(?:^|/)("
_FILE_NAME = "/[^/]*$"
_NEVER_DICOM = r"(?i)\.(png|jpe?g?|tiff?|p[gpn]m|bmp)$"


def with_folder_labels(archive: Archive) -> Archive:
    """For training. The pattern that is kept tells a model which folders were its classes."""
    folders = _folders(archive.ids)
    names = [folder.rpartition("/")[2] or None for folder in folders.dictionary.to_pylist()]
    known = sorted(set(filter(None, names)))
    if not known:
        return archive
    labels = typed_role([pa.array(names, pa.string())], "label", archive.name, spelled=True)
    are_classes = 1 < len(known) <= MAX_CLASSES
    pattern = f"{_FOLDER_START}{'|'.join(map(re.escape, known))}){_FILE_NAME}" if are_classes else None
    return replace(
        archive, labels=labels.take(folders.indices), roles=replace(archive.roles, label_pattern=pattern)
    )


def is_of_folders(pattern: str) -> bool:
    """Whether `with_folder_labels` made this pattern, and not a user."""
    return (
        re.fullmatch(
            rf"{re.escape(_FOLDER_START)}(?:\\.|[^\\()\[.])*\){re.escape(_FILE_NAME)}", pattern, re.S
        )
        is not None
    )


def with_class_folders(archive: Archive, classes: Sequence[Any]) -> Archive:
    """For prediction: a folder's name is a label only if it is one of these classes."""
    folders = _folders(archive.ids)
    names = [folder.rpartition("/")[2] for folder in folders.dictionary.to_pylist()]
    places = {name: class_position(name, classes) if name else -1 for name in set(names)}
    found = pa.array([places[name] if places[name] >= 0 else None for name in names], pa.int64())
    return _with_labels(archive, pa.array(classes).take(found).take(folders.indices))


def with_pattern_labels(archive: Archive, pattern: str, required: bool) -> Archive:
    """What the pattern finds in each relative path."""
    where = f"the paths in {archive.name}"
    if is_of_folders(pattern):  # one match for each folder will do
        folders = _folders(archive.ids)
        paths = pa.array([f"{folder}/" for folder in folders.dictionary.to_pylist()], pa.string())
        labels = labels_by_pattern([paths], pattern, where, required).take(folders.indices)
    else:
        labels = labels_by_pattern([archive.ids], pattern, where, required)
    return _with_labels(replace(archive, roles=replace(archive.roles, label_pattern=pattern)), labels)


def _with_labels(archive: Archive, labels: pa.Array) -> Archive:
    return replace(archive, labels=labels) if labels.null_count < len(labels) else archive


def _folders(ids: pa.Array) -> pa.DictionaryArray:
    """The relative path of each image's folder, which is empty at the top."""
    ends = pc.list_element(pc.split_pattern(ids, "/", max_splits=1, reverse=True), 0)
    return pc.if_else(pc.match_substring(ids, "/"), ends, "").dictionary_encode()


def open_sheet(options: ReadOptions, describes_data: bool) -> LabelSheet | None:
    """`describes_data`: --format and --columns are taken by a table of paths."""
    if options["label_file"] is None:
        return None
    return LabelSheet(
        (options | {"format": None, "columns": ()}) if describes_data else options, needs_group=False
    )


def with_sheet(archive: Archive, sheet: LabelSheet, group: str | None) -> Archive:
    labels, groups = sheet.join(archive.ids)
    named = sheet.roles.columns
    roles = replace(archive.roles, label=named["label"], label_pattern=sheet.roles.pattern)
    roles = replace(roles, id=roles.id or named["id"])
    if groups is None or (group is not None and folded(named["group"]) != folded(group)):
        return replace(archive, labels=labels, roles=roles)
    return replace(archive, labels=labels, groups=groups, roles=replace(roles, group=named["group"]))


def with_group_tag(archive: Archive, location: Location, options: ReadOptions) -> Archive:
    """--group, or else the model's tag, names a DICOM tag if no column has answered to it."""
    asked, found = options["group"], archive.roles.group
    if found is not None and (asked is None or folded(found) == folded(asked)):
        return archive
    # A column named like a tag may have held pseudonyms, and the tag holds the real thing.
    wanted = asked or (options["model_schema"].group_tag if options["model_schema"] else None)
    tag = dicom_keyword(wanted) if wanted else None
    if tag is None:
        if asked is not None:
            raise unknown_group(asked, location)
        return archive
    if asked is not None and pc.all(pc.match_substring_regex(archive.paths, _NEVER_DICOM)).as_py():
        raise InputError(
            f"--group {asked!r} is a DICOM tag, and {location!r} has no DICOM files. "
            "Give the groups as a column of --label-file."
        )
    return replace(
        archive, groups=None, group_tag=tag, roles=replace(archive.roles, group=tag, group_tag=tag)
    )
