"""Finds the files of a table that keep their parts of an earlier run, and so are not opened."""

import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass._version import __version__
from distclass.compute.matrix import edges_of, spans
from distclass.compute.shuffle import hashes_of
from distclass.compute.workspace import Workspace
from distclass.inputs.fingerprint import fingerprint
from distclass.inputs.listing import content_version
from distclass.inputs.rows import Rows
from distclass.nightly.assembly import HASH, Listed
from distclass.nightly.ledger import Ledger, Part
from distclass.options.declared import Rescoring
from distclass.store.caches import Cache, digest_of
from distclass.store.location import Location, side_by_side

_HASHES_AT_ONCE, _PARTS_A_TASK = 2**22, 64


@dataclass(frozen=True)
class Files:
    """The files of a table, by their names. An archive or a store has none."""

    keys: dict[str, str]  # each hashes the file's version, and all else that decides its parts
    base: Ledger | None  # the run that has the most of them
    kept: dict[str, list[Part]]  # its parts of those

    @classmethod
    def of(cls, source: Rows, options: Rescoring, earlier: Sequence[Ledger]) -> "Files":
        keys = _keys(source, options)
        found = [cls(keys, ledger, _kept(ledger, keys, bool(options["label_file"]))) for ledger in earlier]
        return max(found, key=lambda each: len(each.kept), default=cls(keys, None, {}))

    @property
    def parts(self) -> list[Part]:
        return [part for parts in self.kept.values() for part in parts]

    def noted(self, ledger: Ledger, counts: Sequence[int], said: Collection[str]) -> Ledger:
        """Note each file's parts, given their `counts`, and the warnings that reading it gave, tonight or before."""
        kept = {self.keys[name] for name in self.kept}
        earlier = self.base.warnings.items() if self.base else ()
        warnings = {text: own for text, keys in earlier if (own := sorted(kept.intersection(keys)))}
        for text in said:
            warnings[text] = [*warnings.get(text, ()), *(set(self.keys.values()) - kept)]
        bounds = zip(self.keys.values(), pairwise(edges_of(counts).tolist()), strict=False)
        return replace(ledger, files=dict(bounds), warnings=warnings if self.keys else {})

    def share_an_id(self, workspace: Workspace, notes: Cache, new: Collection[Part | Listed]) -> bool:
        """Tell whether any new row may have the id of a kept one, by their hashes."""
        rows = [len(each.rows) if isinstance(each, Listed) else each.tally.rows for each in new]
        kept = self.parts
        shares = np.cumsum(rows) // _HASHES_AT_ONCE
        tasks = [
            (
                [each for each, own in zip(new, shares, strict=True) if own == share],
                kept[some.start : some.stop],
            )
            for share in np.unique(shares)
            for some in spans(len(kept), _PARTS_A_TASK)
        ]
        return any(list(workspace.map("check-ids", partial(_overlap, notes), tasks, writes=[notes.folder])))


def _keys(source: Rows, options: Rescoring) -> dict[str, str]:
    """A file without a sure version gets a key that no other night has."""
    if source.listing or not source.lake or not (lake := source.lake()).files:
        return {}
    sheet = options["label_file"] and fingerprint(Location.of(options["label_file"]))
    asked = [options["memberships"], options["other_patients"], source.options | {"model_schema": None}]
    shared = digest_of([__version__, asked, sheet, lake.where, lake.keys, list(lake.declared.items())])
    versions = side_by_side(lake.files[0].data, content_version, [part.data for part in lake.files])
    return {
        part.origin: digest_of([shared, part.origin, part.keys, version or uuid.uuid4()])[:32]
        for part, version in zip(lake.files, versions, strict=True)
    }


def _kept(ledger: Ledger, keys: dict[str, str], has_sheet: bool) -> dict[str, list[Part]]:
    """Row numbers hold only up to the first change, and a sheet is joined with all ids."""
    kept, before = dict[str, list[Part]](), iter(ledger.files)
    for name, key in keys.items():
        parts = ledger.parts_of(key)
        if ledger.is_numbered and (parts is None or key != next(before)):
            break
        kept |= {} if parts is None else {name: parts}
    return kept if ledger.parts[-1] and (not has_sheet or len(kept) == len(keys) == len(ledger.files)) else {}


def _overlap(notes: Cache, task: tuple[list[Part | Listed], Sequence[Part]]) -> bool:
    def hashes(each: Any) -> np.ndarray:
        if isinstance(each, Part):
            return np.asarray(notes.read(each.notes, [HASH])[HASH])
        return hashes_of(each.piece()["id"])

    new, old = (np.concatenate([np.empty(0, np.uint64), *map(hashes, side)]) for side in task)
    return bool(pc.any(pc.is_in(old, pa.array(new))).as_py())
