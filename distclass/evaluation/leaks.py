"""Signs that one patient is on both sides of a split, which flatters every figure."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from decimal import Decimal

import pyarrow as pa

from distclass.errors import InputError, quoted
from distclass.inputs.tables import guards
from distclass.model.cases import Cases
from distclass.store.feature_store import Dataset
from distclass.store.schema import Feature

_PERSON = r"(?:patient|subject|subj|participant|person|individual|animal|donor)s?"
_KEY = r"(?:id|uid|no|nr|num|number|code|name|key)"
_PATIENT_COLUMN = re.compile(rf".*{_PERSON}{_KEY}|{_KEY}?{_PERSON}|(?:pat|pt|case|study){_KEY}|mrn|pid")
_ID_COLUMN = re.compile(r"(?:id|case)\d*")
_CODE = re.compile(r"[^\d\s]+ ?\d+|[^\d\s]\w*[-_]\d+")  # P017, patient 17, D1-0017
_SIDE = re.compile(r"(?i)(?<![a-z])(?:left|right|[lr]|o[ds]|[lr]?(?:cc|mlo))(?![a-z])")
_EXTENSION = re.compile(r"\.[A-Za-z]\w{1,3}$")
_LAST_PART = re.compile(r"[-_/. ][^-_/. ]*$")
_NUMBER = re.compile(r"[+-]?[0-9]+(?:\.[0-9]*)?")
_FEWEST_PATIENTS, _MOST_ROWS_A_PATIENT = 10, 20
_IDS_LOOKED_AT = 20_000


def ungrouped_warnings(cases: Cases) -> list[str]:
    if cases.groups is not None:
        return []
    risk = "A patient on both sides of a split flatters every figure"
    if columns := list(_patient_columns(cases)):
        return [
            f"The rows are not grouped, but column {quoted(columns)} looks like a patient. {risk}: "
            f"if it is one, give --group {columns[0]!r}."
        ]
    if twins := _ids_of_one_patient(cases):
        return [
            f"The rows are not grouped, but ids such as {twins[0]!r} and {twins[1]!r} look like one patient's. "
            f"{risk}: if they are, name a column of patients with --group."
        ]
    return []


def check_test_set(data: Dataset, cases: Cases, test: Dataset) -> list[str]:
    """Refuse a test set that shares a group with the training cases, and return the warnings about lesser signs."""
    return _check_groups(data, cases, test) + _shared_cases(data, cases, test)


def rows_without_group(data: Dataset, cases: Cases, tested: Dataset) -> int:
    """Labelled rows of grouped data, on either side, that have no group."""
    ours, theirs = data.column("group"), None if tested is data else tested.column("group")
    rows = 0 if ours is None else ours.take(cases.rows).null_count
    labels = None if theirs is None else tested.column("label")
    if theirs is not None and labels is not None:
        rows += theirs.filter(labels.is_valid()).null_count
    return int(rows)


def missing_group_warnings(rows: int) -> list[str]:
    text = (
        f"{rows:,} of the rows have no group, so each counts as a group of its own. "
        "If they share a patient with other rows, every figure is flattered."
    )
    return [text] if rows else []


def _check_groups(data: Dataset, cases: Cases, test: Dataset) -> list[str]:
    ours, theirs = data.column("group"), test.column("group")
    if ours is not None and theirs is not None:
        if shared := _in_both(ours.take(cases.rows), theirs):
            raise InputError(
                f"The test set {test.name!r} shares {len(shared):,} of its groups with {data.name!r}: "
                f"{quoted(shared)}. Keep each group on one side, or cross-validate without --test."
            )
        return []
    if ours is not None or theirs is not None:
        bare = "training data" if ours is None else "test set"
        return [f"The {bare} has no groups, so it is not known whether a patient is on both sides."]
    return []


def _shared_cases(data: Dataset, cases: Cases, test: Dataset) -> list[str]:
    if data.name == test.name and "/" in data.name:  # a path; data in memory all has one name
        return ["The test set is the training data, so these figures say nothing about new cases."]
    named = data.schema.id or data.schema.extractor
    if named and (shared := _in_both(data.columns["id"].read(cases.rows), test.columns["id"].read())):
        return [
            f"{len(shared):,} ids of the test set are in the training data too ({quoted(shared, most=3)}). "
            "If they are the same cases, every figure is flattered."
        ]
    return []


def _in_both(ours: pa.Array, theirs: pa.Array) -> list[str]:
    """One file may hold as the number 7 what the other holds as the text 007."""
    left, right = (set(side.drop_null().unique().cast(pa.string()).to_pylist()) for side in (ours, theirs))
    known = set(map(_by_value, left))
    return sorted(text for text in right if _by_value(text) in known)


def _by_value(text: str) -> Decimal | str:
    return Decimal(text) if _NUMBER.fullmatch(text) else text


def _patient_columns(cases: Cases) -> Iterator[str]:
    rows = len(cases.labels)
    for name, reason in cases.schema.set_aside.items():
        is_id = reason == guards.NEAR_UNIQUE and _ID_COLUMN.fullmatch(_squeezed(name))
        if reason not in (guards.COUNTER, guards.EMPTY) and (is_id or _names_a_patient(name)):
            yield name
    for feature in cases.schema.features:
        repeats = feature.categories is None or 1 < len(feature.categories) < rows
        if repeats and (_names_a_patient(feature.name) or _holds_codes(feature, rows)):
            yield feature.name


def _squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _names_a_patient(name: str) -> bool:
    return _PATIENT_COLUMN.fullmatch(_squeezed(name)) is not None


def _holds_codes(feature: Feature, rows: int) -> bool:
    values = feature.categories or ()
    return _could_be_patients(len(values), rows) and all(map(_CODE.fullmatch, values))


def _could_be_patients(count: int, rows: int) -> bool:
    return count >= max(_FEWEST_PATIENTS, rows / _MOST_ROWS_A_PATIENT)


def _ids_of_one_patient(cases: Cases) -> list[str]:
    """Two ids with one stem, if most ids share theirs: 17_left and 17_right, or P017/a and P017/b."""
    ids = sorted(map(str, cases.ids[:_IDS_LOOKED_AT])) if cases.ids.dtype.kind == "T" else []
    strippers: list[Callable[[str], str]] = [
        lambda text: _SIDE.sub("", text),
        lambda text: _LAST_PART.sub("", text),
    ]
    for strip in strippers:
        stems = [strip(_EXTENSION.sub("", text)) for text in ids]
        sizes = Counter(stems)
        shared = [stem for stem in stems if sizes[stem] > 1 and re.search(r"\d", stem)]
        # As many stems as classes are the classes' own folders.
        plausible = _could_be_patients(len(sizes), len(ids)) and len(sizes) > len(cases.classes)
        if plausible and 4 * len(shared) >= len(ids):
            return [text for text, stem in zip(ids, stems, strict=True) if stem == shared[0]][:2]
    return []
