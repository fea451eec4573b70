"""What is known of the tested rows before they are scored: their units, and which of them the model has met."""

from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.plan import logical_blocks
from distclass.compute.runner import Runner
from distclass.errors import InputError, quoted
from distclass.inputs.reader import Block, stored_block, stored_reader
from distclass.inputs.tables.keys import key_hashes
from distclass.linking.linked import linked
from distclass.messages import warn
from distclass.model.alignment import Alignment
from distclass.model.cases import Cases, Links, group_codes
from distclass.model.seen import Known, Marks, Recogniser, add_counts
from distclass.scoring.per_group import PATIENT
from distclass.store.columns import from_numpy
from distclass.store.feature_store import Dataset
from distclass.store.schema import key_column

UNIT, KNOWN = "linked_group", "known_to_model"  # columns of an evaluation's predictions


@dataclass(frozen=True, eq=False)
class Tested:
    """The rows of a data set that get a prediction in each repeat."""

    dataset: Dataset
    rows: np.ndarray  # ascending
    links: Links = field(default_factory=Links)
    is_grouped: bool = False
    columns: dict[str, np.ndarray] = field(default_factory=dict)  # for their predictions
    known: int | None = 0  # None where the model cannot tell

    @classmethod
    def of(cls, dataset: Dataset, rows: np.ndarray, cases: Cases, is_per_group: bool) -> "Tested":
        """Describe some rows, given the linked cases among them."""
        units = len(rows) + np.arange(len(rows))
        if cases.groups is not None:
            units[np.searchsorted(rows, cases.rows)] = cases.groups
        columns = {UNIT: group_codes(pa.array(units))}
        if is_per_group and cases.seen and (key := cases.links.patient_key):  # a plan has read no tag
            columns[PATIENT] = group_codes(dataset.columns[key_column(key)].read(rows))
        return cls(dataset, rows, cases.links, cases.groups is not None, columns)

    def of_target(self, name: str) -> "Tested":
        """Give the same rows with one target as their label, and without their kept columns."""
        dataset, known = replace(self.dataset.of_target(name), kept=None), self.known
        if name and known:
            is_usable = np.isin(self.rows, Cases.of_test_set(dataset).rows)
            known = int(np.count_nonzero(self.columns[KNOWN] & is_usable))
        return replace(self, dataset=dataset, known=known)


def separate_rows(
    runner: Runner,
    dataset: Dataset,
    recogniser: Recogniser | None,
    alignment: Alignment,
    is_per_group: bool,
    ungrouped: bool,
) -> Tested:
    """Link the rows of a test set, and mark those that the model knows. With no others, it is refused."""
    cases, rows = Cases.of_test_set(dataset), np.arange(dataset.rows)
    if not len(cases.rows):
        raise InputError("None of the labelled test rows could be read. `distclass predict` shows why.")
    cases = linked(runner, cases, None, "test", ungrouped)
    tested = Tested.of(dataset, rows, cases, is_per_group)
    if recogniser is None:
        warn("The model does not know its training cases, so check yourself that none of them is here.")
        return replace(tested, known=None)
    recogniser = recogniser.by_groups_alone() if ungrouped else recogniser
    reader, blocks = stored_reader(dataset, ()), logical_blocks(*dataset.X.shape)
    is_labelled = np.isin(rows, cases.rows)
    found = list(reader.stream(runner, "recognise", partial(_marks, recogniser, alignment), blocks))
    counts = (
        each.count(own := is_labelled[block.start : block.stop], np.zeros(own.sum(), bool))
        for block, each in zip(blocks, found, strict=True)
    )
    marks, known = np.concatenate([each.rows for each in found]), Known(reduce(add_counts, counts))
    if known.total() == known.labelled:
        raise InputError(known.describe(f"{dataset.name!r} has no row left to test it on"))
    known.warn()
    if not ungrouped:
        _warn_of_unknown_patients(recogniser, dataset)
    return replace(tested, known=known.total(), columns=tested.columns | {KNOWN: marks & known.bits > 0})


def _marks(recogniser: Recogniser, alignment: Alignment, _rows: range, block: Block) -> Marks:
    return recogniser.marks(block.columns, recogniser.has_rows(alignment(block.X).table))


def _warn_of_unknown_patients(recogniser: Recogniser, dataset: Dataset) -> None:
    """Say so if only one side names its patients, or if each does in its own way."""
    columns = stored_block(dataset, range(0)).columns
    if any(recogniser.keys(columns)) or (
        "group" in columns and len(recogniser.seen.arrays().get("groups", ()))
    ):
        return
    if recogniser.seen.has_patients or "group" in columns:
        lacking = (
            f"{dataset.name!r} does not name"
            if recogniser.seen.has_patients
            else "The training data did not name"
        )
        warn(
            f"{lacking} its patients as the other side does, so it is not known whether a patient is on both sides."
        )


def warn_of_shared_ids(cases: Cases, tested: Tested) -> None:
    """Name the ids of training cases that are in a test set with other values, and so still count."""
    ids = tested.dataset.columns["id"].read().filter(~tested.columns[KNOWN])
    shared = ids.filter(pc.is_in(key_hashes(ids), key_hashes(from_numpy(cases.ids))))
    if len(shared) and (cases.schema.id or cases.schema.extractor):
        warn(
            f"{len(shared):,} ids of the test set are in the training data too "
            f"({quoted(map(str, shared.to_pylist()), most=3)}). If they are the same cases, every figure is flattered."
        )
