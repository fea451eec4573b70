"""From one value of C to the next: where each solve starts, and the bias that it ends with."""

import numpy as np

from distclass.kernels.jit import kernel
from distclass.kernels.svm import smo


@kernel
def start(state: np.ndarray, signs: np.ndarray, weights: np.ndarray, cost: float, last_cost: float) -> None:
    """Set the bounds for `cost`, and go on from the solution for `last_cost`; from nothing if that is 0."""
    lower, upper, beta, score = smo.rows_of(state)
    linear = quadratic = 0.0
    for t in range(len(signs)):
        if not last_cost:
            beta[t], score[t] = 0.0, signs[t]
        linear += beta[t] * signs[t]
        quadratic += beta[t] * (signs[t] - score[t])
    # The last solution grows with C only if that brings it closer to the next optimum.
    ratio = cost / last_cost if last_cost else 1.0
    grows = ratio * linear - ratio * ratio * quadratic / 2 > linear - quadratic / 2
    for t in range(len(signs)):
        at_bound = beta[t] != 0 and (beta[t] == lower[t] or beta[t] == upper[t])
        bound = cost * weights[t] * signs[t]
        lower[t], upper[t] = min(bound, 0.0), max(bound, 0.0)
        if grows:
            beta[t] = bound if at_bound else min(max(beta[t] * ratio, lower[t]), upper[t])
            score[t] = signs[t] + ratio * (score[t] - signs[t])


@kernel
def bias_of(state: np.ndarray) -> float:
    lower, upper, beta, score = smo.rows_of(state)
    total, free = 0.0, 0
    for t in range(len(beta)):
        if lower[t] < beta[t] < upper[t]:
            total, free = total + score[t], free + 1
    if free:
        return total / free
    for end in smo.extremes(state):
        if abs(end) < np.inf:  # one end only, where the fold has rows of one class alone
            total, free = total + end, free + 1
    return total / max(free, 1)


@kernel
def solve_on_gram(
    gram: np.ndarray,
    states: np.ndarray,
    signs: np.ndarray,
    weights: np.ndarray,
    cost: float,
    last_cost: float,
    most: int,
    biases: np.ndarray,
) -> bool:
    """Take each training set's state on to `cost`, and fill in its bias. Tell whether all converged."""
    converged = True
    for place in range(len(states)):
        state = states[place]
        start(state, signs, weights[place], cost, last_cost)
        steps = smo.optimise(gram, state, smo.TOLERANCE, most)
        biases[place] = bias_of(state)
        converged &= steps < most
    return converged
