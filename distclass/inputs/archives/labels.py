"""The labels and groups of images: from their folders, their paths, a label sheet or a DICOM tag."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.inputs.archives.archive import CASE, Archive, as_columns, groups_of_paths
from distclass.inputs.archives.headers import dicom_keyword, maybe_dicom, unknown_name
from distclass.inputs.archives.layout import (
    class_folders_of_cases,
    folders_of,
    unlabelled_splits,
    without_shards,
)
from distclass.inputs.tables.columns import ReadOptions, asked_or_trained, folded, target_names
from distclass.inputs.tables.joining import match
from distclass.inputs.tables.label_sheet import LabelSheet
from distclass.inputs.tables.missing import Codes
from distclass.inputs.tables.role_types import (
    Labelling,
    TextOf,
    labels_of_matches,
    labels_of_text,
    no_match,
    pattern_matches,
)
from distclass.store.columns import distinct_values
from distclass.store.location import Location
from distclass.store.schema import MAX_CLASSES, PATIENT_TAG, class_position

_FOLDER_START = "(?:^|/)("
_FILE_NAME = "/[^/]*$"
_NO_CLASS = r"^((un|not?.?)label|unsorted|unclassified|inbox|(19|20)\d\d)"  # an inbox, or a date


def labelled(
    workspace: Workspace,
    archive: Archive,
    sheet: LabelSheet | None,
    options: ReadOptions,
    classes: Sequence[Any] | None,
    group_pattern: str | None,
) -> Archive:
    """Give the images their labels and groups. Without a model's `classes`, only its training folders are labels."""
    if sheet is not None:
        archive = _with_sheet(archive, sheet, options)
    is_by_path = archive.schema.label is None if archive.shards else archive.schema.image_column is None
    if is_by_path and not target_names(options) and (sheet is None or "label" not in sheet.roles.columns):
        archive = _labelled_by_path(workspace, archive, options, classes)
    archive = _with_patient_tag(workspace, archive, options)
    if group_pattern and (options["group_pattern"] or archive.schema.group is None):
        return _with_group_pattern(workspace, archive, group_pattern, bool(options["group_pattern"]))
    return _with_group_tag(workspace, archive, options)


def _labelled_by_path(
    workspace: Workspace, archive: Archive, options: ReadOptions, classes: Sequence[Any] | None
) -> Archive:
    model = options["model_schema"]
    if options["label_pattern"] is not None:
        return _with_pattern_labels(workspace, archive, options["label_pattern"], options)
    stated = archive.distinct(workspace, "cls", lambda texts: texts) if archive.shards else pa.nulls(0)
    if len(stated) and (
        classes is None or any(class_position(each, classes) >= 0 for each in stated.to_pylist())
    ):
        labels = labels_of_text(Codes(options["missing"]).from_column(stated))
        return replace(_with_labels(archive, lambda texts: texts, stated, labels), labelled_by="cls")
    if model is None and archive.has(CASE):
        pattern = class_folders_of_cases(workspace, archive)
        return archive if pattern is None else _with_pattern_labels(workspace, archive, pattern, options)
    if model is None:
        return _with_folder_labels(workspace, archive, Codes(options["missing"]))
    pattern = model.label_pattern if model.label is None else None  # else it was for a column's text
    if classes is not None and (pattern is None or _is_of_folders(pattern)):
        return _with_class_folders(workspace, archive, classes)
    return archive if pattern is None else _with_pattern_labels(workspace, archive, pattern, options)


def _with_labels(archive: Archive, text_of: TextOf, texts: pa.Array, labels: pa.Array) -> Archive:
    classes = distinct_values(labels)
    return (
        replace(archive, labelling=Labelling(text_of, texts, labels), labels=classes) if classes else archive
    )


def _with_folder_labels(workspace: Workspace, archive: Archive, codes: Codes) -> Archive:
    """Take every folder's name as a label, for training. The pattern tells a model which were its classes."""
    splits = pa.array(unlabelled_splits(workspace, archive), pa.string())
    names = codes.from_column(archive.distinct(workspace, "id", _folder_names)).drop_null()
    names = names.filter(pc.invert(pc.is_in(names, splits)))
    if 1 < len(names) <= MAX_CLASSES:
        choices = "|".join(map(re.escape, sorted(names.to_pylist())))
        archive = archive.with_schema(label_pattern=f"{_FOLDER_START}{choices}){_FILE_NAME}")
    return _with_labels(archive, _folder_names, names, labels_of_text(names))


def _is_of_folders(pattern: str) -> bool:
    """Whether `_with_folder_labels` made this pattern, and not a user."""
    return (
        re.fullmatch(
            rf"{re.escape(_FOLDER_START)}(?:\\.|[^\\()\[.])*\){re.escape(_FILE_NAME)}", pattern, re.S
        )
        is not None
    )


def _with_class_folders(workspace: Workspace, archive: Archive, classes: Sequence[Any]) -> Archive:
    """Take as labels the folders that are named after these classes, and those beside them, for prediction.

    Where no folder is a class, as with dates or sites, there are no labels.
    """
    named = archive.distinct(workspace, "id", partial(_class_folders, classes))
    folders = archive.distinct(workspace, "id", partial(_folders_beside, named)) if len(named) else named
    names, known = _last_names(folders).to_pylist(), _last_names(named).unique()
    if not isinstance(classes[0], str) and len(set(names)) > 2 * len(known):  # numbers of days or patients
        folders, names = named, _last_names(named).to_pylist()
    places = {name: _class_of_folder(name, classes) for name in names}
    labels = [name if places[name] < 0 else classes[places[name]] for name in names]
    as_typed = pa.array(classes).type if min(places.values(), default=0) >= 0 else pa.string()
    typed = pa.array(labels if as_typed != pa.string() else list(map(str, labels)), as_typed)
    return _with_labels(archive, folders_of, folders, typed)


def _class_of_folder(name: str, classes: Sequence[Any]) -> int:
    """Find a folder's class, in any letter case if only one fits; -1 if there is none."""
    if (place := class_position(name, classes)) >= 0:
        return place
    alike = [at for at, each in enumerate(classes) if folded(str(each)) == folded(name)]
    return alike[0] if len(alike) == 1 else -1


def _class_folders(classes: Sequence[Any], ids: pa.Array) -> pa.Array:
    folders = folders_of(ids).unique().drop_null()
    names = _last_names(folders)
    known = [name for name in names.unique().to_pylist() if _class_of_folder(name, classes) >= 0]
    return folders.filter(pc.is_in(names, pa.array(known, pa.string())))


def _folders_beside(named: pa.Array, ids: pa.Array) -> pa.Array:
    folders = folders_of(ids).unique().drop_null()
    is_no_class = pc.match_substring_regex(_last_names(folders), _NO_CLASS, ignore_case=True)
    is_beside = pc.and_not(pc.is_in(_parents(folders), _parents(named)), is_no_class)
    return folders.filter(pc.or_(is_beside, pc.is_in(folders, named)))


def _parents(folders: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(folders, "[^/]+$", "")


def _last_names(folders: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(folders, "(?s)^.*/", "")


def _with_pattern_labels(
    workspace: Workspace, archive: Archive, pattern: str, options: ReadOptions
) -> Archive:
    """Take as a label what the pattern finds in each relative path."""
    text_of = partial(_matches_in_folders if _is_of_folders(pattern) else pattern_matches, pattern)
    matches = archive.distinct(workspace, "id", text_of)
    example = archive.files.read(range(min(1, len(archive))))["id"].combine_chunks()
    found, where = Codes(options["missing"]).from_column(matches), f"the paths in {archive.name}"
    labels = labels_of_matches(found, pattern, where, example if options["label_pattern"] else None)
    return _with_labels(archive.with_schema(label_pattern=pattern), text_of, matches, labels)


def _matches_in_folders(pattern: str, ids: pa.Array) -> pa.Array:
    """One match for each folder will do."""
    return pattern_matches(pattern, pc.replace_substring_regex(without_shards(ids), "[^/]+$", ""))


def _folder_names(ids: pa.Array) -> pa.Array:
    """Name the folder that each image lies in. One at the top has none."""
    return pc.struct_field(pc.extract_regex(without_shards(ids), "(?P<folder>[^/]+)/[^/]*$"), "folder")


def _with_sheet(archive: Archive, sheet: LabelSheet, options: ReadOptions) -> Archive:
    files, own, group = archive.files.read(), archive.schema, options["group"]
    ids, folder, places = files["id"].combine_chunks(), archive.root, np.arange(len(files))
    if CASE in files.column_names and _is_of_cases(sheet, files, folder, options):
        cases = files[CASE].combine_chunks().dictionary_encode()
        ids, places = cases.dictionary, cases.indices.to_numpy()
    schema, added, rows = sheet.join(ids, own, folder)
    if group and folded(schema.group or "") != folded(
        group
    ):  # it names a column of the paths' table, or a tag
        schema = replace(schema, group=own.group)
        added.columns.pop("group", None)
    archive = replace(archive, schema=replace(schema, id=own.id or sheet.roles.columns["id"]))
    archive = archive.with_columns(as_columns(added[places], schema.features[len(own.features) :]))
    if own.image_column or not options["where"]:
        return archive
    return archive.holding(archive.files.read().filter(sheet.meeting(options["where"], ids, rows)[places]))


def _is_of_cases(sheet: LabelSheet, files: pa.Table, folder: Location, options: ReadOptions) -> bool:
    """Tell whether as many rows of a sheet name cases as name files."""
    if asked_or_trained(options, "id_pattern"):
        return False
    cases, paths = (
        {row for rows in match(files[name].unique().to_pylist(), sheet.keys, folder).rows for row in rows}
        for name in (CASE, "id")
    )
    return len(cases) >= len(paths)


def _with_group_pattern(workspace: Workspace, archive: Archive, pattern: str, required: bool) -> Archive:
    if required and len(archive) and not len(archive.distinct(workspace, "path", partial(_a_group, pattern))):
        raise no_match(
            "--group-pattern", pattern, f"the paths in {archive.name}", archive.files.read(range(1))["id"][0]
        )
    return archive.with_schema(group=None, group_pattern=pattern)


def _a_group(pattern: str, paths: pa.Array) -> pa.Array:
    return groups_of_paths(pattern, paths).drop_null()[:1]


def group_tag(options: ReadOptions) -> str | None:
    """Give the DICOM tag that --group names, or else the model's. A column of that name may have held pseudonyms."""
    wanted = options["group"] or getattr(options["model_schema"], "group_tag", None)
    return dicom_keyword(wanted) if wanted else None


def _with_group_tag(workspace: Workspace, archive: Archive, options: ReadOptions) -> Archive:
    """--group, or else the model's tag, names a DICOM tag if no column has answered to it."""
    asked, found = options["group"], archive.schema.group
    if found is not None and (asked is None or folded(found) == folded(asked)):
        return archive
    if (tag := group_tag(options)) is None:
        if asked is not None:
            raise unknown_name("--group", asked, archive.name)
        return archive
    if asked is not None and len(archive) and not len(archive.distinct(workspace, "path", maybe_dicom)):
        raise InputError(
            f"--group {asked!r} is a DICOM tag, and {archive.name!r} has no DICOM files. "
            "Give the groups as a column of --label-file."
        )
    archive = archive if found is None else archive.with_columns({"group": None})
    return archive.with_schema(group=tag, group_tag=tag)


def _with_patient_tag(workspace: Workspace, archive: Archive, options: ReadOptions) -> Archive:
    """Have the decoders report DICOM's PatientID, if a model knows patients by it or rows may be linked by it."""
    is_wanted = PATIENT_TAG in getattr(options["model_schema"], "keys", ())
    if is_wanted or (options["finds_keys"] and len(archive.distinct(workspace, "path", maybe_dicom))):
        return archive.with_schema(keys={PATIENT_TAG: "identity", **archive.schema.keys})
    return archive
