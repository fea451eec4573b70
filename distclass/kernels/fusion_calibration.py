"""What the fusion's rows are worth where they come in groups, and the last step of its fit: order and shrinkage."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distclass.kernels.fusion import Fusion
from distclass.kernels.ordinal import fit_link, flat_link, log_shares

_PULL_TO_HALF = 8.0
_LEAST_SHARE = 0.1  # below it, the rows have spoken against the order


class Truth(NamedTuple):
    labels: np.ndarray
    class_weights: np.ndarray
    design_effect: float  # so many rows tell as much as one independent row

    @classmethod
    def of(
        cls,
        memberships: Sequence[np.ndarray],
        labels: np.ndarray,
        class_weights: np.ndarray,
        groups: np.ndarray | None,
    ) -> "Truth":
        """Find how the errors of the members' mean correlate within groups.

        A weight is learnt from errors times evidence, which correlate by about the square of that.
        """
        if groups is None or not (mates := np.bincount(groups)[groups].mean() - 1):
            return cls(labels, class_weights, 1.0)
        together = apart = 0.0
        for label in range(len(class_weights)):
            errors = class_weights[labels] * (
                (labels == label) - np.mean([m[:, label] for m in memberships], 0)
            )
            errors -= errors.mean()
            together, apart = together + np.sum(np.bincount(groups, errors) ** 2), apart + np.sum(errors**2)
        correlation = np.clip((together - apart) / (mates * apart or 1), 0, 1)
        return cls(labels, class_weights, float(1 + mates * correlation**2))

    @property
    def worth(self) -> np.ndarray:
        """The weight of one row of each class, in independent rows."""
        return self.class_weights / self.design_effect


def calibrated(fusion: Fusion, blocks: Sequence[np.ndarray], truth: Truth, views: int) -> Fusion:
    """Mix in the classes' order as far as it helps, and shrink all towards the prior.

    `blocks` hold each row's log posterior of its own class and, if the classes are ordered, its grade. The members
    of each view chose their settings on these rows, which flatters them. The `Penalty` allows for one view of
    independent rows, and the shrinkage for the rest.
    """
    from scipy.optimize import minimize_scalar

    (own, *graded), weights, prior = np.hstack(blocks), truth.worth[truth.labels], fusion.prior
    gain = max(1e-9, float(weights @ (own - np.log(prior[truth.labels]))))
    kept, order = gain / (gain + (len(prior) - 1) * (views - 1 / truth.design_effect)), fusion.order
    if graded:
        link = fit_link(graded[0], truth.labels, truth.worth)
        other = log_shares(link, graded[0], truth.labels)

        def loss(share: float) -> float:
            mixed = np.logaddexp(np.log1p(-share) + own, np.log(share) + other)
            return float(_PULL_TO_HALF * (share - 0.5) ** 2 - weights @ mixed)

        if (share := minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-7}).x) > _LEAST_SHARE:
            order = np.r_[share, kept * link + (1 - kept) * flat_link(prior)]
    return Fusion(prior, kept * fusion.weights, kept * fusion.offsets, order)
