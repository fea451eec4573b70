"""What a decision rule reached on held-out cases, and what its answers would be worth at another prevalence."""

from collections.abc import Sequence

import numpy as np

from distclass.evaluation.bootstrap import Estimates, Measures, Resamples
from distclass.evaluation.labelled import FUSED, LabelledPredictions
from distclass.model.fused import TrainingRecord
from distclass.model.rules import NEGATIVE, POSITIVE, rates_of, score_of
from distclass.store.formats import Json


def rule_rates(labelled: LabelledPredictions, resamples: Resamples) -> Estimates:
    answers = labelled.answers[FUSED]
    rates = [rates_of(labelled.truth, labelled.positive, each.calls, each.plausible) for each in answers]
    return resamples.estimate(labelled.names, rates)


def fitted_rule(trainings: Sequence[TrainingRecord]) -> Json:
    """Give what was asked of the rule, and the median thresholds of its fits."""

    def median(values: list[Json]) -> Json:
        return {
            key: (median if isinstance(first, dict) else np.median)([each[key] for each in values])
            for key, first in values[0].items()
        }

    rules = [training.decision for training in trainings if training.decision]
    return {"asked": rules[0]["asked"], "thresholds": median([rule["thresholds"] for rule in rules])}


def at_prevalence(rates: Estimates, prevalence: float) -> Json:
    """Turn a sensitivity and a specificity into predictive values, by Bayes' rule."""

    def predictive(of: Measures) -> Measures:
        sensitivity, specificity = of["sensitivity"], of["specificity"]
        true_in = prevalence * of.get("ruled_in", sensitivity)
        true_out = (1 - prevalence) * of.get("ruled_out", specificity)
        false_in, false_out = (1 - prevalence) * (1 - specificity), prevalence * (1 - sensitivity)
        review = (
            {"review": np.maximum(0, 1 - true_in - true_out - false_in - false_out)} if "review" in of else {}
        )
        with np.errstate(invalid="ignore"):
            return {"ppv": true_in / (true_in + false_in), "npv": true_out / (true_out + false_out), **review}

    found = Estimates((), predictive(rates.point), predictive(rates.draws)).to_json()
    # The resamples of a rate near 1 vary too little, so each rate is also taken to the ends of its own interval.
    ends = [{name: end} for name in ("sensitivity", "specificity") for end in rates.bounds(name)]
    if 1 in (found["ppv"], found["npv"]):
        ends.append({name: rates.bounds(name)[..., 0] for name in rates.point})
    for name in ("ppv", "npv"):
        reach = np.array(
            [*(found["intervals"][name] or ()), *(predictive(rates.point | end)[name] for end in ends)]
        )
        if found[name] == 1 or found["intervals"][name]:
            found["intervals"][name] = [np.nanmin(reach).item(), np.nanmax(reach).item()]
    return found


def at_share(labelled: LabelledPredictions, resamples: Resamples, share: float) -> Json:
    """Give the rates of calling a case positive once its posterior reaches the class's share of the training cases."""
    scores = [score_of(answer.posteriors, labelled.positive) for answer in labelled.answers[FUSED]]
    calls = [np.where(each >= share, POSITIVE, NEGATIVE) for each in scores]
    rates = [rates_of(labelled.truth, labelled.positive, each, None) for each in calls]
    plain = [{name: each[name] for name in ("sensitivity", "specificity", "ppv", "npv")} for each in rates]
    return {"threshold": share, **resamples.estimate(labelled.names, plain).to_json()}


def decision_curve(pooled: LabelledPredictions, prevalence: float, prior: float) -> list[Json]:
    """Give the net benefit of acting from each risk on (Vickers and Elkin, 2006), and that of acting on all.

    The posteriors assume the `prior` share of positives, and are first moved to the prevalence.
    """
    is_case, scores = pooled.ranked(pooled.positive)
    if is_case.all() or not is_case.any():
        return []
    raised = scores * prevalence / prior
    risks = raised / (raised + (1 - scores) * (1 - prevalence) / (1 - prior))
    fine = np.arange(1, 10) / 1000 if prevalence < 0.05 else np.empty(0)
    curve = []
    for threshold in np.r_[fine, np.arange(1, 100) / 100].tolist():
        acts, harm = risks >= threshold, (1 - prevalence) * threshold / (1 - threshold)
        benefit = prevalence * acts[is_case].mean() - harm * acts[~is_case].mean()
        curve.append({"threshold": threshold, "net_benefit": float(benefit), "treat_all": prevalence - harm})
    return curve
