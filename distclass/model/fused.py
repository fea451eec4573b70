"""A fitted model, and the graph that scores a block of rows with it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from distclass.compute.graph import Graph, Node, each, inline
from distclass.compute.plan import Budget
from distclass.kernels.fusion import Fusion
from distclass.members import MEMBERS
from distclass.members.protocol import Arrays, Fitted, Params, Verdict
from distclass.model.decision import Decision
from distclass.model.preprocess import Preprocessor
from distclass.store.location import Location
from distclass.store.schema import Schema


@dataclass(frozen=True)
class Scores:
    """The answer for a block of rows."""

    posteriors: np.ndarray
    labels: np.ndarray  # positions among the classes
    verdicts: dict[str, Verdict]


@dataclass(frozen=True)
class MemberRecord:
    params: Params
    cv_accuracy: float
    weight: float
    grid: list[Params]


@dataclass(frozen=True)
class TrainingRecord:
    """What `train` reports. It is for people: prediction never reads it."""

    rows: int
    features: int
    classes: dict[str, int]
    grouped_by: str | None
    columns: list[str]
    set_aside: dict[str, str]
    tune_rows: int
    folds: int
    seed: int
    class_weight: str
    fusion: str
    members: dict[str, MemberRecord]
    scale: str
    cv_accuracy: float
    versions: dict[str, str]  # of the libraries

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "TrainingRecord":
        return cls(
            **{**stored, "members": {name: MemberRecord(**each) for name, each in stored["members"].items()}}
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True, eq=False)
class Model:
    schema: Schema
    dtype: np.dtype  # of the table rows that it was trained on, and takes
    classes: tuple[Any, ...]  # all int, all float, all bool or all str
    ordinal: bool  # the classes were given in an order that means something
    positive: Any | None
    preprocessor: Preprocessor
    members: dict[str, Fitted]
    fusion: Fusion
    case_ids: np.ndarray | None  # of the training rows, where kNN can point to them
    training: TrainingRecord
    model_id: str | None = None  # once it is stored
    read_case_ids: Callable[[], Arrays] | None = None  # for a stored model: lets tasks read them by path
    location: Location | None = None

    @property
    def decision(self) -> Decision:
        return Decision.of(self.classes, self.ordinal, self.positive)

    def score(self, graph: Graph, table: Node, budget: Budget, first_row: int = 0) -> Node:
        """Build the `Scores` of table rows that have this model's columns and dtype, and no infinite value."""
        preprocessor = graph.once(
            (self, "preprocessor"), lambda: graph.constant("preprocessing", self.preprocessor)
        )
        views = {"table": table, "dense": graph.add("preprocess", Preprocessor.__call__, preprocessor, table)}
        verdicts = [
            MEMBERS[name].predict(graph, fitted, views[MEMBERS[name].takes], budget, first_row)
            for name, fitted in self.members.items()
        ]
        return inline(_fuse, self.fusion, self.decision, list(self.members), each(verdicts))

    def case_ids_node(self, graph: Graph) -> Node:
        """Build the node whose result holds the ids of the training rows, under "id"."""
        if self.read_case_ids is not None:
            return inline(self.read_case_ids)
        return graph.once((self, "case ids"), lambda: graph.constant("case-ids", {"id": self.case_ids}))

    @property
    def seconds_per_row(self) -> float:
        members = sum(MEMBERS[name].seconds_per_row(fitted) for name, fitted in self.members.items())
        return members + 1e-6 + 5e-9 * self.preprocessor.width

    @property
    def shared_bytes_per_row(self) -> int:
        """In the tasks that read, preprocess, fuse and write."""
        rows = 2 * self.dtype.itemsize * (len(self.schema.features) + self.preprocessor.width)
        return rows + 32 * len(self.classes) * (len(self.members) + 1) + 256

    def member_bytes_per_row(self, name: str) -> int:
        rows = 2 * self.dtype.itemsize * max(len(self.schema.features), self.preprocessor.width)
        return rows + 48 * len(self.classes) + MEMBERS[name].bytes_per_row(self.members[name])

    @property
    def bytes_per_row(self) -> int:
        return max(self.shared_bytes_per_row, *map(self.member_bytes_per_row, self.members))

    def blocks(self, rows: int, budget: Budget) -> list[range]:
        least = max(MEMBERS[name].least_block_rows(fitted, budget) for name, fitted in self.members.items())
        return budget.row_blocks(rows, self.seconds_per_row, self.bytes_per_row, least)


def _fuse(fusion: Fusion, decision: Decision, names: list[str], verdicts: list[Verdict]) -> Scores:
    posteriors = fusion.posteriors([verdict.memberships for verdict in verdicts])
    return Scores(posteriors, decision.decide(posteriors), dict(zip(names, verdicts, strict=True)))
