"""The rows that an estimator is fitted on, and what it keeps of them."""

from dataclasses import dataclass, replace

import numpy as np

from distclass.compute.graph import Graph, Node
from distclass.compute.in_memory import InThisThread
from distclass.compute.matrix import InMemory, Matrix
from distclass.compute.plan import logical_blocks
from distclass.compute.runner import Runner
from distclass.errors import InputError, quoted
from distclass.members.folds import units_per_class
from distclass.members.protocol import Fitted, Member, State, TrainingSet
from distclass.messages import warn


@dataclass(frozen=True, eq=False)
class Training:
    table: Matrix
    is_lazy: bool
    classes: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None
    runner: Runner

    def __post_init__(self) -> None:
        for name, values in (("y", self.labels), ("groups", self.groups)):
            if values is not None and len(values) != self.table.rows:
                raise InputError(
                    f"Found inconsistent numbers of samples: X has {self.table.rows:,} and {name} has {len(values):,}."
                )

    @property
    def reader(self) -> Runner:
        """Runs a light pass over the rows where they are: sending them would cost more than the pass."""
        return self.runner if self.is_lazy else InThisThread()

    def for_member(self, levels: np.ndarray) -> TrainingSet:
        """The rows as they are: unscaled, unweighted and in one fold."""
        return TrainingSet(
            table=self.table,
            dense=self.table,
            levels=levels,
            spread=float("nan"),  # only the SVM needs it, and measures it
            labels=self.labels,
            class_weights=np.ones(len(self.classes)),
            groups=self.groups,
            folds=np.zeros(self.table.rows, np.int32),
            seed=0,
            budget=self.runner.budget,
        )

    def fit_member(self, member: Member, data: TrainingSet, graph: Graph, tuned: Node) -> State:
        nodes = [graph.add("warnings", getattr, tuned, "warnings"), member.fit(graph, data, tuned)]
        of_tuning, state = self.runner.compute(graph, nodes)
        for text in (*of_tuning, *state.warnings):
            warn(text)
        return state

    def own_copy(self, matrix: Matrix) -> np.ndarray:
        """These rows in the estimator's own memory, where neither the caller nor a cluster can change them."""
        graph = Graph()
        blocks = [matrix.take(graph, rows) for rows in logical_blocks(matrix.rows, matrix.width)]
        return np.concatenate(self.reader.compute(graph, blocks))

    def detached(self, fitted: Fitted) -> Fitted:
        return fitted if fitted.kept is None else replace(fitted, kept=InMemory(self.own_copy(fitted.kept)))

    def review_folds(self, count: int) -> None:
        """Unlike `train`, go on with a class too small for the folds: an outer search may have thinned it."""
        if self.groups is not None and not self.groups.any():
            raise InputError(
                "All rows are in one group, so none can be held out. Pass other groups, or none."
            )
        units = units_per_class(self.labels, self.groups, len(self.classes))
        if rare := self.classes[units < count].tolist():
            warn(
                f"Class {quoted(rare)} has fewer {'rows' if self.groups is None else 'groups'} than the "
                f"{count} folds, so its probabilities rest on very few cases."
            )
