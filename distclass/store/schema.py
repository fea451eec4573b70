"""What the columns of a data set are."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

MAX_CLASSES = 1000


@dataclass(frozen=True)
class Feature:
    """One source column. A categorical one is stored as positions in `categories`."""

    name: str
    categories: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]
    named: bool = True  # False for a bare array, whose columns are matched by position
    label: str | None = None  # the source columns that had each role
    id: str | None = None
    group: str | None = None
    label_pattern: str | None = None
    extractor: dict[str, Any] | None = None  # for images: what measured the features
    image_column: str | None = None  # for images that a table named: its column of paths
    set_aside: dict[str, str] = field(default_factory=dict)  # column -> why it is no feature
    group_tag: str | None = None  # for images: the DICOM tag that gave the groups, if no column did

    @classmethod
    def positional(cls, width: int) -> "Schema":
        return cls(tuple(Feature(f"x{column}") for column in range(width)), named=False)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Schema":
        features = tuple(
            Feature(entry["name"], None if entry["categories"] is None else tuple(entry["categories"]))
            for entry in stored["features"]
        )
        return cls(**{**stored, "features": features})

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def levels(self) -> list[int]:
        """For each feature its number of categories (at least 1), or 0 if it is numeric."""
        return [0 if f.categories is None else max(1, len(f.categories)) for f in self.features]


def class_position(given: Any, classes: Sequence[Any]) -> int:
    """Where a value is among the classes, whichever way it is typed ("1", 1, 1.0); -1 if nowhere."""
    texts = [str(name) for name in classes]
    if str(given) in texts:
        return texts.index(str(given))
    if isinstance(given, str) and isinstance(classes[0], str):
        return -1
    numbers = [_number(name) for name in classes]
    return (
        numbers.index(_number(given))
        if _number(given) is not None and numbers.count(_number(given)) == 1
        else -1
    )


def _number(value: Any) -> float | None:
    try:
        return float({"true": 1, "false": 0}.get(str(value).lower(), value))
    except (ValueError, TypeError):
        return None
