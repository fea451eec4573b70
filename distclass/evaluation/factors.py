"""The columns of --by and --hold-out, which part the cases into subgroups."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import Names, ReadOptions, folded, shortened, warn_of_twins
from distclass.inputs.tables.notation import Hints, as_numbers, strays
from distclass.store.feature_store import Dataset

MISSING = "(missing)"
_MOST_LEVELS = 100


@dataclass(frozen=True, eq=False)
class Factor:
    name: str
    levels: list[str]
    codes: np.ndarray  # each tested row's level
    values: pa.Array  # as they were read; numbers, if they were cut
    is_cut: bool = False

    @classmethod
    def of(cls, name: str, values: pa.Array, flag: str) -> "Factor":
        """Make a level of each value."""
        texts = cells.tidy(values)
        if pa.types.is_timestamp(values.type):
            texts = pc.replace_substring_regex(texts, r"( 00:00:00)?(\.0+)?$", "")
        if pc.count_distinct(texts).as_py() > _MOST_LEVELS:
            cure = (
                f"Cut it, as in {flag} {name}:60." if cells.is_number(values.type) else "Name another column."
            )
            raise InputError(f"{flag} {name!r} has over {_MOST_LEVELS} values, the limit. {cure}")
        ordered = cells.decoded(values) if cells.is_number(cells.decoded(values).type) else texts
        levels = texts.take(pc.sort_indices(ordered)).unique().drop_null()
        warn_of_twins(levels.to_pylist(), f"In column {name!r}, the values")
        return cls._used(
            name, levels.to_pylist(), pc.index_in(texts, levels).fill_null(-1).to_numpy(), values
        )

    @classmethod
    def cut(cls, name: str, values: pa.Array, cuts: Sequence[float], flag: str) -> "Factor":
        """Make a level of each range. A value at a cut belongs to the range above."""
        numbers, ends = _as_numbers(name, values, flag), [f"{cut:.12g}" for cut in cuts]
        levels = [f"<{ends[0]}", *(f"{low} to <{high}" for low, high in pairwise(ends)), f">={ends[-1]}"]
        # A float32 of 0.7 is below the float64 of 0.7.
        at = np.array(cuts, np.float32 if values.type == pa.float32() else np.float64)
        codes = np.where(np.isnan(numbers), -1, np.searchsorted(at, numbers, "right"))
        return replace(cls._used(name, levels, codes, pa.array(numbers, from_pandas=True)), is_cut=True)

    @classmethod
    def _used(cls, name: str, levels: list[str], codes: np.ndarray, values: pa.Array) -> "Factor":
        missing = levels.index(MISSING) if MISSING in levels else len(levels)
        used, places = np.unique_inverse(np.where(codes < 0, missing, codes))
        return cls(name, [[*levels, MISSING][at] for at in used], places, values)


@dataclass(frozen=True)
class Asked:
    """The options, before the data is read."""

    cuts: dict[str, list[float]]  # by column; that of --hold-out comes first
    held_out: str | None

    @classmethod
    def of(cls, by: Sequence[str], hold_out: str | None = None) -> "Asked":
        cuts: dict[str, list[float]] = {}
        for text in [hold_out, *by] if hold_out else by:
            name, own = _parsed(text)
            if not own and cuts.get(last := next(reversed(cuts), "")) and (more := _parsed(f":{name}")[1]):
                cuts[last] = sorted({*cuts[last], *more})  # age:40,60
            elif (twin := Names("--by", cuts).find(name)) is None:
                cuts[name] = own
            elif cuts[twin] != own:
                raise InputError(
                    f"--by names {name!r} with two sets of cuts. Give all in one, as in {name}:40:60."
                )
        return cls(cuts, next(iter(cuts)) if hold_out else None)

    @property
    def reading(self) -> ReadOptions:
        flags = ["--hold-out"] * bool(self.held_out) + ["--by"] * (len(self.cuts) > bool(self.held_out))
        return {"keep": list(self.cuts), "keep_flag": " or ".join(flags), "held_out": self.held_out}

    def factors(self, dataset: Dataset, rows: np.ndarray) -> list[Factor]:
        """Read the columns, for these rows of a data set that was opened with `reading`."""
        columns = dataset.kept.read(rows) if self.cuts and dataset.kept else {}
        names, found = Names(dataset.name, columns), []
        for given, cuts in self.cuts.items():
            flag = "--hold-out" if given == self.held_out else "--by"
            name = names.require(given, flag)
            values = columns[name]
            if pa.types.is_nested(values.type) or pa.types.is_binary(values.type):
                raise InputError(
                    f"{flag} {name!r} holds {values.type}, and should hold one plain value a row."
                )
            found.append(Factor.cut(name, values, cuts, flag) if cuts else Factor.of(name, values, flag))
        if self.held_out and folded(self.held_out) in map(folded, dataset.schema.names):
            raise InputError(f"--hold-out {self.held_out!r} cannot be a feature too. Leave it out of --with.")
        return found


def _parsed(text: str) -> tuple[str, list[float]]:
    """Take `age:40:60` apart. A colon that no number follows belongs to the name."""
    name, colon, last = text.rpartition(":")
    try:
        cut = float(last)
    except ValueError:
        cut = math.nan
    if not colon or not math.isfinite(cut):
        return text.strip(), []
    name, cuts = _parsed(name)
    return name, sorted({*cuts, cut})


def _as_numbers(name: str, values: pa.Array, flag: str) -> np.ndarray:
    """Read a column as a feature's numbers are read."""
    if not cells.is_number((values := cells.decoded(values)).type):
        text, values = as_numbers(values, "the data", name, Hints())
        if (stray := cells.first_true(strays(text, values))) is not None:
            raise InputError(
                f"{flag} cuts {name!r}, which holds {shortened(text[stray].as_py())}. That is no number."
            )
    return cells.as_floats(values)
