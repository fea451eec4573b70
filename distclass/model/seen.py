"""The hashes by which a model knows its training rows and their patients again. They are outside its id."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
_STANDARD_ERRORS = 4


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
    def salted(self) -> np.ndarray:
        """Hash the values with what they are of, so that the patient 17 is not the lesion 17."""
        return np.asarray(to_numpy(self.hashes) ^ key_hashes(pa.array([_subject(*self[:2])]))[0].as_py())


def _subject(column: str, pattern: str | None) -> str:
    return f"{'patient' if names_patient(column) else folded(column)} {pattern or ''}"


@dataclass(frozen=True, eq=False)
class Seen:
    # The hashes of "rows", "patients" and image "files"; format 2 has "groups" in place of the second.
    arrays: Callable[[], Arrays]
    by_chance: float  # how often a new row equals a training row, as is common with a few categorical columns
    images: str | None  # as in `Dataset`
    patients: Sequence[Sequence[str | None]] = ()  # the column and the pattern of each `Key`
    keys: Mapping[str, KeyKind] | None = None  # those columns, as a schema has them

    @classmethod
    def of(cls, cases: "Cases", rows: np.ndarray, by_chance: float, keys: Sequence[Key]) -> "Seen":
        columns = [key.column for key in keys if key.pattern is None or key.column != "id"]
        kinds = {name: cases.schema.keys.get(name, "column") for name in columns}
        keys = [*(() if cases.group_names is None else Key.of_groups(cases.schema, cases.group_names)), *keys]
        patients = [np.empty(0, np.int64), *(key.salted[key.is_somebody] for key in keys)]
        arrays = {"rows": sorted_unique(rows), "patients": sorted_unique(np.concatenate(patients))}
        arrays |= {} if cases.files is None else {"files": cases.files}
        return cls(arrays.copy, by_chance, cases.images, [key[:2] for key in keys], kinds)

    @property
    def has_patients(self) -> bool:
        return any(len(self.arrays().get(name, ())) for name in ("patients", "groups"))

    def to_json(self) -> Json:
        return {name: value for name, value in vars(self).items() if name != "arrays"}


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

    def marks(self, columns: Mapping[str, pa.Array], has_rows: np.ndarray) -> np.ndarray:
        """Mark each row, given its ids, groups and keys."""
        arrays, is_known = self.seen.arrays(), np.zeros(len(has_rows), bool)
        for key in self.keys(columns):
            is_known |= _among(arrays["patients"], key.salted) & key.is_somebody
        if "groups" in arrays and "group" in columns:
            named = to_numpy(columns["group"].is_valid())
            is_known[named] |= _among(arrays["groups"], group_hashes(columns["group"].drop_null()))
        return (KNOWN_ROW * has_rows + KNOWN_PATIENT * (is_known & (not self.other_patients))).astype(
            np.uint8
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
        yield from (key for key in found if _subject(*key[:2]) in subjects)
        names = {folded(name): values for name, values in own.items() if self.data.keys[name] in NAME_KINDS}
        for column, pattern in self.seen.patients:
            values = (names | {"id": columns["id"]}).get(folded(str(column)))
            if pattern and values is not None:
                yield Key.of_names(str(column), pattern, values)


def count_marks(marks: np.ndarray, is_right: np.ndarray, by_chance: float = 0) -> Counter[str]:
    """Count labelled rows, and their right answers, by their marks. The counts of blocks add up."""
    found: dict[str, Any] = {f"marked {mark}": np.count_nonzero(marks == mark) for mark in range(4)}
    found |= {f"right {mark}": np.count_nonzero(is_right[marks == mark]) for mark in range(1, 4)}
    found["by_chance"] = np.rint(1000 * by_chance * (marks < KNOWN_PATIENT).sum())  # in thousandths
    return +Counter({key: int(count) for key, count in found.items()})


@dataclass(frozen=True)
class Known:
    """The labelled rows that count in no figure, because the model was trained on them or on their patients."""

    counts: Counter[str]  # as `count_marks` gives them

    @property
    def bits(self) -> int:
        """Tell which marks count. Equal rows do only where clearly more are equal than chance gives."""
        equal, expected = self.counts[f"marked {KNOWN_ROW}"], self.counts["by_chance"] / 1000
        spread = math.sqrt(max(0, expected * (1 - expected / max(1, equal + self.counts["marked 0"]))))
        return KNOWN_PATIENT | KNOWN_ROW * (equal > expected + _STANDARD_ERRORS * spread)

    def total(self, what: str = "marked") -> int:
        return sum(self.counts[f"{what} {mark}"] for mark in range(4) if mark & self.bits)

    @property
    def labelled(self) -> int:
        return sum(self.counts[f"marked {mark}"] for mark in range(4))

    def describe(self, outcome: str) -> str:
        of_patients = self.counts[f"marked {KNOWN_PATIENT}"]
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
