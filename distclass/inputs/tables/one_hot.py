"""Make one column of labels from a column for each class, as --label A,B,C asks."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError, quoted
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import Batch, Columns, Names, ReadOptions, Request, shortened
from distclass.options.settings import listed

_SET, _CLEAR = r"(?i)^(1([.,]0*)?|true)$", r"(?i)^(0([.,]0*)?|false)$"


def class_columns(names: Names, options: ReadOptions) -> tuple[str, list[str]] | None:
    """Find the label's name and its columns, if it names several and no one column."""
    label = options["label"] or getattr(options["model_schema"], "label", None)
    if not label or "," not in label or names.find(label):
        return None
    found = list(map(names.find, listed(label)))
    if len(set(found) - {None}) < 2 or (None in found and not options["label"]):
        return None
    return label, list(dict.fromkeys(names.require(name, "--label") for name in listed(label)))


def with_label(source: Columns, label: str, classes: Sequence[str]) -> Columns:
    def batches(request: Request) -> Iterator[Batch]:
        if label not in request.columns:
            yield from source.batches(request)
            return
        wanted = [*(name for name in request.columns if name != label), *classes]
        for batch in source.batches(replace(request, columns=wanted)):
            yield replace(batch, columns=ChainMap({label: _labels(batch, classes)}, batch.columns))  # type: ignore[arg-type]

    return replace(
        source, names=[*(name for name in source.names if name not in classes), label], batches=batches
    )


def _labels(batch: Batch, classes: Sequence[str]) -> pa.Array:
    """A row that has no class set has no label."""
    marks = np.zeros((batch.rows, len(classes)), bool)
    for place, name in enumerate(classes):
        text = cells.tidy(batch.columns[name], cells.MISSING_NUMBER)
        is_set = cells.matches(text, _SET)
        if (row := cells.first_true(pc.invert(pc.or_(is_set, cells.matches(text, _CLEAR))))) is not None:
            raise InputError(
                f"{batch.place(row)}, column {name!r} holds {shortened(text[row])}, and the column of a class holds "
                "1 or 0. Correct it, or name it with --missing."
            )
        marks[:, place] = is_set.fill_null(False)
    for row in np.flatnonzero(marks.sum(axis=1) > 1)[:1].tolist():
        raise InputError(
            f"{batch.place(row)} has the classes {quoted(np.array(classes)[marks[row]].tolist())}, and can have only "
            "one. Train a model for each of them, with that column as --label."
        )
    return pa.array(classes).take(pa.array(marks.argmax(axis=1), mask=~marks.any(axis=1)))
