"""The labels that held-out predictions contradict, and the training cases that led there."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.workspace import Workspace
from distclass.evaluation.explanation import explain_rows
from distclass.evaluation.labelled import FUSED, LabelledPredictions
from distclass.evaluation.study import Study
from distclass.evaluation.trials import Trials
from distclass.inputs.reader import stored_reader
from distclass.store.columns import from_numpy
from distclass.store.formats import Json

_SHOWN = 12


@dataclass(frozen=True, eq=False)
class Case:
    id: Any
    label: str  # the true one
    picture: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Mistake:
    case: Case
    row: dict[str, Any]  # of the table of doubtful labels
    nearest: list[Case]


def doubtful_labels(labelled: LabelledPredictions, table: pa.Table) -> pa.Table:
    """List the cases that were ever answered wrongly, by the mean posterior of their label, lowest first."""
    answers, names = labelled.answers[FUSED], pa.array(labelled.names)
    times = np.sum([answer.labels != labelled.truth for answer in answers], axis=0)
    cases = np.flatnonzero(times)
    posteriors, truth = np.mean([each.posteriors[cases] for each in answers], axis=0), labelled.truth[cases]
    is_truth = truth[:, None] == np.arange(labelled.n_classes)
    rivals = np.where(is_truth, -1, posteriors)
    own = table.take(labelled.rows[cases])
    columns = {
        "id": own["id"],
        "group": own["group"],
        "truth": names.take(truth),
        "p_truth": pa.array((posteriors * is_truth).sum(axis=1), mask=truth >= labelled.n_classes),
        "label": names.take(rivals.argmax(axis=1)),
        "confidence": rivals.max(axis=1),
        "wrong_in_repeats": times[cases],
    }
    nearest = {"nearest": own["nearest"]} if "nearest" in own.column_names else {}
    return pa.table(columns | nearest).sort_by("p_truth")


def failed_rows(study: Study, table: pa.Table) -> pa.Table:
    """List the `id` and `error` of the rows without a prediction. Cross-validation leaves them out of its `table`."""
    dataset = study.tested.dataset
    if len(table) < dataset.rows and "error" in dataset.columns:
        table = pa.table({name: dataset.column(name) for name in ("id", "error")})
    return table.select(["id", "error"]).drop_null()


def explained_mistakes(workspace: Workspace, study: Study, trials: Trials, doubtful: pa.Table) -> list[Json]:
    """Explain the worst mistakes, that were made in every repeat, each by the first model that it was held out of."""
    table, reader = trials.tables[0], stored_reader(study.tested.dataset)
    worst = doubtful[:_SHOWN].filter(pc.field("wrong_in_repeats") == len(trials.tables))
    places = np.sort(pc.index_in(worst["id"], table["id"].combine_chunks()))
    models = [trials.models[fold] for fold in table["fold"].take(places).to_pylist()]
    images = study.gallery.images if study.gallery and not study.options["no_thumbnails"] else None
    rows = study.tested.rows[places]
    return explain_rows(
        workspace, models, reader, rows, images, study.options, study.settings, lambda: reader
    )


def worst_mistakes(workspace: Workspace, study: Study, doubtful: pa.Table) -> list[Mistake]:
    """Put the first of the doubtful cases beside their nearest training cases, with pictures if there are any."""
    rows, learnt = doubtful[:_SHOWN].to_pylist(), study.learnt
    near = list(dict.fromkeys(name for row in rows for name in row.get("nearest") or ()))
    labels = {}
    if near:
        ids = from_numpy(learnt.ids)
        places = pc.index_in(pa.array(near, ids.type), ids).to_numpy()
        labels = {
            name: str(learnt.decision.classes[at])
            for name, at in zip(near, learnt.labels[places], strict=True)
        }
    own, others = (
        gallery.thumbnails(workspace, ids, study.settings)
        if gallery and ids and not study.options["no_thumbnails"]
        else {}
        for gallery, ids in ((study.gallery, [row["id"] for row in rows]), (learnt.gallery, near))
    )
    return [
        Mistake(
            Case(row["id"], row["truth"], own.get(row["id"])),
            row,
            [Case(name, labels[name], others.get(name)) for name in row.get("nearest") or ()],
        )
        for row in rows
    ]
