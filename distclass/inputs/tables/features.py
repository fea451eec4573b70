"""Choose a table's features, and encode them as float64: numbers as they are, categories as codes."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa

from distclass.errors import InputError, quoted
from distclass.inputs.tables import cells, guards
from distclass.inputs.tables.cells import Notation
from distclass.inputs.tables.columns import (
    MAX_CATEGORIES,
    UNNAMED,
    Batch,
    Columns,
    Names,
    ReadOptions,
    Request,
    block_rows,
    one_line,
    shortened,
    warn_of_twins,
)
from distclass.inputs.tables.guards import Sample
from distclass.inputs.tables.lists import element_of
from distclass.inputs.tables.missing import Codes
from distclass.inputs.tables.roles import Roles
from distclass.store.schema import Feature

_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]*)([.,][0-9]+)?(e[+-][0-9]{1,3})?")  # 007 is a name
_FLOATS = (pa.float32(), pa.float64())
_TILE_CELLS = 250_000


@dataclass(frozen=True)
class NumberEncoder:
    column: str
    name: str
    notation: Notation
    way_out: str
    categories = None

    def encode(self, batch: Batch) -> np.ndarray:
        values = cells.decoded(batch.columns[self.column])
        if cells.is_number(values.type):
            return cells.as_floats(values)
        text = cells.tidy(values, cells.MISSING_NUMBER)
        numbers, stray = cells.parse_numbers(text, self.notation)
        if stray is not None:
            raise InputError(self._complaint(batch.place(stray), text[stray].as_py()))
        return cells.as_floats(numbers)

    def _complaint(self, place: str, cell: str) -> str:
        where = f"{place}, column {self.column!r}: {shortened(cell)}"
        code = shortened(f'"{cell}"' if "," in cell else cell)
        if (
            cells.looks_numeric(cell.removesuffix("%").strip())
            and cell.endswith("%") != self.notation.percent
        ):
            return f"{where} is among numbers with and without a percent sign. Spell them alike."
        if not cells.looks_numeric(cell.removesuffix("%").strip()) or self.notation.truth:
            return f"{where} is not a number. {self.way_out} If it means no value, give --missing {code}."
        return (
            f"{where} does not fit the column's other numbers, "
            f"whose decimal mark is {self.notation.decimal!r}. "
            "Spell them alike, or give --format decimal-comma or --format decimal-point."
        )


class CategoryEncoder:
    """A vocabulary that starts with `known` and grows in order of first appearance."""

    def __init__(self, column: str, name: str, known: Sequence[str] = (), guessed: bool = False) -> None:
        self.column = column
        self.name = name
        self.guessed = guessed
        self.categories = list(known)
        self._by_text = {text: code for code, text in enumerate(known)}
        self._by_value = {value_of(text): code for code, text in reversed(list(enumerate(known)))}
        self._limit = len(known) + MAX_CATEGORIES
        # A declared category may be spelled "NA", and then a model knows it as one.
        self._missing = [token for token in cells.MISSING if token not in self._by_text]

    def encode(self, batch: Batch) -> np.ndarray:
        values = batch.columns[self.column]
        if pa.types.is_dictionary(values.type):
            texts = cells.tidy(values.dictionary, ("",))
        else:
            values = cells.tidy(values, self._missing).dictionary_encode()
            texts = values.dictionary
        codes = np.array([*(self._code(text, batch) for text in texts.to_pylist()), np.nan])
        return codes[values.indices.cast(pa.int64()).fill_null(len(texts)).to_numpy()]

    def learn(self, texts: Sequence[str]) -> None:
        """Add the categories that a task met."""
        for text in texts:
            self._code(text, None)

    def _code(self, text: str | None, batch: Batch | None) -> float:
        if text is None:
            return np.nan
        if text not in self._by_text:
            code = self._by_text[text] = self._by_value.setdefault(value_of(text), len(self.categories))
            if code == self._limit:
                place = batch and (batch.place(batch.rows - 1) if batch.rows else "its declaration")
                raise InputError(
                    f"Column {self.column!r} has over {MAX_CATEGORIES:,} categories, the limit, by "
                    f"{place or 'its last part'}. "
                    "Give it as --id or --group, or --drop it."
                )
            if code == len(self.categories):
                self.categories.append(text)
        return self._by_text[text]


def value_of(text: str) -> object:
    """Return what two spellings of one category share: 1 is 1.0, and TRUE is true."""
    text = text.strip()
    if _NUMBER.fullmatch(text):
        return Decimal(text.replace(",", "."))
    return text.lower() if text.lower() in ("true", "false") else text


Encoder = NumberEncoder | CategoryEncoder


def _encoded(encoder: Encoder, batch: Batch) -> np.ndarray:
    try:
        if isinstance(encoder, NumberEncoder) and (values := batch.columns[encoder.column]).type in _FLOATS:
            return np.asarray(values.to_numpy(zero_copy_only=False))  # widened as it is copied
        return encoder.encode(batch)
    except pa.ArrowException as error:
        raise InputError(
            f"{batch.place(0)} onwards: column {encoder.column!r} holds neither numbers nor text "
            f"({one_line(error)})."
        ) from error


@dataclass(frozen=True)
class Selection:
    """The columns that become features, and those that were set aside, each with its reason."""

    encoders: list[Encoder]
    set_aside: dict[str, str]
    codes: Codes = field(default_factory=Codes)

    @property
    def columns(self) -> list[str]:
        return [encoder.column for encoder in self.encoders]

    def request(self, role_columns: Collection[str], keys: Collection[str] = ()) -> Request:
        """Ask for the features, and these too. The source parses the commonest plain notation, which is faster."""
        as_given = {*role_columns, *keys}
        numeric = [e for e in self.encoders if isinstance(e, NumberEncoder) and e.column not in as_given]
        marks = {e.column: e.notation.decimal for e in numeric if e.notation.is_plain}
        decimal = max(".,", key=list(marks.values()).count)
        parsed = frozenset(column for column, mark in marks.items() if mark == decimal)
        needed = dict.fromkeys([*self.columns, *role_columns])
        optional = [name for name in keys if name not in needed]
        return Request([*needed, *optional], parsed, decimal, optional=frozenset(optional))

    def encode(self, batch: Batch) -> Iterator[np.ndarray]:
        """Yield a batch's features in C-ordered blocks of rows."""
        runs = [(at, self._run(batch, encoders, origin)) for at, encoders, origin in self._runs]
        step = block_rows(len(self.encoders))
        for start in range(0, batch.rows, step):
            block = np.empty((min(step, batch.rows - start), len(self.encoders)))
            for at, run in runs:
                if isinstance(run, np.ndarray):
                    block[:, at : at + run.shape[1]] = run[start : start + step]
                    continue
                # A few rows at a time are turned within the processor's cache, which is three times as fast.
                tile = max(1000, _TILE_CELLS // len(run))
                for row in range(0, len(block), tile):
                    rows = slice(start + row, start + min(row + tile, len(block)))
                    block[row : row + tile, at : at + len(run)] = np.array([column[rows] for column in run]).T
            yield self.codes.from_block(block, self._may_hold_codes)

    @cached_property
    def _may_hold_codes(self) -> np.ndarray:
        return np.array([isinstance(e, NumberEncoder) and not e.notation.percent for e in self.encoders])

    @cached_property
    def _runs(self) -> list[tuple[int, list[Encoder], tuple[str, int] | None]]:
        """Part the encoders into runs, each after its position. Successive elements of a list are one."""

        def kind(numbered: tuple[int, Encoder]) -> tuple[str, int] | None:
            at, encoder = numbered
            element = element_of(encoder.column) if isinstance(encoder, NumberEncoder) else None
            return element and (element[0], element[1] - at)

        runs = []
        for of_list, numbered in groupby(enumerate(self.encoders), kind):
            positions, encoders = zip(*numbered, strict=True)
            runs.append((positions[0], list(encoders), of_list and element_of(encoders[0].column)))
        return runs

    @staticmethod
    def _run(
        batch: Batch, encoders: list[Encoder], origin: tuple[str, int] | None
    ) -> np.ndarray | list[np.ndarray]:
        """Give a run's numbers as a slice of the list's matrix, or else column by column."""
        if origin and origin[0] in batch.matrices:
            matrix = batch.matrices[origin[0]][:, origin[1] : origin[1] + len(encoders)]
            if matrix.shape[1] == len(encoders):
                return matrix
        return [_encoded(encoder, batch) for encoder in encoders]

    def finish(self, source: str) -> tuple[Feature, ...]:
        """Review the guessed categories, now that all rows are read, and return the features."""
        for encoder in self.encoders:
            if isinstance(encoder, CategoryEncoder) and encoder.guessed:
                cells.review_categories(source, encoder.name, encoder.categories)
                warn_of_twins(encoder.categories, f"In column {encoder.name!r}, the categories")
        return tuple(
            Feature(e.name, percent=e.notation.percent)
            if isinstance(e, NumberEncoder)
            else Feature(e.name, tuple(e.categories))
            for e in self.encoders
        )


def select_features(source: Columns, roles: Roles, options: ReadOptions) -> tuple[Selection, Sample]:
    """Take the model's features if there is a model, and else judge every column that has no role."""
    selection, sample = _select(source, roles, options)
    return replace(selection, codes=Codes(options["missing"])), sample


def _select(source: Columns, roles: Roles, options: ReadOptions) -> tuple[Selection, Sample]:
    names, model_schema = Names(source.name, source.names), options["model_schema"]
    taken = [*roles.columns.values(), roles.row_names]
    if model_schema and model_schema.named:
        return _select_known(source, [*taken, *roles.kept], _located(names, model_schema.features))
    free = [name for name in source.names if name not in taken]
    dropped = names.dropped(options["drop"], strict=model_schema is None)
    if model_schema:
        kept = [name for name in free if name not in dropped and not name.startswith(UNNAMED)]
        return _select_known(source, [*taken, *roles.kept], {name: Feature(name) for name in kept})
    categorical = {names.require(name, "--categorical") for name in options["categorical"]}
    set_aside = {name: guards.DROPPED for name in free if name in dropped}
    set_aside |= {name: guards.HELD_OUT for name in free if name == names.first([options["held_out"]])}
    for name in (name for name in free if name not in set_aside and name not in categorical):
        is_partition_key = name in source.keys and not options["with_"]
        if why := guards.PARTITION_KEY if is_partition_key else guards.by_name(name):
            set_aside[name] = why
    sample = Sample(source, [name for name in free if name not in set_aside], [*taken, *roles.kept])
    return _select_new(source, sample, categorical, set_aside, bool(options["with_"])), sample


def _located(names: Names, features: tuple[Feature, ...]) -> dict[str, Feature]:
    found = names.one_each([feature.name for feature in features])
    if missing := [feature.name for feature in features if feature.name not in found]:
        raise InputError(
            f"{names.source} lacks {len(missing):,} of the model's {len(features):,} features: "
            f"{quoted(missing)}. Give it the columns that the model was trained on."
        )
    return {found[feature.name]: feature for feature in features}


def _select_known(
    source: Columns, taken: list[str | None], features: dict[str, Feature]
) -> tuple[Selection, Sample]:
    def is_declared(column: str) -> bool:
        element = element_of(column)
        return cells.is_number(source.types.get(column, pa.null())) or bool(
            element and element[0] in source.whole
        )

    # Only the notation of text remains to be found, and a rare --where makes the first rows far to seek.
    has_text = not all(is_declared(column) for column, f in features.items() if f.categories is None)
    sample = Sample(source, list(features), taken, is_needed=has_text)
    numeric = {column: sample.values[column] for column, f in features.items() if f.categories is None}
    notations = cells.find_notations(source, numeric)
    way_out = "The model needs a number there, or an empty cell."
    encoders: list[Encoder] = [
        NumberEncoder(column, feature.name, notations[column], way_out)
        if feature.categories is None
        else CategoryEncoder(column, feature.name, feature.categories)
        for column, feature in features.items()
    ]
    return Selection(encoders, {}), sample


def _select_new(
    source: Columns, sample: Sample, categorical: set[str], set_aside: dict[str, str], are_named: bool
) -> Selection:
    values = sample.values
    undeclared = {n: values[n] for n in values if n not in categorical and not sample.declares_categories(n)}
    notations = cells.find_notations(source, undeclared)
    encoders: list[Encoder] = []
    for name in values:
        verdict = (
            _judge(source, sample, name, notations[name])
            if name in undeclared
            else CategoryEncoder(name, name)
        )
        is_guessed = not isinstance(verdict, str) or verdict == guards.NEAR_UNIQUE
        if (
            is_guessed
            and not are_named
            and name not in categorical
            and guards.is_identity(name, values[name])
        ):
            verdict = guards.IDENTITY
        if isinstance(verdict, str):
            set_aside[name] = verdict
        else:
            encoders.append(verdict)
    if are_named or not encoders:  # then a column that merely counts up must be the measurement
        for name, why in list(set_aside.items()):
            if why == guards.COUNTER and not guards.is_named_counter(name):
                encoders.append(NumberEncoder(name, name, notations[name], "Correct or empty the cell."))
                del set_aside[name]
    guards.announce(set_aside)
    if not encoders and sample.rows:
        reasons = "; ".join(f"{name!r} is set aside ({why})" for name, why in list(set_aside.items())[:3])
        raise InputError(
            f"{source.name} has no column left for a feature. {reasons or 'Add the measurements'}."
        )
    guards.warn_of_codes({e.column: values[e.column] for e in encoders if isinstance(e, NumberEncoder)})
    return Selection(encoders, set_aside)


def _judge(source: Columns, sample: Sample, name: str, notation: Notation) -> Encoder | str:
    """Return the encoder for a column, or the reason to set it aside."""
    values = sample.values[name]
    if len(values) == 0 and (sample.rows or name.startswith(UNNAMED)):
        return guards.EMPTY
    if pa.types.is_temporal(values.type):
        return guards.DATES
    if cells.is_text(values.type):
        if name not in source.numeric and not cells.holds_numbers(values, notation):
            return guards.of_text(values) or CategoryEncoder(name, name, guessed=True)
    elif len(values) and not cells.is_number(values.type):
        raise InputError(
            f"{source.name}, column {name!r} holds {values.type}, which cannot be a feature. "
            f"Give one column for each number, or --drop {name!r}."
        )
    way_out = f"Correct or empty the cell, or give --categorical {name!r} or --drop {name!r}."
    return guards.of_numbers(name, values, sample) or NumberEncoder(name, name, notation, way_out)
