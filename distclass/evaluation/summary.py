"""The figures of an evaluation as plain JSON values. What is not defined is null, never NaN."""

import json
from collections import Counter
from typing import Any

import numpy as np

from distclass.evaluation import bootstrap
from distclass.evaluation.answers import BASELINE, FUSED, Exam
from distclass.evaluation.metrics import Measures, confusion, measure
from distclass.messages import progress
from distclass.model.fused import TrainingRecord

Json = dict[str, Any]


def scores(exam: Exam, seed: int, description: str) -> Json:
    """`fused`, `members` and `baseline`. Outer folds are pooled, and repeats averaged."""
    points, draws, entries = {}, {}, {}
    with progress(description, len(exam.answers)) as advance:
        for name, answers in exam.answers.items():
            repeats = [measure(exam, answer) for answer in answers]
            points[name] = _averaged(repeats)
            draws[name] = _averaged([bootstrap.resampled(exam, answer, seed) for answer in answers])
            entries[name] = _entry(exam, points[name], draws[name])
            if name != BASELINE:
                _bound_extreme_rates(exam, entries[name])
            if len(repeats) > 1:
                entries[name]["by_repeat"] = [_scalars(each) for each in repeats]
            advance(1)
    for name in entries.keys() - {FUSED}:
        gains = _minus(points[FUSED], points[name]), _minus(draws[FUSED], draws[name])
        entries[name]["fused_minus"] = _entry(exam, *gains)
    counts = np.bincount(exam.truth, minlength=len(exam.names))
    return {
        "classes": dict(zip(exam.names, counts.tolist(), strict=True)),
        "resamples": bootstrap.resample_count(exam),
        FUSED: entries.pop(FUSED) | {"confusion": _mean_confusion(exam)},
        BASELINE: {"label": exam.names[exam.answers[BASELINE][0].labels[0]], **entries.pop(BASELINE)},
        "members": entries,
    }


def tuning(trainings: list[TrainingRecord], member: str) -> Json:
    """What the fits made of a member: its mean weight, the settings that won, and the mean score of each tried."""
    records = [training.members[member] for training in trainings]
    wins = Counter(json.dumps(record.params) for record in records)
    return {
        "weight": float(np.mean([record.weight for record in records])),
        "chosen": [{"params": json.loads(params), "fits": fits} for params, fits in wins.most_common()],
        "grid": _mean_grid([record.grid for record in records]),
    }


def _mean_grid(grids: list[list[Json]]) -> list[Json]:
    """Default grids follow the training rows, so fits may differ. Only those with the commonest grid compare."""
    shapes = [json.dumps([entry["params"] for entry in grid]) for grid in grids]
    [(commonest, _)] = Counter(shapes).most_common(1)
    alike = [grid for grid, shape in zip(grids, shapes, strict=True) if shape == commonest]
    return [
        {"params": tries[0]["params"], "cv_accuracy": _number(np.mean([_score(entry) for entry in tries]))}
        for tries in zip(*alike, strict=True)
    ]


def _score(entry: Json) -> float:
    usable = entry["cv_accuracy"] is not None and entry.get("converged", True)
    return float(entry["cv_accuracy"]) if usable else np.nan


def _entry(exam: Exam, point: Measures, draws: Measures) -> Json:
    def interval(values: np.ndarray) -> list[float] | None:
        return bootstrap.interval(values) if exam.n_units > 1 else None

    intervals: Json = {name: interval(draws[name]) for name in _scalars(point)}
    intervals["recall"] = dict(zip(exam.names, map(interval, draws["recall"].T), strict=True))
    recall = dict(zip(exam.names, map(_number, point["recall"]), strict=True))
    return {**_scalars(point), "recall": recall, "intervals": intervals}


def _bound_extreme_rates(exam: Exam, entry: Json) -> None:
    """Every resample of 18 hits out of 18 is perfect too, but 18 cases do not prove a rate of 100%."""

    def bound(rates: Json, intervals: Json, key: str, cases: np.ndarray) -> None:
        if rates.get(key) in (0, 1):
            lowest = 0.025 ** (1 / len(np.unique(exam.units[cases])))  # Clopper and Pearson's
            intervals[key] = [lowest, 1.0] if rates[key] else [0.0, 1 - lowest]

    bound(entry, entry["intervals"], "accuracy", exam.truth >= 0)
    bound(entry, entry["intervals"], "sensitivity", exam.truth == exam.positive)
    bound(entry, entry["intervals"], "specificity", exam.truth != exam.positive)
    for label, name in enumerate(exam.names):
        bound(entry["recall"], entry["intervals"]["recall"], name, exam.truth == label)


def _mean_confusion(exam: Exam) -> list[list[float]]:
    matrices = [confusion(exam, answer) for answer in exam.answers[FUSED]]
    return list((matrices[0] if len(matrices) == 1 else np.mean(matrices, axis=0)).tolist())


def _scalars(measures: Measures) -> Json:
    return {name: _number(value) for name, value in measures.items() if name != "recall"}


def _averaged(repeats: list[Measures]) -> Measures:
    return {name: np.mean([each[name] for each in repeats], axis=0) for name in repeats[0]}


def _minus(left: Measures, right: Measures) -> Measures:
    return {name: left[name] - right[name] for name in left}


def _number(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None
