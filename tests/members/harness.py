"""Runs one member on arrays in memory, through the same graphs as on a cluster."""

import dask.threaded
import numpy as np

from distclass.compute.graph import Graph
from distclass.compute.matrix import InMemory
from distclass.compute.plan import Budget
from distclass.members.folds import assign_folds
from distclass.members.protocol import Fitted, TrainingSet, Tuned

BUDGET = Budget(threads=2)


def compute(graph, *nodes):
    keys = [graph.add("result", lambda value: value, node).key for node in nodes]
    results = dask.threaded.get(graph.tasks, keys, num_workers=2)
    return results[0] if len(nodes) == 1 else results


def training_set(X, y, levels=None, groups=None, folds=5, class_weights=None, budget=BUDGET, seed=0):
    """The rows as they are: `table` and `dense` are the same. `folds` is a count, or each row's fold."""
    y = np.asarray(y, np.int32)
    return TrainingSet(
        table=InMemory(X),
        dense=InMemory(X),
        levels=np.zeros(X.shape[1], np.int64) if levels is None else np.asarray(levels, np.int64),
        spread=float(np.nan_to_num(X).var(axis=0, dtype=np.float64).sum()),
        labels=y,
        class_weights=np.ones(y.max() + 1) if class_weights is None else np.asarray(class_weights, float),
        groups=groups,
        folds=assign_folds(y, groups, folds, seed) if np.isscalar(folds) else np.asarray(folds, np.int32),
        seed=seed,
        budget=budget,
    )


def train(member, data, params=None):
    """(Tuned, Fitted). With `params`, the search is skipped."""
    graph = Graph()
    if params is None:
        found, state = compute(graph, *member.train(graph, data, data))
    else:
        tuned = graph.constant("tuned", Tuned(params))
        found, state = compute(graph, tuned, member.fit(graph, data, tuned))
    kept = None if state.kept_rows is None else data.dense.select(state.kept_rows)
    return found, Fitted(state.params, state.arrays, kept)


def predict(member, fitted, X, budget=BUDGET):
    graph = Graph()
    return compute(graph, member.predict(graph, fitted, graph.constant("block", X), budget))
