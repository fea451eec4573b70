"""Join a label sheet (--label-file), which gives images or rows their label and group."""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from distclass import messages
from distclass.errors import InputError, quoted
from distclass.inputs.tables import cells
from distclass.inputs.tables.clinical import Clinical, asked_with, read_clinical
from distclass.inputs.tables.columns import Columns, Names, ReadOptions, Request, shortened
from distclass.inputs.tables.formats import open_columns
from distclass.inputs.tables.roles import RoleColumns, Roles, find_roles, keepable
from distclass.inputs.tables.where import matching_rows, no_row_meets, parse_where, resolved
from distclass.store.location import Location

_EXTENSION = re.compile(r"(\.[a-z][a-z0-9]{1,4})(\.gz)?$", re.IGNORECASE)  # the .5 of 1.2.5 is none
_USUAL_KEYS = ("file", "filename", "file_name", "file name", "path", "image", "image_id")


class Joined(NamedTuple):
    """What a sheet says of each of some ids; null where it says nothing."""

    labels: pa.Array | None  # a sheet may have only the columns of --with
    groups: pa.Array | None
    kept: dict[str, pa.Array]
    chosen: np.ndarray | None  # whether it meets --where
    clinical: Clinical


class LabelSheet:
    """Reads the sheet at once, so that its faults show before the data is read."""

    def __init__(self, options: ReadOptions, needs_group: bool = True, where: Sequence[str] = ()) -> None:
        """The options' own --where is about the data. It is given as `where` if the data has no columns."""
        options = options | {"where": ()}
        self.source = source = open_columns(Location.of(options["label_file"] or ""), options)
        names, self._keep = keepable(source), list(options["keep"])
        self._where = resolved(parse_where(where), names)
        if not needs_group:
            options = options | {"group": names.first([options["group"]])}
        wanted = [*filter(None, map(names.find, self._keep)), *(one.column for one in self._where)]
        self._options, self._with = options, asked_with(options)
        self.roles = _sheet_roles(source, options | {"keep": wanted}, needs_label=not self._with)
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

    def join(self, ids: pa.Array) -> Joined:
        kept = [keepable(self.source).require(name, self._options["keep_flag"]) for name in self._keep]
        names, sheet = _spellings(ids), self.source.name
        matches = _match(names, self._keys)
        lost = "have no label" if self._labels is not None else "lack its columns"
        _report(sheet, self.roles.columns["id"], names, self._keys, matches, lost)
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
        return Joined(
            labels, groups, {name: others[name] for name in kept}, chosen, replace(clinical, values=values)
        )


def _sheet_roles(source: Columns, options: ReadOptions, needs_label: bool) -> Roles:
    model_schema = options["model_schema"] and replace(options["model_schema"], features=(), named=False)
    roles = find_roles(source, options | {"categorical": (), "model_schema": model_schema})
    usual = next((name for name in source.names if name.casefold() in _USUAL_KEYS), None)
    key = roles.columns.get("id") or usual or roles.row_names
    if key is None or (needs_label and "label" not in roles.columns):
        option = "--id" if key is None else "--label"
        raise InputError(
            f"Say with {option} which column of {source.name} to use: {quoted(source.names, most=12)}."
        )
    return replace(roles, columns={**roles.columns, "id": key})


def _spellings(ids: pa.Array) -> list[str]:
    return [text or "" for text in cells.as_text(ids).to_pylist()]


def _path(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).replace("\\", "/").removeprefix("./")


def _without_extension(name: str) -> str:
    return _EXTENSION.sub("", _path(name))


def _stem(name: str) -> str:
    return posixpath.basename(_without_extension(name))


def _match(names: Sequence[str], keys: Sequence[str]) -> list[list[int]]:
    """Find for each name the rows of the sheet that mean it. A row that found its name is not offered again."""
    matches: list[list[int]] = [[] for _ in names]
    free = {row for row, key in enumerate(keys) if key}
    forms: tuple[Callable[[str], str], ...] = (str, _path, _without_extension, _stem)
    for form in forms:
        if not free:
            break
        rows_by_key = defaultdict(list)
        for row in sorted(free):
            rows_by_key[form(keys[row])].append(row)
        formed = [form(name) for name in names]
        counts = Counter(formed)
        for at, name in enumerate(formed):
            rows = rows_by_key.get(name)
            if matches[at] or not rows:
                continue
            if form is _stem and (counts[name] > 1 or len({_without_extension(keys[r]) for r in rows}) > 1):
                continue
            matches[at] = rows
            free.difference_update(rows)
    return matches


def _report(
    sheet: str, column: str, names: list[str], keys: list[str], matches: list[list[int]], lost: str
) -> None:
    used = {row for rows in matches for row in rows}
    unlabelled = [name for name, rows in zip(names, matches, strict=True) if not rows]
    unused = [key for row, key in enumerate(keys) if row not in used]
    if names and not used:
        raise InputError(
            f"Nothing in column {column!r} of {sheet} ({quoted(keys[:2]) or 'no rows'}) matches "
            f"just one of the data's ids ({quoted(names[:2])}). Name the column of ids or paths with --id."
        )
    if unlabelled:
        messages.warn(
            f"{len(unlabelled):,} of {len(names):,} ids match no row of {sheet}, and so {lost}: "
            f"{quoted(unlabelled, most=3)}."
        )
    if unused:
        messages.warn(
            f"{len(unused):,} of {len(keys):,} rows of {sheet} match nothing in the data: "
            f"{quoted(unused, most=3)}."
        )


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
