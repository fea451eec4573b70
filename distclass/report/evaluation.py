"""The report of an evaluation: a page that names no patient, its figures and tables as files, and a page of cases."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from distclass.evaluation import curves as points
from distclass.evaluation.calibration import claims
from distclass.evaluation.findings import Findings
from distclass.evaluation.folder import CASES, PAGE
from distclass.evaluation.labelled import BASELINE, FUSED
from distclass.evaluation.metrics import ranked_classes
from distclass.report import curves, figures, grids, tables, wording
from distclass.report.method import method
from distclass.report.page import Picture, render
from distclass.report.redaction import redacted

_CONFUSIONS, _PARTS_SHOWN, _CLASSES_DRAWN, _FAILURES_LISTED = 10, 20, 7, 100
Drawn = Iterator[
    tuple[str, Picture | None, tables.Rows | None]
]  # by name: a figure, and any table of its points


def target_files(findings: Findings) -> dict[str, bytes]:
    """Make every file, by its path in the folder. All take their figures from the result, so none can differ."""
    result, labelled = _without_names(findings), findings.scores.labelled
    drawn = [*_estimates(result), *_curves(result, findings)]
    pictures = {name: picture for name, picture, _ in drawn if picture}
    heat_maps = grids.grid_figures(result["members"])
    pictures |= {f"settings_{number}": each.picture for number, each in enumerate(heat_maps, 1)}
    listed = [*tables.of_result(result, findings.cohort), *((name, rows) for name, _, rows in drawn if rows)]
    listed += [] if findings.groups is None else [("groups", tables.of_table(findings.groups))]
    matrix = np.array(result[FUSED]["confusion"])
    page = render(
        "evaluation.html",
        result=result,
        first=wording.leading_result(result),
        wording=wording,
        method=method(result),
        headline=wording.headline_metric(result),
        metrics=[name for name in wording.COMPARED if name in result[FUSED]],
        focus=None if labelled.focus is None else labelled.name_of(labelled.focus),
        figures=pictures,
        grids=heat_maps,
        settings_text=grids.settings_text,
        cohort=findings.cohort,
        confusions=_commonest_confusions(matrix, labelled.names),
        precision=_precision(matrix, labelled.names),
        parts=wording.important_parts(result)[:_PARTS_SHOWN],
        numbered=list(findings.aliases),
        wrong_cases=len(findings.doubtful),
    )
    cases = render(
        "evaluation_cases.html",
        result=findings.result,
        warnings=findings.result["warnings"],
        failures=findings.failures[:_FAILURES_LISTED].to_pylist(),
        failed=len(findings.failures),
        aliases=findings.aliases,
        mistakes=findings.mistakes,
        explanations=findings.explanations,
        wrong_cases=len(findings.doubtful),
    )
    return {
        PAGE: page,
        CASES: cases,
        "doubtful.csv": tables.as_csv(tables.of_table(findings.doubtful)),
        **{f"figures/{name}.svg": picture.content for name, picture in pictures.items()},
        **{f"tables/{name}.csv": tables.as_csv(rows) for name, rows in listed},
    }


def _without_names(findings: Findings) -> wording.Result:
    """Give the result with its warnings redacted, and with numbers for the subgroups that are patients."""
    result = findings.result
    result = result | {"warnings": redacted(result["warnings"], findings.columns, result["classes"])}
    for column, aliases in findings.aliases.items():
        numbered = {aliases[level]: entry for level, entry in result["by"][column].items()}
        result["by"] = result["by"] | {column: numbered}
    return result


def _estimates(result: wording.Result) -> Drawn:
    names = list(result["classes"])
    yield "members", figures.comparison(result, wording.headline_metric(result)), None
    yield "confusion", figures.confusion(result[FUSED]["confusion"], names), None
    if "per_group" in result:
        yield "group_confusion", figures.confusion(result["per_group"][FUSED]["confusion"], names), None
    if "by" in result:
        yield "forest", figures.forest(result), None
    if parts := wording.important_parts(result):
        yield "importance", figures.importance(parts[:_PARTS_SHOWN]), None
    if result.get("prevalence", {}).get("decision_curve"):
        yield "decision_curve", curves.decision_curve(result["prevalence"]), None


def _curves(result: wording.Result, findings: Findings) -> Drawn:
    resamples, rivals = findings.scores.resamples, findings.rivals
    if "per_group" in result:  # the rivals are then the members, whatever the views
        result = wording.leading_result(result) | {"views": {}}
    pooled, names, focus = rivals.pooled(), rivals.names, rivals.focus
    curve = points.reliability(pooled, resamples, result["repeats"])
    about = "label" if focus is None else rivals.name_of(focus)
    rows = tables.of_curves(("of", "stated", "came_true", "low", "high"), {about: curve})
    yield "calibration", curves.calibration(curve, claims(pooled)[0], focus is not None), rows
    ranked: list[Any] = [at for at in ranked_classes(pooled) if focus in (None, at)]
    if not ranked:
        return
    bands = {at: points.roc_band(pooled, at, resamples) for at in ranked if len(ranked) <= _CLASSES_DRAWN}
    listed = {rivals.name_of(at): bands.get(at) or points.roc(pooled, at) for at in ranked}
    rows = tables.of_curves(
        ("class", "false_positive_rate", "sensitivity", *("low", "high") * bool(bands)), listed
    )
    if focus is None:
        of_classes = {at: points.roc(pooled, at) for at in ranked}
        yield "roc", curves.roc_of_classes(of_classes, names, bands), rows
    else:
        each = {name: points.roc(rivals.pooled(name), focus) for name in rivals.answers if name != BASELINE}
        yield "roc", curves.roc(result, each, bands[focus]), rows
    rarest = sorted(sorted(ranked, key=lambda at: pooled.ranked(at)[0].sum())[:_CLASSES_DRAWN])
    found = {rivals.name_of(at): points.precision_recall(pooled, at) for at in rarest}
    share = None if focus is None else float(pooled.ranked(focus)[0].mean())
    yield (
        "precision_recall",
        curves.precision_recall(found, share),
        tables.of_curves(("class", "recall", "precision"), found),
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
