"""The keys of `--set`: their types, and errors that name the key and the value."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from distclass.errors import InputError, suggestion

MAX_GRID_SETTINGS = 2_000

T = TypeVar("T")
S = TypeVar("S", bound="Section")


def unboxed(value: Any) -> Any:
    """Turn a NumPy scalar into Python's own, without importing NumPy."""
    return value.item() if getattr(value, "shape", None) == () else value


def invalid(name: str, error: ValidationError) -> InputError:
    """Word the first of pydantic's complaints about an option or a setting."""
    problem = error.errors()[0]
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    ending = f". {reason}" if reason[-1] in ".?" else f": {reason}."
    return InputError(f"{name} cannot be {problem['input']!r}{ending}")


def no_switch(value: Any) -> Any:
    if isinstance(value := unboxed(value), bool):
        raise ValueError("true and false are not accepted")
    return value


def _plain(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else no_switch(value)


def _as_grid(value: Any) -> tuple[Any, ...]:
    values = [value] if isinstance(value, str | Mapping) or not isinstance(value, Iterable) else list(value)
    if not values:
        raise ValueError("a grid needs at least one value")
    return tuple(_plain(entry) for entry in values)


Single = Annotated[T, BeforeValidator(_plain)]
Grid = Annotated[tuple[T, ...], BeforeValidator(_as_grid)]  # one value, or a list of values to search
Count = Annotated[int, Field(ge=1, lt=2**31)]
Positive = Annotated[float, Field(gt=0)]


class Section(BaseModel):
    """The keys that share a prefix, such as `svm.`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def idle_keys(self) -> list[str]:
        """Keys that are set, and that the other keys leave without effect."""
        return []

    @classmethod
    def parse(cls: type[S], given: Mapping[str, Any], prefix: str = "") -> S:
        try:
            return cls(**given)
        except ValidationError as error:
            raise invalid(f"{prefix}{error.errors()[0]['loc'][0]}", error) from None


Settings = dict[str, Any]  # each `Section` by its prefix; the general one is under ""


def given_keys(settings: Settings, *prefixes: str) -> list[str]:
    """List the keys of these sections that were set."""
    return sorted(
        f"{prefix}.{key}".lstrip(".") for prefix in prefixes for key in settings[prefix].model_fields_set
    )


class General(Section):
    scale: Single[Literal["auto", "standard", "minmax", "none"]] = "auto"
    """How numbers are scaled for kNN, the SVM and the regressions."""
    class_weight: Single[Literal["none", "balanced"]] = "none"
    """`balanced` makes all classes count alike."""
    chunk_rows: Single[Count] | None = None
    """Rows in a store's chunk or a part of predictions. It changes no result."""
    tune_rows: Single[Count] | None = None
    """The most rows on which settings are searched. Default: up to 10,000."""
    lean_tolerance: Single[Annotated[float, Field(ge=0)]] = 0.02
    """The share by which `--lean` may raise the log loss; for a view, five times that if accuracy holds."""


def parse_sections(given: Mapping[str, Any], kinds: Mapping[str, type[Section]]) -> Settings:
    """Check the given keys and values, and sort them into their sections."""
    known = {
        f"{prefix}.{name}".lstrip("."): (prefix, name)
        for prefix in kinds
        for name in kinds[prefix].model_fields
    }
    by_folded = {key.casefold(): place for key, place in known.items()}
    values: dict[str, dict[str, Any]] = {prefix: {} for prefix in kinds}
    for key, value in flattened(given).items():
        if key.casefold() not in by_folded:
            raise InputError(f"There is no setting {key!r}. {suggestion(key, known)}")
        prefix, name = by_folded[key.casefold()]
        if value is not None:
            values[prefix][name] = value
    return {prefix: kinds[prefix].parse(values[prefix], f"{prefix}.".lstrip(".")) for prefix in kinds}


def listed(values: Any) -> list[Any]:
    """A list from a list, or from text with commas, as options take them."""
    if isinstance(values, str):
        return [part.strip() for part in values.split(",") if part.strip()]
    return list(map(unboxed, values))


def refuse_oversized_grid(member: str, size: int) -> None:
    if size > MAX_GRID_SETTINGS:
        raise InputError(
            f"The {member} grid has {size:,} settings, and the limit is {MAX_GRID_SETTINGS:,}. "
            "Give fewer values, then search again around the best."
        )


def flattened(given: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in given.items():
        name = f"{prefix}{key}".strip()
        flat |= flattened(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat
