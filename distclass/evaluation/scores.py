"""Turn labelled predictions into each classifier's metrics and intervals. What is not defined is None."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from distclass.evaluation import metrics
from distclass.evaluation.bootstrap import Estimates, Resamples, as_they_are
from distclass.evaluation.calibration import calibration_line
from distclass.evaluation.labelled import BASELINE, FUSED, LabelledPredictions
from distclass.messages import progress
from distclass.model.fused import MemberRecord
from distclass.model.rules import as_plain, is_among
from distclass.store.formats import Json


def estimate(labelled: LabelledPredictions, name: str, resamples: Resamples) -> Estimates:
    """Measure one classifier."""
    answers, truth = labelled.answers[name], labelled.truth
    of_rates = {"accuracy": truth >= 0, "recall": truth[:, None] == np.arange(len(labelled.names))}
    if labelled.positive is not None:
        is_case, is_called = (is_among(each, labelled.positive) for each in (truth, answers[0].labels))
        of_rates |= {"sensitivity": is_case, "specificity": ~is_case, "ppv": is_called, "npv": ~is_called}
    measures = [metrics.WeightedMeasure(labelled, answer) for answer in answers]
    return Estimates.of(
        labelled.names,
        [as_they_are(each, labelled.n_units) for each in measures],
        list(map(resamples.measure, measures)),
        {} if name == BASELINE else {key: resamples.trials(rows) for key, rows in of_rates.items()},
    )


@dataclass(frozen=True)
class Scorecard:
    """How each classifier did. Outer folds are pooled, and repeats averaged."""

    labelled: LabelledPredictions
    resamples: Resamples
    estimates: dict[str, Estimates]  # by classifier

    @classmethod
    def of(
        cls, labelled: LabelledPredictions, seed: int | Sequence[int], description: str | None = None
    ) -> "Scorecard":
        resamples, estimates = Resamples(labelled, seed), {}
        with progress(description, len(labelled.answers)) as advance:
            for name in labelled.answers:
                estimates[name] = estimate(labelled, name, resamples)
                advance(1)
        return cls(labelled, resamples, estimates)

    def fused(self) -> Json:
        """Describe the fusion, with what is measured of it alone."""
        labelled, found = self.labelled, self.estimates[FUSED].to_json()
        for name, (value, interval) in calibration_line(labelled).items():
            found[name], found["intervals"][name] = value, interval
        matrices = [metrics.confusion(labelled, answer) for answer in labelled.answers[FUSED]]
        return found | {
            "confusion": (matrices[0] if len(matrices) == 1 else np.mean(matrices, axis=0)).tolist()
        }

    def others(self) -> Json:
        """Describe each other classifier, and the fusion's paired lead over it."""
        return {
            name: own.to_json() | {"fused_minus": (self.estimates[FUSED] - own).to_json()}
            for name, own in self.estimates.items()
            if name != FUSED
        }

    def to_json(self) -> Json:
        labelled, others = self.labelled, self.others()
        return {
            "classes": labelled.counts,
            "resamples": self.resamples.count,
            FUSED: self.fused(),
            BASELINE: {
                "label": labelled.names[labelled.answers[BASELINE][0].labels[0]],
                **others.pop(BASELINE),
            },
            "members": others,
        }


def tuning(records: Sequence[MemberRecord]) -> Json:
    """Say what all the fits together made of one member: its mean weight, and the settings that won, commonest first.

    `by_log_loss` tells what chose among them; else accuracy did.
    """
    wins = Counter(json.dumps(record.params) for record in records)
    return {
        "weight": float(np.mean([record.weight for record in records])),
        "by_log_loss": any("cv_log_loss" in entry for record in records for entry in record.grid),
        "chosen": [{"params": json.loads(params), "fits": fits} for params, fits in wins.most_common()],
        "grid": _mean_grid([record.grid for record in records]),
    }


def _mean_grid(grids: list[list[Json]]) -> list[Json]:
    """Average the fits that tried each setting of the commonest grid. Default grids follow the training rows."""
    tries = defaultdict(list)
    for entry in chain.from_iterable(grids):
        tries[json.dumps(entry["params"])].append(_score(entry))
    shapes = Counter(tuple(json.dumps(entry["params"]) for entry in grid) for grid in grids)
    return [
        {"params": json.loads(params), "cv_accuracy": as_plain(np.mean(tries[params]))}
        for params in shapes.most_common(1)[0][0]
    ]


def _score(entry: Json) -> float:
    usable = entry["cv_accuracy"] is not None and entry.get("converged", True)
    return float(entry["cv_accuracy"]) if usable else np.nan
