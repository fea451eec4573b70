"""What a declared option is, the types of its value, and how given values are checked."""

import csv
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, TypeVar, cast, get_type_hints

from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, ValidationError

from distclass.errors import suggestion
from distclass.messages import warn
from distclass.options.settings import invalid, listed, no_switch, unboxed

Group = TypeVar("Group")  # a TypedDict of options
PathLike = str | os.PathLike[str]
_held: ContextVar[dict[str, str] | None] = ContextVar("held", default=None)


@dataclass(frozen=True)
class Option:
    """One option, as a flag, a keyword and a job file's key."""

    metavar: str | None  # how help names the value; None for a switch
    help: str
    default: Any = None
    is_path: bool = False  # in a job file it is relative to that file
    repeats: bool = False  # its flag may be given several times
    python_only: bool = False
    hint: Any = None  # the declared type, which `options_of` fills in


def _options_of(group: Any) -> dict[str, Option]:
    """List the options that a TypedDict declares, by name. Callers share the result."""
    hints = get_type_hints(group, include_extras=True)
    return {name: replace(hint.__metadata__[-1], hint=hint) for name, hint in hints.items()}


options_of: Callable[[Any], dict[str, Option]] = cache(_options_of)


def flag(name: str) -> str:
    """Spell an option as the command line does."""
    return "--set" if name == "settings" else f"--{name.rstrip('_').replace('_', '-')}"


def checked(group: type[Group], given: Mapping[str, Any], spell: Callable[[str], str] = flag) -> Group:
    """Convert each given value to its declared type. None stands for an option that is not given."""
    options, values = options_of(group), {}
    for name, value in given.items():
        if name not in options:
            raise TypeError(f"There is no keyword {name!r}. {suggestion(name, options)}")
        if value is not None:
            values[name] = converted(options[name].hint, value, spell(name))
    return cast(Group, values)


def parse(group: type[Group], given: Mapping[str, Any]) -> Group:
    """Check the given options, and add the defaults of all others."""
    defaults = {name: option.default for name, option in options_of(group).items()}
    return cast(Group, defaults | cast(Any, checked(group, given)))


def pick(group: type[Group], options: Mapping[str, Any]) -> Group:
    """Take the options of one group from among others."""
    return cast(Group, {name: options[name] for name in options_of(group) if name in options})


def given_as(name: str, value: Any) -> str:
    """Spell an option with its value, for a message."""
    return f"{flag(name)} {','.join(map(str, value)) if isinstance(value, list | tuple) else value!r}"


def warn_unused(what: Iterable[str], where: str) -> None:
    """Name the options or settings that were given and do nothing. None is ever ignored in silence."""
    for option in what:
        if (held := _held.get()) is None:
            warn(f"{option} has no effect {where}.")
        else:
            held[option] = where


@contextmanager
def holding_unused() -> Iterator[dict[str, str]]:
    """Collect what `warn_unused` would say, by option, where another source may yet use some of them."""
    held: dict[str, str] = {}
    before = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(before)


def converted(hint: Any, value: Any, name: str) -> Any:
    try:
        return TypeAdapter(hint).validate_python(value)
    except ValidationError as error:
        raise invalid(name, error) from None


def whole(least: int) -> PlainValidator:
    def check(value: Any) -> int:
        try:
            if least <= (number := TypeAdapter(int).validate_python(no_switch(value))) < 2**32:
                return number
        except ValueError:
            pass
        raise ValueError(f"it should be a whole number from {least} to {2**32 - 1}")

    return PlainValidator(check)


def one_of(*choices: str) -> PlainValidator:
    def check(value: Any) -> str:
        if (word := str(value).strip().lower()) not in choices:
            raise ValueError(suggestion(word, choices))
        return word

    return PlainValidator(check)


def _name(value: Any) -> str:
    """A column or sheet may be named by a number."""
    if isinstance(no_switch(value), list | dict):
        raise ValueError("it should be one name")
    return str(value)


def _pattern(value: Any) -> str:
    try:
        return re.compile(_name(value)).pattern
    except re.error as error:
        raise ValueError(f"it should be a regular expression ({error})") from None


def _label(value: Any) -> str:
    return ",".join(map(_name, value)) if isinstance(value, list | tuple) else _name(value)


def _several(value: Any) -> list[Any]:
    return listed(value) if isinstance(value, Iterable) and not isinstance(value, dict) else [value]


def _codes(value: Any) -> list[Any]:
    """One that holds a comma needs quotes, as in a CSV file."""
    if not isinstance(value, str):
        return _several(value)
    return [
        code.strip()
        for row in csv.reader(value.splitlines(), skipinitialspace=True)
        for code in row
        if code.strip()
    ]


def _extractors(value: Any) -> Any:
    """Names stay one text, as a job's records hash it. Objects are checked where images are read."""
    given = _several(no_switch(value))
    if not given:
        raise ValueError("it should name an extractor")
    return ",".join(given) if all(isinstance(each, str) for each in given) else given


def _members(value: Any) -> list[Any]:
    """Objects are checked by the recipe. An ensemble or a pipeline is one, though it can be iterated."""
    given = [value] if hasattr(value, "fit") else _several(value)
    return [str(each).strip().lower() if isinstance(each, str | int | float) else each for each in given]


def _path(value: Any) -> Any:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value).strip():
        raise ValueError("it should be a path")
    if "\0" in os.fspath(value):
        raise ValueError("a path cannot hold a null character")
    return value


def _seconds(value: Any) -> float:
    from dask.utils import parse_timedelta  # here, so that --help does not wait for Dask

    try:
        seconds = float(parse_timedelta(value.lower() if isinstance(value, str) else no_switch(value)))
    except (ValueError, LookupError, TypeError, AttributeError):
        seconds = 0
    if not 0 < seconds < 1e9:
        raise ValueError("it should be a time such as 30s or 5m")
    return seconds


def _share(value: Any) -> Any:
    text = str(value).strip().lower()
    if text in ("false", "off", "none"):
        return None
    return float(text[:-1]) / 100 if text.endswith("%") else no_switch(value)


def _rate(value: Any) -> float:
    with suppress(ValueError, TypeError):
        if 0 < (rate := float(_share(value))) < 1:
            return round(rate, 12)  # 99.9% is 0.999
    raise ValueError("it should lie between 0 and 1, such as 0.95 or 95%")


Name = Annotated[str, BeforeValidator(_name)]
Label = Annotated[str, BeforeValidator(_label)]
Pattern = Annotated[str, BeforeValidator(_pattern)]
Word = Annotated[str, BeforeValidator(lambda value: _name(value).strip().lower())]
# A text is a sequence of texts too, so type checkers accept both "a,b" and ["a", "b"].
Names = Annotated[Sequence[Name], BeforeValidator(_several)]
Codes = Annotated[Sequence[Name], BeforeValidator(_codes)]
Words = Annotated[Sequence[Word], BeforeValidator(_several)]
Members = Annotated[Sequence[Any], BeforeValidator(_members)]
Values = Annotated[Sequence[Any], BeforeValidator(_several)]
Globs = Annotated[
    Sequence[Name], BeforeValidator(lambda value: _several([value] if type(value) is str else value))
]
Extractors = Annotated[Any, PlainValidator(_extractors)]
Path = Annotated[PathLike, PlainValidator(_path)]
Seconds = Annotated[str | float, PlainValidator(_seconds)]
Switch = Annotated[bool, BeforeValidator(unboxed)]
Count = Annotated[int, whole(1)]
Rate = Annotated[Any, PlainValidator(_rate)]
Share = Annotated[Annotated[float, Field(ge=0, le=1)] | None, BeforeValidator(_share)]
