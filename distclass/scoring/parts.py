"""Has the workers write predictions, a part for each block, and take over the parts of a killed attempt."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.inputs.storing import may_be_cured
from distclass.scoring.loop import Scored, Scoring
from distclass.scoring.tally import Tally
from distclass.store import predictions
from distclass.store.formats import read_footer
from distclass.store.location import Location

_NOT_IN_THE_TABLE = ("empty", "unseen", "shifts")  # a part's footer has these counts, and `seen`


@dataclass(frozen=True)
class _Parts:
    folder: Location
    numbers: dict[int, int]  # of each block, by its first row
    model_id: str | None

    def write(self, rows: range, block: Scored) -> Tally:
        gaps = {name: getattr(block.tally, name) for name in _NOT_IN_THE_TABLE}
        number, count = self.numbers[rows.start], len(self.numbers)
        predictions.write_part(
            self.folder, number, count, block.table, self.model_id, **gaps, seen=block.tally.all_seen
        )
        return block.tally

    def take_over(self, earlier: Location, number: int) -> Tally | None:
        name = predictions.part_name(number)
        try:
            (earlier / name).link_to(self.folder / name)
            table = predictions.read_part(self.folder, number, len(self.numbers))
        except (FileNotFoundError, InputError):  # a kill can leave a part cut short
            return None
        if may_be_cured(table["error"]):
            return None
        footer = read_footer(self.folder / name)
        gaps: Any = {name: Counter(footer.get(name)) for name in _NOT_IN_THE_TABLE}
        return replace(Tally.of(table), **gaps).with_seen(footer.get("seen"))


def write_parts(
    workspace: Workspace, scoring: Scoring, folder: Location, chunk_rows: int | None, key: Any = None
) -> tuple[Tally, int]:
    """Fill an empty folder. Also count the rows taken over from an attempt with the same `key`."""
    blocks = scoring.blocks(workspace.runner.budget, chunk_rows)
    earlier, edges = workspace.resume(folder, key, [0, *(rows.stop for rows in blocks)])
    blocks = [range(*bounds) for bounds in pairwise(edges)]
    parts = _Parts(folder, {rows.start: number for number, rows in enumerate(blocks)}, scoring.model.model_id)
    taken, left = Tally(), blocks
    if earlier is not None:
        found = list(
            workspace.map("resume", partial(parts.take_over, earlier), range(len(blocks)), "Resuming")
        )
        taken = sum(filter(None, found), taken)
        left = [rows for rows, tally in zip(blocks, found, strict=True) if tally is None]
    tally = sum(scoring.deliver(workspace.runner, left, parts.write), taken)
    predictions.mark_complete(folder, len(blocks))
    return tally, taken.rows
