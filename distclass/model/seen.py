"""The hashes by which a model knows its training rows and their patients again. They are outside its id.

A patient's number could be found by trying all numbers against a long hash. So a stored model cuts its hashes down
to so few buckets that one stranger in 64 matches, and matches count only where there are clearly more than that.

A row is known by its values as float32. An image that was encoded anew, or went through a network on another
processor, is therefore known only by its patient.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtrc

from distclass.inputs.tables.columns import folded
from distclass.inputs.tables.keys import key_hashes, name_parts, names_patient
from distclass.members.folds import sorted_unique
from distclass.members.protocol import Arrays
from distclass.messages import warn
from distclass.store.columns import to_numpy
from distclass.store.formats import Json
from distclass.store.hashes import group_hashes, row_hashes
from distclass.store.schema import NAME_KINDS, KeyKind, Schema, key_column

if TYPE_CHECKING:
    from distclass.model.cases import Cases

# The bits of a row's mark: it equals a training row, or its patient was trained on
KNOWN_ROW, KNOWN_PATIENT = 1, 2
_NOBODY = ("unknown", "unk", "none", "missing", "anonymous", "anonymized", "anonymised", "anon")
_STANDARD_ERRORS, _SIGNIFICANCE = 4, 1e-3
_BUCKETS_A_PATIENT = 64
_SKETCH, _SKETCH_SIZE, _SKETCH_BITS = "patient ", 1024, 20


class Key(NamedTuple):
    """The patients of some rows, as one column, or one part of a column of names, gives them."""

    column: str
    pattern: str | None
    hashes: pa.Array

    @classmethod
    def of_names(cls, column: str, pattern: str, names: pa.Array) -> "Key":
        return cls(column, pattern, key_hashes(name_parts(names, pattern)))

    @classmethod
    def of_groups(cls, schema: Schema, groups: pa.Array) -> list["Key"]:
        """Give the groups twice: to meet other groups, and to meet a column that is named as theirs is."""
        hashes = key_hashes(groups)
        return [cls("group", None, hashes), cls(schema.group or "patient", None, hashes)]

    @property
    def is_somebody(self) -> np.ndarray:
        is_nobody = pc.is_in(self.hashes, key_hashes(pa.array([*_NOBODY, None])))
        return ~np.asarray(is_nobody)

    @property
    def subject(self) -> str:
        return _subject(self.column, self.pattern)

    @property
    def unsigned(self) -> np.ndarray:
        return to_numpy(self.hashes).view(np.uint64)


def _subject(column: str, pattern: str | None) -> str:
    """Say what a key's values are of, so that the patient 17 is not the lesion 17."""
    return f"{'patient' if names_patient(column) else folded(column)} {pattern or ''}"


def _bucket(hashes: np.ndarray, buckets: int) -> np.ndarray:
    """Go by the highest bits, so that one patient's buckets under two subjects tell no more than one of them."""
    return hashes // np.uint64(2**64 // buckets + 1) if buckets else hashes


@dataclass(frozen=True, eq=False)
class Seen:
    # The hashes of "rows", of "patients_<n>" for the nth subject and, with --nearest, of image "files".
    # Format 3 has whole hashes of all "patients" instead, and format 2 of "groups".
    arrays: Callable[[], Arrays]
    by_chance: float  # how often a new row equals a training row, as is common with a few categorical columns
    images: str | None  # as in `Dataset`; only with --nearest
    patients: Sequence[Sequence[str | None]] = ()  # the column and the pattern of each `Key`
    keys: Mapping[str, KeyKind] | None = None  # those columns, as a schema has them
    # Each subject, and the number of its buckets; 0 until it is stored
    buckets: Sequence[tuple[str, int]] = ()

    @classmethod
    def of(cls, cases: "Cases", rows: np.ndarray, by_chance: float, keys: Sequence[Key]) -> "Seen":
        columns = [key.column for key in keys if key.pattern is None or key.column != "id"]
        kinds = {name: cases.schema.keys.get(name, "column") for name in columns}
        keys = [*(() if cases.group_names is None else Key.of_groups(cases.schema, cases.group_names)), *keys]
        arrays, buckets = {"rows": sorted_unique(rows)}, list[tuple[str, int]]()
        for subject in dict.fromkeys(key.subject for key in keys):
            own = [key.unsigned[key.is_somebody] for key in keys if key.subject == subject]
            if len(hashes := sorted_unique(np.concatenate(own))):
                arrays[f"patients_{len(buckets)}"] = hashes
                buckets.append((subject, 0))
        return cls(arrays.copy, by_chance, None, [key[:2] for key in keys], kinds, buckets)

    def shortened(self) -> "Seen":
        """Cut the patients' hashes down to buckets, to be stored."""
        arrays, buckets = self.arrays(), []
        for number, (subject, _) in enumerate(self.buckets):
            count = _BUCKETS_A_PATIENT * len(hashes := arrays[f"patients_{number}"])
            arrays[f"patients_{number}"] = sorted_unique(_bucket(hashes, count))
            buckets.append((subject, count))
        return replace(self, arrays=arrays.copy, buckets=buckets)

    def with_images(self, images: str, files: np.ndarray) -> "Seen":
        """Also keep where the training images lay, and their `file_hashes`, so that reports can show them."""
        return replace(self, arrays=(self.arrays() | {"files": files}).copy, images=images)

    def with_rows(self, hashes: np.ndarray) -> "Seen":
        return replace(self, arrays=(self.arrays() | {"rows": sorted_unique(hashes)}).copy)

    @property
    def has_patients(self) -> bool:
        return bool(self.buckets) or any(len(self.arrays().get(name, ())) for name in ("patients", "groups"))

    def matches(self, key: Key) -> np.ndarray:
        """Tell which rows' patients may have been trained on."""
        arrays, found = self.arrays(), np.zeros(len(key.hashes), bool)
        if "patients" in arrays:
            found = _among(
                arrays["patients"], to_numpy(key.hashes) ^ key_hashes(pa.array([key.subject]))[0].as_py()
            )
        for number, (subject, count) in enumerate(self.buckets):
            if subject == key.subject:
                found = _among(arrays[f"patients_{number}"], _bucket(key.unsigned, count))
        return found

    def to_json(self) -> Json:
        return {name: value for name, value in vars(self).items() if name != "arrays"}


@dataclass(frozen=True, eq=False)
class Marks:
    """What a model knows of some rows."""

    rows: np.ndarray  # the bits of each
    by_chance: float = 0  # as in `Seen`
    # For each key with short hashes, and each row: twice a hash of the patient, plus 1 for a match; -1 for nobody
    patients: Sequence[np.ndarray] = ()

    def count(self, is_labelled: np.ndarray, is_right: np.ndarray) -> Counter[str]:
        """Count the labelled rows, and those of them that are right, by their marks; and sample their patients.

        The counts of blocks add up by `add_counts`.
        """
        marks = self.rows[is_labelled]
        found: dict[str, Any] = {f"marked {mark}": np.count_nonzero(marks == mark) for mark in range(4)}
        found |= {f"right {mark}": np.count_nonzero(is_right[marks == mark]) for mark in range(1, 4)}
        found["by_chance"] = np.rint(1000 * self.by_chance * (marks < KNOWN_PATIENT).sum())  # in thousandths
        patients = sorted_unique(np.concatenate([[-1], *(each[is_labelled] for each in self.patients)]))
        found |= {f"{_SKETCH}{each:07d}": 1 for each in patients[1 : 1 + _SKETCH_SIZE]}
        return +Counter({key: int(count) for key, count in found.items()})


def add_counts(one: Counter[str], other: Counter[str]) -> Counter[str]:
    """Add counts of marks. Of the patients, those with the lowest hashes stay: a sample in which none counts twice."""
    total = one + other
    for key in sorted(key for key in total if key.startswith(_SKETCH))[_SKETCH_SIZE:]:
        del total[key]
    return total


@dataclass(frozen=True, eq=False)
class Recogniser:
    """Marks the rows of some data that a model knows."""

    seen: Seen
    model: Schema
    data: Schema
    other_patients: bool

    def by_groups_alone(self) -> "Recogniser":
        """Know a patient only by the data's groups, as --ungrouped asks."""
        groups = [(column, None) for column in ("group", self.model.group or "patient")]
        patients = [each for each in self.seen.patients if tuple(each) in groups]
        return replace(self, seen=replace(self.seen, patients=patients), data=replace(self.data, keys={}))

    def has_rows(self, table: np.ndarray) -> np.ndarray:
        """Tell which rows, in the model's form, equal a training row."""
        return _among(self.seen.arrays()["rows"], hash_rows(table, self.model))

    def marks(self, columns: Mapping[str, pa.Array], has_rows: np.ndarray) -> Marks:
        """Mark each row, given its ids, groups and keys."""
        arrays, is_known, patients = self.seen.arrays(), np.zeros(len(has_rows), bool), []
        for key in () if self.other_patients else self.keys(columns):
            matches, is_somebody = self.seen.matches(key), key.is_somebody
            is_known |= matches & is_somebody
            if any(count for _, count in self.seen.buckets):
                patients.append(
                    np.where(is_somebody, 2 * (to_numpy(key.hashes) % 2**_SKETCH_BITS) + matches, -1)
                )
        if "groups" in arrays and "group" in columns and not self.other_patients:
            named = to_numpy(columns["group"].is_valid())
            is_known[named] |= _among(arrays["groups"], group_hashes(columns["group"].drop_null()))
        return Marks(
            (KNOWN_ROW * has_rows + KNOWN_PATIENT * is_known).astype(np.uint8), self.seen.by_chance, patients
        )

    def keys(self, columns: Mapping[str, pa.Array]) -> Iterator[Key]:
        """Yield the data's keys that the model has patients of."""
        subjects = {_subject(str(column), pattern) for column, pattern in self.seen.patients}
        own = {name: columns[key_column(name)] for name in self.data.keys if key_column(name) in columns}
        found = [
            Key(name, None, values) for name, values in own.items() if self.data.keys[name] not in NAME_KINDS
        ]
        if subjects and "group" in columns:
            found += Key.of_groups(self.data, columns["group"])
        yield from (key for key in found if key.subject in subjects)
        names = {folded(name): values for name, values in own.items() if self.data.keys[name] in NAME_KINDS}
        for column, pattern in self.seen.patients:
            values = (names | {"id": columns["id"]}).get(folded(str(column)))
            if pattern and values is not None:
                yield Key.of_names(str(column), pattern, values)


@dataclass(frozen=True)
class Known:
    """The labelled rows that count in no figure, because the model was trained on them or on their patients."""

    counts: Counter[str]  # as `Marks.count` gives them

    @cached_property
    def bits(self) -> int:
        """Tell which marks count: of each kind, clearly more must match than chance gives."""
        counts, matches = self.counts, [int(key[-1]) % 2 for key in self.counts if key.startswith(_SKETCH)]
        has_patients = (
            not matches or bdtrc(sum(matches) - 1, len(matches), 1 / _BUCKETS_A_PATIENT) < _SIGNIFICANCE
        )
        equal, rows = counts[f"marked {KNOWN_ROW}"], counts[f"marked {KNOWN_ROW}"] + counts["marked 0"]
        chance = counts["by_chance"] / 1000 / max(1, rows)
        if not has_patients:
            equal, rows = equal + counts[f"marked {KNOWN_ROW | KNOWN_PATIENT}"], self.labelled
        spread = math.sqrt(max(0, rows * chance * (1 - chance)))
        return KNOWN_PATIENT * bool(has_patients) | KNOWN_ROW * (
            equal > rows * chance + _STANDARD_ERRORS * spread
        )

    def total(self, what: str = "marked") -> int:
        return sum(self.counts[f"{what} {mark}"] for mark in range(4) if mark & self.bits)

    @property
    def labelled(self) -> int:
        return sum(self.counts[f"marked {mark}"] for mark in range(4))

    def describe(self, outcome: str) -> str:
        of_patients = self.counts[f"marked {KNOWN_PATIENT}"] * bool(self.bits & KNOWN_PATIENT)
        rows = self.total() - of_patients
        found = [
            f"{rows:,} of the {self.labelled:,} labelled rows are rows that the model was trained on"
        ] * bool(rows)
        if of_patients:
            whose = "more" if rows else f"of the {self.labelled:,} labelled rows"
            found.append(
                f"{of_patients:,} {whose} are of patients that {'it' if rows else 'the model'} was trained on"
            )
        cure = (
            " If they are other people with the same names or numbers, or no people, give --other-patients."
        )
        return f"{', and '.join(found)}, so {outcome}.{cure * bool(of_patients)}"

    def warn(self) -> None:
        if self.total():
            warn(self.describe("they count in no figure"))


def hash_rows(table: np.ndarray, schema: Schema) -> np.ndarray:
    """Hash rows in a model's form, at the precision of float32, so that a narrowed copy is known too."""
    with np.errstate(over="ignore"):
        return row_hashes(table.astype(np.float32, copy=False), schema)


def _among(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    if not len(ascending):
        return np.zeros(len(values), bool)
    return np.asarray(ascending.take(np.searchsorted(ascending, values), mode="clip") == values)
