"""Join a label sheet (--label-file), which gives images or rows their label and group."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from distclass import messages
from distclass.errors import InputError, quoted
from distclass.inputs.tables import cells
from distclass.inputs.tables.clinical import Clinical, asked_with, read_clinical
from distclass.inputs.tables.columns import (
    USUAL_KEYS,
    Columns,
    Names,
    ReadOptions,
    Request,
    folded,
    shortened,
)
from distclass.inputs.tables.formats import open_columns
from distclass.inputs.tables.joining import Folder, Matches, likely_patterns, match, renaming
from distclass.inputs.tables.role_types import no_match, pattern_matches
from distclass.inputs.tables.roles import RoleColumns, Roles, find_roles, keepable
from distclass.inputs.tables.where import matching_rows, no_row_meets, parse_where, resolved
from distclass.store.location import Location

_MOST_TRIED = 3000  # ids and keys, in the search for an option that would join them
_MOST_COLUMNS_TRIED = 50


class Joined(NamedTuple):
    """What a sheet says of each of some ids; null where it says nothing."""

    labels: pa.Array | None  # a sheet may have only the columns of --with
    groups: pa.Array | None
    kept: dict[str, pa.Array]
    chosen: np.ndarray | None  # whether it meets --where
    clinical: Clinical
    id_pattern: str | None  # that was in use


class LabelSheet:
    """Reads the sheet at once, so that its faults show before the data is read."""

    def __init__(self, options: ReadOptions, needs_group: bool = True, where: Sequence[str] = ()) -> None:
        """The options' own --where is about the data. It is given as `where` if the data has no columns."""
        options = options | {"where": ()}
        self._is_grouped = bool(options["group"] or options["group_pattern"] or options["model_schema"])
        self.source = source = open_columns(Location.of(options["label_file"] or ""), options)
        names, self._keep = keepable(source), list(options["keep"])
        self._where = resolved(parse_where(where), names)
        if not needs_group:
            options = options | {"group": names.first([options["group"]])}
        wanted = [*filter(None, map(names.find, self._keep)), *(one.column for one in self._where)]
        self._options, self._with = options, asked_with(options)
        self.roles = _sheet_roles(source, options | {"keep": wanted}, needs_label=not self._with)
        model = options["model_schema"]
        is_as_trained = model and folded(model.id or self.roles.columns["id"]) == folded(
            self.roles.columns["id"]
        )
        self._pattern = options["id_pattern"] or (model.id_pattern if model and is_as_trained else None)
        columns = RoleColumns(source, self.roles)
        for batch in source.batches(Request(columns.wanted)):
            columns.add(batch)
        self._keys = _spellings(columns.values("id"))
        self._labels, self._groups, self._kept = (
            columns.values("label"),
            columns.values("group"),
            columns.kept(),
        )

    def leave_to(self, data: Names) -> list[str]:
        """Give up those of --keep that the data has itself, or that the sheet lacks, and return them."""
        left = [name for name in self._keep if data.find(name) or not keepable(self.source).find(name)]
        self._keep = [name for name in self._keep if name not in left]
        return left

    def leave_with_to(self, data: Names) -> list[str]:
        """As `leave_to`, for the columns of --with."""
        left = [name for name in self._with if data.find(name)]
        self._with = [name for name in self._with if name not in left]
        return left

    def join(self, ids: pa.Array, folder: Folder = None) -> Joined:
        """`folder` is where the ids start from, if they are paths."""
        kept = [keepable(self.source).require(name, self._options["keep_flag"]) for name in self._keep]
        names, sheet = _spellings(ids), self.source.name
        found = _matches(names, self._keys, self._pattern, folder)
        self._report(names, found, folder)
        matches = found.rows
        labels = None if self._labels is None else _agreed(self._labels, "label", names, matches, sheet)
        clinical = read_clinical(self.source, self.roles, self._with, self._options)
        values = {
            key: _agreed(column, feature.name, names, matches, sheet, feature.categories)
            for feature, (key, column) in zip(clinical.features, clinical.values.items(), strict=True)
        }
        groups = None if self._groups is None else _agreed(self._groups, "group", names, matches, sheet)
        others = {name: _agreed(values, name, names, matches, sheet) for name, values in self._kept.items()}
        chosen = matching_rows(self._where, others, self.source.spelled) if self._where else None
        if chosen is not None and not chosen.any():
            messages.warn(no_row_meets(self._where, sheet))
        clinical = replace(clinical, values=values)
        return Joined(labels, groups, {name: others[name] for name in kept}, chosen, clinical, self._pattern)

    def _report(self, names: list[str], found: Matches, folder: Folder) -> None:
        sheet, keys, used = self.source.name, self._keys, {row for rows in found.rows for row in rows}
        if names and not used:
            raise self._refusal(names, found, folder)
        if unmatched := [name for name, rows in zip(names, found.rows, strict=True) if not rows]:
            lost = "have no label" if self._labels is not None else "lack its columns"
            tried, joined = names[:_MOST_TRIED], sum(map(bool, found.rows[:_MOST_TRIED]))
            cure = self._cure(tried, folder, joined) if 3 * len(unmatched) > len(names) else ""
            messages.warn(
                f"{len(unmatched):,} of {len(names):,} ids match no row of {sheet}, and so {lost}: "
                f"{quoted(unmatched, most=3)}. {cure}".rstrip()
            )
        if unused := [key for row, key in enumerate(keys) if row not in used]:
            messages.warn(
                f"{len(unused):,} of {len(keys):,} rows of {sheet} match nothing in the data: "
                f"{quoted(unused, most=3)}. {self._cause(names, found)}".rstrip()
            )
        if found.renamed and folder is not None:
            messages.warn(renaming(sheet, found.renamed.values(), folder))
        is_shared = self._pattern and len({tuple(rows) for rows in found.rows if rows}) < len(names) - len(
            unmatched
        )
        if is_shared and self._groups is None and not self._is_grouped:
            messages.warn(
                f"Several ids share a row of {sheet}, and no group keeps them in one fold, which flatters every "
                f"figure. If they are of one patient, give --group {self.roles.columns['id']!r}."
            )

    def _cause(self, names: list[str], found: Matches) -> str:
        """Say why a key that does fit was not joined."""
        for row, other in found.elsewhere.items():
            return f"{self._keys[row]!r} is about the folder {other!r}, which is not the data's."
        for row, places in found.ambiguous.items():
            return f"{self._keys[row]!r} could mean {quoted([names[at] for at in places], most=2)}."
        return ""

    def _refusal(self, names: list[str], found: Matches, folder: Folder) -> InputError:
        shown = _spellings(pattern_matches(self._pattern, pa.array(names))) if self._pattern else names
        if self._options["id_pattern"] and not any(shown):
            return no_match("--id-pattern", self._options["id_pattern"], "the data's ids", names[0])
        key, id = (quoted([each for each in side if each][:1]) for side in (self._keys, shown))
        cure = self._cause(names, found) or self._cure(names[:_MOST_TRIED], folder, 0)
        cure = cure or "Check that the sheet is about this data."
        return InputError(
            f"Nothing in column {self.roles.columns['id']!r} of {self.source.name} ({key or 'no rows'}) matches "
            f"{f'what {self._pattern} finds in ' if self._pattern else ''}the data's ids ({id}). {cure}"
        )

    def _cure(self, names: list[str], folder: Folder, best: int) -> str:
        """Name the option that joins the most ids, if that is more than the `best` so far, and most of one side."""
        cure = ""
        for keys, pattern, advice in self._ways(names):
            rows = [tuple(each) for each in _matches(names, keys, pattern, folder).rows if each]
            if len(rows) > best and 2 * max(len(rows) / len(names), len(set(rows)) / len(set(keys))) > 1:
                best, cure = len(rows), advice
        return cure

    def _ways(self, names: list[str]) -> Iterator[tuple[list[str], str | None, str]]:
        others = [name for name in self.source.names if name not in self.roles.columns.values()]
        columns = {self.roles.columns["id"]: self._keys[:_MOST_TRIED]}
        for batch in islice(
            self.source.batches(Request(others := others[:_MOST_COLUMNS_TRIED])), bool(others)
        ):
            texts = {name: batch.columns[name][:_MOST_TRIED] for name in others}
            columns |= {name: _spellings(c) for name, c in texts.items() if not pa.types.is_nested(c.type)}
        for place, (name, keys) in enumerate(columns.items()):
            column = f"the column {name!r}" if self._options["id"] else f"--id {name!r}"
            if place:
                yield keys, self._pattern, f"They would be joined by {column}."
            if not self._options["id_pattern"] and (not place or not self._options["id"]):
                for pattern in [*likely_patterns(names, keys), *([r"[^/]+$", ".+"] if self._pattern else ())]:
                    yield (
                        keys,
                        pattern,
                        f"They would be joined by {f'{column} ' * bool(place)}--id-pattern '{pattern}'.",
                    )


def _sheet_roles(source: Columns, options: ReadOptions, needs_label: bool) -> Roles:
    model_schema = options["model_schema"] and replace(options["model_schema"], features=(), named=False)
    roles = find_roles(source, options | {"categorical": (), "model_schema": model_schema})
    usual = next((name for name in source.names if name.casefold() in USUAL_KEYS), None)
    key = roles.columns.get("id") or usual or roles.row_names
    if key is None or (needs_label and "label" not in roles.columns):
        option, cure = (
            ("--id", "") if key is None else ("--label", " If each class has its own, name them all: A,B,C.")
        )
        raise InputError(
            f"Say with {option} which column of {source.name} to use: {quoted(source.names, most=12)}.{cure}"
        )
    return replace(roles, columns={**roles.columns, "id": key})


def _matches(ids: list[str], keys: list[str], pattern: str | None, folder: Folder) -> Matches:
    if pattern is None:
        return match(ids, keys, folder)
    return match(_spellings(pattern_matches(pattern, pa.array(ids, pa.string()))), keys, whole=True)


def _spellings(ids: pa.Array) -> list[str]:
    return [text or "" for text in cells.as_text(ids).to_pylist()]


def _agreed(
    values: pa.Array,
    role: str,
    names: list[str],
    matches: list[list[int]],
    sheet: str,
    categories: Sequence[str] | None = None,
) -> pa.Array:
    """Take one value for each name. The rows that mean it must agree, though some may be blank."""
    listed = (
        values if categories is None else pa.array(categories, pa.string()).take(values.cast(pa.int64()))
    ).to_pylist()
    chosen = []
    for name, rows in zip(names, matches, strict=True):
        filled = [row for row in rows if listed[row] is not None]
        for other in filled[1:]:
            if listed[other] != listed[filled[0]]:
                raise InputError(
                    f"{sheet} gives {shortened(name, 200)} the {role} {listed[filled[0]]!r} "
                    f"in row {filled[0] + 1} and {listed[other]!r} in row {other + 1}. Keep one of them."
                )
        chosen.append(filled[0] if filled else None)
    return values.take(pa.array(chosen, pa.int64()))
