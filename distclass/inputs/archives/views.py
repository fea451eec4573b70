"""Puts the views of some images side by side, and says in each row which it lacks and which are in doubt."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.images.children import Answer, ImageView, Measured
from distclass.images.failures import coded
from distclass.images.pooling import outcome, pooled
from distclass.inputs.archives.archive import Archive
from distclass.inputs.reader import Block
from distclass.inputs.tables.keys import key_columns
from distclass.store.columns import with_columns
from distclass.store.feature_store import ANY_COLUMN
from distclass.store.schema import PATIENT_COLUMN, PATIENT_TAG

_ENTRY_BYTES, _ENTRY_ROWS = 2**25, 2**15
_OF_SEVERAL_PATIENTS = "Its pictures have different values of PatientID."
_OF_SEVERAL_GROUPS = coded("image", "Its pictures are of different groups, and a case must lie within one.")


def entry_rows(view: ImageView) -> int:
    """Give the most rows that an entry of a view's cache should have."""
    return max(1, min(_ENTRY_ROWS, _ENTRY_BYTES // (view.width * view.dtype.itemsize)))


def left_out(view: str, cause: str) -> str:
    return f"The view {view!r} failed, so it is left out: {cause}"


def without_files(listed: Block) -> Block:
    """Leave out the columns that only say where an image is, and what is to be done with it."""
    columns = {name: column for name, column in listed.columns.items() if ANY_COLUMN.fullmatch(name)}
    return Block(listed.X[:, :0], columns, listed.kept)


def patient_keys(patients: Sequence[str | None]) -> pa.Array:
    """Hash values of DICOM's PatientID."""
    return key_columns({PATIENT_TAG: "identity"}, {PATIENT_TAG: pa.array(patients, pa.string())})[
        PATIENT_COLUMN
    ]


def view_table(view: ImageView, place: int, answers: Sequence[Answer]) -> pa.Table:
    """Lay out one view of some images as a cache holds it. `X` has the bytes of each one's features, or is null."""
    measured = [answer.views.get(place) or Measured(error=answer.error) for answer in answers]
    columns = {
        name: pa.array([getattr(each, name) for each in measured], pa.string())
        for name in ("error", "warning")
    }
    columns["group"] = pa.array([answer.tag for answer in answers], pa.string())
    columns[PATIENT_COLUMN] = patient_keys([answer.patient for answer in answers])
    features = pa.array([each.value for each in measured], pa.binary(view.width * view.dtype.itemsize))
    return pa.table(columns | {"X": features})


def pooled_table(view: ImageView, table: pa.Table, edges: np.ndarray) -> pa.Table:
    """Pool the rows of a `view_table` between each two edges: the pictures of a case."""
    X = np.split(_features(view, table["X"].combine_chunks()), 2, axis=1)
    parts = list(map(Measured, repeat(None), table["error"].to_pylist(), table["warning"].to_pylist()))
    tags, patients = table["group"].to_pylist(), table[PATIENT_COLUMN].to_pylist()
    is_measured, answers, firsts = np.asarray(table["error"].is_null()), [], []
    for rows in map(slice, edges[:-1], edges[1:]):
        groups, people = ([*dict.fromkeys(filter(None, each[rows]))] or [None] for each in (tags, patients))
        found = outcome(parts[rows], "pictures", _OF_SEVERAL_PATIENTS if len(people) > 1 else None)
        found = Measured(error=_OF_SEVERAL_GROUPS) if len(groups) > 1 else found
        value = None if found.error else pooled(*(each[rows][is_measured[rows]] for each in X)).tobytes()
        answers.append(Answer({0: found._replace(value=value)}, tag=groups[0]))
        firsts.append(people[0])
    return with_columns(view_table(view, 0, answers), {PATIENT_COLUMN: pa.array(firsts, pa.int64())})


def _features(view: ImageView, cells: pa.Array) -> np.ndarray:
    """Give an image that was not measured NaN."""
    X = np.full((len(cells), view.width), np.nan if view.dtype.kind == "f" else 0, view.dtype)
    if len(whole := cells.drop_null()):
        values = np.frombuffer(whole.buffers()[1], view.dtype)[whole.offset * view.width :]
        X[np.asarray(cells.is_valid())] = values[: len(whole) * view.width].reshape(-1, view.width)
    return X


def joined_views(archive: Archive, tables: Sequence[pa.Table], listed: Block) -> Block:
    """Give the listed rows their features, before those of --with. A row fails only if every view of its image did."""
    views, columns = archive.views, without_files(listed).columns
    parts = [{name: table[name].combine_chunks() for name in table.column_names} for table in tables]
    features = [_features(view, part["X"]) for view, part in zip(views, parts, strict=True)]
    for name in ["group"] * bool(archive.schema.group_tag) + [PATIENT_COLUMN] * (
        PATIENT_TAG in archive.schema.keys
    ):
        columns[name] = pc.coalesce(*(part[name] for part in parts))
    if len(parts) == 1 and not listed.X.shape[1]:
        own = {name: parts[0][name] for name in ("error", "warning")[: 1 + views[0].warns]}
        return Block(features[0], columns | own, listed.kept)
    failed = np.column_stack([np.asarray(part["error"].is_valid()) for part in parts])
    features = [np.where(failed[:, [place]], np.float32("nan"), X) for place, X in enumerate(features)]
    is_lost, said = np.all(failed, axis=1).ravel(), defaultdict[int, dict[str, None]](dict)
    for view, part in zip(views, parts, strict=True):
        for name in ("error", "warning")[: 1 + view.warns]:
            for row in np.flatnonzero(np.asarray(part[name].is_valid())).tolist():
                text = part[name][row].as_py()
                said[row][text if name == "warning" or is_lost[row] else left_out(view.name, text)] = None
    texts = np.array([" ".join(said.get(row, ())) for row in range(len(failed))], object)
    columns["error"] = pa.array(texts, pa.string(), mask=~is_lost)
    columns["warning"] = pa.array(texts, pa.string(), mask=is_lost | (texts == ""))
    return Block(np.hstack([*features, listed.X]), columns, listed.kept)
