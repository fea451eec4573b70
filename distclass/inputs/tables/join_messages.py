"""Say what a label sheet left unmatched, and find the option that would join it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from distclass.errors import InputError, quoted
from distclass.inputs.tables.columns import Columns, ReadOptions, Request
from distclass.inputs.tables.joining import Folder, Matches, keys_of, match, renaming, spelled
from distclass.inputs.tables.role_types import no_match
from distclass.inputs.tables.roles import Roles
from distclass.messages import warn

_MOST_TRIED = 3000  # ids and keys
_MOST_COLUMNS_TRIED = 50


@dataclass(frozen=True)
class Join:
    """Both sides of a join, and how it was asked for."""

    sheet: Columns
    roles: Roles
    options: ReadOptions
    keys: list[str]
    ids: list[str]
    folder: Folder
    pattern: str | None

    def report(self, found: Matches) -> None:
        sheet, keys, ids = self.sheet.name, self.keys, self.ids
        used = {row for rows in found.rows for row in rows}
        if ids and not used:
            raise self._refusal(found)
        if unmatched := [id for id, rows in zip(ids, found.rows, strict=True) if not rows]:
            lost = "have no label" if "label" in self.roles.columns else "lack its columns"
            cure = self._cure(found) if 3 * len(unmatched) > len(ids) else ""
            warn(
                f"{len(unmatched):,} of {len(ids):,} ids match no row of {sheet}, and so {lost}: "
                f"{quoted(unmatched, most=3)}. {cure}".rstrip()
            )
        if unused := [key for row, key in enumerate(keys) if row not in used]:
            warn(
                f"{len(unused):,} of {len(keys):,} rows of {sheet} match nothing in the data: "
                f"{quoted(unused, most=3)}. {self._cause(found)}".rstrip()
            )
        if found.renamed and self.folder is not None:
            warn(renaming(sheet, found.renamed.values(), self.folder))

    def _refusal(self, found: Matches) -> InputError:
        wanted = keys_of(self.ids, self.pattern)
        if self.options["id_pattern"] and not any(wanted):
            return no_match("--id-pattern", self.options["id_pattern"], "the data's ids", self.ids[0])
        key, id = (quoted(list(islice(filter(None, side), 1))) for side in (self.keys, wanted))
        side = f"what {self.pattern} finds in the data's ids" if self.pattern else "the data's ids"
        cure = self._cause(found) or self._cure(found) or "Check that the sheet is about this data."
        return InputError(
            f"Nothing in column {self.roles.columns['id']!r} of {self.sheet.name} ({key or 'no rows'}) "
            f"matches {side} ({id}). {cure}"
        )

    def _cause(self, found: Matches) -> str:
        """Say why a key that does fit was not joined."""
        for row, other in found.elsewhere.items():
            return f"{self.keys[row]!r} is about the folder {other!r}, which is not the data's."
        for row, places in found.ambiguous.items():
            return f"{self.keys[row]!r} could mean {quoted([self.ids[at] for at in places], most=2)}."
        return ""

    def _cure(self, found: Matches) -> str:
        """Name the option that joins the most ids, if that is more than now, and most of one side."""
        ids, best, cure = self.ids[:_MOST_TRIED], sum(map(bool, found.rows[:_MOST_TRIED])), ""
        for keys, pattern, option in self._ways(ids):
            rows = [each[0] for each in match(ids, keys, self.folder, pattern).rows if each]
            if len(rows) > best and 2 * max(len(rows) / len(ids), len(set(rows)) / len(set(keys))) > 1:
                best, cure = len(rows), f"They would be joined by {option}."
        return cure

    def _ways(self, ids: list[str]) -> Iterator[tuple[list[str], str | None, str]]:
        """Yield keys and a pattern to try, and how to ask for them. No option that was given is named again."""
        keys = self.keys[:_MOST_TRIED]
        for pattern in [] if self.options["id_pattern"] else self._patterns(ids, keys):
            yield keys, pattern, f"--id-pattern '{pattern}'"
        for name, keys in self._other_columns().items():
            yield keys, self.pattern, f"the column {name!r}" if self.options["id"] else f"--id {name!r}"
            for pattern in (
                [] if self.options["id_pattern"] or self.options["id"] else self._patterns(ids, keys)
            ):
                yield keys, pattern, f"--id {name!r} --id-pattern '{pattern}'"

    def _other_columns(self) -> dict[str, list[str]]:
        names = [name for name in self.sheet.names if name not in self.roles.columns.values()][
            :_MOST_COLUMNS_TRIED
        ]
        first = next(self.sheet.batches(Request(names)), None) if names else None
        columns = {name: first.columns[name][:_MOST_TRIED] for name in names} if first else {}
        return {name: spelled(values) for name, values in columns.items() if _may_be_keys(values.type)}

    def _patterns(self, ids: Sequence[str], keys: Sequence[str]) -> list[str]:
        """List each folder, the shape of the keys, and the start of a file's name; and all of it, to undo a model's."""
        folders = [f"^{'[^/]+/' * level}([^/]+)/" for level in range(max(id.count("/") for id in ids))]
        key = next(filter(None, keys), "")
        # The shape of a whole file's name would only make namesakes in other folders share a row.
        shapes = [] if re.search(r"\.[a-zA-Z]", key) else [re.sub(r"[0-9]+", r"\\d+", re.escape(key))]
        starts = [f"([^/{mark}]+){mark}[^/]*$" for mark in "_- "]
        return [*folders, *shapes, *starts, *(["[^/]+$", ".+"] if self.pattern else ())]


def _may_be_keys(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string()) or pa.types.is_integer(kind)
