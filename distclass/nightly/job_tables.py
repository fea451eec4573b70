"""The tables of a job file: their keys, types and defaults."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from dask.utils import parse_timedelta
from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from distclass.nightly.lease import DEFAULT_SECONDS
from distclass.options.settings import Count, Section, Single, listed


def _not_true_or_false(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("true and false are not accepted")
    return value


def _name(value: Any) -> Any:
    """A column or sheet may be named by digits."""
    return str(value) if isinstance(_not_true_or_false(value), int) else value


def _as_list(value: Any) -> list[Any]:
    return listed(value) if isinstance(value, str | list) else [value]


def _share(value: Any) -> Any:
    text = str(value).strip().lower()
    if text in ("false", "off", "none"):
        return None
    return float(text[:-1]) / 100 if text.endswith("%") else _not_true_or_false(value)


def _seconds(value: Any) -> Any:
    try:
        return float(parse_timedelta(str(value).lower()))
    except (ValueError, KeyError, IndexError, TypeError):
        raise ValueError('it should be a time such as "90s" or "5m"') from None


def _path(text: str) -> str:
    if "\0" in os.fspath(text):
        raise ValueError("a path cannot hold a null character")
    return text


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Path = Annotated[Text, AfterValidator(_path)]
Name = Annotated[str, BeforeValidator(_name)]
Names = Annotated[list[Name], BeforeValidator(_as_list)]
Share = Annotated[Annotated[float, Field(ge=0, le=1)] | None, BeforeValidator(_share)]
Seconds = Annotated[float, Field(gt=0), BeforeValidator(_seconds)]


class Table(Section):
    paths: ClassVar[tuple[str, ...]] = ()  # the keys that are relative to the job file

    def given(self, *left_out: str) -> dict[str, Any]:
        return self.model_dump(exclude_none=True, exclude=set(left_out))


class Step(Table):
    """What the tables of all four commands take."""

    output_key: ClassVar[str]

    data: Path
    label: Name | None = None
    id: Name | None = None
    group: Name | None = None
    drop: Annotated[list[Name], BeforeValidator(lambda v: v if isinstance(v, list) else [v])] | None = None
    label_file: Path | None = None
    label_pattern: str | None = None
    format: Single[Text] | None = None
    sheet: Name | None = None
    columns: Names | None = None
    categorical: Names | None = None
    extractor: Single[Text] | None = None
    settings: Mapping[str, Any] = {}

    @property
    def target(self) -> str:
        return str(getattr(self, self.output_key))

    @property
    def options(self) -> Any:
        """The keywords that every verb takes."""
        return {key: value for key, value in self.given("data").items() if key in Step.model_fields}


class Ingest(Step):
    output_key = "store"
    paths = ("data", "store", "label_file")

    store: Path


class Training(Step):
    members: Annotated[list[Single[Text]], BeforeValidator(_as_list)] | None = None
    fusion: Single[Text] = "learned"
    classes: Annotated[list[str | bool | int | float], BeforeValidator(_as_list)] | None = None
    positive: str | bool | int | float | None = None
    folds: Single[int] = 5
    seed: Single[int] = 0


class Train(Training):
    output_key = "model"
    paths = ("data", "model", "label_file")

    model: Path


class Evaluate(Training):
    output_key = "report"
    paths = ("data", "report", "test", "label_file")

    report: Path
    test: Path | None = None
    outer_folds: Single[Annotated[int, Field(ge=2)]] | None = None
    repeats: Single[Count] | None = None
    per_group: Single[Annotated[str, Field(pattern="^(mean|max)$")]] | None = None
    memberships: bool | None = None


class Predict(Step):
    output_key = "output"
    paths = ("model", "data", "output", "label_file", "metrics_file")

    model: Path
    output: Path
    memberships: bool = False
    keep_runs: Single[Count] = 30
    lease: Seconds = DEFAULT_SECONDS
    metrics_file: Path | None = None


class Gates(Table):
    max_failed: Share = 0.05
    max_removed: Share = 0.5
    max_changed: Share = None


class Cluster(Table):
    paths = ("scheduler_file", "scratch")

    scheduler: Text | None = None
    scheduler_file: Path | None = None
    workers: Single[Count] | None = None
    threads: Single[Count] | None = None
    memory_limit: Single[Text | int] | None = None
    min_workers: Single[Count] | None = None
    timeout: Seconds | None = None
    scratch: Path | None = None
