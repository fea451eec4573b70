"""The page of an evaluation, from its result and the answers behind it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.report import figures, wording
from distclass.report.page import figure_text, render

Result = dict[str, Any]
_MISTAKES, _CONFUSIONS = 20, 10


@dataclass(frozen=True)
class Evidence:
    """The judged cases. Labels are positions among the result's `classes`."""

    truth: np.ndarray
    posteriors: dict[str, list[np.ndarray]]  # for "fused" and each member: one array a repeat
    cases: pa.Table  # id and group

    def pooled(self, classifier: str) -> tuple[np.ndarray, np.ndarray]:
        """The truth and the posteriors of all repeats, end to end."""
        repeats = self.posteriors[classifier]
        return np.tile(self.truth, len(repeats)), np.concatenate(repeats)


def evaluation_page(result: Result, evidence: Evidence) -> bytes:
    names, headline, groups = (
        list(result["classes"]),
        wording.headline_metric(result),
        result.get("per_group"),
    )
    pooled = {name: evidence.pooled(name) for name in evidence.posteriors}
    focus = _focus(result, pooled["fused"][1].shape[1])
    mistakes, wrong_cases = _mistakes(evidence, names)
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
        confusions=_commonest_confusions(np.array(result["fused"]["confusion"]), names),
        precision=_precision(np.array(result["fused"]["confusion"]), names),
        roc=figures.roc_of_classes(*pooled["fused"], names) if focus is None else figures.roc(pooled, focus),
        calibration=figures.calibration(*pooled["fused"], focus),
        grids=figures.grid_figures(result["members"]),
        mistakes=mistakes,
        wrong_cases=wrong_cases,
    )


def _focus(result: Result, n_classes: int) -> int | None:
    """The one class that the curves are about, if there is one."""
    if result["positive"] is not None:
        return list(result["classes"]).index(result["positive"])
    return 1 if n_classes == 2 else None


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


def _mistakes(evidence: Evidence, names: list[str]) -> tuple[list[dict[str, Any]], int]:
    """The worst cases, each once with its most confident wrong answer; and how many were ever wrong."""
    posteriors = np.stack(evidence.posteriors["fused"])
    labels = posteriors.argmax(axis=2)
    wrong = labels != evidence.truth
    boldness = np.where(wrong, posteriors.max(axis=2), 0)
    count = int(wrong.any(axis=0).sum())
    found = []
    for case in np.argsort(-boldness.max(axis=0), kind="stable")[: min(_MISTAKES, count)]:
        repeat, truth = boldness[:, case].argmax(), evidence.truth[case]
        found.append(
            {
                **evidence.cases.slice(case, 1).to_pylist()[0],
                "truth": names[truth],
                "label": names[labels[repeat, case]],
                "confidence": boldness[repeat, case],
                "p_truth": posteriors[repeat, case, truth] if truth < posteriors.shape[2] else None,
                "repeats": int(wrong[:, case].sum()),
            }
        )
    return found, count
