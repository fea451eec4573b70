"""Decision rules: what can be asked of one, the thresholds that it stores, and the rates that it reaches."""

from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from distclass.errors import InputError
from distclass.options.declared import Training
from distclass.options.parsing import warn_unused
from distclass.options.settings import Section, Single

NEGATIVE, POSITIVE, REVIEW = range(3)  # the calls
Positive = int | tuple[int, ...]  # the position of a class, or of several that count as one


def score_of(posteriors: np.ndarray, positive: Positive | None) -> np.ndarray:
    """Give the posterior of the positive class, or the sum of those of several."""
    if isinstance(positive, tuple):
        return np.asarray(np.minimum(posteriors[:, list(positive)].sum(axis=1), 1))
    return posteriors[:, positive]


def is_among(labels: np.ndarray, positive: Positive | None) -> np.ndarray:
    return np.isin(labels, () if positive is None else positive)


class DecisionSettings(Section):
    confidence: Single[Annotated[float, Field(ge=0.5, lt=1)]] | None = None
    """Meet a rule's rates with this probability, rather than on average."""


@dataclass(frozen=True)
class Goal:
    """The rates that were asked for."""

    sensitivity: float | None = None
    specificity: float | None = None
    coverage: float | None = None
    confidence: float | None = None  # of reaching each; None to reach them on average
    per_group: str | None = None  # if they are rates of groups, not of rows: how a group is scored

    @classmethod
    def of(cls, options: Training, settings: DecisionSettings) -> "Goal | None":
        rates = options["sensitivity"], options["specificity"], options["coverage"]
        if not any(rates):
            idle = ["The setting 'decision.confidence'"] * (settings.confidence is not None)
            warn_unused(idle, "without --sensitivity, --specificity or --coverage")
            return None
        if any(rates[:2]) and options["positive"] is None:
            option = "--sensitivity" if rates[0] else "--specificity"
            raise InputError(f"{option} needs --positive, to name the class that is to be found.")
        return cls(*rates, settings.confidence, options["per_group"])

    def least_units(self, rate: float) -> int:
        """Count the groups that it takes for the lowest score among them to promise a rate."""
        exact = rate / (1 - rate) if self.confidence is None else np.log(1 - self.confidence) / np.log(rate)
        return int(np.ceil(exact - 1e-9))

    @property
    def most_units(self) -> int:
        return max(map(self.least_units, filter(None, (self.sensitivity, self.specificity, self.coverage))))


@dataclass(frozen=True)
class Rule:
    goal: Goal
    # These two are posteriors of the positive class. What lies between them is reviewed.
    negative_below: float | None
    positive_from: float | None
    plausible_from: list[float] | None  # a posterior for each class

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Rule":
        return replace(cls(**stored), goal=Goal(**stored["goal"]))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def calls(self, posteriors: np.ndarray, positive: Positive | None) -> np.ndarray | None:
        if self.positive_from is None:
            return None
        scores = score_of(posteriors, positive)
        is_in, is_out = scores >= self.positive_from, scores < self.negative_below
        return np.select([is_in, is_out], [POSITIVE, NEGATIVE], REVIEW)

    def plausible(self, posteriors: np.ndarray) -> np.ndarray | None:
        return None if self.plausible_from is None else posteriors >= self.plausible_from


class Ratio(NamedTuple):
    """A rate, as what each row adds above and below the line. One for each class has a second axis."""

    above: np.ndarray
    below: np.ndarray

    @property
    def value(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.asarray(self.above.sum(axis=0) / self.below.sum(axis=0))


def rates_of(
    truth: np.ndarray, positive: Positive | None, calls: np.ndarray | None, plausible: np.ndarray | None
) -> dict[str, Ratio]:
    """Define the rates that a rule reaches. A case that is sent to review is neither missed nor a false alarm."""
    every, rates = np.ones(len(truth), bool), dict[str, Ratio]()
    if calls is not None:
        is_case, is_in, is_out = is_among(truth, positive), calls == POSITIVE, calls == NEGATIVE
        rates |= {
            "sensitivity": Ratio(is_case & ~is_out, is_case),
            "specificity": Ratio(~is_case & ~is_in, ~is_case),
            "review": Ratio(calls == REVIEW, every),
            "ruled_in": Ratio(is_case & is_in, is_case),
            "ruled_out": Ratio(~is_case & is_out, ~is_case),
            "ppv": Ratio(is_case & is_in, is_in),
            "npv": Ratio(~is_case & is_out, is_out),
        }
    if plausible is not None:
        is_of, sizes = truth[:, None] == np.arange(plausible.shape[1]), plausible.sum(axis=1)
        rates |= {
            "coverage": Ratio(is_of & plausible, is_of),
            "set_size": Ratio(sizes, every),
            "single": Ratio(sizes == 1, every),
            "empty": Ratio(sizes == 0, every),
        }
    return rates


def as_plain(values: Any, names: Any = ()) -> Any:
    """Give a number, or one for each class by its name, as JSON holds it: None where it is not defined."""
    if np.ndim(values):
        return {str(name): as_plain(value) for name, value in zip(names, values, strict=False)}
    return float(values) if np.isfinite(values) else None
