"""Make one column of labels from a column for each class, as --label A,B,C asks."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError, quoted
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import ReadOptions, asked_or_trained
from distclass.inputs.tables.conversion.spelling import typed_cells
from distclass.inputs.tables.table import Batch, Derived, Table
from distclass.options.settings import listed

_SET, _CLEAR = r"(?i)^(1([.,]0*)?|true)$", r"(?i)^(0([.,]0*)?|false)$"


def with_one_hot_label(table: Table, options: ReadOptions) -> Table:
    """Replace the columns of the classes by the label, if that names several columns and no single one."""
    label, names = asked_or_trained(options, "label"), table.columns
    if not label or "," not in label or names.find(label):
        return table
    found = list(map(names.find, listed(label)))
    if len(set(found) - {None}) < 2 or (None in found and not options["label"]):
        return table
    classes = list(dict.fromkeys(names.require(name, "--label") for name in listed(label)))
    derived: dict[str, Derived] = {
        **table.derived,
        label: (table.sources(classes), partial(_labels, classes)),
    }
    return replace(
        table, derived=derived, names=[*(name for name in table.names if name not in classes), label]
    )


def _labels(classes: list[str], batch: Batch) -> pa.Array:
    """A row that has no class set has no label."""
    marks = np.zeros((len(batch), len(classes)), bool)
    for place, name in enumerate(classes):
        is_set = cells.matches(text := cells.tidy(batch.get(name), cells.MISSING_NUMBER), _SET)
        with batch.placing(name):
            is_other = pc.invert(pc.or_(is_set, cells.matches(text, _CLEAR)))
            cells.refuse_first(is_other, text, "is neither 1 nor 0. Correct it, or name it with --missing.")
        marks[:, place] = is_set.fill_null(False)
    for row in np.flatnonzero(marks.sum(axis=1) > 1)[:1].tolist():
        raise InputError(
            f"{batch.place(row)} has the classes {quoted(np.array(classes)[marks[row]].tolist())}, and can have only "
            "one. For a model of each of them, give these columns as --targets."
        )
    names = typed_cells(pa.array(classes), "label")
    return names.take(pa.array(marks.argmax(axis=1), mask=~marks.any(axis=1)))
