"""Brings other data into a model's form: columns by name, categories by value."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.errors import InputError, quoted
from distclass.images.settings import case_options, recorded_keys, volume_keys
from distclass.inputs.tables.cells import MISSING, without
from distclass.inputs.tables.columns import Names, folded
from distclass.inputs.tables.encoding import value_of
from distclass.inputs.tables.missing import Codes, coded_columns
from distclass.kernels.dense import unusable_cells
from distclass.messages import warn
from distclass.options.parsing import given_as
from distclass.store.schema import OTHER_CATEGORY, Description, Feature, Schema, identity_of


@dataclass(frozen=True)
class Aligned:
    table: np.ndarray
    errors: dict[int, str]  # by row of the block
    blank: np.ndarray  # the rows that have no value at all
    empty: Counter[str]  # rows, for each column that is empty in the whole block
    unseen: Counter[str]  # rows, for each column with numbers that are none of the model's categories
    new_categories: dict[int, pa.Array]  # by feature that has any: the text of each unseen one, and else null


@dataclass(frozen=True)
class Alignment:
    names: list[str]
    dtype: np.dtype
    columns: np.ndarray | None  # where each of the model's features is in the source; None if in place
    # By feature: the source's values, ascending; and what they become, perhaps with one more for a gap
    recodings: dict[int, tuple[np.ndarray, np.ndarray]]
    # For each feature that may have unseen categories: the source's own, or None where it has plain numbers
    open_ended: dict[int, pa.Array | None]
    codes: Codes  # the model's, for data that was not read with them
    coded: Any  # the features that they hold for

    @classmethod
    def between(cls, source: Schema, model: Schema, dtype: np.dtype, source_name: str) -> "Alignment":
        if (
            source.extractor
            and model.extractor
            and identity_of(source.extractor) != identity_of(model.extractor)
        ):
            raise _measured_otherwise(source.extractor, model.extractor, source_name)
        if source.extractor and model.extractor:
            _check_pooling(source, model, source_name)
        if {source.for_processing, model.for_processing} == {True, False}:
            raise InputError(
                f"Only one of {source_name!r} and the model is of raw (FOR PROCESSING) images. Give the images "
                f"themselves, or ingest them with --set images.for_processing={str(model.for_processing).lower()}."
            )
        columns = _positions(source, model, source_name)
        recodings = {
            place: _recoding(source.features[column], wanted, source_name)
            for place, (column, wanted) in enumerate(zip(columns, model.features, strict=True))
            if source.features[column].categories != wanted.categories
        }
        open_ended = {
            place: None
            if (own := source.features[columns[place]].categories) is None
            else without(pa.array(own, pa.string()), MISSING)
            for place, (_, becomes) in recodings.items()
            if np.isnan(becomes).any() or source.features[columns[place]].categories is None
        }
        codes = Codes([code for code in model.missing if code not in source.missing])
        coded = (
            coded_columns(replace(model, features=tuple(source.features[at] for at in columns)))
            if codes
            else False
        )
        percents = zip((source.features[at].percent for at in columns), model.features, strict=True)
        if other := [wanted.name for percent, wanted in percents if percent != wanted.percent]:
            warn(
                f"Column {quoted(other)} has percent signs in only one of {source_name!r} and the training data. "
                "50% is read as 0.5, so check that the other has fractions, and not numbers up to 100."
            )
        in_place = columns == list(range(len(source.features)))
        return cls(
            model.names, dtype, None if in_place else np.array(columns), recodings, open_ended, codes, coded
        )

    def __call__(self, block: np.ndarray) -> Aligned:
        source = block if self.columns is None else block[:, self.columns]
        source = self.codes.from_block(source, self.coded)
        with np.errstate(over="ignore"):
            table = np.array(source, self.dtype, order="C", copy=True if self.recodings else None)
        for place, (values, becomes) in self.recodings.items():
            at = np.searchsorted(values, column := source[:, place])
            is_listed = (np.append(values, np.nan)[at] == column) | np.isnan(column)
            table[:, place] = np.where(is_listed, np.append(becomes, np.nan)[at], np.nan)
        gaps, unusable = self._gaps(source, table), unusable_cells(table)
        if unusable is None:
            return Aligned(table, {}, *gaps)
        rows = np.flatnonzero(unusable.any(axis=1))
        too_large = "Column {!r} holds {:g}, which is too large to compute with.".format
        errors = {
            int(row): too_large(self.names[column], source[row, column])
            for row, column in zip(rows, unusable[rows].argmax(axis=1), strict=True)
        }
        return Aligned(np.where(unusable, np.nan, table), errors, *gaps)

    def _gaps(
        self, source: np.ndarray, table: np.ndarray
    ) -> tuple[np.ndarray, Counter[str], Counter[str], dict[int, pa.Array]]:
        maybe = np.flatnonzero(np.isnan(source[0])) if len(source) else np.empty(0, int)
        empty = {self.names[place]: len(table) for place in maybe[np.isnan(source[:, maybe]).all(axis=0)]}
        unseen, new = Counter[str](), {}
        for place, categories in self.open_ended.items():
            if (is_new := np.isnan(table[:, place]) & ~np.isnan(source[:, place])).any():
                values = pa.array(source[:, place].astype(np.float64), mask=~is_new)
                new[place] = (
                    values.cast(pa.string())
                    if categories is None
                    else categories.take(values.cast(pa.int64()))
                )
                unseen[self.names[place]] = int(is_new.sum()) if categories is None else 0
        maybe = np.flatnonzero(np.isnan(source[:, 0]))
        return maybe[np.isnan(source[maybe]).all(axis=1)], Counter(empty), +unseen, new


def _check_pooling(source: Schema, model: Schema, source_name: str) -> None:
    """Refuse rows whose volumes or CT were measured otherwise, and warn of single pictures in place of cases."""
    cure = "".join(f" {given_as(name, value)}" for name, value in case_options(model).items())
    is_alike = (source.slices, source.window) == (model.slices, model.window)
    if not is_alike or {source.nifti, model.nifti} == {"ct", "other"}:
        raise InputError(
            f"{source_name!r} differs from the model in how volumes are pooled or CT is shown. Give the images "
            f"themselves, or ingest them with{cure}{''.join(f' --set {k}={v}' for k, v in volume_keys(model).items())}."
        )
    if (model.case or model.case_pattern) and not case_options(source):
        warn(
            f"The model's rows are cases, and those of {source_name!r} are single pictures. Ingest them with{cure}."
        )


def _measured_otherwise(source: Description, model: Description, source_name: str) -> InputError:
    found, wanted = recorded_keys(source), recorded_keys(model)
    found.setdefault("images.stretch", "false")
    versions = "".join(f" --set {key}={each}" for key, each in wanted.items() if found.get(key, each) != each)
    return InputError(
        f"{source_name!r} was measured by another extractor, version or setting than the model's {model['name']!r}. "
        f"Give the images themselves, or ingest them as for training{versions and f', with{versions}'}."
    )


def _positions(source: Schema, model: Schema, source_name: str) -> list[int]:
    # Bare arrays' columns are named by their place, which still tells them apart after some were dropped.
    if source.named != model.named or (not model.named and _is_undropped(source) and _is_undropped(model)):
        if len(source.features) != len(model.features):
            raise InputError(
                f"{source_name!r} has {len(source.features):,} feature columns, and the model takes "
                f"{len(model.features):,}. Without names on both sides, they are matched by position."
            )
        return list(range(len(model.features)))
    found = Names(repr(source_name), source.names).one_each(model.names)
    if absent := [name for name in model.names if name not in found]:
        cure = f"It has {quoted(source.names)}."
        if why := source.set_aside.get(absent[0]):
            cure = (
                f"{absent[0]!r} was set aside ({why}). Give the table itself, or train the model without it."
            )
        raise InputError(f"{source_name!r} lacks the model's column {quoted(absent)}. {cure}")
    column_of = {name: column for column, name in enumerate(source.names)}
    return [column_of[found[name]] for name in model.names]


def _is_undropped(schema: Schema) -> bool:
    return schema.features == Schema.positional(len(schema.features)).features


def _recoding(source: Feature, wanted: Feature, source_name: str) -> tuple[np.ndarray, np.ndarray]:
    if source.categories is None and OTHER_CATEGORY in (wanted.categories or ()):
        raise InputError(
            f"Column {source.name!r} of {source_name!r} holds numbers, and the wrapped model takes text there. "
            f"Give the table itself, or ingest it with --categorical {source.name!r}."
        )
    if source.categories is None:
        return _numbers_as_categories(wanted)
    codes = np.arange(len(source.categories), dtype=np.float64)
    if wanted.categories is None:
        try:
            return codes, np.array([float(text) for text in source.categories])
        except ValueError:
            raise InputError(
                f"Column {source.name!r} of {source_name!r} holds text ({quoted(source.categories, most=3)}), "
                "and the model takes numbers there."
            ) from None
    known: dict[object, int] = {value_of(text): code for code, text in enumerate(wanted.categories)}
    known |= {text: code for code, text in enumerate(wanted.categories)}
    alike = defaultdict(list)
    for code, text in enumerate(wanted.categories):
        alike[folded(text)].append(code)

    def code_of(text: str) -> float:
        fitting = alike[folded(text)]  # `yes` is `Yes`, unless there is a `YES` too
        return known.get(text, known.get(value_of(text), fitting[0] if len(fitting) == 1 else np.nan))

    becomes = np.array(list(map(code_of, source.categories)), np.float64)
    other = known.get(OTHER_CATEGORY, np.nan)
    if unseen := [text for text in compress(source.categories, np.isnan(becomes)) if text not in MISSING]:
        warn(
            f"Column {source.name!r} has categories that the model never saw"
            f"{', which count as missing' if np.isnan(other) else ''}: {quoted(unseen)}."
        )
        becomes[np.isin(source.categories, unseen)] = other
    # Only a store can lack one of the model's categories.
    lost = [text for text in wanted.categories if text in MISSING and text not in source.categories]
    if other >= 0 and set(lost) - {"nan"}:
        warn(
            f"`ingest` makes a gap of {quoted(lost)}, so the gaps in column {source.name!r} count as the model's "
            f"category {lost[-1]!r}. If some are not, give the table itself."
        )
        becomes = np.append(becomes, known[lost[-1]])
    return codes, becomes


def _numbers_as_categories(wanted: Feature) -> tuple[np.ndarray, np.ndarray]:
    """Categories such as 1, 2 and 3 come as numbers from an array, or from a store ingested on its own."""
    code_of = {}
    for code, text in enumerate(wanted.categories or ()):
        try:
            code_of[float(text)] = code
        except ValueError:
            continue
    values = sorted(value for value in code_of if value == value)
    return np.array(values, np.float64), np.array([code_of[value] for value in values], np.float64)
