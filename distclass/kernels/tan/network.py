"""A network as it is stored, and the exact posterior of a row, with its missing values summed out."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from distclass.kernels.classes import softmax
from distclass.kernels.jit import kernel, read_only, starts_of
from distclass.kernels.tan.bins import MAX_STATES, Bins
from distclass.kernels.tan.pairs import NOTHING, Pairs

_TYPES = {"states": np.int64, "categorical": np.bool_, "parent": np.int64}  # the rest are float64


class Network(NamedTuple):
    states: np.ndarray  # these three are its `Bins`
    categorical: np.ndarray
    cuts: np.ndarray
    parent: np.ndarray  # for each feature; −1 if it depends on the class alone
    log_prior: np.ndarray
    log_table: np.ndarray  # log P(state | parent's state, class): feature, parent's state, state × classes

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> "Network":
        return cls(*(np.asarray(arrays[name], _TYPES.get(name, np.float64)) for name in cls._fields))

    def stored(self) -> dict[str, np.ndarray]:
        return self._asdict() | {"categorical": self.categorical.astype(np.uint8)}

    @property
    def bins(self) -> Bins:
        return Bins(self.states, self.categorical, self.cuts)

    @property
    def layout(self) -> Pairs:
        return Pairs(self.parent, np.arange(len(self.parent)), self.states)

    def is_sound(self) -> bool:
        """Whether scoring stays within the arrays and gives finite posteriors."""
        width = self.states.size
        return bool(
            self.states.shape == self.categorical.shape == self.parent.shape == (width,)
            and ((self.states > 0) & (self.states <= MAX_STATES)).all()
            and self.cuts.shape == (self.bins.cut_counts.sum(),)
            and ((self.parent >= NOTHING) & (self.parent < width)).all()
            and _depths(self.parent).max(initial=0) <= width
            and self.log_prior.shape == (max(1, self.log_prior.size),)
            and self.log_table.shape == (self.layout.n_cells, len(self.log_prior))
            and all((np.abs(logs) < 1e6).all() for logs in (self.log_prior, self.log_table))
        )

    def posteriors(self, codes: np.ndarray) -> np.ndarray:
        """Rows × classes, for rows that its bins have encoded."""
        joint = np.tile(self.log_prior, (len(codes), 1))
        children_first = np.argsort(-_depths(self.parent), kind="stable")
        shape = (self.states, self.parent, children_first, self.layout.starts, starts_of(self.states))
        evidence = np.zeros((self.states.sum(), len(self.log_prior)))
        _add_likelihoods(
            read_only(codes), tuple(map(read_only, shape)), read_only(self.log_table), evidence, joint
        )
        return softmax(joint)


def _depths(parent: np.ndarray) -> np.ndarray:
    """By pointer doubling. On a cycle the depth passes the number of features."""
    above, depth = np.append(parent, NOTHING), np.append(np.ones(len(parent), np.int64), 0)
    for _ in range(len(parent).bit_length()):
        depth, above = depth + depth[above], above[above]
    return depth[:-1]


@kernel
def _add_likelihoods(
    codes: np.ndarray,
    shape: tuple[np.ndarray, ...],
    log_table: np.ndarray,
    evidence: np.ndarray,
    joint: np.ndarray,
) -> None:
    """Messages pass up the tree. `evidence` holds, for each state of a missing feature, those from below."""
    states, parent, children_first, table_starts, state_starts = shape
    n_classes = joint.shape[1]
    informed = np.zeros(len(states), np.bool_)
    for row in range(len(codes)):
        for feature in children_first:
            size, state, above = states[feature], codes[row, feature], parent[feature]
            if state == size and not informed[feature]:
                continue  # nothing is known here or below: its probabilities sum to 1
            given = 0 if above == NOTHING else np.int64(codes[row, above])
            open_above = above != NOTHING and given == states[above]
            if state < size and not open_above:
                cell = np.uint64(table_starts[feature] + given * size + state)
                for label in range(n_classes):
                    joint[row, label] += log_table[cell, label]
                continue
            own = state_starts[feature]
            for option in range(states[above] if open_above else 1):
                first = table_starts[feature] + (option if open_above else given) * size
                for label in range(n_classes):
                    if state < size:
                        message = log_table[first + state, label]
                    else:
                        message = _summed_out(log_table, first, evidence, own, size, label)
                    if open_above:
                        evidence[state_starts[above] + option, label] += message
                    else:
                        joint[row, label] += message
            if open_above:
                informed[above] = True
            if informed[feature]:
                informed[feature] = False
                for place in range(own, own + size):
                    for label in range(n_classes):
                        evidence[place, label] = 0.0


@kernel
def _summed_out(
    log_table: np.ndarray, first: int, evidence: np.ndarray, own: int, size: int, label: int
) -> float:
    peak, total = -np.inf, 0.0
    for state in range(size):
        peak = max(peak, log_table[first + state, label] + evidence[own + state, label])
    for state in range(size):
        total += math.exp(log_table[first + state, label] + evidence[own + state, label] - peak)
    return peak + math.log(total)
