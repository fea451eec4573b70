"""Turn labelled predictions into each classifier's metrics and intervals. What is not defined is None."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from distclass.evaluation import metrics
from distclass.evaluation.metrics import BASELINE, FUSED, LabelledPredictions, Measures
from distclass.members.protocol import Params
from distclass.messages import progress
from distclass.model.fused import MemberRecord
from distclass.store.formats import Json

Values = dict[str, float | None]
Intervals = dict[str, list[float] | None]


@dataclass(frozen=True)
class Estimates:
    """The metrics of one classifier, or the differences between two, with their 95% intervals."""

    values: Values  # by metric
    intervals: Intervals
    recall: Values  # by class
    recall_intervals: Intervals
    by_repeat: list[Values]  # empty unless there are several

    @classmethod
    def of(
        cls, labelled: LabelledPredictions, point: Measures, draws: Measures, repeats: Sequence[Measures] = ()
    ) -> "Estimates":
        def interval(values: np.ndarray) -> list[float] | None:
            return metrics.interval(values) if labelled.n_units > 1 else None

        values = _scalars(point)
        return cls(
            values,
            {name: interval(draws[name]) for name in values},
            dict(zip(labelled.names, map(_number, point["recall"]), strict=True)),
            dict(zip(labelled.names, map(interval, draws["recall"].T), strict=True)),
            [_scalars(each) for each in repeats] if len(repeats) > 1 else [],
        )

    def bound_extreme_rates(self, labelled: LabelledPredictions) -> None:
        """Give a rate of 0 or 1 its exact interval.

        Every resample of 18 hits out of 18 is perfect too, but 18 cases do not prove a rate of 100%.
        """

        def bound(rates: Values, intervals: Intervals, key: str, cases: np.ndarray) -> None:
            if rates.get(key) in (0, 1):
                lowest = 0.025 ** (1 / len(np.unique(labelled.units[cases])))  # Clopper and Pearson's
                intervals[key] = [lowest, 1.0] if rates[key] else [0.0, 1 - lowest]

        bound(self.values, self.intervals, "accuracy", labelled.truth >= 0)
        bound(self.values, self.intervals, "sensitivity", labelled.truth == labelled.positive)
        bound(self.values, self.intervals, "specificity", labelled.truth != labelled.positive)
        for label, name in enumerate(labelled.names):
            bound(self.recall, self.recall_intervals, name, labelled.truth == label)

    def to_json(self) -> Json:
        intervals = {**self.intervals, "recall": self.recall_intervals}
        repeats = {"by_repeat": self.by_repeat} if self.by_repeat else {}
        return {**self.values, "recall": self.recall, "intervals": intervals, **repeats}


@dataclass(frozen=True)
class Scorecard:
    """How the fusion, each member and the baseline did. Outer folds are pooled, and repeats averaged."""

    classes: dict[str, int]  # how many cases each has
    resamples: int
    estimates: dict[str, Estimates]  # by classifier
    fused_minus: dict[str, Estimates]  # for all but the fusion
    confusion: list[list[float]]  # of the fusion
    baseline_label: str

    @classmethod
    def of(cls, labelled: LabelledPredictions, seed: int, description: str) -> "Scorecard":
        points, draws, estimates = {}, {}, {}
        with progress(description, len(labelled.answers)) as advance:
            for name, answers in labelled.answers.items():
                repeats = [metrics.measure(labelled, answer) for answer in answers]
                points[name] = _averaged(repeats)
                draws[name] = _averaged([metrics.resampled(labelled, answer, seed) for answer in answers])
                estimates[name] = Estimates.of(labelled, points[name], draws[name], repeats)
                if name != BASELINE:
                    estimates[name].bound_extreme_rates(labelled)
                advance(1)
        gains = {
            name: Estimates.of(labelled, _fused_minus(points, name), _fused_minus(draws, name))
            for name in estimates
            if name != FUSED
        }
        counts = np.bincount(labelled.truth, minlength=len(labelled.names))
        matrices = [metrics.confusion(labelled, answer) for answer in labelled.answers[FUSED]]
        return cls(
            dict(zip(labelled.names, counts.tolist(), strict=True)),
            metrics.resample_count(labelled),
            estimates,
            gains,
            (matrices[0] if len(matrices) == 1 else np.mean(matrices, axis=0)).tolist(),
            labelled.names[labelled.answers[BASELINE][0].labels[0]],
        )

    def to_json(self) -> Json:
        others = {
            name: self.estimates[name].to_json() | {"fused_minus": gain.to_json()}
            for name, gain in self.fused_minus.items()
        }
        return {
            "classes": self.classes,
            "resamples": self.resamples,
            FUSED: self.estimates[FUSED].to_json() | {"confusion": self.confusion},
            BASELINE: {"label": self.baseline_label, **others.pop(BASELINE)},
            "members": others,
        }


@dataclass(frozen=True)
class Tuning:
    """What all the fits together made of one member."""

    weight: float  # the mean, in the fusion
    chosen: list[tuple[Params, int]]  # the settings that won, and in how many fits; commonest first
    grid: list[tuple[Params, float | None]]  # the mean score of each setting
    by_log_loss: bool  # what chose among them; else accuracy did

    @classmethod
    def of(cls, records: Sequence[MemberRecord]) -> "Tuning":
        wins = Counter(json.dumps(record.params) for record in records)
        return cls(
            float(np.mean([record.weight for record in records])),
            [(json.loads(params), fits) for params, fits in wins.most_common()],
            _mean_grid([record.grid for record in records]),
            any("cv_log_loss" in entry for record in records for entry in record.grid),
        )

    def to_json(self) -> Json:
        return {
            "weight": self.weight,
            "by_log_loss": self.by_log_loss,
            "chosen": [{"params": params, "fits": fits} for params, fits in self.chosen],
            "grid": [{"params": params, "cv_accuracy": score} for params, score in self.grid],
        }


def _mean_grid(grids: list[list[Json]]) -> list[tuple[Params, float | None]]:
    """Average the fits that tried each setting of the commonest grid. Default grids follow the training rows."""
    tries = defaultdict(list)
    for entry in chain.from_iterable(grids):
        tries[json.dumps(entry["params"])].append(_score(entry))
    shapes = Counter(tuple(json.dumps(entry["params"]) for entry in grid) for grid in grids)
    return [(json.loads(params), _number(np.mean(tries[params]))) for params in shapes.most_common(1)[0][0]]


def _score(entry: Json) -> float:
    usable = entry["cv_accuracy"] is not None and entry.get("converged", True)
    return float(entry["cv_accuracy"]) if usable else np.nan


def _scalars(measures: Measures) -> Values:
    return {name: _number(value) for name, value in measures.items() if name != "recall"}


def _averaged(repeats: list[Measures]) -> Measures:
    return {name: np.mean([each[name] for each in repeats], axis=0) for name in repeats[0]}


def _fused_minus(measures: dict[str, Measures], other: str) -> Measures:
    return {name: value - measures[other][name] for name, value in measures[FUSED].items()}


def _number(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None
