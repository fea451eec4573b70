"""What each format's converter gives, and how that becomes the fragments of a table."""

import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass import messages
from distclass.errors import InputError
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import (
    ROLES,
    ROW_NAMES,
    UNNAMED,
    USUAL_KEYS,
    ReadOptions,
    asked_or_trained,
    folded,
    shortened,
    target_names,
)
from distclass.inputs.tables.conversion.spelling import feature_traits, role_traits
from distclass.inputs.tables.fragments import Fragment
from distclass.inputs.tables.keys import names_identity
from distclass.inputs.tables.missing import Codes, naming_columns
from distclass.inputs.tables.notation import Hints, as_numbers, looks_numeric
from distclass.store.location import Location

HELD_BYTES = 4 << 20  # data of this size travels in tasks. More goes to scratch
_TOTAL = re.compile(r"(?i)(grand total|totals?|sum):?")


class Blocks(NamedTuple):
    """The rows of one file or frame."""

    name: str
    tables: Iterable[pa.Table]  # at least one
    hints: Hints | None = None  # for cells of text; None if the format has types


@dataclass
class Converted:
    """The fragments of some files, and what holds for all of them."""

    fragments: list[Fragment] = field(default_factory=list)
    types: dict[str, pa.DataType] = field(default_factory=dict)
    traits: defaultdict[tuple[str, str], set[str]] = field(default_factory=lambda: defaultdict(set))
    hints: Hints | None = None
    first: pa.Schema | None = None

    def add(self, other: "Converted") -> "Converted":
        """Append other rows. A column is text if any block has text in it."""
        self.fragments += other.fragments
        for name, kind in other.types.items():
            if self.types.setdefault(name, kind) == pa.null() or cells.is_text(kind):
                self.types[name] = kind
        for key, traits in other.traits.items():
            self.traits[key] |= traits
        if self.first is None:
            self.first = other.first
        if self.hints and other.hints:
            self.hints = replace(self.hints, parsed=self.hints.parsed or other.hints.parsed)
        return self


def text_table(names: Sequence[str], rows: Sequence[Sequence[str | None]]) -> pa.Table:
    columns = zip(*rows, strict=True) if rows else [()] * len(names)
    return pa.table([pa.array(column, pa.string()) for column in columns], names)


def _role_names(options: ReadOptions) -> set[str]:
    """List, folded, the names of the columns that may get a role or be kept."""
    named = [asked_or_trained(options, role) or role for role in ROLES]
    named += filter(None, [options["case"], getattr(options["model_schema"], "case", None)])
    return set(
        map(folded, [*named, *ROLES, *ROW_NAMES, *USUAL_KEYS, *options["keep"], *target_names(options)])
    )


def used_as_text(options: ReadOptions) -> Callable[[str], bool]:
    """Make a test for the columns whose spelling matters, which therefore must not be parsed as plain numbers."""
    names, model = _role_names(options) | set(map(folded, options["categorical"])), options["model_schema"]
    if model is None or not model.named:
        return lambda name: folded(name) in names or names_identity(name)
    # What has thousands marks is left to its notation.
    numeric = (each for each in model.features if each.categories is None)
    plain = {folded(each.name) for each in numeric if each.notation in (None, "1234,5")} - names
    return lambda name: folded(name) not in plain


def convert(
    blocks: Blocks, options: ReadOptions, scratch: Callable[[], Location] | None, hold: bool
) -> Converted:
    """Make a fragment of each block: a Feather file in scratch, if there is any. `hold` spares a small table that."""
    found, first = Converted(hints=blocks.hints), 0
    with messages.progress("Reading rows", None) as advance:
        for table, following in pairwise(chain(blocks.tables, [None])):
            assert table is not None
            columns = list(map(cells.combined, table.columns))
            if blocks.hints:
                columns = [cells.tidy(each, ("",)) if cells.is_text(each.type) else each for each in columns]
            batch = pa.record_batch(columns, table.column_names, metadata=table.schema.metadata)
            if blocks.hints:
                _refuse_repeated_header(blocks.name, batch, first)
                batch = (
                    batch
                    if following is not None
                    else _without_total(blocks, batch, found.fragments, Codes(options["missing"]))
                )
                for key, traits in _traits(batch, options):
                    found.traits[key] |= traits
            size = batch.nbytes
            is_held = hold and not first and following is None and size <= HELD_BYTES
            data = _saved(batch, scratch()) if scratch and not is_held else batch
            types = dict(zip(batch.schema.names, batch.schema.types, strict=True))
            found.add(
                Converted([Fragment(blocks.name, data, size=size, first=first)], types, first=batch.schema)
            )
            first += len(batch)
            advance(len(batch))
    return found


def _saved(batch: pa.RecordBatch, scratch: Location) -> Location:
    def write(stream: Any) -> Any:
        with pa.ipc.new_file(stream, batch.schema) as writer:
            writer.write(batch)
        return stream

    # A buffer that grows would copy the block several times, and S3's client takes none of Arrow's.
    content = bytearray(write(pa.MockOutputStream()).size())
    write(pa.FixedSizeBufferWriter(pa.py_buffer(content)))
    file = scratch / f"{uuid.uuid4().hex}.arrow"
    file.write_bytes(content)
    return file


def _traits(batch: pa.RecordBatch, options: ReadOptions) -> Iterator[tuple[tuple[str, str], set[str]]]:
    roles, codes, names = _role_names(options), Codes(options["missing"]), batch.schema.names
    spared = naming_columns(names, options)
    for name, column in zip(names, batch.columns, strict=True):
        if cells.is_text((text := cells.decoded(column)).type):
            yield (name, "feature"), feature_traits(text)
            if folded(name) in roles or name == names[-1]:  # which is ARFF's label
                text = text if name in spared else codes.from_column(text)
                text = text.unique() if len(text[:100].unique()) < 50 else text  # such as labels
                is_whole = role_traits(text, "id") == {"whole"}  # then it is so for every use
                for use in (*ROLES, "kept"):
                    yield (name, use), {"whole"} if is_whole else role_traits(text, use)


def _refuse_repeated_header(source: str, batch: pa.RecordBatch, first: int) -> None:
    named = [name for name in batch.schema.names if not name.startswith(UNNAMED)]
    if not named or not cells.is_text(batch[named[-1]].type) or all(map(looks_numeric, named)):
        return
    for row in pc.indices_nonzero(pc.equal(batch[named[-1]], named[-1])).to_pylist():
        if all(str(batch[name][row]).strip('\ufeff"# ') == name.strip('"# ') for name in named):
            raise InputError(
                f"{source}, row {first + row + 1} repeats the header, as where files were joined end to end. "
                "Remove each such row, or give the files as a folder."
            )


def _without_total(
    blocks: Blocks, batch: pa.RecordBatch, earlier: list[Fragment], codes: Codes
) -> pa.RecordBatch:
    """Leave out a last row that starts with Total or the like, if it holds the sums of the others, or nothing."""
    if len(batch) < 2 - bool(earlier) or not _TOTAL.fullmatch(str(title := batch[0][-1])):
        return batch
    filled, sums, is_sure = [name for name in batch.schema.names[1:] if batch[name][-1].is_valid], 0, False
    for name in filled:
        numbers = np.concatenate(
            [_floats(blocks, piece, name) for piece in [*earlier, Fragment(blocks.name, batch)]]
        )
        last, others = numbers[-1], np.nan_to_num(codes.from_block(numbers[:-1]))
        if np.isclose(last, [others.sum(), np.nansum(numbers[:-1])], 0.005, 0).any():
            sums += np.count_nonzero(others) != 1
            # One sum is enough if no case could have such a value by chance.
            is_sure |= bool(np.count_nonzero(others) > 2 and abs(last) > 2 * abs(others).max())
    if not is_sure and 2 * sums < len(filled):
        return batch
    messages.warn(
        f"The last row of {blocks.name} starts with {shortened(title)} and holds sums, so it is left out."
    )
    return batch[:-1]


def _floats(blocks: Blocks, fragment: Fragment, name: str) -> np.ndarray:
    """Read a column of a block as numbers, with NaN for any other cell."""
    _, rows = next(fragment.read(lambda _: ([name], None), 2**62))
    if cells.is_number((values := rows[name]).type):
        return cells.as_floats(values)
    return cells.as_floats(as_numbers(values, blocks.name, name, blocks.hints or Hints())[1])
