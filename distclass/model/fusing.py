"""The graph that fits the fusion to the members' held-out answers, and scores it.

The learned fusion's penalty is 10 Σ v_i (w_i − t_i/M)² + ‖b‖² for M members. t_i is the weight that calibrates a
member alone, and v_i the variance of its log ratios over the median member's. A patient's rows err together, so the
log loss is divided by the design effect D = 1 + (m − 1) ρ², where m is the mean size of a row's group and ρ the
correlation of errors within groups. The result is shrunk towards the prior by G / (G + (K − 1)(V − 1/D)), for K
classes, V views and a gain G in log loss over the prior's.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from distclass.compute.graph import Graph, Node, each
from distclass.compute.matrix import as_index
from distclass.compute.plan import Cost, logical_blocks
from distclass.compute.runner import Runner
from distclass.kernels.fusion import Fusion, Penalty, evidence_of
from distclass.kernels.fusion_calibration import Truth, calibrated
from distclass.kernels.fusion_newton import Curve, Descent
from distclass.members.descent import stepped, summed
from distclass.members.protocol import Arrays, TrainingSet, accuracy
from distclass.model.decision import Decision
from distclass.model.views import Views, kind_of, subsets, view_of

_MOST_CELLS_IN_ONE_TASK = 2**19  # members × rows × classes
_FOR_A_VIEW, _POINT = 5, 0.01  # times the tolerance of `lean`, and the accuracy that may then be lost
_ROUNDS = 30  # a graph cannot loop. About ten are needed, and the others pass the result on


class FusionFit(NamedTuple):
    fusion: Fusion
    cv_accuracy: float
    log_loss: float
    ignored: np.ndarray  # the classes that it never gave a held-out row


class _Block(NamedTuple):
    evidence: np.ndarray
    labels: np.ndarray
    row_weights: np.ndarray


@dataclass(frozen=True)
class Fuser:
    """Fits fusions to the members' answers for rows that they did not learn."""

    judged: TrainingSet  # those rows
    prior: np.ndarray
    rule: str
    decision: Decision

    def fit_all(self, graph: Graph, answers: Mapping[str, Node], members: Sequence[str]) -> dict[Views, Node]:
        """Build a `FusionFit` for each set of views, from the memberships of `members`."""
        return {
            views: self.fit(graph, {name: answers[name] for name in members if view_of(name) in views})
            for views in subsets(list(dict.fromkeys(map(view_of, members))))
        }

    def fit(self, graph: Graph, answers: Mapping[str, Node]) -> Node:
        fixed = Fusion.bayes(self.prior, [kind_of(name).gives_posteriors for name in answers])
        given, judged = each(list(answers.values())), self.judged
        truth = graph.add("fusion-truth", Truth.of, given, judged.labels, judged.class_weights, judged.groups)
        views, is_graded = len(set(map(view_of, answers))), self.decision.ordinal and len(self.prior) > 2
        if not _is_large(judged, len(answers)):
            return graph.add(
                "fusion-fit", _fit_whole, given, fixed, self.rule, self.decision, truth, views, is_graded
            )
        blocks = [
            graph.add("fusion-block", _block, given, self.prior, rows, truth) for rows in _blocks(judged)
        ]
        fusion: Fusion | Node = fixed
        if self.rule != "bayes":
            fusion = _learn(graph, blocks, graph.add("fusion-start", _begin, self.prior, given, truth))
            fits = [graph.add("fusion-own", _row_fits, fusion, block, is_graded) for block in blocks]
            fusion = graph.add("fusion-calibrate", calibrated, fusion, each(fits), truth, views)
        found = [graph.add("fusion-answers", _answers, fusion, self.decision, block) for block in blocks]
        return graph.add("fusion-fit", _scored, fusion, each(found), judged.labels, judged.class_weights)

    def tried(self, runner: Runner, answers: Arrays, members: list[str]) -> FusionFit:
        """Fuse these members now."""
        graph = Graph()
        node = self.fit(graph, {name: graph.constant("answers", answers[name]) for name in members})
        return cast(FusionFit, runner.compute(graph, [node])[0])

    def lean(
        self, runner: Runner, answers: Arrays, costs: dict[str, float], tolerance: float, views: list[str]
    ) -> list[str]:
        """Drop `views` in turn, and then members, the slowest first, while the log loss stays near that of all.

        To extract a view takes far longer than any member, so it may cost more loss, if it costs hardly any accuracy.
        One of `views` always stays, and each view that stays keeps a member.
        """
        tried, kept = partial(self.tried, runner, answers), list(answers)
        whole = tried(kept)
        limit = (1 + tolerance) * whole.log_loss
        for view in views:
            others = [name for name in kept if view_of(name) != view]
            if any(view_of(name) in views for name in others):
                fit = tried(others)
                is_accurate = fit.cv_accuracy >= whole.cv_accuracy - _POINT
                if fit.log_loss <= (1 + tolerance * (_FOR_A_VIEW if is_accurate else 1)) * whole.log_loss:
                    kept, limit = others, max(limit, fit.log_loss)
        for name in sorted(kept, key=lambda name: -costs[name]):
            others = [other for other in kept if other != name]
            if view_of(name) in map(view_of, others) and tried(others).log_loss <= limit:
                kept = others
        return kept


def fusion_cost(sample: TrainingSet, members: int) -> Cost:
    cells = members * sample.table.rows * sample.n_classes
    if not _is_large(sample, members):
        return Cost(4e-7 * cells, 48 * cells)
    block = max(map(len, _blocks(sample))) * sample.n_classes
    rounds = 10 * (2e-8 * cells + 2e-11 * sample.table.rows * sample.n_classes**2)
    return Cost(
        rounds, max(8 * cells + 24 * members * block, (16 * members + 40) * block + 48 * sample.n_classes**2)
    )


def _is_large(sample: TrainingSet, members: int) -> bool:
    """It follows from the shape alone, as the blocks do, so the cluster cannot change the result."""
    return members * sample.table.rows * sample.n_classes > _MOST_CELLS_IN_ONE_TASK


def _blocks(sample: TrainingSet) -> list[range]:
    return logical_blocks(sample.table.rows, 2 * sample.n_classes)


def _learn(graph: Graph, blocks: Sequence[Node], descent: Node) -> Node:
    for _ in range(_ROUNDS):
        curves = [graph.add("fusion-curve", _curve, descent, block) for block in blocks]
        descent = graph.add("fusion-step", stepped, descent, graph.reduce("fusion-sum", summed, curves, 16))
    return graph.add("fusion-learnt", operator.attrgetter("result"), descent)


def _fit_whole(
    memberships: list[np.ndarray],
    fusion: Fusion,
    rule: str,
    decision: Decision,
    truth: Truth,
    views: int,
    is_graded: bool,
) -> FusionFit:
    block = _block(memberships, fusion.prior, range(len(truth.labels)), truth)
    if rule != "bayes":
        fusion = Fusion.learn(fusion.prior, memberships, truth.labels, truth.worth)
        fusion = calibrated(fusion, [_row_fits(fusion, block, is_graded)], truth, views)
    return _scored(fusion, [_answers(fusion, decision, block)], truth.labels, truth.class_weights)


def _block(memberships: list[np.ndarray], prior: np.ndarray, rows: range, truth: Truth) -> _Block:
    evidence = evidence_of([each[as_index(rows)] for each in memberships], prior)
    labels = truth.labels[as_index(rows)]
    return _Block(evidence, labels, truth.worth[labels])


def _begin(prior: np.ndarray, memberships: list[np.ndarray], truth: Truth) -> Descent:
    return Descent.begin(prior, Penalty.of(prior, memberships, truth.labels, truth.worth))


def _row_fits(fusion: Fusion, block: _Block, is_graded: bool) -> np.ndarray:
    """Give each row's log posterior of its own class, and with ordered classes its grade."""
    own = fusion.log_posteriors(block.evidence)[np.arange(len(block.labels)), block.labels]
    return np.array([own, fusion.grades(block.evidence)] if is_graded else [own])


def _curve(descent: Descent, block: _Block) -> Curve | None:
    return None if descent.settled else Curve.of(descent.trial, *block)


def _answers(fusion: Fusion, decision: Decision, block: _Block) -> tuple[np.ndarray, np.ndarray]:
    """Give the classes of a block, and each row's log loss."""
    logs = fusion.log_posteriors(block.evidence)
    return decision.decide(np.exp(logs)), -logs[np.arange(len(logs)), block.labels]


def _scored(
    fusion: Fusion, blocks: list[tuple[np.ndarray, np.ndarray]], labels: np.ndarray, weights: np.ndarray
) -> FusionFit:
    answers, losses = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
    loss = float(np.average(losses, weights=weights[labels]))
    return FusionFit(fusion, accuracy(labels, answers, weights), loss, np.setdiff1d(labels, answers))
