"""Estimate the shares of the classes among a run's new rows, from their posteriors."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from distclass.compute.workspace import Workspace
from distclass.model.fused import Model
from distclass.model.rules import as_plain
from distclass.scoring.per_group import posteriors_of
from distclass.store.formats import Json
from distclass.store.location import Location
from distclass.store.predictions import Predictions
from distclass.store.targets import column_of

_MOST_ROWS, _MOST_CELLS, _FEWEST_A_RANGE = 2**16, 2**21, 100
_MOST_STEPS, _SETTLED = 2000, 1e-7


class Sample(NamedTuple):
    parts: np.ndarray
    rows: np.ndarray  # within those parts
    of: int  # how many rows it stands for

    @classmethod
    def of_rows(cls, parts: np.ndarray, rows: np.ndarray, most: int) -> "Sample":
        chosen = np.random.default_rng(0).permutation(len(rows))[:most]
        return cls(parts[chosen], rows[chosen], len(rows))


def sample_size(predictions: Predictions, tasks: int) -> int:
    """Share what the client can hold among the tasks that compare rows."""
    return max(_FEWEST_A_RANGE, min(_MOST_ROWS, _MOST_CELLS // len(predictions.schema())) // max(1, tasks))


def estimate_shares(
    workspace: Workspace, model: Model, folder: Location, samples: Sequence[Sample]
) -> Json | None:
    if model.is_wrapped or not (samples := [sample for sample in samples if sample.of]):
        return None
    parts, rows = (np.concatenate([sample[at] for sample in samples]) for at in (0, 1))
    weights = np.concatenate([np.full(len(each.rows), each.of / len(each.rows)) for each in samples])
    numbers, order = np.unique(parts).tolist(), np.argsort(parts, kind="stable")
    wanted = list(
        zip(numbers, np.split(rows[order], np.searchsorted(parts[order], numbers[1:])), strict=True)
    )
    read = partial(_posteriors, Predictions.open(folder), model.classes, column_of(model.target, ""))
    posteriors = np.vstack(list(workspace.map("read-posteriors", read, wanted)))
    weights, prior = weights[order] / weights.sum(), model.fusions.whole.prior
    shares = {
        "estimated": likeliest_shares(posteriors, prior, weights),
        "by_label": np.bincount(model.decision.decide(posteriors), weights, len(prior)),
        "prior": prior,
    }
    sizes = {"rows": sum(sample.of for sample in samples), "sampled": len(rows)}
    return sizes | {name: as_plain(values, model.classes) for name, values in shares.items()}


def likeliest_shares(posteriors: np.ndarray, prior: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Run the EM of Saerens, Latinne and Decaestecker (2002). The rows' `weights` add up to 1."""
    likelihoods, shares = posteriors / prior, prior
    for _ in range(_MOST_STEPS):
        before, shares = shares, shares * ((weights / (likelihoods @ shares)) @ likelihoods)
        if np.abs(shares - before).max() < _SETTLED:
            break
    return shares


def _posteriors(
    stored: Predictions, classes: Sequence[Any], prefix: str, wanted: tuple[int, np.ndarray]
) -> np.ndarray:
    table = stored.part(wanted[0], [f"{prefix}p_{name}" for name in classes])
    return posteriors_of(table.take(wanted[1]), classes, prefix)
