"""Fit a decision rule. Each threshold is an order statistic of held-out posteriors, in which a group counts once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distclass.errors import InputError
from distclass.messages import either, warn
from distclass.model.cases import Cases
from distclass.model.group_rule import GroupRule
from distclass.model.rules import Goal, Rule, as_plain, is_among, rates_of, score_of

_ROUNDING = 1e-12  # equal posteriors, as kNN gives, may differ by so much from block to block


@dataclass(frozen=True, eq=False)
class _Quota:
    """One rate that was asked for, and the cases that it is a rate of."""

    option: str
    rate: float
    what: str  # those cases, for a message
    rows: np.ndarray
    weights: np.ndarray  # of those rows. A group's add up to 1

    @property
    def units(self) -> int:
        return round(self.weights.sum())

    def floor(self, scores: np.ndarray, confidence: float | None) -> float:
        """Find the highest score that a new case like these reaches at the rate; of too few, their lowest."""
        if confidence is None:  # the conformal rank: the new case is one more row among them
            missed = (1 - self.rate) * self.units - self.rate * self.weights.mean()
        else:  # the Neyman-Pearson rank
            from scipy.stats import binom

            falls_short = binom.cdf(np.arange(self.units), self.units, 1 - self.rate)
            missed = int(np.count_nonzero(falls_short <= 1 - confidence)) - 1
        order = np.argsort(scores[self.rows], kind="stable")
        place = np.searchsorted(np.cumsum(self.weights[order]), missed + 1e-9, "right")
        found = float(scores[self.rows][order[min(int(place), len(order) - 1)]])
        return found - abs(found) * _ROUNDING


def check_goal(goal: Goal, cases: Cases, where: str, cure: str = "Add cases") -> None:
    """Refuse what these cases cannot give. `where` names them, and ends in "has"."""
    if goal.per_group and cases.patients is None:
        raise InputError(
            f"--per-group {goal.per_group} needs groups, and {where} none. Name them with --group."
        )
    if goal.sensitivity and goal.specificity and "review" in map(str, cases.classes):
        raise InputError(
            "A class is named 'review', as the band between the thresholds is. Rename the class."
        )
    for quota in _quotas(goal, cases):
        least = goal.least_units(quota.rate)
        if quota.units < least and (goal.confidence or not (quota.units or quota.option == "--coverage")):
            sure = f" with decision.confidence={goal.confidence:g}" if goal.confidence else ""
            raise InputError(
                f"{quota.option} {quota.rate:g}{sure} takes at least {least:,} {quota.what}, and {where} "
                f"{quota.units:,}. {cure}, or ask for less."
            )


def fit_rule(goal: Goal, cases: Cases, posteriors: np.ndarray) -> tuple[Rule, dict[str, Any]]:
    """Fit the rule to held-out posteriors of these cases. Also describe it, with the rates that it reaches on them."""
    positive, quotas = cases.decision.positive, _quotas(goal, cases)
    if goal.per_group:
        posteriors = GroupRule(goal.per_group, cases.decision).posteriors(
            cases.numbered(cases.patients), posteriors
        )
    cuts, floors = [], list[float]()
    for quota in quotas:
        if is_short := quota.units < (least := goal.least_units(quota.rate)):
            so = (
                "that class is always plausible"
                if quota.option == "--coverage"
                else "the rule will fall short"
            )
            warn(
                f"{quota.option} {quota.rate:g} takes at least {least:,} {quota.what}. Fewer fit the rule, so {so}."
            )
        if quota.option == "--coverage":
            floors.append(0.0 if is_short else quota.floor(posteriors[:, len(floors)], goal.confidence))
        else:
            sign = 1 if quota.option == "--sensitivity" else -1
            cuts.append(sign * quota.floor(sign * score_of(posteriors, positive), goal.confidence))
    if cuts and cuts[0] > cuts[-1]:  # one threshold meets both rates, so nothing needs a review
        cuts = [sum(cuts) / 2]
    rule = Rule(goal, min(cuts, default=None), max(cuts, default=None), floors or None)
    rates = rates_of(
        _truth(goal, cases), positive, rule.calls(posteriors, positive), rule.plausible(posteriors)
    )
    reached = {name: as_plain(rate.value, cases.classes) for name, rate in rates.items()}
    return rule, replace(cases.decision, rule=rule).describe_rule() | {"cases": len(posteriors)} | reached


def _truth(goal: Goal, cases: Cases) -> np.ndarray:
    rule = goal.per_group and GroupRule(goal.per_group, cases.decision)
    return rule.truth(cases.numbered(cases.patients), cases.labels) if rule else cases.labels


def _quotas(goal: Goal, cases: Cases) -> Iterator[_Quota]:
    truth, named = _truth(goal, cases), either(list(map(repr, cases.decision.positives)))
    is_case = is_among(truth, cases.decision.positive)
    groups = np.arange(len(truth)) if goal.per_group else cases.units

    def quota(option: str, rate: float, what: str, chosen: np.ndarray) -> _Quota:
        own, unit = groups[chosen], "cases" if cases.groups is None else "groups"
        return _Quota(option, rate, f"{unit} {what}", np.flatnonzero(chosen), 1 / np.bincount(own)[own])

    if goal.sensitivity:
        yield quota("--sensitivity", goal.sensitivity, f"of {named}", is_case)
    if goal.specificity:
        yield quota("--specificity", goal.specificity, f"other than {named}", ~is_case)
    if goal.coverage:
        for at, name in enumerate(cases.classes):
            yield quota("--coverage", goal.coverage, f"of {name!r}", truth == at)
