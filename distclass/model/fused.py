"""A fitted model, and the graph that scores a block of rows with it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from distclass.compute.graph import Graph, Node, each, inline
from distclass.compute.plan import Budget
from distclass.members.protocol import Arrays, Fitted, Params, Verdict
from distclass.members.wrapped import Wrapped
from distclass.model.decision import Decision
from distclass.model.domain import Domain, Limits
from distclass.model.preprocess import Preprocessor
from distclass.model.rules import Rule
from distclass.model.seen import Recogniser, Seen
from distclass.model.views import Fusions, is_present, kind_of, member_name, view_of
from distclass.store.location import Location
from distclass.store.schema import COLUMNS_VIEW, Schema, View


@dataclass(frozen=True)
class Scores:
    """The answer for a block of rows."""

    posteriors: np.ndarray
    labels: np.ndarray  # positions among the classes
    verdicts: dict[str, Verdict]
    present: dict[str, np.ndarray]  # with several views: the rows that have each
    unanswered: Sequence[
        int
    ] = ()  # the rows whose only pictures' views are those that `lean` left without members


@dataclass(frozen=True)
class MemberRecord:
    params: Params
    cv_accuracy: Any  # None if it is wrapped
    weight: float
    grid: list[Params]


@dataclass(frozen=True, kw_only=True)
class TrainingRecord:
    """What `train` reports. It is for people: prediction never reads it. The defaults are a wrapped model's."""

    rows: int = 0
    features: int
    classes: dict[str, int]
    grouped_by: str | None = None
    columns: list[str]
    set_aside: dict[str, str] = field(default_factory=dict)
    tune_rows: int = 0
    folds: int = 0
    seed: int = 0
    class_weight: str = "none"
    fusion: str = "none"
    members: dict[str, MemberRecord]
    scale: str = "none"
    cv_accuracy: Any = None
    versions: dict[str, str] | None = None  # of the libraries
    held_out_rows: int = 0  # if any, every `cv_accuracy` is on these
    left_out: list[str] = field(default_factory=list)  # the members that were dropped to save time
    cuts: dict[str, Any] = field(default_factory=dict)  # the `Cut` of each member that has one
    decision: dict[str, Any] | None = None  # the rule, and its rates on the cases that fitted it
    linked: dict[str, int] = field(default_factory=dict)  # these two as in `Links`
    linked_by: dict[str, int] = field(default_factory=dict)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "TrainingRecord":
        return cls(
            **{**stored, "members": {name: MemberRecord(**each) for name, each in stored["members"].items()}}
        )

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value or key not in ("cuts", "decision")}


@dataclass(frozen=True, eq=False)
class Model:
    schema: Schema
    dtype: np.dtype  # of the table rows that it was trained on, and takes
    classes: tuple[Any, ...]  # all int, all float, all bool or all str
    ordinal: bool  # the classes were given in an order that means something
    positive: Any | None
    preprocessors: dict[str, Preprocessor]  # for each view
    members: dict[str, Fitted]
    fusions: Fusions
    case_ids: np.ndarray | None  # of the training rows, with --nearest and a kNN
    training: TrainingRecord
    rule: Rule | None = None
    limits: Limits | None = None  # formats 1 to 3 have none
    seen: Seen | None = None  # format 1 has none, nor has a wrapped model
    model_id: str | None = None  # once it is stored
    read_case_ids: Callable[[], Arrays] | None = None  # for a stored model: lets tasks read them by path
    location: Location | None = None
    target: str = ""  # its name, if it is one of the `Targets` of a stored model

    def by_target(self) -> dict[str, "Model"]:
        """Give the model of each target. A lone label's name is ""."""
        return {"": self}

    @cached_property
    def decision(self) -> Decision:
        return Decision.of(self.classes, self.ordinal, self.positive, self.rule)

    @property
    def per_group(self) -> str | None:
        """The --per-group that its rule was fitted with, which applies unless another is asked for."""
        return next((each.rule.goal.per_group for each in self.by_target().values() if each.rule), None)

    @property
    def is_wrapped(self) -> bool:
        """Tell whether it was trained elsewhere. It then knows no training rows, and its statistics are stand-ins."""
        return Wrapped.name in self.members

    @property
    def class_names(self) -> dict[str, tuple[Any, ...]]:
        """The classes of each target."""
        return {name: each.classes for name, each in self.by_target().items()}

    @cached_property
    def views(self) -> list[View]:
        return self.schema.views

    @cached_property
    def domain(self) -> Domain:
        limits = self.limits or Limits.guessed(self.schema, self.preprocessors, self.training.rows)
        return Domain.of(self.schema, self.preprocessors, limits)

    def recogniser(self, data: Schema, other_patients: bool) -> Recogniser | None:
        return Recogniser(self.seen, self.schema, data, other_patients) if self.seen else None

    def trimmed(self) -> "Model":
        """Drop the members that the fusion does not use. `evaluate` keeps them, so that all its folds have the same."""
        members = {name: self.members[name] for name in self.fusions.members}
        training = replace(self.training, members={name: self.training.members[name] for name in members})
        return replace(self, members=members, training=training)

    def narrowed(self, schema: Schema, views: Sequence[str]) -> "Model":
        """Keep the `views` that `schema` has. All members must be theirs, and the limits are yet to be fitted."""
        renamed = dict(
            zip(views, (view.name for view in schema.views), strict=True)
        )  # a lone view has no name

        def by_member(given: dict[str, Any]) -> dict[str, Any]:
            return {
                member_name(renamed[view_of(name)], name.rpartition(".")[2]): each
                for name, each in given.items()
            }

        members = by_member(self.members)
        fusions = {tuple(map(renamed.__getitem__, own)): each for own, each in self.fusions.by_views.items()}
        return replace(
            self,
            schema=schema,
            preprocessors={new: self.preprocessors[old] for old, new in renamed.items()},
            members=members,
            fusions=Fusions(list(members), fusions),
            training=replace(
                self.training,
                features=len(schema.features),
                columns=schema.names,
                set_aside=schema.set_aside,
                members=by_member(self.training.members),
            ),
        )

    def score(self, graph: Graph, table: Node, budget: Budget, first_row: int = 0) -> Node:
        """Build the `Scores` of table rows that have this model's columns and dtype, and no infinite value."""
        forms = {view.name: self._forms(graph, table, view) for view in self.views}
        verdicts = [
            kind_of(name).predict(graph, fitted, forms[view_of(name)][kind_of(name).takes], budget, first_row)
            for name, fitted in self.members.items()
        ]
        present = {
            name: graph.add("present", is_present, own["table"]) for name, own in forms.items() if name
        }
        found = list(self.members), each(verdicts), list(present), each(list(present.values()))
        return inline(_fuse, self.fusions, self.decision, *found)

    def _forms(self, graph: Graph, table: Node, view: View) -> dict[str, Node]:
        """Build a view's rows in the forms that members take."""
        own = inline(_part, table, view.columns) if view.name else table
        preprocessor = graph.shared("preprocessing", self.preprocessors[view.name])
        return {"table": own, "dense": graph.add("preprocess", Preprocessor.__call__, preprocessor, own)}

    def case_ids_node(self, graph: Graph) -> Node:
        """Build the node whose result holds the ids of the training rows, under "id"."""
        if self.read_case_ids is not None:
            return inline(self.read_case_ids)
        return graph.once((self, "case ids"), lambda: graph.constant("case-ids", {"id": self.case_ids}))

    @property
    def _dense_width(self) -> int:
        return sum(each.width for each in self.preprocessors.values())

    @cached_property
    def seconds_per_row(self) -> float:
        members = sum(kind_of(name).seconds_per_row(fitted) for name, fitted in self.members.items())
        return members + 1e-6 + 5e-9 * self._dense_width

    @property
    def shared_bytes_per_row(self) -> int:
        """In the tasks that read, preprocess, fuse and write."""
        rows = 2 * self.dtype.itemsize * (len(self.schema.features) + self._dense_width)
        return rows + 32 * len(self.classes) * (len(self.members) + 1) + 256

    def member_bytes_per_row(self, name: str) -> int:
        rows = 2 * self.dtype.itemsize * max(len(self.schema.features), self._dense_width)
        return rows + 48 * len(self.classes) + kind_of(name).bytes_per_row(self.members[name])

    @cached_property
    def bytes_per_row(self) -> int:
        return max(self.shared_bytes_per_row, *map(self.member_bytes_per_row, self.members))

    @cached_property
    def bytes_in_memory(self) -> int:
        """With what the members make of their arrays and rows."""
        arrays = sum(each.nbytes for fitted in self.members.values() for each in fitted.arrays.values())
        kept = [fitted.kept for fitted in self.members.values() if fitted.kept]
        return 3 * arrays + sum(rows.rows * (2 * rows.row_bytes + 64) for rows in kept)

    def stays_on_workers(self, budget: Budget) -> bool:
        """Tell whether each worker can keep all of it. Then one task reads, scores, fuses and delivers a block."""
        return self.location is not None and self.bytes_in_memory <= budget.cache_memory

    def blocks(self, rows: int, budget: Budget) -> list[range]:
        members = (each for model in self.by_target().values() for each in model.members.items())
        least = max(kind_of(name).least_block_rows(fitted, budget) for name, fitted in members)
        return budget.row_blocks(rows, self.seconds_per_row, self.bytes_per_row, least)


def nearest_member(schema: Schema, members: Iterable[str]) -> str | None:
    """Name the kNN that gives `nearest` and `novelty`: a network's, else the first."""
    networks = [view.name for view in schema.views if view.is_network]
    found = [name for name in members if kind_of(name).name == "knn"]
    return min(found, key=lambda name: view_of(name) not in networks, default=None)


def _part(table: np.ndarray, columns: slice) -> np.ndarray:
    return np.ascontiguousarray(table[:, columns])


def _fuse(
    fusions: Fusions,
    decision: Decision,
    members: list[str],
    verdicts: list[Verdict],
    views: list[str],
    rows: list[np.ndarray],
) -> Scores:
    by_member, present = dict(zip(members, verdicts, strict=True)), dict(zip(views, rows, strict=True))
    posteriors = fusions.posteriors({name: each.memberships for name, each in by_member.items()}, present)
    fused = set(map(view_of, fusions.members))
    seen = [present[view] for view in fused - {COLUMNS_VIEW}] if present.keys() > fused else []
    unanswered = np.flatnonzero(~np.any(seen, axis=0)).tolist() if seen else []
    return Scores(posteriors, decision.decide(posteriors), by_member, present, unanswered)
