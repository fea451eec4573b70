"""The page of an evaluation, from its result and the answers behind it."""

from typing import Any

import numpy as np
import pyarrow as pa

from distclass.evaluation.metrics import BASELINE, FUSED, LabelledPredictions
from distclass.evaluation.study import Evaluation
from distclass.report import figures, wording
from distclass.report.page import figure_text, render

_MISTAKES, _CONFUSIONS = 20, 10


def evaluation_page(result: wording.Result, evaluation: Evaluation) -> bytes:
    """Render report.html. `result` is the evaluation's JSON, so that both state the same figures."""
    labelled, headline, groups = evaluation.labelled, wording.headline_metric(result), result.get("per_group")
    names, matrix = labelled.names, np.array(evaluation.scores.confusion)
    # The curves pool the repeats.
    truth = np.tile(labelled.truth, len(labelled.answers[FUSED]))
    labels = np.concatenate([answer.labels for answer in labelled.answers[FUSED]])
    pooled = {
        name: (truth, np.concatenate([answer.posteriors for answer in answers]))
        for name, answers in labelled.answers.items()
        if name != BASELINE
    }
    if evaluation.views:  # a curve for each of a dozen members could not be read
        pooled = {FUSED: pooled[FUSED]} | {
            view: (truth, np.concatenate(repeats)) for view, repeats in evaluation.alone.items()
        }
    # The one class that the curves are about, if there is one.
    focus = 1 if labelled.positive is None and labelled.n_classes == 2 else labelled.positive
    mistakes, wrong_cases = _mistakes(labelled, evaluation.table.select(["id", "group"]))
    return render(
        "evaluation.html",
        result=result,
        wording=wording,
        headline=headline,
        metrics=[name for name in wording.METRICS if name in result["fused"]],
        focus=None if focus is None else names[focus],
        settings_text=figures.settings_text,
        shortened=figure_text,
        comparison=figures.comparison(result, headline),
        confusion=figures.confusion(result["fused"]["confusion"], names),
        group_confusion=groups and figures.confusion(groups["fused"]["confusion"], names),
        confusions=_commonest_confusions(matrix, names),
        precision=_precision(matrix, names),
        roc=figures.roc_of_classes(*pooled[FUSED], names) if focus is None else figures.roc(pooled, focus),
        calibration=figures.calibration(*pooled[FUSED], labels, focus),
        grids=figures.grid_figures(result["members"]),
        mistakes=mistakes,
        wrong_cases=wrong_cases,
    )


def _precision(matrix: np.ndarray, names: list[str]) -> dict[str, float | None]:
    said = matrix.sum(axis=0)
    return {name: matrix[at, at] / said[at] if said[at] else None for at, name in enumerate(names)}


def _commonest_confusions(matrix: np.ndarray, names: list[str]) -> list[dict[str, Any]]:
    wrong = np.where(np.eye(len(matrix), dtype=bool), 0, matrix)
    largest = np.argsort(-wrong, axis=None, kind="stable")[: min(_CONFUSIONS, np.count_nonzero(wrong))]
    return [
        {
            "truth": names[truth],
            "label": names[label],
            "cases": figures.count_text(wrong[truth, label]),
            "share": wrong[truth, label] / matrix[truth].sum(),
        }
        for truth, label in zip(*np.unravel_index(largest, wrong.shape), strict=True)
    ]


def _mistakes(labelled: LabelledPredictions, cases: pa.Table) -> tuple[list[dict[str, Any]], int]:
    """List the worst cases, each once with its most confident wrong answer, and count those ever wrong."""
    answers, names = labelled.answers[FUSED], labelled.names
    labels = np.stack([answer.labels for answer in answers])
    posteriors = np.stack([answer.posteriors for answer in answers])
    wrong = labels != labelled.truth
    boldness = np.where(wrong, np.take_along_axis(posteriors, labels[..., None], 2)[..., 0], -1)
    count = int(wrong.any(axis=0).sum())
    found = []
    for case in np.argsort(-boldness.max(axis=0), kind="stable")[: min(_MISTAKES, count)]:
        repeat, truth = boldness[:, case].argmax(), labelled.truth[case]
        found.append(
            {
                **cases.slice(labelled.rows[case], 1).to_pylist()[0],
                "truth": names[truth],
                "label": names[labels[repeat, case]],
                "confidence": boldness[repeat, case],
                "p_truth": posteriors[repeat, case, truth] if truth < posteriors.shape[2] else None,
                "repeats": int(wrong[:, case].sum()),
            }
        )
    return found, count
