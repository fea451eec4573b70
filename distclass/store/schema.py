"""What the columns of a data set are."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any, Literal

from distclass.errors import InputError, quoted
from distclass.options.settings import listed
from distclass.store.location import Location

MAX_CLASSES = 1000
COLUMNS_VIEW = "columns"  # of --with
# A wrapped model's category for all that it does not list. None that is read starts with a space.
OTHER_CATEGORY = " (other)"
_SEQUENCES = ("missing", "exclude", "order", "categorical", "targets", "window")
_OF_CASES = ("case", "case_pattern", "slices", "of_volumes", "nifti")
_TRUTHS = {"true": 1, "false": 0}
Description = dict[str, Any]  # all that decides an extractor's features, as JSON
# What a key is: a stated identity, another column that is no feature, a file's path, or the words of a code
KeyKind = Literal["identity", "column", "path", "words"]
NAME_KINDS = ("path", "words")  # these are text, to be taken apart. The others are hashes
PATIENT_TAG = "DICOM's PatientID"  # the name of that key
KEY_COLUMN = r"key_[0-9a-f]{12}"
LABEL_COLUMN = re.compile(r"label(?:_\d+)?")  # of the only label, or of a target by its place


@dataclass(frozen=True)
class Feature:
    """One source column. A categorical one is stored as positions in `categories`."""

    name: str
    categories: tuple[str, ...] | None = None
    view: str | None = None  # None for the columns of a table, or of the only extractor
    percent: bool = field(default=False, compare=False)  # written with %, and stored as a fraction
    notation: str | None = field(default=None, compare=False)  # as in 1.234,5, unless it was written 1234.5
    dtype: str | None = field(
        default=None, compare=False
    )  # the column's own, if it was bool or a short float


@dataclass(frozen=True)
class View:
    """Successive features of one origin. They have their own preprocessing and members."""

    name: str  # "" if it is the only one
    columns: slice
    is_network: bool


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]
    named: bool = True  # False for a bare array, whose columns are matched by position
    label: str | None = None  # the source columns that had each role
    id: str | None = None
    group: str | None = None
    label_pattern: str | None = None
    extractor: Description | None = None  # for images: what measured the features
    image_column: str | None = None  # for images that a table named: its column of paths
    set_aside: dict[str, str] = field(default_factory=dict)  # column -> why it is no feature
    group_tag: str | None = None  # for images: the DICOM tag that gave the groups, if no column did
    id_pattern: str | None = None
    group_pattern: str | None = None
    missing: Sequence[str] = ()  # the codes of --missing
    exclude: Sequence[str] = ()  # for images: the globs of --exclude
    for_processing: bool | None = None  # for images: whether they are raw, or for display. None if unknown
    targets: Sequence[str] = ()  # the columns of --targets
    case: str | None = None  # for images: these two as the options, whose pictures are pooled into one row
    case_pattern: str | None = None
    slices: int | None = None  # the most that are measured of a volume. None unless the features are pooled
    of_volumes: bool = False  # most rows were whole volumes, so the slices of a series are one too
    window: Sequence[float] = ()  # the centre and the width of each window for CT. With none, the header's
    nifti: str | None = None  # with a window: whether such files are "ct" or "other". Else each is judged
    # These four are for training alone, and a model's definition has none of them.
    keys: dict[str, KeyKind] = field(default_factory=dict)  # the columns that may link rows, by name
    order: Sequence[str] = ()  # of the classes, where the label's type declares one
    orders: dict[str, Sequence[str]] = field(default_factory=dict)  # the same, by target
    categorical: Sequence[str] = ()  # the features that --categorical named, which no guess overrules
    networks: Location | None = field(default=None, compare=False)  # the folder of the extractor's files
    # Of a model that was opened, by target: its ordinal classes, or else each positive one. See `rankings_of`.
    rankings: dict[str, list[Sequence[Any]]] = field(default_factory=dict, compare=False)

    @classmethod
    def positional(cls, width: int) -> "Schema":
        return cls(tuple(Feature(f"x{column}") for column in range(width)), named=False)

    @classmethod
    def from_json(cls, stored: dict[str, Any], networks: Location | None = None) -> "Schema":
        features = tuple(
            Feature(
                **entry | {"categories": None if (known := entry["categories"]) is None else tuple(known)}
            )
            for entry in stored["features"]
        )
        return cls(
            **{
                **stored,
                "features": features,
                **{key: tuple(stored.get(key, ())) for key in _SEQUENCES},
                "networks": networks,
            }
        )

    def to_json(self) -> dict[str, Any]:
        """Leave out what format 1 lacks, unless it is used. The same training then gives the same id."""
        stored = asdict(replace(self, features=(), networks=None, rankings={}))
        stored |= {key: list(stored[key]) for key in _SEQUENCES}
        stored["features"] = tuple(
            dict(vars(each)) for each in self.features
        )  # `asdict` is slow on thousands
        for key in (
            "networks",
            "rankings",
            "orders",
            "id_pattern",
            "group_pattern",
            "keys",
            *_SEQUENCES,
            *_OF_CASES,
        ):
            if not stored[key]:
                del stored[key]
        if self.for_processing is None:
            del stored["for_processing"]
        for entry in stored["features"]:
            for key in ("view", "percent", "notation", "dtype"):
                if not entry[key]:
                    del entry[key]
        return stored

    @cached_property
    def views(self) -> list[View]:
        measured, own = described_views(self.extractor), (self.extractor or {}).get("name", "features")
        runs = [(name, len(list(run))) for name, run in groupby(each.view or own for each in self.features)]
        found, start = [], 0
        for name, width in runs:
            is_network = "network" in measured.get(name, ())
            found.append(View(name if len(runs) > 1 else "", slice(start, start + width), is_network))
            start += width
        return found

    @property
    def label_columns(self) -> dict[str, str]:
        """Name each target's column in a block and in a store. A lone label is the one target, named ""."""
        return {name: label_column(place) for place, name in enumerate(self.targets)} or {"": "label"}

    def of_target(self, name: str) -> "Schema":
        """Describe the same rows with one target as their only label."""
        if not name:
            return self
        order, rankings = tuple(self.orders.get(name, ())), {"": self.rankings.get(name, [])}
        return replace(self, label=name, targets=(), order=order, orders={}, rankings=rankings)

    def of_view(self, view: View) -> "Schema":
        return Schema(self.features[view.columns], self.named)

    def narrowed(self, features: Sequence[Feature]) -> "Schema":
        """Keep some features, as if no other view of the images had been measured."""
        described, used = described_views(self.extractor), {each.view for each in features}
        left = {name: each for name, each in described.items() if name in used}
        if len(left) in (0, len(described)):
            return replace(self, features=tuple(features))
        (name, extractor), *others = left.items()
        if others or "region" in extractor:
            names = ",".join(dict.fromkeys(each["name"] for each in left.values()))
            return replace(self, features=tuple(features), extractor={"name": names, "views": left})
        plain = [
            Feature(each.name.removeprefix(f"{name}.")) if each.view == name else each for each in features
        ]
        own = {each.name.casefold() for each in plain if each.view != COLUMNS_VIEW}
        if twice := [each.name for each in self.with_features if each.name.casefold() in own]:
            raise InputError(
                f"--with {quoted(twice)}: {name} alone has a feature of that name. Rename the column."
            )
        return replace(self, features=tuple(plain), extractor=extractor)

    def count_views(self) -> dict[str, Any]:
        """For a verb's result: the features of each view, if there are several."""
        views = {view.name: {"features": len(self.features[view.columns])} for view in self.views}
        return {"views": views} if len(views) > 1 else {}

    def is_column(self, feature: Feature) -> bool:
        """Tell whether a feature is a named column of a table, and no measure of a picture or part of an array."""
        return self.named and (self.extractor is None or feature.view == COLUMNS_VIEW)

    @property
    def with_features(self) -> tuple[Feature, ...]:
        return tuple(feature for feature in self.features if feature.view == COLUMNS_VIEW)

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def levels(self) -> list[int]:
        """For each feature its number of categories (at least 1), or 0 if it is numeric."""
        return [0 if f.categories is None else max(1, len(f.categories)) for f in self.features]


def label_column(place: int) -> str:
    return f"label_{place}"


def key_column(name: str) -> str:
    """Name the column that holds a key, in a block and in a store. The key's own name may be any text."""
    return f"key_{hashlib.blake2b(name.encode(errors='surrogatepass'), digest_size=6).hexdigest()}"


PATIENT_COLUMN = key_column(PATIENT_TAG)


def described_views(extractor: Description | None) -> dict[str, Description]:
    """Take a schema's `extractor` apart, by the name of each view."""
    return {} if extractor is None else extractor.get("views") or {extractor["name"]: extractor}


def identity_of(extractor: Description) -> Description:
    """Leave out where a network came from: its digest says which it is."""
    if "views" in extractor:
        return {name: identity_of(each) for name, each in extractor["views"].items()}
    if "network" not in extractor:
        return extractor
    return extractor | {"settings": extractor["settings"] | {"model": None}}


def class_position(given: Any, classes: Sequence[Any]) -> int:
    """Where a value is among the classes, whichever way it is typed ("1", 1, 1.0); -1 if nowhere."""
    texts = [str(name) for name in classes]
    if str(given) in texts:
        return texts.index(str(given))
    if isinstance(given, str) and isinstance(classes[0], str) and given.lower() not in _TRUTHS:
        return -1
    numbers = [_number(name) for name in classes]
    return (
        numbers.index(_number(given))
        if _number(given) is not None and numbers.count(_number(given)) == 1
        else -1
    )


def positive_names(given: Any, classes: Sequence[Any]) -> list[Any]:
    """List what --positive names. One text is parted at its commas, unless it is a class as it is."""
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else listed(given)
    if len(names) == 1 and isinstance(names[0], str) and names[0] not in map(str, classes):
        return listed(names[0]) or names
    return names or [given]


def for_target(names: Sequence[Any], target: str) -> list[str]:
    """Pick the classes that are given as `TARGET=CLASS`. For that target they take the place of all others."""
    start = f"{target}="
    return [name.removeprefix(start) for name in map(str, names) if target and name.startswith(start)]


def _number(value: Any) -> float | None:
    try:
        return float(_TRUTHS.get(str(value).lower(), value))
    except (ValueError, TypeError):
        return None
