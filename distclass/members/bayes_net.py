"""The tree-augmented Bayesian network. One count of the rows serves every fold, bin count and smoothing.

With r states, P(x | c) = (n(x, c) + 1/r) / (n(c) + 1). With the parent's state u and the smoothing s, P(x | u, c) =
(n(x, u, c) + s · P(x | c)) / (n(u, c) + s). Where not all pairs can be counted, each feature offers the partners
that correlate best with it. That screen uses no labels, and can miss a dependence that is not monotonic. A feature
with over 32 categories depends on the class alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from distclass.compute.graph import Graph, Node, each
from distclass.compute.matrix import as_index, spans
from distclass.compute.plan import Cost
from distclass.errors import InputError
from distclass.kernels.tan.bins import Bins, Coarsening, quantile_bins
from distclass.kernels.tan.network import Network
from distclass.kernels.tan.pairs import MAX_LINKED_STATES, NOTHING, Pairs, add_counts, choose_links, coarsen
from distclass.kernels.tan.structure import Families, learn_families, smoothed_networks
from distclass.members.protocol import (
    Arrays,
    Fitted,
    Member,
    Params,
    State,
    TrainingSet,
    Tuned,
    Verdict,
    most_accurate,
)
from distclass.options.settings import Grid, Section, refuse_oversized_grid
from distclass.store.schema import Schema

_BINS = (4, 8)
_SMOOTHINGS = (4.0, 64.0)
_UNTUNED = {"bins": 8, "smoothing": 4.0}
_MAX_COUNTS = 5 * 2**21  # over all pairs, folds and classes
_USUAL_FOLDS = 5  # fewer folds get no more pairs, so that the final fit chooses among those that were tuned
_MAX_INCREMENTS = 2**31  # pairs × rows, unless that leaves a feature fewer than a few pairs
_LINKS_A_FEATURE = 4
_SAMPLE_CELLS = 2**21
_SAMPLE_ROWS = (256, 10_000)
_BLOCKS_A_TASK = 8
_SECONDS_A_CELL = 2e-8
_BYTES_A_COUNT = 16  # two parts and their sum, or the counts and what is derived from one fold's


class BayesNetSettings(Section):
    bins: Grid[Annotated[int, Field(ge=2, le=MAX_LINKED_STATES)]] | None = None
    """Quantile bins of a number. Default: 4, 8."""
    smoothing: Grid[Annotated[float, Field(ge=1e-9, le=1e9)]] | None = None
    """Larger values tend to naive Bayes. Default: 4, 64."""


class _Plan(NamedTuple):
    """What is counted. No label has a say in it, so every fold may share it."""

    bins: Bins
    coarsenings: list[Coarsening]  # one for each bin count
    links: np.ndarray


class _Rows(NamedTuple):
    codes: np.ndarray
    labels: np.ndarray
    folds: np.ndarray


class _Candidate(NamedTuple):
    """For one bin count, what each training set gives."""

    coarsening: Coarsening
    families: list[Families]


class BayesNet(Member):
    name = "bn"
    Settings = BayesNetSettings
    takes = "table"
    extrapolates = False
    gives_posteriors = True

    def tune(self, graph: Graph, data: TrainingSet) -> Node:
        bin_counts = self._bin_counts(data)
        smoothings = list(dict.fromkeys(self.settings.smoothing or _SMOOTHINGS))
        refuse_oversized_grid(self.name, len(bin_counts) * len(smoothings))
        plan, groups, counts = _count_rows(graph, data, data.folds, bin_counts, bin_counts)
        class_rows = data.class_rows
        candidates = [
            graph.add("bn-structure", _learn_folds, plan, at, counts, class_rows, data.class_weights)
            for at in range(len(bin_counts))
        ]
        answers = [
            each([graph.add("bn-score", _answers, candidate, smoothings, group) for group in groups])
            for candidate in candidates
        ]
        settings = [{"bins": bins, "smoothing": rows} for bins, rows in product(bin_counts, smoothings)]
        tuned = graph.add("bn-choose", _choose, each(answers), settings, data.labels, data.class_weights)
        winner = graph.add("bn-winner", _winner, each(candidates), bin_counts, tuned)
        parts = [graph.add("bn-memberships", _memberships, winner, tuned, group) for group in groups]
        return graph.add("bn-tuned", _with_memberships, tuned, each(parts))

    def fit(self, graph: Graph, data: TrainingSet, tuned: Node) -> Node:
        folds = np.zeros_like(data.folds)
        chosen = graph.add("bn-bins", _chosen_bins, tuned)
        plan, _, counts = _count_rows(graph, data, folds, chosen, self._bin_counts(data))
        class_rows = np.bincount(data.labels, minlength=data.n_classes)
        return graph.add("bn-fit", _fit, plan, counts, class_rows, data.class_weights, tuned)

    def training_cost(self, data: TrainingSet, sample: TrainingSet) -> Cost:
        bins, width, n_classes = self._bin_counts(sample), data.table.width, data.n_classes
        cells = _cells_at_most(data.levels, bins, _MAX_COUNTS // (_USUAL_FOLDS * n_classes))
        counts = cells * max(_USUAL_FOLDS, sample.n_folds) * n_classes * _BYTES_A_COUNT
        rows = 8 * data.block_bytes + 32 * sample.table.rows * n_classes + 40 * min(width, 4096) ** 2
        seconds = _SECONDS_A_CELL * width * (data.table.rows + sample.table.rows) + 1e-8 * counts
        return Cost(seconds, counts + rows)

    @staticmethod
    def verdict(arrays: Arrays, block: np.ndarray) -> Verdict:
        network = _sound_network(arrays, block.shape[1])
        return Verdict.of(network.posteriors(network.bins.encode(block)))

    @classmethod
    def seconds_per_row(cls, fitted: Fitted) -> float:
        return len(fitted.arrays["states"]) * (2e-8 + 1e-9 * len(fitted.arrays["log_prior"]))

    @classmethod
    def explain(cls, fitted: Fitted, schema: Schema, classes: Sequence[Any]) -> list[str]:
        parents, names = _sound_network(fitted.arrays, len(schema.features)).parent, schema.names
        edges = [
            f"{names[parent]} -> {names[child]}" for child, parent in enumerate(parents) if parent != NOTHING
        ]
        return [f"Every feature depends on the class. Edges between features: {len(edges):,}", *edges]

    def _bin_counts(self, data: TrainingSet) -> list[int]:
        """By default, those for which the counts have room for a pair or two a feature."""
        if self.settings.bins:
            return sorted(set(self.settings.bins))
        room = _MAX_COUNTS / _USUAL_FOLDS / data.n_classes / data.table.width
        return [bins for bins in _BINS if bins == _BINS[0] or 1.5 * bins**2 <= room]


def _count_rows(
    graph: Graph, data: TrainingSet, folds: np.ndarray, bin_counts: Node | list[int], likely: list[int]
) -> tuple[Node, list[Node], Node]:
    """The plan, the encoded rows in groups of blocks, and their counts. `likely` sizes the memory needed."""
    table, shape = data.table, (int(folds.max()) + 1, data.n_classes)
    most_cells = _MAX_COUNTS // (max(_USUAL_FOLDS, shape[0]) * data.n_classes)
    most_links = max(_LINKS_A_FEATURE * table.width, _MAX_INCREMENTS // table.rows)
    needed = _cells_at_most(data.levels, likely, most_cells) * shape[0] * shape[1] * _BYTES_A_COUNT
    data.budget.require(needed, f"bn on {table.width:,} features and {data.n_classes:,} classes")
    sample = graph.once((data, "bn-sample"), lambda: table.take(graph, _sample_rows(data)))
    plan = graph.add("bn-plan", _make_plan, sample, data.levels, bin_counts, most_cells, most_links)
    blocks = [
        graph.add(
            "bn-encode",
            _encode,
            plan,
            table.take(graph, rows),
            data.labels[as_index(rows)],
            folds[as_index(rows)],
        )
        for rows in data.blocks
    ]
    # The counts are whole numbers, so the cluster may decide how blocks are grouped.
    tasks = data.budget.task_count(table.rows * table.width * _SECONDS_A_CELL)
    size = min(_BLOCKS_A_TASK, -(-len(blocks) // tasks))
    groups: list[Node] = [each(blocks[span.start : span.stop]) for span in spans(len(blocks), size)]
    parts = [graph.add("bn-count", _count, plan, group, shape) for group in groups]
    return plan, groups, graph.reduce("bn-merge", _merge, parts, fan_in=2)


def _cells_at_most(levels: np.ndarray, bin_counts: list[int], most_cells: int) -> int:
    bins = len({cut / count for count in bin_counts for cut in range(count)})
    states = np.where(levels > 0, levels, bins).astype(np.int64)
    linkable = int(states[(levels <= MAX_LINKED_STATES)].sum())
    return int(states.sum()) + min(most_cells, linkable**2 // 2)


def _sample_rows(data: TrainingSet) -> np.ndarray:
    size = min(data.table.rows, int(np.clip(_SAMPLE_CELLS // data.table.width, *_SAMPLE_ROWS)))
    return np.sort(np.random.default_rng(data.seed).choice(data.table.rows, size, replace=False))


def _make_plan(
    sample: np.ndarray, levels: np.ndarray, bin_counts: list[int], most_cells: int, most_links: int
) -> _Plan:
    bins, coarsenings = quantile_bins(sample, levels, bin_counts)
    # Several bin counts may together give a number more states than any one of them does.
    linkable = np.max([coarse.bins.states for coarse in coarsenings], axis=0) <= MAX_LINKED_STATES
    return _Plan(
        bins, coarsenings, choose_links(bins.encode(sample), bins.states, linkable, most_cells, most_links)
    )


def _encode(plan: _Plan, block: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> _Rows:
    return _Rows(plan.bins.encode(block), labels, folds)


def _count(plan: _Plan, blocks: list[_Rows], shape: tuple[int, int]) -> np.ndarray:
    pairs = Pairs.of(plan.links, plan.bins.states)
    counts = np.zeros((pairs.n_cells, *shape), np.int32)
    for block in blocks:
        add_counts(counts, pairs, *block)
    return counts


def _merge(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] + parts[1]


def _learn_folds(
    plan: _Plan, at: int, counts: np.ndarray, class_rows: np.ndarray, class_weights: np.ndarray
) -> _Candidate:
    pairs, counts = coarsen(Pairs.of(plan.links, plan.bins.states), counts, plan.coarsenings[at])
    everything, all_rows = np.einsum("ifc->ic", counts), class_rows.sum(axis=0)
    families = [
        learn_families(pairs, everything - counts[:, fold], all_rows - held_out, class_weights)
        for fold, held_out in enumerate(class_rows)
    ]
    return _Candidate(plan.coarsenings[at], families)


def _out_of_fold(
    candidate: _Candidate, smoothings: list[float], blocks: list[_Rows]
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each fold and smoothing: the smoothing's position, the rows held out, and their posteriors."""
    starts = np.cumsum([0, *(len(block.codes) for block in blocks)])
    for fold, families in enumerate(candidate.families):
        held_out = [np.flatnonzero(block.folds == fold) for block in blocks]
        codes = np.concatenate(
            [candidate.coarsening.recode(b.codes[at]) for b, at in zip(blocks, held_out, strict=True)]
        )
        rows = np.concatenate([start + at for start, at in zip(starts, held_out, strict=False)])
        for at, network in enumerate(smoothed_networks(candidate.coarsening.bins, families, smoothings)):
            yield at, rows, network.posteriors(codes)


def _answers(candidate: _Candidate, smoothings: list[float], blocks: list[_Rows]) -> np.ndarray:
    """Smoothings × rows. Only the winner's memberships are wanted, so they are made later."""
    answers = np.empty((len(smoothings), sum(len(block.codes) for block in blocks)), np.int32)
    for at, rows, posteriors in _out_of_fold(candidate, smoothings, blocks):
        answers[at, rows] = posteriors.argmax(axis=1)
    return answers


def _choose(
    answers: list[list[np.ndarray]], settings: list[Params], labels: np.ndarray, class_weights: np.ndarray
) -> Tuned:
    by_setting = (row for parts in answers for row in np.hstack(parts))
    return most_accurate(settings, by_setting, labels, class_weights)[1]


def _winner(candidates: list[_Candidate], bin_counts: list[int], tuned: Tuned) -> _Candidate:
    return candidates[bin_counts.index(tuned.params["bins"])]


def _memberships(winner: _Candidate, tuned: Tuned, blocks: list[_Rows]) -> np.ndarray:
    shares = np.empty((sum(len(block.codes) for block in blocks), len(winner.families[0].prior)))
    for _, rows, posteriors in _out_of_fold(winner, [tuned.params["smoothing"]], blocks):
        shares[rows] = posteriors
    return shares


def _with_memberships(tuned: Tuned, parts: list[np.ndarray]) -> Tuned:
    return replace(tuned, memberships=np.concatenate(parts))


def _chosen_bins(tuned: Tuned) -> list[int]:
    return [int((_UNTUNED | tuned.params)["bins"])]


def _fit(
    plan: _Plan, counts: np.ndarray, class_rows: np.ndarray, class_weights: np.ndarray, tuned: Tuned
) -> State:
    params = _UNTUNED | tuned.params
    families = learn_families(Pairs.of(plan.links, plan.bins.states), counts[:, 0], class_rows, class_weights)
    (network,) = smoothed_networks(plan.bins, families, [params["smoothing"]])
    return State(params, network.stored())


def _sound_network(arrays: Arrays, width: int) -> Network:
    if arrays.keys() >= set(Network._fields):
        network = Network.of(arrays)
        if network.is_sound() and len(network.states) == width:
            return network
    raise InputError("The model's bn network is damaged. Restore the model from a copy, or train it again.")
