"""What a run notes of its parts, so that a later run can keep those whose rows have not changed, unread."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from distclass.errors import InputError
from distclass.inputs.listing import size_and_version
from distclass.nightly.record import checksum_of
from distclass.scoring.tally import Tally
from distclass.store import predictions
from distclass.store.caches import Cache, DamagedEntry
from distclass.store.faults import retried
from distclass.store.formats import Json
from distclass.store.location import Location, side_by_side

_ENDING = "-ledger.parquet"


@dataclass(frozen=True)
class Part:
    """A file of a run's predictions."""

    file: Location
    checksum: Json
    notes: str  # the cache entry with what each row needs besides, to be used again
    tally: Tally
    first_id: Any = None
    digest: str | None = None  # of all that decided its rows. None if some are to be tried again
    version: str | None = None  # of the file, as it was written

    def read(self, cache: Cache, columns: Sequence[str] | None, notes: Sequence[str] = ()) -> pa.Table:
        """Read those of some columns that the file has, and some of the notes beside them."""
        try:
            table = predictions.read_file(self.file, columns)[0]
        except InputError:
            raise DamagedEntry(cache.folder / self.notes) from None
        beside = cache.read(self.notes) if notes else table
        for name in (name for name in notes if name in beside.column_names):
            table = table.append_column(name, beside[name])
        return table

    def with_version(self) -> "Part":
        return replace(self, version=retried(self.file, lambda: size_and_version(self.file))[1])

    def is_intact(self) -> bool:
        """Tell whether the file is as it was written. Only one with another version is read for that."""
        with suppress(FileNotFoundError):
            return self.with_version() == self or checksum_of(self.file.read_bytes()) == self.checksum
        return False


@dataclass(frozen=True)
class Ledger:
    run_id: str
    answered_by: str  # hashes what decides a row's answer, besides its id and version
    reading: str  # and how the data's columns were understood
    is_numbered: bool  # the data has no column of ids
    has_row_numbers: bool
    parts: Sequence[Part | None]  # None where one is damaged. The last has no rows
    # The first part of each file of a table, and the one after its last, by the hash of the file's version
    files: Mapping[str, Sequence[int]] = field(default_factory=dict)
    warnings: Mapping[str, Sequence[str]] = field(default_factory=dict)  # each with the files that gave it
    name: str = ""  # of its entry

    @property
    def intact(self) -> list[Part]:
        return list(filter(None, self.parts))

    @property
    def entries(self) -> set[str]:
        return {self.name, *(part.notes for part in self.intact)}

    def parts_of(self, file: str) -> list[Part] | None:
        parts = self.parts[slice(*self.files[file])] if file in self.files else [None]
        return list(filter(None, parts)) if all(parts) else None

    def write(self, cache: Cache) -> "Ledger":
        """Write it for a run that is whole."""
        parts = side_by_side(cache.folder, Part.with_version, self.intact)
        stored = [vars(part) | {"file": None, "tally": part.tally.stored()} for part in parts]
        name = f"{cache.writer}{_ENDING}"
        cache.write(name, pa.table({"json": list(map(json.dumps, [vars(self) | {"parts": None}, *stored]))}))
        return replace(self, name=name)


def read_ledgers(cache: Cache, folder_of: Callable[[str], Location], published: str | None) -> list[Ledger]:
    """Read the newest ledger and the published run's. `folder_of` gives the predictions of a run, by its id."""
    names, found = cache.names(), list[Ledger]()
    held = set(names)

    def checked(part: Part) -> Part | None:
        return part if part.notes in held and part.is_intact() else None

    for name in (name for name in names if name.endswith(_ENDING)):
        own, *stored = map(json.loads, cache.read(name)["json"].to_pylist())
        if not found or own["run_id"] == published:
            folder = folder_of(own["run_id"])
            parts = [
                Part(
                    **each
                    | {"file": folder / predictions.part_name(number), "tally": Tally.restored(each["tally"])}
                )
                for number, each in enumerate(stored)
            ]
            found.append(Ledger(**own | {"parts": list(side_by_side(folder, checked, parts)), "name": name}))
    return sorted(found, key=lambda ledger: ledger.run_id != published)
