"""Bayes' rule over the members: P(c|x) ∝ π(c) · e^{b_c} · Π (m_i(c)/π(c))^{w_i}.

With ordered classes, that is mixed with a cumulative logit of the members' mean grade.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from distclass.kernels.classes import log_softmax, softmax
from distclass.kernels.jit import kernel, read_only, require_shape
from distclass.kernels.ordinal import log_shares

FLOOR = 0.01  # the share of the prior mixed into each membership, so that no member can veto a class
_STRENGTH = 10.0
_PENALTY_CELLS = 2**19


@dataclass(frozen=True)
class Fusion:
    prior: np.ndarray
    weights: np.ndarray  # w, one a member
    offsets: np.ndarray  # b, one a class
    order: np.ndarray = field(default_factory=lambda: np.empty(0))  # the cumulative logit's share and link

    @classmethod
    def bayes(cls, prior: np.ndarray, gives_posteriors: Sequence[bool]) -> "Fusion":
        """The plain product. A member that gives likelihoods is not divided by the prior, which b puts back."""
        likelihoods = len(gives_posteriors) - sum(gives_posteriors)
        return cls(prior, np.ones(len(gives_posteriors)), likelihoods * np.log(prior))

    @classmethod
    def learn(
        cls,
        prior: np.ndarray,
        memberships: Sequence[np.ndarray],
        labels: np.ndarray,
        class_weights: np.ndarray,
    ) -> "Fusion":
        """Minimise the summed log loss of out-of-fold memberships plus the `Penalty`, with w ≥ 0."""
        from scipy.optimize import minimize

        evidence, members = evidence_of(memberships, prior), len(memberships)
        row_weights, rows = class_weights[labels], np.arange(len(labels))
        start, strength = Penalty.of(prior, memberships, labels, class_weights)

        def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
            log_posterior = cls(prior, point[:members], point[members:]).log_posteriors(evidence)
            residual = np.exp(log_posterior)
            residual[rows, labels] -= 1
            residual *= row_weights[:, None]
            gradient = np.concatenate([np.einsum("mrc,rc->m", evidence, residual), residual.sum(axis=0)])
            loss = -row_weights @ log_posterior[rows, labels] + strength @ (point - start) ** 2
            return float(loss), gradient + 2 * strength * (point - start)

        limits = [(0, None)] * members + [(None, None)] * len(prior)
        options = {"ftol": 1e-15, "gtol": 1e-7, "maxcor": 30}
        best = minimize(
            loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=limits, options=options
        ).x
        return cls(prior, best[:members], best[members:])

    def posteriors(self, memberships: Sequence[np.ndarray]) -> np.ndarray:
        evidence = evidence_of(memberships, self.prior)
        return np.exp(self.log_posteriors(evidence)) if len(self.order) else softmax(self._logits(evidence))

    def log_posteriors(self, evidence: np.ndarray) -> np.ndarray:
        logs = log_softmax(self._logits(evidence))
        if not len(self.order):
            return logs
        require_shape(self.order, 1 + len(self.prior))
        share, graded = self.order[0], log_shares(self.order[1:], self.grades(evidence))
        return np.asarray(np.logaddexp(np.log1p(-share) + logs, np.log(share) + graded))

    def grades(self, evidence: np.ndarray) -> np.ndarray:
        """Give the weighted mean of the members' expected grades, less the prior's."""
        steps, found = np.arange(len(self.prior)), np.zeros(evidence.shape[1])
        values = self.prior * (steps - self.prior @ steps) / (self.weights.sum() or 1)
        for weight, own in zip(self.weights, evidence, strict=True):
            found += weight * np.vecdot(np.exp(own), values)
        return found

    def _logits(self, evidence: np.ndarray) -> np.ndarray:
        logits, bias = np.empty(evidence.shape[1:]), np.log(self.prior) + self.offsets
        require_shape(evidence, len(self.weights), len(logits), len(bias))
        _weigh(read_only(evidence), read_only(self.weights, np.float64), bias, logits)
        return logits


class Penalty(NamedTuple):
    """Σ strength · (point − centre)², over the weights and then the offsets. On few rows it decides much."""

    centre: np.ndarray
    strength: np.ndarray

    @classmethod
    def of(
        cls,
        prior: np.ndarray,
        memberships: Sequence[np.ndarray],
        labels: np.ndarray,
        class_weights: np.ndarray,
    ) -> "Penalty":
        """Pull towards the mean of the members, each calibrated alone. Hold one with loud evidence more tightly."""
        from scipy.optimize import minimize_scalar

        some = slice(None, None, 1 + len(memberships) * len(labels) * len(prior) // _PENALTY_CELLS)
        evidence, labels = evidence_of([each[some] for each in memberships], prior), labels[some]

        def loss(weight: float, own: np.ndarray) -> float:
            logs = Fusion(prior, np.array([weight]), np.zeros(len(prior))).log_posteriors(own[None])
            return float((weight - 1) ** 2 - class_weights[labels] @ logs[np.arange(len(labels)), labels])

        alone = np.array([minimize_scalar(loss, bounds=(0, 10), args=(own,)).x for own in evidence])
        loudness = (evidence - evidence.mean(axis=2, keepdims=True)).var(axis=1).mean(axis=1) + 1e-3
        return cls(
            np.r_[alone / len(alone), np.zeros(len(prior))],
            np.r_[_STRENGTH * loudness / np.median(loudness), np.ones(len(prior))],
        )


def evidence_of(memberships: Sequence[np.ndarray], prior: np.ndarray) -> np.ndarray:
    """Give log(m/π), floored, as members × rows × classes."""
    ratios = np.empty((len(memberships), *memberships[0].shape))
    for own, out in zip(memberships, ratios, strict=True):
        require_shape(own, len(out), len(prior))
        _floored_ratios(read_only(own, np.float64), read_only(prior, np.float64), out)
    return np.log(ratios, out=ratios)


@kernel
def _floored_ratios(memberships: np.ndarray, prior: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        for label in range(len(prior)):
            out[row, label] = (1 - FLOOR) * memberships[row, label] / prior[label] + FLOOR


@kernel
def _weigh(evidence: np.ndarray, weights: np.ndarray, bias: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        for label in range(len(bias)):
            total = 0.0
            for member in range(len(weights)):
                total += weights[member] * evidence[member, row, label]
            out[row, label] = total + bias[label]
